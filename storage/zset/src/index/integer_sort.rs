//! Sorts rows of integers without encoding them as entries, which is several times as fast.
//!
//! Each row becomes one [key](super::integer_keys). The keys are divided into buckets that fit in the processor's cache.
//! Each bucket is sorted, and written as [packed](super::packed) leaves.

use std::io;

use arrow::buffer::ScalarBuffer;

use super::{
    integer_keys::{KeyField, KeyFormat, PackedKeys},
    packed,
    pages::Pages,
    radix::{self, Word},
    run_writer::{RunWriter, Section, SectionWriter},
    sorter::{RunInMemory, SAMPLE_EVERY, spill_failed},
    too_many_copies,
};
use crate::{Env, Result};

/// The keys of a bucket of this size fit in the processor's cache twice.
const BUCKET_ROWS: usize = 1 << 13;
const MAX_BUCKETS: usize = 2048;
/// How many keys are sampled for each bucket.
const OVERSAMPLING: usize = 16;
/// The range of the keys is divided into up to this many cells for each bucket.
const CELLS_PER_BUCKET: usize = 16;
/// One task divides at least this many rows among the buckets, and this many for each bucket if that is more.
const MIN_TASK_ROWS: usize = 1 << 14;
const TASK_ROWS_PER_BUCKET: usize = 48;

/// Unsorted rows that fit in keys.
#[derive(Debug, Default)]
pub struct IntegerRows {
    /// Each batch has the narrowest format that holds its own rows.
    batches: Vec<Batch>,
    /// The format that holds all rows.
    format: KeyFormat,
    rows: usize,
}

#[derive(Debug)]
struct Batch {
    format: KeyFormat,
    keys: PackedKeys,
}

impl IntegerRows {
    /// The rows of `columns`, which must not be empty, unless their keys would be too long.
    pub fn of(columns: &[ScalarBuffer<i64>], weights: &[i64]) -> Option<Self> {
        let columns = Vec::from_iter(columns.iter().map(|column| &**column).chain([weights]));
        let format = KeyFormat::new(columns.iter().copied().map(packed::range_of))?;
        let keys = if format.fits::<u64>() { format.keys::<u64>(&columns) } else { format.keys::<u128>(&columns) };
        Some(Self { rows: keys.len(), batches: vec![Batch { format: format.clone(), keys }], format })
    }

    /// The most memory that its rows take, in bytes.
    pub fn size(&self) -> usize {
        self.rows * size_of::<u128>() + self.batches.len() * 512
    }

    /// Takes the rows of `other` and returns true, unless the keys would become too long.
    pub fn try_append(&mut self, other: &mut Self) -> bool {
        if self.rows == 0 {
            std::mem::swap(self, other);
        }
        if other.rows == 0 {
            return true;
        }
        let Some(format) = self.format.union(&other.format) else { return false };
        self.format = format;
        self.batches.append(&mut other.batches);
        self.rows += std::mem::take(&mut other.rows);
        true
    }

    /// Sorts the rows into a run, unless there are none.
    pub fn sort(self, env: &Env) -> Result<Option<RunInMemory>> {
        match self.rows {
            0 => Ok(None),
            _ if self.format.fits::<u64>() => self.sort_as::<u64>(env),
            _ => self.sort_as::<u128>(env),
        }
    }

    fn sort_as<K: Word>(self, env: &Env) -> Result<Option<RunInMemory>> {
        let buckets = Buckets::<K>::new(self.sample(), &self.format);
        let task_rows = MIN_TASK_ROWS.max(TASK_ROWS_PER_BUCKET * buckets.len());
        let mut tasks: Vec<(usize, Vec<Batch>)> = Vec::new();
        for batch in self.batches {
            let (rows, mut batches) = tasks.pop_if(|(rows, _)| *rows < task_rows).unwrap_or_default();
            let rows = rows + batch.keys.len();
            batches.push(batch);
            tasks.push((rows, batches));
        }
        let divided =
            env.parallel(tasks, |(_, batches)| -> Result<_> { Ok(Divided::new(batches, &self.format, &buckets)) })?;

        let (writer, (fields, weight)) = (RunWriter::in_memory(), self.format.row_and_weight());
        let write = |bucket: usize| {
            let parts = Vec::from_iter(divided.iter().map(|part| part.keys::<K>(bucket)));
            let (rows, weights) = if buckets.has_one_row(bucket) {
                add_up_one_row(parts.into_iter().flatten(), weight)?
            } else {
                add_up(sorted(parts), weight)?
            };
            write_section(&rows, &weights, fields, writer.section(&[])).map_err(spill_failed)
        };
        let is_used = |bucket: &usize| divided.iter().any(|part| part.keys::<K>(*bucket).len() > 0);
        let used = (0..buckets.len()).filter(is_used).collect();
        let (sections, samples): (Vec<_>, Vec<_>) = env.parallel(used, write)?.into_iter().unzip();
        let (pages, tree) = writer.finish(sections).map_err(spill_failed)?;
        Ok(tree.map(|tree| (pages, tree, samples.concat())))
    }

