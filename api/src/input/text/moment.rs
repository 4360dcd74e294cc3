//! Dates and times as people write them.

use chrono::{DateTime, Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};

use super::number::is_digits;
use crate::input::options::DateOrder;

/// The first of the hundred years that two digits stand for, as in POSIX.
pub const CENTURY_START: i32 = 1969;

/// A date, perhaps with a time of day.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    /// In UTC, if it was written with an offset.
    pub at: NaiveDateTime,
    pub has_time: bool,
    pub offset: Option<TimeDelta>,
    /// Its year had two digits.
    pub short_year: bool,
}

impl Moment {
    /// Reads `text`, which has no spaces around it. `order` matters only where the date does not show its own.
    pub fn parse(text: &str, order: DateOrder) -> Option<Self> {
        Self::parse_in_century(text, order, CENTURY_START)
    }

    /// As [`Self::parse`], with a two-digit year in the hundred years from `century_start`.
    pub fn parse_in_century(text: &str, order: DateOrder, century_start: i32) -> Option<Self> {
        let (date, clock) = match text.find(':') {
            Some(colon) => {
                let date = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
                (date.strip_suffix([' ', 'T'])?.trim_end_matches([' ', ',']), Some(&text[date.len()..]))
            }
            None => (text, None),
        };
        let (date, short_year) = parse_date(date, order, century_start)?;
        let (time, offset) = clock.map_or(Some((NaiveTime::MIN, None)), parse_clock)?;
        let at = date.and_time(time).checked_sub_signed(offset.unwrap_or_default())?;
        Some(Self { at, has_time: clock.is_some(), offset, short_year })
    }
}

/// Reads `20240131`. Such a value is a number, except in a column that is known to hold dates.
pub fn parse_compact_date(text: &str) -> Option<Moment> {
    (text.len() == 8 && is_digits(text)).then_some(())?;
    let date = NaiveDate::from_ymd_opt(text[..4].parse().ok()?, small(&text[4..6])?, small(&text[6..])?)?;
    Some(Moment { at: date.into(), has_time: false, offset: None, short_year: false })
}

/// 1 for the date `infinity`, and -1 for `-infinity`.
pub fn parse_infinity(text: &str) -> Option<i64> {
    [("infinity", 1), ("-infinity", -1)].iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|(_, sign)| *sign)
}

/// Reads an instant on the command line, where the year must come first.
pub fn parse_instant(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let moment = Moment::parse(text.trim(), DateOrder::Ymd).filter(|moment| !moment.short_year);
    moment
        .map(|moment| moment.at.and_utc())
        .ok_or("expected a time such as '2026-03-01 12:30:00' or 2026-03-01T12:30:00+01:00")
}

/// Reads a time of day with no offset.
pub fn parse_time(text: &str) -> Option<NaiveTime> {
    parse_clock(text).and_then(|(time, offset)| offset.is_none().then_some(time))
}

/// Reads a date with no time, and says whether its year had two digits.
fn parse_date(text: &str, order: DateOrder, century_start: i32) -> Option<(NaiveDate, bool)> {
    let mut parts = text.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty());
    let a = parts.next()?;
    let b = parts.next()?;
    let c = parts.next()?;
    if parts.next().is_some() || !text.starts_with(a) || !text.ends_with(c) {
        return None;
    }
    let (year, month, day) = if let Some(month) = month_named(a) {
        (c, month, b)
    } else if let Some(month) = month_named(b) {
        if a.len() == 4 && is_digits(a) { (a, month, c) } else { (c, month, a) }
    } else {
        let separator = text[a.len()..].chars().next().filter(|c| ['-', '/', '.'].contains(c))?;
        // `1.2.10` is a version, not a date.
        let dated = a.len() == 4 || c.len() == 4 || separator == '/' || (a.len() == 2 && b.len() == 2);
        (dated && text.matches(separator).count() == 2).then_some(())?;
        match order {
            _ if a.len() == 4 => (a, small(b)?, c),
            DateOrder::Ymd => (a, small(b)?, c),
            DateOrder::Dmy => (c, small(b)?, a),
            DateOrder::Mdy => (c, small(a)?, b),
        }
    };
    let day = ["st", "nd", "rd", "th"].iter().find_map(|ordinal| day.strip_suffix(ordinal)).unwrap_or(day);
    let number: i32 = year.parse().ok().filter(|_| is_digits(year))?;
    let full_year = match year.len() {
        4 => number,
        2 => century_start + (number - century_start).rem_euclid(100),
        _ => return None,
    };
    Some((NaiveDate::from_ymd_opt(full_year, month, small(day)?)?, year.len() == 2))
}

