//! The state of one run: its transaction, the versions of its Sources, and which tables it has read and written.

mod checks;
mod commit;
pub(crate) mod ownership;
mod settings;
mod views;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use ripple_planner::{
    did_you_mean,
    recipe::{Recipe, TableRef, Terminal},
};
use ripple_storage::{
    Env, Snapshot, TableView, Transaction,
    manifest::{Output, Owner, Position},
    names::{self, COMPANION_SUFFIXES, DROPLOG_SUFFIX},
    store::{Store, overlapped},
};

pub use self::settings::{CheckPolicy, Purpose};
pub(crate) use self::{
    checks::DueCheck,
    commit::{AfterCommit, forget_failure_messages, record_failure},
    settings::Settings,
};
use crate::{
    Error, ErrorKind, Result, Strategy, TableReport,
    abort::Abort,
    shared::{Shared, Versions, WritePermit},
    source::{BoundPlan, Extras, Source, position_of},
};

/// One run of a Pond. The public `Pond` is a shared handle to it.
#[derive(Debug)]
pub(crate) struct PondRun {
    pub shared: Arc<Shared>,
    pub settings: Settings,
    pub txn: Transaction,
    pub abort: Abort,
    /// The versions of the Sources that the run has read.
    versions: Versions,
    /// The Ponds, in lower case, that the run reads through views. It need not declare them.
    sources_of_views: Mutex<HashSet<String>>,
    /// The store's count of requests when the run began.
    requests: Option<u64>,
    activity: Mutex<Activity>,
    /// Declared last so that it is dropped last: the next writer must not start before the transaction has ended.
    _permit: Option<WritePermit>,
}

/// What the run has done so far. Tables are keyed by their names in lower case.
#[derive(Debug, Default)]
struct Activity {
    /// The Pond's own tables whose position a builder or `read_delta` has saved. They cannot be written again in this
    /// run: the write would have the same stamp as the saved position, so the reader would never see it.
    consumed: HashSet<String>,
    /// One lock for each table, so that writes to it happen one at a time.
    table_locks: HashMap<String, Arc<Mutex<()>>>,
    /// For each output, the definition that wrote it in this run.
    defined: HashMap<String, String>,
    tables: Vec<TableReport>,
    skipped: bool,
    /// Whether the run follows a definition that lists all of the Pond's Ripples.
    is_project: bool,
    /// For each Ripple, the version of each `pond.table` that it has read.
    inputs: HashMap<String, BTreeMap<String, Position>>,
    /// The names of the checks that the run has declared.
    declared_checks: HashSet<String>,
    /// Whether the run's own writes are over, and its checks are being evaluated.
    is_checking: bool,
    after_commit: Vec<AfterCommit>,
    /// The connectors that the run has used.
    connectors: HashSet<&'static str>,
}

/// The result of one write. It is applied to the run's manifest atomically.
pub(crate) struct Update {
    /// The table, followed by its hidden tables, such as its drop log.
    pub tables: Vec<TableView>,
    /// The definition, source positions and operator state, if a builder maintains the table.
    pub output: Option<Output>,
    /// The Ripple or builder that keeps the table up to date, if any.
    pub owner: Option<Owner>,
    pub report: TableReport,
}

impl PondRun {
    pub fn begin(shared: Arc<Shared>, pond: &str, settings: Settings, permit: Option<WritePermit>) -> Result<Self> {
        let requests = shared.store.requests();
        let wait = permit.as_ref().map(|permit| permit.wait);
        let begin = || Transaction::begin_knowing(&shared.env, &shared.store, pond, wait, shared.known.get(pond));
        let is_remote = shared.store.is_remote() && settings.sources_from.is_none();
        let sources = settings.sources.as_deref().filter(|_| is_remote).unwrap_or_default();
        let (early, txn) = overlapped(&*shared.store, || latest_of_all(&shared, sources), begin);
        let txn = txn?;
        shared.remember(txn.base());
        let versions = Versions::default();
        // Another run may have read a later version and committed meanwhile. This run must not go back before that.
        for source in early.into_iter().filter(|source| !has_read_later(txn.base(), source)) {
            versions.insert(source);
        }
        Ok(Self {
            shared,
            settings,
            txn,
            abort: Abort::default(),
            versions,
            sources_of_views: Mutex::default(),
            requests,
            activity: Mutex::default(),
            _permit: permit,
        })
    }

