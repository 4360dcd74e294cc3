//! The publication, which tells the server whose changes to send. It has the name of the slot.

use std::collections::{BTreeMap, BTreeSet};

use ripple_engine::Result;
use serde::Deserialize;

use super::{Described, Server};
use crate::postgres::wire::{Connection, identifier, literal};

/// A publication that exists.
#[derive(Deserialize)]
pub struct Publication {
    /// It differs after any change to the publication's own options.
    pub version: String,
    /// Whether it sends every kind of change, and names a row's own partition.
    has_our_options: bool,
    pub is_owned: bool,
    /// For each table's oid, the oid of its membership, which differs if it has left and come back. A table with a
    /// filter on its rows or columns has none.
    members: BTreeMap<u32, Option<u32>>,
}

impl Publication {
    /// Columns that older servers lack are read through JSON.
    pub fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        connection.query_json(&format!(
            "SELECT json_build_object(
                'version', concat(oid, '/', xmin),
                'has_our_options', pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
                    AND NOT puballtables AND coalesce(to_json(p)->>'pubgencols', 's') = 's',
                'is_owned', pg_has_role(pubowner, 'USAGE'),
                'members', (SELECT coalesce(json_object_agg(prrelid, CASE WHEN
                                coalesce(to_json(r)->>'prqual', to_json(r)->>'prattrs') IS NULL THEN r.oid::int8 END), '{{}}')
                            FROM pg_publication_rel r WHERE prpubid = p.oid))
             FROM pg_publication p WHERE pubname = {}",
            literal(name)
        ))
    }

    pub fn membership(&self, table: &Described) -> Option<u32> {
        self.members.get(&table.shape.oid).copied().flatten()
    }

    pub fn has_our_options(&self) -> bool {
        self.has_our_options
    }

    /// The SQL that makes the publication `name`, which is now `found`, hold just `tables`. `None` if it does already.
    pub fn sql_to_hold(found: Option<&Self>, name: &str, tables: &[Described], server: &Server) -> Option<String> {
        let name = identifier(name);
        let names: BTreeSet<_> = tables.iter().map(|table| table.name.as_str()).collect();
        let holds_all = |found: &Self| {
            found.members.len() == names.len() && tables.iter().all(|table| found.membership(table).is_some())
        };
        let list = Vec::from_iter(names.iter().copied()).join(", ");
        let options = if server.version >= 180_000 { " WITH (publish_generated_columns = stored)" } else { "" };
        let create = format!("CREATE PUBLICATION {name} FOR TABLE {list}{options};");
        match found {
            None => Some(create),
            Some(found) if !found.has_our_options => Some(format!("DROP PUBLICATION {name}; {create}")),
            Some(found) if !holds_all(found) => Some(format!("ALTER PUBLICATION {name} SET TABLE {list};")),
            Some(_) => None,
        }
    }
}
