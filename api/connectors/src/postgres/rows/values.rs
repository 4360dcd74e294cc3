//! Reads PostgreSQL's text for a value. Most of it is what SQL's `CAST` reads.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, BinaryArray, IntervalMonthDayNanoArray, ListArray, StringArray, StringBuilder},
    buffer::OffsetBuffer,
    datatypes::{DataType, FieldRef, IntervalMonthDayNano},
};
use ripple_engine::internal::cast_as_sql;

/// `texts` as values of `to`, or `None` if one of them does not fit. Only with `rounds` may a decimal lose digits.
pub fn convert(texts: &StringArray, to: &DataType, rounds: bool) -> Option<ArrayRef> {
    fn each<T, A: FromIterator<Option<T>>>(texts: &StringArray, read: impl Fn(&str) -> Option<T>) -> Option<A> {
        texts.iter().map(|text| text.map_or(Some(None), |text| read(text).map(Some))).collect()
    }
    let cast = |texts: StringArray| cast_as_sql(&(Arc::new(texts) as ArrayRef), to).ok();
    let any = |test: &dyn Fn(&str) -> bool| texts.iter().flatten().any(test);
    match to {
        DataType::Utf8 => Some(Arc::new(texts.clone())),
        DataType::List(item) => lists(texts, item, rounds),
        DataType::Binary => Some(Arc::new(each::<_, BinaryArray>(texts, bytes)?)),
        DataType::Interval(_) => Some(Arc::new(each::<_, IntervalMonthDayNanoArray>(texts, interval)?)),
        DataType::Decimal128(_, scale) if !rounds && any(&|text| places(text) > *scale as usize) => None,
        DataType::Date32 | DataType::Timestamp(..) if any(&|text| text.ends_with(" BC")) => {
            cast(each(texts, |text| Some(with_era_after_date(text)))?)
        }
        _ => cast(texts.clone()),
    }
}

/// The decimal places that a number needs.
fn places(number: &str) -> usize {
    number.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len())
}

/// Turns `0044-03-15 12:00:00 BC` into `0044-03-15 (BC) 12:00:00`.
fn with_era_after_date(text: &str) -> String {
    let Some(text) = text.strip_suffix(" BC") else { return text.to_owned() };
    let (date, time) = text.split_at(text.find(' ').unwrap_or(text.len()));
    format!("{date} (BC){time}")
}

/// Reads `\x` and then hexadecimal digits.
fn bytes(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (pairs, []) = text.strip_prefix("\\x")?.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|[high, low]| Some((digit(*high)? << 4 | digit(*low)?) as u8)).collect()
}

/// Reads an interval of ISO 8601, such as `P1Y-2M3DT4H5M-6.5S`.
fn interval(text: &str) -> Option<IntervalMonthDayNano> {
    let text = text.strip_prefix('P')?;
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let terms = |part: &str| -> Option<Vec<(char, i128)>> {
        let term = |term: &str| {
            let (number, unit) = term.split_at_checked(term.len() - 1)?;
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let digits = if unit == "S" { format!("{whole}{fraction:0<9}") } else { whole.to_owned() };
            Some((unit.chars().next()?, digits.parse().ok()?))
        };
        part.split_inclusive(|c: char| c.is_ascii_uppercase()).map(term).collect()
    };
    let (date, time) = (terms(date)?, terms(time)?);
    let of = |terms: &[(char, i128)], unit| terms.iter().find(|term| term.0 == unit).map_or(0, |term| term.1);
    let minutes = of(&time, 'H').checked_mul(60)?.checked_add(of(&time, 'M'))?;
    Some(IntervalMonthDayNano::new(
        of(&date, 'Y').checked_mul(12)?.checked_add(of(&date, 'M'))?.try_into().ok()?,
        of(&date, 'D').try_into().ok()?,
        minutes.checked_mul(60_000_000_000)?.checked_add(of(&time, 'S'))?.try_into().ok()?,
    ))
}

