//! The resources that all work shares: the clock, random numbers, threads and memory.

use std::time::{Duration, Instant};
use std::{
    fmt::Debug,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use crate::block_cache::BlockCache;

/// A time, in microseconds since 1970 in UTC.
pub type Stamp = i64;

/// The stack size of each thread that runs plans. Deeply nested plans need deep recursion.
pub const STACK_BYTES: usize = 64 << 20;

/// The source of time and random numbers. It is a trait so that a test can repeat a run from a seed.
pub trait Clock: Debug + Send + Sync {
    /// The current time. It may be earlier than the last answer, if the system's clock was set back.
    fn now(&self) -> Stamp;
    /// A random number, which is used as a unique ID.
    fn random(&self) -> u64;
}

/// The machine's clock and randomness.
#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Stamp {
        chrono::Utc::now().timestamp_micros()
    }

    fn random(&self) -> u64 {
        rand::random()
    }
}

/// A handle to the shared resources, which is cheap to clone. It also counts the bytes that are read through it.
#[derive(Debug, Clone)]
pub struct Env {
    shared: Arc<Shared>,
    bytes_read: Arc<AtomicU64>,
    /// In microseconds, the time that its work ran on the pool, less the time that callers waited for that work.
    pool_time: Arc<AtomicI64>,
    /// Whether work given to this handle may go to other threads.
    is_parallel: bool,
    /// Whether reads through this handle may be answered from the block cache.
    uses_cache: bool,
}

/// The part of an [`Env`] that all of its handles have in common.
#[derive(Debug)]
struct Shared {
    clock: Arc<dyn Clock>,
    threads: usize,
    /// The thread pool. It starts on first use, because small work needs no threads.
    pool: OnceLock<Option<ThreadPool>>,
    memory_limit: usize,
    /// The total size of all current [`Reservation`]s.
    reserved: AtomicUsize,
    blocks: OnceLock<BlockCache>,
}

impl Env {
    /// Resources for `threads` threads and about `memory_limit` bytes.
    pub fn new(clock: Arc<dyn Clock>, threads: usize, memory_limit: usize) -> Self {
        let threads = threads.max(1);
        let (pool, reserved, blocks) = Default::default();
        let shared = Arc::new(Shared { clock, threads, pool, memory_limit, reserved, blocks });
        Self { shared, bytes_read: Arc::default(), pool_time: Arc::default(), is_parallel: true, uses_cache: true }
    }

    /// A handle to the same resources, with its own count of bytes read, which starts at zero.
    pub fn metered(&self) -> Self {
        Self { bytes_read: Arc::default(), pool_time: Arc::default(), ..self.clone() }
    }

    /// A handle to the same resources that runs all work on the calling thread.
    pub fn single_threaded(&self) -> Self {
        self.parallel_if(false)
    }

    /// A handle to the same resources that uses other threads only if `is_large`, because handing work to one takes time.
    pub fn parallel_if(&self, is_large: bool) -> Self {
        Self { is_parallel: self.is_parallel && is_large, ..self.clone() }
    }

    /// A handle to the same resources that reads every block from its file.
    pub fn uncached(&self) -> Self {
        Self { uses_cache: false, ..self.clone() }
    }

    /// From now on, keeps the index blocks that lookups read. A process that runs only once should not call this,
    /// because new memory costs more time than it saves.
    pub fn start_caching(&self) {
        self.shared.blocks.get_or_init(|| BlockCache::within(self.shared.memory_limit));
    }

    /// Drops all cached blocks.
    pub fn clear_cache(&self) {
        self.shared.blocks.get().inspect(|blocks| blocks.clear());
    }

    pub(crate) fn block_cache(&self) -> Option<&BlockCache> {
        self.shared.blocks.get().filter(|_| self.uses_cache)
    }

    /// The bytes of data and state read through this handle and its clones.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    /// Adds to [`bytes_read`](Self::bytes_read).
    pub fn count_read(&self, bytes: usize) {
        self.bytes_read.fetch_add(bytes as u64, Relaxed);
    }

    /// The clock.
    pub fn clock(&self) -> &dyn Clock {
        &*self.shared.clock
    }

