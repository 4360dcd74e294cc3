//! Reads a Ripple that follows a table of PostgreSQL.

use ripple_connectors::postgres::PostgresTable;
use ripple_engine::Result;

use super::{
    document::{Entry, Section},
    options::{read_options, table_options},
};
use crate::write::{Retention, with_table_options};

/// The keys of such a Ripple, besides its checks and descriptions.
pub const KEYS: &[&str] = &["postgres", "types", "retain_n", "retain_t", "cluster_by", "interleave", "cluster_bits"];

/// The table `name`, whose `source` and options are in `section`.
pub fn table(name: String, source: Entry<'_>, section: &Section<'_>) -> Result<PostgresTable> {
    let table = PostgresTable::new(name, source.text()?);
    // This error has no location, because the line may hold a password.
    table.check()?;
    if let Some(pk) = section.get("pk") {
        return Err(pk.key_location().error("the pk comes from the table in PostgreSQL; leave `pk` out"));
    }
    let types = read_options(section)?.types.into_iter().flat_map(|types| types.0);
    let table = types.fold(table, |table, (column, data_type)| table.column_type(column, data_type));
    // The definition says everything about its table, so a key that is taken out is unset.
    let mut options = table_options(section)?;
    options.retain_n.get_or_insert(Retention::All);
    options.retain_t.get_or_insert(Retention::All);
    options.replaces_clustering = true;
    Ok(table.options(move |write| with_table_options(write, &options)))
}
