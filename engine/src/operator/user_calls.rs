//! The filters and projections that call users' functions.
//!
//! A row is retracted by computing it again. If a function gave another value then, a sum would be wrong, or a row that
//! once passed a filter would stay for ever. So the node keeps an index of each result under the input values that it
//! came from. A step fails if it finds two results for the same values, in its own rows or in the index.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use arrow::{
    array::ArrayRef,
    datatypes::{Field, Schema},
};
use datafusion::common::cast::as_boolean_array;
use ripple_planner::circuit::{Index, NodeId, Operator, UserCalls};
use ripple_storage::{
    ZBatch,
    index::{Sorter, ZSet},
    row::Layout,
};

use super::{CircuitStep, Sink, rowwise};
use crate::{Error, ErrorKind, Result};

/// Sends `sink` the change to `node`, which makes `calls`.
pub fn step(step: &CircuitStep, node: NodeId, calls: &UserCalls, sink: &Sink) -> Result<()> {
    let index = Index::UserResults(node);
    let operator = &step.circuit.nodes[node].operator;
    let schema = &step.circuit.nodes[node].schema;
    let input = operator.inputs()[0];
    let read = calls.reads.iter().map(|column| step.circuit.nodes[input].schema.field(*column).clone());
    let results = calls.exprs.iter().map(|column| match operator {
        Operator::Filter { .. } => Field::new("passes", arrow::datatypes::DataType::Boolean, true),
        _ => schema.field(*column).clone(),
    });
    let layout = Layout::whole_row(Arc::new(Schema::new(read.chain(results).collect::<Vec<_>>())))?;

    // Gives the node's output for a batch, and that batch's rows for the index.
    let evaluate = |batch: ZBatch| -> Result<(ZBatch, ZBatch)> {
        let mut columns: Vec<ArrayRef> = calls.reads.iter().map(|column| batch.rows.column(*column).clone()).collect();
        let weights = batch.weights.clone();
        let output = match operator {
            Operator::Filter { predicate, .. } => {
                let passes = predicate.evaluate(&batch.rows)?.into_array(batch.len())?;
                columns.push(passes.clone());
                batch.filter(as_boolean_array(&passes)?)?
            }
            Operator::Project { exprs, .. } => {
                let output = rowwise::project(batch, exprs, schema)?;
                columns.extend(calls.exprs.iter().map(|column| output.rows.column(*column).clone()));
                output
            }
            _ => unreachable!("only filters and projections evaluate expressions"),
        };
        Ok((output, ZBatch::new(layout.schema().clone(), columns, weights)?))
    };
    // A node with several readers may be computed more than once in a step, but its index changes only once.
    let recorded = step.state.recorded(&index);
    let change = Sorter::new(step.env);
    // In `change`, a retraction can cancel an addition. Here every result counts, so that none escapes the check.
    let seen = Sorter::new(step.env);
    let count_as_seen = |results: ZBatch| Ok::<_, Error>(seen.push_rows(&layout, &ZBatch::uniform(results.rows, 1))?);
    let should_repeat = AtomicBool::new(step.is_first);
    step.push(input, &|batch| {
        // A first build has no earlier results, so it computes one row again, alone. That finds a function that is random, or
        // that looks at the other rows of its batch.
        if !batch.is_empty() && should_repeat.swap(false, Ordering::Relaxed) {
            count_as_seen(evaluate(ZBatch::uniform(batch.rows.slice(batch.len() - 1, 1), 1))?.1)?;
        }
        let (output, results) = evaluate(batch)?;
        change.push_rows(&layout, &results)?;
        if !step.is_first {
            count_as_seen(results)?;
        }
        sink(output)
    })?;
    let change = change.finish()?;
    let seen = if step.is_first { seen.finish()?.plus(&change) } else { seen.finish()? };
    let earlier = step.state.before(&index)?;
    check(&layout, calls, &seen, &earlier)?;
    match recorded {
        Some(recorded) => check(&layout, calls, &seen, &recorded)?,
        None => step.state.record(&index, change),
    }
    Ok(())
}

/// Fails if `seen` has a result that differs from another for the same values, in `seen` itself or in `earlier`.
fn check(layout: &Layout, calls: &UserCalls, seen: &ZSet, earlier: &ZSet) -> Result<()> {
    let (mut seen, mut earlier) = (seen.cursor(), earlier.cursor());
    let mut last: Option<Vec<u8>> = None;
    while seen.advance()? {
        let values = layout.prefix(seen.entry(), calls.reads.len());
        if let Some(last) = last.as_ref().filter(|last| last.starts_with(values)) {
            return Err(unrepeatable(layout, calls, [last, seen.entry()]));
        }
        earlier.seek(values)?;
        while earlier.advance()? {
            if earlier.entry() != seen.entry() {
                return Err(unrepeatable(layout, calls, [earlier.entry(), seen.entry()]));
            }
        }
        seen.entry().clone_into(last.get_or_insert_default());
    }
    Ok(())
}

/// The error for two entries with the same input values.
fn unrepeatable(layout: &Layout, calls: &UserCalls, entries: [&[u8]; 2]) -> Error {
    let functions: Vec<_> = calls.functions.iter().map(|name| format!("`{name}`")).collect();
    let [one, other] = entries.map(|entry| layout.describe_row(entry));
    let message = format!(
        "the function {} gave different values for the same row, {one} and {other}; make it depend only on its arguments, \
         and change its version whenever you edit it",
        functions.join(" or ")
    );
    Error::new(ErrorKind::Query, message)
}
