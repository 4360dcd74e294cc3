//! The files that a run has written but not yet committed.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{
    Error, Result, Stamp,
    store::{Folder, Upload},
};

/// Names and tracks a run's new files. Dropping it deletes those that were not kept.
///
/// Each name starts with the one version that the run can commit as. Once that version exists, any such file that it
/// does not name is garbage for certain; until then none is. That is what lets a build of any length land with no lease.
#[derive(Debug)]
pub struct Staging {
    folder: Folder,
    version: u64,
    writer: u64,
    stamp: Stamp,
    count: AtomicU32,
    files: Mutex<Vec<String>>,
}

impl Staging {
    pub(crate) fn new(folder: Folder, version: u64, writer: u64, stamp: Stamp) -> Self {
        Self { folder, version, writer, stamp, count: AtomicU32::new(0), files: Mutex::default() }
    }

    /// The Pond's folder.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The run's stamp.
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub(crate) fn data_name(&self, table: &str) -> String {
        format!("data/{table}/{}.parquet", self.next_stem())
    }

    pub(crate) fn index_name(&self) -> String {
        format!("state/{}.idx", self.next_stem())
    }

    pub(crate) fn job_name(&self) -> String {
        format!("{}.job", self.next_stem())
    }

    fn next_stem(&self) -> String {
        format!("{}-{:016x}-{}", self.version, self.writer, self.count.fetch_add(1, Relaxed))
    }

    /// The version that a file of this name was written for, or `None` if it is not one of ours.
    pub(crate) fn version_of(name: &str) -> Option<u64> {
        let stem = [".parquet", ".idx", ".job"].iter().find_map(|suffix| name.strip_suffix(suffix))?;
        let [version, writer, count] = stem.split('-').collect::<Vec<_>>()[..] else { return None };
        let ours = writer.len() == 16 && u64::from_str_radix(writer, 16).is_ok() && count.parse::<u32>().is_ok();
        version.parse().ok().filter(|_| ours)
    }

    pub(crate) fn create(&self, file: &str) -> Result<Box<dyn Upload>> {
        self.files.lock().push(file.to_owned());
        let created = self.folder.store().create(&self.folder.path(file));
        created.map_err(|error| Error::io("create", &self.folder.locate(file), error))
    }

    pub(crate) fn write(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let mut upload = self.create(file)?;
        let written = upload.write_all(bytes).and_then(|()| upload.finish());
        written.map_err(|error| Error::io("write", &self.folder.locate(file), error))
    }

    /// The paths of the new files that are `wanted`.
    pub(crate) fn paths(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        self.files.lock().iter().filter(|file| wanted(file)).map(|file| self.folder.path(file)).collect()
    }

    /// Makes all of its files durable and lets go of them, for the run to [take over](Self::take_over).
    pub fn hand_over(&self) -> Result<Vec<String>> {
        let synced = self.folder.store().sync(&self.paths(|_| true));
        synced.map_err(|error| Error::io("sync the new files of", &self.folder.locate(""), error))?;
        Ok(std::mem::take(&mut self.files.lock()))
    }

    /// Treats `files`, which another process wrote for this run, as its own.
    pub fn take_over(&self, files: impl IntoIterator<Item = String>) {
        // These may come to be deleted, so they must be what they claim.
        let is_ours = |file: &String| {
            let parts: Vec<&str> = file.split('/').collect();
            let is_placed = matches!(parts[..], ["state", _] | ["data", _, _]) && !parts.contains(&"..");
            is_placed && parts.last().and_then(|name| Self::version_of(name)) == Some(self.version)
        };
        self.files.lock().extend(files.into_iter().filter(is_ours));
    }

    /// Spares the `wanted` files when this is dropped.
    pub(crate) fn keep(&self, wanted: impl Fn(&str) -> bool) {
        self.files.lock().retain(|file| !wanted(file));
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        for file in self.files.get_mut().iter() {
            // One that stays behind is collected after the next commit.
            let _ = self.folder.store().delete(&self.folder.path(file));
        }
    }
}
