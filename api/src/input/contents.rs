//! The bytes of an input file, which may be a part of a shared temporary file.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};

/// A range of an open file, with a position of its own. Clones read independently.
#[derive(Debug, Clone)]
pub struct Contents {
    file: Arc<File>,
    range: Range<u64>,
    /// The next byte to read, counted from the start of `range`.
    position: u64,
}

impl Contents {
    pub(super) fn new(file: Arc<File>, range: Range<u64>) -> Self {
        Self { file, range, position: 0 }
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Its first `size` bytes.
    pub(super) fn prefix(&self, size: u64) -> Self {
        Self::new(self.file.clone(), self.range.start..self.range.start + size.min(self.size()))
    }

    /// Fills `buffer` from `offset`, without moving the position.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.starting_at(offset).read_exact(buffer)
    }

    /// A clone whose next read is at `position`.
    fn starting_at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }
}

impl Read for Contents {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size().saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        match read_at(&self.file, &mut buffer[..wanted], self.range.start + self.position)? {
            0 => Err(io::Error::other("it became shorter while it was read")),
            count => {
                self.position += count as u64;
                Ok(count)
            }
        }
    }
}

impl Seek for Contents {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Length for Contents {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Contents {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.starting_at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // A damaged footer may ask for any length.
        if length as u64 > self.size().saturating_sub(start) {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

/// One temporary file for the copies of pipes and objects.
///
/// It has no name, so no other user can open it and nothing is left however the process ends. Copies share it, so that
/// any number of them take one file descriptor.
#[derive(Debug, Default)]
pub struct Spool {
    /// The file, which is created on first use, and the number of its bytes that are allocated.
    state: Mutex<Option<(Arc<File>, u64)>>,
}

impl Spool {
    /// A copy of what `fill` writes. Other threads wait for the spool meanwhile.
    pub fn copy(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Contents> {
        self.allocate(|mut writer| fill(&mut writer).map(|()| writer.position))
    }

    /// Allocates room for a copy of `size` bytes, and returns the writer that fills it. Several can be filled at once.
    pub fn reserve(&self, size: u64) -> io::Result<(Contents, impl Write + use<>)> {
        let contents = self.allocate(|writer| Ok(writer.position + size))?;
        let writer = SpoolWriter { file: contents.file.clone(), position: contents.range.start };
        Ok((contents, writer))
    }

    /// `claim` is given a writer at the end of the spool, and returns the new end.
    fn allocate(&self, claim: impl FnOnce(SpoolWriter) -> io::Result<u64>) -> io::Result<Contents> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let (file, end) = match &mut *state {
            Some(open) => open,
            None => state.insert((Arc::new(tempfile::tempfile().map_err(cannot_spool)?), 0)),
        };
        let start = *end;
        *end = claim(SpoolWriter { file: file.clone(), position: start })?;
        Ok(Contents::new(file.clone(), start..*end))
    }
}

/// Writes to one part of the spool.
struct SpoolWriter {
    file: Arc<File>,
    position: u64,
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = write_at(&self.file, bytes, self.position).map_err(cannot_spool)?;
        self.position += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Adds the temporary folder and advice to `error`.
fn cannot_spool(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let message = format!("cannot copy it to {}: {error}; point TMPDIR at a disk with room", folder.display());
    io::Error::new(error.kind(), message)
}

fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, buffer, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, buffer, offset);
}

fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_at(file, bytes, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_write(file, bytes, offset);
}
