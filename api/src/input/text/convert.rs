//! From a column of cells to an Arrow array. A value is kept exactly, or refused.

use std::{ops::RangeInclusive, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, ArrowPrimitiveType, NullArray, NullBufferBuilder, PrimitiveArray, StringBuilder},
    compute::cast,
    datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int8Type, Int64Type, TimeUnit},
};
use chrono::{NaiveDate, NaiveTime, TimeDelta};
use ripple_engine::{
    Error, Result,
    internal::{cast_as_sql, duckdb_type_name},
};

use super::{
    block::{Block, Cell, Syntax},
    moment::{Moment, parse_compact_date, parse_infinity, parse_time},
    nested::{self, ConversionError},
    number::Number,
    plain,
    survey::{ColumnSurvey, parse_boolean},
    tally::Example,
};
use crate::input::{
    options::{DateOrder, DecimalMark},
    types::integer_range,
};

/// How to read one column of one file.
#[derive(Debug, Clone, PartialEq)]
pub struct Conversion {
    pub name: String,
    /// `DataType::Null` if the column has no values in this file.
    pub data_type: DataType,
    pub mark: DecimalMark,
    pub order: DateOrder,
    pub century_start: i32,
    /// Whether dates are written as a spreadsheet's count of days.
    pub has_serial_dates: bool,
}

/// One column of one block, as an array.
pub struct Converted {
    pub values: ArrayRef,
    /// Whether the cells may show something that the survey has not seen.
    pub needs_survey: bool,
}

impl Conversion {
    /// Reads a column of `block`. `survey` is the one that this reading was chosen by, perhaps from a sample.
    pub fn convert(&self, block: &Block, column: usize, survey: &ColumnSurvey) -> Result<Converted> {
        let mut cells = ColumnParser { block, column, conversion: self, survey, needs_survey: survey.first.is_none() };
        let values = cells.convert().and_then(|widest| Ok(cast(&widest, &self.data_type)?));
        let values = values.map_err(|misfit| match misfit {
            ConversionError::Row(row) => {
                let value = Example::new(block.place(row), block.cell(column, row).text);
                does_not_fit(&value, &self.name, &self.data_type)
            }
            ConversionError::Other(cause) => {
                let data_type = duckdb_type_name(&self.data_type);
                block.place(0).error(format!("column `{}` cannot be read as {data_type}: {cause}", self.name))
            }
        })?;
        Ok(Converted { values, needs_survey: cells.needs_survey })
    }

    /// Parses a number with the column's decimal mark. A literal, as in JSON, always has a point.
    fn number<'a>(&self, text: &str, syntax: Syntax, scratch: &'a mut String) -> Option<Number<'a>> {
        Number::parse(text, if syntax == Syntax::Literal { DecimalMark::Point } else { self.mark }, scratch)
    }

    /// Parses a date with an optional time, or a serial date.
    fn moment(&self, text: &str, syntax: Syntax) -> Option<chrono::NaiveDateTime> {
        if self.has_serial_dates {
            let days = self.number(text, syntax, &mut String::new())?.to_f64()?;
            // A serial number is not more exact than a millisecond.
            let elapsed = TimeDelta::try_milliseconds((days * 86_400_000.0).round() as i64)?;
            return NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN).checked_add_signed(elapsed);
        }
        let moment =
            parse_compact_date(text).or_else(|| Moment::parse_in_century(text, self.order, self.century_start));
        moment.map(|moment| moment.at)
    }
}

/// The error for a `value` that column `name` cannot hold.
pub fn does_not_fit(value: &Example, name: &str, data_type: &DataType) -> Error {
    value.place().error(format!(
        "{value} does not fit column `{name}`, which is {}; mend it, pass --null if it means no value, or choose \
         another type with --types {name}=TYPE (and --replace-schema if the table exists)",
        duckdb_type_name(data_type)
    ))
}

/// Parses the cells of one column of one block. Each type has a fast path, which takes only values of a form that the
/// survey has seen already. Any other value takes the general path and sets `needs_survey`.
struct ColumnParser<'a> {
    block: &'a Block,
    column: usize,
    conversion: &'a Conversion,
    survey: &'a ColumnSurvey,
    needs_survey: bool,
}

