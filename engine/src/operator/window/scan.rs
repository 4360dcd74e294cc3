//! Finds the regions of rows that a change affects, and reads each once.

use ripple_planner::circuit::Reach;
use ripple_storage::index::{BackCursor, Collector, Cursor, KeyRange, ZSet};

use super::{WindowContext, gap::ReachTest, version::Evaluator};
use crate::{Error, Result};

/// After a change, the old and the new state are first compared this many rows later. Each comparison evaluates a
/// batch, so the distance doubles while they differ, up to `MAX_COMPARE_ROWS`.
const MIN_COMPARE_ROWS: u64 = 32;
const MAX_COMPARE_ROWS: u64 = 8192;

/// Where a region starts.
struct RegionStart {
    /// The first entry to read, or the key of the checkpoint to read from.
    from: Vec<u8>,
    /// The first entry whose result may change.
    first_affected: Vec<u8>,
    /// The state in that checkpoint. `None` stands for the state of no rows.
    state: Option<Vec<u8>>,
}

/// The parts of a region, in the order in which they come. A changed row sets the phase to `Changed` again.
enum Phase<'a> {
    /// The rows that are read only for the frames of later ones.
    FrontMargin,
    /// The affected rows before a change.
    Approach,
    /// Changed rows, and those after them for which the running state differs.
    Changed,
    /// The rows whose frames can hold a changed row.
    Affected(ReachTest<'a>),
    /// The rows that are read only for the frames of earlier ones.
    BackMargin(ReachTest<'a>),
}

/// One thread's work: the changes in one range of keys.
pub struct Scan<'a> {
    context: &'a WindowContext<'a>,
    range: KeyRange,
    changes: Cursor,
    rows: Cursor,
    rows_backwards: BackCursor,
    checkpoints: Cursor,
    checkpoints_backwards: BackCursor,
    removed_checkpoints: Collector<'a>,
    /// Evaluates the rows from before the change, to retract their results.
    old: Evaluator<'a>,
    /// Evaluates the rows from after the change.
    new: Evaluator<'a>,
    /// The last entry that was passed to the two evaluators.
    previous: Vec<u8>,
}

impl<'a> Scan<'a> {
    pub fn new(context: &'a WindowContext<'a>, range: KeyRange) -> Self {
        let rows = &context.rows;
        Self {
            context,
            changes: rows.change.cursor().within(range.clone()),
            range,
            rows: Cursor::new(&rows.before, &rows.change),
            rows_backwards: BackCursor::new(&rows.before, &rows.change),
            checkpoints: context.checkpoints.cursor(),
            checkpoints_backwards: BackCursor::new(&ZSet::default(), &context.checkpoints),
            removed_checkpoints: context.checkpoint_change.collector(),
            old: Evaluator::new(context, -1),
            new: Evaluator::new(context, 1),
            previous: Vec::new(),
        }
    }

    /// Emits the change to the results, and records the change to the checkpoints.
    pub fn run(mut self) -> Result<()> {
        let mut next = self.changes.advance()?.then(|| self.start_for_change(true)).transpose()?;
        while let Some(start) = next {
            self.old.begin(start.state.clone());
            self.new.begin(start.state.clone());
            next = self.read_region(&start)?;
            self.old.end()?;
            self.new.end()?;
            self.remove_checkpoints_since(&start)?;
        }
        self.old.finish()?;
        self.new.finish()
    }

