//! The two forms that an INTERVAL takes in Parquet.
//!
//! Parquet's own INTERVAL is 12 bytes: unsigned months, days and milliseconds. It holds no negative interval and no
//! microseconds, so tables store a group of three signed integers instead.

use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, AsArray, FixedSizeBinaryArray, Int32Array, Int64Array, IntervalMonthDayNanoArray, StructArray,
    },
    datatypes::{DataType, Field, Fields, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType},
};

/// The bytes of Parquet's own INTERVAL.
pub(super) const PACKED_BYTES: i32 = 12;
/// Parquet's own INTERVAL, as Arrow reads and writes its bytes.
pub(super) const PACKED: DataType = DataType::FixedSizeBinary(PACKED_BYTES);

const NANOS_PER_MILLI: i64 = 1_000_000;
const NANOS_PER_DAY: i64 = 86_400_000 * NANOS_PER_MILLI;

/// The fields of [`group`].
fn fields() -> Fields {
    let parts = [("months", DataType::Int32), ("days", DataType::Int32), ("nanoseconds", DataType::Int64)];
    parts.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

/// The group of three integers, which can hold every interval.
pub(super) fn group() -> DataType {
    DataType::Struct(fields())
}

/// Whether `data_type` is one of the two forms.
pub(super) fn is_parquet_form(data_type: &DataType) -> bool {
    *data_type == PACKED || *data_type == group()
}

/// `intervals` in the Parquet form `to`.
pub(super) fn encode(intervals: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    if *to == PACKED {
        let packed = intervals.iter().map(|interval| interval.map(pack).transpose()).collect::<Result<Vec<_>, _>>()?;
        let packed = FixedSizeBinaryArray::try_from_sparse_iter_with_size(packed.into_iter(), PACKED_BYTES);
        return Ok(Arc::new(packed.map_err(|error| error.to_string())?));
    }
    let months: Int32Array = intervals.unary(|interval| interval.months);
    let days: Int32Array = intervals.unary(|interval| interval.days);
    let nanos: Int64Array = intervals.unary(|interval| interval.nanoseconds);
    let columns: Vec<ArrayRef> = vec![Arc::new(months), Arc::new(days), Arc::new(nanos)];
    Ok(Arc::new(StructArray::new(fields(), columns, intervals.nulls().cloned())))
}

/// The 12 bytes of Parquet's own INTERVAL, or an error if they cannot hold `interval`.
fn pack(interval: IntervalMonthDayNano) -> Result<Vec<u8>, String> {
    let IntervalMonthDayNano { months, days, nanoseconds } = interval;
    // If the milliseconds do not fit in 32 bits, whole days move to the days field, which gives an equal interval.
    let spare_days = if nanoseconds / NANOS_PER_MILLI > u32::MAX.into() { nanoseconds / NANOS_PER_DAY } else { 0 };
    let millis = (nanoseconds - spare_days * NANOS_PER_DAY) / NANOS_PER_MILLI;
    match [months.into(), i64::from(days) + spare_days, millis].map(u32::try_from) {
        [Ok(months), Ok(days), Ok(millis)] if nanoseconds % NANOS_PER_MILLI == 0 => {
            Ok([months, days, millis].map(u32::to_le_bytes).concat())
        }
        _ => Err("Parquet's INTERVAL holds no value that is negative or finer than a millisecond".into()),
    }
}

/// The intervals that `array` holds in either Parquet form.
pub(super) fn decode(array: &ArrayRef) -> Result<ArrayRef, String> {
    if let Some(packed) = array.as_fixed_size_binary_opt() {
        let intervals = packed.iter().map(|bytes| bytes.map(unpack).transpose());
        return Ok(Arc::new(intervals.collect::<Result<IntervalMonthDayNanoArray, _>>()?));
    }
    let group = array.as_struct();
    let months = group.column(0).as_primitive::<Int32Type>();
    let days = group.column(1).as_primitive::<Int32Type>();
    let nanos = group.column(2).as_primitive::<Int64Type>();
    let interval = |row| IntervalMonthDayNano::new(months.value(row), days.value(row), nanos.value(row));
    Ok(Arc::new(IntervalMonthDayNanoArray::new((0..group.len()).map(interval).collect(), group.nulls().cloned())))
}

/// Reads Parquet's own INTERVAL. Months and days are read as signed, because some writers store negative ones so, and
/// no real count reaches 2^31.
fn unpack(bytes: &[u8]) -> Result<IntervalMonthDayNano, String> {
    let ([months, days, millis], []) = bytes.as_chunks::<4>() else {
        return Err("an INTERVAL is not 12 bytes long".into());
    };
    let nanos = i64::from(u32::from_le_bytes(*millis)) * NANOS_PER_MILLI;
    Ok(IntervalMonthDayNano::new(i32::from_le_bytes(*months), i32::from_le_bytes(*days), nanos))
}
