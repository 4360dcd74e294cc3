//! Functions of text. Positions count characters, from 1.

use std::{collections::BTreeSet, fmt::Write, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, StringArray, StringBuilder},
    buffer::OffsetBuffer,
    datatypes::DataType,
};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};
use unicode_segmentation::UnicodeSegmentation;

use super::{Function, format};
use crate::{
    Result,
    error::RowResult,
    kernel::{
        BuiltInData::Unicode,
        Call, Role, Value,
        rows::{Row, check_bytes, map_rows},
    },
    logic, scalars,
    types::{BIGINT, BLOB, BOOLEAN, DOUBLE, INTEGER, TEXT, list_of},
};

/// The longest text that `repeat`, `lpad` and `rpad` may build.
const MAX_BYTES: usize = 1 << 28;

pub(super) const FUNCTIONS: &[Function] = &[
    ("lower lcase", |call| change_case(call, <[u8]>::to_ascii_lowercase, lower)),
    ("upper ucase", |call| change_case(call, <[u8]>::to_ascii_uppercase, upper)),
    ("length len char_length character_length", |call| match call.ty(0) {
        DataType::List(_) => scalars::call("array_length", call.args),
        _ => call.of(&[TEXT])?.map(BIGINT, |row| length(row.text(0))),
    }),
    ("strlen", |call| call.of(&[TEXT])?.map(BIGINT, |row| row.text(0).len() as i64)),
    ("bit_length", |call| call.of(&[TEXT])?.map(BIGINT, |row| 8 * row.text(0).len() as i64)),
    ("octet_length", |call| call.of(&[BLOB])?.map(BIGINT, |row| row.blob(0).len() as i64)),
    ("trim", |call| trim(call, |text, unwanted| text.trim_matches(unwanted))),
    ("ltrim", |call| trim(call, |text, unwanted| text.trim_start_matches(unwanted))),
    ("rtrim", |call| trim(call, |text, unwanted| text.trim_end_matches(unwanted))),
    ("substr substring", |call| {
        let call = call.or_default(2, Value::constant(i64::from(u32::MAX))).of(&[TEXT, BIGINT, BIGINT])?;
        call.map(TEXT, |row| substring(row.text(0), row.int(1), row.int(2)))
    }),
    ("left", |call| {
        call.of(&[TEXT, BIGINT])?.map(TEXT, |row| match (row.text(0), row.int(1)) {
            (text, count @ 0..) => char_range(text, 0, count),
            (text, count) => char_range(text, 0, length(text) + count),
        })
    }),
    ("right", |call| {
        call.of(&[TEXT, BIGINT])?.map(TEXT, |row| match (row.text(0), row.int(1)) {
            (text, count @ 0..) => char_range(text, length(text) - count, i64::MAX),
            (text, count) => char_range(text, count.saturating_neg(), i64::MAX),
        })
    }),
    ("lpad", |call| {
        call.of(&[TEXT, BIGINT, TEXT])?.try_map(TEXT, |row| pad(row).map(|(text, padding)| padding + &text))
    }),
    ("rpad", |call| {
        call.of(&[TEXT, BIGINT, TEXT])?.try_map(TEXT, |row| pad(row).map(|(text, padding)| text + &padding))
    }),
    ("repeat", |call| {
        call.of(&[TEXT, BIGINT])?.checked(TEXT, |row| {
            let times = row.int(1).try_into().unwrap_or(0);
            (row.text(0).len().checked_mul(times)? <= MAX_BYTES).then(|| row.text(0).repeat(times))
        })
    }),
    ("replace", |call| {
        call.of(&[TEXT, TEXT, TEXT])?.map(TEXT, |row| match row.text(1) {
            "" => row.text(0).to_owned(),
            old => row.text(0).replace(old, row.text(2)),
        })
    }),
    ("translate", |call| {
        call.of(&[TEXT, TEXT, TEXT])?.map(TEXT, |row| {
            let swap = |character| {
                row.text(1)
                    .chars()
                    .position(|from| from == character)
                    .map_or(Some(character), |at| row.text(2).chars().nth(at))
            };
            row.text(0).chars().filter_map(swap).collect::<String>()
        })
    }),
    ("reverse", |call| {
        call.reading(Unicode).of(&[TEXT])?.map(TEXT, |row| match row.text(0) {
            text if text.is_ascii() => text.chars().rev().collect::<String>(),
            text => text.graphemes(true).rev().collect(),
        })
    }),
    ("concat", |call| match call.args.iter().any(|arg| matches!(arg.ty, DataType::List(_))) {
        true => scalars::call("list_concat", call.args),
        false => join_text(Call::new("concat_ws", [vec![Value::constant("")], call.args].concat()), true),
    }),
    ("concat_ws", |mut call| {
        let separator = call.args.first().cloned();
        // The items of a list argument are joined with the same separator. An empty list is skipped, as NULL is.
        for list in call.args.iter_mut().skip(1).filter(|arg| matches!(arg.ty, DataType::List(_))) {
            let joined = scalars::call(
                "array_to_string",
                [list.clone()].into_iter().chain(separator.clone()).collect::<Vec<_>>(),
            )?;
            *list = logic::case(vec![(scalars::call("array_length", [list.clone()])?, joined)], None)?;
        }
        join_text(call, true)
    }),
    ("||", |call| match call.args.iter().find(|arg| !arg.ty.is_null()).map(|arg| &arg.ty) {
        Some(DataType::List(_)) => super::list::concat(call, false),
        Some(&BLOB) => call.of(&[BLOB, BLOB])?.map(BLOB, |row| [row.blob(0), row.blob(1)].concat()),
        _ => join_text(
            Call::new("||", [vec![Value::constant("")], call.args].concat()).with_role(Role::Concatenation),
            false,
        ),
    }),
    ("contains", |call| match call.ty(0) {
        DataType::List(_) => scalars::call("list_contains", call.args),
        DataType::Map(..) => scalars::call("map_contains", call.args),
        _ => text_predicate(call, |text, part| text.contains(part)),
    }),
    ("starts_with prefix", |call| text_predicate(call, |text, part| text.starts_with(part))),
    ("ends_with suffix", |call| text_predicate(call, |text, part| text.ends_with(part))),
    ("strpos instr position", |call| {
        call.of(&[TEXT, TEXT])?
            .map(BIGINT, |row| row.text(0).find(row.text(1)).map_or(0, |at| length(&row.text(0)[..at]) + 1))
    }),
    ("split_part", |call| {
        call.of(&[TEXT, TEXT, BIGINT])?.map(TEXT, |row| {
            let parts = split(row.text(0), row.text(1));
            super::list::index_of(row.int(2), parts.len()).map_or("", |index| parts[index]).to_owned()
        })
    }),
    ("string_split str_split string_to_array split", |call| {
        call.of(&[TEXT, TEXT])?.batches(list_of(TEXT), false, |operands| {
            let texts = operands.array(0)?;
            let separators = operands.array(1)?;
            let mut lists = arrow::array::ListBuilder::new(StringBuilder::new());
            for (text, separator) in texts.as_string::<i32>().iter().zip(separators.as_string::<i32>()) {
                let parts = text.map(|text| separator.map_or(vec![text], |separator| split(text, separator)));
                lists.append_option(parts.map(|parts| parts.into_iter().map(Some)));
            }
            Ok(Arc::new(lists.finish()) as ArrayRef)
        })
    }),
    ("ascii", |call| call.of(&[TEXT])?.map(INTEGER, |row| row.text(0).chars().next().map_or(0, |first| first as i32))),
    ("unicode ord", |call| {
        call.of(&[TEXT])?.map(INTEGER, |row| row.text(0).chars().next().map_or(-1, |first| first as i32))
    }),
    ("chr", |call| {
        call.of(&[BIGINT])?.checked(TEXT, |row| Some(char::from_u32(row.int(0).try_into().ok()?)?.to_string()))
    }),
    ("levenshtein editdist3", |call| {
        call.of(&[TEXT, TEXT])?.map(BIGINT, |row| strsim::levenshtein(row.text(0), row.text(1)) as i64)
    }),
    ("damerau_levenshtein", |call| {
        call.of(&[TEXT, TEXT])?.map(BIGINT, |row| strsim::damerau_levenshtein(row.text(0), row.text(1)) as i64)
    }),
    ("strip_accents", |call| {
        call.reading(Unicode).of(&[TEXT])?.map(TEXT, |row| {
            row.text(0).nfd().filter(|character| !is_combining_mark(*character)).nfc().collect::<String>()
        })
    }),
    ("nfc_normalize", |call| call.reading(Unicode).of(&[TEXT])?.map(TEXT, |row| row.text(0).nfc().collect::<String>())),
    ("jaro_similarity", |call| similarity(call, strsim::jaro)),
    ("jaro_winkler_similarity", |call| similarity(call, strsim::jaro_winkler)),
    ("jaccard", |call| {
        call.of(&[TEXT, TEXT])?.try_map(DOUBLE, |row| {
            let [a, b] = [0, 1].map(|operand| row.text(operand).chars().collect::<BTreeSet<_>>());
            match a.is_empty() || b.is_empty() {
                true => Err("`jaccard` cannot take empty text".into()),
                false => Ok(a.intersection(&b).count() as f64 / a.union(&b).count() as f64),
            }
        })
    }),
    ("hamming mismatches", |call| {
        call.of(&[TEXT, TEXT])?.try_map(BIGINT, |row| match strsim::hamming(row.text(0), row.text(1)) {
            Ok(distance) if !row.text(0).is_empty() => Ok(distance as i64),
            _ => Err("`hamming` takes two texts of one length, which is not 0".into()),
        })
    }),
    ("overlay", |call| {
        call.or_default(3, Value::constant(-1_i64)).of(&[TEXT, TEXT, BIGINT, BIGINT])?.map(TEXT, |row| {
            let start = row.int(2).saturating_sub(1);
            let end = start.saturating_add(if row.int(3) < 0 { length(row.text(1)) } else { row.int(3) });
            char_range(row.text(0), 0, start) + row.text(1) + &char_range(row.text(0), end, i64::MAX)
        })
    }),
    ("length_grapheme", |call| {
        call.reading(Unicode).of(&[TEXT])?.map(BIGINT, |row| row.text(0).graphemes(true).count() as i64)
    }),
    ("left_grapheme", |call| graphemes(call, |count, length| (0, if count < 0 { length + count } else { count }))),
    ("right_grapheme", |call| {
        graphemes(call, |count, length| (if count < 0 { count.saturating_neg() } else { length - count }, length))
    }),
    ("substring_grapheme", |call| {
        let call =
            call.reading(Unicode).or_default(2, Value::constant(i64::from(u32::MAX))).of(&[TEXT, BIGINT, BIGINT])?;
        call.map(TEXT, |row| grapheme_range(row.text(0), |length| substring_range(row.int(1), row.int(2), || length)))
    }),
    ("printf", format::printf),
    ("format", format::format),
];

