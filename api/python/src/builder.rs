//! The builder and its metrics.

use arrow::datatypes::DataType;
use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use ripple_engine::{On, ParseError};

use crate::{
    error::build_error,
    fold,
    options::{TableOptions, with_options},
    process::ProcessLocal,
    rows::Stream,
    wait::wait,
};

/// Defines the class of one kind of metric. `$is_stored` says whether a fold's state is kept between runs.
macro_rules! metric {
    ($(#[$doc:meta])* $name:ident, $is_stored:literal) => {
        $(#[$doc])*
        #[pyclass(frozen)]
        pub struct $name(ripple_engine::$name);

        #[pymethods]
        impl $name {
            #[staticmethod]
            fn parse(py: Python<'_>, text: &str) -> PyResult<Self> {
                text.parse().map(Self).map_err(|error: ParseError| build_error(py, error.to_string()))
            }

            #[staticmethod]
            fn fold(start: Py<PyAny>, data_type: PyArrowType<DataType>, version: u32) -> PyResult<Self> {
                Ok(Self(ripple_engine::$name::from(fold::new(start, &data_type.0, $is_stored)?).version(version)))
            }
        }
    };
}

metric!(
    /// A metric of `aggregate`.
    Agg,
    false
);
metric!(
    /// A metric of `accumulate`.
    Acc,
    true
);

/// A table described over other tables.
#[pyclass(frozen)]
pub struct Builder(ProcessLocal<ripple_engine::Builder>);

impl From<ripple_engine::Builder> for Builder {
    fn from(builder: ripple_engine::Builder) -> Self {
        Self(ProcessLocal::new(builder))
    }
}

impl Builder {
    fn copy(&self, py: Python<'_>) -> PyResult<ripple_engine::Builder> {
        self.0.get(py).cloned()
    }
}

#[pymethods]
impl Builder {
    fn p(&self, py: Python<'_>, p: f64) -> PyResult<Self> {
        Ok(self.copy(py)?.p(p).into())
    }

    fn alias(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        Ok(self.copy(py)?.alias(name).into())
    }

    fn join(&self, py: Python<'_>, other: &Self, on: Vec<(String, String)>, how: &str) -> PyResult<Self> {
        let refuse = |_| build_error(py, format!("`{how}` is not a join; use inner, left, right, full, semi or anti"));
        let how = serde_json::from_value(how.to_lowercase().into()).map_err(refuse)?;
        Ok(self.copy(py)?.join(other.copy(py)?, On::pairs(on), how).into())
    }

    fn filter(&self, py: Python<'_>, predicate: &str) -> PyResult<Self> {
        Ok(self.copy(py)?.filter(predicate).into())
    }

    fn mutate(&self, py: Python<'_>, columns: Vec<(String, String)>) -> PyResult<Self> {
        Ok(self.copy(py)?.mutate(columns).into())
    }

    fn select(&self, py: Python<'_>, projection: &str) -> PyResult<Self> {
        Ok(self.copy(py)?.select(projection).into())
    }

    fn aggregate(&self, py: Python<'_>, by: Vec<String>, metrics: Vec<(String, Py<Agg>)>) -> PyResult<Self> {
        let metrics = metrics.iter().map(|(name, metric)| (name, metric.get().0.clone()));
        Ok(self.copy(py)?.aggregate(by, metrics).into())
    }

    fn along(&self, py: Python<'_>, column: &str) -> PyResult<Self> {
        Ok(self.copy(py)?.along(column).into())
    }

    fn accumulate(&self, py: Python<'_>, by: Vec<String>, metrics: Vec<(String, Py<Acc>)>) -> PyResult<Self> {
        let metrics = metrics.iter().map(|(name, metric)| (name, metric.get().0.clone()));
        Ok(self.copy(py)?.accumulate(by, metrics).into())
    }

    fn sql(&self, py: Python<'_>, query: &str) -> PyResult<Self> {
        Ok(self.copy(py)?.sql(query).into())
    }

    fn schema(&self, py: Python<'_>) -> PyResult<Vec<(String, String)>> {
        Ok(wait(py, self.0.get(py)?.schema())?.columns())
    }

    fn to_ibis_schema(&self, py: Python<'_>) -> PyResult<Vec<(String, String)>> {
        wait(py, self.0.get(py)?.to_ibis_schema())
    }

    fn rows(&self, py: Python<'_>) -> PyResult<Stream> {
        wait(py, self.0.get(py)?.rows()).map(Stream::from)
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        wait(py, self.0.get(py)?.count())
    }

    fn was_changed(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.0.get(py)?.was_changed())
    }

    fn merge(&self, py: Python<'_>, table: &str, options: TableOptions, ivm: bool, key_filter: bool) -> PyResult<Self> {
        let merge = self.copy(py)?.merge(table).ivm(ivm).key_filter(key_filter);
        wait(py, with_options!(merge, options; pk, retention, clustering)).map(Self::from)
    }

    #[expect(clippy::too_many_arguments, reason = "they are the options of `append`")]
    fn append(
        &self,
        py: Python<'_>,
        table: &str,
        options: TableOptions,
        ivm: bool,
        key_filter: bool,
        fail_on_conflict: bool,
        log_drops: bool,
    ) -> PyResult<Self> {
        let append = self.copy(py)?.append(table).ivm(ivm).key_filter(key_filter);
        let append = append.fail_on_conflict(fail_on_conflict).log_drops(log_drops);
        wait(py, with_options!(append, options; pk, retention)).map(Self::from)
    }

    fn view(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        wait(py, self.copy(py)?.view(name)).map(Self::from)
    }

    fn overwrite(&self, py: Python<'_>, table: &str, options: TableOptions) -> PyResult<Self> {
        wait(py, with_options!(self.copy(py)?.overwrite(table), options; clustering)).map(Self::from)
    }
}
