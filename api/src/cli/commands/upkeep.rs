//! `compact` and `drop`.

use std::collections::BTreeMap;

use clap::Args;
use ripple_engine::{Catchment, Compacted, Pond, Result};
use serde_json::json;

use crate::{
    cli::{
        Outcome, Session,
        lookup::{TableName, existing_pond, existing_table},
        report,
    },
    output::{table::list, text::number},
};

/// The tables of each Pond that `names` lists, where a Pond's own name lists all of its tables. All must exist.
async fn by_pond(catchment: &Catchment, names: Vec<String>) -> Result<BTreeMap<String, Option<Vec<String>>>> {
    let mut ponds = BTreeMap::new();
    for name in names {
        if name.contains('.') {
            let table = existing_table(catchment, &name).await?;
            let listed = ponds.entry(table.pond).or_insert_with(|| Some(Vec::new()));
            listed.iter_mut().for_each(|tables: &mut Vec<_>| tables.push(table.name.clone()));
        } else {
            ponds.insert(existing_pond(catchment, &name).await?, None);
        }
    }
    Ok(ponds)
}

#[derive(Args)]
#[command(after_help = "Examples:\n  ripple-run compact\n  ripple-run compact sales.priced_line --grace 10m")]
pub struct Compact {
    /// Tables, or whole Ponds by their names [default: all]
    #[arg(value_name = "POND.TABLE")]
    names: Vec<String>,
    /// Keep the files that anything has needed this recently; no read may take longer
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    grace: humantime::Duration,
}

impl Compact {
    pub async fn run(self, session: &Session) -> Outcome {
        let (catchment, mut done) = (session.catchment().await?, Vec::new());
        let names = if self.names.is_empty() { catchment.ponds().await? } else { self.names };
        for (pond, tables) in by_pond(&catchment, names).await? {
            session.observer().start(&format!("compacting {pond}"), None);
            let all = catchment.compact(&pond).grace(self.grace.into());
            done.push(tables.iter().fold(all, |all, tables| all.tables(tables)).await?);
        }
        let row = |done: &Compacted| {
            let files = [done.files_before, done.files_after, done.deleted_files].map(number);
            [done.pond.clone()].into_iter().chain(files).chain([report::size(done.deleted_bytes)]).collect()
        };
        let headings = ["POND", ">FILES BEFORE", ">FILES AFTER", ">DELETED", ">FREED"];
        session.answer(json!({ "ponds": done }), || list(&headings, done.iter().map(row)))
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  ripple-run drop sales.old_totals")]
pub struct DropTables {
    /// The tables to remove
    #[arg(required = true, value_name = "POND.TABLE")]
    tables: Vec<TableName>,
}

impl DropTables {
    pub async fn run(self, session: &Session) -> Outcome {
        let (catchment, mut dropped) = (session.catchment().await?, Vec::new());
        for (pond, tables) in by_pond(&catchment, self.tables.iter().map(TableName::to_string).collect()).await? {
            let tables = &tables;
            let drop_all = |run: Pond| async move {
                for table in tables.iter().flatten() {
                    run.drop_table(table).await?;
                }
                Ok(())
            };
            catchment.begin(&pond).run(drop_all).await?;
            dropped.extend(tables.iter().flatten().map(|table| format!("{pond}.{table}")));
        }
        session.answer(json!({ "dropped": dropped }), || format!("Dropped {}.", dropped.join(", ")))
    }
}
