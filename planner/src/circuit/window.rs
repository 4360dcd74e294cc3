//! The operator for window functions whose frames end near their row.

use arrow::compute::SortOptions;

use super::{Operands, Partitioned};
use crate::dialect::windows::{FrameFunction, Reach};

/// Each row, followed by the values of some window functions for it.
#[derive(Debug, Clone)]
pub struct Window {
    /// The partitions, in order.
    pub rows: Partitioned,
    /// How many leading sort columns define a group of peers, or `None` if no function uses peers.
    pub peer_columns: Option<usize>,
    /// The one sort key, if a `RANGE` frame has an offset along it.
    pub range_key: Option<(usize, SortOptions)>,
    /// The functions.
    pub calls: Vec<WindowCall>,
    /// How far the frames reach towards earlier rows. One that starts at the first row continues a running state
    /// instead.
    pub back: Reach,
    /// How far they reach towards later rows.
    pub ahead: Reach,
    /// The number of rows between two checkpoints of that state, or `None` if no function has one.
    pub checkpoint_rows: Option<u64>,
}

/// One function of a [`Window`].
#[derive(Debug, Clone)]
pub struct WindowCall {
    /// What it computes, and over which frame.
    pub function: FrameFunction,
    /// What it reads.
    pub operands: Operands,
}
