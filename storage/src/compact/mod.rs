//! Keeps a Pond small and fast to read. It folds logs into bases, merges files, trims history and collects garbage.
//!
//! None of this changes a table's rows or its position, so no reader has to recompute.

mod fold;
mod garbage;
mod log;
pub(crate) mod policy;
mod retention;
mod zorder;

use std::sync::Arc;

pub use garbage::{Collected, collect_garbage, collect_if_due, has_stale_orphans};

use crate::{
    Env, Result, TableView, Transaction,
    index::IndexWriter,
    manifest::{Mode, Output, Table},
    names::OFFSET_SUFFIX,
};

/// What [`upkeep`] did for one table.
#[derive(Debug)]
pub struct Upkeep {
    /// The table.
    pub table: String,
    /// The bytes that it read.
    pub bytes_read: u64,
    /// Whether it wrote a new base, which may have meant reading the whole table.
    pub folded: bool,
}

/// Does the compaction that is due for the tables that `txn` wrote, or whose history expires. Call it before the
/// commit.
pub fn upkeep(env: &Env, txn: &Transaction) -> Result<Vec<Upkeep>> {
    let snapshot = txn.snapshot();
    let mut done = Vec::new();
    for (name, table) in &snapshot.manifest().tables {
        let written = txn.base().manifest().tables.get(name) != Some(table);
        if written || table.retention.micros.is_some() {
            let env = env.metered();
            let view = TableView::new(snapshot.folder().clone(), name, table.clone());
            let (view, folded) = compact_view(&env, txn, view, false)?;
            txn.edit(|manifest| manifest.tables.insert(name.clone(), view.table().clone()));
            done.push(Upkeep { table: name.clone(), bytes_read: env.bytes_read(), folded });
        }
    }
    Ok(done)
}

/// Fully compacts the table `name` and its indexes.
pub fn compact_table(env: &Env, txn: &Transaction, name: &str) -> Result<()> {
    let snapshot = txn.snapshot();
    let Some((name, table)) = snapshot.manifest().table(name) else { return Ok(()) };
    let (view, _) = compact_view(env, txn, TableView::new(snapshot.folder().clone(), name, table.clone()), true)?;
    let mut table = Table::clone(view.table());
    let mut output = snapshot.manifest().outputs.get(name).map(|output| Output::clone(output));
    let state = output.iter_mut().flat_map(|output| output.indexes.values_mut());
    let writer = IndexWriter::new(env, txn.staging());
    writer.compact(table.key_index.iter_mut().chain(state).collect())?;
    writer.finish()?;
    txn.edit(|manifest| {
        manifest.tables.insert(name.clone(), Arc::new(table));
        manifest.outputs.extend(output.map(|output| (name.clone(), Arc::new(output))));
    });
    Ok(())
}

/// Drops the segments of the table `name` that have expired. Unlike [`compact_table`], it writes no file.
pub fn trim_table(env: &Env, txn: &Transaction, name: &str) -> Result<()> {
    let snapshot = txn.snapshot();
    let Some((name, table)) = snapshot.manifest().table(name) else { return Ok(()) };
    let view = TableView::new(snapshot.folder().clone(), name, table.clone());
    let view = retention::follow_loaded_table(&snapshot, view);
    let view = recount_ledger(retention::trim(env, &view, txn.staging().stamp())?);
    txn.edit(|manifest| manifest.tables.insert(name.clone(), view.table().clone()));
    Ok(())
}

/// Updates a ledger's row count, which is the number of rows in its files. Any other table is returned as it is.
fn recount_ledger(view: TableView) -> TableView {
    match view.table().mode {
        Mode::Ledger => view.with(Table { rows: view.table().logged_rows(), ..Table::clone(view.table()) }),
        _ => view,
    }
}

/// Does each step of compaction that is due. Returns the new table, and whether its log was folded.
fn compact_view(
    env: &Env,
    txn: &Transaction,
    mut view: TableView,
    is_full_compaction: bool,
) -> Result<(TableView, bool)> {
    let staging = txn.staging();
    let folds = policy::should_fold(view.table(), is_full_compaction);
    if folds {
        view = fold::fold(env, staging, &view)?;
    }
    if view.name().ends_with(OFFSET_SUFFIX) && policy::should_sum_ledger(view.table(), is_full_compaction) {
        view = log::replace_by_sum(env, staging, &view)?;
    }
    view = retention::trim(env, &retention::follow_loaded_table(&txn.snapshot(), view), staging.stamp())?;
    // Merge the last range first, so that the positions of the remaining ranges stay valid.
    for range in policy::segments_to_merge(view.table(), is_full_compaction).into_iter().rev() {
        view = log::merge(env, staging, &view, range)?;
    }
    if is_full_compaction && policy::holds_expired_runs(view.table()) {
        view = log::merge(env, staging, &view, 0..1)?;
    }
    Ok((recount_ledger(view), folds))
}
