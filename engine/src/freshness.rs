//! Finds the tables that are behind their sources. Only manifests are read.

use std::collections::{BTreeMap, HashMap};

use ripple_planner::recipe::TableRef;
use ripple_storage::{
    Snapshot,
    manifest::{Manifest, Position},
    names,
};

use crate::{Behind, source};

/// The manifest key that holds the versions that a Ripple read when it last wrote a table directly.
pub(crate) fn inputs_reader(ripple: &str) -> String {
    format!("inputs:{ripple}")
}

/// Follows tables to their sources, and remembers what it has found.
pub(crate) struct Freshness<'a> {
    /// The version of a Pond to compare with. The tables of a Pond that has none count as unchanged.
    snapshot_of: &'a dyn Fn(&str) -> Option<Snapshot>,
    /// Whether each `pond.table`, in lower case, is behind.
    known: HashMap<String, bool>,
}

impl<'a> Freshness<'a> {
    pub fn new(snapshot_of: &'a dyn Fn(&str) -> Option<Snapshot>) -> Self {
        Self { snapshot_of, known: HashMap::new() }
    }

    /// The tables and views of `pond` that are behind, in order of name.
    pub fn of_pond(&mut self, pond: &Snapshot) -> Vec<Behind> {
        let manifest = pond.manifest();
        let mut tables: Vec<_> = manifest.owners.keys().chain(manifest.views.keys()).collect();
        tables.retain(|table| !names::is_hidden(table));
        tables.sort();
        let all = tables.into_iter().map(|table| Behind { table: table.clone(), sources: self.ahead_of(pond, table) });
        all.filter(|behind| !behind.sources.is_empty()).collect()
    }

    /// Whether `table` lacks a change of one of its sources, or of theirs.
    pub fn is_behind(&mut self, pond: &Snapshot, table: &str) -> bool {
        let key = TableRef::new(pond.folder().pond(), table).to_string().to_lowercase();
        if let Some(known) = self.known.get(&key) {
            return *known;
        }
        // This entry ends the search if tables read each other in a circle.
        self.known.insert(key.clone(), false);
        let is_behind = !self.ahead_of(pond, table).is_empty();
        self.known.insert(key, is_behind);
        is_behind
    }

    /// The sources of `table` that have changed since it read them, or that are behind themselves. After a restore,
    /// it lacks the changes of all of them.
    fn ahead_of(&mut self, pond: &Snapshot, table: &str) -> Vec<String> {
        let is_edited = pond.manifest().outputs.get(table).is_some_and(|output| output.edited.is_some());
        let read: Vec<_> = match pond.manifest().view(table) {
            Some((_, view)) => view.reads.iter().map(|name| (name, None)).collect(),
            None => {
                last_read(pond.manifest(), table).into_iter().flatten().map(|(name, at)| (name, Some(*at))).collect()
            }
        };
        read.into_iter()
            .filter(|(name, read)| is_edited || self.is_ahead(name, *read))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Whether the source `name` has moved on from the position `read`, or is behind itself.
    fn is_ahead(&mut self, name: &str, read: Option<Position>) -> bool {
        let TableRef { pond, table } = TableRef::parse(name);
        let Some(pond) = pond.and_then(self.snapshot_of) else { return false };
        let has_moved = read.is_some() && source::position_of(&pond, table).is_ok_and(|now| now != read);
        has_moved || self.is_behind(&pond, source::table_behind(&pond, table))
    }
}

/// The version of each table that was read to write `table`, if a builder or a Ripple still keeps it up to date.
fn last_read<'a>(pond: &'a Manifest, table: &str) -> Option<&'a BTreeMap<String, Position>> {
    let (table, _) = pond.table(table)?;
    let owner = pond.owners.get(table).filter(|owner| !owner.retired)?;
    match pond.outputs.get(table) {
        Some(output) => Some(&output.sources),
        None => pond.readers.get(&inputs_reader(owner.ripple.as_ref()?)),
    }
}
