//! `run --watch`, which runs Ponds again whenever something that they depend on changes.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use chrono::{DateTime, Utc};
use clap::Args;
use ripple_connectors::{delta::DeltaVersion, postgres::Postgres};
use ripple_engine::{
    Catchment, ErrorKind, Report, Result, TableInfo,
    internal::{TableRef, blocking, same, tables_read},
};

use super::{
    metrics::Metrics,
    run::{RunPonds, print},
};
use crate::{
    cli::{CommandResult, EarlyExit, Session},
    input::{self, FileStamp},
    manifest::{self, RippleWork},
    project::{Definition, delta, ripple::RippleBody},
};

/// How many times in each interval the streams from PostgreSQL are looked at. That costs no request.
const STREAM_LOOKS: u32 = 10;
/// The longest pause between two such looks. A server that shuts down waits for an answer.
const MAX_STREAM_PAUSE: Duration = Duration::from_secs(5);

/// The flags of `run` that keep it running.
#[derive(Args)]
pub struct Watch {
    /// Keep running, whenever a Source, PostgreSQL, a loaded file, a definition or the time changes a result
    #[arg(long = "watch", id = "watch")]
    pub is_on: bool,
    /// How often --watch looks
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "watch")]
    interval: humantime::Duration,
    /// Serve Prometheus metrics at http://127.0.0.1:PORT/metrics while watching
    #[arg(long, value_name = "PORT", requires = "watch")]
    metrics: Option<u16>,
}

impl Watch {
    /// Runs the Ponds after every change. A failure is shown once, and the next change is tried again.
    pub async fn run(&self, command: &RunPonds, session: &Session, catchment: &Catchment) -> CommandResult {
        let ponds = session.ponds(&command.dirs)?;
        let mut metrics = Metrics::new(ponds.iter().map(|pond| pond.name.clone()).collect());
        if let Some(port) = self.metrics {
            session.console.note(&format!("serving metrics at http://{}/metrics", metrics.serve(port)?));
        }
        session.console.note("watching for changes; Ctrl-C stops");
        let mut seen = None;
        let mut valid_until = None;
        let postgres = session.postgres().keep_open();
        let mut has_commits = false;
        loop {
            let looked_at = Utc::now();
            let inputs = Some(inputs(command, session, catchment).await.map_err(|error| error.to_string()));
            if has_commits || inputs != seen || valid_until.is_some_and(|time| time <= session.now()) {
                seen = inputs;
                let outcomes = command.once(session, catchment, &postgres).await;
                metrics.add_runs(outcomes.as_deref());
                let reports: Vec<_> = outcomes.iter().flatten().filter_map(|outcome| outcome.report.as_ref()).collect();
                valid_until =
                    reports.iter().flat_map(|report| &report.tables).filter_map(|table| table.valid_until).min();
                if let Some(Ok(inputs)) = &mut seen {
                    inputs.note_written(&reports);
                }
                match outcomes.map_err(EarlyExit::from).and_then(|outcomes| print(session, &outcomes)) {
                    Err(EarlyExit::Failed(error)) => {
                        session.console.error(&error);
                        // A failure of the store may go away with no change to the inputs, so it is always tried again.
                        seen.take_if(|_| matches!(error.kind(), ErrorKind::Storage | ErrorKind::Conflict));
                    }
                    outcome => outcome?,
                }
            }
            if matches!(seen, Some(Ok(_))) {
                metrics.confirm_fresh(looked_at);
            }
            has_commits = self.pause(&postgres).await;
        }
    }

    /// Waits for one interval. It returns early, with true, if PostgreSQL has something new.
    async fn pause(&self, postgres: &Postgres) -> bool {
        let start = tokio::time::Instant::now();
        let step = (*self.interval / STREAM_LOOKS).min(MAX_STREAM_PAUSE);
        loop {
            tokio::time::sleep(step).await;
            let has_commits = postgres.has_changes().await;
            if has_commits || start.elapsed() >= *self.interval {
                return has_commits;
            }
        }
    }
}

/// Looks at the files and tables that the Ponds depend on.
async fn inputs(command: &RunPonds, session: &Session, catchment: &Catchment) -> Result<WatchedState> {
    let ponds = session.ponds(&command.dirs)?;
    let is_ours = |table: &TableInfo| {
        let is_defined = |pond: &Definition| same(&pond.name, &table.pond) && table.ripple.is_some() && !table.retired;
        ponds.iter().any(|pond| pond.writes(&table.pond, &table.name) || is_defined(pond))
    };
    let mut inputs = WatchedState::default();
    let mut to_list = Vec::new();
    for pond in &ponds {
        inputs.files.extend(files(pond).await?);
        inputs.delta_tables.extend(delta::source_versions(pond).await);
        to_list.extend(pond.sources.iter().chain([&pond.name]).cloned());
    }
    let mut listed = BTreeSet::new();
    while let Some(pond) = to_list.pop() {
        if !listed.insert(pond.to_lowercase()) {
            continue;
        }
        for table in catchment.tables(&pond).await? {
            if is_ours(&table) {
                inputs.outputs.insert(full_name(&table.pond, &table.name));
                continue;
            }
            // A Source's view may read Ponds that are not among our Sources.
            for read in table.view.as_deref().map(tables_read).transpose()?.unwrap_or_default() {
                to_list.extend(TableRef::parse(&read).pond.map(str::to_owned));
            }
            inputs
                .tables
                .push((full_name(&pond, &table.name), table.changed_at.max(table.erased_at.unwrap_or_default())));
        }
    }
    // What dbt writes during a run must not start another.
    for dbt in ponds.iter().flat_map(|pond| &pond.dbt) {
        let (output, written) = (dbt.output(), dbt.left_to_dbt());
        inputs.files.retain(|(path, _)| !path.starts_with(&output));
        inputs.tables.retain(|(name, _)| !written.contains(name));
        inputs.files.extend(dbt.files());
    }
    Ok(inputs)
}

/// The state that `--watch` compares, to decide whether to run again.
#[derive(Default, PartialEq)]
struct WatchedState {
    /// The files that define the Ponds and those that they load.
    files: Vec<(PathBuf, Option<FileStamp>)>,
    /// The latest version of each Delta table that the Ponds follow, if it can be found.
    delta_tables: Vec<Option<DeltaVersion>>,
    /// The tables that the Ponds read and do not write, with the time of their last change.
    tables: Vec<(String, DateTime<Utc>)>,
    /// The Ponds' own tables that exist. Only their names are compared, to notice one that was dropped.
    outputs: BTreeSet<String>,
}

impl WatchedState {
    /// Adds the tables that the watch's own runs have written, so that their arrival does not start another run.
    fn note_written(&mut self, reports: &[&Report]) {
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
    defining.extend(pond.checks.iter().filter_map(|check| check.file.clone()));
    defining.extend(pond.python_files.iter().cloned());
    let mut patterns = Vec::new();
    for ripple in &pond.ripples {
        let RippleBody::Manifest(work) = &ripple.body else { continue };
        match &**work {
            RippleWork::Query { query, .. } => defining.extend(query.file.iter().map(|file| file.path().to_owned())),
            RippleWork::Load(load) => patterns.extend(load.patterns.iter().cloned()),
            RippleWork::Steps(_) | RippleWork::Postgres(_) | RippleWork::Delta(_) => {}
        }
    }
    let dir = pond.dir.clone();
    let loaded = blocking(move || input::list(&dir, &patterns)).await?.into_iter().map(|file| (file.path, file.stamp));
    let defining = defining.into_iter().map(|path| (path.clone(), FileStamp::of(&path)));
    Ok(defining.chain(loaded).collect())
}
