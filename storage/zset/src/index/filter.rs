//! Bloom filters over a run's keys. They let a lookup skip a run that does not hold its key.
//!
//! Each filter is a block, and covers a range of keys. The *directory* is a branch whose children are the filters, and
//! whose fences are their first keys. A key whose entries lie under two filters is in both.

use bytes::Bytes;

use super::{block::Branch, run::SortedRun};
use crate::Result;

/// A filter covers at most this many keys.
pub const FILTER_KEYS: usize = 8192;
/// With this many bits for each key, about 2% of the absent keys pass.
const BITS_PER_KEY: usize = 10;
/// How many bits a key sets. They are all in one 64-bit word, so a test is one memory access.
const PROBES: u32 = 4;
/// The directory is not worth reading for fewer lookups than this.
const MIN_LOOKUPS: u32 = 4;

pub fn hash(key: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(key)
}

/// The number of the word that `hash` belongs to in a filter of `words` words, and its bits there.
fn position(hash: u64, words: usize) -> (usize, u64) {
    let bits = (0..PROBES).fold(0, |bits, probe| bits | 1 << (hash >> (6 * probe) & 63));
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

/// The body of a filter for the keys with these `hashes`.
pub fn write(hashes: &[u64]) -> Vec<u8> {
    let mut words = vec![0u64; (hashes.len() * BITS_PER_KEY).div_ceil(64)];
    for hash in hashes {
        let (word, bits) = position(*hash, words.len());
        words[word] |= bits;
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// Reads the filters of one run. A filter is larger than a leaf, so it is read only for the second key in its range.
#[derive(Default)]
pub struct FilterReader {
    lookups: u32,
    directory: Option<Branch>,
    /// The number of the filter that the last key belonged to, and its body if that has been read.
    current: Option<(usize, Option<Bytes>)>,
}

impl FilterReader {
    /// Whether `run` certainly has no entry of `key`.
    pub fn rules_out(&mut self, run: &SortedRun, key: &[u8]) -> Result<bool> {
        self.lookups = self.lookups.saturating_add(1);
        let Some(at) = run.tree.filters.filter(|_| self.lookups >= MIN_LOOKUPS) else { return Ok(false) };
        let directory = match &self.directory {
            Some(directory) => directory,
            None => self.directory.insert(run.branch(at)?),
        };
        let number = directory.find(key);
        let body = match &mut self.current {
            Some((current, Some(body))) if *current == number => body,
            Some((current, body)) if *current == number => body.insert(run.read_hot(directory.child(number))?),
            current => {
                *current = Some((number, None));
                return Ok(false);
            }
        };
        let (words, _) = body.as_chunks();
        let (word, bits) = position(hash(key), words.len());
        Ok(u64::from_le_bytes(*words.get(word).ok_or_else(|| run.damaged())?) & bits != bits)
    }
}
