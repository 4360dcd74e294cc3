//! The `compact` command, which merges a table's files and deletes those that nothing needs.

use std::collections::BTreeMap;

use clap::Args;
use ripple_engine::{Catchment, Compacted, Result, internal::pond_folders};
use serde_json::json;

use crate::{
    cli::{
        CommandResult, Session,
        lookup::{existing_pond, existing_table},
        report,
    },
    names::{TableRef, same},
    output::{table::list, text::number},
    project::delta,
};

/// The arguments of `compact`.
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
    /// Compacts each chosen Pond. One that failed is tried again if the others have freed space.
    pub async fn run(self, session: &Session) -> CommandResult {
        let catchment = session.catchment().await?;
        let mut done = Vec::new();
        let mut failures = Vec::new();
        // One Pond's failure does not stop the others. On a full disk, they may hold the space that it needs.
        for (pond, tables) in self.chosen_tables(&catchment).await? {
            session.observer().start(&format!("compacting {pond}"), None);
            let all = catchment.compact(&pond).grace(self.grace.into());
            let compact = tables.iter().fold(all, |all, tables| all.tables(tables));
            match compact.clone().await {
                Ok(compacted) => done.push(compacted),
                Err(error) => failures.push((compact, error)),
            }
        }
        let has_freed_space = done.iter().any(|compacted| compacted.deleted_bytes > 0);
        let mut errors = Vec::new();
        for (compact, error) in failures {
            let result = if has_freed_space { compact.await } else { Err(error) };
            match result {
                Ok(compacted) => done.push(compacted),
                Err(error) => errors.push(error),
            }
        }

        for compacted in &mut done {
            errors.extend(delta::vacuum(&catchment, compacted, self.grace.into()).await);
        }

        let row = |done: &Compacted| {
            let files = [done.files_before, done.files_after, done.deleted_files].map(number);
            [done.pond.clone()].into_iter().chain(files).chain([report::size(done.deleted_bytes)]).collect()
        };
        let headings = ["POND", ">FILES BEFORE", ">FILES AFTER", ">DELETED", ">FREED"];
        let show = || session.print_result(json!({ "ponds": done }), || list(&headings, done.iter().map(row)));
        let Some(last_error) = errors.pop() else { return show() };
        if !done.is_empty() {
            let _ = show();
        }
        errors.iter().for_each(|error| session.console.error(error));
        Err(last_error.into())
    }

    /// The named tables of each Pond, or `None` for all of them.
    async fn chosen_tables(&self, catchment: &Catchment) -> Result<BTreeMap<String, Option<Vec<String>>>> {
        // A Pond whose last table was dropped still has files to delete.
        let folders = pond_folders(catchment).await?;
        let mut ponds = BTreeMap::new();
        for name in if self.names.is_empty() { &folders } else { &self.names } {
            if TableRef::parse(name).pond.is_some() {
                let table = existing_table(catchment, name).await?;
                let listed = ponds.entry(table.pond).or_insert_with(|| Some(Vec::new()));
                listed.iter_mut().for_each(|tables: &mut Vec<_>| tables.push(table.name.clone()));
            } else if let Some(folder) =
                folders.iter().filter(|folder| same(folder, name)).min_by_key(|folder| *folder != name)
            {
                ponds.insert(folder.clone(), None);
            } else {
                ponds.insert(existing_pond(catchment, name).await?, None);
            }
        }
        Ok(ponds)
    }
}
