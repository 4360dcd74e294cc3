//! Decodes the values of one column. Malformed bytes give `None`, never a panic.

use std::sync::Arc;

use arrow::{
    array::{
        ArrayData, ArrayRef, AsArray, BinaryArray, Decimal256Array, Float64Array, Int64Array,
        IntervalMonthDayNanoArray, ListArray, MapArray, NullArray, NullBufferBuilder, StringArray, StructArray,
        make_array,
    },
    buffer::{Buffer, NullBuffer, OffsetBuffer},
    compute::cast,
    datatypes::{DataType, IntervalDayTime, IntervalMonthDayNano, IntervalUnit, i256},
    error::ArrowError,
};

use super::{
    entries::head,
    shape::{INTERVAL_BIAS, Shape, ZERO, int_len, split_header, split_marker},
};

/// Collects the decoded values of one column, and makes an Arrow array of them.
#[derive(Debug)]
pub struct ColumnDecoder {
    values: DecodedValues,
    nulls: NullBufferBuilder,
}

/// The values decoded so far. A list has the length of each value, and a decoder for the items.
#[derive(Debug)]
enum DecodedValues {
    Int(Vec<i64>),
    Wide(Vec<i128>),
    Float(Vec<f64>),
    Text(Strings),
    Bytes(Strings),
    List(Vec<usize>, Box<ColumnDecoder>),
    Struct(Vec<ColumnDecoder>),
}

/// Byte strings, stored one after the other.
#[derive(Debug, Default)]
struct Strings {
    lengths: Vec<usize>,
    bytes: Vec<u8>,
}

impl ColumnDecoder {
    pub fn new(shape: &Shape) -> Self {
        let values = match shape {
            Shape::Int => DecodedValues::Int(Vec::new()),
            Shape::Wide | Shape::Interval => DecodedValues::Wide(Vec::new()),
            Shape::Float => DecodedValues::Float(Vec::new()),
            Shape::Text => DecodedValues::Text(Strings::default()),
            Shape::Bytes => DecodedValues::Bytes(Strings::default()),
            Shape::List(item) => DecodedValues::List(Vec::new(), Box::new(Self::new(item))),
            Shape::Struct(fields) => DecodedValues::Struct(fields.iter().map(Self::new).collect()),
        };
        Self { values, nulls: NullBufferBuilder::new(0) }
    }

