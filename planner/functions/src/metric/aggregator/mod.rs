//! The arithmetic of each metric.
//!
//! An [`Aggregator`] defines the state of one group, and how a row changes it. `grouped` applies one to many groups, and
//! `running` applies one to rows in order, with a result after each row.

mod bits;
mod distinct;
mod extreme;
mod fold;
pub(super) mod grouped;
mod moments;
mod multiset;
mod product;
mod recent;
pub(super) mod running;
pub(super) mod sliding;
mod smooth;
mod total;
mod values;

use arrow::{
    array::{Array, ArrayRef},
    buffer::NullBuffer,
};
use datafusion::error::Result;

pub(super) use bits::{BitRule, Bits};
pub(super) use distinct::Distinct;
pub use extreme::Ranking;
pub(super) use extreme::{BestOnly, Extreme};
pub use fold::Fold;
pub(super) use moments::moments;
pub use moments::{Of, Statistic};
pub(super) use multiset::Multiset;
pub(super) use product::Product;
pub(super) use recent::{Convolution, EarlierValue};
pub(super) use smooth::{Smoothing, is_axis};
pub(super) use total::{Count, Sum};

/// The arithmetic of one metric, for arguments of known types.
pub(super) trait Aggregator: Send + Sync + 'static {
    /// What it keeps about the rows of one group.
    type State: Clone + Send + Sync;
    /// A batch of arguments, ready to be read by row.
    type Input;
    /// A buffer in which results are collected before they become a column.
    type Output;

    /// The state of a group that has no rows.
    fn init(&self) -> Self::State;

    /// Prepares a batch of arguments for [`add`](Self::add).
    fn input(&self, args: &[ArrayRef]) -> Result<Self::Input>;

    /// A mask of the rows that [`add`](Self::add) should be given, or `None` for all rows. By default it leaves out the
    /// rows with a NULL argument.
    fn rows_to_add(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        complete_rows(args)
    }

    /// Adds `weight` copies of a row, or removes them if the weight is negative. A metric that depends on the order of
    /// rows is only given the weight 1.
    fn add(&self, state: &mut Self::State, input: &Self::Input, row: usize, weight: i64) -> Result<()>;

    /// As [`add`](Self::add), for the rows from `first` on, which have these `weights`. A weight of 0 skips its row.
    fn add_all(&self, state: &mut Self::State, input: &Self::Input, first: usize, weights: &[i64]) -> Result<()> {
        let mut rows = (first..).zip(weights).filter(|(_, weight)| **weight != 0);
        rows.try_for_each(|(row, weight)| self.add(state, input, row, *weight))
    }

    /// An empty buffer for results.
    fn output(&self) -> Self::Output;

    /// Appends the result for `state`.
    fn emit(&self, state: &Self::State, output: &mut Self::Output) -> Result<()>;

    /// Turns the collected results into a column.
    fn finish(&self, output: Self::Output) -> Result<ArrayRef>;

    /// Appends `state` as bytes.
    fn save(&self, state: &Self::State, out: &mut Vec<u8>) -> Result<()>;

    /// Reads a saved state, moves past it, and merges it into `state`. For a metric that depends on the order of rows,
    /// `state` is always empty.
    fn load(&self, state: &mut Self::State, bytes: &mut &[u8]) -> Result<()>;

    /// The bytes that `state` has allocated on the heap.
    fn heap_size(&self, _state: &Self::State) -> usize {
        0
    }
}

/// A mask of the rows in which no argument is NULL, or `None` if that is every row.
fn complete_rows(args: &[ArrayRef]) -> Option<NullBuffer> {
    args.iter().fold(None, |valid, arg| NullBuffer::union(valid.as_ref(), arg.logical_nulls().as_ref()))
}
