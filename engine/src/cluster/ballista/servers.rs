//! Starts Ballista's scheduler and executor servers with our codec.

use std::{net::TcpListener, sync::Arc, time::Duration};

use ballista_core::config::TaskSchedulingPolicy;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::{
    cluster::BallistaCluster,
    config::SchedulerConfig,
    scheduler_process::{create_scheduler, start_grpc_service_with_listener},
};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use ripple_storage::{Runtime, SystemClock, Temporary};

use super::{plan::Codec, worker::Worker};
use crate::{
    Error, ErrorKind, Result,
    cluster::{Address, Executor, Scheduler},
};

/// Executors poll for work. The scheduler then never has to connect to them, and they survive its restarts.
const POLICY: TaskSchedulingPolicy = TaskSchedulingPolicy::PullStaged;
/// The timeout must be longer than the five seconds between the heartbeats of a busy executor.
const MIN_TIMEOUT: Duration = Duration::from_secs(7);

/// Runs a scheduler until the future is dropped.
pub async fn schedule(Scheduler { bind, executor_timeout, log }: Scheduler) -> Result<()> {
    if executor_timeout < MIN_TIMEOUT {
        let least = MIN_TIMEOUT.as_secs();
        return Err(Error::build(format!("busy executors would be taken as lost; give a timeout of {least}s or more")));
    }
    let (listener, bind) = listen(bind)?;
    let config = SchedulerConfig {
        bind_host: bind.ip().to_string(),
        bind_port: bind.port(),
        scheduling_policy: POLICY,
        executor_timeout_seconds: executor_timeout.as_secs(),
        no_executors_grace_period_seconds: executor_timeout.as_secs(),
        expire_dead_executor_interval_seconds: 1,
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    };
    serve("scheduler", async move {
        let cluster = BallistaCluster::new_from_config(&config).await?;
        let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
        listener.set_nonblocking(true)?;
        log(&format!("scheduler listening on http://{bind}"));
        start_grpc_service_with_listener(tokio::net::TcpListener::from_std(listener)?, scheduler).await
    })
    .await
}

/// Runs an executor until the future is dropped or the process is told to stop.
pub async fn execute(Executor { scheduler, bind, advertise, options, log }: Executor) -> Result<()> {
    let scheduler: Address = scheduler.parse()?;
    if bind.ip().is_unspecified() && advertise.is_none() {
        return Err(Error::build(format!(
            "others cannot reach an executor at {bind}; name this machine with --advertise"
        )));
    }
    // Ballista does not accept port 0, so we find a free port for it first.
    let (_, bind) = listen(bind)?;
    let host = if bind.is_ipv6() { format!("[{}]", bind.ip()) } else { bind.ip().to_string() };
    let shuffles = Temporary::folder().map_err(|error| {
        Error::new(ErrorKind::Storage, format!("cannot make a temporary folder: {error}; set TMPDIR to a writable one"))
    })?;
    let whole = options.env(Arc::new(SystemClock));
    let shuffle_memory = whole.memory_limit() / 4;
    let env = options.clone().memory_limit(whole.memory_limit() - shuffle_memory).env(Arc::new(SystemClock));
    let worker = Worker::new(env, options, log.clone());
    let config = ExecutorProcessConfig {
        external_host: Some(advertise.unwrap_or_else(|| host.clone())),
        bind_host: host,
        port: bind.port(),
        // The pull policy does not use this port, but Ballista's default port might belong to another program.
        grpc_port: bind.port(),
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        scheduler_connect_timeout_seconds: u16::MAX,
        task_scheduling_policy: POLICY,
        vcores: whole.threads(),
        memory_pool_size: Some(shuffle_memory.max(whole.threads() * (32 << 20)) as u64),
        work_dir: Some(shuffles.path().to_string_lossy().into_owned()),
        // A scheduler that crashed never asks for its jobs' files to be removed, so the executor cleans up by itself.
        job_data_clean_up_interval_seconds: 3600,
        override_physical_codec: Some(Arc::new(Codec::with_worker(worker))),
        ..ExecutorProcessConfig::default()
    };
    let health = config.health.clone();
    let announce = async move {
        for (is_ready, news) in [(false, "waiting for"), (true, "working for")].into_iter().cycle() {
            log(&format!("executor on {bind} {news} the scheduler at {scheduler}"));
            while health.is_ready() == is_ready {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    };
    serve("executor", async move {
        tokio::spawn(announce);
        start_executor_process(Arc::new(config)).await
    })
    .await
}

/// Binds to `bind`, and returns the listener with the address that it got.
fn listen(bind: std::net::SocketAddr) -> Result<(TcpListener, std::net::SocketAddr)> {
    let listener = TcpListener::bind(bind).and_then(|listener| listener.local_addr().map(|bound| (listener, bound)));
    listener.map_err(|error| {
        Error::new(ErrorKind::Storage, format!("cannot listen on {bind}: {error}; give another address with --bind"))
    })
}

/// Runs `server` on threads of its own, which end when this future is dropped.
async fn serve(
    name: &str,
    server: impl Future<Output = ballista_core::error::Result<()>> + Send + 'static,
) -> Result<()> {
    let threads = std::thread::available_parallelism().map_or(2, usize::from);
    let runtime = Runtime::start("ripple-cluster", threads)?;
    let stopped = |why: &dyn std::fmt::Display| Error::new(ErrorKind::Storage, format!("the {name} stopped: {why}"));
    runtime.spawn(server).await.map_err(|error| stopped(&error))?.map_err(|error| stopped(&error))
}
