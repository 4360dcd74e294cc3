//! Reads a table's current rows, or its log, in parts that can be read in parallel.

use std::sync::{Arc, OnceLock};

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, TimestampMicrosecondArray},
    datatypes::{FieldRef, Int64Type, SchemaRef, TimestampMicrosecondType},
};

use super::{TableView, removals::Removals};
use crate::{
    Env, Error, Pruner, Result, Stamp, ZBatch, Zones,
    index::{Sorter, ZSet},
    manifest::{DataFile, Segment},
    parquet_file::FileReader,
    row::Layout,
    schema::log_schema,
};

/// Weighted rows, read on demand.
pub type Batches = Box<dyn Iterator<Item = Result<ZBatch>> + Send>;

/// A part of a scan's rows, which one thread reads. It can be read any number of times.
#[derive(Clone)]
pub struct Part(Arc<dyn Fn() -> Result<Batches> + Send + Sync>);

impl Part {
    /// The part whose rows `open` gives.
    pub fn new(open: impl Fn() -> Result<Batches> + Send + Sync + 'static) -> Self {
        Self(Arc::new(open))
    }

    /// Starts reading its rows.
    pub fn read(&self) -> Batches {
        flatten((self.0)())
    }

    /// The part whose batches are what `change` makes of this one's.
    pub fn map(self, change: impl Fn(ZBatch) -> Result<ZBatch> + Clone + Send + Sync + 'static) -> Self {
        Self::new(move || {
            let change = change.clone();
            Ok(Box::new(self.read().map(move |batch| change(batch?))))
        })
    }

    /// Parts that give `columns` of the rows in `sorted`. There are enough of them for the threads of `env`.
    pub fn of_sorted(env: &Env, sorted: &ZSet, layout: &Layout, columns: &[usize]) -> Vec<Self> {
        let part = |range: crate::index::KeyRange| {
            let sorted = sorted.clone();
            let layout = layout.clone();
            let columns = columns.to_vec();
            Self::new(move || {
                let columns = columns.clone();
                Ok(Box::new(sorted.batches(&layout, range.clone()).map(move |batch| Ok(batch?.project(&columns)?))))
            })
        };
        sorted.split_for(env.threads(), |entry| entry).into_iter().map(part).collect()
    }

    /// Reads `parts` and sorts their rows by `layout`. If `sign` is negative, the weights are negated.
    pub fn sort(env: &Env, parts: Vec<Self>, layout: &Layout, sign: i64) -> Result<ZSet> {
        let sorter = Sorter::new(env);
        let push = |batch: ZBatch| sorter.push_rows(layout, &if sign < 0 { batch.negate() } else { batch });
        env.parallel(parts, |part| part.read().try_for_each(|batch| push(batch?)))?;
        sorter.finish()
    }
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Part")
    }
}

/// Turns an error in opening into the only item of the iterator.
fn flatten(opened: Result<Batches>) -> Batches {
    opened.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
}

/// Describes what to read of a table. [`current`](Self::current) or [`log`](Self::log) turns it into parts.
#[derive(Debug, Clone)]
pub struct Scan {
    env: Env,
    view: TableView,
    /// The columns to read, by position. The two positions after the table's columns are the weight and the stamp.
    columns: Vec<usize>,
    pruners: Vec<Arc<dyn Pruner>>,
    share: Share,
}

/// Selects the rows that one of several processes reads. Together the shares hold each row once. Which rows are in a
/// share depends only on the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    /// The number of this share, from 0.
    pub index: usize,
    /// The number of shares.
    pub of: usize,
}

impl Share {
    /// Every row.
    pub const ALL: Self = Self { index: 0, of: 1 };
}

/// A row group of a base or log file.
#[derive(Debug, Clone)]
struct RowGroup {
    file: Arc<FileReader>,
    row_group: usize,
    in_log: bool,
}

