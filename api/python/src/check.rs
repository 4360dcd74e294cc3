//! Checks.

use pyo3::prelude::*;
use ripple_engine::{Param, Severity};

use crate::options::Value;

/// A query that must find no row.
#[pyclass(frozen)]
pub struct Check(pub ripple_engine::Check);

#[pymethods]
impl Check {
    #[staticmethod]
    fn query(name: &str, sql: &str) -> Self {
        Self(ripple_engine::Check::query(name, sql))
    }

    #[staticmethod]
    fn not_null(table: &str, column: &str) -> Self {
        Self(ripple_engine::Check::not_null(table, column))
    }

    #[staticmethod]
    fn unique(table: &str, columns: Vec<String>) -> Self {
        Self(ripple_engine::Check::unique(table, columns))
    }

    #[staticmethod]
    fn accepted_values(table: &str, column: &str, values: Vec<Option<Value>>) -> Self {
        Self(ripple_engine::Check::accepted_values(table, column, values.into_iter().map(Param::from)))
    }

    #[staticmethod]
    fn references(table: &str, column: &str, parent: &str, parent_column: &str) -> Self {
        Self(ripple_engine::Check::references(table, column, parent, parent_column))
    }

    fn only_warning(&self) -> Self {
        Self(self.0.clone().severity(Severity::Warn))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn sql(&self) -> &str {
        self.0.sql()
    }
}
