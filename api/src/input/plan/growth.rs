//! How a column's type grows to take in the values of one more text file.
//!
//! A type stays as it is while the values fit it. So the same steps give the same type, whether the files come in one
//! load or in many.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use ripple_engine::internal::common_type;

use crate::input::{
    options::{DateOrder, DecimalMark},
    text::{
        ranges::{DateRange, NumberRange},
        survey::ColumnSurvey,
        tally::Example,
    },
    types::{integer_range, timestamp_ns},
};

/// Why a type cannot grow to hold some values.
pub enum GrowthError {
    /// A value is of another kind. Reading the rows finds it.
    OtherKind,
    /// A number would lose the spelling of an identifier such as `0042`.
    Code(Example),
    /// A number would lose digits.
    Digits(Example),
}

/// The values of one column of one file, in the spelling that was chosen for them.
#[derive(Clone, Copy)]
pub struct ColumnValues<'a> {
    pub survey: &'a ColumnSurvey,
    pub mark: DecimalMark,
    pub order: DateOrder,
    /// Whether `01` is just a way to write 1, as in a folder named `month=01`.
    pub is_zero_padded: bool,
}

impl<'a> ColumnValues<'a> {
    /// The range of the values, if all of them are numbers.
    pub fn numbers(self) -> Option<&'a NumberRange> {
        let numbers = &self.survey.numbers;
        (numbers.tally.all_fit() && numbers.counterexample(self.mark).is_none() && self.survey.shape.is_unknown())
            .then(|| self.survey.numbers_with(self.mark))
    }

    /// The range of the values, if all of them are dates.
    pub fn dates(self) -> Option<&'a DateRange> {
        (self.survey.moments.tally.all_fit() && self.survey.shape.is_unknown())
            .then(|| self.survey.dates_with(self.order))
    }

    /// Whether all values are numbers that, as a spreadsheet's count of days, would be dates from 1927 to 2064.
    pub fn may_be_serial_dates(self) -> bool {
        self.numbers().is_some_and(|numbers| numbers.is_within(10_000.0, 60_000.0))
    }

    /// The type of a column that has only these values.
    pub fn own_type(self) -> DataType {
        match self.survey.data_type(self.mark, self.order) {
            number if number.is_numeric() && self.numbers().is_none() => DataType::Utf8,
            other => other,
        }
    }

    /// The type that a column of type `old` needs to hold these values too. `has_wide_integers` says whether it already
    /// has integers that a double would round.
    pub fn grow(self, old: &DataType, has_wide_integers: bool) -> Result<DataType, GrowthError> {
        let survey = self.survey;
        let keep_if = |fits: bool| fits.then(|| old.clone()).ok_or(GrowthError::OtherKind);
        match old {
            DataType::Null => Ok(self.own_type()),
            DataType::Boolean => keep_if(survey.booleans.all_fit() && survey.shape.is_unknown()),
            DataType::Time64(_) => keep_if(survey.times.all_fit() && survey.shape.is_unknown()),
            DataType::Date32 | DataType::Timestamp(..) => {
                Ok(grow_dates(old, self.dates().ok_or(GrowthError::OtherKind)?))
            }
            _ if old.is_numeric() => {
                let numbers = self.numbers().ok_or(GrowthError::OtherKind)?;
                match &numbers.code {
                    Some(code) if !self.is_zero_padded => Err(GrowthError::Code(code.clone())),
                    _ => grow_numbers(old, numbers, has_wide_integers),
                }
            }
            _ if old.is_nested() => {
                survey.shape.grow(old).filter(|_| survey.scalar.is_none()).ok_or(GrowthError::OtherKind)
            }
            _ => Ok(old.clone()),
        }
    }
}

/// Grows a DATE to a TIMESTAMP, or a TIMESTAMP to nanoseconds, if `dates` need that.
fn grow_dates(old: &DataType, dates: &DateRange) -> DataType {
    match old {
        DataType::Date32 if dates.is_past_midnight || dates.shifted.is_some() => dates.data_type(),
        DataType::Timestamp(TimeUnit::Microsecond, zone) if dates.too_fine.is_some() => timestamp_ns(zone.is_some()),
        _ => old.clone(),
    }
}

/// Grows a numeric type so that it keeps every digit of `numbers`.
fn grow_numbers(old: &DataType, numbers: &NumberRange, has_wide_integers: bool) -> Result<DataType, GrowthError> {
    let lost = |example: Option<&Example>| example.cloned().map_or(GrowthError::OtherKind, GrowthError::Digits);
    match *old {
        DataType::Decimal128(precision, scale) => {
            let (precision, scale) = (usize::from(precision), usize::from(scale.unsigned_abs()));
            if numbers.scientific.is_some() {
                return Err(lost(numbers.scientific.as_ref()));
            }
            let new_scale = scale.max(numbers.exact_scale);
            let whole_digits = (precision - scale).max(numbers.whole_digits);
            let new_precision = (whole_digits + new_scale).min(DECIMAL128_MAX_PRECISION.into());
            numbers.widest_decimal(new_scale).ok_or(GrowthError::OtherKind)?;
            Ok(DataType::Decimal128(new_precision as u8, new_scale as i8))
        }
        _ if old.is_floating() => {
            numbers.past_double.clone().map_or(Ok(old.clone()), |value| Err(GrowthError::Digits(value)))
        }
        _ if numbers.has_fraction && (has_wide_integers || numbers.past_double.is_some()) => {
            numbers.widest_decimal(numbers.scale).ok_or_else(|| lost(numbers.scientific.as_ref()))
        }
        _ if numbers.has_fraction => Ok(DataType::Float64),
        DataType::Int64 => numbers.past_bigint.is_none().then_some(DataType::Int64).ok_or(GrowthError::OtherKind),
        _ => {
            let range = integer_range(old);
            let fits = numbers.is_within(*range.start() as f64, *range.end() as f64);
            if fits { Ok(old.clone()) } else { common_type(old, &DataType::Int64).ok_or(GrowthError::OtherKind) }
        }
    }
}
