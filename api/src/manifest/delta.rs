//! Reads the keys `delta` and `publish_delta`.

use std::path::{Path, PathBuf};

use ripple_connectors::delta::{DeltaSource, DeltaTarget};
use ripple_engine::Result;

use super::{
    document::{Entry, Section},
    options::table_options,
};
use crate::write::{Retention, TableOptions};

/// The keys that publish a Ripple's table.
pub const PUBLISH_KEYS: &[&str] = &["publish_delta"];

/// A Ripple whose table follows a Delta table.
#[derive(Debug, Clone)]
pub struct DeltaEntry {
    pub table: String,
    pub source: DeltaSource,
    pub options: TableOptions,
}

impl DeltaEntry {
    /// Reads a Ripple's `section`, in which `location` is the key `delta`. A folder's path starts from `dir`.
    pub fn parse(table: String, location: Entry<'_>, section: &Section<'_>, dir: &Path) -> Result<Self> {
        // The definition says everything about its table, so a key that is taken out is unset.
        let mut options = TableOptions { replaces_clustering: true, ..table_options(section)? };
        options.retain_n.get_or_insert(Retention::All);
        options.retain_t.get_or_insert(Retention::All);
        let source = DeltaSource::new(folder_or_url(location, dir)?).pk(&options.pk);
        Ok(Self { table, source: source.replace_schema(options.replace_schema), options })
    }
}

/// Reads `publish_delta` from a Ripple's `section`, if it is there.
pub fn target(section: &Section<'_>, dir: &Path, is_view: bool) -> Result<Option<DeltaTarget>> {
    section.optional("publish_delta", |entry| {
        if is_view {
            let message = "a view stores no rows to publish; store it with write = \"merge\"";
            return Err(entry.key_location().error(message));
        }
        Ok(DeltaTarget::new(folder_or_url(entry, dir)?))
    })
}

fn folder_or_url(entry: Entry<'_>, dir: &Path) -> Result<PathBuf> {
    let text = entry.text()?;
    match text.split_once("://") {
        Some(("s3", _)) => Ok(text.into()),
        None if !text.is_empty() => Ok(dir.join(text)),
        _ => Err(entry.location().error(format!("`{}` takes a folder or s3://bucket/prefix", entry.key()))),
    }
}
