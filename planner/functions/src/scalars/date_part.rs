//! Functions that name a part of a date: `date_part`, `date_trunc`, `date_diff` and their shorthands.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Weekday};
use datafusion::logical_expr::{Case, Expr, lit};

use super::{
    Function,
    time::{timestamp_type, without_nanos},
};
use crate::{
    Error, Result,
    error::invalid,
    kernel::{Call, Role, Value},
    logic, scalars,
    types::{
        BIGINT, DOUBLE, INTERVAL, TEXT, TIME, TIMESTAMP,
        calendar::{self, DAY, HOUR, MINUTE, SECOND, Unit, month_number, month_start, to_datetime},
        is_zoned,
    },
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("year month day hour minute second millisecond microsecond quarter week decade century millennium", part),
    ("dayofmonth dayofweek weekday isodow dayofyear weekofyear isoyear yearweek epoch", part),
    ("era julian timezone_hour timezone_minute", part),
    ("date_part datepart", date_part),
    ("date_trunc datetrunc", |call| for_named_part(call, truncate)),
    ("date_diff datediff", |call| {
        for_named_part(call, |call| {
            // Weeks are counted from the start, and not between fixed boundaries.
            let role = if matches!(unit(&call)?, Unit::Days(2..)) { Role::Other } else { Role::BoundaryCount };
            count_between(call.with_role(role), boundaries_crossed)
        })
    }),
    ("date_sub datesub", |call| {
        for_named_part(call, |call| {
            let zoned = timestamp_type(&call.args) != TIMESTAMP;
            count_between(call, if zoned { whole_units_from_start } else { whole_units })
        })
    }),
];

/// One name for each part that a row can choose.
const PARTS: &str = "year quarter month week day hour minute second millisecond microsecond decade century millennium \
                     dow isodow doy isoyear yearweek epoch era julian";

/// `date_part`. A list of parts gives a struct, and a part that differs from row to row gives a DOUBLE.
fn date_part(call: Call) -> Result<Value> {
    let one = |call: Call| {
        let [_, value] = call.exactly()?;
        part(without_nanos(Call::new(call.constant_text(0, "part")?.to_lowercase(), [value]))?)
    };
    let [parts, value] = call.exactly()?;
    let Some(names) = parts.as_texts() else {
        let is_constant = parts.as_text().is_some();
        return for_named_part(call, |call| if is_constant { one(call) } else { one(call)?.cast(&DOUBLE) });
    };
    let mut fields = Vec::new();
    for name in names.iter().map(|name| Value::constant(name.as_str())) {
        fields.extend([name.clone(), one(Call::new(&call.name, [name, value.clone()]))?]);
    }
    logic::case(vec![(value.is_not_null(), scalars::call("struct_pack", fields)?)], None)
}

/// Binds a call whose first argument names a part. If that is not a constant, the call is bound once for each part, and
/// each row chooses among those.
fn for_named_part(call: Call, bind: impl Fn(Call) -> Result<Value>) -> Result<Value> {
    let Some(named) = call.args.first().filter(|named| named.as_text().is_none()) else { return bind(call) };
    let with_part = |name: &str| {
        let mut call = call.clone();
        call.args[0] = Value::constant(name);
        bind(call)
    };
    let (names, results): (Vec<_>, Vec<_>) =
        PARTS.split(' ').filter_map(|name| Some((name, with_part(name).ok()?))).unzip();
    if names.is_empty() {
        return with_part("second");
    }
    let choice = Call::new(format!("choice_of_{}_parts", names.len()), [named.clone()]).of(&[TEXT])?;
    let choice = choice.try_map(BIGINT, move |row| {
        let written = row
            .text(0)
            .to_lowercase()
            .replace("dayofweek", "dow")
            .replace("weekday", "dow")
            .replace("dayofyear", "doy");
        let unit = Unit::named(&written);
        let found = names.iter().position(|name| *name == written || unit.is_some() && Unit::named(name) == unit);
        found.map(|at| at as i64).ok_or_else(|| unknown_part(row.text(0)).to_string())
    })?;
    // Each row's choice is computed once, and not for each branch.
    let branches = results.iter().zip(0_i64..).map(|(result, at)| (Box::new(lit(at)), Box::new(result.expr.clone())));
    let case = Case::new(Some(Box::new(choice.expr)), branches.collect(), None);
    Ok(Value::new(Expr::Case(case), results[0].ty.clone()))
}

/// The error for a part that does not exist, or that this type of value does not have.
fn unknown_part(part: &str) -> Error {
    invalid!("'{part}' is not a part of this value; use one such as year, quarter, month, week, day, hour or minute")
}

