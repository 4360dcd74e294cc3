//! DuckDB's types as Arrow types.
//!
//! Throughout this crate, a "moment" is a date or a timestamp, and a "whole" number is an integer or a HUGEINT.

pub(crate) mod calendar;
pub(crate) mod enums;
pub(crate) mod json;
mod json_members;
mod names;
pub(crate) mod zone;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};

pub use self::{
    enums::is_enum,
    json_members::Members,
    names::{MAP_FIELDS, duckdb_type_name, from_sql, ibis_type_name, quoted, timestamp_unit},
};

/// SQL's BOOLEAN.
pub const BOOLEAN: DataType = DataType::Boolean;
/// A signed integer of 32 bits.
pub const INTEGER: DataType = DataType::Int32;
/// A signed integer of 64 bits.
pub const BIGINT: DataType = DataType::Int64;
/// An integer of up to 38 digits. Arrow has no 128-bit integer, so plans use this otherwise unused decimal type. It
/// must differ from DECIMAL(38,0), because `//` truncates only integers. Results have [`WIDEST_DECIMAL`] in its place.
pub const HUGEINT: DataType = DataType::Decimal256(MAX_DIGITS, 0);
/// DECIMAL(38,0).
pub const WIDEST_DECIMAL: DataType = DataType::Decimal128(MAX_DIGITS, 0);
/// A float of 64 bits.
pub const DOUBLE: DataType = DataType::Float64;
/// SQL's VARCHAR.
pub const TEXT: DataType = DataType::Utf8;
/// Text that is valid JSON. It needs a type of its own within a plan, because a subscript or a cast treats it differently
/// from other text. Plans have no other use for this Arrow type. Results have [`TEXT`] in its place.
pub const JSON: DataType = DataType::LargeUtf8;
/// A string of bytes.
pub(crate) const BLOB: DataType = DataType::Binary;
/// A UUID as its 16 bytes.
pub(crate) const UUID: DataType = DataType::FixedSizeBinary(16);
/// Days since 1970.
pub const DATE: DataType = DataType::Date32;
/// Microseconds since midnight.
pub(crate) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
/// Microseconds since 1970, with no time zone.
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
/// Nanoseconds since 1970, with no time zone.
pub(crate) const TIMESTAMP_NS: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);
/// Months, days and nanoseconds, which are kept apart.
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The most digits that a decimal holds.
pub const MAX_DIGITS: u8 = 38;

/// Microseconds since 1970 in UTC: SQL's TIMESTAMP WITH TIME ZONE.
pub(crate) fn timestamptz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The timestamp type that counts nanoseconds or microseconds, with or without a time zone.
pub fn timestamp(has_nanos: bool, is_zoned: bool) -> DataType {
    let unit = if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    DataType::Timestamp(unit, is_zoned.then(|| "UTC".into()))
}

