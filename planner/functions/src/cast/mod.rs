//! `CAST` and `TRY_CAST`.

pub mod coerce;
pub(crate) mod enums;
pub(crate) mod from_json;
mod json;
mod moment;
mod nested;
mod number;
mod parse;
mod print;
mod split;
pub(crate) mod to_json;

use arrow::{
    array::{Array, ArrayRef, new_null_array},
    datatypes::DataType,
    error::ArrowError,
};
use datafusion::logical_expr::Expr;

use self::from_json::Misfit;
pub(crate) use self::number::rescale;
pub(crate) use self::parse::named_moment;
pub use self::print::print;
use crate::{
    Error, Result,
    error::invalid,
    kernel::{BuiltInData, Call, CastKind, Operands, Role, Value, evaluate, rows::map_rows},
    types::{
        BLOB, BOOLEAN, HUGEINT, INTERVAL, JSON, TEXT, TIME, UUID, WIDEST_DECIMAL, digits, duckdb_type_name, has_nanos,
        holds, is_enum, is_moment, map_leaf_types, name_in_plan, wider,
    },
};

/// The end of the message for a value that does not convert.
const TRY_CAST_ADVICE: &str = "; use TRY_CAST to get NULL for such values";

impl Value {
    /// `CAST(self AS ty)`. A string literal that does not convert is an error now, and not only when the query runs.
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

    /// This value in a type that results and tables can hold: each HUGEINT in it becomes DECIMAL(38,0), and JSON and
    /// enums become text.
    pub fn into_storable(self) -> Result<Self> {
        // If the value was cast from a decimal, as a metric's result is, remove that cast. The result can then be a
        // plain column.
        if let Expr::ScalarFunction(call) = &self.expr
            && Role::of(&self.expr) == Role::Cast(CastKind::DecimalToHugeint)
        {
            return Ok(Self::new(call.args[0].clone(), WIDEST_DECIMAL));
        }
        let ty = storable_type(&self.ty);
        if ty == self.ty { Ok(self) } else { self.cast(&ty) }
    }

    /// Binds `TRY_CAST` if `lenient`, and `CAST` if not.
    fn convert(self, ty: &DataType, lenient: bool) -> Result<Self> {
        if self.ty == *ty {
            return Ok(Self { adapts: false, ..self });
        }
        if !castable(&self.ty, ty) {
            return Err(invalid!("{} cannot be cast to {}", self.type_name(), name_in_plan(ty)));
        }
        // Widening an integer changes no value, so DataFusion's own cast is correct here, and key inference understands
        // it.
        if self.ty.is_integer() && ty.is_integer() && always_fits(&self.ty, ty) {
            return Ok(Self::new(datafusion::logical_expr::cast(self.expr, ty.clone()), ty.clone()));
        }
        let kind = match (&self.ty, ty) {
            (&WIDEST_DECIMAL, &HUGEINT) => CastKind::DecimalToHugeint,
            _ if lenient => CastKind::Try,
            _ => CastKind::Strict,
        };
        let prefix = if kind == CastKind::Try { "try_" } else { "" };
        let name = format!("{prefix}as_{}", name_in_plan(ty).to_lowercase());
        // Even `TRY_CAST` fails for the JSON that we cannot read, such as a document that holds NaN.
        let can_fail = (!lenient || holds_json(&self.ty)) && !always_fits(&self.ty, ty);
        // Text such as '2026-01-01 12:00 Europe/Zurich' names a time zone.
        let may_name_zone = holds(&self.ty, DataType::is_string) && holds(ty, DataType::is_temporal);
        let call = Call::new(name, [self]).with_role(Role::Cast(kind));
        let call = if may_name_zone { call.reading(BuiltInData::ZoneRules) } else { call };
        let to = ty.clone();
        call.batches(ty.clone(), can_fail, move |operands| convert(&operands.arrays[0], &to, lenient))
    }
}

/// Casts an array as SQL's `CAST` does. A column of only NULLs can be cast to any type. The error is a clause that the
/// caller can put into its own message.
pub fn cast_as_sql(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    let from = array.data_type();
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    // A write does not guess the parts of a list or struct from text.
    if !castable(from, to) || from.is_string() && to.is_nested() {
        return Err(format!("{} cannot be cast to {}", duckdb_type_name(from), duckdb_type_name(to)));
    }
    convert(array, to, false).map_err(|error| Error::from(error).to_string().replace(TRY_CAST_ADVICE, ""))
}

/// `array` with its UUIDs and intervals, at any depth, cast to text as SQL does. Arrow would format both differently.
pub fn spell_out(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let to = map_leaf_types(array.data_type(), &|ty| if matches!(*ty, UUID | INTERVAL) { TEXT } else { ty.clone() });
    Ok(convert(array, &to, false)?)
}

/// `ty` with DECIMAL(38,0) in place of each HUGEINT, and text in place of JSON and enums.
fn storable_type(ty: &DataType) -> DataType {
    map_leaf_types(ty, &|leaf| match *leaf {
        HUGEINT => WIDEST_DECIMAL,
        JSON => TEXT,
        _ if is_enum(leaf) => TEXT,
        _ => leaf.clone(),
    })
}

