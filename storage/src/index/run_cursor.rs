//! A position in one run.

use std::{cmp::Ordering, sync::Arc};

use bytes::Bytes;

use super::{
    block::{self, BlockRef, Branch},
    run::Run,
};
use crate::Result;

pub struct RunCursor {
    run: Arc<Run>,
    /// The branches from the root down to the leaf, each with the child taken.
    path: Vec<(BlockRef, Branch, usize)>,
    leaf_at: Option<BlockRef>,
    leaf: Bytes,
    at: Position,
    /// Where the last seek landed. Operators often read one key twice, and this saves them the search.
    mark: Position,
    mark_leaf: Option<BlockRef>,
}

#[derive(Default)]
struct Position {
    /// The offset of the entry after this one.
    next: usize,
    entry: Vec<u8>,
    weight: i64,
    valid: bool,
}

impl Position {
    fn copy_from(&mut self, other: &Self) {
        self.entry.clone_from(&other.entry);
        (self.next, self.weight, self.valid) = (other.next, other.weight, other.valid);
    }
}

/// How a seek's target lies to what the cursor did since the last one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// Past every entry that the cursor has left behind.
    Forward,
    /// The same target as last time.
    Again,
    Anywhere,
}

impl RunCursor {
    pub fn new(run: Arc<Run>) -> Self {
        let (path, leaf, at, mark) = Default::default();
        Self { run, path, leaf_at: None, leaf, at, mark, mark_leaf: None }
    }

    #[inline]
    pub fn is_valid(&self) -> bool {
        self.at.valid
    }

    #[inline]
    pub fn entry(&self) -> &[u8] {
        &self.at.entry
    }

    #[inline]
    pub fn weight(&self) -> i64 {
        self.at.weight
    }

    /// Moves to the first entry that is at least `target`.
    pub fn seek(&mut self, target: &[u8], direction: Direction) -> Result<()> {
        match direction {
            Direction::Again if self.mark_leaf == self.leaf_at => {
                self.at.copy_from(&self.mark);
                return Ok(());
            }
            Direction::Forward if !self.at.valid || *self.at.entry >= *target => {}
            Direction::Forward if self.leaf_reaches(target) => self.scan_to(target)?,
            _ => {
                self.descend(0, |branch| branch.find(target))?;
                self.advance()?;
                if self.at.valid && *self.at.entry < *target {
                    self.scan_to(target)?;
                }
            }
        }
        self.mark.copy_from(&self.at);
        self.mark_leaf = self.leaf_at;
        Ok(())
    }

    /// Reads every leaf on the way to the one that holds `target`.
    pub fn walk_towards(&mut self, target: &[u8]) -> Result<()> {
        while self.at.valid && !self.leaf_reaches(target) && self.next_leaf()? {
            self.advance()?;
        }
        Ok(())
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        if self.at.next >= self.leaf.len() && !self.next_leaf()? {
            self.at.valid = false;
            return Ok(());
        }
        let stored = block::read_entry(&self.leaf, &mut self.at.next).ok_or_else(|| self.run.damaged())?;
        self.at.entry.truncate(stored.shared);
        self.at.entry.extend_from_slice(stored.suffix);
        (self.at.weight, self.at.valid) = (stored.weight, true);
        Ok(())
    }

    /// Moves on from an entry below `target`, without building the entries that it passes.
    ///
    /// The current entry agrees with `target` on `matched` bytes and is then lower. A following entry that shares more
    /// than that with it is lower too; any other starts with bytes of `target`, so only its suffix needs comparing.
    fn scan_to(&mut self, target: &[u8]) -> Result<()> {
        let mut matched = block::shared_len(&self.at.entry, target);
        while self.at.next < self.leaf.len() {
            let stored = block::read_entry(&self.leaf, &mut self.at.next).ok_or_else(|| self.run.damaged())?;
            if stored.shared > matched {
                continue;
            }
            let wanted = &target[stored.shared..];
            let common = block::shared_len(stored.suffix, wanted);
            if stored.suffix.get(common).cmp(&wanted.get(common)) != Ordering::Less {
                self.at.entry.clear();
                self.at.entry.extend_from_slice(&target[..stored.shared]);
                self.at.entry.extend_from_slice(stored.suffix);
                self.at.weight = stored.weight;
                return Ok(());
            }
            matched = stored.shared + common;
        }
        // The next leaf's fence is above the target, so its first entry is the answer.
        self.advance()
    }

    /// The deepest level of the path that has a later child.
    fn fork(&self) -> Option<usize> {
        self.path.iter().rposition(|(_, branch, child)| child + 1 < branch.len())
    }

    fn leaf_reaches(&self, target: &[u8]) -> bool {
        self.fork().is_none_or(|level| target < self.path[level].1.fence(self.path[level].2 + 1))
    }

    fn next_leaf(&mut self) -> Result<bool> {
        let Some(level) = self.fork() else { return Ok(false) };
        self.path[level].2 += 1;
        self.descend(level + 1, |_| 0)?;
        Ok(true)
    }

    /// Follows `choose` from `level` of the path down to the start of a leaf, reading only blocks not already held.
    fn descend(&mut self, level: usize, choose: impl Fn(&Branch) -> usize) -> Result<()> {
        let above = level.checked_sub(1).map(|parent| &self.path[parent]);
        let mut at = above.map_or(self.run.tree.root, |(_, branch, child)| branch.child(*child));
        for level in level..usize::from(self.run.tree.height) {
            if self.path.get(level).is_none_or(|(held, ..)| *held != at) {
                self.path.truncate(level);
                self.path.push((at, Branch::parse(&self.run.read(at)?).ok_or_else(|| self.run.damaged())?, 0));
            }
            let (_, branch, child) = &mut self.path[level];
            *child = choose(branch);
            at = branch.child(*child);
        }
        if self.leaf_at != Some(at) {
            (self.leaf, self.leaf_at) = (self.run.read(at)?, Some(at));
        }
        self.at.next = 0;
        Ok(())
    }
}
