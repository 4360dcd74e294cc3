//! A cursor over one sorted run.
//!
//! Even if the blocks are corrupt, a seek ends at or above its target and each entry is greater than the previous one,
//! or else the run is reported as damaged. Every loop over a cursor relies on this to terminate.

use std::{ops::Range, sync::Arc};

use super::{
    block::{self, BlockRef, Branch},
    filter::FilterReader,
    packed::{Column, PackedLeaf, ReadAhead},
    padded::{Padded, Span},
    run::SortedRun,
};
use crate::{Result, row::Decoder};

/// Reads one sorted run in ascending order. It keeps the current leaf and the branches above it in memory.
pub struct RunCursor {
    run: Arc<SortedRun>,
    /// The branches from the root down to the leaf, each with the child taken.
    path: Vec<(BlockRef, Branch, usize)>,
    /// The location of `leaf`, which is the body of the current leaf.
    leaf_at: Option<BlockRef>,
    leaf: Padded,
    /// The fence of the next leaf. It is empty if there is none.
    next_fence: Padded,
    /// Where the current leaf's columns are, if it is packed.
    packed: Option<PackedLeaf>,
    /// An entry of a packed leaf that is being looked at.
    candidate: Padded,
    ahead: ReadAhead,
    /// The current entry.
    at: Position,
    /// Where the last seek landed. Operators often read one key twice, and this saves them the search.
    mark: Position,
    /// The leaf that `mark` is in.
    mark_leaf: Option<BlockRef>,
    filters: FilterReader,
    /// If it sat out the last seek, the direction that its next seek has at best.
    skipped: Option<Direction>,
}

/// An entry and its position in a leaf.
#[derive(Default)]
struct Position {
    /// The offset of the entry after this one, or its number if the leaf is packed.
    next: usize,
    entry: Padded,
    weight: i64,
    /// False before the first seek and after the last entry.
    valid: bool,
}

impl Position {
    fn copy_from(&mut self, other: &Self) {
        self.entry.splice(0, other.entry.span());
        self.next = other.next;
        self.weight = other.weight;
        self.valid = other.valid;
    }
}

/// Where a seek's target is, relative to the cursor's position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// The target is greater than every entry that the cursor has passed.
    Forward,
    /// The same target as last time.
    Again,
    /// The target may be anywhere, so the seek starts from the root.
    Anywhere,
}

impl RunCursor {
    pub fn new(run: Arc<SortedRun>) -> Self {
        let (path, leaf, next_fence, candidate, ahead, at, mark, filters) = Default::default();
        Self {
            run,
            path,
            leaf_at: None,
            leaf,
            next_fence,
            packed: None,
            candidate,
            ahead,
            at,
            mark,
            mark_leaf: None,
            filters,
            skipped: None,
        }
    }

    /// Sits out a seek for `key` if the run's filters rule that key out, and says whether it did.
    #[inline]
    pub fn try_skip(&mut self, key: Span, direction: Direction) -> Result<bool> {
        let is_behind = direction == Direction::Forward && self.skipped != Some(Direction::Anywhere);
        // Moving on in the leaf that it holds is quicker than asking a filter.
        let is_near = || is_behind && (!self.at.valid || self.leaf_reaches(key));
        if self.run.tree.filters.is_none() || is_near() || !self.filters.rules_out(&self.run, key.bytes())? {
            return Ok(false);
        }
        self.skipped = Some(if is_behind { Direction::Forward } else { Direction::Anywhere });
        Ok(true)
    }

    /// Whether it sat out the last seek, so that its entry means nothing.
    #[inline]
    pub fn is_skipped(&self) -> bool {
        self.skipped.is_some()
    }

    /// Whether the cursor is on an entry.
    #[inline]
    pub fn is_valid(&self) -> bool {
        self.at.valid
    }

