//! Rewrites of aggregate calls that both executors use.

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, expr::AggregateFunction, lit};

use crate::dialect::compare::packed;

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
