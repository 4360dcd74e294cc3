//! Encodes the values of one column. [`shape`](super::shape) describes the bytes.

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, StringArray},
    buffer::{NullBuffer, OffsetBuffer, ScalarBuffer},
    compute::cast,
    datatypes::{
        ArrowNativeType, DataType, Decimal256Type, Float64Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit,
    },
};
use twox_hash::XxHash3_64;

use super::{
    EncodedInt, Entries, KeyColumn,
    shape::{CONTINUES, END, INTERVAL_BIAS, LAST_SMALL, PRESENT, Shape, ZERO},
};
use crate::{Error, Result};

/// Encodes the values of one Arrow array, one row at a time.
pub struct ColumnEncoder {
    values: ColumnValues,
    nulls: Option<NullBuffer>,
    /// The byte for NULL, before a descending column is inverted.
    null_byte: u8,
    order: KeyColumn,
}

/// The array's values, converted to the form in which they are encoded.
enum ColumnValues {
    Int(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Float(ScalarBuffer<f64>),
    Text(StringArray),
    Bytes(BinaryArray),
    List(OffsetBuffer<i32>, Box<ColumnEncoder>),
    Struct(Vec<ColumnEncoder>),
}

impl ColumnValues {
    /// Wide integers, as narrow ones if they all fit. The bytes are the same.
    fn narrowed(values: ScalarBuffer<i128>) -> Self {
        match values.iter().all(|value| i64::try_from(*value).is_ok()) {
            true => Self::Int(values.iter().map(|value| *value as i64).collect()),
            false => Self::Wide(values),
        }
    }
}

impl ColumnEncoder {
    pub fn new(array: &ArrayRef, shape: &Shape, order: KeyColumn) -> Result<Self> {
        use DataType as T;
        if let T::Dictionary(_, values) = array.data_type() {
            return Self::new(&cast(array, values)?, shape, order);
        }
        let inner = KeyColumn { signed_zero: order.signed_zero, ..KeyColumn::ascending(0) };
        let list = |offsets: &OffsetBuffer<i32>, items: &ArrayRef, item: &Shape| -> Result<ColumnValues> {
            Ok(ColumnValues::List(offsets.clone(), Box::new(Self::new(items, item, inner)?)))
        };
        let values = match (shape, array.data_type()) {
            (Shape::Int, T::Null | T::Boolean | T::Int8 | T::Int16 | T::UInt8 | T::UInt16 | T::UInt32) => {
                ColumnValues::Int(cast(array, &T::Int64)?.as_primitive::<Int64Type>().values().clone())
            }
            (Shape::Int, other) if other.primitive_width() == Some(4) => {
                ColumnValues::Int(raw::<i32>(array).iter().map(|value| i64::from(*value)).collect())
            }
            (Shape::Int, other) if other.primitive_width() == Some(8) => ColumnValues::Int(raw(array)),
            (Shape::Wide, T::UInt64) => {
                ColumnValues::Wide(raw::<u64>(array).iter().map(|value| i128::from(*value)).collect())
            }
            (Shape::Wide, T::Decimal128(..)) => ColumnValues::narrowed(raw(array)),
            (Shape::Interval, T::Interval(_)) => ColumnValues::Wide(packed_intervals(array, order.signed_zero)?),
            (Shape::Float, _) => {
                ColumnValues::Float(cast(array, &T::Float64)?.as_primitive::<Float64Type>().values().clone())
            }
            (Shape::Text, _) => ColumnValues::Text(cast(array, &T::Utf8)?.as_string().clone()),
            (Shape::Bytes, T::Decimal256(..)) => ColumnValues::Bytes(ordered_decimals(array)),
            (Shape::Bytes, _) => ColumnValues::Bytes(cast(array, &T::Binary)?.as_binary().clone()),
            (Shape::List(item), T::Map(..)) => {
                let entries: ArrayRef = std::sync::Arc::new(array.as_map().entries().clone());
                list(array.as_map().offsets(), &entries, item)?
            }
            (Shape::List(item), T::List(field) | T::LargeList(field) | T::FixedSizeList(field, _)) => {
                let plain = cast(array, &T::List(field.clone()))?;
                list(plain.as_list::<i32>().offsets(), plain.as_list::<i32>().values(), item)?
            }
            (Shape::Struct(fields), T::Struct(_)) => {
                let columns = array.as_struct().columns().iter().zip(fields);
                ColumnValues::Struct(
                    columns.map(|(column, shape)| Self::new(column, shape, inner)).collect::<Result<_>>()?,
                )
            }
            (_, other) => {
                return Err(Error::Schema(format!("a column of type {other} does not match its declared type")));
            }
        };
        let null_byte = if order.nulls_first == order.descending { 0xFF } else { 0 };
        Ok(Self { values, nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), null_byte, order })
    }

