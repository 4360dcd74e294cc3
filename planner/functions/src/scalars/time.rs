//! Functions that make, convert and bucket dates and times.

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate};
use datafusion::{functions::datetime::expr_fn::now, logical_expr::cast};

use super::{Function, strftime};
use crate::{
    Error, Result,
    kernel::{BuiltInData, Call, Value, rows::Row},
    scalars,
    types::{
        BIGINT, DATE, DOUBLE, INTERVAL, TEXT, TIME, TIMESTAMP, TIMESTAMP_NS,
        calendar::{self, DAY, HOUR, MINUTE, Unit, day_of, divide_rounded, month_number, month_start, to_datetime},
        has_nanos, is_whole, is_zoned, timestamp, timestamptz,
        zone::Zone,
    },
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("now current_timestamp get_current_timestamp transaction_timestamp", |call| current_time(&call, &timestamptz())),
    ("current_date today", |call| current_time(&call, &DATE)),
    ("localtimestamp current_localtimestamp", |call| current_time(&call, &TIMESTAMP)),
    ("localtime current_localtime", |call| current_time(&call, &TIME)),
    ("date", |call| call.exactly().and_then(|[value]| value.cast(&DATE))),
    ("dayname", |call| day_or_month_name(call, "%A")),
    ("monthname", |call| day_or_month_name(call, "%B")),
    ("last_day", |call| {
        require_timestamps(call, 1)?
            .map_or_null(DATE, |row| Some(day_of(month_start(month_number(row.int(0))? + 1)?) - 1))
    }),
    ("days_in_month", |call| scalars::call("day", [scalars::call("last_day", call.args)?])),
    ("make_date", |call| match call.args.len() {
        1 => call.of(&[BIGINT])?.checked(DATE, |row| calendar::in_range(row.int(0).checked_mul(DAY)?).map(day_of)),
        _ => call.of(&[BIGINT, BIGINT, BIGINT])?.checked(DATE, |row| date_from_parts(row).map(day_of)),
    }),
    ("make_time", |call| call.of(&[BIGINT, BIGINT, DOUBLE])?.checked(TIME, |row| time_from_parts(row, 0))),
    ("make_timestamp", |call| match call.args.len() {
        1 => call.of(&[BIGINT])?.checked(TIMESTAMP, |row| calendar::in_range(row.int(0))),
        _ => call
            .of(&[BIGINT, BIGINT, BIGINT, BIGINT, BIGINT, DOUBLE])?
            .checked(TIMESTAMP, |row| Some(date_from_parts(row)? + time_from_parts(row, 3)?)),
    }),
    ("make_timestamp_ns", |call| call.of(&[BIGINT])?.map(TIMESTAMP_NS, |row| row.int(0))),
    ("make_timestamptz", |mut call| {
        let zone = (call.args.len() == 7).then(|| call.args.remove(6));
        let local = scalars::call("make_timestamp", call.args)?;
        match zone {
            Some(zone) => scalars::call("timezone", [zone, local]),
            None => local.cast(&timestamptz()),
        }
    }),
    ("to_timestamp", |call| {
        call.of(&[DOUBLE])?.checked(timestamptz(), |row| calendar::in_range(nearest_integer(row.float(0) * 1e6)?))
    }),
    ("epoch_ms make_timestamp_ms", |call| match call.ty(0) {
        ty if is_whole(ty) => {
            call.of(&[BIGINT])?.checked(TIMESTAMP, |row| calendar::in_range(row.int(0).checked_mul(1000)?))
        }
        &INTERVAL => call.of(&[INTERVAL])?.checked(BIGINT, |row| {
            let (months, days, micros) = calendar::fields(row.interval(0));
            (30 * months + days).checked_mul(DAY / 1000)?.checked_add(micros / 1000)
        }),
        _ => require_timestamps(call, 1)?.map_or_null(BIGINT, |row| Some(divide_rounded(row.moment(0)?, 1000))),
    }),
    ("epoch_us", |call| match *call.ty(0) {
        INTERVAL => call.of(&[INTERVAL])?.checked(BIGINT, |row| calendar::length(row.interval(0))),
        _ => require_timestamps(without_nanos(call)?, 1)?.map_or_null(BIGINT, |row| row.moment(0)),
    }),
    ("epoch_ns", |call| in_nanos(call, "epoch_us")),
    ("nanosecond", |call| in_nanos(call, "microsecond")),
    ("to_millennia", |call| to_interval(call, Unit::Months(12_000))),
    ("to_centuries", |call| to_interval(call, Unit::Months(1200))),
    ("to_decades", |call| to_interval(call, Unit::Months(120))),
    ("to_years", |call| to_interval(call, Unit::Months(12))),
    ("to_quarters", |call| to_interval(call, Unit::Months(3))),
    ("to_months", |call| to_interval(call, Unit::Months(1))),
    ("to_weeks", |call| to_interval(call, Unit::Days(7))),
    ("to_days", |call| to_interval(call, Unit::Days(1))),
    ("to_hours", |call| to_interval(call, Unit::Micros(HOUR))),
    ("to_minutes", |call| to_interval(call, Unit::Micros(MINUTE))),
    ("to_seconds", |call| to_interval(call, Unit::Micros(calendar::SECOND))),
    ("to_milliseconds", |call| to_interval(call, Unit::Micros(1000))),
    ("to_microseconds", |call| to_interval(call, Unit::Micros(1))),
    ("age", |mut call| {
        if call.args.len() == 1 {
            call.args.insert(0, scalars::call("current_date", [])?);
        }
        require_timestamps(call, 2)?.map_or_null(INTERVAL, |row| age(row.int(0), row.int(1)))
    }),
    ("normalized_interval", |call| {
        call.of(&[INTERVAL])?.checked(INTERVAL, |row| {
            let (months, days, micros) = calendar::fields(row.interval(0));
            let days = days + micros.div_euclid(DAY);
            calendar::interval(months + days.div_euclid(30), days.rem_euclid(30), micros.rem_euclid(DAY))
        })
    }),
    ("time_bucket", super::bucket::time_bucket),
    ("timezone", at_time_zone),
    ("strftime", strftime::strftime),
    ("strptime", |call| strftime::strptime(call, false)),
    ("try_strptime", |call| strftime::strptime(call, true)),
];

