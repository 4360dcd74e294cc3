//! `[puddles]` and `[tests]`, which only local runs use.

use std::path::{Path, PathBuf};

use ripple_engine::Result;

use super::{
    document::Entry,
    location::Location,
    options::{self, QueryEntry, READ_KEYS, read_options},
    ripples::paths,
};
use crate::{input::options::ReadOptions, names::TableRef, write::Mode};

/// A Puddle as `pond.toml` defines it.
#[derive(Debug, Clone)]
pub struct PuddleEntry {
    pub target: String,
    pub location: Location,
    pub origin: PuddleOrigin,
    pub mode: Mode,
    pub pk: Vec<String>,
    /// Whether `pond test` leaves it whole in every round.
    pub fixed: bool,
}

/// A query, or the failure to read its file. The failure is reported only when the query is needed, because a Pond may
/// be deployed without the files of its Puddles and tests.
pub type LocalQuery = Result<QueryEntry>;

/// Reads a `query` or `sql` entry. A value that is not a string fails at once.
fn local_query(entry: Entry<'_>, dir: &Path) -> Result<LocalQuery> {
    entry.text().map(|_| QueryEntry::parse(entry, dir))
}

/// Where a Puddle's rows come from.
#[derive(Debug, Clone)]
pub enum PuddleOrigin {
    Query(LocalQuery),
    Files { patterns: Vec<PathBuf>, read: ReadOptions },
    Catchment { root: String, filter: Option<String>, limit: Option<u64> },
}

impl PuddleEntry {
    /// Reads a `[puddles."POND.TABLE"]` entry, whose paths start from `dir`.
    pub fn parse(entry: Entry<'_>, dir: &Path) -> Result<Self> {
        let target = entry.key().to_owned();
        let section = entry.section()?;
        if TableRef::parse(&target).pond.is_none()
            && section.entries.iter().any(|entry| entry.is_table() && entry.key() != "types")
        {
            let example = format!("[puddles.\"{target}.{}\"]", section.entries[0].key());
            return Err(entry.key_location().error(format!("put the Puddle's target in quotes, as in {example}")));
        }
        let owner = format!("[puddles.\"{target}\"]");
        let kind = section.one_of(&owner, &["query", "sql", "path", "catchment"])?;
        let allow = |keys: &[&str]| section.allow(&owner, &[&[kind.key(), "write", "pk", "fixed"], keys]);
        let origin = match kind.key() {
            "path" => {
                allow(READ_KEYS)?;
                PuddleOrigin::Files { patterns: paths(kind)?, read: read_options(&section)? }
            }
            "catchment" => {
                allow(&["filter", "limit"])?;
                let filter = section.optional("filter", Entry::text)?;
                let limit = section.optional("limit", Entry::count)?;
                PuddleOrigin::Catchment { root: kind.text()?, filter, limit }
            }
            _ => allow(&[]).and_then(|()| local_query(kind, dir)).map(PuddleOrigin::Query)?,
        };
        let pk = section.names("pk")?;
        let modes = if pk.is_empty() {
            &[Mode::Overwrite, Mode::Append, Mode::Merge][..]
        } else {
            &[Mode::Merge, Mode::Append]
        };
        let mode = options::mode(&section, modes)?;
        let fixed = section.optional("fixed", Entry::flag)?.unwrap_or(false);
        Ok(Self { target, location: entry.key_location(), origin, mode, pk, fixed })
    }
}

/// A query, and the rows that it must give.
#[derive(Debug, Clone)]
pub struct TestEntry {
    pub name: String,
    pub query: LocalQuery,
    /// The file of those rows. With none, the query must give no row.
    pub expect: Option<(Vec<PathBuf>, ReadOptions)>,
}

impl TestEntry {
    /// Reads a `[tests.NAME]` entry, whose paths start from `dir`.
    pub fn parse(entry: Entry<'_>, dir: &Path) -> Result<Self> {
        let name = entry.key().to_owned();
        let section = entry.section()?;
        let owner = format!("[tests.{name}]");
        let kind = section.one_of(&owner, &["table", "query", "sql"])?;
        section.allow(&owner, &[&[kind.key(), "expect"], READ_KEYS])?;
        let query = if kind.key() == "table" {
            section.required(&owner, "expect")?;
            Ok(QueryEntry { text: TableRef::parse(&kind.text()?).select_all(), file: None, location: kind.location() })
        } else {
            local_query(kind, dir)?
        };
        let expect = section.optional("expect", |entry| Ok((paths(entry)?, read_options(&section)?)))?;
        Ok(Self { name, query, expect })
    }
}
