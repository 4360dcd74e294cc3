//! The aggregates that need all of a group's values, as a list.

use std::{
    cmp::{Ordering, Reverse},
    sync::Arc,
};

use arrow::{
    array::{Array, AsArray, UInt32Array, UInt64Array},
    compute::take,
    datatypes::{DataType, Decimal128Type, Float64Type},
};
use datafusion::logical_expr::Operator;

use super::{Group, Reduction, quantile::interpolate};
use crate::{
    Result,
    compare::comparator,
    error::invalid,
    kernel::{
        Call, Value,
        closure::Closure,
        lists::{items_of, lists_of, maps_of},
    },
    logic,
    scalars::{call, list},
    types::{BIGINT, DOUBLE, digits, is_whole, list_of, map_of},
};

/// The median absolute deviation: the median distance from the median.
pub(super) fn mad(c: Call, group: &mut Group) -> Result<Value> {
    if let Some((precision, _)) = digits(c.ty(0)).filter(|_| !is_whole(c.ty(0))) {
        let [value] = c.exactly()?;
        return mad_of_decimals(value.ty.clone(), group.sorted(value)?, precision > 18);
    }
    let ty = if *c.ty(0) == DataType::Float32 { DataType::Float32 } else { DOUBLE };
    let sorted = group.sorted(c.of(&[DOUBLE])?.args.remove(0))?;
    let distance = Call::new("mad", [sorted]).map_or_null(DOUBLE, |r| {
        let values = r.list(0);
        let values = values.as_primitive::<Float64Type>().values();
        let middle = median(values)?;
        let mut distances: Vec<_> = values.iter().map(|value| (value - middle).abs()).collect();
        distances.sort_by(f64::total_cmp);
        median(&distances)
    });
    distance?.try_cast(&ty)
}

/// [`mad`] of a `sorted` list of decimals of type `ty`. DuckDB rounds a wide median down, and a narrow one towards zero.
fn mad_of_decimals(ty: DataType, sorted: Value, is_wide: bool) -> Result<Value> {
    let limit = 10_i128.pow(digits(&ty).map_or(0, |(digits, _)| digits.into()));
    let median = move |sorted: &[i128]| {
        let (low, high) = (sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]);
        if is_wide { (low & high) + ((low ^ high) >> 1) } else { (low + high) / 2 }
    };
    Call::new("mad", [sorted]).rows(ty, true, move |r| {
        let values = r.list(0);
        let values = values.as_primitive::<Decimal128Type>().values();
        if values.is_empty() {
            return Ok(None);
        }
        let middle = median(values);
        let mut distances: Vec<_> = values.iter().map(|value| value.saturating_sub(middle).saturating_abs()).collect();
        distances.sort_unstable();
        Some(median(&distances))
            .filter(|mad| *mad < limit)
            .map(Some)
            .ok_or_else(|| "the result of `mad` is out of range".into())
    })
}

fn median(sorted: &[f64]) -> Option<f64> {
    let last = sorted.len().checked_sub(1)?;
    Some(interpolate(sorted[last / 2], sorted[last.div_ceil(2)], (last as f64 * 0.5).fract()))
}

/// A standardised central moment of at least `least` values, which `adjust` corrects for the size of the sample.
pub(super) fn shape(
    c: Call,
    group: &mut Group,
    power: i32,
    least: usize,
    adjust: fn(f64, f64) -> f64,
) -> Result<Value> {
    let mut c = c.of(&[DOUBLE])?;
    Call::new(c.name, [group.sorted(c.args.remove(0))?]).map_or_null(DOUBLE, move |r| {
        let values = r.list(0);
        let values = values.as_primitive::<Float64Type>().values();
        let count = values.len() as f64;
        let varies = values.first() != values.last();
        let mean = values.iter().sum::<f64>() / count;
        let moment = |power| values.iter().map(|value| libm::pow(value - mean, f64::from(power))).sum::<f64>() / count;
        (varies && values.len() >= least)
            .then(|| adjust(count, moment(power) / libm::pow(moment(2).sqrt(), f64::from(power))))
    })
}

/// `max(x, n)`, `arg_max(arg, by, n)` and their opposites: a list of the first n.
pub(super) fn leading(mut c: Call, group: &mut Group, wanted: Ordering) -> Result<Value> {
    let count = c.args.pop().and_then(|count| count.as_integer()).filter(|count| *count > 0);
    let count =
        count.ok_or_else(|| invalid!("the last argument of `{}` must be a constant integer, 1 or more", c.name))?;
    let complete = logic::connect(Operator::And, c.args.iter().map(Value::is_not_null).collect())?;
    let result = Value::constant(c.args.len() as i64);
    c.args.reverse();
    let row = logic::case(vec![(complete, call("row", c.args)?)], None)?;
    let result = call("struct_extract", [Closure::input(0, row.ty.clone()), result])?;
    let result = Closure::new(result, vec![row.ty.clone(), BIGINT], vec![])?;
    let rows = group.sorted(row)?;
    let rows = if wanted == Ordering::Greater { call("list_reverse", [rows])? } else { rows };
    let rows = call("list_slice", [rows, Value::constant(1_i64), Value::constant(count)])?;
    logic::case(vec![(call("array_length", [rows.clone()])?, result.transform(rows)?)], None)
}