/// Rows with their weights and stamps. A row of the base has weight 1.
pub(super) struct StampedRows {
    /// The columns that were asked for.
    pub rows: ZBatch,
    /// The key's columns, if they were asked for.
    pub keys: ZBatch,
    /// The stamp of each row. Base rows have the least possible stamp, so they come before a change of the same run.
    pub stamps: TimestampMicrosecondArray,
}

impl TableView {
    /// A scan of `columns`. The two positions after the table's own are each row's weight and stamp.
    pub fn scan(&self, env: &Env, columns: &[usize]) -> Scan {
        Scan { env: env.clone(), view: self.clone(), columns: columns.to_vec(), pruners: Vec::new(), share: Share::ALL }
    }

    /// Its current rows, in the order of its [`layout`](Self::layout).
    pub fn sorted_rows(&self, env: &Env) -> Result<ZSet> {
        let scan = self.scan(env, &self.all_columns());
        // Sorting cancels each removal against its row, so there is no need to look for them.
        let groups = scan.groups(&self.table.base, self.table.pending());
        Part::sort(env, scan.parts(groups, |rows| Ok(rows.rows)), &self.layout()?, 1)
    }
}

impl Scan {
    /// Lets `pruner` skip row groups and pages. The scan may still return rows that it does not want.
    pub fn prune(mut self, pruner: Option<Arc<dyn Pruner>>) -> Self {
        self.pruners.extend(pruner);
        self
    }

    /// Reads only `share` of the rows.
    pub fn share(self, share: Share) -> Self {
        Self { share, ..self }
    }

    /// The changes after `since`, as they were logged. Changes of different runs may cancel each other.
    pub fn log(self, since: Stamp) -> Vec<Part> {
        self.log_between(since, Stamp::MAX)
    }

    /// As [`log`](Self::log), up to and including `until`.
    pub fn log_between(mut self, since: Stamp, until: Stamp) -> Vec<Part> {
        let log = &self.view.table.log;
        let groups = self.groups(&[], &log[log.partition_point(|segment| segment.last <= since)..]);
        let stamp = log_schema(&self.view.schema).fields().last().into_iter().cloned().collect();
        self.pruners.push(Arc::new(StampPruner { since, stamp }));
        self.parts(groups, move |StampedRows { rows, stamps, .. }| {
            Ok(rows.filter(&BooleanArray::from_unary(&stamps, |stamp| since < stamp && stamp <= until))?)
        })
    }

    /// The rows of the base and of the pending log as they are stored, with a part for each row group. Each part comes
    /// with its file.
    pub(crate) fn by_row_group(self) -> Vec<(DataFile, Part)> {
        let table = self.view.table.clone();
        let files = table.base.iter().chain(table.pending().iter().flat_map(|segment| &segment.files));
        let files = files.flat_map(|file| std::iter::repeat_n(file.clone(), file.row_groups));
        let groups = self.groups(&table.base, table.pending());
        files.zip(self.parts_of(groups.chunks(1), |rows| Ok(rows.rows))).collect()
    }

    /// The current rows. A weight above 1 stands for that many copies.
    pub fn current(mut self) -> Vec<Part> {
        let has_removals = self.view.table.pending().iter().any(|segment| segment.tally.removed > 0);
        // Without a pk a removal cancels whichever copy comes first, so one reader must see them all.
        if has_removals && self.view.pk.is_empty() && std::mem::replace(&mut self.share, Share::ALL).index > 0 {
            return Vec::new();
        }
        let groups = self.groups(&self.view.table.base, self.view.table.pending());
        if !has_removals {
            return self.parts(groups, |rows| Ok(rows.rows));
        }
        let scan = Arc::new(self);
        let groups = Arc::<[RowGroup]>::from(groups);
        if scan.view.pk.is_empty() {
            return vec![Part::new(move || Ok(scan.clone().in_passes(groups.clone())))];
        }
        let shared = Arc::new(OnceLock::new());
        let part = |number: usize| {
            let scan = scan.clone();
            let groups = groups.clone();
            let shared = shared.clone();
            Part::new(move || {
                let if_all_fit = || scan.removals(0).map(|first| first.next_start().is_none().then(|| Arc::new(first)));
                Ok(match shared.get_or_init(if_all_fit).clone()? {
                    Some(removals) => scan.remaining_rows(&groups[number], removals),
                    None if number == 0 => scan.clone().in_passes(groups.clone()),
                    None => Box::new(std::iter::empty()),
                })
            })
        };
        (0..groups.len()).map(part).collect()
    }

