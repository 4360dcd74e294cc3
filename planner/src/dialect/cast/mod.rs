//! `CAST` and `TRY_CAST`.

mod number;
mod parse;
mod print;

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array},
    datatypes::DataType,
};

pub(super) use self::number::rescale;
pub(super) use self::parse::named_moment;
pub(crate) use self::print::print;
use super::{
    Call, Value,
    calendar::{DAY, day_of, day_start},
    functions::json,
    kernel::Operands,
    rows::map_rows,
    types::{BLOB, BOOLEAN, DATE, TEXT, TIME, digits, duckdb_type_name, is_moment, is_tuple},
    value::evaluate,
};
use crate::{Result, error::invalid};

impl Value {
    /// `CAST(self AS ty)`. A literal that is no such value is refused at once.
    pub fn cast(self, ty: &DataType) -> Result<Self> {
        let literal = self.is_text_literal();
        let cast = self.convert(ty, false)?;
        if literal && cast.as_constant().is_none() {
            evaluate(&cast.expr)?;
        }
        Ok(cast)
    }

    /// `TRY_CAST(self AS ty)`.
    pub fn try_cast(self, ty: &DataType) -> Result<Self> {
        self.convert(ty, true)
    }

    fn convert(self, ty: &DataType, lenient: bool) -> Result<Self> {
        if self.ty == *ty {
            return Ok(Self { adapts: false, is_json: false, ..self });
        }
        if !castable(&self.ty, ty) {
            return Err(invalid!("{} cannot be cast to {}", self.type_name(), duckdb_type_name(ty)));
        }
        if self.is_json {
            return json::scalar_text(self, ty)?.convert(ty, lenient);
        }
        // Key inference sees through DataFusion's own cast, which is right wherever no value can change.
        if self.ty.is_integer() && ty.is_integer() && always_fits(&self.ty, ty) {
            return Ok(Self::new(datafusion::logical_expr::cast(self.expr, ty.clone()), ty.clone()));
        }
        let name = format!("{}as_{}", if lenient { "try_" } else { "" }, duckdb_type_name(ty).to_lowercase());
        let (can_fail, to) = (!lenient && !always_fits(&self.ty, ty), ty.clone());
        Call::new(name, [self])
            .batches(ty.clone(), can_fail, move |operands| convert(&operands.arrays[0], &to, lenient))
    }
}

fn is_number(ty: &DataType) -> bool {
    matches!(ty, DataType::Boolean | DataType::Float32 | DataType::Float64) || digits(ty).is_some()
}

fn castable(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if from == to => true,
        (DataType::Null, _) | (_, &TEXT) => true,
        (&TEXT, _) => is_number(to) || to.is_temporal() || *to == BLOB,
        (DataType::Timestamp(..), &TIME) => true,
        (DataType::List(from), DataType::List(to)) => castable(from.data_type(), to.data_type()),
        (DataType::Struct(from), DataType::Struct(to)) => {
            let by_position = is_tuple(from);
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| {
                    (by_position || from.name().eq_ignore_ascii_case(to.name()))
                        && castable(from.data_type(), to.data_type())
                })
        }
        _ => is_number(from) && is_number(to) || is_moment(from) && is_moment(to),
    }
}

fn always_fits(from: &DataType, to: &DataType) -> bool {
    match (digits(from), digits(to)) {
        (Some(_), Some(_)) if to.is_integer() => super::coerce::wider(from, to).as_ref() == Some(to),
        (Some(from), Some(to)) => from.0 - from.1 + u8::from(to.1 < from.1) <= to.0 - to.1,
        _ if *from == TEXT => false,
        (Some(_), _) => true,
        _ => {
            from.is_null()
                || is_moment(from) && *to != TIME
                || matches!(*to, TEXT | BOOLEAN | DataType::Float64)
                || *from == BOOLEAN && to.is_integer()
        }
    }
}

/// Casts values between types that are [`castable`]. If `lenient`, one that does not convert becomes NULL.
pub(super) fn convert(array: &ArrayRef, to: &DataType, lenient: bool) -> datafusion::error::Result<ArrayRef> {
    let operands = Operands::single(array);
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array.clone()),
        (DataType::Null, _) => Ok(new_null_array(to, array.len())),
        (from, &TEXT) if from.is_integer() => Ok(arrow::compute::cast(array, to)?),
        (_, &TEXT) => map_rows(&operands, to, &|row| print(array, row.cell(0).1).map(Some)),
        (&TEXT, _) => parse::parse(array, to, lenient),
        (&DATE, _) => map_rows(&operands, to, &|row| Ok(Some(day_start(row.int(0))))),
        (DataType::Timestamp(..), &DATE) => map_rows(&operands, to, &|row| Ok(Some(day_of(row.int(0))))),
        (DataType::Timestamp(..), &TIME) => {
            let clocks = map_rows(&operands, to, &|row| Ok(row.moment(0).map(|moment| moment.rem_euclid(DAY))))?;
            refuse_losses(array, clocks, lenient)
        }
        (DataType::Timestamp(..), _) => map_rows(&operands, to, &|row| Ok(Some(row.int(0)))),
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(
                item.clone(),
                offsets,
                convert(&values, item.data_type(), lenient)?,
                nulls,
            )?))
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let columns = columns.map(|(column, field)| convert(column, field.data_type(), lenient));
            let columns = columns.collect::<Result<_, _>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), columns, array.nulls().cloned())?))
        }
        _ => refuse_losses(array, number::convert(array, to)?, lenient),
    }
}

/// Conversions give NULL for what they cannot convert. Unless `lenient`, this makes the first of those an error.
fn refuse_losses(from: &ArrayRef, to: ArrayRef, lenient: bool) -> datafusion::error::Result<ArrayRef> {
    if lenient || to.null_count() == from.null_count() {
        return Ok(to);
    }
    let row = (0..from.len()).find(|&row| from.is_valid(row) && to.is_null(row)).unwrap_or_default();
    let shown: String = print(from, row).unwrap_or_default().chars().take(80).collect();
    datafusion::common::exec_err!(
        "cannot cast '{}' to {}; use TRY_CAST to get NULL for such values",
        shown.escape_debug(),
        duckdb_type_name(to.data_type())
    )
}
