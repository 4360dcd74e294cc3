//! Which files some patterns name now, and whether each has changed, without reading them.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use ripple_engine::Result;
use serde::{Deserialize, Serialize};

use super::{
    bucket,
    paths::{GLOB_MARKS, as_url, matching, without_dots},
};

/// A file or an object.
#[derive(Debug)]
pub struct Listed {
    /// What to open, to read it alone.
    pub path: PathBuf,
    /// Its path as its pattern spells it, which is the same from whichever folder the process runs in.
    pub key: String,
    /// `None` if it is missing.
    pub stamp: Option<Stamp>,
}

/// A size, and a number that differs whenever the contents may.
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

    pub fn bytes(self) -> u64 {
        self.0
    }
}

/// What `patterns` name from the folder `base`, each once. One that is no glob is listed even if it is missing. It blocks.
pub fn list(base: &Path, patterns: &[PathBuf]) -> Result<Vec<Listed>> {
    let mut all = Vec::new();
    for pattern in patterns {
        all.extend(as_url(pattern).map_or_else(|| files(base, pattern), objects)?);
    }
    let mut seen = HashSet::new();
    all.retain(|listed| seen.insert(listed.key.clone()));
    Ok(all)
}

fn files(base: &Path, pattern: &Path) -> Result<Vec<Listed>> {
    let start = if pattern.is_absolute() || pattern.starts_with("~") { PathBuf::new() } else { without_dots(base) };
    let listed = |path: PathBuf| {
        let whole = without_dots(&path);
        let key = whole.strip_prefix(&start).unwrap_or(&whole).to_string_lossy().into_owned();
        Listed { key, stamp: Stamp::of(&path), path }
    };
    Ok(matching(base, pattern)?.into_iter().map(listed).collect())
}

fn objects(url: &str) -> Result<Vec<Listed>> {
    let found = match bucket::find(url) {
        // Reading it will say what is wrong.
        Err(_) if !url.contains(GLOB_MARKS) => {
            return Ok(vec![Listed { path: url.into(), key: url.to_owned(), stamp: None }]);
        }
        found => found?,
    };
    let listed = found.objects.iter().map(|object| Listed {
        path: format!("{}/{}", found.parent, glob::Pattern::escape(&object.name)).into(),
        key: format!("{}/{}", found.parent, object.name),
        stamp: Some(Stamp(object.bytes, object.identity.cast_signed())),
    });
    Ok(listed.collect())
}
