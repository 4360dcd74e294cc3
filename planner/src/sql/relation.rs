//! A plan, with the names by which SQL knows its columns.

use std::{collections::HashSet, sync::Arc};

use datafusion::{
    common::{
        Column, DFSchema, TableReference,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{EmptyRelation, Expr, Filter, LogicalPlan, SortExpr, SubqueryAlias},
};

use super::{Binder, limits};
use crate::{
    Error, Result,
    dialect::Value,
    dialect::types::{HUGEINT, WIDEST_DECIMAL},
    did_you_mean,
    error::invalid,
    logical::{extension, projection},
};

/// Names match in any letter case.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || !(a.is_ascii() && b.is_ascii()) && a.to_lowercase() == b.to_lowercase()
}

/// A column with the name that the user's SQL knows it by.
#[derive(Debug, Clone)]
pub(crate) struct Named {
    /// The qualifier of the column: an alias, or a Pond and a table. Empty if it has none.
    pub table: Vec<String>,
    pub name: String,
    /// A second name. A table function's column is named after the table's alias, but the function's name works too.
    pub second_name: Option<String>,
    pub value: Value,
    /// Whether `*` and bare names skip it, so that it needs a qualifier. An example is each side's copy of a shared
    /// join key.
    pub hidden: bool,
}

impl Named {
    pub fn new(name: impl Into<String>, value: Value) -> Self {
        Self { table: vec![], name: name.into(), second_name: None, value, hidden: false }
    }

    /// Whether `name` is one of its names.
    pub fn is_called(&self, name: &str) -> bool {
        same_name(&self.name, name) || self.second_name.as_ref().is_some_and(|second| same_name(second, name))
    }

    /// Whether `table.*` includes it. For an empty `table`, whether `*` does.
    pub fn belongs_to(&self, table: &[&str]) -> bool {
        let qualifies = || self.table.iter().rev().zip(table.iter().rev()).all(|(a, b)| same_name(a, b));
        if table.is_empty() { !self.hidden } else { table.len() <= self.table.len() && qualifies() }
    }

    /// `table.name`, or just the name if it has no qualifier.
    pub fn qualified_name(&self) -> String {
        self.table.last().map_or_else(|| self.name.clone(), |table| format!("{table}.{}", self.name))
    }
}

/// A plan, with the columns that SQL can name. The plan may have more columns than these.
#[derive(Debug, Clone)]
pub(crate) struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
    /// The requested order. A sort is added only where the order matters: under a `LIMIT`, in a list, or in the final
    /// result.
    pub order: Vec<SortExpr>,
    /// How many leading columns are known to form a unique key.
    pub key_width: Option<usize>,
}

impl Relation {
    pub fn new(plan: LogicalPlan, columns: Vec<Named>) -> Self {
        Self { plan, columns, order: vec![], key_width: None }
    }

    /// A plan's own columns, under their own names.
    pub fn of(plan: LogicalPlan) -> Self {
        let columns =
            values_of(&plan).zip(plan.schema().fields()).map(|(value, field)| Named::new(field.name(), value));
        let columns = columns.collect();
        Self::new(plan, columns)
    }

