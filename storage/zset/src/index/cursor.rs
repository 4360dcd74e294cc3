//! Reads several sorted runs as one, and adds up the weights of equal entries.

use std::cmp::Ordering;

use super::{
    ZSet,
    heap::{Heap, HeapKey},
    padded::{Padded, Span},
    run_cursor::{Direction, RunCursor},
};
use crate::{Error, Result, row::Decoder};

/// After this many entries in a row from one run, a cursor expects more of them. Looking for them takes a few searches.
const MIN_STREAK: u8 = 3;

/// The entries from `start` up to, but not including, `end`. The default holds all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KeyRange {
    /// The lowest entry.
    pub start: Vec<u8>,
    /// The first entry past the range, if it has an end.
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    /// The ranges into which `cuts` divide all entries.
    pub fn between(mut cuts: Vec<Vec<u8>>) -> Vec<Self> {
        cuts.retain(|cut| !cut.is_empty());
        cuts.sort_unstable();
        cuts.dedup();
        let starts = [Vec::new()].into_iter().chain(cuts.clone());
        starts.zip(cuts.into_iter().map(Some).chain([None])).map(|(start, end)| Self { start, end }).collect()
    }
}

/// Reads an index and a change to it together, in order. Each entry is returned once, unless both of its weights are
/// zero.
///
/// ```text
/// cursor.seek(key)?;
/// while cursor.advance()? { /* cursor.entry() starts with key */ }
/// ```
///
/// Seeks may go anywhere, but are cheapest in ascending order: then no block is read twice.
pub struct Cursor {
    runs: Vec<RunCursor>,
    /// How many of `runs`, from the start, belong to `before`.
    before_runs: usize,
    /// It stays empty if there is only one run.
    heap: Heap,
    /// The range that the cursor is limited to. `end_heap_key` is the heap key of `end`.
    start: Padded,
    end: Padded,
    end_heap_key: HeapKey,
    /// Whether a seek reads all entries up to its target, instead of descending the tree.
    scans: bool,
    /// The last seek's target, or `None` before any.
    target: Option<Padded>,
    /// Takes the next target, so that it can be compared with the last.
    next_target: Padded,
    /// How many leading bytes of the target an entry must share.
    prefix_len: usize,
    has_filters: bool,
    /// Whether the last seek may have skipped runs.
    is_filtered: bool,
    /// Whether `entry` was read since the last seek.
    moved: bool,
    entry: Padded,
    before: i64,
    change: i64,
    /// How many entries in a row, since the last seek and modulo 256, came from the run `streak_run` and from no other.
    streak: u8,
    streak_run: usize,
}

impl Cursor {
    /// A cursor at the start of `before` and `change`. Nothing is read until it moves.
    pub fn new(before: &ZSet, change: &ZSet) -> Self {
        Self {
            runs: before.runs.iter().chain(&change.runs).cloned().map(RunCursor::new).collect(),
            before_runs: before.runs.len(),
            heap: Heap::default(),
            start: Padded::default(),
            end: Padded::default(),
            end_heap_key: HeapKey::END,
            scans: false,
            target: None,
            next_target: Padded::default(),
            prefix_len: 0,
            has_filters: before.runs.iter().chain(&change.runs).any(|run| run.tree.filters.is_some()),
            is_filtered: false,
            moved: false,
            entry: Padded::default(),
            before: 0,
            change: 0,
            streak: 0,
            streak_run: 0,
        }
    }

    /// Limits the cursor to the entries in `range`.
    pub fn within(mut self, range: KeyRange) -> Self {
        self.start.splice_exact(0, &range.start);
        self.end.splice_exact(0, range.end.as_deref().unwrap_or_default());
        Self { end_heap_key: range.end.map_or(HeapKey::END, |_| HeapKey::of(self.end.span(), 0)), ..self }
    }

    /// Sets whether the cursor reads its runs from start to end, instead of descending the tree to each key.
    pub fn scanning(self, scans: bool) -> Self {
        Self { scans, ..self }
    }

    /// Makes [`advance`](Self::advance) visit the entries that start with `prefix`.
    pub fn seek(&mut self, prefix: &[u8]) -> Result<()> {
        self.seek_from(prefix, prefix.len())
    }

    /// As [`seek`](Self::seek), but it skips the runs whose filters rule `key` out. So `key` must be a whole key, as the
    /// index was written with.
    pub fn seek_key(&mut self, key: &[u8]) -> Result<()> {
        self.seek_runs(key, key.len(), self.has_filters && !self.scans)
    }

