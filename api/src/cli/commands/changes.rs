//! The `changes` command, which prints a table's changes as JSON lines.

use clap::Args;
use ripple_engine::{Delta, Rows};

use crate::{
    cli::{CommandResult, Session, lookup::TableName},
    output::{OutputFormat, OutputStyle},
};

const EXAMPLES: &str = "\
Examples:
  ripple-run changes sales.revenue --follow    Every row, and then each change as it commits
  ripple-run changes sales.revenue --since 41  What has changed after version 41 of the Pond";

/// The arguments of `changes`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Changes {
    /// The table
    #[arg(value_name = "POND.TABLE")]
    table: TableName,
    /// The last version of the Pond that you have seen; with 0, all rows come first
    #[arg(long, value_name = "VERSION", default_value_t = 0)]
    since: u64,
    /// Keep running, and print the changes of each later commit
    #[arg(long, short)]
    follow: bool,
}

impl Changes {
    pub async fn run(self, session: &Session) -> CommandResult {
        let catchment = session.catchment().await?;
        let table = self.table.to_string();
        let (delta, mut seen) = catchment.changes(&table, self.since).await?;
        print(session, &delta, seen).await?;
        if !self.follow {
            return Ok(());
        }
        loop {
            catchment.next_commit(&self.table.pond, seen).await?;
            let delta;
            (delta, seen) = catchment.changes(&table, seen).await?;
            // Even a commit that changed no row is printed, since a reader can resume only from a recent version.
            print(session, &delta, seen).await?;
        }
    }
}

/// Prints the lines that bring a copy of the table to `version`.
async fn print(session: &Session, delta: &Delta, version: u64) -> CommandResult {
    let marker = |op: &str| session.console.write(format!("{{\"version\":{version},\"op\":\"{op}\"}}\n").as_bytes());
    if delta.is_full() {
        marker("reset")?;
    }
    print_rows(session, delta.deletes(), version, "delete").await?;
    print_rows(session, delta.upserts(), version, "upsert").await?;
    marker("commit")
}

/// Prints one line for each of `rows`.
async fn print_rows(session: &Session, rows: Rows, version: u64, op: &str) -> CommandResult {
    let start = format!("{{\"version\":{version},\"op\":\"{op}\",\"row\":");
    let write = |lines: &[u8]| {
        let rows = lines.split(|byte| *byte == b'\n').filter(|row| !row.is_empty());
        session.console.write(&rows.flat_map(|row| [start.as_bytes(), row, b"}\n"]).collect::<Vec<_>>().concat())
    };
    OutputStyle::from(OutputFormat::Jsonl).stream(rows, write).await.map(drop)
}
