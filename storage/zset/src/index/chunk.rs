//! Entries that are not sorted yet, packed one after the other.

use super::{
    block::{read_weighted, write_weighted},
    padded::{PADDING, Padded, Span},
    splitters::Splitters,
};

/// The number of entries from one recorded byte offset to the next. Packed entries can only be read forwards, so `get`
/// starts at the last recorded offset at or before its entry.
const OFFSET_EVERY: usize = 64;

/// A list of unsorted entries with their weights.
#[derive(Debug, Default)]
pub struct Chunk {
    bytes: Padded,
    /// The offset of every [`OFFSET_EVERY`]th entry.
    offsets: Vec<usize>,
    len: usize,
}

impl Chunk {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Padded::with_capacity(bytes), offsets: Vec::new(), len: 0 }
    }

    /// Adds the first `len` of `bytes` as an entry. This is faster if `bytes` goes on past the entry.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8], len: usize, weight: i64) {
        if self.len.is_multiple_of(OFFSET_EVERY) {
            self.offsets.push(self.size());
        }
        write_weighted(&mut self.bytes, bytes, len, weight);
        self.len += 1;
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The size of its entries, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The entry that was pushed at `index`.
    pub fn get(&self, index: usize) -> Option<Span<'_>> {
        let mut at = *self.offsets.get(index / OFFSET_EVERY)?;
        std::iter::from_fn(|| read_weighted(self.bytes.span(), &mut at))
            .nth(index % OFFSET_EVERY)
            .map(|(entry, _)| entry)
    }

    /// Groups the entries by bucket, and calls `take` with the number and the packed entries of each bucket that has
    /// any.
    pub fn distribute(self, splitters: &Splitters, mut take: impl FnMut(usize, &[u8])) {
        if splitters.buckets() == 1 {
            return take(0, &self.bytes);
        }
        let mut destinations = Vec::with_capacity(self.len);
        let mut sizes = vec![0; splitters.buckets()];
        let mut start = 0;
        let packed = self.bytes.span();
        let mut end = 0;
        while let Some((entry, _)) = read_weighted(packed, &mut end) {
            let bucket = splitters.bucket(entry);
            sizes[bucket] += end - start;
            destinations.push((bucket, end - start));
            start = end;
        }
        // Entries are copied in pieces of a fixed size, so each bucket needs padding after it.
        let mut buckets = Vec::with_capacity(sizes.len());
        let mut size = 0;
        for bytes in sizes {
            buckets.push((size, size));
            size += bytes + if bytes > 0 { PADDING } else { 0 };
        }
        let mut bytes = Padded::with_capacity(size);
        let mut rest = packed.room();
        for (bucket, len) in destinations {
            let end = &mut buckets[bucket].1;
            bytes.splice_start_of(*end, rest, len);
            (*end, rest) = (*end + len, &rest[len..]);
        }
        for (bucket, (start, end)) in buckets.into_iter().enumerate().filter(|(_, (start, end))| start < end) {
            take(bucket, &bytes.span().room()[start..end]);
        }
    }
}
