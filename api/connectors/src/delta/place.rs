//! The folder or bucket of a Delta table. Every call blocks.
//!
//! The Delta kernel reads through `object_store`. Writes go through Ripple's own store, which makes them durable.

use std::{
    fmt,
    io::{self, ErrorKind as IoErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use delta_kernel::{Engine, KernelError, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use object_store::{ObjectStore, local::LocalFileSystem};
use ripple_engine::{Error, ErrorKind, Result};
use ripple_storage::store::{Cache, LocalStore, RemoteStore, Store, open_s3};
use url::Url;

/// The object by which a bucket's conditional puts are checked. Delta's tools ignore names that start with `_`.
pub const PROBE: &str = "_ripple_probe";

/// Where a Delta table is, or is to be. Paths in [`store`](Self::store) start from the table's folder.
pub struct Place {
    pub store: Arc<dyn Store>,
    site: Site,
    /// The location as the user wrote it.
    name: String,
    /// It has a thread of its own, so it is started only when it is needed.
    engine: OnceLock<Arc<dyn Engine>>,
}

enum Site {
    Folder(PathBuf),
    Bucket(RemoteStore),
}

impl Place {
    /// Opens a folder or an `s3://` URL. Nothing is read yet.
    pub fn open(location: &Path) -> Result<Self> {
        let refuse = |why: String| Error::new(ErrorKind::Build, why);
        let name = location.to_string_lossy().into_owned();
        let (store, site): (Arc<dyn Store>, _) = match name.split_once("://") {
            Some(("s3", _)) => {
                let bucket = open_s3(&name, Cache::new(None, 0))?.with_probe(PROBE);
                (Arc::new(bucket.clone()), Site::Bucket(bucket))
            }
            Some((scheme, _)) => {
                return Err(refuse(format!(
                    "cannot open a {scheme}:// URL as Delta; give a folder or s3://bucket/prefix"
                )));
            }
            None if location.is_file() => return Err(refuse(format!("{name} is a file; give a Delta table's folder"))),
            None => {
                let folder = std::path::absolute(location).map_err(|error| refuse(format!("`{name}`: {error}")))?;
                (Arc::new(LocalStore::new(&folder)), Site::Folder(folder))
            }
        };
        // The kernel's listings would decode it, and then name other files.
        let is_escape = |text: &[u8]| text[0] == b'%' && text[1..].iter().all(u8::is_ascii_hexdigit);
        if store.locate("").as_bytes().windows(3).any(is_escape) {
            return Err(refuse(format!("{name}: Delta's tools misread a path with an escape such as %20; move it")));
        }
        Ok(Self { store, site, name, engine: OnceLock::new() })
    }

    /// The kernel's means to read files.
    pub fn engine(&self) -> &dyn Engine {
        let start = || -> Arc<dyn Engine> {
            let objects: Arc<dyn ObjectStore> = match &self.site {
                Site::Folder(_) => Arc::new(LocalFileSystem::new()),
                Site::Bucket(bucket) => bucket.objects(),
            };
            Arc::new(DefaultEngineBuilder::new(objects).build())
        };
        &**self.engine.get_or_init(start)
    }

    /// The table at `version`.
    pub fn snapshot(&self, version: u64) -> Result<SnapshotRef> {
        let snapshot = Snapshot::builder_for(self.url()?).at_version(version).build(self.engine());
        snapshot.map_err(|error| self.kernel_error(&error))
    }

    /// The URL of the table's folder, which must exist.
    fn url(&self) -> Result<Url> {
        let url = match &self.site {
            Site::Folder(folder) => {
                Url::from_directory_path(folder.canonicalize().map_err(|error| self.read_error(&error))?).ok()
            }
            Site::Bucket(bucket) => bucket_url(&bucket.locate("")),
        };
        url.ok_or_else(|| self.invalid("its path cannot be written as a URL; move it"))
    }

    /// The content of a small file, or `None` if there is none.
    pub fn read(&self, path: &str) -> Result<Option<bytes::Bytes>> {
        match self.store.read(path) {
            Err(error) if error.kind() == IoErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| self.read_error(&error)),
        }
    }

    /// The error for a table that is damaged, or that uses something that Ripple cannot read.
    pub fn invalid(&self, why: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Input, format!("cannot read the Delta table {self}: {why}"))
    }

    pub fn read_error(&self, error: &io::Error) -> Error {
        Error::new(ErrorKind::Storage, format!("cannot read the Delta table {self}: {error}"))
    }

    pub fn write_error(&self, error: &dyn fmt::Display) -> Error {
        Error::new(ErrorKind::Storage, format!("cannot write the Delta table {self}: {error}"))
    }

    /// Converts an error of the kernel. A failure of the store is a `Storage` error, since trying again may help.
    pub fn kernel_error(&self, error: &KernelError) -> Error {
        use KernelError::{FileNotFound, IOError, ObjectStore, Parquet};
        use parquet::errors::ParquetError::External;
        let error = error.without_backtrace();
        let message = match &self.site {
            Site::Folder(_) => error.to_string(),
            Site::Bucket(bucket) => bucket.hide_secrets(error.to_string()),
        };
        match error {
            IOError(_) | ObjectStore(_) | FileNotFound(_) | Parquet(External(_)) => {
                self.read_error(&io::Error::other(message))
            }
            _ => self.invalid(message),
        }
    }
}

/// `s3://bucket/prefix/` as a URL. The prefix is plain text, so characters such as `#` have to be escaped.
fn bucket_url(text: &str) -> Option<Url> {
    let (bucket, prefix) = text.strip_prefix("s3://")?.split_once('/')?;
    let mut url = Url::parse(&format!("s3://{bucket}/")).ok()?;
    url.path_segments_mut().ok()?.clear().extend(prefix.split('/'));
    Some(url)
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
