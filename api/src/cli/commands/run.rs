//! The `run` command, which runs Ponds once, or whenever something changes.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::Args;
use ripple_connectors::postgres::Postgres;
use ripple_engine::{
    Catchment, CatchmentOptions, Error, Report, Result,
    internal::{blocking, join_errors},
};
use serde_json::json;

use super::watch::Watch;
use crate::{
    cli::{CommandResult, Session, report},
    names::{TableRef, same},
    project::{Definition, PartialRun, Runner, Turn, dbt::DbtProject, select_ripples, turns},
};

const EXAMPLES: &str = "\
Examples:
  ripple-run run                           The Pond in this folder
  ripple-run run reports sales orders      Several Ponds, Sources first
  ripple-run run --ripple priced_line+     One Ripple, and all that reads it
  ripple-run run --watch --interval 10s    Again after each change";

/// The arguments of `run`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct RunPonds {
    /// Folders that hold a pond.toml [default: this one]
    #[arg(value_name = "DIR")]
    pub(super) dirs: Vec<PathBuf>,
    /// Run only these Ripples: NAME, a glob, NAME+ with all that reads it, or +NAME with all that it reads; may be repeated
    #[arg(long, value_name = "NAME")]
    ripple: Vec<String>,
    /// Commit the Ripples that do not depend on a failure, and then exit with 1
    #[arg(long)]
    keep_going: bool,
    /// Recompute every output in full; only the difference is written
    #[arg(long, conflicts_with = "require_incremental")]
    no_ivm: bool,
    /// Fail rather than recompute an output in full, except on its first run
    #[arg(long)]
    require_incremental: bool,
    /// Send full builds to the scheduler at this URL; see `ripple-run cluster`
    #[arg(long, env = "RIPPLE_CLUSTER", hide_env_values = true, value_name = "URL")]
    cluster: Option<String>,
    #[command(flatten)]
    watch: Watch,
}

/// How the run of one Pond ended. Under `--keep-going` it may have both a report and errors.
pub(super) struct PondOutcome {
    pub pond: String,
    pub report: Option<Report>,
    pub errors: Vec<Error>,
    /// The Ripples that `--keep-going` left out.
    pub left_out: Vec<String>,
    pub elapsed: Duration,
}

impl RunPonds {
    pub async fn run(self, session: &Session) -> CommandResult {
        // An empty variable counts as unset.
        let options =
            self.cluster.iter().filter(|url| !url.is_empty()).fold(session.local().options, CatchmentOptions::cluster);
        let catchment = options.open(session.root()).await?;
        match self.watch.is_on {
            true => self.watch.run(&self, session, &catchment).await,
            false => print(session, &self.once(session, &catchment, &session.postgres()).await?),
        }
    }

    /// Runs each Pond once. Each commits on its own.
    pub(super) async fn once(
        &self,
        session: &Session,
        catchment: &Catchment,
        postgres: &Postgres,
    ) -> Result<Vec<PondOutcome>> {
        let mut ponds = session.ponds(&self.dirs)?;
        let mut outcomes = Vec::new();
        let mut has_run = Vec::new();
        let has_failed = |outcomes: &[PondOutcome]| outcomes.iter().any(|outcome| !outcome.errors.is_empty());
        let with_dbt: Vec<_> = ponds.iter().filter_map(|pond| Some((pond.name.clone(), pond.dbt.clone()?))).collect();
        for (name, dbt) in with_dbt {
            if !dbt.needs_build(session.root()) && has_tables(catchment, &ponds, &name, &dbt).await? {
                continue;
            }
            // dbt reads the Sources while it compiles, so they run first. No Ripple can be selected before that.
            let before = ponds.iter().take_while(|pond| pond.name != name && !pond.dir.starts_with(dbt.output()));
            let sources = &ponds[..if self.ripple.is_empty() { before.count() } else { 0 }];
            outcomes.extend(self.run_ponds(session, catchment, postgres, sources, &[], &has_run).await?);
            has_run.extend(sources.iter().map(|pond| pond.name.clone()));
            if has_failed(&outcomes) {
                return Ok(outcomes);
            }
            let (root, observer, start) = (session.root().to_owned(), session.observer(), Instant::now());
            if let Err(error) = blocking(move || dbt.build(&root, &*observer)).await {
                let elapsed = start.elapsed();
                outcomes.push(PondOutcome {
                    pond: name,
                    report: None,
                    errors: vec![error],
                    left_out: Vec::new(),
                    elapsed,
                });
                return Ok(outcomes);
            }
            ponds = session.ponds(&self.dirs)?;
        }
        outcomes.extend(self.run_ponds(session, catchment, postgres, &ponds, &self.ripple, &has_run).await?);
        Ok(outcomes)
    }

