//! What each metric computes. A [`Kernel`] knows one state; `grouped` and `running` drive it over columns.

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
pub(super) use extreme::{Best, Extreme};
pub use fold::Fold;
pub(super) use moments::moments;
pub use moments::{Of, Statistic};
pub(super) use multiset::Multiset;
pub(super) use product::Product;
pub(super) use recent::{Convolution, Earlier};
pub(super) use smooth::{Smoothing, is_axis};
pub(super) use total::{Count, Sum};

/// One metric over arguments of known types.
pub(super) trait Kernel: Send + Sync + 'static {
    /// All that it remembers of the rows added.
    type State: Clone + Send + Sync;
    /// A batch of arguments, ready to be read by row.
    type Input;
    /// Results on their way to becoming a column.
    type Output;

    /// The state of no rows.
    fn init(&self) -> Self::State;

    fn input(&self, args: &[ArrayRef]) -> Result<Self::Input>;

    /// The rows that [`add`](Self::add) should see, as valid bits; `None` for all.
    fn usable(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        complete_rows(args)
    }

    /// Adds `weight` copies of a row. A kernel that depends on order is only given weight 1.
    fn add(&self, state: &mut Self::State, input: &Self::Input, row: usize, weight: i64) -> Result<()>;

    fn output(&self) -> Self::Output;

    /// Appends the result for `state`.
    fn emit(&self, state: &Self::State, output: &mut Self::Output) -> Result<()>;

    fn finish(&self, output: Self::Output) -> Result<ArrayRef>;

    fn save(&self, state: &Self::State, out: &mut Vec<u8>) -> Result<()>;

    /// Adds a saved state to `state`, and moves past it. A kernel that depends on order is only given a new state.
    fn load(&self, state: &mut Self::State, bytes: &mut &[u8]) -> Result<()>;

    /// The memory that `state` holds outside itself.
    fn heap_size(&self, _state: &Self::State) -> usize {
        0
    }
}

/// The rows in which no argument is NULL.
fn complete_rows(args: &[ArrayRef]) -> Option<NullBuffer> {
    args.iter().fold(None, |valid, arg| NullBuffer::union(valid.as_ref(), arg.logical_nulls().as_ref()))
}
