//! Scalar functions that are written in Python.

use arrow::{
    array::{ArrayData, ArrayRef, make_array},
    datatypes::DataType,
};
use arrow_pyarrow::{FromPyArrow, PyArrowType, ToPyArrow};
use pyo3::prelude::*;

use crate::{
    callback,
    error::{build_error, to_python},
};

/// A function that the engine can call.
#[pyclass(frozen)]
pub struct Function(pub ripple_engine::Function);

#[pymethods]
impl Function {
    /// `code` takes a list of arrays, and returns an array of the type `returns`.
    #[new]
    fn new(
        py: Python<'_>,
        name: &str,
        args: Vec<PyArrowType<DataType>>,
        returns: PyArrowType<DataType>,
        version: &str,
        code: Py<PyAny>,
    ) -> PyResult<Self> {
        let call = move |args: &[ArrayRef]| {
            callback::call(|py| {
                let args = args.iter().map(|arg| arg.to_data().to_pyarrow(py)).collect::<PyResult<Vec<_>>>()?;
                ArrayData::from_pyarrow_bound(&code.bind(py).call1((args,))?).map(make_array)
            })
        };
        let function = ripple_engine::Function::new(name, args.into_iter().map(|arg| arg.0), returns.0, call);
        Ok(Self(function.map_err(|error| to_python(py, &error))?.version(version)))
    }
}

/// The Arrow type for a DuckDB name such as `DECIMAL(10,2)`.
#[pyfunction]
pub fn parse_type(py: Python<'_>, name: &str) -> PyResult<PyArrowType<DataType>> {
    ripple_api::internal::parse_type(name).map(PyArrowType).map_err(|why| build_error(py, why))
}
