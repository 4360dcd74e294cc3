//! The metrics of `ripple-functions`, and the plans of the `aggregate` and `accumulate` steps that use them.

mod plan;

pub use plan::{Resolver, appends_accumulation, plan_accumulate, plan_aggregate, reads_whole_rows};
pub use ripple_functions::metric::*;
