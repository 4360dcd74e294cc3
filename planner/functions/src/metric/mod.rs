//! The metrics of `aggregate` and `accumulate`, and the SQL aggregates that share their arithmetic.
//!
//! An [`Agg`] or an [`Acc`] is a metric as the user wrote it. The planner turns it into a call of an [`AggFunction`] or
//! into a [`RunningCall`], and each of those is computed by one of the types in `aggregator`. DataFusion and the
//! circuit both use these same types, through [`Accumulators`] and [`Running`], so their results agree in every bit.

pub mod acc;
pub mod agg;
mod aggregator;
mod exact;
pub mod fold;
mod function;
mod spec;
pub mod state;
mod text;
mod udaf;
mod udwf;

pub use acc::Acc;
pub use agg::Agg;
pub use aggregator::grouped::Accumulators;
pub use aggregator::running::{Running, Segment, Start};
pub use aggregator::sliding::{FrameRows, Slice, for_each_difference};
pub use aggregator::{Fold, Ranking, Statistic};
pub use function::{AccFunction, AggFunction};
pub use spec::{AccSpec, AggSpec};
pub use udwf::{RunningCall, is_running};
