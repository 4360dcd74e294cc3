//! Numbers as people write them.

use std::ops::RangeInclusive;

use super::{plain, tally::Spelling};
use crate::input::options::DecimalMark;

/// The full-width forms of `+`, `,`, `-`, `.`, `/` and the digits, which East Asian keyboards type.
const FULL_WIDTH: RangeInclusive<char> = '＋'..='９';
pub const CURRENCY_SIGNS: [char; 5] = ['$', '€', '£', '¥', '₹'];

/// A number, respelled as `-1234.5e6`.
#[derive(Debug, Clone, Copy)]
pub struct Number<'a> {
    plain: &'a str,
    /// It has no fraction and no exponent.
    pub integer: bool,
    /// It has an exponent, or is not finite.
    pub scientific: bool,
    /// It is an identifier, such as `007` or `+41791234567`, whose spelling a number would not keep.
    pub code: bool,
    /// It may be an identifier with a letter in it, such as `2310009E13`.
    pub bare_exponent: bool,
}

impl<'a> Number<'a> {
    /// Reads `text`, which has no spaces around it, into `plain`.
    pub fn parse(text: &str, mark: DecimalMark, plain: &'a mut String) -> Option<Self> {
        if !text.is_ascii() && text.contains(|c: char| FULL_WIDTH.contains(&c)) {
            // East Asian text has a decimal point, and thousands commas.
            let mark = if text.contains(['．', '，']) { DecimalMark::Point } else { mark };
            return Self::parse(&text.chars().map(to_ascii).collect::<String>(), mark, plain);
        }
        plain.clear();
        let (negative, body) = split_sign(text);
        plain.push_str(if negative { "-" } else { "" });
        if is_not_finite(body) {
            plain.push_str(body);
            return Some(Self { plain, integer: false, scientific: true, code: false, bare_exponent: false });
        }
        let (mantissa, exponent) = split_at(body, |byte| byte == b'e' || byte == b'E');
        let (point, other) = if mark == DecimalMark::Point { (b'.', ',') } else { (b',', '.') };
        let (whole, fraction) = split_at(mantissa, |byte| byte == point);
        if is_digits(whole) {
            plain.push_str(whole);
        } else if whole.is_empty() && fraction.is_some() {
            plain.push('0');
        } else {
            ungroup(whole, other, plain)?;
        }
        if let Some(fraction) = fraction {
            is_digits(fraction).then(|| plain.extend([".", fraction]))?;
        }
        if let Some(exponent) = exponent {
            plain.extend(["e", exponent]);
            plain.parse::<f64>().ok().filter(|value| value.is_finite())?;
        }
        let integer = fraction.is_none() && exponent.is_none();
        let code = (whole.len() > 1 && whole.starts_with('0')) || (integer && text.starts_with('+') && whole.len() > 6);
        let bare_exponent = whole.len() > 1 && fraction.is_none() && exponent.is_some_and(is_digits);
        Some(Self { plain, integer, scientific: exponent.is_some(), code, bare_exponent })
    }

    /// The nearest double.
    pub fn to_f64(self) -> Option<f64> {
        self.plain.parse().ok()
    }

