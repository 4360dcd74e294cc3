//! The files that a run has written but not yet committed.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use crate::{
    Error, Result, Stamp,
    cleanup::{Cleanup, check_writes_allowed},
    file_names,
    store::{Folder, Listed, Upload},
};

/// A marker file that exists while the holder of the Pond's lock has uncommitted files. If the next holder finds it,
/// the previous one has died.
pub(crate) const WRITING: &str = "WRITING";

/// Names and tracks a run's new files. Dropping it deletes those that were not kept.
///
/// Each name starts with the only version that the run can commit. Once that version exists, any such file that its
/// manifest does not list is certainly garbage. Before then, none is. So a build may take any length of time, and needs
/// no lease to protect its files.
#[derive(Debug)]
pub struct Staging {
    folder: Folder,
    version: u64,
    writer: u64,
    stamp: Stamp,
    holds_lock: bool,
    /// How many file names it has given out.
    count: AtomicU32,
    state: Arc<Mutex<State>>,
    _cleanup: Cleanup,
}

/// The part of a [`Staging`] that its clean-up needs.
#[derive(Debug, Default)]
struct State {
    /// The files to delete when the run ends.
    files: Vec<String>,
    /// Whether it has created [`WRITING`].
    has_writing_marker: bool,
    /// Whether the files have been deleted. When the process is about to exit, that can happen while the run is still
    /// going.
    is_discarded: bool,
}

impl State {
    fn check_usable(&self) -> io::Result<()> {
        if self.is_discarded { Err(io::Error::other("the run was cancelled")) } else { check_writes_allowed() }
    }

    /// Deletes the files, and makes any later write of this run fail.
    fn discard(&mut self, folder: &Folder) {
        self.is_discarded = true;
        // Files that stay behind are collected later, and a refusal is reported then.
        if folder.delete_all(&self.files).is_ok() && self.has_writing_marker {
            let _ = folder.store().delete(&folder.path(WRITING));
        }
    }
}

/// A file that some run wrote, whether or not it committed.
#[derive(Debug)]
pub(crate) struct StagedFile {
    /// Its path under the Pond's folder.
    pub path: String,
    /// The version that it was written for.
    pub version: u64,
    pub writer: u64,
    pub listed: Listed,
}

impl Staging {
    pub(crate) fn new(folder: Folder, version: u64, writer: u64, stamp: Stamp) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let cleanup = Cleanup::new({
            let state = state.clone();
            let folder = folder.clone();
            move || state.lock().discard(&folder)
        });
        Self { folder, version, writer, stamp, holds_lock: false, count: AtomicU32::new(0), state, _cleanup: cleanup }
    }

    /// Sets whether the run holds the Pond's lock. If it does, it creates [`WRITING`] before its first file.
    pub(crate) fn holding_lock(self, holds_lock: bool) -> Self {
        Self { holds_lock, ..self }
    }

    /// The Pond's folder.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The run's stamp.
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// A new path for a data file of `table`.
    pub(crate) fn data_name(&self, table: &str) -> String {
        format!("data/{table}/{}.parquet", self.next_stem())
    }

    /// A new path for an index file.
    pub(crate) fn index_name(&self) -> String {
        format!("state/{}.idx", self.next_stem())
    }

    /// A new name for a file of instructions to a cluster's executors.
    pub(crate) fn job_name(&self) -> String {
        format!("{}.job", self.next_stem())
    }

    fn next_stem(&self) -> String {
        file_names::stem(self.version, self.writer, self.count.fetch_add(1, Relaxed))
    }

    /// Every data and index file that any run has left in `folder`.
    pub(crate) fn list_all(folder: &Folder) -> Result<Vec<StagedFile>> {
        let tables = folder.list("data")?.into_iter().filter(|found| found.is_folder);
        let mut files = Vec::new();
        for place in tables.map(|table| format!("data/{}", table.name)).chain(["state".to_owned()]) {
            for listed in folder.list(&place)? {
                if let Some((version, writer)) = file_names::parse(&listed.name) {
                    files.push(StagedFile { path: format!("{place}/{}", listed.name), version, writer, listed });
                }
            }
        }
        Ok(files)
    }

    /// Starts writing `file`, which is deleted at the end of the run unless it is kept.
    pub(crate) fn create(&self, file: &str) -> Result<Box<dyn Upload>> {
        let store = self.folder.store();
        let failed = |error| Error::io("create", &self.folder.locate(file), error);
        let mut state = self.state.lock();
        state.check_usable().map_err(failed)?;
        if self.holds_lock && !state.has_writing_marker {
            state.has_writing_marker = true;
            store.overwrite(&self.folder.path(WRITING), &[]).map_err(failed)?;
        }
        state.files.push(file.to_owned());
        store.create(&self.folder.path(file)).map_err(failed)
    }

    /// As [`create`](Self::create), for a file whose whole content is `bytes`.
    pub(crate) fn write(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let mut upload = self.create(file)?;
        let written = upload.write_all(bytes).and_then(|()| upload.finish());
        written.map_err(|error| Error::io("write", &self.folder.locate(file), error))
    }

    /// Syncs the `wanted` files and stops tracking them, so that they are not deleted when this is dropped. Returns
    /// their paths.
    pub(crate) fn keep(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let failed = |error| Error::io("sync the new files of", &self.folder.locate(""), error);
        let mut state = self.state.lock();
        let paths: Vec<_> = state.files.iter().filter(|file| wanted(file)).map(|file| self.folder.path(file)).collect();
        self.folder.store().sync(&paths).and_then(|()| state.check_usable()).map_err(failed)?;
        Ok(state.files.extract_if(.., |file| wanted(file)).collect())
    }

    /// Syncs all of its files and stops tracking them. Returns their paths, for the run to
    /// [take over](Self::take_over).
    pub fn hand_over(&self) -> Result<Vec<String>> {
        self.keep(|_| true)
    }

    /// Starts tracking `files`, which were written for this run, as if it had created them.
    pub fn take_over(&self, files: impl IntoIterator<Item = String>) {
        // Tracked files may be deleted, so accept only paths that a writer of this version could have made.
        let is_ours = |file: &String| {
            let parts: Vec<&str> = file.split('/').collect();
            let is_placed = matches!(parts[..], ["state", _] | ["data", _, _]) && !parts.contains(&"..");
            is_placed && parts.last().and_then(|name| file_names::version(name)) == Some(self.version)
        };
        self.state.lock().files.extend(files.into_iter().filter(is_ours));
    }
}
