//! The metrics of `aggregate` and `accumulate`, and the SQL aggregates that share their arithmetic.
//!
//! An [`Agg`] or [`Acc`] is what the user wrote. It is planned as a call of an [`AggFunction`] or a [`RunningCall`], and
//! each of those computes with one kernel. DataFusion and the circuit drive the same kernels, through [`Accumulators`]
//! and [`Running`], which is why they agree bit for bit.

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
pub use aggregator::running::{Running, Start, Stretch};
pub use aggregator::{Fold, Ranking, Statistic};
pub use function::{AccFunction, AggFunction};
pub use spec::{AccSpec, AggSpec};
pub use udwf::{RunningCall, is_running};