    /// Runs the Ripples that `selectors` select, in those of `ponds` that are not `done`.
    async fn run_ponds(
        &self,
        session: &Session,
        catchment: &Catchment,
        postgres: &Postgres,
        ponds: &[Definition],
        selectors: &[String],
        done: &[String],
    ) -> Result<Vec<PondOutcome>> {
        let mut outcomes = Vec::new();
        let mut failed_tables = Vec::new();
        for Turn { pond, only } in turns(ponds, &select_ripples(selectors, ponds)?) {
            if done.contains(&pond.name) || (only.is_empty() && !selectors.is_empty()) {
                continue;
            }
            let outcome = self.run_pond(session, catchment, postgres, pond, only, &failed_tables).await;
            let has_failed =
                |name: &str| outcome.report.is_none() || outcome.left_out.iter().any(|out| same(out, name));
            let not_written =
                pond.ripples.iter().filter(|ripple| has_failed(&ripple.name)).flat_map(|ripple| &ripple.writes);
            failed_tables.extend(not_written.map(|table| TableRef::new(&pond.name, table).to_string()));
            let must_stop = !outcome.errors.is_empty() && !self.keep_going;
            outcomes.push(outcome);
            if must_stop {
                break;
            }
        }
        Ok(outcomes)
    }

    /// Runs the Ripples of `pond` that `only` names. `failed_tables` are those that earlier Ponds could not write.
    async fn run_pond(
        &self,
        session: &Session,
        catchment: &Catchment,
        postgres: &Postgres,
        pond: &Definition,
        only: Vec<String>,
        failed_tables: &[String],
    ) -> PondOutcome {
        let ivm = !self.no_ivm;
        let require_incremental = self.require_incremental;
        let run = Runner {
            only,
            ivm,
            require_incremental,
            now: Some(session.now()),
            postgres: postgres.clone(),
            ..Runner::new(session.observer())
        };
        let start = Instant::now();
        let result = match self.keep_going {
            true => run.execute_past_failures(pond, catchment, failed_tables).await,
            false => {
                let whole = |report| PartialRun { report, errors: Vec::new(), left_out: Vec::new() };
                run.execute(pond, catchment).await.map(whole)
            }
        };
        let (report, errors, left_out) = match result {
            Ok(PartialRun { mut report, mut errors, left_out }) => {
                errors.extend(run.publish(pond, catchment, &mut report).await);
                (Some(report), errors, left_out)
            }
            Err(error) => (None, vec![error], Vec::new()),
        };
        // A Ripple's error names its Pond, and a check's does not.
        let placed = |error: Error| match error.failed_checks() {
            [] => error,
            _ => error.context(format_args!("Pond `{}`", pond.name)),
        };
        let errors = errors.into_iter().map(placed).collect();
        PondOutcome { pond: pond.name.clone(), report, errors, left_out, elapsed: start.elapsed() }
    }
}

/// Whether the Catchment has tables for all that dbt last built for the Pond `name`. It may have been deleted since.
async fn has_tables(catchment: &Catchment, ponds: &[Definition], name: &str, dbt: &DbtProject) -> Result<bool> {
    let built = ponds.iter().filter(|pond| pond.name == name || pond.dir.starts_with(dbt.output()));
    let built: Vec<_> = built.filter(|pond| !pond.ripples.is_empty()).collect();
    let stored = catchment.ponds().await?;
    Ok(built.iter().all(|pond| stored.iter().any(|name| same(name, &pond.name))))
}

/// Prints the reports of the Ponds that committed, and then fails if anything did.
pub(super) fn print(session: &Session, outcomes: &[PondOutcome]) -> CommandResult {
    let reports: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.report.as_ref()).collect();
    let left_out = |outcome: &PondOutcome| -> Vec<_> {
        outcome.left_out.iter().map(|ripple| TableRef::new(&outcome.pond, ripple).to_string()).collect()
    };
    let left_out: Vec<_> = outcomes.iter().flat_map(left_out).collect();
    let mut json = json!({ "ponds": reports });
    let mut texts: Vec<_> = reports.iter().copied().map(report::run).collect();
    if !left_out.is_empty() {
        texts.push(format!("Left out because of a failure: {}.", left_out.join(", ")));
        json["left_out"] = left_out.into();
    }
    let shown = if reports.is_empty() { Ok(()) } else { session.print_result(json, || texts.join("\n\n")) };
    let errors = outcomes.iter().flat_map(|outcome| outcome.errors.iter().cloned());
    join_errors(errors).map_or(shown, |error| Err(error.into()))
}