/// Extracts a part of a date, time or interval. The call's name is that of the part, since `year(x)` and
/// `date_part('year', x)` are the same.
fn part(call: Call) -> Result<Value> {
    let unit = Unit::named(&call.name);
    if *call.ty(0) == INTERVAL {
        return interval_part(call.of(&[INTERVAL])?, unit);
    }
    let ty = if *call.ty(0) == TIME { TIME } else { timestamp_type(&call.args) };
    // DuckDB truncates nanoseconds for the parts of the time of day, but rounds them for the parts of the date.
    let is_of_clock = matches!(unit, Some(Unit::Micros(_))) || call.name == "epoch";
    let call = if is_of_clock { without_nanos(call)? } else { call }.of(std::slice::from_ref(&ty))?;
    let of_date: fn(NaiveDateTime) -> i64 = match (unit, call.name.as_str()) {
        (_, "epoch") => return call.map_or_null(DOUBLE, |row| Some(row.moment(0)? as f64 / 1e6)),
        // A TIME may be 24:00:00, whose hour is 24, so it is not reduced to one day.
        (Some(Unit::Micros(length)), _) if ty == TIME => {
            return call.map(BIGINT, move |row| clock_part(row.int(0), length));
        }
        (Some(Unit::Micros(length)), _) => {
            return call.map_or_null(BIGINT, move |row| Some(clock_part(row.moment(0)?.rem_euclid(DAY), length)));
        }
        _ if ty == TIME => return Err(unknown_part(&call.name)),
        (Some(Unit::Days(1)), _) => |date| date.day().into(),
        (Some(Unit::Days(_)), _) => |date| date.iso_week().week().into(),
        (Some(Unit::Months(1)), _) => |date| date.month().into(),
        (Some(Unit::Months(3)), _) => |date| date.quarter().into(),
        (Some(Unit::Months(12)), _) if is_zoned(&ty) => |date| date.year_ce().1.into(),
        (Some(Unit::Months(12)), _) => |date| date.year().into(),
        (Some(Unit::Months(120)), _) if is_zoned(&ty) => |date| (date.year_ce().1 / 10).into(),
        (Some(Unit::Months(120)), _) => |date| (date.year() / 10).into(),
        (Some(Unit::Months(1200)), _) => |date| period_number(date.year(), 100),
        (Some(Unit::Months(_)), _) => |date| period_number(date.year(), 1000),
        (_, "dow" | "dayofweek" | "weekday") => |date| date.weekday().num_days_from_sunday().into(),
        (_, "julian") => return call.map_or_null(DOUBLE, |row| Some(row.moment(0)? as f64 / DAY as f64 + 2_440_588.0)),
        (_, "era") => |date| (date.year() > 0).into(),
        // The time zone is always UTC.
        (_, "timezone" | "timezone_hour" | "timezone_minute") => |_| 0,
        (_, "isodow") => |date| date.weekday().number_from_monday().into(),
        (_, "doy" | "dayofyear") => |date| date.ordinal().into(),
        (_, "isoyear") => |date| date.iso_week().year().into(),
        (_, "yearweek") => |date| {
            let year = i64::from(date.iso_week().year());
            let week = i64::from(date.iso_week().week());
            year * 100 + if year > 0 { week } else { -week }
        },
        (_, other) => return Err(unknown_part(other)),
    };
    call.map_or_null(BIGINT, move |row| to_datetime(row.int(0)).map(of_date))
}

/// The number of the century or millennium, of `length` years, that contains `year`. They count from 1 and back from
/// -1.
fn period_number(year: i32, length: i32) -> i64 {
    (if year > 0 { (year - 1) / length + 1 } else { year / length - 1 }).into()
}

/// The part of a time whose unit is `length` microseconds. As in DuckDB, milliseconds and microseconds include the
/// seconds.
fn clock_part(micros: i64, length: i64) -> i64 {
    match length {
        HOUR => micros / HOUR,
        MINUTE => micros % HOUR / MINUTE,
        _ => micros % MINUTE / length,
    }
}

/// Extracts a part of an interval. `unit` is `None` for a part that is not a unit of time, such as `epoch`.
fn interval_part(call: Call, unit: Option<Unit>) -> Result<Value> {
    match unit {
        None if call.name == "epoch" => call.map(DOUBLE, |row| {
            let (months, days, micros) = calendar::fields(row.interval(0));
            let days = (months / 12) as f64 * 365.25 + (months % 12 * 30 + days) as f64;
            days * 86_400.0 + micros as f64 / SECOND as f64
        }),
        None | Some(Unit::Days(7)) => Err(unknown_part(&call.name)),
        Some(unit) => call.map(BIGINT, move |row| match (unit, calendar::fields(row.interval(0))) {
            (Unit::Months(1), (months, ..)) => months % 12,
            (Unit::Months(3), (months, ..)) => months % 12 / 3 + 1,
            (Unit::Months(length), (months, ..)) => months / length,
            (Unit::Days(_), (_, days, _)) => days,
            (Unit::Micros(length), (.., micros)) => clock_part(micros, length),
        }),
    }
}

/// The unit that the call's first argument names.
fn unit(call: &Call) -> Result<Unit> {
    let name = call.constant_text(0, "part")?;
    Unit::named(&name).ok_or_else(|| unknown_part(&name))
}

