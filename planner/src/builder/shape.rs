//! `filter`, `mutate` and `select`: the steps that work row by row.

use super::{RecipePlanner, stages::method};
use crate::{
    Result,
    dialect::{Value, volatile_function},
    error::invalid,
    plan::check_name,
    recipe::{Step, Terminal},
    sql::{Clause, Context, Named, Relation, limits, same_name},
};

impl RecipePlanner<'_> {
    /// Applies one row-wise step to `rows`.
    pub(super) fn shape(&mut self, rows: Relation, step: &Step) -> Result<Relation> {
        let shaped = match step {
            Step::Filter(sql) => self.filter(rows, sql),
            Step::Mutate(columns) => self.mutate(rows, columns),
            Step::Select(sql) => self.select(rows, sql),
            _ => Ok(rows),
        };
        shaped.map_err(|error| error.reworded(|text| format!("in `{}`: {text}", method(step))))
    }

    fn filter(&mut self, rows: Relation, sql: &str) -> Result<Relation> {
        let sql = self.tokenize("filter", sql)?.expression()?;
        let condition = self.binder.condition(&sql, &mut Context::new(&rows, Clause::Fragment))?;
        self.check_repeatable(&condition)?;
        rows.filter(condition)
    }

    /// Adds `columns`, each replacing any column of the same name. All of them are computed from the input alone.
    fn mutate(&mut self, mut rows: Relation, columns: &[(String, String)]) -> Result<Relation> {
        limits::check_columns(columns.len())?;
        self.fingerprint.add("mutate", columns.iter().map(|(name, _)| name));
        let mut computed: Vec<Named> = Vec::new();
        for (name, sql) in columns {
            check_name(name)?;
            if computed.iter().any(|other| same_name(&other.name, name)) {
                return Err(invalid!("`{name}` is given twice"));
            }
            let value = self
                .tokenize("column", sql)
                .and_then(|source| self.binder.expr(&source.expression()?, &mut Context::new(&rows, Clause::Fragment)));
            let value = value.map_err(|error| {
                error.reworded(|text| {
                    match columns.iter().find(|(other, _)| text.contains(&format!("no column `{other}`"))) {
                        Some((other, _)) => format!(
                            "`{name}` cannot use `{other}`, which is computed beside it; chain a second `mutate`"
                        ),
                        None => format!("for `{name}`, {text}"),
                    }
                })
            })?;
            self.check_repeatable(&value)?;
            computed.push(Named::new(name, Value { adapts: false, ..value }));
        }
        for column in computed {
            // A replaced column is only hidden, so it can still be reached by its qualified name.
            let place = rows.columns.iter().position(|old| !old.hidden && same_name(&old.name, &column.name));
            rows.columns.iter_mut().filter(|old| same_name(&old.name, &column.name)).for_each(|old| old.hidden = true);
            rows.columns.insert(place.unwrap_or(rows.columns.len()), column);
        }
        self.binder.compute(rows)
    }

    /// Replaces the columns with those of the select list `sql`.
    fn select(&mut self, rows: Relation, sql: &str) -> Result<Relation> {
        let items = self.tokenize("select", sql)?.select_list()?;
        let mut columns = self.binder.select_list(&items, &mut Context::new(&rows, Clause::Fragment))?;
        columns.iter().try_for_each(|column| self.check_repeatable(&column.value))?;
        // A column that passes through keeps all of its qualified names.
        let is_other_name = |old: &&Named| {
            let same = || columns.iter().filter(|new| new.name == old.name && new.value == old.value);
            same().next().is_some() && same().all(|new| new.table != old.table)
        };
        let other_names: Vec<_> =
            rows.columns.iter().filter(is_other_name).map(|old| Named { hidden: true, ..old.clone() }).collect();
        columns.extend(other_names);
        self.binder.compute(Relation::new(rows.plan, columns))
    }

    /// Refuses functions such as `now()` in a maintained output. A retraction cancels an earlier row only if computing
    /// that row again gives the same values.
    fn check_repeatable(&self, value: &Value) -> Result<()> {
        match (self.terminal, volatile_function(&value.expr)) {
            (Terminal::Write { ivm: true, .. }, Some(function)) => Err(invalid!(
                "{function} differs between runs, so its rows could never be taken back; keep the value in a table and join \
                 to it, or turn `ivm` off"
            )),
            _ => Ok(()),
        }
    }
}
