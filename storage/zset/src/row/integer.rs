//! The encoding of a 64-bit integer. It has no branches, because the lengths of integers are hard to predict.

use std::hint::select_unpredictable;

use super::shape::{LAST_SMALL, ZERO, int_len};

/// An integer as an ascending column holds it.
#[derive(Clone, Copy)]
pub struct EncodedInt {
    header: u8,
    /// The bytes after the header, at the high end.
    body: u64,
    /// The number of its bytes, with the header.
    len: usize,
}

impl EncodedInt {
    pub const MAX_BYTES: usize = 9;

    #[inline(always)]
    pub fn of(value: i64) -> Self {
        let len = ((value ^ (value >> 63)) | 1).ilog2() as u8 / 8 + 1;
        let header = select_unpredictable(value < 0, ZERO - len, LAST_SMALL + len);
        let is_small = value as u64 <= u64::from(LAST_SMALL - ZERO);
        Self {
            header: select_unpredictable(is_small, ZERO.wrapping_add(value as u8), header),
            body: (value as u64) << (64 - 8 * len),
            len: select_unpredictable(is_small, 1, 1 + usize::from(len)),
        }
    }

    /// The integer that `bytes` start with, and its length. It is `None` unless [`of`](Self::of) gives those very bytes.
    #[inline(always)]
    pub fn parse([header, body @ ..]: &[u8; Self::MAX_BYTES]) -> Option<(i64, usize)> {
        let len = int_len(*header);
        let sign = -i64::from(*header < ZERO);
        let value =
            sign ^ ((u64::from_be_bytes(*body) ^ sign as u64).wrapping_shr(64u32.wrapping_sub(8 * len as u32))) as i64;
        let value = select_unpredictable(len == 0, i64::from(header.wrapping_sub(ZERO)), value);
        (Self::of(value).header == *header).then_some((value, 1 + len))
    }

    /// The integer whose bytes are the inverse of those of `value`, as in a descending column. There is none for the few
    /// values just below zero.
    #[inline(always)]
    pub fn inverted(value: i64) -> Option<i64> {
        const GREATEST_SMALL: i64 = (LAST_SMALL - ZERO) as i64;
        let is_small = |value: i64| (0..=GREATEST_SMALL).contains(&value);
        (!is_small(!value)).then_some(select_unpredictable(is_small(value), GREATEST_SMALL.wrapping_sub(value), !value))
    }

    /// The number of its bytes.
    pub fn len(self) -> usize {
        self.len
    }

    /// Writes it at position `at` of `room`, and returns where it ends. It overwrites [`MAX_BYTES`](Self::MAX_BYTES).
    #[inline(always)]
    pub fn write(self, room: &mut [u8], at: usize) -> usize {
        let room = &mut room[at..at + Self::MAX_BYTES];
        room[0] = self.header;
        room[1..].copy_from_slice(&self.body.to_be_bytes());
        at + self.len
    }

    /// Appends it to `out`.
    #[inline(always)]
    pub fn append(self, out: &mut Vec<u8>) {
        // Copying a fixed size and then truncating is faster than copying a varying size.
        let end = out.len() + self.len;
        out.push(self.header);
        out.extend_from_slice(&self.body.to_be_bytes());
        out.truncate(end);
    }
}
