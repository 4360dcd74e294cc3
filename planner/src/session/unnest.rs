//! Plans and runs an [`UnnestNode`].

use std::sync::Arc;

use arrow::{
    array::{RecordBatch, RecordBatchOptions},
    datatypes::SchemaRef,
};
use datafusion::{
    catalog::Session,
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext, async_try_stream, context::QueryPlanner},
    logical_expr::{LogicalPlan, UserDefinedLogicalNode, physical_planning_context::PhysicalPlanningContext},
    physical_plan::{ExecutionPlan, stream::RecordBatchStreamAdapter},
    physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner},
};
use futures::TryStreamExt;

use super::stage::{Stage, StageKind};
use crate::circuit::{Expansion, UnnestNode};

/// DataFusion's physical planner, extended to [`UnnestNode`].
#[derive(Debug)]
pub(super) struct UnnestPlanner;

#[async_trait::async_trait]
impl QueryPlanner for UnnestPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]).create_physical_plan(plan, session).await
    }
}

#[async_trait::async_trait]
impl ExtensionPlanner for UnnestPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(unnest) = node.as_any().downcast_ref::<UnnestNode>() else { return Ok(None) };
        let schema = node.schema().inner().clone();
        Ok(Some(Stage::plan(StageKind::Unnest(unnest.expansion.clone()), inputs[0].clone(), schema)))
    }
}

/// Expands the lists in each batch of `input`, and emits the result in batches of the session's size.
pub(super) fn run(
    expansion: Expansion,
    mut input: SendableRecordBatchStream,
    schema: SchemaRef,
    context: &TaskContext,
) -> SendableRecordBatchStream {
    let batch_rows = context.session_config().batch_size();
    let output_schema = schema.clone();
    let batches = async_try_stream(move |mut output| async move {
        while let Some(rows) = input.try_next().await? {
            for expanded in expansion.apply(&rows, batch_rows)? {
                let (origins, columns) = expanded?;
                let options = RecordBatchOptions::new().with_row_count(Some(origins.len()));
                output.emit(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?).await;
            }
        }
        Ok(())
    });
    Box::pin(RecordBatchStreamAdapter::new(output_schema, batches))
}