    #[inline]
    pub fn entry(&self) -> Span<'_> {
        self.at.entry.span()
    }

    #[inline]
    pub fn weight(&self) -> i64 {
        self.at.weight
    }

    /// Moves to the first entry that is at least `target`.
    pub fn seek(&mut self, target: Span, direction: Direction) -> Result<()> {
        let direction = match self.skipped.take() {
            Some(after_skip) if direction != Direction::Anywhere => after_skip,
            _ => direction,
        };
        match direction {
            Direction::Again if self.mark_leaf == self.leaf_at => {
                self.at.copy_from(&self.mark);
                return Ok(());
            }
            Direction::Forward if !self.at.valid || self.entry().compare(target).is_ge() => {}
            Direction::Forward if self.leaf_reaches(target) => self.move_to(target)?,
            _ => {
                self.descend(0, |branch| branch.find(target.bytes()))?;
                if self.entry().compare(target).is_lt() {
                    self.move_to(target)?;
                }
            }
        }
        self.mark.copy_from(&self.at);
        self.mark_leaf = self.leaf_at;
        Ok(())
    }

    /// Reads every leaf on the way to the one that holds `target`.
    pub fn walk_towards(&mut self, target: Span) -> Result<()> {
        while self.at.valid && !self.leaf_reaches(target) {
            self.next_leaf()?;
        }
        Ok(())
    }

    /// Moves to the next entry.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<()> {
        if self.packed.is_some() {
            return self.advance_packed();
        } else if self.at.next >= self.leaf.len() {
            return self.next_leaf();
        }
        let entry = self.at.entry.span();
        match block::read_entry(self.leaf.span(), &mut self.at.next) {
            Some(next) if next.shared <= entry.len() && next.suffix.order_at(0) > entry.order_at(next.shared) => {
                self.at.entry.splice(next.shared, next.suffix);
                self.at.weight = next.weight;
                Ok(())
            }
            _ => Err(self.run.damaged()),
        }
    }

    #[inline(never)]
    fn advance_packed(&mut self) -> Result<()> {
        let Some(packed) = self.packed.as_ref().filter(|packed| self.at.next < packed.len()) else {
            return self.next_leaf();
        };
        let entry = self.ahead.entry(packed, self.leaf.span(), self.at.next);
        if self.at.entry.span().compare(entry).is_ge() {
            return Err(self.run.damaged());
        }
        self.at.entry.splice(0, entry);
        self.at.weight = packed.weights.get(self.leaf.span(), self.at.next);
        self.at.next += 1;
        Ok(())
    }

    /// The rows of a packed leaf, from the current one on, that share its first `prefix_len` bytes and are below all
    /// `limits`. It may leave out some at the end, and is empty for a plain leaf.
    pub fn stretch<'a>(&self, prefix_len: usize, limits: impl Iterator<Item = Span<'a>>) -> Range<usize> {
        let Some(packed) = self.packed.as_ref().filter(|_| self.at.valid) else { return 0..0 };
        let (body, start) = (self.leaf.span(), self.at.next - 1);
        let end = packed.end_of_prefix(body, start..packed.len(), prefix_len);
        start..limits.fold(end, |end, limit| end.min(packed.skip_below(body, start, limit)))
    }

    /// Passes `rows`, which are the start of a [`stretch`](Self::stretch), to `decoder` and moves past them. Returns their
    /// weights, and puts their last entry in `last`. It does nothing if the decoder cannot take them as integers.
    pub fn decode(&mut self, rows: Range<usize>, decoder: &mut Decoder, last: &mut Padded) -> Result<Vec<i64>> {
        let fits = |packed: &&PackedLeaf| !rows.is_empty() && decoder.takes_integers(packed.fields.len());
        let Some(packed) = self.packed.as_ref().filter(fits) else { return Ok(Vec::new()) };
        let body = self.leaf.span();
        let values = |column: &'_ Column| Vec::from_iter(rows.clone().map(|row| column.get(body, row)));
        let weights = values(&packed.weights);
        decoder.push_integers(packed.fields.iter().map(values), &weights)?;
        packed.read(body, rows.end - 1, last);
        if self.entry().compare(last.span()).is_gt() {
            return Err(self.run.damaged());
        }
        self.at.entry.splice(0, last.span());
        self.at.next = rows.end;
        self.advance().map(|()| weights)
    }

    /// Moves on from an entry below `target` to the first that is not. That is in this leaf, or starts the next.
    fn move_to(&mut self, target: Span) -> Result<()> {
        let is_found = if self.packed.is_some() { self.search_packed(target) } else { self.scan_plain(target)? };
        if is_found {
            return Ok(());
        }
        // The next leaf's fence is above the target, so its first entry is the answer.
        self.next_leaf()?;
        if self.at.valid && self.entry().compare(target).is_lt() { Err(self.run.damaged()) } else { Ok(()) }
    }

    /// The part of [`move_to`](Self::move_to) in a packed leaf. Returns whether the leaf has such an entry.
    fn search_packed(&mut self, target: Span) -> bool {
        let Some(packed) = &self.packed else { return false };
        let (mut low, mut high) = (packed.skip_below(self.leaf.span(), self.at.next, target), packed.len());
        // The first entry that was not skipped is nearly always the one, so it is tried first.
        let mut row = low;
        while low < high {
            let weight = packed.read(self.leaf.span(), row, &mut self.candidate);
            if self.candidate.span().compare(target).is_lt() {
                low = row + 1;
            } else {
                std::mem::swap(&mut self.at.entry, &mut self.candidate);
                (high, self.at.weight) = (row, weight);
            }
            row = low.midpoint(high);
        }
        self.at.next = packed.len().min(high + 1);
        high < packed.len()
    }

    /// The same in a plain leaf, without building the entries that it passes.
    ///
    /// The current entry agrees with `target` on `matched` bytes and is then lower. A following entry that shares more
    /// than that with it is lower too; any other starts with bytes of `target`, so only its suffix needs comparing.
    fn scan_plain(&mut self, target: Span) -> Result<bool> {
        let leaf = self.leaf.span();
        let mut next = self.at.next;
        let mut matched = self.entry().shared_len(target);
        while next < leaf.len() {
            let stored = block::read_entry(leaf, &mut next).ok_or_else(|| self.run.damaged())?;
            if stored.shared > matched {
                continue;
            }
            let wanted = target.after(stored.shared);
            let common = stored.suffix.shared_len(wanted);
            if stored.suffix.order_at(common) >= wanted.order_at(common) {
                self.at.entry.splice(0, target);
                self.at.entry.splice(stored.shared, stored.suffix);
                self.at.next = next;
                self.at.weight = stored.weight;
                return Ok(true);
            }
            matched = stored.shared + common;
        }
        self.at.next = next;
        Ok(false)
    }

    /// The deepest level of the path that has a later child.
    fn fork(&self) -> Option<usize> {
        self.path.iter().rposition(|(_, branch, child)| child + 1 < branch.len())
    }

    /// Whether `target` is below the fence of the next leaf, or there is no next leaf.
    #[inline]
    fn leaf_reaches(&self, target: Span) -> bool {
        self.next_fence.is_empty() || target.compare(self.next_fence.span()).is_lt()
    }

    /// Moves to the first entry of the next leaf, or to the end.
    #[inline(never)]
    fn next_leaf(&mut self) -> Result<()> {
        let Some(level) = self.fork() else {
            self.at.valid = false;
            return Ok(());
        };
        let last = self.at.entry.to_vec();
        self.path[level].2 += 1;
        self.descend(level + 1, |_| 0)?;
        if *self.at.entry > *last { Ok(()) } else { Err(self.run.damaged()) }
    }

    /// Follows `choose` from `level` of the path down to a leaf's first entry, reading only blocks not already held.
    fn descend(&mut self, level: usize, choose: impl Fn(&Branch) -> usize) -> Result<()> {
        let above = level.checked_sub(1).map(|parent| &self.path[parent]);
        let mut at = above.map_or(self.run.tree.root, |(_, branch, child)| branch.child(*child));
        for level in level..usize::from(self.run.tree.height) {
            if self.path.get(level).is_none_or(|(held, ..)| *held != at) {
                self.path.truncate(level);
                self.path.push((at, self.run.branch(at)?, 0));
            }
            let (_, branch, child) = &mut self.path[level];
            *child = choose(branch);
            at = branch.child(*child);
        }
        if self.leaf_at != Some(at) {
            // A seek starts at the root. The leaves of a scan would only push the others out of the cache.
            let body = if level == 0 { self.run.read_hot(at) } else { self.run.read(at) }?;
            self.packed = self.run.packed_leaf(&body)?;
            self.leaf.splice_exact(0, &body);
            self.leaf_at = Some(at);
            self.ahead.clear();
        }
        let fork = self.fork().map(|level| &self.path[level]);
        self.next_fence.splice_exact(0, fork.map_or(&[], |(_, branch, child)| branch.fence(child + 1)));
        self.at.weight = self.read_first_entry().ok_or_else(|| self.run.damaged())?;
        self.at.valid = true;
        Ok(())
    }

    /// Moves to the first entry of the current leaf, and returns its weight.
    fn read_first_entry(&mut self) -> Option<i64> {
        if let Some(packed) = &self.packed {
            self.at.next = 1;
            return Some(packed.read(self.leaf.span(), 0, &mut self.at.entry));
        }
        self.at.next = 0;
        let first = block::read_entry(self.leaf.span(), &mut self.at.next).filter(|first| first.shared == 0)?;
        self.at.entry.splice(0, first.suffix);
        Some(first.weight)
    }
}
