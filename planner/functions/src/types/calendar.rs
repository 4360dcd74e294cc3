//! Calendar arithmetic. A moment is a count of microseconds since 1970 in UTC, unless a function says otherwise.
//!
//! A function that returns an `Option` gives `None` when its result is out of range.

use arrow::datatypes::IntervalMonthDayNano as Interval;
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime};

/// A second in microseconds, as are the three lengths below.
pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// The value that stands for SQL's timestamp `infinity`. Its negative stands for `-infinity`.
pub(crate) const INFINITY: i64 = i64::MAX;

/// `micros`, unless it is `infinity` or `-infinity`.
pub(crate) fn finite(micros: i64) -> Option<i64> {
    Some(micros).filter(|micros| (1 - INFINITY..INFINITY).contains(micros))
}

/// `moment`, if it is infinite or within about 262,000 years of the year 0, which is the range of chrono's calendar.
pub(crate) fn in_range(moment: i64) -> Option<i64> {
    const SURELY_IN_RANGE: u64 = 260_000 * 365 * DAY as u64;
    (moment.unsigned_abs() < SURELY_IN_RANGE || finite(moment).is_none() || to_datetime(moment).is_some())
        .then_some(moment)
}

/// `count / unit`, with a half rounded away from zero.
pub(crate) fn divide_rounded(count: i64, unit: i64) -> i64 {
    count / unit + count % unit * 2 / unit
}

/// Splits a count of nanoseconds into whole microseconds, rounded down, and the remaining nanoseconds.
pub(crate) fn split_nanos(nanos: i64) -> (i64, i64) {
    finite(nanos).map_or((nanos, 0), |nanos| (nanos.div_euclid(1000), nanos.rem_euclid(1000)))
}

/// The inverse of [`split_nanos`]. `None` outside the years 1677 to 2262.
pub(crate) fn to_nanos(micros: i64, spare_nanos: i64) -> Option<i64> {
    match finite(micros) {
        Some(micros) => finite((i128::from(micros) * 1000 + i128::from(spare_nanos)).try_into().ok()?),
        None => Some(micros),
    }
}

/// Applies `shift`, which works in microseconds, to a timestamp. If the timestamp `has_nanos`, the nanoseconds below a
/// microsecond are kept as they are.
pub(crate) fn shifted(moment: i64, has_nanos: bool, shift: impl FnOnce(i64) -> Option<i64>) -> Option<i64> {
    if !has_nanos {
        return in_range(shift(moment)?);
    }
    let (micros, spare_nanos) = split_nanos(moment);
    to_nanos(shift(micros)?, spare_nanos)
}

/// The calendar date and time of a moment. `None` if the moment is infinite or out of range.
pub(crate) fn to_datetime(micros: i64) -> Option<NaiveDateTime> {
    Some(DateTime::from_timestamp_micros(micros)?.naive_utc())
}

/// The moment of a calendar date and time.
pub(crate) fn micros(moment: NaiveDateTime) -> i64 {
    moment.and_utc().timestamp_micros()
}

/// The first moment of `date`.
pub(crate) fn midnight(date: NaiveDate) -> i64 {
    micros(date.and_time(NaiveTime::MIN))
}

/// The day that contains a moment, counted from 1970. An infinite moment gives an infinite date.
pub(crate) fn day_of(micros: i64) -> i32 {
    finite(micros).map_or(micros.signum() as i32 * i32::MAX, |micros| micros.div_euclid(DAY) as i32)
}

/// The first moment of a day that is counted from 1970. An infinite date gives an infinite moment.
pub(crate) fn day_start(day: i64) -> i64 {
    day.saturating_mul(DAY).max(-INFINITY)
}

/// The month that contains a moment, counted from January of the year 0.
pub(crate) fn month_number(micros: i64) -> Option<i64> {
    let date = to_datetime(micros)?;
    Some(i64::from(date.year()) * 12 + i64::from(date.month0()))
}

