//! Byte strings with spare bytes after them.
//!
//! Most entries are a few bytes long, and their lengths vary. Copying or comparing an exact number of bytes causes a
//! branch misprediction, which takes longer than the work itself. With spare bytes after the string, a copy or a
//! comparison can use a few operations of a fixed size.

use std::{cmp::Ordering, ops::Deref};

/// How many spare bytes follow a [`Span`]. A string of up to this length is copied in one operation.
pub const PADDING: usize = 48;

/// A borrowed byte string that is followed by padding.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    /// The string, and at least [`PADDING`] more bytes.
    room: &'a [u8],
    len: usize,
}

impl<'a> Span<'a> {
    /// The first `len` bytes of `room`, which must hold [`PADDING`] more.
    #[inline(always)]
    pub fn new(room: &'a [u8], len: usize) -> Self {
        debug_assert!(len + PADDING <= room.len());
        Self { room, len }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.room[..self.len]
    }

    /// The string, followed by its padding.
    #[inline(always)]
    pub fn room(self) -> &'a [u8] {
        self.room
    }

    /// All but the first `skipped` bytes.
    #[inline(always)]
    pub fn after(self, skipped: usize) -> Self {
        Self { room: &self.room[skipped..], len: self.len - skipped }
    }

    /// The first `len` bytes, if it has that many.
    #[inline(always)]
    pub fn first(self, len: usize) -> Option<Self> {
        (len <= self.len).then_some(Self { len, ..self })
    }

    /// The eight bytes from `at` on, as a number that sorts as they do. Bytes past the end of the string are arbitrary.
    #[inline(always)]
    pub fn word(self, at: usize) -> u64 {
        let mut bytes = [0; 8];
        bytes.copy_from_slice(&self.room[at..at + 8]);
        u64::from_be_bytes(bytes)
    }

    /// The byte at `at` plus one, or 0 if the string ends there. It decides the order of two strings that are equal up
    /// to `at`.
    #[inline(always)]
    pub fn order_at(self, at: usize) -> u16 {
        (u16::from(self.room[at]) + 1) * u16::from(at < self.len)
    }

    #[inline(always)]
    pub fn compare(self, other: Span) -> Ordering {
        let shared = self.shared_len(other);
        self.order_at(shared).cmp(&other.order_at(shared))
    }

    /// How many bytes the two have in common at their start.
    #[inline(always)]
    pub fn shared_len(self, other: Span) -> usize {
        let max_len = self.len.min(other.len);
        let mut at = 0;
        loop {
            let differing = self.word(at) ^ other.word(at);
            if differing != 0 || at >= max_len {
                return max_len.min(at + differing.leading_zeros() as usize / 8);
            }
            at += 8;
        }
    }
}

/// An owned byte string that is followed by padding.
#[derive(Debug, Clone)]
pub struct Padded {
    room: Vec<u8>,
    len: usize,
}

impl Default for Padded {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Padded {
    pub fn with_capacity(len: usize) -> Self {
        Self { room: vec![0; len + 2 * PADDING], len: 0 }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn span(&self) -> Span<'_> {
        Span { room: &self.room, len: self.len }
    }

    /// Keeps the first `at` bytes, and puts `tail` after them. It may overwrite up to [`PADDING`] bytes after the new
    /// end.
    #[inline(always)]
    pub fn splice(&mut self, at: usize, tail: Span) {
        self.splice_start_of(at, tail.room, tail.len);
    }

    /// As [`splice`](Self::splice), where the tail is the first `len` of `bytes`. `bytes` does not need to have
    /// padding.
    #[inline(always)]
    pub fn splice_start_of(&mut self, at: usize, bytes: &[u8], len: usize) {
        self.len = at + len;
        match (self.room.get_mut(at..at + 2 * PADDING), bytes.first_chunk::<PADDING>()) {
            (Some(room), Some(piece)) if len <= PADDING => room[..PADDING].copy_from_slice(piece),
            _ => self.splice_exact(at, &bytes[..len]),
        }
    }

    /// As [`splice`](Self::splice), for bytes with no padding.
    #[inline(never)]
    pub fn splice_exact(&mut self, at: usize, tail: &[u8]) {
        self.len = at + tail.len();
        if self.room.len() < self.len + 2 * PADDING {
            self.room.resize(self.len + (self.len / 4).min(1 << 20) + 2 * PADDING, 0);
        }
        self.room[at..self.len].copy_from_slice(tail);
    }

    /// Keeps the first `at` bytes, and lets `write` put up to `max_len` more after them. `write` returns how many.
    #[inline(always)]
    pub fn fill(&mut self, at: usize, max_len: usize, write: impl FnOnce(&mut [u8]) -> usize) {
        if self.room.len() < at + max_len + 2 * PADDING {
            self.room.resize(at + max_len + 2 * PADDING, 0);
        }
        self.len = at + write(&mut self.room[at..at + max_len]);
    }

    /// Appends a few bytes.
    #[inline(always)]
    pub fn push<const N: usize>(&mut self, bytes: [u8; N]) {
        let at = self.len;
        self.len += N;
        match self.room.get_mut(at..at + N + PADDING) {
            Some(room) => room[..N].copy_from_slice(&bytes),
            None => self.splice_exact(at, &bytes),
        }
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}

impl Deref for Padded {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.span().bytes()
    }
}
