//! One run of a Pond's Ripples. Production, local runs, `explain` and `verify` all come through here.

use std::collections::HashMap;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use ripple_connectors::postgres::Postgres;
use ripple_engine::{
    Begin, Catchment, Error, ErrorKind, Pond, Purpose, Report, Result,
    internal::{BeginExt, CheckPolicy, PondExt},
};

use super::{Definition, Ripple, checks, dbt::DbtProject, delta, python, ripple::RippleBody, steps};
use crate::{
    credentials::hide_in_run_error,
    intake::{self, Load},
    manifest::{Description, RippleWork, with_keys_for_flags},
    names,
    observer::SharedObserver,
    write::Mode,
};

/// Ripples share the engine's threads and memory, so more at once would only wait for each other.
const MAX_CONCURRENT_RIPPLES: usize = 4;

/// Runs a Pond's Ripples with some settings.
#[derive(Clone)]
pub struct Runner {
    /// The Ripples to run; all of them if empty.
    pub only: Vec<String>,
    pub ivm: bool,
    pub thresholds: bool,
    pub require_incremental: bool,
    /// The run's clock, if it is not the Catchment's.
    pub now: Option<chrono::DateTime<chrono::Utc>>,
    pub purpose: Purpose,
    pub checks: CheckPolicy,
    /// Where the Sources are, if not beside the Pond. The run is then a local one, and asks no server.
    pub sources: Option<Catchment>,
    pub postgres: Postgres,
    pub observer: SharedObserver,
}

/// What a run does after a Ripple has failed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    /// It drops the other Ripples, and returns the error.
    Stop,
    /// It runs all that do not wait for the failed one.
    GoOn,
}

/// How a run's Ripples ended.
pub(super) struct Outcomes {
    /// For each Ripple, whether it ran to its end.
    pub ran: Vec<bool>,
    /// The Ripples that failed, by number and in order.
    pub failed: Vec<(usize, Error)>,
}

impl Runner {
    /// The settings of an ordinary incremental run of every Ripple.
    pub fn new(observer: SharedObserver) -> Self {
        Self {
            only: Vec::new(),
            ivm: true,
            thresholds: true,
            require_incremental: false,
            now: None,
            purpose: Purpose::Write,
            checks: CheckPolicy::Enforce,
            sources: None,
            postgres: Postgres::new(),
            observer,
        }
    }

    /// Runs the Ripples and commits, starting again if another writer commits first.
    pub async fn execute(&self, definition: &Definition, catchment: &Catchment) -> Result<Report> {
        let selected = &definition.select(&self.only);
        let work = |pond: Pond| async move {
            let outcomes = self.run_ripples(definition, &pond, selected, OnFailure::Stop).await?;
            checks::declare(definition, &pond, &outcomes.ran, &[]).await
        };
        match self.begin(definition, catchment).run(work).await {
            Ok(report) => Ok(in_order(definition, report)),
            Err(error) if error.kind() == ErrorKind::Build => {
                Err(self.with_other_faults(definition, catchment, error).await)
            }
            Err(error) => Err(error),
        }
    }

    /// Prepares the engine's run with these settings.
    pub fn begin(&self, definition: &Definition, catchment: &Catchment) -> Begin {
        let begin = definition
            .with_functions(catchment)
            .begin(&definition.name)
            .sources(&definition.sources)
            .purpose(self.purpose)
            .checks(self.checks);
        let begin = begin.ivm(self.ivm).thresholds(self.thresholds).require_incremental(self.require_incremental);
        let begin = self.now.into_iter().fold(begin, Begin::now);
        match &self.sources {
            Some(sources) => begin.read_sources_from(sources),
            None => begin,
        }
    }

