//! Divides unsorted entries into buckets: ranges that are each small enough to sort in the processor's cache.

use super::{
    chunk::Chunk,
    padded::{Padded, Span},
};
use crate::row::leading_bytes;

/// The size that a bucket should have while it is sorted.
const BUCKET_BYTES: usize = 512 << 10;
/// With more buckets than this, distributing the entries would itself cause cache misses.
const MAX_BUCKETS: usize = 1024;
/// How many entries are sampled for each bucket.
const OVERSAMPLING: usize = 16;
/// A sampled entry is cut to this length.
const SPLITTER_BYTES: usize = 256;
/// The range of the heads is divided into this many cells for each bucket.
const CELLS_PER_BUCKET: usize = 16;

/// The boundaries between buckets.
pub struct Splitters {
    /// The lowest entry of each bucket but the first.
    starts: Vec<Vec<u8>>,
    /// The prefix that all of `starts` share.
    prefix: Padded,
    /// For each of `starts`, the eight bytes after the prefix. Comparing these is usually enough to find a bucket.
    heads: Vec<u64>,
    /// For each cell, how many heads are in earlier cells. So a search has to look only at the heads in one cell.
    cells: Vec<u16>,
    /// A cell holds the values whose distance from the first head is equal but for this many low bits.
    cell_bits: u32,
}

impl Splitters {
    /// Chooses the boundaries from a sample of `chunks`. No chunk may be empty.
    pub fn of(chunks: &[Chunk]) -> Self {
        let cost = |chunk: &Chunk| chunk.size() + chunk.len() * size_of::<u128>();
        let size: usize = chunks.iter().map(cost).sum();
        let buckets = (size / BUCKET_BYTES).min(MAX_BUCKETS);
        let mut sample = Vec::new();
        for chunk in chunks.iter().filter(|_| buckets > 1) {
            for _ in 0..(buckets * OVERSAMPLING * cost(chunk)).div_ceil(size) {
                // Positions are hashed, because sampling at a fixed interval would be biased for periodic data.
                let entry =
                    chunk.get(twox_hash::XxHash3_64::oneshot(&sample.len().to_le_bytes()) as usize % chunk.len());
                sample.extend(entry.map(|entry| entry.bytes()[..entry.len().min(SPLITTER_BYTES)].to_vec()));
            }
        }
        sample.sort_unstable();
        let mut starts: Vec<_> = (1..buckets).map(|bucket| sample[bucket * sample.len() / buckets].clone()).collect();
        starts.dedup();
        let mut prefix = Padded::default();
        if let (Some(first), Some(last)) = (starts.first(), starts.last()) {
            prefix.splice_exact(0, &first[..first.iter().zip(last).take_while(|(a, b)| a == b).count()]);
        }
        let heads = starts.iter().map(|start| head(&start[prefix.len()..], start.len() - prefix.len()));
        let heads = Vec::from_iter(heads);
        let distance = |head: &u64| head - heads[0];
        let span = heads.last().map_or(0, distance);
        let cell_bits =
            (span / (CELLS_PER_BUCKET * heads.len().max(1)) as u64).checked_ilog2().map_or(0, |bits| bits + 1);
        let cells =
            (0..(span >> cell_bits) + 2).map(|cell| heads.partition_point(|head| distance(head) >> cell_bits < cell));
        let cells = cells.map(|earlier| earlier as u16).collect();
        Self { starts, prefix, heads, cells, cell_bits }
    }

    /// The number of buckets.
    pub fn buckets(&self) -> usize {
        self.starts.len() + 1
    }

    /// The lower bound of `bucket`. All entries of earlier buckets are below it.
    pub fn start(&self, bucket: usize) -> &[u8] {
        bucket.checked_sub(1).map_or(&[], |previous| &self.starts[previous])
    }

    /// The number of the bucket that `entry` belongs to. There must be more than one bucket.
    #[inline(always)]
    pub fn bucket(&self, entry: Span) -> usize {
        let mut rest = entry;
        if !self.prefix.is_empty() {
            if entry.shared_len(self.prefix.span()) < self.prefix.len() {
                return if entry.compare(self.prefix.span()).is_lt() { 0 } else { self.starts.len() };
            }
            rest = entry.after(self.prefix.len());
        }
        let head = head(rest.room(), rest.len());
        let cell = (head.saturating_sub(self.heads[0]) >> self.cell_bits).min(self.cells.len() as u64 - 2) as usize;
        let [from, to] = [cell, cell + 1].map(|cell| usize::from(self.cells[cell]));
        // One more head is searched, so that a cell with none takes the same branches as a cell with one.
        let bucket = from + self.heads[from..to.max(from + 1)].partition_point(|start| *start < head);
        if self.heads.get(bucket) == Some(&head) { self.bucket_by_whole(entry.bytes()) } else { bucket }
    }

    /// Finds the bucket by comparing whole entries, for when the heads are equal.
    #[inline(never)]
    fn bucket_by_whole(&self, entry: &[u8]) -> usize {
        self.starts.partition_point(|start| **start <= *entry)
    }
}

/// The first eight bytes of a string of length `len`, as a number that sorts as they do.
#[inline(always)]
fn head(bytes: &[u8], len: usize) -> u64 {
    (leading_bytes(bytes, len.min(8)) >> 64) as u64
}
