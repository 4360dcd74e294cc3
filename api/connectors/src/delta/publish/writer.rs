//! Writes the data files of one commit.

use std::sync::{Mutex, PoisonError};

use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::Compression,
    file::properties::WriterProperties,
};
use ripple_engine::Result;
use ripple_storage::{
    Env, ZBatch,
    index::{KeyRange, ZSet},
    store::Upload,
};

use super::{
    columns::Columns,
    layers::{MAX_FILE_BYTES, Range, SortedFile},
    stats::Stats,
};
use crate::delta::{
    log::{DataFile, split_version},
    place::Place,
};

const NAME_START: &str = "part-";
const NAME_END: &str = ".ripple.parquet";

/// The version for which Ripple wrote the data file `name`, or `None` if that is not one of its files.
///
/// No other version can add the file. So once that version exists, a file that the table lacks is garbage.
pub fn version_of_file(name: &str) -> Option<u64> {
    split_version(name.strip_prefix(NAME_START)?.strip_suffix(NAME_END)?).map(|(version, _)| version)
}

/// The settings of every Parquet file. They are the ones that all Delta readers support.
pub fn parquet_options() -> ArrowWriterOptions {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_coerce_types(true);
    ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true)
}

/// Writes files for one version of a Delta table. They are deleted when it is dropped, unless they are kept.
pub struct FileWriter<'a> {
    pub env: &'a Env,
    pub columns: &'a Columns,
    /// About how many rows each file gets.
    pub file_rows: u64,
    place: &'a Place,
    version: u64,
    paths: Mutex<Vec<String>>,
}

/// A file that is being written.
struct OpenFile {
    path: String,
    parquet: ArrowWriter<Box<dyn Upload>>,
    stats: Stats,
    rows: u64,
    first_key: Vec<u8>,
    last_key: Vec<u8>,
}

impl<'a> FileWriter<'a> {
    pub fn new(place: &'a Place, env: &'a Env, columns: &'a Columns, version: u64, file_rows: u64) -> Self {
        Self { env, columns, file_rows, place, version, paths: Mutex::default() }
    }

    /// Writes the rows of `set`, of which there are `rows`, as files of `layer`. No weight may be negative.
    pub fn write(&self, set: &ZSet, rows: u64, layer: &str) -> Result<Vec<SortedFile>> {
        let count = ((rows + self.file_rows / 2) / self.file_rows).max(1);
        let ranges = set.split(count as usize, |entry| self.columns.layout.key(entry));
        Ok(self.env.parallel(ranges, |range| self.write_range(set, range, layer))?.concat())
    }

    /// Writes the rows in `range` to one file, or to several if there are far more than expected.
    fn write_range(&self, set: &ZSet, range: KeyRange, layer: &str) -> Result<Vec<SortedFile>> {
        let mut files = Vec::new();
        let mut open = None;
        for batch in set.batches(&self.columns.layout, range) {
            let mut file = open.take().map_or_else(|| self.create(), Ok)?;
            self.append(&mut file, batch?)?;
            let bytes = file.parquet.bytes_written() + file.parquet.in_progress_size();
            if file.rows >= 2 * self.file_rows || bytes as u64 >= MAX_FILE_BYTES {
                files.push(self.close(file, layer)?);
            } else {
                open = Some(file);
            }
        }
        files.extend(open.map(|file| self.close(file, layer)).transpose()?);
        Ok(files)
    }

    fn create(&self) -> Result<OpenFile> {
        let path = format!("{NAME_START}{:020}-{:016x}{NAME_END}", self.version, self.env.clock().random());
        self.paths.lock().unwrap_or_else(PoisonError::into_inner).push(path.clone());
        let upload = self.place.store.create(&path).map_err(|error| self.place.write_error(&error))?;
        let parquet = ArrowWriter::try_new_with_options(upload, self.columns.schema().clone(), parquet_options());
        let parquet = parquet.map_err(|error| self.place.write_error(&error))?;
        let stats = Stats::new(self.columns);
        Ok(OpenFile { path, parquet, stats, rows: 0, first_key: Vec::new(), last_key: Vec::new() })
    }

    /// Adds `batch`, whose rows are in order, to `file`.
    fn append(&self, file: &mut OpenFile, batch: ZBatch) -> Result<()> {
        let key_at = |row: usize| -> Result<Vec<u8>> {
            Ok(self.columns.layout.encode_keys(&ZBatch::uniform(batch.rows.slice(row, 1), 1))?.get(0).to_vec())
        };
        if file.rows == 0 {
            file.first_key = key_at(0)?;
        }
        file.last_key = key_at(batch.len() - 1)?;
        for rows in batch.expand() {
            let rows = rows?;
            file.rows += rows.num_rows() as u64;
            file.stats.add(&rows).map_err(|error| self.place.write_error(&error))?;
            file.parquet.write(&rows).map_err(|error| self.place.write_error(&error))?;
        }
        Ok(())
    }

    fn close(&self, file: OpenFile, layer: &str) -> Result<SortedFile> {
        let OpenFile { path, parquet, stats, rows, first_key, last_key } = file;
        let upload = parquet.into_inner().map_err(|error| self.place.write_error(&error))?;
        let listed = upload.finish().and_then(|()| self.place.store.stat(&path));
        let size = Some(listed.map_err(|error| self.place.write_error(&error))?.bytes);
        let stats = stats.finish().map_err(|error| self.place.write_error(&error))?;
        let file = DataFile { path, size, stats, ..DataFile::default() };
        Ok(SortedFile { file, rows, layer: layer.to_owned(), range: Range::new(&first_key, &last_key) })
    }

    /// Makes the files durable, and leaves them in place. This must come before their commit is tried, because a commit
    /// that seems to fail may have succeeded.
    pub fn keep(mut self) -> Result<()> {
        let paths = self.paths.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.place.store.sync(paths).map_err(|error| self.place.write_error(&error))?;
        paths.clear();
        Ok(())
    }
}

impl Drop for FileWriter<'_> {
    fn drop(&mut self) {
        // What cannot be deleted now goes with the table's old history.
        let _ = self.place.store.delete_all(self.paths.get_mut().unwrap_or_else(PoisonError::into_inner));
    }
}
