//! Decides what a run has to read of a Delta table, from how far the last run got. Every call blocks.

use std::{io::ErrorKind as IoErrorKind, sync::Arc};

use ripple_engine::{Reason, Result};
use ripple_storage::{Stamp, TableView};
use serde::{Deserialize, Serialize};

use super::change::{Fallback, changed_files};
use crate::delta::{
    log::{LOG_FOLDER, commit_path, latest_version},
    place::Place,
    reader::{Reader, WeightedFile},
};

/// One version of a Delta table. Two are equal only if they are the same commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeltaVersion {
    number: u64,
    /// The identity of the commit's file. It differs in a table that was replaced, or restored from a backup.
    file: u64,
}

impl DeltaVersion {
    /// The version's number in the Delta table's log.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The latest version of the table at `place`.
    pub(super) fn latest(place: &Place) -> Result<Self> {
        let found = latest_version(place)?.map(|number| Self::find(place, number)).transpose()?.flatten();
        found.ok_or_else(|| {
            place.invalid(format_args!(
                "it has no commit in {LOG_FOLDER}; check the path, or `load` plain Parquet files"
            ))
        })
    }

    /// The version `number`, if the log has its commit.
    fn find(place: &Place, number: u64) -> Result<Option<Self>> {
        match place.store.stat(&commit_path(number)) {
            Ok(listed) => Ok(Some(Self { number, file: listed.identity })),
            Err(error) if error.kind() == IoErrorKind::NotFound => Ok(None),
            Err(error) => Err(place.read_error(&error)),
        }
    }
}

/// How far a table has followed its Delta table. It is a note in the Pond, so it commits with the rows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The ID in the Delta table's metadata.
    delta_id: String,
    pub version: DeltaVersion,
    /// When the Ripple table was created and when it last changed. These show whether anything else has written it.
    table: (Stamp, Stamp),
}

impl Progress {
    /// The progress of `table`, which has just taken `version` of the table that `reader` reads.
    pub fn new(reader: &Reader, version: DeltaVersion, table: &TableView) -> Self {
        let delta_id = reader.snapshot().table_configuration().metadata().id().to_owned();
        Self { delta_id, version, table: (table.table().created, table.table().changed()) }
    }

    /// The key of the note that holds the progress of `table`.
    pub fn note(table: &str) -> String {
        format!("_ripple/delta/{}", table.to_lowercase())
    }

    /// Why `table` is not known to hold this version of the Delta table that `latest` reads, if it is not.
    pub fn flaw(&self, place: &Place, latest: &Reader, table: &TableView) -> Result<Option<Fallback>> {
        let now = Self::new(latest, self.version, table);
        // A commit that was cleaned from the log cannot be checked, but those after it may still be there.
        let is_other_commit = || Ok(DeltaVersion::find(place, self.version.number)?.is_some_and(|v| v != self.version));
        let is_other_table = now.delta_id != self.delta_id || latest.snapshot().version() < self.version.number;
        let flaw = if now.table != self.table {
            Some("something else has changed the table")
        } else {
            let is_other: Result<bool> = if is_other_table { Ok(true) } else { is_other_commit() };
            is_other?.then_some("the Delta table was replaced, copied or restored from a backup")
        };
        Ok(flaw.map(|why| Fallback::new(Reason::StateLost, why)))
    }
}

/// What a run reads.
pub struct Plan {
    pub reader: Arc<Reader>,
    pub version: DeltaVersion,
    /// The last version that was read and the files of the change since, or else why all rows are needed.
    pub change: Result<(u64, Vec<WeightedFile>), Fallback>,
}

impl Plan {
    /// Plans to bring a table up to date. `last` holds the table and its progress, or why those cannot be used.
    pub fn new(place: &Arc<Place>, last: Result<(TableView, Progress), Fallback>) -> Result<Self> {
        let version = DeltaVersion::latest(place)?;
        let reader = Arc::new(Reader::open(place, version.number)?);
        let change = match last {
            Err(fallback) => Err(fallback),
            Ok((table, progress)) => match progress.flaw(place, &reader, &table)? {
                Some(fallback) => Err(fallback),
                None => {
                    // The feed that delta-rs writes for an update miscounts rows that are equal. A pk rules those out.
                    let uses_feed = !table.pk().is_empty();
                    let since = progress.version.number;
                    changed_files(place, &reader, since, uses_feed)?.map(|files| (since, files))
                }
            },
        };
        Ok(Self { reader, version, change })
    }
}
