//! Telling whether a file has changed, without reading it.

use std::{fs::Metadata, path::Path};

use serde::{Deserialize, Serialize};

/// A size, and a number that differs whenever the contents may. It is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp(u64, i64);

impl FileStamp {
    /// `None` unless `path` is a regular file.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(Metadata::is_file).map(|metadata| Self(metadata.len(), changed_at(&metadata)))
    }

    pub(super) fn of_object(bytes: u64, identity: u64) -> Self {
        Self(bytes, identity.cast_signed())
    }

    pub fn bytes(self) -> u64 {
        self.0
    }

    /// For a local file, when it last changed, in nanoseconds since 1970.
    pub(super) fn changed_at(self) -> i64 {
        self.1
    }
}

/// Unlike the time of modification, the time of the last change cannot be carried over by a copy.
#[cfg(unix)]
fn changed_at(metadata: &Metadata) -> i64 {
    use std::os::unix::fs::MetadataExt;
    metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec())
}

#[cfg(not(unix))]
fn changed_at(metadata: &Metadata) -> i64 {
    metadata.modified().map_or(0, nanoseconds)
}

pub(super) fn nanoseconds(time: std::time::SystemTime) -> i64 {
    time.duration_since(std::time::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

/// What a file keeps when it is renamed, and no copy of it has. It is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inode {
    number: u64,
    /// A number is used again once its file is deleted, so the times count too.
    created: i64,
    modified: i64,
}

impl Inode {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        #[cfg(unix)]
        let number = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let number = 0;
        let created = metadata.created().map_or(0, nanoseconds);
        Some(Self { number, created, modified: nanoseconds(metadata.modified().ok()?) })
    }
}