    /// Makes [`advance`](Self::advance) visit the entries from `from` on that share its first `prefix_len` bytes.
    pub fn seek_from(&mut self, from: &[u8], prefix_len: usize) -> Result<()> {
        self.seek_runs(from, prefix_len, false)
    }

    fn seek_runs(&mut self, from: &[u8], prefix_len: usize, is_filtered: bool) -> Result<()> {
        if self.scans && self.target.is_none() && !from.is_empty() {
            self.seek(&[])?;
        }
        self.next_target.splice_exact(0, from);
        let next = self.next_target.span();
        let direction = match self.target.as_ref().map(|last| last.span().compare(next)) {
            Some(Ordering::Equal) => Direction::Again,
            Some(Ordering::Less) if !self.moved || self.entry.span().compare(next).is_lt() => Direction::Forward,
            _ => Direction::Anywhere,
        };
        self.prefix_len = prefix_len;
        if direction == Direction::Again && !self.moved && (is_filtered || !self.is_filtered) {
            return Ok(());
        }
        self.is_filtered = is_filtered;
        self.moved = false;
        self.streak = 0;
        let target = self.target.get_or_insert_default();
        std::mem::swap(target, &mut self.next_target);
        let (key, start) = (target.span(), self.start.span());
        let target = if key.compare(start).is_lt() { start } else { key };
        for run in &mut self.runs {
            if self.scans && direction == Direction::Forward {
                run.walk_towards(target)?;
            }
            if !(is_filtered && run.try_skip(key, direction)?) {
                run.seek(target, direction)?;
            }
        }
        if self.runs.len() > 1 {
            self.heap.rebuild(&self.runs);
        }
        Ok(())
    }

    /// Moves to the next key, as `key_of` extracts it from an entry, and stores it in `key`. Start with `None`; `None`
    /// afterwards means that there are no more. The key's entries may all cancel.
    pub fn next_key(&mut self, key: &mut Option<Vec<u8>>, key_of: impl Fn(&[u8]) -> &[u8]) -> Result<()> {
        if self.target.is_none() || key.is_none() {
            self.seek(&[])?;
        }
        if let Some(done) = key {
            // Usually the caller has read the key's entries, and the runs are already positioned just past them.
            let just_past = !self.is_filtered
                && self.target.as_deref().is_some_and(|target| target <= done.as_slice())
                && (!self.moved || self.entry.starts_with(done))
                && self.top().map(Span::bytes).is_none_or(|top| top > done.as_slice() && !top.starts_with(done));
            if !just_past {
                while done.pop_if(|last| *last == u8::MAX).is_some() {}
                let Some(last) = done.last_mut() else {
                    *key = None;
                    return Ok(());
                };
                *last += 1;
                self.seek_from(done, 0)?;
            }
        }
        match self.top() {
            Some(top) => key_of(top.bytes()).clone_into(key.get_or_insert_default()),
            None => *key = None,
        }
        Ok(())
    }

    /// Whether it is known to have no entry left, whatever the last seek's prefix. If `is_trailing` is true for the next
    /// entry, that and all later ones do not count.
    pub fn is_exhausted(&self, is_trailing: impl Fn(&[u8]) -> bool) -> bool {
        // A run that sat out the last seek may have any later entry.
        self.target.is_some() && !self.is_filtered && self.top().map(Span::bytes).is_none_or(is_trailing)
    }

    /// Moves to the next entry, or returns false if the last seek has no more.
    pub fn advance(&mut self) -> Result<bool> {
        let Some(target) = &self.target else { return self.seek(&[]).and_then(|()| self.advance()) };
        if self.runs.len() == 1 {
            let run = &self.runs[0];
            if !self.is_at_entry(run) || self.prefix_len > 0 && run.entry().shared_len(target.span()) < self.prefix_len
            {
                return Ok(false);
            }
            self.entry.splice(0, run.entry());
            (self.before, self.change) = if self.before_runs == 1 { (run.weight(), 0) } else { (0, run.weight()) };
            self.moved = true;
            self.streak = self.streak.wrapping_add(1);
            return self.runs[0].advance().map(|()| true);
        }
        loop {
            let heap_key = self.heap.top();
            if !self.is_in_range(heap_key) {
                return Ok(false);
            }
            let top = self.runs[heap_key.run()].entry();
            if self.prefix_len > 0 && top.shared_len(target.span()) < self.prefix_len {
                return Ok(false);
            }
            self.entry.splice(0, top);
            self.before = 0;
            self.change = 0;
            self.moved = true;
            let mut number = heap_key.run();
            self.streak = if number == self.streak_run { self.streak.wrapping_add(1) } else { 1 };
            self.streak_run = number;
            loop {
                let run = &mut self.runs[number];
                let lane = if number < self.before_runs { &mut self.before } else { &mut self.change };
                *lane = lane.checked_add(run.weight()).ok_or_else(too_many_copies)?;
                run.advance()?;
                self.heap.replace_top(number, &self.runs);
                let next = self.heap.top();
                number = next.run();
                if !next.ties(heap_key)
                    || heap_key.is_long() && self.runs[number].entry().compare(self.entry.span()).is_ne()
                {
                    break;
                }
                self.streak = 0;
            }
            if self.before != 0 || self.change != 0 {
                return Ok(true);
            }
        }
    }

