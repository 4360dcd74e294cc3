//! Finds a Pond's newest manifest. Each manifest names the one before it as its parent, so they form a chain.

use std::io::ErrorKind;

use crate::{
    Error, Result,
    manifest::Manifest,
    store::{Folder, overlapped},
};

/// The folder that holds a Pond's manifests.
pub(crate) const MANIFESTS: &str = "manifests";
/// The file that holds the [`HeadHint`].
pub(crate) const HEAD: &str = "HEAD";

/// A recent version, from which the search for the newest starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HeadHint {
    version: u64,
    /// The identity of the manifests' folder when the hint was written. If it is unchanged, no manifest was added or
    /// deleted.
    folder_identity: Option<u64>,
}

impl HeadHint {
    /// Reads the hint. It is `None` if the file is missing or damaged.
    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        Ok(read_if_present(folder, HEAD)?.and_then(|bytes| Self::parse(str::from_utf8(&bytes).ok()?)))
    }

    pub fn write(folder: &Folder, version: u64) -> std::io::Result<Self> {
        let hint = Self { version, folder_identity: folder_identity(folder) };
        folder.store().overwrite(&folder.path(HEAD), hint.text().as_bytes()).map(|()| hint)
    }

    /// The content of the file. The version is written twice, so that a partial write is not mistaken for another
    /// version.
    fn text(self) -> String {
        let identity = self.folder_identity.map(|identity| format!(" {identity:020}")).unwrap_or_default();
        format!("{0:020} {0:020}{identity}\n", self.version)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split_whitespace().map_while(|number| number.parse().ok());
        let hint = Self { version: numbers.next()?, folder_identity: numbers.nth(1) };
        (hint.text() == text).then_some(hint)
    }
}

/// The identity of the manifests' folder. A bucket has none and needs none, because it can list just the newer names.
fn folder_identity(folder: &Folder) -> Option<u64> {
    identity_on_disk(folder, MANIFESTS)
}

/// On disk, a number that changes whenever the manifest of `version` is written over.
pub(crate) fn manifest_identity(folder: &Folder, version: u64) -> Option<u64> {
    identity_on_disk(folder, &manifest_file(version))
}

fn identity_on_disk(folder: &Folder, file: &str) -> Option<u64> {
    if folder.is_remote() { None } else { Some(folder.store().stat(&folder.path(file)).ok()?.identity) }
}

/// The newest manifest, or an empty one if there is none. It is an error if a later one does not descend from it.
pub(crate) fn newest(folder: &Folder, hint: Option<HeadHint>) -> Result<Manifest> {
    let hinted_version = hint.map(|hint| hint.version);
    // A bucket must always be listed, so that request need not wait for the manifest.
    let list = || hinted_version.filter(|_| folder.is_remote()).map(|version| versions_after(folder, version));
    let read = || hinted_version.map(|version| read_manifest(folder, version));
    let (later, hinted) = overlapped(folder.store(), list, read);
    let newest = match hinted.transpose()?.flatten() {
        Some(hinted) if is_certainly_newest(folder, hint, &hinted)? => hinted,
        Some(hinted) => {
            let last = later.unwrap_or_else(|| versions_after(folder, hinted.version))?.pop();
            follow(folder, hinted, last)?
        }
        None => newest_listed(folder, hinted_version)?,
    };
    if newest.version > hinted_version.unwrap_or(0) {
        make_durable(folder, newest.version)?;
    }
    Ok(newest)
}

/// Whether `hinted` is known to be the newest manifest without a listing, which is slow when there are many.
pub(crate) fn is_certainly_newest(folder: &Folder, hint: Option<HeadHint>, hinted: &Manifest) -> Result<bool> {
    let recorded = hint.and_then(|hint| hint.folder_identity);
    // A folder's modification time is too coarse to show a commit right after the hint, so check the next version too.
    Ok(recorded.is_some()
        && recorded == folder_identity(folder)
        && read_if_present(folder, &manifest_file(hinted.version + 1))?.is_none())
}

/// Goes from `current` to the `last` manifest that is listed after it, and checks each one's parent.
fn follow(folder: &Folder, mut current: Manifest, last: Option<u64>) -> Result<Manifest> {
    let Some(last) = last else { return Ok(current) };
    while current.version < last {
        match read_manifest(folder, current.version + 1)? {
            Some(next) if next.parent == current.writer => current = next,
            // This reader was so slow that the versions which it was reading have been collected.
            _ if read_manifest(folder, current.version)?.is_none() => return newest_listed(folder, Some(last)),
            _ => return Err(broken_chain(folder, current.version, last)),
        }
    }
    Ok(current)
}

/// The error for a chain that ends at version `end`, although there are manifests up to `last`.
fn broken_chain(folder: &Folder, end: u64, last: u64) -> Error {
    Error::Storage(format!(
        "the history of Pond `{pond}` is broken: it leads to version {end}, but {manifests} also holds later versions, up to \
         {last}, that do not follow from it. This happens when a backup is copied over a newer Catchment. To go on from \
         version {end}, move the manifests after it elsewhere, or restore the backup into an empty folder. To go on from \
         version {last}, delete {head}",
        pond = folder.pond(),
        manifests = folder.locate(MANIFESTS),
        head = folder.locate(HEAD),
    ))
}

