//! Fast paths for values in their most common spellings, such as `-12.5` and `2024-01-31 13:45:10`.
//!
//! Each function gives `None` for anything else, and the general parsers in `number` and `moment` then decide.

use arrow::datatypes::Date32Type;
use chrono::NaiveDate;

use crate::input::options::DateOrder;

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
/// Every integer with at most this many digits is exact in a double.
pub const SAFE_DIGITS: u32 = 15;

/// The powers of ten that a double holds exactly.
const POWERS_OF_TEN: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];

/// The number `digits` / 10^`scale`.
pub struct Decimal {
    pub is_negative: bool,
    pub digits: u64,
    pub scale: u32,
}

/// Reads digits with an optional minus sign and decimal `mark`, and with no leading zero.
#[inline]
pub fn decimal(text: &str, mark: u8) -> Option<Decimal> {
    let (is_negative, body) = match text.as_bytes() {
        [b'-', body @ ..] => (true, body),
        body => (false, body),
    };
    let mut digits = 0_u64;
    let mut whole_length = body.len();
    for (at, &byte) in body.iter().enumerate() {
        let digit = byte.wrapping_sub(b'0');
        if digit < 10 && digits < u64::MAX / 10 {
            digits = digits * 10 + u64::from(digit);
        } else if byte == mark && whole_length == body.len() && at + 1 < body.len() {
            whole_length = at;
        } else {
            return None;
        }
    }
    let is_regular = whole_length == 1 || (whole_length > 1 && body[0] != b'0');
    is_regular.then(|| Decimal { is_negative, digits, scale: body.len().saturating_sub(whole_length + 1) as u32 })
}

/// Reads a whole number that is at most `max` without its sign.
#[inline]
pub fn integer(text: &str, max: i64) -> Option<i64> {
    let number = decimal(text, b'.').filter(|number| number.scale == 0)?;
    let value = i64::try_from(number.digits).ok().filter(|&value| value <= max)?;
    Some(if number.is_negative { -value } else { value })
}

/// Reads a number, if a double keeps all of its digits.
#[inline]
pub fn double(text: &str, mark: u8) -> Option<f64> {
    let Decimal { is_negative, digits, scale } = decimal(text, mark)?;
    let power = POWERS_OF_TEN.get(scale as usize)?;
    if digits < 10_u64.pow(SAFE_DIGITS) {
        // Both are exact, so the quotient is the nearest double.
        let value = digits as f64 / power;
        return Some(if is_negative { -value } else { value });
    }
    // The digits are kept if value * 10^scale rounds to them. With value = significand / 2^shift, integers can tell.
    let value: f64 = text.parse().ok()?;
    let bits = value.abs().to_bits();
    let significand = u128::from((bits & ((1 << 52) - 1)) | (1 << 52));
    let shift = 1075_u64.checked_sub(bits >> 52).filter(|shift| (1..127).contains(shift))?;
    let rounded = (significand * 10_u128.pow(scale) + (1 << (shift - 1))) >> shift;
    (rounded == u128::from(digits)).then_some(value)
}

/// Reads two ASCII digits as a number.
#[inline]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let tens = tens.wrapping_sub(b'0');
    let ones = ones.wrapping_sub(b'0');
    (tens < 10 && ones < 10).then(|| u32::from(tens * 10 + ones))
}

/// Reads `2024-01-31` as days since 1970, and also `31.01.2024` if the `order` is known.
#[inline]
pub fn date(text: &[u8], order: Option<DateOrder>) -> Option<i32> {
    let (year, month, day) = match *text {
        [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] => ([y0, y1, y2, y3], two_digits(m0, m1)?, two_digits(d0, d1)?),
        [a0, a1, mark @ (b'/' | b'.' | b'-'), b0, b1, other_mark, y0, y1, y2, y3] if mark == other_mark => {
            let first = two_digits(a0, a1)?;
            let second = two_digits(b0, b1)?;
            match order? {
                DateOrder::Dmy => ([y0, y1, y2, y3], second, first),
                DateOrder::Mdy => ([y0, y1, y2, y3], first, second),
                DateOrder::Ymd => return None,
            }
        }
        _ => return None,
    };
    let year = two_digits(year[0], year[1])? * 100 + two_digits(year[2], year[3])?;
    NaiveDate::from_ymd_opt(year.cast_signed(), month, day).map(Date32Type::from_naive_date)
}

