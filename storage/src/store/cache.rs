//! A cache of chunks of immutable objects, with a size limit. It keeps a few chunks in memory, and more in a folder.
//!
//! Processes can share the folder, and it can be deleted at any time. Each chunk is one file, which is renamed into
//! place and ends in a checksum of its name and bytes. So a damaged file is only a cache miss.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::{cleanup::Cleanup, temporary::private_folders};

/// The size of a chunk.
pub const CHUNK_BYTES: usize = 128 << 10;
/// How many chunks stay in memory.
const MEMORY_CHUNKS: usize = 256;
/// Chunks are spread by hash over this many folders. Each folder has an equal part of the size limit, so a write has to
/// list only one.
const SHARDS: u64 = 256;
/// A smaller chunk counts as this large, so that the size limit also limits the number of files.
const MIN_COUNTED_BYTES: u64 = 32 << 10;

/// How often a machine that reads a Pond removes its copies of the files that have left that Pond.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// Identifies an object in the cache, by the hashes of its Pond and of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ObjectKey {
    pond: u64,
    object: u128,
}

impl ObjectKey {
    /// The key of the object called `name`, in the Pond whose folder is called `pond`.
    pub fn new(pond: &str, name: &str) -> Self {
        Self { pond: XxHash3_64::oneshot(pond.as_bytes()), object: XxHash3_128::oneshot(name.as_bytes()) }
    }

    fn chunk_file_name(self, number: u64) -> String {
        format!("{:016x}-{:032x}-{number}.piece", self.pond, self.object)
    }

    fn from_file_name(name: &str) -> Option<Self> {
        let mut parts = name.split('-');
        let pond = u64::from_str_radix(parts.next()?, 16).ok()?;
        Some(Self { pond, object: u128::from_str_radix(parts.next()?, 16).ok()? })
    }
}

/// An object, and the number of one of its chunks.
type ChunkKey = (ObjectKey, u64);

/// Cached chunks of objects.
#[derive(Debug)]
pub struct Cache {
    memory: quick_cache::sync::Cache<ChunkKey, Bytes>,
    folder: Option<PathBuf>,
    /// The size limit of each of the [`SHARDS`] folders.
    shard_bytes: u64,
}

impl Cache {
    /// A cache of at most `bytes` in `folder`. Without a folder, it is in memory only.
    pub fn new(folder: Option<PathBuf>, bytes: u64) -> Self {
        Self {
            memory: quick_cache::sync::Cache::new(MEMORY_CHUNKS),
            folder: folder.filter(|_| bytes > 0),
            shard_bytes: bytes / SHARDS,
        }
    }

    pub(super) fn get(&self, object: ObjectKey, number: u64) -> Option<Bytes> {
        let key = (object, number);
        self.memory.get(&key).or_else(|| {
            let bytes = read(&self.path(key)?, key).ok()?;
            self.memory.insert(key, bytes.clone());
            Some(bytes)
        })
    }

    /// Whether [`get`](Self::get) is likely to find the chunk.
    pub(super) fn has(&self, object: ObjectKey, number: u64) -> bool {
        let key = (object, number);
        self.memory.contains_key(&key) || self.path(key).is_some_and(|path| path.exists())
    }

    /// About how many chunks it can hold.
    pub(super) fn capacity(&self) -> usize {
        let on_disk = self.folder.as_ref().map_or(0, |_| self.shard_bytes / CHUNK_BYTES as u64 * SHARDS);
        MEMORY_CHUNKS.max(on_disk as usize)
    }

    /// Caches `bytes`, which are the content of `object` from the chunk `first` on.
    pub(super) fn put(&self, object: ObjectKey, first: u64, bytes: &[u8]) {
        for (number, chunk) in (first..).zip(bytes.chunks(CHUNK_BYTES)) {
            let key = (object, number);
            self.memory.insert(key, Bytes::copy_from_slice(chunk));
            if let Some(Err(error)) = self.path(key).map(|path| self.write(&path, key, chunk)) {
                tracing::debug!(%error, "cannot write to the cache");
            }
        }
    }

    /// Removes the first `count` chunks of `object`.
    pub(super) fn remove(&self, object: ObjectKey, count: u64) {
        for key in (0..count).map(|number| (object, number)) {
            self.memory.remove(&key);
            let _ = self.path(key).map(fs::remove_file);
        }
    }

