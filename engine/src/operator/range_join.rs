//! Joins points to the intervals that contain them, among rows of equal keys. Points and limits are 128-bit integers.
//!
//! ```text
//! change = Σ over changed points p and their intervals i:    after(p) * after(i) - before(p) * before(i)
//!        + Σ over changed intervals i and their other points p:    weight(p) * change(i)
//! ```
//!
//! Points are indexed in order, so one seek finds the points of an interval. Intervals are indexed by a length class
//! and then by their start. Class c holds the intervals shorter than 2^c, so for a point x only the starts from x - 2^c
//! to x are read in that class.
//!
//! If the intervals' columns are not in the output, a point only needs the number of intervals that contain it. The
//! second sum then skips the points for which the changed intervals cancel, so moving a threshold reads only the points
//! between its old and its new value.

use arrow::{array::UInt32Array, compute::take_arrays, datatypes::SchemaRef};
use ripple_planner::circuit::{OPEN_START, OPEN_START_CLASS, RangeJoin};
use ripple_storage::{
    BATCH_BYTES, BATCH_ROWS, ZBatch,
    index::{Cursor, KeyRange, too_many_copies},
    row::{Decoder, Entries, put_integer, take_integer},
};

use super::{Arranged, CircuitStep, Sink};
use crate::{Error, Result};

/// The limits of at most this many changed intervals are sorted in memory at once.
const MAX_LIMITS: usize = 1 << 16;

/// Sends `sink` the change to `join`, whose columns are `schema`.
pub fn step(step: &CircuitStep, join: &RangeJoin, schema: &SchemaRef, sink: &Sink) -> Result<()> {
    let [points, intervals] = join.indexes();
    let (points, intervals) = (&step.arrange(&points)?, &step.arrange(&intervals)?);
    let task = || RangeJoinTask {
        join,
        points,
        intervals,
        output: Output {
            schema,
            sink,
            points: points.layout.decoder(),
            intervals: join.outputs_intervals.then(|| intervals.layout.decoder()),
            last_interval: Vec::new(),
            interval_rows: Vec::new(),
            bytes: 0,
        },
    };
    let threads = step.env.threads();
    step.env.parallel(points.change.split_for(threads, |entry| entry), |range| task().join_changed_points(range))?;
    if points.before.is_empty() {
        return Ok(());
    }
    let ranges = intervals.change.split_for(threads, |entry| intervals.layout.prefix(entry, join.equal_columns()));
    step.env.parallel(ranges, |range| task().join_changed_intervals(range)).map(drop)
}

/// One thread's work on one of the two sums.
struct RangeJoinTask<'a> {
    join: &'a RangeJoin,
    points: &'a Arranged,
    intervals: &'a Arranged,
    output: Output<'a>,
}

/// Changed points of one key, in order.
#[derive(Default)]
struct ChangedPoints {
    key: Vec<u8>,
    /// The points, each with its weight after the change.
    entries: Entries,
    /// The weight of each point before the change.
    before: Vec<i64>,
    /// The value of each point.
    positions: Vec<i128>,
}

/// The part of an interval's entry that follows its key.
struct Interval {
    /// The number of bits in the interval's length, or `OPEN_START_CLASS` if it has no start.
    class: i128,
    /// The sort key within its class: its start, or its end if it has no start.
    anchor: i128,
    start: i128,
    end: i128,
}

impl Interval {
    fn read(mut bytes: &[u8]) -> Result<Self> {
        let class = integer(&mut bytes)?;
        let anchor = integer(&mut bytes)?;
        let start = if class == i128::from(OPEN_START_CLASS) { OPEN_START } else { anchor };
        Ok(Self { class, anchor, start, end: integer(&mut bytes)? })
    }

    /// The least anchor of an interval of this class that can contain `position`.
    fn least_anchor_for(&self, position: i128) -> i128 {
        let longest =
            u32::try_from(self.class).map_or(0, |bits| u128::MAX.unbounded_shr(u128::BITS.saturating_sub(bits)));
        position.saturating_sub_unsigned(longest)
    }
}

