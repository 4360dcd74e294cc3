//! Implicit casts: those of a function's arguments, and of values that must have one type.

use arrow::datatypes::DataType;

use crate::{
    Result,
    error::invalid,
    kernel::{Call, Value},
    types::{
        self, HUGEINT, JSON, TEXT, WIDEST_DECIMAL, duckdb_type_name, has_nanos, is_whole, is_zoned, timestamp, wider,
    },
};

impl Value {
    /// Whether it can be passed where `ty` is expected, without an explicit cast.
    pub fn converts_to(&self, ty: &DataType) -> bool {
        // Every whole number is accepted for a BIGINT, the type of counts and positions. One that is too large fails in
        // the cast.
        self.is_untyped()
            || self.fits(ty)
            || self.ty == JSON && *ty == TEXT
            || is_whole(&self.ty) && *ty == types::BIGINT
            || has_nanos(&self.ty) && *ty == timestamp(false, is_zoned(&self.ty) || is_zoned(ty))
            || wider(&self.ty, ty).as_ref() == Some(ty)
    }

    /// Whether it is an integer literal, and `ty` is an integer type that can hold it.
    fn fits(&self, ty: &DataType) -> bool {
        self.adapts && ty.is_integer() && self.as_constant().is_some_and(|value| value.cast_to(ty).is_ok())
    }
}

impl Call {
    /// Checks that the call has one argument for each of `types`, and casts each to its type implicitly.
    pub fn of(self, types: &[DataType]) -> Result<Self> {
        if self.args.len() != types.len() || self.args.iter().zip(types).any(|(arg, ty)| !arg.converts_to(ty)) {
            let names: Vec<_> = types.iter().map(duckdb_type_name).collect();
            return Err(self.mismatch(&format!("({})", names.join(", "))));
        }
        let args = self.args.into_iter().zip(types).map(|(arg, ty)| arg.cast(ty));
        Ok(Self { args: args.collect::<Result<_>>()?, ..self })
    }
}

/// Gives the result of a metric its SQL type. A sum is computed as a decimal, but it is a HUGEINT if none of its `args`
/// is a decimal.
pub(crate) fn metric_result<'a>(result: Value, args: impl IntoIterator<Item = &'a DataType>) -> Result<Value> {
    let is_of_integers =
        result.ty == WIDEST_DECIMAL && !args.into_iter().any(|ty| matches!(ty, DataType::Decimal128(..)));
    if is_of_integers { result.cast(&HUGEINT) } else { Ok(result) }
}

/// The one type to which all of `values` are cast, as for the branches of a `CASE`. `place` names the construct in
/// errors.
pub fn common_type<'a>(values: impl IntoIterator<Item = &'a Value>, place: &str) -> Result<DataType> {
    let (literals, typed): (Vec<_>, Vec<_>) = values.into_iter().partition(|value| value.adapts);
    let mut common = DataType::Null;
    for value in typed.into_iter().chain(literals.iter().copied().filter(|value| !value.is_text_literal())) {
        if !value.fits(&common) {
            common = wider(&common, &value.ty).ok_or_else(|| {
                invalid!(
                    "{place} cannot mix {} and {}; cast one of them",
                    types::name_in_plan(&common),
                    value.type_name()
                )
            })?;
        }
    }
    Ok(if (common.is_null() || types::is_enum(&common)) && !literals.is_empty() { TEXT } else { common })
}

/// Casts `values` to their common type.
pub fn unify(values: Vec<Value>, place: &str) -> Result<Vec<Value>> {
    let ty = common_type(&values, place)?;
    values.into_iter().map(|value| value.cast(&ty)).collect()
}
