//! A table's history as rows: each *version* of each row, with the times at which it began and ended.
//!
//! A version is `(row, from, to)`, where `to` is NULL while it is current. An addition in the log begins a version. A
//! removal ends the newest open version of that row. Rows that are older than the log begin at `created`:
//!
//! ```text
//! created at 1 with (pear)     at 5: -pear +fig     gives (pear, 1, 5) (fig, 5, NULL)
//! the horizon moves to 5                            gives (fig, 1, NULL)
//! ```
//!
//! A reader follows the history at the cost of the change with two indexes of its own. Both leave out the versions
//! `(row, created, NULL)`, so their size follows the log and not the table:
//!
//! - The *open* versions by row, where a removal finds the start of the version that it ends.
//! - The *expiring* versions by the first of their times that the horizon will pass. The log no longer has them then.

use std::sync::Arc;

use arrow::{
    compute::is_null,
    datatypes::{Schema, SchemaRef},
};

use super::{
    Changes, Part, TableView,
    timeline::{Timeline, TimelineWriter, encode_stamp, stamp_layout},
};
use crate::{
    Env, Pruner, Result, Stamp, ZBatch,
    index::{Cursor, Sorter, ZSet},
    manifest::{Mode, Position, Table},
    row::Layout,
    schema::{Column, ColumnType, position, stamp_field},
};

/// The names of the two columns that follow the table's.
const TIME_COLUMNS: [&str; 2] = ["valid_from", "valid_to"];

/// The versions of a table's rows.
#[derive(Debug, Clone)]
pub struct History {
    table: TableView,
    /// A table with the history's columns and no pk, so that an entry is a row followed by its two times.
    versions: TableView,
}

/// A reader's two indexes, or a change to them.
#[derive(Debug, Clone, Default)]
pub struct HistoryIndexes {
    /// The versions that began after the horizon and have not ended.
    pub open: ZSet,
    /// The versions that began or ended after the horizon, each after the earlier of those times.
    pub expiring: ZSet,
}

/// Takes the entries of versions apart, and puts them together.
struct VersionCodec {
    layout: Layout,
    /// The number of the table's own columns.
    width: usize,
    /// The `from` of a version that is older than the log.
    created: Vec<u8>,
    /// The `to` of a current version.
    never: Vec<u8>,
}

impl VersionCodec {
    /// The row, `from` and `to` of a version.
    fn split<'a>(&self, entry: &'a [u8]) -> [&'a [u8]; 3] {
        let (start, to) = entry.split_at(self.layout.prefix(entry, self.width + 1).len());
        let (row, from) = start.split_at(self.layout.prefix(start, self.width).len());
        [row, from, to]
    }
}

impl TableView {
    /// The versions of its rows. It must be a Trickle.
    pub fn history(&self) -> History {
        let mut names = TIME_COLUMNS.map(String::from);
        while names.iter().any(|name| position(&self.schema, name).is_some()) {
            names.iter_mut().for_each(|name| name.insert(0, '_'));
        }
        let times = names.map(|name| Column { name, column_type: ColumnType::Timestamptz });
        let columns = [&self.table.columns[..], &times].concat();
        History { table: self.clone(), versions: self.with(Table::empty(Mode::Merge, columns, self.table.created)) }
    }

    /// `columns` of its current rows, followed by the stamp of the run that added each.
    pub fn rows_with_stamps(&self, env: &Env, columns: &[usize]) -> Result<Vec<Part>> {
        if self.table.folded == 0 {
            return Ok(self.scan(env, &[columns, &[self.stamp_column()]].concat()).current());
        }
        // The base does not record stamps, so those of folded rows are only in the history.
        let from = self.schema.fields().len();
        let kept = Vec::from_iter(0..=columns.len());
        let current = move |versions: ZBatch| -> Result<ZBatch> {
            Ok(versions.filter(&is_null(versions.rows.column(kept.len()))?)?.project(&kept)?)
        };
        let parts = self.history().parts(env, Stamp::MAX, &[columns, &[from, from + 1]].concat(), None)?;
        Ok(parts.into_iter().map(|part| part.map(current.clone())).collect())
    }
}

impl History {
    /// The table's columns, followed by the two times.
    pub fn schema(&self) -> &SchemaRef {
        self.versions.schema()
    }

    /// About how many versions there are.
    pub fn size(&self) -> u64 {
        let table = &self.table.table;
        table.log.iter().fold(table.rows, |size, segment| size.saturating_add(segment.tally.removed))
    }

