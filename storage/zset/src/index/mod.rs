//! Ordered multisets of entries, on disk and in memory.
//!
//! An index and a change to it have one shape, a [`ZSet`]: immutable sorted runs whose weights add up. So applying a
//! change reads nothing, it only adds a run; and a [`Cursor`] over both shows each entry's weight before and after.
//! Entries whose weights cancel disappear when their runs are merged.

mod block;
mod bucket;
mod chunk;
mod cursor;
mod heap;
mod merge;
mod padded;
mod pages;
mod prefetch;
mod run;
mod run_cursor;
mod run_writer;
mod sorter;
mod splitters;
mod stored;

use std::sync::Arc;

pub use cursor::{Cursor, KeyRange, too_many_copies};
pub use sorter::{Collector, Sorter, spill_failed};
pub use stored::StoredRun;

use self::run::Run;
use crate::{Result, ZBatch, row::Layout};

/// The version of blocks, entries and operators' use of them. An index of any other version is rebuilt.
pub const INDEX_FORMAT: u32 = 1;

/// Below this many entries, work is not worth sharing between threads.
pub const PARALLEL_ENTRIES: u64 = 16_384;

/// A Z-set of entries, held as sorted runs. Cloning it shares them.
#[derive(Debug, Clone, Default)]
pub struct ZSet {
    runs: Vec<Arc<Run>>,
}

impl ZSet {
    /// The sum of this and `other`.
    pub fn plus(&self, other: &Self) -> Self {
        Self { runs: self.runs.iter().chain(&other.runs).cloned().collect() }
    }

    /// Whether it has no runs. One that has runs may still cancel to nothing.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The number of entries in its runs, before any cancel.
    pub fn entries(&self) -> u64 {
        self.runs.iter().map(|run| run.entries()).sum()
    }

    /// The size of its runs.
    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes()).sum()
    }

    /// A cursor at its start. Its entries count as the cursor's change.
    pub fn cursor(&self) -> Cursor {
        Cursor::new(&Self::default(), self)
    }

    /// Cuts all keys into at most `parts` ranges that hold about as many entries each. `key` gives an entry's key, and
    /// no cut falls inside one. Only runs that came from a [`Sorter`] are weighed.
    pub fn split(&self, parts: usize, key: impl Fn(&[u8]) -> &[u8]) -> Vec<KeyRange> {
        let mut samples: Vec<&[u8]> = self.runs.iter().flat_map(|run| run.samples()).collect();
        samples.sort_unstable();
        let cuts = (1..parts).filter_map(|part| samples.get(part * samples.len() / parts));
        KeyRange::between(cuts.map(|sample| key(sample).to_vec()).collect())
    }

    /// As [`split`](Self::split), into enough ranges to keep `threads` threads busy, or one if it is small.
    pub fn split_for(&self, threads: usize, key: impl Fn(&[u8]) -> &[u8]) -> Vec<KeyRange> {
        self.split(self.parts_for(threads), key)
    }

    fn parts_for(&self, threads: usize) -> usize {
        let max_parts = if threads > 1 { threads as u64 * 4 } else { 1 };
        (self.entries() / PARALLEL_ENTRIES).clamp(1, max_parts) as usize
    }

    /// The rows in `range`, in order, each once with its net weight.
    pub fn batches(&self, layout: &Layout, range: KeyRange) -> impl Iterator<Item = Result<ZBatch>> + Send + use<> {
        let mut cursor = self.cursor().within(range);
        let mut decoder = layout.decoder();
        let mut next = move || {
            while !decoder.is_full() && cursor.advance()? {
                decoder.push(cursor.entry(), cursor.change())?;
            }
            (!decoder.is_empty()).then(|| decoder.finish()).transpose()
        };
        std::iter::from_fn(move || next().transpose())
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
