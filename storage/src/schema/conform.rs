//! Converts rows of any Arrow types to the types that a table stores, without changing a value.

use arrow::{
    array::{
        Array, ArrayData, ArrayRef, ArrowPrimitiveType, Decimal128Array, PrimitiveArray, RecordBatch, make_array,
        new_null_array,
    },
    datatypes::{DataType, Field, Float32Type, Float64Type, SchemaRef},
    error::ArrowError,
};

use super::{cast_exactly, position};
use crate::{Error, Result, ZBatch};

/// A function that converts an array to a type. Its error gives the reason, as part of a sentence.
pub type Cast = fn(&ArrayRef, &DataType) -> Result<ArrayRef, String>;

/// `rows` with the columns of `schema`, matched by name. A column that they lack holds NULL.
pub fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    conform_with(rows, schema, cast_exactly)
}

/// Lets a [`ZBatch`] be converted to a table's columns.
pub trait Conform: Sized {
    /// The same weighted rows with the columns of `schema`. See [`conform`].
    fn conform(self, schema: &SchemaRef) -> Result<Self>;
}

impl Conform for ZBatch {
    fn conform(self, schema: &SchemaRef) -> Result<Self> {
        Ok(Self { rows: conform(&self.rows, schema)?, weights: self.weights })
    }
}

/// As [`conform`], converting each column with `cast`.
pub fn conform_with(rows: &RecordBatch, schema: &SchemaRef, cast: Cast) -> Result<RecordBatch> {
    let given = rows.schema_ref();
    let column = |(at, field): (usize, &std::sync::Arc<Field>)| {
        let in_place = given.fields().get(at).is_some_and(|there| there.name() == field.name());
        match in_place.then_some(at).or_else(|| position(given, field.name())) {
            Some(at) => conform_column(rows.column(at), field, cast),
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        }
    };
    let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok(crate::batch(schema.clone(), columns, rows.num_rows())?)
}

/// `array` as the type of `field`, with all NaNs as one value.
fn conform_column(array: &ArrayRef, field: &Field, cast: Cast) -> Result<ArrayRef> {
    let mut stored = cast(array, field.data_type()).map_err(|why| cannot_store(field, &why))?;
    if contains(field.data_type(), DataType::is_floating) {
        stored = make_array(canonicalize_nans(stored.to_data())?);
    }
    Ok(stored)
}

/// Refuses a decimal with more digits than its type allows. Arrow accepts one, but Parquet would keep only its low
/// bytes.
pub fn check_decimals(rows: &RecordBatch) -> Result<()> {
    fn check(data: ArrayData) -> Result<(), ArrowError> {
        match *data.data_type() {
            DataType::Decimal128(digits, _) => Decimal128Array::from(data).validate_decimal_precision(digits),
            _ => data.child_data().iter().cloned().try_for_each(check),
        }
    }
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    columns.filter(|(field, _)| contains(field.data_type(), DataType::is_decimal)).try_for_each(|(field, array)| {
        check(array.to_data()).map_err(|error| cannot_store(field, &format_args!("{error}; give it a wider type")))
    })
}

fn cannot_store(field: &Field, why: &dyn std::fmt::Display) -> Error {
    Error::Schema(format!("cannot store column `{}`: {why}", field.name()))
}

/// Whether `wanted` accepts `data_type`, or any type that is nested in it.
fn contains(data_type: &DataType, wanted: fn(&DataType) -> bool) -> bool {
    use DataType as T;
    match data_type {
        T::List(inner) | T::LargeList(inner) | T::FixedSizeList(inner, _) | T::Map(inner, _) => {
            contains(inner.data_type(), wanted)
        }
        T::ListView(inner) | T::LargeListView(inner) | T::RunEndEncoded(_, inner) => {
            contains(inner.data_type(), wanted)
        }
        T::Struct(fields) => fields.iter().any(|field| contains(field.data_type(), wanted)),
        T::Dictionary(_, values) => contains(values, wanted),
        leaf => wanted(leaf),
    }
}

/// Replaces every NaN by the same one. A NaN's sign and payload depend on the processor, and on how it was computed.
fn canonicalize_nans(data: ArrayData) -> Result<ArrayData, ArrowError> {
    fn replace<T: ArrowPrimitiveType>(data: ArrayData, is_nan: fn(T::Native) -> bool, nan: T::Native) -> ArrayData {
        let floats = PrimitiveArray::<T>::from(data);
        if !floats.values().iter().any(|value| is_nan(*value)) {
            return floats.into_data();
        }
        floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value }).into_data()
    }
    match data.data_type() {
        DataType::Float32 => Ok(replace::<Float32Type>(data, f32::is_nan, f32::from_bits(0x7FC0 << 16))),
        DataType::Float64 => Ok(replace::<Float64Type>(data, f64::is_nan, f64::from_bits(0x7FF8 << 48))),
        _ if data.child_data().is_empty() => Ok(data),
        _ => {
            let children = data.child_data().iter().cloned().map(canonicalize_nans).collect::<Result<_, _>>()?;
            data.into_builder().child_data(children).build()
        }
    }
}