/// Whether `ty` is a timestamp that counts nanoseconds. All other times count microseconds.
pub(crate) fn has_nanos(ty: &DataType) -> bool {
    matches!(ty, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

/// Whether `ty` is a timestamp with a time zone.
pub(crate) fn is_zoned(ty: &DataType) -> bool {
    matches!(ty, DataType::Timestamp(_, Some(_)))
}

/// The type of a list whose items have the type `item` and may be NULL.
pub fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

/// The type of a map, in the layout that tables store.
pub fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

/// The types of the keys and of the values, if `ty` is a map.
pub fn map_parts(ty: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = ty else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some((pair.first()?.data_type(), pair.get(1)?.data_type()))
}

/// The name of a tuple's field, where `position` counts from 0. A tuple such as `(1, 'a')` is stored as a struct.
pub(crate) fn tuple_field(position: usize) -> String {
    format!("element{}", position + 1)
}

/// Whether a struct with these fields is a tuple, whose fields the user did not name.
pub(crate) fn is_tuple(fields: &Fields) -> bool {
    fields.iter().enumerate().all(|(position, field)| *field.name() == tuple_field(position))
}

/// The precision and scale of the narrowest decimal that holds every value of an integer or decimal type.
pub fn digits(ty: &DataType) -> Option<(u8, u8)> {
    Some(match ty {
        DataType::Int8 | DataType::UInt8 => (3, 0),
        DataType::Int16 | DataType::UInt16 => (5, 0),
        DataType::Int32 | DataType::UInt32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::UInt64 => (20, 0),
        &HUGEINT => (MAX_DIGITS, 0),
        DataType::Decimal128(precision, scale) => (*precision, u8::try_from(*scale).ok()?),
        _ => return None,
    })
}

/// A decimal type. A precision outside the range from 1 to 38 is moved into it.
pub fn decimal(precision: u8, scale: u8) -> DataType {
    DataType::Decimal128(precision.clamp(1, MAX_DIGITS), scale.cast_signed())
}

/// Whether `ty` is an integer type, HUGEINT included.
pub(crate) fn is_whole(ty: &DataType) -> bool {
    ty.is_integer() || *ty == HUGEINT
}

/// Whether `ty` is a date or a timestamp.
pub fn is_moment(ty: &DataType) -> bool {
    matches!(ty, DataType::Date32 | DataType::Timestamp(..))
}

/// The name of a value's type within a plan. Unlike [`duckdb_type_name`], it tells JSON from VARCHAR.
pub fn name_in_plan(ty: &DataType) -> String {
    names::nested_name(ty, &name_in_plan)
        .unwrap_or_else(|| if *ty == JSON { "JSON".into() } else { duckdb_type_name(ty) })
}

/// The Arrow type in which we compute values of type `ty`. Arrow has several layouts for text, lists and times, and our
/// functions handle only one of each.
pub(crate) fn standard(ty: &DataType) -> DataType {
    match ty {
        DataType::Utf8View | DataType::LargeUtf8 => TEXT,
        &UUID => UUID,
        DataType::BinaryView | DataType::LargeBinary | DataType::FixedSizeBinary(_) => BLOB,
        DataType::Date64 => DATE,
        DataType::Time32(_) | DataType::Time64(_) => TIME,
        DataType::Timestamp(..) => timestamp(has_nanos(ty), is_zoned(ty)),
        DataType::Duration(_) | DataType::Interval(_) => INTERVAL,
        DataType::Dictionary(_, values) => standard(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            list_of(standard(item.data_type()))
        }
        other => other.clone(),
    }
}

/// Whether `wanted` is true of `ty`, or of a type inside its lists, maps and structs.
pub fn holds(ty: &DataType, wanted: fn(&DataType) -> bool) -> bool {
    match ty {
        _ if is_enum(ty) => wanted(ty),
        DataType::List(item) | DataType::Map(item, _) => holds(item.data_type(), wanted),
        DataType::Struct(fields) => fields.iter().any(|field| holds(field.data_type(), wanted)),
        _ => wanted(ty),
    }
}

/// `ty` with `replace` applied to each type within it that is not a list, map or struct.
pub(crate) fn map_leaf_types(ty: &DataType, replace: &impl Fn(&DataType) -> DataType) -> DataType {
    let inner = |field: &Arc<Field>| Field::clone(field).with_data_type(map_leaf_types(field.data_type(), replace));
    match ty {
        _ if is_enum(ty) => replace(ty),
        DataType::List(item) => DataType::List(inner(item).into()),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries).into(), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        leaf => replace(leaf),
    }
}

/// The type to which values of types `a` and `b` are both cast when they are combined. `None` if they cannot be
/// combined.
pub fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Boolean, Float64, List, Null, Struct};
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if is_enum(a) => wider(&TEXT, b)?,
        _ if is_enum(b) => wider(a, &TEXT)?,
        (&JSON, &TEXT) | (&TEXT, &JSON) => JSON,
        (Boolean, other) | (other, Boolean) if is_whole(other) => other.clone(),
        _ if a.is_integer() && b.is_integer() => wider_integer(a, b),
        _ if is_whole(a) && is_whole(b) => HUGEINT,
        (Float64, other) | (other, Float64) if other.is_numeric() => DOUBLE,
        (DataType::Float32, other) | (other, DataType::Float32) if other.is_numeric() => DataType::Float32,
        _ if is_moment(a) && is_moment(b) => timestamp(has_nanos(a) || has_nanos(b), is_zoned(a) || is_zoned(b)),
        (List(a), List(b)) => list_of(wider(a.data_type(), b.data_type())?),
        _ if let Some((a, b)) = map_parts(a).zip(map_parts(b)) => map_of(wider(a.0, b.0)?, wider(a.1, b.1)?),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let fields = a.iter().zip(b).map(|(a, b)| {
                let ty = wider(a.data_type(), b.data_type()).filter(|_| a.name().eq_ignore_ascii_case(b.name()))?;
                Some(Arc::new(Field::new(a.name(), ty, true)))
            });
            Struct(fields.collect::<Option<_>>()?)
        }
        _ => {
            let ((a_digits, a_scale), (b_digits, b_scale)) = (digits(a)?, digits(b)?);
            let scale = a_scale.max(b_scale);
            decimal((a_digits - a_scale).max(b_digits - b_scale) + scale, scale)
        }
    })
}

/// The smallest integer type that holds every value of two integer types.
fn wider_integer(a: &DataType, b: &DataType) -> DataType {
    let bytes = |ty: &DataType| ty.primitive_width().unwrap_or_default();
    if a.is_signed_integer() == b.is_signed_integer() {
        return if bytes(a) >= bytes(b) { a.clone() } else { b.clone() };
    }
    let signed_bytes = |ty: &DataType| if ty.is_signed_integer() { bytes(ty) } else { 2 * bytes(ty) };
    match signed_bytes(a).max(signed_bytes(b)) {
        2 => DataType::Int16,
        4 => DataType::Int32,
        8 => DataType::Int64,
        _ => HUGEINT,
    }
}