/// The number of characters in `text`.
pub(super) fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The characters from index `start` up to but not including `end`, counted from 0. Indexes outside the text are moved
/// to its ends.
pub(super) fn char_range(text: &str, start: i64, end: i64) -> String {
    let offset = |position: i64| match position.try_into().unwrap_or(0) {
        position if position >= text.len() => text.len(),
        position => text.char_indices().nth(position).map_or(text.len(), |(at, _)| at),
    };
    text.get(offset(start)..offset(end)).unwrap_or_default().to_owned()
}

fn substring(text: &str, start: i64, count: i64) -> String {
    let (start, end) = substring_range(start, count, || length(text));
    char_range(text, start, end)
}

/// The indexes that `substr` takes. A negative `start` counts from the end, and a negative `count` takes the characters
/// before the start.
fn substring_range(start: i64, count: i64, length: impl FnOnce() -> i64) -> (i64, i64) {
    let start = if start < 0 { length() + start } else { start - 1 };
    let end = start.saturating_add(count);
    (start.min(end), start.max(end))
}

/// As [`char_range`], but of graphemes. `range` gives the indexes from their number.
fn grapheme_range(text: &str, range: impl FnOnce(i64) -> (i64, i64)) -> String {
    let graphemes: Vec<_> = text.graphemes(true).collect();
    let (start, end) = range(graphemes.len() as i64);
    let index = |index: i64| index.clamp(0, graphemes.len() as i64) as usize;
    graphemes.get(index(start)..index(end)).unwrap_or_default().concat()
}