    /// Reads one region into the two evaluators, and returns the start of the next.
    fn read_region(&mut self, start: &RegionStart) -> Result<Option<RegionStart>> {
        let context = self.context;
        let window = context.window;
        self.rows.seek_from(&start.from, context.partition_key(&start.first_affected).len())?;
        let mut phase = Phase::FrontMargin;
        let mut rows_since_checkpoint = 0;
        let mut rows_since_compared = 0;
        let mut compare_after = MIN_COMPARE_ROWS;
        while self.rows.advance()? {
            if self.rows.before() < 0 || self.rows.after() < 0 {
                return Err(Error::state_lost("a row was removed that an index lacks"));
            }
            let copies = self.rows.after();
            let entry = self.rows.entry();
            if matches!(phase, Phase::FrontMargin) && *entry >= *start.first_affected {
                phase = Phase::Approach;
            }
            let is_own_change = self.rows.change() != 0 && self.range.end.as_deref().is_none_or(|end| entry < end);
            if is_own_change && !matches!(phase, Phase::FrontMargin) {
                phase = Phase::Changed;
                rows_since_compared = 0;
            } else if matches!(phase, Phase::Changed) {
                rows_since_compared += 1;
                let mut states_agree = window.checkpoint_rows.is_none();
                if !states_agree && rows_since_compared >= compare_after && self.starts_group() {
                    states_agree = self.old.state_before(entry)? == self.new.state_before(entry)?;
                    compare_after = (2 * compare_after).min(MAX_COMPARE_ROWS);
                    rows_since_compared = 0;
                }
                if states_agree {
                    // In a build, the rows that follow belong to another thread.
                    let reach = if context.is_build() { Reach::default() } else { window.back };
                    phase = Phase::Affected(ReachTest::new(context, reach, &self.previous));
                }
            }
            if let Phase::Affected(gap) = &mut phase
                && !gap.reaches(entry, copies)
            {
                phase = Phase::BackMargin(ReachTest::new(context, window.ahead, &self.previous));
            }
            if let Phase::BackMargin(gap) = &mut phase
                && !gap.reaches(entry, copies)
            {
                match self.next_start()? {
                    // The two regions overlap, so they become one.
                    Some(next) if next.from <= self.previous => phase = Phase::Approach,
                    next => return Ok(next),
                }
            }
            let is_affected = !matches!(phase, Phase::FrontMargin | Phase::BackMargin(_));
            let entry = self.rows.entry();
            if window.checkpoint_rows.is_some_and(|rows| rows_since_checkpoint >= rows)
                && copies > 0
                && self.starts_group()
            {
                self.new.add_checkpoint(context.checkpoint_key(entry));
                rows_since_checkpoint = 0;
            }
            self.old.push(entry, self.rows.before(), is_affected)?;
            self.new.push(entry, copies, is_affected)?;
            rows_since_checkpoint = rows_since_checkpoint.saturating_add(copies.unsigned_abs());
            entry.clone_into(&mut self.previous);
        }
        self.next_start()
    }

    /// Whether the current row is the first of its peers.
    fn starts_group(&self) -> bool {
        !self.previous.starts_with(self.context.checkpoint_key(self.rows.entry()))
    }

    /// The start of the region for the first change that has not been read.
    fn next_start(&mut self) -> Result<Option<RegionStart>> {
        self.previous.push(0);
        self.changes.seek_from(&self.previous, 0)?;
        self.previous.pop();
        self.changes.advance()?.then(|| self.start_for_change(false)).transpose()
    }

    /// The start of the region for the change at the cursor. `is_first` says that it is the first in this range.
    fn start_for_change(&mut self, is_first: bool) -> Result<RegionStart> {
        let context = self.context;
        let change = self.changes.entry().to_vec();
        if context.is_build() {
            // Only the first region of a range can start inside a partition.
            let from = if is_first { self.earliest_within(context.window.back, &change)? } else { change.clone() };
            return Ok(RegionStart { from, first_affected: change, state: None });
        }
        let first_affected = self.earliest_within(context.window.ahead, &change)?;
        let from = self.earliest_within(context.window.back, &first_affected)?;
        if context.window.checkpoint_rows.is_none() {
            return Ok(RegionStart { from, first_affected, state: None });
        }
        let partition = context.partition_key(&change);
        self.checkpoints_backwards.seek_before(context.checkpoint_key(&from), partition.len())?;
        if !self.checkpoints_backwards.step_back()? {
            return Ok(RegionStart { from: partition.to_vec(), first_affected, state: None });
        }
        let checkpoint = self.checkpoints_backwards.entry();
        let (key, state) = checkpoint.split_at(context.checkpoint_key(checkpoint).len());
        Ok(RegionStart { from: key.to_vec(), first_affected, state: Some(state.to_vec()) })
    }

    /// The earliest entry within `reach` of `origin`. The search ends early at an entry that has been read already.
    fn earliest_within(&mut self, reach: Reach, origin: &[u8]) -> Result<Vec<u8>> {
        let mut earliest = origin.to_vec();
        if reach == Reach::default() {
            return Ok(earliest);
        }
        let mut gap = ReachTest::new(self.context, reach, origin);
        let rows = &mut self.rows_backwards;
        rows.seek_before(origin, self.context.partition_key(origin).len())?;
        while earliest > self.previous && rows.step_back()? && gap.reaches(rows.entry(), rows.after()) {
            rows.entry().clone_into(&mut earliest);
        }
        Ok(earliest)
    }

    /// Removes the stored checkpoints inside the region that has just been read. Reading the region has added new ones.
    fn remove_checkpoints_since(&mut self, start: &RegionStart) -> Result<()> {
        if self.context.checkpoints.is_empty() {
            return Ok(());
        }
        self.checkpoints.seek_from(&start.from, self.context.partition_key(&start.first_affected).len())?;
        while self.checkpoints.advance()? {
            let key = self.context.checkpoint_key(self.checkpoints.entry());
            if *key > *self.previous {
                break;
            }
            if start.state.is_none() || *key != *start.from {
                self.removed_checkpoints.push(self.checkpoints.entry(), -1)?;
            }
        }
        Ok(())
    }
}
