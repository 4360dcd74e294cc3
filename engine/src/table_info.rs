//! The description of a stored table.

use std::{collections::BTreeMap, time::Duration};

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use ripple_storage::{
    Snapshot, TableView,
    index::Index,
    manifest::{Mode as StoredMode, Table, View},
};

use crate::{
    Mode, Result,
    report::{mode_of, time_of},
};

/// What a table or view is and holds. A view has no rows or files of its own, so its counts are 0.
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
    /// The size in bytes of its key index and its operator state. A shared index counts for the first table by name.
    pub index_bytes: u64,
    /// The start time of the last run that changed it.
    pub changed_at: DateTime<Utc>,
    /// The start time of the last run that erased rows from it, which does not count as a change.
    pub erased_at: Option<DateTime<Utc>>,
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
    /// The query of a view.
    pub view: Option<String>,
    /// What it holds, as given to [`Pond::describe`](crate::Pond::describe).
    pub description: Option<String>,
    /// What its columns mean, by name.
    pub column_descriptions: BTreeMap<String, String>,
}

impl TableInfo {
    /// Describes the table `view` of `pond`.
    pub(crate) fn of(pond: &Snapshot, view: &TableView) -> Self {
        let table = view.table();
        let outputs = &pond.manifest().outputs;
        let state = outputs.get(view.name()).into_iter().flat_map(|output| {
            let earlier = || outputs.iter().take_while(|(name, _)| *name != view.name()).map(|(_, other)| other);
            let is_counted =
                move |content: &String| earlier().any(|other| other.index_contents.values().any(|own| own == content));
            let own = output
                .indexes
                .iter()
                .filter(move |(name, _)| !output.index_contents.get(*name).is_some_and(is_counted));
            own.map(|(_, index)| index)
        });
        let owner = pond.manifest().owners.get(view.name()).cloned().unwrap_or_default();
        let description = pond.manifest().descriptions.get(view.name()).cloned().unwrap_or_default();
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
            erased_at: table.erased.map(time_of),
            history_from: time_of(table.horizon),
            retain_n: table.retention.runs,
            retain_t: table.retention.micros.map(|micros| Duration::from_micros(micros.unsigned_abs())),
            cluster_by: table.clustering.columns.clone(),
            ripple: owner.ripple,
            retired: owner.retired,
            view: None,
            description: description.text,
            column_descriptions: description.columns,
        }
    }

    /// Describes the view `name` of `pond`.
    pub(crate) fn of_view(pond: &Snapshot, name: &str, view: &View) -> Self {
        let no_rows = Table::empty(StoredMode::Plain, view.columns.clone(), view.changed);
        let table = Self::of(pond, &TableView::new(pond.folder().clone(), name, no_rows.into()));
        Self { mode: Mode::View, ripple: view.ripple.clone(), view: Some(view.sql.clone()), ..table }
    }

    /// Describes the tables and views of `pond`, in order of name.
    pub(crate) fn all(pond: &Snapshot) -> Result<Vec<Self>> {
        let views = pond.manifest().views.iter().map(|(name, view)| Ok(Self::of_view(pond, name, view)));
        let tables = pond.tables()?.map(|view| Ok(Self::of(pond, &view?)));
        let mut all = tables.chain(views).collect::<Result<Vec<_>>>()?;
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// Describes the table or view `name` of `pond`, if it exists.
    pub(crate) fn find(pond: &Snapshot, name: &str) -> Result<Option<Self>> {
        if let Some((name, view)) = pond.manifest().view(name) {
            return Ok(Some(Self::of_view(pond, name, view)));
        }
        Ok(pond.table(name)?.map(|view| Self::of(pond, &view)))
    }
}
