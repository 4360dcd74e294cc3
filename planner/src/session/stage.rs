//! The physical plan node that runs our own operators inside a DataFusion plan.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use arrow::datatypes::SchemaRef;
use datafusion::{
    common::{resources_err, tree_node::TreeNodeRecursion},
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext},
    physical_expr::{EquivalenceProperties, PhysicalExpr},
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
        coop::make_cooperative,
        execution_plan::{Boundedness, EmissionType, reset_plan_states},
    },
};

use super::{
    groups::{SortedAggregate, WholeWindow},
    sweep::Sweep,
    unnest,
};
use crate::circuit::{Expansion, endless_recursion};

/// What a [`Stage`] does with each partition of its input.
#[derive(Debug, Clone)]
pub(super) enum StageKind {
    /// Passes the rows through, and hides their order, constants and equal columns from the operator above.
    Barrier,
    /// Passes through the side that a nested loop join holds in memory. If that side does not fit, the join runs it a
    /// second time to spill it. That is an error unless `may_spill` is set.
    BuildSide {
        may_spill: bool,
    },
    /// Passes through the recursive part of a query, which runs once in each round. It fails after `max` rounds.
    Rounds {
        started: Arc<AtomicU64>,
        max: u64,
    },
    Unnest(Expansion),
    Sweep(Arc<Sweep>),
    Aggregate(Arc<SortedAggregate>),
    Window(Arc<WholeWindow>),
}

/// An operator with one input. It keeps the input's partitions, and declares no order or other property of its rows.
#[derive(Debug)]
pub(super) struct Stage {
    pub work: StageKind,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    has_run: AtomicBool,
}

impl Stage {
    /// A node that does `work` on `input` and returns rows of `schema`.
    pub fn plan(work: StageKind, input: Arc<dyn ExecutionPlan>, schema: SchemaRef) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(Self { work, input, properties: Arc::new(properties), has_run: AtomicBool::new(false) })
    }

    /// `input` behind a [`StageKind::Barrier`].
    pub fn barrier(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let schema = input.schema();
        Self::plan(StageKind::Barrier, input, schema)
    }

    /// The input, ready to execute. A plan that has already run gives wrong rows unless its state is reset first.
    fn runnable_input(&self) -> Result<Arc<dyn ExecutionPlan>> {
        match self.work {
            StageKind::BuildSide { may_spill } if self.has_run.swap(true, Ordering::Relaxed) => match may_spill {
                true => reset_plan_states(self.input.clone()),
                false => resources_err!("one side of a join with no equality must fit in memory"),
            },
            StageKind::Rounds { ref started, max } if started.fetch_add(1, Ordering::Relaxed) >= max => {
                Err(endless_recursion(max))
            }
            _ => Ok(self.input.clone()),
        }
    }
}

impl ExecutionPlan for Stage {
    fn name(&self) -> &str {
        match self.work {
            StageKind::Barrier => "Barrier",
            StageKind::BuildSide { .. } => "BuildSide",
            StageKind::Rounds { .. } => "Rounds",
            StageKind::Unnest(_) => "Unnest",
            StageKind::Sweep(_) => "Sweep",
            StageKind::Aggregate(_) => "SortedAggregate",
            StageKind::Window(_) => "WholeWindow",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::plan(self.work.clone(), children.swap_remove(0), self.schema()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.runnable_input()?.execute(partition, context.clone())?;
        let output = match &self.work {
            StageKind::Barrier | StageKind::BuildSide { .. } | StageKind::Rounds { .. } => input,
            StageKind::Sweep(sweep) => sweep.clone().run(input, self.schema(), &context),
            StageKind::Unnest(expansion) => unnest::run(expansion.clone(), input, self.schema(), &context),
            StageKind::Aggregate(aggregate) => aggregate.clone().run(input, self.schema(), &context),
            StageKind::Window(window) => window.clone().run(input, self.schema(), &context),
        };
        // Yield to the runtime now and then. Otherwise a stream that is always ready could not be cancelled.
        Ok(make_cooperative(output))
    }
}

impl DisplayAs for Stage {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
