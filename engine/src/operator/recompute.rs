//! Functions of whole partitions: the windows and aggregates that no other operator maintains, such as `list`. The
//! state is all rows, indexed by partition and order.
//!
//! ```text
//! change = Σ over changed partitions p:  f(p after) - f(p before)
//! ```
//!
//! The rows that both terms share cancel at the next index or table. The functions are the same evaluators and
//! accumulators that a recompute runs.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array},
    compute::{filter, take},
    datatypes::SchemaRef,
};
use datafusion::{
    common::ScalarValue, logical_expr::EmitTo, physical_expr::aggregate::LoweredAggregate,
    physical_expr_common::utils::evaluate_expressions_to_arrays,
};
use ripple_planner::{
    circuit::{Functions, Recompute},
    window_values,
};
use ripple_storage::{BATCH_ROWS, ZBatch, row::Decoder};

use super::{CircuitStep, Sink, partitions::Partitions};
use crate::{Error, ErrorKind, Result};

/// Sends `sink` the old and the new results of each changed partition.
pub fn step(step: &CircuitStep, spec: &Recompute, schema: &SchemaRef, sink: &Sink) -> Result<()> {
    let partitions = Partitions::arrange(step, &spec.rows)?;
    let version =
        |weight| PartitionBatch { spec, schema, weight, rows: partitions.layout().decoder(), ranges: vec![], bytes: 0 };
    // An aggregate with no groups has its row even when there is no input.
    let is_total = spec.rows.partition.is_empty() && matches!(spec.functions, Functions::Aggregate(_));
    if is_total && step.is_first && partitions.is_unchanged()? {
        let mut empty = version(1);
        empty.end_partition(true);
        return empty.flush(sink);
    }
    partitions.in_parallel(step, |mut changed| {
        let (mut before, mut after) = (version(-1), version(1));
        while let Some(rows) = changed.next_partition()? {
            while rows.advance()? {
                before.push(rows.entry(), rows.before(), step.env.memory_limit())?;
                after.push(rows.entry(), rows.after(), step.env.memory_limit())?;
            }
            before.end_partition(is_total && !step.is_first);
            after.end_partition(is_total);
            for version in [&mut before, &mut after] {
                if version.rows.is_full() {
                    version.flush(sink)?;
                }
            }
        }
        before.flush(sink)?;
        after.flush(sink)
    })
}

/// A batch of whole partitions, either all from before the change or all from after it. Small partitions are decoded
/// together.
struct PartitionBatch<'a> {
    spec: &'a Recompute,
    schema: &'a SchemaRef,
    /// The weight of the results: -1 for old partitions, and 1 for new ones.
    weight: i64,
    rows: Decoder,
    /// The rows of each complete partition.
    ranges: Vec<Range<usize>>,
    /// The size of the partition being read.
    bytes: u64,
}

impl PartitionBatch<'_> {
    fn push(&mut self, entry: &[u8], copies: i64, memory_limit: usize) -> Result<()> {
        let size = (entry.len() + size_of::<i64>()) as u64;
        self.bytes = self.bytes.saturating_add(size.saturating_mul(copies.unsigned_abs()));
        if self.bytes > memory_limit as u64 {
            return Err(Error::new(
                ErrorKind::Limit,
                "one partition of a window, or one group of an aggregate such as list, does not fit in memory; \
                 partition by more columns, or raise the memory limit",
            ));
        }
        Ok((0..copies).try_for_each(|_| self.rows.push(entry, 1))?)
    }

    fn end_partition(&mut self, even_if_empty: bool) {
        let range = self.ranges.last().map_or(0, |last| last.end)..self.rows.len();
        if even_if_empty || !range.is_empty() {
            self.ranges.push(range);
        }
        self.bytes = 0;
    }

    fn flush(&mut self, sink: &Sink) -> Result<()> {
        if self.ranges.is_empty() {
            return Ok(());
        }
        let rows = self.rows.finish()?.rows;
        let ranges = std::mem::take(&mut self.ranges);
        let columns: Vec<_> = match &self.spec.functions {
            Functions::Window(functions) => {
                let results = functions.iter().map(|function| Ok(window_values(function.as_ref(), &rows, &ranges)?));
                rows.columns().iter().cloned().map(Ok).chain(results).collect::<Result<_>>()?
            }
            Functions::Aggregate(functions) => {
                let firsts = UInt64Array::from_iter_values(ranges.iter().map(|range| range.start as u64));
                let keys = self.spec.rows.partition.iter().map(|&key| Ok(take(rows.column(key), &firsts, None)?));
                let results = functions.iter().map(|function| aggregate(function, &rows, &ranges));
                keys.chain(results).collect::<Result<_>>()?
            }
        };
        let result = RecordBatch::try_new(self.schema.clone(), columns)?;
        (0..result.num_rows()).step_by(BATCH_ROWS).try_for_each(|start| {
            sink(ZBatch::uniform(result.slice(start, BATCH_ROWS.min(result.num_rows() - start)), self.weight))
        })
    }
}

/// The function's value for each of the `groups` of `rows`.
fn aggregate(function: &LoweredAggregate, rows: &RecordBatch, groups: &[Range<usize>]) -> Result<ArrayRef> {
    // An accumulator takes its sort keys after its arguments, and does its own sorting.
    let mut operands = function.aggregate.expressions();
    operands.extend(function.aggregate.order_bys().iter().map(|key| key.expr.clone()));
    let operands = evaluate_expressions_to_arrays(&operands, rows)?;
    let chosen = function.filter.as_ref().map(|test| test.evaluate(rows)?.into_array(rows.num_rows())).transpose()?;
    if function.aggregate.groups_accumulator_supported() {
        let numbers = groups.iter().enumerate().flat_map(|(number, group)| std::iter::repeat_n(number, group.len()));
        let chosen = chosen.as_ref().map(AsArray::as_boolean);
        let mut accumulator = function.aggregate.create_groups_accumulator()?;
        accumulator.update_batch(&operands, &numbers.collect::<Vec<_>>(), chosen, groups.len())?;
        return Ok(accumulator.evaluate(EmitTo::All)?);
    }
    let results = groups.iter().map(|group| {
        let own = |array: &ArrayRef| array.slice(group.start, group.len());
        let operands = operands.iter().map(|operand| match &chosen {
            Some(chosen) => filter(&own(operand), own(chosen).as_boolean()),
            None => Ok(own(operand)),
        });
        let mut accumulator = function.aggregate.create_accumulator()?;
        accumulator.update_batch(&operands.collect::<Result<Vec<_>, _>>()?)?;
        accumulator.evaluate()
    });
    Ok(ScalarValue::iter_to_array(results.collect::<Result<Vec<_>, _>>()?)?)
}