    /// The Pond's name, spelled as stored.
    pub fn name(&self) -> &str {
        self.txn.base().folder().pond()
    }

    /// The store that holds the table `reference`.
    fn store_of(&self, reference: TableRef) -> &Arc<dyn Store> {
        let elsewhere = self.settings.sources_from.as_ref().filter(|_| !reference.is_in(self.name()));
        elsewhere.unwrap_or(&self.shared.store)
    }

    /// The version of the Pond that this run reads `reference` from. Fails if that Pond is not a declared Source.
    pub fn snapshot_of(&self, reference: TableRef) -> Result<Snapshot> {
        let Some(name) = reference.pond.filter(|_| !reference.is_in(self.name())) else {
            return Ok(self.txn.snapshot());
        };
        if let Some(declared) = &self.settings.sources
            && !declared.iter().any(|source| names::same(source, name))
            && !self.sources_of_views.lock().contains(&name.to_lowercase())
        {
            let near = did_you_mean(name, declared.iter().map(String::as_str));
            return Err(Error::build(format!(
                "cannot read `{reference}`: Pond `{}` does not declare `{name}` as a Source; add it to [sources]{near}",
                self.name()
            )));
        }
        self.versions.pinned(&self.shared, self.store_of(reference), name)
    }

    /// Calls `read` with the [version of the Pond](Self::snapshot_of) of `reference`. It must not use the transaction.
    pub fn read_pond_of<R>(&self, reference: TableRef, read: impl FnOnce(&Snapshot) -> R) -> Result<R> {
        Ok(if reference.is_in(self.name()) { self.txn.read(read) } else { read(&self.snapshot_of(reference)?) })
    }

    /// The hidden table whose name is that of the run's own `table` with `suffix`.
    pub fn hidden_table(&self, table: &str, suffix: &str) -> Option<TableView> {
        self.txn.read(|pond| {
            let (name, table) = pond.manifest().table(&format!("{table}{suffix}"))?;
            Some(TableView::new(pond.folder().clone(), name, table.clone()))
        })
    }

    /// Finds a table for reading. Fails if it does not exist or has been retired.
    pub fn source(&self, reference: TableRef) -> Result<Source> {
        self.read_pond_of(reference, |pond| {
            let source = Source::get(self.store_of(reference), pond, reference.table)?;
            ownership::check_maintained(pond.manifest(), &source).map(|()| source)
        })?
    }

    /// `source` as it was at `time`, if one is given.
    pub fn source_at(&self, source: &Source, time: Option<ripple_storage::Stamp>) -> Result<Source> {
        let name = source.name();
        let reference = TableRef::parse(&name);
        match time {
            Some(_) => Source::get_at(self.store_of(reference), &self.snapshot_of(reference)?, reference.table, time),
            None => Ok(source.clone()),
        }
    }

    /// As [`source`](Self::source), for a reader that saves its position. The run cannot write that table afterwards.
    pub fn consume(&self, reference: TableRef) -> Result<Source> {
        // The lock prevents a write between finding the table and marking it as consumed.
        let mut activity = self.activity.lock();
        let source = self.source(reference)?;
        if reference.is_in(self.name()) {
            let name = source.view.name();
            activity.consumed.insert(names::strip_suffix(name, DROPLOG_SUFFIX).unwrap_or(name).to_lowercase());
        }
        Ok(source)
    }

    /// Plans `recipe` for the Ripple `ripple`.
    pub fn bind(&self, ripple: &str, recipe: &Recipe, terminal: &Terminal) -> Result<BoundPlan> {
        self.bind_assuming(ripple, recipe, terminal, &[])
    }

