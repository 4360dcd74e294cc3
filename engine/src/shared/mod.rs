//! The resources that all runs and queries on one Catchment share.

mod circuits;
mod garbage;
mod latest;
mod write_queue;

use std::{sync::Arc, time::Duration};

use ripple_storage::{Clock, Env, Lookups, Stamp, store::Store};
use tokio::sync::Notify;

use self::{circuits::Circuits, garbage::Collections, write_queue::WriteQueues};
pub(crate) use self::{
    circuits::LoweredPlan,
    latest::Versions,
    write_queue::{Retries, WritePermit},
};
use crate::{
    CatchmentOptions, Result,
    cluster::Cluster,
    full::FullExecutor,
    options::{OnProgress, OnWarning},
};

/// The state behind a `Catchment` and all of its clones.
#[derive(Debug)]
pub(crate) struct Shared {
    pub store: Arc<dyn Store>,
    /// The clock, the threads and the memory limit.
    pub env: Env,
    /// Runs plans with DataFusion, without operator state.
    pub full: FullExecutor,
    pub cluster: Option<Cluster>,
    /// How long a file is kept after the last version that needed it.
    pub grace: Duration,
    /// How long a writer waits for another writer of the same Pond.
    pub wait_for_turn: Duration,
    /// The time that `now()` gives, if the user fixed it.
    pub now: Option<Stamp>,
    pub write_queues: WriteQueues,
    /// The version of each Pond that was last read or written.
    pub known: Versions,
    collections: Collections,
    pub circuits: Circuits,
    pub lookups: Arc<Lookups>,
    /// Wakes those who wait for a commit, when a run of this process has made one.
    pub commits: Notify,
    pub progress: OnProgress,
    pub warnings: OnWarning,
}

impl Shared {
    pub fn new(options: CatchmentOptions, store: Arc<dyn Store>, clock: Arc<dyn Clock>) -> Result<Self> {
        let env = options.env(clock);
        let CatchmentOptions { grace, wait_for_turn, progress, warnings, cluster, now, .. } = options;
        let cluster = cluster.map(|url| Cluster::at(url.parse()?)).transpose()?;
        let full = FullExecutor::default();
        Ok(Self {
            store,
            circuits: Circuits::within(env.memory_limit()),
            env,
            full,
            cluster,
            grace,
            wait_for_turn,
            now: now.map(|now| now.timestamp_micros()),
            write_queues: WriteQueues::default(),
            known: Versions::default(),
            collections: Collections::default(),
            lookups: Arc::default(),
            commits: Notify::new(),
            progress,
            warnings,
        })
    }
}
