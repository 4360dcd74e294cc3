//! Keys that several kinds of entry share.

use std::{path::Path, sync::Arc};

use ripple_engine::{Error, ErrorKind, Result};

use super::{
    document::{Entry, Section},
    location::{DefinitionText, Location},
};
use crate::{
    input::{
        options::{ColumnTypes, ReadOptions},
        types::parse_type,
    },
    write::{Mode, Retention, TableOptions},
};

/// The keys of [`ReadOptions`].
pub const READ_KEYS: &[&str] = &[
    "format",
    "sheet",
    "json_path",
    "encoding",
    "delimiter",
    "quote",
    "escape",
    "skip",
    "skip_after_header",
    "skip_footer",
    "empty_rows",
    "columns",
    "decimal",
    "date_order",
    "century_start",
    "null",
    "types",
    "trim",
    "strip_units",
];

/// Reads the keys that describe input files.
pub fn read_options(section: &Section<'_>) -> Result<ReadOptions> {
    let types = |entry: Entry<'_>| match entry.is_text() {
        true => entry.parsed(),
        false => entry.pairs(|name| parse_type(&name.text()?).map_err(|e| name.location().error(e))).map(ColumnTypes),
    };
    Ok(ReadOptions {
        format: section.optional("format", Entry::choice)?,
        sheet: section.optional("sheet", |entry| entry.text())?,
        json_path: section.optional("json_path", Entry::parsed)?,
        empty_rows: section.optional("empty_rows", Entry::choice)?,
        century_start: section.optional("century_start", Entry::count)?,
        encoding: section.optional("encoding", Entry::parsed)?,
        delimiter: section.optional("delimiter", Entry::parsed)?,
        quote: section.optional("quote", Entry::parsed)?,
        escape: section.optional("escape", Entry::parsed)?,
        skip: section.optional("skip", Entry::count)?,
        skip_after_header: section.optional("skip_after_header", Entry::count)?,
        skip_footer: section.optional("skip_footer", Entry::count)?,
        columns: section.names("columns")?,
        decimal: section.optional("decimal", Entry::choice)?,
        date_order: section.optional("date_order", Entry::choice)?,
        null: section.names("null")?,
        strip_units: section.names("strip_units")?,
        types: section.optional("types", types)?.into_iter().collect(),
        trim: section.optional("trim", Entry::flag)?.unwrap_or(false),
    })
}

/// Adds to an error about files how to write the flags that it suggests as keys of `pond.toml`.
pub fn with_keys_for_flags(error: Error) -> Error {
    let message = error.to_string();
    if error.kind() != ErrorKind::Input || !message.contains(" --") || message.contains("pond.toml") {
        return error;
    }
    let help = "in pond.toml a flag is a key, so --date-order dmy is date_order = \"dmy\"";
    Error::new(error.kind(), format!("{message}\nhelp: {help}"))
}

/// The value of `write`, one of `allowed`, of which the first is the default.
pub fn mode(section: &Section<'_>, allowed: &[Mode]) -> Result<Mode> {
    Ok(section.optional("write", |entry| entry.choice_among(allowed))?.unwrap_or(allowed[0]))
}

/// The keys of [`TableOptions`] that apply to a table written in `mode`.
pub fn table_keys(mode: Mode) -> &'static [&'static str] {
    match mode {
        Mode::Append => &["pk", "retain_n", "retain_t", "replace_schema"],
        Mode::View => &[],
        Mode::Overwrite => &["cluster_by", "interleave", "cluster_bits", "replace_schema"],
        _ => &["pk", "retain_n", "retain_t", "cluster_by", "interleave", "cluster_bits", "replace_schema"],
    }
}

/// Reads the keys that describe a written table.
pub fn table_options(section: &Section<'_>) -> Result<TableOptions> {
    Ok(TableOptions {
        pk: section.names("pk")?,
        retain_n: section.optional("retain_n", Entry::count)?.map(Retention::Limit),
        retain_t: section.optional("retain_t", Entry::parsed)?,
        cluster_by: section.names("cluster_by")?,
        interleave: section.optional("interleave", Entry::flag)?,
        cluster_bits: section.optional("cluster_bits", Entry::count)?,
        replace_schema: section.optional("replace_schema", Entry::flag)?.unwrap_or(false),
        replaces_clustering: false,
    })
}

/// A query, from `query = "SELECT ..."` or `sql = "file.sql"`.
#[derive(Debug, Clone)]
pub struct QueryEntry {
    pub text: String,
    pub file: Option<Arc<DefinitionText>>,
    /// The entry in `pond.toml`.
    pub location: Location,
}

impl QueryEntry {
    /// Reads a `query` entry, or the file under `dir` that a `sql` entry names.
    pub fn parse(entry: Entry<'_>, dir: &Path) -> Result<Self> {
        let text = entry.text()?;
        let location = entry.location();
        if entry.key() == "query" {
            return Ok(Self { text, file: None, location });
        }
        let path = dir.join(&text);
        if text.contains(char::is_whitespace) && !path.exists() {
            return Err(location.error("`sql` names a file, and there is no such file; inline SQL goes in `query`"));
        }
        let file = DefinitionText::read(&path).map_err(|error| location.show(&error))?;
        Ok(Self { text: file.text.clone(), file: Some(file), location })
    }

    /// `error`, followed by the place in the query that it is about, or else by the entry.
    pub fn locate(&self, error: &Error) -> Error {
        let message = error.to_string();
        let mentioned = match &self.file {
            Some(file) => file.mentioned(&message),
            None => self.location.mentioned(&self.text, &message),
        };
        mentioned.as_ref().unwrap_or(&self.location).show(error)
    }
}