/// The number of the month with this English name or abbreviation.
fn month_named(text: &str) -> Option<u32> {
    let text = if text.eq_ignore_ascii_case("sept") { "sep" } else { text };
    text.parse::<Month>().ok().map(|month| month.number_from_month())
}

/// Reads a number of one or two digits.
fn small(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| text.len() <= 2 && is_digits(text))
}

/// Reads `13:45`, `1:45:10.5 PM` or `13:45:10+02:00`.
fn parse_clock(text: &str) -> Option<(NaiveTime, Option<TimeDelta>)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !matches!(c, ':' | '.' | ',')).unwrap_or(text.len());
    let (hour, rest) = text[..end].split_once(':')?;
    let (minute, second) = rest.split_once(':').unwrap_or((rest, "00"));
    let (second, fraction) = second.split_once(['.', ',']).unwrap_or((second, "0"));
    (minute.len() == 2 && second.len() == 2 && fraction.len() <= 9 && is_digits(fraction)).then_some(())?;
    let nanos = fraction.parse::<u32>().ok()? * 10_u32.pow(9 - fraction.len() as u32);

    let suffix = text[end..].trim_start();
    let half = |name: &str| suffix.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(name));
    let (hour, zone) = match small(hour)? {
        hour @ 1..=12 if half("am") => (hour % 12, suffix[2..].trim_start()),
        hour @ 1..=12 if half("pm") => (hour % 12 + 12, suffix[2..].trim_start()),
        hour => (hour, suffix),
    };
    let offset = if zone.is_empty() { None } else { Some(parse_offset(zone)?) };
    Some((NaiveTime::from_hms_nano_opt(hour, small(minute)?, small(second)?, nanos)?, offset))
}

/// Reads `Z`, `UTC`, `+02`, `+0200` or `+02:00`.
fn parse_offset(zone: &str) -> Option<TimeDelta> {
    if ["Z", "UTC", "GMT"].iter().any(|name| zone.eq_ignore_ascii_case(name)) {
        return Some(TimeDelta::zero());
    }
    let digits = zone.strip_prefix(['+', '-'])?;
    let (hours, rest) = digits.split_at_checked(2)?;
    let minutes = if rest.is_empty() { 0 } else { small(rest.strip_prefix(':').unwrap_or(rest))? };
    let hours = small(hours).filter(|&hours| hours < 24 && minutes < 60)?;
    let offset = TimeDelta::minutes(i64::from(hours * 60 + minutes));
    Some(if zone.starts_with('-') { -offset } else { offset })
}

#[cfg(test)]
mod tests {
    use super::{DateOrder::*, *};

    fn read(text: &str, order: DateOrder) -> Option<String> {
        Moment::parse(text, order).map(|moment| moment.at.to_string())
    }

    #[test]
    fn a_date_that_shows_its_order_needs_none() {
        for text in ["2024-02-03", "2024/2/3", "3 Feb 2024", "03-FEB-24", "February 3rd, 2024", "2024-Feb-03"] {
            for order in [Dmy, Mdy, Ymd] {
                assert_eq!(read(text, order).as_deref(), Some("2024-02-03 00:00:00"), "{text}");
            }
        }
    }

    #[test]
    fn clocks_and_offsets() {
        for text in ["2/3/2024 1:45 PM", "2024-02-03T15:45:00+02:00", "2024-02-03 08:15:00-0530", "2/3/24, 13:45 UTC"] {
            assert_eq!(read(text, Mdy).as_deref(), Some("2024-02-03 13:45:00"), "{text}");
        }
        assert_eq!(read("2024-02-03 12:00:00.25 am", Dmy).as_deref(), Some("2024-02-03 00:00:00.250"));
    }

    #[test]
    fn near_misses_are_not_dates() {
        for text in ["1.2.10", "2023-02-29", "2024-02/03", "1 2 2024", "2024-02-03 25:00", "2024-02-03 10:00 EST", ":"]
        {
            assert_eq!(read(text, Dmy), None, "{text}");
        }
    }
}
