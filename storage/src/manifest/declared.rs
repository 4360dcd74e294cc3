//! What a Pond declares besides its tables: views, checks and descriptions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Manifest, Position};
use crate::{Stamp, names, schema::Column};

/// A named query. It has no rows of its own: each reader plans it as a part of its own query.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    /// The query. A bare table name in it belongs to the view's Pond.
    pub sql: String,
    /// Each `pond.table` that the query names.
    pub reads: Vec<String>,
    /// Its columns when it was last defined.
    pub columns: Vec<Column>,
    /// The stamp of the run that last changed its query.
    pub changed: Stamp,
    /// The project's Ripple that defines it, if one does.
    pub ripple: Option<String>,
}

impl View {
    /// The position that a reader records for a view with the query `sql`, in order to notice an edit.
    pub fn position(sql: &str) -> Position {
        // JSON readers hold integers exactly only up to 2^53.
        Position { identity: XxHash3_64::oneshot(sql.as_bytes()) >> 11, ..Position::default() }
    }
}

/// A query that must find no row. The rows that it does find are the output [`names::check_table`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The query.
    pub sql: String,
    /// Whether a commit goes ahead even though the query finds rows.
    pub only_warns: bool,
    /// Each `pond.table` that the query names.
    pub reads: Vec<String>,
    /// The project's Ripple that declares it. It is empty if the project itself does, and `None` outside a project.
    pub ripple: Option<String>,
}

/// What a table or view, and its columns, mean.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    /// The description of the whole table.
    pub text: Option<String>,
    /// The descriptions of columns, by name.
    pub columns: BTreeMap<String, String>,
}

impl Manifest {
    /// The view called `name` in any letter case, with its name as stored.
    pub fn view(&self, name: &str) -> Option<(&String, &View)> {
        self.views.get_key_value(name).or_else(|| self.views.iter().find(|(stored, _)| names::same(stored, name)))
    }

    /// Removes the view called `name` in any letter case, and says whether there was one.
    pub fn remove_view(&mut self, name: &str) -> bool {
        let Some(stored) = self.view(name).map(|(stored, _)| stored.clone()) else { return false };
        self.descriptions.remove(&stored);
        self.views.remove(&stored).is_some()
    }

    /// Removes the check `name` with its rows and state, and says whether there was one.
    pub fn remove_check(&mut self, name: &str) -> bool {
        let table = names::check_table(name);
        self.tables.remove(&table);
        self.outputs.remove(&table);
        self.owners.remove(&table);
        self.checks.remove(name).is_some()
    }
}
