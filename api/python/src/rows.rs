//! Arrow batches that go into the engine or come out of it. They are never copied.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::Schema};
use arrow_pyarrow::{FromPyArrow, ToPyArrow};
use futures::{lock::Mutex, stream};
use pyo3::{exceptions::PyStopIteration, prelude::*};
use ripple_engine::Rows;

use crate::{error::from_python, process::ProcessLocal, wait::wait};

/// The rows of a `pyarrow.RecordBatchReader`.
///
/// They are read on the thread that waits for the write. A generator behind them may be tied to that thread, and its
/// exception keeps its traceback.
pub fn from_reader(reader: &Bound<'_, PyAny>) -> PyResult<Rows> {
    let schema = Arc::new(Schema::from_pyarrow_bound(&reader.getattr("schema")?)?);
    let reader = reader.clone().unbind();
    let next = move |py: Python<'_>| match reader.bind(py).call_method0("read_next_batch") {
        Err(end) if end.is_instance_of::<PyStopIteration>(py) => None,
        batch => {
            let batch = py.check_signals().and(batch).and_then(|batch| RecordBatch::from_pyarrow_bound(&batch));
            Some(batch.map_err(|exception| from_python(py, exception)))
        }
    };
    Ok(Rows::from_stream(schema, stream::iter(std::iter::from_fn(move || Python::attach(&next)))))
}

/// One reading of a result.
#[pyclass(frozen)]
pub struct Stream {
    schema: Arc<Schema>,
    rows: ProcessLocal<Mutex<Rows>>,
}

impl From<Rows> for Stream {
    fn from(rows: Rows) -> Self {
        Self { schema: rows.schema(), rows: ProcessLocal::new(Mutex::new(rows)) }
    }
}

#[pymethods]
impl Stream {
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.schema.to_pyarrow(py)
    }

    fn next_batch<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let rows = self.rows.get(py)?;
        wait(py, async { rows.lock().await.next_batch().await })?.map(|batch| batch.to_pyarrow(py)).transpose()
    }
}

/// The change that `read_delta` found.
#[pyclass(frozen)]
pub struct Delta(pub ProcessLocal<ripple_engine::Delta>);

#[pymethods]
impl Delta {
    fn is_full(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.0.get(py)?.is_full())
    }

    fn is_empty(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.0.get(py)?.is_empty())
    }

    fn zset(&self, py: Python<'_>) -> PyResult<Stream> {
        Ok(self.0.get(py)?.zset().into())
    }

    fn upserts(&self, py: Python<'_>) -> PyResult<Stream> {
        Ok(self.0.get(py)?.upserts().into())
    }

    fn deletes(&self, py: Python<'_>) -> PyResult<Stream> {
        Ok(self.0.get(py)?.deletes().into())
    }
}
