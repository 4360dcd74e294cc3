//! Reads and builds Arrow's list arrays.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, ListArray},
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::Field,
};
use datafusion::common::Result;

/// The range of `lists.values()` that holds the items of one row. `None` if the row's list is NULL.
pub(crate) fn items_of(lists: &ListArray, row: usize) -> Option<Range<usize>> {
    lists.is_valid(row).then(|| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize)
}

/// Divides `items` into consecutive lists of these lengths. A length of `None` gives a NULL list.
pub(crate) fn lists_of(items: ArrayRef, lengths: &[Option<usize>]) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls: NullBuffer = lengths.iter().map(Option::is_some).collect();
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, items, Some(nulls))?))
}
