//! `ASOF JOIN`: each right row holds from its own time until the next row's, so this is a join on that range.

use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, utils::split_conjunction};

use super::{Binder, Clause, Context, Relation, over::Over};
use crate::{
    Result,
    dialect::{Call, Value},
    error::invalid,
};

impl Binder<'_> {
    /// Adds each row's successor to `right`, and narrows `condition` to the rows before it.
    pub(super) fn nearest(&mut self, right: Relation, condition: Expr) -> Result<(Relation, Expr)> {
        let schema = right.plan.schema().clone();
        let on_right =
            |expr: &Expr| expr.any_column_refs() && expr.column_refs().iter().all(|column| schema.has_column(column));
        let (mut partition, mut bounds) = (Vec::new(), Vec::new());
        let misuse = || {
            invalid!("the ON of an ASOF JOIN compares its two sides: once with >=, >, <= or <, and otherwise with =")
        };
        for part in split_conjunction(&condition) {
            let Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) = part else { return Err(misuse()) };
            let (own, op, other) = match (on_right(a), on_right(b)) {
                (false, true) => (a, *op, b),
                (true, false) => (b, op.swap().ok_or_else(misuse)?, a),
                _ => return Err(misuse()),
            };
            match op {
                Operator::Eq | Operator::IsNotDistinctFrom => partition.push(*other.clone()),
                Operator::GtEq | Operator::Gt | Operator::LtEq | Operator::Lt => bounds.push((own, op, other)),
                _ => return Err(misuse()),
            }
        }
        let [(own, op, time)] = bounds[..] else { return Err(misuse()) };
        let over =
            Over::in_order(partition, vec![time.clone().sort(matches!(op, Operator::GtEq | Operator::Gt), false)]);
        let mut cx = Context::new(&right, Clause::Select);
        let next =
            self.offset(Call::new("lead", [Value::new(*time.clone(), time.get_type(&schema)?)]), &over, &mut cx)?;
        let before_next = next.is_null().expr.or(binary_expr(*own.clone(), op.negate().ok_or_else(misuse)?, next.expr));
        let windows = cx.windows;
        Ok((right.with_windows(windows)?, condition.and(before_next)))
    }
}
