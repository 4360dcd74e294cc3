//! Z-order keys over ranks.
//!
//! Interleaving raw values would let one column with a wide or skewed range decide the whole order. Each value is first
//! replaced by its rank in a sample of its column, so every column spreads evenly over its bits, whatever its type.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Int64Array},
    datatypes::{DataType, Field},
};

use crate::{
    Env, Result, TableView, ZBatch,
    limits::{MAX_CLUSTER_BITS, ROW_GROUP_ROWS},
    names::RESERVED_PREFIX,
    row::Layout,
};

const SAMPLE_ROWS: u64 = 1 << 14;
/// Longer values are ranked by their start.
const SAMPLE_VALUE_BYTES: usize = 256;
/// By default a row group spans 2^this cells, so that the cells cut by its ends widen its bounds little.
const SPARE_BITS: u32 = 8;

pub struct ZOrder {
    columns: Vec<Ranks>,
    bits: u32,
}

struct Ranks {
    column: usize,
    layout: Layout,
    /// Encoded values, in order.
    sample: Vec<Vec<u8>>,
}

impl ZOrder {
    /// Learns the spread of `columns` in the table's current rows.
    pub fn sample(env: &Env, view: &TableView, columns: &[usize]) -> Result<Self> {
        let rows = view.table().rows;
        let step = rows.div_ceil(SAMPLE_ROWS).max(1);
        let ranks = |&column: &usize| -> Result<Ranks> {
            let layout = Layout::keyed(Arc::new(view.schema().project(&[column])?), &[0])?;
            let sample_part = |(number, part): (usize, crate::Part)| -> Result<_> {
                let mut sample = Vec::new();
                let mut row = (number as u64) << 32;
                for batch in part.read() {
                    for (value, _) in layout.encode_keys(&batch?)?.iter() {
                        row += 1;
                        // A fixed stride would fall in step with periodic data.
                        if twox_hash::XxHash3_64::oneshot(&row.to_le_bytes()).is_multiple_of(step) {
                            sample.push(shortened(value).to_vec());
                        }
                    }
                }
                Ok(sample)
            };
            let parts = view.scan(env, &[column]).current().into_iter().enumerate().collect();
            let mut sample = env.parallel(parts, sample_part)?.concat();
            sample.sort_unstable();
            Ok(Ranks { column, layout, sample })
        };
        let row_groups = rows.div_ceil(ROW_GROUP_ROWS as u64).next_power_of_two();
        let default_bits =
            (row_groups.ilog2() + SPARE_BITS).next_multiple_of(columns.len() as u32).min(MAX_CLUSTER_BITS);
        let bits = view.table().clustering.bits.unwrap_or(default_bits);
        Ok(Self { columns: columns.iter().map(ranks).collect::<Result<_>>()?, bits })
    }

    /// The column that [`keys`](Self::keys) gives.
    pub fn field() -> Field {
        Field::new(format!("{RESERVED_PREFIX}z"), DataType::Int64, true)
    }

    /// The key of each of the table's rows in `batch`. The columns take turns to give a bit, highest first.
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

fn shortened(value: &[u8]) -> &[u8] {
    &value[..value.len().min(SAMPLE_VALUE_BYTES)]
}
