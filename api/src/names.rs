//! Helpers for the names of tables. Letter case does not count in a name.

use ripple_engine::internal::{CHANGELOG_SUFFIX, DROPLOG_SUFFIX, HISTORY_SUFFIX, strip_suffix};
pub use ripple_engine::internal::{TableRef, key, same};

/// The bare name of `reference`, if it is one of `pond`'s own tables.
pub fn own_table<'a>(pond: &str, reference: &'a str) -> Option<&'a str> {
    let reference = TableRef::parse(reference);
    reference.is_in(pond).then_some(reference.table)
}

/// The tables that may be behind `reference`, which may name a table's change log, drop log or history. The first that
/// exists is meant: there are two only because a table's own name may end in `__history`.
pub fn tables_behind(reference: &str) -> impl Iterator<Item = &str> {
    let logged = [CHANGELOG_SUFFIX, DROPLOG_SUFFIX].iter().find_map(|log| strip_suffix(reference, log));
    [logged.unwrap_or(reference)].into_iter().chain(strip_suffix(reference, HISTORY_SUFFIX))
}
