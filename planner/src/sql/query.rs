//! Whole queries: `WITH`, `VALUES`, and what follows the body.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::{
    common::{DFSchema, TableReference},
    datasource::{cte_worktable::CteWorkTable, provider_as_source},
    logical_expr::{LogicalPlan, LogicalPlanBuilder, RecursiveQuery, Values},
};
use sqlparser::ast::{self, Cte, OrderBy, Query, SetExpr, SetOperator, SetQuantifier};

use super::{
    Binder, Clause, Context, Named, Relation, limits, relation::values_of, same_name, set_operation::check_width,
    tables_read::reads, unsupported,
};
use crate::{
    Result,
    dialect::{Value, coerce::unify, holds_intervals},
    error::invalid,
    logical::{outer_references, projection},
};

impl Binder<'_> {
    /// Binds a query that may read `given` by its name, as well as the catalog's tables.
    pub fn whole_query(&mut self, query: &Query, given: Option<(&str, Relation)>) -> Result<Relation> {
        if let Some((name, mut rows)) = given {
            rows.columns.retain(|column| !column.hidden);
            let mut rows = self.project(rows.plan, rows.columns, rows.order)?;
            rows.columns.iter_mut().for_each(|column| column.table = vec![name.to_owned()]);
            self.ctes = vec![(name.to_owned(), rows)];
        }
        let mut result = self.query(query)?;
        result.number_repeats();
        Ok(result)
    }

    /// Binds a query with its `WITH`, `ORDER BY` and `LIMIT`.
    pub(super) fn query(&mut self, query: &Query) -> Result<Relation> {
        if !query.locks.is_empty() || query.for_clause.is_some() {
            return Err(unsupported("FOR"));
        }
        let known = self.ctes.len();
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let name = &cte.alias.name.value;
            if self.ctes[known..].iter().any(|(other, _)| same_name(other, name)) {
                return Err(self.with_position(invalid!("WITH names `{name}` twice"), cte));
            }
            let rows = match query.with.as_ref().is_some_and(|with| with.recursive) {
                true => self.recursive(cte)?,
                false => self.query(&cte.query)?,
            };
            let rows = self.project(rows.plan, rows.columns, rows.order)?.aliased(&cte.alias)?;
            limits::check_plan(&rows.plan)?;
            self.ctes.push((name.clone(), rows));
        }
        let rows = self.body(&query.body, query.order_by.as_ref())?;
        let rows = self.limit(rows, query);
        self.ctes.truncate(known);
        rows
    }

    /// Binds the body of a query, which is a `SELECT`, `VALUES`, a set operation or a bracketed query.
    pub(super) fn body(&mut self, body: &SetExpr, order_by: Option<&OrderBy>) -> Result<Relation> {
        let mut rows = match body {
            SetExpr::Select(select) => return self.select(select, order_by),
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::Values(values) => self.values(values)?,
            SetExpr::SetOperation { .. } => self.set_operation(body)?,
            _ => return Err(invalid!("SQL here can only read; write tables with a terminal or `load`")),
        };
        if let Some(order_by) = order_by {
            let order =
                self.order_by(order_by, &rows.columns, &mut Context::new(&rows, Clause::Row("this ORDER BY")))?;
            rows = self.project(rows.plan, rows.columns, order)?;
        }
        Ok(rows)
    }

    /// Binds `VALUES`, casting each column to a common type.
    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let unit = Relation::unit();
        let mut columns = vec![Vec::new(); values.rows.first().map_or(0, |row| row.len())];
        limits::check_columns(columns.len())?;
        for row in &values.rows {
            if row.len() != columns.len() || row.is_empty() {
                return Err(invalid!(
                    "every row of VALUES needs {} values, but one has {}",
                    columns.len().max(1),
                    row.len()
                ));
            }
            let row = self.exprs(row.iter(), &mut Context::new(&unit, Clause::Row("VALUES")))?;
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        let mut fields = Vec::new();
        let mut rows = vec![Vec::new(); values.rows.len()];
        for column in columns {
            let column = unify(column, "a column of VALUES")?;
            fields.push(Field::new(self.fresh("col").name, column[0].ty.clone(), true));
            rows.iter_mut().zip(column).for_each(|(row, value)| row.push(value.expr));
        }
        let plan =
            LogicalPlan::Values(Values { schema: Arc::new(DFSchema::try_from(Schema::new(fields))?), values: rows });
        let columns = values_of(&plan).enumerate().map(|(at, value)| Named::new(format!("col{at}"), value)).collect();
        Ok(Relation::new(plan, columns))
    }

    /// Binds one query of `WITH RECURSIVE`, which may or may not refer to itself. Its first branch decides the column
    /// types.
    fn recursive(&mut self, cte: &Cte) -> Result<Relation> {
        let Query { body, with: None, order_by: None, limit_clause: None, fetch: None, .. } = &*cte.query else {
            return self.query(&cte.query);
        };
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = &**body else {
            return self.query(&cte.query);
        };
        if !reads(right, &cte.alias.name.value) {
            return self.query(&cte.query);
        }
        let is_distinct = *set_quantifier != SetQuantifier::All;
        let seed = self.body(left, None)?;
        let seed = self.project(seed.plan, seed.columns, vec![])?.aliased(&cte.alias)?;
        if is_distinct && seed.columns.iter().any(|column| holds_intervals(&column.value.ty)) {
            return Err(invalid!("a recursive UNION cannot tell which intervals repeat; write UNION ALL"));
        }
        let name = self.fresh(&cte.alias.name.value).name;
        let fields = seed.plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let work = CteWorkTable::new(&name, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let scan =
            LogicalPlanBuilder::scan(TableReference::bare(name.as_str()), provider_as_source(Arc::new(work)), None)?
                .build()?;
        let columns = seed
            .columns
            .iter()
            .zip(values_of(&scan))
            .map(|(column, value)| Named { value, ..column.clone() })
            .collect();
        self.ctes.push((cte.alias.name.value.clone(), Relation::new(scan, columns)));
        let step = self.body(right, None);
        self.ctes.pop();
        let step = step?;
        check_width(&seed, &step)?;
        let conform = |side: &Relation| {
            let expr = |(own, (first, field)): (&Named, (&Named, &Arc<Field>))| {
                let value: Value = own.value.clone().cast(&first.value.ty)?;
                Ok(if is_distinct { value.canonical() } else { value }.expr.alias(field.name()))
            };
            let exprs = side.columns.iter().zip(seed.columns.iter().zip(seed.plan.schema().fields())).map(expr);
            projection(side.plan.clone(), exprs.collect::<Result<Vec<_>>>()?).map(Arc::new)
        };
        let query = RecursiveQuery::try_new(name, conform(&seed)?, conform(&step)?, is_distinct)?;
        let plan = LogicalPlan::RecursiveQuery(query);
        if outer_references(&plan)?.iter().any(|reference| self.is_enclosing(reference)) {
            return Err(invalid!(
                "the recursive query `{}` cannot use an outer query's columns; start it from those rows, and join it to them",
                cte.alias.name
            ));
        }
        Ok(Relation::new(plan, seed.columns))
    }
}
