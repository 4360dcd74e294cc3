//! Aggregates in forms whose state is small, so that DataFusion can spill it.
//!
//! `first` and `last` become `arg_min` and `arg_max` by the row's sort key. `DISTINCT` becomes a grouping of its own:
//!
//! ```text
//! SELECT g, count(DISTINCT x), sum(y) FROM t GROUP BY g
//! SELECT g, count(x), merge(state) FROM (SELECT g, x, state_of(sum(y)) AS state FROM t GROUP BY g, x) GROUP BY g
//! ```
//!
//! Several `DISTINCT` arguments each get a *lane*: every row is repeated once for each lane, and in that copy the other
//! lanes' arguments are NULL. An aggregate skips those rows, so it still sees each of its own values once.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::{
    common::{NullHandling, ScalarValue},
    logical_expr::{
        Aggregate, AggregateUDF, Case, Expr, ExprSchemable, LogicalPlan, SortExpr, expr::AggregateFunction, ident, lit,
        utils::conjunction,
    },
};

use super::{Col, Columns, shortened, unnest};
use crate::{
    Result,
    circuit::algebra::{aggregate_call, row_rank},
    dialect::{Value, aggregates::Ordered},
    logical::extension,
    metric::AggFunction,
};

/// One row for each value of `by`, with `calls`.
pub(super) fn aggregate(
    input: LogicalPlan,
    by: &[Col],
    calls: Vec<(Col, Expr)>,
    columns: &Columns,
) -> Result<LogicalPlan> {
    let by: Vec<_> = by.iter().map(|column| column.expr()).collect();
    let calls: Vec<_> = calls.into_iter().map(|(column, call)| (column, simplified(call))).collect();
    let separable: Option<Vec<_>> = calls.iter().map(|(column, call)| Some((*column, as_separable(call)?))).collect();
    match separable {
        Some(calls) if calls.iter().any(|(_, call)| call.params.distinct) => in_two_steps(input, by, &calls, columns),
        _ => grouped(input, by, calls.into_iter().map(|(column, call)| call.alias(column.name())).collect()),
    }
}

fn grouped(input: LogicalPlan, by: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), by, calls)?))
}

fn call(function: Arc<AggregateUDF>, args: Vec<Expr>, filter: Option<Expr>, order: Vec<SortExpr>) -> Expr {
    aggregate_call(function, args, false, filter, order)
}

/// The same aggregate without `first`, `last` or a `DISTINCT` that changes nothing.
fn simplified(expr: Expr) -> Expr {
    let mut expr = with_ends_as_extremes(expr);
    if let Expr::AggregateFunction(AggregateFunction { func, params }) = &mut expr {
        params.distinct &= AggFunction::of_udaf(func).and_then(AggFunction::ranking).is_none();
        params.order_by = shortened(std::mem::take(&mut params.order_by));
    }
    expr
}

/// `expr`, with `first` and `last` written as `arg_min` and `arg_max` by the [`row_rank`]. Those need no sorted input.
fn with_ends_as_extremes(expr: Expr) -> Expr {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = &expr else { return expr };
    let extreme = match Ordered::of(func) {
        Some(Ordered::First) => AggFunction::ArgMinNull,
        Some(Ordered::Last) => AggFunction::ArgMaxNull,
        _ => return expr,
    };
    let args = vec![params.args[0].clone(), row_rank(&params.order_by)];
    call(extreme.udaf(), args, params.filter.as_deref().cloned(), vec![])
}

/// Returns the call if it can be computed in two steps. A list without `DISTINCT` cannot. Such a list already holds its
/// whole group in memory, so splitting the other calls would save little.
fn as_separable(expr: &Expr) -> Option<&AggregateFunction> {
    let Expr::AggregateFunction(call) = expr else { return None };
    let is_distinct_list = Ordered::of(&call.func).is_some() && call.params.distinct;
    (is_distinct_list || AggFunction::of_udaf(&call.func).is_some()).then_some(call)
}