/// Reads arrays such as `{1,NULL,"a b"}`.
fn lists(texts: &StringArray, item: &FieldRef, rounds: bool) -> Option<ArrayRef> {
    let is_nested = matches!(item.data_type(), DataType::List(_));
    let mut items = StringBuilder::new();
    let lengths = texts.iter().map(|text| text.map_or(Some(0), |text| split_array(text, is_nested, &mut items)));
    let offsets = OffsetBuffer::from_lengths(lengths.collect::<Option<Vec<_>>>()?);
    let items = convert(&items.finish(), item.data_type(), rounds)?;
    Some(Arc::new(ListArray::try_new(item.clone(), offsets, items, texts.nulls().cloned()).ok()?))
}

/// Adds the items of an array to `items`, and returns their number. If `is_nested`, they are arrays too.
fn split_array(text: &str, is_nested: bool, items: &mut StringBuilder) -> Option<usize> {
    // Bounds that do not start at 1 come first, as in `[0:1]={5,6}`.
    let text = if text.starts_with('[') { text.split_once('=')?.1 } else { text };
    let mut rest = text.strip_prefix('{')?.strip_suffix('}')?;
    let mut count = 0;
    while !rest.is_empty() {
        let (item, after) = rest.split_at(item_length(rest));
        match item.strip_prefix('"').and_then(|item| item.strip_suffix('"')) {
            Some(quoted) => items.append_value(without_backslashes(quoted)),
            None if item == "NULL" => items.append_null(),
            None if item.starts_with('{') != is_nested => return None,
            None => items.append_value(item),
        }
        rest = after.strip_prefix(',').unwrap_or(after);
        count += 1;
    }
    Some(count)
}

/// The length of `items` up to the first comma that is outside quotes and braces.
fn item_length(items: &str) -> usize {
    let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
    let is_end = |byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' => depth += 1,
            b'}' => depth -= 1,
            _ => return byte == b',' && depth == 0,
        }
        false
    };
    items.bytes().position(is_end).unwrap_or(items.len())
}

fn without_backslashes(text: &str) -> String {
    let mut characters = text.chars();
    std::iter::from_fn(|| characters.next().and_then(|next| if next == '\\' { characters.next() } else { Some(next) }))
        .collect()
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;

    fn shown(text: &str, to: &DataType) -> Option<String> {
        convert(&StringArray::from(vec![text]), to, false).map(|array| array_value_to_string(&array, 0).unwrap())
    }

    #[test]
    fn arrays_keep_their_quoted_items() {
        let texts = DataType::new_list(DataType::Utf8, true);
        let nested = DataType::new_list(texts.clone(), true);
        assert_eq!(shown(r#"{a,"NULL",NULL,"b,\"}\\",""}"#, &texts).unwrap(), r#"[a, NULL, , b,"}\, ]"#);
        assert_eq!(shown(r#"[0:1][1:1]={{"},"},{b}}"#, &nested).unwrap(), "[[},], [b]]");
        assert_eq!((shown("{{a}}", &texts), shown("{a}", &nested)), (None, None));
    }

    #[test]
    fn each_part_of_an_interval_has_its_own_sign() {
        assert_eq!(interval("P-1Y2M3DT-1H1M-0.5S"), Some(IntervalMonthDayNano::new(-10, 3, -3_540_500_000_000)));
        assert_eq!(interval("PT0S"), Some(IntervalMonthDayNano::ZERO));
        assert_eq!((interval("infinity"), interval("PT9999999999H")), (None, None));
    }

    #[test]
    fn a_decimal_is_not_rounded() {
        let cents = DataType::Decimal128(38, 2);
        assert_eq!(shown("1.2500", &cents).unwrap(), "1.25");
        assert_eq!((shown("1.251", &cents), shown("NaN", &cents)), (None, None));
    }
}