    /// How many threads large work may use.
    pub fn threads(&self) -> usize {
        self.shared.threads
    }

    /// The memory that all work should stay within.
    pub fn memory_limit(&self) -> usize {
        self.shared.memory_limit
    }

    /// Reserves memory for data that could spill to disk instead, or returns `None` if there is not enough.
    /// Reservations may take half of the limit. The other half is left for the batches and buffers that are being
    /// processed.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        let fits = |held: usize| held.checked_add(bytes).filter(|total| *total <= self.shared.memory_limit / 2);
        self.shared.reserved.fetch_update(Relaxed, Relaxed, fits).ok()?;
        Some(Reservation { shared: self.shared.clone(), bytes })
    }

    /// Applies `work` to `items` in parallel, and returns the results in order. A single item runs on the calling
    /// thread.
    pub fn parallel<T: Send, R: Send, E: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        match (items.len() > 1).then(|| self.pool()).flatten() {
            Some(pool) => {
                let timed = |item| self.timed(1, || work(item));
                self.timed(-1, || pool.install(|| items.into_par_iter().with_max_len(1).map(timed).collect()))
            }
            None => items.into_iter().map(work).collect(),
        }
    }

    /// Applies `work` to `items` in parallel and in any order, and stops at the first error.
    ///
    /// The calling thread pulls the items, a few ahead of the work. So `items` may block, even on other work for the
    /// pool. Do not call this from a thread of the pool.
    pub fn streamed<T: Send, E: Send>(
        &self,
        mut items: impl Iterator<Item = Result<T, E>>,
        work: impl Fn(T) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let Some(pool) = self.pool() else { return items.try_for_each(|item| work(item?)) };
        let failure = Mutex::new(None);
        let (take_slot, slots) = mpsc::sync_channel(2 * self.shared.threads);
        let slots = Mutex::new(slots);
        let pulled = pool.in_place_scope(|scope| {
            while failure.lock().is_none()
                && let Some(item) = items.next().transpose()?
            {
                _ = self.timed(-1, || take_slot.send(()));
                scope.spawn(|_| {
                    // The slot is freed first, so that a panic cannot leave the caller waiting for it.
                    _ = slots.lock().recv();
                    if let Err(error) = self.timed(1, || work(item)) {
                        failure.lock().get_or_insert(error);
                    }
                });
            }
            Ok(())
        });
        failure.into_inner().map_or(pulled, Err)
    }

    /// Runs two jobs. They run in parallel only if `is_large`, because handing work to a thread takes time.
    pub fn both<A: Send, B: Send>(
        &self,
        is_large: bool,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        match is_large.then(|| self.pool()).flatten() {
            Some(pool) => self.timed(-1, || pool.join(|| self.timed(1, first), || self.timed(1, second))),
            None => (first(), second()),
        }
    }

    /// The time that threads worked for a caller that used this handle for `elapsed`. Waiting for a thread is left out.
    pub fn work_time(&self, elapsed: Duration) -> Duration {
        Duration::from_micros((elapsed.as_micros() as u64).saturating_add_signed(self.pool_time.load(Relaxed)))
    }

    /// Runs `work`, and adds its time to `pool_time` with the given `sign`.
    fn timed<R>(&self, sign: i64, work: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = work();
        self.pool_time.fetch_add(sign * start.elapsed().as_micros() as i64, Relaxed);
        result
    }

    /// The thread pool, or `None` if work must stay on the calling thread.
    fn pool(&self) -> Option<&ThreadPool> {
        let start = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.shared.threads).stack_size(STACK_BYTES);
            // If the system refuses more threads, the work still gets done on this one.
            (self.shared.threads > 1).then(|| builder.thread_name(|n| format!("ripple-{n}")).build().ok()).flatten()
        };
        self.is_parallel.then(|| self.shared.pool.get_or_init(start))?.as_ref()
    }
}

/// Memory that is reserved in an [`Env`]. Dropping this releases it.
#[derive(Debug)]
pub struct Reservation {
    shared: Arc<Shared>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shared.reserved.fetch_sub(self.bytes, Relaxed);
    }
}
