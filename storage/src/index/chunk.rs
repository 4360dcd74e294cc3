//! Entries in memory, arranged to be sorted quickly.
//!
//! Each entry is an *item*: twelve of its bytes above a 32-bit handle, in one integer. Items are sorted as plain integers,
//! and only where they tie are the next twelve bytes fetched. A short entry of weight 1 or -1 is all in its item, so the
//! commonest index entries are never looked up at all; any other has a record, which the handle points to.

use crate::row::head;

const ITEM_BYTES: usize = 12;
/// Marks a handle that holds a length and a sign in place of an offset.
const INLINE: u32 = 1 << 31;
/// A record is a weight, a length, and the entry.
const HEADER_BYTES: usize = 12;
/// Up to this many ties are settled by comparing whole entries.
const FEW: usize = 8;

#[derive(Debug, Default)]
pub struct Chunk {
    items: Vec<u128>,
    /// The sorter seals a chunk long before an offset here could reach `INLINE`.
    records: Vec<u8>,
}

impl Chunk {
    #[inline]
    pub fn push(&mut self, entry: &[u8], weight: i64) {
        let handle = if entry.len() <= ITEM_BYTES && weight.unsigned_abs() == 1 {
            INLINE | (entry.len() as u32) << 1 | u32::from(weight < 0)
        } else {
            write_record(&mut self.records, entry, weight)
        };
        self.items.push(item(entry, handle));
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// The memory that it fills.
    pub fn size(&self) -> usize {
        size_of_val(&self.items[..]) + self.records.len()
    }

    pub fn append(&mut self, other: &Self) {
        other.items.iter().for_each(|item| with_entry(&other.records, *item, |entry, weight| self.push(entry, weight)));
    }

    /// Shows `visit` every entry in order, and leaves the chunk empty.
    pub fn drain_sorted<E>(&mut self, mut visit: impl FnMut(&[u8], i64) -> Result<(), E>) -> Result<(), E> {
        self.sort();
        for items in self.items.chunks(64) {
            // Records are now met in random order. Touching several in a tight loop overlaps their cache misses.
            let first_byte = |item: &u128| self.records.get(*item as u32 as usize).copied().unwrap_or(0);
            std::hint::black_box(items.iter().map(first_byte).fold(0, u8::wrapping_add));
            items.iter().try_for_each(|item| with_entry(&self.records, *item, &mut visit))?;
        }
        self.items.clear();
        self.records.clear();
        Ok(())
    }

    fn sort(&mut self) {
        let Self { items, records } = self;
        let mut tied = vec![(0..items.len(), 0)];
        while let Some((range, depth)) = tied.pop() {
            let mut start = range.start;
            items[range.clone()].sort_unstable();
            for group in items[range].chunk_by_mut(|a, b| a >> 32 == b >> 32) {
                let group_range = start..start + group.len();
                start = group_range.end;
                // Records sort before inline items, and those are already in order of length.
                if group.len() == 1 || group[0] as u32 >= INLINE {
                    continue;
                }
                for inline in group.iter_mut().filter(|item| **item as u32 >= INLINE) {
                    *inline =
                        with_entry(&[], *inline, |entry, weight| item(entry, write_record(records, entry, weight)));
                }
                let (deeper, entry) = (depth + ITEM_BYTES, |item: u128| read_record(records, item as u32).0);
                if group.len() > FEW && group.iter().any(|item| entry(*item).len() > deeper) {
                    group
                        .iter_mut()
                        .for_each(|slot| *slot = item(entry(*slot).get(deeper..).unwrap_or_default(), *slot as u32));
                    tied.push((group_range, deeper));
                } else {
                    group.sort_unstable_by_key(|item| entry(*item));
                }
            }
        }
    }
}

#[inline]
fn item(bytes: &[u8], handle: u32) -> u128 {
    let low = head(bytes.get(8..).unwrap_or_default()) & !u64::from(u32::MAX);
    u128::from(head(bytes)) << 64 | u128::from(low | u64::from(handle))
}

#[inline]
fn with_entry<R>(records: &[u8], item: u128, visit: impl FnOnce(&[u8], i64) -> R) -> R {
    let (handle, bytes) = (item as u32, item.to_be_bytes());
    let (entry, weight) = match handle.checked_sub(INLINE) {
        Some(inline) => (&bytes[..inline as usize >> 1], 1 - 2 * i64::from(inline & 1)),
        None => read_record(records, handle),
    };
    visit(entry, weight)
}

#[inline]
fn write_record(records: &mut Vec<u8>, entry: &[u8], weight: i64) -> u32 {
    let offset = records.len() as u32;
    records.extend_from_slice(&(u128::from(weight as u64) | (entry.len() as u128) << 64).to_le_bytes()[..HEADER_BYTES]);
    records.extend_from_slice(entry);
    offset
}

#[inline]
fn read_record(records: &[u8], offset: u32) -> (&[u8], i64) {
    let (mut header, (stored, rest)) = ([0; 16], records[offset as usize..].split_at(HEADER_BYTES));
    header[..HEADER_BYTES].copy_from_slice(stored);
    let header = u128::from_le_bytes(header);
    (&rest[..(header >> 64) as usize], header as i64)
}
