//! Reads Parquet files that other tools have written.

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Schema, SchemaRef, TimeUnit},
};
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    basic::Type as PhysicalType,
    errors::ParquetError,
    file::metadata::RowGroupMetaData,
};
use ripple_engine::{
    Error, Result,
    internal::{parquet_logical_types, replace_types},
};

use super::{ColumnFacts, nanoseconds, slices::MAX_BATCH_BYTES, with_file_errors};
use crate::input::{BATCH_ROWS, Batches, columns::name_key, file::InputFile, options::ReadOptions, workers::Workers};

/// A file with fewer rows is read by one thread.
const MIN_PARALLEL_ROWS: i64 = 1 << 17;
/// Decoding is the smaller part of a load, so one reader keeps this many threads busy.
const THREADS_PER_READER: usize = 3;

/// An open Parquet file. It does not keep its footer, because the footers of many files would not fit in memory.
pub struct ParquetFile {
    file: InputFile,
    /// The INT96 columns that need nanoseconds. Any other is read as microseconds, which reach every year.
    fine_int96: Vec<usize>,
}

/// A file's metadata, in the two forms that it can be read with.
struct Footer<'a> {
    file: &'a InputFile,
    /// As the `parquet` crate reads it by default, with INT96 as nanoseconds.
    plain: ArrowReaderMetadata,
    /// With Ripple's logical types, and INT96 as microseconds. Its batches can be converted to `schema`.
    logical: ArrowReaderMetadata,
    schema: SchemaRef,
}

impl ParquetFile {
    /// Opens the file. Also returns its columns, the facts about each, and its number of rows.
    pub(super) fn open(
        file: InputFile,
        options: &ReadOptions,
    ) -> Result<(Self, SchemaRef, Vec<ColumnFacts>, Option<u64>)> {
        let footer = Footer::read(&file)?;
        let mut fields = footer.schema.fields().to_vec();
        let mut fine_int96 = Vec::new();
        let mut facts = Vec::new();
        for (column, field) in fields.iter_mut().enumerate() {
            let mut has_nanoseconds = false;
            if footer.is_int96(column) {
                let given =
                    options.declared_types().filter(|(name, _)| name_key(name) == name_key(field.name())).last();
                let is_cut = matches!(given, Some((_, DataType::Timestamp(TimeUnit::Microsecond, _))));
                has_nanoseconds = !is_cut && footer.int96_needs_nanoseconds(column)?;
                if has_nanoseconds {
                    *field = footer.plain.schema().fields()[column].clone();
                    fine_int96.push(column);
                }
            } else if nanoseconds::type_has_nanoseconds(field) {
                for batch in footer.batches(&footer.logical, Some(&[column]))? {
                    has_nanoseconds = nanoseconds::values_have_nanoseconds(batch?.column(0));
                    if has_nanoseconds {
                        break;
                    }
                }
            }
            facts.push(ColumnFacts { is_empty: footer.is_empty(column), has_nanoseconds });
        }
        let rows = footer.plain.metadata().file_metadata().num_rows().try_into().ok();
        Ok((Self { file, fine_int96 }, Arc::new(Schema::new(fields)), facts, rows))
    }

    /// Reads the rows. The columns of a large file are divided among several readers, which work at the same time. INT96
    /// columns that need nanoseconds have a reader of their own.
    pub fn batches(&self, workers: &Workers) -> Result<Batches> {
        let footer = Footer::read(&self.file)?;
        let is_large = footer.plain.metadata().file_metadata().num_rows() >= MIN_PARALLEL_ROWS;
        let shares = if is_large { workers.threads().div_ceil(THREADS_PER_READER) } else { 1 };
        if shares == 1 && self.fine_int96.is_empty() {
            return footer.batches(&footer.logical, None);
        }
        let others =
            Vec::from_iter((0..footer.schema.fields().len()).filter(|column| !self.fine_int96.contains(column)));
        let shares =
            (0..shares).map(|share| (&footer.logical, others.iter().copied().skip(share).step_by(shares).collect()));
        let mut positions = Vec::new();
        let mut readers = Vec::new();
        for (metadata, columns) in shares.chain([(&footer.plain, self.fine_int96.clone())]) {
            if !columns.is_empty() {
                readers.push(footer.batches(metadata, Some(&columns))?);
                positions.extend(columns);
            }
        }
        let file = self.file.clone();
        let workers = if is_large { workers.clone() } else { Workers::new(Some(1)) };
        Ok(Box::new(std::iter::from_fn(move || {
            let parts = workers.each(&mut readers, Iterator::next);
            parts.iter().any(Option::is_some).then(|| side_by_side(&file, parts, &positions))
        })))
    }
}

