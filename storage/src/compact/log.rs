//! Rewrites the segments of a table's log.

use std::ops::Range;

use super::policy::log_work;
use crate::{
    Env, Part, Result, Staging, Stamp, TableView,
    manifest::{Segment, Table},
    parquet_file::{FileSeries, concatenate, have_same_columns},
    schema::log_schema,
    table::write_in_order,
};

/// Returns `view` with the segments in `range` merged into one. Every row keeps its weight and stamp, so the history
/// stays the same. Changes from before the horizon are left out, unless the current rows still need them.
///
/// If that is more work than `allowance`, their row groups are only copied into one file, which is many times as fast.
pub fn merge(env: &Env, staging: &Staging, view: &TableView, range: Range<usize>, allowance: u64) -> Result<TableView> {
    let mut table = Table::clone(view.table());
    let old = view.with(Table { base: Vec::new(), log: table.log[range.clone()].to_vec(), folded: 0, ..table.clone() });
    let (first, last) = (table.log[range.start].first, table.log[range.end - 1].last);
    let readers = Vec::from_iter(old.table().files().map(|file| view.reader(env, file)));
    let copies = log_work(&old.table().log) > allowance && have_same_columns(&readers)?;
    let drops_expired = !copies && first <= table.horizon && range.end <= table.history_segments();
    let since = if drops_expired { table.horizon } else { Stamp::MIN };

    let schema = log_schema(view.schema());
    let mut stamps = Vec::new();
    for segment in &old.table().log {
        stamps.extend(view.stamps(env, segment)?.into_iter().filter(|stamp| *stamp > since));
    }
    let files = if copies {
        vec![concatenate(staging, view.name(), &readers, &stamps)?]
    } else {
        let parts = old.scan(env, &Vec::from_iter(0..schema.fields().len())).log(since);
        let mut files = FileSeries::new(env, staging, view.name(), schema);
        parts.iter().flat_map(Part::read).try_for_each(|batch| files.write(&batch?.rows))?;
        files.finish_with_stamps(&stamps)?
    };
    let tally = match drops_expired {
        true => old.changes(env, since)?.tally(),
        false => old.table().log.iter().map(|segment| segment.tally).sum(),
    };
    let first = stamps.first().copied().unwrap_or(first);
    let runs = stamps.len() as u64;
    let merged = Segment { first, last, runs, tally, files };
    if range.end <= table.folded {
        table.folded -= range.len() - 1;
    }
    table.log.splice(range, [merged]);
    Ok(view.with(table))
}

/// Returns the ledger `view` with its log replaced by one segment that holds the sum of all changes.
pub fn replace_by_sum(env: &Env, staging: &Staging, view: &TableView) -> Result<TableView> {
    let sum = view.sorted_rows(env)?;
    let stamp = view.table().changed();
    let (files, tally) = write_in_order(env, staging, view, (&sum, &view.layout()?), Some(stamp), Vec::new())?;
    Ok(view.with(Table { log: Vec::from_iter(Segment::of_run(stamp, files, tally)), ..Table::clone(view.table()) }))
}
