//! What binding and rewriting both need of DataFusion's logical plans.

use std::{collections::HashSet, sync::Arc};

use datafusion::{
    common::{
        Column,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Expr, LogicalPlan, Projection, Subquery, Union},
};

use crate::Result;

pub(crate) fn projection(input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.into_iter().collect(), Arc::new(input))?))
}

/// Adds columns to a plan's own.
pub(crate) fn extension(input: LogicalPlan, added: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let own = input.schema().columns().into_iter().map(Expr::Column);
    projection(input, own.chain(added))
}

/// All rows of one or more plans with the same columns.
pub(crate) fn union(mut branches: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    Ok(match branches.len() {
        1 => branches.remove(0),
        _ => LogicalPlan::Union(Union::try_new_with_loose_types(branches.into_iter().map(Arc::new).collect())?),
    })
}

/// The subquery that `expr` itself reads, if it reads one.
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

/// The columns that `expr` and its subqueries read of its own query and of those around it.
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

/// Each reference in `plan` or its subqueries to a query around the one that makes it.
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
