//! A Pond's record of its failed runs. A failed run commits no manifest, so each gets a small file of its own.
//!
//! The record is only for people to read. No run depends on it, so it is not synced, and a damaged file is left out.

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Result, Stamp, store::Folder};

/// The folder of the record, under the Pond's folder.
const FAILURES: &str = "failures";
/// How many of the newest failures are kept.
const KEPT_FAILURES: usize = 100;

/// Adds `failure`, of a run that began at `stamp`, and deletes the oldest ones.
pub fn record(folder: &Folder, stamp: Stamp, failure: &impl Serialize) -> Result<()> {
    let file = format!("{FAILURES}/{stamp:020}.json");
    let written = serde_json::to_vec(failure).map_err(Into::into);
    let written = written.and_then(|bytes| folder.store().overwrite(&folder.path(&file), &bytes));
    written.map_err(|error| Error::io("write", &folder.locate(&file), error))?;
    let files = files(folder)?;
    folder.delete_all(&files[..files.len().saturating_sub(KEPT_FAILURES)])
}

/// The recorded failures, oldest first.
pub fn read<T: DeserializeOwned>(folder: &Folder) -> Result<Vec<T>> {
    let read = |file: &String| serde_json::from_slice(&folder.store().read(&folder.path(file)).ok()?).ok();
    Ok(files(folder)?.iter().filter_map(read).collect())
}

/// Replaces each recorded failure by what `edit` makes of it, and deletes those that are damaged.
pub fn edit<T: Serialize + DeserializeOwned>(folder: &Folder, edit: impl Fn(T) -> T) -> Result<()> {
    for file in files(folder)? {
        let path = folder.path(&file);
        let edited = folder.store().read(&path).and_then(|old| match serde_json::from_slice(&old).map(&edit) {
            Ok(failure) => match serde_json::to_vec(&failure)? {
                new if new == old => Ok(()),
                new => folder.store().overwrite(&path, &new),
            },
            Err(_) => folder.store().delete(&path),
        });
        edited.map_err(|error| Error::io("write", &folder.locate(&file), error))?;
    }
    Ok(())
}

/// The paths of the record's files, oldest first.
fn files(folder: &Folder) -> Result<Vec<String>> {
    let mut files: Vec<_> = folder.list(FAILURES)?.iter().map(|found| format!("{FAILURES}/{}", found.name)).collect();
    files.sort();
    Ok(files)
}
