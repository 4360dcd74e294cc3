//! The settings of one run.

use std::sync::Arc;

use ripple_planner::UserFunction;
use ripple_storage::store::Store;

/// What a run does with its Ripples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Purpose {
    /// To bring the Pond's tables up to date.
    #[default]
    Write,
    /// To report each output's operators, and what a run would do to it and why. Nothing is written.
    Explain,
    /// To recompute each output from the source versions that it last read, and compare. Nothing is written.
    Verify,
}

/// What a run does with its checks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CheckPolicy {
    /// A check that finds rows fails the run, or warns.
    #[default]
    Enforce,
    /// The results are only in the run's report.
    Report,
    /// No check is evaluated.
    Skip,
}

/// The settings of one run. The methods of `Begin` that have the same names describe them.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub sources: Option<Vec<String>>,
    /// The store to read other Ponds from, if that is not the store that the run writes to.
    pub sources_from: Option<Arc<dyn Store>>,
    pub ivm: bool,
    pub thresholds: bool,
    pub require_incremental: bool,
    pub now: Option<chrono::DateTime<chrono::Utc>>,
    pub purpose: Purpose,
    /// The user's functions, which come from the Catchment.
    pub functions: Arc<[UserFunction]>,
    pub checks: CheckPolicy,
    /// What the run does, in words, if it is a restore, a rename or an erasure.
    pub action: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sources: None,
            sources_from: None,
            ivm: true,
            thresholds: true,
            require_incremental: false,
            now: None,
            purpose: Purpose::Write,
            functions: Arc::default(),
            checks: CheckPolicy::Enforce,
            action: None,
        }
    }
}
