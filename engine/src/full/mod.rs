//! Runs a whole plan with DataFusion, without operator state. It serves queries, `verify`, outputs with `ivm` off, and
//! plans that cannot be maintained incrementally.

mod by_key;
mod memory;
mod prune;
mod scan;
mod spill;

use std::{
    io::{self, Seek},
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use arrow::{
    array::RecordBatch,
    datatypes::{Field, Schema, SchemaRef},
    error::ArrowError,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use datafusion::{
    common::tree_node::TreeNode,
    error::DataFusionError,
    execution::{SessionState, runtime_env::RuntimeEnv},
    logical_expr::LogicalPlan,
    physical_plan::{
        ExecutionPlan, execute_stream,
        joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec},
        union::UnionExec,
    },
    prelude::SessionConfig,
};
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use ripple_planner::catalog::BoundScanner;
use ripple_storage::{Env, Runtime, ZBatch};
use tokio::sync::mpsc;

use crate::{Error, Result, Rows, operator::Sink, source::BoundPlan};

/// How many bytes of a result [`spool`] keeps in memory before it moves them to a file.
const MAX_SPOOL_MEMORY: usize = 8 << 20;

type Batches = BoxStream<'static, Result<RecordBatch, DataFusionError>>;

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
        if bound.clock().is_some() && bound.now.checked_mul(1000).is_none() {
            return Err(Error::build("the clock can only be set to a time from 1678 to 2261"));
        }
        let hashing = started.session(env, bound, true);
        let sorting = started.session(env, bound, false);
        let plan = bound.plan.logical.clone();
        let schema = nullable(bound);
        let (sender, mut receiver) = mpsc::channel(4);
        let output = schema.clone();
        let reporter = sender.clone();
        let work = async move {
            let send = async {
                // A hash join cannot spill. If one runs out of memory, no row has been sent yet, so we can start again
                // with sort-merge joins.
                let mut batches = match start_plan(&hashing, &plan, &output).await {
                    Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                        start_plan(&sorting, &plan, &output).await
                    }
                    started => started,
                }?;
                while let Some(batch) = batches.try_next().await? {
                    if sender.send(Ok(batch)).await.is_err() {
                        break;
                    }
                }
                Ok::<_, Error>(())
            };
            match send.await {
                Ok(()) => Ok(()),
                Err(error) => Err(with_culprit(&hashing, &plan, error).await),
            }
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

    /// If `error` came from an expression of `bound`'s plan, adds the key and the values of the row at fault.
    pub fn name_row(&self, env: &Env, bound: &BoundPlan, error: Error) -> Error {
        let search = || {
            error.clone().take_failed_calls()?;
            let started = self.started.get_or_init(|| start(env)).clone().ok()?;
            let (session, plan, error) = (started.session(env, bound, true), bound.plan.clone(), error.clone());
            let search = started.runtime.spawn(async move { with_culprit(&session, &plan.logical, error).await });
            futures::executor::block_on(search).ok()
        };
        search().unwrap_or(error)
    }
}

impl Workers {
    /// A session that reads the sources of `bound`. Without `hash_joins`, its joins can spill.
    fn session(&self, env: &Env, bound: &BoundPlan, hash_joins: bool) -> SessionState {
        let scanner = scan::TableScanner { env: env.clone(), bound: bound.clone() };
        let partitions = if hash_joins { env.threads() } else { memory::sorting_partitions(env) };
        let mut config =
            SessionConfig::new().with_target_partitions(partitions).with_batch_size(memory::batch_rows(bound));
        config.options_mut().optimizer.prefer_hash_join = hash_joins;
        ripple_planner::session(
            config.with_extension(Arc::new(BoundScanner(Arc::new(scanner)))),
            self.resources.clone(),
            crate::report::time_of(bound.now),
        )
    }
}

/// `error`, with the row at fault if an expression of `plan` raised it.
async fn with_culprit(session: &SessionState, plan: &LogicalPlan, mut error: Error) -> Error {
    let Some(calls) = error.take_failed_calls() else { return error };
    match ripple_planner::find_culprit(session, plan, &calls).await {
        Some(culprit) => error.blaming(culprit),
        None => error,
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

/// Runs `plan` until its joins have all the memory that they need, and returns all of its batches in `schema`.
///
/// A join buffers one side before it returns any row, so the first batch is usually far enough. But a union can return
/// the rows of one branch before a join in another has started. Such a plan is run to its end.
async fn start_plan(
    session: &SessionState,
    plan: &LogicalPlan,
    schema: &SchemaRef,
) -> Result<Batches, DataFusionError> {
    let plan = session.create_physical_plan(plan).await?;
    let is_join = |node: &Arc<dyn ExecutionPlan>| {
        Ok(node.is::<HashJoinExec>() || node.is::<NestedLoopJoinExec>() || node.is::<CrossJoinExec>())
    };
    let may_fail_late = session.config_options().optimizer.prefer_hash_join
        && plan.exists(|node| Ok(node.is::<UnionExec>() && node.exists(is_join)?))?;
    let output = schema.clone();
    let conform = move |batch: RecordBatch| -> Result<RecordBatch> {
        Ok(ripple_storage::batch(output.clone(), batch.columns().to_vec(), batch.num_rows())?)
    };
    let mut batches: Batches = execute_stream(plan, session.task_ctx())?.map(move |batch| Ok(conform(batch?)?)).boxed();
    if may_fail_late {
        return spool(batches, schema).await;
    }
    Ok(match batches.try_next().await? {
        Some(first) => stream::iter([Ok(first)]).chain(batches).boxed(),
        None => stream::empty().boxed(),
    })
}

/// Reads all of `batches` into a temporary file, or into memory if they are small, and streams them from there.
async fn spool(mut batches: Batches, schema: &SchemaRef) -> Result<Batches, DataFusionError> {
    let failed = |error: ArrowError| DataFusionError::from(spill::spill_failed(io::Error::other(error)));
    let mut writer = StreamWriter::try_new(tempfile::spooled_tempfile(MAX_SPOOL_MEMORY), schema).map_err(failed)?;
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch).map_err(failed)?;
    }
    let mut file = writer.into_inner().map_err(failed)?;
    file.rewind()?;
    Ok(stream::iter(StreamReader::try_new(file, None).map_err(failed)?).map_err(failed).boxed())
}
