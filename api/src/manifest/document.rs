//! Reads TOML values together with their places in the file, so that every error can show its line.

use std::{fmt::Display, str::FromStr, sync::Arc};

use ripple_engine::{Error, ErrorKind, Param, Result, internal::did_you_mean};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::location::{DefinitionText, Location};
use crate::choice::Choice;

/// Parses `source` and hands its top-level table to `read`.
pub fn parse<T>(source: &Arc<DefinitionText>, read: impl FnOnce(Section<'_>) -> Result<T>) -> Result<T> {
    source.hide_all();
    let table = DeTable::parse(&source.text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let line = source.text.get(span.start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
        let (kind, message) = match error.message() {
            cause if cause.contains("recursion") => (ErrorKind::Limit, "nested too deeply; flatten it".to_owned()),
            cause if line.contains(['\u{a0}', '“', '”']) => {
                (ErrorKind::Build, format!("invalid TOML: {cause}; replace the no-break space or the curly quotes"))
            }
            cause => (ErrorKind::Build, format!("invalid TOML: {cause}")),
        };
        source.at(span).show(&Error::new(kind, message))
    })?;
    read(Section::new(source, table.get_ref(), source.at(0..0)))
}

/// A key and its value, or an item of a list under its list's key.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    source: &'a Arc<DefinitionText>,
    key: &'a Spanned<toml::de::DeString<'a>>,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    pub fn key(self) -> &'a str {
        self.key.get_ref()
    }

    /// Where the key is written.
    pub fn key_location(self) -> Location {
        self.source.at(self.key.span())
    }

    /// Where the value is written.
    pub fn location(self) -> Location {
        self.source.at(self.value.span())
    }

    /// Lets errors show this value, because its key has been recognised and so holds no secret. The values of a table
    /// inside it stay hidden until their own keys are recognised.
    fn known(self) -> Self {
        match self.value.get_ref() {
            DeValue::Table(_) => {}
            DeValue::Array(items) => items.iter().for_each(|value| _ = Self { value, ..self }.known()),
            _ => self.source.reveal(self.value.span()),
        }
        self
    }

    /// The error for a value that is not `what` its key takes.
    fn expected(self, what: &str) -> Error {
        self.location().error(format!("`{}` must be {what}, not {}", self.key(), self.found()))
    }

    /// Describes the value for an error, without showing one that is hidden.
    fn found(self) -> String {
        match self.value.get_ref() {
            DeValue::String(_) => "text in quotes".into(),
            DeValue::Integer(number) if self.source.is_shown(self.value.span().start) => number.to_string(),
            DeValue::Integer(_) => "a number".into(),
            DeValue::Array(_) => "a list".into(),
            other => format!("a {}", other.type_str()),
        }
    }

    pub fn is_text(self) -> bool {
        self.value.get_ref().is_str()
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    /// Reads a string.
    pub fn text(self) -> Result<String> {
        self.value.get_ref().as_str().map(str::to_owned).ok_or_else(|| self.expected("text in quotes"))
    }

    /// Reads `true` or `false`.
    pub fn flag(self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false"))
    }

    /// Reads a whole number that is not negative and fits `T`.
    pub fn count<T: TryFrom<u64>>(self) -> Result<T> {
        let number = self.value.get_ref().as_integer();
        let number = number.and_then(|number| u64::from_str_radix(number.as_str(), number.radix()).ok());
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| self.expected("a count in its range"))
    }

    /// Reads an integer or a float.
    pub fn number(self) -> Result<f64> {
        let digits = match self.value.get_ref() {
            DeValue::Float(number) => number.as_str(),
            DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
            _ => "",
        };
        digits.parse().map_err(|_| self.expected("a number"))
    }

    /// Reads text, a number, a truth value or a date, to compare with a column.
    pub fn value(self) -> Result<Param> {
        match self.value.get_ref() {
            DeValue::String(_) => self.text().map(Param::from),
            DeValue::Boolean(flag) => Ok((*flag).into()),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map(Param::from)
                .map_err(|_| self.expected("a list of numbers of at most 64 bits")),
            DeValue::Float(_) => self.number().map(Param::from),
            DeValue::Datetime(time) => Ok(time.to_string().into()),
            _ => Err(self.expected("a list of single values")),
        }
    }

    /// Reads a string, and parses it as `T`.
    pub fn parsed<T: FromStr<Err: Display>>(self) -> Result<T> {
        self.text()?.parse().map_err(|error| self.location().error(format!("invalid `{}`: {error}", self.key())))
    }

    /// One of the names of `T`.
    pub fn choice<T: Choice>(self) -> Result<T> {
        self.choice_among(&Vec::from_iter(T::NAMES.iter().map(|(value, _)| *value)))
    }

    /// The name of one of the `allowed` values.
    pub fn choice_among<T: Choice>(self, allowed: &[T]) -> Result<T> {
        let text = self.text()?;
        T::from_name(&text).filter(|value| allowed.contains(value)).ok_or_else(|| {
            let names: Vec<_> = allowed.iter().map(|value| value.name()).collect();
            self.location().error(format!("`{}` cannot be `{text}`{}", self.key(), alternatives(&text, &names)))
        })
    }

    /// Reads a list.
    pub fn items(self) -> Result<Vec<Self>> {
        let items = self.value.get_ref().as_array().ok_or_else(|| self.expected("a list"))?;
        Ok(items.iter().map(|value| Self { value, ..self }).collect())
    }

    /// One name, or a list of them.
    pub fn names(self) -> Result<Vec<String>> {
        if self.is_text() {
            return Ok(vec![self.text()?]);
        }
        self.items().map_err(|_| self.expected("text in quotes, or a list"))?.into_iter().map(Self::text).collect()
    }

    /// Reads a table.
    pub fn section(self) -> Result<Section<'a>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        Ok(Section::new(self.source, table, self.location()))
    }

    /// A table's keys in the order written, each with its value as `read` takes it.
    pub fn pairs<T>(self, read: impl Fn(Self) -> Result<T>) -> Result<Vec<(String, T)>> {
        self.section()?.entries.into_iter().map(|entry| Ok((entry.key().to_owned(), read(entry.known())?))).collect()
    }
}

