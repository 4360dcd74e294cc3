//! Chains of `AND`, `OR` and `||`, which may be much longer than the nesting limit.
//!
//! The parser makes a chain into a tree that is as deep as the chain is long. We balance these trees right after
//! parsing, so that later recursion stays shallow. The binder then treats each chain as a flat list.

use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, Value, Visit, VisitMut, Visitor, VisitorMut};

use super::limits::{MAX_BOUND_DEPTH, too_deep};
use crate::Result;

/// The operands of `a op b op c …`.
pub(super) fn chain<'a>(sql: &'a Expr, wanted: &BinaryOperator) -> Vec<&'a Expr> {
    match sql {
        Expr::BinaryOp { left, op, right } if op == wanted => [chain(left, wanted), chain(right, wanted)].concat(),
        operand => vec![operand],
    }
}

/// Balances each chain in `syntax`, and refuses it if it is still too deep.
pub(super) fn balance(syntax: &mut impl VisitMut) -> Result<()> {
    syntax.visit(&mut SizeVisitor::default()).continue_value().ok_or_else(too_deep)
}

/// The number of expressions in `sql`, or `None` if it is too deep to copy safely.
pub(super) fn size(sql: &Expr) -> Option<usize> {
    let mut visitor = SizeVisitor::default();
    sql.visit(&mut visitor).continue_value().map(|()| visitor.size)
}

/// A visitor that counts expressions and stops at the depth limit. As a mutable visitor it also balances chains.
#[derive(Default)]
struct SizeVisitor {
    depth: usize,
    size: usize,
}

impl Visitor for SizeVisitor {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.depth += 1;
        self.size += 1;
        if self.depth > MAX_BOUND_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

impl VisitorMut for SizeVisitor {
    type Break = ();

    fn pre_visit_expr(&mut self, sql: &mut Expr) -> ControlFlow<()> {
        if let Expr::BinaryOp { op, right, .. } = sql
            && matches!(op, BinaryOperator::And | BinaryOperator::Or | BinaryOperator::StringConcat)
            // The parser nests chains to the left, so one that continues on the right is already balanced.
            && !matches!(&**right, Expr::BinaryOp { op: next, .. } if next == op)
        {
            let wanted = op.clone();
            let mut operands = Vec::new();
            let mut rest = std::mem::replace(sql, Expr::value(Value::Null));
            loop {
                match rest {
                    Expr::BinaryOp { left, op, right } if op == wanted => {
                        operands.push(*right);
                        rest = *left;
                    }
                    first => break operands.push(first),
                }
            }
            operands.reverse();
            *sql = balanced(operands, &wanted);
        }
        Visitor::pre_visit_expr(self, sql)
    }

    fn post_visit_expr(&mut self, sql: &mut Expr) -> ControlFlow<()> {
        Visitor::post_visit_expr(self, sql)
    }
}

/// Joins `operands` with `op` into a tree of the least depth.
fn balanced(mut operands: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    let right = Box::new(balanced(operands.split_off(operands.len() / 2), op));
    Expr::BinaryOp { left: Box::new(balanced(operands, op)), op: op.clone(), right }
}
