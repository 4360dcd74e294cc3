//! Records which Ripple keeps each table up to date.
//!
//! Two rules depend on this record. A Ripple never replaces rows that it could not compute again, and it never reads a
//! table that nothing updates any more.

use std::{collections::HashSet, sync::Arc};

use ripple_planner::recipe::TableRef;
use ripple_storage::{
    TableView,
    manifest::{Manifest, Mode, Owner},
    names::{self, DROPLOG_SUFFIX},
};

use crate::{Error, Result, source::Source};

/// The owner of a table that a builder writes. `ripple` is `None` outside a project.
pub(crate) fn builder(ripple: Option<&str>) -> Owner {
    Owner { ripple: ripple.map(str::to_owned), computed: true, retired: false }
}

/// The owner of a table after a direct write, which turned `before` into `after`.
pub(crate) fn after_direct_write(
    ripple: Option<&str>,
    owner: Option<Owner>,
    before: Option<&TableView>,
    after: &TableView,
) -> Option<Owner> {
    // The next run undoes a direct edit to an output. So the table stays an output only if its log preserves the edit.
    let is_logged = after.table().mode != Mode::Plain;
    let has_same_shape = before
        .is_some_and(|before| before.schema() == after.schema() && before.table().created == after.table().created);
    match owner.filter(|owner| !owner.retired) {
        _ if ripple.is_some() => Some(Owner { computed: false, ..builder(ripple) }),
        Some(owner) if !owner.computed || (is_logged && has_same_shape) => Some(owner),
        _ => None,
    }
}

/// Refuses to let a Ripple replace all rows of `stored`, unless the table is empty or holds only seed rows.
pub(crate) fn check_replaceable(stored: &TableView) -> Result<()> {
    let table = stored.table();
    if table.seed || (table.rows == 0 && table.log.is_empty()) {
        return Ok(());
    }
    stored.check_not_bare()?;
    let name = stored.full_name();
    let rows = table.rows;
    Err(Error::build(format!(
        "`{name}` holds {rows} rows that were loaded, appended or written directly, and this Ripple would replace them; \
         give its table another name, or remove the stored one first with `ripple-run drop {name}`"
    )))
}

/// Refuses to read a table whose Ripple was removed, because its rows would be more out of date with every run.
pub(crate) fn check_maintained(pond: &Manifest, source: &Source) -> Result<()> {
    let stored = source.view.name();
    let table = names::strip_suffix(stored, DROPLOG_SUFFIX).unwrap_or(stored);
    let Some(Owner { ripple: Some(ripple), retired: true, .. }) = pond.owners.get(table) else { return Ok(()) };
    let name = TableRef::new(source.view.folder().pond(), table);
    Err(Error::build(format!(
        "nothing updates `{name}` any more, because the Ripple `{ripple}` was removed, renamed or given another table; \
         read the table that took its place, or define it again. To keep reading its last rows, `export` them and \
         `load` them back"
    )))
}

/// Retires every table that a Ripple wrote, other than `tables` and those of `ripples`, and frees its operator state.
/// Views and `checks` hold no data, so those that the project no longer has are removed.
pub(crate) fn retire_others(pond: &mut Manifest, tables: &[String], checks: &[String], ripples: &[String]) {
    let [tables, ripples] =
        &[tables, ripples].map(|listed| HashSet::from_iter(listed.iter().map(|name| names::key(name))));
    let is_among = |listed: &HashSet<String>, name: &str| listed.contains(&names::key(name));
    let has_left = |ripple: &Option<String>| ripple.as_ref().is_some_and(|ripple| !is_among(ripples, ripple));
    let views = pond.views.iter().filter(|(name, view)| has_left(&view.ripple) && !is_among(tables, name));
    for name in Vec::from_iter(views.map(|(name, _)| name.clone())) {
        pond.remove_view(&name);
    }
    let stored = pond.checks.iter().filter(|(name, check)| has_left(&check.ripple) && !checks.contains(name));
    for name in Vec::from_iter(stored.map(|(name, _)| name.clone())) {
        pond.remove_check(&name);
    }
    for (table, owner) in &mut pond.owners {
        let Some(ripple) = &owner.ripple else { continue };
        owner.retired = !is_among(tables, table) && !is_among(ripples, ripple);
        if let Some(output) = pond.outputs.get_mut(table).filter(|_| owner.retired) {
            let output = Arc::make_mut(output);
            output.circuit = None;
            output.indexes.clear();
            output.index_contents.clear();
        }
    }
}
