//! The aggregate functions, by DuckDB's names.
//!
//! Those that the builder's metrics also offer are the very same functions. The others are written in terms of those,
//! or of a group's values gathered into a list.

mod holistic;
mod ordered;

use std::{
    cmp::Ordering,
    sync::{Arc, LazyLock},
};

use arrow::datatypes::DataType;
use datafusion::{functions_aggregate::array_agg::array_agg_udaf, logical_expr::AggregateUDF};

use self::holistic::{entropy, leading, mad, mode, quantile, shape};
pub use self::ordered::Ordered;
use crate::{
    Result,
    cast::coerce::metric_result,
    error::invalid,
    kernel::{Call, Value},
    logic,
    metric::AggFunction,
    registry::Registry,
    scalars::{arithmetic::Op, call},
    types::{
        self, BIGINT, BOOLEAN, INTEGER, INTERVAL, TEXT, TIMESTAMP,
        calendar::{self, DAY},
        has_nanos, list_of,
    },
};

/// What an aggregate needs computed over its rows.
pub enum Reduction {
    /// A function whose result does not depend on the order of the rows.
    Unordered {
        /// The function.
        function: Arc<AggregateUDF>,
        /// Its arguments.
        args: Vec<Value>,
        /// The type of its result.
        returns: DataType,
        /// Whether repeated arguments count only once.
        distinct: bool,
    },
    /// The value in the first row.
    First {
        /// The value to read from each row.
        value: Value,
        /// Whether to skip the rows in which it is NULL.
        skip_nulls: bool,
    },
    /// The value in the last row.
    Last {
        /// The value to read from each row.
        value: Value,
        /// Whether to skip the rows in which it is NULL.
        skip_nulls: bool,
    },
    /// A list of the values in row order. It is NULL if there are no rows.
    List {
        /// The value to read from each row.
        value: Value,
        /// Whether to keep only the first of equal values.
        distinct: bool,
    },
    /// A list of the values that are not NULL, in ascending order. It is NULL or empty if there are none.
    Sorted {
        /// The value to read from each row.
        value: Value,
        /// Whether to keep only one of equal values.
        distinct: bool,
    },
}

impl Reduction {
    /// One of the metrics' functions.
    pub fn metric(name: &str, args: impl Into<Vec<Value>>, distinct: bool) -> Result<Self> {
        let function = AggFunction::named(name).ok_or_else(|| invalid!("there is no aggregate `{name}`"))?.udaf();
        let typed = |arg: Value| if arg.ty.is_null() { arg.cast(&INTEGER) } else { Ok(arg) };
        let args = args.into().into_iter().map(typed).collect::<Result<Vec<_>>>()?;
        let returns = function.return_type(&args.iter().map(|arg| arg.ty.clone()).collect::<Vec<_>>())?;
        Ok(Self::Unordered { function, args, returns, distinct })
    }

    /// Every value of a window's frame, in whatever order the rows arrive.
    pub fn bag(value: Value) -> Self {
        Self::Unordered {
            function: array_agg_udaf(),
            returns: list_of(value.ty.clone()),
            args: vec![value],
            distinct: false,
        }
    }
}

/// The rows that a call aggregates: a group, or a window's frame.
pub struct Group<'a> {
    /// Whether the call says `DISTINCT`.
    pub distinct: bool,
    /// Whether a quantile counts from the greatest value.
    pub descending: bool,
    /// Has a reduction computed, and gives the column that holds its result.
    pub compute: &'a mut dyn FnMut(Reduction) -> Result<Value>,
}

type Bind = fn(Call, &mut Group) -> Result<Value>;

/// The functions in [`FUNCTIONS`], and the metric functions that need no code of their own here.
static REGISTRY: LazyLock<Registry<Bind>> = LazyLock::new(|| {
    let listed = Registry::new(FUNCTIONS.iter().copied());
    let as_metric: Bind = |c, g| g.metric(&c.name, c.args);
    let metrics = AggFunction::all_names().filter(|name| listed.find(name).is_none()).map(|name| (name, as_metric));
    Registry::new(FUNCTIONS.iter().copied().chain(metrics))
});

