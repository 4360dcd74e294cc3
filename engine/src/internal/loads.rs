//! The records that a table keeps about the files it was loaded from. They commit with the run, and are dropped with
//! the table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use ripple_storage::{
    Checks, TableWriter, Target, Write as WriteKind, ZBatch,
    index::KeyRange,
    manifest::{Mode, Table},
    names::{FILE_ROWS_SUFFIX, FILES_SUFFIX},
};

pub use crate::feed::{Feed, FileId, Files, tag_rows, tagged_schema};
use crate::{Pond, Purpose, Result, Rows, WriteTable, run::PondRun};
pub use ripple_storage::names::load_note;

/// What the manifest says about how a table was loaded.
#[derive(Debug, Clone, Default)]
pub struct LoadState {
    /// Whether the last write that changed the table supplied all of its rows, rather than some changes.
    pub has_whole_state: bool,
    /// What the file reader has learned about the format of this table's files, for use in later loads.
    pub input_memory: serde_json::Value,
}

/// The load state of `table`, which belongs to the run's own Pond.
pub fn load_state(pond: &Pond, table: &str) -> LoadState {
    let state = |run: &PondRun| {
        let snapshot = run.txn.snapshot();
        let (_, table) = snapshot.manifest().table(table)?;
        Some(LoadState { has_whole_state: table.whole_state, input_memory: table.input_memory.clone() })
    };
    pond.with_run(state).flatten().unwrap_or_default()
}

/// How many threads the run may use.
pub fn threads(pond: &Pond) -> Option<usize> {
    pond.with_run(|run| run.shared.env.threads())
}

/// Stores [`LoadState::input_memory`].
pub fn set_input_memory(pond: &Pond, table: &str, input_memory: serde_json::Value) {
    pond.with_run(|run| {
        run.txn.edit(|manifest| {
            let (name, stored) = manifest.table(table)?;
            let table = Table { input_memory, ..Table::clone(stored) };
            manifest.tables.insert(name.clone(), Arc::new(table))
        })
    });
}

/// Writes [tagged](tag_rows) `rows` to `table`, as `feed` says.
pub fn write_feed(pond: &Pond, table: &str, feed: Feed, rows: Rows) -> WriteTable {
    pond.write_feed(table, feed, rows)
}

/// Drops the copies of its files' rows that [`write_feed`] keeps for `table`.
pub fn forget_file_rows(pond: &Pond, table: &str) {
    pond.with_run(|run| {
        let stored = run.hidden_table(table, FILE_ROWS_SUFFIX)?;
        run.txn.edit(|manifest| manifest.tables.remove(stored.name()))
    });
}

/// The lines of the record of the files that `table` has taken, as [`write_record`] was given them.
pub async fn read_record(pond: &Pond, table: &str) -> Result<Vec<String>> {
    let table = table.to_owned();
    let read = move |run: &PondRun, _: &str| {
        let Some(view) = run.hidden_table(&table, FILES_SUFFIX) else { return Ok(Vec::new()) };
        let mut lines = Vec::new();
        for batch in view.sorted_rows(&run.shared.env)?.batches(&view.layout()?, KeyRange::default()) {
            let rows = batch?.rows;
            let texts = rows.columns().last().and_then(|column| column.as_string_opt::<i32>());
            lines.extend(texts.into_iter().flatten().flatten().map(str::to_owned));
        }
        Ok(lines)
    };
    pond.spawn_with_run(read).await
}

/// Replaces the record of the files that `table` has loaded. It is a hidden table with a row for each of `lines`, so
/// that manifests stay small however many files there are, and so that a restore finds its earlier versions.
pub async fn write_record(pond: &Pond, table: &str, lines: Vec<String>) -> Result<()> {
    let table = table.to_owned();
    let write = move |run: &PondRun, _: &str| {
        let snapshot = run.txn.snapshot();
        let stored = snapshot.manifest().table(&table).filter(|_| run.settings.purpose == Purpose::Write);
        let Some((name, _)) = stored else { return Ok(()) };
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..lines.len() as i64));
        let rows = RecordBatch::try_from_iter([("line", numbers), ("json", Arc::new(StringArray::from(lines)))])?;
        let target = Target::new(&format!("{name}{FILES_SUFFIX}"), Mode::Merge, rows.schema());
        let target = Target { pk: Some(vec!["line".into()]), ..target };
        let before = run.hidden_table(name, FILES_SUFFIX);
        let staging = run.txn.staging();
        let writer =
            TableWriter::open(&run.shared.env, staging, before.as_ref(), &target, WriteKind::Replace, Checks::Scan)?;
        writer.push(ZBatch::uniform(rows, 1))?;
        let view = writer.finish()?.view;
        run.txn.edit(|manifest| {
            manifest.tables.insert(target.name.clone(), view.table().clone());
            manifest.notes.remove(&load_note(name));
        });
        Ok(())
    };
    pond.spawn_with_run(write).await
}
