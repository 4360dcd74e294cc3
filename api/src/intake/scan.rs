//! Compares the files that are there now with the record. Only files that look new or changed are read. Every call
//! blocks.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use ripple_engine::Result;

use super::{
    Load,
    record::{FileRecord, TakenFile, pattern_text},
};
use crate::{
    input::{
        InputFile, ListedFile, Listing, PartialFileRisk, path_text, real_path, relative_path, still_being_written,
        wait_for_writers,
    },
    observer::Observer,
    write::Mode,
};

/// A file that is there now.
pub struct PresentFile {
    pub listed: ListedFile,
    /// Its contents, if they had to be looked at.
    pub file: Option<InputFile>,
    /// Its entry for the next record.
    pub entry: TakenFile,
    /// Its position in the last record, if it has been taken before.
    pub known: Option<usize>,
    /// Whether its contents are new to the table.
    pub has_changed: bool,
}

/// Lists the files that `load` names from the folder `dir`, in order, and finds out which are new or changed.
pub fn scan(
    load: &Load,
    dir: &Path,
    record: &FileRecord,
    has_table: bool,
    observer: &dyn Observer,
) -> Result<Vec<PresentFile>> {
    let is_feed = matches!(load.mode, Mode::Append | Mode::Upsert);
    let mut present = match_paths(load, dir, record, list(load, dir, record, is_feed && has_table)?);
    let claimed: HashSet<usize> = present.iter().filter_map(|file| file.known).collect();

    let unfinished = wait(load, &mut present);
    if let Some(first) = unfinished.first().filter(|_| !is_feed || (!has_table && present.is_empty())) {
        return Err(still_being_written(first));
    }
    for file in &unfinished {
        observer.warn(&format!("{} is still being written, so a later run will take it", file.path.display()));
    }
    // A new file with no bytes is left for a later run, because a program creates a file before it writes to it.
    let is_blank =
        |file: &PresentFile| file.known.is_none() && file.listed.stamp.is_some_and(|stamp| stamp.bytes() == 0);
    if is_feed && (has_table || !present.iter().all(is_blank)) {
        present.retain(|file| !is_blank(file));
    }

    fetch(present.iter_mut().filter(|file| file.has_changed))?;
    let mut gone = MissingFiles::new(record, &claimed);
    let mut ids = record.next_id()..;
    for file in &mut present {
        let Some(contents) = &file.file else { continue };
        file.entry.checksum = Some(contents.checksum()?);
        contents.check_unchanged()?;
        file.known = file.known.or_else(|| gone.claim(&file.entry));
        let before = file.known.map(|known| &record.files[known]);
        file.has_changed = before.is_none_or(|before| fingerprint(before) != fingerprint(&file.entry));
        file.entry.id = before.map(|before| before.id).or_else(|| ids.next()).unwrap_or_default();
    }
    Ok(present)
}

/// Fetches those of `files` that have not been fetched yet.
pub fn fetch<'a>(files: impl Iterator<Item = &'a mut PresentFile>) -> Result<()> {
    let missing: Vec<_> = files.filter(|file| file.file.is_none()).collect();
    let listed: Vec<_> = missing.iter().map(|file| file.listed.clone()).collect();
    for (file, contents) in missing.into_iter().zip(InputFile::fetch(&listed)?) {
        file.file = Some(contents);
    }
    Ok(())
}

/// Lists the files. With `may_be_archived`, a pattern need not match any. A plain path that never had a file is still
/// an error, because it is probably mistyped.
fn list(load: &Load, dir: &Path, record: &FileRecord, may_be_archived: bool) -> Result<Vec<ListedFile>> {
    let mut listing = Listing::new(dir, &load.patterns)?;
    let had_files = |pattern: usize| {
        let pattern = &load.patterns[pattern];
        let text = pattern_text(pattern);
        let path = path_text(&real_path(&crate::input::resolve(dir, pattern)));
        record.files.iter().any(|file| file.pattern == text || file.path == path)
    };
    // A feed's first run may find files for only some of its patterns.
    let is_lenient = may_be_archived || (matches!(load.mode, Mode::Append | Mode::Upsert) && !listing.files.is_empty());
    listing.unmatched.retain(|found| !is_lenient || (found.is_missing && !had_files(found.pattern)));
    listing.complete()
}

