//! The `verify` command, which checks stored files and compares each output with its recompute.

use std::{collections::BTreeMap, path::PathBuf};

use clap::Args;
use ripple_engine::{
    Error, ErrorKind, FileCheck, Mode, Published, Purpose, Report, Result, TableReport, Verdict, internal::join_errors,
};
use serde::Serialize;
use serde_json::json;

use crate::{
    cli::{CommandResult, Session, lookup::existing_pond, report},
    output::text::{counted, printable},
    project::Runner,
};

/// The arguments of `verify`.
#[derive(Args)]
#[command(after_help = "Examples:\n  ripple-run verify\n  ripple-run verify sales reports --json")]
pub struct Verify {
    /// Folders that hold a pond.toml [default: this one]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
}

/// The check of one Pond's files, for `--json`.
#[derive(Serialize)]
struct Checked<'a> {
    pond: &'a str,
    #[serde(flatten)]
    check: &'a FileCheck,
}

impl Verify {
    pub async fn run(self, session: &Session) -> CommandResult {
        let ponds = session.ponds(&self.dirs)?;
        let catchment = session.catchment().await?;
        let observer = session.observer();
        let mut checks = BTreeMap::new();
        for pond in &ponds {
            // With a mistyped root there is nothing to check, and that must not count as success.
            existing_pond(&catchment, &pond.name).await?;
            for name in pond.sources.iter().chain([&pond.name]) {
                if !checks.contains_key(name) {
                    observer.start(&format!("checking the files of {name}"), None);
                    checks.insert(name.clone(), catchment.check_files(name).await?);
                }
            }
        }
        for lost in checks.values().flat_map(|check| &check.lost_indexes) {
            observer.warn(&format!("{lost}; the next run that needs it rebuilds it"));
        }
        let run = Runner { purpose: Purpose::Verify, postgres: session.postgres(), ..Runner::new(observer) };
        let mut reports = Vec::new();
        for pond in &ponds {
            let mut report = run.execute(pond, &catchment).await?;
            join_errors(run.publish(pond, &catchment, &mut report).await).map_or(Ok(()), Err)?;
            reports.push(report);
        }

        let text = || {
            let files = counted(checks.values().map(|check| check.files).sum(), "file");
            let size = report::size(checks.values().map(|check| check.bytes).sum());
            let lines = tables(&reports).map(|(name, table)| format!("\n{name}: {}", verdict(table)));
            let lines = lines.chain(reports.iter().flat_map(|report| &report.published).map(published_line));
            format!("Checked {files} ({size}).{}", lines.collect::<String>())
        };
        let checked: Vec<_> = checks.iter().map(|(pond, check)| Checked { pond, check }).collect();
        let shown = session.print_result(json!({ "ponds": reports, "checked": checked }), text);
        check_verdicts(&reports)?;
        shown
    }
}

/// Fails if any output differs from its recompute.
fn check_verdicts(reports: &[Report]) -> Result<()> {
    let differs = |verdict: &Option<Verdict>| matches!(verdict, Some(Verdict::Differs { .. }));
    let stored = tables(reports).filter(|(_, table)| differs(&table.verdict)).map(|(name, _)| format!("`{name}`"));
    let published = reports.iter().flat_map(|report| &report.published).filter(|target| differs(&target.verdict));
    let wrong: Vec<_> = stored.chain(published.map(|target| format!("the Delta table {}", target.location))).collect();
    if wrong.is_empty() {
        return Ok(());
    }
    let message = format!("a recompute gives other rows for {}; `run --no-ivm` mends them", wrong.join(", "));
    Err(Error::new(ErrorKind::Delta, message))
}

/// Every table and check in `reports`, with its `pond.table` name.
fn tables(reports: &[Report]) -> impl Iterator<Item = (String, &TableReport)> {
    reports.iter().flat_map(|report| {
        let checks = report.checks.iter().filter_map(|check| check.work.as_ref());
        let stored = report.tables.iter().filter(|table| table.mode != Mode::View).chain(checks);
        stored.map(|table| (format!("{}.{}", report.pond, table.table), table))
    })
}

/// Says in words how a table compared with its recompute.
fn verdict(table: &TableReport) -> String {
    match &table.verdict {
        Some(Verdict::Matches) => format!("matches its recompute ({})", counted(table.rows, "row")),
        Some(Verdict::Differs { missing, extra, sample, .. }) => difference(*missing, *extra, sample),
        Some(Verdict::Skipped { why, .. }) => format!("not recomputed, because {why}"),
        _ => "not recomputed, because it is loaded or written directly".into(),
    }
}

/// A line that says how a published Delta table compared with its table.
fn published_line(target: &Published) -> String {
    let verdict = match &target.verdict {
        Some(Verdict::Differs { missing, extra, sample, .. }) => difference(*missing, *extra, sample),
        Some(Verdict::Skipped { why, .. }) => format!("not compared, because {why}"),
        _ => format!("matches {}", target.table),
    };
    format!("\n{}: {verdict}", target.location)
}

fn difference(missing: u64, extra: u64, sample: &[String]) -> String {
    let sample: String = sample.iter().map(|row| format!("\n  {}", printable(row, &[]))).collect();
    format!("DIFFERS, with {} missing and {extra} extra{sample}", counted(missing, "row"))
}
