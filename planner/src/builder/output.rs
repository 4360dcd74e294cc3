//! Checks the column names, types and pk of a builder's result against what its terminal requires.

use std::collections::HashMap;

use datafusion::{
    common::tree_node::TreeNodeRecursion,
    datasource::{cte_worktable::CteWorkTable, source_as_provider},
    logical_expr::LogicalPlan,
};

use super::{RecipePlanner, stages::Stages};
use crate::{
    Plan, Result,
    catalog::SourceTable,
    determinism::{clock_step, volatile_function_in},
    dialect::types::INTEGER,
    did_you_mean,
    error::invalid,
    fingerprint::{Fingerprint, Names, with_tables},
    plan::check_name,
    recipe::{Mode, Recipe, Root, Step, Terminal},
    semantics,
    sql::{Relation, limits, same_name},
};

/// Refuses a result in which two columns have the same name.
pub(super) fn check_clashes(rows: &Relation) -> Result<()> {
    let mut seen = HashMap::new();
    for column in rows.visible() {
        if let Some(first) = seen.insert(column.name.to_lowercase(), column) {
            let first = first.qualified_name();
            let second = column.qualified_name();
            return Err(invalid!(
                "the output has two columns named `{}` ({first} and {second}); use `select` to keep one, or to rename one with AS",
                column.name
            ));
        }
    }
    Ok(())
}

impl RecipePlanner<'_> {
    /// Checks the result, resolves its pk, and returns the finished plan with its fingerprints.
    pub(super) fn finish(mut self, mut rows: Relation, recipe: &Recipe, stages: &Stages) -> Result<Plan> {
        check_clashes(&rows)?;
        for column in rows.columns.iter_mut().filter(|column| column.value.ty.is_null()) {
            column.value = column.value.clone().cast(&INTEGER)?;
        }
        let hugeint_columns = rows.hugeint_columns();
        rows = rows.into_storable()?;
        let names: Vec<_> = rows.visible().map(|column| column.name.as_str()).collect();
        let groups = match stages.metrics {
            Some((_, Step::Aggregate { by, .. })) => (0..by.len()).collect(),
            _ => vec![],
        };
        let pk = match self.terminal {
            Terminal::Read => groups,
            Terminal::Write { mode, pk, .. } => {
                names.iter().try_for_each(|name| check_name(name))?;
                let pk = if pk.is_empty() { groups } else { positions(pk, &names)? };
                if pk.is_empty() && *mode == Mode::Merge && !matches!(recipe.root, Root::Query { .. }) {
                    return Err(invalid!(
                        "`merge` needs a pk: the columns, among {}, that tell rows apart",
                        names.join(", ")
                    ));
                }
                let mode = match mode {
                    Mode::Merge => "Merge",
                    Mode::Append => "Append",
                    Mode::Overwrite => "Overwrite",
                    Mode::View => "View",
                };
                self.fingerprint.add(mode, pk.iter().map(|&position| names[position].to_lowercase()));
                pk
            }
        };
        if !self.binder.spellings.is_empty() {
            self.fingerprint.add("spellings", &self.binder.spellings);
        }
        if !self.binder.view_tokens.is_empty() {
            self.fingerprint.add("views", &self.binder.view_tokens);
        }
        for function in self.binder.user_functions.values() {
            self.fingerprint.add("function", function.identity());
        }
        // A stored table has no order, so the rows are sorted only when they are read directly.
        if !rows.order.is_empty() && matches!(self.terminal, Terminal::Read) {
            rows = rows.sorted();
        }
        let logical = rows.into_plan()?;
        limits::check_plan(&logical)?;
        let (bound_fingerprint, shape, semantics) = match self.terminal {
            Terminal::Read => Default::default(),
            Terminal::Write { .. } => {
                let has_frame = stages.queries.iter().any(|(_, step, _)| matches!(step, Step::Frame(_)));
                let shape = self.shape_fingerprint(&logical, stages)?;
                (with_tables(&shape, &logical, |name| name)?, shape, semantics::fingerprint(&logical, has_frame)?)
            }
        };
        let foreign_table = foreign_table_in(&logical)?;
        // An append table cannot take back the rows that leave as time passes, so there the clock counts as volatile.
        let appends = matches!(self.terminal, Terminal::Write { mode: Mode::Append, .. });
        Ok(Plan {
            volatile: volatile_function_in(&logical, appends).or(foreign_table),
            clock_step: clock_step(&logical)?,
            logical,
            sources: self.binder.sources,
            pk,
            hugeint_columns,
            fingerprint: self.fingerprint.finish(),
            bound_fingerprint,
            shape,
            semantics,
            has_foreign_functions: self.has_foreign_functions,
            user_functions: self.binder.user_functions.into_keys().collect(),
        })
    }

    /// The fingerprint of all that `logical` computes, apart from the names of its tables.
    fn shape_fingerprint(&self, logical: &LogicalPlan, stages: &Stages) -> Result<String> {
        let mut shape = Fingerprint::default();
        shape.add_plan(logical, None, Names::WithoutTables)?;
        shape.add("spellings", &self.binder.spellings);
        shape.add("functions", self.binder.user_functions.values().flat_map(|function| function.identity()));
        // The plan does not show all settings of a metric, such as the version of a fold.
        match stages.metrics {
            Some((_, Step::Aggregate { metrics, .. })) => shape.add_values("metrics", metrics.iter().map(|(_, it)| it)),
            Some((_, Step::Accumulate { metrics, .. })) => {
                shape.add_values("metrics", metrics.iter().map(|(_, it)| it))
            }
            _ => {}
        }
        Ok(shape.finish())
    }
}

/// The positions of the `pk` columns among the output's `names`.
fn positions(pk: &[String], names: &[&str]) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for wanted in pk {
        let Some(position) = names.iter().position(|name| same_name(name, wanted)) else {
            let hint = match did_you_mean(wanted, names.iter().copied()) {
                none if none.is_empty() => format!("; select it, or choose from {}", names.join(", ")),
                hint => hint,
            };
            return Err(invalid!("the pk column `{wanted}` is not in the output{hint}"));
        };
        if positions.contains(&position) {
            return Err(invalid!("the pk names `{wanted}` twice"));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// Describes the first table in `plan` that is not in the Catchment, such as an in-memory table that a `frame` step joins.
/// We cannot tell when its rows change, so the output must be recomputed on every run.
fn foreign_table_in(plan: &LogicalPlan) -> Result<Option<String>> {
    let mut found = None;
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        if source_as_provider(&scan.source).is_ok_and(|table| table.is::<SourceTable>() || table.is::<CteWorkTable>()) {
            return Ok(TreeNodeRecursion::Continue);
        }
        found = Some(format!("`{}`, a table from outside the Catchment,", scan.table_name));
        Ok(TreeNodeRecursion::Stop)
    })?;
    Ok(found)
}
