//! Functions of values of any type.

use std::{cmp::Ordering, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, StructArray, make_array, make_comparator},
    buffer::NullBuffer,
    compute::{is_null, kernels::zip::zip},
    datatypes::{DataType, Field, Fields},
};
use datafusion::logical_expr::Operator;

use super::Function;
use crate::{
    Result,
    cast::coerce::unify,
    compare::{comparator, compare},
    error::{did_you_mean, invalid},
    kernel::{Call, Value},
    logic, scalars,
    types::{INTERVAL, JSON, is_tuple, name_in_plan, quoted, tuple_field},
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
    ("row", |call| {
        let fields =
            call.args.into_iter().enumerate().flat_map(|(at, value)| [Value::constant(&*tuple_field(at)), value]);
        pack(Call::new("struct_pack", fields.collect::<Vec<_>>()))
    }),
    ("struct_pack", pack),
    ("struct_extract", extract),
];

/// The result of `typeof`. Unlike [`name_in_plan`], it shows a tuple as TUPLE and not as a struct.
fn type_of(ty: &DataType) -> String {
    let list = |fields: &Fields, name: fn(&Field) -> String| {
        fields.iter().map(|field| name(field)).collect::<Vec<_>>().join(", ")
    };
    match ty {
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

/// `struct_pack`. Its arguments alternate between a field's name and its value.
fn pack(call: Call) -> Result<Value> {
    let field = |pair: &[Value]| Some(Field::new(pair[0].as_text()?, pair.get(1)?.ty.clone(), true));
    let fields = call.args.chunks(2).map(field).collect::<Option<Fields>>().filter(|fields| !fields.is_empty());
    let fields = fields.ok_or_else(|| call.mismatch("named arguments, such as `a := 1`"))?;
    call.batches(DataType::Struct(fields.clone()), false, move |operands| {
        let columns = (0..fields.len()).map(|field| operands.array(2 * field + 1)).collect::<Result<_, _>>()?;
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, None)?) as ArrayRef)
    })
}

/// `struct_extract`: a struct's field by name, a tuple's field by position, or a member of a JSON object.
fn extract(call: Call) -> Result<Value> {
    if *call.ty(0) == JSON {
        return scalars::call("json_extract", call.args);
    }
    let DataType::Struct(fields) = call.ty(0).clone() else {
        return Err(call.mismatch("a struct and the name of one of its fields"));
    };
    let position = call.args.get(1).and_then(Value::as_integer).and_then(|at| usize::try_from(at).ok()?.checked_sub(1));
    let name = position.map_or_else(|| call.constant_text(1, "field name"), |at| Ok(tuple_field(at)))?;
    let Some(index) = fields.iter().position(|field| field.name().eq_ignore_ascii_case(&name)) else {
        let hint = did_you_mean(&name, fields.iter().map(|field| field.name().as_str()));
        return Err(invalid!("{} has no field `{name}`{hint}", call.args[0].type_name()));
    };
    call.batches(fields[index].data_type().clone(), false, move |operands| {
        let parent = &operands.arrays[0];
        let field = operands.arrays[0].as_struct().column(index);
        if field.data_type().is_null() {
            return Ok(field.clone());
        }
        let nulls = NullBuffer::union(parent.nulls(), field.nulls());
        Ok(make_array(field.to_data().into_builder().nulls(nulls).build()?))
    })
}
