//! Reads data files, one row group at a time.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelectionPolicy},
    },
    basic::Type,
    file::metadata::{PageIndexPolicy, RowGroupMetaData},
};

use super::{
    BLOCK_BYTES, CHECKSUMS_KEY, Pruner, STAMPS_KEY,
    checked::{CheckedFile, unreadable},
    prune::{self, Selection},
};
use crate::{
    Env, Error, Result, Stamp, batch_rows,
    manifest::DataFile,
    schema::{conform, parquet_logical_types},
    store::{Blob, Folder},
};

/// Reads one data file. It keeps no file descriptor open between reads, unless the file is a bare one.
///
/// The footer is read when it is first needed, and freed after the last row group, because the footers of a wide table
/// can together be larger than the memory limit.
#[derive(Debug)]
pub struct FileReader {
    env: Env,
    folder: Folder,
    file: DataFile,
    /// A bare file stays open, because another tool may replace it at any time.
    bare_file: Option<Arc<dyn Blob>>,
    footer: Mutex<Option<Arc<Footer>>>,
    row_groups_read: AtomicUsize,
}

/// The tail of a file, and what was parsed from it.
#[derive(Debug)]
struct Footer {
    tail: Bytes,
    checksums: Option<Arc<[u32]>>,
    metadata: ArrowReaderMetadata,
    schema: SchemaRef,
}

impl FileReader {
    pub fn new(env: &Env, folder: &Folder, file: &DataFile, bare_file: Option<Arc<dyn Blob>>) -> Self {
        Self {
            env: env.clone(),
            folder: folder.clone(),
            file: file.clone(),
            bare_file,
            footer: Mutex::new(None),
            row_groups_read: AtomicUsize::new(0),
        }
    }

    pub fn row_groups(&self) -> usize {
        self.file.row_groups
    }

    pub fn metadata(&self) -> Result<ArrowReaderMetadata> {
        Ok(self.footer()?.metadata.clone())
    }

