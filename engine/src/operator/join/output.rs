//! A join's output, as positions among rows of its two sides.

use arrow::{
    array::{ArrayRef, RecordBatch, UInt32Array, new_null_array},
    buffer::NullBuffer,
    compute::{cast, take_arrays},
    datatypes::{DataType, Field, Schema},
};
use ripple_storage::ZBatch;

use super::{LEFT, OutputRules, RIGHT};
use crate::Result;

/// The position of a missing partner, whose columns are NULL in the output.
pub const NO_ROW: u32 = u32::MAX;
/// A table with fewer rows fits in the processor's cache as it is.
const MIN_NARROWED_ROWS: usize = 1 << 15;

/// The output rows of one batch. Each is a position in the left rows, a position in the right rows, and a weight.
#[derive(Default)]
pub struct OutputRows {
    rows: [Vec<u32>; 2],
    weights: Vec<i64>,
}

impl OutputRows {
    pub fn with_capacity(output_rows: usize) -> Self {
        Self { rows: [(); 2].map(|()| Vec::with_capacity(output_rows)), weights: Vec::with_capacity(output_rows) }
    }

    /// One output row for each row of `side`, with its partner and its weight.
    pub fn one_for_each(side: usize, partners: Vec<u32>, weights: &[i64]) -> Self {
        let own = (0..partners.len() as u32).collect();
        Self { rows: if side == LEFT { [own, partners] } else { [partners, own] }, weights: weights.to_vec() }
    }

    /// Adds the pair of `row`, which belongs to `side`, and `other`, which belongs to the other side.
    #[inline]
    pub fn push(&mut self, side: usize, row: u32, other: u32, weight: i64) {
        self.rows[side].push(row);
        self.rows[1 - side].push(other);
        self.weights.push(weight);
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// Builds a batch with the values from `sides`, and clears the collected rows.
    pub fn finish(&mut self, rules: &OutputRules, sides: [&RecordBatch; 2]) -> Result<ZBatch> {
        let Self { rows: [left, right], weights } = std::mem::take(self);
        let mut columns = gather(sides[LEFT], left)?;
        if rules.pairs {
            columns.extend(gather(sides[RIGHT], right)?);
        }
        let columns = columns.iter().zip(rules.schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        Ok(ZBatch::new(rules.schema.clone(), columns.collect::<Result<_, _>>()?, weights.into())?)
    }
}

/// Takes `rows` from the columns of `side`, with NULLs for [`NO_ROW`].
fn gather(side: &RecordBatch, rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    if side.num_rows() == 0 {
        return Ok(side.columns().iter().map(|column| new_null_array(column.data_type(), rows.len())).collect());
    }
    if rows.iter().copied().eq(0..side.num_rows() as u32) {
        return Ok(side.columns().to_vec());
    }
    let present = rows.contains(&NO_ROW).then(|| rows.iter().map(|row| *row != NO_ROW).collect::<NullBuffer>());
    let rows = rows.into_iter().map(|row| if row == NO_ROW { 0 } else { row }).collect();
    Ok(take_arrays(side.columns(), &UInt32Array::new(rows, present), None)?)
}

/// `rows` with their repeated text in dictionaries, which [`OutputRows::finish`] undoes. Taking rows from a large table is bound by cache
/// misses, so a smaller one is quicker.
pub fn narrowed(rows: RecordBatch) -> Result<RecordBatch> {
    if rows.num_rows() < MIN_NARROWED_ROWS {
        return Ok(rows);
    }
    let dictionary = DataType::Dictionary(DataType::Int16.into(), DataType::Utf8.into());
    // The cast fails if there are too many distinct values.
    let narrow = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8 => cast(column, &dictionary).unwrap_or_else(|_| column.clone()),
        _ => column.clone(),
    };
    let columns = Vec::from_iter(rows.columns().iter().map(narrow));
    let fields = Vec::from_iter(columns.iter().map(|column| Field::new("", column.data_type().clone(), true)));
    Ok(ripple_storage::batch(Schema::new(fields).into(), columns, rows.num_rows())?)
}