impl RangeJoinTask<'_> {
    /// Computes the first sum: the changed points in `range`, joined to all of their intervals.
    fn join_changed_points(mut self, range: KeyRange) -> Result<()> {
        let mut changes = self.points.change.cursor().within(range);
        let mut stored = self.points.before.cursor();
        let mut intervals = Cursor::new(&self.intervals.before, &self.intervals.change);
        // While no interval changes, a point's old weight cancels out of the sum.
        let needs_old_weights = !self.points.before.is_empty() && !self.intervals.change.is_empty();
        let mut batch = ChangedPoints::default();
        while changes.advance()? {
            let entry = changes.entry();
            let is_full = batch.entries.len() >= BATCH_ROWS || batch.entries.size() >= BATCH_BYTES;
            if batch.entries.is_empty() || is_full || !entry.starts_with(&batch.key) {
                self.join_batch(&mut batch, &mut intervals)?;
                self.points.layout.prefix(entry, self.join.equal_columns()).clone_into(&mut batch.key);
            }
            let mut before = 0;
            if needs_old_weights {
                stored.seek(entry)?;
                before = if stored.advance()? { stored.change() } else { 0 };
            }
            batch.entries.push(entry, before + changes.change());
            batch.before.push(before);
            batch.positions.push(integer(&mut &entry[batch.key.len()..])?);
        }
        self.join_batch(&mut batch, &mut intervals)?;
        self.output.flush()
    }

    /// Joins the points of `batch`, and empties it. It reads each class once, and seeks past the intervals that contain
    /// no point.
    fn join_batch(&mut self, batch: &mut ChangedPoints, intervals: &mut Cursor) -> Result<()> {
        let ChangedPoints { key, entries, before, positions } = batch;
        if entries.is_empty() {
            return Ok(());
        }
        let change_to_pair = |point: usize, [old, new]: [i128; 2]| {
            let after = i128::from(entries.weight(point)).checked_mul(new);
            let weight = after.and_then(|after| after.checked_sub(i128::from(before[point]).checked_mul(old)?));
            weight.and_then(|weight| i64::try_from(weight).ok()).ok_or_else(too_many_copies)
        };
        // At each point, how the old and the new number of intervals differ from those at the point before.
        let mut steps = vec![[0_i128; 2]; if self.join.outputs_intervals { 0 } else { entries.len() + 1 }];
        intervals.seek(key)?;
        while intervals.advance()? {
            let interval = Interval::read(&intervals.entry()[key.len()..])?;
            let first = positions.partition_point(|position| *position < interval.start);
            let Some(least_anchor) = positions.get(first).map(|position| interval.least_anchor_for(*position)) else {
                seek(intervals, key, &[interval.class + 1])?;
                continue;
            };
            if interval.anchor < least_anchor {
                seek(intervals, key, &[interval.class, least_anchor])?;
                continue;
            }
            let end = positions.partition_point(|position| *position <= interval.end).max(first);
            let weights = [intervals.before(), intervals.after()].map(i128::from);
            if self.join.outputs_intervals {
                for point in first..end {
                    self.output.push(entries.get(point), intervals.entry(), change_to_pair(point, weights)?)?;
                }
            } else {
                steps[first] = [0, 1].map(|version| steps[first][version] + weights[version]);
                steps[end] = [0, 1].map(|version| steps[end][version] - weights[version]);
            }
        }
        let mut counts = [0; 2];
        for (point, step) in steps.iter().enumerate().take(entries.len()) {
            counts = [0, 1].map(|version| counts[version] + step[version]);
            self.output.push(entries.get(point), &[], change_to_pair(point, counts)?)?;
        }
        entries.clear();
        before.clear();
        positions.clear();
        Ok(())
    }

    /// Computes the second sum: the changed intervals in `range`, joined to the unchanged points.
    fn join_changed_intervals(mut self, range: KeyRange) -> Result<()> {
        let mut changes = self.intervals.change.cursor().within(range);
        let mut points = Cursor::new(&self.points.before, &self.points.change);
        let mut key = Vec::new();
        // The positions at which the number of intervals changes, and by how much.
        let mut limits = Vec::new();
        while changes.advance()? {
            let entry = changes.entry();
            if limits.is_empty() || limits.len() >= MAX_LIMITS || !entry.starts_with(&key) {
                self.join_between_limits(&mut points, &key, &mut limits)?;
                self.intervals.layout.prefix(entry, self.join.equal_columns()).clone_into(&mut key);
            }
            let Interval { start, end, .. } = Interval::read(&entry[key.len()..])?;
            let weight = i128::from(changes.change());
            if self.join.outputs_intervals {
                self.join_unchanged_points(&mut points, &key, start..=end, entry, weight)?;
            } else {
                limits.push((start, weight));
                limits.extend(end.checked_add(1).map(|past| (past, -weight)));
            }
        }
        self.join_between_limits(&mut points, &key, &mut limits)?;
        self.output.flush()
    }

    /// Emits the unchanged points of `key` whose number of intervals changes according to `limits`, and clears
    /// `limits`.
    fn join_between_limits(&mut self, points: &mut Cursor, key: &[u8], limits: &mut Vec<(i128, i128)>) -> Result<()> {
        limits.sort_unstable();
        let mut change = 0;
        for (at, (start, step)) in limits.iter().enumerate() {
            change += step;
            let next = limits.get(at + 1).map(|(next, _)| *next);
            if change != 0 && next != Some(*start) {
                self.join_unchanged_points(points, key, *start..=next.map_or(i128::MAX, |next| next - 1), &[], change)?;
            }
        }
        limits.clear();
        Ok(())
    }

    /// Pairs `interval`, which changes by `weight`, with the unchanged points of `key` that lie `within`.
    fn join_unchanged_points(
        &mut self,
        points: &mut Cursor,
        key: &[u8],
        within: std::ops::RangeInclusive<i128>,
        interval: &[u8],
        weight: i128,
    ) -> Result<()> {
        seek(points, key, &[*within.start()])?;
        while points.advance()? && integer(&mut &points.entry()[key.len()..])? <= *within.end() {
            if points.change() == 0 {
                let weight = weight.checked_mul(points.before().into()).and_then(|weight| i64::try_from(weight).ok());
                self.output.push(points.entry(), interval, weight.ok_or_else(too_many_copies)?)?;
            }
        }
        Ok(())
    }
}

