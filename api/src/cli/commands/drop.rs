//! The `drop` command, which removes tables and names the readers that this breaks.

use std::collections::BTreeMap;

use clap::Args;
use futures::lock::Mutex;
use ripple_connectors::postgres::Postgres;
use ripple_engine::{
    Error, ErrorKind, Pond, Result,
    internal::{Reader, TableRef, readers_of},
};
use serde_json::json;

use crate::{
    cli::{
        CommandResult, Session,
        lookup::{TableName, existing_table, full_name},
    },
    names::same,
    observer::Observer,
};

/// The arguments of `drop`.
#[derive(Args)]
#[command(after_help = "Example:\n  ripple-run drop sales.old_totals")]
pub struct DropTables {
    /// The tables to remove
    #[arg(required = true, value_name = "POND.TABLE")]
    tables: Vec<TableName>,
    /// Do not ask before dropping a table that a Ripple reads, and go on if PostgreSQL cannot be reached
    #[arg(long, short)]
    yes: bool,
}

impl DropTables {
    pub async fn run(self, session: &Session) -> CommandResult {
        let catchment = session.catchment().await?;
        let mut dropped = Vec::new();
        let mut tables_by_pond: BTreeMap<String, Vec<String>> = BTreeMap::new();
        // Every name is checked first, so that one mistyped name drops nothing.
        for name in &self.tables {
            let table = existing_table(&catchment, &name.to_string()).await?;
            if !dropped.contains(&full_name(&table)) {
                dropped.push(full_name(&table));
                tables_by_pond.entry(table.pond).or_default().push(table.name);
            }
        }

        let mut readers = readers_of(&catchment, dropped.clone()).await?;
        readers.retain(|reader| !dropped.iter().any(|table| same(table, &reader_name(reader))));
        for reader in &readers {
            let name = reader_name(reader);
            let table = &reader.table;
            session.console.warn(&format!("`{name}` reads `{table}`, and will fail until that table is written again"));
        }
        if !readers.is_empty() && !self.yes && !session.console.confirm("Drop anyway?").await? {
            return Err(Error::new(ErrorKind::Build, "nothing was dropped; pass --yes to drop without asking").into());
        }

        let (this, released) = (&self, &Mutex::new(Vec::new()));
        for (pond, tables) in &tables_by_pond {
            let drop_all = |run: Pond| async move {
                for table in tables {
                    run.drop_table(table).await?;
                }
                let slot = this.release_slot(session, &run).await?;
                released.lock().await.extend(slot);
                Ok(())
            };
            catchment.begin(pond).run(drop_all).await?;
        }
        let describe = |reader: &Reader| json!({ "pond": reader.pond, "name": reader.name, "table": reader.table });
        let mut json = json!({ "dropped": dropped, "readers": readers.iter().map(describe).collect::<Vec<_>>() });
        let mut text = format!("Dropped {}.", dropped.join(", "));
        let mut released = released.lock().await;
        released.dedup();
        if !released.is_empty() {
            text += &format!(" Released the slot {} in PostgreSQL.", released.join(", "));
            json["released_slots"] = json!(*released);
        }
        session.print_result(json, || text)
    }

    /// Releases the Pond's slot if its last table from PostgreSQL is gone, and returns the slot's name.
    async fn release_slot(&self, session: &Session, run: &Pond) -> Result<Option<String>> {
        match session.postgres().release_unused(run).await {
            Err(error) if error.kind() == ErrorKind::Conflict => Err(error),
            Err(error) if self.yes => {
                session.console.warn(&error.to_string());
                Postgres::forget_slot(run);
                Ok(None)
            }
            Err(error) => Err(Error::new(
                error.kind(),
                format!("{error}\nhelp: pass --yes to drop the tables and leave the slot"),
            )),
            released => released,
        }
    }
}

/// The reader as `pond.name`.
fn reader_name(reader: &Reader) -> String {
    TableRef::new(&reader.pond, &reader.name).to_string()
}
