//! Functions of maps. Most take a map apart into a list of keys and a list of values, and use the functions of lists.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, StructArray, UInt32Array},
    compute::{concat, is_null, nullif, take},
    datatypes::{DataType, Field, Fields},
};
use datafusion::{common::exec_err, logical_expr::Operator};

use super::{Function, call as apply, list::require_list};
use crate::{
    Result,
    cast::coerce::unify,
    compare::{comparator, compare},
    kernel::{
        Call, Value,
        lists::{flattened, flattened_maps, lists_of, maps_of},
    },
    logic,
    types::{list_of, map_of, map_parts},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("map", |call| match call.args.len() {
        0 => from_lists(apply("list_value", [])?, apply("list_value", [])?),
        _ => call.exactly().and_then(|[keys, values]| from_lists(keys, values)),
    }),
    ("map_from_entries", from_entries),
    ("map_keys", |call| call.exactly::<1>().and_then(|_| part(&call, 0))),
    ("map_values", |call| call.exactly::<1>().and_then(|_| part(&call, 1))),
    ("map_entries", entries),
    ("map_extract_value", |call| apply("list_extract", [part(&call, 1)?, position(&call)?])),
    ("map_extract element_at", |call| {
        let found = logic::coalesce(vec![position(&call)?, Value::constant(0_i64)])?;
        apply("list_slice", [part(&call, 1)?, found.clone(), found])
    }),
    ("map_contains", |call| has(&call, 0)),
    ("map_contains_value", |call| has(&call, 1)),
    ("map_contains_entry", |call| {
        let [map, key, value] = call.exactly()?;
        let found = apply("map_extract_value", [map.clone(), key.clone()])?;
        let tests =
            vec![apply("map_contains", [map.clone(), key])?, compare(found, Operator::IsNotDistinctFrom, value)?];
        let is_there = logic::coalesce(vec![logic::connect(Operator::And, tests)?, Value::constant(false)])?;
        logic::case(vec![(map.is_not_null(), is_there)], None)
    }),
    ("map_concat", merged),
];

/// The types of the keys and the values of the call's first argument.
fn types_of(call: &Call) -> Result<[DataType; 2]> {
    let (key, value) = map_parts(call.ty(0)).ok_or_else(|| call.mismatch("a map"))?;
    Ok([key.clone(), value.clone()])
}

/// The keys (0) or the values (1) of the call's first argument, as a list.
pub(super) fn part(call: &Call, which: usize) -> Result<Value> {
    let ty = list_of(types_of(call)?[which].clone());
    Call::new(["map_keys", "map_values"][which], [call.args[0].clone()]).batches(ty, false, move |operands| {
        let (parts, lengths) = flattened_maps(&operands.arrays[0])?;
        lists_of(parts[which].clone(), &lengths)
    })
}

/// The position of the second argument among the keys of the first.
fn position(call: &Call) -> Result<Value> {
    let [_, key] = call.exactly()?;
    apply("list_position", [part(call, 0)?, key])
}

/// Whether the second argument is among the keys (0) or the values (1) of the first.
fn has(call: &Call, which: usize) -> Result<Value> {
    let [_, wanted] = call.exactly()?;
    logic::case(vec![(wanted.is_not_null(), apply("list_contains", [part(call, which)?, wanted])?)], None)
}

/// The map of a list of keys and an equally long list of values.
pub(crate) fn from_lists(keys: Value, values: Value) -> Result<Value> {
    let (keys, key) = require_list(Call::new("map", [keys]), &[])?;
    let (values, value) = require_list(Call::new("map", [values]), &[])?;
    let ty = map_of(key, value);
    Call::new("map", [keys.args, values.args].concat()).batches(ty.clone(), true, move |operands| {
        let (keys, values) = (operands.array(0)?, operands.array(1)?);
        let (keys, values) = (nullif(&keys, &is_null(&values)?)?, nullif(&values, &is_null(&keys)?)?);
        let ((keys, lengths), (values, value_lengths)) = (flattened(keys.as_list())?, flattened(values.as_list())?);
        if lengths != value_lengths {
            return exec_err!("`map` needs as many values as keys");
        }
        maps_of(&ty, [keys, values], lengths, false)
    })
}

/// `map_from_entries`: the map of a list of pairs.
fn from_entries(call: Call) -> Result<Value> {
    let (call, entry) = require_list(call, &[])?;
    let ty = match &entry {
        DataType::Struct(pair) if pair.len() == 2 => map_of(pair[0].data_type().clone(), pair[1].data_type().clone()),
        _ => return Err(call.mismatch("a list of pairs, such as [('a', 1)]")),
    };
    call.batches(ty.clone(), true, move |operands| {
        let (entries, lengths) = flattened(operands.arrays[0].as_list())?;
        if entries.null_count() > 0 {
            return exec_err!("an entry of a map cannot be NULL");
        }
        maps_of(&ty, [0, 1].map(|part| entries.as_struct().column(part).clone()), lengths, false)
    })
}

/// `map_entries`: a list of structs with a `key` and a `value`.
fn entries(call: Call) -> Result<Value> {
    call.exactly::<1>()?;
    let fields = ["key", "value"].into_iter().zip(types_of(&call)?);
    let fields: Fields = fields.map(|(name, ty)| Field::new(name, ty, true)).collect();
    call.batches(list_of(DataType::Struct(fields.clone())), false, move |operands| {
        let (parts, lengths) = flattened_maps(&operands.arrays[0])?;
        lists_of(Arc::new(StructArray::try_new(fields.clone(), parts.into(), None)?), &lengths)
    })
}

/// `map_concat`. A key keeps its first place, and takes its last value. NULL maps are skipped.
fn merged(call: Call) -> Result<Value> {
    let call = Call::new("map_concat", unify(call.args, "map_concat")?);
    types_of(&call)?;
    let ty = call.ty(0).clone();
    call.batches(ty.clone(), false, move |operands| {
        let maps = operands.expanded()?.iter().map(|maps| flattened_maps(maps)).collect::<Result<Vec<_>, _>>()?;
        let all = |part: usize| concat(&maps.iter().map(|(parts, _)| parts[part].as_ref()).collect::<Vec<_>>());
        let (keys, values): (ArrayRef, ArrayRef) = (all(0)?, all(1)?);
        let compare = comparator(&keys, &keys)?;
        let mut rows: Vec<Option<Vec<u32>>> = vec![None; operands.rows];
        let mut entries = 0_u32..;
        for (row, length) in maps.iter().flat_map(|(_, lengths)| lengths.iter().enumerate()) {
            let Some(length) = length else { continue };
            let merged = rows[row].get_or_insert_default();
            for entry in entries.by_ref().take(*length) {
                match merged.iter_mut().find(|old| compare(**old as usize, entry as usize).is_eq()) {
                    Some(old) => *old = entry,
                    None => merged.push(entry),
                }
            }
        }
        let kept = UInt32Array::from_iter_values(rows.iter().flatten().flatten().copied());
        let lengths = rows.iter().map(|row| Some(row.as_ref()?.len())).collect();
        maps_of(&ty, [take(&keys, &kept, None)?, take(&values, &kept, None)?], lengths, true)
    })
}
