//! Runs a Python `reduce` or `scan`. Python gets a batch at a time, and loops over its rows in the module `_fold`.

use std::sync::Arc;

use arrow::{
    array::{ArrayData, ArrayRef, make_array},
    compute::cast,
    datatypes::DataType,
};
use arrow_pyarrow::{PyArrowType, ToPyArrow};
use pyo3::{exceptions::PyTypeError, prelude::*, types::PyBytes};
use ripple_engine::{
    datafusion::error::Result,
    internal::folds::{Fold, Running, Segment, Start, UserFailure, put_bytes, stored_type, take_bytes},
};

use crate::callback;

/// The fold for which `start`, given the columns' names, returns a `_fold.Folding`.
pub fn new(start: Py<PyAny>, data_type: &DataType, is_stored: bool) -> PyResult<Fold> {
    let data_type = stored_type(data_type).map_err(|why| PyTypeError::new_err(format!("the fold's dtype {why}")))?;
    let start = Arc::new(start);
    Ok(Fold::in_batches(data_type.clone(), is_stored, move |names| {
        Box::new(PythonFold { start: start.clone(), names, data_type: data_type.clone(), folding: None })
    }))
}

/// A fold over one sequence of batches.
struct PythonFold {
    start: Arc<Py<PyAny>>,
    names: Arc<[String]>,
    data_type: DataType,
    /// The Python object that carries the state from batch to batch. It is made for the first batch.
    folding: Option<Py<PyAny>>,
}

/// How a segment starts, as Python is told: whether it continues the last one, and the saved state if it has one.
type Beginning<'a> = (bool, Option<&'a [u8]>);

impl PythonFold {
    /// Folds one batch. Returns its outputs, and the last state of each segment that is to be saved.
    fn call(
        &mut self,
        py: Python<'_>,
        args: &[ArrayRef],
        segments: &[(Beginning<'_>, usize, bool)],
    ) -> PyResult<(ArrayRef, Vec<Vec<u8>>)> {
        let folding = match &self.folding {
            Some(folding) => folding,
            None => self.folding.insert(self.start.call1(py, (self.names.to_vec(),))?),
        };
        let columns = args.iter().map(|arg| arg.to_data().to_pyarrow(py)).collect::<PyResult<Vec<_>>>()?;
        let segments = segments.iter().map(|&((is_carried, saved), rows, saves)| {
            (is_carried, saved.map(|bytes| PyBytes::new(py, bytes)), rows, saves)
        });
        let folded = folding.bind(py).call_method1("fold", (columns, segments.collect::<Vec<_>>()))?;
        let (outputs, states): (PyArrowType<ArrayData>, Vec<Bound<'_, PyBytes>>) = folded.extract()?;
        Ok((make_array(outputs.0), states.iter().map(|state| state.as_bytes().to_vec()).collect()))
    }
}

impl Running for PythonFold {
    fn run(&mut self, args: &[ArrayRef], segments: &mut [Segment<'_>]) -> Result<ArrayRef> {
        let mut described = Vec::new();
        for segment in segments.iter_mut() {
            let beginning = match &mut segment.start {
                Start::Empty => (false, None),
                Start::Carried => (true, None),
                Start::Saved(bytes) => (false, Some(take_bytes(bytes)?)),
            };
            described.push((beginning, segment.rows, segment.saved.is_some()));
        }
        let (outputs, states) = callback::call(|py| self.call(py, args, &described))
            .map_err(|cause| UserFailure { message: cause.to_string(), cause: Some(cause.into()) })?;
        for (out, state) in segments.iter_mut().filter_map(|segment| segment.saved.as_mut()).zip(states) {
            put_bytes(out, &state);
        }
        Ok(cast(&outputs, &self.data_type)?)
    }
}
