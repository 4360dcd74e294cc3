//! Applies one change to a table: it writes the data files and updates the key index.

use super::{
    Needs, Part, Prepared, TableView, Target, Write,
    files::{TallyBuilder, write_in_order},
    rules,
    target::Continuity,
};
use crate::{
    Env, Error, Result, Staging, ZBatch,
    index::{Index, IndexWriter, PARALLEL_WRITE_ENTRIES, Sorter, ZSet},
    limits::MAX_COUNT,
    manifest::{Clustering, DataFile, Mode, Segment, Table, Tally},
    row::Layout,
    schema::{Cast, conform_with},
};

/// The result of a write. It is not in any manifest yet.
#[derive(Debug, Clone)]
pub struct Written {
    /// The table after the write.
    pub view: TableView,
    /// What the write changed.
    pub tally: Tally,
    /// Whether all of its rows were read to make a new key index.
    pub reindexed: bool,
}

/// A table that is open for one change. Its mode, columns and pk are already decided.
#[derive(Debug)]
pub struct Draft<'a> {
    pub(super) env: &'a Env,
    pub(super) staging: &'a Staging,
    pub(super) view: TableView,
    layout: Layout,
    /// Whether this is its first write, which goes straight to the base.
    pub(super) is_new: bool,
    /// Whether a write that replaces all rows must also write them as a new base. A change of pk needs that, because
    /// readers apply the removals in the log by key.
    pub(super) needs_new_base: bool,
    /// Its rows by key, if they had to be read from the data files because there was no usable key index.
    scanned_rows: Option<ZSet>,
    /// Files with the rows as they were given, which may become its first base.
    prepared_files: Vec<DataFile>,
}

impl<'a> Draft<'a> {
    /// Opens the table that `target` describes. `stored` is its current version, if it exists. If its history has to
    /// start again, `keep_rows` says whether the stored rows are kept. The rows of a seed table are always kept.
    pub fn open(
        env: &'a Env,
        staging: &'a Staging,
        stored: Option<&TableView>,
        target: &Target,
        keep_rows: bool,
    ) -> Result<Self> {
        let (mut table, mut continuity) = target.table_before_write(env, stored, staging.stamp())?;
        let keep_rows = keep_rows || stored.is_some_and(|stored| stored.table.seed);
        if continuity == Continuity::Rekey && keep_rows {
            table = table.emptied(staging.stamp());
            continuity = Continuity::Restart;
        }
        let name = stored.map_or(target.name.as_str(), TableView::name);
        let view = TableView::new(staging.folder().clone(), name, table.into());
        let is_new = continuity == Continuity::Restart;
        let needs_new_base = continuity == Continuity::Rekey;
        let layout = view.layout()?;
        let prepared_files = Vec::new();
        let draft = Self { env, staging, layout, view, is_new, needs_new_base, scanned_rows: None, prepared_files };
        match stored {
            Some(stored) if is_new && keep_rows => draft.copy_rows_from(stored, target.cast),
            _ => Ok(draft),
        }
    }

    /// Opens `view` for a change that keeps its mode, columns and options.
    pub fn continuing(env: &'a Env, staging: &'a Staging, view: &TableView) -> Result<Self> {
        Self::open(env, staging, Some(view), &Target::like(view), true)
    }

    /// Writes the rows of `stored`, converted by `cast`, as the table's first write.
    fn copy_rows_from(self, stored: &TableView, cast: Cast) -> Result<Self> {
        let env = self.env;
        let staging = self.staging;
        let layout = self.layout.clone();
        let sorter = Sorter::new(self.env);
        let push = |batch: Result<ZBatch>| {
            let (ZBatch { rows, weights }, schema) = (batch?, layout.schema());
            sorter.push_rows(&layout, &ZBatch { rows: conform_with(&rows, schema, cast)?, weights })
        };
        env.parallel(stored.scan(env, &stored.all_columns()).current(), |part| part.read().try_for_each(push))?;
        let rows = sorter.finish()?;
        rules::check_unique(env, &self.view, &rows)?;
        let view = self.log(&rows, false)?.view;
        Ok(Self {
            env,
            staging,
            view,
            layout,
            is_new: false,
            needs_new_base: false,
            scanned_rows: Some(rows),
            prepared_files: Vec::new(),
        })
    }

    /// The table before the change.
    pub fn view(&self) -> &TableView {
        &self.view
    }

    /// The layout of its rows as entries.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The forms in which another process must prepare the rows.
    pub fn needs(&self) -> Needs {
        Needs { files: self.is_new, sorted: true }
    }

    /// Accepts `prepared`, and returns its sorted rows. If the change turns out to be all of those rows, the prepared
    /// files become the table's first base.
    pub fn take(&mut self, prepared: Prepared) -> ZSet {
        self.prepared_files = prepared.files;
        prepared.rows
    }

    /// Calls `read` with the table's rows by key. They come from its key index. If that is lost, they are read from the
    /// data files, and `read` may be called a second time.
    pub fn with_rows<R>(&mut self, read: impl Fn(&ZSet) -> Result<R>) -> Result<R> {
        if let (None, Some(index)) = (&self.scanned_rows, &self.view.table.key_index) {
            match index.open(self.env, self.view.folder()).and_then(|rows| read(&rows)) {
                Err(Error::StateLost(why)) => tracing::warn!(table = self.view.name(), why, "rebuilding a key index"),
                done => return done,
            }
        }
        let rows = self.scanned_rows.take().map_or_else(|| self.view.sorted_rows(self.env), Ok)?;
        read(self.scanned_rows.insert(rows))
    }

