//! Arranges a published table's files so that a change touches few of them, and they stay few.
//!
//! Without deletion vectors, removing a row means writing its file again. So each file is sorted by key, has about
//! `32 × √rows` rows, and carries its range of keys in its tags. New and updated rows go to new files, so a row that
//! changes often stays in a small file.
//!
//! A *layer* is a set of files whose ranges do not overlap, so at most one of them can hold a row. Layers are merged
//! when the smaller ones add up to a larger one, which leaves a logarithmic number of them.

use std::collections::{BTreeMap, HashMap};

use crate::delta::log::DataFile;

/// Fewer rows than this are cheap to write again, so they do not deserve a file of their own.
pub const FEW_ROWS: u64 = 1024;
/// A file ends at about this size, however few rows it has.
pub const MAX_FILE_BYTES: u64 = 64 << 20;
const MIN_FILE_ROWS: u64 = 8192;
/// A merge waits until it takes this many layers, so that it is rare.
const MIN_LAYERS_TO_MERGE: usize = 6;
/// How much of a key is kept as the bound of a range.
const BOUND_BYTES: usize = 256;

const KEY_TAG: &str = "ripple.key";
const LAYER_TAG: &str = "ripple.layer";
const FIRST_TAG: &str = "ripple.first";
const LAST_TAG: &str = "ripple.last";

/// How many rows a file should have in a table of `table_rows`.
pub fn file_rows(table_rows: u64) -> u64 {
    (32 * table_rows.isqrt()).max(MIN_FILE_ROWS)
}

/// The keys that a file may hold. Each bound is the start of an entry, so an empty one sets no limit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Range {
    pub first: Vec<u8>,
    last: Vec<u8>,
}

impl Range {
    pub fn new(first_key: &[u8], last_key: &[u8]) -> Self {
        let bound = |key: &[u8]| key[..key.len().min(BOUND_BYTES)].to_vec();
        Self { first: bound(first_key), last: bound(last_key) }
    }

    /// Whether `entry` is not past the end of the range.
    pub fn reaches(&self, entry: &[u8]) -> bool {
        entry[..entry.len().min(self.last.len())] <= *self.last
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.reaches(&other.first) && other.reaches(&self.first)
    }
}

/// A file of a published table.
#[derive(Debug, Clone)]
pub struct SortedFile {
    pub file: DataFile,
    pub rows: u64,
    pub layer: String,
    pub range: Range,
}

impl SortedFile {
    /// Reads the tags of `file`. One that another tool wrote, or that has another key, may hold any row.
    pub fn from_tags(file: DataFile, key_id: &str) -> Self {
        let tag = |name: &str| file.tags.as_ref()?.get(name)?.as_deref();
        let bound = |name: &str| hex::decode(tag(name)?).ok();
        let tagged = || Some((tag(LAYER_TAG)?.to_owned(), Range { first: bound(FIRST_TAG)?, last: bound(LAST_TAG)? }));
        let tagged = tagged().filter(|_| tag(KEY_TAG) == Some(key_id));
        let (layer, range) = tagged.unwrap_or_else(|| (file.path.clone(), Range::default()));
        let stats = file.stats.as_deref().and_then(|json| serde_json::from_str::<serde_json::Value>(json).ok());
        let rows = stats.and_then(|stats| stats["numRecords"].as_u64()).unwrap_or(0);
        Self { file, rows, layer, range }
    }

    /// The tags that [`from_tags`](Self::from_tags) reads.
    pub fn tags(&self, key_id: &str) -> BTreeMap<&'static str, String> {
        BTreeMap::from([
            (KEY_TAG, key_id.to_owned()),
            (LAYER_TAG, self.layer.clone()),
            (FIRST_TAG, hex::encode(&self.range.first)),
            (LAST_TAG, hex::encode(&self.range.last)),
        ])
    }

    pub fn bytes(&self) -> u64 {
        self.file.size.unwrap_or(0)
    }

    fn is_small(&self, file_rows: u64) -> bool {
        self.rows < file_rows / 2 && self.bytes() < MAX_FILE_BYTES / 4
    }
}

pub fn total_rows<'a>(files: impl IntoIterator<Item = &'a SortedFile>) -> u64 {
    files.into_iter().map(|file| file.rows).sum()
}

/// The layers of `files`, smallest first. Each small file counts as a layer, so that it is merged sooner or later.
pub fn layers(files: &[SortedFile], file_rows: u64) -> Vec<Vec<&SortedFile>> {
    let mut layers: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for file in files {
        let name = if file.is_small(file_rows) { &file.file.path } else { &file.layer };
        layers.entry(name).or_default().push(file);
    }
    let mut layers: Vec<_> = layers.into_values().collect();
    layers.sort_by_cached_key(|layer| total_rows(layer.iter().copied()));
    layers
}

/// The files that should be merged now, which is usually none.
pub fn due_for_merge(files: &[SortedFile], file_rows: u64) -> Vec<&SortedFile> {
    let layers = layers(files, file_rows);
    let mut smaller = 0;
    let mut count = 0;
    for (number, layer) in layers.iter().enumerate() {
        let rows = total_rows(layer.iter().copied());
        if rows <= smaller.max(FEW_ROWS) {
            count = number + 1;
        }
        smaller += rows;
    }
    if count < MIN_LAYERS_TO_MERGE { Vec::new() } else { layers[..count].concat() }
}

/// Moves each of the `new` files to the largest layer of `old` that has room for its range. Rows whose keys only grow
/// then never have to be merged with older ones.
pub fn join_layers(new: &mut [SortedFile], old: &[SortedFile]) {
    let mut by_name: HashMap<&str, Vec<_>> = HashMap::new();
    old.iter().for_each(|file| by_name.entry(&file.layer).or_default().push(file));
    let mut layers: Vec<_> = by_name.into_iter().collect();
    layers.sort_by_cached_key(|(name, layer)| (total_rows(layer.iter().copied()), *name));
    for file in new {
        let has_room = |layer: &[&SortedFile]| !layer.iter().any(|other| other.range.overlaps(&file.range));
        if let Some((name, _)) = layers.iter().rfind(|(_, layer)| has_room(layer)) {
            file.layer = (*name).to_owned();
        }
    }
}
