//! Makes the expressions of a `frame` step give the same values on every machine.
//!
//! DataFusion's maths functions call the system's library, and Arrow's time zone rules are out of date and end in 2099.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::{
    common::{
        DFSchema, plan_datafusion_err, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    error::Result,
    logical_expr::{Expr, ExprSchemable, LogicalPlan, ScalarUDF, expr_rewriter::NamePreserver, utils::merge_schema},
};

use super::{Value, functions::call, types::DOUBLE};

/// DataFusion's functions whose last digit depends on the machine. The dialect has each under the same name.
const INEXACT: [fn() -> Arc<ScalarUDF>; 21] = {
    use datafusion::functions::math::*;
    [
        acos, acosh, asin, asinh, atan, atan2, atanh, cbrt, cos, cosh, cot, exp, ln, log, log10, log2, power, sin,
        sinh, tan, tanh,
    ]
};

/// `plan` with the dialect's maths in place of DataFusion's. An expression in a named time zone is an error.
pub(crate) fn portable(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|part| replace(part, &schema))?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(rewritten?.data)
}

/// Replaces one node of an expression if it is an inexact function, and fails if it names a time zone.
fn replace(part: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    // A zone can only enter through one of these, since every stored TIMESTAMPTZ is in UTC.
    if !matches!(part, Expr::ScalarFunction(_) | Expr::Cast(_) | Expr::TryCast(_) | Expr::Literal(..)) {
        return Ok(Transformed::no(part));
    }
    let Ok(ty) = part.get_type(schema) else { return Ok(Transformed::no(part)) };
    if let DataType::Timestamp(_, Some(zone)) = &ty
        && **zone != *"UTC"
        && !zone.starts_with(['+', '-'])
    {
        return plan_err!(
            "DataFusion's rules for the time zone '{zone}' may be out of date; use AT TIME ZONE in `mutate` or `sql`"
        );
    }
    let Expr::ScalarFunction(function) = &part else { return Ok(Transformed::no(part)) };
    if !(ty.is_floating() && INEXACT.iter().any(|inexact| inexact() == function.func)) {
        return Ok(Transformed::no(part));
    }
    let as_double = |arg: &Expr| Value::new(arg.clone(), arg.get_type(schema)?).standardised().cast(&DOUBLE);
    let args = function.args.iter().map(as_double).collect::<crate::Result<Vec<_>>>();
    let value = args.and_then(|args| call(function.name(), args)?.try_cast(&ty));
    Ok(Transformed::yes(value.map_err(|error| plan_datafusion_err!("{error}"))?.expr))
}
