//! Writes one commit to a published table's log.
//!
//! The kernel's transactions cannot replace a table's columns or tag its files, so the actions are written here.

use std::{collections::BTreeMap, io::ErrorKind as IoErrorKind, time::Duration};

use delta_kernel::table_features::TableFeature;
use ripple_engine::{Error, ErrorKind, Result};
use ripple_storage::{Env, manifest::Position};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{columns::Columns, edit::Edit, owner::Owner};
use crate::delta::{
    log::{Commit, commit_path},
    place::Place,
    reader::Reader,
};

/// The member of a commit's `commitInfo` that holds its [`Record`].
const RECORD_KEY: &str = "ripple";
/// For how long checkpoints list a removed file.
const TOMBSTONE_PROPERTY: &str = "delta.deletedFileRetentionDuration";

/// What Ripple notes in each of its commits. So publishing needs no state in the Catchment, and catches up after a kill.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The version of the Ripple table that the Delta table now equals.
    pub position: Position,
    /// The oldest version of the Delta table that may be kept. Those before it may hold rows that have been erased.
    pub history_from: u64,
}

impl Record {
    /// The record for the commit `version` of a table at `position`. `last` is Ripple's record before it.
    pub fn new(position: Position, last: Option<Self>, version: u64) -> Self {
        let has_new_erasure = position.erased > last.and_then(|last| last.position.erased);
        Self {
            position,
            history_from: if has_new_erasure { version } else { last.map_or(0, |last| last.history_from) },
        }
    }

    /// The record of Ripple's last commit up to `version`, and whether another tool has changed any row since.
    pub fn find(place: &Place, version: u64) -> Result<Option<(Self, bool)>> {
        let mut is_edited = false;
        for version in (0..=version).rev() {
            let Some(commit) = Commit::read(place, version)? else { break };
            if let Some(record) = commit.info.get(RECORD_KEY) {
                return Ok(Self::deserialize(record).ok().map(|record| (record, is_edited)));
            }
            is_edited |= commit.changes_rows();
        }
        Ok(None)
    }
}

/// What all commits of one publication share.
pub struct Committer<'a> {
    pub place: &'a Place,
    pub env: &'a Env,
    pub columns: &'a Columns,
    pub record: Record,
}

impl Committer<'_> {
    /// The actions that give the table its columns and its `owner`, where `existing` does not have them yet.
    pub fn definition(&self, existing: Option<&Reader>, owner: &Owner, grace: Duration) -> Vec<Value> {
        let table = existing.map(|reader| reader.snapshot().table_configuration());
        let mut actions = Vec::new();
        let has_local_times =
            table.is_some_and(|table| table.is_feature_supported(&TableFeature::TimestampWithoutTimezone));
        if self.columns.has_local_times && !has_local_times {
            let features = table.and_then(|table| table.protocol().reader_features()).into_iter().flatten();
            let read: Vec<_> = features.map(ToString::to_string).chain(["timestampNtz".to_owned()]).collect();
            let written = [read.clone(), vec!["appendOnly".to_owned(), "invariants".to_owned()]].concat();
            actions.push(json!({ "protocol": {
                "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": read, "writerFeatures": written,
            }}));
        } else if table.is_none() {
            actions.push(json!({ "protocol": { "minReaderVersion": 1, "minWriterVersion": 2 } }));
        }

        let old = table.map(|table| table.metadata());
        let has_same_columns = existing.is_some_and(|reader| reader.schema == *self.columns.schema());
        if has_same_columns && old.and_then(|old| Owner::stored(old.configuration())).as_ref() == Some(owner) {
            return actions;
        }
        let hours = grace.as_secs().div_ceil(3600).max(1);
        let mut properties = BTreeMap::from([(TOMBSTONE_PROPERTY.to_owned(), format!("interval {hours} hours"))]);
        properties.extend(old.into_iter().flat_map(|old| old.configuration().clone()).chain(owner.properties()));
        actions.push(json!({ "metaData": {
            "id": old.map_or_else(|| self.new_id(), |old| old.id().to_owned()),
            "name": old.and_then(|old| old.name()),
            "description": old.and_then(|old| old.description()),
            "format": { "provider": "parquet", "options": {} },
            "schemaString": json!(self.columns.delta).to_string(),
            "partitionColumns": [],
            "createdTime": old.and_then(|old| old.created_time()).unwrap_or_else(|| self.now_ms()),
            "configuration": properties,
        }}));
        actions
    }

    /// Commits `definition` and `edit` as `version`. It is a `Conflict` error if that version exists.
    pub fn commit(&self, version: u64, definition: Vec<Value>, edit: &Edit, changes_rows: bool) -> Result<()> {
        let now = self.now_ms();
        let info = json!({ "commitInfo": {
            "timestamp": now,
            "operation": if changes_rows { "MERGE" } else { "OPTIMIZE" },
            "operationParameters": {},
            "engineInfo": concat!("ripple/", env!("CARGO_PKG_VERSION")),
            RECORD_KEY: self.record,
        }});
        // A removal has no statistics and no tags, because those hold values that may have been erased.
        let removed = edit.removed.iter().map(|old| {
            json!({ "remove": {
                "path": old.file.path, "deletionTimestamp": now, "dataChange": changes_rows,
                "extendedFileMetadata": true, "partitionValues": {}, "size": old.bytes(),
            }})
        });
        let added = edit.added.iter().map(|new| {
            json!({ "add": {
                "path": new.file.path, "partitionValues": {}, "size": new.bytes(), "modificationTime": now,
                "dataChange": changes_rows, "stats": new.file.stats, "tags": new.tags(&self.columns.key_id),
            }})
        });
        let actions = [info].into_iter().chain(definition).chain(removed).chain(added);
        let lines: String = actions.map(|action| action.to_string() + "\n").collect();
        self.place.store.create_new(&commit_path(version), lines.as_bytes()).map_err(|error| match error.kind() {
            IoErrorKind::AlreadyExists => {
                let message = format!("another writer has committed to the Delta table {}; run again", self.place);
                Error::new(ErrorKind::Conflict, message)
            }
            _ => self.place.write_error(&error),
        })
    }

    fn now_ms(&self) -> i64 {
        self.env.clock().now() / 1000
    }

    fn new_id(&self) -> String {
        let random = u128::from(self.env.clock().random()) << 64 | u128::from(self.env.clock().random());
        uuid::Builder::from_random_bytes(random.to_le_bytes()).into_uuid().to_string()
    }
}
