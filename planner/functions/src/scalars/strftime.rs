//! `strftime` and `strptime`, by translating DuckDB's specifiers to chrono's.

use chrono::{
    Datelike, NaiveDate, NaiveDateTime, TimeDelta, Weekday,
    format::{Fixed, Item, Numeric, Parsed, StrftimeItems, parse_and_remainder},
};

use super::time::exact_timestamp_type;
use crate::{
    Result,
    cast::{named_moment, print},
    error::invalid,
    kernel::{BuiltInData, Call, Value},
    types::{
        TEXT,
        calendar::{self, to_datetime},
        has_nanos, is_zoned, timestamp,
        zone::Zone,
    },
};

/// A part of a format. The parts that chrono handles differently from DuckDB have variants of their own.
enum FormatPart {
    /// Literal text or a specifier that chrono handles.
    Chrono(Item<'static>),
    /// A fraction of a second, of this many digits.
    Fraction(usize),
    /// `%z`, an offset from UTC.
    Offset,
    /// `%Z`, the name of a time zone.
    Zone,
}

/// Binds `strftime`. The timestamp and the format may come in either order.
pub(super) fn strftime(mut call: Call) -> Result<Value> {
    if call.args.len() == 2 && call.ty(1).is_temporal() {
        call.args.swap(0, 1);
    }
    let ty = exact_timestamp_type(&call.args);
    let call = call.of(&[ty.clone(), TEXT])?;
    let items = parse_format(&call.constant_text(1, "format")?)?.into_iter().flat_map(|part| match part {
        FormatPart::Chrono(item) => vec![item],
        FormatPart::Fraction(digits) => chrono_items(&format!("%{digits}f")).unwrap_or_default(),
        FormatPart::Offset => vec![Item::Literal("+00")],
        FormatPart::Zone => vec![Item::Literal(if is_zoned(&ty) { "UTC" } else { "" })],
    });
    let items: Vec<_> = items.collect();
    let has_nanos = has_nanos(&ty);
    call.map_or_null(TEXT, move |row| {
        let (micros, spare_nanos) = if has_nanos { calendar::split_nanos(row.int(0)) } else { (row.int(0), 0) };
        let Some(moment) = to_datetime(micros) else { return print(row.cell(0).0, row.cell(0).1).ok() };
        let moment = moment + TimeDelta::nanoseconds(spare_nanos);
        Some(match moment.year() {
            1..9999 => moment.format_with_items(items.iter()).to_string(),
            _ => moment.format_with_items(items.iter().map(|item| with_plain_year(item, moment))).to_string(),
        })
    })
}

/// `item`, or literal text in its place if it shows a year outside 0 to 9999. chrono would give such a year a sign and
/// padding, but DuckDB writes the plain number.
fn with_plain_year(item: &Item<'static>, moment: NaiveDateTime) -> Item<'static> {
    let text = match item {
        Item::Numeric(Numeric::Year, _) if !(0..=9999).contains(&moment.year()) => moment.year().to_string(),
        Item::Numeric(Numeric::IsoYear, _) if !(0..=9999).contains(&moment.iso_week().year()) => {
            moment.iso_week().year().to_string()
        }
        Item::Numeric(Numeric::YearMod100, _) if moment.year() < 0 => format!("{:02}", moment.year().abs() % 100),
        other => return other.clone(),
    };
    Item::OwnedLiteral(text.into())
}

/// Binds `strptime`, or `try_strptime` if `lenient`. It takes one format, or a list of formats to try in order.
pub(super) fn strptime(call: Call, lenient: bool) -> Result<Value> {
    let (call, formats) = match call.args.get(1).and_then(Value::as_texts) {
        Some(formats) => {
            let list = call.ty(1).clone();
            (call.of(&[TEXT, list])?, formats)
        }
        None => {
            let call = call.of(&[TEXT, TEXT])?;
            let format = call.constant_text(1, "format")?;
            (call, vec![format])
        }
    };
    let shown = formats.join("' or '");
    let formats = formats.iter().map(|format| parse_format(format.trim_ascii())).collect::<Result<Vec<_>>>()?;
    if formats.iter().any(|format| names_day_twice(format)) {
        return Err(invalid!(
            "the format '{shown}' gives the day in ways that could disagree; use a month and a day, %j, %W or %U with \
             %w, or %G and %V with %u"
        ));
    }
    let has_nanos = formats.iter().flatten().any(|part| matches!(part, FormatPart::Fraction(9)));
    let zoned = formats.iter().flatten().any(|part| matches!(part, FormatPart::Offset | FormatPart::Zone));
    let call = if zoned { call.reading(BuiltInData::ZoneRules) } else { call };
    call.rows(timestamp(has_nanos, zoned), !lenient, move |row| {
        let in_unit = |(micros, spare)| if has_nanos { calendar::to_nanos(micros, spare) } else { Some(micros) };
        let moment = formats.iter().find_map(|format| parse_moment(row.text(0), format)).and_then(in_unit);
        match moment.or_else(|| named_moment(row.text(0))) {
            None if !lenient => Err(format!(
                "'{}' does not fit the format '{shown}'; use try_strptime to get NULL",
                row.text(0).escape_debug()
            )),
            moment => Ok(moment),
        }
    })
}

/// Whether `format` gives the day in several ways that could disagree. DuckDB's result then depends on the order of the
/// specifiers, so we refuse such a format.
fn names_day_twice(format: &[FormatPart]) -> bool {
    let has =
        |wanted: fn(&Item) -> bool| format.iter().any(|part| matches!(part, FormatPart::Chrono(item) if wanted(item)));
    let year = has(|item| matches!(item, Item::Numeric(Numeric::Year | Numeric::YearMod100, _)));
    let month = has(|item| {
        matches!(item, Item::Numeric(Numeric::Month, _) | Item::Fixed(Fixed::ShortMonthName | Fixed::LongMonthName))
    });
    let day = has(|item| matches!(item, Item::Numeric(Numeric::Day, _)));
    let ordinal = has(|item| matches!(item, Item::Numeric(Numeric::Ordinal, _)));
    let from_monday = has(|item| matches!(item, Item::Numeric(Numeric::WeekFromMon, _)));
    let from_sunday = has(|item| matches!(item, Item::Numeric(Numeric::WeekFromSun, _)));
    let iso = has(|item| matches!(item, Item::Numeric(Numeric::IsoYear | Numeric::IsoWeek, _)));
    let weekday_name = has(|item| matches!(item, Item::Fixed(Fixed::ShortWeekdayName | Fixed::LongWeekdayName)));
    let plain_weekday = has(|item| matches!(item, Item::Numeric(Numeric::NumDaysFromSun, _)));
    let iso_weekday = has(|item| matches!(item, Item::Numeric(Numeric::WeekdayFromMon, _)));
    // With a week number, DuckDB ignores a weekday from another system: it needs `%w` with `%W` or `%U`, and `%u` with
    // `%V`.
    let ignores_weekday =
        (from_monday || from_sunday) && (weekday_name || iso_weekday) || iso && (weekday_name || plain_weekday);
    let ways = [month || day, ordinal, from_monday, from_sunday, iso].into_iter().filter(|is_used| *is_used).count();
    // A month and a day settle the date, whatever else is there.
    iso && year || !(month && day && !iso) && (ways > 1 || ignores_weekday)
}

/// Parses a format in chrono's syntax.
fn chrono_items(format: &str) -> Option<Vec<Item<'static>>> {
    StrftimeItems::new(format).parse_to_owned().ok()
}

/// Parses a format in DuckDB's syntax.
fn parse_format(format: &str) -> Result<Vec<FormatPart>> {
    let unknown = || invalid!("'{format}' has a specifier that is not supported; see DuckDB's list for strftime");
    let chrono =
        |format: &str| Ok(chrono_items(format).ok_or_else(unknown)?.into_iter().map(FormatPart::Chrono).collect());
    let mut rest = format;
    let mut parts = Vec::new();
    while let Some((text, specifier)) = rest.split_once('%') {
        let (modifier, specifier) = specifier.split_at(specifier.starts_with('-').into());
        let letter;
        (letter, rest) = specifier.split_at_checked(1).ok_or_else(unknown)?;
        let own: Result<Vec<_>> = match (letter, modifier) {
            ("g", "") => Ok(vec![FormatPart::Fraction(3)]),
            ("f", "") => Ok(vec![FormatPart::Fraction(6)]),
            ("n", "") => Ok(vec![FormatPart::Fraction(9)]),
            ("z", "") => Ok(vec![FormatPart::Offset]),
            ("Z", "") => Ok(vec![FormatPart::Zone]),
            ("c", "") => chrono("%Y-%m-%d %H:%M:%S"),
            ("x", "") => chrono("%Y-%m-%d"),
            _ if "aAbBhdHIjmMpSuwUWVGyYTX%".contains(letter) => chrono(&format!("%{modifier}{letter}")),
            _ => Err(unknown()),
        };
        parts.extend(chrono(text)?.into_iter().chain(own?));
    }
    parts.extend(chrono(rest)?);
    Ok(parts)
}

/// Parses `text` by `format`. Returns the moment in microseconds, and the remaining nanoseconds. A field that the
/// format lacks is taken from 1900-01-01 00:00:00.
fn parse_moment(text: &str, format: &[FormatPart]) -> Option<(i64, i64)> {
    // AM or PM is parsed separately, because DuckDB also allows it with `%H`, and chrono would see a conflict.
    let mut parsed = Parsed::new();
    let mut half = Parsed::new();
    let mut nanos = 0;
    let mut zone = None;
    let mut rest = text.trim_ascii();
    for part in format {
        let leading = |accepts: fn(&u8) -> bool| rest.bytes().take_while(accepts).count();
        rest = match part {
            FormatPart::Chrono(item @ Item::Fixed(Fixed::UpperAmPm)) => read_item(&mut half, rest, item)?,
            FormatPart::Chrono(item) => read_item(&mut parsed, rest, item)?,
            FormatPart::Fraction(most) => {
                let (digits, rest) = rest.split_at(leading(u8::is_ascii_digit).min(*most));
                nanos = digits.parse::<i64>().ok()? * 10_i64.pow(9 - digits.len() as u32);
                rest
            }
            FormatPart::Offset | FormatPart::Zone => {
                let (name, rest) = rest.split_at(match part {
                    FormatPart::Offset => leading(|byte| b"+-:0123456789".contains(byte)),
                    _ => leading(|byte| byte.is_ascii_alphanumeric() || b"+-_/".contains(byte)),
                });
                zone =
                    Some(if matches!(part, FormatPart::Offset) { Zone::of_offset(name) } else { Zone::named(name) }?);
                rest
            }
        };
    }
    let hour = match (parsed.hour_div_12(), parsed.hour_mod_12()) {
        (None, Some(0)) => 12,
        (half, hour) => 12 * half.unwrap_or(0) + hour.unwrap_or(0),
    };
    let hour = half.hour_div_12().map_or(Some(hour), |half| (hour <= 12).then_some(12 * half + hour % 12))?;
    let minute = parsed.minute().unwrap_or(0);
    let second = parsed.second().unwrap_or(0);
    let local = calendar::micros(date(&parsed)?.and_hms_opt(hour, minute, second)?) + nanos / 1000;
    let instant = zone.map_or(Some(local), |zone| zone.instant(local))?;
    rest.is_empty().then_some((instant, nanos % 1000))
}

/// Parses one `item` at the start of `text`, and returns the rest. It rejects what only chrono would accept: a number
/// with a sign or leading space, a missing space, and a short name in place of a long one.
fn read_item<'a>(parsed: &mut Parsed, text: &'a str, item: &Item) -> Option<&'a str> {
    let rest = parse_and_remainder(parsed, text, [item].into_iter()).ok()?;
    let taken = &text[..text.len() - rest.len()];
    let is_exact = match item {
        Item::Numeric(..) => taken.starts_with(|call: char| call.is_ascii_digit()),
        Item::Space(_) | Item::OwnedSpace(_) => !taken.is_empty(),
        Item::Fixed(Fixed::LongMonthName | Fixed::LongWeekdayName) => {
            taken.len() > 3 || taken.eq_ignore_ascii_case("may")
        }
        _ => true,
    };
    is_exact.then_some(rest)
}

