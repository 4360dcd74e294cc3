//! A multiset of encoded values, for the metrics that must keep every value.

use std::collections::BTreeMap;

use datafusion::error::Result;

use crate::metric::state::{put_bytes, put_int, take_bytes, take_int};

/// Encoded values in sorted order, each with its number of copies.
#[derive(Clone, Default)]
pub struct Multiset {
    counts: BTreeMap<Box<[u8]>, i64>,
    heap_size: usize,
}

impl Multiset {
    /// Adds `weight` copies of a value. Returns 1 if the value is new, -1 if its last copy was removed, and otherwise
    /// 0.
    pub fn add(&mut self, value: &[u8], weight: i64) -> i64 {
        const ENTRY_OVERHEAD: usize = 56;
        let Some(count) = self.counts.get_mut(value) else {
            self.counts.insert(value.into(), weight);
            self.heap_size += value.len() + ENTRY_OVERHEAD;
            return 1;
        };
        *count += weight;
        if *count != 0 {
            return 0;
        }
        self.counts.remove(value);
        self.heap_size -= value.len() + ENTRY_OVERHEAD;
        -1
    }

    /// The least value.
    pub fn first(&self) -> Option<&[u8]> {
        self.counts.first_key_value().map(|(value, _)| &**value)
    }

    /// An estimate of the bytes that it has allocated.
    pub fn heap_size(&self) -> usize {
        self.heap_size
    }

    /// Appends its values and their counts as bytes.
    pub fn save(&self, out: &mut Vec<u8>) {
        put_int(out, self.counts.len() as u64);
        for (value, count) in &self.counts {
            put_bytes(out, value);
            put_int(out, *count);
        }
    }

    /// Reads a saved multiset and merges it into this one. It calls `appeared` for each value that is new here.
    pub fn load(&mut self, bytes: &mut &[u8], mut appeared: impl FnMut(&[u8])) -> Result<()> {
        for _ in 0..take_int::<usize>(bytes)? {
            let value = take_bytes(bytes)?;
            if self.add(value, take_int(bytes)?) == 1 {
                appeared(value);
            }
        }
        Ok(())
    }
}
