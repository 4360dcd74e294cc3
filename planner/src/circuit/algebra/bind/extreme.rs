//! An existence test with one inequality needs only the minimum or maximum of the subquery's rows:
//!
//! ```text
//! EXISTS (FROM b WHERE b.k = a.k AND b.v > a.v)    is    (SELECT max(b.v) FROM b WHERE b.k = a.k) > a.v
//! ```
//!
//! In the first form, it pairs each outer row with half of the rows of its key.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};

use super::Binder;
use crate::{
    Result,
    circuit::Equality,
    circuit::algebra::{
        JoinKind, Rel,
        decorrelate::OuterRows,
        key_pair,
        ranges::{Side, Sides},
        scalar::not_distinct,
    },
    dialect::{as_comparable, can_fail},
    metric::AggFunction,
};

impl Binder<'_> {
    /// Joins `right` to `rows` by a semi, anti or mark join, and applies this rewrite if the conditions allow it.
    pub(super) fn attach_test(
        &mut self,
        rows: &mut OuterRows,
        right: Rel,
        kind: JoinKind,
        on: Vec<Expr>,
    ) -> Result<()> {
        let (left_columns, right_columns) = (rows.rel.columns(), right.columns());
        let sides = Sides { left: &left_columns, right: &right_columns, columns: &self.columns };
        let keys: Vec<_> =
            on.iter().filter_map(|condition| key_pair(condition, &left_columns, &right_columns)).collect();
        let mut others = on.iter().filter(|condition| key_pair(condition, &left_columns, &right_columns).is_none());
        let comparison = match (others.next(), others.next()) {
            (Some(only @ Expr::BinaryExpr(BinaryExpr { left: a, op, right: b })), None)
                if sides.is_inequality(only) =>
            {
                match (sides.side_of(a), sides.side_of(b)) {
                    (Some(Side::Left), Some(Side::Right)) => Some((&**a, *op, &**b)),
                    (Some(Side::Right), Some(Side::Left)) => op.swap().map(|op| (&**b, op, &**a)),
                    _ => None,
                }
            }
            _ => None,
        };
        // With keys, the extreme would be computed from rows that no outer row reads, and those must raise no error.
        let is_suitable =
            |(_, op, inner): &(_, Operator, &Expr)| !op.is_logic_operator() && (keys.is_empty() || !can_fail(inner));
        let Some((outer, op, inner)) = comparison.filter(is_suitable) else {
            rows.attach(right, kind, on);
            return Ok(());
        };

        let value = self.columns.define("value", inner.clone())?;
        let function = if matches!(op, Operator::Lt | Operator::LtEq) { AggFunction::Max } else { AggFunction::Min };
        let extreme = self.columns.define("extreme", function.udaf().call(vec![value.0.expr()]))?;
        let mut conditions = vec![binary_expr(outer.clone(), op, as_comparable(extreme.0.expr(), &self.columns)?)];
        let mut computed = vec![value];
        let mut by = Vec::new();
        for key in keys {
            let (column, expr) = self.columns.define("key", as_comparable(key.right, &self.columns)?)?;
            let is_strict = key.equality == Equality::Equal;
            conditions.push(if is_strict { key.left.eq(column.expr()) } else { not_distinct(key.left, column.expr()) });
            computed.push((column, expr));
            by.push(column);
        }
        let extremes = Rel::Aggregate { input: Box::new(right.map(computed)), by, calls: vec![extreme] };
        // Each outer row now has at most one partner, so an inner join does what a semi join would, with less state.
        rows.attach(extremes, if kind == JoinKind::Semi { JoinKind::Inner } else { kind }, conditions);
        Ok(())
    }
}
