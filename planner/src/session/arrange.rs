//! Adds the sorts and repartitions that each operator of a physical plan requires of its input.
//!
//! DataFusion's own rule omits them where it deduces that the rows are already sorted or partitioned, and some of those
//! deductions are wrong. This rule deduces nothing: every requirement gets its own sort or repartition. Some operators
//! use the deduced properties themselves, so a barrier node below each operator hides them.

use std::sync::Arc;

use arrow::{compute::SortOptions, datatypes::SchemaRef};
use datafusion::{
    common::{JoinType, tree_node::TreeNode},
    config::ConfigOptions,
    error::Result,
    physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr, expressions::Column},
    physical_optimizer::PhysicalOptimizerRule,
    physical_plan::{
        Distribution, ExecutionPlan, ExecutionPlanProperties, Partitioning, StatisticsArgs, StatisticsContext,
        aggregates::{AggregateExec, AggregateMode},
        coalesce_partitions::CoalescePartitionsExec,
        filter::FilterExec,
        joins::{CrossJoinExec, NestedLoopJoinExec},
        limit::GlobalLimitExec,
        projection::ProjectionExec,
        recursive_query::RecursiveQueryExec,
        repartition::RepartitionExec,
        replace_children_if_necessary,
        sorts::{sort::SortExec, sort_preserving_merge::SortPreservingMergeExec},
        union::UnionExec,
        windows::WindowAggExec,
    },
};

use super::{
    groups::{SortedAggregate, WholeWindow},
    stage::{Stage, StageKind},
};
use crate::circuit::{max_rounds, sweep::SWEEP_COLUMNS};

type Plan = Arc<dyn ExecutionPlan>;

/// The optimiser rule that the module comment describes.
#[derive(Debug)]
pub(super) struct EnforceRequirements;

