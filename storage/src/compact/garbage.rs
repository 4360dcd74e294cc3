//! Deleting the files that nothing has needed for a grace period.
//!
//! Call the version that was current when the grace period began the *floor*. Readers may hold it or any later one. A
//! file written for a version up to the floor, and not named by the floor, is named by no later version either: each
//! manifest takes its files from the one before, or writes them for itself. Files for later versions are never touched,
//! so a writer that can still commit loses none.

use std::{collections::HashSet, time::Duration};

use super::policy::{self, COLLECT_EVERY, KEPT_MANIFESTS};
use crate::{
    Env, Error, Result, Snapshot, Staging, Stamp,
    manifest::Manifest,
    snapshot::{HEAD, MANIFESTS, read_manifest, version_of_manifest, write_hint},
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

/// Collects garbage if the commit from `previous` to `head` is due to. The commit stands whatever happens here.
pub fn collect_if_due(env: &Env, previous: &Snapshot, head: &Snapshot, grace: Duration) {
    let collect = |is_due: bool| is_due.then(|| collect_garbage(env, head, grace)).transpose();
    if let Err(error) = is_due(previous, head, grace).and_then(collect) {
        tracing::warn!(%error, "garbage stays until a later run");
    }
}

fn is_due(previous: &Snapshot, head: &Snapshot, grace: Duration) -> Result<bool> {
    let (folder, head) = (head.folder(), head.manifest());
    if policy::has_paused(previous.manifest(), head, grace) {
        return Ok(true);
    }
    if !head.version.is_multiple_of(COLLECT_EVERY) {
        return Ok(false);
    }
    let last_chance = read_manifest(folder, head.version - COLLECT_EVERY)?;
    Ok(last_chance.is_none_or(|last| !policy::is_too_soon(last.committed, head.committed, grace)))
}

/// Deletes the garbage of the Pond that has reached at least `head`.
pub fn collect_garbage(env: &Env, head: &Snapshot, grace: Duration) -> Result<Collected> {
    let folder = head.folder();
    let mut manifests = folder.list(MANIFESTS)?;
    manifests.sort_by(|a, b| a.name.cmp(&b.name));
    let versions = manifests.iter().filter_map(|found| version_of_manifest(&found.name));
    let versions: Vec<u64> = versions.filter(|version| *version <= head.manifest().version).collect();
    let Some(floor) = floor(folder, &versions, cutoff(env, grace))? else { return Ok(Collected::default()) };

    // No name is used twice, and a disk that ignores letter case may list a table's folder in another spelling.
    let needed: HashSet<&str> = floor.files().into_iter().filter_map(|file| file.rsplit('/').next()).collect();
    let mut garbage = staged_files(folder)?;
    garbage.retain(|(_, version, found)| *version <= floor.version && !needed.contains(found.name.as_str()));
    let oldest_kept = floor.version.min((head.manifest().version + 1).saturating_sub(KEPT_MANIFESTS));
    if versions.first().is_some_and(|oldest| *oldest < oldest_kept) {
        // A crash may undo any of the deletions, so the hint must already be past them all.
        let hint = write_hint(folder, head.manifest().version).and_then(|()| folder.store().sync(&[folder.path(HEAD)]));
        hint.map_err(|error| Error::io("write", &folder.locate(HEAD), error))?;
    }
    let outdated = |found: &Listed| match found.name.strip_suffix(".tmp").and_then(|draft| draft.rsplit_once('.')) {
        Some((name, _)) => version_of_manifest(name).is_some_and(|version| version < floor.version),
        None => version_of_manifest(&found.name).is_some_and(|version| version < oldest_kept),
    };
    let manifests = manifests.into_iter().filter(outdated).map(|found| (format!("{MANIFESTS}/{}", found.name), found));

    let mut collected = Collected::default();
    for (file, found) in garbage.into_iter().map(|(file, _, found)| (file, found)).chain(manifests) {
        folder
            .store()
            .delete(&folder.path(&file))
            .map_err(|error| Error::io("delete", &folder.locate(&file), error))?;
        collected = Collected { files: collected.files + 1, bytes: collected.bytes + found.bytes };
    }
    Ok(collected)
}

/// Whether a writer that wrote nothing during `grace` left files for the version after `head`. They become garbage
/// once any other commit takes that version.
pub fn has_stale_orphans(env: &Env, head: &Snapshot, grace: Duration) -> Result<bool> {
    let orphans = staged_files(head.folder())?.into_iter().filter(|(_, version, _)| *version > head.manifest().version);
    Ok(orphans.map(|(_, _, found)| found.modified).max().is_some_and(|latest| latest <= cutoff(env, grace)))
}

fn cutoff(env: &Env, grace: Duration) -> Stamp {
    env.clock().now().saturating_sub(grace.as_micros().try_into().unwrap_or(Stamp::MAX))
}

/// The newest of `versions` that was committed by `cutoff`.
fn floor(folder: &Folder, versions: &[u64], cutoff: Stamp) -> Result<Option<Manifest>> {
    let (mut low, mut high, mut found) = (0, versions.len(), None);
    while low < high {
        let middle = low.midpoint(high);
        match read_manifest(folder, versions[middle])? {
            Some(manifest) if manifest.committed > cutoff => high = middle,
            // One that is gone was collected by a rival, so it is old.
            older => (low, found) = (middle + 1, older.or(found)),
        }
    }
    // A stray manifest, left by a writer that was overtaken, has no successor and says nothing of what is needed.
    let Some(floor) = found else { return Ok(None) };
    let is_head = versions.last() == Some(&floor.version);
    let continued =
        is_head || read_manifest(folder, floor.version + 1)?.is_some_and(|next| next.parent == floor.writer);
    Ok(continued.then_some(floor))
}

/// Every data and index file that a run wrote, with the version that it was written for.
fn staged_files(folder: &Folder) -> Result<Vec<(String, u64, Listed)>> {
    let tables = folder.list("data")?.into_iter().filter(|found| found.is_folder);
    let mut files = Vec::new();
    for place in tables.map(|table| format!("data/{}", table.name)).chain(["state".to_owned()]) {
        let ours = |found: Listed| Some((format!("{place}/{}", found.name), Staging::version_of(&found.name)?, found));
        files.extend(folder.list(&place)?.into_iter().filter_map(ours));
    }
    Ok(files)
}
