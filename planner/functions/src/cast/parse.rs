//! Casts from text. Each reader returns `None` for text that is not valid. A `take_` function also removes what it read
//! from the front of its text.

use std::{borrow::Cow, str::FromStr};

use arrow::{
    array::ArrayRef,
    datatypes::{DataType, IntervalMonthDayNano as Interval},
};
use chrono::NaiveDate;
use datafusion::error::Result;

use super::{fail_on_new_nulls, number, rescale};
use crate::{
    kernel::{
        Operands,
        rows::{RowValue, map_rows},
    },
    types::{
        BLOB, BOOLEAN, DATE, DOUBLE, HUGEINT, INTERVAL, TIME, UUID,
        calendar::{self, DAY, HOUR, MINUTE, SECOND, Unit},
        decimal, digits, has_nanos, is_zoned,
        zone::Zone,
    },
};

/// Casts an array of text to `to`. If `lenient`, text that does not convert becomes NULL.
pub(super) fn parse(array: &ArrayRef, to: &DataType, lenient: bool) -> Result<ArrayRef> {
    /// Applies the reader `parse` to each text.
    fn each<T: RowValue>(array: &ArrayRef, to: &DataType, parse: impl Fn(&str) -> Option<T>) -> Result<ArrayRef> {
        map_rows(&Operands::single(array), to, &|row| Ok(parse(row.text(0))))
    }
    let parsed = match *to {
        BOOLEAN => each(array, to, boolean)?,
        BLOB => each(array, to, blob)?,
        DOUBLE => each(array, to, float::<f64>)?,
        DataType::Float32 => each(array, to, float::<f32>)?,
        DATE => each(array, to, |text| named_moment(text).or_else(|| Some(moment(text)?.day)).map(calendar::day_of))?,
        TIME => each(array, to, time)?,
        INTERVAL => each(array, to, interval)?,
        UUID => each(array, to, uuid)?,
        DataType::Timestamp(..) => each(array, to, |text| timestamp(text, to))?,
        _ => {
            let scale = digits(to).map_or(0, |(_, scale)| scale);
            let whole = to.is_integer() || *to == HUGEINT;
            let read = |text: &str| radix_integer(text).filter(|_| whole).or_else(|| unscaled(text, scale));
            let read = |text: &str| read(text).filter(|value| value.unsigned_abs() < 10_u128.pow(38));
            number::convert(&each(array, &decimal(38, scale), read)?, to)?
        }
    };
    fail_on_new_nulls(array, parsed, lenient)
}

/// Reads a FLOAT or a DOUBLE. As in DuckDB, a plus sign may come before a minus sign.
fn float<T: FromStr>(text: &str) -> Option<T> {
    let text = text.trim_ascii();
    let text = text.strip_prefix('+').filter(|rest| rest.starts_with('-')).unwrap_or(text);
    without_underscores(text, 10)?.parse().ok()
}

/// Reads a BOOLEAN in any letter case.
fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// Reads ASCII text as bytes, where `\xHH` stands for any byte.
fn blob(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.is_ascii().then(|| text.split('\\'))?;
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        bytes.push(u8::from_str_radix(piece.strip_prefix('x')?.get(..2)?, 16).ok()?);
        bytes.extend(&piece.as_bytes()[3..]);
    }
    Some(bytes)
}

/// Reads 32 hexadecimal digits. They may have hyphens anywhere, and braces around them.
fn uuid(text: &str) -> Option<uuid::Uuid> {
    let digits = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text).replace('-', "");
    uuid::Uuid::try_parse(&digits).ok().filter(|_| digits.len() == 32)
}

/// Removes the underscores from a number such as `1_000`. Each must stand between two digits.
fn without_underscores(text: &str, radix: u32) -> Option<Cow<'_, str>> {
    if !text.contains('_') {
        return Some(text.into());
    }
    let digit = |index: usize| text.as_bytes().get(index).is_some_and(|byte| char::from(*byte).is_digit(radix));
    text.match_indices('_')
        .all(|(at, _)| at > 0 && digit(at - 1) && digit(at + 1))
        .then(|| text.replace('_', "").into())
}

/// Reads a hexadecimal or binary integer, such as `0xFF` or `0b101`.
fn radix_integer(text: &str) -> Option<i128> {
    let (prefix, digits) = text.trim_ascii_start().split_at_checked(2)?;
    let radix = match prefix {
        "0x" | "0X" => 16,
        "0b" | "0B" => 2,
        _ => return None,
    };
    i128::from_str_radix(&without_underscores(digits, radix)?, radix).ok().filter(|_| !digits.starts_with(['+', '-']))
}

