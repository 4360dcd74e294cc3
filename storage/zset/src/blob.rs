//! Reading parts of a file, whether it is in memory, on disk or in a bucket.

use std::{
    fmt::Debug,
    fs::File,
    io::{self, ErrorKind},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;

/// Before a longer read allocates its memory, it is checked against the file's size.
const UNCHECKED_READ_BYTES: usize = 1 << 20;

/// An open file, of which any part can be read.
pub trait Blob: Debug + Send + Sync {
    /// Reads exactly `len` bytes from `offset`, or fails with `UnexpectedEof`.
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes>;
    /// Tells the blob that `ranges` will be read soon, so that it can fetch them together.
    fn prefetch(&self, _ranges: &[Range<u64>]) -> io::Result<()> {
        Ok(())
    }
    /// Removes the bytes that were read through this blob from the cache. Returns whether there is a cache.
    fn discard_cached(&self) -> bool {
        false
    }
}

/// Reads `len` bytes and returns what `check` makes of them. `check` returns `None` if they are damaged.
///
/// Damaged bytes may be a cached copy from before the file was restored. So they are fetched once more, and never stay
/// in the cache.
pub fn read_checked<T>(
    blob: &dyn Blob,
    offset: u64,
    len: usize,
    check: impl Fn(Bytes) -> Option<T>,
) -> io::Result<Option<T>> {
    let mut has_refetched = false;
    loop {
        let result = blob.read(offset, len).map(&check);
        let is_damaged = result.as_ref().map_or_else(|error| error.kind() == ErrorKind::UnexpectedEof, Option::is_none);
        if !is_damaged || !blob.discard_cached() || has_refetched {
            return result;
        }
        has_refetched = true;
    }
}

impl Blob for File {
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let end =
            offset.checked_add(len as u64).filter(|end| i64::try_from(*end).is_ok()).ok_or(ErrorKind::UnexpectedEof)?;
        if len > UNCHECKED_READ_BYTES && end > self.metadata()?.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; len];
        #[cfg(unix)]
        std::os::unix::fs::FileExt::read_exact_at(self, &mut bytes, offset)?;
        #[cfg(windows)]
        if std::os::windows::fs::FileExt::seek_read(self, &mut bytes, offset)? < len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(bytes.into())
    }
}

/// A folder whose files can be opened as blobs.
pub trait BlobFolder: Debug + Send + Sync {
    /// Opens `file`, whose path is relative to the folder.
    fn open(&self, file: &str) -> io::Result<Arc<dyn Blob>>;
    /// The full path or URL of `file`, for messages.
    fn locate(&self, file: &str) -> String;
    /// Whether every read is a request over a network.
    fn is_remote(&self) -> bool;
}
