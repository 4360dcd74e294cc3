//! Calendar arithmetic on microseconds since 1970, in UTC.

use arrow::datatypes::IntervalMonthDayNano as Interval;
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime};

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// The moment `infinity`. Its negative is `-infinity`.
pub(crate) const INFINITY: i64 = i64::MAX;

/// `None` for the two infinities.
pub(crate) fn finite(micros: i64) -> Option<i64> {
    Some(micros).filter(|micros| (1 - INFINITY..INFINITY).contains(micros))
}

/// `moment`, if it is infinite or within the calendar's range of about 262,000 years each way.
pub(crate) fn in_range(moment: i64) -> Option<i64> {
    const SURELY_IN_RANGE: u64 = 260_000 * 365 * DAY as u64;
    (moment.unsigned_abs() < SURELY_IN_RANGE || finite(moment).is_none() || civil(moment).is_some()).then_some(moment)
}

/// `count / unit`, with a half rounded away from zero.
pub(crate) fn nearest(count: i64, unit: i64) -> i64 {
    count / unit + count % unit * 2 / unit
}

/// A count of nanoseconds as whole microseconds, and the nanoseconds after the last of those.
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

/// Moves a timestamp by `shift`, which works in microseconds. One that `has_nanos` keeps them.
pub(crate) fn shifted(moment: i64, has_nanos: bool, shift: impl FnOnce(i64) -> Option<i64>) -> Option<i64> {
    if !has_nanos {
        return in_range(shift(moment)?);
    }
    let (micros, spare_nanos) = split_nanos(moment);
    to_nanos(shift(micros)?, spare_nanos)
}

/// `None` beyond the calendar's range, where the infinities lie.
pub(crate) fn civil(micros: i64) -> Option<NaiveDateTime> {
    Some(DateTime::from_timestamp_micros(micros)?.naive_utc())
}

pub(crate) fn micros(moment: NaiveDateTime) -> i64 {
    moment.and_utc().timestamp_micros()
}

pub(crate) fn midnight(date: NaiveDate) -> i64 {
    micros(date.and_time(NaiveTime::MIN))
}

/// The day that holds a moment. Every `i64` of microseconds has one.
pub(crate) fn day_of(micros: i64) -> i32 {
    finite(micros).map_or(micros.signum() as i32 * i32::MAX, |micros| micros.div_euclid(DAY) as i32)
}

/// The first moment of a day.
pub(crate) fn day_start(day: i64) -> i64 {
    day.saturating_mul(DAY).max(-INFINITY)
}

/// Months since the start of year 0.
pub(crate) fn month_number(micros: i64) -> Option<i64> {
    let date = civil(micros)?;
    Some(i64::from(date.year()) * 12 + i64::from(date.month0()))
}

/// The inverse of [`month_number`].
pub(crate) fn month_start(month: i64) -> Option<i64> {
    let year = month.div_euclid(12).try_into().ok()?;
    Some(midnight(NaiveDate::from_ymd_opt(year, month.rem_euclid(12) as u32 + 1, 1)?))
}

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

/// Adds months, stopping at the end of a shorter month, then days, then time.
pub(crate) fn add(mut moment: i64, interval: Interval) -> Option<i64> {
    if finite(moment).is_none() {
        return Some(moment);
    }
    let (months, days, time) = fields(interval);
    if months != 0 {
        let start = civil(moment)?;
        let step = Months::new(interval.months.unsigned_abs());
        moment = micros(if months > 0 { start.checked_add_months(step)? } else { start.checked_sub_months(step)? });
    }
    moment.checked_add(days.checked_mul(DAY)?)?.checked_add(time)
}

/// Scales an interval. A part of a month becomes days, and a part of a day becomes time.
///
/// The fused products round as DuckDB's do; plain ones are a microsecond off about once in a hundred.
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

/// A length of time that can be named in an interval, or counted and truncated to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Months(i64),
    Days(i64),
    Micros(i64),
}

impl Unit {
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

    pub fn times(self, count: i64) -> Option<Interval> {
        match self {
            Self::Months(months) => interval(months.checked_mul(count)?, 0, 0),
            Self::Days(days) => interval(0, days.checked_mul(count)?, 0),
            Self::Micros(micros) => interval(0, 0, micros.checked_mul(count)?),
        }
    }
}