/// A TOML table.
pub struct Section<'a> {
    /// The keys and their values, in the order written.
    pub entries: Vec<Entry<'a>>,
    pub location: Location,
}

impl<'a> Section<'a> {
    fn new(source: &'a Arc<DefinitionText>, table: &'a DeTable<'a>, location: Location) -> Self {
        table.keys().for_each(|key| source.reveal(key.span()));
        Self { entries: table.iter().map(|(key, value)| Entry { source, key, value }).collect(), location }
    }

    /// Refuses any key that is not in one of the `groups`. `owner` names this table.
    pub fn allow(&self, owner: &str, groups: &[&[&str]]) -> Result<()> {
        let allowed = groups.concat();
        let (known, unknown): (Vec<Entry>, Vec<_>) =
            self.entries.iter().partition(|entry| allowed.contains(&entry.key()));
        known.into_iter().for_each(|entry| _ = entry.known());
        let Some(unknown) = unknown.first() else { return Ok(()) };
        let key = unknown.key();
        Err(unknown.key_location().error(format!("unknown key `{key}` in {owner}{}", alternatives(key, &allowed))))
    }

    /// The entry for `key`, if there is one.
    pub fn get(&self, key: &str) -> Option<Entry<'a>> {
        self.entries.iter().copied().find(|entry| entry.key() == key).map(Entry::known)
    }

    /// The value of `key` as `read` takes it, if there is one.
    pub fn optional<T>(&self, key: &str, read: impl FnOnce(Entry<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The names under `key`; none if it is absent.
    pub fn names(&self, key: &str) -> Result<Vec<String>> {
        Ok(self.optional(key, Entry::names)?.unwrap_or_default())
    }

    /// The entry for `key`, or an error. `owner` names this table.
    pub fn required(&self, owner: &str, key: &str) -> Result<Entry<'a>> {
        self.get(key).ok_or_else(|| self.location.error(format!("{owner} needs `{key}`")))
    }

    /// The entry of the one key in `kinds` that says what this table is.
    pub fn one_of(&self, owner: &str, kinds: &[&str]) -> Result<Entry<'a>> {
        let mut found = self.entries.iter().copied().filter(|entry| kinds.contains(&entry.key())).map(Entry::known);
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (Some(one), Some(other)) => Err(other.key_location().error(format!(
                "{owner} has both `{}` and `{}`; it takes one of them",
                one.key(),
                other.key()
            ))),
            (None, _) => {
                let near =
                    self.entries.iter().find(|entry| !did_you_mean(entry.key(), kinds.iter().copied()).is_empty());
                Err(match near {
                    Some(entry) => {
                        let key = entry.key();
                        entry
                            .key_location()
                            .error(format!("unknown key `{key}` in {owner}{}", alternatives(key, kinds)))
                    }
                    None => self.location.error(format!("{owner} needs one of: {}", kinds.join(", "))),
                })
            }
        }
    }
}

/// The nearest of `names` to a mistyped one or, if none is near, all of them.
pub fn alternatives(mistyped: &str, names: &[&str]) -> String {
    match did_you_mean(mistyped, names.iter().copied()) {
        nearest if !nearest.is_empty() || names.is_empty() => nearest,
        _ => format!("; expected one of: {}", names.join(", ")),
    }
}
