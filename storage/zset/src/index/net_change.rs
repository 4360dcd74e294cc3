//! Finds the net change to a table with a unique key, without sorting it.
//!
//! A change may remove a row and add the same row again. But most keys have one row, or the two different rows of an
//! update, and hashes are enough to show that. Only the rows of the other keys are sorted, which adds them up exactly.

use arrow::{array::BooleanArray, compute::not};
use hashbrown::{HashMap, HashSet};

use super::{HeldBatches, PARALLEL_ENTRIES, Sorter, ZSet};
use crate::{Env, Reservation, Result, ZBatch, row::Layout};

/// The hash table for a partition of this many rows fits in the processor's cache.
const PARTITION_ROWS: u64 = 1 << 13;
/// These stand in place of a key's [tag](row_tag) once it has more than one row.
const UPDATED: u64 = 0;
const MAY_CANCEL: u64 = 1;

/// A change in two parts, which have no key in common.
pub struct NetChange {
    /// Rows that cancel no others, in any order.
    pub batches: Vec<ZBatch>,
    /// How many keys have both a removed and an added row in `batches`. It is one too many for each two keys with the same
    /// 64-bit hash, so it is only for statistics.
    pub updates: u64,
    /// The sum of the other rows.
    pub sorted: ZSet,
    /// The memory that is reserved for `batches`.
    pub memory: Vec<Reservation>,
}

/// The hash of a row, with its lowest bit set if the row is added. It is never [`UPDATED`] or [`MAY_CANCEL`].
fn row_tag(hash: u64, weight: i64) -> u64 {
    hash & !1 | 2 | u64::from(weight > 0)
}

impl HeldBatches {
    /// The sum of its rows, which are of `layout`.
    pub fn net_change(self, env: &Env, layout: &Layout) -> Result<NetChange> {
        let env = &env.parallel_if(self.rows() >= PARALLEL_ENTRIES);
        let partitions = self.rows().div_ceil(PARTITION_ROWS) as usize;
        let divided = env.parallel(self.batches.iter().collect(), |batch| divide(layout, batch, partitions))?;
        let find = |partition: usize| -> Result<_> {
            Ok(classify(&Vec::from_iter(divided.iter().map(|lists| &lists[partition][..]))))
        };
        let (updates, may_cancel): (Vec<_>, Vec<_>) =
            env.parallel((0..partitions).collect(), find)?.into_iter().unzip();
        drop(divided);

        let may_cancel = HashSet::<u64>::from_iter(may_cancel.into_iter().flatten());
        let sorter = Sorter::new(env);
        let split = |batch: ZBatch| -> Result<_> {
            let is_sorted = Vec::from_iter(layout.key_hashes(&batch)?.iter().map(|key| may_cancel.contains(key)));
            let is_sorted = BooleanArray::from(is_sorted);
            sorter.push_rows(layout, &batch.filter(&is_sorted)?)?;
            Ok(batch.filter(&not(&is_sorted)?)?)
        };
        let batches = if may_cancel.is_empty() { self.batches } else { env.parallel(self.batches, split)? };
        Ok(NetChange { batches, updates: updates.into_iter().sum(), sorted: sorter.finish()?, memory: self.memory })
    }
}

/// The hash of each row's key and the row's tag, in one list for each of `partitions` ranges of key hashes.
fn divide(layout: &Layout, batch: &ZBatch, partitions: usize) -> Result<Vec<Vec<(u64, u64)>>> {
    let mut lists = Vec::from_iter((0..partitions).map(|_| Vec::with_capacity(batch.len() * 9 / 8 / partitions)));
    let (keys, rows) = (layout.key_hashes(batch)?, layout.non_key_hashes(batch)?);
    for ((key, row), weight) in keys.into_iter().zip(rows).zip(&batch.weights) {
        lists[(((key >> 32) * partitions as u64) >> 32) as usize].push((key, row_tag(row, *weight)));
    }
    Ok(lists)
}

