//! Writes rows as one ordinary Parquet file.

use arrow::{array::RecordBatch, datatypes::SchemaRef, error::ArrowError};
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, ZstdLevel},
    file::properties::WriterProperties,
};
use ripple_engine::internal::ParquetForm;

use super::Encoder;

/// A row group is held in memory until it is complete.
const ROW_GROUP_BYTES: usize = 32 << 20;
/// Each column has its own dictionary and its own zstd context, which in a wider file would fill the memory.
const MAX_ZSTD_COLUMNS: usize = 128;

/// Writes Parquet, one row group at a time.
pub struct ParquetEncoder {
    schema: SchemaRef,
    /// Rows that are not written yet. The first rows wait here, because their intervals decide how the file stores
    /// intervals.
    held: Vec<RecordBatch>,
    held_bytes: usize,
    open: Option<(ParquetForm, ArrowWriter<Vec<u8>>)>,
}

impl ParquetEncoder {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, held: Vec::new(), held_bytes: 0, open: None }
    }

    /// Writes the rows that are held, and starts the file if they are its first.
    fn write_held(&mut self) -> Result<&mut ArrowWriter<Vec<u8>>, ArrowError> {
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let form = ParquetForm::portable(&self.schema, &self.held);
                let writer =
                    form.writer(Vec::new(), ArrowWriterOptions::new().with_properties(properties(&self.schema)))?;
                (form, writer)
            }
        };
        let (form, writer) = self.open.insert(open);
        for batch in self.held.drain(..) {
            writer.write(&form.encode(&batch).map_err(|error| ArrowError::ExternalError(error.into()))?)?;
            if writer.memory_size() > ROW_GROUP_BYTES {
                writer.flush()?;
            }
        }
        Ok(writer)
    }
}

/// Chooses the compression by the number of columns.
fn properties(schema: &SchemaRef) -> WriterProperties {
    let builder = WriterProperties::builder();
    match schema.flattened_fields().len() {
        ..=MAX_ZSTD_COLUMNS => builder.set_compression(Compression::ZSTD(ZstdLevel::default())).build(),
        _ => builder.set_compression(Compression::SNAPPY).set_dictionary_enabled(false).build(),
    }
}

impl Encoder for ParquetEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        self.held.push(batch.clone());
        self.held_bytes += batch.get_array_memory_size();
        let is_undecided = self.open.is_none() && ParquetForm::lossless(&self.schema).has_intervals();
        if is_undecided && self.held_bytes < ROW_GROUP_BYTES {
            return Ok(Vec::new());
        }
        Ok(std::mem::take(self.write_held()?.inner_mut()))
    }

    fn finish(&mut self) -> Result<Vec<u8>, ArrowError> {
        let writer = self.write_held()?;
        writer.finish()?;
        Ok(std::mem::take(writer.inner_mut()))
    }
}
