//! Reads and builds Arrow's arrays of lists and maps.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator},
    buffer::{NullBuffer, OffsetBuffer},
    compute::take,
    datatypes::{DataType, Field},
};
use datafusion::common::{Result, exec_err, internal_err};

/// The length of each row's list or map. `None` stands for NULL.
pub(crate) type Lengths = Vec<Option<usize>>;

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

/// The inverse of [`lists_of`]. It leaves out the items that belong to no row, which a slice of an array still has.
pub(crate) fn flattened(lists: &ListArray) -> Result<(ArrayRef, Lengths)> {
    let rows = || (0..lists.len()).map(|row| items_of(lists, row));
    let lengths: Lengths = rows().map(|items| Some(items?.len())).collect();
    if lengths.iter().flatten().sum::<usize>() == lists.values().len() {
        return Ok((lists.values().clone(), lengths));
    }
    let kept = UInt32Array::from_iter_values(rows().flatten().flatten().map(|item| item as u32));
    Ok((take(lists.values(), &kept, None)?, lengths))
}

/// The keys and the values of all `maps`, and the length of each map.
pub(crate) fn flattened_maps(maps: &dyn Array) -> Result<([ArrayRef; 2], Lengths)> {
    let (entry, offsets, entries, nulls, _) = maps.as_map().clone().into_parts();
    let (entries, lengths) = flattened(&ListArray::try_new(entry, offsets, Arc::new(entries), nulls)?)?;
    Ok(([0, 1].map(|part| entries.as_struct().column(part).clone()), lengths))
}

/// Divides `keys` and `values` into consecutive maps of type `ty`. A map with a NULL or repeated key is an error, or NULL if
/// `lenient`.
pub(crate) fn maps_of(
    ty: &DataType,
    [keys, values]: [ArrayRef; 2],
    mut lengths: Lengths,
    lenient: bool,
) -> Result<ArrayRef> {
    let DataType::Map(entry, is_sorted) = ty else { return internal_err!("{ty} is not a map") };
    let DataType::Struct(fields) = entry.data_type() else { return internal_err!("{ty} has no entries") };
    let compare = make_comparator(&keys, &keys, Default::default())?;
    let null_keys = keys.logical_nulls();
    let mut kept = Vec::new();
    let mut start = 0;
    for length in &mut lengths {
        let entries = start..start + length.unwrap_or(0);
        start = entries.end;
        let mut sorted: Vec<_> = entries.clone().collect();
        sorted.sort_by(|&a, &b| compare(a, b));
        let has_null = null_keys.as_ref().is_some_and(|nulls| entries.clone().any(|key| nulls.is_null(key)));
        match has_null || sorted.windows(2).any(|pair| compare(pair[0], pair[1]).is_eq()) {
            false => kept.extend(entries.map(|entry| entry as u32)),
            true if lenient => *length = None,
            true => return exec_err!("the keys of a map must all differ, and none may be NULL"),
        }
    }
    let kept = UInt32Array::from(kept);
    let entries =
        StructArray::try_new(fields.clone(), vec![take(&keys, &kept, None)?, take(&values, &kept, None)?], None)?;
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls: NullBuffer = lengths.iter().map(Option::is_some).collect();
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, Some(nulls), *is_sorted)?))
}
