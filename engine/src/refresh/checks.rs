//! Evaluates a run's checks before it commits. Each is a hidden output, which holds the rows that the check finds.

use ripple_planner::recipe::{Mode, Recipe, Root};
use ripple_storage::{TableView, ZBatch, names};

use super::{Request, refresh};
use crate::{
    CheckReport, CheckResult, Error, ErrorKind, Purpose, Result, Severity,
    rows::expand,
    run::{CheckPolicy, DueCheck, PondRun},
};

/// How many of the rows that a check finds are shown.
const SHOWN_ROWS: usize = 5;

/// Evaluates the checks that are due. It fails if one of them forbids the commit, and its error lists all that do.
pub(crate) fn evaluate_checks(run: &PondRun) -> Result<Vec<CheckReport>> {
    if run.settings.checks == CheckPolicy::Skip {
        return Ok(Vec::new());
    }
    let mut reports = Vec::new();
    let mut failed = Vec::new();
    let mut kind = None;
    for DueCheck { check, reads, stale_table } in run.start_checks() {
        let mut report = CheckReport {
            name: check.name,
            severity: check.severity,
            result: CheckResult::Skipped,
            rows: 0,
            first_rows: Vec::new(),
            detail: stale_table.map(|table| format!("`{table}` is behind its sources")),
            reads,
            work: None,
        };
        let outcome = if report.detail.is_none() { evaluate(run, check.sql, &mut report) } else { Ok(()) };
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Conflict) => return Err(error),
            Err(error) => {
                kind.get_or_insert(error.kind());
                failed.push(CheckReport { result: CheckResult::Failed, detail: Some(error.to_string()), ..report });
            }
            Ok(()) if forbids_commit(run, &report) => failed.push(report),
            Ok(()) => reports.push(report),
        }
    }
    if failed.is_empty() { Ok(reports) } else { Err(Error::checks_failed(kind.unwrap_or(ErrorKind::Check), failed)) }
}

/// Whether the run must fail because of the rows that a check found.
fn forbids_commit(run: &PondRun, check: &CheckReport) -> bool {
    check.result == CheckResult::Failed
        && check.severity == Severity::Error
        && run.settings.checks == CheckPolicy::Enforce
}

/// Brings the hidden output of one check up to date, and fills in its `report`.
fn evaluate(run: &PondRun, sql: String, report: &mut CheckReport) -> Result<()> {
    let table = names::check_table(&report.name);
    let mut request = Request::new(table.clone(), Mode::Merge);
    // Nothing reads the history of a check.
    request.options.retain_n = Some(Some(0));
    let mut work = refresh(run, "", &Recipe { root: Root::Query { sql, p: None }, steps: Vec::new() }, &request)?;
    run.take_report(&table);
    work.table.clone_from(&report.name);
    if run.settings.purpose == Purpose::Write {
        report.rows = work.rows;
        report.result = if work.rows == 0 { CheckResult::Passed } else { CheckResult::Failed };
        if let Some(found) = run.hidden_table(&table, "").filter(|_| work.rows > 0) {
            report.first_rows = first_rows(run, &found)?;
        }
    }
    report.work = Some(work);
    Ok(())
}

/// Describes the lowest rows of the first batch of `found`.
fn first_rows(run: &PondRun, found: &TableView) -> Result<Vec<String>> {
    let parts = found.scan(&run.shared.env, &found.all_columns()).current();
    let Some(batch) = expand(parts).next().transpose()? else { return Ok(Vec::new()) };
    let layout = found.layout()?;
    let entries = layout.encode(&ZBatch::uniform(batch, 1))?;
    let mut rows: Vec<_> = entries.iter().map(|(row, _)| row).collect();
    rows.sort_unstable();
    Ok(rows.into_iter().take(SHOWN_ROWS).map(|row| layout.describe_row(row)).collect())
}
