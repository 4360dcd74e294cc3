//! One aggregate over a window's frames. Its state moves from each frame to the next, so a frame costs only the rows by
//! which it differs from the one before.

use std::ops::Range;

use arrow::{array::ArrayRef, buffer::NullBuffer};
use datafusion::error::Result;

use super::Aggregator;

/// The rows of a frame: those before what `EXCLUDE` leaves out, the current row if that is put back, and those after.
pub type FrameRows = [Range<usize>; 3];

/// Consecutive rows of one partition. A batch holds many, so that short ones share the cost of a call.
#[derive(Debug)]
pub struct Slice<'a> {
    /// Its positions in the batch.
    pub rows: Range<usize>,
    /// The rows whose results are wanted. The others are there because those rows' frames hold them.
    pub wanted: Range<usize>,
    /// The state of the partition's rows before it, or `None` if there are none. Each function that has a running state
    /// reads its own part, and moves past it.
    pub state: Option<&'a [u8]>,
    /// Positions, in any order, each with a buffer. Each such function appends its state of the rows before the position.
    pub saved: Vec<(usize, Vec<u8>)>,
}

impl Slice<'_> {
    /// A whole partition of `rows` rows.
    pub fn whole(rows: usize) -> Self {
        Self { rows: 0..rows, wanted: 0..rows, state: None, saved: Vec::new() }
    }
}

/// Calls `visit` with 1 for each row that is in `frame` and not in `held`, and then with -1 for each that is only in `held`.
#[inline]
pub fn for_each_difference(
    held: &FrameRows,
    frame: &FrameRows,
    mut visit: impl FnMut(usize, i64) -> Result<()>,
) -> Result<()> {
    // Rows enter before any leave, so no value's count is ever negative.
    for (parts, others, weight) in [(frame, held, 1), (held, frame, -1)] {
        for (part, other) in parts.iter().zip(others).filter(|(part, _)| !part.is_empty()) {
            let mut outside = (part.start..part.end.min(other.start)).chain(part.start.max(other.end)..part.end);
            outside.try_for_each(|row| visit(row, weight))?;
        }
    }
    Ok(())
}

/// The work of [`Accumulators::slide`](super::grouped::Accumulators::slide).
pub(super) fn slide<A: Aggregator>(
    aggregator: &A,
    args: &[ArrayRef],
    passes: Option<&NullBuffer>,
    slices: &mut [Slice],
    frames: &[FrameRows],
    is_running: bool,
) -> Result<ArrayRef> {
    let input = aggregator.input(args)?;
    let usable = NullBuffer::union(aggregator.rows_to_add(args).as_ref(), passes);
    let add = |state: &mut A::State, row: usize, weight: i64| match &usable {
        Some(usable) if usable.is_null(row) => Ok(()),
        _ => aggregator.add(state, &input, row, weight),
    };
    let mut output = aggregator.output();
    let mut frames = frames.iter();
    for slice in slices {
        let mut state = aggregator.init();
        if let Some(bytes) = slice.state.as_mut().filter(|_| is_running) {
            aggregator.load(&mut state, bytes)?;
        }
        if is_running && !slice.saved.is_empty() {
            let mut state = state.clone();
            let mut next_row = slice.rows.start;
            let mut saved: Vec<_> = slice.saved.iter_mut().collect();
            saved.sort_by_key(|(position, _)| *position);
            for (position, out) in saved {
                (next_row..*position).try_for_each(|row| add(&mut state, row, 1))?;
                next_row = *position;
                aggregator.save(&state, out)?;
            }
        }
        let mut held = &FrameRows::default();
        for frame in frames.by_ref().take(slice.wanted.len()) {
            for_each_difference(held, frame, |row, weight| add(&mut state, row, weight))?;
            aggregator.emit(&state, &mut output)?;
            held = frame;
        }
    }
    aggregator.finish(output)
}
