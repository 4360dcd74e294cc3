//! The types that a fold reads and returns. A fold is the Rust function given to `agg::reduce` or `acc::scan`.

use std::{cell::RefCell, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringArray},
    compute::{CastOptions, cast_with_options},
    datatypes::{
        DataType, Date32Type, Float64Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
        TimestampNanosecondType,
    },
};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};

use super::exact::{floats, scale};
use crate::{
    error::did_you_mean,
    types::{duckdb_type_name, has_nanos},
};

/// A value, NULL (`None`), or the error that fails the run.
pub type FoldResult<T> = Result<Option<T>, FoldError>;

/// Why a fold failed. `?` makes one from any error, and `.into()` from a message.
pub type FoldError = Box<dyn std::error::Error + Send + Sync>;

/// One row, with the columns that the builder has at the fold's step.
#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    pub(super) columns: &'a Columns,
    pub(super) index: usize,
}

/// The batch of rows that a [`Row`] points into.
#[derive(Debug)]
pub(super) struct Columns {
    names: Arc<[String]>,
    arrays: Vec<ArrayRef>,
    /// A cache of the columns that [`Row::get`] has read, each cast to the type that was asked for.
    converted: RefCell<Vec<(String, ArrayRef)>>,
}

impl Columns {
    pub fn new(names: Arc<[String]>, arrays: Vec<ArrayRef>) -> Self {
        Self { names, arrays, converted: RefCell::default() }
    }
}

impl<'a> Row<'a> {
    /// The value in a column, named in any letter case; `None` if it is NULL.
    ///
    /// Any number can be read as `f64`, and a whole number as either integer type. It is an error if there is no such
    /// column, or if its values are not of this kind or do not fit.
    pub fn get<T: FoldValue>(&self, column: &str) -> FoldResult<T> {
        let mut converted = self.columns.converted.borrow_mut();
        let (array, _) = self.column(column)?;
        // chrono's times hold nanoseconds, so a timestamp that has them is read as it is.
        let wanted = match T::data_type() {
            DataType::Timestamp(..) if has_nanos(array.data_type()) => array.data_type().clone(),
            other => other,
        };
        let known = converted.iter().position(|(name, array)| name == column && *array.data_type() == wanted);
        let position = known.unwrap_or(converted.len());
        if known.is_none() {
            if !T::reads(array.data_type()) {
                let found = duckdb_type_name(array.data_type());
                let wanted = std::any::type_name::<T>();
                return Err(format!("the column `{column}` holds {found}, which cannot be read as {wanted}").into());
            }
            let exactly = CastOptions { safe: false, ..CastOptions::default() };
            converted.push((column.to_owned(), cast_with_options(array, &wanted, &exactly)?));
        }
        let array = &converted[position].1;
        if array.is_null(self.index) {
            return Ok(None);
        }
        T::read(array, self.index).map(Some).ok_or_else(|| format!("a value of `{column}` is out of range").into())
    }

    /// An Arrow array and this row's index in it, for the types that [`get`](Self::get) does not cover.
    pub fn column(&self, column: &str) -> Result<(&'a ArrayRef, usize), FoldError> {
        let Columns { names, arrays, .. } = self.columns;
        let lowercase = || names.iter().position(|name| name.to_lowercase() == column.to_lowercase());
        match names.iter().position(|name| name == column).or_else(lowercase) {
            Some(position) => Ok((&arrays[position], self.index)),
            None => {
                let nearest = did_you_mean(column, names.iter().map(String::as_str));
                Err(format!("there is no column `{column}`{nearest}").into())
            }
        }
    }
}

/// A type that a fold can read and give: `bool`, `i32`, `i64`, `f64`, `String`, and chrono's `NaiveDate`,
/// `NaiveDateTime` and `DateTime<Utc>`.
pub trait FoldValue: Columnar {}

pub(super) use sealed::Columnar;

/// Keeps the methods behind [`FoldValue`] out of the public API, so that no other crate can implement it.
mod sealed {
    use arrow::{array::ArrayRef, datatypes::DataType};