/// Moves `cursor` to the entries of `key` whose next columns are at least `integers`.
fn seek(cursor: &mut Cursor, key: &[u8], integers: &[i128]) -> Result<()> {
    let mut from = key.to_vec();
    integers.iter().for_each(|integer| put_integer(&mut from, *integer));
    Ok(cursor.seek_from(&from, key.len())?)
}

/// Reads the next integer column of an entry.
fn integer(bytes: &mut &[u8]) -> Result<i128> {
    take_integer(bytes).ok_or_else(|| Error::state_lost("an index entry does not match its columns"))
}

/// Collects the pairs into batches.
struct Output<'a> {
    schema: &'a SchemaRef,
    sink: &'a Sink<'a>,
    /// One row for each pair.
    points: Decoder,
    /// One row for each sequence of pairs that share an interval, if the intervals' columns are wanted.
    intervals: Option<Decoder>,
    last_interval: Vec<u8>,
    /// For each pair, its row in `intervals`.
    interval_rows: Vec<u32>,
    bytes: usize,
}

impl Output<'_> {
    #[inline]
    fn push(&mut self, point: &[u8], interval: &[u8], weight: i64) -> Result<()> {
        if weight == 0 {
            return Ok(());
        }
        self.points.push(point, weight)?;
        if let Some(intervals) = &mut self.intervals {
            if intervals.is_empty() || self.last_interval != interval {
                intervals.push(interval, 1)?;
                interval.clone_into(&mut self.last_interval);
            }
            self.interval_rows.push(intervals.len() as u32 - 1);
            self.bytes += interval.len();
        }
        if self.points.is_full() || self.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let ZBatch { rows, weights } = self.points.finish()?;
        let mut columns = rows.columns().to_vec();
        if let Some(intervals) = &mut self.intervals {
            let picks = UInt32Array::from(std::mem::take(&mut self.interval_rows));
            columns.extend(take_arrays(intervals.finish()?.rows.columns(), &picks, None)?);
        }
        self.bytes = 0;
        (self.sink)(ZBatch::new(self.schema.clone(), columns, weights)?)
    }
}
