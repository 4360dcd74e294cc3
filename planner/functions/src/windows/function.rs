//! The window functions that we evaluate ourselves, and what each needs of the rows around it.

use std::fmt;

use arrow::{
    datatypes::DataType,
    row::{RowConverter, SortField},
};

use super::frame::{Frame, Reach};
use crate::{aggregates::Place, metric::AggFunction};

/// A running state holds at most this many values for a [`Pick`].
const MAX_CARRIED_VALUES: usize = 1024;

/// What to compute from the rows of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Function {
    /// An aggregate whose result does not depend on the order of the rows.
    Aggregate {
        /// The aggregate function.
        function: AggFunction,
        /// Whether equal values count once.
        distinct: bool,
    },
    /// The values as a list, or NULL if there are no rows.
    List,
    /// One row's value. A second argument is the result where there is no such row.
    Pick(Pick),
    /// The value at some position among the sorted values that are not NULL.
    OrderStatistic(Place),
    /// `row_number()`.
    RowNumber,
    /// `rank()`.
    Rank,
    /// `dense_rank()`.
    DenseRank,
}

/// Which row of a frame to take. `lag`, `lead`, `first_value`, `last_value` and `nth_value` are all of this kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pick {
    /// Its number, from 1.
    pub nth: usize,
    /// Whether rows are counted from the frame's end.
    pub from_end: bool,
    /// Whether only rows with a value are counted.
    pub skip_nulls: bool,
}

impl Function {
    /// A short name, for `explain`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aggregate { function, .. } => function.name(),
            Self::List => "list",
            Self::Pick(Pick { nth: 1, from_end: false, .. }) => "first_value",
            Self::Pick(Pick { nth: 1, from_end: true, .. }) => "last_value",
            Self::Pick(_) => "nth_value",
            Self::OrderStatistic(_) => "quantile",
            Self::RowNumber => "row_number",
            Self::Rank => "rank",
            Self::DenseRank => "dense_rank",
        }
    }
}

impl fmt::Display for Function {
    /// Writes everything that distinguishes this function from others. This text goes into fingerprints.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::Aggregate { distinct: true, .. } => f.write_str(" distinct"),
            Self::Pick(Pick { nth, from_end, skip_nulls }) => write!(f, " {nth} {from_end} {skip_nulls}"),
            Self::OrderStatistic(place) => write!(f, " {place}"),
            _ => Ok(()),
        }
    }
}

/// A function over a frame whose offsets are constants.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FrameFunction {
    /// What it computes.
    pub function: Function,
    /// The rows that it reads.
    pub frame: Frame,
}

impl FrameFunction {
    /// `lag` by `distance` rows, which is `lead` if that is negative.
    pub fn shift(distance: i64, skip_nulls: bool) -> Self {
        let offset = distance.saturating_neg();
        if !skip_nulls || distance == 0 {
            let pick = Pick { nth: 1, from_end: false, skip_nulls: false };
            return Self { function: Function::Pick(pick), frame: Frame::rows(Some(offset), Some(offset)) };
        }
        let nth = usize::try_from(distance.unsigned_abs()).unwrap_or(usize::MAX);
        let frame = if distance > 0 { Frame::rows(None, Some(-1)) } else { Frame::rows(Some(1), None) };
        Self { function: Function::Pick(Pick { nth, from_end: distance > 0, skip_nulls }), frame }
    }

    /// Whether it must know which rows tie in the window's `ORDER BY`.
    pub fn uses_peers(&self) -> bool {
        matches!(self.function, Function::Rank | Function::DenseRank) || self.frame.uses_peers()
    }

    /// Whether it can return different results to two rows that are equal.
    pub fn tells_copies_apart(&self) -> bool {
        !matches!(self.function, Function::Rank | Function::DenseRank) && self.frame.counts_rows()
    }

    /// How many rows' values its running state holds, or `None` if it has none. That state stands for all rows before a
    /// slice, so a frame from the partition's start need not be read from there. `args` are the types of its arguments.
    pub fn rows_in_state(&self, args: &[DataType]) -> Option<usize> {
        let can_encode = || RowConverter::supports_fields(&[SortField::new(args[0].clone())]);
        match self.function {
            _ if !self.frame.only_grows() => None,
            Function::Aggregate { distinct: true, .. } | Function::List | Function::OrderStatistic(_) => None,
            Function::Pick(Pick { nth, .. }) => (nth <= MAX_CARRIED_VALUES && can_encode()).then_some(nth),
            Function::Aggregate { .. } | Function::RowNumber | Function::Rank | Function::DenseRank => Some(1),
        }
    }

    /// How far behind and ahead of a row it reads, given its running state. `None` if that is an end of the partition.
    /// `key` is the type of the first sort key.
    pub fn reach(&self, args: &[DataType], key: Option<&DataType>) -> Option<[Reach; 2]> {
        let bounds = &self.frame.bounds;
        let has_start = !bounds.start_bound.is_unbounded() || self.rows_in_state(args).is_some();
        self.frame.reach(key).filter(|_| has_start && !bounds.end_bound.is_unbounded())
    }

    /// The function that returns the same results when the rows are in the opposite order, if there is one.
    pub fn reversed(&self) -> Option<Self> {
        let function = match self.function {
            Function::Pick(pick) => Function::Pick(Pick { from_end: !pick.from_end, ..pick }),
            Function::Aggregate { .. } | Function::OrderStatistic(_) => self.function,
            Function::List | Function::RowNumber | Function::Rank | Function::DenseRank => return None,
        };
        Some(Self { function, frame: self.frame.reversed() })
    }
}

impl fmt::Display for FrameFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.function, self.frame)
    }
}
