//! Finds all that was computed from a table, in any Pond and through any number of steps. Only manifests are read.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{DateTime, Utc};
use ripple_planner::recipe::TableRef;
use ripple_storage::{
    Snapshot, Stamp, TableView,
    manifest::{self, Output, Position},
    names,
    store::Store,
};
use serde::Serialize;

use crate::{
    Mode, Result,
    catchment::readers::is_table_or_log,
    freshness::inputs_reader,
    pond::DELTA_READER,
    report::{mode_of, time_of},
    source::Source,
};

/// Something that has read a table, directly or through other tables, and may hold rows that came from it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Consumer {
    /// The Pond that it is in.
    pub pond: String,
    /// The table, or the name under which a program calls `read_delta`.
    pub name: String,
    /// The table's mode, or `None` for a caller of `read_delta`.
    pub mode: Option<Mode>,
    /// Whether its next run erases what came from the rows. That is false if its Ripple is gone, or if a program writes
    /// it directly. Erase the rows there too.
    pub is_maintained: bool,
    /// Its runs before this time cannot be repeated, because its definition was edited or a source has no history for
    /// them. A merge table loses its history before then. An append table may keep rows from before then.
    pub untraceable_before: Option<DateTime<Utc>>,
}

/// The tables that hold rows from the erased table, each with the time from which its history will be kept.
type Reached = Vec<(TableView, Stamp)>;

/// The consumers of `table`, each after one of its sources.
pub(super) fn consumers_of(store: &Arc<dyn Store>, table: &TableView) -> Result<Vec<Consumer>> {
    let ponds = Snapshot::ponds(store)?.into_iter().map(|pond| Snapshot::latest(store, &pond));
    let ponds = ponds.collect::<Result<Vec<_>, _>>()?;
    let mut reached: Reached = vec![(table.clone(), table.table().horizon)];
    let mut consumers = Vec::new();
    let mut next = 0;
    while let Some((source, _)) = reached.get(next).cloned() {
        next += 1;
        for pond in &ponds {
            for (view, output) in tables_reading(pond, &source) {
                if reached.iter().all(|(known, _)| known.full_name() != view.full_name()) {
                    let start = output.map(|output| traceable_from(&ponds, &reached, output));
                    consumers.push(describe(&view, start));
                    let is_cut = view.table().mode != manifest::Mode::Append;
                    let horizon = start.filter(|_| is_cut).unwrap_or(Stamp::MIN).max(view.table().horizon);
                    reached.push((view, horizon));
                }
            }
            let deltas = pond.manifest().readers.iter().filter(|(_, positions)| has_read(positions, &source));
            for name in deltas.filter_map(|(key, _)| key.strip_prefix(DELTA_READER)) {
                let (pond, name) = (pond.folder().pond().to_owned(), name.to_owned());
                let reader = Consumer { pond, name, mode: None, is_maintained: false, untraceable_before: None };
                if !consumers.contains(&reader) {
                    consumers.push(reader);
                }
            }
        }
    }
    Ok(consumers)
}

/// Whether `positions` has one in `table` or in one of its logs, under any name that it has had.
pub(super) fn has_read(positions: &BTreeMap<String, Position>, table: &TableView) -> bool {
    let former_names = table.table().renames.iter().map(|rename| rename.from.as_str());
    let mut names = former_names.chain([table.name()]).map(|name| TableRef::new(table.folder().pond(), name));
    names.any(|name| positions.keys().any(|read| is_table_or_log(read, &name.to_string())))
}

/// The tables of `pond` that were written from `source`. Those that a builder still maintains come with their output.
fn tables_reading<'a>(pond: &'a Snapshot, source: &TableView) -> Vec<(TableView, Option<&'a Output>)> {
    let manifest = pond.manifest();
    let mut tables = Vec::new();
    for (name, owner) in manifest.owners.iter().filter(|(name, _)| !names::is_hidden(name)) {
        let output = manifest.outputs.get(name).map(|output| &**output);
        let inputs = || manifest.readers.get(&inputs_reader(owner.ripple.as_ref()?));
        let read = output.map(|output| &output.sources).or_else(inputs);
        if let Some(table) = manifest.tables.get(name).filter(|_| read.is_some_and(|read| has_read(read, source))) {
            tables
                .push((TableView::new(pond.folder().clone(), name, table.clone()), output.filter(|_| !owner.retired)));
        }
    }
    tables
}

/// The time from which the runs of `output` can be repeated, once the `reached` tables have lost their early history.
fn traceable_from(ponds: &[Snapshot], reached: &Reached, output: &Output) -> Stamp {
    let readable_from = |name: &String| {
        let TableRef { pond, table } = TableRef::parse(name);
        let pond = ponds.iter().find(|known| pond == Some(known.folder().pond()))?;
        let source = Source::find(pond, table).ok()??;
        let cut = reached.iter().find(|(known, _)| known.full_name() == source.view.full_name());
        Some(source.readable_from().max(cut.map_or(Stamp::MIN, |(_, horizon)| *horizon)))
    };
    let defined = output.defined.unwrap_or_else(|| Utc::now().timestamp_micros());
    output.sources.keys().filter_map(readable_from).fold(defined, Stamp::max)
}

/// Describes `table`. `start` is the time from which its runs can be repeated, or `None` if nothing maintains it.
fn describe(table: &TableView, start: Option<Stamp>) -> Consumer {
    let stored = table.table();
    let oldest = match stored.mode {
        manifest::Mode::Plain => Stamp::MAX,
        manifest::Mode::Merge => stored.horizon,
        manifest::Mode::Append | manifest::Mode::Ledger => stored.created,
    };
    Consumer {
        pond: table.folder().pond().to_owned(),
        name: table.name().to_owned(),
        mode: Some(mode_of(stored.mode)),
        is_maintained: start.is_some(),
        untraceable_before: start.filter(|start| *start > oldest).map(time_of),
    }
}