/// Whether `ty` is JSON, or has JSON inside its lists and structs.
fn holds_json(ty: &DataType) -> bool {
    holds(ty, |leaf| *leaf == JSON)
}

/// Whether `ty` is cast as a number is. That includes BOOLEAN.
fn is_number(ty: &DataType) -> bool {
    matches!(ty, DataType::Boolean | DataType::Float32 | DataType::Float64) || digits(ty).is_some()
}

/// Whether SQL has a cast between these types. Single values may still fail to convert.
fn castable(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if from == to => true,
        (DataType::Null, _) | (_, &TEXT) => true,
        (_, &JSON) => true,
        _ if is_enum(from) => castable(&TEXT, to),
        _ if is_enum(to) => *from == TEXT,
        (&TEXT | &JSON, DataType::List(item) | DataType::Map(item, _)) => castable(from, item.data_type()),
        (&TEXT | &JSON, DataType::Struct(fields)) => fields.iter().all(|field| castable(from, field.data_type())),
        (&TEXT | &JSON, _) => is_number(to) || to.is_temporal() || matches!(*to, BLOB | UUID),
        (DataType::Timestamp(..), &TIME) | (&UUID, &BLOB) | (&BLOB, &UUID) => true,
        _ if from.is_nested() => nested::castable(from, to),
        _ => is_number(from) && is_number(to) || is_moment(from) && is_moment(to),
    }
}

/// Whether the cast between two [`castable`] types succeeds for every value.
fn always_fits(from: &DataType, to: &DataType) -> bool {
    match (digits(from), digits(to)) {
        _ if storable_type(from) == *to => true,
        _ if holds_json(from) || is_enum(from) => *to == TEXT,
        (Some(_), Some(_)) if to.is_integer() => wider(from, to).as_ref() == Some(to),
        (Some(from), Some(to)) => from.0 - from.1 + u8::from(to.1 < from.1) <= to.0 - to.1,
        _ if *from == TEXT => false,
        (Some(_), _) => true,
        _ => {
            from.is_null()
                || is_moment(from) && *to != TIME && (has_nanos(from) || !has_nanos(to))
                || matches!(*to, TEXT | BOOLEAN | DataType::Float64)
                || *from == BOOLEAN && to.is_integer()
        }
    }
}

/// Casts values between types that are [`castable`]. If `lenient`, one that does not convert becomes NULL.
pub(crate) fn convert(array: &ArrayRef, to: &DataType, lenient: bool) -> datafusion::error::Result<ArrayRef> {
    let operands = Operands::single(array);
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array.clone()),
        (DataType::Null, _) => Ok(new_null_array(to, array.len())),
        (&TEXT, &JSON) => json::from_text(array, lenient),
        (_, &JSON) => to_json::to_json(array),
        (from, _) if is_enum(from) => convert(&enums::to_text(array), to, lenient),
        (&TEXT, _) if is_enum(to) => fail_on_new_nulls(array, enums::from_text(array, to)?, lenient),
        (&TEXT, _) if to.is_nested() => fail_on_new_nulls(array, split::from_text(array, to, lenient)?, lenient),
        (&JSON, _) if to.is_nested() => {
            from_json::from_json(array, to, if lenient { Misfit::Null } else { Misfit::Error })
        }
        (&JSON, _) if *to != TEXT => convert(&json::scalar_text(array, to)?, to, lenient),
        (from, &TEXT) if from.is_integer() || *from == JSON => Ok(arrow::compute::cast(array, to)?),
        (_, &TEXT) => map_rows(&operands, to, &|row| print(array, row.cell(0).1).map(Some)),
        (&TEXT, _) => parse::parse(array, to, lenient),
        (&UUID, _) => Ok(arrow::compute::cast(array, to)?),
        (&BLOB, _) => {
            let uuids = map_rows(&operands, to, &|row| Ok(uuid::Uuid::from_slice(row.blob(0)).ok()))?;
            fail_on_new_nulls(array, uuids, lenient)
        }
        (from, _) if is_moment(from) => fail_on_new_nulls(array, moment::convert(array, to)?, lenient),
        (from, _) if from.is_nested() => nested::convert(array, to, lenient),
        _ => fail_on_new_nulls(array, number::convert(array, to)?, lenient),
    }
}

/// Checks the result `to` of a conversion, which has NULL for each value of `from` that did not convert. Unless
/// `lenient`, the first such value is an error.
fn fail_on_new_nulls(from: &ArrayRef, to: ArrayRef, lenient: bool) -> datafusion::error::Result<ArrayRef> {
    if lenient || to.null_count() == from.null_count() {
        return Ok(to);
    }
    let row = (0..from.len()).find(|&row| from.is_valid(row) && to.is_null(row)).unwrap_or_default();
    let shown: String = print(from, row).unwrap_or_default().chars().take(80).collect();
    datafusion::common::exec_err!(
        "cannot cast '{}' to {}{TRY_CAST_ADVICE}",
        shown.escape_debug(),
        duckdb_type_name(to.data_type())
    )
}
