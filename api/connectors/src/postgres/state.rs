//! What a Pond remembers about its slot. It is a note, so it commits with the rows that it describes.

use std::{collections::BTreeMap, path::Path};

use chrono::{DateTime, Utc};
use ripple_engine::{Error, ErrorKind, Pond, Result, TableInfo, internal::follow};
use serde::{Deserialize, Serialize};

use super::server::{Lsn, NamedSlot, Shape};

const NOTE: &str = "_ripple/postgres";

/// How far a Pond has followed which tables.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub slot: String,
    /// The Pond's folder.
    pub location: String,
    /// The server and the database, for messages.
    pub place: String,
    pub system: String,
    pub timeline: Option<String>,
    /// The version of the publication.
    pub publication: String,
    /// The tables hold all transactions before this, and no other.
    pub position: Lsn,
    /// The tables, by their names in lower case.
    pub tables: BTreeMap<String, TableState>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    /// Its name in PostgreSQL.
    pub source: String,
    /// Its entry in the publication.
    pub membership: Option<u32>,
    pub shape: Shape,
    /// When a run last changed it. If the table gives another time, something else has written it, or restored it.
    pub changed_at: DateTime<Utc>,
}

impl State {
    pub fn load(pond: &Pond) -> Result<Option<Self>> {
        let damaged = |error| Error::wrap(ErrorKind::Storage, error).context(format!("cannot read the note `{NOTE}`"));
        pond.note(NOTE).map(|note| serde_json::from_str(&note).map_err(damaged)).transpose()
    }

    pub fn save(&self, pond: &Pond) -> Result<()> {
        pond.set_note(NOTE, serde_json::to_string(self).map_err(|error| Error::wrap(ErrorKind::Storage, error))?)
    }

    pub fn remove(pond: &Pond) {
        follow::remove_note(pond, NOTE);
    }

    pub fn slot(&self) -> NamedSlot {
        NamedSlot(self.slot.clone())
    }

    /// Whether the Pond at `location` is a copy, whose slot belongs to the original. If no original is left, it has
    /// only moved.
    pub fn is_copied_to(&self, location: &str) -> bool {
        self.location != location && (self.location.contains("://") || Path::new(&self.location).exists())
    }
}

impl TableState {
    /// Whether `table` is as the last run left it.
    pub fn describes(&self, table: &TableInfo) -> bool {
        table.view.is_none() && table.changed_at == self.changed_at
    }
}

/// The Pond's folder, spelled in the same way whatever path led to it.
pub fn location_of(pond: &Pond) -> Result<String> {
    let location = follow::location(pond)?;
    Ok(Path::new(&location).canonicalize().map_or(location, |path| path.display().to_string()))
}