    /// Converts between a Rust type and an Arrow column.
    pub trait Columnar: Clone + Send + Sync + 'static {
        /// The type of a column of these values.
        fn data_type() -> DataType;
        /// Whether a column of type `data_type` can be read as this type.
        fn reads(data_type: &DataType) -> bool;
        /// The value at `index` of an array of [`Self::data_type`]. `None` if it is out of this type's range.
        fn read(array: &ArrayRef, index: usize) -> Option<Self>;
        /// Builds a column from a fold's outputs.
        fn array(values: Vec<Option<Self>>) -> ArrayRef;
    }
}

/// Implements [`FoldValue`] for a type, from the bodies of the methods of [`Columnar`].
macro_rules! fold_value {
    ($type:ty, $data_type:expr, reads $reads:expr, read $read:expr, array $array:expr) => {
        impl FoldValue for $type {}

        impl Columnar for $type {
            fn data_type() -> DataType {
                $data_type
            }

            fn reads(data_type: &DataType) -> bool {
                let reads: fn(&DataType) -> bool = $reads;
                data_type.is_null() || reads(data_type)
            }

            fn read(array: &ArrayRef, index: usize) -> Option<Self> {
                let read: fn(&ArrayRef, usize) -> Option<Self> = $read;
                read(array, index)
            }

            fn array(values: Vec<Option<Self>>) -> ArrayRef {
                let array: fn(Vec<Option<Self>>) -> ArrayRef = $array;
                array(values)
            }
        }
    };
}

/// The value at `index` of an array of timestamps in microseconds or nanoseconds.
fn instant(array: &ArrayRef, index: usize) -> Option<DateTime<Utc>> {
    match array.as_primitive_opt::<TimestampNanosecondType>() {
        Some(nanos) => Some(DateTime::from_timestamp_nanos(nanos.value(index))),
        None => DateTime::from_timestamp_micros(array.as_primitive::<TimestampMicrosecondType>().value(index)),
    }
}

/// Whether the type's numbers have no fraction.
fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer() || data_type.is_decimal() && scale(data_type) == 0
}

/// Builds a column of timestamps in microseconds.
fn moments(values: impl Iterator<Item = Option<DateTime<Utc>>>, data_type: DataType) -> ArrayRef {
    let micros = values.map(|value| value.map(|moment| moment.timestamp_micros()));
    Arc::new(micros.collect::<PrimitiveArray<TimestampMicrosecondType>>().with_data_type(data_type))
}

fold_value! { bool, DataType::Boolean,
reads |found| *found == DataType::Boolean,
read |array, index| Some(array.as_boolean().value(index)),
array |values| Arc::new(BooleanArray::from(values)) }
fold_value! { i32, DataType::Int32,
reads is_whole,
read |array, index| Some(array.as_primitive::<Int32Type>().value(index)),
array |values| Arc::new(PrimitiveArray::<Int32Type>::from(values)) }
fold_value! { i64, DataType::Int64,
reads is_whole,
read |array, index| Some(array.as_primitive::<Int64Type>().value(index)),
array |values| Arc::new(PrimitiveArray::<Int64Type>::from(values)) }
fold_value! { f64, DataType::Float64,
reads DataType::is_numeric,
read |array, index| Some(array.as_primitive::<Float64Type>().value(index)),
array floats }
fold_value! { String, DataType::Utf8,
reads DataType::is_string,
read |array, index| Some(array.as_string::<i32>().value(index).to_owned()),
array |values| Arc::new(StringArray::from(values)) }
fold_value! { NaiveDate, DataType::Date32,
reads |found| *found == DataType::Date32,
read |array, index| array.as_primitive::<Date32Type>().value_as_date(index),
array |values| {
    let days = values.into_iter().map(|value| value.map(Date32Type::from_naive_date));
    Arc::new(days.collect::<PrimitiveArray<Date32Type>>())
} }
fold_value! { NaiveDateTime, DataType::Timestamp(TimeUnit::Microsecond, None),
reads |found| matches!(found, DataType::Date32 | DataType::Timestamp(_, None)),
read |array, index| Some(instant(array, index)?.naive_utc()),
array |values| moments(values.into_iter().map(|value| Some(value?.and_utc())), Self::data_type()) }
fold_value! { DateTime<Utc>, DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
reads |found| matches!(found, DataType::Timestamp(..)),
read instant,
array |values| moments(values.into_iter(), Self::data_type()) }
