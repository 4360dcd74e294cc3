//! Rows of integers as single numbers that sort as the rows do.
//!
//! Each field needs only as many bits as the range of its values, so a whole row and its weight usually fit in one *key*
//! of 64 or 128 bits. The first field has the highest bits, and the weight the lowest.

use std::ops::Range;

use super::radix::Word;

/// Where the fields of a row, and then its weight, are in a key.
#[derive(Debug, Clone, Default)]
pub struct KeyFormat {
    pub fields: Vec<KeyField>,
    /// The number of bits that they take together.
    pub bits: u32,
}

/// Where one field is in a key.
#[derive(Debug, Clone, Copy)]
pub struct KeyField {
    least: i64,
    greatest: i64,
    /// It has a one for each bit of the field.
    pub mask: u64,
    shift: u32,
}

impl KeyFormat {
    /// The format for fields with these least and greatest values, if its keys [fit](Self::fits) in a `u128`.
    pub fn new(ranges: impl DoubleEndedIterator<Item = (i64, i64)>) -> Option<Self> {
        let mut format = Self::default();
        for (least, greatest) in ranges.rev() {
            let bits = greatest.abs_diff(least).width();
            let mask = u64::MAX.unbounded_shr(u64::BITS - bits);
            format.fields.push(KeyField { least, greatest, mask, shift: format.bits });
            format.bits += bits;
        }
        format.fields.reverse();
        format.fits::<u128>().then_some(format)
    }

    /// The format that holds the rows of this one and of `other`, if there is one.
    pub fn union(&self, other: &Self) -> Option<Self> {
        let both = self.fields.iter().zip(&other.fields);
        Self::new(both.map(|(a, b)| (a.least.min(b.least), a.greatest.max(b.greatest))))
            .filter(|_| self.fields.len() == other.fields.len())
    }

    /// Whether its keys fit in a `K`. One bit stays free, so that no shift or sum can overflow.
    pub fn fits<K: Word>(&self) -> bool {
        self.bits < K::BITS
    }

    /// The fields of the row, and that of the weight.
    pub fn row_and_weight(&self) -> (&[KeyField], KeyField) {
        let (weight, row) = self.fields.split_last().expect("the weight is a field");
        (row, *weight)
    }

    /// The keys of the rows in `columns`, which has one for each field.
    pub fn keys<K: Word>(&self, columns: &[&[i64]]) -> PackedKeys {
        let mut keys = vec![K::default(); columns[0].len()];
        for (&KeyField { least, shift, .. }, column) in self.fields.iter().zip(columns).filter(|(f, _)| f.mask > 0) {
            for (key, value) in keys.iter_mut().zip(*column) {
                *key = *key + (K::from(value.wrapping_sub(least) as u64) << shift);
            }
        }
        PackedKeys::new(&keys, self.bits)
    }

    /// Appends `keys` to `out` in this format. They have the format `narrow`, which this one is a [union](Self::union) of.
    pub fn widen<K: Word>(&self, narrow: &Self, keys: &[K], out: &mut Vec<K>) {
        let both = || self.fields.iter().zip(&narrow.fields);
        let offset =
            both().fold(K::default(), |sum, (to, from)| sum + (K::from(from.least.abs_diff(to.least)) << to.shift));
        let start = out.len();
        out.resize(start + keys.len(), offset);
        for (to, from) in both().filter(|(_, from)| from.mask > 0) {
            let (mask, distance) = (K::from(from.mask) << from.shift, to.shift - from.shift);
            for (wide, key) in out[start..].iter_mut().zip(keys) {
                *wide = *wide + ((*key & mask) << distance);
            }
        }
    }
}

impl KeyField {
    /// The field's value in `key`.
    #[inline(always)]
    pub fn get<K: Word>(self, key: K) -> i64 {
        self.least.wrapping_add_unsigned((key >> self.shift).low() & self.mask)
    }
}

/// A list of keys without their unused bytes.
#[derive(Debug)]
pub struct PackedKeys {
    /// The low `width` bytes of each key, and then spare bytes, so that each can be read as a whole word.
    bytes: Vec<u8>,
    width: usize,
    len: usize,
}

impl PackedKeys {
    /// Packs `keys`, which have at most this many `bits`.
    pub fn new<K: Word>(keys: &[K], bits: u32) -> Self {
        let width = bits.div_ceil(8).max(1) as usize;
        let mut bytes = vec![0; keys.len() * width + size_of::<u128>()];
        keys.iter().enumerate().for_each(|(at, key)| key.write(&mut bytes[at * width..]));
        Self { bytes, width, len: keys.len() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The keys at these `positions`. They must fit in a `K`.
    #[inline(always)]
    pub fn get<K: Word>(&self, positions: Range<usize>) -> impl ExactSizeIterator<Item = K> {
        let (bytes, width) = (&self.bytes[..], self.width);
        let mask = !K::default() >> (K::BITS - 8 * width as u32);
        positions.map(move |at| K::read(&bytes[at * width..]) & mask)
    }
}