    /// The integers whose ascending bytes are the bytes of its values, if there are such.
    pub fn integers(&self) -> Option<ScalarBuffer<i64>> {
        match &self.values {
            ColumnValues::Int(values) if self.nulls.is_none() && !self.order.descending => Some(values.clone()),
            ColumnValues::Int(values) if self.nulls.is_none() => {
                let has_all = values.iter().all(|value| EncodedInt::inverted(*value).is_some());
                has_all.then(|| values.iter().map(|value| EncodedInt::inverted(*value).unwrap_or_default()).collect())
            }
            _ => None,
        }
    }

    /// An entry for each value, in the column's sort direction, with these `weights`.
    pub fn entries(&self, weights: &[i64]) -> Entries {
        let mut entries = Entries::with_capacity(weights.len(), 16 * weights.len());
        for (row, weight) in weights.iter().enumerate() {
            entries.push_with(*weight, |out| self.write(row, out));
        }
        if self.order.descending { entries.inverted() } else { entries }
    }

    /// Mixes each value into the hash of its row.
    pub fn add_to_hashes(&self, hashes: &mut [u64]) {
        let mut bytes = Vec::new();
        let mut of_bytes = |row: usize| {
            bytes.clear();
            self.write(row, &mut bytes);
            XxHash3_64::oneshot(&bytes)
        };
        match &self.values {
            ColumnValues::Int(values) => self.mix_into(hashes, |row| values[row] as u64),
            // Another batch may hold the same value in a narrowed column.
            ColumnValues::Wide(values) => {
                self.mix_into(hashes, |row| {
                    i64::try_from(values[row]).map_or_else(|_| of_bytes(row), i64::cast_unsigned)
                });
            }
            // Zeros and NaNs may have other bits and still the same bytes.
            ColumnValues::Float(values) => self.mix_into(hashes, |row| {
                if values[row].abs() > 0.0 { XxHash3_64::oneshot(&values[row].to_le_bytes()) } else { of_bytes(row) }
            }),
            ColumnValues::Text(values) => {
                self.mix_into(hashes, |row| XxHash3_64::oneshot(values.value(row).as_bytes()))
            }
            _ => self.mix_into(hashes, of_bytes),
        }
    }

    /// Mixes the `number` of each row that is not NULL into its hash.
    #[inline(always)]
    fn mix_into(&self, hashes: &mut [u64], mut number: impl FnMut(usize) -> u64) {
        const ODD_NUMBER: u64 = 0x9E37_79B9_7F4A_7C15;
        for (row, hash) in hashes.iter_mut().enumerate() {
            let value =
                if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { ODD_NUMBER } else { number(row) };
            *hash = (hash.rotate_left(29) ^ value).wrapping_mul(ODD_NUMBER);
        }
    }

    /// Appends the value at `row` in its ascending form.
    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(self.null_byte);
        }
        match &self.values {
            ColumnValues::Int(values) => EncodedInt::of(values[row]).append(out),
            ColumnValues::Wide(values) => put_integer(out, values[row]),
            ColumnValues::Float(values) => write_float(values[row], self.order.signed_zero, out),
            ColumnValues::Text(values) => write_text(values, row, out),
            _ => self.write_compound(row, out),
        }
    }

    /// Appends a byte string, list or struct. It is separate so that [`write`](Self::write) stays small.
    #[inline(never)]
    fn write_compound(&self, row: usize, out: &mut Vec<u8>) {
        out.push(PRESENT);
        match &self.values {
            ColumnValues::Bytes(values) => {
                for piece in values.value(row).split(|byte| *byte == 0) {
                    out.extend_from_slice(piece);
                    out.extend_from_slice(&[0, CONTINUES]);
                }
                out.pop();
                out.push(END);
            }
            ColumnValues::List(offsets, items) => {
                for item in offsets[row].as_usize()..offsets[row + 1].as_usize() {
                    out.push(CONTINUES);
                    items.write(item, out);
                }
                out.push(END);
            }
            ColumnValues::Struct(fields) => fields.iter().for_each(|field| field.write(row, out)),
            ColumnValues::Int(_) | ColumnValues::Wide(_) | ColumnValues::Float(_) | ColumnValues::Text(_) => {}
        }
    }
}

