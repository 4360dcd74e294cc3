//! Cutting a batch into slices of a bounded size.

use arrow::{
    array::{Array, AsArray, RecordBatch},
    datatypes::DataType,
};

/// The largest batch to pass on, unless it has only one row.
pub const MAX_BATCH_BYTES: usize = 8 << 20;

/// `batch`, halved until each part is small enough or is one row.
pub fn split_by_size(batch: RecordBatch) -> Vec<RecordBatch> {
    let rows = batch.num_rows();
    if rows <= 1 || batch.columns().iter().map(|column| expanded_bytes(column)).sum::<usize>() <= MAX_BATCH_BYTES {
        return vec![batch];
    }
    [batch.slice(0, rows / 2), batch.slice(rows / 2, rows - rows / 2)].into_iter().flat_map(split_by_size).collect()
}

/// About the size of `array` as a table stores it. Views and dictionaries hold a repeated value only once.
fn expanded_bytes(array: &dyn Array) -> usize {
    let between = |values: &dyn Array, first: usize, end: usize| expanded_bytes(&values.slice(first, end - first));
    let rows = array.len();
    match array.data_type() {
        _ if rows == 0 => 0,
        DataType::Utf8View => array.as_string_view().lengths().map(|length| length as usize + 4).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|length| length as usize + 4).sum(),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| expanded_bytes(column)).sum(),
        DataType::FixedSizeList(..) => expanded_bytes(array.as_fixed_size_list().values()),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            between(lists.values(), lists.offsets()[0] as usize, lists.offsets()[rows] as usize)
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            between(lists.values(), lists.offsets()[0] as usize, lists.offsets()[rows] as usize)
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            between(maps.entries(), maps.offsets()[0] as usize, maps.offsets()[rows] as usize)
        }
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            rows * (expanded_bytes(values) / values.len().max(1))
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}
