//! A file in memory, in pages of one size.
//!
//! Getting new memory from the system takes longer than sorting the entries in it. Because all pages have one size, the
//! allocator can reuse the pages of a sort's input for its output.

use std::io::{self, ErrorKind, Write};

use bytes::Bytes;

use crate::blob::Blob;

const PAGE_BYTES: usize = 32 << 10;

/// Bytes that can be appended to, and read as a [`Blob`].
#[derive(Debug, Default)]
pub struct Pages {
    /// All but the last are full.
    pages: Vec<Vec<u8>>,
    len: usize,
}

impl Pages {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The memory that it has allocated, in bytes.
    pub fn size(&self) -> usize {
        self.pages.iter().map(Vec::capacity).sum()
    }

    pub fn extend(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let number = self.len / PAGE_BYTES;
            let used = self.len % PAGE_BYTES;
            let (piece, rest) = bytes.split_at(bytes.len().min(PAGE_BYTES - used));
            if used == 0 {
                self.pages.push(Vec::new());
            }
            // The first write allocates only what it needs, so that a small file does not take a whole page.
            self.pages[number].reserve_exact(if self.len == 0 { piece.len() } else { PAGE_BYTES - used });
            self.pages[number].extend_from_slice(piece);
            self.len += piece.len();
            bytes = rest;
        }
    }

    pub fn into_pages(self) -> impl Iterator<Item = Vec<u8>> {
        self.pages.into_iter()
    }
}

impl Write for Pages {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Blob for Pages {
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = offset as usize + bytes.len();
            let rest = self.pages.get(at / PAGE_BYTES).and_then(|page| page.get(at % PAGE_BYTES..));
            let rest = rest.filter(|rest| !rest.is_empty()).ok_or(ErrorKind::UnexpectedEof)?;
            bytes.extend_from_slice(&rest[..rest.len().min(len - bytes.len())]);
        }
        Ok(bytes.into())
    }
}
