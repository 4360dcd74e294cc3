//! What a frame needs to know of the window's `ORDER BY`: which rows tie, and how far apart their values are.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, AsArray},
    compute::{SortOptions, cast, partition},
    datatypes::{
        DataType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int64Type, IntervalMonthDayNano, TimeUnit,
    },
};
use chrono::{DateTime, Months};
use datafusion::{
    common::{ScalarValue, internal_err},
    error::Result,
};

use crate::ordinal::{NANOS_PER_DAY, float_ordinal};

/// The sort keys of a batch whose rows are in order within each [`Slice`](crate::metric::Slice).
#[derive(Debug)]
pub struct SortKeys {
    /// The number of each row's group of peers.
    groups: Vec<usize>,
    /// The rows of each group. A group may continue from one slice into the next.
    group_rows: Vec<Range<usize>>,
    range_key: Option<(ArrayRef, SortOptions)>,
}

impl SortKeys {
    /// The keys of `rows` rows. Rows are peers if they agree on all of `peer_keys`. `range_key` is the one sort key, if
    /// some frame has an offset along it.
    pub fn new(rows: usize, peer_keys: &[ArrayRef], range_key: Option<(ArrayRef, SortOptions)>) -> Result<Self> {
        let group_rows = match peer_keys {
            [] => std::iter::once(0..rows).collect(),
            keys => partition(keys)?.ranges(),
        };
        let groups = group_rows.iter().enumerate().flat_map(|(group, rows)| std::iter::repeat_n(group, rows.len()));
        Ok(Self { groups: groups.collect(), group_rows, range_key })
    }

    pub(super) fn len(&self) -> usize {
        self.groups.len()
    }

    /// For each row, the number of its group of peers.
    pub(super) fn groups(&self) -> &[usize] {
        &self.groups
    }

    /// The group of peers that `row` is in.
    pub(super) fn peers(&self, row: usize) -> Range<usize> {
        self.group_rows[self.groups[row]].clone()
    }

    /// Each row's value of the range key, as a number that grows along the rows. With an `offset`, the value is first
    /// moved by that much, towards later rows if the flag is set. NULL stays NULL.
    pub(super) fn values(&self, offset: Option<(&ScalarValue, bool)>) -> Result<Vec<i128>> {
        let Some((key, order)) = &self.range_key else { return internal_err!("a RANGE frame has no sort key") };
        let sign: i8 = offset.map_or(0, |(_, is_ahead)| if is_ahead == order.descending { -1 } else { 1 });
        let values: Vec<i128> = match (key.data_type(), offset.map(|(offset, _)| offset)) {
            (DataType::Float32, offset) => {
                let step = offset.map_or(Ok(0.0), |offset| f32::try_from(offset.clone()))? * f32::from(sign);
                key.as_primitive::<Float32Type>().values().iter().map(|x| float_ordinal((x + step).into())).collect()
            }
            (DataType::Float64, offset) => {
                let step = offset.map_or(Ok(0.0), |offset| f64::try_from(offset.clone()))? * f64::from(sign);
                key.as_primitive::<Float64Type>().values().iter().map(|x| float_ordinal(x + step)).collect()
            }
            (DataType::Timestamp(unit, _), offset) => {
                let interval = match offset {
                    Some(ScalarValue::IntervalMonthDayNano(Some(interval))) => *interval,
                    _ => IntervalMonthDayNano::ZERO,
                };
                let ticks = cast(key, &DataType::Int64)?;
                let ticks = ticks.as_primitive::<Int64Type>().values();
                ticks.iter().map(|at| add_interval(*at, nanos_per_tick(*unit), interval, sign)).collect()
            }
            (_, offset) => {
                let step = offset.map_or(Ok(vec![0]), |offset| unscaled(&offset.to_array()?))?[0] * i128::from(sign);
                unscaled(key)?.into_iter().map(|value| value.saturating_add(step)).collect()
            }
        };
        let null = if order.nulls_first { -i128::MAX } else { i128::MAX };
        let direction = if order.descending { -1 } else { 1 };
        let ranked = values.into_iter().enumerate().map(|(row, value)| match key.is_null(row) {
            true => null,
            false => value.clamp(1 - i128::MAX, i128::MAX - 1) * direction,
        });
        Ok(ranked.collect())
    }
}

/// The most that `offset` can move a value of type `key`, in that type's own unit. `None` if that is not known.
pub(super) fn offset_size(offset: &ScalarValue, key: &DataType) -> Option<f64> {
    let size = match (key, offset) {
        (DataType::Timestamp(unit, zone), ScalarValue::IntervalMonthDayNano(Some(interval))) => {
            let IntervalMonthDayNano { months, days, nanoseconds } = *interval;
            let is_utc = zone.as_deref().is_none_or(|zone| zone == "UTC" || zone == "+00:00");
            if !is_utc || months < 0 || days < 0 || nanoseconds < 0 {
                return None;
            }
            let nanos = (31 * i128::from(months) + i128::from(days)) * NANOS_PER_DAY + i128::from(nanoseconds);
            (nanos / nanos_per_tick(*unit)) as f64
        }
        _ if offset.data_type() != *key => return None,
        (_, ScalarValue::Float32(size)) => f64::from((*size)?),
        (_, ScalarValue::Float64(size)) => (*size)?,
        _ => unscaled(&offset.to_array().ok()?).ok()?[0] as f64,
    };
    (size.is_finite() && size >= 0.0).then_some(size)
}

/// The digits of integers or decimals, without their decimal point.
fn unscaled(numbers: &ArrayRef) -> Result<Vec<i128>> {
    let decimals = match numbers.data_type() {
        DataType::Decimal128(..) => numbers.clone(),
        DataType::Decimal256(..) => {
            let values = numbers.as_primitive::<Decimal256Type>().values();
            return Ok(values.iter().map(|value| value.as_i128()).collect());
        }
        other if other.is_integer() => cast(numbers, &DataType::Decimal128(38, 0))?,
        other => return internal_err!("a RANGE frame cannot have an offset along {other}"),
    };
    Ok(decimals.as_primitive::<Decimal128Type>().values().to_vec())
}

fn nanos_per_tick(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The timestamp `ticks` plus `sign` times `interval`. An infinite timestamp is unchanged.
fn add_interval(ticks: i64, nanos_per_tick: i128, interval: IntervalMonthDayNano, sign: i8) -> i128 {
    if ticks.unsigned_abs() >= i64::MAX.unsigned_abs() {
        return ticks.into();
    }
    let mut days = i128::from(interval.days) * i128::from(sign);
    if interval.months != 0 {
        let months = i64::from(interval.months) * i64::from(sign);
        let day = (i128::from(ticks) * nanos_per_tick).div_euclid(NANOS_PER_DAY);
        days += i128::from(days_in_months(day, months).unwrap_or(30 * months));
    }
    let nanos = days * NANOS_PER_DAY + i128::from(interval.nanoseconds) * i128::from(sign);
    i128::from(ticks) + nanos / nanos_per_tick
}

/// How many days lie between `day` and the same day `months` months later. `None` if either is outside the calendar.
fn days_in_months(day: i128, months: i64) -> Option<i64> {
    let date = DateTime::from_timestamp(i64::try_from(day * 86_400).ok()?, 0)?.date_naive();
    let size = Months::new(u32::try_from(months.abs()).ok()?);
    let moved = if months < 0 { date.checked_sub_months(size) } else { date.checked_add_months(size) }?;
    Some((moved - date).num_days())
}
