//! Writes an object. A large one is uploaded in parts, by the `WriteMultipart` of `object_store`.

use std::{
    io::{self, Write},
    sync::Arc,
};

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload, PutResult, UploadPart, WriteMultipart};
use tokio::sync::Mutex;

use super::RemoteStore;
use crate::{
    cleanup::Cleanup,
    store::{Upload, cache::CHUNK_BYTES},
};

/// A larger file is uploaded in parts of this size.
const PART_BYTES: usize = 64 * CHUNK_BYTES;
/// How many parts of one file may be uploaded at once.
const PARTS_IN_FLIGHT: usize = 2;

/// A file that is being uploaded. It is also written to the cache, because the next run is likely to read it.
pub struct ObjectUpload {
    store: RemoteStore,
    path: String,
    buffer: Vec<u8>,
    /// How many chunks have left the buffer.
    chunks: u64,
    multipart: Option<Multipart>,
}

/// A multipart upload that has begun.
struct Multipart {
    writer: WriteMultipart,
    /// Aborts the upload unless it completed. The store bills for the parts of an incomplete upload until it is
    /// aborted.
    _abort: Cleanup,
}

impl ObjectUpload {
    pub fn new(store: &RemoteStore, path: &str) -> Self {
        Self { store: store.clone(), path: path.to_owned(), buffer: Vec::new(), chunks: 0, multipart: None }
    }

    /// Empties the buffer, and copies its bytes to the cache.
    fn take_buffer(&mut self) -> Bytes {
        let bytes = Bytes::from(std::mem::take(&mut self.buffer));
        self.store.0.cache.put(self.store.cache_key(&self.path, None), self.chunks, &bytes);
        self.chunks += (bytes.len() / CHUNK_BYTES) as u64;
        bytes
    }

    fn begin_multipart(&self) -> io::Result<Multipart> {
        let upload = self.store.call(&self.path, |objects, at| async move { objects.put_multipart(&at).await })?;
        let upload = SharedUpload { store: self.store.clone(), upload: Arc::new(Mutex::new(Some(upload))) };
        let writer = WriteMultipart::new_with_chunk_size(Box::new(upload.clone()), PART_BYTES);
        let abort = Cleanup::new(move || {
            let store = upload.store.clone();
            let _ = store.finish(store.0.runtime.spawn(async move { upload.clone().abort().await }));
        });
        Ok(Multipart { writer, _abort: abort })
    }

    /// Starts uploading the buffer as a part. The caller must put the result back in `self.multipart` to go on.
    fn send_part(&mut self) -> io::Result<Multipart> {
        let mut multipart = self.multipart.take().map_or_else(|| self.begin_multipart(), Ok)?;
        let has_room = pollster::block_on(multipart.writer.wait_for_capacity(PARTS_IN_FLIGHT));
        has_room.map_err(|error| self.store.io_error(&error))?;
        let bytes = self.take_buffer();
        let _context = self.store.0.runtime.enter();
        multipart.writer.put(bytes);
        Ok(multipart)
    }
}

impl Write for ObjectUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PART_BYTES {
            self.multipart = Some(self.send_part()?);
        }
        self.buffer.write(&bytes[..bytes.len().min(PART_BYTES - self.buffer.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for ObjectUpload {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.chunks == 0 {
            let payload = PutPayload::from(self.take_buffer());
            let slots = self.store.0.upload_slots.clone();
            return self.store.call(&self.path, |objects, at| async move {
                let _slot = slots.acquire().await;
                objects.put(&at, payload).await.map(drop)
            });
        }
        if self.multipart.is_none() {
            return Err(io::Error::other("an earlier part of it failed"));
        }
        let Multipart { writer, _abort } = self.send_part()?;
        self.store.finish(self.store.start(writer.finish())).map(drop)
    }
}

/// An upload that can be aborted from outside. `WriteMultipart` does not do that itself when a part fails.
#[derive(Debug, Clone)]
struct SharedUpload {
    store: RemoteStore,
    /// `None` once it has been completed or aborted.
    upload: Arc<Mutex<Option<Box<dyn MultipartUpload>>>>,
}

#[async_trait::async_trait]
impl MultipartUpload for SharedUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        // Only an abort can hold the lock at this point.
        let part = self.upload.try_lock().ok().and_then(|mut upload| Some(upload.as_mut()?.put_part(data)));
        let slots = self.store.0.upload_slots.clone();
        self.store.count_request();
        Box::pin(async move {
            let _slot = slots.acquire().await;
            part.ok_or_else(aborted)?.await
        })
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        let mut upload = self.upload.lock().await;
        let result = upload.as_mut().ok_or_else(aborted)?.complete().await?;
        *upload = None;
        Ok(result)
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        let upload = self.upload.lock().await.take();
        if let Some(mut upload) = upload {
            // The failure that led here is the one to report.
            let _ = upload.abort().await;
        }
        Ok(())
    }
}

fn aborted() -> object_store::Error {
    object_store::Error::Generic { store: "multipart upload", source: "it was aborted".into() }
}
