//! Which files a table takes, when, and how their rows are written.
//!
//! One rule holds throughout: day by day or all at once, the same files give the same table, or an error that names
//! the cause. The `load` command takes every file that it is given. A `load` Ripple or a `[static]` table keeps a
//! [record](record::Record) of its files, and takes only what has changed since.

mod changes;
mod command;
mod plan;
mod record;
mod ripple;
mod rows;
mod survey;
mod write;

use std::path::PathBuf;

use ripple_engine::TableInfo;

pub use self::{
    changes::ChangeOptions,
    command::{find_files, load_files},
    ripple::run,
};
use crate::{
    input::options::ReadOptions,
    write::{Mode, TableOptions},
};

/// Files to write to a table.
#[derive(Debug, Clone)]
pub struct Load {
    pub table: String,
    /// Paths, globs, folders and URLs.
    pub patterns: Vec<PathBuf>,
    pub mode: Mode,
    /// Whether the user named the mode. If not, it is only a default, and must not cost stored rows.
    pub is_mode_given: bool,
    /// Whether files with no rows may empty the table.
    pub allow_empty: bool,
    pub options: TableOptions,
    pub changes: ChangeOptions,
    pub read: ReadOptions,
}

impl Load {
    /// The pk that it names, or else that of its table `stored`.
    fn pk<'a>(&'a self, stored: Option<&'a TableInfo>) -> &'a [String] {
        stored.filter(|_| self.options.pk.is_empty()).map_or(&self.options.pk, |table| &table.pk)
    }
}
