//! The metrics of `aggregate` and `accumulate`, and the SQL aggregates that share their arithmetic.
//!
//! An [`Agg`] or [`Acc`] is what the user wrote. It is planned as a call of an [`AggFunction`] or a [`RunningCall`], and
//! each of those computes with one kernel. DataFusion and the circuit drive the same kernels, through [`Accumulators`]
//! and [`Running`], which is why they agree bit for bit.

pub mod acc;
pub mod agg;
mod exact;
pub mod fold;
mod function;
mod grouped;
mod kernel;
mod plan;
mod running;
pub mod state;
mod text;
mod udaf;
mod udwf;

pub use acc::Acc;
pub use agg::Agg;
pub use function::AggFunction;
pub use grouped::Accumulators;
pub use kernel::Ranking;
pub use plan::{Resolver, appends_accumulation, plan_accumulate, plan_aggregate, reads_whole_rows};
pub use running::{Running, Start, Stretch};
pub use udwf::{RunningCall, is_running};
