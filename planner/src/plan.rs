//! A checked definition, ready for either executor.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use crate::{Result, catalog::SourceTable, error::invalid};

/// A definition with its names resolved and its types known.
#[derive(Debug, Clone)]
pub struct Plan {
    /// DataFusion's logical plan, analysed but not optimised. Its columns have the output's names.
    pub logical: LogicalPlan,
    /// Each table that it reads, once, in order of first mention.
    pub sources: Vec<PlanSource>,
    /// The positions of the output's primary key columns, as the user gave them or as `aggregate` implies them. It is
    /// empty if there is no key.
    pub pk: Vec<usize>,
    /// The names of the output's HUGEINT columns. Their Arrow type is that of a DECIMAL(38,0).
    pub hugeint_columns: Vec<String>,
    /// Changes when the definition is edited, but not when it is reformatted or a source's columns change.
    pub fingerprint: String,
    /// The fingerprint of `logical`. It changes with the sources' columns, and with the edits that `fingerprint`
    /// mistakes for reformatting, such as the letter case of a JSON key. It is empty for a plan that is only read.
    pub bound_fingerprint: String,
    /// The fingerprint of all else that decides its values, such as this release's functions and time zone rules.
    /// It is empty for a plan that is only read.
    pub semantics: String,
    /// Whether a `frame` step calls functions. Unlike ours, those may give another value for the same row in a later run.
    pub has_foreign_functions: bool,
    /// The function or outside table that makes the result differ between runs, if there is one.
    pub volatile: Option<String>,
}

/// A table that a [`Plan`] reads.
#[derive(Debug, Clone)]
pub struct PlanSource {
    /// The table.
    pub table: Arc<SourceTable>,
    /// The share of the table's rows that may change before the output is recomputed; 1.0 means no limit. If the plan
    /// names the table several times, this is the lowest of their thresholds.
    pub p: f64,
}

/// The start of the names of the change log's own columns. Users' columns may not have it.
pub(crate) const RESERVED_PREFIX: &str = "_duckstring_";

/// Checks the name of a column that is to be stored.
pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.to_lowercase().starts_with(RESERVED_PREFIX) {
        return Err(invalid!(
            "a column cannot be named `{name}`: a name may not be empty, and `{RESERVED_PREFIX}` is for the change log; rename it"
        ));
    }
    Ok(())
}
