//! Subqueries in expressions. They stay subqueries here; the circuit's rewrites turn them into joins.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::{
    common::{
        ExprSchema, Spans,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    logical_expr::{
        Expr, LogicalPlan, Operator, Subquery,
        expr::{Exists, InSubquery, SetComparison, SetQuantifier},
    },
};
use sqlparser::ast::{self, Expr as Sql};

use super::{
    Binder, Context, Named, Relation,
    context::Feature,
    operator::{comparison, paired},
    unsupported,
};
use crate::{
    Result,
    dialect::{
        Value,
        compare::{compare, operands},
        logic::{self, connect},
        types::BOOLEAN,
    },
    error::invalid,
};

impl Relation {
    /// A value of these rows, as a subquery refers to it.
    pub(super) fn seen_from_within(&self, value: &Value) -> Result<Value> {
        let expr = value.expr.clone().transform(|node| match node {
            Expr::Column(column) => {
                let field = Field::new("", self.plan.schema().data_type(&column)?.clone(), true);
                Ok(Transformed::yes(Expr::OuterReferenceColumn(Arc::new(field), column)))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(Value { expr: expr?.data, ..value.clone() })
    }
}

impl Binder<'_> {
    /// Runs `bind` with the columns of `outer` in reach.
    pub(super) fn inside<T>(&mut self, outer: &Relation, bind: impl FnOnce(&mut Self) -> T) -> T {
        self.outer.push(outer.clone());
        let bound = bind(self);
        self.outer.pop();
        bound
    }

    /// `plan` as a subquery of one over `outer`.
    fn enclose(&self, plan: LogicalPlan, outer: &Relation) -> Result<Subquery> {
        super::limits::check_plan(&plan)?;
        let around = || self.outer.iter().chain([outer]).map(|outer| outer.plan.schema());
        let mut outer_ref_columns = outer_references(&plan)?;
        outer_ref_columns.retain(|used| matches!(used, Expr::OuterReferenceColumn(_, column) if around().any(|schema| schema.has_column(column))));
        Ok(Subquery { subquery: Arc::new(plan), outer_ref_columns, spans: Spans::new() })
    }

    pub(super) fn subquery(&mut self, sql: &Sql, cx: &mut Context) -> Result<Value> {
        match sql {
            Sql::Subquery(query) => {
                let rows = self.nested(query, cx)?;
                let value = only_column(&rows)?;
                Ok(Value::new(Expr::ScalarSubquery(self.column_of(rows, value.clone(), cx)?), value.ty))
            }
            Sql::Exists { subquery, negated } => {
                let rows = self.nested(subquery, cx)?;
                self.exists(rows, *negated, cx)
            }
            Sql::InSubquery { expr, subquery, negated } => match &**expr {
                Sql::Tuple(row) => self.row_in(row, subquery, true, cx)?.negated_if(*negated),
                _ => {
                    let (value, column) = self.against(expr, subquery, cx)?;
                    Ok(Value::new(Expr::InSubquery(InSubquery::new(value, column, *negated)), BOOLEAN))
                }
            },
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right } => {
                let op = comparison(compare_op).ok_or_else(|| unsupported(sql))?;
                let any = matches!(sql, Sql::AnyOp { .. });
                match &**right {
                    Sql::Subquery(query) => {
                        let (value, column) = self.against(left, query, cx)?;
                        let quantifier = if any { SetQuantifier::Any } else { SetQuantifier::All };
                        Ok(Value::new(Expr::SetComparison(SetComparison::new(value, column, op, quantifier)), BOOLEAN))
                    }
                    Sql::Array(list) => {
                        let value = self.expr(left, cx)?;
                        let tests =
                            self.exprs(&list.elem, cx)?.into_iter().map(|item| compare(value.clone(), op, item));
                        connect(if any { Operator::Or } else { Operator::And }, tests.collect::<Result<_>>()?)
                    }
                    _ => Err(invalid!(
                        "ANY and ALL take a subquery or a written-out list; for a column use `list_contains`"
                    )),
                }
            }
            _ => Err(unsupported(sql)),
        }
    }

    fn nested(&mut self, query: &ast::Query, cx: &Context) -> Result<Relation> {
        cx.allow(Feature::Subquery)?;
        self.inside(cx.input, |binder| binder.query(query))
    }

    fn column_of(&mut self, rows: Relation, value: Value, cx: &Context) -> Result<Subquery> {
        let column = self.project(rows.plan, vec![Named::new("value", value)], vec![])?;
        self.enclose(column.plan, cx.input)
    }

    fn exists(&mut self, rows: Relation, negated: bool, cx: &Context) -> Result<Value> {
        Ok(Value::new(Expr::Exists(Exists::new(self.enclose(rows.plan, cx.input)?, negated)), BOOLEAN))
    }

    /// A value and a subquery's column, ready to be compared.
    fn against(&mut self, sql: &Sql, query: &ast::Query, cx: &mut Context) -> Result<(Box<Expr>, Subquery)> {
        let (value, rows) = (self.expr(sql, cx)?, self.nested(query, cx)?);
        let mut sides = operands(vec![value, only_column(&rows)?])?;
        let column = self.column_of(rows, sides.remove(1), cx)?;
        Ok((Box::new(sides.remove(0).expr), column))
    }

    /// `(a, b) IN (query)`. Telling NULL from false takes a second, slower search, which a filter has no need of.
    pub(super) fn row_in(&mut self, row: &[Sql], query: &ast::Query, exact: bool, cx: &mut Context) -> Result<Value> {
        let row =
            self.exprs(row, cx)?.iter().map(|value| cx.input.seen_from_within(value)).collect::<Result<Vec<_>>>()?;
        let rows = self.nested(query, cx)?;
        let pairs = paired(row, rows.visible().map(|column| column.value.clone()).collect())?;
        let equal = connect(Operator::And, pairs.map(|(a, b)| compare(a, Operator::Eq, b)).collect::<Result<_>>()?)?;
        let found = self.exists(rows.clone().filter(equal.clone())?, false, cx)?;
        if !exact {
            return Ok(found);
        }
        let possible = self.exists(rows.filter(equal.is_null())?, false, cx)?;
        logic::case(
            vec![(found, Value::constant(true)), (possible, Value::null(&BOOLEAN)?)],
            Some(Value::constant(false)),
        )
    }
}

fn only_column(rows: &Relation) -> Result<Value> {
    match &rows.columns[..] {
        [column] => Ok(column.value.clone()),
        columns => Err(invalid!("this subquery must give one column, but gives {}", columns.len())),
    }
}

/// Each reference in `plan` or its subqueries to a query around it.
fn outer_references(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if matches!(part, Expr::OuterReferenceColumn(..)) && !found.contains(part) {
                    found.push(part.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}
