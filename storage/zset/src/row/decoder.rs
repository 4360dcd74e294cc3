//! Decodes entries into batches of rows.

use super::{
    Layout,
    decode::{ColumnDecoder, take},
};
use crate::{BATCH_BYTES, BATCH_ROWS, Error, Result, ZBatch};

/// Decodes entries one at a time, and collects their rows in a batch.
#[derive(Debug)]
pub struct Decoder {
    layout: Layout,
    /// A decoder for each field, or `None` for a field that is skipped.
    columns: Vec<Option<ColumnDecoder>>,
    /// Whether all fields are ascending integers.
    is_all_integers: bool,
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
        Decoder { layout: self.clone(), columns, is_all_integers, weights: Vec::new(), bytes: 0 }
    }
}

impl Decoder {
    /// Adds the row that `entry` starts with. Any bytes after the row are ignored.
    #[inline]
    pub fn push(&mut self, entry: &[u8], weight: i64) -> Result<()> {
        let mut rest = entry;
        for (field, column) in self.layout.fields.iter().zip(&mut self.columns) {
            let read = match column {
                Some(column) => column.read(rest, field.order.mask()),
                None => field.shape.skip(rest, field.order.mask()),
            };
            rest = read.ok_or_else(malformed)?;
        }
        self.weights.push(weight);
        // A NULL or a small number is far shorter in an entry than in a column.
        self.bytes += entry.len().max(8 * self.columns.len());
        Ok(())
    }

    /// Whether [`push_integers`](Self::push_integers) takes this many `rows` of this many `fields`.
    #[inline]
    pub(crate) fn takes_integers(&self, fields: usize, rows: usize) -> bool {
        self.is_all_integers && fields == self.columns.len() && self.len() + rows <= BATCH_ROWS
    }

    /// Adds a row for each of `weights`, given the values of each field.
    pub(crate) fn push_integers(&mut self, fields: impl Iterator<Item = Vec<i64>>, weights: &[i64]) {
        for (column, values) in self.columns.iter_mut().zip(fields) {
            column.iter_mut().for_each(|column| column.extend_integers(&values));
        }
        self.weights.extend(weights);
        self.bytes += 8 * self.columns.len() * weights.len();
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
