//! What a type must hold to keep a column's numbers or dates.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use chrono::{Datelike, NaiveTime, Timelike};

use super::{
    block::Syntax,
    moment::Moment,
    number::Number,
    tally::{Example, keep_first},
};
use crate::input::types::{timestamp, timestamp_ns};

/// Some numbers, as one decimal mark reads them.
#[derive(Debug, Default, Clone)]
pub struct NumberRange {
    /// The least and the greatest of the finite numbers.
    pub bounds: Option<(f64, f64)>,
    pub whole_digits: usize,
    /// The most digits after the decimal mark, as they were written.
    pub scale: usize,
    /// The same, without zeros at the end.
    pub exact_scale: usize,
    /// Whether some number is not written as an integer. `12.0` is not.
    has_point: bool,
    /// Whether some value is not a whole number. `12.0` is one.
    pub has_fraction: bool,
    has_bare_exponent: bool,
    /// The first number with an exponent, or that is not finite.
    pub scientific: Option<Example>,
    /// The first identifier, such as `007`.
    pub code: Option<Example>,
    /// The first number that is too large for a BIGINT.
    pub past_bigint: Option<Example>,
    /// The first number of which a double would lose a digit.
    pub past_double: Option<Example>,
}

impl NumberRange {
    /// Widens the range to hold `number`. `example` describes it, and is called only if it is needed.
    pub fn include(&mut self, number: Number<'_>, syntax: Syntax, example: &impl Fn() -> Example) {
        let value = number.to_f64().unwrap_or(f64::NAN);
        self.widen(value.is_finite().then_some((value, value)));
        self.has_point |= !number.integer;
        self.has_bare_exponent |= number.bare_exponent && syntax != Syntax::Literal;
        if number.code {
            self.code.get_or_insert_with(example);
        }
        if number.scientific {
            self.scientific.get_or_insert_with(example);
            self.has_fraction |= number.scaled(0).is_none_or(|value| i64::try_from(value).is_err());
            return;
        }
        let (whole_digits, scale) = number.digits();
        self.whole_digits = self.whole_digits.max(whole_digits);
        self.scale = self.scale.max(scale);
        self.exact_scale = self.exact_scale.max(number.exact_scale());
        self.has_fraction |= self.exact_scale > 0;
        if whole_digits > 18 && number.scaled(0).is_none_or(|value| i64::try_from(value).is_err()) {
            self.past_bigint.get_or_insert_with(example);
        }
        if self.past_double.is_none() && !number.survives_as_double() {
            self.past_double = Some(example());
        }
    }

    /// Adds the range of later rows.
    pub fn merge(&mut self, later: &Self) {
        self.widen(later.bounds);
        self.whole_digits = self.whole_digits.max(later.whole_digits);
        self.scale = self.scale.max(later.scale);
        self.exact_scale = self.exact_scale.max(later.exact_scale);
        self.has_point |= later.has_point;
        self.has_fraction |= later.has_fraction;
        self.has_bare_exponent |= later.has_bare_exponent;
        keep_first(&mut self.scientific, &later.scientific);
        keep_first(&mut self.code, &later.code);
        keep_first(&mut self.past_bigint, &later.past_bigint);
        keep_first(&mut self.past_double, &later.past_double);
    }

    /// Extends the bounds to cover `bounds`.
    fn widen(&mut self, bounds: Option<(f64, f64)>) {
        let both = self.bounds.zip(bounds).map(|(own, other)| (own.0.min(other.0), own.1.max(other.1)));
        self.bounds = both.or(self.bounds).or(bounds);
    }

    /// Whether there are finite numbers, and all are from `least` to `greatest`.
    pub fn is_within(&self, least: f64, greatest: f64) -> bool {
        self.bounds.is_some_and(|(min, max)| least <= min && max <= greatest)
    }

    /// Whether some number is so large that a double does not hold every integer of that size.
    pub fn is_wide(&self) -> bool {
        const LAST_EXACT: f64 = ((1_u64 << 53) - 1) as f64;
        self.bounds.is_some() && !self.is_within(-LAST_EXACT, LAST_EXACT)
    }

    /// The type that a new column of these numbers gets, if one keeps them all.
    pub fn data_type(&self) -> Option<DataType> {
        // `Nan` and `Infinity` are names too, so alone they stay text.
        if self.code.is_some() || self.has_bare_exponent || self.bounds.is_none() {
            None
        } else if !self.has_point {
            self.past_bigint.is_none().then_some(DataType::Int64)
        } else if self.past_double.is_none() {
            Some(DataType::Float64)
        } else {
            self.widest_decimal(self.scale)
        }
    }

    /// `DECIMAL(38, scale)`, if that has room for the numbers.
    pub fn widest_decimal(&self, scale: usize) -> Option<DataType> {
        let fits = self.scientific.is_none() && self.whole_digits + scale <= DECIMAL128_MAX_PRECISION.into();
        fits.then_some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale as i8))
    }
}

/// Some dates and times, as one order of day, month and year reads them.
#[derive(Debug, Default, Clone)]
pub struct DateRange {
    has_time: bool,
    /// Whether some time is other than midnight.
    pub is_past_midnight: bool,
    pub has_offset: bool,
    /// The first value with no offset.
    pub without_offset: Option<Example>,
    /// The first value whose offset is not that of UTC.
    pub shifted: Option<Example>,
    /// The first time that is finer than a microsecond.
    pub too_fine: Option<Example>,
    /// The first two-digit year that is as likely to be a year of birth as a year to come.
    pub unclear_year: Option<Example>,
}

impl DateRange {
    /// Widens the range to hold `moment`.
    pub fn include(&mut self, moment: Moment, example: &impl Fn() -> Example) {
        self.has_time |= moment.has_time;
        self.is_past_midnight |= moment.at.time() != NaiveTime::MIN;
        self.has_offset |= moment.offset.is_some();
        match moment.offset {
            None => _ = self.without_offset.get_or_insert_with(example),
            Some(offset) if !offset.is_zero() => _ = self.shifted.get_or_insert_with(example),
            Some(_) => {}
        }
        if is_too_fine(moment.at) {
            self.too_fine.get_or_insert_with(example);
        }
        if moment.short_year && moment.at.year() >= 2040 {
            self.unclear_year.get_or_insert_with(example);
        }
    }

    /// Adds the range of later rows.
    pub fn merge(&mut self, later: &Self) {
        self.has_time |= later.has_time;
        self.is_past_midnight |= later.is_past_midnight;
        self.has_offset |= later.has_offset;
        keep_first(&mut self.without_offset, &later.without_offset);
        keep_first(&mut self.shifted, &later.shifted);
        keep_first(&mut self.too_fine, &later.too_fine);
        keep_first(&mut self.unclear_year, &later.unclear_year);
    }

    /// The type that a new column of these dates gets.
    pub fn data_type(&self) -> DataType {
        match (self.has_time, &self.too_fine) {
            (false, _) => DataType::Date32,
            (true, None) => timestamp(self.has_offset),
            (true, Some(_)) => timestamp_ns(self.has_offset),
        }
    }
}

/// Whether `time` is finer than a microsecond.
pub fn is_too_fine(time: impl Timelike) -> bool {
    !time.nanosecond().is_multiple_of(1000)
}