/// Joins `parts`, which hold different columns of the same rows. `positions` has the place of each of their columns.
fn side_by_side(file: &InputFile, parts: Vec<Option<Result<RecordBatch>>>, positions: &[usize]) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for part in parts {
        let part = part.ok_or_else(|| file.unreadable("its columns have different lengths"))??;
        columns.extend(part.schema_ref().fields().iter().cloned().zip(part.columns().iter().cloned()));
    }
    let (fields, columns): (Vec<_>, Vec<_>) = BTreeMap::from_iter(positions.iter().zip(columns)).into_values().unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(|error| file.unreadable(error))
}

impl<'a> Footer<'a> {
    fn read(file: &'a InputFile) -> Result<Self> {
        let invalid = |error| not_parquet(file, &error);
        let default = ArrowReaderMetadata::load(&file.raw()?, ArrowReaderOptions::new()).map_err(invalid)?;
        // Views point into the file's pages, so a long value that many rows share takes memory only once.
        let as_views = default.schema().fields().iter().map(|field| {
            replace_types(field, &mut |field| match field.data_type() {
                DataType::Dictionary(_, values) => view_of(values),
                other => view_of(other),
            })
        });
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(as_views.collect::<Vec<_>>())));
        let plain = ArrowReaderMetadata::try_new(default.metadata().clone(), options).map_err(invalid)?;
        let (logical, schema) = parquet_logical_types(plain.clone()).map_err(invalid)?;
        Ok(Self { file, plain, logical, schema })
    }

    /// The rows of `columns`, or of all. Every projection of a file has batches of the same lengths.
    fn batches(&self, metadata: &ArrowReaderMetadata, columns: Option<&[usize]>) -> Result<Batches> {
        let batch_rows = metadata.metadata().row_groups().iter().map(batch_rows).min().unwrap_or(BATCH_ROWS);
        let roots = |columns: &[usize]| ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied());
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.raw()?, metadata.clone())
            .with_projection(columns.map_or_else(ProjectionMask::all, roots))
            .with_batch_size(batch_rows)
            .build();
        Ok(with_file_errors(self.file, reader.map_err(|error| not_parquet(self.file, &error))?))
    }

    /// The positions of the leaves of a top-level column.
    fn leaves(&self, column: usize) -> impl Iterator<Item = usize> {
        let schema = self.plain.parquet_schema();
        (0..schema.num_columns()).filter(move |&leaf| schema.get_column_root_idx(leaf) == column)
    }

    fn is_int96(&self, column: usize) -> bool {
        self.leaves(column).any(|leaf| self.plain.parquet_schema().column(leaf).physical_type() == PhysicalType::INT96)
    }

    /// Whether the statistics show that the column has no values.
    fn is_empty(&self, column: usize) -> bool {
        let mut chunks = self
            .leaves(column)
            .flat_map(|leaf| self.plain.metadata().row_groups().iter().map(move |row_group| row_group.column(leaf)));
        chunks.all(|chunk| {
            let nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
            nulls.unwrap_or(0) == chunk.num_values().unsigned_abs()
        })
    }

    /// Whether an INT96 column has values finer than a microsecond. It fails if the column also has years that
    /// nanoseconds cannot reach.
    fn int96_needs_nanoseconds(&self, column: usize) -> Result<bool> {
        let mut is_fine = false;
        let mut has_wrapped = false;
        let read = |metadata| self.batches(metadata, Some(&[column]));
        for (nanos, micros) in read(&self.plain)?.zip(read(&self.logical)?) {
            let found = nanoseconds::compare_int96(nanos?.column(0), micros?.column(0));
            is_fine |= found.0;
            has_wrapped |= found.1;
        }
        if is_fine && has_wrapped {
            let name = self.schema.field(column).name();
            return Err(self.file.error(format!(
                "column `{name}` has nanoseconds and also years outside 1677 to 2262, and no type holds both; \
                 pass --types '{name}=TIMESTAMP' to cut the times to microseconds"
            )));
        }
        Ok(is_fine)
    }
}

/// The view type for a text or binary type.
fn view_of(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 => Some(DataType::Utf8View),
        DataType::Binary | DataType::LargeBinary => Some(DataType::BinaryView),
        _ => None,
    }
}

/// How many rows of `row_group` to decode at a time.
fn batch_rows(row_group: &RowGroupMetaData) -> usize {
    let bytes = row_group.columns().iter().map(|chunk| chunk.uncompressed_size().max(0) as usize).sum::<usize>();
    let row_bytes = bytes / row_group.num_rows().max(1) as usize;
    // The average size of a row hides a series of long values. So a very large text column gets small batches.
    let has_large_text = row_group.columns().iter().any(|chunk| {
        chunk.column_type() == PhysicalType::BYTE_ARRAY && chunk.uncompressed_size() as usize > 8 * MAX_BATCH_BYTES
    });
    (MAX_BATCH_BYTES / row_bytes.max(1)).clamp(1, if has_large_text { 256 } else { BATCH_ROWS })
}

/// The error for a file that the Parquet reader refuses.
fn not_parquet(file: &InputFile, error: &ParquetError) -> Error {
    file.error(format!("not a whole Parquet file ({error}); fetch it again or, if it is text, pass --format"))
}
