//! Functions of values of any type.

use std::cmp::Ordering;

use arrow::{
    array::{Array, BooleanArray, make_comparator},
    compute::{is_null, kernels::zip::zip},
    datatypes::{DataType, Field, Fields},
};
use datafusion::logical_expr::Operator;

use super::Function;
use crate::{
    Result,
    cast::coerce::unify,
    compare::{comparator, compare},
    error::invalid,
    kernel::{Call, Value},
    logic,
    types::{INTERVAL, is_enum, is_tuple, name_in_plan, quoted},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("coalesce", |call| logic::coalesce(call.args)),
    ("ifnull", |call| logic::coalesce(call.exactly::<2>()?.into())),
    ("if", |call| call.exactly().and_then(|[when, then, otherwise]| logic::case(vec![(when, then)], Some(otherwise)))),
    ("nullif", |call| {
        let [value, unwanted] = call.exactly()?;
        let equal = compare(value.clone(), Operator::Eq, unwanted)?;
        logic::case(vec![(equal, Value::null(&value.ty)?)], Some(value))
    }),
    ("greatest", |call| extreme(call, Ordering::Greater)),
    ("least", |call| extreme(call, Ordering::Less)),
    ("typeof", |call| call.exactly().map(|[value]| Value::constant(type_of(&value.ty).as_str()))),
    ("error", logic::error),
    ("cast_to_type", |call| call.exactly().and_then(|[value, like]| value.cast(&like.ty))),
];

/// The result of `typeof`. Unlike [`name_in_plan`], it shows a tuple as TUPLE and not as a struct.
fn type_of(ty: &DataType) -> String {
    let list = |fields: &Fields, name: fn(&Field) -> String| {
        fields.iter().map(|field| name(field)).collect::<Vec<_>>().join(", ")
    };
    match ty {
        _ if is_enum(ty) => name_in_plan(ty),
        DataType::List(item) => format!("{}[]", type_of(item.data_type())),
        DataType::Struct(fields) if is_tuple(fields) => {
            format!("TUPLE({})", list(fields, |field| type_of(field.data_type())))
        }
        DataType::Struct(fields) => {
            format!(
                "STRUCT({})",
                list(fields, |field| format!("{} {}", quoted(field.name()), type_of(field.data_type())))
            )
        }
        _ => name_in_plan(ty),
    }
}

/// `greatest` or `least`: the argument that compares as `wanted` with all the others. NULLs are skipped.
fn extreme(call: Call, wanted: Ordering) -> Result<Value> {
    let args = unify(call.args, &call.name)?;
    let ty = args.first().ok_or_else(|| invalid!("`{}` takes at least one argument", call.name))?.ty.clone();
    Call::new(call.name, args).batches(ty, false, move |operands| {
        let mut best = operands.array(0)?;
        for index in 1..operands.arrays.len() {
            let next = operands.array(index)?;
            // In these two functions only, DuckDB compares intervals field by field, so a month is more than any number
            // of days.
            let compare = match *next.data_type() {
                INTERVAL => make_comparator(&next, &best, Default::default())?,
                _ => comparator(&next, &best)?,
            };
            let absent = (is_null(&next)?, is_null(&best)?);
            let wins = |row| !absent.0.value(row) && (absent.1.value(row) || compare(row, row) == wanted);
            let wins: BooleanArray = (0..operands.rows).map(wins).collect();
            best = zip(&wins, &next, &best)?;
        }
        Ok(best)
    })
}
