//! A plan as a graph of Z-set operators. The engine runs it; nothing here touches data.
//!
//! Every change that flows along an edge holds only *real* rows: a row of negative weight was in that node's result
//! before the step, and one of positive weight is in it afterwards. So an expression that can fail is evaluated only on
//! rows that a recompute would also evaluate it on.

mod access;
mod algebra;
mod append;
mod contents;
mod explain;
mod identity;
mod index;
mod lower;
mod metrics;
mod recursion;
pub(crate) mod sweep;
#[cfg(test)]
mod tests;
mod unnest;
mod user_calls;
mod window;

use std::sync::Arc;

use arrow::{array::RecordBatch, compute::SortOptions, datatypes::SchemaRef};
use datafusion::{
    datasource::source_as_provider,
    logical_expr::{Expr, LogicalPlan},
    physical_expr::{PhysicalExpr, aggregate::LoweredAggregate, window::WindowExpr},
};

pub use self::{
    access::Access,
    algebra::rewrite,
    append::{AppendedAccumulation, EnrichOnce},
    explain::OperatorInfo,
    index::{Index, IndexColumn, RowIndex, ValueSet},
    lower::{Lowered, lower},
    metrics::{Accumulate, Aggregate, AggregateCall, Aggregation, Operands},
    recursion::{Recursion, endless_recursion},
    unnest::Expansion,
    user_calls::UserCalls,
    window::{Window, WindowCall},
};
pub(crate) use self::{
    algebra::{Suspects, suspects},
    recursion::max_rounds,
    unnest::UnnestNode,
};
use crate::{catalog::SourceTable, recipe::How};
pub use crate::{
    dialect::{
        aggregates::Place,
        ordinal::{OPEN_START, OPEN_START_CLASS},
        windows::{FrameInput, Reach, SortKeys},
    },
    metric::Slice,
};

/// A node's position in [`Circuit::nodes`].
pub type NodeId = usize;

/// The operators that maintain one output.
#[derive(Debug, Clone)]
pub struct Circuit {
    /// Inputs come before the nodes that read them, and the last node is the output. Several nodes may read one.
    pub nodes: Vec<Node>,
    /// Whether the output's pk is proved unique, so that it needs no check.
    pub pk_is_unique: bool,
    /// Whether it calls functions that are not ours, as [`Plan::has_foreign_functions`](crate::Plan) says.
    pub has_foreign_functions: bool,
    /// Changes whenever stored operator state would mean something else.
    pub fingerprint: String,
    accesses: access::Accesses,
}

impl Circuit {
    /// The node that produces the result.
    pub fn output(&self) -> NodeId {
        self.nodes.len() - 1
    }

    /// For each node, how many nodes read it.
    pub fn reader_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(|node| node.operator.inputs()).for_each(|input| counts[input] += 1);
        counts
    }
}

/// One operator and the columns that it outputs.
#[derive(Debug, Clone)]
pub struct Node {
    /// What it computes.
    pub operator: Operator,
    /// Its columns, all nullable and addressed by position. There may be none.
    pub schema: SchemaRef,
    /// What it computes, as text for `explain`.
    pub label: String,
    /// The fingerprint of what it does to its inputs, whichever nodes of whichever circuit those are.
    pub(crate) operation: String,
}

/// What a [`Node`] computes.
#[derive(Debug, Clone)]
pub enum Operator {
    /// Some columns of a table.
    Source {
        /// Its position in [`Plan::sources`](crate::Plan::sources).
        source: usize,
        /// The columns read.
        columns: Vec<usize>,
    },
    /// The rows for which a predicate is true.
    Filter {
        /// The rows to test.
        input: NodeId,
        /// The test.
        predicate: Arc<dyn PhysicalExpr>,
    },
    /// One computed row for each input row.
    Project {
        /// The rows to read.
        input: NodeId,
        /// One expression for each output column.
        exprs: Vec<Arc<dyn PhysicalExpr>>,
    },
    /// A join on equal keys.
    Join(Join),
    /// An inner join of points to the intervals that contain them.
    RangeJoin(RangeJoin),
    /// One row, with the run's clock as a timestamp.
    Clock,
    /// The rows of a recursive query.
    Recursion(Recursion),
    /// Inside a [`Recursion`], the rows of the last round.
    WorkingRows {
        /// Distinguishes it from the working rows of other recursions.
        number: usize,
    },
    /// All rows of all inputs, whose columns have the same types.
    Union {
        /// The rows to add up. A node may be listed twice.
        inputs: Vec<NodeId>,
    },
    /// Rows that never change, so only a first build emits them.
    Values(RecordBatch),
    /// A row for each element of some lists.
    Unnest(Unnest),
    /// Metrics of groups.
    Aggregate(Aggregate),
    /// Running metrics.
    Accumulate(Accumulate),
    /// Window functions that read only nearby rows.
    Window(Window),
    /// Functions of whole partitions.
    Recompute(Recompute),
    /// The leading rows of each partition.
    TopK(TopK),
}

