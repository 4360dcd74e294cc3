//! Rows as byte strings that sort as the rows do.
//!
//! An *entry* is a row's key columns followed by its other columns. The encoding of each value shows where the value
//! ends. So the rows of one key are exactly the entries that start with that key's bytes, and two entries are equal
//! exactly when their rows are. Only indexes store these bytes. If you change the encoding, raise
//! [`INDEX_FORMAT`](crate::index::INDEX_FORMAT).

mod decode;
mod decoder;
mod describe;
mod encode;
mod entries;
mod integer;
mod key_map;
mod shape;

use std::{borrow::Cow, sync::Arc};

use arrow::{buffer::ScalarBuffer, datatypes::SchemaRef};

pub use decode::take_integer;
pub use decoder::Decoder;
pub use encode::put_integer;
pub use entries::Entries;
pub(crate) use entries::leading_bytes;
pub(crate) use integer::EncodedInt;
pub use key_map::KeyMap;

use self::{encode::ColumnEncoder, entries::FieldValues, shape::Shape};
use crate::{Result, ZBatch};

/// One column of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyColumn {
    /// Its position in the row.
    pub column: usize,
    /// Whether greater values come first.
    pub descending: bool,
    /// Whether NULL comes before every value, whatever the direction.
    pub nulls_first: bool,
    /// Whether -0.0 is a different key from 0.0, and 24 hours from 1 day. If not, the key holds one form for all equal
    /// values, and the exact value is stored again after the key.
    pub signed_zero: bool,
}

impl KeyColumn {
    /// Ascending, with NULLs last, and with one key for values that SQL finds equal.
    pub fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: false, signed_zero: false }
    }

    /// Descending, with NULLs last, and with one key for values that SQL finds equal.
    pub fn descending(column: usize) -> Self {
        Self { descending: true, ..Self::ascending(column) }
    }

    /// What each encoded byte is XORed with. Inverting the bytes reverses their order.
    #[inline]
    fn mask(self) -> u8 {
        if self.descending { 0xFF } else { 0 }
    }
}

/// How rows of one schema become entries, and back.
#[derive(Debug, Clone)]
pub struct Layout {
    schema: SchemaRef,
    /// The key's fields, then the rest.
    fields: Arc<[Field]>,
    /// How many of the fields belong to the key.
    key_fields: usize,
}

/// One encoded value in an entry.
#[derive(Debug)]
struct Field {
    order: KeyColumn,
    shape: Shape,
}

impl Layout {
    /// A layout that orders rows by `key`, and then by the other columns from left to right.
    pub fn new(schema: SchemaRef, key: &[KeyColumn]) -> Result<Self> {
        let shapes = schema.fields().iter().map(|field| Shape::of(field.data_type())).collect::<Result<Vec<_>>>()?;
        let whole_in_key = |column: usize| {
            key.iter().any(|k| k.column == column && (k.signed_zero || !shapes[column].has_equal_forms()))
        };
        let rest = (0..shapes.len())
            .filter(|column| !whole_in_key(*column))
            .map(|column| KeyColumn { signed_zero: true, ..KeyColumn::ascending(column) });
        let fields = key.iter().copied().chain(rest).map(|order| Field { order, shape: shapes[order.column].clone() });
        Ok(Self { fields: fields.collect(), schema, key_fields: key.len() })
    }

    /// A layout whose key is `columns`, in ascending order.
    pub fn keyed(schema: SchemaRef, columns: &[usize]) -> Result<Self> {
        Self::new(schema, &columns.iter().copied().map(KeyColumn::ascending).collect::<Vec<_>>())
    }

    /// A layout whose key is the whole row, so two rows share a key only if they are identical.
    pub fn whole_row(schema: SchemaRef) -> Result<Self> {
        let layout = Self::new(schema, &[])?;
        Ok(Self { key_fields: layout.fields.len(), ..layout })
    }

    /// The rows' columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The positions of the key's columns among the rows' columns.
    pub fn key_columns(&self) -> Vec<usize> {
        self.fields[..self.key_fields].iter().map(|field| field.order.column).collect()
    }

    /// Encodes the rows as entries, with their weights.
    pub fn encode(&self, batch: &ZBatch) -> Result<Entries> {
        encode(&self.fields, batch, None)
    }

    /// The rows as a column of integers for each field, if their entries are just those integers.
    pub fn integers(&self, batch: &ZBatch) -> Result<Option<Vec<ScalarBuffer<i64>>>> {
        integers(&self.fields, batch)
    }

    /// As [`integers`](Self::integers), for only the key of each row.
    pub fn key_integers(&self, batch: &ZBatch) -> Result<Option<Vec<ScalarBuffer<i64>>>> {
        integers(&self.fields[..self.key_fields], batch)
    }

    /// As [`encode`](Self::encode), but each entry starts with the element of `prefixes` at the same position.
    pub fn encode_after(&self, prefixes: &Entries, batch: &ZBatch) -> Result<Entries> {
        encode(&self.fields, batch, Some(prefixes))
    }

