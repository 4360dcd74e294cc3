//! Finds the expressions that can fail, and evaluates them only for the rows that an earlier condition lets through.

use datafusion::{
    common::{
        DFSchema, ExprSchema,
        tree_node::{Transformed, TreeNode},
    },
    error::{DataFusionError, Result},
    logical_expr::{BinaryExpr, Expr, ExprSchemable},
};

use super::{CastKind, Kernel, Role, Value, closure::Closure};
use crate::types::{BOOLEAN, wider};

/// Whether some row could make `expr` raise an error. Such an expression must not move below a join or a filter.
pub fn can_fail(expr: &Expr) -> bool {
    let node_can_fail = |node: &Expr| match node {
        Expr::ScalarFunction(call) => Kernel::of(call).map_or(!call.args.is_empty(), Kernel::can_fail),
        Expr::BinaryExpr(binary) => !binary.op.is_logic_operator() && binary.op.negate().is_none(),
        // DataFusion's cast to an integer is safe here: `flag_narrowing` has wrapped any that can fail in a kernel.
        Expr::Cast(cast) => !cast.field.data_type().is_integer(),
        Expr::Negative(_) | Expr::ScalarSubquery(_) | Expr::SimilarTo(_) => true,
        _ => false,
    };
    expr.exists(|node| Ok(node_can_fail(node))).unwrap_or(true)
}

/// Wraps a `DataFrame`'s cast to an integer type in a kernel if some values do not fit, so that [`can_fail`] sees it.
pub fn flag_narrowing(expr: Expr, schema: &dyn ExprSchema) -> Result<Expr> {
    let Expr::Cast(cast) = &expr else { return Ok(expr) };
    let (from, to) = (cast.expr.get_type(schema)?, cast.field.data_type().clone());
    if !to.is_integer() || wider(&from, &to).as_ref() == Some(&to) {
        return Ok(expr);
    }
    let role = Role::Cast(CastKind::Strict);
    Ok(Kernel::new("as_narrower".into(), role.into(), to, true, Box::new(|operands| Ok(operands.arrays[0].clone())))
        .call(vec![expr]))
}

/// Makes `AND` and `OR` evaluate their right side only for the rows whose result the left side does not decide, so that
/// `i <> 0 AND j % i > 0` is safe.
///
/// A right side that cannot fail is left alone, because evaluating it for the whole batch is faster.
pub(crate) fn guard_conditions(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|node| match node {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.is_logic_operator() && can_fail(&right) && !right.is_volatile() =>
        {
            let guarded = Closure::of(Value::new(*right, BOOLEAN), schema)
                .and_then(|right| right.after(Value::new(*left, BOOLEAN), op));
            Ok(Transformed::yes(guarded.map_err(|error| DataFusionError::Plan(error.to_string()))?.expr))
        }
        other => Ok(Transformed::no(other)),
    })
}
