//! Joins data files into one by copying their row groups, without decoding them.

use std::sync::Arc;

use parquet::{
    column::writer::ColumnCloseResult,
    errors::ParquetError,
    file::{
        metadata::ParquetMetaData, page_index::column_index::ColumnIndexMetaData, properties::WriterProperties,
        writer::SerializedFileWriter,
    },
};

use super::{
    CHECKSUMS_KEY, FileReader, STAMPS_KEY,
    write::{ChecksumWriter, write_failed},
};
use crate::{Result, Staging, Stamp, manifest::DataFile};

/// Whether there are `files`, and all of them store the same columns in the same way.
pub fn have_same_columns(files: &[Arc<FileReader>]) -> Result<bool> {
    let footers = files.iter().map(|file| file.metadata()).collect::<Result<Vec<_>>>()?;
    let schemas = Vec::from_iter(footers.iter().map(|footer| footer.parquet_schema().root_schema()));
    Ok(!schemas.is_empty() && schemas.iter().all(|schema| *schema == schemas[0]))
}

/// Writes the row groups of `files`, which [have the same columns](have_same_columns), as one file of `table`. Its
/// footer records `stamps`.
pub fn concatenate(staging: &Staging, table: &str, files: &[Arc<FileReader>], stamps: &[Stamp]) -> Result<DataFile> {
    let path = staging.data_name(table);
    let failed = |error: ParquetError| write_failed(staging, &path, error);
    let first = files[0].metadata()?;
    let mut notes = first.metadata().file_metadata().key_value_metadata().cloned().unwrap_or_default();
    notes.retain(|note| ![CHECKSUMS_KEY, STAMPS_KEY].contains(&note.key.as_str()));
    let properties = Arc::new(WriterProperties::builder().set_key_value_metadata(Some(notes)).build());
    let out = ChecksumWriter::new(staging.create(&path)?);
    let mut writer =
        SerializedFileWriter::new(out, first.parquet_schema().root_schema_ptr(), properties).map_err(failed)?;
    for file in files {
        append(&mut writer, file.metadata()?.metadata(), &file.bytes()?).map_err(failed)?;
    }
    let row_groups = writer.flushed_row_groups().len();
    let rows = writer.flushed_row_groups().iter().map(|group| group.num_rows().unsigned_abs()).sum();
    writer.inner_mut().start_tail(stamps).into_iter().for_each(|note| writer.append_key_value_metadata(note));
    writer.into_inner().map_err(failed)?.finish(staging, path.clone(), rows, row_groups)
}

/// Copies the row groups of the file that has these `bytes` and this `footer`.
fn append(
    writer: &mut SerializedFileWriter<ChecksumWriter>,
    footer: &ParquetMetaData,
    bytes: &bytes::Bytes,
) -> Result<(), ParquetError> {
    for (number, group) in footer.row_groups().iter().enumerate() {
        let mut copy = writer.next_row_group()?;
        for (column, chunk) in group.columns().iter().enumerate() {
            let column_index = footer.column_index().and_then(|index| index.get(number)?.get(column));
            let close = ColumnCloseResult {
                bytes_written: chunk.compressed_size().unsigned_abs(),
                rows_written: group.num_rows().unsigned_abs(),
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: column_index.filter(|index| !matches!(index, ColumnIndexMetaData::NONE)).cloned(),
                offset_index: footer.offset_index().and_then(|index| index.get(number)?.get(column)).cloned(),
            };
            copy.append_column(bytes, close)?;
        }
        copy.close()?;
    }
    Ok(())
}
