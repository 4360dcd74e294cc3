//! Helpers for DataFusion's logical plans and expressions, which the SQL binder and the circuit's rewrites share.

use std::{collections::HashSet, sync::Arc};

use datafusion::{
    common::{
        Column,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Expr, LogicalPlan, Projection, Subquery, Union},
};

use crate::Result;

/// A plan that computes `exprs` for each row of `input`.
pub(crate) fn projection(input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.into_iter().collect(), Arc::new(input))?))
}

/// A plan with the columns of `input`, followed by the `added` ones.
pub(crate) fn extension(input: LogicalPlan, added: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let own = input.schema().columns().into_iter().map(Expr::Column);
    projection(input, own.chain(added))
}

/// `UNION ALL` of one or more plans with the same columns.
pub(crate) fn union(mut branches: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    Ok(match branches.len() {
        1 => branches.remove(0),
        _ => LogicalPlan::Union(Union::try_new_with_loose_types(branches.into_iter().map(Arc::new).collect())?),
    })
}

/// The subquery of `expr`, if its top node is a scalar subquery, `EXISTS`, `IN`, `ANY` or `ALL`.
pub(crate) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

/// [`subquery_of`], for changing it.
pub(crate) fn subquery_of_mut(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&mut test.subquery),
        Expr::InSubquery(test) => Some(&mut test.subquery),
        Expr::SetComparison(test) => Some(&mut test.subquery),
        _ => None,
    }
}

/// Calls `visit` on `expr` and each part of it. It does not enter subqueries.
pub(crate) fn for_each_part<'a>(expr: &'a Expr, mut visit: impl FnMut(&'a Expr)) {
    let walk = expr.apply(|part| {
        visit(part);
        Ok(TreeNodeRecursion::Continue)
    });
    walk.expect("the visitor cannot fail");
}

/// The direct operands of `expr`.
pub(crate) fn operands_of(expr: &Expr) -> Vec<&Expr> {
    let mut operands = Vec::new();
    let walk = expr.apply_children(|operand| {
        operands.push(operand);
        Ok(TreeNodeRecursion::Continue)
    });
    walk.expect("the visitor cannot fail");
    operands
}

/// The columns that `expr` reads, from its own query and from the queries around it. This includes those that its
/// subqueries read from outside themselves.
pub(crate) fn columns_read(expr: &Expr) -> HashSet<&Column> {
    let mut columns = HashSet::new();
    for_each_part(expr, |part| {
        for reference in subquery_of(part).into_iter().flat_map(|subquery| &subquery.outer_ref_columns).chain([part]) {
            if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = reference {
                columns.insert(column);
            }
        }
    });
    columns
}

/// The distinct references, in `plan` and its subqueries, to columns of an enclosing query.
pub(crate) fn outer_references(plan: &LogicalPlan) -> datafusion::error::Result<Vec<Expr>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            for_each_part(expr, |part| {
                if matches!(part, Expr::OuterReferenceColumn(..)) && !found.contains(part) {
                    found.push(part.clone());
                }
            });
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(found)
}
