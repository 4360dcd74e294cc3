//! The aggregate functions, by DuckDB's names.
//!
//! Those that the builder's metrics also offer are the very same functions. The others are written in terms of those,
//! or of a group's values gathered into a list.

mod holistic;
pub mod of_list;
mod ordered;
mod place;
mod quantile;

use std::{
    cmp::Ordering,
    sync::{Arc, LazyLock},
};

use arrow::datatypes::DataType;
use datafusion::{functions_aggregate::array_agg::array_agg_udaf, logical_expr::AggregateUDF};

pub use self::{holistic::most_frequent, ordered::Ordered, place::Place, quantile::part_way};
use self::{
    holistic::{entropy, histogram, leading, mad, mode, shape, top_k},
    quantile::{approx_quantile, quantile},
};
use crate::{
    Result,
    cast::coerce::metric_result,
    error::invalid,
    kernel::{Call, Value},
    logic,
    metric::AggFunction,
    registry::Registry,
    scalars::{
        self,
        arithmetic::Op,
        json::build::{enclosed, member},
    },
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
    /// One of the values that are not NULL, chosen by its place among them in ascending order.
    OrderStatistic {
        /// The value to read from each row.
        value: Value,
        /// Which one to give.
        place: Place,
    },
    /// The most frequent of the values that are not NULL. Among equals it is the one in the earliest row.
    Mode {
        /// The value to read from each row.
        value: Value,
    },
}

impl Reduction {
    /// A call of the metric function with this SQL name.
    pub fn metric(name: &str, args: impl Into<Vec<Value>>, distinct: bool) -> Result<Self> {
        let function = AggFunction::named(name).ok_or_else(|| invalid!("there is no aggregate `{name}`"))?.udaf();
        let typed = |arg: Value| if arg.ty.is_null() { arg.cast(&INTEGER) } else { Ok(arg) };
        let args = args.into().into_iter().map(typed).collect::<Result<Vec<_>>>()?;
        let returns = function.return_type(&args.iter().map(|arg| arg.ty.clone()).collect::<Vec<_>>())?;
        Ok(Self::Unordered { function, args, returns, distinct })
    }

    /// A list of every value in a window's frame, in no particular order.
    pub fn bag(value: Value) -> Self {
        Self::Unordered {
            function: array_agg_udaf(),
            returns: list_of(value.ty.clone()),
            args: vec![value],
            distinct: false,
        }
    }
}

/// The rows that one call aggregates, which are a group or a window's frame. The binder supplies it, so that an
/// aggregate function can ask for what it needs without knowing the query.
pub struct Group<'a> {
    /// Whether the call says `DISTINCT`.
    pub distinct: bool,
    /// Whether a quantile counts from the greatest value.
    pub descending: bool,
    /// Adds a reduction to the plan, and returns the column that will hold its result.
    pub compute: &'a mut dyn FnMut(Reduction) -> Result<Value>,
}

/// Checks a call's arguments, and gives the expression that computes it from reductions of the group.
type Bind = fn(Call, &mut Group) -> Result<Value>;

/// The functions in [`FUNCTIONS`], and the metric functions that need no code of their own here.
static REGISTRY: LazyLock<Registry<Bind>> = LazyLock::new(|| {
    let listed = Registry::new(FUNCTIONS.iter().copied());
    let as_metric: Bind = |call, group| group.metric(&call.name, call.args);
    let metrics = AggFunction::all_names().filter(|name| listed.find(name).is_none()).map(|name| (name, as_metric));
    Registry::new(FUNCTIONS.iter().copied().chain(metrics))
});

