//! The description of a stored table.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use ripple_storage::{Snapshot, TableView, index::Index};

use crate::{
    Mode, Result,
    report::{mode_of, time_of},
};

/// A table's description.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableInfo {
    /// The Pond that owns the table.
    pub pond: String,
    /// The table's name within its Pond.
    pub name: String,
    /// How it takes changes.
    pub mode: Mode,
    /// Its pk columns, if it has any.
    pub pk: Vec<String>,
    /// Its columns.
    pub schema: SchemaRef,
    /// The number of its current rows.
    pub rows: u64,
    /// The number of its Parquet files.
    pub files: u64,
    /// The total size of those files.
    pub bytes: u64,
    /// The size in bytes of its key index and its operator state.
    pub index_bytes: u64,
    /// The start time of the last run that changed it.
    pub changed_at: DateTime<Utc>,
    /// The earliest time that it can be read at.
    pub history_from: DateTime<Utc>,
    /// The number of runs whose changes it keeps, if that is limited.
    pub retain_n: Option<u64>,
    /// How long it keeps its changes, if that is limited.
    pub retain_t: Option<Duration>,
    /// Its `cluster_by` columns.
    pub cluster_by: Vec<String>,
    /// The Ripple that writes it, if one does or did.
    pub ripple: Option<String>,
    /// Whether that Ripple was removed or renamed, so that nothing updates the table and no run may read it.
    pub retired: bool,
}

impl TableInfo {
    /// Describes the table `view` of `pond`.
    pub(crate) fn of(pond: &Snapshot, view: &TableView) -> Self {
        let table = view.table();
        let state = pond.manifest().outputs.get(view.name()).into_iter().flat_map(|output| output.indexes.values());
        let owner = pond.manifest().owners.get(view.name()).cloned().unwrap_or_default();
        Self {
            pond: view.folder().pond().to_owned(),
            name: view.name().to_owned(),
            mode: mode_of(table.mode),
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

    /// Describes the table `name` of `pond`, if it exists.
    pub(crate) fn find(pond: &Snapshot, name: &str) -> Result<Option<Self>> {
        Ok(pond.table(name)?.map(|view| Self::of(pond, &view)))
    }
}
