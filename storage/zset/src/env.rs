//! What storage is given to work with: time, randomness, threads and memory.

use std::{
    fmt::Debug,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

/// Microseconds since 1970 in UTC. A Pond's runs have strictly increasing stamps.
pub type Stamp = i64;

/// The stack of each thread that runs plans, which recurse as deep as they nest.
pub const STACK_BYTES: usize = 64 << 20;

/// The sources of variation, passed in so that a test can replay a run from a seed.
pub trait Clock: Debug + Send + Sync {
    /// The time, which may step back.
    fn now(&self) -> Stamp;
    /// A number that no other writer will draw.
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

/// A cheap handle on shared resources, with a meter of the bytes read through it.
#[derive(Debug, Clone)]
pub struct Env {
    shared: Arc<Shared>,
    bytes_read: Arc<AtomicU64>,
    /// Whether work given to this handle may go to other threads.
    is_parallel: bool,
}

#[derive(Debug)]
struct Shared {
    clock: Arc<dyn Clock>,
    threads: usize,
    /// Started on first use, since a small run has nothing to do in parallel.
    pool: OnceLock<Option<ThreadPool>>,
    memory_limit: usize,
    reserved: AtomicUsize,
}

impl Env {
    /// Resources for `threads` threads and about `memory_limit` bytes.
    pub fn new(clock: Arc<dyn Clock>, threads: usize, memory_limit: usize) -> Self {
        let threads = threads.max(1);
        let shared = Shared { clock, threads, pool: OnceLock::new(), memory_limit, reserved: AtomicUsize::new(0) };
        Self { shared: Arc::new(shared), bytes_read: Arc::default(), is_parallel: true }
    }

    /// The same resources with a meter of their own.
    pub fn metered(&self) -> Self {
        Self { bytes_read: Arc::default(), ..self.clone() }
    }

    /// The same resources, for work that stays on the thread that asks for it.
    pub fn single_threaded(&self) -> Self {
        Self { is_parallel: false, ..self.clone() }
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

    /// Claims memory for something that could spill instead. Half of the limit is shared out this way; the rest is left
    /// for batches and buffers in flight.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        let fits = |held: usize| held.checked_add(bytes).filter(|total| *total <= self.shared.memory_limit / 2);
        self.shared.reserved.fetch_update(Relaxed, Relaxed, fits).ok()?;
        Some(Reservation { shared: self.shared.clone(), bytes })
    }

    /// Maps `items` on every thread, keeping their order. One item, or one thread, runs in place.
    pub fn parallel<T: Send, R: Send, E: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        match (items.len() > 1).then(|| self.pool()).flatten() {
            Some(pool) => pool.install(|| items.into_par_iter().with_max_len(1).map(&work).collect()),
            None => items.into_iter().map(work).collect(),
        }
    }

    /// Runs two jobs, side by side if they are `is_large` enough to be worth a thread.
    pub fn both<A: Send, B: Send>(
        &self,
        is_large: bool,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        match is_large.then(|| self.pool()).flatten() {
            Some(pool) => pool.join(first, second),
            None => (first(), second()),
        }
    }

    fn pool(&self) -> Option<&ThreadPool> {
        let start = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.shared.threads).stack_size(STACK_BYTES);
            // If the system refuses more threads, the work still gets done on this one.
            (self.shared.threads > 1).then(|| builder.thread_name(|n| format!("ripple-{n}")).build().ok()).flatten()
        };
        self.is_parallel.then(|| self.shared.pool.get_or_init(start))?.as_ref()
    }
}

/// Memory claimed from an [`Env`], and given back on drop.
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
