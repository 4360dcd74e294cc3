//! Evaluates the window's functions over the rows from before the change, or from after it.

use std::ops::Range;

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, UInt32Array},
    compute::take_arrays,
};
use ripple_planner::circuit::{FrameInput, Reach, Slice, SortKeys};
use ripple_storage::{
    BATCH_BYTES, BATCH_ROWS, ZBatch,
    row::{Decoder, Entries},
};

use super::{WindowContext, gap::ReachTest};
use crate::{Error, ErrorKind, Result};

/// Evaluates either the old or the new rows of some regions. Short regions share a batch. A long region is evaluated in
/// several batches, and only the rows that later frames need stay in memory between them.
pub struct Evaluator<'a> {
    context: &'a WindowContext<'a>,
    /// The weight of its results: -1 for the old version, and 1 for the new.
    weight: i64,
    decoder: Decoder,
    /// One entry for each copy of each row held.
    entries: Entries,
    /// The regions that are complete, but not evaluated yet.
    ended: Vec<PendingRegion>,
    /// The region that is receiving rows.
    open: PendingRegion,
    /// The number and the size of the entries that were kept from the previous batch.
    kept_rows: usize,
    kept_bytes: usize,
}

/// A region whose results have not all been emitted. Its positions refer to [`Evaluator::entries`].
#[derive(Default)]
struct PendingRegion {
    rows: Range<usize>,
    /// The rows whose results are to be emitted, or `None` until the first of them arrives.
    affected: Option<Range<usize>>,
    /// The running state before the first row.
    state: Option<Vec<u8>>,
    /// The position and the key of each new checkpoint.
    checkpoints: Vec<(usize, Vec<u8>)>,
}

impl<'a> Evaluator<'a> {
    pub fn new(context: &'a WindowContext<'a>, weight: i64) -> Self {
        Self {
            context,
            weight,
            decoder: context.layout().decoder(),
            entries: Entries::default(),
            ended: Vec::new(),
            open: PendingRegion::default(),
            kept_rows: 0,
            kept_bytes: 0,
        }
    }

    /// Starts a region from a checkpoint's `state`, or from the state of no rows.
    pub fn begin(&mut self, state: Option<Vec<u8>>) {
        self.open = PendingRegion { rows: self.entries.len()..self.entries.len(), state, ..PendingRegion::default() };
    }

    /// Adds `copies` of the next row. If `is_affected`, results are emitted for this row and for all rows since the
    /// previous affected one.
    #[inline]
    pub fn push(&mut self, entry: &[u8], copies: i64, is_affected: bool) -> Result<()> {
        let len = self.entries.len();
        if is_affected {
            self.open.affected.get_or_insert(len..len).end = len;
        }
        for _ in 0..copies {
            if self.is_full() {
                self.evaluate_before(entry)?;
            }
            self.entries.push(entry, self.weight);
            if let Some(affected) = self.open.affected.as_mut().filter(|_| is_affected) {
                affected.end = self.entries.len();
            }
        }
        Ok(())
    }

    /// Stores the state before the next row under `key`.
    pub fn add_checkpoint(&mut self, key: &[u8]) {
        self.open.checkpoints.push((self.entries.len(), key.to_vec()));
    }

    /// The running state of all rows so far. `next` is the entry that follows them.
    pub fn state_before(&mut self, next: &[u8]) -> Result<Vec<u8>> {
        self.evaluate_before(next)
    }

    /// Ends the region. The frames of its affected rows must be complete.
    pub fn end(&mut self) -> Result<()> {
        let mut region = std::mem::take(&mut self.open);
        region.rows.end = self.entries.len();
        if !region.rows.is_empty() {
            self.ended.push(region);
        }
        if self.is_full() { self.finish() } else { Ok(()) }
    }

    /// Emits the results of all regions that have ended. None may be open.
    pub fn finish(&mut self) -> Result<()> {
        if !self.ended.is_empty() {
            self.evaluate(&[])?;
        }
        self.keep_from(self.entries.len())
    }

    /// Whether to evaluate the buffered rows now. A batch must be at least twice the rows kept from the last, or a long
    /// frame would be evaluated over and over.
    #[inline]
    fn is_full(&self) -> bool {
        self.entries.len() >= BATCH_ROWS.max(2 * self.kept_rows)
            || self.entries.size() >= BATCH_BYTES.max(2 * self.kept_bytes)
    }

    /// Emits the results that neither `next` nor a later entry can change, and drops the rows that no frame needs any
    /// more. Returns the running state of all rows so far.
    fn evaluate_before(&mut self, next: &[u8]) -> Result<Vec<u8>> {
        let window = self.context.window;
        let len = self.entries.len();
        let mut region = std::mem::take(&mut self.open);
        region.rows.end = len;
        let first = region.rows.start;

        let complete = self.earliest_within(window.ahead, next, first..len);
        let waiting = region.affected.as_mut().map(|affected| {
            let all = affected.clone();
            affected.end = complete.clamp(all.start, all.end);
            affected.end..all.end
        });
        let first_waiting = waiting.as_ref().map_or(len, |waiting| waiting.start);
        let entry_at = |position: usize| if position < len { self.entries.get(position) } else { next };
        let mut kept = self.earliest_within(window.back, entry_at(first_waiting), first..first_waiting);
        if window.peer_columns.is_some() {
            kept = self.earliest_within(Reach::PEERS, entry_at(kept), first..kept);
        }

        self.ended.push(region);
        let [state_at_kept, state_at_end] = self.evaluate(&[kept, len])?.try_into().expect("two states were asked for");
        self.keep_from(kept)?;
        self.open = PendingRegion {
            affected: waiting.map(|waiting| waiting.start - kept..waiting.end - kept),
            state: Some(state_at_kept),
            ..PendingRegion::default()
        };
        Ok(state_at_end)
    }

