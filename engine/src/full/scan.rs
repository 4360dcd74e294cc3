//! Lets DataFusion's plans scan Ripple's tables.

use std::{fmt, sync::Arc};

use datafusion::{
    catalog::Session,
    common::{Statistics, stats::Precision, tree_node::TreeNodeRecursion},
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::Expr,
    physical_expr::{EquivalenceProperties, PhysicalExpr},
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
        execution_plan::{Boundedness, EmissionType},
        stream::RecordBatchStreamAdapter,
    },
};
use ripple_planner::catalog::{Scanner, SourceTable};
use ripple_storage::{BATCH_ROWS, Env, Part};

use super::{by_key, prune::pruner};
use crate::{rows::expand, source::BoundPlan};

/// Creates the scans of one plan, over the table versions that it was planned with.
#[derive(Debug)]
pub struct TableScanner {
    pub env: Env,
    pub bound: BoundPlan,
}

impl Scanner for TableScanner {
    fn scan(
        &self,
        session: &dyn Session,
        table: &SourceTable,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let source = self.bound.source(table)?;
        let columns = projection.cloned().unwrap_or_else(|| source.all_columns());
        let scanned = || source.parts(&self.env, &columns, pruner(session, &table.schema, filters));
        let parts = by_key::parts(&self.env, source, &columns, filters)?.map_or_else(scanned, Ok)?;
        // A small table gets one partition, so its rows come out in their stored order.
        let partitions = if source.size() > BATCH_ROWS as u64 { self.env.threads().min(parts.len()).max(1) } else { 1 };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(table.schema.project(&columns)?)),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(TableScan {
            name: source.name(),
            parts,
            rows: source.size() as usize,
            properties: Arc::new(properties),
        }))
    }
}

/// The physical plan node that reads one table.
#[derive(Debug)]
struct TableScan {
    name: String,
    /// Assigned to the partitions round-robin.
    parts: Vec<Part>,
    /// An estimate from before any filter, with which DataFusion plans joins.
    rows: usize,
    properties: Arc<PlanProperties>,
}

impl ExecutionPlan for TableScan {
    fn name(&self) -> &str {
        "TableScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let share = self.parts.iter().skip(partition).step_by(self.properties.partitioning.partition_count());
        // Reads block. That is harmless, because this runtime is ours and serves no I/O.
        let batches = expand(share.cloned().collect()).map(|rows| Ok(rows?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }

    /// DataFusion uses the row count to build a join's hash table from the smaller side.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let shares = args.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.rows / shares))))
    }
}

impl DisplayAs for TableScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "TableScan: {}", self.name)
    }
}