/// The timestamp type to which a call's dates and timestamps are cast. It has a time zone if any argument has one. That
/// zone is always UTC, so the cast changes no timestamp's value.
pub(super) fn timestamp_type(args: &[Value]) -> DataType {
    let zoned = args.iter().any(|arg| is_zoned(&arg.ty));
    timestamp(false, zoned)
}

/// Checks that the call has `count` dates or timestamps, and casts them to their [`timestamp_type`].
pub(super) fn require_timestamps(call: Call, count: usize) -> Result<Call> {
    let types = vec![timestamp_type(&call.args); count];
    call.of(&types)
}

/// As [`timestamp_type`], but in nanoseconds if an argument has them.
pub(super) fn exact_timestamp_type(args: &[Value]) -> DataType {
    timestamp(args.iter().any(|arg| has_nanos(&arg.ty)), is_zoned(&timestamp_type(args)))
}

/// `call` with its nanosecond timestamps truncated to microseconds. A cast would round them instead.
pub(super) fn without_nanos(mut call: Call) -> Result<Call> {
    for arg in call.args.iter_mut().filter(|arg| has_nanos(&arg.ty)) {
        let ty = timestamp(false, is_zoned(&arg.ty));
        *arg = Call::new("without_nanos", [arg.clone()]).map(ty, |row| calendar::split_nanos(row.int(0)).0)?;
    }
    Ok(call)
}

/// Binds the nanosecond version of the function named `in_micros`: its result times 1,000, plus the remaining
/// nanoseconds.
fn in_nanos(call: Call, in_micros: &str) -> Result<Value> {
    let [value] = call.exactly()?;
    let spare = Call::new("spare_nanos", [value.clone()]);
    let spare = match &value.ty {
        &INTERVAL => spare.map(BIGINT, |row| row.interval(0).nanoseconds % 1000)?,
        ty if has_nanos(ty) => spare.map(BIGINT, |row| calendar::split_nanos(row.int(0)).1)?,
        _ => Value::constant(0_i64),
    };
    Call::new(call.name, [scalars::call(in_micros, [value])?, spare])
        .checked(BIGINT, |row| calendar::to_nanos(row.int(0), row.int(1)))
}

