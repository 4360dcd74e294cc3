//! Deletes the files that no version has needed during the last grace period.
//!
//! The *floor* is the version that was current when the grace period began. Readers may still be using it, or any later
//! version. Suppose that a file was written for a version up to the floor, and the floor does not list it. Then no
//! later version lists it either, because a manifest lists only files of its parent and files that were written for
//! itself. So that file is garbage. Files for versions that do not exist yet are never deleted, so a writer that can
//! still commit loses none.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use super::policy::{self, COLLECT_EVERY, KEPT_MANIFESTS};
use crate::{
    Env, Error, Result, Snapshot, Staging, Stamp,
    chain::{HEAD, HeadHint, MANIFESTS, read_manifest, version_of_manifest},
    manifest::Manifest,
    staging::StagedFile,
    store::{Folder, Listed},
};

/// What a collection deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Collected {
    /// How many files.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
}

impl std::ops::AddAssign for Collected {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.bytes += other.bytes;
    }
}

/// Whether garbage should be collected after the commit from `previous` to `head`.
pub fn is_collection_due(previous: &Snapshot, head: &Snapshot, grace: Duration) -> Result<bool> {
    let folder = head.folder();
    let head = head.manifest();
    if policy::has_paused(previous.manifest(), head, grace) {
        return Ok(true);
    }
    if !head.version.is_multiple_of(COLLECT_EVERY) {
        return Ok(false);
    }
    let last_chance = read_manifest(folder, head.version - COLLECT_EVERY)?;
    Ok(last_chance.is_none_or(|last| !policy::should_skip_collection(last.committed, head.committed, grace)))
}

/// Deletes the garbage of the Pond of `head`, which does not have to be the newest version. If the store refuses to
/// delete a data or index file, the others are still deleted.
pub fn collect_garbage(env: &Env, head: &Snapshot, grace: Duration) -> Result<Collected> {
    let folder = head.folder();
    let head = head.manifest();
    let mut manifests = folder.list(MANIFESTS)?;
    manifests.sort_by(|a, b| a.name.cmp(&b.name));
    let floor = floor(folder, &versions_leading_to(head.version, &manifests), cutoff(env, grace))?.unwrap_or_default();

    let files = Staging::list_all(folder)?;
    let uncommitted = never_committed(folder, &files, floor.version, head)?;
    // After a restore, an old manifest may be from another history. The files of `head` are safe even then.
    let needed: HashSet<&str> = file_names(&floor).chain(file_names(head)).collect();
    let (garbage, kept): (Vec<_>, Vec<_>) = files.iter().partition(|file| {
        let name = file.listed.name.as_str();
        (file.version <= floor.version || uncommitted.contains(name)) && !needed.contains(name)
    });

    let paths = |files: &[&StagedFile]| Vec::from_iter(files.iter().map(|file| file.path.clone()));
    folder.retain_cached(&paths(&kept));
    let files_deleted = folder.delete_all(&paths(&garbage));
    let mut collected = collect_manifests(folder, manifests, floor.version, head)?;
    files_deleted?;
    collected += sum(garbage.iter().map(|file| &file.listed));
    Ok(collected)
}

/// The names of the files that `manifest` lists, without their folders. Names are unique, and paths cannot be compared,
/// because a disk that ignores letter case may list a table's folder in another spelling.
fn file_names(manifest: &Manifest) -> impl Iterator<Item = &str> {
    manifest.files().into_iter().filter_map(|file| file.rsplit('/').next())
}

/// The names of files that were written for a version after `floor` by a run that was killed or lost a race. No reader
/// knows of them, so they need no grace period.
fn never_committed<'a>(
    folder: &Folder,
    files: &'a [StagedFile],
    floor: u64,
    head: &Manifest,
) -> Result<HashSet<&'a str>> {
    let mut by_version = BTreeMap::<u64, Vec<&StagedFile>>::new();
    for file in files.iter().filter(|file| floor < file.version && file.version <= head.version) {
        by_version.entry(file.version).or_default().push(file);
    }
    let mut names = HashSet::new();
    for (version, files) in by_version {
        // If only one writer left files for a version, it nearly always committed them, so skip reading that manifest.
        let writers: BTreeSet<u64> = files.iter().map(|file| file.writer).collect();
        let manifest = match version == head.version {
            true => Some(head.clone()),
            false if writers.len() > 1 => read_manifest(folder, version)?,
            false => None,
        };
        if let Some(manifest) = manifest {
            let committed: HashSet<&str> = file_names(&manifest).collect();
            names.extend(files.iter().map(|file| file.listed.name.as_str()).filter(|name| !committed.contains(name)));
        }
    }
    Ok(names)
}