/// The date that the parsed fields give, by month and day, by day of the year, or by week.
fn date(parsed: &Parsed) -> Option<NaiveDate> {
    // DuckDB reads a two-digit year as 1969 to 2068. chrono's range starts a year later.
    let short_year = parsed.year_mod_100().map(|year| year + if year < 69 { 2000 } else { 1900 });
    let year = parsed.year().or(short_year).unwrap_or(1900);
    let first = |weekday| NaiveDate::from_weekday_of_month_opt(year, 1, weekday, 1);
    // Week 0 lies in the year before. Week 53 lies in the year after, if this year has only 52.
    let in_week = |week: u32, week_one: NaiveDate| {
        let days = parsed.weekday().map_or(0, |weekday| weekday.days_since(week_one.weekday()));
        week_one.checked_add_signed(TimeDelta::days(7 * (i64::from(week) - 1) + i64::from(days)))
    };
    match (parsed.ordinal(), parsed.isoweek(), parsed.week_from_mon(), parsed.week_from_sun()) {
        _ if let Some(day) = parsed.day() => NaiveDate::from_ymd_opt(year, parsed.month().unwrap_or(1), day),
        (Some(day), ..) => NaiveDate::from_yo_opt(year, day),
        (_, week, ..) if week.is_some() || parsed.isoyear().is_some() => {
            let week_one = NaiveDate::from_isoywd_opt(parsed.isoyear().unwrap_or(year), 1, Weekday::Mon)?;
            in_week(week.unwrap_or(1), week_one)
        }
        (_, _, Some(week), _) => in_week(week, first(Weekday::Mon)?),
        (.., Some(week)) => in_week(week, first(Weekday::Sun)?),
        _ => NaiveDate::from_ymd_opt(year, parsed.month().unwrap_or(1), 1),
    }
}
