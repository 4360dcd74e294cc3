//! Decodes the values of one column. Malformed bytes give `None`, never a panic.

use std::{hint::select_unpredictable, ops::Range, sync::Arc};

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

impl Strings {
    /// Adds the text that `bytes` start with, after its header, and returns the rest.
    #[inline(always)]
    fn read_text<'a>(&mut self, bytes: &'a [u8], mask: u8) -> Option<&'a [u8]> {
        // Most text is short, and working on a fixed size is faster than on a varying one.
        let len = match bytes.first_chunk().and_then(|window| short_text(window, mask)) {
            Some((text, len)) => {
                let end = self.bytes.len() + len;
                self.bytes.extend_from_slice(&text);
                self.bytes.truncate(end);
                len
            }
            None => {
                let len = memchr::memchr(mask, bytes)?;
                self.bytes.extend(bytes[..len].iter().map(|byte| (byte ^ mask).wrapping_sub(1)));
                len
            }
        };
        self.lengths.push(len);
        bytes.get(len + 1..)
    }
}

/// The decoded bytes of `window`, and the length of the text that they start with, if that ends within them.
#[inline(always)]
fn short_text(window: &[u8; 16], mask: u8) -> Option<([u8; 16], usize)> {
    let repeated = |byte: u8| u128::from_le_bytes([byte; 16]);
    let encoded = u128::from_le_bytes(*window) ^ repeated(mask);
    // No byte before the first zero borrows from the next. That zero is the first whose high bit gets set.
    let text = encoded.wrapping_sub(repeated(1));
    let ends = text & !encoded & repeated(0x80);
    (ends != 0).then(|| (text.to_le_bytes(), ends.trailing_zeros() as usize / 8))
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
    #[inline(always)]
    pub fn read<'a>(&mut self, bytes: &'a [u8], mask: u8) -> Option<&'a [u8]> {
        let (header, rest) = split_header(bytes, mask)?;
        let Some(header) = header else {
            self.push_null();
            return Some(rest);
        };
        self.nulls.append_non_null();
        match &mut self.values {
            DecodedValues::Int(values) => {
                values.push(narrow_int(header, rest, mask));
                rest.get(int_len(header)..)
            }
            DecodedValues::Wide(values) => {
                let (body, after) = rest.split_at_checked(int_len(header))?;
                let start = i128::from(int_start(header));
                values.push(match body.len() {
                    ..8 => narrow_int(header, rest, mask).into(),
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
            DecodedValues::Text(strings) => strings.read_text(rest, mask),
            _ => self.read_compound(rest, mask),
        }
    }

    /// Decodes the value at the start of each of the `positions` in `bytes`, and moves the position past it. `bytes` must go on
    /// for at least nine more after the last position.
    pub fn read_all(&mut self, bytes: &[u8], positions: &mut [Range<usize>], mask: u8) -> Option<()> {
        // This also rules out NULLs, so that the loop for such integers needs no branch.
        let is_narrow = |position: &Range<usize>| int_len(bytes[position.start] ^ mask) < 8;
        let next = |position: &mut Range<usize>| {
            let (header, rest) = (bytes[position.start] ^ mask, &bytes[position.start + 1..][..8]);
            position.start += 1 + int_len(header);
            narrow_int(header, rest, mask)
        };
        match &mut self.values {
            DecodedValues::Int(values) if positions.iter().all(is_narrow) => {
                values.extend(positions.iter_mut().map(next))
            }
            DecodedValues::Wide(values) if positions.iter().all(is_narrow) => {
                values.extend(positions.iter_mut().map(next).map(i128::from));
            }
            _ => return read_each(bytes, positions, |rest| self.read(rest, mask)),
        }
        self.nulls.append_n_non_nulls(positions.len());
        Some(())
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

/// Lets `read` take one value from the start of each of the `positions` in `bytes`, and moves the position past it.
#[inline(always)]
pub fn read_each<'a>(
    bytes: &'a [u8],
    positions: &mut [Range<usize>],
    mut read: impl FnMut(&'a [u8]) -> Option<&'a [u8]>,
) -> Option<()> {
    for position in positions {
        position.start = bytes.len() - read(&bytes[position.start..])?.len();
    }
    Some(())
}

/// Takes `values`, and leaves an empty vector of the same capacity, since the next batch is likely to be as large.
pub fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len()))
}

/// The high bits of an integer, which its header gives. The bytes after the header are shifted in below them.
#[inline]
fn int_start(header: u8) -> i64 {
    select_unpredictable(int_len(header) == 0, header.wrapping_sub(ZERO).into(), -i64::from(header < ZERO))
}

/// The integer with this `header`, whose other bytes are at the start of `rest`. Each is XORed with `mask` first.
#[inline(always)]
fn narrow_int(header: u8, rest: &[u8], mask: u8) -> i64 {
    let bits = 8 * int_len(header).min(8) as u32;
    let low = (head(rest) ^ u64::from_ne_bytes([mask; 8])).unbounded_shr(64 - bits);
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
