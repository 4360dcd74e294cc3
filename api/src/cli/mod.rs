//! The command line: its flags, and what every command shares. Only this module prints.

mod commands;
mod console;
pub mod flags;
mod logging;
mod lookup;
mod report;
mod signals;
mod slots;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use bytesize::ByteSize;
use clap::{Args, Parser};
use ripple_connectors::postgres::Postgres;
use ripple_engine::{Catchment, Error, ErrorKind, Result, internal::join_errors};

pub use self::commands::load;
use self::{commands::Command, console::Console, signals::Signals};
use crate::{
    credentials::hide_in_message,
    local::LocalContext,
    observer::SharedObserver,
    project::{
        Definition, Project,
        dbt::DbtProject,
        python::{Importer, Python},
        sources_first,
    },
};

const DEFAULT_ROOT: &str = "catchment";

const EXAMPLES: &str = "\
Examples:
  ripple-run demo                                      See it work
  ripple-run load shop.orders orders.csv --pk id       Files in
  ripple-run pond init sales                           Start a Pond
  ripple-run run sales                                 Bring its tables up to date
  ripple-run query 'SELECT count(*) FROM shop.orders'  Rows out";

/// Keeps Parquet tables up to date at the cost of the change.
#[derive(Parser)]
#[command(name = "ripple-run", version, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalFlags,
}

/// The flags that every command takes.
#[derive(Args)]
#[command(next_help_heading = "Any command")]
struct GlobalFlags {
    /// The Catchment: a folder, or s3://bucket/prefix [default: ./catchment]
    #[arg(long, global = true, env = "RIPPLE_ROOT", hide_env_values = true, value_name = "PATH_OR_URL")]
    root: Option<String>,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Show each step of the work on standard error; twice shows details
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    /// The number of worker threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// The time that now() and current_date give, in UTC unless it has an offset [default: when the command began]
    #[arg(long, global = true, value_name = "TIMESTAMP", value_parser = crate::input::parse_instant)]
    now: Option<chrono::DateTime<chrono::Utc>>,
    /// Spill to disk past this much memory, such as 512MiB [default: 4GiB]
    #[arg(long, global = true, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// The disk space for copies of an object store's files; 0 keeps none [default: 8GiB]
    #[arg(long, global = true, value_name = "SIZE")]
    cache_limit: Option<ByteSize>,
    /// How long to wait for another writer of the same Pond
    #[arg(long, global = true, value_name = "DURATION", default_value = "1h")]
    wait: humantime::Duration,
}

/// Why a command ended early.
enum EarlyExit {
    Failed(Error),
    /// The reader of standard output closed it, as `head` does.
    PipeClosed,
}

impl From<Error> for EarlyExit {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// How a command ended.
type CommandResult = Result<(), EarlyExit>;

/// The flags, the console and the project that every command can use.
struct Session {
    /// The name under which this program was started.
    program: PathBuf,
    global: GlobalFlags,
    console: Arc<Console>,
    /// The project that this program was built around, if any.
    built_in: Option<Project>,
    /// Set if this program can run Python.
    python: Option<Python>,
}

impl Session {
    fn observer(&self) -> SharedObserver {
        self.console.clone()
    }

    /// The time of `--now`, or else the present.
    fn now(&self) -> chrono::DateTime<chrono::Utc> {
        self.global.now.unwrap_or_else(chrono::Utc::now)
    }

    /// The engine's options from the flags, with warnings and progress sent to the console.
    fn local(&self) -> LocalContext {
        let console = self.console.clone();
        let options = Catchment::options().on_progress(move |progress| console.advance(progress.rows));
        let observer = self.observer();
        let options = options.on_warning(move |message| observer.warn(message));
        let mut options = options.wait_for_turn(self.global.wait.into()).now(self.now());
        if let Some(threads) = self.global.threads {
            options = options.threads(threads.into());
        }
        if let Some(limit) = self.global.memory_limit {
            options = options.memory_limit(limit.as_u64().try_into().unwrap_or(usize::MAX));
        }
        if let Some(limit) = self.global.cache_limit {
            options = options.cache_limit(limit.as_u64());
        }
        let functions = self.built_in.iter().flat_map(|project| project.functions.iter().cloned());
        let options = functions.fold(options, ripple_engine::CatchmentOptions::function);
        LocalContext { options, observer: self.observer() }
    }

    /// The way to PostgreSQL.
    fn postgres(&self) -> Postgres {
        self.built_in.as_ref().map(|project| project.postgres.clone()).unwrap_or_default()
    }

    /// The value of `--root` or `RIPPLE_ROOT`. An empty variable counts as unset.
    fn given_root(&self) -> Option<&str> {
        self.global.root.as_deref().filter(|root| !root.is_empty())
    }

