//! One run of a Pond, and the descriptions of tables.

use std::{collections::HashMap, path::PathBuf};

use arrow_pyarrow::ToPyArrow;
use pyo3::{prelude::*, types::PyDict};
use ripple_api::delta::DeltaSource;
use ripple_engine::{
    AsOf, Pond, TableInfo,
    internal::{duckdb_type_name, loads::load_state, own_tables, run_stamp},
};

use crate::{
    builder::Builder,
    check::Check,
    options::{self, Point, TableOptions, with_options},
    postgres::{self, Followed},
    process::ProcessLocal,
    rows::{self, Delta, Stream},
    wait::wait,
};

/// A run, as one of its Ripples sees it.
#[pyclass(frozen)]
pub struct Run(ProcessLocal<Pond>);

impl From<Pond> for Run {
    fn from(pond: Pond) -> Self {
        Self(ProcessLocal::new(pond))
    }
}

impl Run {
    /// Calls `work` without the GIL. Even a quick call takes the run's locks, and their holder may need the GIL.
    fn detached<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Pond) -> ripple_engine::Result<T> + Send,
    ) -> PyResult<T> {
        let pond = self.0.get(py)?;
        wait(py, async move { work(pond) })
    }
}

#[pymethods]
impl Run {
    fn name(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.0.get(py)?.name().to_owned())
    }

    /// When the run began, or `None` if it has ended.
    fn stamp(&self, py: Python<'_>) -> PyResult<Option<i64>> {
        self.detached(py, |pond| Ok(run_stamp(pond)))
    }

    fn ripple(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        Ok(self.0.get(py)?.ripple(name).into())
    }

    fn trickle(&self, py: Python<'_>, reference: &str) -> PyResult<Builder> {
        Ok(self.0.get(py)?.trickle(reference).into())
    }

    fn query(&self, py: Python<'_>, sql: &str) -> PyResult<Builder> {
        Ok(self.0.get(py)?.query(sql).into())
    }

    fn write(&self, kind: &str, table: &str, reader: &Bound<'_, PyAny>, options: TableOptions) -> PyResult<bool> {
        let pond = self.0.get(reader.py())?;
        let rows = rows::from_reader(reader)?;
        let write = match kind {
            "merge" => pond.merge_table(table, rows),
            "append" => pond.append_table(table, rows),
            "upsert" => pond.upsert(table, rows),
            "delete" => pond.delete(table, rows),
            "zset" => pond.apply_zset(table, rows),
            _ => pond.write_table(table, rows),
        };
        wait(reader.py(), with_options!(write, options; pk, retention, clustering))
    }

    fn load_delta(&self, py: Python<'_>, table: &str, location: PathBuf, options: TableOptions) -> PyResult<bool> {
        let source = DeltaSource::new(location).pk(options.pk.clone().unwrap_or_default());
        let source = source.replace_schema(options.replace_schema);
        wait(py, source.load_with(self.0.get(py)?, table, |write| with_options!(write, options; retention, clustering)))
    }

    fn read_table(&self, py: Python<'_>, reference: &str, as_of: Option<Point>) -> PyResult<Stream> {
        let read = self.0.get(py)?.read_table(reference);
        let read = match as_of.map(options::as_of) {
            Some(AsOf::Version(version)) => read.as_of_version(version),
            Some(AsOf::Time(time)) => read.as_of(time),
            None => read,
        };
        wait(py, read).map(Stream::from)
    }

    fn read_delta(&self, py: Python<'_>, reference: &str, reader: Option<&str>) -> PyResult<Delta> {
        let read = reader.into_iter().fold(self.0.get(py)?.read_delta(reference), |read, name| read.reader(name));
        Ok(Delta(ProcessLocal::new(wait(py, read)?)))
    }

    fn read_postgres(
        &self,
        py: Python<'_>,
        followed: Vec<Followed>,
        settings: HashMap<String, String>,
        options: TableOptions,
    ) -> PyResult<()> {
        wait(py, postgres::database(settings).read(self.0.get(py)?, postgres::tables(followed, options)))
    }

    fn release_postgres(&self, py: Python<'_>, settings: HashMap<String, String>) -> PyResult<Option<String>> {
        wait(py, postgres::database(settings).release_unused(self.0.get(py)?))
    }

    fn table_info<'py>(&self, py: Python<'py>, reference: &str) -> PyResult<Option<Bound<'py, PyDict>>> {
        wait(py, self.0.get(py)?.table_info(reference))?.map(|table| table_fields(py, &table)).transpose()
    }

    fn tables<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        wait(py, own_tables(self.0.get(py)?))?.iter().map(|table| table_fields(py, table)).collect()
    }

    fn has_whole_state(&self, py: Python<'_>, table: &str) -> PyResult<bool> {
        self.detached(py, |pond| Ok(load_state(pond, table).has_whole_state))
    }

    fn sources_changed(&self, py: Python<'_>) -> PyResult<bool> {
        wait(py, self.0.get(py)?.sources_changed())
    }

    fn skip(&self, py: Python<'_>) -> PyResult<()> {
        self.detached(py, |pond| {
            pond.skip();
            Ok(())
        })
    }

    fn note(&self, py: Python<'_>, key: &str) -> PyResult<Option<String>> {
        self.detached(py, |pond| Ok(pond.note(key)))
    }

    fn set_note(&self, py: Python<'_>, key: &str, value: &str) -> PyResult<()> {
        self.detached(py, |pond| pond.set_note(key, value))
    }

    fn drop_table(&self, py: Python<'_>, table: &str) -> PyResult<bool> {
        wait(py, self.0.get(py)?.drop_table(table))
    }

    fn check(&self, py: Python<'_>, check: &Check) -> PyResult<()> {
        self.detached(py, |pond| pond.check(check.0.clone()))
    }

    fn drop_check(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        self.detached(py, |pond| pond.drop_check(name))
    }

    fn describe(
        &self,
        py: Python<'_>,
        table: &str,
        text: Option<&str>,
        columns: Vec<(String, String)>,
    ) -> PyResult<()> {
        wait(py, self.0.get(py)?.describe(table, text, columns))
    }

    /// Commits, and returns the report as JSON.
    fn commit(&self, py: Python<'_>) -> PyResult<String> {
        Ok(serde_json::json!(wait(py, self.0.get(py)?.clone().commit())?).to_string())
    }

    /// Ends the run without a commit. In the child of a `fork` it does nothing, since the run is the parent's.
    fn abort(&self, py: Python<'_>) {
        if let Ok(pond) = self.0.get(py) {
            py.detach(|| pond.abort());
        }
    }
}