    /// [`OVERSAMPLING`] keys for each bucket that the rows should have.
    fn sample<K: Word>(&self) -> Vec<K> {
        let wanted = (self.rows / BUCKET_ROWS).min(MAX_BUCKETS) * OVERSAMPLING;
        let (mut sample, mut rows_so_far) = (Vec::new(), 0);
        for Batch { format, keys } in &self.batches {
            rows_so_far += keys.len();
            // Positions are hashed, because sampling at a fixed interval would be biased for periodic data.
            let row = |number: usize| twox_hash::XxHash3_64::oneshot(&number.to_le_bytes()) as usize % keys.len();
            let rows = (sample.len()..wanted * rows_so_far / self.rows).map(row);
            self.format.widen(format, &Vec::from_iter(rows.flat_map(|row| keys.get(row..row + 1))), &mut sample);
        }
        sample
    }
}

/// The boundaries between buckets.
struct Buckets<K> {
    /// The least key of each bucket but the first. Its weight is left out, so that all copies of a row are in one bucket.
    starts: Vec<K>,
    /// The least difference between two starts.
    row_unit: K,
    /// For each cell, how many starts are in earlier cells. So a search has to look only at the starts in one cell.
    cells: Vec<u16>,
    /// A cell holds the keys that are equal but for this many low bits.
    cell_bits: u32,
}

impl<K: Word> Buckets<K> {
    fn new(mut sample: Vec<K>, format: &KeyFormat) -> Self {
        let weight_mask = K::from(format.row_and_weight().1.mask);
        let row_unit = weight_mask + K::from(1);
        radix::sort(&mut sample);
        let mut starts = Vec::new();
        for keys in sample.chunks_exact(OVERSAMPLING).skip(1) {
            let [first, last] = [keys[0], keys[OVERSAMPLING - 1]].map(|key| key & !weight_mask);
            starts.push(first);
            // A row with very many copies gets a bucket of its own, which needs no sorting and so no memory.
            starts.extend((first == last).then(|| first + row_unit));
        }
        starts.sort_unstable();
        starts.dedup();
        let cells = (CELLS_PER_BUCKET * (starts.len() + 1)).next_power_of_two();
        let cell_bits = format.bits.saturating_sub(cells.ilog2());
        let earlier = |cell: u64| starts.partition_point(|start| (*start >> cell_bits).low() < cell) as u16;
        Self { cells: (0..=cells as u64).map(earlier).collect(), starts, row_unit, cell_bits }
    }

    fn len(&self) -> usize {
        self.starts.len() + 1
    }

    #[inline(always)]
    fn of(&self, key: K) -> u16 {
        let cell = (key >> self.cell_bits).low() as usize;
        let (from, to) = (self.cells[cell], self.cells[cell + 1]);
        from + self.starts[from.into()..to.into()].partition_point(|start| *start <= key) as u16
    }

    /// Whether `bucket` can hold only the copies of one row.
    fn has_one_row(&self, bucket: usize) -> bool {
        let start = bucket.checked_sub(1).map_or(K::default(), |previous| self.starts[previous]);
        self.starts.get(bucket).is_some_and(|end| *end - start == self.row_unit)
    }
}

/// The keys of some batches, grouped by bucket.
struct Divided {
    keys: PackedKeys,
    /// Where the keys of each bucket end.
    ends: Vec<u32>,
}

