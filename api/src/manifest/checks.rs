//! Reads `[checks]`, and the short forms of checks on a Ripple.

use std::path::{Path, PathBuf};

use ripple_engine::{Check, Param, Result, Severity, internal::tables_read};

use super::{
    document::{Entry, Section},
    location::Location,
    options::QueryEntry,
};
use crate::choice::Choice;

/// The keys with which a Ripple checks its table.
pub const CHECK_KEYS: &[&str] = &["not_null", "unique", "accepted_values", "references", "severity"];

impl Choice for Severity {
    const NAMES: &[(Self, &[&str])] = &[(Self::Error, &["error"]), (Self::Warn, &["warn"])];
}

/// A check as `pond.toml` defines it.
#[derive(Debug, Clone)]
pub struct CheckEntry {
    pub check: Check,
    pub location: Location,
    /// The file that holds its query, if one does.
    pub file: Option<PathBuf>,
}

impl CheckEntry {
    /// Reads a `[checks.NAME]` entry, whose paths start from `dir`.
    pub fn parse(entry: Entry<'_>, dir: &Path) -> Result<Self> {
        let name = entry.key();
        let section = entry.section()?;
        let owner = format!("[checks.{name}]");
        let kind = section.one_of(&owner, &["query", "sql"])?;
        section.allow(&owner, &[&[kind.key(), "severity"]])?;
        let query = QueryEntry::parse(kind, dir)?;
        tables_read(&query.text).map_err(|error| query.locate(&error.context(format!("check `{name}`"))))?;
        Ok(Self {
            check: Check::query(name, &query.text).severity(severity(&section)?),
            location: entry.key_location(),
            file: query.file.map(|file| file.path().to_owned()),
        })
    }

    /// Reads the short forms in `section`, which belongs to the Ripple that writes `table`.
    pub fn parse_short_forms(section: &Section<'_>, table: &str) -> Result<Vec<Self>> {
        let mut checks = Vec::new();
        for entry in one_or_many(section.get("not_null"))? {
            checks.push((Check::not_null(table, &entry.text()?), entry));
        }
        for entry in one_or_many(section.get("unique"))? {
            let columns = entry.names()?;
            if columns.is_empty() {
                return Err(entry.location().error("this key of `unique` names no column"));
            }
            checks.push((Check::unique(table, columns), entry));
        }
        for (column, entry) in by_column(section, "accepted_values")? {
            let values = entry.items()?.into_iter().map(Entry::value).collect::<Result<Vec<Param>>>()?;
            checks.push((Check::accepted_values(table, column, values), entry));
        }
        for (column, entry) in by_column(section, "references")? {
            checks.push((reference(table, column, entry)?, entry));
        }
        if let Some(entry) = section.get("severity").filter(|_| checks.is_empty()) {
            return Err(entry.key_location().error("`severity` is for a Ripple's checks, and this one has none"));
        }
        let severity = severity(section)?;
        let entry = |(check, entry): (Check, Entry<'_>)| Self {
            check: check.severity(severity),
            location: entry.location(),
            file: None,
        };
        Ok(checks.into_iter().map(entry).collect())
    }
}

fn severity(section: &Section<'_>) -> Result<Severity> {
    Ok(section.optional("severity", Entry::choice)?.unwrap_or_default())
}

/// The items of a list, or the one text that is given in its place.
fn one_or_many(entry: Option<Entry<'_>>) -> Result<Vec<Entry<'_>>> {
    entry.map_or(Ok(Vec::new()), |entry| if entry.is_text() { Ok(vec![entry]) } else { entry.items() })
}

/// The entries of the table `key`, whose keys are columns.
fn by_column<'a>(section: &Section<'a>, key: &str) -> Result<Vec<(&'a str, Entry<'a>)>> {
    let pairs = section.optional(key, |entry| entry.pairs(Ok))?.unwrap_or_default();
    Ok(pairs.into_iter().map(|(_, entry)| (entry.key(), entry)).collect())
}

/// Reads `"parent(column)"`, or `"parent"` if the column has the same name in both tables.
fn reference(table: &str, column: &str, entry: Entry<'_>) -> Result<Check> {
    let text = entry.text()?;
    let with_column = text.strip_suffix(')').and_then(|text| text.split_once('('));
    let (parent, parent_column) = with_column.unwrap_or((&text, column));
    if parent.matches('.').count() > 1 || parent.contains('(') {
        return Err(entry.location().error("write the parent as \"pond.table\", or as \"pond.table(column)\""));
    }
    Ok(Check::references(table, column, parent.trim(), parent_column))
}
