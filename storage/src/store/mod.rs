//! The places where a Catchment's files can be kept: a folder on disk, or a bucket.

mod cache;
mod local;
mod object;
mod s3;
mod s3_http;

use std::{fmt::Debug, io, sync::Arc};

use bytes::Bytes;
use ripple_zset::blob::BlobFolder;

pub use cache::Cache;
pub use local::LocalStore;
pub use object::RemoteStore;
pub use ripple_zset::blob::Blob;
pub(crate) use ripple_zset::blob::read_checked;
pub use s3::open_s3;

use crate::Stamp;

/// Files under one root. Paths are relative, with `/` between their parts. A missing file is `NotFound`.
pub trait Store: Debug + Send + Sync {
    /// Opens a file for reading parts of it.
    fn open(&self, path: &str) -> io::Result<Arc<dyn Blob>>;
    /// Reads the whole of a small file. The result never comes from a cache.
    fn read(&self, path: &str) -> io::Result<Bytes>;
    /// A file's size, modification time and identity.
    fn stat(&self, path: &str) -> io::Result<Listed>;
    /// Lists the files and folders directly in `folder`. A missing folder is empty.
    fn list(&self, folder: &str) -> io::Result<Vec<Listed>>;
    /// The names of the files in a folder that sort after `name`, in any order.
    fn names_after(&self, folder: &str, name: &str) -> io::Result<Vec<String>> {
        Ok(self.list(folder)?.into_iter().map(|found| found.name).filter(|found| found.as_str() > name).collect())
    }
    /// Starts a file whose name was never used. It may be lost in a crash until it is [synced](Self::sync).
    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>>;
    /// Makes finished files, and their names, survive a crash.
    fn sync(&self, paths: &[String]) -> io::Result<()>;
    /// Creates a complete, durable file, or fails with `AlreadyExists`. It must be atomic, because commits rely on it.
    fn create_new(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// As [`create_new`](Self::create_new), but the file appears only after `first` has succeeded. A store may prepare the
    /// file meanwhile.
    fn create_new_after(&self, path: &str, bytes: &[u8], first: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
        first().and_then(|()| self.create_new(path, bytes))
    }
    /// Overwrites a small file. After a crash the file may be incomplete, or have its old content.
    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// Removes a file. One that is already gone is no error.
    fn delete(&self, path: &str) -> io::Result<()>;
    /// Removes as many of `paths` as it can, in any order. The error gives one path that could not be removed, and why.
    fn delete_all(&self, paths: &[String]) -> Result<(), (String, io::Error)> {
        let results: Vec<_> =
            paths.iter().map(|path| self.delete(path).map_err(|error| (path.clone(), error))).collect();
        results.into_iter().collect()
    }
    /// Tries to take an advisory lock on `path`, without waiting. It fails if the store cannot commit safely.
    fn try_lock(&self, path: &str) -> io::Result<LockAttempt>;
    /// The full path or URL of `path`, for messages.
    fn locate(&self, path: &str) -> String;
    /// The path or URL by which another process could open it, if there is one.
    fn address(&self) -> Option<String> {
        None
    }
    /// How many network requests it has made, or `None` if it is not a remote store.
    fn requests(&self) -> Option<u64> {
        None
    }
    /// Whether every call is a request over a network.
    fn is_remote(&self) -> bool {
        self.requests().is_some()
    }
    /// If it has a cache, the same store without it.
    fn uncached(&self) -> Option<Arc<dyn Store>> {
        None
    }
    /// Removes all files of the Pond at `pond_folder` from its cache, except those at `paths`.
    fn retain_cached(&self, _pond_folder: &str, _paths: &[String]) {}
    /// Whether a reader should call [`retain_cached`](Self::retain_cached) now. It is true about once an hour.
    fn claim_cache_sweep(&self, _pond_folder: &str) -> bool {
        false
    }
}

/// The result of trying to lock a Pond for writing.
#[derive(Debug)]
pub enum LockAttempt {
    /// The caller holds the lock until this value is dropped.
    Acquired(Box<dyn Debug + Send + Sync>),
    /// Another writer holds the lock.
    Busy,
    /// The store has no locks. That is just as safe: if two writers race, one of them fails to commit.
    Unsupported,
}

/// Whether `error` says that the disk or the quota is full.
pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Turns a `NotFound` error into `None`.
fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A file being written.
pub trait Upload: io::Write + Send {
    /// Makes all that was written readable.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// A file or folder in a listing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    /// The last part of its path.
    pub name: String,
    /// Whether it is a folder. The fields below mean nothing for a folder.
    pub is_folder: bool,
    /// Its size in bytes.
    pub bytes: u64,
    /// When it was last written.
    pub modified: Stamp,
    /// A number that changes whenever the file is replaced.
    pub identity: u64,
}

/// One Pond's folder in a store.
#[derive(Debug, Clone)]
pub struct Folder {
    store: Arc<dyn Store>,
    pond: Arc<str>,
}

impl Folder {
    /// The folder of `pond`, whose name must already be checked.
    pub(crate) fn new(store: Arc<dyn Store>, pond: &str) -> Self {
        Self { store, pond: pond.into() }
    }

    /// The Pond's name, spelled as stored.
    pub fn pond(&self) -> &str {
        &self.pond
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// The path of one of the Pond's files in the store.
    pub(crate) fn path(&self, file: &str) -> String {
        format!("ponds/{}/{file}", self.pond)
    }

    pub(crate) fn open(&self, file: &str) -> io::Result<Arc<dyn Blob>> {
        self.store.open(&self.path(file))
    }

    pub(crate) fn list(&self, folder: &str) -> crate::Result<Vec<Listed>> {
        self.store.list(&self.path(folder)).map_err(|error| crate::Error::io("list", &self.locate(folder), error))
    }

    /// Whether every call is a request over a network.
    pub fn is_remote(&self) -> bool {
        self.store.is_remote()
    }

    /// Deletes as many of `files` as the store allows.
    pub(crate) fn delete_all(&self, files: &[String]) -> crate::Result<()> {
        let paths: Vec<_> = files.iter().map(|file| self.path(file)).collect();
        self.store.delete_all(&paths).map_err(|(path, error)| {
            let cause = format_args!("{error}; check that this writer is allowed to delete there");
            crate::Error::io("delete", &self.store.locate(&path), cause)
        })
    }

    /// Removes all of the Pond's files from the store's cache, except `files`.
    pub(crate) fn retain_cached(&self, files: &[String]) {
        self.store.retain_cached(&self.path(""), &Vec::from_iter(files.iter().map(|file| self.path(file))));
    }

    /// The full path or URL of one of the Pond's files, for messages.
    pub fn locate(&self, file: &str) -> String {
        self.store.locate(&self.path(file))
    }
}

impl BlobFolder for Folder {
    fn open(&self, file: &str) -> io::Result<Arc<dyn Blob>> {
        self.open(file)
    }

    fn locate(&self, file: &str) -> String {
        self.locate(file)
    }

    fn is_remote(&self) -> bool {
        self.is_remote()
    }
}

/// Calls `first` and `second`, which make requests to `store`. If it is remote, they wait for their answers together.
pub fn overlapped<A: Send, B>(
    store: &dyn Store,
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B,
) -> (A, B) {
    if !store.is_remote() {
        return (first(), second());
    }
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}