/// Groups first by `by` and the `DISTINCT` arguments, and then by `by` alone.
fn in_two_steps(
    mut input: LogicalPlan,
    by: Vec<Expr>,
    calls: &[(Col, &AggregateFunction)],
    columns: &Columns,
) -> Result<LogicalPlan> {
    let mut lanes = Vec::new();
    for (_, call) in calls.iter().filter(|(_, call)| call.params.distinct) {
        let lane = (&call.params.args, &call.params.filter);
        if !lanes.contains(&lane) {
            lanes.push(lane);
        }
    }
    if lanes.len() > 1 {
        input = with_lanes(input, lanes.len())?;
    }
    let condition = |lane: usize, filter: &Option<Box<Expr>>| {
        let in_lane = (lanes.len() > 1).then(|| ident("lane").eq(lit(lane as u64)));
        conjunction(in_lane.into_iter().chain(filter.as_deref().cloned()))
    };
    let key_name = |lane: usize, argument: usize| format!("lane {lane} key {argument}");

    let mut keys = by.clone();
    for (lane, (args, filter)) in lanes.iter().enumerate() {
        for (position, arg) in args.iter().enumerate() {
            let mut key = Value::new(arg.clone(), arg.get_type(columns)?).comparable().expr;
            if let Some(condition) = condition(lane, filter) {
                key = Expr::Case(Case::new(None, vec![(Box::new(condition), Box::new(key))], None));
            }
            keys.push(key.alias(key_name(lane, position)));
        }
    }

    let mut first_step = Vec::new();
    let mut second_step = Vec::new();
    for (column, AggregateFunction { func, params }) in calls {
        let lane = lanes.iter().position(|lane| params.distinct && *lane == (&params.args, &params.filter));
        let filter = condition(lane.unwrap_or(0), &params.filter);
        let mut carry = |what: &str, function: Arc<AggregateUDF>, args: Vec<Expr>| {
            let name = format!("{what} of {}", column.name());
            first_step.push(call(function, args, filter.clone(), vec![]).alias(&name));
            ident(name)
        };
        let result = match (lane, AggFunction::of_udaf(func)) {
            (None, Some(metric)) => {
                let types = params.args.iter().map(|arg| arg.get_type(columns)).collect::<Result<_, _>>()?;
                let (partial, merge) = metric.in_two_steps(types);
                merge.call(vec![carry("state", partial, params.args.clone())])
            }
            (Some(lane), Some(_)) => func.call((0..params.args.len()).map(|at| ident(key_name(lane, at))).collect()),
            // A `DISTINCT` list keeps the first occurrence of each value. NULL is a valid value, so a rank that is not
            // NULL marks the rows of this lane.
            (_, None) => {
                let rank = row_rank(&params.order_by);
                let value = carry("value", AggFunction::ArgMinNull.udaf(), vec![params.args[0].clone(), rank.clone()]);
                let rank = carry("rank", AggFunction::Min.udaf(), vec![rank]);
                call(func.clone(), vec![value], Some(rank.clone().is_not_null()), vec![rank.sort(true, false)])
            }
        };
        second_step.push(result.alias(column.name()));
    }
    grouped(grouped(input, keys, first_step)?, by, second_step)
}

/// Repeats each row of `input` `count` times, with the numbers from 0 in the column `lane`.
fn with_lanes(input: LogicalPlan, count: usize) -> Result<LogicalPlan> {
    let numbers: Vec<_> = (0..count as u64).map(ScalarValue::from).collect();
    let numbers = ScalarValue::List(ScalarValue::new_list_nullable(&numbers, &DataType::UInt64));
    let kept = input.schema().columns();
    let input = extension(input, [lit(numbers).alias("lanes")])?;
    unnest(input, &kept, &[("lane".to_owned(), DataType::UInt64, "lanes".to_owned())], NullHandling::Drop)
}
