//! Rows as byte strings that sort as the rows do.
//!
//! An *entry* is a row's key columns followed by its other columns. Every value's encoding is self-delimiting, so the
//! rows of one key are exactly the entries that start with that key's bytes, and two entries are equal exactly when
//! their rows are. Only indexes hold these bytes, never tables; changing them means raising
//! [`INDEX_FORMAT`](crate::index::INDEX_FORMAT).

mod decode;
mod encode;
mod entries;
mod key_map;
mod shape;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::SchemaRef,
    util::display::{ArrayFormatter, FormatOptions},
};

pub use entries::Entries;
pub(crate) use entries::head;
pub use key_map::KeyMap;

use self::{decode::ColumnDecoder, encode::ColumnEncoder, shape::Shape};
use crate::{BATCH_BYTES, BATCH_ROWS, Error, Result, ZBatch};

/// One column of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyColumn {
    /// Its position in the row.
    pub column: usize,
    /// Whether greater values come first.
    pub descending: bool,
    /// Whether NULL comes before every value, whatever the direction.
    pub nulls_first: bool,
    /// Whether -0.0 is a different key from 0.0. Otherwise they are one key, and the row keeps its sign elsewhere.
    pub signed_zero: bool,
}

impl KeyColumn {
    /// Ascending, with NULLs last and one zero.
    pub fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: false, signed_zero: false }
    }

    /// Descending, with NULLs last and one zero.
    pub fn descending(column: usize) -> Self {
        Self { descending: true, ..Self::ascending(column) }
    }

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
    key_fields: usize,
}

#[derive(Debug)]
struct Field {
    order: KeyColumn,
    shape: Shape,
}

impl Layout {
    /// Whole rows, ordered by `key` and then by the other columns, left to right.
    pub fn new(schema: SchemaRef, key: &[KeyColumn]) -> Result<Self> {
        let shapes = schema.fields().iter().map(|field| Shape::of(field.data_type())).collect::<Result<Vec<_>>>()?;
        let whole_in_key =
            |column: usize| key.iter().any(|k| k.column == column && (k.signed_zero || !shapes[column].has_float()));
        let rest = (0..shapes.len())
            .filter(|column| !whole_in_key(*column))
            .map(|column| KeyColumn { signed_zero: true, ..KeyColumn::ascending(column) });
        let fields = key.iter().copied().chain(rest).map(|order| Field { order, shape: shapes[order.column].clone() });
        Ok(Self { fields: fields.collect(), schema, key_fields: key.len() })
    }

    /// Whole rows, keyed by `columns` in ascending order.
    pub fn keyed(schema: SchemaRef, columns: &[usize]) -> Result<Self> {
        Self::new(schema, &columns.iter().copied().map(KeyColumn::ascending).collect::<Vec<_>>())
    }

    /// Whole rows that are their own key: two rows share a key only if they are identical.
    pub fn whole_row(schema: SchemaRef) -> Result<Self> {
        let layout = Self::new(schema, &[])?;
        Ok(Self { key_fields: layout.fields.len(), ..layout })
    }

    /// The rows' columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows as entries, with their weights.
    pub fn encode(&self, batch: &ZBatch) -> Result<Entries> {
        encode(&self.fields, |field| batch.rows.column(self.fields[field].order.column), &batch.weights)
    }

    /// The first `fields` key columns of each row. Each result is a prefix of its row's entry.
    pub fn encode_prefix(&self, batch: &ZBatch, fields: usize) -> Result<Entries> {
        encode(&self.fields[..fields], |field| batch.rows.column(self.fields[field].order.column), &batch.weights)
    }

    /// The key of each row.
    pub fn encode_keys(&self, batch: &ZBatch) -> Result<Entries> {
        self.encode_prefix(batch, self.key_fields)
    }

