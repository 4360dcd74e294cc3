//! Carries errors from the engine to Python, and Python's exceptions through the engine.

use std::fmt;

use pyo3::prelude::*;
use ripple_engine::{Error, ErrorKind};

const ERRORS: &str = "ripple_engine.errors";

/// An exception of the user's code, on its way through the engine.
#[derive(Debug)]
pub struct Raised {
    exception: PyErr,
    text: String,
    /// Whether it came from a fold or function. The engine's error then adds which one, and on which row.
    is_from_callback: bool,
}

impl Raised {
    /// The exception of a fold or function, described in one line.
    pub fn in_callback(py: Python<'_>, exception: PyErr) -> Self {
        Self { text: describe(py, "one_line", &exception), exception, is_from_callback: true }
    }
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Raised {}

/// Describes `exception` with the function `how` of the module `errors`.
fn describe(py: Python<'_>, how: &str, exception: &PyErr) -> String {
    let value = exception.clone_ref(py).into_value(py);
    let text = py.import(ERRORS).and_then(|errors| errors.call_method1(how, (value,))?.extract());
    text.unwrap_or_else(|_| exception.to_string())
}

/// Wraps the exception of a Ripple, a Puddle or a stream of rows. [`to_python`] gives the same exception back.
pub fn from_python(py: Python<'_>, exception: PyErr) -> Error {
    let name = py.import(ERRORS).and_then(|errors| errors.call_method1("kind_of", (exception.value(py),))?.extract());
    let kind = name.ok().and_then(|name: String| serde_json::from_value(name.into()).ok());
    let raised = Raised { text: describe(py, "with_traceback", &exception), exception, is_from_callback: false };
    Error::wrap(kind.unwrap_or(ErrorKind::Build), raised)
}

/// The exception to raise for `error`.
pub fn to_python(py: Python<'_>, error: &Error) -> PyErr {
    match raised_in(error) {
        Some(Raised { exception, is_from_callback: false, .. }) => exception.clone_ref(py),
        _ => engine_exception(py, error),
    }
}

/// The `RippleError` that has the kind and message of `error`. Any exception of the user's is its cause.
pub fn engine_exception(py: Python<'_>, error: &Error) -> PyErr {
    let message = ripple_api::internal::hide_credentials(&error.to_string());
    let details = (error.kind().to_string(), message, serde_json::json!(error.failed_checks()).to_string());
    let made = py.import(ERRORS).and_then(|errors| errors.call_method1("from_engine", details));
    let exception = made.map_or_else(|failure| failure, PyErr::from_value);
    if let Some(raised) = raised_in(error) {
        exception.set_cause(py, Some(raised.exception.clone_ref(py)));
    }
    exception
}

fn raised_in(error: &Error) -> Option<&Raised> {
    error.get_ref()?.downcast_ref()
}

/// A `BuildError`.
pub fn build_error(py: Python<'_>, message: impl Into<String>) -> PyErr {
    to_python(py, &Error::new(ErrorKind::Build, message))
}
