//! Proves that the pks of a write are unique while its batches pass by, if they come in order. That saves reading all
//! sorted rows once more.

use parking_lot::Mutex;

use crate::{Result, ZBatch, row::Layout};

/// The proof is given up when its keys take this much memory.
const MAX_BYTES: usize = 8 << 20;
/// About how much memory a range takes besides the bytes of its keys.
const RANGE_BYTES: usize = 96;

/// The key ranges of the batches so far, or `None` once some batch was not in order.
pub(super) struct AscendingKeys(Mutex<Option<Ranges>>);

#[derive(Default)]
struct Ranges {
    /// The first and the last key of each batch.
    ends: Vec<[Vec<u8>; 2]>,
    bytes: usize,
}

impl AscendingKeys {
    /// With `is_wanted` false, it does no work and proves nothing.
    pub fn new(is_wanted: bool) -> Self {
        Self(Mutex::new(is_wanted.then(Ranges::default)))
    }

    /// Notes one batch, whose rows are of `layout`.
    pub fn push(&self, layout: &Layout, batch: &ZBatch) -> Result<()> {
        if batch.is_empty() || self.0.lock().is_none() {
            return Ok(());
        }
        let keys = layout.encode_keys(batch)?;
        let ascends = batch.weights.iter().all(|weight| *weight == 1) && keys.ascends();
        let ends = [0, keys.len() - 1].map(|at| keys.get(at).to_vec());
        let ranges = &mut *self.0.lock();
        *ranges = ranges.take().filter(|ranges| ascends && ranges.bytes < MAX_BYTES).map(|mut ranges| {
            ranges.bytes += RANGE_BYTES + ends[0].len() + ends[1].len();
            ranges.ends.push(ends);
            ranges
        });
        Ok(())
    }

    /// Whether no two rows of all batches can have the same key.
    pub fn are_unique(self) -> bool {
        self.0.into_inner().is_some_and(|Ranges { mut ends, .. }| {
            ends.sort_unstable();
            ends.windows(2).all(|pair| pair[0][1] < pair[1][0])
        })
    }
}
