//! `time_bucket`.

use arrow::datatypes::IntervalMonthDayNano as Interval;
use datafusion::common::ScalarValue;

use super::{call as apply, time::timestamp_type};
use crate::{
    Result,
    kernel::{Call, Value},
    logic,
    types::{
        BOOLEAN, DATE, INTERVAL, TEXT, TIMESTAMP,
        calendar::{self, DAY, month_number, month_start},
        is_zoned,
    },
};

/// Monday 3 January 2000. Buckets of days and time are counted from it, and buckets of months from its month.
const ORIGIN: i64 = 10_959 * DAY;

/// `time_bucket(width, moment)`: the start of the bucket that contains a moment. An optional third argument moves the
/// buckets: an origin, an interval to shift them by, or a time zone.
pub(super) fn time_bucket(call: Call) -> Result<Value> {
    let origin = Value::constant(ScalarValue::TimestampMicrosecond(Some(ORIGIN), None));
    let names_zone = |arg: &Value| arg.ty == TEXT && !(arg.is_text_literal() && arg.clone().cast(&TIMESTAMP).is_ok());
    if let [width, moment, zone] = &call.args[..]
        && is_zoned(&moment.ty)
        && names_zone(zone)
    {
        return in_zone(width.clone(), moment.clone(), zone.clone(), origin);
    }
    let ty = timestamp_type(&call.args);
    let shifted = *call.ty(2) == INTERVAL;
    let of_dates = call.args.iter().skip(1).all(|arg| arg.ty == DATE || arg.ty == INTERVAL);
    let call = call.or_default(2, origin).of(&[INTERVAL, ty.clone(), if shifted { INTERVAL } else { ty.clone() }])?;
    let start = call.try_map(ty, move |row| {
        let start = match shifted.then(|| row.interval(2)) {
            Some(shift) => (shift.checked_neg().and_then(|back| calendar::add(row.int(1), back)))
                .and_then(|moment| calendar::add(bucket(row.interval(0), moment, ORIGIN)?, shift)),
            None => bucket(row.interval(0), row.int(1), row.int(2)),
        };
        start.ok_or_else(|| "`time_bucket` takes a positive width, either of months or of days and time".to_owned())
    })?;
    if of_dates { start.cast(&DATE) } else { Ok(start) }
}

/// The start of the bucket of `width` that contains `moment`, where one bucket starts at `origin`.
fn bucket(width: Interval, moment: i64, origin: i64) -> Option<i64> {
    match calendar::fields(width) {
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
    }
}

/// Buckets of days or months follow the calendar of `zone`. Shorter ones have a fixed length, and count from the `origin`
/// there.
fn in_zone(width: Value, moment: Value, zone: Value, origin: Value) -> Result<Value> {
    let converted = |moment| apply("timezone", [zone.clone(), moment]);
    let has_time =
        Call::new("has_time", [width.clone()]).of(&[INTERVAL])?.map(BOOLEAN, |row| row.interval(0).nanoseconds != 0)?;
    let fixed = apply("time_bucket", [width.clone(), moment.clone(), converted(origin)?])?;
    let by_calendar = converted(apply("time_bucket", [width, converted(moment)?])?)?;
    logic::case(vec![(has_time, fixed)], Some(by_calendar))
}