    /// The first of the `earlier` positions that is within `reach` of `origin`, or their end.
    fn earliest_within(&self, reach: Reach, origin: &[u8], earlier: Range<usize>) -> usize {
        let mut gap = ReachTest::new(self.context, reach, origin);
        earlier.end - earlier.rev().take_while(|&position| gap.reaches(self.entries.get(position), 1)).count()
    }

    /// Drops the entries before `first`. It fails if the rest need too much memory.
    fn keep_from(&mut self, first: usize) -> Result<()> {
        let mut kept = Entries::default();
        (first..self.entries.len()).for_each(|position| kept.push(self.entries.get(position), self.weight));
        self.entries = kept;
        self.kept_rows = self.entries.len();
        self.kept_bytes = self.entries.size();
        if self.kept_bytes > self.context.memory_limit / 2 {
            return Err(Error::new(
                ErrorKind::Limit,
                "one frame of a window, with the rows that tie in its ORDER BY, does not fit in memory; \
                 use a smaller frame, order by more columns, or raise the memory limit",
            ));
        }
        Ok(())
    }

    /// Emits the results and checkpoints of the regions that have ended. Returns the running state before each of
    /// `positions`, which lie in the last region.
    fn evaluate(&mut self, positions: &[usize]) -> Result<Vec<Vec<u8>>> {
        let context = self.context;
        self.entries.iter().try_for_each(|(entry, weight)| self.decoder.push(entry, weight))?;
        let rows = self.decoder.finish()?.rows;
        let mut regions = std::mem::take(&mut self.ended);
        let mut slices: Vec<_> = regions.iter_mut().map(PendingRegion::slice).collect();
        if let Some(last) = slices.last_mut() {
            last.saved.extend(positions.iter().map(|position| (*position, Vec::new())));
        }

        let keys = self.sort_keys(&rows)?;
        let mut results = Vec::new();
        for call in &context.window.calls {
            let args = call.operands.evaluate(&rows)?;
            let filter = call.operands.filter.map(|column| rows.column(column).as_boolean());
            results.push(call.function.evaluate(&FrameInput { args: &args, filter, keys: &keys }, &mut slices)?);
        }

        let asked = slices.last_mut().map(|last| last.saved.split_off(last.saved.len() - positions.len()));
        let mut checkpoints = context.checkpoint_change.collector();
        slices.iter().flat_map(|slice| &slice.saved).try_for_each(|(_, entry)| checkpoints.push(entry, 1))?;
        self.emit(&rows, &slices, results)?;
        Ok(asked.into_iter().flatten().map(|(_, state)| state).collect())
    }

    fn sort_keys(&self, rows: &RecordBatch) -> Result<SortKeys> {
        let window = self.context.window;
        let peers = window.rows.order.iter().take(window.peer_columns.unwrap_or(0));
        let peers: Vec<_> = peers.map(|(column, _)| rows.column(*column).clone()).collect();
        let range_key = window.range_key.map(|(column, order)| (rows.column(column).clone(), order));
        Ok(SortKeys::new(rows.num_rows(), &peers, range_key)?)
    }

    /// Emits the wanted rows of `slices`, each followed by its `results`.
    fn emit(&self, rows: &RecordBatch, slices: &[Slice], results: Vec<ArrayRef>) -> Result<()> {
        let wanted = || slices.iter().flat_map(|slice| slice.wanted.clone());
        let count = slices.iter().map(|slice| slice.wanted.len()).sum();
        let mut columns = match wanted().next() {
            Some(first) if wanted().eq(first..first + count) => rows.slice(first, count).columns().to_vec(),
            _ => take_arrays(rows.columns(), &UInt32Array::from_iter_values(wanted().map(|row| row as u32)), None)?,
        };
        columns.extend(results);
        let all = RecordBatch::try_new(self.context.output.clone(), columns)?;
        (0..count).step_by(BATCH_ROWS).try_for_each(|start| {
            (self.context.sink)(ZBatch::uniform(all.slice(start, BATCH_ROWS.min(count - start)), self.weight))
        })
    }
}

impl PendingRegion {
    fn slice(&mut self) -> Slice<'_> {
        Slice {
            rows: self.rows.clone(),
            wanted: self.affected.clone().unwrap_or(self.rows.end..self.rows.end),
            state: self.state.as_deref(),
            saved: std::mem::take(&mut self.checkpoints),
        }
    }
}
