//! Input files that are in a bucket. Every call blocks.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io::Write,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use ripple_engine::{
    Error, ErrorKind, Result,
    internal::{Object, Objects},
};

use super::{
    contents::{Contents, Spool},
    folders::{DELTA_LOG, may_belong_to_delta},
    pattern::{FolderEntry, GLOB_MARKS, Pattern},
    stamp::FileStamp,
};
use crate::credentials::hide_in_error;

const MAX_REQUESTS_IN_FLIGHT: usize = 32;
/// The size of one ranged request, which bounds the memory that a download holds.
const REQUEST_BYTES: u64 = 2 << 20;

/// One version of an object.
#[derive(Debug, Clone)]
pub struct RemoteObject {
    bucket: Arc<Bucket>,
    key: String,
    bytes: u64,
    identity: u64,
}

/// The client of one bucket.
#[derive(Debug)]
struct Bucket {
    /// The bucket's URL, such as `s3://bucket`.
    url: String,
    objects: Objects,
}

/// The objects that an `s3://` URL names.
pub struct Matches {
    /// Each object, with its path from the folder that the URL starts with.
    pub objects: Vec<(PathBuf, RemoteObject)>,
    /// The URL of a Delta table that some of them belong to.
    pub delta_table: Option<String>,
}

/// Opens each bucket once, since a client has threads and connections of its own.
#[derive(Default)]
pub struct Buckets(HashMap<String, Arc<Bucket>>);

impl Buckets {
    /// The object at `url`, those that its glob matches, or those below it if it is a folder.
    pub fn find(&mut self, url: &str) -> Result<Matches> {
        self.open(url).and_then(|(bucket, key)| find(&bucket, key)).map_err(hide_in_error)
    }

    /// Returns the bucket of `url`, and the key or glob after its name.
    fn open<'a>(&mut self, url: &'a str) -> Result<(Arc<Bucket>, &'a str)> {
        let (scheme, place) = url.split_once("://").unwrap_or_default();
        // The next two errors do not show the URL, because it may hold a password or a signature.
        if scheme != "s3" {
            return Err(failure(format!("{scheme}:// URLs cannot be read, only s3:// ones; download the file first")));
        }
        let (name, key) = place.split_once('/').unwrap_or((place, ""));
        if name.contains([':', '@']) {
            let advice = "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
            return Err(failure(format!(
                "a URL names a bucket and its files, as in s3://bucket/drops/*.csv; {advice}"
            )));
        }
        if !self.0.contains_key(name) {
            let url = format!("s3://{name}");
            self.0.insert(name.to_owned(), Arc::new(Bucket { objects: Objects::open(&url)?, url }));
        }
        Ok((self.0[name].clone(), key))
    }
}

/// Finds the objects that `key` names. It may be one object, a folder or a glob.
fn find(bucket: &Arc<Bucket>, key: &str) -> Result<Matches> {
    let is_glob = key.contains(GLOB_MARKS);
    let is_folder = key.is_empty() || key.ends_with('/');
    let single = if is_glob || is_folder { None } else { bucket.objects.find(key)? };
    // For each folder that was listed, whether it holds a Delta log.
    let mut listed = HashMap::new();
    let (folder, found) = match single {
        Some(object) => (key.rsplit_once('/').unwrap_or_default().0, vec![(PathBuf::from(&object.name), object)]),
        None => {
            let invalid = |error| failure(format!("{}/{key}: {error}", bucket.url));
            let (folder, pattern) =
                if is_glob { Pattern::parse(key).map_err(invalid)? } else { (key, Pattern::whole_folder()) };
            let list_level = |level: &[&Path]| {
                let keys: Vec<_> = level.iter().map(|path| join(folder, path)).collect();
                let listings = map_concurrently(&keys, |key| list_folder(bucket, key))?;
                let has_log = |entries: &Vec<FolderEntry<Object>>| entries.iter().any(|entry| entry.name == DELTA_LOG);
                listed.extend(keys.into_iter().zip(listings.iter().map(has_log)));
                Ok(listings)
            };
            (folder, pattern.walk(list_level)?)
        }
    };
    let remote = |(path, object): (PathBuf, Object)| {
        let key = join(folder, &path);
        (path, RemoteObject { bucket: bucket.clone(), key, bytes: object.bytes, identity: object.identity })
    };
    let objects: Vec<_> = found.into_iter().map(remote).collect();
    let keys = objects.iter().map(|(_, object)| object.key.as_str());
    Ok(Matches { delta_table: find_delta_table(bucket, keys, &listed)?, objects })
}

