//! Configures the DataFusion session that runs a whole plan.
//!
//! An optimiser rule runs only if [`session`] lists it, with the reason why it cannot change a result. The omitted
//! rules are unsound in three ways. They move expressions that can fail below the joins and filters that protect them.
//! They treat floats as exact numbers. And they drop sort and group keys by deductions that are wrong after an outer
//! join or `unnest`. The circuit's rewrites are used instead, so both executors evaluate each expression on the same
//! rows.

mod arrange;
mod culprit;
mod extensions;
mod groups;
mod stage;
mod sweep;
mod unnest;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::{
    common::tree_node::{Transformed, TreeNode},
    config::ConfigOptions,
    error::{DataFusionError, Result},
    execution::{SessionState, SessionStateBuilder, runtime_env::RuntimeEnv},
    logical_expr::{LogicalPlan, expr_rewriter::NamePreserver, simplify::SimplifyContext, utils::merge_schema},
    optimizer::{
        AnalyzerRule, analyzer::type_coercion::TypeCoercion, replace_distinct_aggregate::ReplaceDistinctWithAggregate,
    },
    physical_optimizer::{PhysicalOptimizerRule, join_selection::JoinSelection},
    physical_plan::{
        ExecutionPlan,
        filter::FilterExec,
        joins::{HashJoinExec, NestedLoopJoinExec},
        projection::{ProjectionExec, all_columns, try_embed_projection},
    },
    prelude::SessionConfig,
};

use self::{arrange::EnforceRequirements, extensions::ExtendedPlanner};
pub use self::{
    culprit::{Culprit, find_culprit},
    groups::window_values,
};
use crate::{circuit, dialect::executable, sql::limits::with_deep_stack};

/// A session in which `create_physical_plan` gives a [`Plan`](crate::Plan)'s rows, the same as its circuit's.
///
/// If `config` does not prefer hash joins, the plan's joins are ones that can spill.
/// Its clock stands still at `now`.
pub fn session(mut config: SessionConfig, runtime: Arc<RuntimeEnv>, now: DateTime<Utc>) -> SessionState {
    let options = config.options_mut();
    options.execution.time_zone = Some("UTC".to_owned());
    // Only the nullability of columns can differ, and the dialect makes no use of it.
    options.execution.skip_physical_aggregate_schema_check = true;
    options.optimizer.max_passes = 1;
    SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_analyzer_rules(vec![Arc::new(Rewrite), Arc::new(TypeCoercion::new()), Arc::new(MakeExecutable { now })])
        .with_optimizer_rules(vec![
            // This only turns a `DataFrame`'s `distinct_on` into a grouping, without which DataFusion cannot run it.
            Arc::new(ReplaceDistinctWithAggregate::new()),
        ])
        .with_query_planner(Arc::new(ExtendedPlanner))
        .with_physical_optimizer_rules(vec![
            // This only changes which columns are copied.
            Arc::new(DropUnusedColumns),
            // This picks the side of a join to hold in memory. Either side gives the same rows, so a wrong estimate
            // costs only time. Statistics are used for nothing else that affects a result, and no rule pushes down
            // dynamic filters.
            Arc::new(JoinSelection::new()),
            // This only adds sorts and repartitions. It is last, because a later rule could remove its barriers.
            Arc::new(EnforceRequirements),
        ])
        .build()
}

/// Applies the circuit's rewrites: turns subqueries into joins, pushes filters down, orders joins and drops unused
/// columns.
#[derive(Debug)]
struct Rewrite;

impl AnalyzerRule for Rewrite {
    fn name(&self) -> &str {
        "rewrite"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        with_deep_stack(|| circuit::rewrite(plan).map_err(|error| DataFusionError::Plan(error.to_string())))
    }
}

/// Applies [`executable`] throughout a plan, with one value of `now()`.
#[derive(Debug)]
struct MakeExecutable {
    now: DateTime<Utc>,
}

impl AnalyzerRule for MakeExecutable {
    fn name(&self) -> &str {
        "make_executable"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let config = Arc::new(config.clone());
        let prepared = plan.transform_up(|node| {
            if matches!(node, LogicalPlan::TableScan(_)) {
                return Ok(Transformed::no(node));
            }
            let context = SimplifyContext::builder()
                .with_schema(Arc::new(merge_schema(&node.inputs())))
                .with_config_options(config.clone())
                .with_query_execution_start_time(Some(self.now))
                .build();
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(executable(expr, &context)?.update_data(|expr| name.restore(expr)))
            })
        });
        Ok(prepared?.data)
    }
}

/// Merges a projection that only selects columns into the filter or join below it, so that unused columns are not
/// copied.
#[derive(Debug)]
struct DropUnusedColumns;

impl PhysicalOptimizerRule for DropUnusedColumns {
    fn name(&self) -> &str {
        "drop_unused_columns"
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let pushed = plan.transform_up(|node| {
            let Some(picks) = node.downcast_ref::<ProjectionExec>().filter(|picks| all_columns(picks.expr())) else {
                return Ok(Transformed::no(node));
            };
            let input = picks.input();
            let narrowed = if let Some(filter) = input.downcast_ref::<FilterExec>() {
                filter.projection().is_none().then(|| try_embed_projection(picks, filter))
            } else if let Some(join) = input.downcast_ref::<HashJoinExec>() {
                (!join.contains_projection()).then(|| try_embed_projection(picks, join))
            } else if let Some(join) = input.downcast_ref::<NestedLoopJoinExec>() {
                (!join.contains_projection()).then(|| try_embed_projection(picks, join))
            } else {
                None
            };
            Ok(narrowed.transpose()?.flatten().map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(pushed?.data)
    }

    fn schema_check(&self) -> bool {
        true
    }
}
