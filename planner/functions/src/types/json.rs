//! Reads a JSON value one level at a time. It keeps the text, because a parsed tree would lose repeated keys and the
//! digits of long integers.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Matches, Regex};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Members;
use crate::error::RowResult;

/// The regular expression for a JSON string, with its quotes.
const STRING: &str = r#""(?:[^"\\]|\\.)*""#;

/// The text of one valid JSON value, with no white space around it.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// Checks that `text` is one valid JSON value.
    pub fn parse(text: &'a str) -> RowResult<Self> {
        read::<&RawValue>(text).map(Self::of)
    }

    /// Wraps text that serde has already checked.
    fn of(raw: &'a RawValue) -> Self {
        Self(raw.get())
    }

    /// Whether DuckDB accepts `text` as JSON. Beyond the standard, it accepts NaN, the infinities and trailing commas.
    pub fn is_valid(text: &str) -> bool {
        static NON_STANDARD: LazyLock<Regex> =
            LazyLock::new(|| pattern(&format!(r"({STRING}|[\[{{]\s*,)|,\s*([\]}}])|\b(?i:nan|infinity|inf)\b")));
        let strict = |found: &Captures| found.get(1).or(found.get(2)).map_or("0", |kept| kept.as_str()).to_owned();
        Json::parse(text).is_ok() || Json::parse(&NON_STANDARD.replace_all(text, strict)).is_ok()
    }

    /// As [`parse`](Self::parse), for a function that recurses into the value.
    pub fn parse_shallow(text: &'a str) -> RowResult<Self> {
        const MAX_DEPTH: usize = 128;
        let json = Self::parse(text)?;
        let mut depth = 0;
        for token in json.tokens() {
            match token.as_str() {
                "[" | "{" if depth == MAX_DEPTH => return Err(format!("this JSON nests more than {MAX_DEPTH} deep")),
                "[" | "{" => depth += 1,
                "]" | "}" => depth -= 1,
                _ => {}
            }
        }
        Ok(json)
    }

    /// Its text as it was written.
    pub fn text(self) -> &'a str {
        self.0
    }

    /// Its strings, numbers, words and punctuation marks, in order.
    pub fn tokens(self) -> Matches<'static, 'a> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{STRING}|[-+.0-9a-zA-Z]+|\S")));
        TOKEN.find_iter(self.0)
    }

    /// The name that `json_type` gives it.
    pub fn kind(self) -> &'static str {
        match self.0.bytes().next() {
            Some(b'{') => "OBJECT",
            Some(b'[') => "ARRAY",
            Some(b'"') => "VARCHAR",
            Some(b't' | b'f') => "BOOLEAN",
            Some(b'n') => "NULL",
            _ if self.0.parse::<u64>().is_ok() => "UBIGINT",
            _ if self.0.parse::<i64>().is_ok() => "BIGINT",
            _ => "DOUBLE",
        }
    }

    /// An array's items. Any other value has none.
    pub fn items(self) -> RowResult<Vec<Self>> {
        let items: Vec<&RawValue> = if self.0.starts_with('[') { read(self.0)? } else { vec![] };
        Ok(items.into_iter().map(Self::of).collect())
    }

    /// An object's keys and values, in order. Any other value has none.
    pub fn members(self) -> RowResult<Vec<(String, Self)>> {
        let Members(members) = if self.0.starts_with('{') { read(self.0)? } else { Members(vec![]) };
        Ok(members.into_iter().map(|(key, value)| (key, Self::of(value))).collect())
    }

    /// The result of `->>`: the contents of a string, `None` for `null`, and the JSON text of any other value.
    pub fn unquoted(self) -> RowResult<Option<String>> {
        match self.0 {
            "null" => Ok(None),
            text if text.starts_with('"') => read(text),
            _ => Ok(Some(self.minified())),
        }
    }

    /// The value as DuckDB writes it: with no white space, and with strings and numbers in their shortest form.
    pub fn minified(self) -> String {
        minify(self.0)
    }
}

/// [`Json::minified`], for text that is already known to be JSON.
pub(crate) fn minify(json: &str) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{STRING}|-?[0-9][-+.0-9eE]*|\s+")));
    let respell = |found: &Captures| match found[0].trim_ascii() {
        "" => String::new(),
        token if token.starts_with('"') => minify_string(token).into_owned(),
        token => minify_number(token).into_owned(),
    };
    TOKEN.replace_all(json, respell).into_owned()
}

/// Compiles a regular expression that is written in this file.
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}

/// Deserialises `text`, with an error message for the user.
fn read<'a, T: Deserialize<'a>>(text: &'a str) -> RowResult<T> {
    serde_json::from_str(text).map_err(|error| format!("malformed JSON: {error}; wrap the call in try(…) to get NULL"))
}

/// Rewrites a JSON string so that it has only the escapes that it needs.
fn minify_string(token: &str) -> Cow<'_, str> {
    let Some(text) = token.contains('\\').then(|| read::<String>(token).ok()).flatten() else { return token.into() };
    string(&text).into()
}

/// `text` as a JSON string.
pub(crate) fn string(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' | '\n' | '\r' | '\t' => character.escape_default().to_string(),
        '\u{8}' => r"\b".to_owned(),
        '\u{c}' => r"\f".to_owned(),
        ..' ' => format!(r"\u{:04X}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Rewrites a JSON number. An integer keeps its digits, and any other number gets the fewest digits that give the same
/// DOUBLE.
fn minify_number(token: &str) -> Cow<'_, str> {
    match token.parse::<f64>() {
        _ if token == "-0" => "0".into(),
        Ok(value) if value.is_finite() && token.contains(['.', 'e', 'E']) => number(value).into(),
        _ => token.into(),
    }
}

/// A DOUBLE as a JSON number. As in DuckDB, NaN and the infinities are words that the standard does not have.
pub(crate) fn number(value: f64) -> String {
    match value.abs() {
        f64::INFINITY => if value < 0.0 { "-Infinity" } else { "Infinity" }.to_owned(),
        0.0 | 1e-6..1e21 if value.fract() == 0.0 => format!("{value}.0"),
        1e-6..1e21 => value.to_string(),
        _ => format!("{value:e}"),
    }
}
