//! The `pond` and `puddle` commands, for developing a Pond without its real Sources.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use ripple_engine::{Error, ErrorKind};
use serde_json::json;

use super::{
    init::Init,
    inspect::{Show, TABLE_HEADINGS, table_json, table_row},
    query::QueryCommand,
};
use crate::{
    cli::{
        CommandResult, Session,
        lookup::{all_tables, existing_table, full_name},
        report,
    },
    local::{self, TestOptions},
    names::{TableRef, own_table},
    output::table::list,
    project::{Definition, select_ripples},
};

/// The subcommands of `pond`.
#[derive(Subcommand)]
pub enum PondCommand {
    /// Write a small Pond that runs and passes its tests
    Init(Init),
    /// Write the Puddles under puddles/
    #[command(
        after_help = "Examples:\n  ripple-run pond hydrate\n  ripple-run pond hydrate --puddle orders.order_line"
    )]
    Hydrate {
        #[command(flatten)]
        folder: Folder,
        /// Write only this Puddle; may be repeated
        #[arg(long, value_name = "POND.TABLE")]
        puddle: Vec<String>,
    },
    /// Run the Pond once against its Puddles, into puddles/out/
    #[command(after_help = "Examples:\n  ripple-run pond run\n  ripple-run pond run --ripple top_products")]
    Run {
        #[command(flatten)]
        folder: Folder,
        /// Run only these Ripples, over the last local run's outputs: NAME, NAME+, +NAME or a glob; may be repeated
        #[arg(long, value_name = "NAME")]
        ripple: Vec<String>,
    },
    /// Feed the Puddles to the Pond in rounds of changes, and compare each round with a full recompute
    #[command(after_help = "Examples:\n  ripple-run pond test\n  ripple-run pond test --seed 7 --rounds 50")]
    Test {
        #[command(flatten)]
        folder: Folder,
        /// Decides which rows change in which round
        #[arg(long, value_name = "N", default_value_t = TestOptions::default().seed)]
        seed: u64,
        /// The number of rounds
        #[arg(long, value_name = "N", default_value_t = TestOptions::default().rounds, value_parser = rounds())]
        rounds: usize,
    },
}

/// Parses the value of `--rounds`.
fn rounds() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=100_000).into()
}

/// The argument that names a Pond's folder.
#[derive(Args)]
pub struct Folder {
    /// The Pond's folder [default: this one]
    dir: Option<PathBuf>,
}

impl PondCommand {
    pub async fn run(self, session: &Session) -> CommandResult {
        let local = session.local();
        match self {
            Self::Init(command) => command.run(session),
            Self::Hydrate { folder, puddle } => {
                let pond = session.pond(folder.dir.as_deref())?;
                local::hydrate(&pond, &local, &puddle).await?;
                list_puddles(session, &pond).await
            }
            Self::Run { folder, ripple } => {
                let pond = session.pond(folder.dir.as_deref())?;
                let selected = select_ripples(&ripple, std::slice::from_ref(&pond))?.concat();
                let report = local::run(&pond, &local, if ripple.is_empty() { &[] } else { &selected }).await?;
                let outputs = local::outputs_folder(&pond);
                let text = || format!("{}\n\nThe outputs are in {}.", report::tables(&report), outputs.display());
                session.print_result(json!({ "ponds": [report] }), text)
            }
            Self::Test { folder, seed, rounds } => {
                let pond = session.pond(folder.dir.as_deref())?;
                let report = local::test(&pond, &local, TestOptions { seed, rounds }).await?;
                let shown = session.print_result(json!({ "ponds": [report] }), || report.to_string());
                let failure = format!("`{}` failed its test; --seed {seed} plays the same rounds again", pond.name);
                if report.passed() { shown } else { Err(Error::new(ErrorKind::Delta, failure).into()) }
            }
        }
    }
}

/// The subcommands of `puddle`.
#[derive(Subcommand)]
pub enum PuddleCommand {
    /// List the Puddles
    #[command(after_help = "Example:\n  ripple-run puddle ls")]
    Ls(Folder),
    /// Show the columns and first rows of a Puddle or an output
    #[command(
        after_help = "Examples:\n  ripple-run puddle show orders.order_line\n  ripple-run puddle show priced_line"
    )]
    #[group(skip)]
    Show {
        #[command(flatten)]
        show: Show,
        /// The Pond's folder [default: this one]
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Read the Puddles and the outputs with SQL
    #[command(
        after_help = "Example:\n  ripple-run puddle query 'FROM orders.order_line ANTI JOIN priced_line USING (order_id)'"
    )]
    #[group(skip)]
    Query {
        #[command(flatten)]
        query: QueryCommand,
        /// The Pond's folder [default: this one]
        #[arg(long)]
        dir: Option<PathBuf>,
    },
}

impl PuddleCommand {
    pub async fn run(self, session: &Session) -> CommandResult {
        let (Self::Ls(Folder { dir }) | Self::Show { dir, .. } | Self::Query { dir, .. }) = &self;
        let pond = session.pond(dir.as_deref())?;
        let view = || async { local::view(&pond, &session.local()).await };
        match self {
            Self::Ls(_) => list_puddles(session, &pond).await,
            Self::Query { query, .. } => {
                query.run(session, &pond.with_functions(&view().await?.catchment), Some(&pond.name)).await
            }
            Self::Show { mut show, .. } => {
                let view = view().await?;
                let own = own_table(&pond.name, &show.table);
                let advice =
                    if own.is_some() { "`pond run` makes the outputs" } else { "`pond hydrate` makes the Puddles" };
                show.table = TableRef::parse(&show.table).qualified(&pond.name).to_string();
                let advised = |error: Error| Error::new(error.kind(), format!("{error}\nhelp: {advice}"));
                existing_table(&view.catchment, &show.table).await.map_err(advised)?;
                show.run(session, &view.catchment).await
            }
        }
    }
}

/// Prints the hydrated Puddles, and then those that are only defined.
async fn list_puddles(session: &Session, pond: &Definition) -> CommandResult {
    let tables = all_tables(&session.local().open(&local::puddles_root(pond)).await?).await?;
    let absent = pond.puddles.iter().filter(|puddle| !tables.iter().any(|table| puddle.covers(&full_name(table))));
    let not_hydrated: Vec<_> = absent.map(|puddle| &puddle.target).collect();
    if tables.is_empty() && not_hydrated.is_empty() && !session.global.json {
        session.console.note("there are no Puddles; define them in src/puddles.py, or under [puddles] in pond.toml");
        return Ok(());
    }
    let not_hydrated_row = |target: &&String| [target, "", "", "", "", "not hydrated"].map(String::from).to_vec();
    let json = json!({ "puddles": tables.iter().map(table_json).collect::<Vec<_>>(), "not_hydrated": not_hydrated });
    session.print_result(json, || {
        list(&TABLE_HEADINGS, tables.iter().map(table_row).chain(not_hydrated.iter().map(not_hydrated_row)))
    })
}
