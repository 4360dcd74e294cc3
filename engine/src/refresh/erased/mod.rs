//! Takes what came from erased rows out of an output and its history, once rows were erased from one of its sources.
//!
//! The erased rows are gone, so the output cannot look for them. It computes its past results again from the history
//! that its sources have left, and keeps what those still give. Then it is recomputed as usual, and marked as erased
//! itself, so that its own readers do the same.

mod appended;
mod replay;

use std::sync::OnceLock;

use parking_lot::Mutex;
use ripple_planner::recipe::{Mode, TableRef};
use ripple_storage::{
    Snapshot, TableView, TimelineWriter,
    index::{Cursor, Sorter},
    manifest::{Mode as StoredMode, Table},
    schema::Conform,
};

use super::{Refresh, decide::Fallback};
use crate::{
    Result, TableReport,
    report::time_of,
    run::Update,
    source::{Source, table_behind},
};

/// An output's tables after the erasure, and before this run's change.
#[derive(Default)]
struct Cleaned {
    /// `None` if nothing of it can be kept.
    table: Option<TableView>,
    ledgers: Vec<TableView>,
    /// What the user must know of the erasure's limits.
    warning: Option<String>,
}

impl Refresh<'_> {
    /// The name of a table that the output has read, and from which rows have been erased since.
    pub(super) fn erased_source(&self) -> Result<Option<String>> {
        let Some(stored) = self.stored else { return Ok(None) };
        let sources = self.bound.sources_in_order()?;
        let Some(previous) = self.previous else {
            // A direct write has discarded its positions.
            let is_computed = self.run.owner_of(stored).is_some_and(|owner| owner.computed);
            let clean_at = stored.table().erased.max(Some(stored.table().created));
            return Ok(sources.iter().find(|it| is_computed && it.view.table().erased > clean_at).map(|it| it.name()));
        };
        let is_erased = |source: &&&Source| {
            source.last_read(&previous.sources).is_some_and(|(_, last)| source.view.table().erased > last.erased)
        };
        if let Some(source) = sources.iter().find(is_erased) {
            return Ok(Some(source.name()));
        }
        // An edit may have taken the table out of the definition, but what it gave is still in the history.
        let is_read = |name: &String| self.bound.sources.contains_key(name) || self.bound.views.contains_key(name);
        for (name, last) in previous.sources.iter().filter(|(name, _)| !is_read(name)) {
            let reference = TableRef::parse(name);
            let pond = match reference.pond.filter(|_| !reference.is_in(self.run.name())) {
                Some(other) => Snapshot::latest(&self.run.shared.store, other)?,
                None => self.run.txn.snapshot(),
            };
            if pond.manifest().last_erasure(table_behind(&pond, reference.table)) > last.erased {
                return Ok(Some(name.clone()));
            }
        }
        Ok(None)
    }

    /// Erases from `stored` what came from erased rows, and recomputes it.
    pub(super) fn recompute_after_erasure(&self, stored: &TableView, mut fallback: Fallback) -> Result<Update> {
        let Cleaned { table, ledgers, warning } = match self.request.mode {
            Mode::Append => self.clean_appended()?,
            Mode::Merge => self.clean_merged(stored)?,
            _ => Cleaned { table: Some(stored.clone()), ..Cleaned::default() },
        };
        if let Some(warning) = warning {
            self.run.shared.warnings.warn(&format!("`{}`: {warning}", stored.full_name()));
            fallback.detail = format!("{}; {warning}", fallback.detail);
        }
        let cleaned = Refresh {
            stored: table.as_ref(),
            cleaned_ledgers: &ledgers,
            definition: self.definition.clone(),
            target: self.target.clone(),
            lowered: self.lowered.clone(),
            placement: OnceLock::new(),
            effort: Mutex::default(),
            ..*self
        };
        let mut update = cleaned.recompute(fallback)?;
        for ledger in &ledgers {
            if update.tables.iter().all(|table| table.name() != ledger.name()) {
                update.tables.push(ledger.clone());
            }
        }
        let erased = Some(self.run.txn.staging().stamp());
        for table in &mut update.tables {
            *table = table.with(Table { erased, ..Table::clone(table.table()) });
        }
        // The values of a `PIVOT` name its columns, so every earlier manifest may hold erased ones.
        if self.previous.is_some_and(|previous| !previous.pivots.is_empty()) {
            let version = self.run.txn.base().manifest().version + 1;
            self.run.txn.edit(|manifest| manifest.kept_from = Some(version));
        }
        self.count_change(stored, &update.tables[0], &mut update.report)?;
        Ok(update)
    }

    /// Gives the merge table `stored` the history that its definition gives over its sources' history.
    fn clean_merged(&self, stored: &TableView) -> Result<Cleaned> {
        let table = stored.table();
        let is_same_table = table.mode == StoredMode::Merge && !self.has_other_columns();
        let start = self.traceable_from().filter(|_| is_same_table);
        let mut stamps = [vec![table.horizon], stored.logged_stamps(self.env)?].concat();
        stamps.retain(|stamp| start.is_some_and(|start| *stamp >= start));

        let layout = stored.layout()?;
        let rows = Sorter::new(self.env);
        let timeline = TimelineWriter::new(self.env, stored.schema())?;
        let is_replayed = self.replay(&stamps, &|stamp, change| {
            let change = change.conform(stored.schema())?;
            rows.push_rows(&layout, &change)?;
            Ok(if stamp > stamps[0] { timeline.push(stamp, change) } else { Ok(()) }?)
        })?;
        let staging = self.run.txn.staging();
        let horizon = if is_replayed { stamps[0] } else { staging.stamp() };
        let warning = (horizon > table.horizon && table.retention.runs != Some(0))
            .then(|| format!("its history before {} could not be computed again, and was removed", time_of(horizon)));
        let rewrite = || stored.with_history(self.env, staging, &stamps, &timeline.finish()?, &rows.finish()?);
        Ok(Cleaned { table: is_replayed.then(rewrite).transpose()?, ledgers: Vec::new(), warning })
    }

    /// Makes `report` count the whole difference from `before` to `after`, of which the log shows only a part.
    fn count_change(&self, before: &TableView, after: &TableView, report: &mut TableReport) -> Result<()> {
        if before.schema() != after.schema() || before.pk() != after.pk() {
            return Ok(());
        }
        (report.added, report.removed) = (0, 0);
        let mut rows = Cursor::new(&before.sorted_rows(self.env)?, &after.sorted_rows(self.env)?);
        while rows.advance()? {
            let gained = rows.change() - rows.before();
            *(if gained > 0 { &mut report.added } else { &mut report.removed }) += gained.unsigned_abs();
        }
        Ok(())
    }
}
