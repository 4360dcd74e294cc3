//! One aggregate's state for many groups. The circuit and DataFusion both compute through this.

use std::ops::Range;

use arrow::{array::ArrayRef, buffer::NullBuffer, datatypes::DataType};
use datafusion::error::Result;

use super::{
    Aggregator, Distinct,
    running::{Running, running},
    sliding::{FrameRows, Slice, slide},
};

/// The number of rows whose states are prefetched into the processor's cache together.
const PREFETCHED_ROWS: usize = 128;
/// If neighbouring rows stay in one group for this long on average, each such stretch is added in one call.
const MIN_STRETCH_ROWS: usize = 8;

/// The accumulators of one aggregate, for groups numbered from 0.
pub trait Accumulators: Send + Sync {
    /// Adds empty groups, or drops the last ones, until there are `groups`.
    fn resize(&mut self, groups: usize);

    /// Drops the first `groups` and renumbers the rest.
    fn drop_first(&mut self, groups: usize);

    /// Adds each row of `args` to its group, as many times as its weight says. A negative weight removes the row, and 0
    /// skips it.
    fn update(&mut self, args: &[ArrayRef], groups: &[usize], weights: &[i64]) -> Result<()>;

    /// Appends a group's state as bytes. They depend only on the rows that the group holds now, and not on its history.
    fn save(&self, group: usize, out: &mut Vec<u8>) -> Result<()>;

    /// Reads a saved state, moves past it, and merges it into a group.
    fn load(&mut self, group: usize, bytes: &mut &[u8]) -> Result<()>;

    /// The results of some groups.
    fn evaluate(&self, groups: Range<usize>) -> Result<ArrayRef>;

    /// An estimate of the memory held, in bytes.
    fn size(&self) -> usize;

    /// The same aggregate over each of `frames`, which belong to the wanted rows of `slices`. It reads the rows that are
    /// valid in `passes`. If it `is_running`, the frames only grow, and it reads and saves the slices' states.
    fn slide(
        &self,
        args: &[ArrayRef],
        passes: Option<&NullBuffer>,
        slices: &mut [Slice],
        frames: &[FrameRows],
        is_running: bool,
    ) -> Result<ArrayRef>;

    /// Turns this into the running form of the same aggregate, which gives a result after each row.
    fn into_running(self: Box<Self>) -> Box<dyn Running>;
}

/// The accumulators that compute `aggregator`. With `distinct`, equal arguments count once.
pub(in crate::metric) fn grouped<A: Aggregator>(
    aggregator: A,
    args: &[DataType],
    distinct: bool,
) -> Result<Box<dyn Accumulators>> {
    Ok(if distinct { Grouped::boxed(Distinct::new(aggregator, args)?) } else { Grouped::boxed(aggregator) })
}

/// One state for each group, and the code that updates them.
pub(in crate::metric) struct Grouped<A: Aggregator> {
    aggregator: A,
    states: Vec<A::State>,
}

impl<A: Aggregator> Grouped<A> {
    /// Accumulators that have no group yet.
    pub fn boxed(aggregator: A) -> Box<dyn Accumulators> {
        Box::new(Self { aggregator, states: Vec::new() })
    }

    /// Adds each stretch of rows that belong to one group.
    fn add_stretches(&mut self, input: &A::Input, groups: &[usize], weights: &[i64]) -> Result<()> {
        let mut first = 0;
        for stretch in groups.chunk_by(|a, b| a == b) {
            let weights = &weights[first..first + stretch.len()];
            self.aggregator.add_all(&mut self.states[stretch[0]], input, first, weights)?;
            first += stretch.len();
        }
        Ok(())
    }
}

impl<A: Aggregator> Accumulators for Grouped<A> {
    fn resize(&mut self, groups: usize) {
        self.states.resize_with(groups, || self.aggregator.init());
    }

    fn drop_first(&mut self, groups: usize) {
        self.states = self.states.split_off(groups);
    }

    fn update(&mut self, args: &[ArrayRef], groups: &[usize], weights: &[i64]) -> Result<()> {
        let input = self.aggregator.input(args)?;
        let rows_to_add = self.aggregator.rows_to_add(args);
        if groups.windows(2).filter(|pair| pair[0] != pair[1]).count() < groups.len() / MIN_STRETCH_ROWS {
            let Some(rows_to_add) = rows_to_add else { return self.add_stretches(&input, groups, weights) };
            let weights = weights.iter().zip(&rows_to_add).map(|(weight, is_added)| weight * i64::from(is_added));
            return self.add_stretches(&input, groups, &Vec::from_iter(weights));
        }
        for (row, (&group, &weight)) in groups.iter().zip(weights).enumerate() {
            if row % PREFETCHED_ROWS == 0 {
                // This is a prefetch: `heap_size` reads each state, and in such a short loop the processor waits for
                // many cache misses at the same time.
                let next = groups[row..].iter().take(PREFETCHED_ROWS);
                std::hint::black_box(next.map(|group| self.aggregator.heap_size(&self.states[*group])).sum::<usize>());
            }
            if weight != 0 && rows_to_add.as_ref().is_none_or(|rows_to_add| rows_to_add.is_valid(row)) {
                self.aggregator.add(&mut self.states[group], &input, row, weight)?;
            }
        }
        Ok(())
    }

    fn save(&self, group: usize, out: &mut Vec<u8>) -> Result<()> {
        self.aggregator.save(&self.states[group], out)
    }

    fn load(&mut self, group: usize, bytes: &mut &[u8]) -> Result<()> {
        self.aggregator.load(&mut self.states[group], bytes)
    }

    fn evaluate(&self, groups: Range<usize>) -> Result<ArrayRef> {
        let mut output = self.aggregator.output();
        self.states[groups].iter().try_for_each(|state| self.aggregator.emit(state, &mut output))?;
        self.aggregator.finish(output)
    }

    fn size(&self) -> usize {
        // DataFusion asks for the size after every batch, so it is estimated from a sample of the groups.
        let stride = self.states.len().div_ceil(256).max(1);
        let sampled: usize = self.states.iter().step_by(stride).map(|state| self.aggregator.heap_size(state)).sum();
        self.states.capacity() * size_of::<A::State>() + sampled * stride
    }

    fn slide(
        &self,
        args: &[ArrayRef],
        passes: Option<&NullBuffer>,
        slices: &mut [Slice],
        frames: &[FrameRows],
        is_running: bool,
    ) -> Result<ArrayRef> {
        slide(&self.aggregator, args, passes, slices, frames, is_running)
    }

    fn into_running(self: Box<Self>) -> Box<dyn Running> {
        running(self.aggregator)
    }
}
