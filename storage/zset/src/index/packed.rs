//! A leaf whose entries are all integers, stored by column. It is about half the size of a plain leaf, and a seek in it
//! is a binary search.
//!
//! The body is [`MARKER`], the number of entries and of fields, a column of weights, and a column for each field. A column
//! is a base, a step, a width in bits, and a code of that width for each entry. The value is `base + code * step`.

use std::ops::Range;

use super::{
    block::{read_number, write_number},
    padded::{Padded, Span},
    search::{partition_point, partition_point_near_start},
};
use crate::row::EncodedInt;

/// The first byte of a packed leaf. That of a plain leaf is 0.
const MARKER: u8 = 1;
/// A wider code might span nine bytes, so it takes 64 bits.
const MAX_UNALIGNED_BITS: u32 = 56;
/// A full leaf has about this many values.
const LEAF_VALUES: usize = 1280;
/// Rows with more fields are not packed, since a leaf would have too few of them.
pub const MAX_FIELDS: usize = 32;
/// The most entries that a [`ReadAhead`] holds.
const MAX_ROWS_AHEAD: usize = 32;

/// How many entries of this many `fields` make a full leaf.
pub fn leaf_rows(fields: usize) -> usize {
    LEAF_VALUES / fields.max(1)
}

/// The entry that the values at `row` of `columns` stand for.
pub fn entry_at(columns: &[impl AsRef<[i64]>], row: usize) -> Vec<u8> {
    let mut entry = Vec::with_capacity(columns.len() * EncodedInt::MAX_BYTES);
    columns.iter().for_each(|column| EncodedInt::of(column.as_ref()[row]).append(&mut entry));
    entry
}

/// The least and the greatest of `values`, which must not be empty.
pub fn range_of(values: &[i64]) -> (i64, i64) {
    values.iter().fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(*value), high.max(*value)))
}

/// Replaces `body` by the packed leaf of `columns`.
pub fn write_leaf(body: &mut Padded, columns: &[impl AsRef<[i64]>], weights: &[i64]) {
    body.clear();
    body.push([MARKER]);
    write_number(body, weights.len() as u64);
    write_number(body, columns.len() as u64);
    write_column(body, weights);
    columns.iter().for_each(|column| write_column(body, column.as_ref()));
}

fn write_column(out: &mut Padded, values: &[i64]) {
    let (base, top) = range_of(values);
    let span = top.abs_diff(base);
    // The step is the greatest common divisor, so that times in whole seconds and round prices take few bits.
    let mut divisor = Divisor::new(span.max(1));
    for distance in values.iter().map(|value| value.wrapping_sub(base) as u64) {
        if divisor.value == 1 {
            break;
        } else if !divisor.divides(distance) {
            let (mut step, mut rest) = (divisor.value, distance);
            while rest != 0 {
                (step, rest) = (rest, step % rest);
            }
            divisor = Divisor::new(step);
        }
    }
    let step = divisor.value;
    let bits = Some(u64::BITS - (span / step).leading_zeros()).filter(|bits| *bits <= MAX_UNALIGNED_BITS).unwrap_or(64);
    [base as u64, step, bits.into()].into_iter().for_each(|number| write_number(out, number));
    let distances = values.iter().map(|value| value.wrapping_sub(base) as u64);
    match (bits, step) {
        (0, _) => {}
        (_, 1) => write_codes(out, bits, distances),
        _ => write_codes(out, bits, distances.map(|distance| divisor.quotient(distance))),
    }
}

/// Divides by multiplying with a modular inverse, which is several times as fast as a division.
struct Divisor {
    value: u64,
    /// The inverse of the odd part of `value`, modulo 2^64.
    inverse: u64,
    max_quotient: u64,
}

impl Divisor {
    fn new(value: u64) -> Self {
        let odd = value >> value.trailing_zeros();
        // Newton's method. The start is right in 3 bits, and each step doubles that.
        let inverse = (0..5).fold(odd, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))));
        Self { value, inverse, max_quotient: u64::MAX / value }
    }

    /// The quotient of a multiple. For any other number, it is above `max_quotient`.
    #[inline(always)]
    fn quotient(&self, number: u64) -> u64 {
        number.wrapping_mul(self.inverse).rotate_right(self.value.trailing_zeros())
    }

    #[inline(always)]
    fn divides(&self, number: u64) -> bool {
        self.quotient(number) <= self.max_quotient
    }
}

