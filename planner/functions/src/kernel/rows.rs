//! Runs a Rust function over the rows of a batch, reading straight from Arrow's buffers.

use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListBuilder, PrimitiveArray,
        StringArray, StringBuilder, make_array,
    },
    buffer::ScalarBuffer,
    datatypes::{
        ArrowNativeType, DataType, Decimal128Type, Decimal256Type, Float64Type, Int32Type, Int64Type,
        IntervalMonthDayNano, IntervalMonthDayNanoType, i256,
    },
};
use datafusion::common::{DataFusionError, Result};

use super::Operands;
use crate::{
    error::RowResult,
    types::{HUGEINT, JSON, calendar, holds},
};

/// One row of a kernel's operands. Each method reads the operand at an index, and panics if it has another type.
/// Binding has cast every operand to the type that its function reads.
pub(crate) struct Row<'a> {
    columns: &'a [OperandReader<'a>],
    index: usize,
}

/// One operand, prepared for reading by row.
struct OperandReader<'a> {
    array: &'a dyn Array,
    values: TypedBuffer<'a>,
    /// 1 for an array with a value for each row. 0 for a constant, so that every row reads its single value.
    stride: usize,
}

/// The buffer of an operand of a common type. It is looked up once for the batch, and not for each row.
enum TypedBuffer<'a> {
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Float(&'a [f64]),
    Decimal(&'a [i128]),
    Text(&'a StringArray),
    Other,
}

impl<'a> OperandReader<'a> {
    fn new(array: &'a dyn Array, rows: usize) -> Self {
        fn buffer<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
            let data = array.to_data();
            ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
        }
        let values = match array.data_type() {
            DataType::Int32 | DataType::Date32 => TypedBuffer::Int32(buffer(array)),
            DataType::Int64 | DataType::Timestamp(..) | DataType::Time64(_) => TypedBuffer::Int64(buffer(array)),
            DataType::Float64 => TypedBuffer::Float(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(..) => TypedBuffer::Decimal(array.as_primitive::<Decimal128Type>().values()),
            DataType::Utf8 => TypedBuffer::Text(array.as_string()),
            _ => TypedBuffer::Other,
        };
        Self { array, values, stride: usize::from(array.len() == rows) }
    }
}

impl<'a> Row<'a> {
    /// An operand's array, and this row's position in it.
    pub fn cell(&self, operand: usize) -> (&'a dyn Array, usize) {
        let column = &self.columns[operand];
        (column.array, self.index * column.stride)
    }

    /// An integer, a date as days, or a time or timestamp as a count of its unit.
    pub fn int(&self, operand: usize) -> i64 {
        match &self.columns[operand].values {
            TypedBuffer::Int32(values) => values[self.cell(operand).1].into(),
            TypedBuffer::Int64(values) => values[self.cell(operand).1],
            _ => unreachable!("the operand was cast to an integer or a time"),
        }
    }

    /// A time or timestamp as a count of its unit. `None` if it is infinite.
    pub fn moment(&self, operand: usize) -> Option<i64> {
        calendar::finite(self.int(operand))
    }

    /// A DOUBLE.
    pub fn float(&self, operand: usize) -> f64 {
        match self.columns[operand].values {
            TypedBuffer::Float(values) => values[self.cell(operand).1],
            _ => unreachable!("the operand was cast to DOUBLE"),
        }
    }

    /// A VARCHAR.
    pub fn text(&self, operand: usize) -> &'a str {
        match self.columns[operand].values {
            TypedBuffer::Text(values) => values.value(self.cell(operand).1),
            _ => unreachable!("the operand was cast to VARCHAR"),
        }
    }

    /// A BLOB.
    pub fn blob(&self, operand: usize) -> &'a [u8] {
        let (array, index) = self.cell(operand);
        array.as_binary::<i32>().value(index)
    }

    /// A HUGEINT, or the digits of a decimal without its point: 1.50 gives 150.
    pub fn unscaled(&self, operand: usize) -> i128 {
        match self.columns[operand].values {
            TypedBuffer::Decimal(values) => values[self.cell(operand).1],
            _ => {
                let (hugeints, index) = self.cell(operand);
                hugeints.as_primitive::<Decimal256Type>().value(index).as_i128()
            }
        }
    }

    /// An INTERVAL.
    pub fn interval(&self, operand: usize) -> IntervalMonthDayNano {
        let (array, index) = self.cell(operand);
        array.as_primitive::<IntervalMonthDayNanoType>().value(index)
    }

    /// The items of a list.
    pub fn list(&self, operand: usize) -> ArrayRef {
        let (array, index) = self.cell(operand);
        array.as_list::<i32>().value(index)
    }
}

