//! `strftime` and `strptime`, by translating DuckDB's specifiers to chrono's.

use chrono::format::{Item, Parsed, StrftimeItems};

use super::time::moment_type;
use crate::{
    Result,
    dialect::{
        Call, Value,
        calendar::{self, civil},
        types::{TEXT, TIMESTAMP, timestamptz},
    },
    error::invalid,
};

pub(super) fn strftime(mut call: Call) -> Result<Value> {
    if call.args.len() == 2 && call.ty(1).is_temporal() {
        call.args.swap(0, 1);
    }
    let ty = moment_type(&call.args);
    let call = call.of(&[ty.clone(), TEXT])?;
    let items = translate(&call.constant_text(1, "format")?, "+00", if ty == TIMESTAMP { "" } else { "UTC" })?;
    call.map_or_null(TEXT, move |r| Some(civil(r.int(0))?.format_with_items(items.iter()).to_string()))
}

pub(super) fn strptime(call: Call) -> Result<Value> {
    let call = call.of(&[TEXT, TEXT])?;
    let format = call.constant_text(1, "format")?;
    // A fraction of a second may have fewer digits than are written.
    let items = translate(&format.replace(".%f", "%.f").replace(".%g", "%.f"), "%#z", "UTC")?;
    let ty = if format.contains("%z") || format.contains("%Z") { timestamptz() } else { TIMESTAMP };
    if call.name == "try_strptime" {
        return call.map_or_null(ty, move |r| read(r.text(0), &items));
    }
    call.try_map(ty, move |r| {
        read(r.text(0), &items).ok_or_else(|| {
            format!("'{}' does not fit the format '{format}'; use try_strptime to get NULL", r.text(0).escape_debug())
        })
    })
}

fn translate(format: &str, offset: &str, zone: &str) -> Result<Vec<Item<'static>>> {
    let unknown = || invalid!("'{format}' has a specifier that is not supported; see DuckDB's list for strftime");
    let (mut chars, mut result) = (format.chars().peekable(), String::new());
    while let Some(c) = chars.next() {
        if c != '%' {
            result.push(c);
            continue;
        }
        let modifier = chars.next_if(|c| matches!(c, '-' | '.')).map_or(String::new(), String::from);
        match (chars.next().ok_or_else(unknown)?, modifier.as_str()) {
            ('f', ".") if offset == "%#z" => result += "%.f",
            ('f', "") => result += "%6f",
            ('g', "") => result += "%3f",
            ('n', "") => result += "%9f",
            ('c', "") => result += "%Y-%m-%d %H:%M:%S",
            ('x', "") => result += "%Y-%m-%d",
            ('z', "") => result += offset,
            ('Z', "") => result += zone,
            (same, "" | "-") if "aAbBhdHIjmMpSuwUWVGyYTX%".contains(same) => result += &format!("%{modifier}{same}"),
            _ => return Err(unknown()),
        }
    }
    StrftimeItems::new(&result).parse_to_owned().map_err(|_| unknown())
}

/// Fields that the format lacks are those of the first moment of 1900.
fn read(text: &str, items: &[Item]) -> Option<i64> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text.trim_ascii(), items.iter()).ok()?;
    // Two-digit years run from 1969, a year earlier than chrono's.
    let short_year = parsed.year_mod_100().map(|year| year + if year < 69 { 2000 } else { 1900 });
    let year = parsed.year().or(short_year).unwrap_or(1900);
    let by_week = parsed.isoweek().or(parsed.week_from_mon()).or(parsed.week_from_sun()).is_some();
    let date = match parsed.ordinal() {
        Some(day) => chrono::NaiveDate::from_yo_opt(year, day)?,
        None if by_week => parsed.to_naive_date().ok()?,
        None => chrono::NaiveDate::from_ymd_opt(year, parsed.month().unwrap_or(1), parsed.day().unwrap_or(1))?,
    };
    let hour = match (parsed.hour_div_12(), parsed.hour_mod_12()) {
        (None, Some(0)) => 12,
        (half, hour) => 12 * half.unwrap_or(0) + hour.unwrap_or(0),
    };
    let (minute, second) = (parsed.minute().unwrap_or(0), parsed.second().unwrap_or(0));
    let local = date.and_hms_micro_opt(hour, minute, second, parsed.nanosecond().unwrap_or(0) / 1000)?;
    Some(calendar::micros(local) - i64::from(parsed.offset().unwrap_or(0)) * calendar::SECOND)
}
