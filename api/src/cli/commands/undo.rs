//! The `restore` and `rename` commands.

use clap::Args;
use ripple_engine::{
    AsOf, Report, TableReport,
    internal::{Reader, TableRef, readers_of},
};
use serde_json::json;

use crate::{
    cli::{
        CommandResult, Session,
        flags::parse_as_of,
        lookup::{TableName, existing_table, full_name},
    },
    observer::Observer,
    output::{table::list, text::number},
};

const RESTORE_EXAMPLES: &str = "\
Examples:
  ripple-run history shop                                 Find the version
  ripple-run restore shop.orders --to 41
  ripple-run restore shop --to '2026-03-01 12:00'";

/// The arguments of `restore`.
#[derive(Args)]
#[command(after_help = RESTORE_EXAMPLES)]
pub struct Restore {
    /// A table, which may have been dropped, or a Pond for all of its tables
    #[arg(value_name = "POND[.TABLE]")]
    target: String,
    /// A version that `history` lists, or a time, in UTC unless it has an offset
    #[arg(long, value_name = "VERSION_OR_TIME", value_parser = parse_as_of)]
    to: AsOf,
}

impl Restore {
    pub async fn run(self, session: &Session) -> CommandResult {
        let catchment = session.catchment().await?;
        session.observer().start(&format!("restoring {}", self.target), None);
        let report = catchment.restore(&self.target, self.to).await?;
        for table in report.tables.iter().filter(|table| table.added + table.removed > 0) {
            let name = TableRef::new(&report.pond, &table.table).to_string();
            if let Some(ripple) = catchment.table_info(&name).await?.filter(|it| !it.retired).and_then(|it| it.ripple) {
                session.console.note(&format!(
                    "the Ripple `{ripple}` writes `{name}`, so correct its definition, sources or files before its next run"
                ));
            }
        }
        session.print_result(json!({ "ponds": [report] }), || self.describe(&report))
    }

    fn describe(&self, report: &Report) -> String {
        let row = |table: &TableReport| {
            [table.table.clone()].into_iter().chain([table.added, table.removed, table.rows].map(number)).collect()
        };
        let tables = list(&["TABLE", ">ADDED", ">REMOVED", ">ROWS"], report.tables.iter().map(row));
        format!(
            "Restored {} to {}. {} is now at version {}.\n{tables}",
            self.target, self.to, report.pond, report.version
        )
    }
}

/// The arguments of `rename`.
#[derive(Args)]
#[command(after_help = "Example:\n  ripple-run rename shop.customers customer")]
pub struct Rename {
    /// The table
    #[arg(value_name = "POND.TABLE")]
    table: TableName,
    /// Its new name, in the same Pond
    #[arg(value_name = "NEW_NAME")]
    new_name: String,
}

impl Rename {
    pub async fn run(self, session: &Session) -> CommandResult {
        let catchment = session.catchment().await?;
        let table = existing_table(&catchment, &self.table.to_string()).await?;
        let old = full_name(&table);
        let readers = readers_of(&catchment, vec![old.clone()]).await?;
        let report = catchment.rename(&old, &self.new_name).await?;
        let new = TableRef::new(&table.pond, TableRef::parse(&self.new_name).table).to_string();

        if let Some(ripple) = table.ripple.filter(|_| !table.retired) {
            session.console.warn(&format!("the Ripple `{ripple}` still writes `{old}`; make it write `{new}`"));
        }
        for reader in &readers {
            let name = TableRef::new(&reader.pond, &reader.name);
            session.console.warn(&format!("`{name}` reads `{old}`, and will fail until it is changed to read `{new}`"));
        }
        let describe = |reader: &Reader| json!({ "pond": reader.pond, "name": reader.name, "table": reader.table });
        let readers: Vec<_> = readers.iter().map(describe).collect();
        let json = json!({ "from": old, "to": new, "version": report.version, "readers": readers });
        session.print_result(json, || format!("Renamed {old} to {new}."))
    }
}
