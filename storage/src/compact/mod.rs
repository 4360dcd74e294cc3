//! Keeps a Pond small and fast to read. It folds logs into bases, merges files, trims history and collects garbage.
//!
//! None of this changes a table's rows or its position, so no reader has to recompute.

mod fold;
mod fold_pieces;
mod garbage;
mod log;
mod order;
pub(crate) mod policy;
mod retention;
mod zorder;

use std::sync::Arc;

pub use garbage::{Collected, collect_garbage, has_stale_orphans, is_collection_due};

use self::fold_pieces::FoldProgress;
use crate::{
    Env, Error, Result, TableView, Transaction,
    index::IndexWriter,
    manifest::{Fold, Mode, Output, Table},
    names::OFFSET_SUFFIX,
};

/// What [`upkeep`] did for one table.
#[derive(Debug)]
pub struct Upkeep {
    /// The table.
    pub table: String,
    /// The bytes that it read.
    pub bytes_read: u64,
    /// Whether it completed a new base.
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
            let fold = snapshot.manifest().folds.get(name).filter(|fold| fold.applies_to(table)).cloned();
            let (view, fold) = fold_if_due(&env, txn, view, fold)?;
            let folded = view.table().base != table.base || view.table().folded != table.folded;
            let frozen = fold.as_ref().map_or(0, |fold| fold.segments);
            let view = tidy_log(&env, txn, view, Effort::Bounded { frozen })?;
            txn.edit(|manifest| {
                manifest.tables.insert(name.clone(), view.table().clone());
                match fold {
                    Some(fold) => manifest.folds.insert(name.clone(), fold),
                    None => manifest.folds.remove(name),
                }
            });
            done.push(Upkeep { table: name.clone(), bytes_read: env.bytes_read(), folded });
        }
    }
    Ok(done)
}

/// Folds the log of `view` if that is due, or does the next piece of a `fold`. Returns the table, and the fold if it is
/// still under way.
fn fold_if_due(env: &Env, txn: &Transaction, view: TableView, fold: Option<Fold>) -> Result<(TableView, Option<Fold>)> {
    let table = view.table();
    let allowance = policy::allowance(env, table, txn.staging().stamp());
    let is_due = fold.is_some() || policy::should_fold(table, false);
    // A new clustering was asked for, so it takes effect at once.
    if policy::should_reorder(table, false) || (is_due && policy::fold_work(table) <= allowance) {
        return Ok((fold::fold(env, txn.staging(), &view)?, None));
    }
    if !is_due {
        return Ok((view, None));
    }
    match fold_pieces::advance(env, txn.staging(), &view, fold.unwrap_or_else(|| Fold::of(table)), allowance) {
        Ok(FoldProgress::Partial(fold)) => Ok((view, Some(*fold))),
        Ok(FoldProgress::Complete(view)) => Ok((view, None)),
        // The next commit starts again.
        Err(Error::StateLost(_)) => Ok((view, None)),
        Err(error) => Err(error),
    }
}

/// Fully compacts the table `name` and its indexes.
pub fn compact_table(env: &Env, txn: &Transaction, name: &str) -> Result<()> {
    let snapshot = txn.snapshot();
    let Some((name, table)) = snapshot.manifest().table(name) else { return Ok(()) };
    let mut view = TableView::new(snapshot.folder().clone(), name, table.clone());
    if policy::should_reorder(table, true) || policy::should_fold(table, true) {
        view = fold::fold(env, txn.staging(), &view)?;
    }
    let mut table = Table::clone(tidy_log(env, txn, view, Effort::Full)?.table());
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

/// How much work [`tidy_log`] may do.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    /// As much as a run may. It leaves alone the first `frozen` pending segments, which are being folded.
    Bounded {
        frozen: usize,
    },
    Full,
}

/// Trims the history of `view`, and merges its segments.
fn tidy_log(env: &Env, txn: &Transaction, mut view: TableView, effort: Effort) -> Result<TableView> {
    let staging = txn.staging();
    if view.name().ends_with(OFFSET_SUFFIX) && policy::should_sum_ledger(view.table(), effort == Effort::Full) {
        view = log::replace_by_sum(env, staging, &view)?;
    }
    view = retention::trim(env, &retention::follow_loaded_table(&txn.snapshot(), view), staging.stamp())?;
    let table = view.table();
    let (ranges, allowance) = match effort {
        // Rewriting a row both reads and writes it.
        Effort::Bounded { frozen } => {
            (policy::segments_to_merge(table, frozen), policy::allowance(env, table, staging.stamp()) / 2)
        }
        Effort::Full => (policy::all_segments_to_merge(table), u64::MAX),
    };
    // Merge the last range first, so that the positions of the remaining ranges stay valid.
    for range in ranges.into_iter().rev() {
        view = log::merge(env, staging, &view, range, allowance)?;
    }
    if effort == Effort::Full && policy::holds_expired_runs(view.table()) {
        view = log::merge(env, staging, &view, 0..1, allowance)?;
    }
    Ok(recount_ledger(view))
}
