//! Rewrites of aggregate calls that both executors use.

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, expr::AggregateFunction, lit};

use crate::{
    dialect::{aggregates::Ordered, compare::packed},
    metric::AggFunction,
};

/// Builds the expression for a call of an aggregate function.
pub fn aggregate_call(
    function: Arc<AggregateUDF>,
    args: Vec<Expr>,
    distinct: bool,
    filter: Option<Expr>,
    order: Vec<SortExpr>,
) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(function, args, distinct, filter.map(Box::new), order, None))
}

/// One value that is never NULL, and sorts as the rows do in `order`.
pub fn row_rank(order: &[SortExpr]) -> Expr {
    if order.is_empty() { lit(0_i64) } else { packed(order.to_vec()).expr }
}

/// `call`, with `first` and `last` written as `arg_min` and `arg_max` by the [`row_rank`]. Those need no sorted input.
pub fn with_ends_as_extremes(call: Expr) -> Expr {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = &call else { return call };
    let extreme = match Ordered::of(func) {
        Some(Ordered::First) => AggFunction::ArgMinNull,
        Some(Ordered::Last) => AggFunction::ArgMaxNull,
        _ => return call,
    };
    let args = vec![params.args[0].clone(), row_rank(&params.order_by)];
    aggregate_call(extreme.udaf(), args, false, params.filter.as_deref().cloned(), vec![])
}
