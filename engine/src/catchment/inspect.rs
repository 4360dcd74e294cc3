//! What a Catchment holds, from its manifests alone.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use ripple_storage::{Snapshot, TableView, index::Index};

use super::Catchment;
use crate::{Error, Mode, Report, Result, job, report::time_of, source::split_reference};

/// A table's description.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableInfo {
    /// The Pond that owns it.
    pub pond: String,
    /// Its name there.
    pub name: String,
    /// How it takes changes.
    pub mode: Mode,
    /// Its pk columns, if it has any.
    pub pk: Vec<String>,
    /// Its columns.
    pub schema: SchemaRef,
    /// Its current rows.
    pub rows: u64,
    /// The number of its Parquet files.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The size of its key index and of its operators' state.
    pub index_bytes: u64,
    /// The stamp of its latest change.
    pub changed_at: DateTime<Utc>,
    /// The earliest time that it can be read at.
    pub history_from: DateTime<Utc>,
    /// Its `retain_n`.
    pub retain_n: Option<u64>,
    /// Its `retain_t`.
    pub retain_t: Option<Duration>,
    /// Its `cluster_by` columns.
    pub cluster_by: Vec<String>,
    /// The Ripple that writes it, if one does or did.
    pub ripple: Option<String>,
    /// Whether that Ripple was removed or renamed, so that nothing updates the table and no run may read it.
    pub retired: bool,
}

impl TableInfo {
    pub(crate) fn of(pond: &Snapshot, view: &TableView) -> Self {
        let table = view.table();
        let state = pond.manifest().outputs.get(view.name()).into_iter().flat_map(|output| output.indexes.values());
        let owner = pond.manifest().owners.get(view.name()).cloned().unwrap_or_default();
        Self {
            pond: view.folder().pond().to_owned(),
            name: view.name().to_owned(),
            mode: Mode::of(table.mode),
            pk: table.pk.clone(),
            schema: view.schema().clone(),
            rows: table.rows,
            files: table.files().count() as u64,
            bytes: table.files().map(|file| file.bytes).sum(),
            index_bytes: table.key_index.iter().chain(state).map(Index::bytes).sum(),
            changed_at: time_of(table.changed()),
            history_from: time_of(table.horizon),
            retain_n: table.retention.runs,
            retain_t: table.retention.micros.map(|micros| Duration::from_micros(micros.unsigned_abs())),
            cluster_by: table.clustering.columns.clone(),
            ripple: owner.ripple,
            retired: owner.retired,
        }
    }

    pub(crate) fn find(pond: &Snapshot, name: &str) -> Result<Option<Self>> {
        Ok(pond.table(name)?.map(|view| Self::of(pond, &view)))
    }
}

impl Catchment {
    /// The names of the Ponds that have tables, in order.
    ///
    /// # Errors
    /// If the store fails, or a manifest is damaged.
    pub async fn ponds(&self) -> Result<Vec<String>> {
        let store = self.shared.store.clone();
        // A run that never committed leaves a folder, but no Pond.
        let has_tables =
            |store: &_, pond: String| Ok((!Snapshot::latest(store, &pond)?.table_names()?.is_empty()).then_some(pond));
        job::run(move || {
            Snapshot::ponds(&store)?.into_iter().filter_map(|pond| has_tables(&store, pond).transpose()).collect()
        })
        .await
    }

    /// The tables of `pond`, in order of name. A Pond that does not exist has none.
    ///
    /// # Errors
    /// If the store fails, or a manifest is damaged.
    pub async fn tables(&self, pond: &str) -> Result<Vec<TableInfo>> {
        self.with_pond(pond, |pond| pond.tables()?.map(|view| Ok(TableInfo::of(pond, &view?))).collect()).await
    }

    /// The table called `pond.table`, if there is one.
    ///
    /// # Errors
    /// If `reference` names no Pond, the store fails, or a manifest is damaged.
    pub async fn table_info(&self, reference: &str) -> Result<Option<TableInfo>> {
        let (Some(pond), table) = split_reference(reference) else {
            return Err(Error::build(format!(
                "`{reference}` does not say which Pond it is in; write `pond.{reference}`"
            )));
        };
        let table = table.to_owned();
        self.with_pond(pond, move |pond| TableInfo::find(pond, &table)).await
    }

    /// The reports of the runs of `pond`, oldest first: the last 100, and any others within the grace period.
    ///
    /// # Errors
    /// If the store fails, or a manifest is damaged.
    pub async fn history(&self, pond: &str) -> Result<Vec<Report>> {
        // A compaction commits a version but is no run, and has no report.
        let reports = |pond: &Snapshot| {
            Ok(pond.history()?.into_iter().filter_map(|run| serde_json::from_value(run.report).ok()).collect())
        };
        self.with_pond(pond, reports).await
    }

    pub(super) async fn with_pond<T: Send + 'static>(
        &self,
        pond: &str,
        read: impl FnOnce(&Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.shared.store.clone();
        let pond = pond.to_owned();
        job::run(move || read(&Snapshot::latest(&store, &pond)?)).await
    }
}
