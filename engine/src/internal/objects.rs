//! Input files that are in a bucket. Every call blocks.

use std::io::{self, ErrorKind as IoErrorKind};

use ripple_storage::store::{Cache, RemoteStore, Store, open_s3};

pub use ripple_storage::store::Listed as Object;

use crate::{Error, ErrorKind, Result};

/// The objects of one bucket, by their keys. Any number of threads may use it at once.
#[derive(Debug)]
pub struct Objects(RemoteStore);

impl Objects {
    /// Opens the bucket at `url`. No request is sent yet.
    pub fn open(url: &str) -> Result<Self> {
        open_s3(url, Cache::new(None, 0)).map(Self).map_err(|error| Error::new(ErrorKind::Input, error.to_string()))
    }

    /// The object `key`, or `None` if the bucket says that there is none.
    pub fn find(&self, key: &str) -> Result<Option<Object>> {
        match self.0.stat(key) {
            Err(error) if error.kind() == IoErrorKind::NotFound => Ok(None),
            found => found.map(Some).map_err(|error| self.unreadable(key, &error)),
        }
    }

    /// The objects and folders that are directly in `folder`.
    pub fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.0.list(folder).map_err(|error| self.unreadable(folder, &error))
    }

    /// The `len` bytes of the object `key` from `offset` on, or `None` if it no longer has this `identity`.
    pub fn read(&self, key: &str, identity: u64, offset: u64, len: u64) -> Result<Option<impl AsRef<[u8]> + use<>>> {
        let (bytes, object) = self.0.read_range(key, offset..offset + len).map_err(|e| self.unreadable(key, &e))?;
        Ok((object.identity == identity && bytes.len() as u64 == len).then_some(bytes))
    }

    fn unreadable(&self, key: &str, error: &io::Error) -> Error {
        let message = format!("cannot read {}: {error}; check the URL and the credentials", self.0.locate(key));
        Error::new(ErrorKind::Input, message)
    }
}
