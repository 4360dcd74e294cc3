//! What stays with a table through all of its versions: its former names, and when rows were last erased from it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Manifest, Table};
use crate::{Stamp, names};

/// One change of a table's name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rename {
    /// The name that it had before.
    pub from: String,
    /// The stamp of the run that renamed it.
    pub at: Stamp,
}

impl Table {
    /// The name that it had at `time`, if it has been renamed since.
    pub fn name_at(&self, time: Stamp) -> Option<&str> {
        self.renames.iter().find(|rename| rename.at > time).map(|rename| rename.from.as_str())
    }

    /// Whether it was dropped or replaced at `time`, so that its log does not say what its name held then.
    pub fn was_absent(&self, time: Stamp) -> bool {
        self.absences.iter().any(|absence| absence.contains(&time))
    }

    /// Whether it was once called `name`, in any letter case.
    pub fn was_called(&self, name: &str) -> bool {
        self.renames.iter().any(|rename| names::same(&rename.from, name))
    }
}

impl Manifest {
    /// The current name of the table that was last called `name`, if that has been renamed.
    pub fn renamed(&self, name: &str) -> Option<&str> {
        let left_at = |table: &Table| Some(table.renames.iter().rfind(|rename| names::same(&rename.from, name))?.at);
        let renamed = self.tables.iter().filter_map(|(current, table)| Some((left_at(table)?, current.as_str())));
        renamed.max().map(|(_, current)| current)
    }

    /// When rows were last erased from any table that is or was called `name`, even one that has been dropped.
    pub fn last_erasure(&self, name: &str) -> Option<Stamp> {
        let erased = self.tables.iter().filter(|(_, table)| table.erased.is_some());
        let named = erased.filter(|(current, table)| names::same(current, name) || table.was_called(name));
        let of_dropped = self.erasures.get(&name.to_lowercase()).copied();
        named.filter_map(|(_, table)| table.erased).chain(of_dropped).max()
    }

    /// Stores `table` as `name`. If its history has started again, it still keeps the lineage of the table before it.
    pub fn insert_table(&mut self, name: &str, mut table: Arc<Table>) {
        let (erased, renames) = match self.tables.get(name) {
            Some(before) => (before.erased, before.renames.as_slice()),
            None => (self.last_erasure(name), [].as_slice()),
        };
        if erased > table.erased {
            Arc::make_mut(&mut table).erased = erased;
        }
        if renames.len() > table.renames.len() {
            Arc::make_mut(&mut table).renames = renames.to_vec();
        }
        self.tables.insert(name.to_owned(), table);
    }

    /// Removes the table `name`. Its last erasure is remembered, since its readers may not have seen that yet.
    pub fn remove_table(&mut self, name: &str) {
        let Some(table) = self.tables.remove(name) else { return };
        let Some(erased) = table.erased else { return };
        for name in table.renames.iter().map(|rename| rename.from.as_str()).chain([name]) {
            let latest = self.erasures.entry(name.to_lowercase()).or_insert(erased);
            *latest = erased.max(*latest);
        }
    }
}
