//! `LIMIT`, `OFFSET` and `FETCH`.

use std::sync::Arc;

use datafusion::logical_expr::{Limit, LogicalPlan, Operator, WindowFrame};
use sqlparser::ast::{BinaryOperator, Expr as Sql, LimitClause, Query};

use super::{
    Binder, Clause, Context, Relation,
    over::Over,
    respell::{PERCENT, mark_of},
    unsupported,
};
use crate::{
    Result,
    dialect::{
        Value,
        aggregates::Reduction,
        arithmetic::Op,
        compare::compare,
        functions::call,
        logic,
        types::{BIGINT, DOUBLE},
    },
    error::invalid,
};

/// The error for a negative count.
const NEGATIVE: &str = "LIMIT and OFFSET each take a whole number, 0 or more";

impl Relation {
    /// The first `count` rows after the first `skip`. Both are constants.
    pub(super) fn limited(self, count: Option<Value>, skip: Option<Value>) -> Self {
        let mut sorted = self.sorted();
        let boxed = |value: Value| Box::new(value.expr);
        sorted.plan =
            LogicalPlan::Limit(Limit { skip: skip.map(boxed), fetch: count.map(boxed), input: Arc::new(sorted.plan) });
        sorted
    }
}

impl Binder<'_> {
    /// Applies the `LIMIT`, `OFFSET` or `FETCH` of `query` to `rows`.
    pub(super) fn limit(&mut self, rows: Relation, query: &Query) -> Result<Relation> {
        let (count, skip) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(unsupported(other)),
        };
        let skip = self.row_count(skip)?;
        let count = match (&query.fetch, count) {
            (None, Some(Sql::BinaryOp { left, op: BinaryOperator::Modulo, right }))
                if mark_of(right) == Some(PERCENT) =>
            {
                return self.percentage(rows, left, skip);
            }
            (None, count) => self.row_count(count)?,
            (Some(fetch), None) if !(fetch.with_ties || fetch.percent) => {
                self.row_count(fetch.quantity.as_ref())?.or(Some(Value::constant(1_i64)))
            }
            (Some(fetch), _) => return Err(unsupported(fetch)),
        };
        if count.is_none() && skip.is_none() {
            return Ok(rows);
        }
        if count.iter().chain(&skip).any(|value| value.as_constant().is_none()) {
            return self.limit_by_row_number(rows, count, skip);
        }
        Ok(rows.limited(count, skip))
    }

    /// Binds a row count. A constant is checked now, and any other value at run time. NULL means no limit.
    fn row_count(&mut self, sql: Option<&Sql>) -> Result<Option<Value>> {
        let Some(sql) = sql else { return Ok(None) };
        let count = self.expr(sql, &mut Context::new(&Relation::unit(), Clause::Row("LIMIT")))?.cast(&BIGINT)?;
        match count.as_integer() {
            Some(0..) => Ok(Some(count)),
            Some(_) => Err(self.with_position(invalid!("{NEGATIVE}"), sql)),
            None if count.as_constant().is_some() => Ok(None),
            None => logic::refuse(compare(count.clone(), Operator::Lt, Value::literal(0))?, NEGATIVE, count).map(Some),
        }
    }

    /// `LIMIT n%`, which rounds down.
    pub(super) fn percentage(&mut self, rows: Relation, sql: &Sql, skip: Option<Value>) -> Result<Relation> {
        let mut cx = Context::new(&rows, Clause::Select);
        let share = Op::Divide.apply(self.expr(sql, &mut cx)?.cast(&DOUBLE)?, Value::literal(100))?;
        if compare(share.clone(), Operator::LtEq, Value::literal(1))? != Value::constant(true) {
            return Err(invalid!("a percentage in LIMIT is from 0 to 100, not {sql}"));
        }
        let all = Over { frame: WindowFrame::new(None), breaks_ties: false, ..Over::in_order(vec![], vec![]) };
        let total =
            self.reduce_over(Reduction::metric("count", [Value::constant(1_i64)], false)?, &all, &[], &mut cx)?;
        let count = call("floor", [Op::Multiply.apply(share, total)?])?;
        let windows = cx.windows;
        self.limit_by_row_number(rows.with_windows(windows)?, Some(count), skip)
    }

    /// Applies a limit or offset that is not a constant, by numbering every row and filtering on the number.
    fn limit_by_row_number(&mut self, rows: Relation, count: Option<Value>, skip: Option<Value>) -> Result<Relation> {
        let mut cx = Context::new(&rows, Clause::Select);
        let number = self.row_number(&Over::in_order(vec![], rows.order.clone()), &mut cx)?;
        let place =
            Op::Subtract.apply(number, logic::coalesce(skip.into_iter().chain([Value::literal(0)]).collect())?)?;
        let mut tests = vec![compare(place.clone(), Operator::Gt, Value::literal(0))?];
        if let Some(count) = count {
            tests.push(logic::coalesce(vec![compare(place, Operator::LtEq, count)?, Value::constant(true)])?);
        }
        let windows = cx.windows;
        rows.with_windows(windows)?.filter(logic::connect(Operator::And, tests)?)
    }
}
