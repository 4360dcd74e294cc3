//! Sorts rows of integers without encoding them as entries, which is several times as fast.
//!
//! Each field needs only as many bits as the range of its values, so a whole row and its weight usually fit in one
//! 128-bit *key*. The keys are divided into buckets that fit in the processor's cache. Each bucket is sorted, and written
//! as [packed](super::packed) leaves.

use std::io;

use arrow::buffer::ScalarBuffer;

use super::{
    bucket::sort_items,
    packed::{self, Column, PackedLeaf},
    padded::Padded,
    pages::Pages,
    run_writer::{RunWriter, Section, SectionWriter},
    sorter::{RunInMemory, SAMPLE_EVERY, spill_failed},
    too_many_copies,
};
use crate::{Env, Result};

type Key = u128;

/// The keys of a bucket of this size fit in the processor's cache twice.
const BUCKET_ROWS: usize = 1 << 13;
const MAX_BUCKETS: usize = 2048;
/// How many keys are sampled for each bucket.
const OVERSAMPLING: usize = 16;
/// The range of the keys is divided into up to this many cells for each bucket.
const CELLS_PER_BUCKET: usize = 16;
/// One task divides about this many rows among the buckets.
const TASK_ROWS: usize = 1 << 16;

/// Unsorted rows whose keys fit in a [`Key`].
#[derive(Debug, Default)]
pub struct IntegerRows {
    batches: Vec<Batch>,
    /// The least and the greatest value of each field, and then of the weights.
    ranges: Vec<(i64, i64)>,
    rows: usize,
}

/// Some rows, in the form of a packed leaf but in any order.
#[derive(Debug)]
struct Batch {
    leaf: PackedLeaf,
    body: Padded,
}

impl Batch {
    /// Its columns in the order of a key's fields.
    fn columns(&self) -> impl Iterator<Item = &Column> {
        self.leaf.fields.iter().chain([&self.leaf.weights])
    }
}

impl IntegerRows {
    /// The rows of `columns`, which must not be empty, unless their keys would be too long.
    pub fn of(columns: &[ScalarBuffer<i64>], weights: &[i64]) -> Option<Self> {
        let ranges = Vec::from_iter(columns.iter().map(|column| &**column).chain([weights]).map(packed::range_of));
        KeyField::all(&ranges)?;
        let mut body = Padded::default();
        packed::write_leaf(&mut body, columns, weights);
        let leaf = PackedLeaf::parse(&body)?;
        Some(Self { rows: leaf.len(), batches: vec![Batch { leaf, body }], ranges })
    }

    /// The most memory that its rows take, in bytes.
    pub fn size(&self) -> usize {
        self.rows * size_of::<Key>() + self.batches.len() * 512
    }

    /// Takes the rows of `other` and returns true, unless the keys would become too long.
    pub fn try_append(&mut self, other: &mut Self) -> bool {
        if self.rows == 0 {
            std::mem::swap(self, other);
        }
        if other.rows == 0 {
            return true;
        }
        let ranges = Vec::from_iter(self.ranges.iter().zip(&other.ranges).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))));
        let fits = self.ranges.len() == other.ranges.len() && KeyField::all(&ranges).is_some();
        if fits {
            self.batches.append(&mut other.batches);
            self.rows += std::mem::take(&mut other.rows);
            self.ranges = ranges;
        }
        fits
    }

    /// Sorts the rows into a run, unless there are none.
    pub fn sort(self, env: &Env) -> Result<Option<RunInMemory>> {
        let Some(fields) = KeyField::all(&self.ranges).filter(|_| self.rows > 0) else { return Ok(None) };
        let (weight, row_fields) = fields.split_last().expect("the weight is a field");
        let buckets = Buckets::new(self.sample(row_fields), weight.row_unit());
        let mut tasks: Vec<(usize, Vec<Batch>)> = Vec::new();
        for batch in self.batches {
            let (rows, mut batches) = tasks.pop_if(|(rows, _)| *rows < TASK_ROWS).unwrap_or_default();
            let rows = rows + batch.leaf.len();
            batches.push(batch);
            tasks.push((rows, batches));
        }
        let divided =
            env.parallel(tasks, |(_, batches)| -> Result<_> { Ok(Divided::new(batches, &fields, &buckets)) })?;

        let writer = RunWriter::in_memory();
        let write = |bucket: usize| {
            let parts = divided.iter().map(|part| part.keys(bucket));
            let rows = if buckets.has_one_row(bucket) {
                add_up(parts.flatten(), weight)
            } else {
                add_up(sorted(parts), weight)
            };
            write_section(&rows?, row_fields, writer.section(&[])).map_err(spill_failed)
        };
        let is_used = |bucket: &usize| divided.iter().any(|part| part.keys(*bucket).len() > 0);
        let used = (0..=buckets.starts.len()).filter(is_used).collect();
        let (sections, samples): (Vec<_>, Vec<_>) = env.parallel(used, write)?.into_iter().unzip();
        let (pages, tree) = writer.finish(sections).map_err(spill_failed)?;
        Ok(tree.map(|tree| (pages, tree, samples.concat())))
    }

    /// [`OVERSAMPLING`] keys, without their weights, for each bucket that the rows should have.
    fn sample(&self, fields: &[KeyField]) -> Vec<Key> {
        let wanted = (self.rows / BUCKET_ROWS).min(MAX_BUCKETS) * OVERSAMPLING;
        let (mut sample, mut rows_so_far) = (Vec::new(), 0);
        for Batch { leaf, body } in &self.batches {
            rows_so_far += leaf.len();
            for number in sample.len()..wanted * rows_so_far / self.rows {
                // Positions are hashed, because sampling at a fixed interval would be biased for periodic data.
                let row = twox_hash::XxHash3_64::oneshot(&number.to_le_bytes()) as usize % leaf.len();
                sample.push(
                    fields
                        .iter()
                        .zip(&leaf.fields)
                        .map(|(field, column)| field.put(column.get(body.span(), row)))
                        .sum(),
                );
            }
        }
        sample
    }
}

