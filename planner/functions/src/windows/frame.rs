//! A frame whose offsets are constants: which rows it holds, and how far it reaches from its row.

use std::{fmt, ops::Range};

use arrow::datatypes::DataType;
use datafusion::{
    common::ScalarValue,
    error::Result,
    logical_expr::{WindowFrame, WindowFrameBound as Bound, WindowFrameUnits as Units},
};

use super::sort_keys::{SortKeys, offset_size};
use crate::metric::{FrameRows, Slice};

/// What `EXCLUDE` leaves out of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Exclusion {
    /// No row.
    Nothing,
    /// The row itself.
    CurrentRow,
    /// The row and its peers.
    Group,
    /// The row's peers, but not the row.
    Ties,
}

impl Exclusion {
    /// Removes the excluded rows from `frame`, which belongs to `row`. `peers` returns the peer group of that row.
    #[inline]
    pub(super) fn apply(self, frame: Range<usize>, row: usize, peers: impl FnOnce() -> Range<usize>) -> FrameRows {
        let gap = match self {
            Self::Nothing => return [frame.start..frame.end.max(frame.start), 0..0, 0..0],
            Self::CurrentRow => row..row + 1,
            Self::Group | Self::Ties => peers(),
        };
        let own = row..row + usize::from(self == Self::Ties);
        [frame.start..gap.start, own, gap.end..frame.end].map(|part| {
            let start = part.start.max(frame.start);
            start..part.end.min(frame.end).max(start)
        })
    }
}

impl fmt::Display for Exclusion {
    /// This text goes into fingerprints.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nothing => "EXCLUDE NO OTHERS",
            Self::CurrentRow => "EXCLUDE CURRENT ROW",
            Self::Group => "EXCLUDE GROUP",
            Self::Ties => "EXCLUDE TIES",
        })
    }
}

/// How far frames extend from their row in one direction. A row is within reach if any one of the measures says so. The
/// default reaches no row.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reach {
    /// This many rows.
    pub rows: u64,
    /// The row's own group of peers, and this many more groups.
    pub groups: Option<u64>,
    /// The rows whose sort key differs by at most this much, in the key's own unit.
    distance: Option<f64>,
    /// The relative error of arithmetic on that key.
    rounding_error: f64,
}

impl Reach {
    /// The row's peers.
    pub const PEERS: Self = Self { rows: 0, groups: Some(0), distance: None, rounding_error: 0.0 };

    /// The least reach that covers both.
    pub fn max(self, other: Self) -> Self {
        Self {
            rows: self.rows.max(other.rows),
            groups: self.groups.max(other.groups),
            distance: self.distance.into_iter().chain(other.distance).reduce(f64::max),
            rounding_error: self.rounding_error.max(other.rounding_error),
        }
    }

    /// The least and the greatest sort key within reach of a row whose sort key is `value`. The range may be too wide,
    /// but never too narrow.
    pub fn values_around(self, value: f64) -> Option<(f64, f64)> {
        /// Above this, adding an offset to a FLOAT may overflow to infinity.
        const MAX_FINITE: f64 = 1e38;
        let distance = self.distance?;
        let size = value.abs() + distance;
        if size > MAX_FINITE {
            return Some((f64::NEG_INFINITY, f64::INFINITY));
        }
        let distance = distance + size * self.rounding_error;
        Some((value - distance, value + distance))
    }
}

/// The rows that a window function sees from each row.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Its unit, start and end.
    pub bounds: WindowFrame,
    /// What it leaves out between them.
    pub exclusion: Exclusion,
}

impl Frame {
    /// The rows from `start` to `end`, which count from the current row. `None` is the partition's own start or end.
    pub fn rows(start: Option<i64>, end: Option<i64>) -> Self {
        let bound = |offset: Option<i64>, unbounded: fn(ScalarValue) -> Bound| match offset {
            None => unbounded(ScalarValue::UInt64(None)),
            Some(0) => Bound::CurrentRow,
            Some(offset @ ..0) => Bound::Preceding(offset.unsigned_abs().into()),
            Some(offset) => Bound::Following(offset.unsigned_abs().into()),
        };
        let bounds = WindowFrame::new_bounds(Units::Rows, bound(start, Bound::Preceding), bound(end, Bound::Following));
        Self { bounds, exclusion: Exclusion::Nothing }
    }

    /// Whether every row sees all rows of its partition.
    pub fn is_whole_partition(&self) -> bool {
        !self.is_bounded() && self.exclusion == Exclusion::Nothing
    }

    fn is_bounded(&self) -> bool {
        !self.bounds.start_bound.is_unbounded() || !self.bounds.end_bound.is_unbounded()
    }

    /// Whether it counts single rows, so that two equal rows can have different frames.
    pub fn counts_rows(&self) -> bool {
        self.bounds.units == Units::Rows && self.is_bounded()
    }

    /// Whether it must know which rows tie in the window's `ORDER BY`.
    pub fn uses_peers(&self) -> bool {
        (self.bounds.units != Units::Rows && self.is_bounded())
            || matches!(self.exclusion, Exclusion::Group | Exclusion::Ties)
    }