    /// Decodes the value at the start of `bytes`, and returns the rest. Each byte is XORed with `mask` first.
    #[inline]
    pub fn read<'a>(&mut self, bytes: &'a [u8], mask: u8) -> Option<&'a [u8]> {
        let (header, rest) = split_header(bytes, mask)?;
        let Some(header) = header else {
            self.push_null();
            return Some(rest);
        };
        self.nulls.append_non_null();
        match &mut self.values {
            DecodedValues::Int(values) => {
                let (body, after) = rest.split_at_checked(int_len(header))?;
                values.push(narrow_int(header, body, mask));
                Some(after)
            }
            DecodedValues::Wide(values) => {
                let (body, after) = rest.split_at_checked(int_len(header))?;
                let start = i128::from(int_start(header));
                values.push(match body.len() {
                    ..8 => narrow_int(header, body, mask).into(),
                    _ => body.iter().fold(start, |value, byte| (value << 8) | i128::from(byte ^ mask)),
                });
                Some(after)
            }
            DecodedValues::Float(values) => {
                let (body, after) = rest.split_first_chunk::<8>()?;
                let ordered = u64::from_be_bytes(*body) ^ u64::from_ne_bytes([mask; 8]);
                values.push(f64::from_bits(if ordered >> 63 == 1 { ordered ^ (1 << 63) } else { !ordered }));
                Some(after)
            }
            DecodedValues::Text(strings) => {
                let len = memchr::memchr(mask, rest)?;
                strings.bytes.extend(rest[..len].iter().map(|byte| (byte ^ mask).wrapping_sub(1)));
                strings.lengths.push(len);
                rest.get(len + 1..)
            }
            _ => self.read_compound(rest, mask),
        }
    }

    /// Adds `integers` to a column of integers.
    pub fn extend_integers(&mut self, integers: &[i64]) {
        self.nulls.append_n_non_nulls(integers.len());
        match &mut self.values {
            DecodedValues::Int(values) => values.extend(integers),
            DecodedValues::Wide(values) => values.extend(integers.iter().copied().map(i128::from)),
            _ => unreachable!("the caller has checked the column's shape"),
        }
    }

    /// The one value that has been read, if it is a number.
    pub fn only_number(&self) -> Option<f64> {
        match &self.values {
            DecodedValues::Int(values) => Some(*values.first()? as f64),
            DecodedValues::Wide(values) => Some(*values.first()? as f64),
            DecodedValues::Float(values) => values.first().copied(),
            DecodedValues::Bytes(strings) => Some(wide_decimal(&strings.bytes)?.to_i128()? as f64),
            _ => None,
        }
    }

    /// Decodes the body of a byte string, list or struct. It is separate so that [`read`](Self::read) stays small.
    #[inline(never)]
    fn read_compound<'a>(&mut self, mut rest: &'a [u8], mask: u8) -> Option<&'a [u8]> {
        let mut more;
        match &mut self.values {
            DecodedValues::Bytes(strings) => {
                let start = strings.bytes.len();
                loop {
                    let len = memchr::memchr(mask, rest)?;
                    strings.bytes.extend(rest[..len].iter().map(|byte| byte ^ mask));
                    (more, rest) = split_marker(rest.get(len + 1..)?, mask)?;
                    if !more {
                        break;
                    }
                    strings.bytes.push(0);
                }
                strings.lengths.push(strings.bytes.len() - start);
                Some(rest)
            }
            DecodedValues::List(lengths, items) => {
                let mut len = 0;
                loop {
                    (more, rest) = split_marker(rest, mask)?;
                    if !more {
                        break;
                    }
                    rest = items.read(rest, mask)?;
                    len += 1;
                }
                lengths.push(len);
                Some(rest)
            }
            DecodedValues::Struct(fields) => fields.iter_mut().try_fold(rest, |rest, field| field.read(rest, mask)),
            DecodedValues::Int(_) | DecodedValues::Wide(_) | DecodedValues::Float(_) | DecodedValues::Text(_) => None,
        }
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            DecodedValues::Int(values) => values.push(0),
            DecodedValues::Wide(values) => values.push(0),
            DecodedValues::Float(values) => values.push(0.0),
            DecodedValues::Text(Strings { lengths, .. })
            | DecodedValues::Bytes(Strings { lengths, .. })
            | DecodedValues::List(lengths, _) => {
                lengths.push(0);
            }
            DecodedValues::Struct(fields) => fields.iter_mut().for_each(Self::push_null),
        }
    }

    /// Takes the values read so far, as an array of `data_type`.
    pub fn finish(&mut self, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        use DataType as T;
        if let T::Dictionary(_, values) = data_type {
            return cast(&self.finish(values)?, data_type);
        }
        let len = self.nulls.len();
        let nulls = self.nulls.finish();
        let array: ArrayRef = match (&mut self.values, data_type) {
            (DecodedValues::Int(values), _) => ints(take(values), nulls, data_type)?,
            (DecodedValues::Wide(values), _) => wide(take(values), nulls, data_type)?,
            (DecodedValues::Float(values), _) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            (DecodedValues::Text(strings), _) => {
                Arc::new(StringArray::try_new(offsets(&mut strings.lengths)?, take(&mut strings.bytes).into(), nulls)?)
            }
            (DecodedValues::Bytes(strings), _) => {
                let bytes =
                    BinaryArray::try_new(offsets(&mut strings.lengths)?, take(&mut strings.bytes).into(), nulls)?;
                if matches!(data_type, T::Decimal256(..)) { decimals(&bytes, data_type) } else { Arc::new(bytes) }
            }
            (DecodedValues::List(lengths, items), T::Map(field, sorted)) => {
                let entries = items.finish(field.data_type())?.as_struct().clone();
                Arc::new(MapArray::try_new(field.clone(), offsets(lengths)?, entries, nulls, *sorted)?)
            }
            (
                DecodedValues::List(lengths, items),
                T::List(field) | T::LargeList(field) | T::FixedSizeList(field, _),
            ) => {
                Arc::new(ListArray::try_new(field.clone(), offsets(lengths)?, items.finish(field.data_type())?, nulls)?)
            }
            (DecodedValues::Struct(columns), T::Struct(fields)) => {
                let columns = columns.iter_mut().zip(fields).map(|(column, field)| column.finish(field.data_type()));
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    columns.collect::<Result<_, _>>()?,
                    nulls,
                    len,
                )?)
            }
            _ => return Err(ArrowError::SchemaError(format!("the values are not of type {data_type}"))),
        };
        cast(&array, data_type)
    }
}