/// Each function's names, separated by spaces, and how a call to it is bound.
const FUNCTIONS: &[(&str, Bind)] = &[
    ("count count_star", |call, group| {
        group.metric("count", call.or_default(0, Value::constant(1_i64)).exactly::<1>()?)
    }),
    ("approx_count_distinct", |call, group| {
        Group { distinct: true, descending: false, compute: group.compute }.metric("count", call.exactly::<1>()?)
    }),
    ("sum", |call, group| {
        group.metric("sum", if *call.ty(0) == BOOLEAN { call.of(&[INTEGER])?.args } else { call.args })
    }),
    ("avg mean", |call, group| match call.ty(0).clone() {
        INTERVAL => mean_interval(call, group),
        ty if ty.is_temporal() => from_micros(mean_ticks(to_micros(call.exactly::<1>()?[0].clone())?, group)?, &ty),
        _ => group.metric("avg", call.args),
    }),
    ("geomean geometric_mean", |call, group| {
        scalars::call("exp", [group.metric("avg", [scalars::call("ln", call.args)?])?])
    }),
    ("first arbitrary", |call, group| {
        call.exactly().and_then(|[value]| (group.compute)(Reduction::First { value, skip_nulls: false }))
    }),
    ("any_value", |call, group| {
        call.exactly().and_then(|[value]| (group.compute)(Reduction::First { value, skip_nulls: true }))
    }),
    ("last", |call, group| {
        call.exactly().and_then(|[value]| (group.compute)(Reduction::Last { value, skip_nulls: false }))
    }),
    ("list array_agg", |call, group| call.exactly().and_then(|[value]| group.list(value))),
    ("string_agg listagg group_concat", |call, group| {
        let [value, separator] = call.or_default(1, Value::constant(",")).exactly()?;
        constant(&separator, "separator of `string_agg`")?;
        if separator.ty.is_null() {
            return group.metric("min", [Value::null(&TEXT)?]);
        }
        scalars::call("array_to_string", [group.list(value.cast(&TEXT)?)?, separator])
    }),
    (
        "min",
        |call, group| {
            if call.args.len() == 2 { leading(call, group, Ordering::Less) } else { group.metric("min", call.args) }
        },
    ),
    ("max", |call, group| {
        if call.args.len() == 2 { leading(call, group, Ordering::Greater) } else { group.metric("max", call.args) }
    }),
    ("arg_min argmin min_by", |call, group| {
        if call.args.len() == 3 { leading(call, group, Ordering::Less) } else { group.metric("arg_min", call.args) }
    }),
    ("arg_max argmax max_by", |call, group| {
        if call.args.len() == 3 { leading(call, group, Ordering::Greater) } else { group.metric("arg_max", call.args) }
    }),
    ("mode", mode),
    ("entropy", entropy),
    ("median", |call, group| {
        // A DOUBLE has too few digits for nanoseconds.
        if let [value] = &call.args[..]
            && has_nanos(&value.ty)
        {
            let ticks = to_micros(value.clone())?.cast(&types::WIDEST_DECIMAL)?;
            return from_micros(
                quantile(Call::new(&call.name, [ticks, Value::constant(0.5)]), group, true)?,
                &value.ty,
            );
        }
        let continuous = call.ty(0).is_numeric() || call.ty(0).is_temporal();
        call.exactly()
            .and_then(|[value]| quantile(Call::new(call.name, [value, Value::constant(0.5)]), group, continuous))
    }),
    ("quantile_cont", |mut call, group| {
        if let Some(value) = call.args.first_mut().filter(|value| has_nanos(&value.ty)) {
            *value = value.clone().cast(&types::timestamp(false, types::is_zoned(&value.ty)))?;
        }
        quantile(call, group, true)
    }),
    ("quantile_disc quantile", |call, group| quantile(call, group, false)),
    ("corr", |call, group| nan_if_undefined("corr", call, group)),
    ("regr_slope", |call, group| nan_if_undefined("regr_slope", call, group)),
    ("sem", |call, group| {
        Op::Divide.apply(
            group.metric("stddev_pop", call.args.clone())?,
            scalars::call("sqrt", [group.metric("count", call.args)?])?,
        )
    }),
    ("skewness", |call, group| shape(call, group, 3, 3, |n, skew| (n * (n - 1.0)).sqrt() / (n - 2.0) * skew)),
    ("kurtosis", |call, group| {
        shape(call, group, 4, 4, |n, tails| (n - 1.0) * ((n + 1.0) * tails - 3.0 * (n - 1.0)) / ((n - 2.0) * (n - 3.0)))
    }),
    ("kurtosis_pop", |call, group| shape(call, group, 4, 2, |_, tails| tails - 3.0)),
    ("mad", mad),
    ("approx_quantile", approx_quantile),
    ("approx_top_k", top_k),
    ("histogram", histogram),
    ("json_group_array", |call, group| {
        call.exactly().and_then(|[value]| scalars::call("to_json", [group.list(value)?]))
    }),
    ("json_group_object", |call, group| {
        let [key, value] = call.exactly()?;
        enclosed(
            "{",
            vec![scalars::call("array_to_string", [group.list(member(key, value)?)?, Value::constant(",")])?],
            "}",
        )
    }),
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
    /// The result of the metric function `name` over these rows.
    fn metric(&mut self, name: &str, args: impl Into<Vec<Value>>) -> Result<Value> {
        let args = args.into();
        let result = (self.compute)(Reduction::metric(name, args.clone(), self.distinct)?)?;
        metric_result(result, args.iter().map(|arg| &arg.ty))
    }

    /// The values as a list, which is NULL if there are no rows.
    fn list(&mut self, value: Value) -> Result<Value> {
        (self.compute)(Reduction::List { value, distinct: self.distinct })
    }

    /// A sorted list of the values that are not NULL. -0.0 becomes 0.0, because the place of the two zeros in the list
    /// would otherwise depend on the order in which they arrived.
    fn sorted(&mut self, value: Value) -> Result<Value> {
        (self.compute)(Reduction::Sorted { value: value.canonical(), distinct: self.distinct })
    }
}