/// Where one field is in a key.
struct KeyField {
    least: i64,
    mask: u64,
    shift: u32,
}

impl KeyField {
    /// The fields for values in these `ranges`, from the high end of a key on. It is `None` if they do not fit.
    fn all(ranges: &[(i64, i64)]) -> Option<Vec<Self>> {
        let mut shift = Key::BITS;
        let field = |&(least, greatest): &(i64, i64)| {
            // A constant takes one bit too, which keeps every shift below the width of a key.
            let unused = (greatest.abs_diff(least) | 1).leading_zeros();
            shift = shift.checked_sub(u64::BITS - unused)?;
            Some(Self { least, mask: if least == greatest { 0 } else { u64::MAX >> unused }, shift })
        };
        ranges.iter().map(field).collect()
    }

    /// For the field of the weight, the least difference between the keys of two rows, if their weights are left out.
    fn row_unit(&self) -> Key {
        (Key::from(self.mask) + 1) << self.shift
    }

    #[inline(always)]
    fn put(&self, value: i64) -> Key {
        Key::from(value.wrapping_sub(self.least) as u64) << self.shift
    }

    #[inline(always)]
    fn get(&self, key: Key) -> i64 {
        self.least.wrapping_add_unsigned((key >> self.shift) as u64 & self.mask)
    }
}

/// The boundaries between buckets.
struct Buckets {
    /// The least key of each bucket but the first. Its weight is left out, so that all copies of a row are in one bucket.
    starts: Vec<Key>,
    /// The [least difference](KeyField::row_unit) between two starts.
    row_unit: Key,
    /// For each cell, how many starts are in earlier cells. So a search has to look only at the starts in one cell.
    cells: Vec<u16>,
    /// A cell holds the keys whose high halves are equal but for this many low bits.
    cell_bits: u32,
}

impl Buckets {
    fn new(mut sample: Vec<Key>, row_unit: Key) -> Self {
        sample.sort_unstable();
        let mut starts = Vec::new();
        for keys in sample.chunks_exact(OVERSAMPLING).skip(1) {
            // A row with very many copies gets a bucket of its own, which needs no sorting and so no memory.
            let is_common = keys[0] == keys[OVERSAMPLING - 1];
            starts.extend([keys[0]].into_iter().chain(keys[0].checked_add(row_unit).filter(|_| is_common)));
        }
        starts.sort_unstable();
        starts.dedup();
        let cells = (CELLS_PER_BUCKET * (starts.len() + 1)).next_power_of_two();
        let cell_bits = u64::BITS - cells.ilog2();
        let mut buckets = Self { starts, row_unit, cells: Vec::new(), cell_bits };
        let earlier = |cell: usize| buckets.starts.partition_point(|start| buckets.cell(*start) < cell) as u16;
        buckets.cells = (0..=cells).map(earlier).collect();
        buckets
    }

    #[inline(always)]
    fn cell(&self, key: Key) -> usize {
        ((key >> 64) as u64 >> self.cell_bits) as usize
    }

    #[inline(always)]
    fn of(&self, key: Key) -> u16 {
        let [from, to] = [0, 1].map(|next| self.cells[self.cell(key) + next]);
        from + self.starts[from.into()..to.into()].partition_point(|start| *start <= key) as u16
    }