/// Returns how many keys of one partition are updated, and the hashes of the keys whose rows may cancel.
fn classify(lists: &[&[(u64, u64)]]) -> (u64, Vec<u64>) {
    let mut keys = HashMap::with_capacity(lists.iter().map(|list| list.len()).sum());
    let (mut updates, mut may_cancel) = (0, Vec::new());
    for &(key, tag) in lists.iter().copied().flatten() {
        let add_row = |first: &mut u64| match *first {
            MAY_CANCEL => {}
            _ if *first != UPDATED && (*first ^ tag) & 1 == 1 && *first ^ tag != 1 => {
                updates += 1;
                *first = UPDATED;
            }
            _ => {
                updates -= u64::from(*first == UPDATED);
                may_cancel.push(key);
                *first = MAY_CANCEL;
            }
        };
        keys.entry(key).and_modify(add_row).or_insert(tag);
    }
    (updates, may_cancel)
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, sync::Arc};

    use arrow::{
        array::{Int64Array, RecordBatch, UInt32Array},
        compute::take,
    };
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};

    use super::*;
    use crate::{
        SystemClock,
        index::{
            Gathered, Holder,
            tests::{Model, drain},
        },
        row::tests::ascending_samples,
    };

    /// A valid change to each of `keys` keys, with rows that cancel, as a key, a value's number and a weight.
    fn random_rows(rng: &mut StdRng, keys: i64, values: usize) -> Vec<(i64, u32, i64)> {
        let mut rows = Vec::new();
        for key in 0..keys {
            let [old, new, passing] = [(); 3].map(|()| rng.random_range(0..values as u32));
            let copies = rng.random_range(1..3);
            let choices = [(old, -1, 2), (new, 1, 2), (passing, 0, 9)];
            rows.extend(choices.iter().filter(|row| rng.random_ratio(1, row.2)).map(|row| (key, row.0, row.1)));
            if rng.random_ratio(1, 9) {
                rows.extend([(key, passing, copies), (key, passing, -1), (key, passing, 1 - copies)]);
            }
        }
        rows.shuffle(rng);
        rows
    }

    #[test]
    fn the_net_change_has_each_row_once_with_its_total_weight() {
        for (seed, values) in (0..).zip(ascending_samples()) {
            let mut rng = StdRng::seed_from_u64(seed);
            let rows = random_rows(&mut rng, [20, 15_000][seed as usize % 2], values.len());
            let batch = |rows: &[(i64, u32, i64)]| {
                let keys = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))) as _;
                let values = take(&values, &UInt32Array::from_iter_values(rows.iter().map(|row| row.1)), None).unwrap();
                let columns = [("v", values, true), ("k", keys, true)];
                let weights = rows.iter().map(|row| row.2).collect();
                ZBatch { rows: RecordBatch::try_from_iter_with_nullable(columns).unwrap(), weights }
            };
            let layout = Layout::keyed(batch(&[]).rows.schema(), &[1]).unwrap();
            let mut model = Model::new();
            for (entry, weight) in layout.encode(&batch(&rows)).unwrap().iter() {
                *model.entry(entry.to_vec()).or_default() += weight;
            }
            model.retain(|_, weight| *weight != 0);

            for memory_limit in [1 << 20, 1 << 30] {
                let env = Env::new(Arc::new(SystemClock), 3, memory_limit);
                let holder = Holder::new(&env, &layout);
                env.parallel(rows.chunks(7 + rows.len() / 50).collect(), |rows| holder.push(batch(rows))).unwrap();
                let NetChange { batches, updates, sorted, .. } = match holder.finish().unwrap() {
                    Gathered::Held(held) => held.net_change(&env, &layout).unwrap(),
                    Gathered::Sorted(sorted) => {
                        assert!(memory_limit == 1 << 20 && rows.len() > 1000, "seed {seed}");
                        NetChange { batches: Vec::new(), updates: 0, sorted, memory: Vec::new() }
                    }
                };
                let mut net = drain(&mut sorted.cursor(), usize::MAX);
                let mut rows_by_key = BTreeMap::<Vec<u8>, u64>::new();
                for batch in &batches {
                    for (entry, weight) in layout.encode(batch).unwrap().iter() {
                        net.push((entry.to_vec(), weight));
                        *rows_by_key.entry(layout.key(entry).to_vec()).or_default() += 1;
                    }
                }
                net.sort();
                assert!(net.into_iter().eq(model.clone()), "seed {seed}");
                assert_eq!(rows_by_key.values().map(|rows| rows - 1).sum::<u64>(), updates, "seed {seed}");
            }
        }
    }
}