/// Appends `codes` of `bits` each, from the low bit of each byte up.
#[inline(always)]
fn write_codes(out: &mut Padded, bits: u32, codes: impl ExactSizeIterator<Item = u64>) {
    let len = (codes.len() * bits as usize).div_ceil(8);
    out.fill(out.len(), len + 8, |room| {
        let (mut word, mut used, mut at) = (0, 0, 0);
        for code in codes {
            word |= code << used;
            used += bits;
            if used >= u64::BITS {
                room[at..at + 8].copy_from_slice(&word.to_le_bytes());
                (at, used) = (at + 8, used - u64::BITS);
                word = code.unbounded_shr(bits - used);
            }
        }
        room[at..at + 8].copy_from_slice(&word.to_le_bytes());
        len
    });
}

/// The entries of a leaf that is being written, for as long as they can be packed. It needs no schema: any bytes that are
/// valid integers are taken as those, and so are read back the same.
#[derive(Default)]
pub struct PendingColumns {
    pub columns: Vec<Vec<i64>>,
    pub weights: Vec<i64>,
}

impl PendingColumns {
    /// Adds `entry` and returns true, if it consists of as many integers as the earlier ones.
    #[inline]
    pub fn try_push(&mut self, entry: Span, weight: i64) -> bool {
        let (mut values, mut fields, mut at) = ([0; MAX_FIELDS], 0, 0);
        while at < entry.len()
            && fields < MAX_FIELDS
            && let Some((value, len)) = entry.room()[at..].first_chunk().and_then(EncodedInt::parse)
        {
            (values[fields], fields, at) = (value, fields + 1, at + len);
        }
        if self.weights.is_empty() {
            self.columns.resize(fields, Vec::new());
        }
        let fits = at == entry.len() && fields == self.columns.len() && fields > 0;
        if fits {
            self.columns.iter_mut().zip(&values).for_each(|(column, value)| column.push(*value));
            self.weights.push(weight);
        }
        fits
    }

    pub fn is_full(&self) -> bool {
        self.weights.len() * self.columns.len() >= LEAF_VALUES
    }

    /// Moves the entries, if there are any, to a packed leaf in `body`.
    pub fn drain_into(&mut self, body: &mut Padded) {
        if !self.weights.is_empty() {
            write_leaf(body, &self.columns, &self.weights);
            self.columns.iter_mut().chain([&mut self.weights]).for_each(Vec::clear);
        }
    }
}

/// Where the columns of a packed leaf are in its body. They have been checked to lie within it.
#[derive(Debug)]
pub struct PackedLeaf {
    rows: usize,
    pub weights: Column,
    pub fields: Vec<Column>,
}

/// One column of a [`PackedLeaf`].
#[derive(Debug)]
pub struct Column {
    base: u64,
    step: u64,
    bits: usize,
    mask: u64,
    /// The offset of its codes.
    start: usize,
}

impl Column {
    /// Reads the column at `position` of `body`, and moves past it.
    fn parse(body: &[u8], position: &mut usize, rows: usize) -> Option<Self> {
        let [base, step, bits] = [(); 3].map(|()| read_number(body, position));
        let bits = bits.filter(|bits| *bits <= MAX_UNALIGNED_BITS.into() || *bits == 64)? as usize;
        let start = *position;
        *position = start.checked_add(rows.checked_mul(bits)?.div_ceil(8)).filter(|end| *end <= body.len())?;
        Some(Self { base: base?, step: step?, bits, mask: u64::MAX.unbounded_shr(64 - bits as u32), start })
    }

    /// The value at `row`.
    #[inline(always)]
    pub fn get(&self, body: Span, row: usize) -> i64 {
        let bit = row * self.bits;
        let code = (body.word(self.start + bit / 8).swap_bytes() >> (bit % 8)) & self.mask;
        self.base.wrapping_add(code.wrapping_mul(self.step)) as i64
    }
}

impl PackedLeaf {
    pub fn is_packed(body: &[u8]) -> bool {
        body.first() == Some(&MARKER)
    }