/// The key of `path` below `folder`.
fn join(folder: &str, path: &Path) -> String {
    let parts = folder.split('/').chain(path.iter().filter_map(|part| part.to_str()));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}

/// The entries of `folder`, without the empty objects that consoles and Hadoop create to stand for folders.
fn list_folder(bucket: &Bucket, folder: &str) -> Result<Vec<FolderEntry<Object>>> {
    let found = bucket.objects.list(folder)?;
    let mut folders: HashSet<_> =
        found.iter().filter(|found| found.is_folder).map(|found| found.name.clone()).collect();
    // The marker `drops/` is listed inside `drops`, under that name.
    folders.extend(folder.rsplit('/').next().map(str::to_owned));
    let is_marker = |found: &Object| !found.is_folder && found.bytes == 0 && folders.contains(&found.name);
    let entry =
        |found: Object| FolderEntry { name: found.name.clone().into(), is_folder: found.is_folder, details: found };
    Ok(found.into_iter().filter(|found| !is_marker(found)).map(entry).collect())
}

/// The URL of a Delta table above any of `keys`.
fn find_delta_table<'a>(
    bucket: &Bucket,
    keys: impl Iterator<Item = &'a str>,
    listed: &HashMap<String, bool>,
) -> Result<Option<String>> {
    let folders_above = |key: &'a str| key.match_indices('/').map(move |(at, _)| &key[..at]).chain([""]);
    let folders: BTreeSet<_> = keys.filter(|key| may_belong_to_delta(Path::new(key))).flat_map(folders_above).collect();
    let folders = Vec::from_iter(folders);
    let has_log = |folder: &&str| match listed.get(*folder) {
        Some(has_log) => Ok(*has_log),
        None => match bucket.objects.list(&join(folder, Path::new(DELTA_LOG))) {
            // Credentials often allow only one prefix, and not the folders above it.
            Err(error) if error.to_string().contains("403 Forbidden") => Ok(false),
            found => Ok(!found?.is_empty()),
        },
    };
    let found = folders.iter().zip(map_concurrently(&folders, has_log)?).find(|(_, has_log)| *has_log);
    Ok(found.map(|(folder, _)| format!("{}/{folder}", bucket.url)))
}

impl RemoteObject {
    pub fn url(&self) -> String {
        format!("{}/{}", self.bucket.url, self.key)
    }

    pub fn stamp(&self) -> FileStamp {
        FileStamp::of_object(self.bytes, self.identity)
    }

    /// Copies this version of the object to `spool`. Returns `None` if the object has been replaced meanwhile.
    pub fn download(&self, spool: &Spool) -> Result<Option<Contents>> {
        let cannot_copy = |error| failure(format!("{}: {error}", self.url()));
        let (contents, mut writer) = spool.reserve(self.bytes).map_err(cannot_copy)?;
        for start in (0..self.bytes).step_by(REQUEST_BYTES as usize) {
            let len = REQUEST_BYTES.min(self.bytes - start);
            let Some(bytes) = self.bucket.objects.read(&self.key, self.identity, start, len)? else { return Ok(None) };
            writer.write_all(bytes.as_ref()).map_err(cannot_copy)?;
        }
        Ok(Some(contents))
    }
}

/// Maps `items` in order, with several requests in flight. After a failure no more are started.
pub fn map_concurrently<T: Sync, R: Send>(items: &[T], request: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index) else { return done };
            done.push((index, request(item).inspect_err(|_| next.store(items.len(), Relaxed))));
        }
    };
    let mut results = std::thread::scope(|scope| {
        // If the system refuses more threads, this one does their share.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let threads: Vec<_> = (1..items.len().min(MAX_REQUESTS_IN_FLIGHT)).filter_map(start).collect();
        let mut results = work();
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn failure(message: String) -> Error {
    Error::new(ErrorKind::Input, message)
}
