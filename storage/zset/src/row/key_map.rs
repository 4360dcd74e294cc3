//! A hash table that numbers byte strings.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Entries, leading_bytes};

/// Gives each distinct key a number, counting from zero. A caller uses the number as an index into its own values.
///
/// In a large hash table, most of the time goes to cache misses. So a short key is stored in its slot, where comparing
/// it needs no further read. And a batch is looked up in a very small loop, so that the processor can wait for the
/// misses of several rows at once.
#[derive(Debug, Default)]
pub struct KeyMap {
    keys: Entries,
    slots: HashTable<Slot>,
    hasher: DefaultHashBuilder,
}

/// A key's tag in the high 96 bits, and its number in the low 32.
type Slot = u128;

/// The tag of a key up to this length is its length and its bytes. The tag of a longer key is its hash.
const MAX_SHORT_KEY_BYTES: usize = 11;
/// The high byte of the tag of a long key.
const LONG_KEY_TAG: Slot = 0xFF << 120;

impl KeyMap {
    /// An empty table with room for this many `keys`.
    pub fn with_capacity(keys: usize) -> Self {
        Self { keys: Entries::with_capacity(keys, 0), slots: HashTable::with_capacity(keys), ..Self::default() }
    }

    /// Adds `key` if it is new, and returns its number. A new key's number is [`len`](Self::len) before the call.
    pub fn insert(&mut self, key: &[u8]) -> usize {
        self.find(key).unwrap_or_else(|| {
            let number = u32::try_from(self.len()).expect("the memory limit keeps a table far below 2^32 keys");
            let slot = self.tag(key, key.len()) | Slot::from(number);
            let hasher = &self.hasher;
            self.slots.insert_unique(hasher.hash_one(slot >> 32), slot, |slot| hasher.hash_one(slot >> 32));
            self.keys.push(key, 1);
            number as usize
        })
    }

    /// The number of `key`, if it has one.
    #[inline]
    fn find(&self, key: &[u8]) -> Option<usize> {
        let tag = self.tag(key, key.len());
        self.find_slot(tag, |number| tag < LONG_KEY_TAG || self.key(number) == key)
    }

    /// Looks up the key of each of `entries`. `key_of` returns the prefix of an entry that is its key.
    pub fn find_all(&self, entries: &Entries, key_of: impl Fn(&[u8]) -> &[u8]) -> Vec<Option<usize>> {
        let tag = |(bytes, len, _): (&[u8], usize, i64)| self.tag(bytes, key_of(&bytes[..len]).len());
        let tags: Vec<_> = entries.iter_with_following_bytes().map(tag).collect();
        // Rows that were sorted repeat a key many times.
        let mut numbers = Vec::with_capacity(tags.len());
        if tags.iter().take(64).zip(tags.iter().skip(1)).filter(|(a, b)| a == b).count() > 48 {
            for same in tags.chunk_by(|a, b| a == b) {
                numbers.resize(numbers.len() + same.len(), self.find_slot(same[0], |_| true));
            }
        } else {
            numbers.extend(tags.iter().map(|tag| self.find_slot(*tag, |_| true)));
        }
        for (row, number) in numbers.iter_mut().enumerate().filter(|(row, _)| tags[*row] >= LONG_KEY_TAG) {
            let key = key_of(entries.get(row));
            if number.is_some_and(|number| self.key(number) != key) {
                *number = self.find(key);
            }
        }
        numbers
    }

    /// The tag of the key that is the first `len` of `bytes`.
    #[inline(always)]
    fn tag(&self, bytes: &[u8], len: usize) -> Slot {
        if len > MAX_SHORT_KEY_BYTES {
            return LONG_KEY_TAG | Slot::from(self.hasher.hash_one(&bytes[..len])) << 32;
        }
        (len as Slot) << 120 | leading_bytes(bytes, len) >> 8
    }

    /// The number in a slot that has `tag`, and whose number `is_key` accepts.
    #[inline]
    fn find_slot(&self, tag: Slot, is_key: impl Fn(usize) -> bool) -> Option<usize> {
        let matches = |slot: &Slot| slot >> 32 == tag >> 32 && is_key(*slot as u32 as usize);
        self.slots.find(self.hasher.hash_one(tag >> 32), matches).map(|slot| *slot as u32 as usize)
    }

    /// The key with this number.
    #[inline]
    pub fn key(&self, number: usize) -> &[u8] {
        self.keys.get(number)
    }

    /// How many keys it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether it holds no keys.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The memory that it uses, in bytes.
    pub fn size(&self) -> usize {
        self.keys.size() + self.slots.allocation_size()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_only_in_length_or_in_one_byte_stay_apart() {
        let keys: Vec<Vec<u8>> = (1..2 * MAX_SHORT_KEY_BYTES)
            .flat_map(|len| (0..=len).map(move |at| (0..len).map(|i| if i == at { 0xFF } else { 0 }).collect()))
            .chain([Vec::new()])
            .collect();
        let mut map = KeyMap::default();
        for (number, key) in keys.iter().enumerate().take(100) {
            assert_eq!([map.insert(key), map.insert(key)], [number; 2]);
        }
        let wanted: Vec<_> = (0..keys.len()).map(|number| (number < 100).then_some(number)).collect();
        let mut entries = Entries::default();
        keys.iter().for_each(|key| entries.push(&[key, &b"rest"[..]].concat(), 1));
        assert_eq!(map.find_all(&entries, |entry| &entry[..entry.len() - 4]), wanted);
    }
}
