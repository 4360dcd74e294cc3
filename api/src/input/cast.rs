//! Changing a column's type without changing a value.

use arrow::{
    array::{ArrayRef, AsArray},
    compute::{CastOptions, cast_with_options},
    datatypes::{DataType, Int64Type, TimeUnit},
};
use ripple_engine::internal::duckdb_type_name;

use super::types::timestamp;

/// A type that holds the values of both without loss.
pub fn common_type(one: &DataType, other: &DataType) -> Option<DataType> {
    match (one, other) {
        // Arrow's comparison overlooks the names of a struct's fields.
        _ if one.equals_datatype(other) && duckdb_type_name(one) == duckdb_type_name(other) => Some(one.clone()),
        (DataType::Null, only) | (only, DataType::Null) => Some(only.clone()),
        (DataType::Dictionary(_, values), other) | (other, DataType::Dictionary(_, values)) => {
            common_type(values, other)
        }
        (DataType::Timestamp(unit, zone), DataType::Timestamp(other_unit, other_zone)) => {
            (zone.is_some() == other_zone.is_some()).then(|| DataType::Timestamp(*unit.max(other_unit), zone.clone()))
        }
        _ if one.is_string() && other.is_string() => Some(DataType::Utf8),
        _ if one.is_integer() && other.is_integer() => Some(DataType::Int64),
        _ if one.is_floating() && other.is_floating() => Some(DataType::Float64),
        _ => None,
    }
}

/// Whether the change is from nanoseconds to microseconds, which are the finest that a table holds.
pub fn cuts_nanoseconds(from: &DataType, to: &DataType) -> bool {
    use {DataType::*, TimeUnit::*};
    matches!(
        (from, to),
        (Timestamp(Nanosecond, _), Timestamp(Microsecond, _)) | (Time64(Nanosecond), Time64(Microsecond))
    )
}

/// Whether any of `values` is a time finer than a microsecond.
pub fn has_nanoseconds(values: &ArrayRef) -> bool {
    let is_finer =
        |counts: ArrayRef| counts.as_primitive::<Int64Type>().iter().flatten().any(|count| count % 1000 != 0);
    matches!(values.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond))
        && arrow::compute::cast(values, &DataType::Int64).is_ok_and(is_finer)
}

/// `values` as `to`, or why they cannot be. Only floats take the nearest value, and only nanoseconds are cut.
pub fn cast_exactly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let cast =
        |values: &ArrayRef, to: &DataType| cast_with_options(values, to, &strictly).map_err(|error| error.to_string());
    // Arrow rounds numbers and cuts off times in silence, which shows when they are cast back. Text has many spellings
    // of one value, so it is first read as a type that keeps more than `to` does.
    match (values.data_type(), to) {
        (DataType::Dictionary(_, inner), _) if values.data_type() != to => cast_exactly(&cast(values, inner)?, to),
        (from, DataType::Decimal128(..)) if from.is_string() => {
            cast_exactly(&cast(values, &DataType::Decimal256(76, 38))?, to)
        }
        (from, DataType::Date32) if from.is_string() => cast_exactly(&cast(values, &timestamp(false))?, to),
        (from, _) if from == to || to.is_floating() || to.is_string() || cuts_nanoseconds(from, to) => cast(values, to),
        (from, _) if from.is_numeric() || from.is_temporal() => {
            let result = cast(values, to)?;
            if *cast(&result, from)? == **values { Ok(result) } else { Err("a value would be rounded".into()) }
        }
        _ => cast(values, to),
    }
}
