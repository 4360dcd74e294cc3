//! Functions of structs.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, StructArray, make_array},
    buffer::NullBuffer,
    datatypes::{DataType, Field, Fields},
};

use super::Function;
use crate::{
    Result,
    error::{did_you_mean, invalid},
    kernel::{Call, Value},
    logic, scalars,
    types::{JSON, is_enum, is_tuple, tuple_field},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("row", |call| {
        let fields =
            call.args.into_iter().enumerate().flat_map(|(at, value)| [Value::constant(&*tuple_field(at)), value]);
        pack(Call::new("struct_pack", fields.collect::<Vec<_>>()))
    }),
    ("struct_pack", pack),
    ("struct_extract", extract),
    ("struct_insert", |call| with_fields(call, false)),
    ("struct_update", |call| with_fields(call, true)),
    ("struct_concat", |call| {
        let fields = (0..call.args.len()).map(|at| fields_of(&call, at)).collect::<Result<Vec<_>>>()?.concat();
        match call.args.iter().all(|arg| matches!(&arg.ty, DataType::Struct(fields) if is_tuple(fields))) {
            true => scalars::call("row", fields.into_iter().map(|(_, value)| value).collect::<Vec<_>>()),
            false => from_fields(&call.name, fields),
        }
    }),
    ("struct_keys", |call| {
        let [whole] = call.exactly()?;
        let names: Vec<_> = fields_of(&call, 0)?.iter().map(|(name, _)| Value::constant(name.as_str())).collect();
        logic::case(vec![(whole.is_not_null(), scalars::call("list_value", names)?)], None)
    }),
    ("struct_values", |call| {
        let [whole] = call.exactly()?;
        let values: Vec<_> = fields_of(&call, 0)?.into_iter().map(|(_, value)| value).collect();
        logic::case(vec![(whole.is_not_null(), scalars::call("row", values)?)], None)
    }),
];

/// The name and the value of each field of the argument at `index`, which must be a struct.
fn fields_of(call: &Call, index: usize) -> Result<Vec<(String, Value)>> {
    let DataType::Struct(fields) = call.ty(index) else { return Err(call.mismatch("a struct")) };
    let field = |name: &String| {
        Ok((
            name.clone(),
            extract(Call::new("struct_extract", [call.args[index].clone(), Value::constant(name.as_str())]))?,
        ))
    };
    fields.iter().map(|own| field(own.name())).collect()
}

/// The struct of these fields, whose names must differ.
fn from_fields(function: &str, fields: Vec<(String, Value)>) -> Result<Value> {
    let mut args = Vec::new();
    for (at, (name, value)) in fields.iter().enumerate() {
        if fields[..at].iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
            return Err(invalid!(
                "`{function}` would give two fields named `{name}`; to replace one, use `struct_update`"
            ));
        }
        args.extend([Value::constant(name.as_str()), value.clone()]);
    }
    pack(Call::new("struct_pack", args))
}

/// `struct_insert` or, if it may `replace` fields, `struct_update`. After the struct, names and values alternate.
fn with_fields(call: Call, replace: bool) -> Result<Value> {
    let mut fields = fields_of(&call, 0)?;
    for pair in call.args[1..].chunks(2) {
        let (Some(name), Some(value)) = (pair[0].as_text(), pair.get(1)) else {
            return Err(call.mismatch("a struct, and named arguments such as `a := 1`"));
        };
        let field = (name.to_owned(), value.clone());
        match fields.iter_mut().find(|(old, _)| replace && old.eq_ignore_ascii_case(name)) {
            Some(old) => *old = field,
            None => fields.push(field),
        }
    }
    from_fields(&call.name, fields)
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

/// `struct_extract`: a struct's field by name, a tuple's field by position, a map's value, or a member of a JSON object.
fn extract(call: Call) -> Result<Value> {
    if *call.ty(0) == JSON {
        return scalars::call("json_extract", call.args);
    }
    if matches!(call.ty(0), DataType::Map(..)) {
        return scalars::call("map_extract_value", call.args);
    }
    let fields = match call.ty(0) {
        DataType::Struct(fields) if !is_enum(call.ty(0)) => fields.clone(),
        _ => return Err(call.mismatch("a struct and the name of one of its fields")),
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
