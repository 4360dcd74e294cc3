//! Keeps an expression that can fail away from the rows that a condition before it rules out.

use datafusion::{
    common::tree_node::{Transformed, TreeNode},
    error::Result,
    logical_expr::{BinaryExpr, Case, Expr, Operator, lit},
};

use super::kernel::Kernel;

/// Whether some row could make `expr` raise an error. Such an expression must not move below a join or a filter.
pub(crate) fn can_fail(expr: &Expr) -> bool {
    let node_can_fail = |node: &Expr| match node {
        Expr::ScalarFunction(call) => Kernel::of(call).is_none_or(Kernel::can_fail),
        Expr::BinaryExpr(binary) => !binary.op.is_logic_operator() && binary.op.negate().is_none(),
        // The dialect uses DataFusion's cast to an integer only to widen one.
        Expr::Cast(cast) => !cast.field.data_type().is_integer(),
        Expr::Negative(_) | Expr::ScalarSubquery(_) | Expr::SimilarTo(_) => true,
        _ => false,
    };
    expr.exists(|node| Ok(node_can_fail(node))).unwrap_or(true)
}

/// Makes `AND` and `OR` evaluate a right side that can fail only for the rows that the left side leaves open.
///
/// `i <> 0 AND j % i > 0` becomes `i <> 0 AND CASE WHEN (i <> 0) IS NOT FALSE THEN j % i > 0 ELSE false END`.
/// Not when the right side cannot fail: evaluating it for the whole batch is faster.
pub(crate) fn guard_conditions(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|node| match node {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_logic_operator() && can_fail(&right) => {
            let open = if op == Operator::And { Expr::IsNotFalse(left.clone()) } else { Expr::IsNotTrue(left.clone()) };
            let guarded = Case::new(None, vec![(Box::new(open), right)], Some(Box::new(lit(op == Operator::Or))));
            Ok(Transformed::yes(Expr::BinaryExpr(BinaryExpr::new(left, op, Box::new(Expr::Case(guarded))))))
        }
        other => Ok(Transformed::no(other)),
    })
}
