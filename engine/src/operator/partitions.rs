//! Visits the partitions that a change touches.

use ripple_planner::circuit::Partitioned;
use ripple_storage::{
    index::{Cursor, KeyRange},
    row::Layout,
};

use super::{Arranged, CircuitStep};
use crate::Result;

/// A node's rows by partition and order, before and after this step.
pub struct Partitions {
    rows: Arranged,
    /// How many of the key's columns identify the partition.
    width: usize,
}

impl Partitions {
    pub fn arrange(step: &CircuitStep, spec: &Partitioned) -> Result<Self> {
        Ok(Self { rows: step.arrange(&spec.index())?, width: spec.partition.len() })
    }

    pub fn layout(&self) -> &Layout {
        &self.rows.layout
    }

    pub fn is_unchanged(&self) -> Result<bool> {
        Ok(!self.rows.change.cursor().advance()?)
    }

    /// Divides the changed partitions between threads, and runs `work` on each thread's part.
    pub fn in_parallel(&self, step: &CircuitStep, work: impl Fn(ChangedPartitions) -> Result<()> + Sync) -> Result<()> {
        self.rows.before.prefetch(&self.rows.change, |entry| self.layout().prefix(entry, self.width))?;
        let ranges = self.rows.change.split_for_lookups(step.env.threads(), &self.rows.before, |entry| {
            self.layout().prefix(entry, self.width)
        })?;
        step.env.parallel(ranges, |range| work(self.changed(range))).map(drop)
    }

    fn changed(&self, range: KeyRange) -> ChangedPartitions<'_> {
        let Arranged { before, change, .. } = &self.rows;
        ChangedPartitions {
            partitions: self,
            change: change.cursor().within(range),
            key: None,
            rows: Cursor::new(before, change),
        }
    }
}

/// Iterates over the changed partitions in one range of keys, in key order.
pub struct ChangedPartitions<'a> {
    partitions: &'a Partitions,
    change: Cursor,
    key: Option<Vec<u8>>,
    rows: Cursor,
}

impl ChangedPartitions<'_> {
    /// A cursor over the rows of the next partition. Rows that the caller does not ask for are not read.
    pub fn next_partition(&mut self) -> Result<Option<&mut Cursor>> {
        let Partitions { rows, width } = self.partitions;
        self.change.next_key(&mut self.key, |entry| rows.layout.prefix(entry, *width))?;
        let Some(key) = &self.key else { return Ok(None) };
        self.rows.seek(key)?;
        Ok(Some(&mut self.rows))
    }
}
