//! The `run` command, which runs Ponds once, or whenever something changes.

use std::{collections::BTreeSet, path::PathBuf};

use chrono::{DateTime, Utc};
use clap::Args;
use ripple_engine::{
    Catchment, CatchmentOptions, ErrorKind, Report, Result, TableInfo,
    internal::{TableRef, blocking, same},
};
use serde_json::json;

use crate::{
    cli::{CommandResult, EarlyExit, Session, report},
    input::{self, FileStamp},
    manifest::{self, RippleWork},
    project::{Definition, Runner, check_ripple_names, ripple::RippleBody},
};

const EXAMPLES: &str = "\
Examples:
  ripple-run run                           The Pond in this folder
  ripple-run run reports sales orders      Several Ponds, Sources first
  ripple-run run --ripple priced_line      One Ripple
  ripple-run run --watch --interval 10s    Again after each change";

/// The arguments of `run`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct RunPonds {
    /// Folders that hold a pond.toml [default: this one]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Run only this Ripple; may be repeated
    #[arg(long, value_name = "NAME")]
    ripple: Vec<String>,
    /// Recompute every output in full; only the difference is written
    #[arg(long, conflicts_with = "require_incremental")]
    no_ivm: bool,
    /// Fail rather than recompute an output in full, except on its first run
    #[arg(long)]
    require_incremental: bool,
    /// Send full builds to the scheduler at this URL; see `ripple-run cluster`
    #[arg(long, env = "RIPPLE_CLUSTER", hide_env_values = true, value_name = "URL")]
    cluster: Option<String>,
    /// Keep running, whenever a Source, a loaded file, a definition or the time changes a result
    #[arg(long)]
    watch: bool,
    /// How often --watch looks
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "watch")]
    interval: humantime::Duration,
}

impl RunPonds {
    pub async fn run(self, session: &Session) -> CommandResult {
        // An empty variable counts as unset.
        let options =
            self.cluster.iter().filter(|url| !url.is_empty()).fold(session.local().options, CatchmentOptions::cluster);
        let catchment = options.open(session.root()).await?;
        match self.watch {
            true => self.watch(session, &catchment).await,
            false => self.once(session, &catchment, &mut Vec::new()).await,
        }
    }

    /// Runs each Pond once. Each commits on its own, so the reports of those before a failure are still printed and
    /// added to `reports`.
    async fn once(&self, session: &Session, catchment: &Catchment, reports: &mut Vec<Report>) -> CommandResult {
        let ponds = session.ponds(&self.dirs)?;
        check_ripple_names(&self.ripple, &ponds)?;
        let only = self.ripple.clone();
        let ivm = !self.no_ivm;
        let require_incremental = self.require_incremental;
        let run =
            Runner { only, ivm, require_incremental, now: Some(session.now()), ..Runner::new(session.observer()) };
        let mut failure = None;
        for pond in ponds.iter().filter(|pond| self.ripple.is_empty() || pond.select(&self.ripple).contains(&true)) {
            match run.execute(pond, catchment).await {
                Ok(report) => reports.push(report),
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }
        let text = || reports.iter().map(report::run).collect::<Vec<_>>().join("\n\n");
        let shown = if reports.is_empty() { Ok(()) } else { session.print_result(json!({ "ponds": reports }), text) };
        failure.map_or(shown, |error| Err(error.into()))
    }

    /// Runs the Ponds after every change. A failure is shown once, and the next change is tried again.
    async fn watch(&self, session: &Session, catchment: &Catchment) -> CommandResult {
        session.ponds(&self.dirs)?;
        session.console.note("watching for changes; Ctrl-C stops");
        let mut seen = None;
        let mut valid_until = None;
        loop {
            let inputs = Some(self.inputs(session, catchment).await.map_err(|error| error.to_string()));
            if inputs != seen || valid_until.is_some_and(|time| time <= session.now()) {
                seen = inputs;
                let mut reports = Vec::new();
                let outcome = self.once(session, catchment, &mut reports).await;
                valid_until =
                    reports.iter().flat_map(|report| &report.tables).filter_map(|table| table.valid_until).min();
                if let Some(Ok(inputs)) = &mut seen {
                    inputs.note_written(&reports);
                }
                match outcome {
                    Err(EarlyExit::Failed(error)) => {
                        session.console.error(&error);
                        // A failure of the store may go away with no change to the inputs, so it is always tried again.
                        seen.take_if(|_| matches!(error.kind(), ErrorKind::Storage | ErrorKind::Conflict));
                    }
                    outcome => outcome?,
                }
            }
            tokio::time::sleep(self.interval.into()).await;
        }
    }

    /// Looks at the files and tables that the Ponds depend on.
    async fn inputs(&self, session: &Session, catchment: &Catchment) -> Result<WatchedState> {
        let ponds = session.ponds(&self.dirs)?;
        let mut inputs = WatchedState::default();
        for pond in &ponds {
            inputs.files.extend(files(pond).await?);
            let is_ours = |table: &TableInfo| {
                let is_defined =
                    |pond: &Definition| same(&pond.name, &table.pond) && table.ripple.is_some() && !table.retired;
                ponds.iter().any(|pond| pond.writes(&table.pond, &table.name) || is_defined(pond))
            };
            for source in pond.sources.iter().chain([&pond.name]) {
                for table in catchment.tables(source).await? {
                    if is_ours(&table) {
                        inputs.outputs.insert(full_name(&table.pond, &table.name));
                    } else {
                        inputs.tables.push((full_name(source, &table.name), table.changed_at));
                    }
                }
            }
        }
        Ok(inputs)
    }
}

/// The state that `--watch` compares, to decide whether to run again.
#[derive(Default, PartialEq)]
struct WatchedState {
    /// The files that define the Ponds and those that they load.
    files: Vec<(PathBuf, Option<FileStamp>)>,
    /// The tables that the Ponds read and do not write, with the time of their last change.
    tables: Vec<(String, DateTime<Utc>)>,
    /// The Ponds' own tables that exist. Only their names are compared, to notice one that was dropped.
    outputs: BTreeSet<String>,
}

impl WatchedState {
    /// Adds the tables that the watch's own runs have written, so that their arrival does not start another run.
    fn note_written(&mut self, reports: &[Report]) {
        for report in reports {
            self.outputs.extend(report.tables.iter().map(|table| full_name(&report.pond, &table.table)));
        }
    }
}

/// `pond.table` in lower case.
fn full_name(pond: &str, table: &str) -> String {
    TableRef::new(pond, table).to_string().to_lowercase()
}

/// The files that define a Pond and those that it loads, each with its stamp.
async fn files(pond: &Definition) -> Result<Vec<(PathBuf, Option<FileStamp>)>> {
    let mut defining = vec![pond.dir.join(manifest::FILE_NAME)];
    let mut patterns = Vec::new();
    for ripple in &pond.ripples {
        let RippleBody::Manifest(work) = &ripple.body else { continue };
        match &**work {
            RippleWork::Query { query, .. } => defining.extend(query.file.iter().map(|file| file.path().to_owned())),
            RippleWork::Load(load) => patterns.extend(load.patterns.iter().cloned()),
            RippleWork::Steps(_) => {}
        }
    }
    let dir = pond.dir.clone();
    let loaded = blocking(move || input::list(&dir, &patterns)).await?.into_iter().map(|file| (file.path, file.stamp));
    let defining = defining.into_iter().map(|path| (path.clone(), FileStamp::of(&path)));
    Ok(defining.chain(loaded).collect())
}
