//! Runs work on several threads, and returns the results in order. Only a bounded amount is under way at once.

use std::{
    collections::VecDeque,
    num::NonZero,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, OnceLock, mpsc},
};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use ripple_engine::Result;

/// No more work starts while this much text is under way.
const MAX_BYTES_IN_FLIGHT: usize = 8 << 20;

/// A pool of threads for reading files.
#[derive(Clone)]
pub struct Workers {
    threads: usize,
    /// Started on first use, since a small file has nothing to do in parallel.
    pool: Arc<OnceLock<Option<ThreadPool>>>,
}

impl Workers {
    /// With `None`, one thread for each core.
    pub fn new(threads: Option<usize>) -> Self {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        Self { threads: threads.max(1), pool: Arc::default() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Applies `work` to each of `items`, whose sizes `bytes_of` gives. The results end after the first error.
    pub fn map<T, R, I, F>(
        &self,
        items: I,
        bytes_of: fn(&T) -> usize,
        work: F,
    ) -> impl Iterator<Item = Result<R>> + Send + use<T, R, I, F>
    where
        T: Send + 'static,
        R: Send + 'static,
        I: Iterator<Item = Result<T>> + Send,
        F: Fn(T) -> Result<R> + Send + Sync + 'static,
    {
        let workers = self.clone();
        let work = Arc::new(work);
        let mut items = until_error(items).peekable();
        let mut in_flight: VecDeque<(mpsc::Receiver<_>, usize)> = VecDeque::new();
        until_error(std::iter::from_fn(move || {
            while in_flight.len() < 2 * workers.threads
                && in_flight.iter().map(|(_, bytes)| bytes).sum::<usize>() < MAX_BYTES_IN_FLIGHT
                && let Some(item) = items.next()
            {
                let bytes = item.as_ref().map_or(0, bytes_of);
                let work = work.clone();
                let job = move || work(item?);
                let is_alone = in_flight.is_empty() && (bytes >= MAX_BYTES_IN_FLIGHT || items.peek().is_none());
                let Some(pool) = (!is_alone).then(|| workers.pool()).flatten() else { return Some(job()) };
                let (sender, receiver) = mpsc::sync_channel(1);
                // The result has no receiver if an earlier item has failed.
                pool.spawn_fifo(move || drop(sender.send(catch_unwind(AssertUnwindSafe(job)))));
                in_flight.push_back((receiver, bytes));
            }
            let outcome = in_flight.pop_front()?.0.recv().expect("every job sends its result");
            Some(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
        }))
    }

    /// Applies `work` to all of `items` at the same time, and returns the results in order.
    pub fn each<T: Send, R: Send>(&self, items: &mut [T], work: impl Fn(&mut T) -> R + Send + Sync) -> Vec<R> {
        match (items.len() > 1).then(|| self.pool()).flatten() {
            Some(pool) => pool.install(|| items.par_iter_mut().map(work).collect()),
            None => items.iter_mut().map(work).collect(),
        }
    }

    /// The threads, or `None` if the work is to be done on the caller's thread.
    fn pool(&self) -> Option<&ThreadPool> {
        let builder = || ThreadPoolBuilder::new().num_threads(self.threads).thread_name(|n| format!("ripple-read-{n}"));
        // If the system refuses more threads, the work still gets done on this one.
        self.pool.get_or_init(|| (self.threads > 1).then(|| builder().build().ok()).flatten()).as_ref()
    }
}

/// `items`, up to and including the first error.
pub fn until_error<T>(mut items: impl Iterator<Item = Result<T>>) -> impl Iterator<Item = Result<T>> {
    let mut has_failed = false;
    std::iter::from_fn(move || {
        let item = if has_failed { None } else { items.next() }?;
        has_failed = item.is_err();
        Some(item)
    })
    .fuse()
}
