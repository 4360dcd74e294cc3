//! `ripple-run`, and the Ponds whose Ripples and Puddles are in Python.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow::{array::RecordBatchReader, ffi_stream::ArrowArrayStreamReader};
use arrow_pyarrow::PyArrowType;
use futures::{FutureExt, channel::oneshot, future::BoxFuture};
use parking_lot::Mutex;
use pyo3::prelude::*;
use ripple_api::internal::{self, PuddleTable, PythonCode, PythonPuddle, PythonRipple};
use ripple_engine::{Error, ErrorKind, Mode, Pond, Result, Rows};

use crate::{error::from_python, function::Function, process::ProcessLocal, rows::Stream, run::Run, wait::wait};

/// Runs the command line, and returns its exit code. `args` starts with the program's name.
#[pyfunction]
pub fn main(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| internal::main(args, import))
}

/// What `_project.load` found in a Pond's folder.
#[derive(FromPyObject)]
struct Loaded {
    ripples: Vec<LoadedRipple>,
    puddles: Vec<LoadedPuddle>,
    functions: Vec<Py<Function>>,
    files: Vec<PathBuf>,
}

#[derive(FromPyObject)]
struct LoadedRipple {
    name: String,
    parents: Vec<String>,
    reads: Option<Vec<String>>,
    writes: Option<Vec<String>>,
    publish_delta: Option<PathBuf>,
    start: Py<PyAny>,
}

#[derive(FromPyObject)]
struct LoadedPuddle {
    target: String,
    fixed: bool,
    start: Py<PyAny>,
}

/// One table that a Puddle's function wrote.
#[derive(FromPyObject)]
struct WrittenTable {
    name: String,
    mode: String,
    pk: Vec<String>,
    rows: PyArrowType<ArrowArrayStreamReader>,
}

/// Imports the Python of the Pond in `dir`. Its Puddles are imported too if `samples` names a Catchment for them.
pub fn import(dir: &Path, samples: Option<&Path>) -> Result<PythonCode> {
    let Loaded { ripples, puddles, functions, files } = Python::attach(|py| {
        let loaded = py.import("ripple_engine._project").and_then(|module| module.call_method1("load", (dir, samples)));
        loaded.and_then(|loaded| loaded.extract()).map_err(|exception| from_python(py, exception))
    })?;
    Ok(PythonCode {
        ripples: ripples.into_iter().map(ripple).collect(),
        puddles: puddles.into_iter().map(puddle).collect(),
        functions: functions.iter().map(|function| function.get().0.clone()).collect(),
        files,
    })
}

fn ripple(LoadedRipple { name, parents, reads, writes, publish_delta, start }: LoadedRipple) -> PythonRipple {
    let call = move |pond: Pond, unordered: Vec<String>| {
        let ended = on_python_thread(|py, reply| start.call1(py, (reply, Run::from(pond), unordered)));
        ended.map(|result| result.map(drop)).boxed()
    };
    PythonRipple { name, parents, reads, writes, publish_delta, call: Arc::new(call) }
}

fn puddle(LoadedPuddle { target, fixed, start }: LoadedPuddle) -> PythonPuddle {
    let call = move |hydration| {
        let ended = on_python_thread(|py, reply| start.call1(py, (reply, Hydration(ProcessLocal::new(hydration)))));
        async move {
            let written = ended.await?;
            let tables: Vec<WrittenTable> =
                Python::attach(|py| written.extract(py).map_err(|exception| from_python(py, exception)))?;
            tables.into_iter().map(puddle_table).collect()
        }
        .boxed()
    };
    PythonPuddle { target, fixed, call: Arc::new(call) }
}

fn puddle_table(WrittenTable { name, mode, pk, rows }: WrittenTable) -> Result<PuddleTable> {
    let mode = match mode.as_str() {
        "merge" => Mode::Merge,
        "append" => Mode::Append,
        _ => Mode::Overwrite,
    };
    let schema = rows.0.schema();
    Ok(PuddleTable { name, mode, pk, rows: Rows::from_batches(schema, rows.0.collect::<Result<_, _>>()?) })
}

/// Calls `start`, which starts a thread of Python's own, and waits for that thread's reply. Python can end such a
/// thread at exit, while one of ours would abort the process.
fn on_python_thread(
    start: impl FnOnce(Python<'_>, Reply) -> PyResult<Py<PyAny>>,
) -> BoxFuture<'static, Result<Py<PyAny>>> {
    let (sender, receiver) = oneshot::channel();
    let reply = Reply(Mutex::new(Some(sender)));
    let started = Python::attach(|py| start(py, reply).map(drop).map_err(|exception| from_python(py, exception)));
    Box::pin(async move {
        started?;
        receiver.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Build, "its Python thread ended with no result")))
    })
}

/// Tells the engine how a Ripple or Puddle ended.
#[pyclass(frozen)]
pub struct Reply(Mutex<Option<oneshot::Sender<Result<Py<PyAny>>>>>);

impl Reply {
    fn send(&self, result: Result<Py<PyAny>>) {
        let sender = self.0.lock().take();
        // Nobody waits any more if another Ripple has failed the run.
        drop(sender.map(|sender| sender.send(result)));
    }
}

#[pymethods]
impl Reply {
    fn succeed(&self, value: Py<PyAny>) {
        self.send(Ok(value));
    }

    fn fail(&self, exception: Bound<'_, PyAny>) {
        self.send(Err(from_python(exception.py(), PyErr::from_value(exception))));
    }
}

/// Where a Puddle's function can get rows from.
#[pyclass(frozen)]
pub struct Hydration(ProcessLocal<ripple_api::Hydration>);

#[pymethods]
impl Hydration {
    fn query(&self, py: Python<'_>, sql: &str) -> PyResult<Stream> {
        wait(py, self.0.get(py)?.query(sql)).map(Stream::from)
    }

    fn file(&self, py: Python<'_>, path: PathBuf) -> PyResult<Stream> {
        wait(py, self.0.get(py)?.file(path)).map(Stream::from)
    }
}
