//! Shows a Pond's replication slot in PostgreSQL, for `ls` and `show`.

use ripple_connectors::postgres::Slot;
use serde_json::{Value, json};

use super::report;
use crate::output::text::printable;

/// What `slot` means for `table`, for `--json`. It is null if the table does not follow PostgreSQL.
pub fn json(slot: Option<&Slot>, table: &str) -> Value {
    let Some((slot, source)) = followed(slot, table) else { return Value::Null };
    let error = slot.held_bytes.as_ref().err().map(ToString::to_string);
    json!({ "table": source, "slot": slot.name, "wal_held_bytes": slot.held_bytes.as_ref().ok(), "error": error })
}

/// A line that says which table `table` follows, and through which slot.
pub fn line_for_table(slot: Option<&Slot>, table: &str) -> Option<String> {
    let (slot, source) = followed(slot, table)?;
    Some(printable(&format!("follows {source} in PostgreSQL; {}", held(slot)), &[]).to_string())
}

/// A line that says how much WAL the slot of `pond` holds back.
pub fn line_for_pond(slot: &Slot, pond: &str) -> String {
    printable(&format!("{pond} follows PostgreSQL; {}", held(slot)), &[]).to_string()
}

fn followed<'a>(slot: Option<&'a Slot>, table: &str) -> Option<(&'a Slot, &'a String)> {
    slot.and_then(|slot| Some((slot, slot.tables.get(&table.to_lowercase())?)))
}

fn held(slot: &Slot) -> String {
    let name = &slot.name;
    match &slot.held_bytes {
        Ok(bytes) => format!("its slot {name} holds back {} of WAL", report::size(*bytes)),
        Err(error) => format!("the WAL of its slot {name} is unknown: {}", error.to_string().replace('\n', "; ")),
    }
}