/// Deletes the manifests that are before `floor` and too old to be kept as history. `manifests` must be in order.
fn collect_manifests(folder: &Folder, mut manifests: Vec<Listed>, floor: u64, head: &Manifest) -> Result<Collected> {
    let oldest_in_history = (head.version + 1).saturating_sub(KEPT_MANIFESTS).max(head.kept_from.unwrap_or(0));
    let oldest_kept = floor.min(oldest_in_history);
    manifests.retain(|found| match found.name.strip_suffix(".tmp").and_then(|draft| draft.rsplit_once('.')) {
        Some((name, _)) => version_of_manifest(name).is_some_and(|version| version < floor),
        None => version_of_manifest(&found.name).is_some_and(|version| version < oldest_kept),
    });
    if manifests.is_empty() {
        return Ok(Collected::default());
    }
    // A crash may undo any of the deletions. `HEAD` must be durable first, so that no reader starts from a deleted
    // version.
    let hint = HeadHint::write(folder, head.version).and_then(|_| folder.store().sync(&[folder.path(HEAD)]));
    hint.map_err(|error| Error::io("write", &folder.locate(HEAD), error))?;
    let paths: Vec<_> = manifests.iter().map(|found| format!("{MANIFESTS}/{}", found.name)).collect();
    // On disk, they are deleted strictly from the oldest. `Transaction::continues_history` relies on that.
    let together = if folder.is_remote() { paths.len() } else { 1 };
    paths.chunks(together).try_for_each(|paths| folder.delete_all(paths))?;
    Ok(sum(manifests.iter()))
}

fn sum<'a>(files: impl ExactSizeIterator<Item = &'a Listed>) -> Collected {
    Collected { files: files.len() as u64, bytes: files.map(|file| file.bytes).sum() }
}

/// Whether there are files for the version after `head`, all of them older than `grace`. Their writer has probably
/// died. They become garbage as soon as any other commit takes that version.
pub fn has_stale_orphans(env: &Env, head: &Snapshot, grace: Duration) -> Result<bool> {
    let next_version = head.manifest().version + 1;
    let orphans = Staging::list_all(head.folder())?.into_iter().filter(|file| file.version == next_version);
    Ok(orphans.map(|file| file.listed.modified).max().is_some_and(|latest| latest <= cutoff(env, grace)))
}

/// The time at which the current grace period began.
fn cutoff(env: &Env, grace: Duration) -> Stamp {
    env.clock().now().saturating_sub(grace.as_micros().try_into().unwrap_or(Stamp::MAX))
}

/// The versions in `manifests` that lead to `head` without a gap, in order.
fn versions_leading_to(head: u64, manifests: &[Listed]) -> Vec<u64> {
    let listed: HashSet<u64> = manifests.iter().filter_map(|found| version_of_manifest(&found.name)).collect();
    let mut versions: Vec<u64> = (1..=head).rev().take_while(|version| listed.contains(version)).collect();
    versions.reverse();
    versions
}

/// The newest of `versions` that was committed by `cutoff`.
fn floor(folder: &Folder, versions: &[u64], cutoff: Stamp) -> Result<Option<Manifest>> {
    let mut low = 0;
    let mut high = versions.len();
    let mut found = None;
    while low < high {
        let middle = low.midpoint(high);
        match read_manifest(folder, versions[middle])? {
            Some(manifest) if manifest.committed > cutoff => high = middle,
            // A missing manifest was collected by another writer, so it counts as old.
            older => (low, found) = (middle + 1, older.or(found)),
        }
    }
    // A writer that lost a race may leave a manifest that has no child. It does not show which files are needed.
    let Some(floor) = found else { return Ok(None) };
    let is_head = versions.last() == Some(&floor.version);
    let continued =
        is_head || read_manifest(folder, floor.version + 1)?.is_some_and(|next| next.parent == floor.writer);
    Ok(continued.then_some(floor))
}
