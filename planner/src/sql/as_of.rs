//! `ASOF JOIN`. Each right row is valid from its own time until the next row's time, so this becomes a range join.

use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, utils::split_conjunction};

use super::{Binder, Clause, Context, Relation, over::Over};
use crate::{
    Result,
    dialect::{Call, Value, compare::compare, logic::connect},
    error::invalid,
    logical::columns_read,
    recipe::How,
};

impl Binder<'_> {
    /// Binds `ASOF JOIN … USING`, whose last key is the time.
    pub(super) fn as_of_join_using(
        &mut self,
        left: Relation,
        right: Relation,
        how: How,
        keys: &[(usize, usize)],
    ) -> Result<Relation> {
        let tests = keys.iter().enumerate().map(|(at, &(l, r))| {
            let op = if at + 1 == keys.len() { Operator::GtEq } else { Operator::Eq };
            compare(left.columns[l].value.clone(), op, right.columns[r].value.clone())
        });
        let condition = connect(Operator::And, tests.collect::<Result<_>>()?)?;
        let (right, condition) = self.as_of_range(right, condition.expr)?;
        left.join_sharing(right, how, keys, vec![], Some(condition))
    }

    /// Adds the next row's time to each row of `right`, and extends `condition` to match only the left rows before that
    /// time.
    pub(super) fn as_of_range(&mut self, right: Relation, condition: Expr) -> Result<(Relation, Expr)> {
        let schema = right.plan.schema().clone();
        let reads_right = |expr: &Expr| columns_read(expr).into_iter().any(|column| schema.has_column(column));
        let on_right =
            |expr: &Expr| reads_right(expr) && columns_read(expr).into_iter().all(|column| schema.has_column(column));
        let mut partition = Vec::new();
        let mut bounds = Vec::new();
        let misuse = || {
            invalid!("the ON of an ASOF JOIN compares its two sides: once with >=, >, <= or <, and otherwise with =")
        };
        for part in split_conjunction(&condition).into_iter().filter(|part| reads_right(part)) {
            // A right row that fails a test on its own columns must not count as the next row, so partition by the
            // test.
            if on_right(part) {
                partition.push(part.clone());
                continue;
            }
            let Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) = part else { return Err(misuse()) };
            let (own, op, other) = match (on_right(a), on_right(b)) {
                (false, true) if !reads_right(a) => (a, *op, b),
                (true, false) if !reads_right(b) => (b, op.swap().ok_or_else(misuse)?, a),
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
