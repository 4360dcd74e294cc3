//! An external sort that adds up the weights of equal entries.
//!
//! Merging runs costs as much as sorting them, so it makes as few as memory allows. Entries pile up unsorted. Then they
//! are dealt into buckets by [`Splitters`], and each bucket is sorted by itself into one stretch of a single run.

use std::{
    fs::File,
    io::{self, Write},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    ZSet,
    bucket::Bucket,
    chunk::Chunk,
    pages::Pages,
    run::{Place, Run},
    run_writer::{RunWriter, Stretch, StretchWriter},
    splitters::Splitters,
};
use crate::{Env, Error, Reservation, Result, row::Entries};

/// A chunk of this size is dealt within the processor's cache.
const CHUNK_BYTES: usize = 1 << 20;
/// The entry that fills a chunk sticks out of it, mostly by less than this.
const SLACK_BYTES: usize = 1 << 10;
/// A merge costs by the entry and a pile by the byte. Entries longer than this, on average, are cheaper to merge.
const MAX_PILED_ENTRY_BYTES: usize = 64;
/// Past this, a larger run saves little.
const MAX_PILE_BYTES: usize = 512 << 20;
/// A run remembers one entry in this many, to be split by.
const SAMPLE_EVERY: usize = 1024;
/// A run this small stays in memory whatever the limit.
const NEVER_SPILLED_BYTES: usize = 4096;

/// Turns entries pushed in any order, from any number of threads, into a [`ZSet`].
///
/// Each thread fills a pile, and makes a run of it when memory runs short; what is left at the end becomes one more. Runs
/// stay in memory while the limit allows, and go to one temporary file after that.
#[derive(Debug)]
pub struct Sorter {
    env: Env,
    /// What a thread may hold without a reservation.
    allowance: usize,
    idle: Mutex<Vec<Pile>>,
    runs: Mutex<Vec<Arc<Run>>>,
    /// The temporary file and its length.
    spill: Mutex<Option<(Arc<File>, u64)>>,
}

/// Entries that are not sorted yet.
#[derive(Debug, Default)]
struct Pile {
    open: Chunk,
    closed: Vec<Chunk>,
    closed_bytes: usize,
    /// For the closed chunks that are past the allowance.
    reserved: Vec<Reservation>,
}

impl Pile {
    fn take_chunks(&mut self) -> impl Iterator<Item = Chunk> {
        self.closed_bytes = 0;
        self.closed.drain(..).chain([std::mem::take(&mut self.open)]).filter(|chunk| chunk.len() > 0)
    }
}

impl Sorter {
    /// An empty sorter.
    pub fn new(env: &Env) -> Self {
        let allowance = (env.memory_limit() / 32 / env.threads()).clamp(16 << 10, 48 << 20);
        Self { env: env.clone(), allowance, idle: Mutex::default(), runs: Mutex::default(), spill: Mutex::default() }
    }

    /// What `fill` pushes, from one thread.
    pub fn collect(env: &Env, fill: impl FnOnce(&mut Collector) -> Result<()>) -> Result<ZSet> {
        let sorter = Self::new(env);
        fill(&mut sorter.collector())?;
        sorter.finish()
    }

