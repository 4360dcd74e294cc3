//! A radix sort for unsigned integers. Comparisons are slow, because the processor cannot predict their outcomes.

use std::ops::{Add, BitAnd, Not, Shl, Shr, Sub};

/// Fewer items than this are sorted by comparison alone.
const MIN_ITEMS: usize = 96;
/// The most bits by which one pass divides the items.
const MAX_DIGIT_BITS: u32 = 11;

/// A `u64` or a `u128`.
pub trait Word:
    Copy
    + Ord
    + Default
    + Send
    + Sync
    + From<u64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + Not<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    const BITS: u32;

    /// Its low 64 bits.
    fn low(self) -> u64;
    /// The number of its bits, without the leading zeros.
    fn width(self) -> u32;
    /// The word that `bytes` start with, in little-endian order.
    fn read(bytes: &[u8]) -> Self;
    /// Writes it at the start of `bytes`, in little-endian order.
    fn write(self, bytes: &mut [u8]);
}

macro_rules! impl_word {
    ($($word:ty),+) => {$(
        impl Word for $word {
            const BITS: u32 = <$word>::BITS;

            #[inline(always)]
            fn low(self) -> u64 {
                self as u64
            }

            fn width(self) -> u32 {
                Self::BITS - self.leading_zeros()
            }

            #[inline(always)]
            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(*bytes.first_chunk().expect("there are bytes for a whole word"))
            }

            #[inline(always)]
            fn write(self, bytes: &mut [u8]) {
                bytes[..size_of::<Self>()].copy_from_slice(&self.to_le_bytes());
            }
        }
    )+};
}
impl_word!(u64, u128);

/// Sorts `items`, which must be fewer than 2^32.
pub fn sort<W: Word>(items: &mut [W]) {
    if items.len() < MIN_ITEMS {
        return items.sort_unstable();
    }
    let (low, high) = items.iter().fold((items[0], items[0]), |(low, high), item| (low.min(*item), high.max(*item)));
    let width = (high - low).width();
    if width == 0 {
        return;
    }
    // Two passes sort by the highest bits that differ. These have some 32 values for each item, so few items tie.
    let bits = (items.len().ilog2() / 2 + 3).min(MAX_DIGIT_BITS).min(width.div_ceil(2));
    let shift = width.saturating_sub(2 * bits);
    let head = |item: W| ((item - low) >> shift).low() as usize;
    let digits = (|item: W| head(item) & ((1 << bits) - 1), |item: W| head(item) >> bits);
    let mut counts = [vec![0; 1 << bits], vec![0; 1 << bits]];
    let [low_counts, high_counts] = counts.each_mut().map(Vec::as_mut_slice);
    for item in &*items {
        low_counts[digits.0(*item)] += 1;
        high_counts[digits.1(*item)] += 1;
    }
    let mut between = vec![W::default(); items.len()];
    scatter(items, digits.0, low_counts, &mut between);
    scatter(&between, digits.1, high_counts, items);
    drop((between, counts));

    let mut rest = if shift > 0 { items } else { &mut [] };
    while let Some(unsorted) = rest.windows(2).position(|pair| pair[0] > pair[1]) {
        let tie = head(rest[unsorted]);
        let start = unsorted - rest[..unsorted].iter().rev().take_while(|item| head(**item) == tie).count();
        let end = unsorted + rest[unsorted..].iter().take_while(|item| head(**item) == tie).count();
        sort(&mut rest[start..end]);
        rest = &mut rest[end..];
    }
}

/// Copies `items` to `out` in the order of their digits, and otherwise in the order that they have. `counts` says how many
/// have each digit. Afterwards it says where they end.
#[inline(always)]
pub fn scatter<W: Word>(items: &[W], mut digit: impl FnMut(W) -> usize, counts: &mut [u32], out: &mut [W]) {
    counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for item in items {
        let next = &mut counts[digit(*item)];
        out[*next as usize] = *item;
        *next += 1;
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    fn check<W: Word + std::fmt::Debug>(mut items: Vec<W>) {
        let mut wanted = items.clone();
        wanted.sort_unstable();
        sort(&mut items);
        assert_eq!(items, wanted);
    }

    #[test]
    fn it_agrees_with_a_comparison_sort_on_even_and_clustered_items() {
        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let len = [0, MIN_ITEMS - 1, MIN_ITEMS, 1000, 20_000][seed as usize % 5];
            // Only some bits vary, with gaps between them, so that many items tie in their highest bits.
            let varying = (0..rng.random_range(0..4)).fold(0, |bits, _| {
                bits | u128::MAX >> rng.random_range(0..128) << rng.random_range(0..128) & rng.random::<u128>()
            });
            let base: u128 = rng.random();
            let items = Vec::from_iter((0..len).map(|_| base.wrapping_add(rng.random::<u128>() & varying)));
            check(Vec::from_iter(items.iter().map(|item| item.low())));
            check(items);
        }
    }
}