    /// Reads everything once for each range of keys whose removals fit in memory, on one thread.
    fn in_passes(self: Arc<Self>, groups: Arc<[RowGroup]>) -> Batches {
        let mut start = Some(0);
        let passes = std::iter::from_fn(move || {
            let pass = self.removals(start.take()?).map(|removals| -> Batches {
                start = removals.next_start();
                let scan = self.clone();
                let groups = groups.clone();
                let removals = Arc::new(removals);
                let check = scan.clone().check_matched(removals.clone());
                let rows =
                    (0..groups.len()).flat_map(move |number| scan.remaining_rows(&groups[number], removals.clone()));
                Box::new(rows.chain(check))
            });
            Some(flatten(pass))
        });
        Box::new(passes.flatten())
    }

    /// Yields an error if a pass read every row and some of `removals` matched none. Chain it after the pass's rows.
    fn check_matched(self: Arc<Self>, removals: Arc<Removals>) -> impl Iterator<Item = Result<ZBatch>> {
        let check =
            move || (self.pruners.is_empty() && removals.has_unmatched()).then(|| Err(self.view.inconsistent()));
        std::iter::once_with(check).flatten()
    }

    /// Reads `group` without the rows that were removed.
    fn remaining_rows(&self, group: &RowGroup, removals: Arc<Removals>) -> Batches {
        flatten(self.read(group, true).map(|rows| Box::new(rows.map(move |rows| removals.remaining_rows(rows?))) as _))
    }

    /// Reads the pending log's removals for the pass that starts at the hash `start`.
    fn removals(&self, start: u64) -> Result<Removals> {
        let scan = self.view.scan(&self.env, &[]);
        let mut removals = Removals::new(&self.env, &self.view, &self.key_columns(), start)?;
        for segment in self.view.table.pending().iter().filter(|segment| segment.tally.removed > 0) {
            for group in scan.groups(&[], std::slice::from_ref(segment)) {
                scan.read(&group, true)?.try_for_each(|rows| removals.add_removals(&rows?))?;
            }
        }
        Ok(removals)
    }

    fn key_columns(&self) -> Vec<usize> {
        if self.view.pk.is_empty() { self.view.all_columns() } else { self.view.pk.clone() }
    }

    /// The row groups of `base` and `log` that are in this scan's share.
    fn groups(&self, base: &[DataFile], log: &[Segment]) -> Vec<RowGroup> {
        let logged = log.iter().flat_map(|segment| &segment.files).map(|file| (file, true));
        let groups = base.iter().map(|file| (file, false)).chain(logged).flat_map(|(file, in_log)| {
            let file = self.view.reader(&self.env, file);
            (0..file.row_groups()).map(move |row_group| RowGroup { file: file.clone(), row_group, in_log })
        });
        groups.skip(self.share.index).step_by(self.share.of).collect()
    }

    /// Parts that read `groups`, and pass each batch through `finish`.
    fn parts(
        self,
        groups: Vec<RowGroup>,
        finish: impl Fn(StampedRows) -> Result<ZBatch> + Copy + Send + Sync + 'static,
    ) -> Vec<Part> {
        // Small files are not worth a thread each.
        let rows: u64 = self.view.table.files().map(|file| file.rows).sum();
        let groups_per_part = if rows < crate::index::PARALLEL_ENTRIES { usize::MAX } else { 1 };
        self.parts_of(groups.chunks(groups_per_part), finish)
    }