/// A TIMESTAMP, rounded to a multiple of `unit` microseconds.
pub fn rounded(moment: Value, unit: i64) -> Result<Value> {
    Call::new("round_timestamp", [moment, Value::constant(unit)]).map(TIMESTAMP, move |row| {
        row.moment(0).map_or(row.int(0), |moment| divide_rounded(moment, unit).saturating_mul(unit))
    })
}

/// `dayname` or `monthname`. `format` is chrono's specifier for that name.
fn day_or_month_name(call: Call, format: &'static str) -> Result<Value> {
    require_timestamps(call, 1)?.map_or_null(TEXT, move |row| Some(to_datetime(row.int(0))?.format(format).to_string()))
}

/// The time at which the query started, cast to `ty`.
fn current_time(call: &Call, ty: &DataType) -> Result<Value> {
    call.exactly::<0>()?;
    Value::new(cast(now(), timestamptz()), timestamptz()).cast(ty)
}

/// The integer nearest to `x`, if it fits.
fn nearest_integer(x: f64) -> Option<i64> {
    (x.abs() < i64::MAX as f64).then(|| x.round_ties_even() as i64)
}

/// The midnight of the date whose year, month and day are the row's first three operands, if there is such a date.
fn date_from_parts(row: &Row) -> Option<i64> {
    let year = row.int(0).try_into().ok()?;
    let month = row.int(1).try_into().ok()?;
    let day = row.int(2).try_into().ok()?;
    NaiveDate::from_ymd_opt(year, month, day).map(calendar::midnight)
}

/// The microseconds since midnight for the hour, minute and second that start at the operand `first`, if they are
/// valid.
fn time_from_parts(row: &Row, first: usize) -> Option<i64> {
    let hour = row.int(first);
    let minute = row.int(first + 1);
    let second = row.float(first + 2);
    let valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    valid.then(|| hour * HOUR + minute * MINUTE + (second * 1e6).round() as i64)
}

/// `to_days` and its relatives: an interval of a number of units. Only seconds and milliseconds may have a fraction.
fn to_interval(call: Call, unit: Unit) -> Result<Value> {
    match unit {
        Unit::Micros(length @ (1000 | calendar::SECOND)) => call
            .of(&[DOUBLE])?
            .checked(INTERVAL, move |row| calendar::interval(0, 0, nearest_integer(row.float(0) * length as f64)?)),
        _ => call.of(&[BIGINT])?.checked(INTERVAL, move |row| unit.times(row.int(0))),
    }
}

/// The interval between two moments in months, days and time. When days must be borrowed, the month of the earlier
/// moment gives their number.
fn age(later: i64, earlier: i64) -> Option<arrow::datatypes::IntervalMonthDayNano> {
    if later < earlier {
        return age(earlier, later)?.checked_neg();
    }
    let (start, end) = (to_datetime(earlier)?, to_datetime(later)?);
    let time = later.rem_euclid(DAY) - earlier.rem_euclid(DAY);
    let days = i64::from(end.day()) - i64::from(start.day()) - i64::from(time < 0);
    let months = month_number(later)? - month_number(earlier)? - i64::from(days < 0);
    let borrowed = if days < 0 { start.num_days_in_month().into() } else { 0 };
    calendar::interval(months, days + borrowed, time.rem_euclid(DAY))
}

/// `AT TIME ZONE`. A TIMESTAMPTZ gives the local time in that zone, and a TIMESTAMP is read as a local time there.
fn at_time_zone(call: Call) -> Result<Value> {
    let ty = exact_timestamp_type(&call.args);
    let has_nanos = has_nanos(&ty);
    let to_local = is_zoned(&ty);
    let call = call.reading(BuiltInData::ZoneRules).of(&[TEXT, ty])?;
    let find = |name: &str| {
        Zone::named(name)
            .ok_or_else(|| format!("'{name}' is not a time zone; use a name such as 'UTC' or 'Europe/Paris'"))
    };
    let constant = call.args[0].as_text().map(find).transpose().map_err(Error::Invalid)?;
    call.try_map(timestamp(has_nanos, !to_local), move |row| {
        let zone = constant.clone().map_or_else(|| find(row.text(0)), Ok)?;
        let Some(moment) = row.moment(1) else { return Ok(row.int(1)) };
        let shift = |moment| if to_local { zone.local(moment) } else { zone.instant(moment) };
        calendar::shifted(moment, has_nanos, shift)
            .ok_or_else(|| "the result of AT TIME ZONE is out of range".to_owned())
    })
}
