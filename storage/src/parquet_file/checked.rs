//! Reads the bytes of a data file, and verifies their checksums before the Parquet reader sees them.

use std::{
    io::{self, BufReader, Read},
    sync::Arc,
};

use bytes::Bytes;
use parquet::{
    errors::ParquetError,
    file::reader::{ChunkReader, Length},
};

use super::BLOCK_BYTES;
use crate::{
    Env, Error, Result,
    store::{Blob, read_checked},
};

/// A file whose tail is in memory, and whose other bytes are read on demand.
#[derive(Debug, Clone)]
pub struct CheckedFile {
    pub env: Env,
    pub blob: Arc<dyn Blob>,
    /// The file's path or URL, for messages.
    pub place: Arc<str>,
    pub tail_start: u64,
    pub tail: Bytes,
    /// A checksum for each block before the tail, or `None` for a file that has no checksums.
    pub checksums: Option<Arc<[u32]>>,
}

/// The error for a data file that could not be opened or read.
pub fn unreadable(place: &str, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::Storage(format!(
            "{place} is missing; if this read outlasted the grace period, run it again, or else restore the file from a backup"
        )),
        io::ErrorKind::UnexpectedEof => Error::damaged(place, "it is cut short"),
        _ => Error::io("read", place, error),
    }
}

impl CheckedFile {
    /// Reads `len` verified bytes from `start`.
    pub fn read(&self, start: u64, len: usize) -> Result<Bytes> {
        let end = start.checked_add(len as u64).filter(|end| *end <= self.len());
        let end = end.ok_or_else(|| Error::damaged(&self.place, "it points past its end"))?;
        let in_tail = |at: u64| at.saturating_sub(self.tail_start) as usize;
        let tail = self.tail.slice(in_tail(start)..in_tail(end));
        if start >= self.tail_start {
            return Ok(tail);
        }
        let body = self.read_body(start, end.min(self.tail_start))?;
        Ok(if tail.is_empty() { body } else { [body, tail].concat().into() })
    }

    /// Reads the bytes from `start` to `end`, and fails unless `is_valid` accepts them.
    pub fn fetch(&self, start: u64, end: u64, is_valid: impl Fn(&[u8]) -> bool) -> Result<Bytes> {
        let len = (end - start) as usize;
        self.env.count_read(len);
        let bytes = read_checked(&*self.blob, start, len, |bytes| is_valid(&bytes).then_some(bytes));
        bytes.map_err(|error| unreadable(&self.place, error))?.ok_or_else(|| {
            Error::damaged(&self.place, format_args!("the checksum of bytes {start} to {end} does not match"))
        })
    }

    /// Reads a range before the tail. It reads whole blocks, so that they can be verified.
    fn read_body(&self, start: u64, end: u64) -> Result<Bytes> {
        let Some(checksums) = &self.checksums else { return self.fetch(start, end, |_| true) };
        let block = BLOCK_BYTES as u64;
        let first = start / block;
        let bytes = self.fetch(first * block, end.next_multiple_of(block), |bytes| {
            let mut blocks = (first as usize..).zip(bytes.chunks(BLOCK_BYTES));
            blocks.all(|(index, block)| checksums.get(index) == Some(&crc32fast::hash(block)))
        })?;
        Ok(bytes.slice((start - first * block) as usize..(end - first * block) as usize))
    }
}

impl Length for CheckedFile {
    fn len(&self) -> u64 {
        self.tail_start + self.tail.len() as u64
    }
}

impl ChunkReader for CheckedFile {
    type T = BufReader<Stream>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        // Only page headers and the footer's length are read this way.
        Ok(BufReader::with_capacity(512, Stream { file: self.clone(), position: start }))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        self.read(start, len).map_err(|error| ParquetError::External(Box::new(error)))
    }
}

/// Reads a [`CheckedFile`] sequentially.
pub struct Stream {
    file: CheckedFile,
    position: u64,
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.file.len().saturating_sub(self.position).min(out.len() as u64) as usize;
        out[..len].copy_from_slice(&self.file.read(self.position, len).map_err(io::Error::other)?);
        self.position += len as u64;
        Ok(len)
    }
}