    /// As [`bind`](Self::bind), but the values of its `PIVOT`s are taken from `pivots` and not from the sources.
    pub fn bind_assuming(
        &self,
        ripple: &str,
        recipe: &Recipe,
        terminal: &Terminal,
        pivots: &[Vec<String>],
    ) -> Result<BoundPlan> {
        let find = if matches!(terminal, Terminal::Read) { Self::source } else { Self::consume };
        let run = |query| self.shared.full.rows(&self.shared.env, &BoundPlan { now: self.now(), ..query });
        let extras = Extras { functions: &self.settings.functions, files: &[], pivots, run: Some(&run) };
        let bound = BoundPlan::new(recipe, terminal, extras, &|name| find(self, name), &|name| self.view(name))?;
        bound.positions().into_iter().for_each(|(name, position)| self.note_position(ripple, name, position));
        if !matches!(terminal, Terminal::Read) {
            let own = bound.views.values().filter(|view| view.pond == self.name());
            self.activity.lock().consumed.extend(own.map(|view| view.name.to_lowercase()));
        }
        Ok(BoundPlan { now: self.now(), ..bound })
    }

    /// The run's clock. It stands still while the run lasts.
    pub fn now(&self) -> ripple_storage::Stamp {
        let fixed = self.settings.now.map(|now| now.timestamp_micros()).or(self.shared.now);
        fixed.unwrap_or(self.txn.staging().stamp())
    }

    /// Remembers for `sources_changed` that `ripple` has seen this version of `source`.
    pub fn note_read(&self, ripple: &str, source: &Source) {
        self.note_position(ripple, source.name(), source.position());
    }

    /// As [`note_read`](Self::note_read), for the table or view `name` at `position`.
    fn note_position(&self, ripple: &str, name: String, position: Position) {
        let mut activity = self.activity.lock();
        if !activity.is_checking {
            activity.inputs.entry(ripple.to_owned()).or_default().insert(name.clone(), position);
            self.set_position(&ripple_reader(ripple), name, position);
        }
    }

    /// Saves that `reader` has read the table or view `name` up to `position`.
    pub fn set_position(&self, reader: &str, name: String, position: Position) {
        self.txn.edit(|manifest| manifest.readers.entry(reader.to_owned()).or_default().insert(name, position));
    }

    /// How far `reader` had read `source` when the run began.
    pub fn position(&self, reader: &str, source: &Source) -> Option<Position> {
        Some(source.last_read(self.txn.base().manifest().readers.get(reader)?)?.1)
    }

    /// Whether any table that `ripple` has read has changed since. It also saves the current versions as seen.
    pub fn sources_changed(&self, ripple: &str) -> Result<bool> {
        let reader = ripple_reader(ripple);
        let Some(seen) = self.txn.base().manifest().readers.get(&reader) else { return Ok(true) };
        // This lets the run look at the Ponds that the Ripple has read through views.
        self.through_views(&Vec::from_iter(seen.keys().cloned()));
        let mut changed = false;
        for (name, position) in seen {
            let reference = TableRef::parse(name);
            let found = match self.snapshot_of(reference) {
                Err(undeclared) if undeclared.kind() == ErrorKind::Build => None,
                snapshot => position_of(&snapshot?, reference.table)?,
            };
            changed |= found != Some(*position);
            match found {
                Some(now) => self.set_position(&reader, name.clone(), now),
                None => drop(self.txn.edit(|manifest| manifest.readers.get_mut(&reader)?.remove(name))),
            }
        }
        Ok(changed)
    }

    pub fn is_first_use(&self, connector: &'static str) -> bool {
        self.activity.lock().connectors.insert(connector)
    }

    pub fn skip(&self) {
        self.activity.lock().skipped = true;
    }

    /// Refuses a second definition of one output, since the two would undo each other on every run.
    pub fn claim(&self, table: &str, definition: &str) -> Result<()> {
        if self.activity.lock().defined.entry(table.to_lowercase()).or_insert_with(|| definition.to_owned())
            != definition
        {
            return Err(Error::build(format!(
                "two different builders write `{table}` in this run; give each a table of its own, or combine them with UNION ALL"
            )));
        }
        Ok(())
    }

    /// Undoes a [`claim`](Self::claim) whose definition has written nothing.
    pub fn release(&self, table: &str) {
        self.activity.lock().defined.remove(&table.to_lowercase());
    }

