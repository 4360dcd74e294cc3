//! Sorted collections of weighted entries, on disk and in memory.
//!
//! A *sorted run* is an immutable list of entries in ascending order, each with a weight. A [`ZSet`] is the sum of
//! several sorted runs. Both an index and a change to it are a `ZSet`, so applying a change only adds a run, and reads
//! nothing. A [`Cursor`] over both shows each entry's weight before and after the change. Entries whose weights add up
//! to zero disappear when their runs are merged.

mod back_cursor;
mod block;
mod bucket;
mod chunk;
mod combiner;
mod cursor;
mod filter;
mod heap;
mod holder;
mod integer_keys;
mod integer_sort;
mod merge;
mod net_change;
mod packed;
mod padded;
mod pages;
mod pieces;
mod prefetch;
mod presorted;
mod radix;
mod run;
mod run_cursor;
mod run_writer;
mod search;
mod sorter;
mod splitters;
mod stored;

use std::sync::Arc;

pub use back_cursor::BackCursor;
pub use cursor::{Cursor, KeyRange, too_many_copies};
pub use holder::{Gathered, HeldBatches, Holder, max_held_bytes};
pub use net_change::NetChange;
pub use pieces::{MAX_PIECES, MergeProgress, PartialMerge};
pub use presorted::MIN_PRESORTED_ENTRIES;
pub use sorter::{Collector, Sorter, spill_failed};
pub use stored::{Destination, StoredRun};

use self::run::SortedRun;
use crate::{BATCH_ROWS, Env, Error, Result, ZBatch, row::Layout};

/// The version of the block format, of the row encoding, and of what operators keep in indexes. An index of any other
/// version is rebuilt.
pub const INDEX_FORMAT: u32 = 1;

/// Below this many entries, work is not worth sharing between threads.
pub const PARALLEL_ENTRIES: u64 = 16_384;

/// A lookup in a large index takes as long as reading a hundred entries, so this many are worth a thread.
const PARALLEL_LOOKUPS: u64 = 256;

/// A Z-set of entries, held as sorted runs. Cloning is cheap, because the clones share the runs.
#[derive(Debug, Clone, Default)]
pub struct ZSet {
    runs: Vec<Arc<SortedRun>>,
}

impl ZSet {
    /// The sum of this and `other`.
    pub fn plus(&self, other: &Self) -> Self {
        Self { runs: self.runs.iter().chain(&other.runs).cloned().collect() }
    }

    /// Whether it has no runs. Even if it has runs, all of their weights may add up to zero.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The total number of entries in its runs. An entry that is in two runs counts twice.
    pub fn entries(&self) -> u64 {
        self.runs.iter().map(|run| run.entries()).sum()
    }

