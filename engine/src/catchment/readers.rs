//! Finds the outputs, views and `read_delta` readers that depend on a table.

use ripple_storage::{
    Snapshot,
    names::{self, CHANGELOG_SUFFIX, DROPLOG_SUFFIX, HISTORY_SUFFIX},
};

use super::Catchment;
use crate::{Result, job, pond::DELTA_READER};

/// Something that reads a table in each run of its Pond.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reader {
    /// The Pond that it is in.
    pub pond: String,
    /// Its output or view, or the name under which it calls `read_delta`.
    pub name: String,
    /// The `pond.table` that it reads.
    pub table: String,
}

/// The readers of `tables` in all Ponds, as of each Pond's last run. The tables are given as `pond.table`.
///
/// # Errors
/// If the Ponds cannot be listed.
pub async fn readers_of(catchment: &Catchment, tables: Vec<String>) -> Result<Vec<Reader>> {
    let store = catchment.shared.store.clone();
    job::run(move || {
        let mut readers = Vec::new();
        for pond in Snapshot::ponds(&store)? {
            // One unreadable Pond must not prevent the user from dropping the tables of another.
            let Ok(snapshot) = Snapshot::latest(&store, &pond) else { continue };
            let manifest = snapshot.manifest();
            let is_retired = |table: &str| manifest.owners.get(table).is_some_and(|owner| owner.retired);
            let outputs = manifest.outputs.iter().filter(|(table, _)| !is_retired(table) && !names::is_hidden(table));
            let outputs = outputs.map(|(table, output)| (table.as_str(), Vec::from_iter(output.sources.keys())));
            let deltas = manifest.readers.iter();
            let deltas =
                deltas.filter_map(|(key, read)| Some((key.strip_prefix(DELTA_READER)?, read.keys().collect())));
            let views = manifest.views.iter().map(|(name, view)| (name.as_str(), view.reads.iter().collect()));
            for (name, sources) in outputs.chain(deltas).chain(views) {
                let read = tables.iter().filter(|table| sources.iter().any(|source| is_table_or_log(source, table)));
                readers.extend(read.map(|table| Reader {
                    pond: pond.clone(),
                    name: name.into(),
                    table: table.clone(),
                }));
            }
        }
        readers.sort();
        readers.dedup();
        Ok(readers)
    })
    .await
}

/// Whether `source` names `table`, one of its logs, or its history.
pub(super) fn is_table_or_log(source: &str, table: &str) -> bool {
    let mut stems = ["", CHANGELOG_SUFFIX, DROPLOG_SUFFIX, HISTORY_SUFFIX]
        .into_iter()
        .filter_map(|end| names::strip_suffix(source, end));
    stems.any(|stem| names::same(stem, table))
}