    /// Removes from the folder all objects of the Pond whose folder is called `pond`, except those in `kept`.
    pub(super) fn retain(&self, pond: &str, kept: &HashSet<ObjectKey>) {
        let Some(folder) = &self.folder else { return };
        let pond = ObjectKey::new(pond, "").pond;
        let entries = (0..SHARDS).filter_map(|shard| fs::read_dir(shard_folder(folder, shard)).ok()).flatten();
        for file in entries.flatten().filter(is_chunk_file) {
            // A file whose name holds no key can never be read. A killed process may have left it.
            let key = file.file_name().to_str().and_then(ObjectKey::from_file_name);
            if key.is_none_or(|key| key.pond == pond && !kept.contains(&key)) {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    /// Whether it is time to call [`retain`](Self::retain) for `pond` again. A true answer starts a new interval.
    pub(super) fn claim_sweep(&self, pond: &str) -> bool {
        let Some(folder) = &self.folder else { return false };
        // The marker is an empty folder, whose time is that of the last sweep.
        let marker = folder.join(format!("{:016x}.swept", ObjectKey::new(pond, "").pond));
        let age = marker.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age < SWEEP_INTERVAL) {
            return false;
        }
        let _ = fs::remove_dir(&marker);
        private_folders().recursive(true).create(&marker).is_ok()
    }

    /// The file of a chunk, or `None` if the cache has no folder.
    fn path(&self, (key, number): ChunkKey) -> Option<PathBuf> {
        let shard = (key.object as u64).wrapping_add(number) % SHARDS;
        Some(shard_folder(self.folder.as_ref()?, shard).join(key.chunk_file_name(number)))
    }

    fn write(&self, path: &Path, key: ChunkKey, chunk: &[u8]) -> io::Result<()> {
        let shard = path.parent().unwrap_or(path);
        let bytes = [chunk, &checksum(key, chunk)].concat();
        let Some(room) = self.shard_bytes.checked_sub((bytes.len() as u64).max(MIN_COUNTED_BYTES)) else {
            return Ok(());
        };
        private_folders().recursive(true).create(shard)?;
        evict(shard, room)?;
        // Only its owner can read the temporary file. If it is left behind, it is evicted like any chunk.
        crate::cleanup::check_writes_allowed()?;
        let mut draft = tempfile::Builder::new().suffix(".piece").tempfile_in(shard)?;
        let draft_path = draft.path().to_owned();
        let _cleanup = Cleanup::new(move || drop(fs::remove_file(draft_path)));
        io::Write::write_all(&mut draft, &bytes)?;
        draft.persist(path).map(drop).map_err(|failed| failed.error)
    }
}

fn shard_folder(folder: &Path, shard: u64) -> PathBuf {
    folder.join(format!("{shard:02x}"))
}

fn is_chunk_file(entry: &fs::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().ends_with(b".piece")
}

fn checksum((key, number): ChunkKey, chunk: &[u8]) -> [u8; 8] {
    XxHash3_64::oneshot_with_seed((key.object >> 64) as u64 ^ number, chunk).to_le_bytes()
}

fn read(path: &Path, key: ChunkKey) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let (chunk, _) = bytes
        .split_last_chunk()
        .filter(|(chunk, sum)| checksum(key, chunk) == **sum)
        .ok_or(io::ErrorKind::InvalidData)?;
    bytes.truncate(chunk.len());
    // Eviction uses this time. If it cannot be set, the chunk is only evicted sooner.
    let _ = file.set_modified(SystemTime::now());
    Ok(bytes.into())
}

/// Deletes the least recently used chunks in `shard`, until the rest fit in `room` bytes.
fn evict(shard: &Path, mut room: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        entry.metadata().and_then(|found| Ok((found.modified()?, found.len(), entry.path()))).ok()
    };
    let mut files_by_age: Vec<_> = fs::read_dir(shard)?.flatten().filter(is_chunk_file).filter_map(describe).collect();
    files_by_age.sort_unstable();
    for (_, len, path) in files_by_age.into_iter().rev() {
        match room.checked_sub(len.max(MIN_COUNTED_BYTES)) {
            Some(left) => room = left,
            None => super::unless_missing(fs::remove_file(path)).map(drop)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> ObjectKey {
        ObjectKey::new("pond", name)
    }

    fn files(folder: &Path) -> Vec<PathBuf> {
        folder
            .read_dir()
            .unwrap()
            .flat_map(|shard| shard.unwrap().path().read_dir().unwrap())
            .map(|file| file.unwrap().path())
            .collect()
    }

    #[test]
    fn it_stays_within_its_limit_and_keeps_the_newest() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Cache::new(Some(folder.path().into()), SHARDS * 2 * MIN_COUNTED_BYTES);
        let cache = open();
        (0..2000).for_each(|number| cache.put(key("object"), number, b"piece"));
        assert!(files(folder.path()).len() as u64 <= 2 * SHARDS);
        assert_eq!(open().get(key("object"), 1999).as_deref(), Some(&b"piece"[..]));
    }

    #[test]
    fn retaining_some_objects_of_a_pond_leaves_other_ponds_alone() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Cache::new(Some(folder.path().into()), 1 << 30);
        let objects = [key("live"), key("deleted"), ObjectKey::new("other", "any")];
        objects.iter().for_each(|object| open().put(*object, 0, b"piece"));
        open().retain("pond", &HashSet::from([key("live")]));
        assert_eq!(objects.map(|object| open().has(object, 0)), [true, false, true]);
    }

    #[test]
    fn a_torn_or_deleted_piece_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Cache::new(Some(folder.path().into()), 1 << 30);
        open().put(key("object"), 0, b"piece");
        fs::write(&files(folder.path())[0], b"peace\0\0\0\0\0\0\0\0").unwrap();
        assert_eq!(open().get(key("object"), 0), None);
        fs::remove_dir_all(folder.path()).unwrap();
        open().put(key("object"), 0, b"piece");
        assert!(open().get(key("object"), 0).is_some() && open().get(key("other"), 0).is_none());
    }
}
