//! Functions that make, convert and bucket dates and times.

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate};
use datafusion::{functions::datetime::expr_fn::now, logical_expr::cast};

use super::{Function, call, strftime};
use crate::{
    Error, Result,
    kernel::{BuiltInData, Call, Value, rows::Row},
    types::{
        BIGINT, DATE, DOUBLE, INTERVAL, TEXT, TIME, TIMESTAMP, TIMESTAMP_NS,
        calendar::{self, DAY, HOUR, MINUTE, Unit, civil, day_of, month_number, month_start, nearest},
        has_nanos, is_whole, is_zoned, timestamp, timestamptz,
        zone::Zone,
    },
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("now current_timestamp get_current_timestamp transaction_timestamp", |c| current(&c, &timestamptz())),
    ("current_date today", |c| current(&c, &DATE)),
    ("localtimestamp current_localtimestamp", |c| current(&c, &TIMESTAMP)),
    ("localtime current_localtime", |c| current(&c, &TIME)),
    ("date", |c| c.exactly().and_then(|[value]| value.cast(&DATE))),
    ("dayname", |c| name(c, "%A")),
    ("monthname", |c| name(c, "%B")),
    ("last_day", |c| moments(c, 1)?.map_or_null(DATE, |r| Some(day_of(month_start(month_number(r.int(0))? + 1)?) - 1))),
    ("days_in_month", |c| call("day", [call("last_day", c.args)?])),
    ("make_date", |c| c.of(&[BIGINT, BIGINT, BIGINT])?.checked(DATE, |r| date(r).map(day_of))),
    ("make_time", |c| c.of(&[BIGINT, BIGINT, DOUBLE])?.checked(TIME, |r| clock(r, 0))),
    ("make_timestamp", |c| match c.args.len() {
        1 => c.of(&[BIGINT])?.checked(TIMESTAMP, |r| calendar::in_range(r.int(0))),
        _ => c
            .of(&[BIGINT, BIGINT, BIGINT, BIGINT, BIGINT, DOUBLE])?
            .checked(TIMESTAMP, |r| Some(date(r)? + clock(r, 3)?)),
    }),
    ("make_timestamp_ns", |c| c.of(&[BIGINT])?.map(TIMESTAMP_NS, |r| r.int(0))),
    ("make_timestamptz", |c| call("make_timestamp", c.args)?.cast(&timestamptz())),
    ("to_timestamp", |c| c.of(&[DOUBLE])?.checked(timestamptz(), |r| calendar::in_range(whole(r.float(0) * 1e6)?))),
    ("epoch_ms make_timestamp_ms", |c| match c.ty(0) {
        ty if is_whole(ty) => c.of(&[BIGINT])?.checked(TIMESTAMP, |r| calendar::in_range(r.int(0).checked_mul(1000)?)),
        &INTERVAL => c.of(&[INTERVAL])?.checked(BIGINT, |r| {
            let (months, days, micros) = calendar::fields(r.interval(0));
            (30 * months + days).checked_mul(DAY / 1000)?.checked_add(micros / 1000)
        }),
        _ => moments(c, 1)?.map_or_null(BIGINT, |r| Some(nearest(r.moment(0)?, 1000))),
    }),
    ("epoch_us", |c| match *c.ty(0) {
        INTERVAL => c.of(&[INTERVAL])?.checked(BIGINT, |r| calendar::length(r.interval(0))),
        _ => moments(without_nanos(c)?, 1)?.map_or_null(BIGINT, |r| r.moment(0)),
    }),
    ("epoch_ns", |c| in_nanos(c, "epoch_us")),
    ("nanosecond", |c| in_nanos(c, "microsecond")),
    ("to_millennia", |c| to_interval(c, Unit::Months(12_000))),
    ("to_centuries", |c| to_interval(c, Unit::Months(1200))),
    ("to_decades", |c| to_interval(c, Unit::Months(120))),
    ("to_years", |c| to_interval(c, Unit::Months(12))),
    ("to_quarters", |c| to_interval(c, Unit::Months(3))),
    ("to_months", |c| to_interval(c, Unit::Months(1))),
    ("to_weeks", |c| to_interval(c, Unit::Days(7))),
    ("to_days", |c| to_interval(c, Unit::Days(1))),
    ("to_hours", |c| to_interval(c, Unit::Micros(HOUR))),
    ("to_minutes", |c| to_interval(c, Unit::Micros(MINUTE))),
    ("to_seconds", |c| to_interval(c, Unit::Micros(calendar::SECOND))),
    ("to_milliseconds", |c| to_interval(c, Unit::Micros(1000))),
    ("to_microseconds", |c| to_interval(c, Unit::Micros(1))),
    ("age", |mut c| {
        if c.args.len() == 1 {
            c.args.insert(0, call("current_date", [])?);
        }
        moments(c, 2)?.map_or_null(INTERVAL, |r| age(r.int(0), r.int(1)))
    }),
    ("time_bucket", time_bucket),
    ("timezone", at_time_zone),
    ("strftime", strftime::strftime),
    ("strptime", |c| strftime::strptime(c, false)),
    ("try_strptime", |c| strftime::strptime(c, true)),
];

