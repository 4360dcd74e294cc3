//! What the server's catalog says about itself and about the followed tables.

use std::collections::{BTreeMap, BTreeSet};

use ripple_engine::{Error, ErrorKind, Result, internal::did_you_mean};
use serde::{Deserialize, Serialize};

use crate::postgres::wire::{Connection, literal};

/// Amazon RDS gives the right to replicate through a role.
const SERVER: &str = "
    SELECT json_build_object(
        'version', current_setting('server_version_num')::int,
        'wal_level', current_setting('wal_level'),
        'system', (SELECT concat(system_identifier, '/', current_database()) FROM pg_control_system()),
        'timeline', CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END,
        'database', quote_ident(current_database()),
        'user', quote_ident(current_user),
        'may_create', has_database_privilege(current_database(), 'CREATE'),
        'may_replicate', EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)
                                                  OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
        'max_slots', current_setting('max_replication_slots')::int,
        'used_slots', (SELECT count(*) FROM pg_replication_slots))";

const TABLE_NAMES: &str = "
    SELECT to_json(ARRAY(SELECT format('%I.%I', nspname, relname) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                         WHERE relkind IN ('r', 'p') AND nspname NOT IN ('pg_catalog', 'information_schema') LIMIT 10000))";

/// The server, and the user's rights on it. Names are quoted for SQL.
#[derive(Deserialize)]
pub struct Server {
    pub version: u32,
    pub wal_level: String,
    /// Tells this database from any other.
    pub system: String,
    /// It changes with a failover or a recovery. A standby has none.
    pub timeline: Option<String>,
    pub database: String,
    pub user: String,
    pub may_create: bool,
    pub may_replicate: bool,
    pub max_slots: u32,
    pub used_slots: u32,
}

impl Server {
    pub fn describe(connection: &mut Connection) -> Result<Self> {
        connection.query_json(SERVER)
    }
}

/// A table. Its own name, its schema's and its owner's are quoted for SQL.
#[derive(Clone, Deserialize)]
pub struct Described {
    pub name: String,
    pub schema: String,
    /// Its `relkind`.
    pub kind: char,
    pub owner: String,
    pub is_owned: bool,
    pub may_use_schema: bool,
    pub may_select: bool,
    /// Whether row security applies to the user.
    pub hides_rows: bool,
    pub has_deferrable_key: bool,
    /// The generated columns that are not in the log.
    pub generated: Vec<String>,
    /// The columns that were added with a default, which the rows of that time got without a write.
    pub filled: Vec<String>,
    /// The tables that hold its rows: itself, or its partitions.
    pub leaves: Vec<Leaf>,
    pub shape: Shape,
}

/// A table that holds rows.
#[derive(Clone, Deserialize)]
pub struct Leaf {
    pub name: String,
    pub is_logged: bool,
    pub is_foreign: bool,
    /// Whether the log has all columns of a row that is updated or deleted.
    pub is_full: bool,
    /// Otherwise, the columns that it has.
    pub identity: Vec<String>,
}

/// All about a table that DDL can change without a trace in the stream. It is stored with each run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub oid: u32,
    /// Its file, which changes when it is rewritten or truncated.
    pub storage: u32,
    /// The number of the last column that it has ever had.
    pub last_column: usize,
    pub key: Vec<String>,
    pub columns: Vec<Column>,
    /// The values of its enums, each with its oid.
    pub labels: BTreeSet<String>,
    /// For the oid of each partition, its file and the transactions that attached it.
    pub partitions: BTreeMap<u32, String>,
}

/// A column whose values are in the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub number: usize,
    /// The transaction that last altered it.
    pub version: String,
    /// Its type, and that type's parameters.
    pub oid: u32,
    pub modifier: i32,
    /// The type inside any domains and arrays, and its parameters.
    pub base: u32,
    pub base_modifier: i32,
    /// The number of its array dimensions.
    pub depth: usize,
}

impl Described {
    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }
}

impl Shape {
    /// Whether the stream names the table's rows by `oid`.
    pub fn has_relation(&self, oid: u32) -> bool {
        self.oid == oid || self.partitions.contains_key(&oid)
    }

    /// Why rows that were taken at this shape cannot be brought to `table` by the stream, if they cannot.
    pub fn break_before(&self, table: &Described) -> Option<&'static str> {
        let new = &table.shape;
        let definition = |column: &Column| Column { version: String::new(), ..column.clone() };
        let (kept, added) = new.columns.split_at(self.columns.len().min(new.columns.len()));
        // A column that came and went between two runs leaves a gap in the numbers.
        let only_added = self.columns.iter().map(definition).eq(kept.iter().map(definition))
            && (added.is_empty() || new.last_column == self.last_column + added.len());
        let breaks = [
            (self.oid != new.oid, "it is another table than before"),
            (self.key != new.key, "its key has changed"),
            (!only_added, "its columns have changed"),
            (added.iter().any(|column| table.filled.contains(&column.name)), "it has a new column with a default"),
            (self.storage != new.storage && self.columns != new.columns, "ALTER TABLE has rewritten it"),
            (!self.labels.is_subset(&new.labels), "a value of an enum was renamed"),
            (
                self.partitions.iter().any(|(oid, version)| new.partitions.get(oid) != Some(version)),
                "a partition was removed, truncated or rewritten",
            ),
        ];
        breaks.into_iter().find_map(|(applies, why)| applies.then_some(why))
    }
}

/// Describes the tables `names`, which are written as in SQL.
pub fn describe(connection: &mut Connection, names: &[&str]) -> Result<Vec<Described>> {
    let list: Vec<_> = names.iter().map(|name| literal(name)).collect();
    let found: Vec<Option<Described>> = connection.query_json(&format!(
        "WITH wanted (name, position) AS (SELECT * FROM unnest(ARRAY[{}]) WITH ORDINALITY)\n{}",
        list.join(", "),
        include_str!("describe.sql")
    ))?;
    found.into_iter().zip(names).map(|(table, name)| table.ok_or_else(|| missing(connection, name))).collect()
}

fn missing(connection: &mut Connection, name: &str) -> Error {
    let known: Vec<String> = connection.query_json(TABLE_NAMES).unwrap_or_default();
    let advice = match did_you_mean(name, known.iter().map(String::as_str)) {
        nearest if nearest.is_empty() => "; check the name and PGDATABASE".to_owned(),
        nearest => nearest,
    };
    Error::new(ErrorKind::Input, format!("PostgreSQL has no table `{name}`{advice}"))
}