    /// Computes the change that `write` makes with the `given` rows, and logs it.
    pub(super) fn apply(mut self, write: Write, given: &ZSet, keep_index: bool) -> Result<Written> {
        let env = self.env;
        let view = self.view.clone();
        let change = match self.with_rows(|stored| rules::resolve(env, &view, write, stored, given)) {
            Err(Error::Inconsistent(_)) => return self.restarted().apply(write, given, keep_index),
            change => change?,
        };
        if !self.needs_new_base {
            return self.log(&change, keep_index);
        }
        let staging = self.staging;
        let layout = self.layout.clone();
        let Written { view, tally, reindexed } = self.log(&change, keep_index)?;
        let (base, _) = write_in_order(env, staging, &view, (given, &layout), None, Vec::new())?;
        let table = Table {
            base,
            base_order: Some(Clustering::default()),
            folded: view.table.log.len(),
            ..Table::clone(&view.table)
        };
        Ok(Written { view: view.with(table), tally, reindexed })
    }

    /// The same table with no rows and no history. This repairs an inconsistent log: no further change could correct
    /// it, and a new history makes every reader recompute.
    fn restarted(self) -> Self {
        let view = self.view.with(self.view.table.emptied(self.staging.stamp()));
        Self { view, is_new: true, needs_new_base: false, scanned_rows: None, ..self }
    }

    /// Applies `change`, which must fit the table's rows. Without `keep_index`, the table has no key index afterwards.
    pub fn log(self, change: &ZSet, keep_index: bool) -> Result<Written> {
        let mut table = Table::clone(&self.view.table);
        let in_parallel = change.entries() >= PARALLEL_WRITE_ENTRIES || self.staging.folder().is_remote();
        let index = || keep_index.then(|| self.index_after(change)).transpose();
        let (key_index, tally) = self.env.both(in_parallel, index, || self.write_data(&mut table, change));
        let (tally, (key_index, is_rebuilt)) = (tally?, key_index?.unzip());
        let reindexed = is_rebuilt == Some(true) && table.rows > 0;
        Ok(Written { reindexed, ..self.finish(Table { key_index, ..table }, tally)? })
    }

    /// Writes `change` to data files, and adds them to the base or the log of `table`.
    fn write_data(&self, table: &mut Table, change: &ZSet) -> Result<Tally> {
        let write = |change: &ZSet, stamp| {
            write_in_order(self.env, self.staging, &self.view, (change, &self.layout), stamp, Vec::new())
        };
        if self.is_new && table.mode != Mode::Ledger {
            if !self.prepared_files.is_empty() {
                // The change is all or some of the files' rows. With an entry for each of them, it is all.
                let rows: u64 = self.prepared_files.iter().map(|file| file.rows).sum();
                let tally = match change.entries() == rows && !table.pk.is_empty() {
                    true => Tally { added: rows, removed: 0, touched: rows },
                    false => TallyBuilder::of(change, &self.layout)?,
                };
                if tally.added == rows {
                    table.base.clone_from(&self.prepared_files);
                    return Ok(tally);
                }
            }
            let tally;
            (table.base, tally) = write(change, None)?;
            table.base_order = Some(Clustering::default());
            return Ok(tally);
        }
        let now = self.staging.stamp();
        if table.pending().last().is_some_and(|segment| segment.first == now) {
            // A segment holds each row at most once for each run, so this write is added to the run's earlier write.
            let earlier =
                self.view.with(Table { log: table.log.pop().into_iter().collect(), folded: 0, ..table.clone() });
            let earlier =
                Part::sort(self.env, earlier.scan(self.env, &earlier.all_columns()).log(now - 1), &self.layout, 1)?;
            let (files, tally) = write(&earlier.plus(change), Some(now))?;
            table.log.extend(Segment::of_run(now, files, tally));
            return TallyBuilder::of(change, &self.layout);
        }
        let (files, tally) = write(change, Some(now))?;
        table.log.extend(Segment::of_run(now, files, tally));
        Ok(tally)
    }

    /// Updates the row count of `table` for a change of size `tally`.
    pub(super) fn finish(&self, mut table: Table, tally: Tally) -> Result<Written> {
        table.rows = match table.mode {
            Mode::Ledger => table.logged_rows(),
            _ => table.rows.saturating_add(tally.added).saturating_sub(tally.removed),
        };
        if table.rows >= MAX_COUNT {
            let name = self.view.name();
            return Err(Error::Limit(format!(
                "`{name}` would have 2^48 rows or more; check the join keys and weights"
            )));
        }
        Ok(Written { view: self.view.with(table), tally, reindexed: false })
    }

    /// The key index after `change`, and whether it had to be rebuilt.
    fn index_after(&self, change: &ZSet) -> Result<(Index, bool)> {
        let write = |index: &Index, change: &ZSet| {
            let writer = IndexWriter::new(self.env, self.staging);
            let index = writer.add(index, change, Some(&self.layout))?;
            writer.finish().map(|()| index)
        };
        if let (None, Some(index)) = (&self.scanned_rows, &self.view.table.key_index) {
            match write(index, change) {
                Err(Error::StateLost(why)) => tracing::warn!(table = self.view.name(), why, "rebuilding a key index"),
                done => return Ok((done?, false)),
            }
        }
        let rows = self.scanned_rows.clone().map_or_else(|| self.view.sorted_rows(self.env), Ok)?;
        Ok((write(&Index::default(), &rows.plus(change))?, true))
    }
}
