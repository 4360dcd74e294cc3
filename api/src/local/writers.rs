//! Remembers which Ripple wrote each output of a local run. `pond run --ripple` needs that for the tables that a
//! function writes without declaring them.

use std::{collections::BTreeMap, fs, path::PathBuf};

use ripple_engine::{Result, TableInfo};

use super::puddles_root;
use crate::{output::write_error, project::Definition};

/// The Ripple of each table that no Ripple declares, as of the last local run.
pub fn read(definition: &Definition) -> BTreeMap<String, String> {
    let text = fs::read(file(definition)).unwrap_or_default();
    let mut writers: BTreeMap<String, String> = serde_json::from_slice(&text).unwrap_or_default();
    writers.retain(|table, _| definition.writer_of(table).is_none());
    writers
}

/// Records the Ripples of `tables`. A table that this run took over from the last one keeps its entry.
pub fn save(definition: &Definition, tables: &[TableInfo]) -> Result<()> {
    let before = read(definition);
    let undeclared = tables.iter().filter(|table| definition.writer_of(&table.name).is_none());
    let writers: BTreeMap<_, _> = undeclared
        .filter_map(|table| Some((table.name.clone(), table.ripple.as_ref().or(before.get(&table.name))?.clone())))
        .collect();
    if writers == before {
        return Ok(());
    }
    let file = file(definition);
    fs::write(&file, serde_json::json!(writers).to_string()).map_err(|error| write_error(&file, &error))
}

fn file(definition: &Definition) -> PathBuf {
    puddles_root(definition).join("writers.json")
}
