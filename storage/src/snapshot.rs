//! Opens a Pond's newest version, and gives access to its tables.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Error, Result, TableView,
    chain::{self, HeadHint},
    manifest::Manifest,
    names,
    store::{Folder, Store},
};

/// One whole version of a Pond.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub(crate) folder: Folder,
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) bare: Arc<Mutex<BareFiles>>,
    /// The hint from which the search for this version started.
    pub(crate) hint: Option<HeadHint>,
    /// On disk, the identity that its manifest's file had when it was read or written.
    pub(crate) file_identity: Option<u64>,
}

/// What is known of a Pond's bare files. No manifest records their versions, so each is read as it was first opened.
#[derive(Debug, Default)]
pub(crate) struct BareFiles {
    /// Their table names, once the folder has been listed.
    names: Option<Vec<String>>,
    opened: HashMap<String, TableView>,
}

impl Snapshot {
    /// The newest version of the Pond called `pond` in any letter case. One that does not exist is empty.
    pub fn latest(store: &Arc<dyn Store>, pond: &str) -> Result<Self> {
        let (folder, hint) = find_folder(store, pond)?;
        Self::newest_in(folder, hint)
    }

    /// The newest version of the same Pond. On disk, the manifest is not read again if this is still that version.
    pub fn refreshed(&self, store: &Arc<dyn Store>) -> Result<Self> {
        if self.is_certainly_newest()? {
            Ok(self.without_open_files())
        } else {
            Self::latest(store, self.folder.pond())
        }
    }

    /// The same version, which opens its bare files anew.
    pub fn without_open_files(&self) -> Self {
        Self { bare: Arc::default(), ..self.clone() }
    }

    /// Whether the folder on disk shows that no commit has followed this version, and no backup was copied over it.
    pub(crate) fn is_certainly_newest(&self) -> Result<bool> {
        Ok(self.file_identity.is_some()
            && self.file_identity == chain::manifest_identity(&self.folder, self.manifest.version)
            && self.hint == HeadHint::read(&self.folder)?
            && chain::is_certainly_newest(&self.folder, self.hint, &self.manifest)?)
    }

    /// The same Pond at an earlier `version`, if that manifest is still kept.
    pub fn at_version(&self, version: u64) -> Result<Option<Self>> {
        Ok(chain::read_manifest(&self.folder, version)?.map(|manifest| self.with(Arc::new(manifest))))
    }

    /// The names of all Ponds, in order.
    pub fn ponds(store: &Arc<dyn Store>) -> Result<Vec<String>> {
        let listed = store.list("ponds").map_err(|error| Error::io("list", &store.locate("ponds"), error))?;
        let ponds = listed.into_iter().filter(|found| found.is_folder && names::check("Pond", &found.name).is_ok());
        let mut ponds: Vec<_> = ponds.map(|found| found.name).collect();
        ponds.sort();
        Ok(ponds)
    }

    pub(crate) fn newest_in(folder: Folder, hint: Option<HeadHint>) -> Result<Self> {
        let manifest = Arc::new(chain::newest(&folder, hint)?);
        // A machine that only reads a Pond never collects its garbage, and would keep deleted rows in its cache.
        if manifest.version > 0 && folder.store().claim_cache_sweep(&folder.path("")) {
            folder.retain_cached(&Vec::from_iter(manifest.files().into_iter().map(str::to_owned)));
        }
        let file_identity = chain::manifest_identity(&folder, manifest.version);
        Ok(Self { folder, manifest, bare: Arc::default(), hint, file_identity })
    }

    /// The same Pond, and the same bare files, under another manifest.
    pub(crate) fn with(&self, manifest: Arc<Manifest>) -> Self {
        Self { manifest, hint: None, file_identity: None, ..self.clone() }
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
        let Some(bare) = bare else { return Ok(None) };
        let opened = &mut self.bare.lock().opened;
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
        found.retain(|name| !names::is_hidden(name));
        found.sort();
        Ok(found)
    }

    /// The table names of the bare files in the Pond's `data` folder.
    fn bare_tables(&self) -> Result<Vec<String>> {
        let listed = &mut self.bare.lock().names;
        if let Some(names) = listed {
            return Ok(names.clone());
        }
        let files = self.folder.list("data")?.into_iter().filter(|found| !found.is_folder);
        let stems = files.filter_map(|found| found.name.strip_suffix(".parquet").map(str::to_owned));
        Ok(listed.insert(stems.filter(|stem| names::check_writable(stem).is_ok()).collect()).clone())
    }

    /// The manifests that are still kept, up to this one, oldest first.
    pub fn history(&self) -> Result<Vec<Manifest>> {
        chain::ancestry(&self.folder, &self.manifest)
    }
}

/// Finds the folder of the Pond called `pond` in any letter case, and its hint. For a new Pond, the folder does not
/// exist yet.
pub(crate) fn find_folder(store: &Arc<dyn Store>, pond: &str) -> Result<(Folder, Option<HeadHint>)> {
    names::check("Pond", pond)?;
    let folder = Folder::new(store.clone(), pond);
    if let Some(hint) = HeadHint::read(&folder)? {
        return Ok((folder, Some(hint)));
    }
    let stored =
        Snapshot::ponds(store)?.into_iter().filter(|name| names::same(name, pond)).min_by_key(|name| name != pond);
    match stored.filter(|name| name != pond).map(|name| Folder::new(store.clone(), &name)) {
        Some(folder) => HeadHint::read(&folder).map(|hint| (folder, hint)),
        None => Ok((folder, None)),
    }
}
