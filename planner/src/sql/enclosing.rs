//! Correlated subqueries: how they use the columns, aliases and aggregates of the queries around them.

use std::{mem::take, sync::Arc};

use arrow::datatypes::{DataType, Field};
use datafusion::{
    common::{
        Column, ExprSchema, Spans,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{Expr, LogicalPlan, Subquery},
};

use super::{Binder, Clause, Context, Named, Relation, context::Feature, limits, same_name};
use crate::{
    Result,
    dialect::Value,
    error::invalid,
    logical::{columns_read, outer_references},
};

/// The part of an outer query's [`Context`] that its subqueries can see.
pub(super) struct Enclosing {
    rows: Relation,
    clause: Clause,
    /// The aliases that this clause may use.
    aliases: Vec<Named>,
    aggregates: Vec<(Expr, Column)>,
    groupings: Vec<(Vec<Expr>, Column)>,
}

impl Enclosing {
    /// Whether `column` comes from this query's `FROM` clause.
    fn owns(&self, column: &Column) -> bool {
        self.rows.plan.schema().has_column(column)
    }
}

impl Binder<'_> {
    /// Runs `bind` with `cx` as the innermost enclosing query.
    pub(super) fn as_subquery_of<T>(&mut self, cx: &mut Context, bind: impl FnOnce(&mut Self) -> T) -> T {
        let aliases = cx.aliases.iter().filter(|alias| cx.reuse(alias).is_ok()).cloned().collect();
        let aggregates = take(&mut cx.aggregates);
        let groupings = take(&mut cx.groupings);
        self.enclosing.push(Enclosing { rows: cx.input.clone(), clause: cx.clause, aliases, aggregates, groupings });
        let bound = bind(self);
        Enclosing { aggregates: cx.aggregates, groupings: cx.groupings, .. } =
            self.enclosing.pop().expect("it was pushed above");
        bound
    }

    /// Runs `bind` for the right side of a join, which may use the columns of `left`, as with `LATERAL`.
    pub(super) fn lateral_to<T>(&mut self, left: &Relation, bind: impl FnOnce(&mut Self) -> T) -> T {
        self.as_subquery_of(&mut Context::new(left, Clause::Row("FROM")), bind)
    }

    /// Finds the column or alias `table.name` in the enclosing `query`, and returns an outer reference to it.
    pub(super) fn find_in(&self, query: &Enclosing, table: &[&str], name: &str) -> Result<Option<Value>> {
        let column = query.rows.find(table, name)?.map(|at| &query.rows.columns[at]);
        let alias = || query.aliases.iter().rfind(|alias| table.is_empty() && same_name(&alias.name, name));
        column.or_else(alias).map(|found| self.as_outer_reference(&query.rows, &found.value)).transpose()
    }

    /// The columns of `table` in the nearest query that has it, as alternating names and values for `struct_pack`.
    pub(super) fn row_of(&self, table: &str, cx: &Context) -> Result<Option<Vec<Value>>> {
        let around = self.enclosing.iter().rev().map(|query| (&query.rows, true));
        for (rows, is_outer) in [(cx.input, false)].into_iter().chain(around) {
            let mut fields = Vec::new();
            for Named { name, value, .. } in rows.columns.iter().filter(|column| column.belongs_to(&[table])) {
                let value = if is_outer { self.as_outer_reference(rows, value)? } else { value.clone() };
                fields.extend([Value::constant(name.as_str()), value]);
            }
            if !fields.is_empty() {
                return Ok(Some(fields));
            }
        }
        Ok(None)
    }

    /// Records the type of `column`, and returns it as a value. The column is the result of an aggregate, a window
    /// function or `unnest`, whose plan node is built later.
    pub(super) fn promised(&mut self, column: Column, ty: DataType) -> Value {
        self.promised.insert(column.clone(), ty.clone());
        Value::column(column, ty)
    }

    /// Rewrites a value of the query over `rows` so that a subquery can use it: its columns become outer references.
    pub(super) fn as_outer_reference(&self, rows: &Relation, value: &Value) -> Result<Value> {
        let expr = value.expr.clone().transform(|part| {
            let Expr::Column(column) = part else { return Ok(Transformed::no(part)) };
            let ty = self.promised.get(&column).map_or_else(|| rows.plan.schema().data_type(&column), Ok)?;
            Ok(Transformed::yes(Expr::OuterReferenceColumn(Arc::new(Field::new("", ty.clone(), true)), column)))
        });
        Ok(Value { expr: expr?.data, ..value.clone() })
    }

    /// Whether `reference` is to a column of one of the enclosing queries.
    pub(super) fn is_enclosing(&self, reference: &Expr) -> bool {
        matches!(reference, Expr::OuterReferenceColumn(_, column) if self.enclosing.iter().any(|query| query.owns(column)))
    }

    /// Wraps `plan` as a subquery of `cx`, with the list of outer columns that it reads.
    pub(super) fn correlated_subquery(&self, plan: LogicalPlan, cx: &Context) -> Result<Subquery> {
        limits::check_plan(&plan)?;
        let is_own = |column: &Column| cx.input.plan.schema().has_column(column) || self.promised.contains_key(column);
        let mut outer_ref_columns = outer_references(&plan)?;
        outer_ref_columns.retain(|used| self.is_enclosing(used) || columns_read(used).into_iter().any(is_own));
        Ok(Subquery { subquery: Arc::new(plan), outer_ref_columns, spans: Spans::new() })
    }

    /// Calls `bind` with the context of the query that an aggregate belongs to. That is the nearest query whose columns
    /// its operands read. In `SELECT (SELECT count(*) FROM u WHERE u.n < max(t.n)) FROM t`, `max` is over `t` and
    /// `count` is over `u`.
    pub(super) fn in_owning_query<T>(
        &mut self,
        mut operands: T,
        exprs: fn(&mut T) -> Vec<&mut Expr>,
        cx: &mut Context,
        bind: impl FnOnce(&mut Self, T, &mut Context) -> Result<Value>,
    ) -> Result<Value> {
        let read: Vec<_> = exprs(&mut operands).into_iter().flat_map(|expr| columns_read(expr)).cloned().collect();
        let is_local = read.iter().any(|column| cx.input.plan.schema().has_column(column));
        let owner = self.enclosing.iter().rposition(|query| read.iter().any(|column| query.owns(column)));
        let Some(owner) = owner.filter(|_| !is_local) else {
            cx.allow(Feature::Aggregate)?;
            return bind(self, operands, cx);
        };
        let query = &mut self.enclosing[owner];
        if query.aggregates.iter().any(|(_, result)| read.contains(result)) {
            return Err(invalid!("an aggregate cannot hold an aggregate; compute it in a subquery"));
        }
        for expr in exprs(&mut operands) {
            let local = take(expr).transform(|part| match part {
                Expr::OuterReferenceColumn(_, column) if query.owns(&column) => Ok(Transformed::yes(column.into())),
                other => Ok(Transformed::no(other)),
            });
            *expr = local?.data;
        }
        let rows = query.rows.clone();
        let mut own = Context::new(&rows, query.clause);
        own.allow(Feature::Aggregate).map_err(|error| {
            error.reworded(|text| format!("this aggregate reads only an outer query's columns, where {text}"))
        })?;
        own.aggregates = take(&mut query.aggregates);
        own.groupings = take(&mut query.groupings);
        let value = bind(self, operands, &mut own);
        let query = &mut self.enclosing[owner];
        query.aggregates = own.aggregates;
        query.groupings = own.groupings;
        self.as_outer_reference(&rows, &value?)
    }
}
