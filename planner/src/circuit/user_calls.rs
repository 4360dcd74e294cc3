//! Finds the nodes that call users' functions, whose results the engine has to remember and check.

use std::{collections::BTreeSet, sync::Arc};

use datafusion::{
    common::tree_node::{TreeNode, TreeNodeRecursion},
    physical_expr::{PhysicalExpr, ScalarFunctionExpr, utils::collect_columns},
};

use super::{Circuit, NodeId, Operator};
use crate::dialect::Kernel;

/// The expressions of one filter or projection that call users' functions.
#[derive(Debug, Default)]
pub struct UserCalls {
    /// The functions' names.
    pub functions: BTreeSet<String>,
    /// The positions of those expressions among the node's. A filter has only one.
    pub exprs: Vec<usize>,
    /// The input columns that they read.
    pub reads: BTreeSet<usize>,
}

impl Circuit {
    /// The calls of users' functions at `node`, if it has any. Only filters and projections evaluate expressions.
    pub fn user_calls(&self, node: NodeId) -> Option<UserCalls> {
        let exprs = match &self.nodes[node].operator {
            Operator::Filter { predicate, .. } => std::slice::from_ref(predicate),
            Operator::Project { exprs, .. } => exprs,
            _ => return None,
        };
        let mut calls = UserCalls::default();
        for (position, expr) in exprs.iter().enumerate() {
            let functions = user_functions(expr);
            if !functions.is_empty() {
                calls.functions.extend(functions);
                calls.exprs.push(position);
                calls.reads.extend(collect_columns(expr).iter().map(|column| column.index()));
            }
        }
        (!calls.exprs.is_empty()).then_some(calls)
    }
}

/// The names of the users' functions that a compiled expression calls.
fn user_functions(expr: &Arc<dyn PhysicalExpr>) -> Vec<String> {
    let mut names = Vec::new();
    let walk = expr.apply(|part| {
        let kernel = part.downcast_ref::<ScalarFunctionExpr>().and_then(|call| call.fun().inner().downcast_ref());
        names.extend(kernel.into_iter().flat_map(Kernel::user_functions));
        Ok(TreeNodeRecursion::Continue)
    });
    walk.expect("the visitor cannot fail");
    names
}
