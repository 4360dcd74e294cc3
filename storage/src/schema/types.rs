//! The types that a table stores. Each has one Arrow type, and is named as in DuckDB.

use std::{fmt, sync::Arc};

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use serde::{Deserialize, Serialize};

use super::Column;

/// The greatest number of digits in a decimal.
pub(super) const MAX_PRECISION: u8 = 38;
pub(super) const UUID_BYTES: i32 = 16;
/// How deeply types may nest. A manifest must stay within the depth that JSON readers accept.
const MAX_DEPTH: usize = 32;

/// The type of a stored column.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[expect(missing_docs, reason = "each is the DuckDB type of that name")]
pub enum ColumnType {
    /// No type yet: every value so far is NULL.
    Null,
    Boolean,
    Tinyint,
    Smallint,
    Integer,
    Bigint,
    Utinyint,
    Usmallint,
    Uinteger,
    Ubigint,
    Float,
    Double,
    Decimal(u8, u8),
    Varchar,
    Blob,
    Uuid,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    TimestampNs,
    TimestamptzNs,
    Interval,
    List(Box<ColumnType>),
    Struct(Vec<Column>),
    Map(Box<ColumnType>, Box<ColumnType>),
}

impl ColumnType {
    /// The type that stores values of `data_type`. The error completes a sentence that starts with the column's name.
    pub fn of(data_type: &DataType) -> Result<Self, String> {
        Self::nested(data_type, MAX_DEPTH)
    }

    fn nested(data_type: &DataType, depth_left: usize) -> Result<Self, String> {
        use DataType as T;
        let inner = |data_type: &DataType| match depth_left {
            0 => Err(format!("nests more than {MAX_DEPTH} deep; flatten it")),
            _ => Self::nested(data_type, depth_left - 1),
        };
        let refuse = |instead: &str| Err(format!("has type {data_type}, which a table cannot hold; {instead}"));
        Ok(match data_type {
            T::Null => Self::Null,
            T::Boolean => Self::Boolean,
            T::Int8 => Self::Tinyint,
            T::Int16 => Self::Smallint,
            T::Int32 => Self::Integer,
            T::Int64 => Self::Bigint,
            T::UInt8 => Self::Utinyint,
            T::UInt16 => Self::Usmallint,
            T::UInt32 => Self::Uinteger,
            T::UInt64 => Self::Ubigint,
            T::Float16 | T::Float32 => Self::Float,
            T::Float64 => Self::Double,
            T::Decimal32(digits, scale)
            | T::Decimal64(digits, scale)
            | T::Decimal128(digits, scale)
            | T::Decimal256(digits, scale) => match digits.saturating_add(scale.min(&0).unsigned_abs()) {
                digits @ ..=MAX_PRECISION => Self::Decimal(digits, scale.max(&0).unsigned_abs()),
                _ => return refuse("cast it to a DECIMAL of at most 38 digits, or to DOUBLE"),
            },
            T::Utf8 | T::LargeUtf8 | T::Utf8View => Self::Varchar,
            T::FixedSizeBinary(UUID_BYTES) => Self::Uuid,
            T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => Self::Blob,
            T::Date32 | T::Date64 => Self::Date,
            T::Time32(_) | T::Time64(_) => Self::Time,
            T::Timestamp(TimeUnit::Nanosecond, None) => Self::TimestampNs,
            T::Timestamp(TimeUnit::Nanosecond, Some(_)) => Self::TimestamptzNs,
            T::Timestamp(_, None) => Self::Timestamp,
            T::Timestamp(_, Some(_)) => Self::Timestamptz,
            T::List(item)
            | T::LargeList(item)
            | T::FixedSizeList(item, _)
            | T::ListView(item)
            | T::LargeListView(item) => Self::List(Box::new(inner(item.data_type())?)),
            T::Struct(fields) if !fields.is_empty() => {
                let column = |f: &Arc<Field>| Ok(Column { name: f.name().clone(), column_type: inner(f.data_type())? });
                Self::Struct(fields.iter().map(column).collect::<Result<_, String>>()?)
            }
            T::Map(entries, _) => match entries.data_type() {
                T::Struct(pair) if pair.len() == 2 => {
                    Self::Map(Box::new(inner(pair[0].data_type())?), Box::new(inner(pair[1].data_type())?))
                }
                _ => return refuse("cast it to VARCHAR"),
            },
            T::Dictionary(_, values) => inner(values)?,
            T::RunEndEncoded(_, values) => inner(values.data_type())?,
            T::Interval(_) | T::Duration(_) => Self::Interval,
            T::Struct(_) | T::Union(..) => return refuse("cast it to VARCHAR"),
        })
    }

    /// Its Arrow type.
    pub fn data_type(&self) -> DataType {
        use DataType as T;
        match self {
            Self::Null => T::Null,
            Self::Boolean => T::Boolean,
            Self::Tinyint => T::Int8,
            Self::Smallint => T::Int16,
            Self::Integer => T::Int32,
            Self::Bigint => T::Int64,
            Self::Utinyint => T::UInt8,
            Self::Usmallint => T::UInt16,
            Self::Uinteger => T::UInt32,
            Self::Ubigint => T::UInt64,
            Self::Float => T::Float32,
            Self::Double => T::Float64,
            Self::Decimal(digits, scale) => T::Decimal128(*digits, *scale as i8),
            Self::Varchar => T::Utf8,
            Self::Blob => T::Binary,
            Self::Uuid => T::FixedSizeBinary(UUID_BYTES),
            Self::Date => T::Date32,
            Self::Time => T::Time64(TimeUnit::Microsecond),
            Self::Timestamp => T::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => T::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::TimestampNs => T::Timestamp(TimeUnit::Nanosecond, None),
            Self::TimestamptzNs => T::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
            Self::Interval => T::Interval(IntervalUnit::MonthDayNano),
            Self::List(item) => T::new_list(item.data_type(), true),
            Self::Struct(fields) => T::Struct(fields.iter().map(Column::field).collect()),
            Self::Map(key, value) => {
                let pair =
                    vec![Field::new("key", key.data_type(), false), Field::new("value", value.data_type(), true)];
                T::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
            }
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(digits, scale) => write!(f, "DECIMAL({digits},{scale})"),
            Self::List(item) => write!(f, "{item}[]"),
            Self::Map(key, value) => write!(f, "MAP({key}, {value})"),
            Self::Struct(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|field| format!("{} {}", field.name, field.column_type)).collect();
                write!(f, "STRUCT({})", fields.join(", "))
            }
            simple => simple.serialize(f),
        }
    }
}
