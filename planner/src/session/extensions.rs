//! Plans our own logical nodes.

use std::sync::Arc;

use datafusion::{
    catalog::Session,
    error::Result,
    execution::context::QueryPlanner,
    logical_expr::{
        LogicalPlan, UserDefinedLogicalNode, execution_props::ExecutionProps,
        physical_planning_context::PhysicalPlanningContext,
    },
    physical_expr::create_physical_expr,
    physical_plan::ExecutionPlan,
    physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner},
};

use super::{
    stage::{Stage, StageKind},
    sweep::Sweep,
};
use crate::circuit::{UnnestNode, sweep::SweepNode};

/// DataFusion's physical planner, extended to [`UnnestNode`] and [`SweepNode`].
#[derive(Debug)]
pub(super) struct ExtendedPlanner;

#[async_trait::async_trait]
impl QueryPlanner for ExtendedPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]).create_physical_plan(plan, session).await
    }
}

#[async_trait::async_trait]
impl ExtensionPlanner for ExtendedPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let kind = if let Some(unnest) = node.as_any().downcast_ref::<UnnestNode>() {
            StageKind::Unnest(unnest.expansion.clone())
        } else if let Some(sweep) = node.as_any().downcast_ref::<SweepNode>() {
            let condition = create_physical_expr(&sweep.condition, &sweep.schema, &ExecutionProps::new(), context)?;
            StageKind::Sweep(Arc::new(Sweep { condition, output: sweep.output }))
        } else {
            return Ok(None);
        };
        Ok(Some(Stage::plan(kind, inputs[0].clone(), node.schema().inner().clone())))
    }
}
