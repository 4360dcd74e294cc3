//! Compares the rows that a table holds with those that it should hold.

use ripple_storage::{
    Result,
    index::{Cursor, ZSet},
    row::Layout,
};

use super::Verdict;

/// How many differing rows a verdict shows.
const SAMPLE_ROWS: usize = 10;

impl Verdict {
    /// Compares two sets of entries of `layout`.
    pub(crate) fn of(held: &ZSet, wanted: &ZSet, layout: &Layout) -> Result<Self> {
        let mut both = Cursor::new(held, wanted);
        let mut missing = 0;
        let mut extra = 0;
        let mut sample = Vec::new();
        while both.advance()? {
            let lacking = both.change() - both.before();
            let (total, word) = if lacking > 0 { (&mut missing, "missing") } else { (&mut extra, "extra") };
            *total += lacking.unsigned_abs();
            if lacking != 0 && sample.len() < SAMPLE_ROWS {
                sample.push(format!("{word}: {}", layout.describe_row(both.entry())));
            }
        }
        Ok(if sample.is_empty() { Self::Matches } else { Self::Differs { missing, extra, sample } })
    }
}