    /// Reads `columns` of the versions as they were known at `until`. `pruner` may skip rows that a filter would reject.
    pub fn parts(
        &self,
        env: &Env,
        until: Stamp,
        columns: &[usize],
        pruner: Option<Arc<dyn Pruner>>,
    ) -> Result<Vec<Part>> {
        let table = &self.table;
        // The files know nothing of the two times.
        let is_stored = |name: &String| table.schema.index_of(name).is_ok();
        let pruner = pruner.filter(|pruner| pruner.columns().iter().all(|field| is_stored(field.name())));
        let codec = self.codec()?;
        let rows = Layout::whole_row(table.schema.clone())?;
        let versions = Sorter::new(env);
        let scan = table.scan(env, &table.all_columns()).prune(pruner.clone());
        // The rows at the horizon are the current rows without the changes since.
        for (parts, sign) in [(scan.clone().current(), 1), (scan.log(table.table.horizon), -1)] {
            env.parallel(parts, |part| -> Result<()> {
                let mut versions = versions.collector();
                for batch in part.read() {
                    for (row, weight) in rows.encode(&batch?)?.iter() {
                        versions.push(&[row, &codec.created, &codec.never].concat(), sign * weight)?;
                    }
                }
                Ok(())
            })?;
        }
        let logged = self.change_of(env, &self.events(env, table.table.horizon, until, pruner)?, &ZSet::default())?;
        Ok(Part::of_sorted(env, &versions.finish()?.plus(&logged), &codec.layout, columns))
    }

    /// The change since `last`, which the table's log must reach. `indexes` are those of the reader at `last`.
    pub fn changes(&self, env: &Env, last: Position, indexes: &HistoryIndexes) -> Result<Changes> {
        let events = self.events(env, last.stamp, Stamp::MAX, None)?;
        let mut change = self.change_of(env, &events, &indexes.open)?;
        if let Some(old_horizon) = last.horizon.filter(|old| *old < self.table.table.horizon) {
            let expiring = indexes.expiring.plus(&self.index(env, &change)?.expiring);
            change = change.plus(&self.expire(env, &expiring, old_horizon)?);
        }
        Changes::of_sorted(self.versions.clone(), change)
    }

    /// A reader's indexes after it has read all versions.
    pub fn indexes(&self, env: &Env) -> Result<HistoryIndexes> {
        let events = self.events(env, self.table.table.horizon, Stamp::MAX, None)?;
        self.index(env, &self.change_of(env, &events, &ZSet::default())?)
    }

    /// What a `change` to the versions adds to a reader's indexes.
    pub fn index(&self, env: &Env, change: &ZSet) -> Result<HistoryIndexes> {
        let codec = self.codec()?;
        let sorters = [(); 2].map(|()| Sorter::new(env));
        let [mut open, mut expiring] = sorters.each_ref().map(Sorter::collector);
        let mut change = change.cursor();
        while change.advance()? {
            let [_, from, to] = codec.split(change.entry());
            let expires = if from == codec.created { to } else { from };
            if expires != codec.never {
                expiring.push(&[expires, change.entry()].concat(), change.change())?;
                open.push(change.entry(), if to == codec.never { change.change() } else { 0 })?;
            }
        }
        drop((open, expiring));
        let [open, expiring] = sorters.map(Sorter::finish);
        Ok(HistoryIndexes { open: open?, expiring: expiring? })
    }

    /// Every change to the versions since the horizon, with the stamp of the run that made it.
    pub fn timeline(&self, env: &Env) -> Result<Timeline> {
        let timeline = TimelineWriter::new(env, self.schema())?;
        let events = self.events(env, self.table.table.horizon, Stamp::MAX, None)?;
        let mut changes = timeline.sorter.collector();
        self.follow(&events, &ZSet::default(), |stamp, [row, from, to], weight| {
            changes.push(&[stamp, row, from, to].concat(), weight)
        })?;
        drop(changes);
        timeline.finish()
    }

    fn codec(&self) -> Result<VersionCodec> {
        Ok(VersionCodec {
            layout: self.versions.layout()?,
            width: self.table.schema.fields().len(),
            created: encode_stamp(Some(self.table.table.created))?,
            never: encode_stamp(None)?,
        })
    }