/// `date_trunc`: the start of the year, month, day or other unit that contains a moment.
fn truncate(call: Call) -> Result<Value> {
    if *call.ty(1) == INTERVAL {
        return truncate_interval(call.of(&[TEXT, INTERVAL])?);
    }
    let ty = timestamp_type(&call.args);
    let counts_in_era = is_zoned(&ty);
    let call = call.of(&[TEXT, ty.clone()])?.arithmetic(true);
    let iso_year = call.constant_text(0, "part")?.eq_ignore_ascii_case("isoyear");
    let unit = if iso_year { None } else { Some(unit(&call)?) };
    let start = move |moment: i64| match unit {
        None => Some(calendar::midnight(NaiveDate::from_isoywd_opt(
            to_datetime(moment)?.iso_week().year(),
            1,
            Weekday::Mon,
        )?)),
        // A year before the year 1 is rounded towards it. DuckDB counts such years from 1 BC for a TIMESTAMPTZ, and
        // from the year 0 for a TIMESTAMP.
        Some(Unit::Months(length @ 120..)) => {
            let year = i64::from(to_datetime(moment)?.year());
            let origin = i64::from(counts_in_era && year < 1);
            month_start(origin * 12 + (year - origin) * 12 / length * length)
        }
        Some(Unit::Months(length)) => month_start(month_number(moment)?.div_euclid(length) * length),
        // 1970 began on a Thursday, three days into its week.
        Some(Unit::Days(7)) => moment.checked_sub(moment.checked_add(3 * DAY)?.rem_euclid(7 * DAY)),
        Some(Unit::Days(_)) => moment.checked_sub(moment.rem_euclid(DAY)),
        Some(Unit::Micros(length)) => moment.checked_sub(moment.rem_euclid(length)),
    };
    call.map(ty, move |row| row.moment(1).and_then(start).unwrap_or(row.int(1)))
}

/// `date_trunc` of an interval, which drops the fields that are smaller than the unit.
fn truncate_interval(call: Call) -> Result<Value> {
    let unit = unit(&call)?;
    call.map_or_null(INTERVAL, move |row| {
        let (months, days, micros) = calendar::fields(row.interval(1));
        match unit {
            Unit::Months(length) => calendar::interval(months / length * length, 0, 0),
            Unit::Days(length) => calendar::interval(months, days / length * length, 0),
            Unit::Micros(length) => calendar::interval(months, days, micros / length * length),
        }
    })
}

/// Binds `date_diff` or `date_sub`. `count` gives the number of units from the second argument to the third.
fn count_between(call: Call, count: fn(Unit, i64, i64) -> Option<i64>) -> Result<Value> {
    let ty = if *call.ty(1) == TIME { TIME } else { timestamp_type(&call.args) };
    let unit = unit(&call)?;
    call.of(&[TEXT, ty.clone(), ty])?.map_or_null(BIGINT, move |row| count(unit, row.moment(1)?, row.moment(2)?))
}

/// For `date_diff`: how many times a new year, month or other unit starts between two moments. For weeks, DuckDB
/// instead divides the number of days by seven.
fn boundaries_crossed(unit: Unit, from: i64, to: i64) -> Option<i64> {
    match unit {
        Unit::Months(length @ 120..) => {
            let number = |moment| Some(i64::from(to_datetime(moment)?.year()) * 12 / length);
            Some(number(to)? - number(from)?)
        }
        Unit::Months(length) => Some(month_number(to)?.div_euclid(length) - month_number(from)?.div_euclid(length)),
        Unit::Days(length) => Some((to.div_euclid(DAY) - from.div_euclid(DAY)) / length),
        Unit::Micros(length) => to.div_euclid(length).checked_sub(from.div_euclid(length)),
    }
}

/// [`whole_units`] for TIMESTAMPTZ. If `from` is the later moment, DuckDB counts months backwards from it, and not
/// forwards from `to`. The two differ at the end of a month.
fn whole_units_from_start(unit: Unit, from: i64, to: i64) -> Option<i64> {
    let (Unit::Months(length), true) = (unit, from > to) else { return whole_units(unit, from, to) };
    let months = month_number(to)? - month_number(from)?;
    let overshoots = calendar::add(from, calendar::interval(months, 0, 0)?)? < to;
    Some((months + i64::from(overshoots)) / length)
}

/// For `date_sub`: the number of complete units between two moments.
fn whole_units(unit: Unit, from: i64, to: i64) -> Option<i64> {
    match unit {
        _ if from > to => Some(-whole_units(unit, to, from)?),
        Unit::Months(length) => {
            let months = month_number(to)? - month_number(from)?;
            let overshoots = calendar::add(from, calendar::interval(months, 0, 0)?)? > to;
            Some((months - i64::from(overshoots)) / length)
        }
        Unit::Days(length) => Some(to.checked_sub(from)? / (length * DAY)),
        Unit::Micros(length) => Some(to.checked_sub(from)? / length),
    }
}
