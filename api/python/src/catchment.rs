//! The Catchment. Reports are returned as the JSON that `ripple-run --json` prints.

use std::{
    ffi::OsString,
    path::PathBuf,
    pin::pin,
    task::Poll,
    time::{Duration, Instant},
};

use arrow_pyarrow::ToPyArrow;
use futures::future::{Either, poll_fn, select};
use pyo3::{prelude::*, types::PyDict};
use ripple_api::{
    delta::DeltaTarget,
    internal::{self, ProjectRun},
};
use ripple_engine::{AsOf, CatchmentOptions, Compact, Erase, Key, Param, Pond, Query};
use serde_json::json;

use crate::{
    error::{engine_exception, from_python},
    function::Function,
    options::{self, Point, RunSettings, Value, time},
    process::ProcessLocal,
    project,
    rows::{Delta, Stream},
    run::{Run, table_fields},
    wait::{wait, warn},
};

/// The settings to open a Catchment with. `None` is the engine's default.
#[derive(FromPyObject)]
struct Settings {
    threads: Option<usize>,
    memory_limit: Option<u64>,
    cache_limit: Option<u64>,
    grace: Option<u64>,
    wait: Option<u64>,
    now: Option<i64>,
    cluster: Option<String>,
}

impl Settings {
    fn options(self) -> CatchmentOptions {
        let options = ripple_engine::Catchment::options().on_warning(warn);
        let options = self.threads.into_iter().fold(options, CatchmentOptions::threads);
        let memory = self.memory_limit.map(|size| size.try_into().unwrap_or(usize::MAX));
        let options = memory.into_iter().fold(options, CatchmentOptions::memory_limit);
        let options = self.cache_limit.into_iter().fold(options, CatchmentOptions::cache_limit);
        let options = self.grace.map(Duration::from_micros).into_iter().fold(options, CatchmentOptions::grace);
        let options = self.wait.map(Duration::from_micros).into_iter().fold(options, CatchmentOptions::wait_for_turn);
        let options = self.now.map(time).into_iter().fold(options, CatchmentOptions::now);
        self.cluster.into_iter().fold(options, CatchmentOptions::cluster)
    }
}

/// An open Catchment.
#[pyclass(frozen)]
pub struct Catchment(ProcessLocal<ripple_engine::Catchment>);

#[pymethods]
impl Catchment {
    #[new]
    fn new(py: Python<'_>, root: PathBuf, settings: Settings) -> PyResult<Self> {
        Ok(Self(ProcessLocal::new(wait(py, settings.options().open(root))?)))
    }

    fn with_function(&self, py: Python<'_>, function: &Function) -> PyResult<Self> {
        Ok(Self(ProcessLocal::new(self.0.get(py)?.with_function(function.0.clone()))))
    }

    fn query(
        &self,
        py: Python<'_>,
        sql: &str,
        params: Vec<Option<Value>>,
        pond: Option<String>,
        as_of: Option<Point>,
    ) -> PyResult<Stream> {
        let query = params.into_iter().map(Param::from).fold(self.0.get(py)?.query(sql), Query::param);
        let query = pond.into_iter().fold(query, Query::default_pond);
        let query = match as_of.map(options::as_of) {
            Some(AsOf::Version(version)) => query.as_of_version(version),
            Some(AsOf::Time(time)) => query.as_of(time),
            None => query,
        };
        wait(py, query).map(Stream::from)
    }

    fn begin(&self, py: Python<'_>, pond: &str, settings: RunSettings) -> PyResult<Run> {
        wait(py, settings.apply(self.0.get(py)?.begin(pond))).map(Run::from)
    }

    /// Calls `work` with a run on this thread, and commits. After a conflict, it does both again.
    fn run(&self, py: Python<'_>, pond: &str, settings: RunSettings, work: Py<PyAny>) -> PyResult<String> {
        let attempt = |pond: Pond| {
            let call = |py: Python<'_>| work.call1(py, (Run::from(pond),)).map(drop).map_err(|e| from_python(py, e));
            std::future::ready(Python::attach(call))
        };
        Ok(json!(wait(py, settings.apply(self.0.get(py)?.begin(pond)).run(attempt))?).to_string())
    }

    /// Returns the report, and with `keep_going` the exception of what was left out.
    fn run_project(
        &self,
        py: Python<'_>,
        dir: PathBuf,
        selectors: Vec<String>,
        keep_going: bool,
        settings: RunSettings,
    ) -> PyResult<(String, Option<PyErr>)> {
        let RunSettings { ivm, require_incremental, now, .. } = settings;
        let run = ProjectRun { dir, selectors, keep_going, ivm, require_incremental, now: now.map(time) };
        let (report, failure) = wait(py, run.execute(self.0.get(py)?, project::import, warn))?;
        Ok((json!(report).to_string(), failure.map(|error| engine_exception(py, &error))))
    }

