//! Cutting entries that are not sorted yet into buckets: ranges that are each small enough to sort within the cache.

use super::{
    chunk::Chunk,
    padded::{Padded, Span},
};
use crate::row::leading_bytes;

/// The size that a bucket should have while it is sorted.
const BUCKET_BYTES: usize = 512 << 10;
/// Dealing into more than this many would itself miss the cache.
const MAX_BUCKETS: usize = 1024;
/// How many entries are sampled for each bucket.
const OVERSAMPLING: usize = 16;
/// A sampled entry is cut to this length.
const SPLITTER_BYTES: usize = 256;

pub struct Splitters {
    /// The lowest entry of each bucket but the first.
    starts: Vec<Vec<u8>>,
    /// What they all start with, and the eight bytes of each that follow.
    prefix: Padded,
    heads: Vec<u64>,
}

impl Splitters {
    /// Chooses from a sample of `chunks`, none of which is empty.
    pub fn of(chunks: &[Chunk]) -> Self {
        let cost = |chunk: &Chunk| chunk.size() + chunk.len() * size_of::<u128>();
        let size: usize = chunks.iter().map(cost).sum();
        let buckets = (size / BUCKET_BYTES).min(MAX_BUCKETS);
        let mut sample = Vec::new();
        for chunk in chunks.iter().filter(|_| buckets > 1) {
            for _ in 0..(buckets * OVERSAMPLING * cost(chunk)).div_ceil(size) {
                // A fixed stride would fall in step with periodic data.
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
        let heads = starts.iter().map(|start| head(&start[prefix.len()..], start.len() - prefix.len())).collect();
        Self { starts, prefix, heads }
    }

    pub fn buckets(&self) -> usize {
        self.starts.len() + 1
    }

    /// No entry of `bucket` is below this, and all of earlier ones are.
    pub fn start(&self, bucket: usize) -> &[u8] {
        bucket.checked_sub(1).map_or(&[], |previous| &self.starts[previous])
    }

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
        let bucket = self.heads.partition_point(|start| *start < head);
        if self.heads.get(bucket) == Some(&head) { self.bucket_by_whole(entry.bytes()) } else { bucket }
    }

    #[inline(never)]
    fn bucket_by_whole(&self, entry: &[u8]) -> usize {
        self.starts.partition_point(|start| **start <= *entry)
    }
}

#[inline(always)]
fn head(bytes: &[u8], len: usize) -> u64 {
    (leading_bytes(bytes, len.min(8)) >> 64) as u64
}
