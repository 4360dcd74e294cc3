//! `load` Ripples and `[static]` tables.
//!
//! A note that commits with the run records the files read. So a run that fails takes no file, and one that finds the
//! same files reads none.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ripple_engine::{Pond, Result};
use serde::{Deserialize, Serialize};

use crate::{
    input,
    manifest::Load,
    observer::{SharedObserver, observed_rows, open_input},
    write::{Mode, write_rows},
};

/// What a table was last loaded from.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Loaded {
    settings: String,
    /// By their paths from the Pond's folder.
    files: BTreeMap<String, Stamp>,
}

/// Differs whenever a file may have changed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, i64);

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        // Unlike the time of modification, this one cannot be carried over by a copy.
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec())
        };
        #[cfg(not(unix))]
        let changed = metadata.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos() as i64;
        Some(Self(metadata.len(), changed))
    }
}

/// The files that `load` names now, whether or not they exist.
pub fn files(load: &Load, dir: &Path) -> Result<Vec<PathBuf>> {
    input::matching_any(dir, &load.patterns)
}

pub async fn run(pond: &Pond, load: &Load, dir: &Path, observer: &SharedObserver) -> Result<()> {
    let note = format!("load/{}", load.table.to_lowercase());
    let stored = pond.table_info(&load.table).await?;
    let before = pond.note(&note).filter(|_| stored.is_some());
    let before: Loaded = before.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();

    // A folder of drops may be emptied once they are taken.
    let appending = load.mode == Mode::Append && stored.is_some();
    let mut paths = if appending { files(load, dir)? } else { input::expand(dir, &load.patterns)? };
    let key = |path: &Path| path.strip_prefix(dir).unwrap_or(path).to_string_lossy().into_owned();
    let mut now = Loaded { settings: format!("{load:?}"), files: BTreeMap::new() };
    if appending {
        now.files.clone_from(&before.files);
        paths.retain(|path| match (before.files.get(&key(path)), Stamp::of(path)) {
            (Some(Stamp(taken, _)), Some(Stamp(size, _))) if *taken != size => {
                let advice = "it is not read again; put new rows in a new file, or use write = \"merge\"";
                observer.warn(&format!("{} has changed since it was appended, and {advice}", path.display()));
                false
            }
            (taken, _) => taken.is_none(),
        });
    }
    let stamps: Vec<_> = paths.iter().map(|path| Stamp::of(path)).collect();
    now.files.extend(paths.iter().zip(&stamps).filter_map(|(path, stamp)| Some((key(path), (*stamp)?))));
    if paths.is_empty() || (now == before && !stamps.contains(&None)) {
        pond.keep(&load.table);
        return Ok(());
    }

    let schema = stored.filter(|_| !load.options.replace_schema).map(|table| table.schema);
    let input = open_input(paths, &load.read, schema, observer).await?;
    write_rows(pond, &load.table, load.mode, &load.options, observed_rows(&input, &load.table, observer)).await?;
    pond.set_note(&note, serde_json::to_string(&now).expect("a map with string keys is JSON"));
    Ok(())
}
