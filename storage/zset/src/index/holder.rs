//! Keeps rows in their Arrow batches, for work that needs all of them but not their order.

use parking_lot::Mutex;

use super::{Sorter, ZSet};
use crate::{Env, Reservation, Result, ZBatch, row::Layout};

/// The hash tables for more rows than fit in this would miss the processor's caches too often.
const MAX_BYTES: usize = 256 << 20;
/// The memory that is reserved for the caller's hash tables and lists, for each row and for each batch.
const EXTRA_ROW_BYTES: usize = 64;
const EXTRA_BATCH_BYTES: usize = 8 << 10;

/// Takes batches from any number of threads, and keeps them as they are. That is several times as fast as encoding,
/// sorting and decoding them. If they do not fit in memory, it sorts them after all.
pub struct Holder {
    env: Env,
    layout: Layout,
    /// The batches so far, or `None` once `overflow` has taken over.
    held: Mutex<Option<HeldBatches>>,
    overflow: Sorter,
}

/// The rows that a [`Holder`] was given.
pub enum Gathered {
    /// They fit in memory.
    Held(HeldBatches),
    /// They did not.
    Sorted(ZSet),
}

/// Batches in reserved memory. Their rows are in any order, and may cancel each other.
#[derive(Default)]
pub struct HeldBatches {
    /// None of them is empty, or has a weight of zero.
    pub batches: Vec<ZBatch>,
    bytes: usize,
    pub(super) memory: Vec<Reservation>,
}

impl HeldBatches {
    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.batches.iter().map(|batch| batch.len() as u64).sum()
    }

    /// Sorts the rows by `layout`.
    pub fn sort(self, env: &Env, layout: &Layout) -> Result<ZSet> {
        let sorter = Sorter::new(env);
        env.parallel(self.batches, |batch| sorter.push_rows(layout, &batch))?;
        drop(self.memory);
        sorter.finish()
    }
}

impl Holder {
    /// An empty holder. `layout` is how it sorts the rows if it has to.
    pub fn new(env: &Env, layout: &Layout) -> Self {
        let held = Mutex::new(Some(HeldBatches::default()));
        Self { env: env.clone(), layout: layout.clone(), held, overflow: Sorter::new(env) }
    }

    /// Adds rows.
    pub fn push(&self, batch: ZBatch) -> Result<()> {
        let batch = batch.without_zeros()?;
        if batch.is_empty() {
            return Ok(());
        }
        let bytes = batch.rows.get_array_memory_size() + EXTRA_ROW_BYTES * batch.len() + EXTRA_BATCH_BYTES;
        let mut state = self.held.lock();
        if let Some(held) = state.as_mut().filter(|held| held.bytes + bytes <= max_held_bytes(&self.env))
            && let Some(memory) = self.env.reserve(bytes)
        {
            held.batches.push(batch);
            held.bytes += bytes;
            held.memory.push(memory);
            return Ok(());
        }
        let HeldBatches { batches, memory: _memory, .. } = state.take().unwrap_or_default();
        drop(state);
        batches.into_iter().chain([batch]).try_for_each(|batch| self.overflow.push_rows(&self.layout, &batch))
    }

    /// Returns all rows that were pushed.
    pub fn finish(self) -> Result<Gathered> {
        match self.held.into_inner() {
            Some(held) => Ok(Gathered::Held(held)),
            None => self.overflow.finish().map(Gathered::Sorted),
        }
    }
}

/// How much memory one piece of work may take to avoid a sort.
pub fn max_held_bytes(env: &Env) -> usize {
    MAX_BYTES.min(env.memory_limit() / 8)
}
