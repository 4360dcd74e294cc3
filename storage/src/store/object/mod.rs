//! A store in a bucket. It works with any `ObjectStore` that supports conditional puts.

mod range;
mod read;
mod upload;

use std::{
    collections::HashSet,
    io::{self, ErrorKind},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload, path::Path};
use tokio::{sync::Semaphore, task::JoinHandle};

use self::{read::Object, upload::ObjectUpload};
use super::{Blob, Cache, Listed, LockAttempt, Store, Upload, cache::ObjectKey};
use crate::{Runtime, file_names};

/// An object that is created twice, to check that the store refuses the second attempt.
const PROBE: &str = "ponds/.conditional-put-probe";
/// How many files or parts may be uploaded at once. On a slow link, more would only slow each other down.
const MAX_UPLOADS: usize = 8;

/// A [`Store`] under a prefix of an object store.
#[derive(Debug, Clone)]
pub struct RemoteStore(Arc<Remote>);

/// The state that the clones of a [`RemoteStore`] share.
#[derive(Clone)]
struct Remote {
    objects: Arc<dyn ObjectStore>,
    prefix: Path,
    /// The URL of the root, for messages.
    url: String,
    /// Text that must not appear in a message. Servers echo some credentials in their errors.
    secrets: Vec<String>,
    cache: Arc<Cache>,
    runtime: Arc<Runtime>,
    requests: Arc<AtomicU64>,
    upload_slots: Arc<Semaphore>,
    /// The path of the object by which conditional puts are checked.
    probe: &'static str,
    /// Set once the store has been seen to support conditional puts.
    is_conditional: OnceLock<()>,
}

impl RemoteStore {
    /// A store of the objects under `prefix`. Messages call it `url`, and never show any of `secrets`.
    pub fn new(
        objects: Arc<dyn ObjectStore>,
        prefix: Path,
        url: String,
        secrets: Vec<String>,
        cache: Cache,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(Remote {
            objects,
            prefix,
            url,
            secrets,
            cache: Arc::new(cache),
            runtime: Arc::new(Runtime::start("ripple-io", 1).map_err(io::Error::other)?),
            requests: Arc::default(),
            upload_slots: Arc::new(Semaphore::new(MAX_UPLOADS)),
            probe: PROBE,
            is_conditional: OnceLock::new(),
        })))
    }

    /// The same store, for a folder that is not a Catchment. It checks conditional puts with the object `probe`.
    pub fn with_probe(&self, probe: &'static str) -> Self {
        Self(Arc::new(Remote { probe, ..Remote::clone(&self.0) }))
    }

    /// The client of the whole bucket. Its errors must go through [`hide_secrets`](Self::hide_secrets).
    pub fn objects(&self) -> Arc<dyn ObjectStore> {
        self.0.objects.clone()
    }

    /// `message` without the store's credentials.
    pub fn hide_secrets(&self, message: String) -> String {
        let secrets = self.0.secrets.iter().filter(|secret| !secret.is_empty());
        secrets.fold(message, |message, secret| message.replace(secret, "[hidden]"))
    }

    /// The cache's key for `path`. A file that may be replaced needs its `identity`, so that each version has its own
    /// key.
    fn cache_key(&self, path: &str, identity: Option<u64>) -> ObjectKey {
        let pond_folder: String = path.split_inclusive('/').take(2).collect();
        let suffix = identity.map(|identity| format!("@{identity}")).unwrap_or_default();
        ObjectKey::new(&self.locate(&pond_folder), &(self.locate(path) + &suffix))
    }

    fn count_request(&self) {
        self.0.requests.fetch_add(1, Relaxed);
    }

    fn location(&self, path: &str) -> io::Result<Path> {
        Path::parse(format!("{}/{path}", self.0.prefix)).map_err(io::Error::other)
    }

    /// Starts a request in the background, and counts it.
    fn start<T: Send + 'static>(
        &self,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> PendingRequest<T> {
        self.count_request();
        self.0.runtime.spawn(request)
    }

    /// Waits for the result of a request.
    fn finish<T>(&self, pending: PendingRequest<T>) -> io::Result<T> {
        pollster::block_on(pending)?.map_err(|error| self.io_error(&error))
    }

    /// Converts an error of `object_store`, and hides any secrets in its message.
    fn io_error(&self, error: &object_store::Error) -> io::Error {
        use object_store::Error::{AlreadyExists, NotFound, NotImplemented, NotSupported, PermissionDenied};
        let message = match error {
            // The whole error would list every path of a bulk delete.
            PermissionDenied { source, .. } => format!("permission denied: {source}"),
            _ => error.to_string(),
        };
        let message = self.hide_secrets(message);
        let kind = match error {
            // A missing bucket must not look like an empty Catchment.
            _ if message.contains("NoSuchBucket") => ErrorKind::Other,
            _ if message.contains("<Code>InvalidRange</Code>") => ErrorKind::UnexpectedEof,
            NotFound { .. } => ErrorKind::NotFound,
            AlreadyExists { .. } => ErrorKind::AlreadyExists,
            PermissionDenied { .. } => ErrorKind::PermissionDenied,
            NotImplemented { .. } | NotSupported { .. } => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        io::Error::new(kind, message)
    }

    /// Makes one request about `path`, and waits for its answer.
    fn call<T: Send + 'static, F>(
        &self,
        path: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        self.finish(self.start(request(self.0.objects.clone(), self.location(path)?)))
    }

    fn put(&self, path: &str, bytes: impl Into<PutPayload>, mode: PutMode) -> io::Result<()> {
        let payload = bytes.into();
        self.call(path, |objects, at| async move { objects.put_opts(&at, payload, mode.into()).await.map(drop) })
    }

    /// Checks that the store supports conditional puts. Some ignore the condition, so two writers could both commit a
    /// version.
    fn check_conditional(&self) -> io::Result<()> {
        for _ in 0..2 {
            if self.0.is_conditional.get().is_some() {
                return Ok(());
            }
            match self.put(self.0.probe, Vec::new(), PutMode::Create) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => drop(self.0.is_conditional.set(())),
                Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
                _ => {}
            }
        }
        self.0.is_conditional.get().copied().ok_or_else(|| {
            io::Error::other("the store does not honour conditional puts (If-None-Match), so commits would not be safe; use one that does")
        })
    }
}

