//! Time zones. The rules are those bundled with jiff, never the machine's, so a local time is the same everywhere.

use std::sync::LazyLock;

use jiff::{
    Timestamp,
    tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase},
};

use super::calendar::{DAY, HOUR, MINUTE, SECOND};

/// The IANA time zone database.
static RULES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// The three-letter names that DuckDB accepts beside IANA's, and the zones that they stand for.
const SHORT_NAMES: [(&str, &str); 25] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Maputo"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// The Gregorian calendar repeats after 400 years, weekdays included.
const CYCLE: i64 = 146_097 * DAY;

/// A time zone. All of its times are in microseconds since 1970.
#[derive(Debug, Clone)]
pub(crate) enum Zone {
    /// A zone of the IANA database, whose offset changes over time.
    Rules(TimeZone),
    /// A constant offset, in microseconds ahead of UTC.
    Fixed(i64),
}

impl Zone {
    /// The zone of a name in any letter case, such as `Europe/Paris`, `PST` or `UTC+2`.
    pub fn named(name: &str) -> Option<Self> {
        let short = SHORT_NAMES.iter().find(|(short, _)| short.eq_ignore_ascii_case(name));
        if let Ok(rules) = RULES.get(short.map_or(name, |(_, long)| long)) {
            return (!rules.is_unknown()).then_some(Self::Rules(rules));
        }
        let offset = name.strip_prefix("UTC").or_else(|| name.strip_prefix("GMT"))?;
        match offset.as_bytes() {
            [sign, hour] => Self::of_offset(&format!("{}0{}", char::from(*sign), char::from(*hour))),
            [_, _, _] | [_, _, _, b':', _, _] => Self::of_offset(offset),
            _ => None,
        }
    }

    /// The zone of an offset such as `+02`, `-0530` or `+02:00:30`.
    pub fn of_offset(text: &str) -> Option<Self> {
        let (sign, mut rest) = match text.split_at_checked(1)? {
            ("+", rest) => (1, rest),
            ("-", rest) => (-1, rest),
            _ => return None,
        };
        let mut micros = 0;
        for unit in [HOUR, MINUTE, SECOND] {
            let digits;
            (digits, rest) = rest.strip_prefix(':').filter(|_| unit != HOUR).unwrap_or(rest).split_at_checked(2)?;
            micros += unit * i64::from(digits.parse::<u8>().ok().filter(|_| !digits.starts_with('+'))?);
            if rest.is_empty() {
                return Some(Self::Fixed(sign * micros));
            }
        }
        None
    }

    /// Converts a time in UTC to this zone's local time.
    pub fn local(&self, instant: i64) -> Option<i64> {
        instant.checked_add(match self {
            Self::Fixed(offset) => *offset,
            Self::Rules(rules) => micros(rules.to_offset(with_same_rules(instant)?)),
        })
    }

    /// Converts this zone's local time to UTC.
    ///
    /// A local time that was skipped when the clocks went forward uses the offset from before the change. For a local
    /// time that occurred twice, the later one is taken.
    pub fn instant(&self, local: i64) -> Option<i64> {
        local.checked_sub(match self {
            Self::Fixed(offset) => *offset,
            Self::Rules(rules) => {
                match rules.to_ambiguous_timestamp(Offset::UTC.to_datetime(with_same_rules(local)?)).offset() {
                    AmbiguousOffset::Unambiguous { offset }
                    | AmbiguousOffset::Gap { before: offset, .. }
                    | AmbiguousOffset::Fold { after: offset, .. } => micros(offset),
                }
            }
        })
    }
}

/// An offset from UTC in microseconds.
fn micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

/// A timestamp at which every zone has the same offset as at `moment`. jiff ends at the year 9999, so a far moment is
/// moved back by whole cycles of the calendar.
fn with_same_rules(moment: i64) -> Option<Timestamp> {
    let near = if moment > 2 * CYCLE { CYCLE + moment % CYCLE } else { moment.max(-2 * CYCLE) };
    Timestamp::from_second(near.div_euclid(SECOND)).ok()
}
