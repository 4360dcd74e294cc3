//! Writes a value of any type as JSON.

use arrow::{
    array::{Array, ArrayRef, AsArray},
    datatypes::{DataType, Float32Type, Float64Type},
};
use datafusion::error::Result;

use super::{convert, print};
use crate::{
    error::RowResult,
    kernel::{Operands, rows::map_rows},
    types::{
        BOOLEAN, JSON, TEXT, is_enum, is_tuple, is_whole,
        json::{minify, number, string},
        map_leaf_types,
    },
};

/// The widest decimal that a DOUBLE holds exactly. DuckDB writes such a decimal as a DOUBLE, so 1.50 gives `1.5`.
const MAX_FLOAT_DIGITS: u8 = 15;

/// `to_json`. Text becomes a JSON string, and NULL stays NULL.
pub(crate) fn to_json(values: &ArrayRef) -> Result<ArrayRef> {
    let plain = map_leaf_types(values.data_type(), &|ty| if is_enum(ty) { TEXT } else { ty.clone() });
    let values = convert(values, &plain, false)?;
    map_rows(&Operands::single(&values), &JSON, &|row| write(&values, row.cell(0).1).map(Some))
}

/// The value at `row` as JSON, in which NULL is `null`.
fn write(array: &dyn Array, row: usize) -> RowResult<String> {
    if array.data_type().is_null() || array.is_null(row) {
        return Ok("null".to_owned());
    }
    let joined = |parts: &mut dyn Iterator<Item = RowResult<String>>| {
        Ok::<_, String>(parts.collect::<RowResult<Vec<_>>>()?.join(","))
    };
    let member = |key: &str, values: &dyn Array, row| Ok(format!("{}:{}", string(key), write(values, row)?));
    Ok(match array.data_type() {
        &JSON => minify(array.as_string::<i64>().value(row)),
        DataType::Float32 => number(array.as_primitive::<Float32Type>().value(row).into()),
        DataType::Float64 => number(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(..=MAX_FLOAT_DIGITS, _) => number(print(array, row)?.parse().unwrap_or(f64::NAN)),
        DataType::Decimal128(..) => array.as_primitive::<arrow::datatypes::Decimal128Type>().value_as_string(row),
        ty if is_whole(ty) || *ty == BOOLEAN => print(array, row)?,
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            format!("[{}]", joined(&mut (0..items.len()).map(|item| write(&items, item)))?)
        }
        DataType::Struct(fields) if is_tuple(fields) => {
            format!("[{}]", joined(&mut array.as_struct().columns().iter().map(|column| write(column, row)))?)
        }
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            format!("{{{}}}", joined(&mut columns.map(|(field, column)| member(field.name(), column, row)))?)
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |at| member(&print(entries.column(0), at)?, entries.column(1), at);
            format!("{{{}}}", joined(&mut (0..entries.len()).map(entry))?)
        }
        _ => string(&print(array, row)?),
    })
}
