//! A join on a range, as a node of a DataFusion plan. `session::sweep` runs it.

use std::{cmp::Ordering, fmt, sync::Arc};

use datafusion::{
    common::DFSchemaRef,
    error::Result,
    logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore},
};

/// The first columns of a sweep's input. The first three are its sort keys: the join's equality keys as bytes, the
/// ordinal at which the row's interval starts, and a tie-breaker. Then come the interval's end, and the row's side.
pub(crate) const SWEEP_COLUMNS: [&str; 5] = ["key", "start", "is_later", "end", "is_left"];

/// The last column of a sweep's output: whether the row has a match.
pub(crate) const MATCHED: &str = "matched";

/// When a row is output without a partner, with NULLs for the other side.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum UnpairedRule {
    Never,
    IfUnmatched,
    Always,
}

/// Which rows a sweep outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SweepOutput {
    /// How many of the columns belong to the left side.
    pub left_columns: usize,
    /// Whether it outputs the pairs that match.
    pub pairs: bool,
    /// The rule for the left and for the right rows.
    pub alone: [UnpairedRule; 2],
}

/// Joins rows whose intervals overlap and that satisfy `condition`.
///
/// Its one input has the rows of both sides: the [`SWEEP_COLUMNS`], then the left columns and the right columns, of
/// which those of the other side are NULL. It outputs the left and the right columns, and [`MATCHED`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SweepNode {
    pub input: Arc<LogicalPlan>,
    pub condition: Expr,
    pub output: SweepOutput,
    pub schema: DFSchemaRef,
}

impl PartialOrd for SweepNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for SweepNode {
    fn name(&self) -> &str {
        "Sweep"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![self.condition.clone()]
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Sweep: {}", self.condition)
    }

    fn with_exprs_and_inputs(&self, mut exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = Arc::new(inputs.swap_remove(0));
        Ok(Self { input, condition: exprs.swap_remove(0).unalias(), output: self.output, schema: self.schema.clone() })
    }
}
