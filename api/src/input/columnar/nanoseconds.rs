//! Finds out whether a column of a nanosecond type has any value that needs nanoseconds.

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, make_array},
    compute::cast,
    datatypes::{DataType, FieldRef, Int64Type, TimeUnit},
};
use ripple_engine::internal::replace_types;

/// The type of `field`, with microseconds in place of nanoseconds.
pub fn with_microseconds(field: &FieldRef) -> DataType {
    let coarse = replace_types(field, &mut |field| match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        DataType::Time64(TimeUnit::Nanosecond) => Some(DataType::Time64(TimeUnit::Microsecond)),
        _ => None,
    });
    coarse.data_type().clone()
}

/// Whether the type of `field`, or one nested in it, counts nanoseconds.
pub fn type_has_nanoseconds(field: &FieldRef) -> bool {
    with_microseconds(field) != *field.data_type()
}

/// The innermost arrays of `values`.
pub fn leaves(values: &ArrayRef) -> Vec<ArrayRef> {
    let data = values.to_data();
    match data.child_data() {
        [] => vec![values.clone()],
        children => children.iter().flat_map(|child| leaves(&make_array(child.clone()))).collect(),
    }
}

/// The values of `leaf` as integers, if they are times in `unit`.
fn counts(leaf: &ArrayRef, unit: TimeUnit) -> Option<Int64Array> {
    let is_time = matches!(leaf.data_type(), DataType::Timestamp(own, _) | DataType::Time64(own) if *own == unit);
    Some(is_time.then(|| cast(leaf, &DataType::Int64))?.ok()?.as_primitive::<Int64Type>().clone())
}

/// Whether any of `values` is a time finer than a microsecond. The infinities are not.
pub fn values_have_nanoseconds(values: &ArrayRef) -> bool {
    let is_fine = |count: i64| count % 1000 != 0 && count.checked_abs() != Some(i64::MAX);
    let mut nanos = leaves(values).into_iter().filter_map(|leaf| counts(&leaf, TimeUnit::Nanosecond));
    nanos.any(|nanos| nanos.iter().flatten().any(is_fine))
}

/// Compares two readings of an INT96 column. Gives whether some value is finer than a microsecond, and whether some value
/// is outside the years 1677 to 2262, where the reading in nanoseconds has wrapped around.
pub fn compare_int96(as_nanos: &ArrayRef, as_micros: &ArrayRef) -> (bool, bool) {
    let mut is_fine = false;
    let mut has_wrapped = false;
    for (nanos, micros) in leaves(as_nanos).iter().zip(&leaves(as_micros)) {
        let Some((nanos, micros)) = counts(nanos, TimeUnit::Nanosecond).zip(counts(micros, TimeUnit::Microsecond))
        else {
            continue;
        };
        for (nanos, micros) in nanos.iter().flatten().zip(micros.iter().flatten()) {
            is_fine |= nanos != micros.wrapping_mul(1000);
            has_wrapped |= (i128::from(nanos) - i128::from(micros) * 1000).abs() >= 1000;
        }
    }
    (is_fine, has_wrapped)
}