/// Computes an array of type `returns`, one row at a time. A row with a NULL operand gives NULL.
pub(crate) fn map_rows<T: RowValue>(
    operands: &Operands,
    returns: &DataType,
    compute: &dyn Fn(&Row) -> RowResult<Option<T>>,
) -> Result<ArrayRef> {
    let columns: Vec<_> =
        operands.arrays.iter().map(|array| OperandReader::new(array.as_ref(), operands.rows)).collect();
    let nulls: Vec<_> =
        columns.iter().filter_map(|column| Some((column.array.logical_nulls()?, column.stride))).collect();
    let mut results = Vec::with_capacity(operands.rows);
    let mut bytes = 0;
    for index in 0..operands.rows {
        let valid = nulls.iter().all(|(nulls, stride)| nulls.is_valid(index * stride));
        let result = if valid { compute(&Row { columns: &columns, index }) } else { Ok(None) };
        let result = result.map_err(DataFusionError::Execution)?;
        bytes += result.as_ref().map_or(0, T::bytes);
        check_bytes(bytes)?;
        results.push(result);
    }
    let array = T::collect(results);
    if array.data_type() == returns {
        return Ok(array);
    }
    if *returns == HUGEINT {
        return Ok(as_hugeints(array.as_primitive()));
    }
    if holds(returns, |ty| *ty == JSON) {
        return Ok(arrow::compute::cast(&array, returns)?);
    }
    Ok(make_array(array.into_data().into_builder().data_type(returns.clone()).build()?))
}

/// Converts decimals of scale 0 to HUGEINTs.
pub(crate) fn as_hugeints(decimals: &PrimitiveArray<Decimal128Type>) -> ArrayRef {
    Arc::new(decimals.unary::<_, Decimal256Type>(i256::from_i128).with_data_type(HUGEINT))
}

/// A Rust type that a row function can return. One Rust type serves every SQL type with its layout, as `i64` does for
/// BIGINT and TIMESTAMP.
pub(crate) trait RowValue: Sized + 'static {
    /// Builds an array from the results of all rows.
    fn collect(values: Vec<Option<Self>>) -> ArrayRef;

    /// The bytes that this value adds to an array of text or blobs. It is 0 for a type of fixed size.
    fn bytes(&self) -> usize {
        0
    }
}

/// Implements the trait for types of fixed size.
macro_rules! fixed_size_values {
    ($($native:ty => $array:ty),* $(,)?) => {$(
        impl RowValue for $native {
            fn collect(values: Vec<Option<Self>>) -> ArrayRef {
                Arc::new(<$array>::from(values))
            }
        }
    )*};
}

fixed_size_values! {
    bool => BooleanArray,
    i32 => PrimitiveArray<Int32Type>,
    i64 => PrimitiveArray<Int64Type>,
    u64 => arrow::array::UInt64Array,
    i128 => PrimitiveArray<Decimal128Type>,
    f32 => arrow::array::Float32Array,
    f64 => PrimitiveArray<Float64Type>,
    IntervalMonthDayNano => PrimitiveArray<IntervalMonthDayNanoType>,
}

/// Fails if one array cannot hold this many bytes. Arrow's builders would panic instead.
pub(crate) fn check_bytes(bytes: usize) -> Result<()> {
    match i32::try_from(bytes) {
        Ok(_) => Ok(()),
        Err(_) => Err(DataFusionError::Execution("an expression gives more than 2 GiB for one batch of rows".into())),
    }
}

impl RowValue for String {
    fn collect(values: Vec<Option<Self>>) -> ArrayRef {
        Arc::new(StringArray::from_iter(values))
    }

    fn bytes(&self) -> usize {
        self.len()
    }
}

impl RowValue for Vec<u8> {
    fn collect(values: Vec<Option<Self>>) -> ArrayRef {
        Arc::new(BinaryArray::from_iter(values))
    }

    fn bytes(&self) -> usize {
        self.len()
    }
}

impl RowValue for uuid::Uuid {
    fn collect(values: Vec<Option<Self>>) -> ArrayRef {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.unwrap_or_default().into_bytes()).collect();
        let nulls = values.iter().map(Option::is_some).collect();
        Arc::new(FixedSizeBinaryArray::new(16, bytes.into(), Some(nulls)))
    }
}

impl RowValue for Vec<Option<String>> {
    fn collect(values: Vec<Option<Self>>) -> ArrayRef {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(values);
        Arc::new(lists.finish())
    }

    fn bytes(&self) -> usize {
        self.iter().flatten().map(String::len).sum()
    }
}
