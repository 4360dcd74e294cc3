//! What `ripple-api` and Ripple's own tests need beyond the public API. It changes without notice, which is why
//! `ripple-api` asks for this crate's exact version.

#![allow(clippy::missing_errors_doc, reason = "these are not part of the documentation")]

mod export;
pub mod loads;
mod objects;

use std::sync::Arc;

pub use ripple_planner::{Members, cast_as_sql, did_you_mean, duckdb_type_name, recipe::TableRef, spell_out};
pub use ripple_storage::names::{CHANGELOG_SUFFIX, DROPLOG_SUFFIX, same, strip_suffix};
pub use ripple_storage::schema::{
    ParquetForm, cast_exactly, common_type, conform, ipc_logical_types, parquet_logical_types, replace_types,
};
use ripple_storage::{Clock, Snapshot, TableView, store::Store};
pub use ripple_storage::{Temporary, cleanup};

pub use self::export::create_object;
pub use self::objects::{Object, Objects};
use crate::{
    Begin, Catchment, CatchmentOptions, IntoNames, Pond, Result, Rows, TableReport, WriteTable,
    run::{PondRun, ownership},
};
pub use crate::{
    catchment::readers::{Reader, readers_of},
    cluster::{Executor, Scheduler},
    job::run as blocking,
};

/// The tables that `sql` reads, as it names them.
pub fn tables_read(sql: &str) -> Result<Vec<String>> {
    Ok(ripple_planner::tables_read(sql)?)
}

/// Refuses a name that a Pond or table (`what`) cannot have.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    Ok(ripple_storage::names::check(what, name)?)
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
}

impl BeginExt for Begin {
    fn read_sources_from(mut self, catchment: &Catchment) -> Self {
        self.settings.sources_from = Some(catchment.shared.store.clone());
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
    fn retire_other_tables(&self, tables: impl IntoNames, ripples: impl IntoNames);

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

    fn retire_other_tables(&self, tables: impl IntoNames, ripples: impl IntoNames) {
        self.with_run(|run| run.retire_other_tables(&tables.into_names(), &ripples.into_names()));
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
