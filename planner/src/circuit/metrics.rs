//! The operators that compute metrics from saved state.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch},
    compute::SortOptions,
    datatypes::DataType,
};
use datafusion::{error::Result, physical_expr::PhysicalExpr};

use super::{NodeId, Partitioned};
use crate::{
    dialect::{aggregates::Place, comparable_array},
    metric::{AggFunction, Ranking, RunningCall},
};

/// One row for each group: the `by` columns, then the calls. With no `by`, the one row is always there.
///
/// Groups are compared by their exact values, so the plan has already normalised -0.0 in float keys.
#[derive(Debug, Clone)]
pub struct Aggregate {
    /// The rows to group.
    pub input: NodeId,
    /// The columns that a group's rows agree on.
    pub by: Vec<usize>,
    /// What to compute for each group. With none, this is `DISTINCT`.
    pub calls: Vec<AggregateCall>,
}

/// One aggregate of an [`Aggregate`].
#[derive(Debug, Clone)]
pub struct AggregateCall {
    /// What it computes.
    pub function: Aggregation,
    /// What it reads.
    pub operands: Operands,
}

/// What an [`AggregateCall`] computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aggregation {
    /// A count, a sum, a statistic or an extreme.
    Metric(AggFunction),
    /// The value at some position among the group's sorted values.
    OrderStatistic(Place),
    /// The last operand of the row that comes first in the [order](Operands::order) of the operands.
    First,
    /// The same for the row that comes last.
    Last,
}

impl Aggregation {
    /// Its name, for labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Metric(function) => function.name(),
            Self::OrderStatistic(_) => "quantiles",
            Self::First => "first",
            Self::Last => "last",
        }
    }

    /// The order in which it keeps its group's values, if its result is one of them.
    pub fn ranking(self) -> Option<Ranking> {
        match self {
            Self::Metric(function) => function.ranking(),
            Self::OrderStatistic(_) | Self::First => AggFunction::Min.ranking(),
            Self::Last => AggFunction::Max.ranking(),
        }
    }
}

/// The values that a metric reads from each row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operands {
    /// Columns or literals.
    pub args: Vec<Arc<dyn PhysicalExpr>>,
    /// Their types.
    pub types: Vec<DataType>,
    /// Whether equal values count once.
    pub distinct: bool,
    /// A column that must be true for a row to count.
    pub filter: Option<usize>,
    /// For `first` and `last`, how each argument sorts. It is empty for other calls.
    pub order: Vec<SortOptions>,
}

impl Operands {
    /// The arguments' values. For `DISTINCT`, values that compare equal are made identical.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let values = self.args.iter().map(|arg| arg.evaluate(rows)?.into_array(rows.num_rows()));
        values
            .map(|values| values.map(|values| if self.distinct { comparable_array(&values) } else { values }))
            .collect()
    }
}

/// Each row, followed by the running metrics of its partition up to that row.
#[derive(Debug, Clone)]
pub struct Accumulate {
    /// The groups. If it appends, the first column of their order is `along`.
    pub rows: Partitioned,
    /// Each metric and what it reads.
    pub calls: Vec<(RunningCall, Operands)>,
    /// Whether rows may only be added, at the end of their groups. Ties in `along` then go by order of arrival first.
    pub appends: bool,
}

impl Accumulate {
    /// Whether a group can be continued from a checkpoint. Otherwise each change replays its whole group.
    pub fn can_save_state(&self) -> bool {
        self.calls.iter().all(|(call, _)| call.rows_in_state().is_some())
    }
}
