//! Computes Z-order keys, which sort rows so that rows with close values in several columns are near each other.
//!
//! Interleaving raw values would let one column with a wide or skewed range decide the whole order. Each value is first
//! replaced by its rank in a sample of its column, so every column spreads evenly over its bits, whatever its type.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Int64Array},
    datatypes::{DataType, Field},
};

use crate::{
    Env, Part, Result, TableView, ZBatch,
    index::{Sorter, ZSet},
    limits::{MAX_CLUSTER_BITS, ROW_GROUP_ROWS},
    names::RESERVED_PREFIX,
    row::Layout,
};

/// About how many values are sampled from each column.
const SAMPLE_ROWS: u64 = 1 << 14;
/// A longer value is ranked by this many of its first bytes.
const SAMPLE_VALUE_BYTES: usize = 256;
/// By default, keys have this many more bits than it takes to number the row groups. A row group then spans many key
/// values, so the two that it shares with its neighbours widen its min and max very little.
const SPARE_BITS: u32 = 8;

/// Computes the Z-order keys of one table's rows.
pub struct ZOrder {
    columns: Vec<Ranks>,
    /// The width of a key, over all columns.
    bits: u32,
}

/// A sample of one column, in which each of its values can be ranked.
struct Ranks {
    column: usize,
    layout: Layout,
    /// Encoded values, in order.
    sample: Vec<Vec<u8>>,
}

impl ZOrder {
    /// Samples `columns` of `parts`, which have only those columns and belong to a table of `rows` rows. Each part has
    /// its number in the table. An entry of the result is the position of a column, followed by a value.
    pub fn sample(
        env: &Env,
        view: &TableView,
        columns: &[usize],
        rows: u64,
        parts: Vec<(usize, Part)>,
    ) -> Result<ZSet> {
        let step = rows.div_ceil(SAMPLE_ROWS).max(1);
        let layouts = columns.iter().map(|column| value_layout(view, *column)).collect::<Result<Vec<_>>>()?;
        let sample = Sorter::new(env);
        env.parallel(parts, |(number, part)| -> Result<()> {
            let mut row = (number as u64) << 32;
            for batch in part.read() {
                let batch = batch?;
                // Row numbers are hashed, because sampling at a fixed interval would be biased for periodic data.
                let is_chosen = |weight: &i64| {
                    row += 1;
                    *weight > 0 && twox_hash::XxHash3_64::oneshot(&row.to_le_bytes()).is_multiple_of(step)
                };
                let chosen = batch.filter(&Vec::from_iter(batch.weights.iter().map(is_chosen)).into())?;
                let mut sample = sample.collector();
                for (position, layout) in layouts.iter().enumerate() {
                    for (value, _) in layout.encode_keys(&chosen.project(&[position])?)?.iter() {
                        sample.push(&[&[position as u8], shortened(value)].concat(), 1)?;
                    }
                }
            }
            Ok(())
        })?;
        sample.finish()
    }

    /// The order of a table of `rows` rows, from the [`sample`](Self::sample) of all of them.
    pub fn new(view: &TableView, columns: &[usize], rows: u64, sample: &ZSet) -> Result<Self> {
        let mut cursor = sample.cursor();
        let ranks = |(position, &column): (usize, &usize)| -> Result<Ranks> {
            let mut sample = Vec::new();
            cursor.seek(&[position as u8])?;
            while cursor.advance()? {
                let copies = cursor.change().clamp(0, 2 * SAMPLE_ROWS as i64) as usize;
                sample.extend(std::iter::repeat_n(cursor.entry()[1..].to_vec(), copies));
            }
            Ok(Ranks { column, layout: value_layout(view, column)?, sample })
        };
        let row_groups = rows.div_ceil(ROW_GROUP_ROWS as u64).next_power_of_two();
        let default_bits =
            (row_groups.ilog2() + SPARE_BITS).next_multiple_of(columns.len() as u32).min(MAX_CLUSTER_BITS);
        let bits = view.table().clustering.bits.unwrap_or(default_bits);
        Ok(Self { columns: columns.iter().enumerate().map(ranks).collect::<Result<_>>()?, bits })
    }

    /// The column that [`keys`](Self::keys) gives.
    pub fn field() -> Field {
        Field::new(format!("{RESERVED_PREFIX}z"), DataType::Int64, true)
    }

    /// The key of each row in `batch`. It interleaves the bits of the columns' ranks, from the highest bit down.
    pub fn keys(&self, batch: &ZBatch) -> Result<ArrayRef> {
        let mut keys = vec![0i64; batch.len()];
        for (position, Ranks { column, layout, sample }) in self.columns.iter().enumerate() {
            for (key, (value, _)) in keys.iter_mut().zip(layout.encode_keys(&batch.project(&[*column])?)?.iter()) {
                let rank = sample.partition_point(|sampled| sampled.as_slice() < shortened(value));
                let mut fraction = ((rank as u128) << 64).div_euclid(sample.len() as u128 + 1) as u64;
                for place in (0..self.bits).rev().skip(position).step_by(self.columns.len()) {
                    *key |= ((fraction >> 63) as i64) << place;
                    fraction <<= 1;
                }
            }
        }
        Ok(Arc::new(Int64Array::from(keys)))
    }
}

fn value_layout(view: &TableView, column: usize) -> Result<Layout> {
    Layout::keyed(Arc::new(view.schema().project(&[column])?), &[0])
}

fn shortened(value: &[u8]) -> &[u8] {
    &value[..value.len().min(SAMPLE_VALUE_BYTES)]
}
