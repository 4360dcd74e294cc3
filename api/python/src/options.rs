//! The values and options of calls, as the module `_options` passes them. All times are in microseconds.

use arrow::datatypes::DataType;
use arrow_pyarrow::PyArrowType;
use chrono::{DateTime, Utc};
use pyo3::prelude::*;
use ripple_engine::{AsOf, Begin, Key, Param, Purpose};

use crate::error::build_error;

/// The microseconds in a length of time such as `30d`.
#[pyfunction]
pub fn parse_span(py: Python<'_>, text: &str) -> PyResult<u64> {
    let refuse = || format!("`{text}` is not a length of time; give a timedelta, or text such as \"30d\"");
    let micros = humantime::parse_duration(text).ok().and_then(|span| span.as_micros().try_into().ok());
    micros.ok_or_else(|| build_error(py, refuse()))
}

/// The bytes in a size such as `512MiB`.
#[pyfunction]
pub fn parse_size(py: Python<'_>, text: &str) -> PyResult<u64> {
    let refuse = |_| format!("`{text}` is not a size; give a number of bytes, or text such as \"512MiB\"");
    text.parse().map(|size: bytesize::ByteSize| size.as_u64()).map_err(|why| build_error(py, refuse(why)))
}

/// The time that is `micros` after 1970. Every `datetime` of Python is in range.
pub fn time(micros: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(micros).unwrap_or_default()
}

/// A point in a Pond's history: whether it is a version, and then that version or a time.
pub type Point = (bool, i64);

/// `point` in the engine's type.
pub fn as_of((is_version, number): Point) -> AsOf {
    if is_version { AsOf::Version(number.unsigned_abs()) } else { AsOf::Time(time(number)) }
}

/// The value of a query's parameter.
#[derive(FromPyObject)]
pub enum Value {
    Text(String),
    Boolean(bool),
    Integer(i64),
    Float(f64),
    /// Any other value, as text and the type to cast it to.
    Cast(String, PyArrowType<DataType>),
}

impl From<Value> for Param {
    fn from(value: Value) -> Self {
        match value {
            Value::Text(text) => text.into(),
            Value::Boolean(value) => value.into(),
            Value::Integer(value) => value.into(),
            Value::Float(value) => value.into(),
            Value::Cast(text, data_type) => Self::cast(&text, &data_type.0),
        }
    }
}

impl From<Value> for Key {
    fn from(value: Value) -> Self {
        match value {
            Value::Text(text) | Value::Cast(text, _) => text.into(),
            Value::Boolean(value) => value.into(),
            Value::Integer(value) => value.into(),
            Value::Float(value) => value.into(),
        }
    }
}

/// The settings of a run.
#[derive(FromPyObject)]
pub struct RunSettings {
    pub ivm: bool,
    pub require_incremental: bool,
    pub now: Option<i64>,
    pub purpose: String,
}

impl RunSettings {
    fn purpose(&self) -> Purpose {
        match self.purpose.as_str() {
            "explain" => Purpose::Explain,
            "verify" => Purpose::Verify,
            _ => Purpose::Write,
        }
    }

    pub fn apply(&self, begin: Begin) -> Begin {
        let begin = begin.ivm(self.ivm).require_incremental(self.require_incremental).purpose(self.purpose());
        self.now.map(time).into_iter().fold(begin, Begin::now)
    }
}

/// The options of a write. `None` leaves an option as the table has it.
#[derive(FromPyObject)]
pub struct TableOptions {
    pub pk: Option<Vec<String>>,
    pub retain_n: Option<u64>,
    pub retain_t: Option<u64>,
    pub clear_retain_n: bool,
    pub clear_retain_t: bool,
    pub cluster_by: Option<Vec<String>>,
    pub interleave: Option<bool>,
    pub cluster_bits: Option<u32>,
    pub replace_schema: bool,
}

/// Applies the named groups of [`TableOptions`] to a write. It is a macro because direct writes and the builder's
/// terminals have the same methods but share no trait.
macro_rules! with_options {
    ($write:expr, $options:expr; $($group:ident),+) => {{
        let write = $write.replace_schema($options.replace_schema);
        $(let write = with_options!(@$group write, $options);)+
        write
    }};
    (@pk $write:ident, $options:expr) => {
        $options.pk.iter().fold($write, |write, pk| write.pk(pk))
    };
    (@retention $write:ident, $options:expr) => {{
        let write = if $options.clear_retain_n { $write.clear_retain_n() } else { $write };
        let write = if $options.clear_retain_t { write.clear_retain_t() } else { write };
        let write = $options.retain_n.iter().fold(write, |write, runs| write.retain_n(*runs));
        $options.retain_t.iter().fold(write, |write, time| write.retain_t(std::time::Duration::from_micros(*time)))
    }};
    (@clustering $write:ident, $options:expr) => {{
        let write = $options.cluster_by.iter().fold($write, |write, columns| write.cluster_by(columns));
        let write = $options.interleave.iter().fold(write, |write, interleave| write.interleave(*interleave));
        $options.cluster_bits.iter().fold(write, |write, bits| write.cluster_bits(*bits))
    }};
}
pub(crate) use with_options;