const FUNCTIONS: &[(&str, Bind)] = &[
    ("count count_star", |c, g| g.metric("count", c.or_default(0, Value::constant(1_i64)).exactly::<1>()?)),
    ("approx_count_distinct", |c, g| {
        Group { distinct: true, descending: false, compute: g.compute }.metric("count", c.exactly::<1>()?)
    }),
    ("sum", |c, g| g.metric("sum", if *c.ty(0) == BOOLEAN { c.of(&[INTEGER])?.args } else { c.args })),
    ("avg mean", |c, g| match c.ty(0).clone() {
        INTERVAL => mean_interval(c, g),
        ty if ty.is_temporal() => from_micros(mean_ticks(to_micros(c.exactly::<1>()?[0].clone())?, g)?, &ty),
        _ => g.metric("avg", c.args),
    }),
    ("geomean geometric_mean", |c, g| call("exp", [g.metric("avg", [call("ln", c.args)?])?])),
    ("first arbitrary", |c, g| {
        c.exactly().and_then(|[value]| (g.compute)(Reduction::First { value, skip_nulls: false }))
    }),
    ("any_value", |c, g| c.exactly().and_then(|[value]| (g.compute)(Reduction::First { value, skip_nulls: true }))),
    ("last", |c, g| c.exactly().and_then(|[value]| (g.compute)(Reduction::Last { value, skip_nulls: false }))),
    ("list array_agg", |c, g| c.exactly().and_then(|[value]| g.list(value))),
    ("string_agg listagg group_concat", |c, g| {
        let [value, separator] = c.or_default(1, Value::constant(",")).exactly()?;
        constant(&separator, "separator of `string_agg`")?;
        if separator.ty.is_null() {
            return g.metric("min", [Value::null(&TEXT)?]);
        }
        call("array_to_string", [g.list(value.cast(&TEXT)?)?, separator])
    }),
    ("min", |c, g| if c.args.len() == 2 { leading(c, g, Ordering::Less) } else { g.metric("min", c.args) }),
    ("max", |c, g| if c.args.len() == 2 { leading(c, g, Ordering::Greater) } else { g.metric("max", c.args) }),
    ("arg_min argmin min_by", |c, g| {
        if c.args.len() == 3 { leading(c, g, Ordering::Less) } else { g.metric("arg_min", c.args) }
    }),
    ("arg_max argmax max_by", |c, g| {
        if c.args.len() == 3 { leading(c, g, Ordering::Greater) } else { g.metric("arg_max", c.args) }
    }),
    ("mode", mode),
    ("entropy", entropy),
    ("median", |c, g| {
        // A DOUBLE has too few digits for nanoseconds.
        if let [value] = &c.args[..]
            && has_nanos(&value.ty)
        {
            let ticks = to_micros(value.clone())?.cast(&types::WIDEST_DECIMAL)?;
            return from_micros(quantile(Call::new(&c.name, [ticks, Value::constant(0.5)]), g, true)?, &value.ty);
        }
        let continuous = c.ty(0).is_numeric() || c.ty(0).is_temporal();
        c.exactly().and_then(|[value]| quantile(Call::new(c.name, [value, Value::constant(0.5)]), g, continuous))
    }),
    ("quantile_cont", |mut c, g| {
        if let Some(value) = c.args.first_mut().filter(|value| has_nanos(&value.ty)) {
            *value = value.clone().cast(&types::timestamp(false, types::is_zoned(&value.ty)))?;
        }
        quantile(c, g, true)
    }),
    ("quantile_disc quantile", |c, g| quantile(c, g, false)),
    ("corr", |c, g| nan_if_undefined("corr", c, g)),
    ("regr_slope", |c, g| nan_if_undefined("regr_slope", c, g)),
    ("sem", |c, g| {
        Op::Divide.apply(g.metric("stddev_pop", c.args.clone())?, call("sqrt", [g.metric("count", c.args)?])?)
    }),
    ("skewness", |c, g| shape(c, g, 3, 3, |n, skew| (n * (n - 1.0)).sqrt() / (n - 2.0) * skew)),
    ("kurtosis", |c, g| {
        shape(c, g, 4, 4, |n, tails| (n - 1.0) * ((n + 1.0) * tails - 3.0 * (n - 1.0)) / ((n - 2.0) * (n - 3.0)))
    }),
    ("kurtosis_pop", |c, g| shape(c, g, 4, 2, |_, tails| tails - 3.0)),
    ("mad", mad),
];

/// The name of every aggregate function.
pub fn names() -> impl Iterator<Item = &'static str> {
    REGISTRY.names()
}

