//! Reads an index and a change to it in descending order.
//!
//! A plain leaf stores each entry as its difference from the one before, so it can only be decoded forwards. This cursor
//! decodes a whole leaf at once and then walks through the decoded entries from the end.

use std::sync::Arc;

use super::{
    ZSet,
    block::{self, BlockRef, Branch},
    padded::Padded,
    run::SortedRun,
    search::partition_point,
    too_many_copies,
};
use crate::{Result, row::Entries};

/// The counterpart of [`Cursor`](super::Cursor) that steps backwards. Each entry is returned once, unless both of its
/// weights are zero.
///
/// ```text
/// cursor.seek_before(entry, prefix_len)?;
/// while cursor.step_back()? { /* cursor.entry() is less than the one before */ }
/// ```
pub struct BackCursor {
    runs: Vec<RunBackCursor>,
    /// How many of `runs`, from the start, belong to `before`.
    before_runs: usize,
    /// What every entry must start with.
    prefix: Vec<u8>,
    entry: Vec<u8>,
    before: i64,
    change: i64,
}

impl BackCursor {
    /// A cursor over `before` and `change`. It returns no entry until the first seek.
    pub fn new(before: &ZSet, change: &ZSet) -> Self {
        Self {
            runs: before.runs.iter().chain(&change.runs).cloned().map(RunBackCursor::new).collect(),
            before_runs: before.runs.len(),
            prefix: Vec::new(),
            entry: Vec::new(),
            before: 0,
            change: 0,
        }
    }

    /// Makes [`step_back`](Self::step_back) visit the entries below `end` that share its first `prefix_len` bytes.
    pub fn seek_before(&mut self, end: &[u8], prefix_len: usize) -> Result<()> {
        end[..prefix_len].clone_into(&mut self.prefix);
        self.runs.iter_mut().try_for_each(|run| run.seek_before(end, &self.prefix))
    }

    /// Moves to the next smaller entry, or returns false if the last seek has no more.
    pub fn step_back(&mut self) -> Result<bool> {
        loop {
            let greatest = self.runs.iter().filter_map(RunBackCursor::entry).max();
            let Some(greatest) = greatest.filter(|entry| entry.starts_with(&self.prefix)) else { return Ok(false) };
            greatest.clone_into(&mut self.entry);
            self.before = 0;
            self.change = 0;
            for (number, run) in self.runs.iter_mut().enumerate().filter(|(_, run)| run.entry() == Some(&self.entry)) {
                let sum = if number < self.before_runs { &mut self.before } else { &mut self.change };
                *sum = sum.checked_add(run.leaf.weight(run.remaining - 1)).ok_or_else(too_many_copies)?;
                run.step_back(&self.prefix)?;
            }
            if self.before != 0 || self.change != 0 {
                return Ok(true);
            }
        }
    }

    /// The current entry.
    pub fn entry(&self) -> &[u8] {
        &self.entry
    }

    /// Its weight in the index.
    pub fn before(&self) -> i64 {
        self.before
    }

    /// Its weight in the change.
    pub fn change(&self) -> i64 {
        self.change
    }

    /// Its weight after the change.
    pub fn after(&self) -> i64 {
        self.before.saturating_add(self.change)
    }
}

/// A position in one run.
struct RunBackCursor {
    run: Arc<SortedRun>,
    /// The branches from the root down to the leaf, kept so that a seek nearby need not read them again.
    path: Vec<(BlockRef, Branch)>,
    /// The location of the decoded leaf.
    leaf_at: Option<BlockRef>,
    /// The entries of that leaf.
    leaf: Entries,
    /// Every entry of an earlier leaf is less than this, and no entry of this leaf is.
    fence: Vec<u8>,
    /// How many of the leaf's entries have not been passed yet. The last of them is the current one.
    remaining: usize,
}

impl RunBackCursor {
    fn new(run: Arc<SortedRun>) -> Self {
        Self { run, path: Vec::new(), leaf_at: None, leaf: Entries::default(), fence: Vec::new(), remaining: 0 }
    }

    fn entry(&self) -> Option<&[u8]> {
        self.remaining.checked_sub(1).map(|last| self.leaf.get(last))
    }

    fn step_back(&mut self, prefix: &[u8]) -> Result<()> {
        self.remaining -= 1;
        if self.remaining > 0 || *self.fence <= *prefix {
            return Ok(());
        }
        let end = self.fence.as_slice().min(self.leaf.get(0)).to_vec();
        self.seek_before(&end, prefix)
    }

    /// Moves to the greatest entry below `end`. It does not continue into leaves that lie wholly before `prefix`.
    fn seek_before(&mut self, end: &[u8], prefix: &[u8]) -> Result<()> {
        let mut end = end.to_vec();
        loop {
            self.descend(&end)?;
            self.remaining = partition_point(0..self.leaf.len(), |at| *self.leaf.get(at) < *end);
            // `end` shrinks in each round, so this ends even if the fences are damaged.
            if self.remaining > 0 || *self.fence <= *prefix || self.fence >= end {
                return Ok(());
            }
            end.clone_from(&self.fence);
        }
    }

    /// Loads the last leaf whose fence is below `end`, or the first leaf if there is none.
    fn descend(&mut self, end: &[u8]) -> Result<()> {
        let mut at = self.run.tree.root;
        self.fence.clear();
        for level in 0..usize::from(self.run.tree.height) {
            if self.path.get(level).is_none_or(|(held, _)| *held != at) {
                self.path.truncate(level);
                self.path.push((at, self.run.branch(at)?));
            }
            let branch = &self.path[level].1;
            let mut child = branch.find(end);
            if child > 0 && branch.fence(child) == end {
                child -= 1;
            }
            // A first child has the fence of its parent.
            if child > 0 {
                branch.fence(child).clone_into(&mut self.fence);
            }
            at = branch.child(child);
        }
        if self.leaf_at.take() != Some(at) {
            self.decode_leaf(at)?;
        }
        self.leaf_at = Some(at);
        Ok(())
    }

    fn decode_leaf(&mut self, at: BlockRef) -> Result<()> {
        let mut body = Padded::default();
        body.splice_exact(0, &self.run.read_hot(at)?);
        self.leaf.clear();
        self.remaining = 0;
        if let Some(packed) = self.run.packed_leaf(&body)? {
            let mut entry = Padded::default();
            for row in 0..packed.len() {
                let weight = packed.read(body.span(), row, &mut entry);
                if row > 0 && *self.leaf.get(row - 1) >= *entry {
                    return Err(self.run.damaged());
                }
                self.leaf.push(&entry, weight);
            }
            return Ok(());
        }
        let mut entry = Vec::new();
        let mut position = 0;
        while position < body.len() || self.leaf.is_empty() {
            let stored = block::read_entry(body.span(), &mut position).filter(|stored| {
                let replaced = entry.get(stored.shared..);
                replaced.is_some_and(|replaced: &[u8]| self.leaf.is_empty() || stored.suffix.bytes() > replaced)
            });
            let stored = stored.ok_or_else(|| self.run.damaged())?;
            entry.truncate(stored.shared);
            entry.extend_from_slice(stored.suffix.bytes());
            self.leaf.push(&entry, stored.weight);
        }
        Ok(())
    }
}
