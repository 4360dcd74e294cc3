//! Splits a Puddle into rounds of changes that suit its mode. After the last round it has the rows of its definition.

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::take,
    error::ArrowError,
};
use rand::{Rng, seq::IndexedRandom};

use crate::{names::same, write::Mode};

/// The share of a table's rows in its first round.
const STARTING_SHARE: f64 = 0.6;
/// The share of a merge Trickle's rows that come or go in a round, and the share that are updated.
const CHURN: f64 = 0.15;

/// A Puddle's rows, and how its Source writes them.
pub struct PuddleTable {
    pub pond: String,
    pub table: String,
    pub mode: Mode,
    pub pk: Vec<String>,
    pub fixed: bool,
    pub rows: RecordBatch,
}

impl PuddleTable {
    /// What to write in each of `rounds` rounds. `None` leaves the table alone; the first round never does.
    pub fn split(&self, rounds: usize, random: &mut impl Rng) -> Result<Vec<Option<RecordBatch>>, ArrowError> {
        let mut writes = vec![None; rounds];
        let count = self.rows.num_rows();
        if self.fixed || count == 0 || rounds == 1 {
            writes[0] = Some(self.rows.clone());
            return Ok(writes);
        }
        let starting = (count as f64 * STARTING_SHARE) as usize;
        match self.mode {
            // Rows arrive in their order, because an accumulation may depend on it.
            Mode::Append => {
                let mut ends: Vec<_> = (2..rounds).map(|_| random.random_range(starting..=count)).collect();
                ends.extend([starting, count]);
                ends.sort_unstable();
                let mut start = 0;
                for (write, end) in writes.iter_mut().zip(ends) {
                    *write = Some(self.rows.slice(start, end - start));
                    start = end;
                }
            }
            Mode::Merge => {
                let mut present: Vec<_> = (0..count).map(|_| random.random_bool(STARTING_SHARE)).collect();
                for (round, write) in writes.iter_mut().enumerate().take(rounds - 1) {
                    // Some rounds leave this table unchanged while others change, which tests another path.
                    if round == 0 || random.random_bool(0.8) {
                        for row in rand::seq::index::sample(random, count, churned(count, 1)) {
                            present[row] = !present[row];
                        }
                        *write = Some(self.churn(&present, random)?);
                    }
                }
                writes[rounds - 1] = Some(self.rows.clone());
            }
            // Each write of a plain table forces a recompute, so it is republished only once.
            _ => {
                writes[0] = Some(self.rows.slice(0, starting));
                writes[random.random_range(1..rounds)] = Some(self.rows.clone());
            }
        }
        Ok(writes)
    }

    /// The `present` rows, some of which swap their values in one column outside the pk. Swapping keeps every value
    /// plausible, and a unique column unique.
    fn churn(&self, present: &[bool], random: &mut impl Rng) -> Result<RecordBatch, ArrowError> {
        let kept: Vec<u32> = (0..).zip(present).filter(|(_, present)| **present).map(|(row, _)| row).collect();
        let mut traded = kept.clone();
        let traders = rand::seq::index::sample(random, kept.len(), churned(kept.len(), 2)).into_vec();
        traders.windows(2).for_each(|pair| traded.swap(pair[0], pair[1]));

        let schema = self.rows.schema();
        let is_free = |&column: &usize| !self.pk.iter().any(|key| same(key, schema.field(column).name()));
        let free: Vec<_> = (0..schema.fields().len()).filter(is_free).collect();
        let kept = UInt32Array::from(kept);
        let traded = UInt32Array::from(traded);
        let updated = free.choose(random);
        let columns = self.rows.columns().iter().enumerate();
        let columns =
            columns.map(|(index, column)| take(column, if Some(&index) == updated { &traded } else { &kept }, None));
        RecordBatch::try_new(schema, columns.collect::<Result<_, _>>()?)
    }
}

/// How many of `count` rows change in one round.
fn churned(count: usize, at_least: usize) -> usize {
    ((count as f64 * CHURN) as usize).max(at_least).min(count)
}

#[cfg(test)]
mod tests {
    use std::{collections::HashMap, sync::Arc};

    use arrow::{
        array::{ArrayRef, AsArray, Int32Array},
        compute::concat_batches,
        datatypes::Int32Type,
    };
    use rand::{SeedableRng, rngs::StdRng};

    use super::*;

    fn split(mode: Mode, seed: u64) -> (RecordBatch, Vec<RecordBatch>) {
        let numbers = || Arc::new(Int32Array::from_iter_values(0..40)) as ArrayRef;
        let rows = RecordBatch::try_from_iter([("id", numbers()), ("v", numbers())]).unwrap();
        let puddle =
            PuddleTable { pond: "p".into(), table: "t".into(), mode, pk: vec!["id".into()], fixed: false, rows };
        let writes = puddle.split(8, &mut StdRng::seed_from_u64(seed)).unwrap();
        (puddle.rows, writes.into_iter().flatten().collect())
    }

    #[test]
    fn appends_add_up_to_the_puddle_in_order() {
        let (rows, writes) = split(Mode::Append, 1);
        assert_eq!(concat_batches(rows.schema_ref(), &writes).unwrap(), rows);
    }

    #[test]
    fn merges_insert_update_and_delete_and_end_in_the_puddle() {
        let (rows, writes) = split(Mode::Merge, 1);
        let by_key = |batch: &RecordBatch| -> HashMap<i32, i32> {
            let column = |index: usize| batch.column(index).as_primitive::<Int32Type>().values().to_vec();
            column(0).into_iter().zip(column(1)).collect()
        };
        let (before, after) = (by_key(&writes[0]), by_key(&writes[1]));
        assert!(after.keys().any(|key| !before.contains_key(key)) && before.keys().any(|key| !after.contains_key(key)));
        assert!(after.iter().any(|(key, value)| before.get(key).is_some_and(|old| old != value)));
        assert_eq!(writes.last(), Some(&rows));
        assert!(writes == split(Mode::Merge, 1).1 && writes != split(Mode::Merge, 2).1);
    }
}
