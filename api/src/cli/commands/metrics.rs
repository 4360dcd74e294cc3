//! The Prometheus metrics of `run --watch`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, atomic::AtomicU64},
};

use chrono::{DateTime, Utc};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter, family::Family, gauge},
    registry::{Metric, Registry},
};
use ripple_engine::{CheckReport, CheckResult, Error, ErrorKind, Report};
use tiny_http::{Header, Response, Server};

use super::run::PondOutcome;

type Labels = Vec<(&'static str, String)>;
type Gauge = Family<Labels, gauge::Gauge<f64, AtomicU64>>;
type Counter = Family<Labels, counter::Counter<f64, AtomicU64>>;

const CONTENT_TYPE: &str = "Content-Type: application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the watch has done since it began.
pub struct Metrics {
    registry: Arc<Registry>,
    ponds: Vec<String>,
    /// The Ponds whose last run succeeded, and left no table behind its sources.
    fresh_ponds: Vec<String>,
    runs: Counter,
    failures: Counter,
    run_seconds: Counter,
    failing: Gauge,
    fresh_at: Gauge,
    tables_behind: Gauge,
    rows: Gauge,
    rows_added: Counter,
    rows_removed: Counter,
    table_seconds: Counter,
    check_rows: Gauge,
}

impl Metrics {
    /// The metrics of a watch over `ponds`.
    pub fn new(ponds: Vec<String>) -> Self {
        let mut all = Registry::with_prefix("ripple");
        Self {
            ponds,
            fresh_ponds: Vec::new(),
            runs: register(&mut all, "runs", "Runs, with those that failed"),
            failures: register(&mut all, "run_failures", "Runs that failed"),
            run_seconds: register(&mut all, "run_seconds", "Time spent in runs"),
            failing: register(&mut all, "failing", "1 if the last run failed, or else 0"),
            fresh_at: register(&mut all, "fresh_timestamp_seconds", "When the Pond was last known to be up to date"),
            tables_behind: register(&mut all, "tables_behind", "Tables that are behind their sources"),
            rows: register(&mut all, "table_rows", "Rows in the table"),
            rows_added: register(&mut all, "table_rows_added", "Rows added to the table"),
            rows_removed: register(&mut all, "table_rows_removed", "Rows removed from the table"),
            table_seconds: register(&mut all, "table_seconds", "Time spent on the table"),
            check_rows: register(&mut all, "check_rows", "Rows that the check found"),
            registry: Arc::new(all),
        }
    }

    /// Serves the metrics on loopback until the process ends, and returns the address. Port 0 takes any free one.
    pub fn serve(&self, port: u16) -> Result<String, Error> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let server = Server::http(address).map_err(|error| {
            Error::new(ErrorKind::Build, format!("cannot serve metrics at {address}: {error}; choose another port"))
        })?;
        let address = server.server_addr().to_string();
        let registry = self.registry.clone();
        let content_type: Header = CONTENT_TYPE.parse().expect("the header above is valid");
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let mut text = String::new();
                // Writing to a string cannot fail, and a client that has gone away needs no answer.
                _ = encode(&mut text, &registry);
                _ = request.respond(Response::from_string(text).with_header(content_type.clone()));
            }
        });
        Ok(address)
    }

    /// Counts one run of the Ponds. If their definitions could not be read, it is a failure of each.
    pub fn add_runs(&mut self, outcomes: Result<&[PondOutcome], &Error>) {
        self.fresh_ponds.clear();
        let Ok(outcomes) = outcomes else { return self.ponds.iter().for_each(|pond| self.count_run(pond, true)) };
        self.check_rows.clear();
        for PondOutcome { pond, report, errors, left_out, elapsed } in outcomes {
            self.count_run(pond, !errors.is_empty());
            self.run_seconds.get_or_create(&of_pond(pond)).inc_by(elapsed.as_secs_f64());
            errors.iter().flat_map(Error::failed_checks).for_each(|check| self.set_check(pond, check));
            let Some(report) = report else { continue };
            self.add_report(pond, report);
            if errors.is_empty() && left_out.is_empty() && report.behind.is_empty() {
                self.fresh_ponds.push(pond.clone());
            }
        }
    }

    /// Records that the last runs took in every change that was made before `time`.
    pub fn confirm_fresh(&self, time: DateTime<Utc>) {
        for pond in &self.fresh_ponds {
            self.fresh_at.get_or_create(&of_pond(pond)).set(time.timestamp_millis() as f64 / 1e3);
        }
    }

    fn count_run(&self, pond: &str, has_failed: bool) {
        let pond = of_pond(pond);
        self.runs.get_or_create(&pond).inc();
        self.failures.get_or_create(&pond).inc_by(has_failed.into());
        self.failing.get_or_create(&pond).set(has_failed.into());
        // A Pond that was never fresh has the time 0, so that an alert on its age fires.
        drop(self.fresh_at.get_or_create(&pond));
    }

    fn add_report(&self, pond: &str, report: &Report) {
        self.tables_behind.get_or_create(&of_pond(pond)).set(report.behind.len() as f64);
        report.checks.iter().for_each(|check| self.set_check(pond, check));
        for table in &report.tables {
            let labels = vec![("pond", pond.to_owned()), ("table", table.table.clone())];
            self.rows.get_or_create(&labels).set(table.rows as f64);
            self.rows_added.get_or_create(&labels).inc_by(table.added as f64);
            self.rows_removed.get_or_create(&labels).inc_by(table.removed as f64);
            self.table_seconds.get_or_create(&labels).inc_by(table.elapsed_ms / 1e3);
        }
    }

    fn set_check(&self, pond: &str, check: &CheckReport) {
        if check.result != CheckResult::Skipped {
            // A check's name may be any text, and the encoder does not escape the values of labels.
            let name = check.name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            self.check_rows.get_or_create(&vec![("pond", pond.to_owned()), ("check", name)]).set(check.rows as f64);
        }
    }
}

/// Adds a new metric to `registry`, and returns it.
fn register<M: Metric + Default + Clone>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn of_pond(pond: &str) -> Labels {
    vec![("pond", pond.to_owned())]
}
