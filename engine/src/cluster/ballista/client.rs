//! The client side: sends a build to a scheduler, and adds the files that the executors wrote to the run.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

use arrow::array::RecordBatch;
use ballista_core::{config, execution_plans::execute_physical_plan, extension::SessionConfigExt};
use datafusion::{error::DataFusionError, physical_plan::ExecutionPlan, prelude::SessionConfig};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use ripple_storage::Ticket;

use super::{
    job,
    plan::{Codec, plan},
    wire::{self, Receipt},
};
use crate::{
    Error, ErrorKind, Result,
    cluster::{Address, BuildRequest, Built, Outcome},
};

/// How long to wait for a scheduler's answer, and for its first executor.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many times a job is sent before we give up.
const MAX_ATTEMPTS: usize = 3;

/// A scheduler that builds can be sent to.
#[derive(Debug)]
pub(crate) struct Cluster {
    scheduler: Address,
}

impl Cluster {
    /// Remembers the address. No connection is made until there is something to build.
    pub fn at(scheduler: Address) -> Result<Self> {
        Ok(Self { scheduler })
    }

    /// Builds one output on the cluster, or says why it must be built in this process.
    pub fn build(&self, request: &BuildRequest) -> Result<Outcome> {
        let (stages, instructions) = match (job::stages(request.bound, request.circuit)?, job::describe(request)) {
            (Ok(stages), Ok(instructions)) => (stages, instructions),
            (_, Err(why)) | (Err(why), _) => return Ok(Outcome::MustRunLocally(why)),
        };
        self.wait_for_an_executor()?;
        let Some(ticket) = Ticket::post(request.staging, &instructions)? else {
            return Ok(Outcome::MustRunLocally(job::NO_ADDRESS.to_owned()));
        };
        let plan = plan(&ticket, &stages)?;
        let tasks = stages.iter().map(|stage| stage.shares).sum();
        for attempt in 1..=MAX_ATTEMPTS {
            let batches = match self.submit(request, &plan) {
                Ok(batches) => batches,
                // Ballista fails the whole job if an executor is lost while it sends rows or receipts.
                Err(error) if attempt < MAX_ATTEMPTS && wire::unpack_error(&error).is_none() && self.has_executor() => {
                    tracing::warn!("the job failed on the cluster, so it is sent again: {}", error.message());
                    continue;
                }
                Err(error) => return Err(self.explain(&error)),
            };
            let mut receipts = Vec::new();
            for batch in &batches {
                receipts.extend(wire::unpack(batch)?.1);
            }
            request.staging.take_over(receipts.iter().flat_map(|receipt| receipt.files.clone()));
            if wire::adds_up(&receipts, tasks) {
                return Ok(Outcome::Built(assemble(request, receipts)?));
            }
            tracing::warn!("the cluster repeated or lost a task's output, so its result is discarded");
        }
        Err(self.failed(format_args!("it repeated or lost a task's output in each of {MAX_ATTEMPTS} attempts")))
    }

    /// Fails unless the scheduler has an executor soon. Without one, Ballista would keep the job waiting forever.
    fn wait_for_an_executor(&self) -> Result<()> {
        let start = Instant::now();
        let url = &self.scheduler;
        let refuse = |why: String| Err(Error::new(ErrorKind::Storage, why));
        loop {
            match self.readiness().as_deref().map(|line| line.split(' ').nth(1)) {
                Ok(Some("200")) => return Ok(()),
                Ok(Some("503")) if start.elapsed() < RESPONSE_TIMEOUT => std::thread::sleep(Duration::from_millis(100)),
                Ok(Some("503")) => {
                    return refuse(format!(
                        "the scheduler at {url} has no executor; start one with `ripple-run cluster executor --scheduler {url}`"
                    ));
                }
                Ok(_) => return refuse(format!("the server at {url} is not a scheduler; check the URL")),
                Err(error) => {
                    return refuse(format!(
                        "cannot reach a scheduler at {url}: {error}; start one with `ripple-run cluster scheduler`, or run without a cluster"
                    ));
                }
            }
        }
    }

    /// Whether the scheduler answers, and has an executor.
    fn has_executor(&self) -> bool {
        self.readiness().is_ok_and(|line| line.split(' ').nth(1) == Some("200"))
    }

    /// The status line of the scheduler's readiness probe.
    fn readiness(&self) -> io::Result<String> {
        let Address { host, port } = &self.scheduler;
        let mut stream = Err(io::ErrorKind::NotFound.into());
        for address in format!("{host}:{port}").to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, RESPONSE_TIMEOUT));
        }
        let mut stream = stream?;
        let mut line = Vec::new();
        stream.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        BufReader::new(io::Read::take(stream, 256)).read_until(b'\n', &mut line)?;
        Ok(String::from_utf8_lossy(&line).into_owned())
    }

    /// Runs `plan` on the cluster once, and returns the batches that hold the receipts of its tasks.
    fn submit(
        &self,
        request: &BuildRequest,
        plan: &Arc<dyn ExecutionPlan>,
    ) -> Result<Vec<RecordBatch>, DataFusionError> {
        let settings = SessionConfig::new_with_ballista()
            .with_ballista_job_name(&request.table.full_name())
            // Each task uses one thread, so it gets one partition.
            .set_usize(config::BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, 1)
            .set_usize(config::BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, 500)
            // A scheduler's machine may fail without closing the connection.
            .set_usize(config::BALLISTA_CLIENT_GRPC_HTTP2_KEEPALIVE_INTERVAL_SECONDS, 15);
        let codec = Codec::default();
        let ballista = settings.ballista_config();
        let url = self.scheduler.to_string();
        let session = format!("{:016x}", request.env.clock().random());
        let job = execute_physical_plan::<PhysicalPlanNode>(url, &ballista, plan.clone(), &codec, session, settings);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { job.await?.try_collect().await })
    }

    /// Converts Ballista's error to ours, recovering the original error of a task if it contains one.
    fn explain(&self, error: &DataFusionError) -> Error {
        wire::unpack_error(error).unwrap_or_else(|| match self.readiness() {
            Ok(_) => self.failed(error.message()),
            Err(lost) => self.failed(format_args!("its scheduler was lost ({lost})")),
        })
    }

    /// The error for a build that failed on the cluster.
    fn failed(&self, why: impl std::fmt::Display) -> Error {
        let advice = "Nothing was committed; run again, with or without the cluster";
        Error::new(
            ErrorKind::Storage,
            format!("the build on the cluster at {} failed: {why}. {advice}", self.scheduler),
        )
    }
}

/// Combines the parts of the result, and of each index, that the tasks wrote.
fn assemble(request: &BuildRequest, receipts: Vec<Receipt>) -> Result<Built> {
    let env = request.env;
    let folder = request.staging.folder();
    let mut built = Built::default();
    let mut owners = HashMap::new();
    for Receipt { node, indexes, data, sorted, bytes_read, .. } in receipts {
        built.tasks += 1;
        env.count_read(bytes_read as usize);
        built.result.files.extend(data);
        built.result.rows = built.result.rows.plus(&sorted.open(env, folder)?);
        // When operators share an index, each of them wrote a full copy. Keep the copy of the first.
        for (name, index) in indexes {
            if *owners.entry(name.clone()).or_insert(node) == node {
                let sum = built.indexes.entry(name).or_default();
                *sum = sum.plus(&index.open(env, folder)?);
            }
        }
    }
    Ok(built)
}