/// Binds `left_grapheme` or `right_grapheme`. `range` gives the indexes from the count and the text's length.
fn graphemes(call: Call, range: fn(i64, i64) -> (i64, i64)) -> Result<Value> {
    call.reading(Unicode)
        .of(&[TEXT, BIGINT])?
        .map(TEXT, move |row| grapheme_range(row.text(0), |length| range(row.int(1), length)))
}

/// Binds `lower` or `upper`. As in DuckDB, each character maps to exactly one, so `ß` does not become `SS`.
fn change_case(call: Call, ascii: fn(&[u8]) -> Vec<u8>, unicode: fn(char) -> char) -> Result<Value> {
    call.reading(Unicode).of(&[TEXT])?.batches(TEXT, false, move |operands| {
        let texts = operands.arrays[0].as_string::<i32>();
        let offsets = texts.offsets();
        let bytes = &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize];
        if !bytes.is_ascii() {
            return map_rows(operands, &TEXT, &|row| Ok(Some(row.text(0).chars().map(unicode).collect::<String>())));
        }
        // ASCII text keeps its length, so the whole batch is converted at once.
        let offsets = OffsetBuffer::from_lengths(offsets.lengths());
        Ok(Arc::new(StringArray::try_new(offsets, ascii(bytes).into(), texts.nulls().cloned())?))
    })
}

