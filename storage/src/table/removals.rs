//! Filters out the rows that a table's pending log has removed, during a scan.
//!
//! With a pk, a row is gone exactly when its key has a removal with a later stamp. That can be decided for each row
//! alone, so files can be read in any order, and pages can be skipped. Without a pk, each removal cancels the first
//! copy of its row that the scan meets. Skipping a page is still safe, because a filter that rules out one copy rules
//! out all.
//!
//! If the removals do not fit in memory, the table is read in several passes, each for the keys in one range of hashes.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use super::{TableView, scan::StampedRows};
use crate::{
    Env, Result, ZBatch,
    row::{KeyMap, Layout},
};

const ALL_HASHES: RangeInclusive<u64> = 0..=u64::MAX;
/// The limit on a pass's memory. It keeps the number of keys below the 2^32 that a [`KeyMap`] can hold.
const MAX_BYTES: u64 = 64 << 30;

/// The removals that one pass over a table applies.
pub(super) struct Removals {
    layout: Layout,
    has_pk: bool,
    /// The hashes of the keys that this pass covers.
    hashes: RangeInclusive<u64>,
    max_bytes: u64,
    keys: KeyMap,
    /// With a pk, the stamp of each key's latest removal. Without one, how many copies of each row are still to be
    /// removed.
    values: Vec<AtomicI64>,
}

impl Removals {
    /// An empty set for a pass that covers the hashes from `start` on. The range shrinks if the removals do not fit in
    /// memory.
    pub fn new(env: &Env, view: &TableView, key_columns: &[usize], start: u64) -> Result<Self> {
        let schema = Arc::new(view.schema.project(key_columns)?);
        let has_pk = !view.pk.is_empty();
        let layout = if has_pk {
            Layout::keyed(schema, &Vec::from_iter(0..key_columns.len()))
        } else {
            Layout::whole_row(schema)
        }?;
        let hashes = start..=u64::MAX;
        let max_bytes = (env.memory_limit() as u64 / 4).min(MAX_BYTES);
        Ok(Self { layout, has_pk, hashes, max_bytes, keys: KeyMap::default(), values: Vec::new() })
    }

    /// The hash at which the next pass starts, if there has to be one.
    pub fn next_start(&self) -> Option<u64> {
        self.hashes.end().checked_add(1)
    }

    /// Whether `key` belongs to this pass.
    fn covers(&self, key: &[u8]) -> bool {
        self.hashes == ALL_HASHES || self.hashes.contains(&twox_hash::XxHash3_64::oneshot(key))
    }

    /// Records the removals among `logged`.
    pub fn add_removals(&mut self, logged: &StampedRows) -> Result<()> {
        for ((key, weight), stamp) in self.layout.encode_keys(&logged.keys)?.iter().zip(logged.stamps.values()) {
            if weight < 0 && self.covers(key) {
                let number = self.keys.insert(key);
                self.values.resize_with(self.keys.len(), AtomicI64::default);
                let value = self.values[number].get_mut();
                *value = if self.has_pk { *stamp.max(value) } else { value.saturating_sub(weight) };
            }
        }
        let size = |this: &Self| (this.keys.size() + size_of_val(&this.values[..])) as u64;
        while size(self) > self.max_bytes && self.keys.len() > 1 && self.hashes.start() < self.hashes.end() {
            self.halve();
        }
        Ok(())
    }

    /// Leaves the upper half of its hashes to a later pass.
    fn halve(&mut self) {
        self.hashes = *self.hashes.start()..=self.hashes.start().midpoint(*self.hashes.end());
        let keys = std::mem::take(&mut self.keys);
        let values = std::mem::take(&mut self.values);
        for (number, value) in values.into_iter().enumerate() {
            if self.covers(keys.key(number)) {
                self.keys.insert(keys.key(number));
                self.values.push(value);
            }
        }
    }

    /// Whether some removal has matched no row so far. It is always false with a pk, where only the key matters.
    pub fn has_unmatched(&self) -> bool {
        !self.has_pk && self.values.iter().any(|copies| copies.load(Relaxed) > 0)
    }

    /// The given rows that belong to this pass and have not been removed.
    pub fn remaining_rows(&self, StampedRows { rows, keys, stamps }: StampedRows) -> Result<ZBatch> {
        let keys = self.layout.encode_keys(&keys)?;
        let numbers = self.keys.find_all(&keys, |key| key);
        let remaining_weight = |(row, (key, weight)): (usize, (&[u8], i64))| {
            if weight < 0 || !self.covers(key) {
                return 0;
            }
            match numbers[row].map(|number| &self.values[number]) {
                None => weight,
                Some(removed_at) if self.has_pk => weight * i64::from(removed_at.load(Relaxed) <= stamps.value(row)),
                // A table without a pk is scanned on one thread, so the order is fixed.
                Some(copies) => weight - copies.fetch_sub(weight, Relaxed).clamp(0, weight),
            }
        };
        let weights: Vec<i64> = keys.iter().enumerate().map(remaining_weight).collect();
        let keep = weights.iter().map(|weight| *weight > 0).collect::<Vec<_>>().into();
        Ok(ZBatch { weights: weights.into(), ..rows }.filter(&keep)?)
    }
}
