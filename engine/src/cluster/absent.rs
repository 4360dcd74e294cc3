//! Replaces the cluster in a build without the `cluster` feature. Every entry point returns an error.

use super::{Address, BuildRequest, Executor, Outcome, Scheduler};
use crate::{Error, Result};

/// An empty type: a build without the feature can never have a cluster.
#[derive(Debug)]
pub(crate) enum Cluster {}

impl Cluster {
    pub fn at(_: Address) -> Result<Self> {
        Err(absent())
    }

    pub fn build(&self, _: &BuildRequest) -> Result<Outcome> {
        match *self {}
    }
}

pub async fn schedule(_: Scheduler) -> Result<()> {
    Err(absent())
}

pub async fn execute(_: Executor) -> Result<()> {
    Err(absent())
}

/// The error that says how to get a build with the feature.
fn absent() -> Error {
    Error::build(
        "this program was built without the cargo feature `cluster`; build it again with that, as in \
         `cargo install --locked --path api --features cluster`",
    )
}