    /// The log after `since` and up to `until`, as entries of a row followed by its stamp.
    fn events(&self, env: &Env, since: Stamp, until: Stamp, pruner: Option<Arc<dyn Pruner>>) -> Result<ZSet> {
        let table = &self.table;
        let fields = table.schema.fields().iter().cloned().chain([stamp_field()]);
        let layout = Layout::whole_row(Arc::new(Schema::new(fields.collect::<Vec<_>>())))?;
        let columns = [table.all_columns(), vec![table.stamp_column()]].concat();
        Part::sort(env, table.scan(env, &columns).prune(pruner).log_between(since, until), &layout, 1)
    }

    /// The change that `events` make to the versions, of which `open` were open before.
    fn change_of(&self, env: &Env, events: &ZSet, open: &ZSet) -> Result<ZSet> {
        Sorter::collect(env, |change| {
            self.follow(events, open, |_, version, weight| change.push(&version.concat(), weight))
        })
    }

    /// Calls `emit` with the stamp, the version and the weight of each change that `events` make.
    fn follow(
        &self,
        events: &ZSet,
        open: &ZSet,
        mut emit: impl FnMut(&[u8], [&[u8]; 3], i64) -> Result<()>,
    ) -> Result<()> {
        let codec = self.codec()?;
        let row_of = |event: &[u8]| codec.layout.prefix(event, codec.width).len();
        open.prefetch(events, |event| &event[..row_of(event)])?;
        let mut starts = OpenVersions { index: open.cursor(), row: Vec::new(), starts: Vec::new(), is_complete: false };
        let mut events = events.cursor();
        while events.advance()? {
            let (row, stamp) = events.entry().split_at(row_of(events.entry()));
            starts.move_to(row);
            let mut weight = events.change();
            if weight > 0 {
                starts.starts.push((stamp.to_vec(), weight));
                emit(stamp, [row, stamp, &codec.never], weight)?;
            }
            while weight < 0 {
                let (from, copies) = starts.end_newest(&codec, -weight)?;
                emit(stamp, [row, &from, &codec.never], -copies)?;
                emit(stamp, [row, &from, stamp], copies)?;
                weight += copies;
            }
        }
        Ok(())
    }

    /// The change to the versions in `expiring` as the horizon moves on from `old_horizon`.
    fn expire(&self, env: &Env, expiring: &ZSet, old_horizon: Stamp) -> Result<ZSet> {
        let codec = self.codec()?;
        let stamps = stamp_layout()?;
        let horizon = encode_stamp(Some(self.table.table.horizon))?;
        let mut expiring = expiring.cursor();
        expiring.seek_from(&encode_stamp(Some(old_horizon + 1))?, 0)?;
        Sorter::collect(env, |change| {
            while expiring.advance()? {
                let (expires, version) = expiring.entry().split_at(stamps.key(expiring.entry()).len());
                if *expires > *horizon {
                    break;
                }
                let [row, _, to] = codec.split(version);
                change.push(version, -expiring.change())?;
                if *to > *horizon {
                    change.push(&[row, &codec.created, to].concat(), expiring.change())?;
                }
            }
            Ok(())
        })
    }
}

/// The open versions of one row at a time.
struct OpenVersions {
    /// The versions that were open before the events.
    index: Cursor,
    row: Vec<u8>,
    /// The `from` and the number of copies of each version, oldest first.
    starts: Vec<(Vec<u8>, i64)>,
    /// Whether the row's versions have been read from `index`. That is put off until a removal needs them.
    is_complete: bool,
}

impl OpenVersions {
    fn move_to(&mut self, row: &[u8]) {
        if self.row != row {
            row.clone_into(&mut self.row);
            self.starts.clear();
            self.is_complete = false;
        }
    }

    /// Ends up to `wanted` copies of the newest version. Returns its `from`, and how many copies were ended.
    fn end_newest(&mut self, codec: &VersionCodec, wanted: i64) -> Result<(Vec<u8>, i64)> {
        if self.starts.is_empty() && !std::mem::replace(&mut self.is_complete, true) {
            self.index.seek(&self.row)?;
            while self.index.advance()? {
                let [_, from, _] = codec.split(self.index.entry());
                self.starts.push((from.to_vec(), self.index.change()));
            }
        }
        Ok(match self.starts.pop() {
            None => (codec.created.clone(), wanted),
            Some((from, copies)) if copies > wanted => {
                self.starts.push((from.clone(), copies - wanted));
                (from, wanted)
            }
            Some(whole) => whole,
        })
    }
}
