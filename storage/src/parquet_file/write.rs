//! Writes data files.

use std::io::{self, Write};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    file::metadata::KeyValue,
};

use super::{BLOCK_BYTES, CHECKSUMS_KEY, STAMPS_KEY, encoding::writer_properties};
use crate::{
    Env, Error, Result, Staging, Stamp,
    limits::{FILE_ROWS, ROW_GROUP_ROWS},
    manifest::DataFile,
    schema::{ParquetForm, check_decimals},
    store::Upload,
};

/// A file of wide rows ends at this size, which keeps it far below the limits on row groups and on parts of an upload.
const FILE_BYTES: usize = 1 << 30;
/// About how much memory the footer takes for one column of one row group.
const FOOTER_BYTES_PER_CHUNK: usize = 1 << 10;

/// Writes batches in order, and starts a new file whenever one is full.
pub struct FileSeries<'a> {
    staging: &'a Staging,
    table: String,
    form: ParquetForm,
    /// About how much memory the rows of a row group may use. The encoders and the footer may each use twice as much.
    memory_bytes: usize,
    open: Option<OpenFile>,
    /// The files that are complete.
    files: Vec<DataFile>,
}

/// The file that is being written.
struct OpenFile {
    path: String,
    writer: ArrowWriter<ChecksumWriter>,
    rows: u64,
}

impl<'a> FileSeries<'a> {
    pub fn new(env: &Env, staging: &'a Staging, table: &str, schema: SchemaRef) -> Self {
        let memory_bytes = (env.memory_limit() / 16 / env.threads()).clamp(1 << 20, 128 << 20);
        let form = ParquetForm::lossless(&schema);
        Self { staging, table: table.to_owned(), form, memory_bytes, open: None, files: Vec::new() }
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        check_decimals(rows)?;
        if self.open.as_ref().is_some_and(|file| self.is_full(file)) {
            self.close(&[])?;
        }
        let rows = self.form.encode(rows)?;
        let mut file = self.open.take().map_or_else(|| self.create(&rows), Ok)?;
        file.writer.write(&rows).map_err(|error| self.failed(&file.path, error))?;
        file.rows += rows.num_rows() as u64;
        self.open = Some(file);
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<DataFile>> {
        self.finish_with_stamps(&[])
    }

    /// As [`finish`](Self::finish), and records `stamps` in the last file's footer. If there are stamps but no
    /// rows, it writes an empty file for them.
    pub fn finish_with_stamps(mut self, stamps: &[Stamp]) -> Result<Vec<DataFile>> {
        if self.open.is_none() && !stamps.is_empty() {
            self.open = Some(self.create(&RecordBatch::new_empty(self.form.file_schema().clone()))?);
        }
        self.close(stamps)?;
        Ok(self.files)
    }

    fn is_full(&self, file: &OpenFile) -> bool {
        let chunks: usize = file.writer.flushed_row_groups().iter().map(|group| group.num_columns()).sum();
        file.rows >= FILE_ROWS
            || file.writer.bytes_written() >= FILE_BYTES
            || chunks * FOOTER_BYTES_PER_CHUNK >= 2 * self.memory_bytes
    }

    /// Starts a file, with encodings that suit its `first_rows`.
    fn create(&self, first_rows: &RecordBatch) -> Result<OpenFile> {
        let path = self.staging.data_name(&self.table);
        let out = ChecksumWriter::new(self.staging.create(&path)?);
        let properties = writer_properties(first_rows, self.memory_bytes).map_err(|error| self.failed(&path, error))?;
        let properties = properties.set_max_row_group_row_count(Some(ROW_GROUP_ROWS)).build();
        // The manifest has the types, so an embedded Arrow schema would add nothing.
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let writer = self.form.writer(out, options);
        Ok(OpenFile { writer: writer.map_err(|error| self.failed(&path, error))?, path, rows: 0 })
    }

    fn close(&mut self, stamps: &[Stamp]) -> Result<()> {
        let Some(OpenFile { path, mut writer, rows }) = self.open.take() else { return Ok(()) };
        writer.flush().map_err(|error| self.failed(&path, error))?;
        let row_groups = writer.flushed_row_groups().len();
        writer.inner_mut().start_tail(stamps).into_iter().for_each(|note| writer.append_key_value_metadata(note));
        let out = writer.into_inner().map_err(|error| self.failed(&path, error))?;
        self.files.push(out.finish(self.staging, path, rows, row_groups)?);
        Ok(())
    }

    fn failed(&self, path: &str, error: impl std::fmt::Display) -> Error {
        write_failed(self.staging, path, error)
    }
}

/// The error for the data file at `path`, which could not be written.
pub(super) fn write_failed(staging: &Staging, path: &str, error: impl std::fmt::Display) -> Error {
    // Parquet puts this prefix before an error from the store.
    Error::io("write", &staging.folder().locate(path), error.to_string().trim_start_matches("External: "))
}

/// Writes to an upload, and computes a checksum for each block before the tail, and one for the whole tail.
pub(super) struct ChecksumWriter {
    upload: Box<dyn Upload>,
    bytes: u64,
    hasher: crc32fast::Hasher,
    blocks: Vec<u32>,
    in_tail: bool,
}

impl ChecksumWriter {
    pub fn new(upload: Box<dyn Upload>) -> Self {
        Self { upload, bytes: 0, hasher: crc32fast::Hasher::new(), blocks: Vec::new(), in_tail: false }
    }

    /// Starts the tail after the last whole block. Returns the footer's notes of the blocks' checksums and of `stamps`.
    pub fn start_tail(&mut self, stamps: &[Stamp]) -> Vec<KeyValue> {
        self.in_tail = true;
        let checksums: String = self.blocks.iter().map(|crc| format!("{crc:08x}")).collect();
        let stamps = Vec::from_iter(stamps.iter().map(Stamp::to_string)).join(",");
        let stamps = (!stamps.is_empty()).then(|| KeyValue::new(STAMPS_KEY.into(), stamps));
        [KeyValue::new(CHECKSUMS_KEY.into(), checksums)].into_iter().chain(stamps).collect()
    }

    /// Completes the file at `path`, after its footer.
    pub fn finish(self, staging: &Staging, path: String, rows: u64, row_groups: usize) -> Result<DataFile> {
        self.upload.finish().map_err(|error| write_failed(staging, &path, error))?;
        let tail = (self.blocks.len() * BLOCK_BYTES) as u64;
        Ok(DataFile { path, rows, row_groups, bytes: self.bytes, tail, crc: Some(self.hasher.finalize()) })
    }
}

impl Write for ChecksumWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = BLOCK_BYTES - (self.bytes % BLOCK_BYTES as u64) as usize;
        let bytes = &bytes[..bytes.len().min(room)];
        self.upload.write_all(bytes)?;
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        if bytes.len() == room && !self.in_tail {
            self.blocks.push(std::mem::take(&mut self.hasher).finalize());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