/// The timestamp type to which a call's dates and timestamps are cast. It has a time zone if any argument has one. That
/// zone is always UTC, so the cast changes no timestamp's value.
pub(super) fn moment_type(args: &[Value]) -> DataType {
    let zoned = args.iter().any(|arg| is_zoned(&arg.ty));
    timestamp(false, zoned)
}

/// Checks that the call has `count` dates or timestamps, and casts them to their [`moment_type`].
pub(super) fn moments(call: Call, count: usize) -> Result<Call> {
    let types = vec![moment_type(&call.args); count];
    call.of(&types)
}

/// As [`moment_type`], but in nanoseconds if an argument has them.
pub(super) fn exact_moment_type(args: &[Value]) -> DataType {
    timestamp(args.iter().any(|arg| has_nanos(&arg.ty)), is_zoned(&moment_type(args)))
}

/// `call` with its nanosecond timestamps truncated to microseconds. A cast would round them instead.
pub(super) fn without_nanos(mut call: Call) -> Result<Call> {
    for arg in call.args.iter_mut().filter(|arg| has_nanos(&arg.ty)) {
        let ty = timestamp(false, is_zoned(&arg.ty));
        *arg = Call::new("without_nanos", [arg.clone()]).map(ty, |r| calendar::split_nanos(r.int(0)).0)?;
    }
    Ok(call)
}

/// Binds the nanosecond version of the function named `in_micros`: its result times 1,000, plus the remaining
/// nanoseconds.
fn in_nanos(c: Call, in_micros: &str) -> Result<Value> {
    let [value] = c.exactly()?;
    let spare = Call::new("spare_nanos", [value.clone()]);
    let spare = match &value.ty {
        &INTERVAL => spare.map(BIGINT, |r| r.interval(0).nanoseconds % 1000)?,
        ty if has_nanos(ty) => spare.map(BIGINT, |r| calendar::split_nanos(r.int(0)).1)?,
        _ => Value::constant(0_i64),
    };
    Call::new(c.name, [call(in_micros, [value])?, spare]).checked(BIGINT, |r| calendar::to_nanos(r.int(0), r.int(1)))
}

/// A TIMESTAMP, rounded to a multiple of `unit` microseconds.
pub fn rounded(moment: Value, unit: i64) -> Result<Value> {
    Call::new("round_timestamp", [moment, Value::constant(unit)])
        .map(TIMESTAMP, move |r| r.moment(0).map_or(r.int(0), |moment| nearest(moment, unit).saturating_mul(unit)))
}

/// `dayname` or `monthname`. `format` is chrono's specifier for that name.
fn name(call: Call, format: &'static str) -> Result<Value> {
    moments(call, 1)?.map_or_null(TEXT, move |r| Some(civil(r.int(0))?.format(format).to_string()))
}

/// The time at which the query started, cast to `ty`.
fn current(call: &Call, ty: &DataType) -> Result<Value> {
    call.exactly::<0>()?;
    Value::new(cast(now(), timestamptz()), timestamptz()).cast(ty)
}

/// The integer nearest to `x`, if it fits.
fn whole(x: f64) -> Option<i64> {
    (x.abs() < i64::MAX as f64).then(|| x.round_ties_even() as i64)
}

/// The midnight of the date whose year, month and day are the row's first three operands, if there is such a date.
fn date(row: &Row) -> Option<i64> {
    let year = row.int(0).try_into().ok()?;
    let month = row.int(1).try_into().ok()?;
    let day = row.int(2).try_into().ok()?;
    NaiveDate::from_ymd_opt(year, month, day).map(calendar::midnight)
}

/// The microseconds since midnight for the hour, minute and second that start at the operand `first`, if they are
/// valid.
fn clock(row: &Row, first: usize) -> Option<i64> {
    let hour = row.int(first);
    let minute = row.int(first + 1);
    let second = row.float(first + 2);
    let valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    valid.then(|| hour * HOUR + minute * MINUTE + (second * 1e6).round() as i64)
}

