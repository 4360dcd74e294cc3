//! Casts to text.

use arrow::{
    array::{Array, AsArray},
    datatypes::{
        DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
        Time64MicrosecondType, TimestampMicrosecondType, TimestampNanosecondType,
    },
    util::display::array_value_to_string,
};
use chrono::Datelike;

use crate::{
    error::RowResult,
    types::{
        BLOB, DATE, INTERVAL, JSON, TEXT, TIME, UUID,
        calendar::{self, DAY, HOUR, MINUTE, SECOND},
        duckdb_type_name, has_nanos, is_enum, is_tuple, is_whole,
    },
};

const OUT_OF_RANGE: &str = "a date is beyond the year 262142, and cannot be written as text";

/// The text of the value at `row`, as DuckDB's cast to VARCHAR gives it. NULL gives the text `NULL`.
pub fn print(array: &dyn Array, row: usize) -> RowResult<String> {
    if array.data_type().is_null() || array.is_null(row) {
        return Ok("NULL".to_owned());
    }
    Ok(match array.data_type() {
        &TEXT => array.as_string::<i32>().value(row).to_owned(),
        &JSON => array.as_string::<i64>().value(row).to_owned(),
        DataType::Float32 => float32(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => float64(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(precision, scale) => {
            let text = array.as_primitive::<Decimal128Type>().value_as_string(row);
            if *precision == scale.cast_unsigned() { text.replacen("0.", ".", 1) } else { text }
        }
        &DATE => match array.as_primitive::<Date32Type>().value(row) {
            day if day.unsigned_abs() >= i32::MAX.unsigned_abs() => date(calendar::day_start(day.into()))?,
            day => date(i64::from(day).checked_mul(DAY).ok_or(OUT_OF_RANGE)?)?,
        },
        &TIME => time_of_day(array.as_primitive::<Time64MicrosecondType>().value(row), 0),
        ty @ DataType::Timestamp(_, zone) => {
            let (micros, spare_nanos) = match has_nanos(ty) {
                true => calendar::split_nanos(array.as_primitive::<TimestampNanosecondType>().value(row)),
                false => (array.as_primitive_opt::<TimestampMicrosecondType>().ok_or(OUT_OF_RANGE)?.value(row), 0),
            };
            let offset = if zone.is_some() { "+00" } else { "" };
            match calendar::finite(micros) {
                Some(_) => format!("{} {}{offset}", date(micros)?, time_of_day(micros.rem_euclid(DAY), spare_nanos)),
                None => date(micros)?,
            }
        }
        &UUID => uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)).unwrap_or_default().to_string(),
        &INTERVAL => interval(array.as_primitive::<IntervalMonthDayNanoType>().value(row)),
        &BLOB => array.as_binary::<i32>().value(row).iter().map(byte).collect(),
        ty if is_enum(ty) => print(&super::enums::to_text(&array.slice(row, 1)), 0)?,
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry =
                |at| Ok(format!("{}={}", nested_value(entries.column(0), at)?, nested_value(entries.column(1), at)?));
            format!("{{{}}}", (0..entries.len()).map(entry).collect::<RowResult<Vec<_>>>()?.join(", "))
        }
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            let write = if *items.data_type() == JSON { print } else { nested_value };
            format!("[{}]", (0..items.len()).map(|item| write(&items, item)).collect::<RowResult<Vec<_>>>()?.join(", "))
        }
        DataType::Struct(fields) if is_tuple(fields) => {
            let members = array.as_struct().columns().iter().map(|column| nested_value(column, row));
            format!(
                "({}{})",
                members.collect::<RowResult<Vec<_>>>()?.join(", "),
                if fields.len() == 1 { "," } else { "" }
            )
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            let members =
                members.map(|(field, column)| Ok(format!("{}: {}", quote(field.name()), nested_value(column, row)?)));
            format!("{{{}}}", members.collect::<RowResult<Vec<_>>>()?.join(", "))
        }
        ty if is_whole(ty) || *ty == DataType::Boolean => {
            array_value_to_string(array, row).map_err(|error| error.to_string())?
        }
        ty => return Err(format!("{} cannot be cast to VARCHAR", duckdb_type_name(ty))),
    })
}