/// The values of a primitive array as `T`, which must have the same width as the array's type.
fn raw<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// Each interval as one integer that holds its months, days and nanoseconds, from the high bits down.
///
/// Unless `is_exact`, equal intervals give the same integer: a month counts as 30 days, and a day as 24 hours.
fn packed_intervals(array: &ArrayRef, is_exact: bool) -> Result<ScalarBuffer<i128>> {
    const NANOS_PER_DAY: i64 = 86_400_000_000_000;
    let intervals = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>().values().iter();
    let packed = intervals.map(|interval| {
        let mut months = i128::from(interval.months);
        let mut days = i128::from(interval.days);
        let mut nanos = interval.nanoseconds;
        if !is_exact {
            days += 30 * std::mem::take(&mut months) + i128::from(nanos.div_euclid(NANOS_PER_DAY));
            nanos = nanos.rem_euclid(NANOS_PER_DAY);
        }
        // Adding the bias flips the same bits as an XOR, and keeps the order when the days need more than 32 bits.
        (months << 96) + ((days << 64) + i128::from(nanos) + INTERVAL_BIAS)
    });
    Ok(packed.collect())
}

/// Each 256-bit decimal as bytes that sort as the numbers do.
fn ordered_decimals(array: &ArrayRef) -> BinaryArray {
    BinaryArray::from_iter_values(array.as_primitive::<Decimal256Type>().values().iter().map(|value| {
        let mut bytes = value.to_be_bytes();
        bytes[0] ^= 0x80;
        bytes
    }))
}

/// Appends an integer or a decimal's digits, as an ascending column holds them.
#[inline]
pub fn put_integer(out: &mut Vec<u8>, value: i128) {
    match i64::try_from(value) {
        Ok(narrow) => EncodedInt::of(narrow).append(out),
        Err(_) => write_wide(value, out),
    }
}

/// Appends an integer that does not fit in 64 bits.
fn write_wide(value: i128, out: &mut Vec<u8>) {
    let len = 16 - (value ^ (value >> 127)).leading_zeros() as u8 / 8;
    out.push(if value < 0 { ZERO - len } else { LAST_SMALL + len });
    out.extend_from_slice(&value.to_be_bytes()[usize::from(16 - len)..]);
}

#[inline(always)]
fn write_text(values: &StringArray, row: usize, out: &mut Vec<u8>) {
    let encode = |byte: u8| byte.wrapping_add(1);
    let (bytes, len) = (&values.value_data()[values.value_offsets()[row].as_usize()..], values.value(row).len());
    out.push(PRESENT);
    let end = out.len() + len;
    // Most text is short, and working on a fixed size is faster than on a varying one.
    match bytes.first_chunk::<16>() {
        Some(window) if len <= window.len() => out.extend_from_slice(&window.map(encode)),
        _ => out.extend(bytes[..len].iter().copied().map(encode)),
    }
    out.truncate(end);
    out.push(0);
}

#[inline]
fn write_float(value: f64, signed_zero: bool, out: &mut Vec<u8>) {
    const CANONICAL_NAN: u64 = 0x7FF8 << 48;
    let bits = match value {
        _ if value.is_nan() => CANONICAL_NAN,
        0.0 if !signed_zero => 0,
        _ => value.to_bits(),
    };
    let ordered = if bits >> 63 == 1 { !bits } else { bits | 1 << 63 };
    out.push(PRESENT);
    out.extend_from_slice(&ordered.to_be_bytes());
}
