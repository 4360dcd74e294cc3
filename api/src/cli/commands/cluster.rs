//! The `cluster` command, which starts the scheduler or an executor for `run --cluster`.

use std::{net::SocketAddr, sync::Arc};

use clap::Subcommand;
use ripple_engine::internal::{Executor, Scheduler};

use crate::cli::{CommandResult, Session};

pub const EXAMPLES: &str = "\
Examples:
  ripple-run cluster scheduler
  ripple-run cluster executor --scheduler http://127.0.0.1:50050
  ripple-run run --cluster http://127.0.0.1:50050

Neither server asks who is calling, so keep both on a network that you trust.";

/// The subcommands of `cluster`.
#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Share out full builds among executors
    Scheduler {
        /// The address and port to listen on
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50050")]
        bind: SocketAddr,
        /// How long an executor may be silent before its work goes to others
        #[arg(long, value_name = "DURATION", default_value = "20s")]
        executor_timeout: humantime::Duration,
    },
    /// Do a scheduler's work, one task on each thread
    Executor {
        /// The scheduler to work for
        #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:50050")]
        scheduler: String,
        /// The address and port to listen on; port 0 takes any free one
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
        bind: SocketAddr,
        /// The name by which other executors and clients reach this machine [default: the address it listens on]
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
    },
}

impl ClusterCommand {
    /// Serves until the process is ended.
    pub async fn run(self, session: &Session) -> CommandResult {
        let console = session.console.clone();
        let log = Arc::new(move |news: &str| console.note(news));
        let served = match self {
            Self::Scheduler { bind, executor_timeout } => {
                Scheduler { bind, executor_timeout: executor_timeout.into(), log }.serve().await
            }
            Self::Executor { scheduler, bind, advertise } => {
                Executor { scheduler, bind, advertise, options: session.local().options, log }.serve().await
            }
        };
        Ok(served?)
    }
}