/// A DOUBLE, with the fewest digits that parse back to the same value. Rust uses an exponent for the same values as
/// DuckDB, but writes `1e16` for `1e+16`.
fn float64(value: f64) -> String {
    let mut text = format!("{value:?}").to_lowercase();
    let places = text.split('e').next().and_then(|digits| Some(digits.split_once('.')?.1));
    if let Some(places) = places.filter(|places| *places != "0" && text.len() > 16).map(str::len) {
        // If two last digits are equally close, DuckDB picks the even one. So does Rust, but only with a fixed
        // precision.
        let fixed = if text.contains('e') { format!("{value:.places$e}") } else { format!("{value:.places$}") };
        if fixed.parse() == Ok(value) {
            text = fixed;
        }
    }
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

/// A FLOAT, with the fewest digits that parse back to the same value. If those digits depend on how a tie is rounded,
/// DuckDB writes the value as a DOUBLE instead, and so do we.
fn float32(value: f32) -> String {
    let digits = |x: f64| format!("{:e}", x.abs()).split('e').next().unwrap_or_default().replace('.', "");
    let exact = f64::from(value);
    let shortest = format!("{value:e}").parse().unwrap_or(f64::NAN);
    let length = digits(shortest).len();
    // There are two kinds of tie: short digits can lie halfway between this float and its neighbour, or this float can
    // lie halfway between two sets of short digits.
    let edges = [value.next_down(), value.next_up()].map(|neighbour| exact.midpoint(neighbour.into()));
    let at_edge = edges.iter().any(|edge| edge.is_finite() && (*edge == shortest || digits(*edge).len() < length));
    let halfway = digits(exact).get(length..) == Some("5");
    float64(if at_edge || halfway { exact } else { shortest })
}

/// The date of a moment, as `2026-01-31`, `0044-03-15 (BC)` or `infinity`.
fn date(micros: i64) -> RowResult<String> {
    Ok(match calendar::to_datetime(micros) {
        Some(day) if day.year() > 0 => format!("{:04}-{:02}-{:02}", day.year(), day.month(), day.day()),
        Some(day) => format!("{:04}-{:02}-{:02} (BC)", 1 - day.year(), day.month(), day.day()),
        None if calendar::finite(micros).is_some() => return Err(OUT_OF_RANGE.to_owned()),
        None if micros > 0 => "infinity".to_owned(),
        None => "-infinity".to_owned(),
    })
}

/// A time of day or a duration, as `12:30:00` with a fraction if it has one. `spare_nanos` are those below a
/// microsecond.
fn time_of_day(micros: i64, spare_nanos: i64) -> String {
    let whole = format!("{:02}:{:02}:{:02}", micros / HOUR, micros % HOUR / MINUTE, micros % MINUTE / SECOND);
    match micros % SECOND * 1000 + spare_nanos {
        0 => whole,
        fraction => format!("{whole}.{fraction:09}").trim_end_matches('0').to_owned(),
    }
}

/// An interval, as `1 year 2 months 3 days 04:05:06`, without the parts that are zero.
fn interval(interval: IntervalMonthDayNano) -> String {
    let (months, days, micros) = calendar::fields(interval);
    let counts = [(months / 12, "year"), (months % 12, "month"), (days, "day")].into_iter().filter(|(n, _)| *n != 0);
    let mut parts: Vec<_> =
        counts.map(|(n, unit)| format!("{n} {unit}{}", if n.abs() == 1 { "" } else { "s" })).collect();
    if interval.nanoseconds != 0 || parts.is_empty() {
        let sign = if interval.nanoseconds < 0 { "-" } else { "" };
        parts.push(format!("{sign}{}", time_of_day(micros.abs(), (interval.nanoseconds % 1000).abs())));
    }
    parts.join(" ")
}

/// One byte of a BLOB: a printable ASCII character as it is, and any other byte as `\xHH`.
fn byte(byte: &u8) -> String {
    match byte {
        b' '..=b'~' if !b"\\'\"".contains(byte) => char::from(*byte).to_string(),
        _ => format!("\\x{byte:02X}"),
    }
}

/// A value inside a list or struct. It is quoted if it could be mistaken for NULL or for the punctuation around it.
fn nested_value(array: &dyn Array, row: usize) -> RowResult<String> {
    let text = print(array, row)?;
    let confusing = text.is_empty()
        || text.eq_ignore_ascii_case("null")
        || text.trim_ascii() != text
        || text.contains(['"', '\'', '\\', '(', ')', ',', ':', '=', '[', ']', '{', '}']);
    let ty = array.data_type();
    let plain = ty.is_nested() && !is_enum(ty) || ty.is_null() || array.is_null(row);
    Ok(if confusing && !plain { quote(&text) } else { text })
}

/// `text` in single quotes, with backslashes as escapes.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}
