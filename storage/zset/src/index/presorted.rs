//! Takes batches that are already in order, as those of a file that is sorted by its pk are.
//!
//! Such a batch becomes a section of a run at once, unless it overlaps an earlier one. Batches may arrive in any order,
//! from any number of threads.

use std::{collections::BTreeMap, io};

use arrow::buffer::ScalarBuffer;
use parking_lot::Mutex;

use super::{
    packed,
    padded::Padded,
    pages::Pages,
    run_writer::{RunWriter, Section, SectionWriter},
    sorter::{RunInMemory, SAMPLE_EVERY},
};
use crate::{Reservation, row::Entries};

/// The least size of a presorted batch. A smaller one would leave too many leaves half empty.
pub const MIN_PRESORTED_ENTRIES: usize = 1024;

/// A run in memory that is made of ascending batches.
pub struct Presorted {
    writer: RunWriter<Pages>,
    /// The batches, by their first entry.
    batches: Mutex<BTreeMap<Vec<u8>, Batch>>,
}

struct Batch {
    last: Vec<u8>,
    /// It is empty while the batch is being written.
    section: Section,
    samples: Vec<Vec<u8>>,
    _memory: Reservation,
}

/// A batch that is in order.
#[derive(Clone, Copy)]
pub enum Ascending<'a> {
    Entries(&'a Entries),
    /// A column for each field, and the weights.
    Integers(&'a [ScalarBuffer<i64>], &'a [i64]),
}

impl<'a> Ascending<'a> {
    /// `entries`, if they are many, strictly ascending, and have no weight of zero.
    pub fn entries(entries: &'a Entries) -> Option<Self> {
        (entries.len() >= MIN_PRESORTED_ENTRIES && entries.ascends() && entries.iter().all(|(_, weight)| weight != 0))
            .then_some(Self::Entries(entries))
    }

    /// The rows of `columns`, on the same terms.
    pub fn integers(columns: &'a [ScalarBuffer<i64>], weights: &'a [i64]) -> Option<Self> {
        let values = |row: usize| columns.iter().map(move |column| column[row]);
        let ascends = || (1..weights.len()).all(|row| values(row - 1).lt(values(row)));
        (weights.len() >= MIN_PRESORTED_ENTRIES && ascends() && !weights.contains(&0))
            .then_some(Self::Integers(columns, weights))
    }

    fn len(self) -> usize {
        match self {
            Self::Entries(entries) => entries.len(),
            Self::Integers(_, weights) => weights.len(),
        }
    }

    /// The most memory that it takes in a run.
    pub fn size(self) -> usize {
        match self {
            Self::Entries(entries) => entries.bytes().len() + 2 * entries.len(),
            Self::Integers(columns, weights) => (columns.len() + 1) * size_of_val(weights),
        }
    }

    fn entry(self, row: usize) -> Vec<u8> {
        match self {
            Self::Entries(entries) => entries.get(row).to_vec(),
            Self::Integers(columns, _) => packed::entry_at(columns, row),
        }
    }

    fn write(self, section: &mut SectionWriter<Pages>) -> io::Result<()> {
        match self {
            Self::Entries(entries) => {
                let mut bytes = Padded::with_capacity(entries.bytes().len());
                bytes.splice_exact(0, entries.bytes());
                let mut rest = bytes.span();
                for (entry, weight) in entries.iter() {
                    section.push(rest.first(entry.len()).expect("the entries are these bytes"), weight)?;
                    rest = rest.after(entry.len());
                }
            }
            Self::Integers(columns, weights) => {
                let leaf_rows = packed::leaf_rows(columns.len());
                for start in (0..self.len()).step_by(leaf_rows) {
                    let rows = start..self.len().min(start + leaf_rows);
                    let columns = Vec::from_iter(columns.iter().map(|column| &column[rows.clone()]));
                    section.push_columns(&columns, &weights[rows])?;
                }
            }
        }
        Ok(())
    }
}

impl Default for Presorted {
    fn default() -> Self {
        Self { writer: RunWriter::in_memory(), batches: Mutex::default() }
    }
}

impl std::fmt::Debug for Presorted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Presorted")
    }
}

impl Presorted {
    /// Adds `entries`. Returns false if they overlap an earlier batch.
    pub fn try_add(&self, entries: Ascending, memory: Reservation) -> io::Result<bool> {
        let (first, last) = (&*entries.entry(0), entries.entry(entries.len() - 1));
        {
            let mut batches = self.batches.lock();
            if batches.range::<Vec<u8>, _>(..=&last).next_back().is_some_and(|(_, other)| *other.last >= *first) {
                return Ok(false);
            }
            batches
                .insert(first.to_vec(), Batch { last, section: Section::default(), samples: vec![], _memory: memory });
        }
        let mut section = self.writer.section(first);
        entries.write(&mut section)?;
        let section = section.finish()?;
        let samples = (0..entries.len()).step_by(SAMPLE_EVERY).map(|at| entries.entry(at)).collect();
        if let Some(batch) = self.batches.lock().get_mut(first) {
            (batch.section, batch.samples) = (section, samples);
        }
        Ok(true)
    }

    /// Returns the run, unless it is empty. Its memory is released.
    pub fn finish(self) -> io::Result<Option<RunInMemory>> {
        let (sections, samples): (Vec<_>, Vec<_>) =
            self.batches.into_inner().into_values().map(|batch| (batch.section, batch.samples)).unzip();
        let (pages, tree) = self.writer.finish(sections)?;
        Ok(tree.map(|tree| (pages, tree, samples.concat())))
    }
}
