//! Reads a part of an object that another tool wrote, with no cache and no read-ahead.

use std::{io, ops::Range};

use bytes::Bytes;
use object_store::{GetOptions, GetRange};

use super::{RemoteStore, listed};
use crate::store::Listed;

impl RemoteStore {
    /// The bytes at `range` of an object, and the version that they belong to. It takes one request.
    pub fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<(Bytes, Listed)> {
        let (start, end) = (range.start, range.end);
        self.call(path, move |objects, at| async move {
            let options = GetOptions { range: Some(GetRange::Bounded(start..end)), ..GetOptions::default() };
            let found = objects.get_opts(&at, options).await?;
            let version = listed(&found.meta);
            Ok((found.bytes().await?, version))
        })
    }
}
