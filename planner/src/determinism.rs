//! Finds the functions whose values can differ between runs. That includes `now()`, although it is constant within one
//! query.

use std::sync::Arc;

use datafusion::{
    common::tree_node::{TreeNode, TreeNodeRecursion},
    execution::SessionState,
    logical_expr::{AggregateUDF, Expr, LogicalPlan, WindowFunctionDefinition, WindowUDF},
};

use crate::{
    Error, Result,
    dialect::{Kernel, is_clock, types::DATE, unrepeatable_function, volatile_function},
    error::invalid,
    logical::for_each_part,
};

/// The first function in `plan` or its subqueries whose value differs between runs, written as `name()`. The clock
/// counts only if `with_clock`.
pub(crate) fn volatile_function_in(plan: &LogicalPlan, with_clock: bool) -> Option<String> {
    let mut found = None;
    let search = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            found = if with_clock { volatile_function(expr) } else { unrepeatable_function(expr) };
            Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    });
    search.ok().and(found)
}

/// The step in microseconds by which the clock must move before `plan` can notice, or `None` if it never reads the clock.
pub(crate) fn clock_step(plan: &LogicalPlan) -> Result<Option<i64>> {
    const MICROS_PER_DAY: i64 = 86_400_000_000;
    let mut reads = 0;
    let mut reads_of_date = 0;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            for_each_part(expr, |part| {
                reads += usize::from(is_clock(part));
                reads_of_date += usize::from(is_current_date(part));
            });
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok((reads > 0).then_some(if reads == reads_of_date { MICROS_PER_DAY } else { 1 }))
}

fn is_current_date(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    let gives_date = Kernel::of(call).is_some_and(|kernel| *kernel.returns() == DATE && kernel.role().is_strict_cast());
    gives_date && matches!(&call.args[..], [Expr::Cast(cast)] if is_clock(&cast.expr))
}

/// Whether `plan` calls a function such as `random()`, whose value differs even between two uses in one query.
pub(crate) fn draws_values(plan: &LogicalPlan) -> bool {
    let stop_if = |found| Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    let search = plan.apply_with_subqueries(|node| node.apply_expressions(|expr| stop_if(expr.is_volatile())));
    matches!(search, Ok(TreeNodeRecursion::Stop))
}

/// Whether the nodes of `plan` above `input` call a function that might give another value for the same row in a later
/// run. That is any scalar function, since even DataFusion's own use the machine's maths library. It is also any
/// aggregate or window function that is not one of those in `state`.
pub(crate) fn calls_foreign_function(plan: &LogicalPlan, input: &LogicalPlan, state: &SessionState) -> Result<bool> {
    let has_aggregate =
        |function: &Arc<AggregateUDF>| state.aggregate_functions().get(function.name()) == Some(function);
    let has_window = |function: &Arc<WindowUDF>| state.window_functions().get(function.name()) == Some(function);
    let is_foreign = |part: &Expr| {
        Ok(match part {
            Expr::ScalarFunction(_) => true,
            Expr::AggregateFunction(call) => !has_aggregate(&call.func),
            Expr::WindowFunction(call) => match &call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => !has_aggregate(function),
                WindowFunctionDefinition::WindowUDF(function) => !has_window(function),
            },
            _ => false,
        })
    };
    let search = plan.apply_with_subqueries(|node| match node == input {
        true => Ok(TreeNodeRecursion::Jump),
        false => node.apply_expressions(|expr| {
            Ok(if expr.exists(is_foreign)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        }),
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

/// The error for SQL in which `what` has a random value and would be evaluated twice, with two different results.
pub(crate) fn drawn_twice(what: &str, advice: &str) -> Error {
    invalid!("{what} calls random() or uuid(), whose values would differ at each use; {advice}")
}
