//! An external sort that adds up the weights of equal entries.
//!
//! Merging runs takes as long as sorting them, so the sorter makes as few runs as memory allows. It collects entries in
//! buffers, unsorted. Then [`Splitters`] divide them into buckets, and each bucket is sorted separately and becomes one
//! section of a single run. Batches that are [already in order](super::presorted) skip all of that, and rows of
//! integers have [a quicker sort](super::integer_sort).

use std::{
    fs::File,
    io::{self, Write},
    mem::take,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use arrow::buffer::ScalarBuffer;
use parking_lot::{Mutex, RwLock};

use super::{
    ZSet,
    bucket::Bucket,
    chunk::Chunk,
    combiner::Combiner,
    integer_sort::IntegerRows,
    packed,
    pages::Pages,
    presorted::{Ascending, Presorted},
    run::{RunLocation, SortedRun, Tree},
    run_writer::{RunWriter, Section, SectionWriter},
    splitters::Splitters,
};
use crate::{
    Env, Error, Reservation, Result, ZBatch,
    row::{Entries, Layout},
};

/// A chunk of this size fits in the processor's cache while its entries are distributed to buckets.
const CHUNK_BYTES: usize = 1 << 20;
/// Extra capacity for a chunk, because its last entry goes past the chunk's size.
const SLACK_BYTES: usize = 1 << 10;
/// A buffer grows only while its entries average at most this length. The cost of merging runs depends on the number of
/// entries, and the cost of a large buffer on their bytes, so longer entries are cheaper to sort in small runs and
/// merge.
const MAX_BUFFERED_ENTRY_BYTES: usize = 64;
/// A buffer never grows past this size, because larger runs would save little time.
const MAX_BUFFER_BYTES: usize = 512 << 20;
/// A run keeps one entry in this many as a sample, from which [`ZSet::split`] chooses its ranges.
pub(super) const SAMPLE_EVERY: usize = 1024;
/// A run this small stays in memory whatever the limit.
const NEVER_SPILLED_BYTES: usize = 4096;

/// The bytes of a sorted run, its tree, and a sample of its entries.
pub(super) type RunInMemory = (Pages, Tree, Vec<Vec<u8>>);

/// Turns entries pushed in any order, from any number of threads, into a [`ZSet`].
///
/// Each thread fills its own buffer, and sorts it into a run when memory is short. What is left at the end becomes one
/// more run. Runs stay in memory while the limit allows, and after that they go to one temporary file.
#[derive(Debug)]
pub struct Sorter {
    env: Env,
    /// How many bytes a buffer may hold without a reservation.
    unreserved_bytes: usize,
    /// The buffers that no [`Collector`] is using now.
    idle_buffers: Mutex<Vec<SortBuffer>>,
    /// Whether some batch came as entries. Later ones then do too, so that all can be sorted into one run.
    has_entries: AtomicBool,
    presorted: RwLock<Presorted>,
    /// The size of the batches in `presorted`.
    presorted_bytes: AtomicUsize,
    runs: Mutex<Vec<Arc<SortedRun>>>,
    /// The temporary file and its length.
    spill: Mutex<Option<(Arc<File>, u64)>>,
}

/// One thread's entries that are not sorted yet.
#[derive(Debug, Default)]
struct SortBuffer {
    /// The chunk that new entries go to.
    open: Chunk,
    /// The chunks that are full.
    closed: Vec<Chunk>,
    closed_bytes: usize,
    /// The memory reserved for the closed chunks beyond the sorter's `unreserved_bytes`.
    reserved: Vec<Reservation>,
    combiner: Combiner,
    integers: IntegerRows,
    /// The memory reserved for `integers` beyond the sorter's `unreserved_bytes`.
    reserved_for_integers: Vec<Reservation>,
}

impl SortBuffer {
    fn take_chunks(&mut self) -> impl Iterator<Item = Chunk> {
        self.closed_bytes = 0;
        self.closed.drain(..).chain([take(&mut self.open)]).filter(|chunk| chunk.len() > 0)
    }
}

impl Sorter {
    /// An empty sorter.
    pub fn new(env: &Env) -> Self {
        let unreserved_bytes = (env.memory_limit() / 32 / env.threads()).clamp(16 << 10, 48 << 20);
        Self {
            env: env.clone(),
            unreserved_bytes,
            idle_buffers: Mutex::default(),
            has_entries: AtomicBool::new(false),
            presorted: RwLock::default(),
            presorted_bytes: AtomicUsize::new(0),
            runs: Mutex::default(),
            spill: Mutex::default(),
        }
    }

    /// Sorts the entries that `fill` pushes from the calling thread.
    pub fn collect(env: &Env, fill: impl FnOnce(&mut Collector) -> Result<()>) -> Result<ZSet> {
        let sorter = Self::new(env);
        fill(&mut sorter.collector())?;
        sorter.finish()
    }

    /// A handle through which one thread can push entries one at a time.
    pub fn collector(&self) -> Collector<'_> {
        let chunk_bytes = self.unreserved_bytes.min(CHUNK_BYTES);
        Collector { sorter: self, chunk_bytes, buffer: self.idle_buffers.lock().pop().unwrap_or_default() }
    }

    /// Adds the rows of `batch` as entries of `layout`.
    pub fn push_rows(&self, layout: &Layout, batch: &ZBatch) -> Result<()> {
        self.push_rows_returning_entries(layout, batch).map(drop)
    }

    /// As [`push_rows`](Self::push_rows), and returns the entries if it had to encode them.
    pub fn push_rows_returning_entries(&self, layout: &Layout, batch: &ZBatch) -> Result<Option<Entries>> {
        if self.try_push_integers(&batch.weights, || layout.integers(batch))? {
            return Ok(None);
        }
        let entries = layout.encode(batch)?;
        self.push(&entries).map(|()| Some(entries))
    }

    /// Adds rows with these `weights` and returns true, if `columns` gives their [integers](Layout::integers) and they can
    /// be sorted as such. Otherwise the caller must push them as entries.
    pub fn try_push_integers(
        &self,
        weights: &[i64],
        columns: impl FnOnce() -> Result<Option<Vec<ScalarBuffer<i64>>>>,
    ) -> Result<bool> {
        if weights.is_empty() || self.has_entries.load(Relaxed) {
            return Ok(false);
        }
        let Some(columns) = columns()?.filter(|columns| (1..=packed::MAX_FIELDS).contains(&columns.len())) else {
            return Ok(false);
        };
        if self.try_push_presorted(Ascending::integers(&columns, weights))? {
            return Ok(true);
        }
        let Some(mut rows) = IntegerRows::of(&columns, weights) else { return Ok(false) };
        let (size, mut collector) = (rows.size(), self.collector());
        let SortBuffer { integers, reserved_for_integers, .. } = &mut collector.buffer;
        if !integers.try_append(&mut rows) {
            return Ok(false);
        } else if integers.size() >= self.unreserved_bytes {
            match (integers.size() < self.max_buffer_bytes()).then(|| self.env.reserve(size)).flatten() {
                Some(reserved) => reserved_for_integers.push(reserved),
                // Sort on this thread only, because the others are busy filling their own buffers.
                None => self.sort_integers(&self.env.single_threaded(), take(integers), take(reserved_for_integers))?,
            }
        }
        Ok(true)
    }

    /// Sorts `rows` into a run, and releases the memory that was `reserved` for them.
    fn sort_integers(&self, env: &Env, rows: IntegerRows, reserved: Vec<Reservation>) -> Result<()> {
        let run = rows.sort(env)?;
        drop(reserved);
        run.map_or(Ok(()), |run| self.add_run(run, true))
    }

    /// Sorts the rows of integers that are left in the buffers, into one run if their keys allow that.
    fn end_integers(&self) -> Result<()> {
        let (mut all, mut reserved) = (IntegerRows::default(), Vec::new());
        let buffers = &mut *self.idle_buffers.lock();
        for SortBuffer { integers, reserved_for_integers, .. } in buffers {
            if all.try_append(integers) {
                reserved.append(reserved_for_integers);
            } else {
                self.sort_integers(&self.env, take(integers), take(reserved_for_integers))?;
            }
        }
        self.sort_integers(&self.env, all, reserved)
    }

    /// The size at which a buffer is sorted even if there is memory for more.
    fn max_buffer_bytes(&self) -> usize {
        (self.env.memory_limit() / 4 / self.env.threads()).min(MAX_BUFFER_BYTES)
    }

    /// Adds entries.
    pub fn push(&self, entries: &Entries) -> Result<()> {
        if self.try_push_ascending(entries)? {
            return Ok(());
        }
        let mut collector = self.collector();
        let combiner = &mut collector.buffer.combiner;
        if !combiner.try_take(entries)? {
            return collector.push_all(entries);
        }
        let combined = combiner.is_full(self.unreserved_bytes).then(|| combiner.drain());
        combined.map_or(Ok(()), |combined| collector.push_all(&combined))
    }

    /// Adds `entries` and returns true, if they are many, are in order, overlap no such batch, and fit in memory.
    pub fn try_push_ascending(&self, entries: &Entries) -> Result<bool> {
        self.has_entries.fetch_or(!entries.is_empty(), Relaxed);
        self.try_push_presorted(Ascending::entries(entries))
    }

    /// Adds a batch, if it is in order, to the run of such batches, and says whether that took it.
    fn try_push_presorted(&self, entries: Option<Ascending>) -> Result<bool> {
        let Some(entries) = entries else { return Ok(false) };
        let bytes = entries.size();
        let mut memory = self.env.reserve(bytes);
        // When memory is short the run ends, and spills. Ending a small one would free too little.
        if memory.is_none() && self.presorted_bytes.load(Relaxed) >= self.unreserved_bytes {
            self.end_presorted(false)?;
            memory = self.env.reserve(bytes);
        }
        let Some(memory) = memory else { return Ok(false) };
        let presorted = self.presorted.read();
        let is_taken = presorted.try_add(entries, memory).map_err(spill_failed)?;
        self.presorted_bytes.fetch_add(if is_taken { bytes } else { 0 }, Relaxed);
        Ok(is_taken)
    }

    /// Makes a run of the presorted batches so far. Unless it `may_stay` in memory, it spills.
    fn end_presorted(&self, may_stay: bool) -> Result<()> {
        // Other threads wait for the spill, because they would otherwise fill the memory that is not yet free.
        let mut presorted = self.presorted.write();
        self.presorted_bytes.store(0, Relaxed);
        take(&mut *presorted).finish().map_err(spill_failed)?.map_or(Ok(()), |run| self.add_run(run, may_stay))
    }

    /// Sorts what is left, and returns all entries that were pushed.
    pub fn finish(self) -> Result<ZSet> {
        let combined = Vec::from_iter(self.idle_buffers.lock().iter_mut().map(|buffer| buffer.combiner.drain()));
        combined
            .iter()
            .filter(|entries| !entries.is_empty())
            .try_for_each(|entries| self.collector().push_all(entries))?;
        self.end_presorted(true)?;
        self.end_integers()?;
        self.absorb_small_run()?;

        let mut buffers = take(&mut *self.idle_buffers.lock());
        let chunks = buffers.iter_mut().flat_map(SortBuffer::take_chunks).collect();
        self.sort(&self.env, chunks, buffers.into_iter().flat_map(|buffer| buffer.reserved).collect())?;
        Ok(ZSet { runs: self.runs.into_inner() })
    }

    /// If the only run so far is small beside the unsorted entries, moves its entries to those. One run is quicker to
    /// read and to store than two.
    fn absorb_small_run(&self) -> Result<()> {
        let unsorted: usize =
            self.idle_buffers.lock().iter().map(|buffer| buffer.closed_bytes + buffer.open.size()).sum();
        let small = match &mut *self.runs.lock() {
            runs if runs.len() == 1 && 4 * runs[0].bytes() < unsorted as u64 => ZSet { runs: take(runs) },
            _ => return Ok(()),
        };
        let (mut cursor, mut collector) = (small.cursor(), self.collector());
        while cursor.advance()? {
            collector.push(cursor.entry(), cursor.change())?;
        }
        Ok(())
    }

    fn add_run(&self, (pages, tree, samples): RunInMemory, may_stay: bool) -> Result<()> {
        let run = SortedRun { tree, place: self.place(pages, may_stay).map_err(spill_failed)?, samples };
        self.runs.lock().push(Arc::new(run));
        Ok(())
    }

    /// Starts a new chunk in `buffer`. If the buffer should not grow, sorts it into a run instead.
    #[cold]
    fn make_room(&self, buffer: &mut SortBuffer) -> Result<()> {
        let size = buffer.open.size();
        buffer.closed_bytes += size;
        if buffer.closed_bytes >= self.unreserved_bytes {
            let should_grow =
                buffer.closed_bytes < self.max_buffer_bytes() && size <= buffer.open.len() * MAX_BUFFERED_ENTRY_BYTES;
            let Some(reserved) = should_grow.then(|| self.env.reserve(size)).flatten() else {
                // Sort on this thread only, because the others are busy filling their own buffers.
                let reserved = take(&mut buffer.reserved);
                return self.sort(&self.env.single_threaded(), buffer.take_chunks().collect(), reserved);
            };
            buffer.reserved.push(reserved);
        }
        let next = Chunk::with_capacity(self.unreserved_bytes.min(CHUNK_BYTES) + SLACK_BYTES);
        buffer.closed.push(std::mem::replace(&mut buffer.open, next));
        Ok(())
    }

    /// Sorts `chunks` into a run, and releases the memory that was `reserved` for them.
    fn sort(&self, env: &Env, chunks: Vec<Chunk>, reserved: Vec<Reservation>) -> Result<()> {
        let splitters = Splitters::of(&chunks);
        let buckets = self.distribute(env, chunks, &splitters)?;
        // The first part of each bucket goes into the first run, and so on. Usually each bucket has only one part.
        let mut buckets = Vec::from_iter(buckets.into_iter().map(Vec::into_iter));
        let mut reserved = Some(reserved);
        loop {
            let parts = buckets.iter_mut().enumerate().filter_map(|(bucket, parts)| Some((bucket, parts.next()?)));
            let parts = Vec::from_iter(parts);
            let writer = RunWriter::in_memory();
            if parts.is_empty() {
                return Ok(());
            }
            let sort =
                |(bucket, part)| write_sorted(Bucket::new(part), bucket, writer.section(splitters.start(bucket)));
            let (sections, samples): (Vec<_>, Vec<_>) = env.parallel(parts, sort)?.into_iter().unzip();
            drop(reserved.take_if(|_| buckets.iter().all(|parts| parts.len() == 0)));
            if let (pages, Some(tree)) = writer.finish(sections).map_err(spill_failed)? {
                self.add_run((pages, tree, samples.concat()), true)?;
            }
        }
    }

    /// Distributes the entries to buckets. A bucket that gets too many to sort at once is divided into several parts.
    fn distribute(&self, env: &Env, chunks: Vec<Chunk>, splitters: &Splitters) -> Result<Vec<Vec<Pages>>> {
        let buckets = Vec::from_iter((0..splitters.buckets()).map(|_| Mutex::new(Vec::<Pages>::new())));
        let max_bytes = (self.unreserved_bytes / 4).max(2 * CHUNK_BYTES);
        let take = |bucket: usize, packed: &[u8]| {
            let mut parts = buckets[bucket].lock();
            let mut part = parts.pop_if(|part| part.len() < max_bytes).unwrap_or_default();
            part.extend(packed);
            parts.push(part);
        };
        let env = if splitters.buckets() > 1 { env.clone() } else { env.single_threaded() };
        env.parallel(chunks, |chunk| {
            chunk.distribute(splitters, take);
            Ok::<_, Error>(())
        })?;
        Ok(buckets.into_iter().map(Mutex::into_inner).collect())
    }

    /// Keeps a run in memory if it `may_stay` and there is room, and otherwise writes it to the temporary file.
    fn place(&self, run: Pages, may_stay: bool) -> io::Result<RunLocation> {
        let reserved = may_stay.then(|| self.env.reserve(run.size())).flatten();
        if reserved.is_some() || run.size() <= NEVER_SPILLED_BYTES {
            return Ok(RunLocation::Temporary { blob: Arc::new(run), start: 0, _reserved: reserved });
        }
        let mut spill = self.spill.lock();
        let (file, len) = match &mut *spill {
            Some(open) => open,
            None => spill.insert((Arc::new(tempfile::tempfile()?), 0)),
        };
        let start = *len;
        *len += run.len() as u64;
        run.into_pages().try_for_each(|page| file.write_all(&page))?;
        Ok(RunLocation::Temporary { blob: file.clone(), start, _reserved: None })
    }
}