    /// If the next entries are in one packed leaf, and no other run has an entry among them, passes up to `max_rows` of them
    /// to `decoder` as whole columns. That is much quicker than one at a time. Returns their weights, unless there are none.
    ///
    /// Call it only after [`advance`](Self::advance) has returned true. The entries come from the same run as the current
    /// one, so their weights are in the index if [`before`](Self::before) is not zero, and otherwise in the change.
    #[inline]
    pub fn decode_stretch(
        &mut self,
        decoder: &mut Decoder,
        max_rows: impl FnOnce() -> usize,
    ) -> Result<Option<Vec<i64>>> {
        if self.streak == MIN_STREAK { self.decode_streak(decoder, max_rows()) } else { Ok(None) }
    }

    #[inline(never)]
    fn decode_streak(&mut self, decoder: &mut Decoder, max_rows: usize) -> Result<Option<Vec<i64>>> {
        let number = self.streak_run;
        let has_prefix = |top: Span| top.shared_len(self.entry.span()) >= self.prefix_len;
        if !self.top().is_some_and(has_prefix) || self.runs.len() > 1 && self.heap.top().run() != number {
            return Ok(None);
        }
        let others = self.heap.runners_up().map(|run| self.runs[run].entry());
        let rows = self.runs[number].stretch(self.prefix_len, others.chain(self.has_end().then(|| self.end.span())));
        let rows = rows.start..rows.start + rows.len().min(max_rows);
        let weights = self.runs[number].decode(rows, decoder, &mut self.entry)?;
        if self.runs.len() > 1 {
            self.heap.replace_top(number, &self.runs);
        }
        // After a success it tries again at once. Otherwise it waits until the count wraps around, or another run comes.
        self.streak -= u8::from(!weights.is_empty());
        Ok(Some(weights).filter(|weights| !weights.is_empty()))
    }

    /// The current entry.
    #[inline]
    pub fn entry(&self) -> &[u8] {
        &self.entry
    }

    #[inline]
    pub(super) fn span(&self) -> Span<'_> {
        self.entry.span()
    }

    /// Its weight in the index.
    #[inline]
    pub fn before(&self) -> i64 {
        self.before
    }

    /// Its weight in the change.
    #[inline]
    pub fn change(&self) -> i64 {
        self.change
    }

    /// Its weight after the change.
    #[inline]
    pub fn after(&self) -> i64 {
        self.before.saturating_add(self.change)
    }

    /// The entry that comes next, whatever the last seek's prefix.
    fn top(&self) -> Option<Span<'_>> {
        if let [only] = &self.runs[..] {
            return self.is_at_entry(only).then(|| only.entry());
        }
        let heap_key = self.heap.top();
        self.is_in_range(heap_key).then(|| self.runs[heap_key.run()].entry())
    }

    /// Whether `run` is at an entry within the cursor's range.
    #[inline(always)]
    fn is_at_entry(&self, run: &RunCursor) -> bool {
        run.is_valid() && !run.is_skipped() && (!self.has_end() || run.entry().compare(self.end.span()).is_lt())
    }

    #[inline(always)]
    fn has_end(&self) -> bool {
        self.end_heap_key != HeapKey::END
    }

    #[inline(always)]
    fn is_in_range(&self, heap_key: HeapKey) -> bool {
        if !heap_key.ties(self.end_heap_key) {
            return heap_key < self.end_heap_key;
        }
        heap_key.is_long() && self.runs[heap_key.run()].entry().compare(self.end.span()).is_lt()
    }
}

/// The error for a weight that no longer fits.
#[cold]
pub fn too_many_copies() -> Error {
    Error::Limit("a row has more than 2^63 copies; check the join keys and weights".into())
}
