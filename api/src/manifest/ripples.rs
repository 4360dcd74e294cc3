//! `[ripples]` and `[static]`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use ripple_engine::{
    Result,
    internal::{check_name, tables_read},
};

use super::{
    document::Entry,
    options::{self, Query, READ_KEYS, read_options, table_keys, table_options},
    source::Location,
    steps::{Chain, terminal, terminal_keys},
};
use crate::{
    input::options::ReadOptions,
    names,
    write::{Mode, TableOptions, Terminal},
};

const ORDER_KEYS: &[&str] = &["parents", "reads"];
const MODES: &[Mode] = &[Mode::Merge, Mode::Append, Mode::Overwrite];

/// A Ripple as `pond.toml` defines it.
#[derive(Debug, Clone)]
pub struct RippleEntry {
    pub name: String,
    pub location: Location,
    pub parents: Vec<String>,
    /// The tables that it reads, as written.
    pub reads: Vec<String>,
    pub work: Work,
}

#[derive(Debug, Clone)]
pub enum Work {
    Steps(Chain),
    Query { query: Query, p: Option<f64>, terminal: Terminal },
    Load(Load),
}

/// Files to keep a table in step with.
#[derive(Debug, Clone)]
pub struct Load {
    pub table: String,
    /// Relative to the Pond's folder.
    pub patterns: Vec<PathBuf>,
    pub mode: Mode,
    pub options: TableOptions,
    pub read: ReadOptions,
}

impl RippleEntry {
    pub fn parse(entry: Entry<'_>, pond: &str, dir: &Path) -> Result<Self> {
        let (name, section) = (entry.key().to_owned(), entry.section()?);
        let owner = format!("[ripples.{name}]");
        let kind = section.one_of(&owner, &["steps", "sql", "query", "load"])?;
        let (work, reads) = match kind.key() {
            "steps" => {
                section.allow(&owner, &[&["steps"], ORDER_KEYS])?;
                let chain = Chain::parse(kind)?;
                let reads = chain.reads();
                (Work::Steps(chain), reads)
            }
            "load" => {
                let mode = options::mode(&section, MODES)?;
                section.allow(&owner, &[&["load", "write"], table_keys(mode), READ_KEYS, ORDER_KEYS])?;
                let patterns = paths(kind)?;
                let (options, read) = (table_options(&section)?, read_options(&section)?);
                (Work::Load(Load { table: table_name(entry)?, patterns, mode, options, read }), Vec::new())
            }
            key => {
                let mode = options::mode(&section, MODES)?;
                // Duckstring's manifests may give a plain table a pk, which has no effect.
                section.allow(&owner, &[&[key, "write", "p", "pk"], &terminal_keys(mode), ORDER_KEYS])?;
                let query = Query::parse(kind, dir)?;
                let reads = tables_read(&query.text);
                let reads = reads.map_err(|error| query.locate(&error.context(format!("Ripple `{name}`"))))?;
                let terminal = terminal(table_name(entry)?, mode, &section)?;
                (Work::Query { query, p: section.optional("p", Entry::number)?, terminal }, reads)
            }
        };
        if let Some(declared) = section.get("reads") {
            check_reads(declared, &reads, pond)?;
        }
        Ok(Self { name, location: entry.key_location(), parents: section.names("parents")?, reads, work })
    }

    /// A `[static]` table, which is a Ripple that loads a plain table.
    pub fn parse_static(entry: Entry<'_>) -> Result<Self> {
        let (name, section) = (entry.key().to_owned(), entry.section()?);
        let owner = format!("[static.{name}]");
        section.allow(&owner, &[&["path"], READ_KEYS])?;
        let load = Load {
            table: table_name(entry)?,
            patterns: paths(section.required(&owner, "path")?)?,
            mode: Mode::Overwrite,
            // The file is part of the definition, so its columns are too.
            options: TableOptions { replace_schema: true, ..TableOptions::default() },
            read: read_options(&section)?,
        };
        Ok(Self {
            name,
            location: entry.key_location(),
            parents: Vec::new(),
            reads: Vec::new(),
            work: Work::Load(load),
        })
    }

    pub fn writes(&self) -> Vec<String> {
        match &self.work {
            Work::Steps(chain) => chain.terminals().map(|terminal| terminal.table.clone()).collect(),
            Work::Query { .. } | Work::Load(_) => vec![self.name.clone()],
        }
    }
}

/// The name of an entry that writes the table of that name.
fn table_name(entry: Entry<'_>) -> Result<String> {
    check_name("table", entry.key()).map_err(|error| entry.key_location().show(&error))?;
    Ok(entry.key().to_owned())
}

pub fn paths(entry: Entry<'_>) -> Result<Vec<PathBuf>> {
    let paths: Vec<_> = entry.names()?.into_iter().map(PathBuf::from).collect();
    if paths.is_empty() { Err(entry.location().error(format!("`{}` names no file", entry.key()))) } else { Ok(paths) }
}

/// `reads` must list every table of a Source that is read, and nothing that is not. The Pond's own may be left out.
fn check_reads(declared: Entry<'_>, actual: &[String], pond: &str) -> Result<()> {
    let qualified =
        |tables: &[String]| tables.iter().map(|table| names::qualified(pond, table)).collect::<BTreeSet<_>>();
    let (listed, actual) = (qualified(&declared.names()?), qualified(actual));
    let is_own = |table: &&String| names::own_table(pond, table).is_some();
    if let Some(table) = actual.difference(&listed).find(|table| !is_own(table)) {
        return Err(declared.location().error(format!("the Ripple reads `{table}`; add it to `reads`")));
    }
    match listed.difference(&actual).next() {
        Some(table) => {
            Err(declared.location().error(format!("the Ripple does not read `{table}`; take it out of `reads`")))
        }
        None => Ok(()),
    }
}
