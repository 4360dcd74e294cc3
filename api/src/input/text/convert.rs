//! The second pass over a column: from text to an Arrow array. A value is kept exactly, or refused.

use std::{ops::RangeInclusive, sync::Arc};

use arrow::{
    array::{ArrayBuilder, ArrayRef, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder, StringBuilder},
    compute::cast,
    datatypes::{DataType, Date32Type, TimeUnit},
    error::ArrowError,
};
use chrono::NaiveTime;

use super::{
    decide::Reading,
    moment::{Moment, parse_time},
    number::{Number, is_digits},
    record::{Cell, Syntax},
};
use crate::input::{json::NestedBuilder, options::DecimalMark};

/// The values so far, in the widest array of their kind.
enum Values {
    Text(StringBuilder),
    Boolean(BooleanBuilder),
    Integer(Int64Builder, RangeInclusive<i128>),
    Decimal(Decimal128Builder, RangeInclusive<i128>, i8),
    Float(Float64Builder),
    /// Days or microseconds.
    Temporal(Int64Builder),
    Nested(Box<NestedBuilder>),
}

/// Builds one column of a batch.
pub struct ColumnBuilder {
    reading: Reading,
    values: Values,
    scratch: String,
}

impl ColumnBuilder {
    /// `None` if text cannot be read as the column's type.
    pub fn new(reading: Reading) -> Option<Self> {
        let values = match &reading.data_type {
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Values::Text(StringBuilder::new()),
            DataType::Boolean => Values::Boolean(BooleanBuilder::new()),
            DataType::UInt64 => decimals(20, 0, 0..=u64::MAX.into())?,
            integer if integer.is_integer() => {
                let span = 1_i128 << (8 * integer.primitive_width()?);
                let least = if integer.is_signed_integer() { -span / 2 } else { 0 };
                Values::Integer(Int64Builder::new(), least..=least + span - 1)
            }
            &DataType::Decimal128(precision, scale) => {
                let greatest = 10_i128.pow(precision.into()) - 1;
                decimals(precision, scale, -greatest..=greatest)?
            }
            DataType::Float32 | DataType::Float64 => Values::Float(Float64Builder::new()),
            DataType::Date32
            | DataType::Time64(TimeUnit::Microsecond)
            | DataType::Timestamp(TimeUnit::Microsecond, _) => Values::Temporal(Int64Builder::new()),
            nested if nested.is_nested() => Values::Nested(Box::new(NestedBuilder::new(nested).ok()?)),
            _ => return None,
        };
        Some(Self { reading, values, scratch: String::new() })
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// The number of values since the last [`Self::finish`].
    pub fn len(&self) -> usize {
        match &self.values {
            Values::Text(values) => values.len(),
            Values::Boolean(values) => values.len(),
            Values::Integer(values, _) | Values::Temporal(values) => values.len(),
            Values::Decimal(values, ..) => values.len(),
            Values::Float(values) => values.len(),
            Values::Nested(values) => values.len(),
        }
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Text(values) => values.append_null(),
            Values::Boolean(values) => values.append_null(),
            Values::Integer(values, _) | Values::Temporal(values) => values.append_null(),
            Values::Decimal(values, ..) => values.append_null(),
            Values::Float(values) => values.append_null(),
            Values::Nested(values) => values.push_null(),
        }
    }

    /// Adds a value, or gives `None` if the column's type cannot hold it.
    pub fn push(&mut self, cell: Cell<'_>) -> Option<()> {
        let Self { reading, values, scratch } = self;
        let mark = if cell.syntax == Syntax::Literal { DecimalMark::Point } else { reading.mark };
        match (values, cell.typed()) {
            (Values::Text(values), _) => values.append_value(cell.text),
            (_, None) => self.push_null(),
            (Values::Boolean(values), Some(text)) => values.append_value(boolean(text)?),
            (Values::Integer(values, range), Some(text)) => {
                let value = Number::parse(text, mark, scratch)?.scaled(0).filter(|value| range.contains(value))?;
                values.append_value(value.try_into().ok()?);
            }
            (Values::Decimal(values, range, scale), Some(text)) => {
                let value = Number::parse(text, mark, scratch)?.scaled(*scale);
                values.append_value(value.filter(|value| range.contains(value))?);
            }
            (Values::Float(values), Some(text)) => {
                let value = Number::parse(text, mark, scratch)?.to_f64()?;
                let overflows = reading.data_type == DataType::Float32 && (value as f32).is_infinite();
                values.append_value((!overflows || value.is_infinite()).then_some(value)?);
            }
            (Values::Temporal(values), Some(text)) => values.append_value(temporal(text, reading)?),
            (Values::Nested(values), Some(text)) => values.push(text)?,
        }
        Some(())
    }

    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let widest: ArrayRef = match &mut self.values {
            Values::Text(values) => Arc::new(values.finish()),
            Values::Boolean(values) => Arc::new(values.finish()),
            Values::Integer(values, _) | Values::Temporal(values) => Arc::new(values.finish()),
            Values::Decimal(values, ..) => Arc::new(values.finish()),
            Values::Float(values) => Arc::new(values.finish()),
            Values::Nested(values) => values.finish()?,
        };
        cast(&widest, &self.reading.data_type)
    }
}

fn decimals(precision: u8, scale: i8, range: RangeInclusive<i128>) -> Option<Values> {
    Some(Values::Decimal(Decimal128Builder::new().with_precision_and_scale(precision, scale).ok()?, range, scale))
}

fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_true = among(["true", "t", "yes", "y", "1"]);
    (is_true || among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

fn temporal(text: &str, reading: &Reading) -> Option<i64> {
    if let DataType::Time64(_) = reading.data_type {
        return (parse_time(text)? - NaiveTime::MIN).num_microseconds();
    }
    // 20240131 is never taken for a date, but is one in a column of dates.
    let moment = match text.len() == 8 && is_digits(text) {
        true => Moment::parse(&format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..]), reading.order)?,
        false => Moment::parse(text, reading.order)?,
    };
    match reading.data_type {
        DataType::Date32 => {
            (moment.at.time() == NaiveTime::MIN).then(|| Date32Type::from_naive_date(moment.at.date()).into())
        }
        _ => Some(moment.at.and_utc().timestamp_micros()),
    }
}
