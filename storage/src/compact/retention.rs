//! Applies a table's retention by moving its horizon. An expired segment is dropped only once the base includes it.

use crate::{
    Env, Result, Snapshot, Stamp, TableView,
    manifest::Table,
    names::{self, FILE_ROWS_SUFFIX, FILES_SUFFIX},
};

/// If `view` records the files of a loaded table, returns it with that table's horizon. Only a restore of that table
/// reads its history.
pub fn follow_loaded_table(pond: &Snapshot, view: TableView) -> TableView {
    let loaded = [FILES_SUFFIX, FILE_ROWS_SUFFIX].iter().find_map(|suffix| names::strip_suffix(view.name(), suffix));
    match loaded.and_then(|name| pond.manifest().tables.get(name)).filter(|it| it.horizon > view.table().horizon) {
        Some(loaded) => view.with(Table { horizon: loaded.horizon, ..Table::clone(view.table()) }),
        None => view,
    }
}

/// Returns `view` without the history that has expired at the time `now`.
pub fn trim(env: &Env, view: &TableView, now: Stamp) -> Result<TableView> {
    let mut table = Table::clone(view.table());
    let by_count = table.retention.runs.map(|runs| newest_beyond(env, view, runs)).transpose()?.flatten();
    let by_age =
        table.retention.micros.map(|age| newest_until(env, view, now.saturating_sub(age))).transpose()?.flatten();
    table.horizon = [by_count, by_age].into_iter().flatten().fold(table.horizon, Stamp::max);
    let dropped = table.log[..table.history_segments()].partition_point(|segment| segment.last <= table.horizon);
    table.log.drain(..dropped);
    table.folded = table.folded.saturating_sub(dropped);
    Ok(view.with(table))
}

/// The stamp of the newest change that is not among the latest `kept`.
fn newest_beyond(env: &Env, view: &TableView, mut kept: u64) -> Result<Option<Stamp>> {
    for segment in view.table().log.iter().rev().take_while(|segment| segment.last > view.table().horizon) {
        match kept.checked_sub(segment.runs) {
            Some(left) => kept = left,
            None => return Ok(view.stamps(env, segment)?.into_iter().nth_back(kept as usize)),
        }
    }
    Ok(None)
}

/// The stamp of the newest change made by `time`.
fn newest_until(env: &Env, view: &TableView, time: Stamp) -> Result<Option<Stamp>> {
    match view.table().log.iter().rfind(|segment| segment.first <= time) {
        Some(segment) if segment.last > time => {
            Ok(view.stamps(env, segment)?.into_iter().rfind(|stamp| *stamp <= time))
        }
        found => Ok(found.map(|segment| segment.last)),
    }
}
