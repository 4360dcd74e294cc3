//! Reads an object in chunks, through the cache.

use std::{
    collections::{BTreeSet, VecDeque},
    io::{self, ErrorKind},
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;
use object_store::{GetOptions, GetRange, ObjectMeta};
use parking_lot::Mutex;

use super::{PendingRequest, RemoteStore, identity};
use crate::store::{
    Blob,
    cache::{CHUNK_BYTES, ObjectKey},
};

/// The most chunks that one request reads ahead.
const MAX_READ_AHEAD: u64 = 32;
/// How many requests a prefetch makes at once.
const PREFETCHES_IN_FLIGHT: usize = 16;
/// The most chunks in one request of a prefetch.
const PREFETCH_CHUNKS: usize = 4;

/// An object that is open for reading.
#[derive(Debug)]
pub struct Object {
    store: RemoteStore,
    path: String,
    key: ObjectKey,
    /// The ETag that every read must match, for an object that may be replaced.
    version: Option<String>,
    /// The number of the chunk after the last request, and how many chunks that request had. If the next request starts
    /// there, it fetches twice as many.
    read_ahead: Mutex<(u64, u64)>,
    /// No chunk from this one on has been read or fetched.
    chunks_seen: AtomicU64,
}

impl Object {
    /// Opens the object at `path`. If `meta` is given, reads fail once the object is no longer that version.
    pub fn new(store: &RemoteStore, path: &str, meta: Option<ObjectMeta>) -> Self {
        Self {
            store: store.clone(),
            path: path.to_owned(),
            key: store.cache_key(path, meta.as_ref().map(identity)),
            version: meta.and_then(|meta| meta.e_tag),
            read_ahead: Mutex::new((u64::MAX, 1)),
            chunks_seen: AtomicU64::new(0),
        }
    }

    /// Returns the chunk `number`. If it is not cached, the request also fetches the chunks up to `last`, which the
    /// read needs.
    fn chunk(&self, number: u64, last: u64) -> io::Result<Bytes> {
        let cache = &self.store.0.cache;
        if let Some(bytes) = cache.get(self.key, number) {
            self.chunks_seen.fetch_max(number + 1, Relaxed);
            return Ok(bytes);
        }
        let mut read_ahead = self.read_ahead.lock();
        let count = if read_ahead.0 == number { (2 * read_ahead.1).min(MAX_READ_AHEAD) } else { 1 };
        let count = count.max(last + 1 - number).min(MAX_READ_AHEAD);
        *read_ahead = (number + count, count);
        drop(read_ahead);

        let bytes = self.receive(self.request(number, count)?)?;
        Ok(bytes.slice(..bytes.len().min(CHUNK_BYTES)))
    }

    /// Starts a request for `count` chunks from `first` on.
    fn request(&self, first: u64, count: u64) -> io::Result<(u64, PendingRequest<Bytes>)> {
        let size = CHUNK_BYTES as u64;
        let range = Some(GetRange::Bounded(first * size..(first + count).saturating_mul(size)));
        let options = GetOptions { range, if_match: self.version.clone(), ..GetOptions::default() };
        let objects = self.store.0.objects.clone();
        let at = self.store.location(&self.path)?;
        Ok((first, self.store.start(async move { objects.get_opts(&at, options).await?.bytes().await })))
    }

    /// Waits for a request's chunks, and caches them.
    fn receive(&self, (first, pending): (u64, PendingRequest<Bytes>)) -> io::Result<Bytes> {
        let bytes = self.store.finish(pending)?;
        self.chunks_seen.fetch_max(first + bytes.len().div_ceil(CHUNK_BYTES) as u64, Relaxed);
        self.store.0.cache.put(self.key, first, &bytes);
        Ok(bytes)
    }
}

impl Blob for Object {
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let size = CHUNK_BYTES as u64;
        let end = offset.saturating_add(len as u64);
        let mut pieces = Vec::new();
        for number in (offset / size..end.div_ceil(size)).filter(|_| len > 0) {
            let chunk = self.chunk(number, (end - 1) / size)?;
            let start = number * size;
            let wanted = offset.saturating_sub(start) as usize..(end - start).min(size) as usize;
            chunk.get(wanted.clone()).ok_or(ErrorKind::UnexpectedEof)?;
            pieces.push(chunk.slice(wanted));
        }
        Ok(if let [only] = &pieces[..] { only.clone() } else { pieces.concat().into() })
    }

    fn discard_cached(&self) -> bool {
        self.store.0.cache.remove(self.key, self.chunks_seen.load(Relaxed));
        true
    }

    fn prefetch(&self, ranges: &[Range<u64>]) -> io::Result<()> {
        let cache = &self.store.0.cache;
        let size = CHUNK_BYTES as u64;
        let chunks = |range: &Range<u64>| (range.start / size..range.end.div_ceil(size)).take(PREFETCH_CHUNKS);
        let mut missing = Vec::from_iter(ranges.iter().flat_map(chunks).collect::<BTreeSet<_>>());
        missing.retain(|number| !cache.has(self.key, *number));
        // With more, the first chunks could be evicted before they are read.
        missing.truncate(cache.capacity() / 4);
        let mut in_flight = VecDeque::new();
        for neighbours in missing.chunk_by(|a, b| a + 1 == *b).flat_map(|read_ahead| read_ahead.chunks(PREFETCH_CHUNKS))
        {
            if in_flight.len() == PREFETCHES_IN_FLIGHT {
                in_flight.pop_front().map(|oldest| self.receive(oldest)).transpose()?;
            }
            in_flight.push_back(self.request(neighbours[0], neighbours.len() as u64)?);
        }
        in_flight.into_iter().try_for_each(|request| self.receive(request).map(drop))
    }
}
