//! Aggregates and accumulations.

mod appended;
mod cost;
mod data;
mod folds;
mod misuse;
mod model;
mod no_history;
mod values;

use ripple_engine::{Acc, Agg, Builder, Catchment, Pond, Result, Rows, TableReport, Wait};

use self::data::{Cell, cells};
use crate::support::Lake;

/// A Catchment with a source table `src.m`, keyed by `id`, and a Pond `out` that reads it.
struct Fixture {
    lake: Lake,
}

impl Fixture {
    fn new() -> Self {
        Self { lake: Lake::new() }
    }

    fn with(threads: usize, memory_limit: usize) -> Self {
        Self { lake: Lake::with(Catchment::options().threads(threads).memory_limit(memory_limit)) }
    }

    /// The query's rows, sorted, with every bit of their floats.
    fn query(&self, sql: &str) -> Vec<Vec<Cell>> {
        cells(&self.lake.rows(sql).collect().wait().unwrap())
    }

    /// Asserts that two queries give exactly the same rows.
    #[track_caller]
    fn assert_same(&self, got: &str, wanted: &str) {
        assert_eq!(self.query(got), self.query(wanted), "{got}");
    }

    fn load(&self, rows: impl Into<Rows>) {
        self.lake.run("src", async |src| src.merge_table("m", rows).pk("id").await);
    }

    fn upsert(&self, sql: &str) {
        self.lake.run("src", async |src| src.upsert("m", self.lake.rows(sql)).pk("id").await);
    }

    fn delete(&self, id: i64) {
        self.lake.delete("m", &format!("SELECT {id} AS id"));
    }

    /// One run of the output that `define` builds on the source.
    fn run<T: IntoFuture<Output = Result<Builder>>>(&self, define: impl FnOnce(Builder) -> T) -> Result<TableReport> {
        self.run_with(true, |pond| define(source(pond)).wait().map(drop)).map(|mut tables| tables.remove(0))
    }

    /// Commits one run of the Pond `out`, with `ivm` on or off, and returns its tables' reports.
    fn run_with(&self, ivm: bool, ripples: impl FnOnce(&Pond) -> Result<()>) -> Result<Vec<TableReport>> {
        let pond = self.lake.catchment.begin("out").ivm(ivm).wait()?;
        ripples(&pond)?;
        Ok(pond.commit().wait()?.tables)
    }
}

fn source(pond: &Pond) -> Builder {
    pond.trickle("src.m").p(1.0)
}

/// Metrics as `pond.toml` writes them, named `m0`, `m1` and so on.
fn named<T: std::str::FromStr<Err: std::fmt::Debug>>(metrics: &[impl AsRef<str>]) -> Vec<(String, T)> {
    metrics.iter().enumerate().map(|(i, text)| (format!("m{i}"), text.as_ref().parse().unwrap())).collect()
}

fn aggs(metrics: &[&str]) -> Vec<(String, Agg)> {
    named(metrics)
}

fn accs(metrics: &[&str]) -> Vec<(String, Acc)> {
    named(metrics)
}
