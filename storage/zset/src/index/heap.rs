//! A binary heap that finds the sorted run with the least entry.

use super::{padded::Span, run_cursor::RunCursor};
use crate::row::leading_bytes;

/// How many bytes of an entry a [`HeapKey`] holds.
const PREFIX_BYTES: usize = 11;
/// The length that a [`HeapKey`] records for any longer entry.
const LONG: usize = PREFIX_BYTES + 1;

/// A sort key that packs an entry's first bytes (padded with zeros), one byte for its length, and 32 bits for the
/// number of its run. The entries themselves are compared only if both are long and have the same prefix.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeapKey(u128);

impl HeapKey {
    /// Greater than the key of any entry.
    pub const END: Self = Self(u128::MAX);

    #[inline(always)]
    pub fn of(entry: Span, run: usize) -> Self {
        let bytes = leading_bytes(entry.room(), entry.len().min(PREFIX_BYTES));
        Self(bytes | (entry.len().min(LONG) as u128) << 32 | u128::from(run as u32))
    }

    /// The number of the entry's run.
    #[inline(always)]
    pub fn run(self) -> usize {
        self.0 as u32 as usize
    }

    /// Whether the two keys have the same prefix and length. For short entries, this means that the entries are equal.
    #[inline(always)]
    pub fn ties(self, other: Self) -> bool {
        (self.0 ^ other.0) >> 32 == 0
    }

    /// Whether the entry has more bytes than the key holds.
    #[inline(always)]
    pub fn is_long(self) -> bool {
        (self.0 >> 32) as u8 == LONG as u8
    }

    #[inline(always)]
    fn is_below(self, other: Self, runs: &[RunCursor]) -> bool {
        if self.ties(other) {
            return self.is_long() && runs[self.run()].entry().compare(runs[other.run()].entry()).is_lt();
        }
        self < other
    }
}

/// The runs that have entries left.
#[derive(Default)]
pub struct Heap(Vec<HeapKey>);

impl Heap {
    /// The key of the least entry, or [`HeapKey::END`].
    #[inline(always)]
    pub fn top(&self) -> HeapKey {
        self.0.first().copied().unwrap_or(HeapKey::END)
    }

    /// The numbers of up to two runs, one of which has the least entry after that of the top run.
    pub fn runners_up(&self) -> impl Iterator<Item = usize> {
        self.0.iter().skip(1).take(2).map(|heap_key| heap_key.run())
    }

    /// Rebuilds the heap after any of the runs have moved.
    pub fn rebuild(&mut self, runs: &[RunCursor]) {
        let valid = runs.iter().enumerate().filter(|(_, run)| run.is_valid() && !run.is_skipped());
        self.0.clear();
        self.0.extend(valid.map(|(number, run)| HeapKey::of(run.entry(), number)));
        (0..self.0.len() / 2).rev().for_each(|slot| self.sift_down(slot, self.0[slot], runs));
    }

    /// Restores the heap's order after the top run, whose number is `run`, has moved.
    #[inline(always)]
    pub fn replace_top(&mut self, run: usize, runs: &[RunCursor]) {
        let next = if runs[run].is_valid() { Some(HeapKey::of(runs[run].entry(), run)) } else { self.0.pop() };
        if let Some(next) = next.filter(|_| !self.0.is_empty()) {
            self.sift_down(0, next, runs);
        }
    }

    /// Puts `heap_key` in `slot`, or as far below it as it belongs.
    #[inline(always)]
    fn sift_down(&mut self, mut slot: usize, heap_key: HeapKey, runs: &[RunCursor]) {
        let heap = &mut self.0[..];
        while 2 * slot + 1 < heap.len() {
            let left = 2 * slot + 1;
            let least = left + usize::from(left + 1 < heap.len() && heap[left + 1].is_below(heap[left], runs));
            if !heap[least].is_below(heap_key, runs) {
                break;
            }
            (heap[slot], slot) = (heap[least], least);
        }
        heap[slot] = heap_key;
    }
}