/// The entropy of the values' frequencies, in bits.
pub(super) fn entropy(c: Call, group: &mut Group) -> Result<Value> {
    let [value] = c.exactly()?;
    let bits = Call::new(c.name, [group.sorted(value)?]).try_map(DOUBLE, |r| {
        let values = r.list(0);
        let compare = comparator(&values, &values).map_err(|error| error.to_string())?;
        let items: Vec<_> = (0..values.len()).collect();
        let shares = items.chunk_by(|&a, &b| compare(a, b).is_eq()).map(|run| run.len() as f64 / items.len() as f64);
        Ok(shares.fold(0.0, |bits, share| bits - share * libm::log2(share)))
    })?;
    logic::coalesce(vec![bits, Value::constant(0.0)])
}

/// The most frequent value. If several are equally frequent, the first one wins.
pub(super) fn mode(c: Call, group: &mut Group) -> Result<Value> {
    let [value] = c.exactly()?;
    if !group.distinct {
        return (group.compute)(Reduction::Mode { value });
    }
    most_frequent(group.list(value.clone())?, value.ty)
}

/// The most frequent `item` of a list that is not NULL. If several are equally frequent, the first one wins.
pub fn most_frequent(values: Value, item: DataType) -> Result<Value> {
    list::choose(Call::new("mode", [list::without_nulls(values)?]), item, |_, compare, _, items| {
        let mut items: Vec<_> = items.collect();
        items.sort_by(|&a, &b| compare(a, b));
        let runs = items.chunk_by(|&a, &b| compare(a, b).is_eq());
        runs.min_by_key(|run| (Reverse(run.len()), run[0])).map(|run| run[0])
    })
}

/// `histogram`: a map from each value to the number of its rows.
pub(super) fn histogram(c: Call, group: &mut Group) -> Result<Value> {
    let [value] = c.exactly()?;
    let ty = map_of(value.ty.clone(), DataType::UInt64);
    Call::new("histogram", [group.sorted(value)?]).batches(ty.clone(), false, move |operands| {
        let lists = operands.arrays[0].as_list::<i32>();
        let tallies = tallies(lists)?;
        let keys = UInt32Array::from_iter_values(tallies.iter().flatten().map(|(item, _)| *item as u32));
        let counts = UInt64Array::from_iter_values(tallies.iter().flatten().map(|(_, count)| *count as u64));
        let lengths = tallies.iter().map(|tally| Some(tally.len()).filter(|length| *length > 0)).collect();
        maps_of(&ty, [take(lists.values(), &keys, None)?, Arc::new(counts)], lengths, true)
    })
}

/// `approx_top_k`, which is exact: the k most frequent values. Of equally frequent ones, the first wins.
pub(super) fn top_k(c: Call, group: &mut Group) -> Result<Value> {
    let [value, count] = c.exactly()?;
    let wanted = count.as_integer().and_then(|count| usize::try_from(count).ok()).filter(|count| *count > 0);
    let wanted =
        wanted.ok_or_else(|| invalid!("the last argument of `{}` must be a constant integer, 1 or more", c.name))?;
    let ty = list_of(value.ty.clone());
    Call::new("top_k", [list::without_nulls(group.list(value)?)?, count]).batches(ty, false, move |operands| {
        let lists = operands.arrays[0].as_list::<i32>();
        let mut tallies = tallies(lists)?;
        for tally in &mut tallies {
            tally.sort_by_key(|(first, count)| (Reverse(*count), *first));
            tally.truncate(wanted);
        }
        let items = UInt32Array::from_iter_values(tallies.iter().flatten().map(|(item, _)| *item as u32));
        let lengths: Vec<_> = tallies.iter().map(|tally| Some(tally.len()).filter(|length| *length > 0)).collect();
        lists_of(take(lists.values(), &items, None)?, &lengths)
    })
}

/// For each list, its distinct items in ascending order: the position of the first of each, and how many there are.
fn tallies(lists: &arrow::array::ListArray) -> datafusion::error::Result<Vec<Vec<(usize, usize)>>> {
    let compare = comparator(lists.values(), lists.values())?;
    let tally = |row| {
        let mut items: Vec<_> = items_of(lists, row).unwrap_or_default().collect();
        items.sort_by(|&a, &b| compare(a, b));
        items.chunk_by(|&a, &b| compare(a, b).is_eq()).map(|run| (run[0], run.len())).collect()
    };
    Ok((0..lists.len()).map(tally).collect())
}
