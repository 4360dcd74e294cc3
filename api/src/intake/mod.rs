//! Which files a table takes, when, and how their rows are written.
//!
//! One rule holds throughout: day by day or all at once, the same files give the same table, or an error that names
//! the cause. The `load` command takes every file that it is given. A `load` Ripple or a `[static]` table keeps a
//! [record](record::FileRecord) of its files, and takes only what has changed since.

mod changes;
mod command;
mod plan;
mod record;
mod ripple;
mod rows;
mod scan;
mod write;

use std::{collections::BTreeMap, path::PathBuf};

use ripple_engine::TableInfo;
use serde_json::{Value, json};

pub use self::{
    changes::ChangeOptions,
    command::{find_files, load_files},
    ripple::run,
};
use crate::{
    input::options::ReadOptions,
    write::{Mode, TableOptions},
};

/// A request to write files to a table, from the `load` command or from `pond.toml`.
#[derive(Debug, Clone)]
pub struct Load {
    pub table: String,
    /// Paths, globs, folders and URLs.
    pub patterns: Vec<PathBuf>,
    pub mode: Mode,
    /// Whether the user named the mode. A mode that is only a default must never remove stored rows.
    pub is_mode_given: bool,
    /// Whether files with no rows may empty the table.
    pub allow_empty: bool,
    pub options: TableOptions,
    pub changes: ChangeOptions,
    pub read: ReadOptions,
}

impl Load {
    /// The `pond.toml` keys that decide the table's rows and options, as JSON text to store and compare.
    ///
    /// Keys with no value are left out, so that a release which adds a key does not make every file count as changed.
    fn settings(&self) -> String {
        let patterns: Vec<_> = self.patterns.iter().map(|pattern| record::pattern_text(pattern)).collect();
        let groups = [
            json!({ "load": patterns, "write": self.mode }),
            json!(self.options),
            json!(self.changes),
            json!(self.read),
        ];
        let is_set = |value: &Value| !value.is_null() && *value != json!([]);
        let keys = groups.iter().filter_map(Value::as_object).flatten().filter(|(_, value)| is_set(value));
        json!(keys.collect::<BTreeMap<_, _>>()).to_string()
    }

    /// The pk in the options, or else that of the existing table `stored`.
    fn pk<'a>(&'a self, stored: Option<&'a TableInfo>) -> &'a [String] {
        stored.filter(|_| self.options.pk.is_empty()).map_or(&self.options.pk, |table| &table.pk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::write::Retention;

    #[test]
    fn the_stored_settings_are_spelled_as_in_pond_toml() {
        let load = Load {
            table: "t".into(),
            patterns: vec!["./drops/".into()],
            mode: Mode::Upsert,
            is_mode_given: true,
            allow_empty: false,
            options: TableOptions { pk: vec!["id".into()], retain_n: Some(Retention::Limit(2)), ..Default::default() },
            changes: ChangeOptions { order_by: Some("at".into()), ..Default::default() },
            read: ReadOptions { types: vec!["zip=text".parse().unwrap()], ..Default::default() },
        };
        let expected = json!({
            "load": ["drops"], "order_by": "at", "pk": ["id"], "replace_schema": false, "retain_n": "2", "trim": false,
            "types": [[["zip", "VARCHAR"]]], "write": "upsert",
        });
        assert_eq!(load.settings(), expected.to_string());
    }
}
