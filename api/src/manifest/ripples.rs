//! Reads the `[ripples]` and `[static]` entries of `pond.toml`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use ripple_connectors::{delta::DeltaTarget, postgres::PostgresTable};
use ripple_engine::{
    Result,
    internal::{check_name, tables_read},
};

use super::{
    checks::{CHECK_KEYS, CheckEntry},
    delta::{self, DeltaEntry, PUBLISH_KEYS},
    document::{Entry, Section},
    location::Location,
    options::{self, QueryEntry, READ_KEYS, read_options, table_keys, table_options},
    postgres,
    steps::{StepChain, terminal, terminal_keys},
};
use crate::{
    intake::{ChangeOptions, Load},
    names::{TableRef, same},
    write::{Mode, Retention, TableOptions, Terminal},
};

/// The keys that order Ripples, which any Ripple may have.
const ORDER_KEYS: &[&str] = &["parents", "reads"];
/// The keys of a [`Description`].
const DESCRIPTION_KEYS: &[&str] = &["description", "column_descriptions"];
/// The values of `write` for a query. The first is the default.
const MODES: &[Mode] = &[Mode::Merge, Mode::Append, Mode::Overwrite, Mode::View];
/// The values of `write` for `load`. The first is the default.
const LOAD_MODES: &[Mode] = &[Mode::Merge, Mode::Upsert, Mode::Append, Mode::Overwrite];
/// The keys of [`ChangeOptions`].
const CHANGE_KEYS: &[&str] = &["order_by", "delete_column", "delete_value"];

/// A Ripple as `pond.toml` defines it.
#[derive(Debug, Clone)]
pub struct RippleEntry {
    pub name: String,
    pub location: Location,
    pub parents: Vec<String>,
    /// The tables that it reads, as written.
    pub reads: Vec<String>,
    pub work: RippleWork,
    pub checks: Vec<CheckEntry>,
    pub description: Description,
    /// The Delta table that its table is published as.
    pub publish: Option<DeltaTarget>,
}

/// What a Ripple's table and its columns mean.
#[derive(Debug, Clone)]
pub struct Description {
    pub table: String,
    pub text: Option<String>,
    pub columns: Vec<(String, String)>,
}

/// What a Ripple in `pond.toml` does.
#[derive(Debug, Clone)]
pub enum RippleWork {
    Steps(StepChain),
    Query { query: QueryEntry, p: Option<f64>, terminal: Terminal },
    Load(Box<Load>),
    Postgres(PostgresTable),
    Delta(Box<DeltaEntry>),
}

impl RippleEntry {
    /// Reads a `[ripples.NAME]` entry of the Pond `pond`, whose paths start from `dir`.
    pub fn parse(entry: Entry<'_>, pond: &str, dir: &Path) -> Result<Self> {
        let name = entry.key().to_owned();
        let section = entry.section()?;
        let owner = format!("[ripples.{name}]");
        let kind = section.one_of(&owner, &["steps", "sql", "query", "load", "postgres", "delta"])?;
        let (work, reads) = match kind.key() {
            "steps" => {
                section.allow(&owner, &[&["steps"], &common_keys()])?;
                let chain = StepChain::parse(kind)?;
                let reads = chain.reads();
                (RippleWork::Steps(chain), reads)
            }
            "load" => (RippleWork::Load(load(table_name(entry)?, kind, &section, &owner)?.into()), Vec::new()),
            "postgres" => {
                let table = postgres::table(table_name(entry)?, kind, &section)?;
                section.allow(&owner, &[postgres::KEYS, CHECK_KEYS, DESCRIPTION_KEYS, PUBLISH_KEYS])?;
                (RippleWork::Postgres(table), Vec::new())
            }
            "delta" => {
                section.allow(&owner, &[&["delta"], table_keys(Mode::Merge), &common_keys()])?;
                (RippleWork::Delta(DeltaEntry::parse(table_name(entry)?, kind, &section, dir)?.into()), Vec::new())
            }
            key => {
                let mode = options::mode(&section, MODES)?;
                // Duckstring's manifests may give a plain table a pk, which has no effect.
                let stored_keys: &[&str] = if mode == Mode::View { &[] } else { &["p", "pk"] };
                section.allow(&owner, &[&[key, "write"], stored_keys, &terminal_keys(mode), &common_keys()])?;
                let query = QueryEntry::parse(kind, dir)?;
                let reads = tables_read(&query.text);
                let reads = reads.map_err(|error| query.locate(&error.context(format!("Ripple `{name}`"))))?;
                let terminal = terminal(table_name(entry)?, mode, &section)?;
                (RippleWork::Query { query, p: section.optional("p", Entry::number)?, terminal }, reads)
            }
        };
        if let Some(declared) = section.get("reads") {
            check_reads(declared, &reads, pond)?;
        }
        let ripple = Self::new(entry, &section, reads, work)?;
        let is_view = ripple.work.makes_view(&ripple.description.table);
        Ok(Self { publish: delta::target(&section, dir, is_view)?, ..ripple })
    }

