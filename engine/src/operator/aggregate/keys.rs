//! The group keys of a batch. Rows often come grouped, and then each key is encoded and looked up only once.

use std::{borrow::Cow, cell::OnceCell, ops::Range};

use arrow::{
    array::UInt32Array,
    buffer::ScalarBuffer,
    compute::{partition, take_arrays},
};
use ripple_storage::{
    ZBatch,
    row::{Entries, Layout},
};

use crate::Result;

/// Whether a batch is grouped is judged from this many of its first rows.
const SAMPLE_ROWS: usize = 128;

/// The keys of one batch.
pub struct GroupKeys<'a> {
    layout: &'a Layout,
    columns: &'a ZBatch,
    /// The stretches of rows that have the same key. With `None`, each row is a stretch of its own.
    stretches: Option<Vec<Range<usize>>>,
    /// The key of each stretch.
    pub of_stretches: Entries,
    of_rows: OnceCell<Entries>,
}

impl<'a> GroupKeys<'a> {
    /// The keys in `columns`, which are of `layout`.
    pub fn new(layout: &'a Layout, columns: &'a ZBatch) -> Result<Self> {
        let stretches = long_stretches(columns)?;
        let of_stretches = match &stretches {
            Some(stretches) => {
                let firsts = UInt32Array::from_iter_values(stretches.iter().map(|rows| rows.start as u32));
                let firsts = take_arrays(columns.rows.columns(), &firsts, None)?;
                layout.encode(&ZBatch::new(columns.rows.schema(), firsts, vec![1; stretches.len()].into())?)?
            }
            None => layout.encode(columns)?,
        };
        Ok(Self { layout, columns, stretches, of_stretches, of_rows: OnceCell::new() })
    }

    /// The key of each row.
    pub fn of_rows(&self) -> Result<&Entries> {
        match self.of_rows.get() {
            _ if self.stretches.is_none() => Ok(&self.of_stretches),
            Some(known) => Ok(known),
            None => Ok(self.layout.encode(self.columns).map(|keys| self.of_rows.get_or_init(|| keys))?),
        }
    }

    /// The key of each row as integers, if it is that.
    pub fn integers(&self) -> ripple_storage::Result<Option<Vec<ScalarBuffer<i64>>>> {
        self.layout.integers(self.columns)
    }

    /// Repeats each of `groups`, which has one for each stretch, for all rows of its stretch.
    pub fn for_each_row<'g>(&self, groups: &'g [usize]) -> Cow<'g, [usize]> {
        let Some(stretches) = &self.stretches else { return groups.into() };
        let mut repeated = Vec::with_capacity(self.columns.len());
        stretches.iter().zip(groups).for_each(|(rows, group)| repeated.resize(rows.end, *group));
        repeated.into()
    }
}

/// The stretches of equal rows in `columns`, unless they seem too short to save time.
fn long_stretches(columns: &ZBatch) -> Result<Option<Vec<Range<usize>>>> {
    if columns.len() < SAMPLE_ROWS {
        return Ok(None);
    } else if columns.rows.num_columns() == 0 {
        return Ok(Some(Vec::from_iter(std::iter::once(0..columns.len()))));
    }
    let is_grouped = partition(columns.slice(0..SAMPLE_ROWS).rows.columns())?.len() <= SAMPLE_ROWS / 4;
    Ok(is_grouped.then(|| partition(columns.rows.columns())).transpose()?.map(|stretches| stretches.ranges()))
}
