//! Full builds on a Ballista cluster.
//!
//! A circuit is split into stages at the inputs of its stateful operators, and Ballista shuffles rows between the
//! stages by the keys of those operators. Each task runs the ordinary operators over its share of the keys, so the
//! results and the state are the same as in a local build. Tasks write their files directly to the Catchment, and send
//! back only receipts that list them.

#![cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only the feature's code reads the settings"))]
#![allow(missing_debug_implementations, clippy::missing_errors_doc, reason = "the servers are internal")]

#[cfg(not(feature = "cluster"))]
mod absent;
mod address;
#[cfg(feature = "cluster")]
mod ballista;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use ripple_planner::{
    circuit::Circuit,
    recipe::{Recipe, Terminal},
};
use ripple_storage::{Env, Needs, Prepared, Staging, TableView, index::ZSet};

#[cfg(not(feature = "cluster"))]
use self::absent as backend;
pub(crate) use self::address::Address;
pub(crate) use self::backend::Cluster;
#[cfg(feature = "cluster")]
use self::ballista as backend;
use crate::{CatchmentOptions, Result, source::BoundPlan};

/// A request to build one output in full.
pub(crate) struct BuildRequest<'a> {
    pub env: &'a Env,
    pub staging: &'a Staging,
    pub recipe: &'a Recipe,
    pub terminal: &'a Terminal,
    pub bound: &'a BoundPlan,
    pub circuit: &'a Circuit,
    pub keeps_state: bool,
    /// The table that receives the result. `needs` says whether it wants Parquet files, sorted rows or both.
    pub table: &'a TableView,
    pub needs: Needs,
}

/// The answer to a [`BuildRequest`].
pub(crate) enum Outcome {
    Built(Built),
    /// The build cannot be sent to a cluster, for this reason.
    MustRunLocally(String),
}

/// What the executors wrote.
#[derive(Default)]
pub(crate) struct Built {
    pub result: Prepared,
    pub indexes: BTreeMap<String, ZSet>,
    pub tasks: u64,
}

/// Receives a server's log, one line at a time.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;

/// The server that assigns a cluster's tasks to its executors.
pub struct Scheduler {
    /// Where it listens. Port 0 takes any free one.
    pub bind: SocketAddr,
    /// How long an executor may be silent before its work goes to others.
    pub executor_timeout: Duration,
    /// Receives its log lines.
    pub log: Log,
}

impl Scheduler {
    /// Serves until it is dropped.
    pub async fn serve(self) -> Result<()> {
        backend::schedule(self).await
    }
}

/// A server that runs a cluster's tasks.
pub struct Executor {
    /// The scheduler's URL.
    pub scheduler: String,
    /// Where it listens for other executors and for clients. Port 0 takes any free one.
    pub bind: SocketAddr,
    /// The name by which they reach this machine, if that is not the address in `bind`.
    pub advertise: Option<String>,
    /// Its threads, memory and cache.
    pub options: CatchmentOptions,
    /// Receives its log lines.
    pub log: Log,
}

impl Executor {
    /// Serves until it is dropped, or the process is told to end.
    pub async fn serve(self) -> Result<()> {
        backend::execute(self).await
    }
}
