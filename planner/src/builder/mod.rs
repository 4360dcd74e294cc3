//! Turns a builder's [`Recipe`] into one logical plan.
//!
//! The steps are first sorted into [`Stages`], which refuses a step that is in the wrong place. The plan is then built
//! in a fixed order, whatever the order of the calls: all joins, the row-wise steps, the metrics, and any `sql` steps.

mod joins;
mod metrics;
mod output;
mod shape;
mod stages;

use datafusion::{dataframe::DataFrame, execution::SessionStateBuilder};

use self::stages::Stages;
use crate::{
    Plan, Result,
    catalog::Catalog,
    determinism::calls_foreign_function,
    dialect::portable,
    error::invalid,
    fingerprint::{Fingerprint, Names},
    recipe::{FrameFunction, Recipe, Root, Step, Terminal},
    sql::{Binder, Relation, limits, parse::SqlTokens},
};

/// The state of planning one recipe.
struct RecipePlanner<'a> {
    binder: Binder<'a>,
    fingerprint: Fingerprint,
    terminal: &'a Terminal,
    has_foreign_functions: bool,
}

/// Checks a definition, and resolves its names and types.
///
/// # Errors
///
/// If the definition is wrong or past a limit, or the catalog lacks one of its tables.
pub fn plan(recipe: &Recipe, terminal: &Terminal, catalog: &dyn Catalog) -> Result<Plan> {
    limits::with_deep_stack(|| build(recipe, terminal, catalog))
}

/// The body of [`plan`], which must run on a large stack.
fn build(recipe: &Recipe, terminal: &Terminal, catalog: &dyn Catalog) -> Result<Plan> {
    let stages = Stages::of(recipe)?;
    let mut build = RecipePlanner {
        binder: Binder::new(catalog),
        fingerprint: Fingerprint::default(),
        terminal,
        has_foreign_functions: false,
    };
    build.binder.is_stored = matches!(terminal, Terminal::Write { .. });
    let mut rows = match &recipe.root {
        Root::Query { sql, p } => {
            build.set_threshold(*p)?;
            build.query(sql, None)?
        }
        _ => {
            let mut rows = build.joins(recipe)?;
            for &(number, step) in &stages.shaping {
                rows = build.shape(rows, step).map_err(|error| error.in_step(number))?;
            }
            build.metrics(rows, &stages)?
        }
    };
    for &(number, step, alias) in &stages.queries {
        rows = build.query_step(rows, step, alias).map_err(|error| error.in_step(number))?;
    }
    build.finish(rows, recipe, &stages)
}

impl RecipePlanner<'_> {
    /// Sets the threshold `p` for the tables that are read from now on.
    fn set_threshold(&mut self, p: Option<f64>) -> Result<()> {
        if let Some(p) = p.filter(|p| !(0.0..=1.0).contains(p)) {
            return Err(invalid!("`p` is a share of a table's rows, from 0 to 1, not {p}; 1 means no threshold"));
        }
        self.binder.p = p;
        Ok(())
    }

    /// Splits the SQL of `step` into tokens, and adds them to the definition's fingerprint.
    fn tokenize(&mut self, step: &str, sql: &str) -> Result<SqlTokens> {
        let source = SqlTokens::new(sql)?;
        self.fingerprint.add(step, &source.normal_form);
        self.binder.source_bytes += source.bytes;
        Ok(source)
    }

    /// Binds a whole query. `given` is the result of the earlier steps, with the name that the query reads it by.
    fn query(&mut self, sql: &str, given: Option<(&str, Relation)>) -> Result<Relation> {
        let source = self.tokenize("sql", sql)?;
        self.binder.whole_query(&*source.query()?, given)
    }

    /// Applies a `sql` or `frame` step to `rows`, which `sql` reads as `alias`.
    fn query_step(&mut self, rows: Relation, step: &Step, alias: &str) -> Result<Relation> {
        output::check_clashes(&rows)?;
        match step {
            Step::Frame(function) => self.frame(rows, function),
            Step::Sql(sql) => {
                self.query(sql, Some((alias, rows))).map_err(|error| error.reworded(|text| format!("in `sql`: {text}")))
            }
            _ => Ok(rows),
        }
    }

    /// Applies a user's `DataFrame` function to `rows`, and converts the plan that it returns.
    fn frame(&mut self, rows: Relation, function: &FrameFunction) -> Result<Relation> {
        let input = rows.into_storable()?.into_plan()?;
        let state = SessionStateBuilder::new_with_default_features().build();
        let in_frame = |error| invalid!("in `frame`: {}", crate::Error::from(error));
        let written =
            function.0(DataFrame::new(state.clone(), input.clone())).map_err(in_frame)?.into_unoptimized_plan();
        limits::check_plan(&written)?;
        // Take the fingerprint before analysis, which adds casts that depend on the sources' types and rewrites the
        // input.
        self.fingerprint.add_plan(&written, Some(&input), Names::Exact)?;
        self.has_foreign_functions |= calls_foreign_function(&written, &input, &state)?;
        let result =
            state.analyzer().execute_and_check(written, state.config_options(), |_, _| {}).map_err(in_frame)?;
        let mut rows = Relation::of(portable(result).map_err(in_frame)?);
        rows.columns.iter_mut().for_each(|column| column.value = column.value.clone().standardised());
        rows.number_repeats();
        Ok(rows)
    }
}
