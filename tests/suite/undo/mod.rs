//! `restore`, `rename`, `erase`, and a table's history as rows.

mod erase;
mod erase_appended;
mod history;
mod rename;
mod restore;
mod scan;

use std::{path::PathBuf, time::Duration};

use chrono::{DateTime, Utc};
use ripple_engine::{Reason, Report, Strategy, Wait};

use crate::support::{Lake, lines};

/// The rows of `sql` at `time`.
#[track_caller]
fn read_at(lake: &Lake, sql: &str, time: DateTime<Utc>) -> Vec<String> {
    lines(lake.catchment.query(sql).as_of(time).wait().unwrap())
}

/// The rows of `sql` at `version` of its Pond.
#[track_caller]
fn read_version(lake: &Lake, sql: &str, version: u64) -> Vec<String> {
    lines(lake.catchment.query(sql).as_of_version(version).wait().unwrap())
}

/// Compacts every Pond, and deletes all files that its newest version does not need.
fn compact_all(lake: &Lake) {
    for pond in ripple_engine::internal::pond_folders(&lake.catchment).wait().unwrap() {
        lake.catchment.compact(pond).grace(Duration::ZERO).wait().unwrap();
    }
}

/// The files of the Catchment that hold [`scan::SECRET`].
fn files_with_secret(lake: &Lake) -> Vec<PathBuf> {
    lake.files("").into_iter().filter(|file| scan::holds_secret(&std::fs::read(file).unwrap())).collect()
}

/// How each table of `report` was refreshed.
fn strategies(report: &Report) -> Vec<(Strategy, Option<Reason>)> {
    report.tables.iter().map(|table| (table.strategy, table.reason)).collect()
}

const INCREMENTAL: (Strategy, Option<Reason>) = (Strategy::Incremental, None);
const UNCHANGED: (Strategy, Option<Reason>) = (Strategy::Unchanged, None);
const NO_FILES: [PathBuf; 0] = [];