    /// Completes the Ripple `entry`, which does `work`, with the keys that any Ripple may have.
    fn new(entry: Entry<'_>, section: &Section<'_>, reads: Vec<String>, work: RippleWork) -> Result<Self> {
        let name = entry.key().to_owned();
        // Of several tables, these keys are about the one that has the Ripple's name, or else the last.
        let tables = work.writes(&name);
        let table = tables.iter().find(|table| same(table, &name)).or(tables.last()).unwrap_or(&name).clone();
        let checks = CheckEntry::parse_short_forms(section, &table)?;
        let text = section.optional("description", Entry::text)?;
        let columns = section.optional("column_descriptions", |entry| entry.pairs(Entry::text))?.unwrap_or_default();
        let description = Description { table, text, columns };
        let parents = section.names("parents")?;
        Ok(Self { name, location: entry.key_location(), parents, reads, work, checks, description, publish: None })
    }

    /// A `[static]` table, which is a Ripple that loads a plain table.
    pub fn parse_static(entry: Entry<'_>) -> Result<Self> {
        let section = entry.section()?;
        let owner = format!("[static.{}]", entry.key());
        section.allow(&owner, &[&["path", "allow_empty"], READ_KEYS, CHECK_KEYS, DESCRIPTION_KEYS])?;
        let load = Load {
            table: table_name(entry)?,
            patterns: paths(section.required(&owner, "path")?)?,
            mode: Mode::Overwrite,
            is_mode_given: true,
            allow_empty: allow_empty(&section)?,
            changes: ChangeOptions::default(),
            // The file is part of the definition, so its columns are too.
            options: TableOptions { replace_schema: true, ..TableOptions::default() },
            read: read_options(&section)?,
        };
        Self::new(entry, &section, Vec::new(), RippleWork::Load(load.into()))
    }

    /// The tables that it writes.
    pub fn writes(&self) -> Vec<String> {
        self.work.writes(&self.name)
    }
}

impl RippleWork {
    /// The tables that it writes, as the work of the Ripple `name`.
    fn writes(&self, name: &str) -> Vec<String> {
        match self {
            Self::Steps(chain) => chain.terminals().map(|terminal| terminal.table.clone()).collect(),
            Self::Query { .. } | Self::Load(_) | Self::Postgres(_) | Self::Delta(_) => vec![name.to_owned()],
        }
    }

    /// Whether it writes `table` as a view.
    fn makes_view(&self, table: &str) -> bool {
        let is_it = |terminal: &Terminal| terminal.mode == Mode::View && same(&terminal.table, table);
        match self {
            Self::Steps(chain) => chain.terminals().any(is_it),
            Self::Query { terminal, .. } => is_it(terminal),
            _ => false,
        }
    }
}

/// The keys that any Ripple may have.
fn common_keys() -> Vec<&'static str> {
    [ORDER_KEYS, CHECK_KEYS, DESCRIPTION_KEYS, PUBLISH_KEYS].concat()
}

/// A `load` Ripple, whose `patterns` are in `section`.
fn load(table: String, patterns: Entry<'_>, section: &Section<'_>, owner: &str) -> Result<Load> {
    let mode = options::mode(section, LOAD_MODES)?;
    if let Some(entry) = CHANGE_KEYS.iter().find_map(|key| section.get(key)).filter(|_| mode != Mode::Upsert) {
        return Err(entry.key_location().error(format!("`{}` needs write = \"upsert\"", entry.key())));
    }
    section
        .allow(owner, &[&["load", "write", "allow_empty"], table_keys(mode), CHANGE_KEYS, READ_KEYS, &common_keys()])?;
    if section.get("delete_value").is_some() {
        section.required(&format!("{owner}, which has `delete_value`,"), "delete_column")?;
    }
    let changes = ChangeOptions {
        order_by: section.optional("order_by", Entry::text)?,
        delete_column: section.optional("delete_column", Entry::text)?,
        delete_value: section.names("delete_value")?,
    };
    // The definition says everything about its table, so a key that is taken out is unset.
    let mut options = table_options(section)?;
    options.retain_n.get_or_insert(Retention::All);
    options.retain_t.get_or_insert(Retention::All);
    options.replaces_clustering = mode != Mode::Append;
    Ok(Load {
        table,
        patterns: paths(patterns)?,
        mode,
        is_mode_given: section.get("write").is_some(),
        allow_empty: allow_empty(section)?,
        options,
        changes,
        read: read_options(section)?,
    })
}

fn allow_empty(section: &Section<'_>) -> Result<bool> {
    Ok(section.optional("allow_empty", Entry::flag)?.unwrap_or(false))
}

/// The name of an entry that writes the table of that name.
fn table_name(entry: Entry<'_>) -> Result<String> {
    check_name("table", entry.key()).map_err(|error| entry.key_location().show(&error))?;
    Ok(entry.key().to_owned())
}

/// Reads one path, or a list of at least one.
pub fn paths(entry: Entry<'_>) -> Result<Vec<PathBuf>> {
    let paths: Vec<_> = entry.names()?.into_iter().map(PathBuf::from).collect();
    if paths.is_empty() { Err(entry.location().error(format!("`{}` names no file", entry.key()))) } else { Ok(paths) }
}

/// `reads` must list every table of a Source that is read, and nothing that is not. The Pond's own may be left out.
fn check_reads(declared: Entry<'_>, actual: &[String], pond: &str) -> Result<()> {
    let full_name = |table: &String| TableRef::parse(table).qualified(pond).to_string().to_lowercase();
    let qualified = |tables: &[String]| tables.iter().map(full_name).collect::<BTreeSet<_>>();
    let listed = qualified(&declared.names()?);
    let actual = qualified(actual);
    let is_own = |table: &&String| TableRef::parse(table).is_in(pond);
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
