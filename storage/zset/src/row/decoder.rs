//! Decodes entries into batches of rows.

use std::ops::Range;

use super::{
    Layout,
    decode::{ColumnDecoder, read_each, take},
};
use crate::{BATCH_BYTES, BATCH_ROWS, Error, Result, ZBatch};

/// Entries are decoded once they take this much, so that they are still in the processor's cache.
const PENDING_BYTES: usize = 8 << 10;
/// With this many bytes after the last entry, short values can be read in pieces of a fixed size.
const PADDING: [u8; 16] = [0; _];

/// Takes entries one at a time, and collects their rows in a batch. It decodes many entries together, a column at a time,
/// so the error for a malformed entry may come from a later call.
#[derive(Debug)]
pub struct Decoder {
    layout: Layout,
    /// A decoder for each field, or `None` for a field that is skipped.
    columns: Vec<Option<ColumnDecoder>>,
    /// Whether all fields are ascending integers.
    is_all_integers: bool,
    /// The entries that are not decoded yet, and where each one is.
    pending: Vec<u8>,
    positions: Vec<Range<usize>>,
    weights: Vec<i64>,
    /// The approximate size of the rows held.
    bytes: usize,
}

impl Layout {
    /// A decoder for entries of this layout.
    pub fn decoder(&self) -> Decoder {
        // A column that is stored twice is read from its last field, which has its exact value.
        let is_last = |at: usize| self.fields[at + 1..].iter().all(|f| f.order.column != self.fields[at].order.column);
        let column =
            |at: usize| (at >= self.key_fields || is_last(at)).then(|| ColumnDecoder::new(&self.fields[at].shape));
        let columns = (0..self.fields.len()).map(column).collect();
        let is_all_integers = self.fields.iter().all(|field| field.shape.is_integer() && !field.order.descending);
        let (pending, positions, weights) = Default::default();
        Decoder { layout: self.clone(), columns, is_all_integers, pending, positions, weights, bytes: 0 }
    }
}

impl Decoder {
    /// Adds the row that `entry` starts with. Any bytes after the row are ignored.
    #[inline]
    pub fn push(&mut self, entry: &[u8], weight: i64) -> Result<()> {
        self.positions.push(self.pending.len()..self.pending.len() + entry.len());
        self.pending.extend_from_slice(entry);
        self.weights.push(weight);
        // A NULL or a small number is far shorter in an entry than in a column.
        self.bytes += entry.len().max(8 * self.columns.len());
        if self.pending.len() >= PENDING_BYTES { self.decode_pending() } else { Ok(()) }
    }

    #[inline(never)]
    fn decode_pending(&mut self) -> Result<()> {
        self.pending.extend(PADDING);
        let (bytes, positions) = (&self.pending[..], &mut self.positions[..]);
        let read = self.layout.fields.iter().zip(&mut self.columns).try_for_each(|(field, column)| {
            let mask = field.order.mask();
            match column {
                Some(column) => column.read_all(bytes, positions, mask)?,
                None => read_each(bytes, positions, |rest| field.shape.skip(rest, mask))?,
            }
            // A malformed value may go on into the next entry.
            positions.iter().all(|position| position.start <= position.end).then_some(())
        });
        self.pending.clear();
        self.positions.clear();
        read.ok_or_else(malformed)
    }

    /// Whether [`push_integers`](Self::push_integers) takes rows of this many `fields`.
    #[inline]
    pub(crate) fn takes_integers(&self, fields: usize) -> bool {
        self.is_all_integers && fields == self.columns.len()
    }

    /// Adds a row for each of `weights`, given the values of each field.
    pub(crate) fn push_integers(&mut self, fields: impl Iterator<Item = Vec<i64>>, weights: &[i64]) -> Result<()> {
        self.decode_pending()?;
        for (column, values) in self.columns.iter_mut().zip(fields) {
            column.iter_mut().for_each(|column| column.extend_integers(&values));
        }
        self.weights.extend(weights);
        self.bytes += 8 * self.columns.len() * weights.len();
        Ok(())
    }

    /// The number of rows held.
    #[inline]
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// Whether it holds no rows.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    /// Whether it holds a whole batch.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.weights.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Returns the rows held as a batch. The decoder is then empty, and can be used again.
    pub fn finish(&mut self) -> Result<ZBatch> {
        self.decode_pending()?;
        let schema = &self.layout.schema;
        let mut arrays = vec![None; schema.fields().len()];
        for (field, column) in self.layout.fields.iter().zip(&mut self.columns) {
            if let Some(column) = column {
                let at = field.order.column;
                arrays[at] = Some(column.finish(schema.field(at).data_type()).map_err(|_| malformed())?);
            }
        }
        self.bytes = 0;
        let weights = take(&mut self.weights);
        Ok(ZBatch::new(schema.clone(), arrays.into_iter().flatten().collect(), weights.into())?)
    }
}

#[cold]
fn malformed() -> Error {
    Error::StateLost("an index entry does not match its columns".into())
}