/// Reads a number, rounds it to `scale` decimal places, and gives its digits without the point.
fn unscaled(text: &str, scale: u8) -> Option<i128> {
    let text = without_underscores(text.trim_ascii(), 10)?;
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (&*text, 0),
    };
    let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    // Halves round away from zero, so only the first digit that is dropped matters.
    let places = i32::try_from(whole.len()).ok()? + i32::from(exponent) + i32::from(scale);
    let Ok(kept) = usize::try_from(places) else { return Some(0) };
    let value =
        digits().take(kept).try_fold(0_i128, |n, digit| n.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    let value = match digits().nth(kept) {
        Some(next) => value.checked_add((next >= b'5').into())?,
        None => rescale(places - digits().count() as i32)(value)?,
    };
    Some(if mantissa.starts_with('-') { -value } else { value })
}

/// Takes up to `most` digits from the front of `text`.
fn take_number(text: &mut &str, most: usize) -> Option<i64> {
    let length = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(length);
    *text = rest;
    digits.parse().ok()
}

/// Takes the first character of `text`, if it is one of `choices`.
fn take_char(text: &mut &str, choices: &[char]) -> Option<char> {
    let first = text.chars().next().filter(|first| choices.contains(first))?;
    *text = &text[first.len_utf8()..];
    Some(first)
}

/// Takes `H:M[:S[.fraction]]`, as microseconds. As in DuckDB, the text may also end after either colon.
fn take_clock(text: &mut &str) -> Option<i64> {
    let hours = take_number(text, 9)?;
    take_char(text, &[':'])?;
    if text.is_empty() {
        return Some(hours * HOUR);
    }
    let mut micros = hours * HOUR + take_number(text, 2).filter(|minutes| *minutes < 60)? * MINUTE;
    if take_char(text, &[':']).is_some() && !text.is_empty() {
        micros += take_number(text, 2).filter(|seconds| *seconds < 60)? * SECOND;
        if take_char(text, &['.']).is_some() {
            let before = text.len();
            micros += take_number(text, 6).unwrap_or(0) * 10_i64.pow(6 - (before - text.len()) as u32);
            *text = text.trim_start_matches(|c: char| c.is_ascii_digit());
        }
    }
    Some(micros)
}

/// Takes `Y-M-D` and an optional `(BC)`, as microseconds.
fn take_date(text: &mut &str) -> Option<i64> {
    let sign = if take_char(text, &['-']).is_some() { -1 } else { 1 };
    let year = text.as_bytes().get(1).filter(|second| second.is_ascii_digit()).and_then(|_| take_number(text, 6))?;
    let separator = take_char(text, &['-', '/', '\\', ' '])?;
    let month = take_number(text, 2)?;
    take_char(text, &[separator])?;
    let mut year = sign * year;
    let day = take_number(text, 2)?;
    if let Some((_, rest)) = text.split_at_checked(5).filter(|(era, _)| year > 0 && era.eq_ignore_ascii_case(" (BC)")) {
        (*text, year) = (rest, 1 - year);
    }
    Some(calendar::midnight(NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?))
}

/// Reads `infinity`, `-infinity` or `epoch`, as microseconds.
pub(crate) fn named_moment(text: &str) -> Option<i64> {
    let (sign, name) = text.trim_ascii().strip_prefix('-').map_or((1, text.trim_ascii()), |name| (-1, name));
    let moments = [("infinity", calendar::INFINITY), ("inf", calendar::INFINITY), ("epoch", 0)];
    moments.iter().find(|(known, _)| name.eq_ignore_ascii_case(known)).map(|(_, moment)| sign * moment)
}

/// What text with a date, and optionally a time and a zone, stands for. Each field is in microseconds since 1970.
struct Moment {
    /// The midnight at the start of the date.
    day: i64,
    /// The date and time as they are written, ignoring the zone.
    local: i64,
    /// The time in UTC. `None` if the zone's name is unknown, which is an error only for a TIMESTAMPTZ.
    instant: Option<i64>,
}

/// Reads a timestamp, as a count of the unit of `ty`.
fn timestamp(text: &str, ty: &DataType) -> Option<i64> {
    let read = || moment(text).and_then(|moment| if is_zoned(ty) { moment.instant } else { Some(moment.local) });
    let micros = named_moment(text).or_else(read)?;
    if !has_nanos(ty) {
        return Some(micros);
    }
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let digits = fraction.bytes().take_while(u8::is_ascii_digit).chain(std::iter::repeat(b'0'));
    calendar::to_nanos(micros, digits.skip(6).take(3).fold(0, |nanos, digit| 10 * nanos + i64::from(digit - b'0')))
}

