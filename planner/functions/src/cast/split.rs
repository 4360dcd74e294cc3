//! Casts text such as `[1, 2]`, `{a: 1}` and `{a=1}` to lists, structs and maps, one level at a time.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, StringArray, StructArray},
    datatypes::{DataType, Fields},
};
use datafusion::{common::internal_err, error::Result};

use super::convert;
use crate::{
    kernel::lists::{lists_of, maps_of},
    types::{JSON, map_parts},
};

/// Casts `texts` to the nested type `to`. Text of another shape becomes NULL. So does a part that does not convert, if
/// `lenient`.
pub(super) fn from_text(texts: &ArrayRef, to: &DataType, lenient: bool) -> Result<ArrayRef> {
    let texts = texts.as_string::<i32>();
    let column = |parts: Vec<Option<&str>>, ty: &DataType| {
        let read = |part: &str| if *ty == JSON { Some(part.to_owned()) } else { unquoted(part) };
        convert(
            &(Arc::new(parts.into_iter().map(|part| read(part?)).collect::<StringArray>()) as ArrayRef),
            ty,
            lenient,
        )
    };
    match to {
        DataType::List(item) => {
            let rows: Vec<_> = texts.iter().map(|text| parts(text?, '[', ']')).collect();
            let items = column(rows.iter().flatten().flatten().copied().map(Some).collect(), item.data_type())?;
            lists_of(items, &rows.iter().map(|row| Some(row.as_ref()?.len())).collect::<Vec<_>>())
        }
        DataType::Struct(fields) => {
            let rows: Vec<_> = texts.iter().map(|text| field_texts(text?, fields)).collect();
            let field = |at: usize| column(rows.iter().map(|row| row.as_ref()?[at]).collect(), fields[at].data_type());
            let columns = (0..fields.len()).map(field).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(
                fields.clone(),
                columns,
                Some(rows.iter().map(Option::is_some).collect()),
            )?))
        }
        _ => {
            let Some((key, value)) = map_parts(to) else { return internal_err!("{to} is not a nested type") };
            let rows: Vec<_> = texts.iter().map(|text| pairs(text?, '=')).collect();
            let (keys, values) = rows.iter().flatten().flatten().map(|(key, value)| (Some(*key), Some(*value))).unzip();
            let lengths = rows.iter().map(|row| Some(row.as_ref()?.len())).collect();
            maps_of(to, [column(keys, key)?, column(values, value)?], lengths, lenient)
        }
    }
}

/// The text of each of `fields`, from `{name: value, …}` or from `(value, …)`.
fn field_texts<'a>(text: &'a str, fields: &Fields) -> Option<Vec<Option<&'a str>>> {
    let mut found = vec![None; fields.len()];
    if let Some(values) = parts(text, '(', ')') {
        for (at, value) in values.into_iter().enumerate() {
            *found.get_mut(at)? = Some(value);
        }
        return Some(found);
    }
    for (name, value) in pairs(text, ':')? {
        if found[fields.find(&unquoted(name)?)?.0].replace(value).is_some() {
            return None;
        }
    }
    Some(found)
}

/// The two sides of each part of `{a: b, …}`, where `mark` stands between them.
fn pairs<'a>(text: &'a str, mark: char) -> Option<Vec<(&'a str, &'a str)>> {
    let pair = |part: &'a str| {
        let (at, ..) =
            *scan(part)?.iter().find(|(_, character, place)| *character == mark && *place == Place::Outside)?;
        Some((part[..at].trim_ascii(), part[at + 1..].trim_ascii()))
    };
    parts(text, '{', '}')?.into_iter().map(pair).collect()
}

/// The parts between the brackets `open` and `close`, which commas separate. `None` if the text has another form.
fn parts(text: &str, open: char, close: char) -> Option<Vec<&str>> {
    let inner = text.trim_ascii().strip_prefix(open)?.strip_suffix(close)?;
    let mut parts = Vec::new();
    let mut start = 0;
    for (at, character, _) in scan(inner)?.into_iter().filter(|(.., place)| *place == Place::Outside) {
        if character == close {
            return None;
        }
        if character == ',' {
            parts.push(inner[start..at].trim_ascii());
            start = at + 1;
        }
    }
    parts.extend(Some(inner[start..].trim_ascii()).filter(|last| !(last.is_empty() && start == 0)));
    Some(parts)
}

/// A part without its own quotes and escapes. `None` if it is the word NULL.
fn unquoted(part: &str) -> Option<String> {
    let kept = scan(part)?.into_iter().filter(|(.., place)| *place != Place::Mark);
    (!part.eq_ignore_ascii_case("null")).then(|| kept.map(|(_, character, _)| character).collect())
}

/// Where a character stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Outside all quotes and brackets.
    Outside,
    /// Inside quotes or brackets.
    Inside,
    /// It is a quote or a backslash outside all brackets, which is no part of the value.
    Mark,
}

/// Each character of `text`, with its offset and its place. `None` if a quote or a bracket is not closed.
fn scan(text: &str) -> Option<Vec<(usize, char, Place)>> {
    let mut scanned = Vec::new();
    let mut closers = Vec::new();
    let mut quote = None;
    let mut characters = text.char_indices().peekable();
    while let Some((at, character)) = characters.next() {
        let mark = if closers.is_empty() { Place::Mark } else { Place::Inside };
        let is_escaped = |(_, next): &(usize, char)| quote.is_some() || matches!(next, '"' | '\'');
        let place = match character {
            '\\' if let Some((next_at, next)) = characters.next_if(is_escaped) => {
                scanned.extend([(at, character, mark), (next_at, next, Place::Inside)]);
                continue;
            }
            '"' | '\'' if quote.is_none_or(|open| open == character) => {
                quote = quote.xor(Some(character));
                mark
            }
            _ if quote.is_some() => Place::Inside,
            _ if let Some(kind) = "[{(".find(character) => {
                closers.push([']', '}', ')'][kind]);
                Place::Inside
            }
            _ if closers.pop_if(|closer| *closer == character).is_some() || !closers.is_empty() => Place::Inside,
            _ => Place::Outside,
        };
        scanned.push((at, character, place));
    }
    (quote.is_none() && closers.is_empty()).then_some(scanned)
}
