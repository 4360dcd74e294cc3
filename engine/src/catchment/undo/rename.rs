//! Gives a table another name. Only the manifest changes: its files stay where they are.

use std::{collections::BTreeMap, sync::Arc};

use ripple_planner::recipe::TableRef;
use ripple_storage::{
    manifest::{Manifest, Rename},
    names::{self, COMPANION_SUFFIXES},
};

use super::{own_table, pond_and_table};
use crate::{
    Catchment, Error, Report, Result, TableReport,
    catchment::readers::is_table_or_log,
    run::{CheckPolicy, PondRun, Settings},
};

impl Catchment {
    /// Renames the table `pond.table` to `new_name` within its Pond. It keeps its history, its options and its state.
    ///
    /// Definitions are not edited. A reader that is changed only to use the new name keeps its state, and its next run
    /// is incremental.
    ///
    /// # Errors
    /// [`Build`](crate::ErrorKind::Build) if there is no such table, or the new name is taken or not valid.
    pub async fn rename(&self, table: &str, new_name: &str) -> Result<Report> {
        let (pond, table) = pond_and_table(table)?;
        let new = TableRef::parse(new_name);
        if !new.is_in(&pond) {
            return Err(Error::build(format!(
                "a table cannot move from Pond `{pond}` to `{new_name}`; give a name in `{pond}`, or `export` the table \
                 and `load` it there"
            )));
        }
        let new = new.table.to_owned();
        names::check_writable(&new)?;
        // No row changes, and the checks still use the old name.
        let action = Some(format!("rename {table} to {new}"));
        let settings = Settings { action, checks: CheckPolicy::Skip, ..Settings::default() };
        Ok(self.correct(&pond, settings, move |run| rename(run, &table, &new)).await?.1)
    }
}

fn rename(run: &PondRun, table: &str, new: &str) -> Result<()> {
    let view = own_table(run, table)?;
    let old = view.name();
    let pond = run.txn.base();
    let is_taken = pond.table(new)?.is_some() || pond.manifest().view(new).is_some();
    if old == new || (is_taken && !names::same(old, new)) {
        return Err(Error::build(format!(
            "`{}.{new}` already exists; choose another name, or rename or drop that one first",
            run.name()
        )));
    }
    let full_name = view.full_name();
    for (name, check) in &pond.manifest().checks {
        if check.reads.iter().any(|read| is_table_or_log(read, &full_name)) && !names::same(old, new) {
            run.shared
                .warnings
                .warn(&format!("the check `{name}` does not guard `{new}` until it is declared for that name"));
        }
    }
    let at = run.txn.staging().stamp();
    run.txn.edit(|manifest| {
        for suffix in [""].into_iter().chain(COMPANION_SUFFIXES) {
            let from = format!("{old}{suffix}");
            if let Some(mut table) = manifest.tables.remove(&from) {
                Arc::make_mut(&mut table).renames.push(Rename { from, at });
                manifest.tables.insert(format!("{new}{suffix}"), table);
            }
        }
        move_entries(manifest, old, new);
    });
    run.report(TableReport::unchanged(new, view.table().mode, view.table().rows));
    Ok(())
}

/// Moves all else that `manifest` holds for the table `old` to the name `new`.
fn move_entries(manifest: &mut Manifest, old: &str, new: &str) {
    fn move_entry<T>(map: &mut BTreeMap<String, T>, old: &str, new: &str) {
        if let Some(value) = map.remove(old) {
            map.insert(new.to_owned(), value);
        }
    }
    move_entry(&mut manifest.outputs, old, new);
    move_entry(&mut manifest.owners, old, new);
    move_entry(&mut manifest.descriptions, old, new);
    move_entry(&mut manifest.notes, &names::load_note(old), &names::load_note(new));
}
