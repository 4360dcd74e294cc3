//! A checked definition, ready for either executor.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use crate::{Result, catalog::SourceTable, error::invalid};

/// A definition with its names resolved and its types known.
#[derive(Debug, Clone)]
pub struct Plan {
    /// Analysed but not optimised. Its columns carry the output's names.
    pub logical: LogicalPlan,
    /// Each table that it reads, once, in order of first mention.
    pub sources: Vec<PlanSource>,
    /// The output's pk columns, as given or implied by `aggregate`. Empty if it has none.
    pub pk: Vec<usize>,
    /// The names of the output's HUGEINT columns. Their Arrow type is that of a DECIMAL(38,0).
    pub hugeint_columns: Vec<String>,
    /// Changes when the definition is edited, but not when it is reformatted or a source's columns change.
    pub fingerprint: String,
    /// The fingerprint of `logical`. It shows the edits that `fingerprint` takes for reformatting, such as the letter
    /// case of a JSON key, and it follows the sources' columns. It is empty for a plan that is only read.
    pub bound_fingerprint: String,
    /// The fingerprint of all else that decides its values, such as this release's functions and time zone rules.
    /// It is empty for a plan that is only read.
    pub semantics: String,
    /// Whether a `frame` step calls functions. Unlike ours, those may give another value for the same row in a later run.
    pub has_foreign_functions: bool,
    /// The function that makes the result differ between runs, if there is one.
    pub volatile: Option<String>,
}

/// A table that a [`Plan`] reads.
#[derive(Debug, Clone)]
pub struct PlanSource {
    /// The table.
    pub table: Arc<SourceTable>,
    /// The lowest threshold among its mentions; 1.0 means none.
    pub p: f64,
}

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
