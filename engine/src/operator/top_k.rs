//! The leading rows of each partition. The state is all rows, indexed by partition and order.
//!
//! One pass from the start of a changed partition numbers both its old and its new rows, and ends when both numberings
//! are past the last kept position. A row changes by `kept(after) - kept(before)`.

use ripple_planner::circuit::{Counting, TopK};

use super::{CircuitStep, Sink, partitions::Partitions};
use crate::Result;

/// Sends `sink` the rows that enter or leave the leading rows of each changed partition.
pub fn step(step: &CircuitStep, spec: &TopK, sink: &Sink) -> Result<()> {
    let partitions = Partitions::arrange(step, &spec.rows)?;
    let layout = partitions.layout();
    partitions.in_parallel(step, |mut changed| {
        let mut output = layout.decoder();
        let mut peers = Vec::new();
        while let Some(rows) = changed.next_partition()? {
            let [mut before, mut after] = [RowNumbering::new(spec), RowNumbering::new(spec)];
            peers.clear();
            while rows.advance()? {
                if spec.counting == Counting::Rows || layout.key(rows.entry()) != peers {
                    layout.key(rows.entry()).clone_into(&mut peers);
                    before.end_tie();
                    after.end_tie();
                }
                if before.is_past_end() && after.is_past_end() {
                    break;
                }
                let change = after.kept(rows.after()) - before.kept(rows.before());
                if change != 0 {
                    output.push(rows.entry(), change)?;
                }
                if output.is_full() {
                    sink(output.finish()?)?;
                }
            }
        }
        sink(output.finish()?)
    })
}

/// Numbers one version of a partition's rows.
struct RowNumbering<'a> {
    spec: &'a TopK,
    /// The positions used by the rows before the current group of tied rows.
    taken: u64,
    /// The number of rows seen in the current group of tied rows.
    tied: u64,
}

impl<'a> RowNumbering<'a> {
    fn new(spec: &'a TopK) -> Self {
        Self { spec, taken: 0, tied: 0 }
    }

    fn end_tie(&mut self) {
        let tied = std::mem::take(&mut self.tied);
        let places = if self.spec.counting == Counting::DenseRank { tied.min(1) } else { tied };
        self.taken = self.taken.saturating_add(places);
    }

    fn is_past_end(&self) -> bool {
        self.spec.end.is_some_and(|end| self.taken >= end)
    }

    /// How many of the next row's `copies` are kept.
    fn kept(&mut self, copies: i64) -> i64 {
        self.tied = self.tied.saturating_add(copies.unsigned_abs());
        match self.spec.counting {
            Counting::Rows => {
                let last = self.taken.saturating_add(self.tied).min(self.spec.end.unwrap_or(u64::MAX));
                last.saturating_sub(self.taken.max(self.spec.skip)).cast_signed()
            }
            _ if self.taken < self.spec.skip || self.is_past_end() => 0,
            _ => copies,
        }
    }
}