impl Operator {
    /// The nodes that it reads.
    pub fn inputs(&self) -> Vec<NodeId> {
        match self {
            Self::Source { .. } | Self::Values(_) | Self::Clock | Self::WorkingRows { .. } => vec![],
            Self::RangeJoin(join) => vec![join.points, join.intervals],
            Self::Recursion(recursion) => vec![recursion.base, recursion.body],
            Self::Filter { input, .. } | Self::Project { input, .. } => vec![*input],
            Self::Join(join) => vec![join.left, join.right],
            Self::Union { inputs } => inputs.clone(),
            Self::Unnest(unnest) => vec![unnest.input],
            Self::Aggregate(aggregate) => vec![aggregate.input],
            Self::Accumulate(Accumulate { rows, .. })
            | Self::Window(Window { rows, .. })
            | Self::Recompute(Recompute { rows, .. })
            | Self::TopK(TopK { rows, .. }) => vec![rows.input],
        }
    }
}

/// A join on equal keys, or with no keys a cross join.
///
/// It outputs all left columns and then, except for semi and anti joins, all right columns. Each side is indexed with
/// all of its columns, so the lowering prunes them first.
#[derive(Debug, Clone)]
pub struct Join {
    /// The left input.
    pub left: NodeId,
    /// The right input.
    pub right: NodeId,
    /// Which rows it outputs.
    pub how: How,
    /// The columns that must be equal.
    pub keys: Vec<JoinKey>,
}

/// Pairs each point with the intervals that have the same keys and contain it. Points and limits are ordinals, and no
/// key column is NULL unless NULLs are to match.
#[derive(Debug, Clone)]
pub struct RangeJoin {
    /// The rows that have a point.
    pub points: NodeId,
    /// The rows that have an interval.
    pub intervals: NodeId,
    /// The columns that must be equal, and then the point.
    pub point_key: Vec<usize>,
    /// The columns that must be equal, and then the interval's class, anchor and end.
    pub interval_key: Vec<usize>,
    /// Whether the intervals' columns follow those of the points. If not, it outputs each point once for each interval.
    pub outputs_intervals: bool,
}

impl RangeJoin {
    /// How many columns must be equal.
    pub fn equal_columns(&self) -> usize {
        self.point_key.len() - 1
    }
}

/// A left and a right column, of one type, that a [`Join`] compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JoinKey {
    /// The left column.
    pub left: usize,
    /// The right column.
    pub right: usize,
    /// When two values match.
    pub equality: Equality,
}

/// When two key values match. All NaNs always match each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Equality {
    /// `=`: NULL matches nothing, and -0.0 matches 0.0.
    Equal,
    /// `IS NOT DISTINCT FROM`: NULL matches NULL too.
    NotDistinct,
    /// The very same value: NULL matches NULL, and -0.0 does not match 0.0.
    Identical,
}

/// A row for each element of some lists.
#[derive(Debug, Clone)]
pub struct Unnest {
    /// The input rows.
    pub input: NodeId,
    /// Which of their columns to unnest, and which to keep.
    pub expansion: Expansion,
}

/// A node's rows, indexed by partition and then in order. The remaining columns break ties.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partitioned {
    /// The rows.
    pub input: NodeId,
    /// The columns that the rows of a partition agree on. With none, there is one partition.
    pub partition: Vec<usize>,
    /// The order within a partition.
    pub order: Vec<(usize, SortOptions)>,
}

/// Computes each changed partition before and after the change, and outputs the difference.
#[derive(Debug, Clone)]
pub struct Recompute {
    /// The partitions.
    pub rows: Partitioned,
    /// What to compute from each.
    pub functions: Functions,
}

/// What a [`Recompute`] computes from a partition.
#[derive(Debug, Clone)]
pub enum Functions {
    /// Each row, followed by these functions' values for it.
    Window(Vec<Arc<dyn WindowExpr>>),
    /// One row: the partition columns, then these aggregates. With no partition columns, the row is always there.
    Aggregate(Vec<Arc<LoweredAggregate>>),
}

/// Keeps the rows of each partition that are numbered above `skip` and up to `end`.
#[derive(Debug, Clone)]
pub struct TopK {
    /// The partitions.
    pub rows: Partitioned,
    /// How rows are numbered, from 1.
    pub counting: Counting,
    /// The last number left out.
    pub skip: u64,
    /// The last number kept, if there is a last.
    pub end: Option<u64>,
}

/// A way to number the rows of a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counting {
    /// As `row_number()` does.
    Rows,
    /// As `rank()` does: rows that tie share a number, and leave a gap after it.
    Rank,
    /// As `dense_rank()` does, with no gaps.
    DenseRank,
}

impl Counting {
    /// How a window call numbers rows, if that is what it does.
    fn of(call: &Expr) -> Option<Self> {
        use datafusion::{
            functions_window::{
                rank::{dense_rank_udwf, rank_udwf},
                row_number::row_number_udwf,
            },
            logical_expr::WindowFunctionDefinition,
        };
        let Expr::WindowFunction(call) = call else { return None };
        let WindowFunctionDefinition::WindowUDF(function) = &call.fun else { return None };
        let known = [(row_number_udwf(), Self::Rows), (rank_udwf(), Self::Rank), (dense_rank_udwf(), Self::DenseRank)];
        known.into_iter().find(|(known, _)| known == function).map(|(_, counting)| counting)
    }
}

/// The stored table that `plan` scans, if it is such a scan, and the position there of each column that it outputs.
fn source_table(plan: &LogicalPlan) -> Option<(SourceTable, Vec<usize>)> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    let table = source_as_provider(&scan.source).ok()?.downcast_ref::<SourceTable>()?.clone();
    let positions = scan.projection.clone().unwrap_or_else(|| (0..table.schema.fields().len()).collect());
    Some((table, positions))
}