    /// Returns `None` if the packed `body` is malformed.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut position = 1;
        let [rows, fields] = [(); 2].map(|()| read_number(body, &mut position).filter(|count| *count > 0));
        let rows = usize::from(u16::try_from(rows?).ok()?);
        let mut column = || Column::parse(body, &mut position, rows);
        Some(Self { rows, weights: column()?, fields: (0..fields?).map(|_| column()).collect::<Option<_>>()? })
    }

    /// The number of its entries.
    #[inline]
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Skips the rows from `start` on that are below the integers that `target` starts with, and returns the next row. It
    /// compares numbers, which is much quicker than encoding entries.
    pub fn skip_below(&self, body: Span, start: usize, target: Span) -> usize {
        let (mut rows, mut at) = (start..self.rows, 0);
        for field in &self.fields {
            let parsed = target.room()[at..].first_chunk().and_then(EncodedInt::parse);
            let Some((value, len)) = parsed.filter(|(_, len)| at + len <= target.len()) else { break };
            rows.start = partition_point_near_start(rows.clone(), |row| field.get(body, row) < value);
            at += len;
            if at == target.len() {
                break;
            }
            rows.end = partition_point(rows.clone(), |row| field.get(body, row) == value);
        }
        rows.start
    }

    /// The end of the `rows` that have the first one's values in the fields that make up its first `prefix_len` bytes.
    pub fn end_of_prefix(&self, body: Span, mut rows: Range<usize>, prefix_len: usize) -> usize {
        let (mut fields, mut len) = (self.fields.iter(), 0);
        while len < prefix_len
            && let Some(field) = fields.next()
        {
            let value = field.get(body, rows.start);
            rows.end = partition_point(rows.clone(), |row| field.get(body, row) == value);
            len += EncodedInt::of(value).len();
        }
        rows.end
    }

    /// Puts the entry at `row` in `entry`, and returns its weight.
    #[inline]
    pub fn read(&self, body: Span, row: usize, entry: &mut Padded) -> i64 {
        entry.fill(0, self.fields.len() * EncodedInt::MAX_BYTES, |room| {
            self.fields.iter().fold(0, |at, field| EncodedInt::of(field.get(body, row)).write(room, at))
        });
        self.weights.get(body, row)
    }
}

/// The next few entries of a packed leaf that is being scanned. Encoding them a field at a time is quicker than encoding
/// each when it is needed.
#[derive(Default)]
pub struct ReadAhead {
    /// The rows that it holds. Each has `stride` bytes of room in `bytes`, and ends at its element of `ends`.
    rows: Range<usize>,
    stride: usize,
    bytes: Padded,
    ends: [usize; MAX_ROWS_AHEAD],
}

impl ReadAhead {
    /// Call this before reading from another leaf.
    pub fn clear(&mut self) {
        self.rows = 0..0;
    }

    /// The entry at `row` of `leaf`.
    #[inline]
    pub fn entry(&mut self, leaf: &PackedLeaf, body: Span, row: usize) -> Span<'_> {
        if !self.rows.contains(&row) {
            // A lookup needs few entries, so it reads far ahead only while the rows are read one after the other.
            let len = if row == self.rows.end { (2 * self.rows.len()).clamp(1, MAX_ROWS_AHEAD) } else { 1 };
            self.fill(leaf, body, row..leaf.len().min(row + len));
        }
        let number = row - self.rows.start;
        Span::new(self.bytes.span().room(), self.ends[number]).after(number * self.stride)
    }

    fn fill(&mut self, leaf: &PackedLeaf, body: Span, rows: Range<usize>) {
        self.stride = leaf.fields.len() * EncodedInt::MAX_BYTES;
        let ends = &mut self.ends[..rows.len()];
        ends.iter_mut().enumerate().for_each(|(number, end)| *end = number * self.stride);
        self.bytes.fill(0, rows.len() * self.stride, |room| {
            for field in &leaf.fields {
                for (row, end) in rows.clone().zip(&mut *ends) {
                    *end = EncodedInt::of(field.get(body, row)).write(room, *end);
                }
            }
            room.len()
        });
        self.rows = rows;
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn a_divisor_agrees_with_division() {
        let numbers = [1, 2, 3, 6, 7, 1000, 1_000_000, 86_400_000_000, 1 << 40, (1 << 63) - 1, 1 << 63, u64::MAX];
        for (value, factor) in numbers.into_iter().flat_map(|value| numbers.map(|factor| (value, factor))) {
            let divisor = Divisor::new(value);
            for number in [0, factor, value.wrapping_mul(factor), value.wrapping_mul(factor).wrapping_add(1)] {
                let quotient = divisor.divides(number).then(|| divisor.quotient(number));
                assert_eq!(quotient, (number % value == 0).then_some(number / value), "{number} / {value}");
            }
        }
    }
}