    /// Starts each of the `selected` Ripples once its parents are done.
    pub(super) async fn run_ripples(
        &self,
        definition: &Definition,
        pond: &Pond,
        selected: &[bool],
        on_failure: OnFailure,
    ) -> Result<Outcomes> {
        python::check_ripples_can_run(definition, &*self.observer)?;
        definition.dbt.iter().try_for_each(DbtProject::check_built)?;
        retire_others(definition, pond);
        delta::note_targets(definition, pond)?;
        let Definition { graph, ripples, .. } = definition;
        let mut waiting = graph.order().to_vec();
        let mut done = vec![false; ripples.len()];
        let mut failed = Vec::new();
        if let Err((index, error)) = self.follow_postgres(definition, pond, selected).await {
            if on_failure == OnFailure::Stop || error.kind() == ErrorKind::Conflict {
                return Err(error);
            }
            waiting.retain(|index| ripples[*index].postgres_table().is_none());
            failed.push((index, error));
        }
        let mut running = FuturesUnordered::new();
        loop {
            let is_ready = |index: &mut usize| graph.parents(*index).iter().all(|&parent| done[parent]);
            for index in waiting.extract_if(.., is_ready).take(MAX_CONCURRENT_RIPPLES - running.len()) {
                let ripple = &ripples[index];
                let is_selected = selected[index];
                let work =
                    async move { if is_selected { self.ripple(definition, ripple, pond).await } else { Ok(()) } };
                running.push(work.map(move |result| (index, result)).boxed());
            }
            match running.next().await {
                Some((index, Ok(()))) => done[index] = true,
                // After a conflict, the whole run starts again.
                Some((_, Err(error))) if on_failure == OnFailure::Stop || error.kind() == ErrorKind::Conflict => {
                    return Err(error);
                }
                Some((index, Err(error))) => failed.push((index, error)),
                None => break,
            }
        }
        failed.sort_by_key(|(index, _)| *index);
        Ok(Outcomes { ran: done.iter().zip(selected).map(|(done, selected)| *done && *selected).collect(), failed })
    }

    /// Runs one Ripple.
    async fn ripple(&self, definition: &Definition, ripple: &Ripple, pond: &Pond) -> Result<()> {
        let pond = pond.ripple(&ripple.name);
        self.observer.start(&format!("running {}.{}", definition.name, ripple.name), None);
        let result = match &ripple.body {
            RippleBody::Function(function) => function.call(pond.clone()).await,
            RippleBody::Manifest(work) => match &**work {
                RippleWork::Steps(chain) => steps::run(&pond, chain).await,
                RippleWork::Query { query, p, terminal } => {
                    let builder = p.iter().fold(pond.query(&query.text), |builder, &p| builder.p(p));
                    terminal.finish(builder).await.map(drop).map_err(|error| query.locate(&error))
                }
                // `follow_postgres` has written its table.
                RippleWork::Postgres(_) => Ok(()),
                RippleWork::Load(files)
                    if self.purpose == Purpose::Verify && pond.table_info(&files.table).await?.is_some() =>
                {
                    pond.keep(&files.table);
                    Ok(())
                }
                RippleWork::Load(files) => self.load(definition, files, &pond).await.map_err(with_keys_for_flags),
                RippleWork::Delta(entry) => delta::load(&pond, entry).await,
            },
        };
        let result = match (result, &ripple.description) {
            (Ok(()), Some(description)) => describe(&pond, description).await,
            (result, _) => result,
        };
        result
            .map_err(|error| hide_in_run_error(error).context(format!("Ripple `{}.{}`", definition.name, ripple.name)))
    }

    /// Runs a `load` Ripple or a `[static]` table.
    async fn load(&self, definition: &Definition, files: &Load, pond: &Pond) -> Result<()> {
        // The Ripple was a view before it was edited. The files must not be read with the view's columns.
        if pond.table_info(&files.table).await?.is_some_and(|table| table.view.is_some()) {
            pond.drop_table(&files.table).await?;
        }
        if matches!(files.mode, Mode::Merge | Mode::Overwrite) {
            pond.check_replaceable(&files.table)?;
        }
        intake::run(pond, files, &definition.dir, &self.observer).await
    }
}

/// Retires all that the Pond holds from Ripples and checks that `definition` no longer has.
fn retire_others(definition: &Definition, pond: &Pond) {
    let tables: Vec<_> = definition.ripples.iter().flat_map(|ripple| &ripple.writes).collect();
    let checks: Vec<_> = definition.checks.iter().map(|entry| entry.check.name()).collect();
    // A function may write tables that it does not declare, and need not write them in every run.
    let functions = definition.ripples.iter().filter(|ripple| ripple.is_function());
    pond.retire_others(tables, checks, functions.map(|ripple| &ripple.name).collect::<Vec<_>>());
}

/// Stores a Ripple's description with its table. A `load` Ripple that has found no file yet has no table.
async fn describe(pond: &Pond, Description { table, text, columns }: &Description) -> Result<()> {
    match pond.table_info(table).await? {
        Some(_) => pond.describe(table, text.as_deref(), columns.clone()).await,
        None => Ok(()),
    }
}

/// `report` with its tables in the order of their Ripples. The engine lists them as they finish, which differs from run
/// to run.
pub(super) fn in_order(definition: &Definition, mut report: Report) -> Report {
    let mut positions = HashMap::new();
    let order = definition.graph.order().iter().flat_map(|&index| &definition.ripples[index].writes);
    for (position, name) in order.enumerate() {
        positions.entry(names::key(name)).or_insert(position);
    }
    report.tables.sort_by_cached_key(|table| positions.get(&names::key(&table.table)).copied().unwrap_or(usize::MAX));
    report
}
