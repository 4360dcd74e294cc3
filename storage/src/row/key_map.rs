//! A hash table that numbers byte strings.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable, hash_table::Entry};

use super::Entries;

/// Gives each distinct key a number, counting from zero, by which callers keep their own values.
#[derive(Debug, Default)]
pub struct KeyMap {
    keys: Entries,
    numbers: HashTable<usize>,
    hasher: DefaultHashBuilder,
}

impl KeyMap {
    /// The number of `key`, which is [`len`](Self::len) before the call if the key is new.
    pub fn insert(&mut self, key: &[u8]) -> usize {
        let Self { keys, numbers, hasher } = self;
        match numbers.entry(hasher.hash_one(key), |at| keys.get(*at) == key, |at| hasher.hash_one(keys.get(*at))) {
            Entry::Occupied(found) => *found.get(),
            Entry::Vacant(slot) => {
                keys.push(key, 1);
                *slot.insert(keys.len() - 1).get()
            }
        }
    }

    /// The number of `key`, if it has one.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.numbers.find(self.hasher.hash_one(key), |at| self.keys.get(*at) == key).copied()
    }

    /// The key with this number.
    pub fn key(&self, number: usize) -> &[u8] {
        self.keys.get(number)
    }

    /// How many keys it holds.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}
