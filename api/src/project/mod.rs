//! A Pond project: a folder with a `pond.toml`, functions in Rust, or both.

mod checks;
pub mod dbt;
mod definition;
pub mod delta;
mod failures;
mod graph;
mod hydration;
mod postgres;
mod puddle;
pub mod python;
pub mod ripple;
mod run;
mod schedule;
mod select;
mod steps;

use std::{path::PathBuf, sync::Arc};

use ripple_connectors::postgres::Postgres;
use ripple_engine::{Catchment, Check, Function, Report, Result, internal::join_errors};

pub use self::{
    definition::Definition,
    failures::PartialRun,
    hydration::{Hydration, Sample},
    puddle::Puddle,
    ripple::Ripple,
    run::Runner,
    schedule::{Turn, sources_first, turns},
    select::select_ripples,
};
use crate::observer::Traced;

/// A Pond's Ripples and Puddles.
///
/// Nothing is read or checked until the project is run. A Ripple or Puddle added here replaces the one of the same
/// name in `pond.toml`. Its futures are `Send`, and work on any runtime.
#[derive(Debug, Clone)]
pub struct Project {
    pub(crate) dir: PathBuf,
    /// Set where there is no `pond.toml`.
    name: Option<String>,
    sources: Vec<String>,
    ripples: Vec<Ripple>,
    checks: Vec<Check>,
    puddles: Vec<Puddle>,
    pub(crate) postgres: Postgres,
    pub(crate) functions: Vec<Function>,
    python: Option<python::Python>,
}

impl Project {
    /// The Pond whose `pond.toml` is in `dir`.
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        // Paths in messages are shorter without the dot.
        let dir = dir.strip_prefix(".").map_or_else(|_| dir.clone(), PathBuf::from);
        Self {
            dir,
            name: None,
            sources: Vec::new(),
            ripples: Vec::new(),
            checks: Vec::new(),
            puddles: Vec::new(),
            postgres: Postgres::new(),
            functions: Vec::new(),
            python: None,
        }
    }

    /// The Pond `name`, which has no `pond.toml`. Its Puddles lie under the current folder.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::at("") }
    }

    /// Declares a Pond that this one reads.
    #[must_use]
    pub fn source(mut self, pond: impl Into<String>) -> Self {
        self.sources.push(pond.into());
        self
    }

    /// Adds a Ripple.
    #[must_use]
    pub fn ripple(mut self, ripple: Ripple) -> Self {
        self.ripples.push(ripple);
        self
    }

    /// Adds a check, which every run must pass before it commits.
    #[must_use]
    pub fn check(mut self, check: Check) -> Self {
        self.checks.push(check);
        self
    }

    /// Sets the connection of the Ripples that follow PostgreSQL. By default it comes from libpq's variables.
    #[must_use]
    pub fn postgres(self, postgres: Postgres) -> Self {
        Self { postgres, ..self }
    }

    /// Adds a Puddle.
    #[must_use]
    pub fn puddle(mut self, puddle: Puddle) -> Self {
        self.puddles.push(puddle);
        self
    }

    /// Lets the Pond's Ripples, Puddles and tests call `function`, and also the queries of [`main`](Self::main).
    #[must_use]
    pub fn function(mut self, function: Function) -> Self {
        self.functions.push(function);
        self
    }

    /// Adds what the folder defines in Python, if this program can run that.
    pub(crate) fn with_python(self, python: Option<python::Python>) -> Self {
        Self { python, ..self }
    }

    /// Runs every Ripple against `catchment` and commits, as `ripple-run run` does. If another run commits first, it
    /// starts again.
    ///
    /// # Errors
    /// A fault in the definition is a `build` error. If any Ripple fails, no table changes. If a Delta table cannot be
    /// published, the run has committed, and the next one catches up.
    pub async fn run(&self, catchment: &Catchment) -> Result<Report> {
        let definition = Definition::without_dbt(self)?;
        let runner = self.runner();
        let mut report = runner.execute(&definition, catchment).await?;
        join_errors(runner.publish(&definition, catchment, &mut report).await).map_or(Ok(report), Err)
    }

    /// As [`run`](Self::run), but commits the Ripples that do not depend on a failure, as `ripple-run run --keep-going`
    /// does.
    ///
    /// # Errors
    /// If nothing could be committed, as when `pond.toml` cannot be read or the store fails. A Ripple or a check that
    /// fails is not an error here: the result has it.
    pub async fn run_past_failures(&self, catchment: &Catchment) -> Result<PartialRun> {
        let definition = Definition::without_dbt(self)?;
        let runner = self.runner();
        let mut run = runner.execute_past_failures(&definition, catchment, &[]).await?;
        run.errors.extend(runner.publish(&definition, catchment, &mut run.report).await);
        Ok(run)
    }

    fn runner(&self) -> Runner {
        Runner { postgres: self.postgres.clone(), ..Runner::new(Arc::new(Traced)) }
    }
}
