//! A hash table that numbers byte strings.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Entries;

/// Gives each distinct key a number, counting from zero, by which callers keep their own values.
///
/// A large table's cost is its cache misses. So a short key lies in its slot, where comparing it needs no further read,
/// and a batch is looked up in a loop so small that the processor waits for several rows' misses at once.
#[derive(Debug, Default)]
pub struct KeyMap {
    keys: Entries,
    slots: HashTable<Slot>,
    hasher: DefaultHashBuilder,
}

/// A tag in the high 96 bits, and a number in the low 32.
type Slot = u128;

/// The longest key that is its own tag, after a byte for its length. A longer key's tag is its hash.
const SHORT: usize = 11;
const LONG: Slot = 0xFF << 120;

impl KeyMap {
    /// The number of `key`, which is [`len`](Self::len) before the call if the key is new.
    pub fn insert(&mut self, key: &[u8]) -> usize {
        self.find(key).unwrap_or_else(|| {
            let number = u32::try_from(self.len()).expect("the memory limit keeps a table far below 2^32 keys");
            let (slot, hasher) = (self.tag(key) | Slot::from(number), &self.hasher);
            self.slots.insert_unique(hasher.hash_one(slot >> 32), slot, |slot| hasher.hash_one(slot >> 32));
            self.keys.push(key, 1);
            number as usize
        })
    }

    /// The number of `key`, if it has one.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let tag = self.tag(key);
        self.find_slot(tag, |number| tag < LONG || self.key(number) == key)
    }

    /// [`find`](Self::find) for each of `keys`.
    pub fn find_all<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Vec<Option<usize>> {
        let tagged: Vec<_> = keys.map(|key| (self.tag(key), key)).collect();
        let mut numbers: Vec<_> = tagged.iter().map(|(tag, _)| self.find_slot(*tag, |_| true)).collect();
        for (number, (tag, key)) in numbers.iter_mut().zip(tagged) {
            if tag >= LONG && number.is_some_and(|number| self.key(number) != key) {
                *number = self.find(key);
            }
        }
        numbers
    }

    #[inline]
    fn tag(&self, key: &[u8]) -> Slot {
        if key.len() > SHORT {
            return LONG | Slot::from(self.hasher.hash_one(key)) << 32;
        }
        let bytes = key.iter().fold(0, |bytes, byte| bytes << 8 | Slot::from(*byte));
        (key.len() as Slot) << 120 | bytes << 32
    }

    #[inline]
    fn find_slot(&self, tag: Slot, is_key: impl Fn(usize) -> bool) -> Option<usize> {
        let matches = |slot: &Slot| slot >> 32 == tag >> 32 && is_key(*slot as u32 as usize);
        self.slots.find(self.hasher.hash_one(tag >> 32), matches).map(|slot| *slot as u32 as usize)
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

    /// The memory that it fills.
    pub fn size(&self) -> usize {
        self.keys.size() + self.slots.allocation_size()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_only_in_length_or_in_one_byte_stay_apart() {
        let keys: Vec<_> = (1..2 * SHORT)
            .flat_map(|len| (0..=len).map(move |at| (0..len).map(|i| if i == at { 0xFF } else { 0 }).collect()))
            .chain([Vec::new()])
            .collect();
        let mut map = KeyMap::default();
        for (number, key) in keys.iter().enumerate().take(100) {
            assert_eq!([map.insert(key), map.insert(key)], [number; 2]);
        }
        let wanted: Vec<_> = (0..keys.len()).map(|number| (number < 100).then_some(number)).collect();
        assert_eq!(map.find_all(keys.iter().map(Vec::as_slice)), wanted);
    }
}
