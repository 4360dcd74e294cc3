//! The few encodings that all Arrow types share.
//!
//! | Value | Bytes |
//! |---|---|
//! | NULL | `FF`, or `00` to sort first |
//! | Integer in 0..192 | `20 + value` |
//! | Larger integer | `DF + n`, then its n significant bytes |
//! | Negative integer | `20 - n`, then its low n bytes |
//! | Float | `80`, then its 8 bytes with the sign folded in |
//! | Text | `80`, each byte plus one (UTF-8 has no `FF`), `00` |
//! | Bytes | `80`, the bytes with `00` written as `00 02`, `00 01` |
//! | List | `80`, `02` and a value for each item, `01` |
//! | Struct | `80`, then each field |
//!
//! A descending column inverts every byte.

use arrow::datatypes::DataType;

use crate::{Error, Result};

/// The header of a value that is neither NULL nor an integer.
pub const PRESENT: u8 = 0x80;
/// The marker that ends a list or a byte string.
pub const END: u8 = 1;
/// The marker that says that a list or a byte string goes on.
pub const CONTINUES: u8 = 2;
/// The header of the integer 0.
pub const ZERO: u8 = 0x20;
/// The header of the greatest integer that fits in its header.
pub const LAST_SMALL: u8 = 0xDF;

/// Which encoding a column uses. Many Arrow types share each one.
#[derive(Debug, Clone)]
pub enum Shape {
    /// Anything that fits `i64`.
    Int,
    /// Anything that fits `i128`.
    Wide,
    /// An interval, packed into an `i128`.
    Interval,
    Float,
    Text,
    Bytes,
    List(Box<Shape>),
    Struct(Vec<Shape>),
}

impl Shape {
    pub fn of(data_type: &DataType) -> Result<Self> {
        use DataType as T;
        Ok(match data_type {
            T::Null | T::Boolean | T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::UInt8 | T::UInt16 | T::UInt32 => {
                Self::Int
            }
            T::Date32 | T::Date64 | T::Time32(_) | T::Time64(_) | T::Timestamp(..) | T::Duration(_) => Self::Int,
            T::Decimal32(..) | T::Decimal64(..) => Self::Int,
            T::UInt64 | T::Decimal128(..) => Self::Wide,
            T::Interval(_) => Self::Interval,
            T::Float16 | T::Float32 | T::Float64 => Self::Float,
            T::Utf8 | T::LargeUtf8 | T::Utf8View => Self::Text,
            T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) | T::Decimal256(..) => Self::Bytes,
            T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) | T::Map(item, _) => {
                Self::List(Box::new(Self::of(item.data_type())?))
            }
            T::Struct(fields) => Self::Struct(fields.iter().map(|f| Self::of(f.data_type())).collect::<Result<_>>()?),
            T::Dictionary(_, values) => Self::of(values)?,
            other => return Err(Error::Schema(format!("values of type {other} cannot be indexed; cast them first"))),
        })
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int | Self::Wide)
    }

    /// Whether two values can be equal in SQL and yet differ, as -0.0 and 0.0 do, or 1 day and 24 hours.
    pub fn has_equal_forms(&self) -> bool {
        match self {
            Self::Float | Self::Interval => true,
            Self::List(item) => item.has_equal_forms(),
            Self::Struct(fields) => fields.iter().any(Self::has_equal_forms),
            _ => false,
        }
    }

    /// Skips the value at the start of `bytes`, and returns the rest. Returns `None` if the value is malformed.
    #[inline]
    pub fn skip<'a>(&self, bytes: &'a [u8], mask: u8) -> Option<&'a [u8]> {
        let (header, rest) = split_header(bytes, mask)?;
        let Some(header) = header else { return Some(rest) };
        match self {
            Self::Int | Self::Wide | Self::Interval => rest.get(int_len(header)..),
            Self::Float => rest.get(8..),
            Self::Text => rest.get(memchr::memchr(mask, rest)? + 1..),
            _ => self.skip_compound(rest, mask),
        }
    }

    /// Skips the body of a byte string, list or struct.
    fn skip_compound<'a>(&self, mut rest: &'a [u8], mask: u8) -> Option<&'a [u8]> {
        match self {
            Self::Struct(fields) => fields.iter().try_fold(rest, |rest, field| field.skip(rest, mask)),
            Self::List(item) => loop {
                let more;
                (more, rest) = split_marker(rest, mask)?;
                if !more {
                    return Some(rest);
                }
                rest = item.skip(rest, mask)?;
            },
            _ => loop {
                let more;
                (more, rest) = split_marker(rest.get(memchr::memchr(mask, rest)? + 1..)?, mask)?;
                if !more {
                    return Some(rest);
                }
            },
        }
    }
}

/// Splits off a value's header, which is its first byte. The header is `None` for NULL.
#[inline]
pub fn split_header(bytes: &[u8], mask: u8) -> Option<(Option<u8>, &[u8])> {
    let (first, rest) = bytes.split_first()?;
    Some(((!matches!(first, 0 | 0xFF)).then_some(first ^ mask), rest))
}

/// Splits off a marker, and returns whether it says that the list or byte string goes on.
pub fn split_marker(bytes: &[u8], mask: u8) -> Option<(bool, &[u8])> {
    bytes.split_first().map(|(marker, rest)| (marker ^ mask == CONTINUES, rest))
}

/// How many bytes follow an integer's header.
#[inline]
pub fn int_len(header: u8) -> usize {
    usize::from(header.saturating_sub(LAST_SMALL) | ZERO.saturating_sub(header))
}

/// XOR with this flips the sign bits of a packed interval's days and nanoseconds, so that it sorts field by field.
pub const INTERVAL_BIAS: i128 = (1 << 95) | (1 << 63);