    /// A way in for one thread that makes entries one at a time.
    pub fn collector(&self) -> Collector<'_> {
        let chunk_bytes = self.allowance.min(CHUNK_BYTES);
        Collector { sorter: self, chunk_bytes, pile: self.idle.lock().pop().unwrap_or_default() }
    }

    /// Adds entries.
    pub fn push(&self, entries: &Entries) -> Result<()> {
        let mut collector = self.collector();
        entries.iter_open_ended().try_for_each(|(bytes, len, weight)| collector.push_start_of(bytes, len, weight))
    }

    /// Everything pushed.
    pub fn finish(self) -> Result<ZSet> {
        let mut piles = std::mem::take(&mut *self.idle.lock());
        let chunks = piles.iter_mut().flat_map(Pile::take_chunks).collect();
        self.sort(&self.env, chunks, piles.into_iter().flat_map(|pile| pile.reserved).collect())?;
        Ok(ZSet { runs: self.runs.into_inner() })
    }

    /// Closes the open chunk of `pile` or, if there is no memory for another, makes the pile a run.
    #[cold]
    fn make_room(&self, pile: &mut Pile) -> Result<()> {
        let size = pile.open.size();
        pile.closed_bytes += size;
        if pile.closed_bytes >= self.allowance {
            let most = (self.env.memory_limit() / 4 / self.env.threads()).min(MAX_PILE_BYTES);
            let is_worth_it = pile.closed_bytes < most && size <= pile.open.len() * MAX_PILED_ENTRY_BYTES;
            let Some(reserved) = is_worth_it.then(|| self.env.reserve(size)).flatten() else {
                // The other threads are busy filling their own piles.
                let reserved = std::mem::take(&mut pile.reserved);
                return self.sort(&self.env.single_threaded(), pile.take_chunks().collect(), reserved);
            };
            pile.reserved.push(reserved);
        }
        let next = Chunk::with_capacity(self.allowance.min(CHUNK_BYTES) + SLACK_BYTES);
        pile.closed.push(std::mem::replace(&mut pile.open, next));
        Ok(())
    }

    /// Makes a run of `chunks`, which fill the `reserved` memory.
    fn sort(&self, env: &Env, chunks: Vec<Chunk>, reserved: Vec<Reservation>) -> Result<()> {
        let splitters = Splitters::of(&chunks);
        let buckets = self.deal(env, chunks, &splitters)?;
        // The first lot of each bucket goes into the first run, and so on. Mostly there is no other.
        let mut buckets = Vec::from_iter(buckets.into_iter().map(Vec::into_iter));
        let mut reserved = Some(reserved);
        loop {
            let lots = buckets.iter_mut().enumerate().filter_map(|(bucket, lots)| Some((bucket, lots.next()?)));
            let lots = Vec::from_iter(lots);
            let writer = RunWriter::in_memory();
            if lots.is_empty() {
                return Ok(());
            }
            let sort = |(bucket, lot)| write_sorted(Bucket::new(lot), bucket, writer.stretch(splitters.start(bucket)));
            let (stretches, samples): (Vec<_>, Vec<_>) = env.parallel(lots, sort)?.into_iter().unzip();
            drop(reserved.take_if(|_| buckets.iter().all(|lots| lots.len() == 0)));
            if let (pages, Some(tree)) = writer.finish(stretches).map_err(spill_failed)? {
                let run = Run { tree, place: self.place(pages).map_err(spill_failed)?, samples: samples.concat() };
                self.runs.lock().push(Arc::new(run));
            }
        }
    }

    /// The entries of each bucket, in lots that can be sorted at once. It has several if a great many are alike.
    fn deal(&self, env: &Env, chunks: Vec<Chunk>, splitters: &Splitters) -> Result<Vec<Vec<Pages>>> {
        let buckets = Vec::from_iter((0..splitters.buckets()).map(|_| Mutex::new(Vec::<Pages>::new())));
        let most = (self.allowance / 4).max(2 * CHUNK_BYTES);
        let take = |bucket: usize, packed: &[u8]| {
            let mut lots = buckets[bucket].lock();
            let mut lot = lots.pop_if(|lot| lot.len() < most).unwrap_or_default();
            lot.extend(packed);
            lots.push(lot);
        };
        let env = if splitters.buckets() > 1 { env.clone() } else { env.single_threaded() };
        env.parallel(chunks, |chunk| {
            chunk.deal(splitters, take);
            Ok::<_, Error>(())
        })?;
        Ok(buckets.into_iter().map(Mutex::into_inner).collect())
    }

    /// Keeps a run in memory if there is room, and else spills it.
    fn place(&self, run: Pages) -> io::Result<Place> {
        let reserved = self.env.reserve(run.size());
        if reserved.is_some() || run.size() <= NEVER_SPILLED_BYTES {
            return Ok(Place::Temporary { blob: Arc::new(run), start: 0, _reserved: reserved });
        }
        let mut spill = self.spill.lock();
        let (file, len) = match &mut *spill {
            Some(open) => open,
            None => spill.insert((Arc::new(tempfile::tempfile()?), 0)),
        };
        let start = *len;
        *len += run.len() as u64;
        run.into_pages().try_for_each(|page| file.write_all(&page))?;
        Ok(Place::Temporary { blob: file.clone(), start, _reserved: None })
    }
}

/// One of a [`Sorter`]'s piles, on loan to a thread until this is dropped.
#[derive(Debug)]
pub struct Collector<'a> {
    sorter: &'a Sorter,
    chunk_bytes: usize,
    pile: Pile,
}

impl Collector<'_> {
    /// Adds an entry, unless its weight is zero.
    pub fn push(&mut self, entry: &[u8], weight: i64) -> Result<()> {
        self.push_start_of(entry, entry.len(), weight)
    }

    #[inline(always)]
    fn push_start_of(&mut self, bytes: &[u8], len: usize, weight: i64) -> Result<()> {
        if weight != 0 {
            self.pile.open.push(bytes, len, weight);
        }
        if self.pile.open.size() >= self.chunk_bytes { self.sorter.make_room(&mut self.pile) } else { Ok(()) }
    }
}

impl Drop for Collector<'_> {
    fn drop(&mut self) {
        self.sorter.idle.lock().push(std::mem::take(&mut self.pile));
    }
}

/// Writes `bucket` as a stretch, and returns that with a sample of it.
fn write_sorted(bucket: Bucket, number: usize, mut stretch: StretchWriter<Pages>) -> Result<(Stretch, Vec<Vec<u8>>)> {
    // Each bucket starts counting elsewhere, so that those of a few long entries are sampled fairly too.
    let mut samples = Vec::new();
    let mut entries = number * (SAMPLE_EVERY * 5 / 8 + 1);
    bucket.drain_sorted(|entry, weight| {
        entries += 1;
        if entries.is_multiple_of(SAMPLE_EVERY) {
            samples.push(entry.bytes().to_vec());
        }
        stretch.push(entry, weight).map_err(spill_failed)
    })?;
    Ok((stretch.finish().map_err(spill_failed)?, samples))
}

/// The error for a temporary file that could not be written or read.
pub fn spill_failed(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::Storage(format!(
        "cannot spill to {}: {error}; point TMPDIR at a disk with room, or raise the memory limit",
        folder.display()
    ))
}
