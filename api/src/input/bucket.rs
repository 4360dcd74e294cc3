//! Input files that are in a bucket.

use ripple_engine::{
    Error, ErrorKind, Result,
    internal::{Object, Objects},
};

use super::paths::{GLOB_MARKS, GLOB_OPTIONS};
use crate::credentials::hide_in_error;

/// What an `s3://` URL names.
pub struct Matches<'a> {
    /// The URL without its last part.
    pub parent: &'a str,
    pub store: Objects,
    /// In order of name.
    pub objects: Vec<Object>,
}

/// The object at `url` or, if its last part is a glob, those that match. It blocks.
pub fn find(url: &str) -> Result<Matches<'_>> {
    search(url).map_err(hide_in_error)
}

fn search(url: &str) -> Result<Matches<'_>> {
    let fail = |message: String| Error::new(ErrorKind::Input, message);
    let (scheme, place) = url.split_once("://").unwrap_or_default();
    // These two may hold a password or a signature, so they are not shown.
    if scheme != "s3" {
        return Err(fail(format!("{scheme}:// URLs cannot be read, only s3:// ones; download the file first")));
    }
    if place.split_once('/').is_none_or(|(bucket, _)| bucket.contains([':', '@'])) {
        let advice = "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
        return Err(fail(format!("a URL names a bucket and its files, as in s3://bucket/drops/*.csv; {advice}")));
    }
    let (parent, name) = url.rsplit_once('/').unwrap_or_default();
    let store = Objects::open(parent)?;
    let objects = if name.contains(GLOB_MARKS) {
        let glob = glob::Pattern::new(name).map_err(|error| fail(format!("{url}: {error}")))?;
        store.list()?.into_iter().filter(|object| glob.matches_with(&object.name, GLOB_OPTIONS)).collect()
    } else {
        vec![store.find(name)?]
    };
    Ok(Matches { parent, store, objects })
}