/// The lowercase form of a character, as one character.
fn lower(character: char) -> char {
    if character.is_ascii() {
        return character.to_ascii_lowercase();
    }
    character.to_lowercase().next().unwrap_or(character)
}

/// The uppercase form of a character, as one character.
fn upper(character: char) -> char {
    if character.is_ascii() {
        return character.to_ascii_uppercase();
    }
    match character.to_uppercase() {
        _ if character == 'ß' => 'ẞ',
        // A Greek letter with a subscript iota has a capital of its own, which Rust would spell as two letters.
        _ if matches!(character, 'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ') => {
            char::from_u32(u32::from(character) + 8).unwrap_or(character)
        }
        _ if matches!(character, 'ᾳ' | 'ῃ' | 'ῳ') => {
            char::from_u32(u32::from(character) + 9).unwrap_or(character)
        }
        mut upper if upper.len() == 1 => upper.next().unwrap_or(character),
        _ => character,
    }
}

/// Binds `trim`, `ltrim` or `rtrim`. `cut` removes the unwanted characters, which are spaces or those of the second
/// argument.
fn trim(call: Call, cut: for<'a> fn(&'a str, &dyn Fn(char) -> bool) -> &'a str) -> Result<Value> {
    if call.args.len() > 1 {
        return call
            .of(&[TEXT, TEXT])?
            .map(TEXT, move |row| cut(row.text(0), &|character| row.text(1).contains(character)).to_owned());
    }
    // Every kind of space is removed, but tabs and line breaks are not.
    let is_space = |character: char| {
        character.is_whitespace() && !character.is_control() && !matches!(character, '\u{2028}' | '\u{2029}')
    };
    call.reading(Unicode).of(&[TEXT])?.map(TEXT, move |row| cut(row.text(0), &is_space).to_owned())
}

/// For `lpad` and `rpad`: the text cut to the wanted length, and the padding that brings it up to that length.
fn pad(row: &Row) -> RowResult<(String, String)> {
    let missing = usize::try_from(row.int(1).saturating_sub(length(row.text(0)))).unwrap_or(0);
    match row.text(2) {
        "" if missing > 0 => Err("cannot pad with an empty string".to_owned()),
        _ if missing > MAX_BYTES / 4 => Err(format!("cannot pad to {} characters", row.int(1))),
        fill => Ok((char_range(row.text(0), 0, row.int(1)), fill.chars().cycle().take(missing).collect())),
    }
}

/// Binds a function that tests a text against another, such as `starts_with`.
fn text_predicate(call: Call, holds: fn(&str, &str) -> bool) -> Result<Value> {
    call.of(&[TEXT, TEXT])?.map(BOOLEAN, move |row| holds(row.text(0), row.text(1)))
}

/// Binds a measure of how similar two texts are. As in DuckDB, empty text has a similarity of 0, even to itself.
fn similarity(call: Call, measure: fn(&str, &str) -> f64) -> Result<Value> {
    call.of(&[TEXT, TEXT])?
        .map(DOUBLE, move |row| if row.text(0).is_empty() { 0.0 } else { measure(row.text(0), row.text(1)) })
}

/// Splits `text` at each `separator`. An empty separator splits it into characters.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    match separator {
        "" => text.split_inclusive(|_| true).collect(),
        _ => text.split(separator).collect(),
    }
}

/// Concatenates the arguments after the first as text, with the first as the separator. A NULL is skipped if
/// `skip_nulls`, and otherwise makes the result NULL.
fn join_text(mut call: Call, skip_nulls: bool) -> Result<Value> {
    if call.args.len() < 2 {
        return Err(call.mismatch("at least one value"));
    }
    call.args = call.args.into_iter().map(|arg| arg.cast(&TEXT)).collect::<Result<_>>()?;
    call.batches(TEXT, false, move |operands| {
        let columns: Vec<&StringArray> = operands.arrays.iter().map(|array| array.as_string()).collect();
        let mut joined = StringBuilder::with_capacity(operands.rows, 0);
        for row in 0..operands.rows {
            let mut values = columns.iter().map(|column| {
                let row = row.min(column.len() - 1);
                column.is_valid(row).then(|| column.value(row))
            });
            let Some(separator) =
                values.next().flatten().filter(|_| skip_nulls || values.clone().all(|value| value.is_some()))
            else {
                joined.append_null();
                continue;
            };
            for (index, value) in values.flatten().enumerate() {
                check_bytes(joined.values_slice().len() + separator.len() + value.len())?;
                write!(joined, "{}{value}", if index > 0 { separator } else { "" })?;
            }
            joined.append_value("");
        }
        Ok(Arc::new(joined.finish()) as ArrayRef)
    })
}