/// `to_days` and its relatives: an interval of a number of units. Only seconds and milliseconds may have a fraction.
fn to_interval(call: Call, unit: Unit) -> Result<Value> {
    match unit {
        Unit::Micros(length @ (1000 | calendar::SECOND)) => {
            call.of(&[DOUBLE])?.checked(INTERVAL, move |r| calendar::interval(0, 0, whole(r.float(0) * length as f64)?))
        }
        _ => call.of(&[BIGINT])?.checked(INTERVAL, move |r| unit.times(r.int(0))),
    }
}

/// The interval between two moments in months, days and time. When days must be borrowed, the month of the earlier
/// moment gives their number.
fn age(later: i64, earlier: i64) -> Option<arrow::datatypes::IntervalMonthDayNano> {
    if later < earlier {
        return age(earlier, later)?.checked_neg();
    }
    let (start, end) = (civil(earlier)?, civil(later)?);
    let time = later.rem_euclid(DAY) - earlier.rem_euclid(DAY);
    let days = i64::from(end.day()) - i64::from(start.day()) - i64::from(time < 0);
    let months = month_number(later)? - month_number(earlier)? - i64::from(days < 0);
    let borrowed = if days < 0 { start.num_days_in_month().into() } else { 0 };
    calendar::interval(months, days + borrowed, time.rem_euclid(DAY))
}

/// `time_bucket(width, moment)`: the start of the bucket that contains a moment. An optional third argument moves the
/// buckets: either an origin, or an interval to shift them by.
fn time_bucket(call: Call) -> Result<Value> {
    /// Monday 3 January 2000. Buckets of days and time are counted from it, and buckets of months from its month.
    const ORIGIN: i64 = 10_959 * DAY;
    let ty = moment_type(&call.args);
    let shifted = *call.ty(2) == INTERVAL;
    let of_dates = call.args.iter().skip(1).all(|arg| arg.ty == DATE || arg.ty == INTERVAL);
    let origin = Value::constant(datafusion::common::ScalarValue::TimestampMicrosecond(Some(ORIGIN), None));
    let call = call.or_default(2, origin).of(&[INTERVAL, ty.clone(), if shifted { INTERVAL } else { ty.clone() }])?;
    let bucket = |width, moment: i64, origin: i64| match calendar::fields(width) {
        _ if calendar::finite(moment).is_none() => Some(moment),
        (0, days, micros) => {
            let width = Some(days.checked_mul(DAY)?.checked_add(micros)?).filter(|width| *width > 0)?;
            moment.checked_sub(moment.checked_sub(origin)?.rem_euclid(width))
        }
        (months @ 1.., 0, 0) => {
            let month = month_number(moment)?;
            month_start(month - (month - month_number(origin)?).rem_euclid(months))
        }
        _ => None,
    };
    let start = call.try_map(ty, move |r| {
        let start = match shifted.then(|| r.interval(2)) {
            Some(shift) => (shift.checked_neg().and_then(|back| calendar::add(r.int(1), back)))
                .and_then(|moment| calendar::add(bucket(r.interval(0), moment, ORIGIN)?, shift)),
            None => bucket(r.interval(0), r.int(1), r.int(2)),
        };
        start.ok_or_else(|| "`time_bucket` takes a positive width, either of months or of days and time".to_owned())
    })?;
    if of_dates { start.cast(&DATE) } else { Ok(start) }
}

/// `AT TIME ZONE`. A TIMESTAMPTZ gives the local time in that zone, and a TIMESTAMP is read as a local time there.
fn at_time_zone(call: Call) -> Result<Value> {
    let ty = exact_moment_type(&call.args);
    let has_nanos = has_nanos(&ty);
    let to_local = is_zoned(&ty);
    let call = call.reading(BuiltInData::ZoneRules).of(&[TEXT, ty])?;
    let find = |name: &str| {
        Zone::named(name)
            .ok_or_else(|| format!("'{name}' is not a time zone; use a name such as 'UTC' or 'Europe/Paris'"))
    };
    let constant = call.args[0].as_text().map(find).transpose().map_err(Error::Invalid)?;
    call.try_map(timestamp(has_nanos, !to_local), move |r| {
        let zone = constant.clone().map_or_else(|| find(r.text(0)), Ok)?;
        let Some(moment) = r.moment(1) else { return Ok(r.int(1)) };
        let shift = |moment| if to_local { zone.local(moment) } else { zone.instant(moment) };
        calendar::shifted(moment, has_nanos, shift)
            .ok_or_else(|| "the result of AT TIME ZONE is out of range".to_owned())
    })
}