    /// The folder or URL of the Catchment.
    fn root(&self) -> &Path {
        Path::new(self.given_root().unwrap_or(DEFAULT_ROOT))
    }

    /// Opens the Catchment.
    async fn catchment(&self) -> Result<Catchment> {
        self.local().open(self.root()).await
    }

    /// Reads the Pond in `dir`. The default is the built-in one, or else the one in the current folder.
    fn pond(&self, dir: Option<&Path>) -> Result<Definition> {
        let is_manifest = |path: &&Path| path.ends_with(crate::manifest::FILE_NAME);
        let dir = dir.map(|dir| Some(dir).filter(is_manifest).and_then(Path::parent).unwrap_or(dir));
        let real = |dir: &Path| Path::new(".").join(dir).canonicalize().ok();
        match self.built_in.as_ref().filter(|project| dir.is_none_or(|dir| real(dir) == real(&project.dir))) {
            Some(project) => Definition::new(project),
            None => Definition::new(&Project::at(dir.unwrap_or(Path::new(""))).with_python(self.python.clone())),
        }
    }

    /// The Ponds in `dirs`, Sources first, with the further Ponds of their dbt projects.
    fn ponds(&self, dirs: &[PathBuf]) -> Result<Vec<Definition>> {
        let mut errors = Vec::new();
        let mut read = |dir: Option<&Path>| self.pond(dir).map_err(|error| errors.push(error)).ok();
        let mut ponds: Vec<_> = match dirs {
            [] => read(None).into_iter().collect(),
            dirs => dirs.iter().filter_map(|dir| read(Some(dir))).collect(),
        };
        let further: Vec<_> = ponds.iter().flat_map(|pond| &pond.dbt).flat_map(DbtProject::other_folders).collect();
        ponds.extend(further.iter().filter_map(|dir| read(Some(dir))));
        join_errors(errors).map_or_else(|| sources_first(ponds), Err)
    }

    /// Prints `json` under `--json`, and `text` otherwise.
    fn print_result(&self, json: serde_json::Value, text: impl FnOnce() -> String) -> CommandResult {
        if self.global.json { self.console.write(format!("{json}\n").as_bytes()) } else { self.console.print(&text()) }
    }
}

impl Project {
    /// Runs the whole `ripple-run` command line, with this project as the Pond that commands act on.
    ///
    /// Call it from `main`, outside any async runtime. Unlike the rest of this crate, it prints.
    pub fn main(self) -> ExitCode {
        main(Some(self))
    }
}

/// Runs the command line with the arguments of the process.
pub fn main(built_in: Option<Project>) -> ExitCode {
    run_with(std::env::args_os().collect(), built_in, None).into()
}

/// Parses `args`, runs the command, reports its failure if it has one, and returns the exit code. With `import`, it can
/// run Ponds that have Python.
pub fn run_with(args: Vec<OsString>, built_in: Option<Project>, import: Option<Importer>) -> u8 {
    let program = args.first().map(PathBuf::from).unwrap_or_default();
    let Cli { command, global } = match Cli::try_parse_from(args).map_err(without_credentials) {
        Ok(cli) => cli,
        // This includes `--help` and `--version`.
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    let mut session = Session { program, global, console: Arc::new(Console::new()), built_in, python: None };
    let samples = command.uses_puddles().then(|| session.root().to_owned());
    session.python = import.map(|import| Python { import, samples });
    logging::show_events(session.console.clone(), session.global.verbose);
    let outcome = run(command, &session);
    session.console.end_progress();
    match outcome {
        Ok(()) | Err(EarlyExit::PipeClosed) => 0,
        Err(EarlyExit::Failed(error)) => {
            session.console.error(&error);
            1
        }
    }
}

/// Hides the credentials in clap's error, which repeats the wrong argument.
fn without_credentials(error: clap::Error) -> clap::Error {
    let message = error.to_string();
    match hide_in_message(&message) {
        hidden if hidden == message || !error.use_stderr() => error,
        hidden => clap::Error::raw(error.kind(), hidden.trim_start_matches("error: ")),
    }
}

/// Runs `command` to its end. A signal drops it, with any run that has not committed, and ends the process.
fn run(command: Command, session: &Session) -> CommandResult {
    let cannot_start = |error| Error::new(ErrorKind::Limit, format!("cannot start the async runtime: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let signals = Signals::listen(session.console.clone()).map_err(cannot_start)?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            () = signals.arrival() => Ok(()),
            outcome = Box::pin(command.run(session)) => outcome,
            never = session.console.animate() => match never {},
        }
    });
    // Do not wait for other threads. One may be blocked on a read whose result is no longer needed.
    runtime.shutdown_timeout(Duration::ZERO);
    signals.command_ended();
    outcome
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
