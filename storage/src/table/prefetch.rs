//! Fetches the files of new changes from a bucket, all at the same time. An update would otherwise wait for one after
//! another, if another machine wrote them.

use super::TableView;
use crate::{Stamp, store::Folder};

/// A larger file is left to its reader, which may need only some of its columns.
const MAX_FILE_BYTES: u64 = 512 << 10;
/// The most files that are fetched at once.
const MAX_FILES: usize = 32;

/// Small files that will soon be read, each with its size.
#[derive(Debug, Default)]
pub struct Prefetch<'a>(Vec<(&'a Folder, &'a str, u64)>);

impl<'a> Prefetch<'a> {
    /// Adds the log of `table` after `since`, and with `key_index` the newest part of that.
    pub fn add_changes(&mut self, table: &'a TableView, since: Stamp, key_index: bool) {
        let log = table.table.log.iter().filter(|segment| segment.last > since).flat_map(|segment| &segment.files);
        let run = table.table.key_index.as_ref().filter(|_| key_index).and_then(|index| index.newest_run());
        let files = log.map(|file| (file.path.as_str(), file.bytes)).chain(run.map(|run| (run.file(), run.bytes())));
        let small = files.filter(|(_, bytes)| table.folder.is_remote() && *bytes <= MAX_FILE_BYTES);
        self.0.extend(small.map(|(path, bytes)| (&table.folder, path, bytes)));
    }

    /// Brings the files into the store's cache. A failure is ignored, since the real read reports it.
    pub fn run(self) {
        std::thread::scope(|scope| {
            for (folder, path, bytes) in self.0.into_iter().take(MAX_FILES) {
                let fetch = move || folder.open(path)?.prefetch(std::slice::from_ref(&(0..bytes)));
                _ = std::thread::Builder::new().spawn_scoped(scope, fetch);
            }
        });
    }
}
