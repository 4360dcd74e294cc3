//! Adds up equal entries before they are sorted. A hash lookup is several times as fast as sorting an entry, so this
//! pays when most entries are repeats, as the values of an extreme in a few large groups often are.

use super::too_many_copies;
use crate::{
    Result,
    row::{Entries, KeyMap},
};

/// The table is emptied at this size, so that it stays in the processor's cache.
const MAX_BYTES: usize = 4 << 20;
/// Combining begins only after this many entries. Each time that it does not pay, the pause grows by [`BACK_OFF`].
const FIRST_PAUSE: u64 = 1 << 18;
const BACK_OFF: u64 = 32;
/// Combining pays if at least this many entries become one.
const MIN_REPEATS: usize = 3;
/// The first try ends early if this many entries have almost no repeats. Later tries go on, since values may come in a
/// long cycle.
const SAMPLE_ENTRIES: usize = 8192;

/// One thread's table of distinct entries.
#[derive(Debug, Default)]
pub struct Combiner {
    entries: KeyMap,
    weights: Vec<i64>,
    /// How many entries went into the table.
    taken: usize,
    /// How many entries have passed it by since it last did not pay, and how often it has not paid.
    passed: u64,
    failures: u32,
}

impl Combiner {
    /// Takes `entries` and returns true, unless it is pausing.
    pub fn try_take(&mut self, entries: &Entries) -> Result<bool> {
        if self.passed < FIRST_PAUSE.saturating_mul(BACK_OFF.saturating_pow(self.failures)) {
            self.passed += entries.len() as u64;
            return Ok(false);
        }
        for (known, (entry, weight)) in self.entries.find_all(entries, |entry| entry).into_iter().zip(entries.iter()) {
            let number = known.unwrap_or_else(|| self.entries.insert(entry));
            if number == self.weights.len() {
                self.weights.push(0);
            }
            self.weights[number] = self.weights[number].checked_add(weight).ok_or_else(too_many_copies)?;
        }
        self.taken += entries.len();
        Ok(true)
    }

    /// Whether the table has grown as far as it should. It may take at most `room` bytes.
    pub fn is_full(&self, room: usize) -> bool {
        let has_few_repeats = self.taken >= SAMPLE_ENTRIES && 100 * self.weights.len() > 99 * self.taken;
        self.entries.size() >= MAX_BYTES.min(room) || self.failures == 0 && has_few_repeats
    }

    /// Empties the table, and returns its entries with their total weights.
    pub fn drain(&mut self) -> Entries {
        let (distinct, weights) = (std::mem::take(&mut self.entries), std::mem::take(&mut self.weights));
        if std::mem::take(&mut self.taken) < MIN_REPEATS * weights.len() {
            (self.passed, self.failures) = (0, self.failures + 1);
        }
        let mut entries = Entries::default();
        weights.into_iter().enumerate().for_each(|(number, weight)| entries.push(distinct.key(number), weight));
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_try_ends_early_when_nothing_repeats() {
        let mut entries = Entries::default();
        (0..SAMPLE_ENTRIES as u32).for_each(|number| entries.push(&number.to_be_bytes(), 1));
        let mut combiner = Combiner::default();
        for ends_early in [true, false] {
            while !combiner.try_take(&entries).unwrap() {}
            assert_eq!(combiner.is_full(usize::MAX), ends_early);
            assert!(combiner.drain().iter().eq(entries.iter()));
        }
    }
}