/// The aggregate function with this lowercase name.
pub fn find(name: &str) -> Option<Bind> {
    REGISTRY.find(name)
}

impl Group<'_> {
    fn metric(&mut self, name: &str, args: impl Into<Vec<Value>>) -> Result<Value> {
        let args = args.into();
        let result = (self.compute)(Reduction::metric(name, args.clone(), self.distinct)?)?;
        metric_result(result, args.iter().map(|arg| &arg.ty))
    }

    /// The values as a list, which is NULL if there are no rows.
    fn list(&mut self, value: Value) -> Result<Value> {
        (self.compute)(Reduction::List { value, distinct: self.distinct })
    }

    /// The values that are not NULL, in order. Zeros lose their sign, which would otherwise show the order of arrival.
    fn sorted(&mut self, value: Value) -> Result<Value> {
        (self.compute)(Reduction::Sorted { value: value.canonical(), distinct: self.distinct })
    }
}

fn constant(value: &Value, what: &str) -> Result<()> {
    value.as_constant().map(|_| ()).ok_or_else(|| invalid!("the {what} must be a constant"))
}

/// A time of any kind as microseconds, with 30 days to a month, or as nanoseconds if it has those.
fn to_micros(value: Value) -> Result<Value> {
    match value.ty {
        INTERVAL => Call::new("interval_micros", [value]).checked(BIGINT, |r| calendar::length(r.interval(0))),
        types::DATE => to_micros(value.cast(&TIMESTAMP)?),
        _ => Call::new("time_micros", [value]).map(BIGINT, |r| r.int(0)),
    }
}

/// The inverse of [`to_micros`], for a result computed from values of type `ty`. Between two dates lies a timestamp.
fn from_micros(micros: Value, ty: &DataType) -> Result<Value> {
    let call = Call::new("from_micros", [micros.cast(&BIGINT)?]);
    match *ty {
        INTERVAL => call.map_or_null(INTERVAL, |r| calendar::interval(0, r.int(0) / DAY, r.int(0) % DAY)),
        types::DATE => call.map(TIMESTAMP, |r| r.int(0)),
        _ => call.map(ty.clone(), |r| r.int(0)),
    }
}

/// `corr` or `regr_slope`. If a column's values are all equal, the builder's metric gives NULL, but DuckDB gives NaN.
fn nan_if_undefined(name: &str, call: Call, group: &mut Group) -> Result<Value> {
    let result = logic::coalesce(vec![group.metric(name, call.args.clone())?, Value::constant(f64::NAN)])?;
    let rows = group.metric("regr_count", call.args)?;
    logic::case(vec![(rows, result)], None)
}

/// The mean of integers that count time, rounded as in DuckDB. A DOUBLE would lose the last digits.
fn mean_ticks(ticks: Value, group: &mut Group) -> Result<Value> {
    let totals = [group.metric("sum", [ticks.clone()])?, group.metric("count", [ticks])?];
    Call::new("mean_ticks", totals).map_or_null(BIGINT, |r| {
        let sum = r.unscaled(0);
        let count = i128::from(r.int(1));
        i64::try_from(sum.checked_div(count)? + i128::from(sum % count > count / 2)).ok()
    })
}

/// Each field is averaged by itself, and what is left over passes to the next.
fn mean_interval(c: Call, group: &mut Group) -> Result<Value> {
    let c = c.of(&[INTERVAL])?;
    if group.distinct {
        return Err(invalid!("`{}` of intervals cannot be DISTINCT; remove the repeats in a subquery", c.name));
    }
    let mut totals = vec![group.metric("count", c.args.clone())?];
    for (at, field) in ["months", "days", "micros"].into_iter().enumerate() {
        let part = Call::new(format!("{field}_of"), c.args.clone())
            .map(BIGINT, move |r| <[i64; 3]>::from(calendar::fields(r.interval(0)))[at]);
        totals.push(group.metric("sum", [part?])?);
    }
    Call::new("mean_interval", totals).checked(INTERVAL, |r| {
        let count = i128::from(r.int(0));
        let months = r.unscaled(1);
        let days = r.unscaled(2) + months.checked_rem(count)? * 30;
        let micros = r.unscaled(3) + days % count * i128::from(DAY);
        let [months, days, micros] = [months / count, days / count, micros / count + micros % count].map(i64::try_from);
        calendar::interval(months.ok()?, days.ok()?, micros.ok()?)
    })
}