    /// The number times 10^`scale`, if that is a whole number.
    pub fn scaled(self, scale: i8) -> Option<i128> {
        if self.integer && scale == 0 {
            return self.plain.parse().ok();
        }
        let (mantissa, exponent) = self.plain.split_once('e').unwrap_or((self.plain, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = fraction.trim_end_matches('0');
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let shift = i64::from(scale) + i64::from(exponent.parse::<i32>().ok()?) - i64::try_from(fraction.len()).ok()?;
        let factor = 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        if shift >= 0 { digits.checked_mul(factor) } else { (digits % factor == 0).then_some(digits / factor) }
    }

    /// The digits before and after the decimal mark.
    pub fn digits(self) -> (usize, usize) {
        let (whole, fraction) = split_at(self.plain.trim_start_matches('-'), |byte| byte == b'.');
        (whole.len(), fraction.map_or(0, str::len))
    }

    /// The digits after the decimal mark, without the zeros at their end.
    pub fn exact_scale(self) -> usize {
        self.plain.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len())
    }

    /// Whether a double keeps every digit that was written.
    pub fn survives_as_double(self) -> bool {
        let digits_of = |text: &str| {
            let mantissa = text.split('e').next().unwrap_or_default();
            mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
        };
        if self.scientific || self.plain.len() <= f64::DIGITS as usize {
            return true;
        }
        if plain::double(self.plain, b'.').is_some() {
            return true;
        }
        let written = digits_of(self.plain);
        self.to_f64().is_some_and(|value| {
            written == digits_of(&format!("{value:e}"))
                || written == digits_of(&format!("{value:.*e}", written.len().clamp(1, 64) - 1))
        })
    }
}

/// The ASCII form of a full-width character. Any other character stays as it is.
fn to_ascii(c: char) -> char {
    if FULL_WIDTH.contains(&c) { char::from(b'+' + (u32::from(c) - u32::from('＋')) as u8) } else { c }
}

/// The number in `text`, if that is a number with a currency sign or a unit, such as `-$12.50`, `15%` or `3 kg`.
pub fn without_unit(text: &str) -> Option<String> {
    let unit = text.rsplit_once(' ').filter(|(_, unit)| unit.len() <= 3 && unit.chars().all(char::is_alphabetic));
    let amount = unit.map_or(text, |(amount, _)| amount);
    let is_sign = |c: char| CURRENCY_SIGNS.contains(&c) || c == '%' || c == '°';
    let number = match amount.split_once(is_sign) {
        // A sign between two digits, as in `5$00`, is no unit.
        Some((before, after)) if before.contains(char::is_numeric) && after.contains(char::is_numeric) => return None,
        Some((before, after)) => [before.trim(), after.trim()].concat(),
        None => unit?.0.trim().to_owned(),
    };
    DecimalMark::ALL.iter().any(|&mark| Number::parse(&number, mark, &mut String::new()).is_some()).then_some(number)
}

/// Whether `text` spells NaN or an infinity, with no sign.
pub fn is_not_finite(text: &str) -> bool {
    ["nan", "inf", "infinity"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether `text` is one or more ASCII digits.
pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits `text` around the first byte that `is_mark` accepts, if there is one.
fn split_at(text: &str, is_mark: impl Fn(u8) -> bool) -> (&str, Option<&str>) {
    text.bytes().position(is_mark).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

/// Removes a leading sign, a trailing minus or the brackets of `(12.5)`, and says whether the number is negative.
fn split_sign(text: &str) -> (bool, &str) {
    let negated = text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix('-'));
    match negated.or_else(|| text.strip_prefix('(')?.strip_suffix(')')) {
        Some(body) => (true, body),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Copies the digits of `1,234,567`, or of the Indian `12,34,567`. One separator must be used throughout.
fn ungroup(whole: &str, other_mark: char, plain: &mut String) -> Option<()> {
    let separator = whole.chars().find(|c| !c.is_ascii_digit())?;
    [other_mark, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'].contains(&separator).then_some(())?;
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let in_groups_of = |size| first.len() <= size && middle.iter().all(|group| group.len() == size);
    let regular = last.len() == 3 && (in_groups_of(3) || (separator == ',' && in_groups_of(2)));
    (regular && !first.starts_with('0') && groups.iter().all(|group| is_digits(group))).then(|| plain.extend(groups))
}

#[cfg(test)]
mod tests {
    use super::{DecimalMark::*, *};

    fn respelled(text: &str, mark: DecimalMark) -> Option<String> {
        Number::parse(text, mark, &mut String::new()).map(|number| number.plain.to_owned())
    }

    #[test]
    fn spellings_become_plain() {
        for text in ["-1234.5", "−1,234.5", "(1234.5)", "1234.5-", "-1'234.5", "-1 234.5", "－１，２３４．５"]
        {
            assert_eq!(respelled(text, Point).as_deref(), Some("-1234.5"), "{text}");
        }
        assert_eq!(respelled("1.234.567,89", Comma).as_deref(), Some("1234567.89"));
        assert_eq!(respelled("12,34,567", Point).as_deref(), Some("1234567"));
        assert_eq!(respelled(",5", Comma).as_deref(), Some("0.5"));
    }

    #[test]
    fn near_misses_are_not_numbers() {
        for text in ["", "-", ".", "1.", "1,23", "0,123", "1,234 567", "1234,567", "1e", "e5", "1e999", "--1", "1.2.3"]
        {
            assert_eq!(respelled(text, Point), None, "{text}");
        }
    }

    #[test]
    fn scaling_never_rounds() {
        let scaled = |text, scale| Number::parse(text, Point, &mut String::new()).unwrap().scaled(scale);
        assert_eq!(scaled("12.0", 0), Some(12));
        assert_eq!(scaled("-0.5", 2), Some(-50));
        assert_eq!(scaled("1.5e3", 0), Some(1500));
        assert_eq!(scaled("1200e-2", 0), Some(12));
        assert_eq!(scaled("1.234", 2), None);
        assert_eq!(scaled("NaN", 0), None);
    }

    #[test]
    fn digits_that_a_double_would_lose_are_noticed() {
        let survives = |text| Number::parse(text, Point, &mut String::new()).unwrap().survives_as_double();
        assert!(survives("0.30000000000000004") && survives("0.10000000000000001") && survives("1.500000000000000000"));
        assert!(!survives("9007199254740993") && !survives("99999999999999.99"));
    }
}