    /// Performs one write to `table`, and adds it to the manifest and the report. `write` receives an environment that
    /// counts the bytes read, and the table as it is now.
    pub fn write(
        &self,
        table: &str,
        write: impl FnOnce(&Env, Option<&TableView>) -> Result<Update>,
    ) -> Result<TableReport> {
        let start = Instant::now();
        let env = self.shared.env.metered();
        let _span = tracing::info_span!("write", pond = self.name(), table).entered();
        let lock = self.table_lock(table)?;
        let _guard = lock.lock();
        let stored = self.txn.read(|pond| pond.table(table))?;
        let written = write(&env, stored.as_ref());
        let Update { tables, output, owner, mut report } =
            written.map_err(|error| conflict_if_overtaken(&self.txn, error))?;
        // A builder or a project's Ripple is a definition, which may replace that of a view.
        self.check_not_view(table, owner.is_some())?;
        report.bytes_read = env.bytes_read();
        report.elapsed_ms = start.elapsed().as_micros() as f64 / 1e3;
        report.work_ms = env.work_time(start.elapsed()).as_micros() as f64 / 1e3;

        let activity = self.activity.lock();
        check_unconsumed(&activity, table)?;
        self.txn.edit(|manifest| {
            manifest.remove_view(table);
            tables.iter().for_each(|view| manifest.insert_table(view.name(), view.table().clone()));
            match output {
                Some(output) => manifest.outputs.insert(report.table.clone(), Arc::new(output)),
                None => manifest.outputs.remove(&report.table),
            };
            match owner {
                Some(owner) => manifest.owners.insert(report.table.clone(), owner),
                None => manifest.owners.remove(&report.table),
            }
        });
        drop(activity);
        let TableReport { strategy, added, removed, bytes_read, elapsed_ms, .. } = report;
        tracing::info!(%strategy, added, removed, bytes_read, elapsed_ms, "written");
        self.report(report.clone());
        Ok(report)
    }

    /// Checks that the run may write `table`, and returns the lock for doing so.
    fn table_lock(&self, table: &str) -> Result<Arc<Mutex<()>>> {
        // Checks are evaluated one at a time, into hidden tables.
        if self.activity.lock().is_checking {
            return Ok(Arc::default());
        }
        if let TableRef { pond: Some(_), table: bare } = TableRef::parse(table) {
            return Err(Error::build(format!(
                "cannot write `{table}`: a Pond writes only its own tables, by bare names such as `{bare}`"
            )));
        }
        names::check_writable(table)?;
        let mut activity = self.activity.lock();
        check_unconsumed(&activity, table)?;
        Ok(activity.table_locks.entry(table.to_lowercase()).or_default().clone())
    }

    /// Marks this as a project's run, and retires the tables, views and checks that the project no longer has.
    pub fn retire_others(&self, tables: &[String], checks: &[String], ripples: &[String]) {
        self.activity.lock().is_project = true;
        self.txn.edit(|manifest| ownership::retire_others(manifest, tables, checks, ripples));
    }

