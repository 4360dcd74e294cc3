//! `ASOF JOIN`. Each right row is valid from its own time until the next row's time, so this becomes a range join.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::{
    common::{
        ExprSchema,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, lit, utils::split_conjunction},
};

use super::{Binder, Clause, Context, Relation, over::Over};
use crate::{
    Result,
    dialect::{Call, Value, compare::compare, logic::connect, types::BOOLEAN},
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
        let (right, condition) = self.as_of_range(&left, right, condition.expr)?;
        left.join_sharing(right, how, keys, vec![], Some(condition))
    }

    /// Adds the next row's time to each row of `right`, and extends `condition` to match only the left rows before that
    /// time.
    ///
    /// That is wrong if the condition also has another test of both sides, since the nearest row that passes it need not be
    /// the nearest row. `right` then becomes a lateral subquery for that one row, which costs all the pairs that match.
    pub(super) fn as_of_range(
        &mut self,
        left: &Relation,
        right: Relation,
        condition: Expr,
    ) -> Result<(Relation, Expr)> {
        let schema = right.plan.schema().clone();
        let reads_right = |expr: &Expr| columns_read(expr).into_iter().any(|column| schema.has_column(column));
        let on_right =
            |expr: &Expr| reads_right(expr) && columns_read(expr).into_iter().all(|column| schema.has_column(column));
        let mut partition = Vec::new();
        let mut bounds = Vec::new();
        let mut has_other_test = false;
        let misuse = || invalid!("the ON of an ASOF JOIN must compare its two sides with >=, >, <= or < exactly once");
        for part in split_conjunction(&condition).into_iter().filter(|part| reads_right(part)) {
            // A right row that fails a test on its own columns must not count as the next row, so partition by the
            // test.
            if on_right(part) {
                partition.push(part.clone());
                continue;
            }
            let sides = match part {
                Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) => match (on_right(a), on_right(b)) {
                    (false, true) if !reads_right(a) => Some((a, *op, b)),
                    (true, false) if !reads_right(b) => op.swap().map(|op| (b, op, a)),
                    _ => None,
                },
                _ => None,
            };
            match sides {
                Some((_, Operator::Eq | Operator::IsNotDistinctFrom, other)) => partition.push(*other.clone()),
                Some(bound @ (_, Operator::GtEq | Operator::Gt | Operator::LtEq | Operator::Lt, _)) => {
                    bounds.push(bound)
                }
                _ => has_other_test = true,
            }
        }
        let [(own, op, time)] = bounds[..] else { return Err(misuse()) };
        if has_other_test {
            let order = vec![time.clone().sort(matches!(op, Operator::LtEq | Operator::Lt), false)];
            let correlated = condition.clone().transform(|part| match &part {
                Expr::Column(column) if let Ok(ty) = left.plan.schema().data_type(column) => {
                    let field = Arc::new(Field::new("", ty.clone(), true));
                    Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column.clone())))
                }
                _ => Ok(Transformed::no(part)),
            });
            let matches = Relation { order, ..right }.filter(Value::new(correlated?.data, BOOLEAN))?;
            return Ok((Relation { order: vec![], ..matches.limited(Some(Value::constant(1_i64)), None) }, lit(true)));
        }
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
