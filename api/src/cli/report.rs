//! Formats the reports of runs for people to read.

use bytesize::ByteSize;
use chrono::{DateTime, TimeDelta, Utc};
use ripple_engine::{
    CheckResult, FailedRun, Mode, Placement, Published, Reason, Report, TableReport, internal::TableRef,
};

use crate::output::{
    table::list,
    text::{counted, number},
};

/// Formats a size, such as `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// Formats a time, such as `12 ms` or `1.5 s`.
pub fn duration(milliseconds: f64) -> String {
    match milliseconds {
        ..10.0 => format!("{milliseconds:.1} ms"),
        ..1000.0 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.1} s", milliseconds / 1000.0),
    }
}

/// Formats an age, such as `3 hours ago`.
pub fn age(elapsed: TimeDelta) -> String {
    let units = [(elapsed.num_days(), "day"), (elapsed.num_hours(), "hour"), (elapsed.num_minutes(), "minute")];
    let largest = units.into_iter().find(|(count, _)| *count > 0);
    largest.map_or_else(|| "just now".into(), |(count, unit)| format!("{} ago", counted(count.unsigned_abs(), unit)))
}

/// Says how a table was updated, such as `incremental` or `full (threshold)`.
pub fn strategy(table: &TableReport) -> String {
    match table.reason {
        Some(reason) => format!("{} ({reason})", table.strategy),
        None => table.strategy.to_string(),
    }
}

/// A run's heading and its tables.
pub fn run(report: &Report) -> String {
    let requests = report.requests.map_or_else(String::new, |count| format!(", {}", counted(count, "request")));
    format!("{}, version {}{requests}\n{}", report.pond, report.version, tables(report))
}

/// A line for each table. Then come the cause of each recompute, the checks, and the tables that are still behind.
pub fn tables(report: &Report) -> String {
    let mut text = match report.tables.is_empty() {
        true => "no table was written".into(),
        false => list(&HEADINGS, report.tables.iter().map(row)),
    };
    let needs_no_detail = |table: &TableReport| matches!(table.reason, Some(Reason::FirstRun | Reason::IvmOff));
    for table in report.tables.iter().filter(|table| !needs_no_detail(table)) {
        text.extend(table.detail.iter().map(|detail| format!("\n{}: {detail}", table.table)));
    }
    text.extend(report.tables.iter().filter_map(|table| Some(format!("\n{}: {}", table.table, placement(table)?))));
    text.extend(checks(report).iter().map(|line| format!("\n{line}")));
    text.extend(report.behind.iter().map(|table| format!("\n{}: behind {}", table.table, table.sources.join(", "))));
    text.extend(report.published.iter().map(|target| format!("\n{}", published(target))));
    text
}

/// Says what publishing did to a Delta table.
fn published(target: &Published) -> String {
    let Published { table, location, added, removed, .. } = target;
    let table = TableRef::parse(table).table;
    let version = target.version.unwrap_or_default();
    let change = match (added, removed) {
        (0, 0) => "no row changed".to_owned(),
        _ => format!("{} added, {} removed, {} written", number(*added), number(*removed), size(target.bytes_written)),
    };
    let detail = target.detail.as_ref().map_or_else(String::new, |detail| format!("; {detail}"));
    format!("{table}: published to {location}, version {version} ({change}){detail}")
}

/// A line that counts the run's checks, and one for each that was skipped. Warnings have shown the rows of the others.
fn checks(report: &Report) -> Vec<String> {
    let results = [(CheckResult::Passed, "passed"), (CheckResult::Failed, "warned"), (CheckResult::Skipped, "skipped")];
    let counts =
        results.map(|(result, word)| (report.checks.iter().filter(|check| check.result == result).count(), word));
    let counts: Vec<_> = counts.iter().filter(|(count, _)| *count > 0).map(|(n, word)| format!("{n} {word}")).collect();
    let total = (!counts.is_empty()).then(|| format!("checks: {}", counts.join(", ")));
    let skipped = report.checks.iter().filter_map(|check| Some((&check.name, check.detail.as_ref()?)));
    total.into_iter().chain(skipped.map(|(name, why)| format!("check {name}: skipped, because {why}"))).collect()
}

/// Says where a full build ran, if the run had a cluster.
fn placement(table: &TableReport) -> Option<String> {
    match table.placement.as_ref()? {
        Placement::Cluster { tasks, .. } => Some(format!("built on the cluster, in {}", counted(*tasks, "task"))),
        Placement::Local { why, .. } => Some(format!("built here, not on the cluster: {why}")),
        _ => None,
    }
}

const HEADINGS: [&str; 7] = ["TABLE", "STRATEGY", ">ADDED", ">REMOVED", ">ROWS", ">READ", ">TIME"];

/// Describes one table of a run, under [`HEADINGS`].
fn row(table: &TableReport) -> Vec<String> {
    if table.mode == Mode::View {
        return vec![table.table.clone(), "view".into()];
    }
    let counts = [table.added, table.removed, table.rows].map(number);
    let costs = [size(table.bytes_read), duration(table.elapsed_ms)];
    [table.table.clone(), strategy(table)].into_iter().chain(counts).chain(costs).collect()
}

/// What a load did, in a line.
pub fn load(report: &Report) -> String {
    let line = |table: &TableReport| {
        let change = match (table.added, table.removed) {
            (0, 0) => "no row changed".into(),
            (added, removed) => format!("{} added, {} removed", number(added), number(removed)),
        };
        format!("{}.{} ({}): {change}; {} in all", report.pond, table.table, table.mode, counted(table.rows, "row"))
    };
    report.tables.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Lists past runs in order of time, with a line for each table. The errors of the `failed` ones follow.
pub fn history(runs: &[Report], failed: &[FailedRun]) -> String {
    let time = |stamp: DateTime<Utc>| stamp.format("%Y-%m-%d %H:%M:%S%.6f").to_string();
    let of_run = |run: &Report| {
        let mut head = vec![run.version.to_string(), time(run.stamp)];
        let mut rows: Vec<_> = run.tables.iter().map(row).collect();
        if let Some(action) = &run.action {
            rows.iter_mut().for_each(|row| row[1].clone_from(action));
        }
        rows.extend(
            run.checks.iter().map(|check| vec![check.name.clone(), format!("warned ({})", counted(check.rows, "row"))]),
        );
        rows.resize_with(rows.len().max(1), || vec!["(no table)".into()]);
        let rows = rows.into_iter().map(|row| [std::mem::replace(&mut head, vec![String::new(); 2]), row].concat());
        (run.stamp, rows.collect::<Vec<_>>())
    };
    let of_failure = |run: &FailedRun| {
        (run.stamp, vec![vec![String::new(), time(run.stamp), String::new(), format!("failed ({})", run.kind)]])
    };
    let mut entries: Vec<_> = runs.iter().map(of_run).chain(failed.iter().map(of_failure)).collect();
    entries.sort_by_key(|(stamp, _)| *stamp);
    let rows = entries.into_iter().flat_map(|(_, rows)| rows);
    let mut text = list(&[&[">VERSION", "TIME (UTC)"], &HEADINGS[..]].concat(), rows);
    text.extend(failed.iter().map(|run| format!("\n\n{} error[{}]: {}", time(run.stamp), run.kind, run.message)));
    text
}
