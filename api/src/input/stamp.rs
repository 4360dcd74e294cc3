//! Telling whether a file has changed, without reading it.

use std::{fs::Metadata, path::Path};

use serde::{Deserialize, Serialize};

/// A file's size, and a number that changes whenever its contents may have changed. It is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp(u64, i64);

impl FileStamp {
    /// The stamp of a local file, or `None` unless `path` is a regular file.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(Metadata::is_file).map(|metadata| Self(metadata.len(), changed_at(&metadata)))
    }

    /// The stamp of an object in a bucket, whose `identity` differs for each version.
    pub(super) fn of_object(bytes: u64, identity: u64) -> Self {
        Self(bytes, identity.cast_signed())
    }

    /// The file's size.
    pub fn bytes(self) -> u64 {
        self.0
    }

    /// For a local file, when it last changed, in nanoseconds since 1970.
    pub(super) fn changed_at(self) -> i64 {
        self.1
    }
}

/// The file's `ctime`. It is safer than the time of modification, which a copy can preserve.
#[cfg(unix)]
fn changed_at(metadata: &Metadata) -> i64 {
    use std::os::unix::fs::MetadataExt;
    metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec())
}

/// The time of modification, on systems that have no `ctime`.
#[cfg(not(unix))]
fn changed_at(metadata: &Metadata) -> i64 {
    metadata.modified().map_or(0, nanoseconds)
}

/// `time` in nanoseconds since 1970.
pub(super) fn nanoseconds(time: std::time::SystemTime) -> i64 {
    time.duration_since(std::time::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

/// Identifies a file across renames. A copy of the file has another identity. It is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inode {
    number: u64,
    /// An inode's number is used again after its file is deleted, so the times are compared too.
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