    /// Loads files. `args` are those of `ripple-run load`.
    fn load_files(&self, py: Python<'_>, args: Vec<OsString>) -> PyResult<String> {
        Ok(json!(wait(py, internal::load_files(self.0.get(py)?, args, warn))?).to_string())
    }

    fn get<'py>(&self, py: Python<'py>, table: &str, key: Vec<Value>) -> PyResult<Option<Bound<'py, PyAny>>> {
        wait(py, self.0.get(py)?.get(table, Key::from_iter(key)))?.map(|row| row.to_pyarrow(py)).transpose()
    }

    fn changes(&self, py: Python<'_>, table: &str, since: u64) -> PyResult<(Delta, u64)> {
        let (delta, version) = wait(py, self.0.get(py)?.changes(table, since))?;
        Ok((Delta(ProcessLocal::new(delta)), version))
    }

    fn version(&self, py: Python<'_>, pond: &str) -> PyResult<u64> {
        wait(py, self.0.get(py)?.version(pond))
    }

    fn next_commit(&self, py: Python<'_>, pond: &str, seen: u64, timeout: Option<u64>) -> PyResult<u64> {
        let catchment = self.0.get(py)?;
        let deadline = timeout.map(|timeout| Instant::now() + Duration::from_micros(timeout));
        // `wait` polls at least every 50 ms, so this needs no timer.
        let expired =
            poll_fn(
                |_| if deadline.is_some_and(|end| Instant::now() >= end) { Poll::Ready(()) } else { Poll::Pending },
            );
        wait(py, async {
            match select(pin!(catchment.next_commit(pond, seen)), expired).await {
                Either::Left((version, _)) => version,
                Either::Right(_) => catchment.version(pond).await,
            }
        })
    }

    fn ponds(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        wait(py, self.0.get(py)?.ponds())
    }

    fn tables<'py>(&self, py: Python<'py>, pond: &str) -> PyResult<Vec<Bound<'py, PyDict>>> {
        wait(py, self.0.get(py)?.tables(pond))?.iter().map(|table| table_fields(py, table)).collect()
    }

    fn table_info<'py>(&self, py: Python<'py>, reference: &str) -> PyResult<Option<Bound<'py, PyDict>>> {
        wait(py, self.0.get(py)?.table_info(reference))?.map(|table| table_fields(py, &table)).transpose()
    }

    fn history(&self, py: Python<'_>, pond: &str) -> PyResult<String> {
        Ok(json!(wait(py, self.0.get(py)?.history(pond))?).to_string())
    }

    fn restore(&self, py: Python<'_>, target: &str, to: Point) -> PyResult<String> {
        Ok(json!(wait(py, self.0.get(py)?.restore(target, options::as_of(to)))?).to_string())
    }

    fn rename(&self, py: Python<'_>, table: &str, new_name: &str) -> PyResult<String> {
        Ok(json!(wait(py, self.0.get(py)?.rename(table, new_name))?).to_string())
    }

    fn erase(
        &self,
        py: Python<'_>,
        table: &str,
        condition: &str,
        params: Vec<Option<Value>>,
        is_dry_run: bool,
    ) -> PyResult<String> {
        let erase = params.into_iter().map(Param::from).fold(self.0.get(py)?.erase(table, condition), Erase::param);
        Ok(json!(wait(py, erase.dry_run(is_dry_run))?).to_string())
    }

    fn failed_runs(&self, py: Python<'_>, pond: &str) -> PyResult<String> {
        Ok(json!(wait(py, self.0.get(py)?.failed_runs(pond))?).to_string())
    }

    fn behind(&self, py: Python<'_>, pond: &str) -> PyResult<String> {
        Ok(json!(wait(py, self.0.get(py)?.behind(pond))?).to_string())
    }

    fn publish_delta(&self, py: Python<'_>, table: &str, location: PathBuf, ivm: bool) -> PyResult<String> {
        let target = DeltaTarget::new(location).ivm(ivm);
        Ok(json!(wait(py, target.publish(self.0.get(py)?, table))?).to_string())
    }

    fn compact(&self, py: Python<'_>, pond: &str, tables: Option<Vec<String>>, grace: Option<u64>) -> PyResult<String> {
        let compact = tables.into_iter().fold(self.0.get(py)?.compact(pond), |compact, tables| compact.tables(tables));
        Ok(json!(wait(py, grace.map(Duration::from_micros).into_iter().fold(compact, Compact::grace))?).to_string())
    }
}