/// The fields of Python's `TableInfo`. Times are in microseconds.
pub fn table_fields<'py>(py: Python<'py>, table: &TableInfo) -> PyResult<Bound<'py, PyDict>> {
    let columns = table.schema.fields().iter().map(|field| (field.name(), duckdb_type_name(field.data_type())));
    let fields = PyDict::new(py);
    fields.set_item("pond", &table.pond)?;
    fields.set_item("name", &table.name)?;
    fields.set_item("mode", table.mode.to_string())?;
    fields.set_item("pk", &table.pk)?;
    fields.set_item("columns", columns.collect::<Vec<_>>())?;
    fields.set_item("schema", table.schema.to_pyarrow(py)?)?;
    fields.set_item("rows", table.rows)?;
    fields.set_item("bytes", table.bytes)?;
    fields.set_item("index_bytes", table.index_bytes)?;
    fields.set_item("changed_at", table.changed_at.timestamp_micros())?;
    fields.set_item("history_from", table.history_from.timestamp_micros())?;
    fields.set_item("retain_n", table.retain_n)?;
    fields.set_item("retain_t", table.retain_t.map(|time| time.as_micros()))?;
    fields.set_item("cluster_by", &table.cluster_by)?;
    fields.set_item("ripple", &table.ripple)?;
    fields.set_item("retired", table.retired)?;
    fields.set_item("view", &table.view)?;
    fields.set_item("description", &table.description)?;
    fields.set_item("column_descriptions", &table.column_descriptions)?;
    Ok(fields)
}