    /// The part of `entry` that is its key.
    pub fn key<'a>(&self, entry: &'a [u8]) -> &'a [u8] {
        self.prefix(entry, self.key_fields)
    }

    /// The part of `entry` that holds its first `fields` key columns.
    pub fn prefix<'a>(&self, entry: &'a [u8], fields: usize) -> &'a [u8] {
        let mut rest = entry;
        for field in &self.fields[..fields] {
            // A malformed entry counts as all key here; decoding it is what reports it.
            rest = field.shape.skip(rest, field.order.mask()).unwrap_or_default();
        }
        &entry[..entry.len() - rest.len()]
    }

    /// How many fields an entry has. A float in the key takes two.
    pub fn fields(&self) -> usize {
        self.fields.len()
    }

    /// Whether the key column at `field` of `entry` is NULL.
    pub fn is_null(&self, entry: &[u8], field: usize) -> bool {
        matches!(shape::split_header(&entry[self.prefix(entry, field).len()..], 0), Some((None, _)))
    }

    /// A builder of batches from entries.
    pub fn decoder(&self) -> Decoder {
        // A column that is stored twice is read from its last field, which has the sign of a zero.
        let is_last = |at: usize| self.fields[at + 1..].iter().all(|f| f.order.column != self.fields[at].order.column);
        let column =
            |at: usize| (at >= self.key_fields || is_last(at)).then(|| ColumnDecoder::new(&self.fields[at].shape));
        let columns = (0..self.fields.len()).map(column).collect();
        Decoder { layout: self.clone(), columns, weights: Vec::new(), bytes: 0 }
    }

    /// The key of `entry` for a message, such as `id = 7, tag = 'x'`.
    pub fn describe_key(&self, entry: &[u8]) -> String {
        self.describe_columns(entry, self.fields[..self.key_fields].iter().map(|field| field.order.column))
    }

    /// The whole row of `entry` for a message.
    pub fn describe_row(&self, entry: &[u8]) -> String {
        self.describe_columns(entry, 0..self.schema.fields().len())
    }

    /// Some columns of `entry` for a message.
    pub fn describe_columns(&self, entry: &[u8], columns: impl Iterator<Item = usize>) -> String {
        let mut decoder = self.decoder();
        let Ok(row) = decoder.push(entry, 1).and_then(|()| decoder.finish()) else {
            return "an unreadable row".into();
        };
        columns.map(|column| describe_value(&row.rows, column)).collect::<Vec<_>>().join(", ")
    }
}

fn describe_value(row: &RecordBatch, column: usize) -> String {
    const MAX_CHARS: usize = 80;
    let (array, name) = (row.column(column), row.schema_ref().field(column).name());
    let text = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))
        .map_or_else(|_| "?".into(), |formatter| formatter.value(0).to_string());
    let more = if text.chars().count() > MAX_CHARS { "..." } else { "" };
    let text: String = text.chars().take(MAX_CHARS).collect();
    let quote = if array.data_type().is_string() && array.is_valid(0) { "'" } else { "" };
    format!("{name} = {quote}{text}{more}{quote}")
}

fn encode<'a>(fields: &[Field], column: impl Fn(usize) -> &'a ArrayRef, weights: &[i64]) -> Result<Entries> {
    let encoder = |(at, field): (usize, &Field)| ColumnEncoder::new(column(at), &field.shape, field.order);
    let encoders = fields.iter().enumerate().map(encoder).collect::<Result<Vec<_>>>()?;
    let mut entries = Entries::with_capacity(weights.len(), weights.len() * 6 * fields.len());
    for (row, weight) in weights.iter().enumerate() {
        entries.push_with(*weight, |out| encoders.iter().for_each(|encoder| encoder.write_field(row, out)));
    }
    Ok(entries)
}

/// Collects entries into batches.
#[derive(Debug)]
pub struct Decoder {
    layout: Layout,
    /// One for each field; `None` skips it.
    columns: Vec<Option<ColumnDecoder>>,
    weights: Vec<i64>,
    bytes: usize,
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
        self.bytes += entry.len();
        Ok(())
    }

    /// The number of rows held.
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    /// Whether it holds a whole batch.
    pub fn is_full(&self) -> bool {
        self.weights.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Takes the rows held, leaving it ready for more.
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
        let weights = take_keeping_capacity(&mut self.weights);
        Ok(ZBatch::new(schema.clone(), arrays.into_iter().flatten().collect(), weights.into())?)
    }
}

/// The next batch is likely to be the size of this one.
fn take_keeping_capacity<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len()))
}

#[cold]
fn malformed() -> Error {
    Error::StateLost("an index entry does not match its columns".into())
}

#[cfg(test)]
mod tests;
