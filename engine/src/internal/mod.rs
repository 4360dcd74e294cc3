//! What `ripple-api` and Ripple's own tests need beyond the public API. It changes without notice, which is why
//! `ripple-api` asks for this crate's exact version.

#![allow(clippy::missing_errors_doc, reason = "these are not part of the documentation")]

mod export;
pub mod folds;
pub mod follow;
pub mod loads;
pub mod mirror;
mod objects;

use std::sync::Arc;

pub use ripple_planner::{Members, cast_as_sql, did_you_mean, duckdb_type_name, recipe::TableRef, spell_out};
pub use ripple_storage::names::{CHANGELOG_SUFFIX, DROPLOG_SUFFIX, HISTORY_SUFFIX, key, same, strip_suffix};
pub use ripple_storage::schema::{
    ParquetForm, cast_exactly, common_type, conform, ipc_logical_types, parquet_logical_types, replace_types,
};
use ripple_storage::{Clock, Snapshot, TableView, store::Store};
pub use ripple_storage::{Temporary, cleanup};

pub use self::export::create_object;
pub use self::objects::{Object, Objects};
use crate::{
    Begin, Catchment, CatchmentOptions, Error, IntoNames, Pond, Query, Result, Rows, TableReport, WriteTable,
    run::{self, PondRun, ownership},
};
pub use crate::{
    catchment::{
        FileTable,
        readers::{Reader, readers_of},
    },
    cluster::{Executor, Scheduler},
    job::run as blocking,
    run::CheckPolicy,
};

/// The tables that `sql` reads, as it names them.
pub fn tables_read(sql: &str) -> Result<Vec<String>> {
    Ok(ripple_planner::tables_read(sql)?)
}

/// The files that `sql` reads, as it names them.
pub fn files_read(sql: &str) -> Result<Vec<String>> {
    Ok(ripple_planner::files_read(sql)?)
}

/// Lets `query` read the files that `files` stand for.
pub fn with_files(mut query: Query, files: Vec<FileTable>) -> Query {
    query.files = files;
    query
}

/// Refuses a name that a Pond or table (`what`) cannot have.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    Ok(ripple_storage::names::check(what, name)?)
}

/// One error for all of `errors`, if there are any. It has the kind and the cause of the first.
pub fn join_errors(errors: impl IntoIterator<Item = Error>) -> Option<Error> {
    let errors: Vec<_> = errors.into_iter().collect();
    let messages: Vec<_> = errors.iter().map(Error::to_string).collect();
    let first = errors.into_iter().next()?;
    Some(match messages.len() {
        1 => first,
        count => first.reworded(format!("there are {count} errors\n\n{}", messages.join("\n\n"))),
    })
}

/// The same error, with its kind and cause, but with the message `message`.
pub fn reworded(error: Error, message: String) -> Error {
    error.reworded(message)
}

/// Adds `error` to the failed runs of the Pond, although the run `pond` goes on to commit.
pub async fn record_failure(pond: &Pond, error: Error) -> Result<()> {
    pond.spawn_with_run(move |run, _| {
        run::record_failure(run.txn.staging().folder(), run.txn.staging().stamp(), &error);
        Ok(())
    })
    .await
}

/// The run's own tables and views, with its writes so far.
pub async fn own_tables(pond: &Pond) -> Result<Vec<crate::TableInfo>> {
    pond.spawn_with_run(|run, _| crate::TableInfo::all(&run.txn.snapshot())).await
}

/// When the run began, in microseconds since 1970, or `None` if it has ended.
pub fn run_stamp(pond: &Pond) -> Option<i64> {
    pond.with_run(|run| run.abort.check().ok().map(|()| run.txn.staging().stamp()))?
}

/// The names of all Ponds that have a folder, even those that have no table.
pub async fn pond_folders(catchment: &Catchment) -> Result<Vec<String>> {
    let store = catchment.shared.store.clone();
    blocking(move || Ok(Snapshot::ponds(&store)?)).await
}

/// Opens a Catchment over a store and a clock that a test controls.
pub fn open_store(options: CatchmentOptions, store: Arc<dyn Store>, clock: Arc<dyn Clock>) -> Result<Catchment> {
    options.open_store(store, clock)
}

/// Extra settings for a local run against Puddles.
pub trait BeginExt {
    /// Reads other Ponds from `catchment`, such as a folder of Puddles, in place of the one that the run writes to.
    #[must_use]
    fn read_sources_from(self, catchment: &Catchment) -> Self;

    /// Sets what the run does with its checks.
    #[must_use]
    fn checks(self, policy: CheckPolicy) -> Self;
}

impl BeginExt for Begin {
    fn read_sources_from(mut self, catchment: &Catchment) -> Self {
        self.settings.sources_from = Some(catchment.shared.store.clone());
        self
    }

    fn checks(mut self, policy: CheckPolicy) -> Self {
        self.settings.checks = policy;
        self
    }
}

/// The calls that a project (a `pond.toml`) needs on a run.
pub trait PondExt {
    /// Lists `table` in the report as unchanged, unless the run writes it.
    fn keep(&self, table: &str);

    /// Stores `rows` as the initial contents of a new table. The next write decides its mode and pk.
    fn seed_table(&self, table: impl Into<String>, rows: impl Into<Rows>) -> WriteTable;

    /// Declares that the Pond's definition still writes `tables`, and the tables that `ripples` wrote last time. Every
    /// other table of a Ripple is retired: it keeps its rows, loses its operator state, and cannot be read in a run.
    /// Its other views, and its checks other than `checks` and those of `ripples`, are removed.
    fn retire_others(&self, tables: impl IntoNames, checks: impl IntoNames, ripples: impl IntoNames);

    /// Refuses to let a Ripple replace the rows of `table` if they were written outside any Ripple.
    fn check_replaceable(&self, table: &str) -> Result<()>;
}

impl PondExt for Pond {
    fn keep(&self, table: &str) {
        self.with_run(|run| {
            if let Some((name, table)) = run.txn.snapshot().manifest().table(table) {
                run.report(TableReport::unchanged(name, table.mode, table.rows));
            }
        });
    }

    fn seed_table(&self, table: impl Into<String>, rows: impl Into<Rows>) -> WriteTable {
        self.write_table(table, rows).seed()
    }

    fn retire_others(&self, tables: impl IntoNames, checks: impl IntoNames, ripples: impl IntoNames) {
        self.with_run(|run| run.retire_others(&tables.into_names(), &checks.into_names(), &ripples.into_names()));
    }

    fn check_replaceable(&self, table: &str) -> Result<()> {
        let check = |run: &PondRun| {
            let pond = run.txn.snapshot();
            match pond.manifest().table(table).filter(|(name, _)| !pond.manifest().owners.contains_key(*name)) {
                Some((name, stored)) => {
                    ownership::check_replaceable(&TableView::new(pond.folder().clone(), name, stored.clone()))
                }
                None => Ok(()),
            }
        };
        self.with_run(check).unwrap_or(Ok(()))
    }
}