    /// One row of no columns.
    pub fn unit() -> Self {
        Self::of(LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: true,
            schema: Arc::new(DFSchema::empty()),
        }))
    }

    /// Casts HUGEINT to DECIMAL(38,0) and JSON to text, because the planner's own types for them cannot be stored or returned.
    pub fn into_storable(mut self) -> Result<Self> {
        for column in &mut self.columns {
            column.value = column.value.clone().into_storable()?;
        }
        Ok(self)
    }

    /// The names of the visible columns of type HUGEINT.
    pub fn hugeint_columns(&self) -> Vec<String> {
        self.visible().filter(|column| column.value.ty == HUGEINT).map(|column| column.name.clone()).collect()
    }

    /// Casts the DECIMAL(38,0) columns called `names` back to HUGEINT.
    pub fn with_hugeints(mut self, names: &[String]) -> Result<Self> {
        for column in
            self.columns.iter_mut().filter(|column| column.value.ty == WIDEST_DECIMAL && names.contains(&column.name))
        {
            column.value = column.value.clone().cast(&HUGEINT)?;
        }
        Ok(self)
    }

    /// The columns that `*` includes.
    pub fn visible(&self) -> impl Iterator<Item = &Named> {
        self.columns.iter().filter(|column| !column.hidden)
    }

    /// The position of the column called `table.name`, if there is one.
    pub fn find(&self, table: &[&str], name: &str) -> Result<Option<usize>> {
        let matches = |(_, column): &(usize, &Named)| column.is_called(name) && column.belongs_to(table);
        let mut found = self.columns.iter().enumerate().filter(matches);
        match (found.next(), found.next()) {
            (Some((_, a)), Some((_, b))) if a.table != b.table => {
                Err(invalid!("`{name}` is ambiguous; write `{}` or `{}`", a.qualified_name(), b.qualified_name()))
            }
            (Some(_), Some(_)) => {
                Err(invalid!("`{name}` is ambiguous; give the columns or their tables different names"))
            }
            (first, _) => Ok(first.map(|(position, _)| position)),
        }
    }

    /// The error for a column that [`Self::find`] did not find.
    pub fn no_such_column(&self, table: &[&str], name: &str) -> Error {
        let wanted = [table, &[name]].concat().join(".");
        let spell = |column: &Named| if table.is_empty() { column.name.clone() } else { column.qualified_name() };
        let mut seen = HashSet::new();
        let candidates = self.columns.iter().filter(|column| !column.hidden || !table.is_empty());
        let known: Vec<_> = candidates.map(spell).filter(|name| seen.insert(name.clone())).collect();
        let elsewhere = self.visible().find(|column| same_name(&column.name, name)).map(Named::qualified_name);
        let hint = match elsewhere.map(|name| format!("; did you mean `{name}`?")) {
            Some(hint) => hint,
            None => did_you_mean(&wanted, known.iter().map(String::as_str)),
        };
        match known.len() {
            count if count == 0 || !hint.is_empty() => invalid!("there is no column `{wanted}`{hint}"),
            ..=20 => invalid!("there is no column `{wanted}`; the columns are {}", known.join(", ")),
            _ => invalid!("there is no column `{wanted}`; the columns are {}, …", known[..20].join(", ")),
        }
    }

    /// Keeps the rows for which `condition` is true.
    pub fn filter(mut self, condition: Value) -> Result<Self> {
        self.plan = LogicalPlan::Filter(Filter::try_new(condition.condition()?.expr, Arc::new(self.plan))?);
        Ok(self)
    }

    /// Gives repeated names a suffix, as DuckDB does: `id`, `id_1`.
    pub fn number_repeats(&mut self) {
        let mut seen = HashSet::new();
        for column in self.columns.iter_mut().filter(|column| !column.hidden) {
            let stem = column.name.clone();
            let mut repeat = 0;
            while !seen.insert(column.name.to_lowercase()) {
                repeat += 1;
                column.name = format!("{stem}_{repeat}");
            }
        }
    }

    /// The plan projected to the visible columns under their user-facing names, which must be distinct.
    pub fn into_plan(self) -> Result<LogicalPlan> {
        let columns: Vec<_> = self.visible().map(|column| column.value.expr.clone().alias(&column.name)).collect();
        limits::check_columns(columns.len())?;
        projection(self.plan, columns)
    }
}

/// Each column of `plan` as a value.
pub(super) fn values_of(plan: &LogicalPlan) -> impl Iterator<Item = Value> {
    plan.schema().iter().map(|(table, field)| Value::column(Column::from((table, field)), field.data_type().clone()))
}

impl Binder<'_> {
    /// Replaces `value` with a new column, and returns the aliased expression that a projection needs to compute it.
    pub(super) fn define(&mut self, hint: &str, value: &mut Value) -> Expr {
        let column = self.fresh(hint);
        value.adapts = false;
        std::mem::replace(&mut value.expr, column.clone().into()).alias(column.name)
    }

    /// Adds a projection that computes each column of `relation` that is still an expression.
    pub fn compute(&mut self, mut relation: Relation) -> Result<Relation> {
        let pending = relation.columns.iter_mut().filter(|column| !matches!(column.value.expr, Expr::Column(_)));
        let added: Vec<_> = pending.map(|column| self.define(&column.name, &mut column.value)).collect();
        if !added.is_empty() {
            relation.plan = extension(relation.plan, added)?;
        }
        Ok(relation)
    }

    /// Gives the columns of `relation` a new unique qualifier, so that one plan can be used in several places.
    pub(super) fn requalified(&mut self, mut relation: Relation, hint: &str) -> Result<Relation> {
        let table = TableReference::bare(self.fresh(hint).name);
        let requalify = |expr: &mut Expr| -> Result<()> {
            let requalified = std::mem::take(expr).transform(|node| match node {
                Expr::Column(column) => Ok(Transformed::yes(column.with_relation(table.clone()).into())),
                other => Ok(Transformed::no(other)),
            });
            *expr = requalified?.data;
            Ok(())
        };
        relation.columns.iter_mut().try_for_each(|column| requalify(&mut column.value.expr))?;
        relation.order.iter_mut().try_for_each(|key| requalify(&mut key.expr))?;
        relation.plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(relation.plan), table)?);
        Ok(relation)
    }

    /// Projects `input` to `columns`, each under a new unique name, plus any values that `order` needs.
    pub(super) fn project(
        &mut self,
        input: LogicalPlan,
        mut columns: Vec<Named>,
        mut order: Vec<SortExpr>,
    ) -> Result<Relation> {
        limits::check_columns(columns.len())?;
        let mut exprs: Vec<_> = columns.iter_mut().map(|column| self.define(&column.name, &mut column.value)).collect();
        for key in &mut order {
            // Reuse the output column if there is one. Computing `random()` again for the sort would give other values.
            let defines = |expr: &Expr| matches!(expr, Expr::Alias(alias) if *alias.expr == key.expr);
            key.expr = match exprs.iter().position(defines).and_then(|position| columns.get(position)) {
                Some(column) => column.value.expr.clone(),
                None => {
                    let column = self.fresh("order");
                    exprs.push(key.expr.clone().alias(&column.name));
                    column.into()
                }
            };
        }
        Ok(Relation { order, ..Relation::new(projection(input, exprs)?, columns) })
    }
}