/// Reads a date, then an optional time, then an optional zone.
fn moment(text: &str) -> Option<Moment> {
    let mut text = text.trim_ascii();
    let day = take_date(&mut text)?;
    if take_char(&mut text, &[' ', 'T']).is_none() {
        return text.is_empty().then_some(Moment { day, local: day, instant: Some(day) });
    }
    text = text.trim_ascii_start();
    let local = day + take_clock(&mut text).filter(|clock| *clock <= DAY)?;
    let instant = instant(local, text);
    // DuckDB reads `PM` as an unknown zone and ignores it, which makes the time wrong by twelve hours. We refuse it.
    let is_name = |name: &str| {
        name.chars().all(|c| c.is_ascii_alphabetic() || "/_".contains(c))
            && !["am", "pm"].iter().any(|half| name.eq_ignore_ascii_case(half))
    };
    let is_zone = |zone: &str| is_name(zone) || Zone::of_offset(zone).is_some();
    (instant.is_some() || text.strip_prefix(' ').is_some_and(is_zone)).then_some(Moment { day, local, instant })
}

/// Converts a local time to UTC. `zone` is the text after the time: nothing, `Z`, an offset, or a space and a name.
fn instant(local: i64, zone: &str) -> Option<i64> {
    match zone.strip_prefix(' ') {
        _ if matches!(zone, "" | "Z") => Some(local),
        Some(name) => Zone::named(name.trim_ascii_start())?.instant(local),
        None => Zone::of_offset(zone)?.instant(local),
    }
}

/// Reads a time of day, or takes it from a timestamp. An offset after it is ignored.
fn time(text: &str) -> Option<i64> {
    let mut rest = text.trim_ascii();
    let is_offset = |rest: &str| matches!(rest, "" | "Z") || Zone::of_offset(rest.trim_ascii_start()).is_some();
    let clock = take_clock(&mut rest).filter(|clock| *clock <= DAY && is_offset(rest));
    clock.or_else(|| Some(moment(text)?.local.rem_euclid(DAY)))
}

/// Reads amounts with units, such as `1 year 2.5 days`. A time such as `04:05:06` and the word `ago` may follow.
fn interval(text: &str) -> Option<Interval> {
    let text = text.trim_ascii().trim_start_matches('@');
    let (mut rest, ago) = text.strip_suffix(" ago").map_or((text, false), |rest| (rest, true));
    let mut total = None;
    while let Some(term) = Some(rest.trim_ascii_start()).filter(|term| !term.is_empty()) {
        rest = term;
        let sign = if take_char(&mut rest, &['-']).is_some() { -1 } else { 1 };
        let mut after_clock = rest;
        let amount = if let Some(clock) = take_clock(&mut after_clock) {
            rest = after_clock;
            calendar::interval(0, 0, sign * clock)?
        } else {
            let (number, after) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
            let after = after.trim_ascii_start();
            let (unit, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
            rest = after;
            let bare_seconds = unit.is_empty() && after.is_empty() && total.is_none();
            amount(sign.into(), number, if bare_seconds { Unit::Micros(SECOND) } else { Unit::named(unit)? })?
        };
        total = Some(amount.checked_add(total.unwrap_or(Interval::ZERO))?);
    }
    if ago { total?.checked_neg() } else { total }
}

/// The interval for `number` units. A fraction goes to the smaller fields, so 1.5 days is 1 day and 12 hours. A
/// fraction of a year is rounded to whole months.
fn amount(sign: i128, number: &str, unit: Unit) -> Option<Interval> {
    const ONE: i128 = 1_000_000;
    let millionths = sign * unscaled(number, 6)?;
    let (months, days, micros) = match unit {
        Unit::Months(months) => {
            let total = millionths.checked_mul(months.into())?;
            let days = total % ONE * 30;
            if months < 12 {
                (total / ONE, days / ONE, days % ONE * i128::from(DAY) / ONE)
            } else {
                (rescale(-6)(total)?, 0, 0)
            }
        }
        Unit::Days(days) => {
            let total = millionths.checked_mul(days.into())?;
            (0, total / ONE, total % ONE * i128::from(DAY) / ONE)
        }
        Unit::Micros(micros) => (0, 0, millionths.checked_mul(micros.into())? / ONE),
    };
    calendar::interval(months.try_into().ok()?, days.try_into().ok()?, micros.try_into().ok()?)
}