    /// The total size of its runs, in bytes.
    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes()).sum()
    }

    /// A cursor at its first entry. The weights are in [`Cursor::change`].
    pub fn cursor(&self) -> Cursor {
        Cursor::new(&Self::default(), self)
    }

    /// The same entries, each with the opposite weight.
    pub fn negated(&self, env: &Env) -> Result<Self> {
        self.reweighed(env, |_, weight| weight.checked_neg().ok_or_else(too_many_copies))
    }

    /// The same entries, each with the weight that `reweigh` returns for it.
    pub fn reweighed<E: From<Error>>(
        &self,
        env: &Env,
        mut reweigh: impl FnMut(&[u8], i64) -> Result<i64, E>,
    ) -> Result<Self, E> {
        let sorter = Sorter::new(env);
        let (mut entries, mut kept) = (self.cursor(), sorter.collector());
        while entries.advance()? {
            kept.push(entries.entry(), reweigh(entries.entry(), entries.change())?)?;
        }
        drop(kept);
        Ok(sorter.finish()?)
    }

    /// Calls `visit` once with each key in `range`, in order. `key_of` returns an entry's key.
    pub fn for_each_key<E: From<Error>>(
        &self,
        range: KeyRange,
        key_of: impl Fn(&[u8]) -> &[u8],
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut entries, mut key) = (self.cursor().within(range), None);
        loop {
            entries.next_key(&mut key, &key_of)?;
            let Some(key) = &key else { return Ok(()) };
            visit(key)?;
        }
    }

    /// Divides all keys into at most `parts` ranges with about the same number of entries. `key` returns an entry's
    /// key, and the entries of one key stay in one range. The sizes are estimated only from runs that came from a
    /// [`Sorter`].
    pub fn split(&self, parts: usize, key: impl Fn(&[u8]) -> &[u8]) -> Vec<KeyRange> {
        let mut samples: Vec<&[u8]> = self.runs.iter().flat_map(|run| run.samples()).collect();
        samples.sort_unstable();
        let cuts = (1..parts).filter_map(|part| samples.get(part * samples.len() / parts));
        KeyRange::between(cuts.map(|sample| key(sample).to_vec()).collect())
    }

    /// As [`split`](Self::split), with enough ranges to keep `threads` threads busy. A small set gives one range.
    pub fn split_for(&self, threads: usize, key: impl Fn(&[u8]) -> &[u8]) -> Vec<KeyRange> {
        self.split(self.parts_for(threads), key)
    }

    /// As [`split_for`](Self::split_for), for work that looks each key up in `index`.
    pub fn split_for_lookups(
        &self,
        threads: usize,
        index: &Self,
        key: impl Fn(&[u8]) -> &[u8],
    ) -> Result<Vec<KeyRange>> {
        self.split_for_work(threads, index, self.entries(), key)
    }

    /// As [`split_for_lookups`](Self::split_for_lookups), for work that takes as long as this many `lookups`.
    pub fn split_for_work(
        &self,
        threads: usize,
        index: &Self,
        lookups: u64,
        key: impl Fn(&[u8]) -> &[u8],
    ) -> Result<Vec<KeyRange>> {
        // Some lookups cost far less than others, such as those past the end, so each thread gets several parts.
        let parts = (lookups / PARALLEL_LOOKUPS).min(4 * threads as u64);
        if index.entries() < PARALLEL_ENTRIES || parts.min(threads as u64) <= self.parts_for(threads) as u64 {
            return Ok(self.split_for(threads, key));
        }
        // So few entries have too few samples.
        let (mut entries, mut cuts) = (self.cursor(), Vec::new());
        let per_part = self.entries().div_ceil(parts);
        for number in 1..=per_part * (parts - 1) {
            if entries.advance()? && number.is_multiple_of(per_part) {
                cuts.push(key(entries.entry()).to_vec());
            }
        }
        Ok(KeyRange::between(cuts))
    }

    /// How many ranges to divide it into for `threads` threads.
    fn parts_for(&self, threads: usize) -> usize {
        let max_parts = if threads > 1 { threads as u64 * 4 } else { 1 };
        let parts = (self.entries() / PARALLEL_ENTRIES).clamp(1, max_parts) as usize;
        // With a part left over, all threads but one would wait for it.
        if parts > threads { parts.next_multiple_of(threads) } else { parts }
    }

    /// The rows in `range`, in order, each once with its net weight.
    pub fn batches(&self, layout: &Layout, range: KeyRange) -> impl Iterator<Item = Result<ZBatch>> + Send + use<> {
        let mut cursor = self.cursor().within(range);
        let mut decoder = layout.decoder();
        let mut next = move || {
            while !decoder.is_full() && cursor.advance()? {
                decoder.push(cursor.entry(), cursor.change())?;
                let room = BATCH_ROWS - decoder.len();
                cursor.decode_stretch(&mut decoder, || room)?;
            }
            (!decoder.is_empty()).then(|| decoder.finish()).transpose()
        };
        std::iter::from_fn(move || next().transpose())
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod integer_tests;
#[cfg(test)]
mod tests;
