//! JSON arrays and objects as lists and structs.

use std::collections::HashSet;

use arrow::{
    array::{ArrayRef, new_empty_array},
    datatypes::{DataType, Field},
    error::ArrowError,
    json::{ReaderBuilder, reader::Decoder},
};
use ripple_engine::internal::Members;
use serde_json::value::RawValue;

use crate::{
    input::{options::DecimalMark, text::number::Number},
    limits::COLUMNS,
};

/// The outermost level of a JSON value. `serde_json::Value` would round its numbers, and drop a repeated key.
enum Value<'a> {
    Null,
    Boolean,
    Number(&'a str),
    /// Without its quotes, and with its escapes as they were written.
    String(&'a str),
    Array(Vec<&'a RawValue>),
    Object(Vec<(String, &'a RawValue)>),
}

impl<'a> Value<'a> {
    /// Reads well-formed JSON with no spaces around it. `None` if it is an object with a repeated key.
    fn parse(json: &'a str) -> Option<Self> {
        Some(match json.as_bytes().first()? {
            b'n' => Self::Null,
            b't' | b'f' => Self::Boolean,
            b'"' => Self::String(json.get(1..json.len() - 1)?),
            b'[' => Self::Array(serde_json::from_str(json).ok()?),
            b'{' => {
                let Members(members) = serde_json::from_str(json).ok()?;
                let keys: HashSet<_> = members.iter().map(|(key, _)| key).collect();
                (keys.len() == members.len()).then_some(())?;
                Self::Object(members)
            }
            _ => Self::Number(json),
        })
    }
}

/// The one structure that some JSON values share.
#[derive(Debug, PartialEq)]
pub enum Shape {
    /// Nothing but null so far.
    Unknown,
    Scalar(DataType),
    /// Integers, one of which a double would round.
    WideIntegers,
    List(Box<Shape>),
    Struct(Vec<(String, Shape)>),
    /// They share none, and stay JSON text.
    Mixed,
}

impl Shape {
    pub fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }

    /// Widens the shape to take in `json`, which is well formed and within the limit on nesting.
    pub fn observe(&mut self, json: &str) {
        if *self == Self::Mixed {
            return;
        }
        let Some(value) = Value::parse(json) else { return *self = Self::Mixed };
        match value {
            Value::Array(_) if self.is_unknown() => *self = Self::List(Box::new(Self::Unknown)),
            Value::Object(_) if self.is_unknown() => *self = Self::Struct(Vec::new()),
            _ => {}
        }
        match (&mut *self, value) {
            (_, Value::Null) => {}
            (Self::List(item), Value::Array(values)) => values.iter().for_each(|value| item.observe(value.get())),
            (Self::Struct(fields), Value::Object(members)) if fields.len().max(members.len()) <= COLUMNS => {
                for (key, value) in members {
                    let index = fields.iter().position(|(name, _)| *name == key).unwrap_or_else(|| {
                        fields.push((key, Self::Unknown));
                        fields.len() - 1
                    });
                    fields[index].1.observe(value.get());
                }
            }
            (_, Value::Boolean) => self.include(Self::Scalar(DataType::Boolean)),
            (_, Value::String(_)) => self.include(Self::Scalar(DataType::Utf8)),
            (_, Value::Number(text)) => self.include(Self::of_number(text).unwrap_or(Self::Mixed)),
            _ => *self = Self::Mixed,
        }
    }

    /// `None` if neither a BIGINT nor a DOUBLE keeps its digits.
    fn of_number(text: &str) -> Option<Self> {
        let mut plain = String::new();
        let number = Number::parse(text, DecimalMark::Point, &mut plain)?;
        if !number.integer {
            return number.survives_as_double().then_some(Self::Scalar(DataType::Float64));
        }
        let value: i64 = text.parse().ok()?;
        Some(if i128::from(value) == value as f64 as i128 { Self::Scalar(DataType::Int64) } else { Self::WideIntegers })
    }

    fn include(&mut self, scalar: Self) {
        use DataType::{Float64, Int64};
        *self = match (&*self, &scalar) {
            (known, found) if known == found => return,
            (Self::WideIntegers | Self::Scalar(Float64), Self::Scalar(Int64)) => return,
            (Self::Unknown, _) | (Self::Scalar(Int64), Self::WideIntegers | Self::Scalar(Float64)) => scalar,
            _ => Self::Mixed,
        };
    }

    /// The type of this shape, if it has one that can be stored.
    pub fn data_type(&self) -> Option<DataType> {
        match self {
            Self::Unknown => Some(DataType::Utf8),
            Self::Scalar(data_type) => Some(data_type.clone()),
            Self::WideIntegers => Some(DataType::Int64),
            Self::List(item) => Some(DataType::new_list(item.data_type()?, true)),
            Self::Struct(fields) if (1..=COLUMNS).contains(&fields.len()) => {
                let field = |(name, shape): &(String, Self)| Some(Field::new(name, shape.data_type()?, true));
                Some(DataType::Struct(fields.iter().map(field).collect::<Option<_>>()?))
            }
            Self::Struct(_) | Self::Mixed => None,
        }
    }
}

/// Whether `data_type` holds all of `json`. Arrow's decoder would cut 1.5 to 1 and a time off a date, and drop unknown keys.
fn fits(json: &RawValue, data_type: &DataType) -> bool {
    let Some(value) = Value::parse(json.get()) else { return false };
    let mut plain = String::new();
    match (value, data_type) {
        (Value::Null, _) | (Value::Boolean, DataType::Boolean) => true,
        (Value::Array(values), DataType::List(item)) => values.iter().all(|value| fits(value, item.data_type())),
        (Value::Object(members), DataType::Struct(fields)) => {
            members.iter().all(|(key, value)| fields.find(key).is_some_and(|(_, field)| fits(value, field.data_type())))
        }
        (Value::Object(members), DataType::Map(entries, _)) => match entries.data_type() {
            DataType::Struct(pair) => members.iter().all(|(_, value)| fits(value, pair[1].data_type())),
            _ => false,
        },
        (Value::Number(text) | Value::String(text), &DataType::Decimal128(_, scale)) => {
            Number::parse(text, DecimalMark::Point, &mut plain).is_some_and(|number| number.scaled(scale).is_some())
        }
        (Value::Number(text), _) if data_type.is_integer() => text.parse::<i128>().is_ok(),
        (Value::Number(_), _) => data_type.is_floating(),
        (Value::String(text), DataType::Date32) => !text.contains(':'),
        (Value::String(_), _) => !data_type.is_nested() && !data_type.is_integer(),
        _ => false,
    }
}

/// Builds a list, struct or map column from JSON text.
pub struct NestedBuilder {
    data_type: DataType,
    decoder: Decoder,
}

impl NestedBuilder {
    pub fn new(data_type: &DataType) -> Result<Self, ArrowError> {
        let builder = ReaderBuilder::new_with_field(Field::new("value", data_type.clone(), true));
        let decoder = builder.with_batch_size(crate::input::BATCH_ROWS + 1).build_decoder()?;
        Ok(Self { data_type: data_type.clone(), decoder })
    }

    pub fn len(&self) -> usize {
        self.decoder.len()
    }

    pub fn push_null(&mut self) {
        self.decoder.decode(b"null ").expect("null is JSON, and the batch has room");
    }

    /// Adds a value, or gives `None` if the type cannot hold it.
    pub fn push(&mut self, json: &str) -> Option<()> {
        serde_json::from_str::<&RawValue>(json).ok().filter(|value| fits(value, &self.data_type))?;
        self.decoder.decode(json.as_bytes()).ok().map(drop)
    }

    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        Ok(self.decoder.flush()?.map_or_else(|| new_empty_array(&self.data_type), |batch| batch.column(0).clone()))
    }
}
