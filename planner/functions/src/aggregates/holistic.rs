//! The aggregates that need all of a group's values, as a list.

use std::cmp::Ordering;

use arrow::{
    array::AsArray,
    datatypes::{DataType, Decimal128Type, Float64Type},
};
use datafusion::{common::ScalarValue, logical_expr::Operator};

use super::{Group, constant, from_micros, to_micros};
use crate::{
    Result,
    compare::comparator,
    error::invalid,
    kernel::{Call, Value, closure::Closure},
    logic,
    scalars::{call, list},
    types::{BIGINT, DOUBLE, digits, is_whole},
};

/// The median distance from the median.
pub(super) fn mad(c: Call, group: &mut Group) -> Result<Value> {
    if digits(c.ty(0)).is_some() && !is_whole(c.ty(0)) {
        return Err(c.mismatch("an integer or a float"));
    }
    let ty = if *c.ty(0) == DataType::Float32 { DataType::Float32 } else { DOUBLE };
    let sorted = group.sorted(c.of(&[DOUBLE])?.args.remove(0))?;
    let distance = Call::new("mad", [sorted]).map_or_null(DOUBLE, |r| {
        let values = r.list(0);
        let values = values.as_primitive::<Float64Type>().values();
        let middle = interpolate(values, 0.5)?;
        let mut distances: Vec<_> = values.iter().map(|value| (value - middle).abs()).collect();
        distances.sort_by(f64::total_cmp);
        interpolate(&distances, 0.5)
    });
    distance?.try_cast(&ty)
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

/// The most frequent value. Among equals it is the one that comes first.
pub(super) fn mode(c: Call, group: &mut Group) -> Result<Value> {
    let [value] = c.exactly()?;
    let values = list::without_nulls(group.list(value.clone())?)?;
    list::choose(Call::new("mode", [values]), value.ty, |_, compare, _, items| {
        let mut items: Vec<_> = items.collect();
        items.sort_by(|&a, &b| compare(a, b));
        let runs = items.chunk_by(|&a, &b| compare(a, b).is_eq());
        runs.min_by_key(|run| (std::cmp::Reverse(run.len()), run[0])).map(|run| run[0])
    })
}

/// A quantile, or a list of them. Negative fractions count from the top, as do those of a descending group.
pub(super) fn quantile(c: Call, group: &mut Group, continuous: bool) -> Result<Value> {
    let [value, fractions] = c.exactly()?;
    constant(&fractions, &format!("fraction of `{}`", c.name))?;
    let is_list = matches!(fractions.ty, DataType::List(_));
    let fractions = read_fractions(&c.name, fractions)?;
    let is_negative = fractions.iter().any(|at| *at < 0.0);
    if is_negative && (group.descending || fractions.iter().any(|at| *at > 0.0)) {
        return Err(invalid!("a negative fraction of `{}` cannot go with DESC or with a positive one", c.name));
    }
    let value = match &value.ty {
        ty if !continuous || digits(ty).is_some() && !is_whole(ty) => value,
        ty if ty.is_temporal() => to_micros(value)?.cast(&DOUBLE)?,
        _ => Call::new(&c.name, [value]).of(&[DOUBLE])?.args.remove(0),
    };
    let item = value.ty.clone();
    let mut sorted = group.sorted(value)?;
    if group.descending || is_negative || fractions.iter().all(|at| at.is_sign_negative()) {
        sorted = call("list_reverse", [sorted])?;
    }
    let one = |at: f64| {
        let operands = [sorted.clone(), Value::constant(at.abs())];
        let result = pick_quantile(Call::new(&c.name, operands), item.clone(), at.abs(), continuous)?;
        match c.ty(0) {
            ty if continuous && ty.is_temporal() => from_micros(call("round", [result])?, ty),
            ty @ DataType::Float32 => result.try_cast(ty),
            _ => Ok(result),
        }
    };
    let mut each = fractions.into_iter().map(one).collect::<Result<Vec<_>>>()?;
    if !is_list {
        return Ok(each.swap_remove(0));
    }
    logic::case(vec![(each[0].is_not_null(), call("list_value", each)?)], None)
}

/// The one or more numbers in a constant fraction, or in a list of them.
fn read_fractions(function: &str, fractions: Value) -> Result<Vec<f64>> {
    let list = if matches!(fractions.ty, DataType::List(_)) { fractions } else { call("list_value", [fractions])? };
    let count = call("array_length", [list.clone()])?.as_integer().filter(|count| *count > 0);
    let count = count.ok_or_else(|| invalid!("`{function}` needs at least one fraction"))?;
    let read = |index| match call("list_extract", [list.clone(), Value::constant(index)])?.cast(&DOUBLE)?.as_constant()
    {
        Some(ScalarValue::Float64(Some(at))) if at.abs() <= 1.0 => Ok(*at),
        _ => Err(invalid!("the fraction of `{function}` must be between 0 and 1")),
    };
    (1..=count).map(read).collect()
}

fn pick_quantile(call: Call, item: DataType, at: f64, continuous: bool) -> Result<Value> {
    let is_wide = digits(&item).is_some_and(|(precision, _)| precision > 18);
    match item {
        _ if !continuous => list::choose(call, item, move |_, _, _, mut items| {
            let count = items.len() as f64;
            items.nth(((count - (count - at * count).floor()) as usize).saturating_sub(1))
        }),
        DOUBLE => call.map_or_null(item, move |r| interpolate(r.list(0).as_primitive::<Float64Type>().values(), at)),
        _ => call.map_or_null(item, move |r| {
            let values = r.list(0);
            let (low, high, share) = neighbours(values.as_primitive::<Decimal128Type>().values(), at)?;
            // DuckDB rounds a wide decimal down, and a narrow one towards zero.
            let step = (high as f64 - low as f64) * share;
            Some(if is_wide || step == 0.0 { low + step as i128 } else { (low as f64 + step) as i128 })
        }),
    }
}

/// The two values around a quantile, and how far it lies from the first towards the second.
fn neighbours<T: Copy>(sorted: &[T], at: f64) -> Option<(T, T, f64)> {
    let rank = sorted.len().checked_sub(1)? as f64 * at;
    Some((sorted[rank.floor() as usize], sorted[rank.ceil() as usize], rank.fract()))
}

fn interpolate(sorted: &[f64], at: f64) -> Option<f64> {
    let (low, high, share) = neighbours(sorted, at)?;
    Some(match share {
        _ if low == high => low,
        // Across zero the difference could overflow.
        _ if low <= 0.0 && high >= 0.0 => share * high + (1.0 - share) * low,
        _ => low + share * (high - low),
    })
}
