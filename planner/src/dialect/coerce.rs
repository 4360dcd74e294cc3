//! The casts that happen without being asked for.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::{
    Value,
    types::{
        self, DOUBLE, HUGEINT, TEXT, WIDEST_DECIMAL, decimal, digits, duckdb_type_name, has_nanos, is_moment, is_whole,
        is_zoned, timestamp,
    },
};
use crate::{Result, error::invalid};

impl Value {
    /// Whether it may be passed where `ty` is expected.
    pub fn converts_to(&self, ty: &DataType) -> bool {
        // Counts and positions are BIGINT here, and a value that does not fit fails when it is cast.
        self.is_untyped()
            || self.fits(ty)
            || is_whole(&self.ty) && *ty == types::BIGINT
            || has_nanos(&self.ty) && *ty == timestamp(false, is_zoned(&self.ty) || is_zoned(ty))
            || wider(&self.ty, ty).as_ref() == Some(ty)
    }

    /// Whether it is an integer literal that an integer type holds.
    fn fits(&self, ty: &DataType) -> bool {
        self.adapts && ty.is_integer() && self.as_constant().is_some_and(|value| value.cast_to(ty).is_ok())
    }
}

/// The result of a metric over `args`. A total of integers is computed as a decimal, but is a HUGEINT.
pub(crate) fn metric_result<'a>(result: Value, args: impl IntoIterator<Item = &'a DataType>) -> Result<Value> {
    let is_of_integers =
        result.ty == WIDEST_DECIMAL && !args.into_iter().any(|ty| matches!(ty, DataType::Decimal128(..)));
    if is_of_integers { result.cast(&HUGEINT) } else { Ok(result) }
}

/// The type that holds values of both types, if they mix.
pub(crate) fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Boolean, Float64, List, Null, Struct};
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Boolean, other) | (other, Boolean) if is_whole(other) => other.clone(),
        _ if a.is_integer() && b.is_integer() => wider_integer(a, b),
        _ if is_whole(a) && is_whole(b) => HUGEINT,
        (Float64, other) | (other, Float64) if other.is_numeric() => DOUBLE,
        (DataType::Float32, other) | (other, DataType::Float32) if other.is_numeric() => DataType::Float32,
        _ if is_moment(a) && is_moment(b) => timestamp(has_nanos(a) || has_nanos(b), is_zoned(a) || is_zoned(b)),
        (List(a), List(b)) => types::list_of(wider(a.data_type(), b.data_type())?),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let fields = a.iter().zip(b).map(|(a, b)| {
                let ty = wider(a.data_type(), b.data_type()).filter(|_| a.name().eq_ignore_ascii_case(b.name()))?;
                Some(Arc::new(Field::new(a.name(), ty, true)))
            });
            Struct(fields.collect::<Option<_>>()?)
        }
        _ => {
            let ((a_digits, a_scale), (b_digits, b_scale)) = (digits(a)?, digits(b)?);
            let scale = a_scale.max(b_scale);
            decimal((a_digits - a_scale).max(b_digits - b_scale) + scale, scale)
        }
    })
}

fn wider_integer(a: &DataType, b: &DataType) -> DataType {
    let bytes = |ty: &DataType| ty.primitive_width().unwrap_or_default();
    if a.is_signed_integer() == b.is_signed_integer() {
        return if bytes(a) >= bytes(b) { a.clone() } else { b.clone() };
    }
    let signed_bytes = |ty: &DataType| if ty.is_signed_integer() { bytes(ty) } else { 2 * bytes(ty) };
    match signed_bytes(a).max(signed_bytes(b)) {
        2 => DataType::Int16,
        4 => DataType::Int32,
        8 => DataType::Int64,
        _ => HUGEINT,
    }
}

/// The type that all of `values` take when they meet, as the branches of a `CASE` do. `place` names where.
pub(crate) fn common_type<'a>(values: impl IntoIterator<Item = &'a Value>, place: &str) -> Result<DataType> {
    let (literals, typed): (Vec<_>, Vec<_>) = values.into_iter().partition(|value| value.adapts);
    let mut common = DataType::Null;
    for value in typed.into_iter().chain(literals.iter().copied().filter(|value| !value.is_text_literal())) {
        if !value.fits(&common) {
            common = wider(&common, &value.ty).ok_or_else(|| {
                invalid!("{place} cannot mix {} and {}; cast one of them", duckdb_type_name(&common), value.type_name())
            })?;
        }
    }
    Ok(if common.is_null() && !literals.is_empty() { TEXT } else { common })
}

/// Casts `values` to their common type.
pub(crate) fn unify(values: Vec<Value>, place: &str) -> Result<Vec<Value>> {
    let ty = common_type(&values, place)?;
    values.into_iter().map(|value| value.cast(&ty)).collect()
}