/// A request that has been started.
type PendingRequest<T> = JoinHandle<object_store::Result<T>>;

impl Store for RemoteStore {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Blob>> {
        // Our own files never change, so opening one needs no request. Any other file is read only in the version seen
        // now.
        let is_ours = path.rsplit('/').next().and_then(file_names::version).is_some();
        let head = || self.call(path, |objects, at| async move { objects.head(&at).await });
        Ok(Arc::new(Object::new(self, path, (!is_ours).then(head).transpose()?)))
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.call(path, |objects, at| async move { objects.get(&at).await?.bytes().await })
    }

    fn stat(&self, path: &str) -> io::Result<Listed> {
        self.call(path, |objects, at| async move { objects.head(&at).await }).map(|meta| listed(&meta))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Listed>> {
        let found = self.call(folder, |objects, at| async move { objects.list_with_delimiter(Some(&at)).await })?;
        let folder =
            |path: &Path| Listed { name: file_name(path), is_folder: true, bytes: 0, modified: 0, identity: 0 };
        Ok(found.common_prefixes.iter().map(folder).chain(found.objects.iter().map(listed)).collect())
    }

    fn names_after(&self, folder: &str, name: &str) -> io::Result<Vec<String>> {
        let offset = self.location(&format!("{folder}/{name}"))?;
        let found: Vec<ObjectMeta> = self.call(folder, |objects, at| async move {
            objects.list_with_offset(Some(&at), &offset).try_collect().await
        })?;
        // The listing goes into subfolders, and some stores ignore the offset.
        let depth = self.location(folder)?.parts().count() + 1;
        let files = found.iter().filter(|meta| meta.location.parts().count() == depth);
        Ok(files.map(|meta| file_name(&meta.location)).filter(|found| found.as_str() > name).collect())
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>> {
        Ok(Box::new(ObjectUpload::new(self, path)))
    }

    /// An object is durable once its upload has been acknowledged.
    fn sync(&self, _: &[String]) -> io::Result<()> {
        Ok(())
    }

    fn create_new(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.check_conditional()?;
        self.put(path, bytes.to_vec(), PutMode::Create)
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.put(path, bytes.to_vec(), PutMode::Overwrite)
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        super::unless_missing(self.call(path, |objects, at| async move { objects.delete(&at).await })).map(drop)
    }

    fn delete_all(&self, paths: &[String]) -> Result<(), (String, io::Error)> {
        let Some(first) = paths.first() else { return Ok(()) };
        let failed = |error| (first.clone(), error);
        let locations: Vec<Path> =
            paths.iter().map(|path| self.location(path)).collect::<io::Result<_>>().map_err(failed)?;
        let objects = self.0.objects.clone();
        let requested = futures::stream::iter(locations.clone()).map(Ok).boxed();
        let pending = self.start(async move { Ok(objects.delete_stream(requested).collect::<Vec<_>>().await) });
        let results = self.finish(pending).map_err(failed)?;

        let errors = results.iter().filter_map(|result| Some(self.io_error(result.as_ref().err()?)));
        let Some(error) = errors.into_iter().find(|error| error.kind() != ErrorKind::NotFound) else { return Ok(()) };
        let deleted: HashSet<&Path> = results.iter().flatten().collect();
        let refused = locations.iter().position(|location| !deleted.contains(location)).unwrap_or(0);
        Err((paths[refused].clone(), error))
    }

    fn try_lock(&self, _: &str) -> io::Result<LockAttempt> {
        self.check_conditional().map(|()| LockAttempt::Unsupported)
    }

    fn locate(&self, path: &str) -> String {
        format!("{}/{path}", self.0.url)
    }

    fn address(&self) -> Option<String> {
        Some(self.0.url.clone()).filter(|url| url.starts_with("s3://"))
    }

    fn requests(&self) -> Option<u64> {
        Some(self.0.requests.load(Relaxed))
    }

    fn uncached(&self) -> Option<Arc<dyn Store>> {
        Some(Arc::new(Self(Arc::new(Remote { cache: Arc::new(Cache::new(None, 0)), ..Remote::clone(&self.0) }))))
    }

    fn claim_cache_sweep(&self, pond_folder: &str) -> bool {
        self.0.cache.claim_sweep(&self.locate(pond_folder))
    }

    fn retain_cached(&self, pond_folder: &str, paths: &[String]) {
        let kept = paths.iter().map(|path| self.cache_key(path, None)).collect();
        self.0.cache.retain(&self.locate(pond_folder), &kept);
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.url)
    }
}

fn file_name(path: &Path) -> String {
    path.filename().unwrap_or_default().to_owned()
}

/// A number that changes whenever the object is replaced.
fn identity(meta: &ObjectMeta) -> u64 {
    // LIST and HEAD requests give the time with different precision, so it is used only if there is no ETag.
    let version = meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.timestamp().to_string());
    twox_hash::XxHash3_64::oneshot(format!("{} {version}", meta.size).as_bytes())
}

fn listed(meta: &ObjectMeta) -> Listed {
    let modified = meta.last_modified.timestamp_micros();
    Listed { name: file_name(&meta.location), is_folder: false, bytes: meta.size, modified, identity: identity(meta) }
}
