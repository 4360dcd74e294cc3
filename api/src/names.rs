//! Helpers for the names of tables. Letter case does not count in a name.

use ripple_engine::internal::{CHANGELOG_SUFFIX, DROPLOG_SUFFIX, strip_suffix};
pub use ripple_engine::internal::{TableRef, same};

/// The bare name of `reference`, if it is one of `pond`'s own tables.
pub fn own_table<'a>(pond: &str, reference: &'a str) -> Option<&'a str> {
    let reference = TableRef::parse(reference);
    reference.is_in(pond).then_some(reference.table)
}

/// The table behind `reference`, which may name its change log or drop log.
pub fn logged_table(reference: &str) -> &str {
    [CHANGELOG_SUFFIX, DROPLOG_SUFFIX].iter().find_map(|log| strip_suffix(reference, log)).unwrap_or(reference)
}
