//! The record of a fold that is too large for one commit.

use serde::{Deserialize, Serialize};

use super::{DataFile, Manifest, Table};
use crate::index::Index;

/// A new base in the making. Readers do not use it, so it can be dropped at any time.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fold {
    /// How many of the oldest pending segments it folds.
    pub segments: usize,
    /// A hash of its inputs: those segments, the base, and all that decides their rows and order.
    pub inputs: u64,
    /// The number of rows that the new base will have.
    pub rows: u64,
    /// For a Z-order, how many of the inputs' row groups have been sampled.
    pub sampled_groups: usize,
    /// That sample.
    pub sample: Index,
    /// How many of the inputs' row groups have been sorted.
    pub sorted_groups: usize,
    /// Their rows.
    pub sorted: Index,
    /// The first files of the new base.
    pub base: Vec<DataFile>,
    /// An index whose one entry is where the next file starts in `sorted`.
    pub next: Index,
}

impl Fold {
    /// A fold of the whole pending log of `table`, which has not begun.
    pub(crate) fn of(table: &Table) -> Self {
        let segments = table.pending().len();
        Self { segments, inputs: inputs_hash(table, segments), rows: table.rows, ..Self::default() }
    }

    /// Whether `table` still has the inputs that this began with.
    pub(crate) fn applies_to(&self, table: &Table) -> bool {
        self.segments <= table.pending().len() && self.inputs == inputs_hash(table, self.segments)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &str> {
        let indexes = [&self.sample, &self.sorted, &self.next].into_iter().flat_map(Index::files);
        self.base.iter().map(|file| file.path.as_str()).chain(indexes)
    }
}

fn inputs_hash(table: &Table, segments: usize) -> u64 {
    let Table { columns, pk, clustering, created, erased, base, .. } = table;
    let inputs = (columns, pk, clustering, created, erased, base, &table.pending()[..segments]);
    // JSON readers hold integers exactly only up to 2^53.
    twox_hash::XxHash3_64::oneshot(&serde_json::to_vec(&inputs).expect("a table is JSON")) >> 11
}

impl Manifest {
    /// Drops the folds whose table has been dropped, renamed or rewritten, so that their files become garbage.
    pub(crate) fn drop_outdated_folds(&mut self) {
        self.folds.retain(|name, fold| self.tables.get(name).is_some_and(|table| fold.applies_to(table)));
    }
}