/// Fails unless `value` is a constant. `what` names it in the error.
fn constant(value: &Value, what: &str) -> Result<()> {
    value.as_constant().map(|_| ()).ok_or_else(|| invalid!("the {what} must be a constant"))
}

/// A date, time, timestamp or interval as a BIGINT. It counts microseconds, or nanoseconds if the type has them. A
/// month counts as 30 days.
fn to_micros(value: Value) -> Result<Value> {
    match value.ty {
        INTERVAL => Call::new("interval_micros", [value]).checked(BIGINT, |row| calendar::length(row.interval(0))),
        types::DATE => to_micros(value.cast(&TIMESTAMP)?),
        _ => Call::new("time_micros", [value]).map(BIGINT, |row| row.int(0)),
    }
}

/// The inverse of [`to_micros`], for a result that was computed from values of type `ty`. A result from dates is a
/// timestamp, since it may fall within a day.
fn from_micros(micros: Value, ty: &DataType) -> Result<Value> {
    let call = Call::new("from_micros", [micros.cast(&BIGINT)?]);
    match *ty {
        INTERVAL => call.map_or_null(INTERVAL, |row| calendar::interval(0, row.int(0) / DAY, row.int(0) % DAY)),
        types::DATE => call.map(TIMESTAMP, |row| row.int(0)),
        _ => call.map(ty.clone(), |row| row.int(0)),
    }
}

/// `corr` or `regr_slope`. If a column's values are all equal, the builder's metric gives NULL, but DuckDB gives NaN.
fn nan_if_undefined(name: &str, call: Call, group: &mut Group) -> Result<Value> {
    let result = logic::coalesce(vec![group.metric(name, call.args.clone())?, Value::constant(f64::NAN)])?;
    let rows = group.metric("regr_count", call.args)?;
    logic::case(vec![(rows, result)], None)
}

/// The mean of BIGINTs from [`to_micros`], rounded as in DuckDB. A mean computed as a DOUBLE would lose the last
/// digits.
fn mean_ticks(ticks: Value, group: &mut Group) -> Result<Value> {
    let totals = [group.metric("sum", [ticks.clone()])?, group.metric("count", [ticks])?];
    Call::new("mean_ticks", totals).map_or_null(BIGINT, |row| {
        let sum = row.unscaled(0);
        let count = i128::from(row.int(1));
        i64::try_from(sum.checked_div(count)? + i128::from(sum % count > count / 2)).ok()
    })
}

/// The mean of intervals. Months, days and time are each averaged separately, and a remainder is carried into the next
/// smaller field.
fn mean_interval(call: Call, group: &mut Group) -> Result<Value> {
    let call = call.of(&[INTERVAL])?;
    if group.distinct {
        return Err(invalid!("`{}` of intervals cannot be DISTINCT; remove the repeats in a subquery", call.name));
    }
    let mut totals = vec![group.metric("count", call.args.clone())?];
    for (at, field) in ["months", "days", "micros"].into_iter().enumerate() {
        let part = Call::new(format!("{field}_of"), call.args.clone())
            .map(BIGINT, move |row| <[i64; 3]>::from(calendar::fields(row.interval(0)))[at]);
        totals.push(group.metric("sum", [part?])?);
    }
    Call::new("mean_interval", totals).checked(INTERVAL, |row| {
        let count = i128::from(row.int(0));
        let months = row.unscaled(1);
        let days = row.unscaled(2) + months.checked_rem(count)? * 30;
        let micros = row.unscaled(3) + days % count * i128::from(DAY);
        let [months, days, micros] = [months / count, days / count, micros / count + micros % count].map(i64::try_from);
        calendar::interval(months.ok()?, days.ok()?, micros.ok()?)
    })
}
