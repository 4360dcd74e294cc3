//! `drop`.

use std::collections::BTreeMap;

use clap::Args;
use ripple_engine::{Catchment, Pond, Result};
use serde_json::json;

use crate::cli::{
    Outcome, Session,
    lookup::{TableName, existing_pond, existing_table},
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
#[command(after_help = "Example:\n  ripple-run drop sales.old_totals")]
pub struct DropTables {
    /// The tables to remove
    #[arg(required = true, value_name = "POND.TABLE")]
    tables: Vec<TableName>,
}

impl DropTables {
    pub async fn run(self, session: &Session) -> Outcome {
        let catchment = session.catchment().await?;
        let mut dropped = Vec::new();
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
