//! Subqueries in expressions. They stay subqueries here; the circuit's rewrites turn them into joins.

use datafusion::logical_expr::{
    Expr, Operator, Subquery,
    expr::{Exists, SetComparison, SetQuantifier},
};
use sqlparser::ast::{Expr as Sql, Query};

use super::{
    Binder, Clause, Context, Relation,
    aggregate::Arguments,
    context::Feature,
    operator::{comparison, paired},
    unsupported,
};
use crate::{
    Result,
    dialect::{
        Call, Value,
        compare::{compare, compare_with_items, operands},
        functions::call,
        logic::{self, connect},
        types::BOOLEAN,
    },
    error::invalid,
    logical::projection,
};

impl Binder<'_> {
    /// Binds a scalar subquery, `EXISTS`, `IN`, `ANY` or `ALL`.
    pub(super) fn subquery(&mut self, sql: &Sql, cx: &mut Context) -> Result<Value> {
        match sql {
            Sql::Subquery(query) => {
                let rows = self.bind_subquery(query, cx)?;
                let value = only_column(&rows)?;
                self.scalar(rows, value, cx)
            }
            Sql::Exists { subquery, negated } => {
                let rows = self.bind_subquery(subquery, cx)?;
                self.exists(rows, cx)?.negated_if(*negated)
            }
            Sql::InSubquery { expr, subquery, negated } => {
                self.any_row(expr, Operator::Eq, subquery, true, cx)?.negated_if(*negated)
            }
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right } => {
                // `x < ALL (…)` is `NOT x >= ANY (…)`.
                let all = matches!(sql, Sql::AllOp { .. });
                let op = comparison(compare_op).and_then(|op| if all { op.negate() } else { Some(op) });
                self.any(left, op.ok_or_else(|| unsupported(sql))?, right, cx)?.negated_if(all)
            }
            _ => Err(unsupported(sql)),
        }
    }

    /// `ARRAY(query)`: its rows as a list, in its order.
    pub(super) fn array(&mut self, query: &Query, cx: &mut Context) -> Result<Value> {
        let rows = self.bind_subquery(query, cx)?;
        let mut own = Context::new(&rows, Clause::Select);
        let list = Arguments::of(Call::new("list", [only_column(&rows)?]));
        let list = self.add_aggregate(list, false, &mut own)?;
        let total = self.group(rows.plan.clone(), &vec![vec![]], &own)?.rows;
        self.scalar(total, logic::coalesce(vec![list, call("list_value", [])?])?, cx)
    }

    /// Binds a subquery. An identical one is bound only once, so that `GROUP BY` recognises it as the same expression.
    fn bind_subquery(&mut self, query: &Query, cx: &mut Context) -> Result<Relation> {
        cx.allow(Feature::Subquery)?;
        cx.refuse_in_lambda(Feature::Subquery)?;
        if let Some((_, rows)) = cx.subqueries.iter().find(|(known, _)| known == query) {
            return Ok(rows.clone());
        }
        let rows = self.as_subquery_of(cx, |binder| binder.query(query))?;
        cx.subqueries.push((query.clone(), rows.clone()));
        Ok(rows)
    }

    /// A subquery that returns `value` for each of `rows`.
    fn column_of(&self, rows: Relation, value: Value, cx: &Context) -> Result<Subquery> {
        self.correlated_subquery(projection(rows.plan, [value.expr.alias("value")])?, cx)
    }

    /// A scalar subquery that returns `value`.
    fn scalar(&self, rows: Relation, value: Value, cx: &Context) -> Result<Value> {
        let ty = value.ty.clone();
        Ok(Value::new(Expr::ScalarSubquery(self.column_of(rows, value, cx)?), ty))
    }

    fn exists(&self, rows: Relation, cx: &Context) -> Result<Value> {
        Ok(Value::new(Expr::Exists(Exists::new(self.correlated_subquery(rows.plan, cx)?, false)), BOOLEAN))
    }

    /// `left op ANY (right)`, of a subquery or a list.
    fn any(&mut self, left: &Sql, op: Operator, right: &Sql, cx: &mut Context) -> Result<Value> {
        match right {
            Sql::Nested(right) => self.any(left, op, right, cx),
            Sql::Subquery(query) => self.any_row(left, op, query, true, cx),
            Sql::Array(list) => {
                let value = self.expr(left, cx)?;
                let tests = self.exprs(&list.elem, cx)?.into_iter().map(|item| compare(value.clone(), op, item));
                connect(Operator::Or, tests.collect::<Result<_>>()?)
            }
            list => compare_with_items(self.expr(left, cx)?, op, self.expr(list, cx)?),
        }
    }

    /// Binds `left op ANY (query)`. If `exact` is false it may give false instead of NULL, which saves `(a, b) IN (…)`
    /// a second subquery.
    pub(super) fn any_row(
        &mut self,
        left: &Sql,
        op: Operator,
        query: &Query,
        exact: bool,
        cx: &mut Context,
    ) -> Result<Value> {
        let rows = self.bind_subquery(query, cx)?;
        let columns: Vec<_> = rows.visible().map(|column| column.value.clone()).collect();
        let right = match left {
            Sql::Tuple(row) if columns.len() > 1 && matches!(op, Operator::Eq | Operator::NotEq) => {
                let row = self.exprs(row, cx)?;
                let row = row.iter().map(|value| self.as_outer_reference(cx.input, value)).collect::<Result<_>>()?;
                let tests = paired(row, columns)?.map(|(a, b)| compare(a, op, b)).collect::<Result<_>>()?;
                let test = connect(if op == Operator::Eq { Operator::And } else { Operator::Or }, tests)?;
                return self.holds_for_any(rows, test, exact, cx);
            }
            Sql::Tuple(_) if columns.len() > 1 => call("row", columns)?,
            _ => only_column(&rows)?,
        };
        let mut sides = operands(vec![self.expr(left, cx)?, right])?;
        let (right, left) = (sides.remove(1), sides.remove(0));
        if left.ty.is_nested() && !matches!(op, Operator::Eq | Operator::NotEq) {
            let test = compare(self.as_outer_reference(cx.input, &left)?, op, right)?;
            return self.holds_for_any(rows, test, exact, cx);
        }
        let test = SetComparison::new(Box::new(left.expr), self.column_of(rows, right, cx)?, op, SetQuantifier::Any);
        Ok(Value::new(Expr::SetComparison(test), BOOLEAN))
    }

    /// True if `test` is true for some of `rows`. Otherwise NULL if `test` is NULL for some row, and false if not.
    fn holds_for_any(&self, rows: Relation, test: Value, exact: bool, cx: &Context) -> Result<Value> {
        let found = self.exists(rows.clone().filter(test.clone())?, cx)?;
        if !exact {
            return Ok(found);
        }
        let possible = self.exists(rows.filter(test.is_null())?, cx)?;
        logic::case(
            vec![(found, Value::constant(true)), (possible, Value::null(&BOOLEAN)?)],
            Some(Value::constant(false)),
        )
    }
}

/// The only column of a subquery. It is an error if it has more.
fn only_column(rows: &Relation) -> Result<Value> {
    match &rows.columns[..] {
        [column] => Ok(column.value.clone()),
        columns => Err(invalid!("this subquery must give one column, but gives {}", columns.len())),
    }
}