/// Takes `values`, and leaves an empty vector of the same capacity, since the next batch is likely to be as large.
pub fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len()))
}

/// The high bits of an integer, which its header gives. The bytes after the header are shifted in below them.
#[inline]
fn int_start(header: u8) -> i64 {
    match (header, int_len(header)) {
        (_, 0) => i64::from(header - ZERO),
        (..ZERO, _) => -1,
        _ => 0,
    }
}

/// The integer with this `header` and `body`. Each byte of the body is XORed with `mask` first.
#[inline(always)]
fn narrow_int(header: u8, body: &[u8], mask: u8) -> i64 {
    let bits = 8 * body.len().min(8) as u32;
    let low = (head(body) ^ u64::from_ne_bytes([mask; 8])).unbounded_shr(64 - bits);
    int_start(header).unbounded_shl(bits) | low as i64
}

/// Takes `lengths`, and turns them into Arrow's offsets.
fn offsets(lengths: &mut Vec<usize>) -> Result<OffsetBuffer<i32>, ArrowError> {
    let total: usize = lengths.iter().sum();
    i32::try_from(total).map_err(|_| ArrowError::OffsetOverflowError(total))?;
    Ok(OffsetBuffer::from_lengths(lengths.drain(..)))
}

/// An array of `values`. It has the type `data_type` if that is 32 or 64 bits wide, and otherwise needs a cast.
fn ints(values: Vec<i64>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let len = values.len();
    match data_type.primitive_width() {
        _ if data_type.is_null() => Ok(Arc::new(NullArray::new(len))),
        Some(4) => primitive(values.iter().map(|value| *value as i32).collect(), len, nulls, data_type),
        Some(8) => primitive(values.into(), len, nulls, data_type),
        _ => Ok(Arc::new(Int64Array::new(values.into(), nulls))),
    }
}

/// An array of `data_type` from values that were encoded as 128-bit integers.
fn wide(values: Vec<i128>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let len = values.len();
    let intervals = values.iter().map(|packed| packed ^ INTERVAL_BIAS);
    let intervals =
        intervals.map(|bits| IntervalMonthDayNano::new((bits >> 96) as i32, (bits >> 64) as i32, bits as i64));
    let buffer = match data_type {
        DataType::UInt64 => values.iter().map(|value| *value as u64).collect(),
        DataType::Interval(IntervalUnit::YearMonth) => intervals.map(|interval| interval.months).collect(),
        DataType::Interval(IntervalUnit::DayTime) => {
            intervals.map(|at| IntervalDayTime::new(at.days, (at.nanoseconds / 1_000_000) as i32)).collect()
        }
        DataType::Interval(_) => return Ok(Arc::new(IntervalMonthDayNanoArray::new(intervals.collect(), nulls))),
        _ => values.into(),
    };
    primitive(buffer, len, nulls, data_type)
}

fn primitive(values: Buffer, len: usize, nulls: Option<NullBuffer>, of: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(make_array(ArrayData::builder(of.clone()).len(len).add_buffer(values).nulls(nulls).build()?))
}

/// An array of 256-bit decimals from their sortable bytes.
fn decimals(bytes: &BinaryArray, data_type: &DataType) -> ArrayRef {
    Arc::new(
        bytes.iter().map(|bytes| wide_decimal(bytes?)).collect::<Decimal256Array>().with_data_type(data_type.clone()),
    )
}

fn wide_decimal(bytes: &[u8]) -> Option<i256> {
    let mut bytes = <[u8; 32]>::try_from(bytes).ok()?;
    bytes[0] ^= 0x80;
    Some(i256::from_be_bytes(bytes))
}

/// Reads what [`put_integer`](super::put_integer) wrote, and moves past it. `None` if it is NULL or malformed.
#[inline]
pub fn take_integer(bytes: &mut &[u8]) -> Option<i128> {
    let (header, rest) = split_header(bytes, 0)?;
    let header = header?;
    let (body, after) = rest.split_at_checked(int_len(header))?;
    *bytes = after;
    Some(body.iter().fold(int_start(header).into(), |value, byte| (value << 8) | i128::from(*byte)))
}
