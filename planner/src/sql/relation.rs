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

/// A column as the user sees it.
#[derive(Debug, Clone)]
pub(crate) struct Named {
    /// What may qualify it: an alias, or a pond and a table. Empty if nothing does.
    pub table: Vec<String>,
    pub name: String,
    /// A second name: a table function's column takes the table's alias, and still answers to the function's name.
    pub also: Option<String>,
    pub value: Value,
    /// Whether only its qualified name reaches it, as for each side's own copy of a shared join key.
    pub hidden: bool,
}

impl Named {
    pub fn new(name: impl Into<String>, value: Value) -> Self {
        Self { table: vec![], name: name.into(), also: None, value, hidden: false }
    }

    pub fn is_called(&self, name: &str) -> bool {
        same_name(&self.name, name) || self.also.as_ref().is_some_and(|also| same_name(also, name))
    }

    /// Whether `table.*` lists it, or for no table, `*`.
    pub fn belongs_to(&self, table: &[&str]) -> bool {
        let qualifies = || self.table.iter().rev().zip(table.iter().rev()).all(|(a, b)| same_name(a, b));
        if table.is_empty() { !self.hidden } else { table.len() <= self.table.len() && qualifies() }
    }

    pub fn qualified_name(&self) -> String {
        self.table.last().map_or_else(|| self.name.clone(), |table| format!("{table}.{}", self.name))
    }
}

/// Rows, and the columns of them that SQL can name. The plan may hold more.
#[derive(Debug, Clone)]
pub(crate) struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
    /// The order asked for. It becomes a sort only where it shows: under a `LIMIT`, in a list, or in the result.
    pub order: Vec<SortExpr>,
    /// How many leading columns are known to tell all rows apart.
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

    /// The same rows in types that can leave a plan.
    pub fn without_hugeints(mut self) -> Result<Self> {
        for column in &mut self.columns {
            column.value = column.value.clone().without_hugeints()?;
        }
        Ok(self)
    }

    /// The names of the visible columns of type HUGEINT.
    pub fn hugeint_columns(&self) -> Vec<String> {
        self.visible().filter(|column| column.value.ty == HUGEINT).map(|column| column.name.clone()).collect()
    }

    /// Makes HUGEINTs again of the columns called `names`, which were stored or computed as decimals.
    pub fn with_hugeints(mut self, names: &[String]) -> Result<Self> {
        for column in
            self.columns.iter_mut().filter(|column| column.value.ty == WIDEST_DECIMAL && names.contains(&column.name))
        {
            column.value = column.value.clone().cast(&HUGEINT)?;
        }
        Ok(self)
    }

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

    /// A plan of just the visible columns, under their names, which must differ.
    pub fn into_plan(self) -> Result<LogicalPlan> {
        let columns: Vec<_> = self.visible().map(|column| column.value.expr.clone().alias(&column.name)).collect();
        limits::check_columns(columns.len())?;
        projection(self.plan, columns)
    }
}

pub(super) fn values_of(plan: &LogicalPlan) -> impl Iterator<Item = Value> {
    plan.schema().iter().map(|(table, field)| Value::column(Column::from((table, field)), field.data_type().clone()))
}

impl Binder<'_> {
    /// Turns `value` into a column of a new name, and gives the expression that defines that column.
    pub(super) fn define(&mut self, hint: &str, value: &mut Value) -> Expr {
        let column = self.fresh(hint);
        value.adapts = false;
        std::mem::replace(&mut value.expr, column.clone().into()).alias(column.name)
    }

    /// Has `relation`'s plan compute each of its columns that is still an expression.
    pub fn compute(&mut self, mut relation: Relation) -> Result<Relation> {
        let pending = relation.columns.iter_mut().filter(|column| !matches!(column.value.expr, Expr::Column(_)));
        let added: Vec<_> = pending.map(|column| self.define(&column.name, &mut column.value)).collect();
        if !added.is_empty() {
            relation.plan = extension(relation.plan, added)?;
        }
        Ok(relation)
    }

    /// The same rows under column names of their own, so that one plan can be used in several places.
    pub(super) fn instance(&mut self, mut relation: Relation, hint: &str) -> Result<Relation> {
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

    /// A plan of exactly `columns`, each under a new name, and of what `order` sorts by.
    pub(super) fn project(
        &mut self,
        input: LogicalPlan,
        mut columns: Vec<Named>,
        mut order: Vec<SortExpr>,
    ) -> Result<Relation> {
        limits::check_columns(columns.len())?;
        let mut exprs: Vec<_> = columns.iter_mut().map(|column| self.define(&column.name, &mut column.value)).collect();
        for key in &mut order {
            // Sorting by an output's own column matters when its expression is `random()`.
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
