//! Any aggregate, applied to the items of a list: `list_aggregate`, and shorthands such as `list_median`.

use super::{Group, Reduction, find, most_frequent};
use crate::{
    Result,
    error::invalid,
    kernel::{Call, Value, closure::Closure},
    logic,
    metric::AggFunction,
    scalars::{call, list},
    types::BIGINT,
};

/// The names of the functions in this file. The simplest aggregates of lists, such as `list_sum`, are scalar functions.
pub const NAMES: &[&str] = &[
    "list_aggregate",
    "list_aggr",
    "array_aggregate",
    "array_aggr",
    "list_any_value",
    "list_approx_count_distinct",
    "list_entropy",
    "list_histogram",
    "list_kurtosis",
    "list_kurtosis_pop",
    "list_mad",
    "list_median",
    "list_mode",
    "list_sem",
    "list_skewness",
    "list_string_agg",
];

/// Binds a call of one of [`NAMES`].
pub fn bind(mut written: Call) -> Result<Value> {
    let name = match written.name.strip_prefix("list_") {
        Some(name) if !name.starts_with("aggr") => name.to_owned(),
        _ => {
            let name = written.constant_text(1, "aggregate")?.to_lowercase();
            written.args.remove(1);
            name
        }
    };
    let bind = find(&name).ok_or_else(|| invalid!("there is no aggregate `{name}`"))?;
    let (lists, item) =
        list::require_list(Call::new(&written.name, Vec::from_iter(written.args.first().cloned())), &[])?;
    if written.args[1..].iter().any(|arg| arg.as_constant().is_none()) {
        return Err(invalid!("the arguments of `{}` after the list must be constants", written.name));
    }
    let lists = &lists.args[0];
    // The aggregate is bound to a lambda's parameter, so each value that it asks for is a transformation of the list.
    written.args[0] = Closure::input(0, item.clone());
    let each = |value: Value| Closure::new(value, vec![item.clone(), BIGINT], vec![])?.transform(lists.clone());
    let compute = &mut |reduction| reduce(reduction, &each);
    let result = bind(Call::new(name, written.args), &mut Group { distinct: false, descending: false, compute })?;
    logic::case(vec![(lists.is_not_null(), result)], None)
}

/// Computes `reduction` over a list. `each` gives the list of some value for each item.
fn reduce(reduction: Reduction, each: &dyn Fn(Value) -> Result<Value>) -> Result<Value> {
    let items = |value, skip_nulls, distinct| {
        let items = if skip_nulls { list::without_nulls(each(value)?) } else { each(value) }?;
        if distinct { list::distinct(items) } else { Ok(items) }
    };
    match reduction {
        Reduction::Unordered { function, mut args, distinct, .. } => {
            match (AggFunction::of_udaf(&function), args.pop()) {
                (Some(metric), Some(value)) if args.is_empty() => list::aggregate(
                    Call::new(format!("list_{}", metric.name()), [items(value, false, distinct)?]),
                    metric.name(),
                ),
                _ => Err(invalid!("`{}` cannot aggregate a list; unnest the list instead", function.name())),
            }
        }
        Reduction::First { value, skip_nulls } => call("list_first", [items(value, skip_nulls, false)?]),
        Reduction::Last { value, skip_nulls } => call("list_last", [items(value, skip_nulls, false)?]),
        Reduction::List { value, distinct } => {
            let items = items(value, false, distinct)?;
            logic::case(vec![(call("array_length", [items.clone()])?, items)], None)
        }
        Reduction::Sorted { value, distinct } => call("list_sort", [items(value, true, distinct)?]),
        Reduction::OrderStatistic { value, place } => {
            let (ty, sorted) = (value.ty.clone(), call("list_sort", [items(value, true, false)?])?);
            list::choose(Call::new(format!("value_{place}"), [sorted]), ty, move |_, _, _, mut items| {
                items.nth(place.index(items.len() as i64)? as usize)
            })
        }
        Reduction::Mode { value } => most_frequent(each(value.clone())?, value.ty),
    }
}
