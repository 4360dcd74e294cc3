//! Plans the search for the row on which a call has failed.
//!
//! The executors drop a key as soon as nothing needs it, and carrying it along would slow every run that does not fail.
//! So the key is looked up afterwards: among the rows that reach the call, those with the arguments that it failed on.

use std::rc::Rc;

use arrow::array::ArrayRef;
use datafusion::{
    common::{DFSchema, ScalarValue},
    logical_expr::{Expr, LogicalPlan, lit, utils::conjunction},
};

use super::{
    Col, Columns, JoinKind, Query, Rel, columns_of, key_pair, push_down::place_filters, scalar::not_distinct,
    unbind::unbind,
};
use crate::{
    Result,
    circuit::source_table,
    dialect::{FailedCall, can_fail, lenient, user_functions},
    logical::for_each_part,
};

/// Columns of [`Suspects::rows`], each with its name for messages and its position.
type Shown = Vec<(String, usize)>;

/// The rows on which a call may have failed, at one place in a plan.
pub(crate) struct Suspects {
    /// A plan that has been [rewritten](super::rewrite) already.
    pub rows: LogicalPlan,
    /// The whole expression around the call. A `CASE` in it may keep some of the rows from the call.
    pub expr: Expr,
    /// What identifies a row: a phrase such as `the row of shop.line`, and the columns of its key.
    pub keys: Vec<(String, Shown)>,
    /// The columns that the call reads.
    pub values: Shown,
}

/// A phrase for a table's row or for a group, and the columns of its key.
type Key = (String, Vec<Col>);

/// The suspects at each place where `plan` makes `call`, which failed on `values`.
pub(crate) fn suspects(plan: &LogicalPlan, call: &FailedCall, values: &[ArrayRef]) -> Result<Vec<Suspects>> {
    /// A query that repeats one call more often than this is not searched to its end.
    const MAX_PLACES: usize = 8;
    let Query { rel, mut columns, .. } = Query::new(plan)?;
    let mut found = Vec::new();
    for (input, expr) in rel.nodes().filter_map(|node| place_of(node, call)).take(MAX_PLACES) {
        let args = arguments(&expr, call).unwrap_or_default();
        let mut tests = Vec::new();
        for (arg, value) in args.iter().zip(values) {
            // A user's function may be slow, so it is not run on every row only to narrow the search.
            if arg.any_column_refs() && !value.data_type().is_nested() && user_functions(arg).is_empty() {
                tests.push(not_distinct(lenient(arg.clone()), lit(ScalarValue::try_from_array(value, 0)?)));
            }
        }
        let mut input = input;
        let keys = expose_keys(&mut input, &mut columns)?;
        let mut output = columns_of([&expr]);
        output.extend(keys.iter().flat_map(|(_, key)| key));
        let output = Vec::from_iter(output);
        let shown = |wanted: &[Col]| -> Shown {
            let position = |column| output.partition_point(|other| other < column);
            wanted.iter().map(|column| (columns.field(*column).name().clone(), position(column))).collect()
        };
        let values = shown(&Vec::from_iter(columns_of(args)));
        let keys = keys.into_iter().map(|(phrase, key)| (phrase, shown(&key))).collect();
        let fields = output.iter().map(|column| columns.field(*column).as_ref().clone().with_name(column.name()));
        let schema = DFSchema::from_unqualified_fields(fields.collect(), Default::default())?;
        let query = Query { rel: place_filters(input.filter(tests), &columns), output, order: vec![], columns };
        found.push(Suspects { rows: unbind(&query, &schema)?, expr, keys, values });
        columns = query.columns;
    }
    Ok(found)
}

/// The arguments of `call`, if it is a part of `expr`.
fn arguments<'a>(expr: &'a Expr, call: &FailedCall) -> Option<&'a [Expr]> {
    let mut found = None;
    for_each_part(expr, |part| found = found.or_else(|| call.arguments_in(part)));
    found
}