    /// Whether its offsets are distances along the one sort key.
    pub fn uses_key_values(&self) -> bool {
        let bounds = [&self.bounds.start_bound, &self.bounds.end_bound];
        self.bounds.units == Units::Range && bounds.into_iter().any(|bound| offset_of(bound).is_some())
    }

    /// Whether each row's frame is that of the row before, with perhaps more rows at its end.
    pub(super) fn only_grows(&self) -> bool {
        // Offsets in months do not keep the order: a month before 30 March at 23:00 is later than a month before 31
        // March at 00:00.
        let has_months = matches!(
            offset_of(&self.bounds.end_bound),
            Some((ScalarValue::IntervalMonthDayNano(Some(offset)), _)) if offset.months != 0
        );
        self.bounds.start_bound.is_unbounded() && self.exclusion == Exclusion::Nothing && !has_months
    }

    /// The same rows, seen in the opposite order.
    pub(super) fn reversed(&self) -> Self {
        Self { bounds: self.bounds.reverse(), exclusion: self.exclusion }
    }

    /// How far its bounds lie behind and ahead of the current row. An unbounded end is ignored. `None` means that an
    /// offset cannot be measured along a sort key of type `key`.
    pub(super) fn reach(&self, key: Option<&DataType>) -> Option<[Reach; 2]> {
        let least = if self.bounds.units == Units::Rows { Reach::default() } else { Reach::PEERS };
        let mut reach = [least; 2];
        for (offset, is_ahead) in [&self.bounds.start_bound, &self.bounds.end_bound].into_iter().filter_map(offset_of) {
            let own = match self.bounds.units {
                Units::Rows => Reach { rows: count(offset)?, ..least },
                Units::Groups => Reach { groups: Some(count(offset)?), ..least },
                Units::Range => {
                    let rounding_error = if *key? == DataType::Float32 { 1e-6 } else { 1e-15 };
                    Reach { distance: Some(offset_size(offset, key?)?), rounding_error, ..least }
                }
            };
            reach[usize::from(is_ahead)] = reach[usize::from(is_ahead)].max(own);
        }
        Some(reach)
    }

    /// The frame of each wanted row of `slices`, limited to its slice.
    pub(super) fn rows_of(&self, keys: &SortKeys, slices: &[Slice]) -> Result<Vec<FrameRows>> {
        let positions = match self.bounds.units {
            _ if self.uses_key_values() => keys.values(None)?,
            Units::Rows => (0..keys.len() as i128).collect(),
            Units::Groups | Units::Range => keys.groups().iter().map(|group| *group as i128).collect(),
        };
        // For each row, the position of the bound.
        let limits = |bound: &Bound| match offset_of(bound) {
            _ if bound.is_unbounded() => Ok(None),
            Some(offset) if self.uses_key_values() => keys.values(Some(offset)).map(Some),
            offset => {
                let size = offset.and_then(|(offset, _)| count(offset)).map_or(0, i128::from);
                let step = if matches!(bound, Bound::Preceding(_)) { -size } else { size };
                Ok(Some(positions.iter().map(|position| position + step).collect()))
            }
        };
        let first = limits(&self.bounds.start_bound)?;
        let last = limits(&self.bounds.end_bound)?;

        let mut frames = Vec::with_capacity(slices.iter().map(|slice| slice.wanted.len()).sum());
        for Slice { rows, wanted, .. } in slices {
            let mut start = rows.start;
            let mut end = if last.is_some() { rows.start } else { rows.end };
            for row in wanted.clone() {
                if let Some(first) = &first {
                    move_edge(&mut start, rows, |other| positions[other] < first[row]);
                }
                if let Some(last) = &last {
                    move_edge(&mut end, rows, |other| positions[other] <= last[row]);
                }
                frames.push(self.exclusion.apply(start..end, row, || keys.peers(row)));
            }
        }
        Ok(frames)
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.bounds, self.exclusion)
    }
}

/// Moves `edge` to the first of `rows` for which `is_before` is false. The search is linear, because the edge usually
/// moves only a little from one row to the next.
#[inline]
fn move_edge(edge: &mut usize, rows: &Range<usize>, is_before: impl Fn(usize) -> bool) {
    while *edge < rows.end && is_before(*edge) {
        *edge += 1;
    }
    while *edge > rows.start && !is_before(*edge - 1) {
        *edge -= 1;
    }
}

/// The offset of `bound`, if it has one, and whether it leads to later rows.
fn offset_of(bound: &Bound) -> Option<(&ScalarValue, bool)> {
    match bound {
        Bound::Preceding(offset) if !offset.is_null() => Some((offset, false)),
        Bound::Following(offset) if !offset.is_null() => Some((offset, true)),
        _ => None,
    }
}

/// An offset in rows or groups.
fn count(offset: &ScalarValue) -> Option<u64> {
    offset.cast_to(&DataType::UInt64).ok()?.try_into().ok()
}
