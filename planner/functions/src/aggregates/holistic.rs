//! The aggregates that need all of a group's values, as a list.

use std::cmp::Ordering;

use arrow::{
    array::AsArray,
    datatypes::{DataType, Float64Type},
};
use datafusion::logical_expr::Operator;

use super::{Group, Reduction, quantile::interpolate};
use crate::{
    Result,
    compare::comparator,
    error::invalid,
    kernel::{Call, Value, closure::Closure},
    logic,
    scalars::{call, list},
    types::{BIGINT, DOUBLE, digits, is_whole},
};

/// The median absolute deviation: the median distance from the median.
pub(super) fn mad(c: Call, group: &mut Group) -> Result<Value> {
    if digits(c.ty(0)).is_some() && !is_whole(c.ty(0)) {
        return Err(c.mismatch("an integer or a float"));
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
        runs.min_by_key(|run| (std::cmp::Reverse(run.len()), run[0])).map(|run| run[0])
    })
}
