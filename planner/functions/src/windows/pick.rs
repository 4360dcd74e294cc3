//! The value of one row of each frame.
//!
//! Its running state is the values that a later frame may still pick: the first `nth` of the partition, or the last.

use arrow::{
    array::{Array, ArrayRef, new_null_array},
    buffer::NullBuffer,
    compute::{cast, interleave},
    row::{RowConverter, SortField},
};
use datafusion::error::Result;

use super::function::Pick;
use crate::metric::{
    FrameRows, Slice,
    state::{put_bytes, put_int, take_bytes, take_int},
};

/// The positions of the arrays that a result may come from: the batch's values, the defaults, and the values from the
/// running state.
const OWN: usize = 0;
const DEFAULT: usize = 1;
const CARRIED: usize = 2;

/// Picks one value from the `counted` rows of each frame, as `which` specifies. The arguments are as for `over_frames`.
pub(super) fn pick(
    which: Pick,
    args: &[ArrayRef],
    counted: Option<&NullBuffer>,
    slices: &mut [Slice],
    frames: &[FrameRows],
    is_running: bool,
) -> Result<ArrayRef> {
    let values = &args[0];
    let rows = CountedRows::new(values.len(), counted);
    let converter =
        is_running.then(|| RowConverter::new(vec![SortField::new(values.data_type().clone())])).transpose()?;
    let must_save = slices.iter().any(|slice| !slice.saved.is_empty());
    let encoded = converter.as_ref().filter(|_| must_save).map(|converter| converter.convert_columns(&args[..1]));
    let encoded = encoded.transpose()?;

    let mut carried: Vec<&[u8]> = Vec::new();
    let mut picks = Vec::with_capacity(frames.len());
    let mut frames = frames.iter();
    for slice in slices {
        let first_carried = carried.len();
        if let Some(state) = slice.state.as_mut().filter(|_| is_running) {
            for _ in 0..take_int::<usize>(state)? {
                carried.push(take_bytes(state)?);
            }
        }
        let own_carried = &carried[first_carried..];
        for (row, frame) in slice.wanted.clone().zip(frames.by_ref()) {
            let count = own_carried.len() + frame.iter().map(|part| rows.within(part).len()).sum::<usize>();
            let index = if which.from_end { count.checked_sub(which.nth) } else { Some(which.nth - 1) };
            picks.push(match index.filter(|index| *index < count) {
                None => (DEFAULT, if args.len() > 1 { row } else { 0 }),
                Some(index) if index < own_carried.len() => (CARRIED, first_carried + index),
                Some(index) => (OWN, rows.nth(frame, index - own_carried.len())),
            });
        }
        let Some(encoded) = &encoded else { continue };
        for (position, out) in &mut slice.saved {
            let own = rows.within(&(slice.rows.start..*position));
            let count = own_carried.len() + own.len();
            let kept = if which.from_end { count.saturating_sub(which.nth)..count } else { 0..count.min(which.nth) };
            put_int(out, kept.len() as u64);
            for index in kept {
                match index.checked_sub(own_carried.len()) {
                    Some(index) => put_bytes(out, encoded.row(own[index]).data()),
                    None => put_bytes(out, own_carried[index]),
                }
            }
        }
    }

    let default = match args.get(1) {
        Some(default) => cast(default, values.data_type())?,
        None => new_null_array(values.data_type(), 1),
    };
    let mut sources = vec![values.clone(), default];
    if let Some(converter) = converter.filter(|_| !carried.is_empty()) {
        let parser = converter.parser();
        let decoded = converter.convert_rows(carried.iter().map(|value| parser.parse(value)))?;
        sources.push(cast(&decoded[0], values.data_type())?);
    }
    Ok(interleave(&sources.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks)?)
}

/// The rows that count towards `nth`.
struct CountedRows {
    rows: Vec<usize>,
    /// For each position, and for the end, how many of them come before it.
    before: Vec<usize>,
}

impl CountedRows {
    fn new(len: usize, counted: Option<&NullBuffer>) -> Self {
        let mut rows = Vec::with_capacity(len);
        let mut before = vec![0];
        for row in 0..len {
            if counted.is_none_or(|counted| counted.is_valid(row)) {
                rows.push(row);
            }
            before.push(rows.len());
        }
        Self { rows, before }
    }

    /// The counted rows inside `range`.
    fn within(&self, range: &std::ops::Range<usize>) -> &[usize] {
        if range.is_empty() { &[] } else { &self.rows[self.before[range.start]..self.before[range.end]] }
    }

    /// The counted row at `index` within `frame`, counted from 0.
    fn nth(&self, frame: &FrameRows, index: usize) -> usize {
        let [first, own, last] = frame.each_ref().map(|part| self.within(part));
        *first.iter().chain(own).chain(last).nth(index).expect("the frame has that many rows")
    }
}
