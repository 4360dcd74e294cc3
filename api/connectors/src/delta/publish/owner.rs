//! Decides whether a table may be published at a place. Ripple writes only to a Delta table that it created for it.

use std::{collections::HashMap, path::Path};

use delta_kernel::{SnapshotRef, table_features::TableFeature};
use ripple_engine::{
    Catchment, Error, ErrorKind, Result, Wait,
    internal::{mirror::catchment_settings, same},
};
use ripple_storage::{TableView, store::Listed};

use super::writer::version_of_file;
use crate::delta::{
    log::{LOG_FOLDER, split_version},
    place::{PROBE, Place},
};

const CATCHMENT_PROPERTY: &str = "ripple.catchment";
const TABLE_PROPERTY: &str = "ripple.table";
const CREATED_PROPERTY: &str = "ripple.tableCreated";

/// The table that a Delta table is published from. It is stored in the Delta table's properties.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    /// The folder or URL of its Catchment.
    catchment: String,
    /// Its `pond.table` name.
    table: String,
    /// When it was created. This identifies it after its Catchment has moved.
    created: String,
}

impl Owner {
    /// The owner that the table `name` of `catchment` would be. `table` is `None` if it has not been built.
    pub fn new(catchment: &Catchment, name: &str, table: Option<&TableView>) -> Self {
        let root = catchment_settings(catchment).root;
        let catchment = match Path::new(&root).canonicalize() {
            Ok(folder) => folder.to_string_lossy().into_owned(),
            Err(_) => root.trim_end_matches('/').to_owned(),
        };
        let created = table.map(|table| table.table().created.to_string()).unwrap_or_default();
        Self { catchment, table: table.map_or_else(|| name.to_owned(), TableView::full_name), created }
    }

    /// The owner that a Delta table's `properties` name, if Ripple created it.
    pub fn stored(properties: &HashMap<String, String>) -> Option<Self> {
        let get = |name: &str| properties.get(name).cloned();
        Some(Self { catchment: get(CATCHMENT_PROPERTY)?, table: get(TABLE_PROPERTY)?, created: get(CREATED_PROPERTY)? })
    }

    pub fn properties(&self) -> [(String, String); 3] {
        [(CATCHMENT_PROPERTY, &self.catchment), (TABLE_PROPERTY, &self.table), (CREATED_PROPERTY, &self.created)]
            .map(|(name, value)| (name.to_owned(), value.clone()))
    }

    /// Refuses a Delta table that is not this owner's, or that Ripple can no longer write correctly.
    pub fn check_table(&self, catchment: &Catchment, place: &Place, snapshot: &SnapshotRef) -> Result<()> {
        let Some(stored) = Self::stored(snapshot.metadata_configuration()) else {
            return Err(refuse(place, "it is a Delta table that Ripple did not create"));
        };
        if !self.succeeds(catchment, &stored)? {
            return Err(refuse(place, &format!("it is published from `{}` in {}", stored.table, stored.catchment)));
        }
        unsupported_setting(snapshot).map_or(Ok(()), |setting| {
            Err(refuse(place, &format!("another tool has given it {setting}, which Ripple does not write")))
        })
    }

    /// Whether it may take over from `stored`. A second Catchment may not, so that a trial cannot replace production's rows.
    fn succeeds(&self, catchment: &Catchment, stored: &Self) -> Result<bool> {
        let has_same_name = same(&self.table, &stored.table);
        if self.catchment != stored.catchment {
            let old_root = Path::new(&stored.catchment);
            let has_moved = old_root.is_absolute() && !old_root.exists();
            return Ok(has_same_name && self.created == stored.created && has_moved);
        }
        // A table that was renamed, dropped or retired no longer publishes.
        Ok(has_same_name || catchment.table_info(&stored.table).wait()?.is_none_or(|table| table.retired))
    }
}

/// Refuses a folder without a Delta table, unless it holds only what an interrupted first publication leaves.
pub fn check_folder(place: &Place) -> Result<()> {
    let list = |folder: &str| place.store.list(folder).map_err(|error| place.read_error(&error));
    let location = place.store.locate("");
    // Some tools mark a folder in a bucket with an empty object of its name.
    let is_marker = |found: &Listed, folder: &str| {
        !found.is_folder && found.bytes == 0 && folder.trim_end_matches('/').rsplit('/').next() == Some(&found.name)
    };
    let is_ours = |found: &Listed| {
        found.name == LOG_FOLDER
            || found.name == PROBE
            || version_of_file(&found.name).is_some()
            || is_marker(found, &location)
    };
    let is_draft = |found: &Listed| split_version(&found.name).is_some_and(|(_, rest)| rest.ends_with(".tmp"));
    let in_root = list("")?.into_iter().find(|found| !is_ours(found));
    let in_log = list(LOG_FOLDER)?.into_iter().find(|found| !is_draft(found) && !is_marker(found, LOG_FOLDER));
    in_root
        .or(in_log)
        .map_or(Ok(()), |found| Err(refuse(place, &format!("it holds `{}`, which Ripple did not write", found.name))))
}

fn refuse(place: &Place, why: &str) -> Error {
    let advice = "choose an empty folder, or remove this one if nobody needs it";
    Error::new(ErrorKind::Build, format!("cannot publish to {place}: {why}; {advice}"))
}

/// A setting of the table that its writers must honour, and that Ripple does not.
fn unsupported_setting(snapshot: &SnapshotRef) -> Option<String> {
    use TableFeature::{AppendOnly, Invariants, TimestampWithoutTimezone, VacuumProtocolCheck};
    let table = snapshot.table_configuration();
    let is_harmless = |feature: &&TableFeature| {
        matches!(feature, AppendOnly | Invariants | TimestampWithoutTimezone | VacuumProtocolCheck)
    };
    match (table.protocol().writer_features(), table.protocol().min_writer_version()) {
        _ if !table.logical_partition_columns().is_empty() => Some("partitions".into()),
        _ if snapshot.table_properties().append_only == Some(true) => Some("`delta.appendOnly`".into()),
        (Some(features), _) => features.iter().find(|feature| !is_harmless(feature)).map(|name| format!("`{name}`")),
        (None, version) => (version > 2).then(|| format!("the features of writer version {version}")),
    }
}
