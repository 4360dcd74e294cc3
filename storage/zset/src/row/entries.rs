//! A list of weighted byte strings in one allocation.

use std::borrow::Cow;

use arrow::buffer::ScalarBuffer;

use super::EncodedInt;

/// An entry of up to this length is copied in one operation of this size, which is faster than one of a varying size.
const WINDOW_BYTES: usize = 32;

/// One field of each of several entries.
pub(super) enum FieldValues<'a> {
    Integers(ScalarBuffer<i64>),
    Encoded(Cow<'a, Entries>),
}

/// Entries in the order pushed, each with a weight.
#[derive(Debug, Clone, Default)]
pub struct Entries {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    weights: Vec<i64>,
}

impl Entries {
    /// An empty list with capacity for `entries` entries that have `bytes` bytes in total.
    pub fn with_capacity(entries: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            ends: Vec::with_capacity(entries),
            weights: Vec::with_capacity(entries),
        }
    }

    /// One entry for each of `weights`, with its part of each of `fields`. The room is allocated first, which is faster
    /// than pushing them.
    pub(super) fn of_fields(mut fields: Vec<FieldValues>, weights: &[i64]) -> Self {
        if let [FieldValues::Encoded(Cow::Owned(only))] = &mut fields[..] {
            return std::mem::take(only);
        }
        let max_bytes = |field: &FieldValues| match field {
            FieldValues::Integers(values) => values.len() * EncodedInt::MAX_BYTES,
            FieldValues::Encoded(entries) => entries.bytes.len(),
        };
        let mut bytes = vec![0; fields.iter().map(max_bytes).sum::<usize>() + WINDOW_BYTES];
        let (mut ends, mut at) = (vec![0; weights.len()], 0);
        for (row, end) in ends.iter_mut().enumerate() {
            for field in &fields {
                at = match field {
                    FieldValues::Integers(values) => EncodedInt::of(values[row]).write(&mut bytes, at),
                    FieldValues::Encoded(entries) => entries.write(row, &mut bytes, at),
                };
            }
            *end = at;
        }
        bytes.truncate(at);
        Self { bytes, ends, weights: weights.to_vec() }
    }

    /// The same entries with every byte inverted.
    pub(super) fn inverted(mut self) -> Self {
        self.bytes.iter_mut().for_each(|byte| *byte = !*byte);
        self
    }

    /// Adds an entry.
    #[inline]
    pub fn push(&mut self, entry: &[u8], weight: i64) {
        self.push_with(weight, |out| out.extend_from_slice(entry));
    }

    /// Adds the entry that `write` appends.
    #[inline]
    pub fn push_with(&mut self, weight: i64, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        self.weights.push(weight);
    }

    /// Writes the entry at `index` to position `at` of `room`, and returns where it ends. It may overwrite up to
    /// [`WINDOW_BYTES`] after that.
    #[inline(always)]
    fn write(&self, index: usize, room: &mut [u8], at: usize) -> usize {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        let len = self.ends[index] - start;
        match self.bytes[start..].first_chunk::<WINDOW_BYTES>() {
            Some(window) if len <= WINDOW_BYTES => room[at..at + WINDOW_BYTES].copy_from_slice(window),
            _ => room[at..at + len].copy_from_slice(self.get(index)),
        }
        at + len
    }

    /// The entry at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[index]]
    }

    /// The weight at `index`.
    #[inline]
    pub fn weight(&self, index: usize) -> i64 {
        self.weights[index]
    }

    /// Each entry with its weight.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.iter_with_following_bytes().map(|(bytes, len, weight)| (&bytes[..len], weight))
    }

    /// For each entry, the bytes from its start to the end of the list, its length and its weight. The extra bytes let
    /// a caller copy a fixed size.
    #[inline]
    pub(crate) fn iter_with_following_bytes(&self) -> impl Iterator<Item = (&[u8], usize, i64)> {
        let mut start = 0;
        self.ends.iter().zip(&self.weights).map(move |(end, weight)| {
            let start = std::mem::replace(&mut start, *end);
            (&self.bytes[start..], end - start, *weight)
        })
    }

    /// Whether each entry is greater than the one before it.
    pub fn ascends(&self) -> bool {
        // The first bytes nearly always decide, and comparing them as a number is quicker.
        let with_start =
            self.iter_with_following_bytes().map(|(bytes, len, _)| (leading_bytes(bytes, len.min(15)), &bytes[..len]));
        with_start.is_sorted_by(|a, b| a < b)
    }

    /// All entries, one after the other.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The number of entries.
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether the list is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The memory that the entries use, in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.len() * (size_of::<usize>() + size_of::<i64>())
    }

    /// Removes every entry, keeping the memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
        self.weights.clear();
    }
}

/// The first `len` of `bytes`, padded with zeros, as a number that sorts as they do. `len` must be below 16.
#[inline(always)]
pub(crate) fn leading_bytes(bytes: &[u8], len: usize) -> u128 {
    const MASKS: [u128; 16] = {
        let mut masks = [0; 16];
        let mut len = 0;
        while len < 16 {
            masks[len] = !(u128::MAX >> (8 * len));
            len += 1;
        }
        masks
    };
    match bytes.first_chunk() {
        Some(window) => u128::from_be_bytes(*window) & MASKS[len % 16],
        None => u128::from(head(&bytes[..len])) << 64 | u128::from(head(bytes.get(8..len).unwrap_or_default())),
    }
}

/// The first eight bytes of `entry`, padded with zeros.
#[inline]
pub(super) fn head(entry: &[u8]) -> u64 {
    let placed = |at: usize| u64::from(entry[at]) << (56 - 8 * at);
    // Reads that overlap cover any length without a loop.
    match (entry.first_chunk::<8>(), entry.first_chunk::<4>().zip(entry.last_chunk::<4>())) {
        (Some(bytes), _) => u64::from_be_bytes(*bytes),
        (_, Some((first, last))) => {
            u64::from(u32::from_be_bytes(*first)) << 32 | u64::from(u32::from_be_bytes(*last)) << (64 - 8 * entry.len())
        }
        _ if entry.is_empty() => 0,
        _ => placed(0) | placed(entry.len() / 2) | placed(entry.len() - 1),
    }
}
