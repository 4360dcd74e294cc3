//! Sorts one bucket: a group of entries that is small enough to fit in the processor's cache.
//!
//! Each entry is represented by an *item*, which is a 128-bit integer. Its high twelve bytes come from the entry, and
//! its low 32 bits are a *handle*. Items are sorted as plain integers, and more bytes of the entries are read only to
//! break ties.
//!
//! The handle is usually the entry's offset in the packed bytes. But a short entry of weight 1 or -1 is *inline*: the
//! item holds all of it, and the handle holds its length and sign. Most index entries are like that, and need no
//! lookup.

use super::{
    block::{read_weighted, write_weighted},
    cursor::too_many_copies,
    padded::{PADDING, Padded, Span},
    pages::Pages,
    radix,
};
use crate::{Result, row::leading_bytes};

/// How many bytes of an entry its item holds.
const ITEM_BYTES: usize = 12;
/// The bit that marks the handle of an inline entry.
const INLINE: u32 = 1 << 31;
/// A group of up to this many tied items is sorted by comparing whole entries.
const MAX_COMPARED_TIES: usize = 8;

/// A buffer that an inline entry is unpacked into, with its padding.
type InlineBuffer = [u8; ITEM_BYTES + PADDING];

/// Unsorted entries that all belong to one range of keys.
pub struct Bucket {
    /// The entries with their weights. The sorter keeps a bucket small, so every offset is below [`INLINE`].
    packed: Padded,
}

impl Bucket {
    /// A bucket of the packed entries in `pages`.
    pub fn new(pages: Pages) -> Self {
        let mut packed = Padded::with_capacity(pages.len());
        pages.into_pages().for_each(|page| packed.splice_exact(packed.len(), &page));
        Self { packed }
    }

    fn size(&self) -> usize {
        self.packed.len()
    }

    /// Calls `visit` once for each distinct entry, in order, with the sum of its weights. It skips an entry whose sum
    /// is zero.
    #[inline(always)]
    pub fn drain_sorted(mut self, mut visit: impl FnMut(Span, i64) -> Result<()>) -> Result<()> {
        let items = self.sort();
        let packed = self.packed.span();
        let mut buffer = [0; _];
        let mut other_buffer = [0; _];
        let mut sum = 0i64;
        for (at, item) in items.iter().enumerate() {
            let (entry, weight) = unpack(packed, *item, &mut buffer);
            sum = sum.checked_add(weight).ok_or_else(too_many_copies)?;
            let is_repeated = items.get(at + 1).is_some_and(|next| {
                next >> 32 == item >> 32 && unpack(packed, *next, &mut other_buffer).0.compare(entry).is_eq()
            });
            if !is_repeated && sum != 0 {
                visit(entry, std::mem::take(&mut sum))?;
            }
        }
        Ok(())
    }

    /// One item for each entry, unsorted.
    fn items(&self) -> Vec<u128> {
        let packed = self.packed.span();
        let mut items = Vec::with_capacity(self.size() / 8);
        let mut start = 0;
        let mut end = 0;
        while let Some((entry, weight)) = read_weighted(packed, &mut end) {
            let is_inline = entry.len() <= ITEM_BYTES && weight.unsigned_abs() == 1;
            let inline = INLINE | (entry.len() as u32) << 1 | u32::from(weight < 0);
            items.push(item(entry, if is_inline { inline } else { start as u32 }));
            start = end;
        }
        items
    }

    /// The items, in the order of their entries.
    #[inline(never)]
    fn sort(&mut self) -> Vec<u128> {
        let mut items = self.items();
        let mut tied = vec![(0..items.len(), 0)];
        while let Some((range, depth)) = tied.pop() {
            let mut start = range.start;
            radix::sort(&mut items[range.clone()]);
            for group in items[range].chunk_by_mut(|a, b| a >> 32 == b >> 32) {
                start += group.len();
                // Items with offsets sort before inline items. A group of only inline items is already sorted by
                // length.
                if group.len() > 1 && (group[0] as u32) < INLINE {
                    tied.extend(self.break_tie(group, depth).map(|deeper| (start - group.len()..start, deeper)));
                }
            }
        }
        items
    }

    /// Handles a group of items that hold the same twelve bytes, taken from position `depth` of their entries. It
    /// either sorts them and returns `None`, or loads later bytes into them and returns the position of those bytes.
    fn break_tie(&mut self, group: &mut [u128], depth: usize) -> Option<usize> {
        for inline in group.iter_mut().filter(|item| **item as u32 >= INLINE) {
            let offset = self.size() as u32;
            let mut buffer = [0; _];
            let (entry, weight) = unpack_inline(*inline, &mut buffer);
            write_weighted(&mut self.packed, entry.room(), entry.len(), weight);
            *inline = item(entry, offset);
        }
        let entry = |item: &u128| look_up(self.packed.span(), *item).0;
        if group.len() > MAX_COMPARED_TIES {
            // Skip the prefix that all of them share, since it cannot decide their order.
            let first = entry(&group[0]);
            let deeper = group.iter().map(|item| entry(item).shared_len(first)).min()?.max(depth + ITEM_BYTES);
            if group.iter().any(|item| entry(item).len() > deeper) {
                for slot in group {
                    let entry = entry(slot);
                    *slot = item(entry.after(deeper.min(entry.len())), *slot as u32);
                }
                return Some(deeper);
            }
        }
        group.sort_unstable_by(|a, b| entry(a).compare(entry(b)));
        None
    }
}

/// The item that holds the start of `bytes`, and `handle`.
#[inline(always)]
fn item(bytes: Span, handle: u32) -> u128 {
    leading_bytes(bytes.room(), bytes.len().min(ITEM_BYTES)) | u128::from(handle)
}

/// The entry of `item`, and its weight.
#[inline(always)]
fn unpack<'a>(packed: Span<'a>, item: u128, buffer: &'a mut InlineBuffer) -> (Span<'a>, i64) {
    if item as u32 >= INLINE { unpack_inline(item, buffer) } else { look_up(packed, item) }
}

/// The entry and the weight that an inline item holds.
#[inline(always)]
fn unpack_inline(item: u128, buffer: &mut InlineBuffer) -> (Span<'_>, i64) {
    buffer[..16].copy_from_slice(&item.to_be_bytes());
    (Span::new(buffer, usize::from(item as u8 >> 1)), 1 - 2 * (item & 1) as i64)
}

/// The entry and the weight at the offset that `item` holds.
#[inline(always)]
fn look_up(packed: Span<'_>, item: u128) -> (Span<'_>, i64) {
    read_weighted(packed, &mut (item as u32 as usize)).expect("a handle is the offset of a packed entry")
}
