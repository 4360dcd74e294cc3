//! Changing a typed column to the type that a user asked for.

use arrow::{
    array::ArrayRef,
    compute::{CastOptions, cast_with_options},
    datatypes::DataType,
};
use ripple_engine::internal::{cast_as_sql, cast_exactly};

use super::types::{INTERVAL, UUID, timestamp};

/// Casts `values` to the type `to`, or says why that would lose data. It allows more than [`cast_exactly`]: text is
/// parsed, anything can become text, a float takes the nearest value, and nanoseconds are cut off.
pub fn cast_as_asked(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    if let Ok(exact) = cast_exactly(values, to) {
        return Ok(exact);
    }
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let cast =
        |values: &ArrayRef, to: &DataType| cast_with_options(values, to, &strictly).map_err(|error| error.to_string());
    // Arrow rounds numbers and cuts off times without an error, so the result is cast back and compared. That does not
    // work for text, which has many spellings of one value. So text is first read as a more exact type than `to`.
    match (values.data_type(), to) {
        (DataType::Dictionary(_, inner), _) => cast_as_asked(&cast(values, inner)?, to),
        (from, _) if [from, to].iter().any(|side| [UUID, INTERVAL].contains(side)) => cast_as_sql(values, to),
        (from, DataType::Decimal128(..)) if from.is_string() => {
            cast_as_asked(&cast(values, &DataType::Decimal256(76, 38))?, to)
        }
        (from, DataType::Date32) if from.is_string() => cast_as_asked(&cast(values, &timestamp(false))?, to),
        (from, _) if to.is_floating() || to.is_string() || cuts_nanoseconds(from, to) => cast(values, to),
        (from, _) if from.is_numeric() || from.is_temporal() => {
            let result = cast(values, to)?;
            if *cast(&result, from)? == **values { Ok(result) } else { Err("a value would be rounded".into()) }
        }
        _ => cast(values, to),
    }
}

/// Whether the change is from nanoseconds to microseconds.
pub fn cuts_nanoseconds(from: &DataType, to: &DataType) -> bool {
    use arrow::datatypes::{DataType::*, TimeUnit::*};
    matches!(
        (from, to),
        (Timestamp(Nanosecond, _), Timestamp(Microsecond, _)) | (Time64(Nanosecond), Time64(Microsecond))
    )
}
