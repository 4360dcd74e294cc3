//! The cluster implementation on Ballista, built only with the `cluster` feature.

mod client;
mod job;
mod plan;
mod servers;
mod stages;
mod task;
mod wire;
mod worker;

pub(crate) use self::client::Cluster;
pub use self::servers::{execute, schedule};