/// The first moment of the month with this [`month_number`].
pub(crate) fn month_start(month: i64) -> Option<i64> {
    let year = month.div_euclid(12).try_into().ok()?;
    Some(midnight(NaiveDate::from_ymd_opt(year, month.rem_euclid(12) as u32 + 1, 1)?))
}

/// The interval with these fields, if they all fit.
pub(crate) fn interval(months: i64, days: i64, micros: i64) -> Option<Interval> {
    Some(Interval::new(months.try_into().ok()?, days.try_into().ok()?, micros.checked_mul(1000)?))
}

/// An interval's months, days and microseconds.
pub(crate) fn fields(interval: Interval) -> (i64, i64, i64) {
    (interval.months.into(), interval.days.into(), interval.nanoseconds / 1000)
}

/// An interval's length in microseconds, with 30 days to a month.
pub(crate) fn length(interval: Interval) -> Option<i64> {
    let (months, days, micros) = fields(interval);
    (30 * months + days).checked_mul(DAY)?.checked_add(micros)
}

/// Adds an interval to a moment: first its months, then its days, then its time. If the new month is too short for the
/// day, its last day is used.
pub(crate) fn add(mut moment: i64, interval: Interval) -> Option<i64> {
    if finite(moment).is_none() {
        return Some(moment);
    }
    let (months, days, time) = fields(interval);
    if months != 0 {
        let start = to_datetime(moment)?;
        let step = Months::new(interval.months.unsigned_abs());
        moment = micros(if months > 0 { start.checked_add_months(step)? } else { start.checked_sub_months(step)? });
    }
    moment.checked_add(days.checked_mul(DAY)?)?.checked_add(time)
}

/// Multiplies an interval by `factor`. A fraction of a month becomes days, and a fraction of a day becomes time.
///
/// It uses `mul_add` to round as DuckDB does. With a separate multiplication, about one result in a hundred would
/// differ by a microsecond.
pub(crate) fn scale(length: Interval, factor: f64) -> Option<Interval> {
    let six_places = |x: f64| (x * 1e6).round_ties_even() / 1e6;
    let split = |count: i64| {
        let whole = (count as f64 * factor).trunc();
        (whole, (count as f64).mul_add(factor, -whole))
    };
    let (months, days, time) = fields(length);
    let ((months, month_part), (days, day_part)) = (split(months), split(days));
    let spare_days = six_places(month_part * 30.0);
    let spare_seconds = six_places((day_part + spare_days.fract()) * 86_400.0);
    let days = days + spare_days.trunc() + (spare_seconds / 86_400.0).trunc();
    let time = (time as f64).mul_add(factor, spare_seconds % 86_400.0 * 1e6).round_ties_even();
    (months + days + time).is_finite().then(|| interval(months as i64, days as i64, time as i64))?
}

/// A unit of time such as a year or an hour, as a number of months, of days or of microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Months(i64),
    Days(i64),
    Micros(i64),
}

impl Unit {
    /// The unit with this name or abbreviation, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "millennium" | "millennia" | "millenniums" | "mil" | "mils" => Self::Months(12_000),
            "century" | "centuries" | "cent" | "c" => Self::Months(1200),
            "decade" | "decades" | "dec" | "decs" => Self::Months(120),
            "year" | "years" | "y" | "yr" | "yrs" => Self::Months(12),
            "quarter" | "quarters" => Self::Months(3),
            "month" | "months" | "mon" | "mons" => Self::Months(1),
            "week" | "weeks" | "w" | "weekofyear" => Self::Days(7),
            "day" | "days" | "d" | "dayofmonth" => Self::Days(1),
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Micros(HOUR),
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Micros(MINUTE),
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Micros(SECOND),
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => Self::Micros(1000),
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" => Self::Micros(1),
            _ => return None,
        })
    }

    /// An interval of `count` units.
    pub fn times(self, count: i64) -> Option<Interval> {
        match self {
            Self::Months(months) => interval(months.checked_mul(count)?, 0, 0),
            Self::Days(days) => interval(0, days.checked_mul(count)?, 0),
            Self::Micros(micros) => interval(0, 0, micros.checked_mul(count)?),
        }
    }
}
