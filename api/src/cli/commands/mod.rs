//! One module for each command or family of commands.

mod changes;
mod cluster;
mod compact;
mod demo;
mod drop;
mod erase;
mod explain;
mod init;
mod inspect;
mod load;
mod local;
mod metrics;
mod query;
mod run;
mod undo;
mod verify;
mod watch;

use clap::{CommandFactory, Subcommand};

pub use self::load::load;
use super::{Cli, CommandResult, Session};

/// Every command of `ripple-run`.
#[derive(Subcommand)]
pub enum Command {
    /// Build a small pipeline, change a few rows, and see what each run costs
    Demo(demo::Demo),
    /// Write files to a table, in one run
    Load(Box<load::LoadCommand>),
    /// Bring the tables of Ponds up to date
    Run(run::RunPonds),
    /// Read tables with SQL
    Query(query::QueryCommand),
    /// Print a table's changes as JSON lines, once or as they commit
    Changes(changes::Changes),
    /// List the tables
    Ls(inspect::Ls),
    /// Show a table's columns and first rows
    Show(inspect::Show),
    /// List a Pond's past runs
    History(inspect::History),
    /// Show each output's operators, and what the next run would do
    Explain(explain::Explain),
    /// Check every file, and compare each output with its recompute
    Verify(verify::Verify),
    /// Write a table's rows to one Parquet, CSV or JSON file
    Export(query::Export),
    /// Compact tables now, and delete the files that nothing needs
    Compact(compact::Compact),
    /// Remove tables, with their history
    Drop(drop::DropTables),
    /// Take a table or a Pond back to an earlier version, as a new commit
    Restore(undo::Restore),
    /// Give a table another name, and keep its history and its readers' state
    Rename(undo::Rename),
    /// Remove rows from a table, its history and its consumers, for good
    Erase(erase::Erase),
    /// Start, run and test a Pond against Puddles, with no Catchment
    #[command(subcommand)]
    Pond(local::PondCommand),
    /// Look at the Puddles and at the last local run's outputs
    #[command(subcommand)]
    Puddle(local::PuddleCommand),
    /// Start the servers that spread full builds over several machines
    #[command(subcommand, after_help = cluster::EXAMPLES)]
    Cluster(cluster::ClusterCommand),
    /// Print the completion script for a shell
    #[command(
        after_help = "Example:\n  ripple-run completions bash > ~/.local/share/bash-completion/completions/ripple-run"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Whether it needs a Pond's Puddles.
    pub fn uses_puddles(&self) -> bool {
        matches!(self, Self::Pond(_) | Self::Puddle(_))
    }

    pub async fn run(self, session: &Session) -> CommandResult {
        match self {
            Self::Demo(command) => command.run(session).await,
            Self::Load(command) => command.run(session).await,
            Self::Run(command) => command.run(session).await,
            Self::Query(command) => command.run(session, &session.catchment().await?, None).await,
            Self::Changes(command) => command.run(session).await,
            Self::Ls(command) => command.run(session).await,
            Self::Show(command) => command.run(session, &session.catchment().await?).await,
            Self::History(command) => command.run(session).await,
            Self::Explain(command) => command.run(session).await,
            Self::Verify(command) => command.run(session).await,
            Self::Export(command) => command.run(session).await,
            Self::Compact(command) => command.run(session).await,
            Self::Drop(command) => command.run(session).await,
            Self::Restore(command) => command.run(session).await,
            Self::Rename(command) => command.run(session).await,
            Self::Erase(command) => command.run(session).await,
            Self::Pond(command) => command.run(session).await,
            Self::Puddle(command) => command.run(session).await,
            Self::Cluster(command) => command.run(session).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                let name = session.program.file_stem().unwrap_or_default().to_string_lossy();
                clap_complete::generate(shell, &mut Cli::command(), name, &mut script);
                session.console.write(&script)
            }
        }
    }
}
