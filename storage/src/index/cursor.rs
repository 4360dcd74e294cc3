//! The merged, consolidated view of several runs.

use super::{
    Sorted,
    run_cursor::{Direction, RunCursor},
};
use crate::{Error, Result, row::head};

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

/// Reads an index and a change to it together, in order. Each entry comes once, unless both of its weights are zero.
///
/// ```text
/// cursor.seek(key)?;
/// while cursor.advance()? { /* cursor.entry() starts with key */ }
/// ```
///
/// Seeks may go anywhere, but are cheapest in ascending order: then no block is read twice.
pub struct Cursor {
    runs: Vec<RunCursor>,
    /// The first this many runs make up `before`.
    before_runs: usize,
    /// The runs that have entries left, each with the first bytes of its next one, as a heap with the least on top.
    heap: Vec<(u64, usize)>,
    range: KeyRange,
    /// Whether seeks read all that they pass.
    scans: bool,
    /// The last seek's target, or `None` before any.
    target: Option<Vec<u8>>,
    /// How much of the target an entry must start with.
    bound: usize,
    /// Whether `entry` was read since the last seek.
    moved: bool,
    entry: Vec<u8>,
    before: i64,
    change: i64,
}

impl Cursor {
    /// A cursor at the start of `before` and `change`. Nothing is read until it moves.
    pub fn new(before: &Sorted, change: &Sorted) -> Self {
        Self {
            runs: before.runs.iter().chain(&change.runs).cloned().map(RunCursor::new).collect(),
            before_runs: before.runs.len(),
            heap: Vec::new(),
            range: KeyRange::default(),
            scans: false,
            target: None,
            bound: 0,
            moved: false,
            entry: Vec::new(),
            before: 0,
            change: 0,
        }
    }

    /// The same cursor, blind to anything outside `range`.
    pub fn within(self, range: KeyRange) -> Self {
        Self { range, ..self }
    }

    /// The same cursor, reading its runs from start to end in place of descending to each key.
    pub fn scanning(self, scans: bool) -> Self {
        Self { scans, ..self }
    }

    /// Makes [`advance`](Self::advance) give the entries that start with `prefix`.
    pub fn seek(&mut self, prefix: &[u8]) -> Result<()> {
        self.seek_from(prefix, prefix.len())
    }

    /// Makes [`advance`](Self::advance) give the entries from `from` on that share its first `prefix_len` bytes.
    pub fn seek_from(&mut self, from: &[u8], prefix_len: usize) -> Result<()> {
        if self.scans && self.target.is_none() && !from.is_empty() {
            self.seek(&[])?;
        }
        let direction = match &self.target {
            Some(last) if **last == *from => Direction::Again,
            Some(last) if **last < *from && !(self.moved && *self.entry >= *from) => Direction::Forward,
            _ => Direction::Anywhere,
        };
        self.bound = prefix_len;
        if direction == Direction::Again && !self.moved {
            return Ok(());
        }
        self.moved = false;
        let target = self.target.get_or_insert_default();
        target.clear();
        target.extend_from_slice(from);
        self.heap.clear();
        for (index, run) in self.runs.iter_mut().enumerate() {
            if self.scans && direction == Direction::Forward {
                run.walk_towards(from)?;
            }
            run.seek(from.max(&self.range.start), direction)?;
            if run.is_valid() {
                self.heap.push((head(run.entry()), index));
            }
        }
        (0..self.heap.len() / 2).rev().for_each(|slot| self.sift_down(slot));
        Ok(())
    }

    /// Moves to the next key, as `key_of` cuts it from an entry, and leaves it in `key`. Start with `None`; `None`
    /// afterwards means that there are no more. The key's entries may all cancel.
    pub fn next_key(&mut self, key: &mut Option<Vec<u8>>, key_of: impl Fn(&[u8]) -> &[u8]) -> Result<()> {
        if self.target.is_none() || key.is_none() {
            self.seek(&[])?;
        }
        if let Some(done) = key {
            // Usually the caller has read the key's entries, and the runs already stand just past them.
            let just_past = self.target.as_deref().is_some_and(|target| target <= done.as_slice())
                && (!self.moved || self.entry.starts_with(done))
                && self.top().is_none_or(|top| top > done.as_slice() && !top.starts_with(done));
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
            Some(top) => key_of(top).clone_into(key.get_or_insert_default()),
            None => *key = None,
        }
        Ok(())
    }

    /// Moves to the next entry, or returns false if the last seek has no more.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.target.is_none() {
            self.seek(&[])?;
        }
        loop {
            let prefix = self.target.as_deref().map_or(&[][..], |target| &target[..self.bound]);
            if !self.top().is_some_and(|top| prefix.is_empty() || top.starts_with(prefix)) {
                return Ok(false);
            }
            let (first_bytes, mut index) = self.heap[0];
            self.entry.clear();
            self.entry.extend_from_slice(self.runs[index].entry());
            (self.before, self.change, self.moved) = (0, 0, true);
            loop {
                self.take_top(index)?;
                match self.heap.first() {
                    Some(&(bytes, next)) if bytes == first_bytes && self.runs[next].entry() == self.entry => {
                        index = next
                    }
                    _ => break,
                }
            }
            if self.before != 0 || self.change != 0 {
                return Ok(true);
            }
        }
    }

    /// The current entry.
    #[inline]
    pub fn entry(&self) -> &[u8] {
        &self.entry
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

    /// Its weight in both.
    #[inline]
    pub fn after(&self) -> i64 {
        self.before.saturating_add(self.change)
    }

    #[inline]
    fn top(&self) -> Option<&[u8]> {
        let top = self.runs[self.heap.first()?.1].entry();
        self.range.end.as_deref().is_none_or(|end| top < end).then_some(top)
    }

    #[inline]
    fn take_top(&mut self, index: usize) -> Result<()> {
        let run = &mut self.runs[index];
        let lane = if index < self.before_runs { &mut self.before } else { &mut self.change };
        *lane = lane.checked_add(run.weight()).ok_or_else(too_many_copies)?;
        run.advance()?;
        if run.is_valid() {
            self.heap[0].0 = head(run.entry());
        } else {
            self.heap.swap_remove(0);
        }
        self.sift_down(0);
        Ok(())
    }

    #[inline]
    fn sift_down(&mut self, mut slot: usize) {
        let (heap, runs) = (&mut self.heap, &self.runs);
        let less = |a: (u64, usize), b: (u64, usize)| {
            if a.0 == b.0 { runs[a.1].entry() < runs[b.1].entry() } else { a.0 < b.0 }
        };
        while 2 * slot + 1 < heap.len() {
            let left = 2 * slot + 1;
            let least = left + usize::from(left + 1 < heap.len() && less(heap[left + 1], heap[left]));
            if !less(heap[least], heap[slot]) {
                break;
            }
            heap.swap(slot, least);
            slot = least;
        }
    }
}

/// The error for a weight that no longer fits.
#[cold]
pub fn too_many_copies() -> Error {
    Error::Limit("a row has more than 2^63 copies; check the join keys and weights".into())
}
