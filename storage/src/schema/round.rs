//! Rounding the numbers of a column that becomes one of integers. Arrow's cast would cut them short, where SQL's rounds.

use arrow::{
    array::{ArrayData, Decimal128Array, Float32Array, Float64Array, RecordBatch, make_array},
    datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Schema},
    error::ArrowError,
};

use super::position;
use crate::Result;

/// Stored `rows`, in their own types, with whole numbers wherever `schema` has integers.
pub fn round_for(rows: &RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    for field in schema.fields() {
        if let Some(at) = position(rows.schema_ref(), field.name()) {
            columns[at] = make_array(round(columns[at].to_data(), field.data_type())?);
        }
    }
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

/// As in DuckDB, a float halfway between two integers goes to the even one, and a decimal away from zero.
fn round(data: ArrayData, wanted: &DataType) -> Result<ArrayData, ArrowError> {
    use DataType as T;
    let inner: Vec<&DataType> = match (data.data_type(), wanted) {
        (T::Float32, _) if wanted.is_integer() => {
            return Ok(Float32Array::from(data).unary::<_, Float32Type>(f32::round_ties_even).into());
        }
        (T::Float64, _) if wanted.is_integer() => {
            return Ok(Float64Array::from(data).unary::<_, Float64Type>(f64::round_ties_even).into());
        }
        (&T::Decimal128(_, scale), _) if wanted.is_integer() => {
            let (one, own_type) = (10i128.pow(scale.unsigned_abs().into()), data.data_type().clone());
            let whole = |value: i128| value.saturating_add(value.signum() * (one / 2)) / one * one;
            return Ok(Decimal128Array::from(data).unary::<_, Decimal128Type>(whole).with_data_type(own_type).into());
        }
        (T::List(_), T::List(item)) | (T::Map(..), T::Map(item, _)) => vec![item.data_type()],
        (T::Struct(own), T::Struct(fields)) if own.len() == fields.len() => {
            // The cast pairs fields by name if it can pair them all so, and else by position.
            let named = own.iter().map(|field| Some(fields.find(field.name())?.1.data_type()));
            named.collect::<Option<_>>().unwrap_or_else(|| fields.iter().map(|field| field.data_type()).collect())
        }
        _ => return Ok(data),
    };
    let children = data.child_data().iter().zip(inner).map(|(child, wanted)| round(child.clone(), wanted));
    let children = children.collect::<Result<_, _>>()?;
    data.into_builder().child_data(children).build()
}
