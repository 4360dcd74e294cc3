//! Tests whether two rows are near enough for one to be in the other's frame.

use ripple_planner::circuit::Reach;

use super::WindowContext;

/// Measures the distance from one entry, the origin, to the entries that follow or precede it in its partition.
///
/// It may report a row as within reach when it is not. That only causes a few more rows to be read.
pub struct ReachTest<'a> {
    context: &'a WindowContext<'a>,
    reach: Reach,
    /// The rows between the origin and the next entry.
    rows: u64,
    /// How often the peer group has changed since the origin, and the key of the latest one.
    groups: u64,
    group_key: Vec<u8>,
    /// The least and the greatest value of the sort key that are within reach.
    values: Option<(f64, f64)>,
}

impl<'a> ReachTest<'a> {
    pub fn new(context: &'a WindowContext<'a>, reach: Reach, origin: &[u8]) -> Self {
        let group_key = reach.groups.map(|_| context.checkpoint_key(origin).to_vec()).unwrap_or_default();
        let mut gap = Self { context, reach, rows: 0, groups: 0, group_key, values: None };
        gap.values = gap.sort_value(origin).and_then(|value| reach.values_around(value));
        gap
    }

    /// Whether `entry` is within reach. Entries must come in order, from the nearest on, each with its number of
    /// copies.
    pub fn reaches(&mut self, entry: &[u8], copies: i64) -> bool {
        let by_rows = self.rows < self.reach.rows;
        self.rows = self.rows.saturating_add(copies.unsigned_abs());
        let Some(max_groups) = self.reach.groups else { return by_rows };
        if !entry.starts_with(&self.group_key) {
            self.groups += 1;
            self.context.checkpoint_key(entry).clone_into(&mut self.group_key);
        }
        let by_value = |(least, greatest)| self.sort_value(entry).is_some_and(|v| (least..=greatest).contains(&v));
        by_rows || self.groups <= max_groups || self.values.is_some_and(by_value)
    }

    /// The value of the `RANGE` sort key in `entry`, if there is such a key and it is not NULL.
    fn sort_value(&self, entry: &[u8]) -> Option<f64> {
        let (column, _) = self.context.window.range_key?;
        self.context.layout().number(entry, column)
    }
}
