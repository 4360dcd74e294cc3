//! A binary search over positions, for lists that are not slices.

use std::{hint::select_unpredictable, ops::Range};

/// The first of `rows` for which `is_before` is false. It must be true for some first rows, and for no others.
#[inline(always)]
pub fn partition_point(rows: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut first, mut len) = (rows.start, rows.len());
    while len > 1 {
        let half = len / 2;
        first = select_unpredictable(is_before(first + half - 1), first + half, first);
        len -= half;
    }
    first + usize::from(len == 1 && is_before(first))
}

/// As [`partition_point`], but quicker if the answer is one of the first few rows, as it is for seeks to many keys.
#[inline(always)]
pub fn partition_point_near_start(rows: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let near = rows.start + 8;
    partition_point(if near < rows.end && !is_before(near) { rows.start..near } else { rows }, is_before)
}
