//! An external sort that adds up the weights of equal entries.

use std::{
    fs::File,
    io::{self, Write},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    PARALLEL_ENTRIES, Sorted,
    cursor::{head, too_many_copies},
    run::{Place, Run, RunWriter},
};
use crate::{Env, Error, Result, row::Entries};

/// A chunk of this many entries is sorted within the processor's cache.
const CHUNK_ENTRIES: usize = 1 << 19;
/// A run this small stays in memory whatever the limit.
const NEVER_SPILLED_BYTES: usize = 4096;

/// Turns entries pushed in any order, from any number of threads, into a [`Sorted`].
///
/// Each thread fills a chunk, and sorts it into a run when it is full. Runs stay in memory while the limit allows, and
/// go to one temporary file after that.
#[derive(Debug)]
pub struct Sorter {
    env: Env,
    chunk_bytes: usize,
    open: Mutex<Vec<Entries>>,
    runs: Mutex<Vec<Arc<Run>>>,
    /// The temporary file and its length.
    spill: Mutex<Option<(Arc<File>, u64)>>,
}

impl Sorter {
    /// An empty sorter.
    pub fn new(env: &Env) -> Self {
        let chunk_bytes = (env.memory_limit() / 32 / env.threads()).clamp(16 << 10, 48 << 20);
        Self { env: env.clone(), chunk_bytes, open: Mutex::default(), runs: Mutex::default(), spill: Mutex::default() }
    }

    /// Adds entries.
    pub fn push(&self, entries: &Entries) -> Result<()> {
        let mut chunk = self.open.lock().pop().unwrap_or_default();
        chunk.extend(entries);
        if chunk.len() >= CHUNK_ENTRIES || chunk.size() >= self.chunk_bytes {
            self.seal(&chunk)?;
            chunk.clear();
        }
        self.open.lock().push(chunk);
        Ok(())
    }

    /// Adds `entries` and empties it, once it holds a batch's worth. For callers that make entries one at a time;
    /// they [`push`](Self::push) what is left at the end.
    #[inline]
    pub fn drain_if_full(&self, entries: &mut Entries) -> Result<()> {
        if entries.size() >= self.chunk_bytes.min(256 << 10) {
            self.push(entries)?;
            entries.clear();
        }
        Ok(())
    }

    /// Everything pushed.
    pub fn finish(self) -> Result<Sorted> {
        let mut chunks = std::mem::take(&mut *self.open.lock());
        if chunks.len() > 1 && chunks.iter().map(Entries::len).sum::<usize>() < PARALLEL_ENTRIES as usize {
            let others = chunks.split_off(1);
            others.iter().for_each(|other| chunks[0].extend(other));
        }
        self.env.parallel(chunks, |chunk| self.seal(&chunk))?;
        Ok(Sorted { runs: self.runs.into_inner() })
    }

    fn seal(&self, chunk: &Entries) -> Result<()> {
        let mut writer = RunWriter::in_memory(chunk.size() / 2);
        let mut order = sort(chunk).into_iter().map(position).peekable();
        while let Some(first) = order.next() {
            let (entry, mut weight) = (chunk.get(first), chunk.weight(first));
            while let Some(equal) = order.next_if(|next| chunk.get(*next) == entry) {
                weight = weight.checked_add(chunk.weight(equal)).ok_or_else(too_many_copies)?;
            }
            if weight != 0 {
                writer.push(entry, weight).map_err(spill_failed)?;
            }
        }
        let (mut bytes, Some((tree, samples))) = writer.finish().map_err(spill_failed)? else { return Ok(()) };
        let reserved = self.env.reserve(bytes.len());
        let place = if reserved.is_some() || bytes.len() <= NEVER_SPILLED_BYTES {
            bytes.shrink_to_fit();
            Place::Memory { bytes: bytes.into(), _reserved: reserved }
        } else {
            self.spill(&bytes).map_err(spill_failed)?
        };
        self.runs.lock().push(Arc::new(Run { tree, place, samples }));
        Ok(())
    }

    fn spill(&self, bytes: &[u8]) -> io::Result<Place> {
        let mut spill = self.spill.lock();
        let (file, len) = match &mut *spill {
            Some(open) => open,
            None => spill.insert((Arc::new(tempfile::tempfile()?), 0)),
        };
        let start = *len;
        file.write_all(bytes)?;
        *len += bytes.len() as u64;
        Ok(Place::Spilled { file: file.clone(), start })
    }
}

fn spill_failed(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::Storage(format!(
        "cannot spill to {}: {error}; point TMPDIR at a disk with room, or raise the memory limit",
        folder.display()
    ))
}

/// How many bytes of an entry each pass of [`sort`] compares.
const PASS_BYTES: usize = 12;

/// An item of [`sort`] is some bytes of an entry above the entry's position.
fn item(chunk: &Entries, position: usize, depth: usize) -> u128 {
    let bytes = chunk.get(position).get(depth..).unwrap_or_default();
    let low = head(bytes.get(8..).unwrap_or_default()) & !u64::from(u32::MAX);
    u128::from(head(bytes)) << 64 | u128::from(low) | position as u128
}

fn position(item: u128) -> usize {
    item as u32 as usize
}

/// Sorts as plain integers, a few bytes at a time, going deeper only where entries tie.
fn sort(chunk: &Entries) -> Vec<u128> {
    const FEW: usize = 8;
    let mut items: Vec<u128> = (0..chunk.len()).map(|position| item(chunk, position, 0)).collect();
    let mut tied = vec![(0..items.len(), 0)];
    while let Some((range, depth)) = tied.pop() {
        let mut start = range.start;
        items[range.clone()].sort_unstable();
        for group in items[range].chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            let deeper = depth + PASS_BYTES;
            if group.len() > FEW && group.iter().any(|item| chunk.get(position(*item)).len() > deeper) {
                group.iter_mut().for_each(|slot| *slot = item(chunk, position(*slot), deeper));
                tied.push((start..start + group.len(), deeper));
            } else if group.len() > 1 {
                group.sort_unstable_by_key(|item| chunk.get(position(*item)));
            }
            start += group.len();
        }
    }
    items
}