/// Reads `13:45:10` or `13:45:10.123456` as microseconds, and gives what follows it.
#[inline]
pub fn clock(text: &[u8]) -> Option<(i64, &[u8])> {
    let [h0, h1, b':', m0, m1, b':', s0, s1, ref rest @ ..] = *text else { return None };
    let hour = two_digits(h0, h1)?;
    let minute = two_digits(m0, m1)?;
    let second = two_digits(s0, s1)?;
    (hour < 24 && minute < 60 && second < 60).then_some(())?;
    let micros = i64::from(hour * 3600 + minute * 60 + second) * 1_000_000;
    let [b'.', rest @ ..] = rest else { return Some((micros, rest)) };
    let length = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (1..=6).contains(&length).then_some(())?;
    let fraction = rest[..length].iter().fold(0, |sum, byte| sum * 10 + i64::from(byte - b'0'));
    Some((micros + fraction * 10_i64.pow(6 - length as u32), &rest[length..]))
}

/// Reads a date with a time, as microseconds since 1970 in UTC, and gives its offset in minutes if it has one.
#[inline]
pub fn timestamp(text: &[u8], order: Option<DateOrder>) -> Option<(i64, Option<i64>)> {
    let (day, [b' ' | b'T', time @ ..]) = text.split_at_checked(10)? else { return None };
    let (micros, zone) = clock(time)?;
    let minutes = |sign, hours: Option<u32>, minutes: Option<u32>| {
        let hours = hours.filter(|&hours| hours < 24)?;
        let minutes = minutes.filter(|&minutes| minutes < 60)?;
        Some(i64::from(hours * 60 + minutes) * if sign == b'-' { -1 } else { 1 })
    };
    let offset = match *zone {
        [] => None,
        [b'Z'] => Some(0),
        [sign @ (b'+' | b'-'), h0, h1] => Some(minutes(sign, two_digits(h0, h1), Some(0))?),
        [sign @ (b'+' | b'-'), h0, h1, b':', m0, m1] => Some(minutes(sign, two_digits(h0, h1), two_digits(m0, m1))?),
        _ => return None,
    };
    Some((i64::from(date(day, order)?) * MICROS_PER_DAY + micros - offset.unwrap_or(0) * 60_000_000, offset))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::input::text::moment::Moment;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_plain_number_is_the_nearest_double_and_keeps_its_digits(text in r"-?[0-9]{0,17}(\.0{0,4}[0-9]{0,17})?") {
            if let Some(value) = double(&text, b'.') {
                prop_assert_eq!(value.to_bits(), text.parse::<f64>().unwrap().to_bits());
                let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                prop_assert_eq!(format!("{value:.scale$}"), text.clone());
            }
            prop_assert!(integer(&text, i64::MAX).is_none_or(|value| text.parse() == Ok(value)));
        }

        #[test]
        fn a_plain_timestamp_is_read_as_by_the_general_parser(
            text in r"(20[0-9]{2}-[01][0-9]-[0-3][0-9]|[0-3][0-9]/[01][0-9]/20[0-9]{2})[ T][0-2][0-9]:[0-6][0-9]:[0-6][0-9](\.[0-9]{1,6})?(Z|[+-][0-2][0-9](:[0-6]0)?)?",
        ) {
            let general = Moment::parse(&text, DateOrder::Dmy).map(|moment| moment.at.and_utc().timestamp_micros());
            prop_assert_eq!(timestamp(text.as_bytes(), Some(DateOrder::Dmy)).map(|(micros, _)| micros), general);
        }
    }

    #[test]
    fn doubles_as_programs_print_them_take_the_fast_path() {
        for value in [0.1 + 0.2, 1.0 / 3.0, -12_345.678_901_234_567, 0.000_123_456_789_012_345_68] {
            assert_eq!(double(&value.to_string(), b'.'), Some(value));
        }
    }
}
