//! Prepares a bound expression to be evaluated.

use std::sync::Arc;

use datafusion::{
    common::{
        DFSchema,
        tree_node::{Transformed, TreeNode},
    },
    error::Result,
    logical_expr::{
        Expr,
        execution_props::ExecutionProps,
        expr::ScalarFunction,
        simplify::{ExprSimplifyResult, SimplifyContext},
    },
    optimizer::simplify_expressions::ExprSimplifier,
    physical_expr::{PhysicalExpr, create_physical_expr},
};

use super::guard::guard_conditions;

/// Compiles an expression over `schema` for use outside a session, with the same rewrites that a session applies.
pub fn compile(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    let expr = match expr {
        Expr::Column(_) | Expr::Literal(..) => expr.clone(),
        _ => {
            let context = SimplifyContext::builder().with_schema(Arc::new(schema.clone())).with_current_time().build();
            executable(ExprSimplifier::new(context.clone()).coerce(expr.clone(), schema)?, &context)?.data
        }
    };
    create_physical_expr(&expr, schema, &ExecutionProps::new(), &Default::default())
}

/// Replaces the functions that DataFusion has only as rewrites, such as `now()`. It also makes `AND` and `OR` evaluate
/// a right side that can fail only for the rows that need it.
pub fn executable(expr: Expr, context: &SimplifyContext) -> Result<Transformed<Expr>> {
    let expanded = expr.transform_up(|part| match part {
        Expr::ScalarFunction(ScalarFunction { func, args }) => Ok(match func.simplify(args, context)? {
            ExprSimplifyResult::Simplified(expansion) => Transformed::yes(expansion),
            ExprSimplifyResult::Original(args) => Transformed::no(Expr::ScalarFunction(ScalarFunction { func, args })),
        }),
        other => Ok(Transformed::no(other)),
    });
    expanded?.transform_data(|expr| guard_conditions(expr, context.schema()))
}