    /// As [`parts`](Self::parts), with one part for each of `lists`.
    fn parts_of<'a>(
        self,
        lists: impl Iterator<Item = &'a [RowGroup]>,
        finish: impl Fn(StampedRows) -> Result<ZBatch> + Copy + Send + Sync + 'static,
    ) -> Vec<Part> {
        let scan = Arc::new(self);
        let part = |groups: &[RowGroup]| {
            let scan = scan.clone();
            let groups = groups.to_vec();
            Part::new(move || {
                let scan = scan.clone();
                let read = move |group: RowGroup| -> Result<Batches> {
                    Ok(Box::new(scan.read(&group, false)?.map(move |rows| finish(rows?))))
                };
                Ok(Box::new(groups.clone().into_iter().flat_map(move |group| flatten(read(group)))))
            })
        };
        lists.map(part).collect()
    }

    /// Reads the scan's columns from `group`, and the key's columns too if `with_keys`.
    fn read(
        &self,
        group: &RowGroup,
        with_keys: bool,
    ) -> Result<impl Iterator<Item = Result<StampedRows>> + Send + use<>> {
        let full = log_schema(&self.view.schema);
        let width = self.view.schema.fields().len();
        let keys = if with_keys { self.key_columns() } else { Vec::new() };
        let mut read: Vec<usize> = self.columns.iter().chain(&keys).copied().chain([width, width + 1]).collect();
        read.sort_unstable();
        read.dedup();
        let among_read =
            |columns: &[usize]| -> Vec<usize> { columns.iter().map(|c| read.partition_point(|r| r < c)).collect() };
        let columns = among_read(&self.columns);
        let keys = among_read(&keys);
        let schema: SchemaRef = Arc::new(full.project(&read)?);
        let base_stamp = (!group.in_log).then_some(self.view.table.created);
        let batches = group.file.read(group.row_group, &schema, &self.pruners)?;
        Ok(batches.map(move |rows| stamped(rows?, base_stamp, &columns, &keys)))
    }
}

/// Splits `rows`, whose last two columns are the weight and the stamp. For a base file, `base_stamp` is the stamp to
/// show.
fn stamped(rows: RecordBatch, base_stamp: Option<Stamp>, columns: &[usize], keys: &[usize]) -> Result<StampedRows> {
    let (schema, mut arrays, len) = rows.into_parts();
    let at = arrays.len() - 2;
    if let Some(stamp) = base_stamp {
        arrays[at] = Arc::new(Int64Array::from_value(1, len)) as ArrayRef;
        arrays[at + 1] = Arc::new(TimestampMicrosecondArray::from_value(stamp, len).with_timezone("UTC"));
    } else if arrays[at].null_count() + arrays[at + 1].null_count() > 0 {
        return Err(Error::Storage("a log file lacks its weights or stamps; restore the Pond from a backup".into()));
    }
    let weights = arrays[at].as_primitive::<Int64Type>().values().clone();
    let stamps = match base_stamp {
        Some(_) => TimestampMicrosecondArray::from_value(Stamp::MIN, len),
        None => arrays[at + 1].as_primitive::<TimestampMicrosecondType>().clone(),
    };
    let all = ZBatch::new(schema, arrays, weights)?;
    Ok(StampedRows { rows: all.project(columns)?, keys: all.project(keys)?, stamps })
}

/// Skips the row groups and pages of a log that hold no change after `since`.
#[derive(Debug)]
struct StampPruner {
    since: Stamp,
    stamp: Vec<FieldRef>,
}

impl Pruner for StampPruner {
    fn columns(&self) -> &[FieldRef] {
        &self.stamp
    }

    fn keep(&self, zones: &Zones) -> Vec<bool> {
        let Some(Some(bounds)) = zones.columns.first() else { return vec![true; zones.len] };
        let latest = bounds.max.as_primitive::<TimestampMicrosecondType>();
        latest.iter().map(|latest| latest.is_none_or(|latest| latest > self.since)).collect()
    }
}