impl ColumnParser<'_> {
    /// Parses the values into the widest array of their kind, such as Int64 for any integer.
    fn convert(&mut self) -> Result<ArrayRef, ConversionError> {
        let cells = self.block.cells(self.column);
        Ok(match &self.conversion.data_type {
            DataType::Null => {
                self.needs_survey = true;
                let filled = { cells }.position(|cell| !cell.text.is_empty());
                filled.map_or(Ok(Arc::new(NullArray::new(self.block.rows()))), |row| Err(ConversionError::Row(row)))?
            }
            text if text.is_string() => {
                // Digits that are text only because they are so many may turn out to be a DECIMAL.
                self.needs_survey |= self.survey.numbers_with(self.conversion.mark).past_bigint.is_some();
                self.strings(|cell| Some(cell.text))
            }
            DataType::Boolean => {
                let is_word = |cell: &Cell<'_>| cell.text.len() >= "true".len() && cell.syntax != Syntax::String;
                let plain = |cell: Cell<'_>| parse_boolean(cell.text).filter(|_| is_word(&cell)).map(i8::from);
                Arc::new(self.parse::<Int8Type>(plain, |text, _| parse_boolean(text).map(i8::from))?)
            }
            DataType::UInt64 => self.decimals(20, 0, 0..=u64::MAX.into())?,
            &DataType::Decimal128(precision, scale) => {
                let greatest = 10_i128.pow(precision.into()) - 1;
                self.decimals(precision, scale, -greatest..=greatest)?
            }
            integer if integer.is_integer() => self.integers(integer_range(integer))?,
            DataType::Float32 | DataType::Float64 => self.floats()?,
            DataType::Date32 => self.dates()?,
            DataType::Timestamp(unit @ (TimeUnit::Microsecond | TimeUnit::Nanosecond), _) => self.timestamps(*unit)?,
            DataType::Time64(TimeUnit::Microsecond) => {
                let plain = |cell: Cell<'_>| {
                    let (micros, rest) = plain::clock(cell.text.as_bytes())?;
                    rest.is_empty().then_some(micros)
                };
                let general = |text: &str, _| (parse_time(text)? - NaiveTime::MIN).num_microseconds();
                Arc::new(self.parse::<Int64Type>(plain, general)?)
            }
            nested if nested.is_nested() => {
                self.needs_survey = true;
                nested::decode(cells.map(Cell::typed), nested)?
            }
            DataType::Binary => self.cast_strings(|cell| Some(cell.text))?,
            _ => self.cast_strings(|cell| cell.typed())?,
        })
    }

    /// Reads each cell with `plain` or, failing that, with `general`.
    #[inline]
    fn parse<T: ArrowPrimitiveType>(
        &mut self,
        plain: impl Fn(Cell<'_>) -> Option<T::Native>,
        mut general: impl FnMut(&str, Syntax) -> Option<T::Native>,
    ) -> Result<PrimitiveArray<T>, ConversionError> {
        let mut values = Vec::with_capacity(self.block.rows());
        let mut nulls = NullBufferBuilder::new(self.block.rows());
        for (row, cell) in self.block.cells(self.column).enumerate() {
            let mut value = plain(cell);
            if value.is_none()
                && let Some(text) = cell.typed()
            {
                self.needs_survey = true;
                value = Some(general(text, cell.syntax).ok_or(ConversionError::Row(row))?);
            }
            nulls.append(value.is_some());
            values.push(value.unwrap_or_default());
        }
        Ok(PrimitiveArray::new(values.into(), nulls.finish()))
    }

    /// Builds a text array from what `text_of` returns for each cell.
    fn strings(&self, text_of: impl Fn(Cell<'_>) -> Option<&str>) -> ArrayRef {
        let bytes = self.block.columns[self.column].iter().map(|span| span.range().len()).sum();
        let mut strings = StringBuilder::with_capacity(self.block.rows(), bytes);
        for cell in self.block.cells(self.column) {
            strings.append_option(text_of(cell).filter(|_| cell.syntax != Syntax::Null));
        }
        Arc::new(strings.finish())
    }

    /// Reads the types that have only one spelling, such as UUID, as SQL does.
    fn cast_strings(&self, text_of: impl Fn(Cell<'_>) -> Option<&str>) -> Result<ArrayRef, ConversionError> {
        let strings = self.strings(text_of);
        let data_type = &self.conversion.data_type;
        cast_as_sql(&strings, data_type).map_err(|cause| {
            let failed = (0..strings.len()).find(|&row| cast_as_sql(&strings.slice(row, 1), data_type).is_err());
            failed.map_or(ConversionError::Other(cause), ConversionError::Row)
        })
    }

    /// Parses integers, which must be within `range`.
    fn integers(&mut self, range: RangeInclusive<i128>) -> Result<ArrayRef, ConversionError> {
        let conversion = self.conversion;
        let is_wide = self.survey.numbers_with(conversion.mark).is_wide();
        let max = if is_wide { i64::MAX } else { 10_i64.pow(plain::SAFE_DIGITS) };
        let plain = |cell: Cell<'_>| {
            plain::integer(cell.text, max)
                .filter(|&value| range.contains(&value.into()) && cell.syntax != Syntax::String)
        };
        let mut scratch = String::new();
        let general = |text: &str, syntax| {
            let value = conversion.number(text, syntax, &mut scratch)?.scaled(0)?;
            range.contains(&value).then_some(value as i64)
        };
        Ok(Arc::new(self.parse::<Int64Type>(plain, general)?))
    }

    /// The decimal mark as a byte. While no value has proved the mark, the cells need a survey, since any of them may
    /// prove it.
    fn mark(&mut self) -> u8 {
        let is_literal = self.block.columns[self.column].iter().any(|span| span.syntax == Syntax::Literal);
        self.needs_survey |= !is_literal && self.survey.numbers.proven().is_none();
        if self.conversion.mark == DecimalMark::Point { b'.' } else { b',' }
    }

    /// Parses decimals, whose unscaled values must be within `range`.
    fn decimals(&mut self, precision: u8, scale: i8, range: RangeInclusive<i128>) -> Result<ArrayRef, ConversionError> {
        let conversion = self.conversion;
        let mark = self.mark();
        let plain = |cell: Cell<'_>| {
            let number = plain::decimal(cell.text, mark)?;
            let factor = 10_i128.checked_pow(u32::try_from(scale).ok()?.checked_sub(number.scale)?)?;
            let value = i128::from(number.digits).checked_mul(if number.is_negative { -factor } else { factor })?;
            range.contains(&value).then_some(value)
        };
        let mut scratch = String::new();
        let general = |text: &str, syntax| {
            conversion.number(text, syntax, &mut scratch)?.scaled(scale).filter(|value| range.contains(value))
        };
        Ok(Arc::new(self.parse::<Decimal128Type>(plain, general)?.with_precision_and_scale(precision, scale)?))
    }

    fn floats(&mut self) -> Result<ArrayRef, ConversionError> {
        let conversion = self.conversion;
        let mark = self.mark();
        let plain = |cell: Cell<'_>| plain::double(cell.text, mark).filter(|_| cell.syntax != Syntax::String);
        let mut scratch = String::new();
        let general = |text: &str, syntax| {
            let value = conversion.number(text, syntax, &mut scratch)?.to_f64()?;
            let overflows =
                conversion.data_type == DataType::Float32 && value.is_finite() && (value as f32).is_infinite();
            (!overflows).then_some(value)
        };
        Ok(Arc::new(self.parse::<Float64Type>(plain, general)?))
    }

    fn dates(&mut self) -> Result<ArrayRef, ConversionError> {
        let conversion = self.conversion;
        let order = self.survey.moments.proven();
        let general = |text: &str, syntax| {
            if let Some(sign) = parse_infinity(text) {
                return Some(sign as i32 * i32::MAX);
            }
            let at = conversion.moment(text, syntax)?;
            (at.time() == NaiveTime::MIN).then(|| Date32Type::from_naive_date(at.date()))
        };
        Ok(Arc::new(self.parse::<Date32Type>(|cell| plain::date(cell.text.as_bytes(), order), general)?))
    }

    fn timestamps(&mut self, unit: TimeUnit) -> Result<ArrayRef, ConversionError> {
        let conversion = self.conversion;
        let order = self.survey.moments.proven();
        let seen = self.survey.dates_with(conversion.order);
        let is_nanos = unit == TimeUnit::Nanosecond;
        let plain = |cell: Cell<'_>| {
            let (micros, offset) = plain::timestamp(cell.text.as_bytes(), order)?;
            let is_seen = match offset {
                None => seen.without_offset.is_some(),
                Some(0) => seen.has_offset,
                Some(_) => seen.shifted.is_some(),
            };
            micros.checked_mul(if is_nanos { 1000 } else { 1 }).filter(|_| is_seen)
        };
        let general = |text: &str, syntax| {
            if let Some(sign) = parse_infinity(text) {
                return Some(sign * i64::MAX);
            }
            let at = conversion.moment(text, syntax)?.and_utc();
            if is_nanos { at.timestamp_nanos_opt() } else { Some(at.timestamp_micros()) }
        };
        Ok(Arc::new(self.parse::<Int64Type>(plain, general)?))
    }
}