/// The newest manifest in a listing. It fails if that is older than `known_version`.
fn newest_listed(folder: &Folder, known_version: Option<u64>) -> Result<Manifest> {
    let listed = versions_after(folder, 0)?.pop();
    // The hint is written only after its manifest is durable, so going back would silently undo a commit.
    if let Some(lost) = known_version.filter(|known| listed < Some(*known)) {
        return Err(Error::Storage(format!(
            "{} is missing; restore it from a backup, or delete {} to go on from the version before it",
            folder.locate(&manifest_file(lost)),
            folder.locate(HEAD),
        )));
    }
    let Some(version) = listed else { return Ok(Manifest::default()) };
    let gone = || Error::io("read", &folder.locate(&manifest_file(version)), "it was listed but is not there");
    read_manifest(folder, version)?.ok_or_else(gone)
}

/// Syncs the manifest of a version that is newer than the hint, because its writer may have failed before the last
/// sync. Otherwise a power cut could lose that version after others have built on it, or have deleted files because of
/// it.
fn make_durable(folder: &Folder, version: u64) -> Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    let file = manifest_file(version);
    match folder.store().sync(&[folder.path(&file)]) {
        // A copy that cannot be written can still be read.
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported) => {
            Ok(())
        }
        synced => synced.map_err(|error| Error::io("sync", &folder.locate(&file), error)),
    }
}

/// `head` and those of its ancestors that are still kept, oldest first.
pub(crate) fn ancestry(folder: &Folder, head: &Manifest) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::from_iter((head.version > 0).then(|| head.clone()));
    while let Some(child) = manifests.last().filter(|child| child.version > 1) {
        match read_manifest(folder, child.version - 1)? {
            Some(parent) if parent.writer == child.parent => manifests.push(parent),
            _ => break,
        }
    }
    manifests.reverse();
    Ok(manifests)
}

/// The path of the manifest of `version`, under the Pond's folder.
pub(crate) fn manifest_file(version: u64) -> String {
    format!("{MANIFESTS}/{}", manifest_name(version))
}

fn manifest_name(version: u64) -> String {
    format!("{version:020}.json")
}

/// The version in a manifest's file name, or `None` for any other name.
pub(crate) fn version_of_manifest(name: &str) -> Option<u64> {
    name.strip_suffix(".json").filter(|digits| digits.len() == 20)?.parse().ok()
}

/// Reads and checks the manifest of `version`. It is `None` if there is no such file.
pub(crate) fn read_manifest(folder: &Folder, version: u64) -> Result<Option<Manifest>> {
    let file = manifest_file(version);
    read_if_present(folder, &file)?.map(|bytes| Manifest::decode(&bytes, version, &folder.locate(&file))).transpose()
}

/// Whether the manifest of `version` exists, and is the one that `writer` wrote.
pub(crate) fn was_written_by(folder: &Folder, version: u64, writer: u64) -> Result<bool> {
    let file = manifest_file(version);
    let Some(bytes) = read_if_present(folder, &file)? else { return Ok(false) };
    // Damage must not pass for another writer, so only a match skips the checks.
    Ok(Manifest::writer_in(&bytes) == Some(writer)
        || Manifest::decode(&bytes, version, &folder.locate(&file))?.writer == writer)
}

/// The versions after `version` that have a manifest, in order.
pub(crate) fn versions_after(folder: &Folder, version: u64) -> Result<Vec<u64>> {
    let names = folder.store().names_after(&folder.path(MANIFESTS), &manifest_name(version));
    let names = names.map_err(|error| Error::io("list", &folder.locate(MANIFESTS), error))?;
    let mut versions: Vec<u64> = names.iter().filter_map(|name| version_of_manifest(name)).collect();
    versions.sort_unstable();
    Ok(versions)
}

fn read_if_present(folder: &Folder, file: &str) -> Result<Option<bytes::Bytes>> {
    match folder.store().read(&folder.path(file)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| Error::io("read", &folder.locate(file), error)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::LocalStore;

    #[test]
    fn a_damaged_writer_is_an_error_and_not_another_writer() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(Arc::new(LocalStore::new(root.path())), "p");
        let write = |bytes: &[u8]| folder.store().overwrite(&folder.path(&manifest_file(1)), bytes).unwrap();
        assert!(!was_written_by(&folder, 1, 12345).unwrap());
        let bytes = Manifest { version: 1, writer: 12345, ..Manifest::default() }.encode().unwrap();
        write(&bytes);
        assert_eq!([12345, 12346].map(|writer| was_written_by(&folder, 1, writer).unwrap()), [true, false]);
        write(str::from_utf8(&bytes).unwrap().replace(":12345", ":12346").as_bytes());
        assert!(was_written_by(&folder, 1, 12345).unwrap_err().to_string().contains("checksum"));
    }
}
