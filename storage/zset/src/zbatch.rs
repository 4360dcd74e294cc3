//! A batch of weighted rows, held as Arrow columns.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions},
    buffer::ScalarBuffer,
    compute::FilterBuilder,
    datatypes::{DataType, Int64Type, SchemaRef},
    error::ArrowError,
};

/// How many rows operators and readers put in one batch.
pub const BATCH_ROWS: usize = 8192;

/// A batch ends early at about this many bytes, so that wide rows fit in memory and in 32-bit offsets.
pub const BATCH_BYTES: usize = 8 << 20;

/// Rows, each with a weight: how many copies are added, or removed if it is negative.
#[derive(Debug, Clone)]
pub struct ZBatch {
    /// The rows. There may be no columns.
    pub rows: RecordBatch,
    /// One weight for each row.
    pub weights: ScalarBuffer<i64>,
}

impl ZBatch {
    /// A batch of `columns`, each of which has one value for each weight.
    pub fn new(schema: SchemaRef, columns: Vec<ArrayRef>, weights: ScalarBuffer<i64>) -> Result<Self, ArrowError> {
        Ok(Self { rows: batch(schema, columns, weights.len())?, weights })
    }

    /// `rows`, all with the same weight.
    pub fn uniform(rows: RecordBatch, weight: i64) -> Self {
        Self { weights: vec![weight; rows.num_rows()].into(), rows }
    }

    /// The number of weighted rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// Whether the batch has no rows.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    /// The rows for which `keep` is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self, ArrowError> {
        let filter = FilterBuilder::new(keep).optimize().build();
        let columns = self.rows.columns().iter().map(|column| filter.filter(column)).collect::<Result<_, _>>()?;
        let weights = filter.filter(&Int64Array::new(self.weights.clone(), None))?;
        Self::new(self.rows.schema(), columns, weights.as_primitive::<Int64Type>().values().clone())
    }

    /// The rows whose weight is not zero.
    pub fn without_zeros(self) -> Result<Self, ArrowError> {
        if !self.weights.contains(&0) {
            return Ok(self);
        }
        self.filter(&self.weights.iter().map(|weight| *weight != 0).collect::<Vec<_>>().into())
    }

    /// The same rows with only these `columns`.
    pub fn project(&self, columns: &[usize]) -> Result<Self, ArrowError> {
        Ok(Self { rows: self.rows.project(columns)?, weights: self.weights.clone() })
    }

    /// The same change for only these `rows`.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self { rows: self.rows.slice(rows.start, rows.len()), weights: self.weights.slice(rows.start, rows.len()) }
    }

    /// An upper bound on the approximate size of a row, in bytes.
    pub fn max_row_bytes(&self) -> usize {
        let widest = |column: &ArrayRef| {
            let varying = || (0..self.len()).map(|row| value_bytes(column, row..row + 1)).max().unwrap_or(0);
            column.data_type().primitive_width().unwrap_or_else(varying)
        };
        self.rows.columns().iter().map(widest).sum()
    }

    /// The change that undoes this one.
    pub fn negate(self) -> Self {
        Self { weights: self.weights.iter().map(|weight| -weight).collect(), rows: self.rows }
    }

    /// Repeats each row as many times as its weight, in batches of limited size. A row with a negative weight is left
    /// out.
    pub fn expand(self) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send {
        let mut unchanged = self.weights.iter().all(|weight| *weight == 1).then(|| self.rows.clone());
        let weights = if unchanged.is_some() { Vec::new() } else { self.weights.to_vec() };
        // Only repeated rows can make a batch larger than this one, so the widest of those sets the batch size.
        let repeated = (0..).zip(&weights).filter(|(_, weight)| **weight > 1);
        let widest =
            repeated.map(|(row, _)| self.rows.columns().iter().map(|c| value_bytes(c, row..row + 1)).sum()).max();
        let max_rows = batch_rows(widest.unwrap_or(0), 1);
        let mut copies = (0u32..).zip(weights).flat_map(|(row, weight)| (0..weight).map(move |_| row));
        std::iter::from_fn(move || {
            if let Some(rows) = unchanged.take() {
                return Some(Ok(rows));
            }
            let rows = arrow::array::UInt32Array::from_iter_values(copies.by_ref().take(max_rows));
            let taken = || arrow::compute::take_arrays(self.rows.columns(), &rows, None);
            (!rows.is_empty()).then(|| batch(self.rows.schema(), taken()?, rows.len()))
        })
    }
}

/// How many rows to put in a batch, given that a sample of `rows` rows takes `bytes` bytes.
pub fn batch_rows(bytes: usize, rows: usize) -> usize {
    (BATCH_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, BATCH_ROWS)
}

/// The approximate size of the values at `rows`. The array must have a type that plans or tables use.
fn value_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    let within = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    match array.data_type() {
        DataType::Utf8 => within(array.as_string().value_offsets()).len(),
        DataType::LargeUtf8 => rows.map(|row| array.as_string::<i64>().value(row).len()).sum(),
        DataType::Binary => within(array.as_binary().value_offsets()).len(),
        DataType::List(_) => value_bytes(array.as_list::<i32>().values(), within(array.as_list().value_offsets())),
        DataType::Map(..) => value_bytes(array.as_map().entries(), within(array.as_map().value_offsets())),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| value_bytes(field, rows.clone())).sum(),
        other => other.primitive_width().unwrap_or(1) * rows.len(),
    }
}

/// Makes a `RecordBatch` of `rows` rows. Unlike Arrow's usual constructor, it accepts an empty list of columns.
pub fn batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
}
