//! DataFusion's spill files, stored as blocks of one unnamed temporary file.
//!
//! No other user can open an unnamed file, and the system frees it however the process ends. Such a file must stay
//! open, and a large sort makes hundreds of spill files, so they share one file to save file descriptors.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    pin::Pin,
    sync::Arc,
};

use bytes::Bytes;
use datafusion::{
    error::Result,
    execution::{SpillFile, SpillWriter, TempFileFactory},
};
use futures::{Stream, stream};
use parking_lot::Mutex;

use crate::Error;

const BLOCK_BYTES: usize = 128 << 10;

/// Makes spill files, which all live in one temporary file.
#[derive(Default)]
pub struct SpillSpace(Arc<Mutex<Blocks>>);

/// The shared temporary file, the number of blocks in it, and the blocks that can be reused.
#[derive(Default)]
struct Blocks {
    /// `None` while no block is in use.
    file: Option<File>,
    count: u64,
    free: Vec<u64>,
}

impl Blocks {
    /// The file, positioned at the start of `block`. It is created on first use.
    fn file_at(&mut self, block: u64) -> io::Result<&mut File> {
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(tempfile::tempfile()?),
        };
        file.seek(SeekFrom::Start(block * BLOCK_BYTES as u64))?;
        Ok(file)
    }

    /// Stores at most a block's worth of `bytes`, and returns the block's number.
    fn write(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let block = self.free.pop().unwrap_or(self.count);
        self.count = self.count.max(block + 1);
        let written = self.file_at(block).and_then(|file| file.write_all(bytes));
        written.map(|()| block).inspect_err(|_| self.release([block]))
    }

    fn read(&mut self, block: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.file_at(block)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Marks `blocks` as reusable, and closes the file once all of its blocks are free.
    fn release(&mut self, blocks: impl IntoIterator<Item = u64>) {
        self.free.extend(blocks);
        if self.free.len() as u64 == self.count {
            *self = Self::default();
        }
    }
}

impl TempFileFactory for SpillSpace {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Spill(Arc::new(Contents { space: self.0.clone(), blocks: Mutex::default() }))))
    }
}

/// One spill file. Its blocks are given back once it and its readers and writers are gone.
struct Spill(Arc<Contents>);

/// The blocks of one spill file, shared by its readers and writers.
struct Contents {
    space: Arc<Mutex<Blocks>>,
    /// The number and length of each block, in order.
    blocks: Mutex<Vec<(u64, usize)>>,
}

impl Drop for Contents {
    fn drop(&mut self) {
        self.space.lock().release(self.blocks.get_mut().iter().map(|(block, _)| *block));
    }
}

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.0.blocks.lock().iter().map(|(_, length)| *length as u64).sum())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let contents = self.0.clone();
        // A repartition reads a spill file while it is still being written, so we look up each block only when it is
        // needed.
        let blocks = (0..).map_while(move |position| {
            let (block, length) = *contents.blocks.lock().get(position)?;
            Some(contents.space.lock().read(block, length).map_err(|error| spill_failed(error).into()))
        });
        Ok(Box::pin(stream::iter(blocks)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer { contents: self.0.clone(), pending: Vec::new() }))
    }
}

/// Appends to one spill file, a block at a time.
struct Writer {
    contents: Arc<Contents>,
    /// The bytes that are not yet written as a block.
    pending: Vec<u8>,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() == BLOCK_BYTES {
            self.flush()?;
        }
        let taken = bytes.len().min(BLOCK_BYTES - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            let written = self.contents.space.lock().write(&self.pending);
            let block = written.map_err(|error| io::Error::other(spill_failed(error)))?;
            self.contents.blocks.lock().push((block, self.pending.len()));
            self.pending.clear();
        }
        Ok(())
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(self.flush()?)
    }
}

/// The error for a temporary file that cannot be written or read.
pub fn spill_failed(error: io::Error) -> Error {
    ripple_storage::index::spill_failed(error).into()
}

#[cfg(test)]
mod tests {
    use futures::{TryStreamExt, executor::block_on};

    use super::*;

    fn contents(file: &dyn SpillFile) -> Vec<u8> {
        block_on(file.read_stream().unwrap().try_collect::<Vec<_>>()).unwrap().concat()
    }

    #[test]
    fn files_written_in_turns_stay_apart_and_give_their_blocks_back() {
        let space = SpillSpace::default();
        let pattern = |seed: usize| Vec::from_iter((0..5 * BLOCK_BYTES / 2).map(|at| (at % 251 + seed) as u8));
        let mut files = Vec::from_iter((0..3).map(|_| space.create_temp_file("test").unwrap()));
        let mut writers = Vec::from_iter(files.iter().map(|file| file.open_writer().unwrap()));
        for half in 0..2 {
            for (seed, writer) in writers.iter_mut().enumerate() {
                writer.write_all(pattern(seed).chunks(5 * BLOCK_BYTES / 4).nth(half).unwrap()).unwrap();
            }
        }
        writers.into_iter().for_each(|mut writer| writer.finish().unwrap());

        files[1] = space.create_temp_file("test").unwrap();
        let mut writer = files[1].open_writer().unwrap();
        writer.write_all(&pattern(7)).unwrap();
        writer.finish().unwrap();
        assert_eq!(space.0.lock().count, 9, "the new file takes the blocks of the one that it replaced");
        for (file, seed) in files.iter().zip([0, 7, 2]) {
            assert!(contents(file.as_ref()) == pattern(seed));
        }

        drop((files, writer));
        assert!(space.0.lock().file.is_none());
    }
}
