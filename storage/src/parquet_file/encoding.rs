//! Chooses encodings and page sizes so that a wide table can be written and read within the memory limit.

use std::collections::HashSet;

use arrow::{
    array::{Array, AsArray, RecordBatch},
    datatypes::{DataType, Float64Type},
};
use parquet::{
    arrow::ArrowSchemaConverter,
    basic::{Compression, Encoding},
    errors::ParquetError,
    file::properties::{WriterProperties, WriterPropertiesBuilder},
};

/// The memory that `parquet` allocates for one column's delta encoder, before it has seen a value.
const DELTA_ENCODER_BYTES: usize = 1 << 20;
/// The same for a dictionary encoder.
const DICTIONARY_ENCODER_BYTES: usize = 80 << 10;
/// The encoders may always use this much, so that a narrow table has the same encodings under any memory limit.
const MIN_ENCODER_BYTES: usize = 8 << 20;
/// The limit on the total size of one page of each column, which is what a reader holds in memory.
const PAGES_BYTES: usize = 32 << 20;
/// With less than this for each column, a row group would be mostly metadata.
const MIN_CHUNK_BYTES: usize = 4 << 10;
/// If this many values have no repeat, a dictionary is unlikely to make their column smaller.
const SAMPLE_VALUES: usize = 1024;

/// Settings for a Parquet file that starts with `rows`. Its row groups should take about `memory_bytes` while they are
/// written.
///
/// The encoders may use twice that. Columns whose encoders do not fit get the plain encoding, and are only compressed.
pub fn writer_properties(rows: &RecordBatch, memory_bytes: usize) -> Result<WriterPropertiesBuilder, ParquetError> {
    let schema = rows.schema_ref();
    let leaves = ArrowSchemaConverter::new().convert(schema)?;
    let page_bytes = (PAGES_BYTES / leaves.num_columns().max(1)).clamp(2 * MIN_CHUNK_BYTES, 1 << 20);
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_data_page_size_limit(page_bytes)
        .set_dictionary_page_size_limit(page_bytes)
        .set_max_row_group_bytes(Some(memory_bytes.max(leaves.num_columns() * MIN_CHUNK_BYTES)));

    let mut dictionary_columns = Vec::new();
    let mut delta_columns = Vec::new();
    for (leaf, column) in leaves.columns().iter().enumerate() {
        let values = rows.column(leaves.get_column_root_idx(leaf));
        // Building a dictionary of numbers takes longer than the rest of the write, and bit-packing is as small.
        match values.data_type() {
            DataType::Float64 if are_all_different(values) => {}
            DataType::Decimal128(19.., _) => {}
            DataType::Decimal128(..) => delta_columns.push(column.path()),
            other if other.is_integer() || other.is_temporal() => delta_columns.push(column.path()),
            _ => dictionary_columns.push(column.path()),
        }
    }
    let budget = MIN_ENCODER_BYTES.max(2 * memory_bytes);
    dictionary_columns.truncate(budget / DICTIONARY_ENCODER_BYTES);
    delta_columns.truncate((budget - dictionary_columns.len() * DICTIONARY_ENCODER_BYTES) / DELTA_ENCODER_BYTES);
    for path in dictionary_columns {
        properties = properties.set_column_dictionary_enabled(path.clone(), true);
    }
    for path in delta_columns {
        properties = properties.set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
    }
    Ok(properties)
}

/// Whether a sample of `floats` has no repeat. Computed floats are often like that.
fn are_all_different(floats: &dyn Array) -> bool {
    let sample = floats.as_primitive::<Float64Type>().iter().flatten().take(SAMPLE_VALUES);
    floats.len() >= SAMPLE_VALUES && HashSet::<u64>::from_iter(sample.map(f64::to_bits)).len() == SAMPLE_VALUES
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Float64Array;

    use super::*;

    #[test]
    fn floats_get_a_dictionary_unless_a_whole_sample_has_no_repeat() {
        for (rows, distinct, has_dictionary) in [(5000, 5000, false), (5000, 1000, true), (100, 100, true)] {
            let values = Float64Array::from_iter_values((0..rows).map(|row| f64::from(row % distinct)));
            let batch = RecordBatch::try_from_iter([("x", Arc::new(values) as _)]).unwrap();
            let properties = writer_properties(&batch, 1 << 20).unwrap().build();
            assert_eq!(properties.dictionary_enabled(&"x".into()), has_dictionary, "{distinct} of {rows}");
        }
    }
}
