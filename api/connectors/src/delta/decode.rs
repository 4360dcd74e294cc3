//! Decodes one Parquet file of a Delta table, a row group at a time. Every call blocks.
//!
//! The kernel's own reader takes INT96 timestamps as nanoseconds. Those wrap outside the years 1677 to 2262, and Spark's
//! tables often hold 9999-12-31.

use std::{ops::Range, sync::Arc};

use arrow::array::RecordBatch;
use bytes::Bytes;
use delta_kernel::{
    FileMeta, KernelError, KernelResult, StorageHandler,
    engine::arrow_utils::{fixup_parquet_read, parquet_read_plan},
    schema::SchemaRef,
};
use parquet::{
    DecodeResult,
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
        push_decoder::ParquetPushDecoderBuilder,
    },
    file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder},
};
use ripple_storage::{batch_rows, schema::parquet_logical_types};

/// How much of a file's end is fetched at first. That usually holds its footer, and all of a small file.
const TAIL_BYTES: u64 = 256 << 10;

/// A file that is read by ranges.
struct Source {
    storage: Arc<dyn StorageHandler>,
    file: FileMeta,
}

impl Source {
    /// Fetches all of `ranges` in one request. The table's columns are next to each other, so little is wasted.
    fn fetch(&self, ranges: &[Range<u64>]) -> KernelResult<Vec<Bytes>> {
        let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        let bytes =
            self.storage.read_files(vec![(self.file.location.clone(), Some(start..end))])?.next().transpose()?;
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == end - start).ok_or_else(|| self.cut_short())?;
        Ok(ranges
            .iter()
            .map(|range| bytes.slice((range.start - start) as usize..(range.end - start) as usize))
            .collect())
    }

    /// The file's metadata, and the tail that was fetched for it.
    fn footer(&self) -> KernelResult<(ArrowReaderMetadata, Range<u64>, Bytes)> {
        let mut decoder =
            ParquetMetaDataPushDecoder::try_new(self.file.size)?.with_page_index_policy(PageIndexPolicy::Skip);
        let tail = self.file.size.saturating_sub(TAIL_BYTES)..self.file.size;
        let bytes = self.fetch(std::slice::from_ref(&tail))?.remove(0);
        decoder.push_range(tail.clone(), bytes.clone())?;
        let metadata = loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), self.fetch(&ranges)?)?,
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => return Err(self.cut_short()),
            }
        };
        let plain =
            ArrowReaderMetadata::try_new(metadata.into(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        Ok((parquet_logical_types(plain)?.0, tail, bytes))
    }

    fn cut_short(&self) -> KernelError {
        KernelError::generic(format!("{} is shorter than the log says", self.file.location.path()))
    }
}

/// The rows of `file`, in order and with the `columns` that the kernel asks for. One that the file lacks holds NULL.
pub fn batches(
    storage: Arc<dyn StorageHandler>,
    file: FileMeta,
    columns: SchemaRef,
) -> KernelResult<impl Iterator<Item = KernelResult<RecordBatch>> + Send> {
    let source = Source { storage, file };
    let (metadata, tail, tail_bytes) = source.footer()?;
    let (order, mask) = parquet_read_plan(&columns, &metadata)?;
    let groups = metadata.metadata().row_groups();
    let bytes = groups.iter().map(|group| group.total_byte_size().unsigned_abs() as usize).sum();
    let rows = groups.iter().map(|group| group.num_rows().unsigned_abs() as usize).sum();
    let builder = ParquetPushDecoderBuilder::new_with_metadata(metadata).with_batch_size(batch_rows(bytes, rows));
    let mut decoder = builder.with_projection(mask.unwrap_or_else(ProjectionMask::all)).build()?;
    decoder.push_range(tail, tail_bytes)?;
    let mut next = move || -> KernelResult<Option<RecordBatch>> {
        loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), source.fetch(&ranges)?)?,
                DecodeResult::Data(batch) => {
                    return Ok(Some(fixup_parquet_read(batch, &order, None, None, Some(&columns))?.into()));
                }
                DecodeResult::Finished => return Ok(None),
            }
        }
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