    /// Whether `bucket` can hold only the copies of one row.
    fn has_one_row(&self, bucket: usize) -> bool {
        let start = bucket.checked_sub(1).map_or(0, |previous| self.starts[previous]);
        start.checked_add(self.row_unit) == self.starts.get(bucket).copied()
    }
}

/// The keys of some batches, grouped by bucket.
struct Divided {
    /// The first `width` bytes of each key. Its other bytes are zero.
    bytes: Vec<u8>,
    width: usize,
    /// The number of the first key of each bucket, and then the number of keys.
    starts: Vec<u32>,
}

impl Divided {
    fn new(batches: Vec<Batch>, fields: &[KeyField], buckets: &Buckets) -> Self {
        let mut keys = vec![0; batches.iter().map(|batch| batch.leaf.len()).sum()];
        let mut rest = &mut keys[..];
        for batch in batches {
            let own = rest.split_off_mut(..batch.leaf.len()).expect("there is a key for each row");
            let body = batch.body.span();
            for (field, column) in fields.iter().zip(batch.columns()).filter(|(field, _)| field.mask > 0) {
                own.iter_mut().enumerate().for_each(|(row, key)| *key |= field.put(column.get(body, row)));
            }
        }
        let destinations = Vec::from_iter(keys.iter().map(|key| buckets.of(*key)));
        let mut starts = vec![0; buckets.starts.len() + 2];
        destinations.iter().for_each(|bucket| starts[usize::from(*bucket)] += 1);
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let (mut order, mut next) = (vec![0; keys.len()], starts.clone());
        for (row, bucket) in (0u32..).zip(destinations) {
            let next = &mut next[usize::from(bucket)];
            order[*next as usize] = row;
            *next += 1;
        }
        let width = size_of::<Key>() - fields[fields.len() - 1].shift as usize / 8;
        let mut bytes = vec![0; keys.len() * width + size_of::<Key>()];
        for (at, row) in order.into_iter().enumerate() {
            bytes[at * width..][..size_of::<Key>()].copy_from_slice(&keys[row as usize].to_be_bytes());
        }
        Self { bytes, width, starts }
    }

    fn keys(&self, bucket: usize) -> impl ExactSizeIterator<Item = Key> {
        let mask = Key::MAX << (Key::BITS as usize - 8 * self.width);
        (self.starts[bucket]..self.starts[bucket + 1]).map(move |at| {
            let bytes = self.bytes[at as usize * self.width..].first_chunk().expect("spare bytes follow the last key");
            Key::from_be_bytes(*bytes) & mask
        })
    }
}

/// The keys of `parts`, in order.
fn sorted(parts: impl Iterator<Item = impl Iterator<Item = Key>>) -> std::vec::IntoIter<Key> {
    let mut keys = Vec::with_capacity(2 * BUCKET_ROWS);
    parts.for_each(|part| keys.extend(part));
    sort_items(&mut keys);
    keys.into_iter()
}

/// Each row of the sorted `keys` once, with the sum of its values of `weight`, unless that is zero.
fn add_up(keys: impl Iterator<Item = Key>, weight: &KeyField) -> Result<Vec<(Key, i64)>> {
    let (mut rows, row_mask) = (Vec::<(Key, i64)>::with_capacity(keys.size_hint().0), !(weight.row_unit() - 1));
    for key in keys {
        match rows.last_mut() {
            Some((row, sum)) if *row == key & row_mask => {
                *sum = sum.checked_add(weight.get(key)).ok_or_else(too_many_copies)?;
            }
            _ => rows.push((key & row_mask, weight.get(key))),
        }
    }
    rows.retain(|(_, sum)| *sum != 0);
    Ok(rows)
}

/// Writes the `sorted` keys with their weights. Returns the section, and a sample of its entries.
fn write_section(
    sorted: &[(Key, i64)],
    fields: &[KeyField],
    mut section: SectionWriter<Pages>,
) -> io::Result<(Section, Vec<Vec<u8>>)> {
    let (mut columns, mut weights) = (vec![Vec::new(); fields.len()], Vec::new());
    let leaves = sorted.len().div_ceil(packed::leaf_rows(fields.len()));
    for leaf in sorted.chunks(sorted.len().div_ceil(leaves.max(1)).max(1)) {
        for (column, field) in columns.iter_mut().zip(fields) {
            column.clear();
            column.extend(leaf.iter().map(|(key, _)| field.get(*key)));
        }
        weights.clear();
        weights.extend(leaf.iter().map(|(_, weight)| weight));
        section.push_columns(&columns, &weights)?;
    }
    let entry =
        |(key, _): &(Key, i64)| packed::entry_at(&Vec::from_iter(fields.iter().map(|field| [field.get(*key)])), 0);
    Ok((section.finish()?, sorted.iter().step_by(SAMPLE_EVERY).map(entry).collect()))
}
