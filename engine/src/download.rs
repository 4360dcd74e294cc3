//! Input files that are in a bucket.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use ripple_storage::store::{Cache, Listed, Store, open_s3};

use crate::{Error, ErrorKind, Result};

const PIECE_BYTES: u64 = 4 << 20;

/// Copies into `folder` the object at the `s3://` `url` or, given a `pattern`, those beside it whose names the pattern
/// accepts. It blocks. Not part of the stable API.
pub fn download(url: &str, pattern: Option<&dyn Fn(&str) -> bool>, folder: &Path) -> Result<Vec<PathBuf>> {
    let input = |message: String| Error::new(ErrorKind::Input, message);
    let (parent, name) = url.rsplit_once('/').unwrap_or((url, ""));
    let store = open_s3(parent, Cache::new(None, 0)).map_err(|error| input(error.to_string()))?;
    let failed = |name: &str, error: io::Error| {
        input(format!("cannot read {}: {error}; check the URL and the credentials", store.locate(name)))
    };
    let mut found = match pattern {
        Some(accepts) => {
            store.list("").map(|all| all.into_iter().filter(|file| !file.is_folder && accepts(&file.name)).collect())
        }
        None => store.stat(name).map(|file| vec![file]),
    }
    .map_err(|error| failed(name, error))?;
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found.iter().map(|file| copy(&store, file, folder).map_err(|error| failed(&file.name, error))).collect()
}

fn copy(store: &dyn Store, Listed { name, .. }: &Listed, folder: &Path) -> io::Result<PathBuf> {
    let path = folder.join(Path::new(name).file_name().ok_or(io::ErrorKind::InvalidFilename)?);
    // The object is pinned before its size is asked, so a replacement in between fails the read.
    let (object, bytes, mut out) = (store.open(name)?, store.stat(name)?.bytes, File::create(&path)?);
    for start in (0..bytes).step_by(PIECE_BYTES as usize) {
        out.write_all(&object.read(start, PIECE_BYTES.min(bytes - start) as usize)?)?;
    }
    Ok(path)
}