impl Divided {
    fn new<K: Word>(batches: Vec<Batch>, format: &KeyFormat, buckets: &Buckets<K>) -> Self {
        let mut keys = Vec::with_capacity(batches.iter().map(|batch| batch.keys.len()).sum());
        for batch in batches {
            format.widen(&batch.format, &Vec::from_iter(batch.keys.get(0..batch.keys.len())), &mut keys);
        }
        let destinations = Vec::from_iter(keys.iter().map(|key| buckets.of(*key)));
        let mut ends = vec![0; buckets.len()];
        destinations.iter().for_each(|bucket| ends[usize::from(*bucket)] += 1);
        let (mut destinations, mut grouped) = (destinations.into_iter(), vec![K::default(); keys.len()]);
        radix::scatter(&keys, |_| destinations.next().unwrap_or(0).into(), &mut ends, &mut grouped);
        Self { keys: PackedKeys::new(&grouped, format.bits), ends }
    }

    fn keys<K: Word>(&self, bucket: usize) -> impl ExactSizeIterator<Item = K> {
        let start = bucket.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        self.keys.get(start as usize..self.ends[bucket] as usize)
    }
}

/// The keys of `parts`, in order.
fn sorted<K: Word>(parts: Vec<impl ExactSizeIterator<Item = K>>) -> Vec<K> {
    let mut keys = Vec::with_capacity(parts.iter().map(ExactSizeIterator::len).sum());
    parts.into_iter().for_each(|part| keys.extend(part));
    radix::sort(&mut keys);
    keys
}

/// One of the sorted `keys` for each row, and the sums of their values of `weight`. A row whose sum is zero is left out.
fn add_up<K: Word>(mut keys: Vec<K>, weight: KeyField) -> Result<(Vec<K>, Vec<i64>)> {
    let (mut sums, row_mask) = (vec![0; keys.len()], !K::from(weight.mask));
    let (mut rows, mut sum) = (0, 0i64);
    // Whether a row repeats is hard to predict, so each key is written, and only the count depends on that.
    for at in 0..keys.len() {
        let key = keys[at];
        sum = sum.checked_add(weight.get(key)).ok_or_else(too_many_copies)?;
        (keys[rows], sums[rows]) = (key, sum);
        let is_last = keys.get(at + 1).is_none_or(|next| *next & row_mask != key & row_mask);
        rows += usize::from(is_last & (sum != 0));
        sum = std::hint::select_unpredictable(is_last, 0, sum);
    }
    keys.truncate(rows);
    sums.truncate(rows);
    Ok((keys, sums))
}

/// As [`add_up`], for any number of `keys` of one row.
fn add_up_one_row<K: Word>(mut keys: impl Iterator<Item = K>, weight: KeyField) -> Result<(Vec<K>, Vec<i64>)> {
    let total = keys.try_fold((K::default(), 0i64), |(_, sum), key| Some((key, sum.checked_add(weight.get(key))?)));
    Ok([total.ok_or_else(too_many_copies)?].into_iter().filter(|(_, sum)| *sum != 0).unzip())
}

/// Writes the `sorted` keys with their `weights`. Returns the section, and a sample of its entries.
fn write_section<K: Word>(
    sorted: &[K],
    weights: &[i64],
    fields: &[KeyField],
    mut section: SectionWriter<Pages>,
) -> io::Result<(Section, Vec<Vec<u8>>)> {
    let mut columns = vec![Vec::new(); fields.len()];
    let leaves = sorted.len().div_ceil(packed::leaf_rows(fields.len()));
    let leaf_rows = sorted.len().div_ceil(leaves.max(1)).max(1);
    for (keys, weights) in sorted.chunks(leaf_rows).zip(weights.chunks(leaf_rows)) {
        for (column, &field) in columns.iter_mut().zip(fields) {
            column.clear();
            column.extend(keys.iter().map(|key| field.get(*key)));
        }
        section.push_columns(&columns, weights)?;
    }
    let entry = |key: &K| packed::entry_at(&Vec::from_iter(fields.iter().map(|field| [field.get(*key)])), 0);
    Ok((section.finish()?, sorted.iter().step_by(SAMPLE_EVERY).map(entry).collect()))
}