impl PhysicalOptimizerRule for EnforceRequirements {
    fn name(&self) -> &str {
        "enforce_requirements"
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let arranger = Arranger {
            partitions: config.execution.target_partitions,
            batch_rows: config.execution.batch_size.get(),
            joins_spill: !config.optimizer.prefer_hash_join,
        };
        arranger.arranged(&plan, true)
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The settings that the rule needs. `joins_spill` is true when the plan must use joins that can spill to disk.
struct Arranger {
    partitions: usize,
    batch_rows: usize,
    joins_spill: bool,
}

impl Arranger {
    /// Rewrites `plan` so that all requirements are met, and puts it behind a barrier. `order_is_visible` means that
    /// the user sees the rows in the order that this plan gives them.
    #[recursive::recursive]
    fn arranged(&self, plan: &Plan, order_is_visible: bool) -> Result<Plan> {
        let arranged = if let Some(sort) = plan.downcast_ref::<SortExec>() {
            self.sort(sort)?
        } else if let Some((aggregate, input)) = sorted_aggregate(plan) {
            let keys = aggregate.keys.clone();
            let order = aggregate.order.clone();
            self.by_group(StageKind::Aggregate(Arc::new(aggregate)), input, &keys, &order, plan.schema())?
        } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
            let first = &window.window_expr()[0];
            let work = StageKind::Window(Arc::new(WholeWindow { calls: window.window_expr().to_vec() }));
            self.by_group(work, window.input(), first.partition_by(), first.order_by(), plan.schema())?
        } else if let Some(stage) =
            plan.downcast_ref::<Stage>().filter(|stage| matches!(stage.work, StageKind::Sweep(_)))
        {
            let column = |at: usize| Arc::new(Column::new(SWEEP_COLUMNS[at], at)) as Arc<dyn PhysicalExpr>;
            let order = [1, 2].map(|at| PhysicalSortExpr::new(column(at), SortOptions::new(false, false)));
            self.by_group(stage.work.clone(), plan.children()[0], &[column(0)], &order, plan.schema())?
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            self.nested_loop_join(join)?
        } else if let Some(join) = plan.downcast_ref::<CrossJoinExec>().filter(|_| self.joins_spill) {
            let (left, right) = (join.left().clone(), join.right().clone());
            self.nested_loop_join(&NestedLoopJoinExec::try_new(left, right, None, &JoinType::Inner, None)?)?
        } else {
            self.with_requirements_met(plan, order_is_visible)?
        };
        if order_is_visible || partition_count(&arranged) >= self.partitions || !self.is_large_source(plan)? {
            return Ok(Stage::barrier(arranged));
        }
        let spread = RepartitionExec::try_new(Stage::barrier(arranged), Partitioning::RoundRobinBatch(self.partitions));
        Ok(Stage::barrier(Arc::new(spread?)))
    }

    /// Whether `plan` is a large scan or an `unnest`, so that the work above it is worth spreading over threads.
    fn is_large_source(&self, plan: &Plan) -> Result<bool> {
        if !plan.children().is_empty() {
            return Ok(is_unnest(plan));
        }
        let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?;
        Ok(statistics.num_rows.get_value().is_some_and(|rows| *rows > self.batch_rows))
    }

    /// Rewrites the inputs of an ordinary operator, and sorts and partitions each as the operator requires.
    fn with_requirements_met(&self, plan: &Plan, order_is_visible: bool) -> Result<Plan> {
        let keeps_order =
            plan.is::<ProjectionExec>() || plan.is::<FilterExec>() || plan.is::<UnionExec>() || is_unnest(plan);
        let inputs = plan.children().into_iter().map(|input| self.arranged(input, order_is_visible && keeps_order));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        // An operator's requirements depend on the properties of its inputs, so replace the inputs before asking.
        let plan = replace_children_if_necessary(plan.clone(), inputs.clone())?;
        let distributions = plan.input_distribution_requirements().into_per_child();
        // The two sides of a join must have equally many partitions.
        let is_parallel = inputs.iter().any(|input| partition_count(input) > 1);
        let mut met = Vec::new();
        for ((input, distribution), order) in inputs.into_iter().zip(distributions).zip(plan.required_input_ordering())
        {
            let order = order.map(|order| LexOrdering::from(order.into_single()));
            met.push(match distribution {
                Distribution::SinglePartition => gathered(input, order),
                Distribution::KeyPartitioned(keys) if is_parallel => sorted(self.hashed(input, keys)?, order),
                _ => sorted(input, order),
            });
        }
        if plan.is::<RecursiveQueryExec>() {
            let drops_rows = |node: &Plan| Ok(node.is::<FilterExec>() || node.children().len() > 1 || is_unnest(node));
            let rounds = StageKind::Rounds { started: Arc::default(), max: max_rounds(met[1].exists(drops_rows)?) };
            met[1] = Stage::plan(rounds, met[1].clone(), met[1].schema());
        }
        replace_children_if_necessary(plan, met)
    }

    /// Plans a sort, with or without a limit, that ends in one partition.
    fn sort(&self, sort: &SortExec) -> Result<Plan> {
        let input = self.arranged(sort.input(), false)?;
        let order = sort.expr().clone();
        Ok(match sort.fetch() {
            None => gathered(input, Some(order)),
            // DataFusion's top-k heap cannot spill, so a large limit uses a full sort.
            Some(count) if count > self.batch_rows => {
                Arc::new(GlobalLimitExec::new(gathered(input, Some(order)), 0, Some(count)))
            }
            count => {
                let leading = SortExec::new(order.clone(), input).with_preserve_partitioning(true).with_fetch(count);
                Arc::new(SortPreservingMergeExec::new(order, Arc::new(leading)).with_fetch(count))
            }
        })
    }

    /// Runs `work` over `input`, sorted so that rows with equal `keys` are adjacent and in `order`.
    fn by_group(
        &self,
        work: StageKind,
        input: &Plan,
        keys: &[Arc<dyn PhysicalExpr>],
        order: &[PhysicalSortExpr],
        schema: SchemaRef,
    ) -> Result<Plan> {
        let input = self.arranged(input, false)?;
        let by_keys = keys.iter().cloned().map(PhysicalSortExpr::new_default);
        let order = LexOrdering::new(by_keys.chain(order.iter().cloned()));
        let input = match keys.is_empty() || partition_count(&input) == 1 {
            true => gathered(input, order),
            false => sorted(self.hashed(input, keys.to_vec())?, order),
        };
        Ok(Stage::plan(work, input, schema))
    }

    /// Plans a nested loop join so that it spills only where that is correct. DataFusion spills the left side correctly
    /// in two cases: an inner join, and a join that keeps left rows and has one right partition. In other cases it
    /// repeats unmatched left rows or loses unmatched right rows.
    fn nested_loop_join(&self, join: &NestedLoopJoinExec) -> Result<Plan> {
        use JoinType::{Full, Inner, Right, RightAnti, RightMark, RightSemi};
        let kind = *join.join_type();
        if self.joins_spill && matches!(kind, Right | RightSemi | RightAnti | RightMark) {
            return self.arranged(&join.swap_inputs()?, false);
        }
        let may_spill = self.joins_spill && kind != Full;
        let left = gathered(self.arranged(join.left(), false)?, None);
        let left = Stage::plan(StageKind::BuildSide { may_spill }, left, join.left().schema());
        let right = self.arranged(join.right(), false)?;
        let right = if may_spill && kind != Inner { gathered(right, None) } else { right };
        let projection = join.projection().as_ref().map(|columns| columns.to_vec());
        Ok(Arc::new(NestedLoopJoinExec::try_new(left, right, join.filter().cloned(), &kind, projection)?))
    }

    /// Repartitions `input` by the hash of `keys`.
    fn hashed(&self, input: Plan, keys: Vec<Arc<dyn PhysicalExpr>>) -> Result<Plan> {
        Ok(Arc::new(RepartitionExec::try_new(input, Partitioning::Hash(keys, self.partitions))?))
    }
}

/// If `plan` is the final step of an aggregate that must be computed by sorting, returns that aggregate and its input.
fn sorted_aggregate(plan: &Plan) -> Option<(SortedAggregate, &Plan)> {
    let last = plan.downcast_ref::<AggregateExec>().filter(|last| *last.mode() != AggregateMode::Partial)?;
    let partial = last.input().downcast_ref::<AggregateExec>()?;
    Some((SortedAggregate::of(partial)?, partial.input()))
}

fn is_unnest(plan: &Plan) -> bool {
    plan.downcast_ref::<Stage>().is_some_and(|stage| matches!(stage.work, StageKind::Unnest(_)))
}

fn partition_count(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

/// Sorts each partition of `input`, if an `order` is given.
fn sorted(input: Plan, order: Option<LexOrdering>) -> Plan {
    match order {
        Some(order) => Arc::new(SortExec::new(order, input).with_preserve_partitioning(true)),
        None => input,
    }
}

/// Merges `input` into one partition, sorted if an `order` is given.
fn gathered(input: Plan, order: Option<LexOrdering>) -> Plan {
    let input = sorted(input, order.clone());
    match order {
        _ if partition_count(&input) == 1 => input,
        Some(order) => Arc::new(SortPreservingMergeExec::new(order, input)),
        None => Arc::new(CoalescePartitionsExec::new(input)),
    }
}