    /// Encodes only the first `fields` key columns of each row. Each result is a prefix of that row's entry.
    pub fn encode_prefix(&self, batch: &ZBatch, fields: usize) -> Result<Entries> {
        encode(&self.fields[..fields], batch, None)
    }

    /// Encodes only the key of each row.
    pub fn encode_keys(&self, batch: &ZBatch) -> Result<Entries> {
        self.encode_prefix(batch, self.key_fields)
    }

    /// A hash of the key of each row.
    pub fn key_hashes(&self, batch: &ZBatch) -> Result<Vec<u64>> {
        hashes(&self.fields[..self.key_fields], batch)
    }

    /// A hash of what follows the key in the entry of each row.
    pub fn non_key_hashes(&self, batch: &ZBatch) -> Result<Vec<u64>> {
        hashes(&self.fields[self.key_fields..], batch)
    }

    /// The part of `entry` that is its key.
    #[inline]
    pub fn key<'a>(&self, entry: &'a [u8]) -> &'a [u8] {
        self.prefix(entry, self.key_fields)
    }

    /// The part of `entry` that holds its first `fields` key columns.
    #[inline]
    pub fn prefix<'a>(&self, entry: &'a [u8], fields: usize) -> &'a [u8] {
        let mut rest = entry;
        for field in &self.fields[..fields] {
            // For a malformed entry this returns the whole entry. The error is reported when the entry is decoded.
            rest = field.shape.skip(rest, field.order.mask()).unwrap_or_default();
        }
        &entry[..entry.len() - rest.len()]
    }

    /// The fields of `entry` in order, each as its column and its bytes. Joined, they are the entry again.
    pub fn split<'a>(&'a self, mut entry: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.fields.iter().map(move |Field { order, shape }| {
            let rest = shape.skip(entry, order.mask()).unwrap_or_default();
            let bytes = &entry[..entry.len() - rest.len()];
            entry = rest;
            (order.column, bytes)
        })
    }

    /// The part of `entry` that holds `column`, or `None` if that is NULL.
    pub fn value<'a>(&self, entry: &'a [u8], column: usize) -> Option<&'a [u8]> {
        let field = self.fields.iter().position(|field| field.order.column == column)?;
        let start = &entry[self.prefix(entry, field).len()..];
        let Field { order, shape } = &self.fields[field];
        shape::split_header(start, 0)?.0?;
        Some(&start[..start.len() - shape.skip(start, order.mask())?.len()])
    }

    /// The number or timestamp in `column` of `entry`, roughly, or `None` if that is NULL. A decimal's point is ignored.
    pub fn number(&self, entry: &[u8], column: usize) -> Option<f64> {
        let Field { order, shape } = self.fields.iter().find(|field| field.order.column == column)?;
        let mut decoder = decode::ColumnDecoder::new(shape);
        decoder.read(self.value(entry, column)?, order.mask())?;
        decoder.only_number()
    }

    /// How many fields an entry has. A key column with floats or intervals takes two, unless it has `signed_zero`.
    pub fn fields(&self) -> usize {
        self.fields.len()
    }

    /// Whether the key column at `field` of `entry` is NULL.
    pub fn is_null(&self, entry: &[u8], field: usize) -> bool {
        matches!(shape::split_header(&entry[self.prefix(entry, field).len()..], 0), Some((None, _)))
    }
}

impl Field {
    fn encoder(&self, batch: &ZBatch) -> Result<ColumnEncoder> {
        ColumnEncoder::new(batch.rows.column(self.order.column), &self.shape, self.order)
    }
}

/// A column of integers for each of `fields`, if their bytes are just those integers.
fn integers(fields: &[Field], batch: &ZBatch) -> Result<Option<Vec<ScalarBuffer<i64>>>> {
    if !fields.iter().all(|field| field.shape.is_integer()) {
        return Ok(None);
    }
    fields.iter().map(|field| Ok(field.encoder(batch)?.integers())).collect()
}

/// A hash of `fields` of each row. It is the same for all rows in which those have the same bytes.
fn hashes(fields: &[Field], batch: &ZBatch) -> Result<Vec<u64>> {
    let mut hashes = vec![0; batch.len()];
    for field in fields {
        field.encoder(batch)?.add_to_hashes(&mut hashes);
    }
    Ok(hashes)
}

/// Encodes `fields` of each row, after that row's element of `prefixes`.
fn encode(fields: &[Field], batch: &ZBatch, prefixes: Option<&Entries>) -> Result<Entries> {
    let values = |field: &Field| {
        let encoder = field.encoder(batch)?;
        let encoded = || FieldValues::Encoded(Cow::Owned(encoder.entries(&batch.weights)));
        Ok(encoder.integers().map_or_else(encoded, FieldValues::Integers))
    };
    let prefixes = prefixes.map(|prefixes| Ok(FieldValues::Encoded(Cow::Borrowed(prefixes))));
    let fields = prefixes.into_iter().chain(fields.iter().map(values)).collect::<Result<_>>()?;
    Ok(Entries::of_fields(fields, &batch.weights))
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
pub(crate) mod tests;
