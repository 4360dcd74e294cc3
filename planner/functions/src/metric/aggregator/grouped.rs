//! One aggregate's state for many groups. The circuit and DataFusion both compute through this.

use std::ops::Range;

use arrow::{array::ArrayRef, datatypes::DataType};
use datafusion::error::Result;

use super::{
    Distinct, Kernel,
    running::{Running, running},
};

/// The number of rows whose states are prefetched into the processor's cache together.
const TOUCHED_TOGETHER: usize = 128;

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

    /// Turns this into the running form of the same aggregate, which gives a result after each row.
    fn into_running(self: Box<Self>) -> Box<dyn Running>;
}

/// The accumulators that compute `kernel`. With `distinct`, equal arguments count once.
pub(in crate::metric) fn grouped<K: Kernel>(
    kernel: K,
    args: &[DataType],
    distinct: bool,
) -> Result<Box<dyn Accumulators>> {
    Ok(if distinct { Grouped::boxed(Distinct::new(kernel, args)?) } else { Grouped::boxed(kernel) })
}

/// One state for each group, and the code that updates them.
pub(in crate::metric) struct Grouped<K: Kernel> {
    kernel: K,
    states: Vec<K::State>,
}

impl<K: Kernel> Grouped<K> {
    /// Accumulators that have no group yet.
    pub fn boxed(kernel: K) -> Box<dyn Accumulators> {
        Box::new(Self { kernel, states: Vec::new() })
    }
}

impl<K: Kernel> Accumulators for Grouped<K> {
    fn resize(&mut self, groups: usize) {
        self.states.resize_with(groups, || self.kernel.init());
    }

    fn drop_first(&mut self, groups: usize) {
        self.states = self.states.split_off(groups);
    }

    fn update(&mut self, args: &[ArrayRef], groups: &[usize], weights: &[i64]) -> Result<()> {
        let input = self.kernel.input(args)?;
        let usable = self.kernel.usable(args);
        for (row, (&group, &weight)) in groups.iter().zip(weights).enumerate() {
            if row % TOUCHED_TOGETHER == 0 {
                // This is a prefetch: `heap_size` reads each state, and in such a short loop the processor waits for
                // many cache misses at the same time.
                let next = groups[row..].iter().take(TOUCHED_TOGETHER);
                std::hint::black_box(next.map(|group| self.kernel.heap_size(&self.states[*group])).sum::<usize>());
            }
            if weight != 0 && usable.as_ref().is_none_or(|usable| usable.is_valid(row)) {
                self.kernel.add(&mut self.states[group], &input, row, weight)?;
            }
        }
        Ok(())
    }

    fn save(&self, group: usize, out: &mut Vec<u8>) -> Result<()> {
        self.kernel.save(&self.states[group], out)
    }

    fn load(&mut self, group: usize, bytes: &mut &[u8]) -> Result<()> {
        self.kernel.load(&mut self.states[group], bytes)
    }

    fn evaluate(&self, groups: Range<usize>) -> Result<ArrayRef> {
        let mut output = self.kernel.output();
        self.states[groups].iter().try_for_each(|state| self.kernel.emit(state, &mut output))?;
        self.kernel.finish(output)
    }

    fn size(&self) -> usize {
        // DataFusion asks for the size after every batch, so it is estimated from a sample of the groups.
        let stride = self.states.len().div_ceil(256).max(1);
        let sampled: usize = self.states.iter().step_by(stride).map(|state| self.kernel.heap_size(state)).sum();
        self.states.capacity() * size_of::<K::State>() + sampled * stride
    }

    fn into_running(self: Box<Self>) -> Box<dyn Running> {
        running(self.kernel)
    }
}
