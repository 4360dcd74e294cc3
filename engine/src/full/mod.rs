//! Runs a whole plan with DataFusion, without operator state. It serves queries, `verify`, outputs with `ivm` off, and
//! plans that cannot be maintained incrementally.

mod memory;
mod prune;
mod scan;
mod spill;

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use arrow::{
    array::RecordBatch,
    datatypes::{Field, Schema, SchemaRef},
};
use datafusion::{
    error::DataFusionError,
    execution::{SendableRecordBatchStream, SessionState, runtime_env::RuntimeEnv},
    logical_expr::LogicalPlan,
    physical_plan::execute_stream,
    prelude::SessionConfig,
};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use ripple_planner::catalog::BoundScanner;
use ripple_storage::{Env, Runtime, ZBatch};
use tokio::sync::mpsc;

use crate::{Error, Result, Rows, operator::Sink, source::BoundPlan};

/// Runs plans with DataFusion. Its threads and memory pool are created on first use.
#[derive(Debug, Default)]
pub(crate) struct FullExecutor {
    started: OnceLock<Result<Arc<Workers>>>,
}

/// DataFusion's threads, memory pool and spill space.
#[derive(Debug)]
struct Workers {
    runtime: Runtime,
    resources: Arc<RuntimeEnv>,
}

impl FullExecutor {
    /// Starts the plan and returns its rows as a stream. Dropping the stream stops the work.
    pub fn rows(&self, env: &Env, bound: &BoundPlan) -> Result<Rows> {
        let started = self.started.get_or_init(|| start(env)).clone()?;
        let batch_rows = memory::batch_rows(bound);
        let session = |hash_joins: bool, partitions: usize| {
            let scanner = scan::TableScanner { env: env.clone(), bound: bound.clone() };
            let mut config = SessionConfig::new().with_target_partitions(partitions).with_batch_size(batch_rows);
            config.options_mut().optimizer.prefer_hash_join = hash_joins;
            ripple_planner::session(
                config.with_extension(Arc::new(BoundScanner(Arc::new(scanner)))),
                started.resources.clone(),
            )
        };
        let hashing = session(true, env.threads());
        let sorting = session(false, memory::sorting_partitions(env));
        let plan = bound.plan.logical.clone();
        let schema = nullable(bound);
        let (sender, mut receiver) = mpsc::channel(4);
        let output = schema.clone();
        let reporter = sender.clone();
        let work = async move {
            // A hash join cannot spill. It builds its hash table before it returns any row, so if it runs out of memory
            // we can still start again with sort-merge joins.
            let mut batches = match first_batch(&hashing, &plan).await {
                Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                    first_batch(&sorting, &plan).await
                }
                started => started,
            }?;
            while let Some(batch) = batches.try_next().await? {
                let batch = ripple_storage::batch(output.clone(), batch.columns().to_vec(), batch.num_rows())?;
                if sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok::<_, Error>(())
        };
        let report = async move {
            let outcome = tokio::select! {
                outcome = AssertUnwindSafe(work).catch_unwind() => outcome,
                () = reporter.closed() => return,
            };
            if let Err(error) = outcome.unwrap_or_else(|payload| Err(Error::panicked(&*payload))) {
                // Sending fails only if the receiver is gone, and then nobody needs the error.
                let _ = reporter.send(Err(error)).await;
            }
        };
        drop(started.runtime.spawn(report));
        let batches = stream::poll_fn(move |context| {
            let _keep_workers_alive = &started;
            receiver.poll_recv(context)
        });
        Ok(Rows::from_stream(schema, batches).metered_by(env.clone()))
    }

    /// Gives the rows of `bound`'s plan to `sink`, on this thread.
    pub fn push(&self, env: &Env, bound: &BoundPlan, sink: &Sink) -> Result<()> {
        let mut batches = futures::executor::block_on_stream(self.rows(env, bound)?);
        batches.try_for_each(|rows| sink(ZBatch::uniform(rows?, 1)))
    }
}

/// The plan's schema with every column nullable, because DataFusion's logical and physical plans disagree on
/// nullability.
fn nullable(bound: &BoundPlan) -> SchemaRef {
    let schema = bound.schema();
    let fields = schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn start(env: &Env) -> Result<Arc<Workers>> {
    let resources = memory::resources(env)?;
    Ok(Arc::new(Workers { runtime: Runtime::start("ripple-query", env.threads())?, resources }))
}

/// Runs `plan` until it has given a batch or ended, and returns all of its batches.
async fn first_batch(
    session: &SessionState,
    plan: &LogicalPlan,
) -> Result<impl futures::Stream<Item = Result<RecordBatch, DataFusionError>> + Unpin + use<>, DataFusionError> {
    let mut batches: SendableRecordBatchStream =
        execute_stream(session.create_physical_plan(plan).await?, session.task_ctx())?;
    let first = batches.try_next().await?;
    let rest = batches.take(if first.is_some() { usize::MAX } else { 0 });
    Ok(stream::iter(first.map(Ok)).chain(rest))
}
