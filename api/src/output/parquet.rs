//! One ordinary Parquet file.

use arrow::{array::RecordBatch, datatypes::SchemaRef, error::ArrowError};
use parquet::{
    arrow::ArrowWriter,
    basic::{Compression, ZstdLevel},
    file::properties::WriterProperties,
};

use super::Encoder;

/// A row group is held in memory until it is complete.
const ROW_GROUP_BYTES: usize = 64 << 20;

pub fn writer(schema: SchemaRef) -> Result<ArrowWriter<Vec<u8>>, ArrowError> {
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
    Ok(ArrowWriter::try_new(Vec::new(), schema, Some(properties))?)
}

impl Encoder for ArrowWriter<Vec<u8>> {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        self.write(batch)?;
        if self.memory_size() > ROW_GROUP_BYTES {
            self.flush()?;
        }
        Ok(std::mem::take(self.inner_mut()))
    }

    fn finish(&mut self) -> Result<Vec<u8>, ArrowError> {
        ArrowWriter::finish(self)?;
        Ok(std::mem::take(self.inner_mut()))
    }
}