/// If `node` makes `call`: the rows that it evaluates an expression on, and that expression.
fn place_of(node: &Rel, call: &FailedCall) -> Option<(Rel, Expr)> {
    let expr = node.exprs().into_iter().find(|expr| arguments(expr, call).is_some())?;
    let guarded = |rows: Rel, tests: &[Expr]| {
        let (failing, safe): (Vec<_>, Vec<_>) = tests.iter().cloned().partition(can_fail);
        Some((rows.filter(safe), conjunction(failing)?))
    };
    match node {
        Rel::Filter { input, predicates } => guarded((**input).clone(), predicates),
        Rel::Map { input, .. } => Some(((**input).clone(), expr.clone())),
        Rel::Join { left, right, on, .. } => {
            let pair_of = |test: &Expr| key_pair(test, &left.columns(), &right.columns());
            match pair_of(expr) {
                // A key is computed for every row of its side.
                Some(key) if arguments(&key.left, call).is_some() => Some(((**left).clone(), key.left)),
                Some(key) => Some(((**right).clone(), key.right)),
                None => {
                    let (keys, others): (Vec<_>, Vec<_>) = on.iter().cloned().partition(|test| pair_of(test).is_some());
                    guarded((**left).clone().join((**right).clone(), JoinKind::Inner, keys), &others)
                }
            }
        }
        _ => None,
    }
}

/// Makes `rel` output the keys of the tables' rows, or of the groups, that its own rows come from, and returns them.
#[recursive::recursive]
fn expose_keys(rel: &mut Rel, columns: &mut Columns) -> Result<Vec<Key>> {
    Ok(match rel {
        Rel::Leaf { plan, columns: own } => Vec::from_iter(source_table(plan).map(|(table, positions)| {
            let key = table.pk.iter().filter_map(|pk| Some(own[positions.iter().position(|at| at == pk)?]));
            let article = if table.pk.is_empty() { "a" } else { "the" };
            (format!("{article} row of {}.{}", table.pond, table.table), key.collect())
        })),
        Rel::Values { .. } => Vec::new(),
        Rel::Aggregate { by, .. } => Vec::from_iter((!by.is_empty()).then(|| ("the group".to_owned(), by.clone()))),
        Rel::Filter { input, .. }
        | Rel::Map { input, .. }
        | Rel::Window { input, .. }
        | Rel::TopK { input, .. }
        | Rel::Unnest { input, .. } => expose_keys(input, columns)?,
        Rel::Join { left, right, kind: JoinKind::Inner | JoinKind::Left | JoinKind::Full, .. } => {
            [expose_keys(left, columns)?, expose_keys(right, columns)?].concat()
        }
        Rel::Join { left, .. } => expose_keys(left, columns)?,
        Rel::Rename { input, columns: pairs } => {
            let mut keys = expose_keys(Rc::make_mut(input), columns)?;
            for column in keys.iter_mut().flat_map(|(_, key)| key) {
                let copy = columns.copy(*column);
                pairs.push((copy, std::mem::replace(column, copy)));
            }
            keys
        }
        // Each branch gives its own keys, and NULL for those of the others.
        Rel::Union { inputs, columns: own } => {
            let mut all = Vec::new();
            for branch in 0..inputs.len() {
                let mut keys = expose_keys(&mut inputs[branch].0, columns)?;
                keys.retain(|(_, key)| !key.is_empty());
                for column in keys.iter_mut().flat_map(|(_, key)| key) {
                    for (other, (input, given)) in inputs.iter_mut().enumerate() {
                        let stand_in = if other == branch { *column } else { columns.copy(*column) };
                        if other != branch {
                            let null = lit(ScalarValue::try_new_null(columns.data_type(*column))?);
                            *input = input.take().map(vec![(stand_in, null)]);
                        }
                        given.push(stand_in);
                    }
                    *column = columns.copy(*column);
                    own.push(*column);
                }
                all.extend(keys);
                // The work grows with the square of the branches.
                if all.len() >= 16 {
                    break;
                }
            }
            all
        }
    })
}