    /// The Ripple to record as a table's owner. It is `None` outside a project, because only a project can tell when a
    /// Ripple has been removed.
    pub fn project_ripple<'a>(&self, ripple: &'a str) -> Option<&'a str> {
        let activity = self.activity.lock();
        (activity.is_project && !activity.is_checking).then_some(ripple)
    }

    /// The owner of `stored`, which is one of the Pond's own tables.
    pub fn owner_of(&self, stored: &TableView) -> Option<Owner> {
        self.txn.read(|pond| pond.manifest().owners.get(stored.name()).cloned())
    }

    /// Removes the table or view `table`, and returns whether it existed.
    pub fn drop_table(&self, table: &str) -> Result<bool> {
        let lock = self.table_lock(table)?;
        let _guard = lock.lock();
        if self.txn.edit(|manifest| manifest.remove_view(table)) {
            self.activity.lock().tables.retain(|report| !names::same(&report.table, table));
            return Ok(true);
        }
        let Some(view) = self.txn.snapshot().table(table)? else { return Ok(false) };
        self.remove_table(&view).map(|()| true)
    }

    /// Removes the table `view` and its hidden tables from the manifest. The caller holds its lock.
    fn remove_table(&self, view: &TableView) -> Result<()> {
        view.check_not_bare()?;
        self.txn.edit(|manifest| {
            for suffix in [""].into_iter().chain(COMPANION_SUFFIXES) {
                manifest.remove_table(&format!("{}{suffix}", view.name()));
            }
            manifest.notes.remove(&names::load_note(view.name()));
            manifest.outputs.remove(view.name());
            manifest.owners.remove(view.name());
            manifest.descriptions.remove(view.name());
        });
        self.activity.lock().tables.retain(|report| report.table != view.name());
        Ok(())
    }

    /// Adds a write to the report. Several writes to one table are combined into one entry.
    pub fn report(&self, next: TableReport) {
        let tables = &mut self.activity.lock().tables;
        let Some(sum) = tables.iter_mut().find(|report| report.table == next.table) else { return tables.push(next) };
        if sum.strategy != Strategy::Full && next.strategy != Strategy::Unchanged {
            sum.strategy = next.strategy;
            sum.reason = next.reason;
            sum.detail = next.detail.or(sum.detail.take());
        }
        sum.mode = next.mode;
        sum.rows = next.rows;
        sum.bytes_read += next.bytes_read;
        sum.elapsed_ms += next.elapsed_ms;
        sum.work_ms += next.work_ms;
        sum.added += next.added;
        sum.removed += next.removed;
        // Writes in one run can cancel each other, so take the net counts from the table's log if it has one.
        let now = self.txn.staging().stamp();
        match self.txn.read(|pond| pond.manifest().tables.get(&sum.table).cloned()) {
            Some(table) if table.created == now => (sum.added, sum.removed) = (table.rows, 0),
            Some(table) if table.mode != ripple_storage::manifest::Mode::Plain => {
                let net = table
                    .log
                    .last()
                    .filter(|segment| segment.last == now)
                    .map(|segment| segment.tally)
                    .unwrap_or_default();
                sum.added = net.added;
                sum.removed = net.removed;
            }
            _ => {}
        }
    }

    /// Edits the report's entry for `table`, if it has one.
    pub fn amend_report(&self, table: &str, amend: impl FnOnce(&mut TableReport)) {
        self.activity.lock().tables.iter_mut().find(|report| names::same(&report.table, table)).map(amend);
    }

    /// What the run has done to its own `table` so far.
    pub fn strategy_of(&self, table: &str) -> Option<Strategy> {
        self.activity.lock().tables.iter().find(|report| report.table == table).map(|report| report.strategy)
    }
}

/// The newest versions of `ponds`, read at the same time. One that cannot be read is left out, to fail when it is used.
fn latest_of_all(shared: &Shared, ponds: &[String]) -> Vec<Snapshot> {
    let Some((first, rest)) = ponds.split_first() else { return Vec::new() };
    let (mut all, first) = overlapped(&*shared.store, || latest_of_all(shared, rest), || shared.latest(first));
    all.extend(first.ok());
    all
}

/// Whether `pond` has already read something that is later than this version of `source`.
fn has_read_later(pond: &Snapshot, source: &Snapshot) -> bool {
    let manifest = pond.manifest();
    let mut read =
        manifest.outputs.values().flat_map(|output| &output.sources).chain(manifest.readers.values().flatten());
    read.any(|(name, read)| TableRef::parse(name).is_in(source.folder().pond()) && read.stamp > source.manifest().stamp)
}

/// Reports a storage error as a conflict if another run has committed meanwhile. That run may have deleted this run's
/// files as garbage, and running again fixes it.
pub(crate) fn conflict_if_overtaken(txn: &Transaction, error: Error) -> Error {
    let overtaken = (error.kind() == ErrorKind::Storage).then(|| txn.overtaken()).flatten();
    overtaken.map_or(error, Error::from)
}

/// The manifest key that holds the source versions that `ripple` has seen.
fn ripple_reader(ripple: &str) -> String {
    format!("ripple:{ripple}")
}

/// Refuses a write to a table that is in [`Activity::consumed`].
fn check_unconsumed(activity: &Activity, table: &str) -> Result<()> {
    if activity.consumed.contains(&table.to_lowercase()) {
        return Err(Error::build(format!(
            "cannot write `{table}`: a builder or read_delta has already read it in this run; write it before it is read"
        )));
    }
    Ok(())
}
