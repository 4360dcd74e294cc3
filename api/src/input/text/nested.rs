//! JSON arrays and objects as lists and structs.

use std::collections::HashSet;

use arrow::{
    array::{ArrayRef, new_empty_array},
    datatypes::{DataType, Field, Fields},
    error::ArrowError,
    json::ReaderBuilder,
};
use ripple_engine::internal::{Members, cast_as_sql, replace_types};
use serde_json::value::RawValue;

use super::number::Number;
use crate::{
    input::{
        options::DecimalMark,
        types::{INTERVAL, UUID},
    },
    limits::COLUMNS,
};

/// The outermost level of a JSON value. `serde_json::Value` would round its numbers, and drop a repeated key.
enum JsonValue<'a> {
    Null,
    Boolean,
    Number(&'a str),
    /// Without its quotes, and with its escapes as they were written.
    String(&'a str),
    Array(Vec<&'a RawValue>),
    Object(Vec<(String, &'a RawValue)>),
}

impl<'a> JsonValue<'a> {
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

/// The structure that some JSON values have in common, from which their type follows.
#[derive(Debug, Default, Clone, PartialEq)]
pub enum JsonShape {
    /// Nothing but null so far.
    #[default]
    Unknown,
    Scalar(DataType),
    /// Integers, one of which a double would round.
    WideIntegers,
    List(Box<JsonShape>),
    Struct(Vec<(String, JsonShape)>),
    /// They have no common structure, and are stored as JSON text.
    Mixed,
}

impl JsonShape {
    pub fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }

    /// Widens the shape to take in `json`, which is well formed and within the limit on nesting.
    pub fn observe(&mut self, json: &str) {
        if *self == Self::Mixed {
            return;
        }
        let Some(value) = JsonValue::parse(json) else { return *self = Self::Mixed };
        match value {
            JsonValue::Array(_) if self.is_unknown() => *self = Self::List(Box::new(Self::Unknown)),
            JsonValue::Object(_) if self.is_unknown() => *self = Self::Struct(Vec::new()),
            _ => {}
        }
        match (&mut *self, value) {
            (_, JsonValue::Null) => {}
            (Self::List(item), JsonValue::Array(values)) => values.iter().for_each(|value| item.observe(value.get())),
            (Self::Struct(fields), JsonValue::Object(members)) if fields.len().max(members.len()) <= COLUMNS => {
                members.into_iter().for_each(|(key, value)| field_named(fields, key).observe(value.get()));
            }
            (_, JsonValue::Boolean) => self.merge(Self::Scalar(DataType::Boolean)),
            (_, JsonValue::String(_)) => self.merge(Self::Scalar(DataType::Utf8)),
            (_, JsonValue::Number(text)) => self.merge(Self::of_number(text).unwrap_or(Self::Mixed)),
            _ => *self = Self::Mixed,
        }
    }

    /// The shape of a number, or `None` if neither a BIGINT nor a DOUBLE keeps its digits.
    fn of_number(text: &str) -> Option<Self> {
        let mut plain = String::new();
        let number = Number::parse(text, DecimalMark::Point, &mut plain)?;
        if !number.integer {
            return number.survives_as_double().then_some(Self::Scalar(DataType::Float64));
        }
        let value: i64 = text.parse().ok()?;
        Some(if i128::from(value) == value as f64 as i128 { Self::Scalar(DataType::Int64) } else { Self::WideIntegers })
    }

    /// Widens the shape to take in the values of `other`.
    pub fn merge(&mut self, other: Self) {
        use DataType::{Float64, Int64};
        match (&mut *self, other) {
            (_, Self::Unknown) | (Self::WideIntegers | Self::Scalar(Float64), Self::Scalar(Int64)) => {}
            (Self::List(item), Self::List(other)) => item.merge(*other),
            (Self::Struct(fields), Self::Struct(others)) if fields.len() <= COLUMNS => {
                others.into_iter().for_each(|(name, other)| field_named(fields, name).merge(other));
            }
            (Self::Unknown, other) | (Self::Scalar(Int64), other @ (Self::WideIntegers | Self::Scalar(Float64))) => {
                *self = other;
            }
            (known, other) if *known == other => {}
            _ => *self = Self::Mixed,
        }
    }

    /// `known`, grown to hold values of this shape, if it can be. `DataType::Null` stands for no type yet.
    pub fn grow(&self, known: &DataType) -> Option<DataType> {
        Some(match (self, known) {
            (Self::Unknown, _) | (Self::Struct(_) | Self::Mixed, DataType::Map(..)) => known.clone(),
            (Self::Scalar(data_type), DataType::Null) => data_type.clone(),
            (Self::WideIntegers, DataType::Null) => DataType::Int64,
            (Self::List(item), DataType::Null) => DataType::new_list(item.grow(known)?, true),
            (Self::List(item), DataType::List(known)) => DataType::new_list(item.grow(known.data_type())?, true),
            (Self::Struct(own), DataType::Null) => grow_struct(own, &Fields::empty())?,
            (Self::Struct(own), DataType::Struct(fields)) => grow_struct(own, fields)?,
            (Self::Scalar(DataType::Float64), _) if known.is_integer() => DataType::Float64,
            (Self::Scalar(DataType::Int64 | DataType::Float64), _) if known.is_numeric() => known.clone(),
            (Self::WideIntegers, _) if known.is_numeric() && !known.is_floating() => known.clone(),
            (Self::Scalar(DataType::Boolean), DataType::Boolean) => known.clone(),
            // Dates and the like are strings in JSON. Each value is checked when it is read.
            (Self::Scalar(DataType::Utf8), _) if !known.is_nested() && !is_json_literal(known) => known.clone(),
            // A DECIMAL may be a string too, or have more digits than a double.
            (Self::Mixed | Self::Scalar(DataType::Utf8), DataType::Decimal128(..)) => known.clone(),
            _ => return None,
        })
    }
}

/// The shape of the field `name`, which is added if it is new.
fn field_named(fields: &mut Vec<(String, JsonShape)>, name: String) -> &mut JsonShape {
    let index = fields.iter().position(|(own, _)| *own == name).unwrap_or_else(|| {
        fields.push((name, JsonShape::Unknown));
        fields.len() - 1
    });
    &mut fields[index].1
}

/// Whether JSON writes values of this type without quotes.
fn is_json_literal(data_type: &DataType) -> bool {
    data_type.is_numeric() || *data_type == DataType::Boolean
}

/// The `known` fields, and after them the new ones.
fn grow_struct(own: &[(String, JsonShape)], known: &Fields) -> Option<DataType> {
    let mut fields: Vec<Field> = known.iter().map(|field| Field::clone(field)).collect();
    for (name, shape) in own {
        match fields.iter_mut().find(|field| field.name() == name) {
            Some(field) => field.set_data_type(shape.grow(field.data_type())?),
            None => fields.push(Field::new(name, shape.grow(&DataType::Null)?, true)),
        }
    }
    (1..=COLUMNS).contains(&fields.len()).then(|| DataType::Struct(fields.into()))
}

/// Whether `data_type` holds all of `json`. Arrow's decoder would cut 1.5 to 1 and a time off a date, and drop unknown keys.
fn fits(json: &RawValue, data_type: &DataType) -> bool {
    let Some(value) = JsonValue::parse(json.get()) else { return false };
    let mut plain = String::new();
    match (value, data_type) {
        (JsonValue::Null, _) | (JsonValue::Boolean, DataType::Boolean) => true,
        (JsonValue::Array(values), DataType::List(item)) => values.iter().all(|value| fits(value, item.data_type())),
        (JsonValue::Object(members), DataType::Struct(fields)) => {
            members.iter().all(|(key, value)| fields.find(key).is_some_and(|(_, field)| fits(value, field.data_type())))
        }
        (JsonValue::Object(members), DataType::Map(entries, _)) => match entries.data_type() {
            DataType::Struct(pair) => members.iter().all(|(_, value)| fits(value, pair[1].data_type())),
            _ => false,
        },
        (JsonValue::Number(text) | JsonValue::String(text), &DataType::Decimal128(_, scale)) => {
            Number::parse(text, DecimalMark::Point, &mut plain).is_some_and(|number| number.scaled(scale).is_some())
        }
        (JsonValue::Number(text), _) if data_type.is_integer() => text.parse::<i128>().is_ok(),
        (JsonValue::Number(text), DataType::Float64) => {
            Number::parse(text, DecimalMark::Point, &mut plain).is_some_and(Number::survives_as_double)
        }
        (JsonValue::Number(_), _) => data_type.is_floating(),
        (JsonValue::String(text), DataType::Date32) => !text.contains(':'),
        (JsonValue::String(_), _) => !data_type.is_nested() && !data_type.is_integer(),
        _ => false,
    }
}

/// Reads JSON texts as a list, struct or map column.
pub fn decode<'a>(
    values: impl ExactSizeIterator<Item = Option<&'a str>>,
    data_type: &DataType,
) -> Result<ArrayRef, ConversionError> {
    // Arrow spells these types differently from SQL and from `export`, so they are decoded as text and then cast.
    let field = replace_types(&Field::new("value", data_type.clone(), true).into(), &mut |field| {
        [UUID, INTERVAL, DataType::Binary].contains(field.data_type()).then_some(DataType::Utf8)
    });
    let builder = ReaderBuilder::new_with_field(field);
    let mut decoder = builder.with_batch_size(values.len() + 1).build_decoder()?;
    for (row, json) in values.enumerate() {
        let json = json.unwrap_or("null ");
        if !serde_json::from_str::<&RawValue>(json).is_ok_and(|value| fits(value, data_type)) {
            return Err(ConversionError::Row(row));
        }
        decoder.decode(json.as_bytes())?;
    }
    let decoded = decoder.flush()?.map_or_else(|| new_empty_array(data_type), |batch| batch.column(0).clone());
    if decoded.data_type() == data_type {
        Ok(decoded)
    } else {
        cast_as_sql(&decoded, data_type).map_err(ConversionError::Other)
    }
}

/// Why some cells cannot be read as a type.
pub enum ConversionError {
    /// The type cannot hold the value in this row.
    Row(usize),
    Other(String),
}

impl From<ArrowError> for ConversionError {
    fn from(error: ArrowError) -> Self {
        Self::Other(error.to_string())
    }
}
