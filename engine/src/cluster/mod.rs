//! Full builds on a Ballista cluster.
//!
//! A circuit is cut into [stages](stages) at the inputs of its stateful operators, and Ballista shuffles rows between
//! them by those operators' keys. Each task is an ordinary first [`Step`](crate::operator::Step) over its share of the
//! keys, so the results and the state are those of a local build. Tasks write their files straight to the Catchment,
//! and send back only receipts.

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

/// One output to build in full.
pub(crate) struct BuildRequest<'a> {
    pub env: &'a Env,
    pub staging: &'a Staging,
    pub recipe: &'a Recipe,
    pub terminal: &'a Terminal,
    pub bound: &'a BoundPlan,
    pub circuit: &'a Circuit,
    pub keeps_state: bool,
    /// The table that takes the result, and in what form.
    pub table: &'a TableView,
    pub needs: Needs,
}

/// What came of an [`BuildRequest`].
pub(crate) enum Outcome {
    Built(Built),
    /// It cannot travel, for this reason.
    MustRunLocally(String),
}

/// What the executors wrote.
#[derive(Default)]
pub(crate) struct Built {
    pub result: Prepared,
    pub indexes: BTreeMap<String, ZSet>,
    pub tasks: u64,
}

/// Takes a server's news, a line at a time.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;

/// The server that shares out a cluster's work.
pub struct Scheduler {
    /// Where it listens. Port 0 takes any free one.
    pub bind: SocketAddr,
    /// How long an executor may be silent before its work goes to others.
    pub executor_timeout: Duration,
    /// Takes its news.
    pub log: Log,
}

impl Scheduler {
    /// Serves until it is dropped.
    pub async fn serve(self) -> Result<()> {
        backend::schedule(self).await
    }
}

/// A server that does a cluster's work.
pub struct Executor {
    /// The scheduler's URL.
    pub scheduler: String,
    /// Where it listens for other executors and for clients. Port 0 takes any free one.
    pub bind: SocketAddr,
    /// The name by which they reach this machine, if that is not the address in `bind`.
    pub advertise: Option<String>,
    /// Its threads, memory and cache.
    pub options: CatchmentOptions,
    /// Takes its news.
    pub log: Log,
}

impl Executor {
    /// Serves until it is dropped, or the process is told to end.
    pub async fn serve(self) -> Result<()> {
        backend::execute(self).await
    }
}
