//! A checked definition, ready for either executor.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use crate::{Result, catalog::SourceTable, determinism::clock_step, error::invalid};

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
    /// The part of `bound_fingerprint` that does not depend on the names of its tables.
    pub(crate) shape: String,
    /// The fingerprint of all else that decides its values, such as this release's functions and time zone rules.
    /// It is empty for a plan that is only read.
    pub semantics: String,
    /// Whether a `frame` step calls functions. Unlike ours, those may give another value for the same row in a later run.
    pub has_foreign_functions: bool,
    /// The names of the users' functions that it calls.
    pub user_functions: Vec<String>,
    /// The function or outside table that makes the result differ between runs, if there is one.
    pub volatile: Option<String>,
    /// If it reads the clock, the step in microseconds by which that must move before the result can change.
    pub clock_step: Option<i64>,
}

impl Plan {
    /// The plan that only reads the rows of `logical`, which is a part of a query over `tables`.
    ///
    /// # Errors
    ///
    /// If `logical` is malformed.
    pub fn of_rows(logical: LogicalPlan, tables: impl Iterator<Item = SourceTable>) -> Result<Self> {
        Ok(Self {
            clock_step: clock_step(&logical)?,
            logical,
            sources: tables.map(|table| PlanSource { table: table.into(), p: 1.0, has_default_p: false }).collect(),
            pk: Vec::new(),
            hugeint_columns: Vec::new(),
            fingerprint: String::new(),
            bound_fingerprint: String::new(),
            shape: String::new(),
            semantics: String::new(),
            has_foreign_functions: false,
            user_functions: Vec::new(),
            volatile: None,
        })
    }
}

/// A table that a [`Plan`] reads.
#[derive(Debug, Clone)]
pub struct PlanSource {
    /// The table.
    pub table: Arc<SourceTable>,
    /// The lowest threshold that the user gave for it, where 1.0 is none.
    pub p: f64,
    /// Whether it is also read with no threshold given, which leaves the choice of strategy to the engine.
    pub has_default_p: bool,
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