/// Finds each file in the record by its path. Those that may have changed are marked so.
fn match_paths(load: &Load, dir: &Path, record: &FileRecord, files: Vec<ListedFile>) -> Vec<PresentFile> {
    let real_dir = real_path(dir);
    let present = |listed: ListedFile| {
        let entry = TakenFile {
            id: 0,
            path: path_text(&listed.real_path),
            relative_path: path_text(&relative_path(&real_dir, &listed.real_path)),
            pattern: pattern_text(&load.patterns[listed.pattern]),
            name: listed.name.clone(),
            partitions: listed.partitions.clone(),
            stamp: listed.stamp.unwrap_or_default(),
            inode: listed.inode,
            checksum: None,
        };
        PresentFile { listed, file: None, entry, known: None, has_changed: true }
    };
    let mut files: Vec<_> = files.into_iter().map(present).collect();

    let spellings: [fn(&TakenFile) -> &str; 2] = [|file| &file.path, |file| &file.relative_path];
    for spelling in spellings {
        let claimed: HashSet<_> = files.iter().filter_map(|file| file.known).collect();
        let unclaimed = record.files.iter().enumerate().filter(|(index, _)| !claimed.contains(index));
        let mut by_path: HashMap<_, _> = unclaimed.map(|(index, file)| (spelling(file), index)).collect();
        for file in files.iter_mut().filter(|file| file.known.is_none()) {
            file.known = by_path.remove(spelling(&file.entry));
        }
    }
    for file in &mut files {
        if let Some(before) = file.known.map(|known| &record.files[known]) {
            file.has_changed = file.listed.stamp != Some(before.stamp);
            file.entry.id = before.id;
            file.entry.checksum = before.checksum;
        }
    }
    files
}

/// Waits for the files that may have changed. Those that stay unfinished are taken out of `present`, and returned.
fn wait(load: &Load, present: &mut Vec<PresentFile>) -> Vec<ListedFile> {
    let risk = match load.mode {
        Mode::Append => PartialFileRisk::CutRow,
        // A correction withdraws the rows that it lacks.
        Mode::Upsert if present.iter().all(|file| file.known.is_none() || !file.has_changed) => {
            PartialFileRisk::LateRows
        }
        _ => PartialFileRisk::StoredRows,
    };
    let changed: Vec<_> = (0..present.len()).filter(|index| present[*index].has_changed).collect();
    let mut listed: Vec<_> = changed.iter().map(|index| present[*index].listed.clone()).collect();
    let unfinished = wait_for_writers(&mut listed, risk);
    for (index, listed) in changed.iter().zip(listed) {
        let file = &mut present[*index];
        file.entry.stamp = listed.stamp.unwrap_or_default();
        file.entry.inode = listed.inode;
        file.listed = listed;
    }
    let mut removed: Vec<_> = unfinished.iter().rev().map(|at| present.remove(changed[*at]).listed).collect();
    removed.reverse();
    removed
}

/// The size and the checksum, which are equal for files with the same contents.
fn fingerprint(file: &TakenFile) -> (u64, Option<u32>) {
    (file.stamp.bytes(), file.checksum)
}

/// The files of the record that are no longer at their paths, indexed by their contents.
struct MissingFiles<'a> {
    record: &'a FileRecord,
    by_contents: HashMap<(u64, Option<u32>), Vec<usize>>,
}

impl<'a> MissingFiles<'a> {
    /// Collects the files of `record` whose positions are not among the `claimed` ones.
    fn new(record: &'a FileRecord, claimed: &HashSet<usize>) -> Self {
        let mut by_contents: HashMap<_, Vec<_>> = HashMap::new();
        for (index, file) in record.files.iter().enumerate().filter(|(index, _)| !claimed.contains(index)) {
            by_contents.entry(fingerprint(file)).or_default().push(index);
        }
        Self { record, by_contents }
    }

    /// Finds the missing file that has moved to become `file`, and removes it from the list. Equal contents are not
    /// enough, because two days may bring the same rows. The file must have the same inode, or the same name below its
    /// pattern's folder.
    fn claim(&mut self, file: &TakenFile) -> Option<usize> {
        let candidates = self.by_contents.get_mut(&fingerprint(file))?;
        let has_moved = |index: &usize| {
            let before = &self.record.files[*index];
            let was_renamed = file.inode.is_some() && before.inode == file.inode;
            before.partitions == file.partitions && (was_renamed || before.name == file.name)
        };
        candidates.iter().position(has_moved).map(|at| candidates.remove(at))
    }
}
