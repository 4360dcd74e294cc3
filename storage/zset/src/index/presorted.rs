//! Takes batches that are already in order, as those of a file that is sorted by its pk are.
//!
//! Such a batch becomes a section of a run at once, unless it overlaps an earlier one. Batches may arrive in any order,
//! from any number of threads.

use std::{collections::BTreeMap, io};

use parking_lot::Mutex;

use super::{
    padded::Padded,
    pages::Pages,
    run_writer::{RunWriter, Section},
    sorter::{RunInMemory, SAMPLE_EVERY},
};
use crate::{Reservation, row::Entries};

/// A smaller batch would leave too many leaves half empty.
const MIN_ENTRIES: usize = 1024;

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

/// Whether `entries` are many, strictly ascending, and have no weight of zero.
pub fn is_presorted(entries: &Entries) -> bool {
    entries.len() >= MIN_ENTRIES && entries.iter().is_sorted_by(|a, b| a.0 < b.0 && a.1 != 0 && b.1 != 0)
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
    /// Adds `entries`, which must be [presorted](is_presorted). Returns false if they overlap an earlier batch.
    pub fn try_add(&self, entries: &Entries, memory: Reservation) -> io::Result<bool> {
        let (first, last) = (entries.get(0), entries.get(entries.len() - 1).to_vec());
        {
            let mut batches = self.batches.lock();
            if batches.range::<Vec<u8>, _>(..=&last).next_back().is_some_and(|(_, other)| *other.last >= *first) {
                return Ok(false);
            }
            batches
                .insert(first.to_vec(), Batch { last, section: Section::default(), samples: vec![], _memory: memory });
        }
        let mut bytes = Padded::with_capacity(entries.bytes().len());
        bytes.splice_exact(0, entries.bytes());
        let mut rest = bytes.span();
        let mut section = self.writer.section(first);
        for (entry, weight) in entries.iter() {
            section.push(rest.first(entry.len()).expect("the entries are these bytes"), weight)?;
            rest = rest.after(entry.len());
        }
        let section = section.finish()?;
        let samples = (0..entries.len()).step_by(SAMPLE_EVERY).map(|at| entries.get(at).to_vec()).collect();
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