/// Adds entries to a [`Sorter`] from one thread. It borrows one of the sorter's buffers until it is dropped.
#[derive(Debug)]
pub struct Collector<'a> {
    sorter: &'a Sorter,
    chunk_bytes: usize,
    buffer: SortBuffer,
}

impl Collector<'_> {
    /// Adds an entry, unless its weight is zero.
    pub fn push(&mut self, entry: &[u8], weight: i64) -> Result<()> {
        self.push_start_of(entry, entry.len(), weight)
    }

    fn push_all(&mut self, entries: &Entries) -> Result<()> {
        entries.iter_with_following_bytes().try_for_each(|(bytes, len, weight)| self.push_start_of(bytes, len, weight))
    }

    /// Adds the first `len` of `bytes` as an entry.
    #[inline(always)]
    fn push_start_of(&mut self, bytes: &[u8], len: usize, weight: i64) -> Result<()> {
        if weight != 0 {
            self.buffer.open.push(bytes, len, weight);
        }
        if self.buffer.open.size() >= self.chunk_bytes { self.sorter.make_room(&mut self.buffer) } else { Ok(()) }
    }
}

impl Drop for Collector<'_> {
    fn drop(&mut self) {
        self.sorter.idle_buffers.lock().push(take(&mut self.buffer));
    }
}

/// Sorts `bucket` and writes it as a section. Returns the section, and a sample of its entries.
fn write_sorted(bucket: Bucket, number: usize, mut section: SectionWriter<Pages>) -> Result<(Section, Vec<Vec<u8>>)> {
    // Each bucket starts counting at a different number. Otherwise a bucket with few entries would never be sampled.
    let mut samples = Vec::new();
    let mut entries = number * (SAMPLE_EVERY * 5 / 8 + 1);
    bucket.drain_sorted(|entry, weight| {
        entries += 1;
        if entries.is_multiple_of(SAMPLE_EVERY) {
            samples.push(entry.bytes().to_vec());
        }
        section.push(entry, weight).map_err(spill_failed)
    })?;
    Ok((section.finish().map_err(spill_failed)?, samples))
}

/// The error for a temporary file that could not be written or read.
pub fn spill_failed(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::Storage(format!(
        "cannot spill to {}: {error}; point TMPDIR at a disk with room, or raise the memory limit",
        folder.display()
    ))
}
