//! Finding a Pond's newest version, and reading its tables.

use std::{collections::HashMap, io::ErrorKind, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Error, Result, TableView,
    manifest::Manifest,
    names,
    store::{Folder, Store},
};

pub(crate) const MANIFESTS: &str = "manifests";
/// Names a recent version, so that finding the newest needs no listing. It is only a hint.
pub(crate) const HEAD: &str = "HEAD";

/// One whole version of a Pond.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub(crate) folder: Folder,
    pub(crate) manifest: Arc<Manifest>,
    /// No manifest pins a bare file, so each is held to the version that was first opened.
    opened: Arc<Mutex<HashMap<String, TableView>>>,
}

impl Snapshot {
    /// The newest version of the Pond called `pond` in any letter case. One that does not exist is empty.
    pub fn latest(store: &Arc<dyn Store>, pond: &str) -> Result<Self> {
        let (folder, hint) = find_folder(store, pond)?;
        Self::newest_in(folder, hint)
    }

    /// The names of all Ponds, in order.
    pub fn ponds(store: &Arc<dyn Store>) -> Result<Vec<String>> {
        let listed = store.list("ponds").map_err(|error| Error::io("list", &store.locate("ponds"), error))?;
        let ponds = listed.into_iter().filter(|found| found.is_folder && names::check("Pond", &found.name).is_ok());
        let mut ponds: Vec<_> = ponds.map(|found| found.name).collect();
        ponds.sort();
        Ok(ponds)
    }

    pub(crate) fn newest_in(folder: Folder, hint: Option<u64>) -> Result<Self> {
        let mut newest = match hint.map(|version| read_manifest(&folder, version)).transpose()?.flatten() {
            Some(hinted) => hinted,
            None => newest_listed(&folder, hint)?,
        };
        // Manifests are collected oldest first, so those that remain have no gaps.
        while let Some(next) = read_manifest(&folder, newest.version + 1)? {
            newest = next;
        }
        if newest.version > hint.unwrap_or(0) {
            make_durable(&folder, newest.version)?;
        }
        Ok(Self { folder, manifest: Arc::new(newest), opened: Arc::default() })
    }

    /// The same Pond, and the same bare files, under another manifest.
    pub(crate) fn with(&self, manifest: Arc<Manifest>) -> Self {
        Self { manifest, ..self.clone() }
    }

    /// The Pond's folder.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// What the Pond holds.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The table called `name` in any letter case: one in the manifest, or else a bare Parquet file.
    pub fn table(&self, name: &str) -> Result<Option<TableView>> {
        if let Some((name, table)) = self.manifest.table(name) {
            return Ok(Some(TableView::new(self.folder.clone(), name, table.clone())));
        }
        let bare =
            self.bare_tables()?.into_iter().filter(|bare| names::same(bare, name)).min_by_key(|bare| bare != name);
        let (Some(bare), mut opened) = (bare, self.opened.lock()) else { return Ok(None) };
        if !opened.contains_key(&bare) {
            opened.insert(bare.clone(), TableView::bare(self.folder.clone(), &bare)?);
        }
        Ok(opened.get(&bare).cloned())
    }

    /// All of its tables, in order. Unlike [`table`](Self::table), it holds no bare file open, since there may be many.
    pub fn tables(&self) -> Result<impl Iterator<Item = Result<TableView>>> {
        Ok(self.table_names()?.into_iter().map(|name| match self.manifest.tables.get(&name) {
            Some(table) => Ok(TableView::new(self.folder.clone(), &name, table.clone())),
            None => TableView::bare(self.folder.clone(), &name),
        }))
    }

    /// The names of all of its tables, in order.
    pub fn table_names(&self) -> Result<Vec<String>> {
        let mut found = self.bare_tables()?;
        found.retain(|bare| self.manifest.table(bare).is_none());
        found.extend(self.manifest.tables.keys().cloned());
        found.retain(|name| names::strip_suffix(name, names::OFFSET_SUFFIX).is_none());
        found.sort();
        Ok(found)
    }

    fn bare_tables(&self) -> Result<Vec<String>> {
        let files = self.folder.list("data")?.into_iter().filter(|found| !found.is_folder);
        let stems = files.filter_map(|found| found.name.strip_suffix(".parquet").map(str::to_owned));
        Ok(stems.filter(|stem| names::check_writable(stem).is_ok()).collect())
    }

    /// The manifests that are still kept, up to this one, oldest first.
    pub fn history(&self) -> Result<Vec<Manifest>> {
        let versions = list_versions(&self.folder)?.into_iter().filter(|version| *version <= self.manifest.version);
        versions.filter_map(|version| read_manifest(&self.folder, version).transpose()).collect()
    }
}

/// The folder of the Pond called `pond` in any letter case, or where it would be, and a version to start from.
pub(crate) fn find_folder(store: &Arc<dyn Store>, pond: &str) -> Result<(Folder, Option<u64>)> {
    names::check("Pond", pond)?;
    let folder = Folder::new(store.clone(), pond);
    if let Some(hint) = read_hint(&folder)? {
        return Ok((folder, Some(hint)));
    }
    let stored =
        Snapshot::ponds(store)?.into_iter().filter(|name| names::same(name, pond)).min_by_key(|name| name != pond);
    match stored.filter(|name| name != pond).map(|name| Folder::new(store.clone(), &name)) {
        Some(folder) => read_hint(&folder).map(|hint| (folder, hint)),
        None => Ok((folder, None)),
    }
}

pub(crate) fn manifest_file(version: u64) -> String {
    format!("{MANIFESTS}/{version:020}.json")
}

pub(crate) fn version_of_manifest(name: &str) -> Option<u64> {
    name.strip_suffix(".json").filter(|digits| digits.len() == 20)?.parse().ok()
}

fn read_if_present(folder: &Folder, file: &str) -> Result<Option<bytes::Bytes>> {
    match folder.store().read(&folder.path(file)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| Error::io("read", &folder.locate(file), error)),
    }
}

pub(crate) fn read_manifest(folder: &Folder, version: u64) -> Result<Option<Manifest>> {
    let file = manifest_file(version);
    read_if_present(folder, &file)?.map(|bytes| Manifest::decode(&bytes, version, &folder.locate(&file))).transpose()
}

pub(crate) fn list_versions(folder: &Folder) -> Result<Vec<u64>> {
    let mut versions: Vec<_> =
        folder.list(MANIFESTS)?.iter().filter_map(|found| version_of_manifest(&found.name)).collect();
    versions.sort_unstable();
    Ok(versions)
}

/// The writer of a version past the hint may have failed before its last sync. Nothing may be built on that version, or
/// deleted because of it, while a power cut could still take it back.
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

fn newest_listed(folder: &Folder, hint: Option<u64>) -> Result<Manifest> {
    let listed = list_versions(folder)?.pop();
    // The hint is written only after its manifest is durable, so going back would silently undo a commit.
    if let Some(lost) = hint.filter(|hint| listed < Some(*hint)) {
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

/// The version twice, so that a torn write is not taken for another version.
fn hint_text(version: u64) -> String {
    format!("{version:020} {version:020}\n")
}

fn read_hint(folder: &Folder) -> Result<Option<u64>> {
    let Some(bytes) = read_if_present(folder, HEAD)? else { return Ok(None) };
    let version = bytes.get(..20).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    Ok(version.filter(|version| hint_text(*version).as_bytes() == bytes))
}

pub(crate) fn write_hint(folder: &Folder, version: u64) -> std::io::Result<()> {
    folder.store().overwrite(&folder.path(HEAD), hint_text(version).as_bytes())
}
