//! `median` and the other quantiles, in terms of the values at one or two [`Place`]s.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::{
    Group, Reduction, constant, from_micros,
    place::{Place, Rounding, centred_index},
    to_micros,
};
use crate::{
    Result,
    error::invalid,
    kernel::{Call, Value},
    logic,
    scalars::{call, list},
    types::{DATE, DOUBLE, INTERVAL, MAX_DIGITS, decimal, digits, is_whole},
};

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
    let from_top = group.descending || is_negative || fractions.iter().all(|at| at.is_sign_negative());
    let mut values = SortedValues::new(value, group)?;
    let one = |at: f64| {
        let place = |rounding| Place::new(at.abs(), rounding, from_top);
        let result = match continuous {
            true => {
                let neighbours = [values.at(place(Rounding::Down))?, values.at(place(Rounding::Up))?];
                between(&c.name, neighbours, values.count()?, at.abs())?
            }
            false => values.at(place(Rounding::Discrete))?,
        };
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

/// `approx_quantile`. It is the exact value that DuckDB's sketch estimates, and gives for a few rows.
pub(super) fn approx_quantile(c: Call, group: &mut Group) -> Result<Value> {
    let [value, fractions] = c.exactly()?;
    constant(&fractions, &format!("fraction of `{}`", c.name))?;
    let is_list = matches!(fractions.ty, DataType::List(_));
    let fractions = read_fractions(&c.name, fractions)?;
    if fractions.iter().any(|at| *at < 0.0) {
        return Err(invalid!("the fraction of `{}` must be between 0 and 1", c.name));
    }
    let finite = value.ty.is_floating().then(|| call("isfinite", [value.clone()])).transpose()?;
    let value = finite.map_or(Ok(value.clone()), |finite| logic::case(vec![(finite, value)], None))?;
    let mut values = SortedValues::new(value, group)?;
    let one = |at: f64| {
        let [low, high] =
            [Rounding::CentredDown, Rounding::CentredUp].map(|side| values.at(Place::new(at, side, false)));
        let share = Call::new("centred_share", [values.count()?, Value::constant(at)]);
        part_way(low?, high?, share.map(DOUBLE, |r| centred_index(r.int(0), r.float(1)).fract())?)
    };
    let mut each = fractions.into_iter().map(one).collect::<Result<Vec<_>>>()?;
    if !is_list {
        return Ok(each.swap_remove(0));
    }
    logic::case(vec![(each[0].is_not_null(), call("list_value", each)?)], None)
}

/// The number or time that lies `share` of the way from `low` up to `high`, rounded to their type.
pub fn part_way(low: Value, high: Value, share: Value) -> Result<Value> {
    let ty = low.ty.clone();
    let rounded = |low: i128, high: i128, share: f64| match share {
        0.0 => low,
        _ => (interpolate(low as f64, high as f64, share).round_ties_even() as i128).clamp(low, high.max(low)),
    };
    let call = |ty: &DataType| Call::new("approx_quantile", [low, high, share]).of(&[ty.clone(), ty.clone(), DOUBLE]);
    match digits(&ty) {
        Some((_, scale)) => {
            let wide = decimal(MAX_DIGITS, scale);
            call(&wide)?.map(wide, move |r| rounded(r.unscaled(0), r.unscaled(1), r.float(2)))?.try_cast(&ty)
        }
        None if ty == DATE => call(&ty)?.map(ty, move |r| rounded(r.int(0).into(), r.int(1).into(), r.float(2)) as i32),
        None if ty.is_temporal() && ty != INTERVAL => {
            call(&ty)?.map(ty, move |r| rounded(r.int(0).into(), r.int(1).into(), r.float(2)) as i64)
        }
        None if ty.is_null() => Value::null(&ty),
        None => call(&DOUBLE)?.map(DOUBLE, |r| interpolate(r.float(0), r.float(1), r.float(2)))?.try_cast(&ty),
    }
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

/// A group's values that are not NULL, in ascending order.
struct SortedValues<'a, 'g> {
    value: Value,
    group: &'a mut Group<'g>,
    /// The values as a list. Only `DISTINCT` needs that.
    list: Option<Value>,
}

impl<'a, 'g> SortedValues<'a, 'g> {
    fn new(value: Value, group: &'a mut Group<'g>) -> Result<Self> {
        let list = group.distinct.then(|| group.sorted(value.clone())).transpose()?;
        Ok(Self { value: value.canonical(), group, list })
    }

    /// The value at `place`.
    fn at(&mut self, place: Place) -> Result<Value> {
        let Some(list) = self.list.clone() else {
            return (self.group.compute)(Reduction::OrderStatistic { value: self.value.clone(), place });
        };
        list::choose(Call::new(format!("value_{place}"), [list]), self.value.ty.clone(), move |_, _, _, mut items| {
            items.nth(place.index(items.len() as i64)? as usize)
        })
    }

    fn count(&mut self) -> Result<Value> {
        match self.list.clone() {
            Some(list) => call("array_length", [list]),
            None => self.group.metric("count", [self.value.clone()]),
        }
    }
}

/// The quantile `at` of `count` values, given the two `neighbours` that it lies between.
fn between(function: &str, neighbours: [Value; 2], count: Value, at: f64) -> Result<Value> {
    let item = neighbours[0].ty.clone();
    let is_wide = digits(&item).is_some_and(|(precision, _)| precision > 18);
    let share = move |count: i64| ((count - 1) as f64 * at).fract();
    let call = Call::new(function, [neighbours.to_vec(), vec![count, Value::constant(at)]].concat());
    if item == DOUBLE {
        return call.map(item, move |r| interpolate(r.float(0), r.float(1), share(r.int(2))));
    }
    call.map(item, move |r| {
        let (low, high) = (r.unscaled(0), r.unscaled(1));
        // DuckDB rounds a wide decimal down, and a narrow one towards zero.
        let step = (high as f64 - low as f64) * share(r.int(2));
        if is_wide || step == 0.0 { low + step as i128 } else { (low as f64 + step) as i128 }
    })
}

/// The number that lies `share` of the way from `low` to `high`.
pub(super) fn interpolate(low: f64, high: f64, share: f64) -> f64 {
    match share {
        _ if low == high => low,
        // Across zero the difference could overflow.
        _ if low <= 0.0 && high >= 0.0 => share * high + (1.0 - share) * low,
        _ => low + share * (high - low),
    }
}