    /// The columns that the file holds.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.footer()?.schema.clone())
    }

    /// The stamps that a merged segment recorded here, oldest first.
    pub fn stamps(&self) -> Result<Vec<Stamp>> {
        let metadata = self.metadata()?;
        let stamps = footer_value(&metadata, STAMPS_KEY).unwrap_or_default().split(',').map(str::parse);
        stamps.collect::<Result<_, _>>().map_err(|_| self.undecodable(&"it does not list its stamps"))
    }

    /// All bytes of the file, verified.
    pub fn bytes(&self) -> Result<Bytes> {
        self.checked(&*self.footer()?)?.read(0, self.file.bytes as usize)
    }

    /// Reads the whole file, and verifies its checksums.
    pub fn check(&self) -> Result<()> {
        let file = self.checked(&*self.footer()?)?;
        let step = 64 * BLOCK_BYTES;
        let mut starts = (0..file.tail_start).step_by(step);
        starts.try_for_each(|start| file.read(start, step.min((file.tail_start - start) as usize)).map(drop))
    }

    /// Reads the columns of `schema` from one row group, and skips the pages that a pruner rules out.
    pub fn read(
        self: &Arc<Self>,
        row_group: usize,
        schema: &SchemaRef,
        pruners: &[Arc<dyn Pruner>],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let footer = self.footer()?;
        if (self.row_groups_read.fetch_add(1, Relaxed) + 1).is_multiple_of(self.row_groups()) {
            *self.footer.lock() = None;
        }
        let metadata = &footer.metadata;
        let group = metadata
            .metadata()
            .row_groups()
            .get(row_group)
            .ok_or_else(|| self.undecodable(&"a row group is missing"))?;
        let selection = prune::select(metadata, row_group, pruners);
        let mut batches = None;
        if !matches!(selection, Selection::Nothing) {
            let present = schema.fields().iter().filter_map(|field| metadata.schema().index_of(field.name()).ok());
            let columns = ProjectionMask::roots(metadata.parquet_schema(), present);
            let mut builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(self.checked(&footer)?, metadata.clone())
                    .with_batch_size(batch_rows(
                        decoded_bytes(group, &columns),
                        group.num_rows().unsigned_abs() as usize,
                    ))
                    .with_projection(columns)
                    .with_row_groups(vec![row_group]);
            if let Selection::Pages(pages) = selection {
                builder = builder.with_row_selection(pages).with_row_selection_policy(RowSelectionPolicy::Selectors);
            }
            batches = Some(builder.build().map_err(|error| self.undecodable(&error))?);
        }
        let file = self.clone();
        let schema = schema.clone();
        Ok(batches.into_iter().flatten().map(move |rows| conform(&rows.map_err(|e| file.undecodable(&e))?, &schema)))
    }

    /// The file's path or URL, for messages.
    fn place(&self) -> String {
        self.folder.locate(&self.file.path)
    }

    /// The error for a file that Parquet could not decode. If the cause is one of our own errors, which Parquet has
    /// turned into text, that is returned, because it already names the file.
    fn undecodable(&self, error: &dyn std::fmt::Display) -> Error {
        let text = error.to_string();
        let place = self.place();
        match text.rsplit_once("External: ") {
            Some((_, ours)) if ours.contains(&place) => Error::Storage(ours.to_owned()),
            _ if let Some(bare) = &self.bare_file => {
                bare.discard_cached();
                Error::Storage(format!("{place} is not a sound Parquet file ({text}); write it again"))
            }
            _ => Error::damaged(&place, text),
        }
    }

    fn open(&self, tail: Bytes, checksums: Option<Arc<[u32]>>) -> Result<CheckedFile> {
        let place = self.place();
        let blob = self.bare_file.clone().map_or_else(|| self.folder.open(&self.file.path), Ok);
        let blob = blob.map_err(|error| unreadable(&place, error))?;
        Ok(CheckedFile {
            env: self.env.clone(),
            blob,
            place: place.into(),
            tail_start: self.file.tail,
            tail,
            checksums,
        })
    }

    fn checked(&self, footer: &Footer) -> Result<CheckedFile> {
        self.open(footer.tail.clone(), footer.checksums.clone())
    }

    fn footer(&self) -> Result<Arc<Footer>> {
        let mut cached = self.footer.lock();
        let footer = cached.take().map_or_else(|| self.read_footer().map(Arc::new), Ok)?;
        Ok(cached.insert(footer).clone())
    }

    fn read_footer(&self) -> Result<Footer> {
        let mut file = self.open(Bytes::new(), None)?;
        let is_valid = |tail: &[u8]| self.file.crc.is_none_or(|crc| crc == crc32fast::hash(tail));
        file.tail = file.fetch(self.file.tail, self.file.bytes, is_valid)?;
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
        let metadata = ArrowReaderMetadata::load(&file, options);
        // Only a bare file can have types that Arrow's reader gets wrong. It is the only kind without a checksum.
        let typed = metadata.and_then(|metadata| match self.file.crc {
            Some(_) => Ok((metadata.clone(), metadata.schema().clone())),
            None => parquet_logical_types(metadata),
        });
        let (metadata, schema) = typed.map_err(|error| self.undecodable(&error))?;
        let checksums = self.file.crc.map(|_| {
            let digits = footer_value(&metadata, CHECKSUMS_KEY).unwrap_or_default();
            let crc = |at: usize| u32::from_str_radix(digits.get(at..at + 8)?, 16).ok();
            (0..).step_by(8).map_while(crc).collect()
        });
        Ok(Footer { tail: file.tail, checksums, metadata, schema })
    }
}

/// The approximate size of `columns` in memory. In the file, equal or close values may take almost no space.
fn decoded_bytes(group: &RowGroupMetaData, columns: &ProjectionMask) -> usize {
    let read = group.columns().iter().enumerate().filter(|(leaf, _)| columns.leaf_included(*leaf));
    let sizes = read.map(|(_, chunk)| {
        let value_bytes = match chunk.column_type() {
            Type::BOOLEAN => 1,
            Type::INT32 | Type::FLOAT | Type::BYTE_ARRAY => 4,
            Type::INT64 | Type::INT96 | Type::DOUBLE => 8,
            Type::FIXED_LEN_BYTE_ARRAY => 16,
        };
        let fixed = chunk.num_values().saturating_mul(value_bytes);
        chunk.uncompressed_size().max(fixed.saturating_add(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)))
    });
    sizes.fold(0, |sum, size| sum.saturating_add(size.unsigned_abs() as usize))
}

/// The value of `key` in the footer's key-value metadata.
fn footer_value<'a>(metadata: &'a ArrowReaderMetadata, key: &str) -> Option<&'a str> {
    metadata.metadata().file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_deref()
}
