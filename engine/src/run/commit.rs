//! Ends a run: commits it and makes its report, or records that it failed.

use ripple_planner::recipe::TableRef;
use ripple_storage::{Stamp, compact::upkeep, failures, store::Folder};

use super::{Activity, CheckPolicy, PondRun, conflict_if_overtaken};
use crate::{
    Behind, CheckReport, Error, FailedRun, Purpose, Report, Result,
    freshness::{Freshness, inputs_reader},
    report::time_of,
    shared::Shared,
};

/// The longest error message that the record of failed runs keeps, in bytes.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// Work outside the Catchment that must wait until a run has committed. It is dropped if the run does not commit.
pub(crate) struct AfterCommit(pub Box<dyn FnOnce() -> Result<()> + Send>);

impl std::fmt::Debug for AfterCommit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("AfterCommit")
    }
}

impl PondRun {
    pub fn after_commit(&self, work: AfterCommit) {
        self.activity.lock().after_commit.push(work);
    }

    /// Does any compaction that is due, commits, and then deletes unused files. `checks` have been evaluated, and allow
    /// the commit.
    pub fn commit(self, checks: Vec<CheckReport>) -> Result<Report> {
        let _span = tracing::info_span!("commit", pond = self.name()).entered();
        let pond = self.name().to_owned();
        let base = self.txn.base().clone();
        let is_write = self.settings.purpose == Purpose::Write;
        self.save_inputs();
        let behind = if is_write && self.activity.lock().is_project { self.tables_behind() } else { Vec::new() };
        let Activity { tables, skipped, after_commit, .. } = self.activity.into_inner();
        let skipped = skipped && self.txn.snapshot().manifest().tables == base.manifest().tables;
        let stamp = time_of(self.txn.staging().stamp());
        let requests = || Some(self.shared.store.requests()? - self.requests?);
        let version = base.manifest().version;
        let mut report = Report {
            pond,
            version,
            stamp,
            action: self.settings.action.clone(),
            skipped,
            requests: requests(),
            tables,
            checks,
            behind,
            published: Vec::new(),
        };
        if is_write && self.txn.has_changes() {
            report.version += 1;
            for done in
                upkeep(&self.shared.env, &self.txn).map_err(|error| conflict_if_overtaken(&self.txn, error.into()))?
            {
                let Some(entry) = report.tables.iter_mut().find(|entry| entry.table == done.table) else { continue };
                entry.bytes_read += done.bytes_read;
                if done.folded {
                    entry.add_upkeep("its base was compacted");
                }
            }
            let erased_now = Some(self.txn.staging().stamp());
            if self.txn.snapshot().manifest().tables.values().any(|table| table.erased == erased_now) {
                forget_failure_messages(&self.shared, base.folder());
            }
            let head = self.txn.commit(report.for_history())?;
            self.shared.remember(&head);
            // A process that has committed once is likely to run again.
            self.shared.env.start_caching();
            self.shared.commits.notify_waiters();
            tracing::info!(version = report.version, "committed");
            report.requests = requests();
            self.shared.collect_if_due(&base, head);
        }
        for error in after_commit.into_iter().filter_map(|AfterCommit(work)| work().err()) {
            self.shared.warnings.warn(&format!("the run has committed, but {error}"));
        }
        if self.settings.checks == CheckPolicy::Enforce {
            report.checks.iter().filter_map(CheckReport::failure).for_each(|rows| self.shared.warnings.warn(&rows));
        }
        Ok(report)
    }

    /// Saves what each Ripple that writes tables directly has read, so that it can be told when they are behind.
    fn save_inputs(&self) {
        let pond = self.txn.snapshot();
        let owners = &pond.manifest().owners;
        for (ripple, mut inputs) in std::mem::take(&mut self.activity.lock().inputs) {
            let is_ours = |table: &str| owners.get(table).is_some_and(|owner| owner.ripple.as_ref() == Some(&ripple));
            if owners.iter().any(|(table, owner)| !owner.computed && is_ours(table)) {
                inputs.retain(|name, _| {
                    let input = TableRef::parse(name);
                    !(input.is_in(self.name()) && is_ours(input.table))
                });
                self.txn.edit(|manifest| manifest.readers.insert(inputs_reader(&ripple), inputs));
            }
        }
    }

    /// The Pond's tables that the run leaves behind their sources.
    fn tables_behind(&self) -> Vec<Behind> {
        let own = self.txn.snapshot();
        let snapshot_of = |pond: &str| match TableRef::new(pond, "") {
            reference if reference.is_in(self.name()) => Some(own.clone()),
            reference => self.versions.pinned(&self.shared, self.store_of(reference), pond).ok(),
        };
        Freshness::new(&snapshot_of).of_pond(&own)
    }
}

/// Adds `error` to the record of the failed runs of the Pond in `folder`. The run began at `stamp`.
pub(crate) fn record_failure(folder: &Folder, stamp: Stamp, error: &Error) {
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let failure = FailedRun { stamp: time_of(stamp), kind: error.kind(), message };
    // The store may be what failed. The caller still gets the run's own error.
    if let Err(error) = failures::record(folder, stamp, &failure) {
        tracing::info!(%error, "the failure was not added to the Pond's history");
    }
}

/// Removes the messages from the record of the failed runs of the Pond in `folder`, because they may quote erased rows.
pub(crate) fn forget_failure_messages(shared: &Shared, folder: &Folder) {
    let forget = |failure: FailedRun| FailedRun { message: "(removed when rows were erased)".into(), ..failure };
    if let Err(error) = failures::edit(folder, forget) {
        shared.warnings.warn(&format!("the messages of failed runs may still quote erased rows: {error}"));
    }
}
