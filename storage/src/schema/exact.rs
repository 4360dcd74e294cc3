//! Changes the type of an array without changing any value.

use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StringArray, StructArray, make_array, new_null_array,
    },
    buffer::OffsetBuffer,
    compute::{CastOptions, cast_with_options},
    datatypes::{DataType, Fields, Float64Type, Int64Type, IntervalUnit, TimeUnit},
    util::display::array_value_to_string,
};

use super::{ColumnType, interval, matching_field};

/// The converted values, or the reason why they cannot be converted, as part of a sentence.
type CastResult = Result<ArrayRef, String>;

const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// `array` as the type `to`, or the reason why a value would not stay the same.
///
/// NULL fits every type. Struct fields match by name: one that `array` lacks is NULL, and one that `to` lacks is dropped.
pub fn cast_exactly(array: &ArrayRef, to: &DataType) -> CastResult {
    use DataType as T;
    let from = array.data_type();
    if from == to {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    match (from, to) {
        (T::Dictionary(_, values), _) => cast_exactly(&cast(array, values)?, to),
        (T::RunEndEncoded(_, values), _) => cast_exactly(&cast(array, values.data_type())?, to),
        (T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item), _) => {
            cast_exactly(&cast(array, &T::List(item.clone()))?, to)
        }
        (_, T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item)) => {
            cast(&cast_exactly(array, &T::List(item.clone()))?, to)
        }
        (T::List(_), T::List(item)) => {
            let lists = array.as_list::<i32>();
            let (offsets, items) = used_items(lists.offsets(), lists.values());
            let items = cast_exactly(&items, item.data_type())?;
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, lists.nulls().cloned()).map_err(text)?))
        }
        (T::Map(..), T::Map(entry, is_sorted)) if let T::Struct(pair) = entry.data_type() => {
            let maps = array.as_map();
            let (offsets, keys) = used_items(maps.offsets(), maps.keys());
            let (_, values) = used_items(maps.offsets(), maps.values());
            let columns = vec![cast_exactly(&keys, pair[0].data_type())?, cast_exactly(&values, pair[1].data_type())?];
            let entries = StructArray::try_new(pair.clone(), columns, None).map_err(text)?;
            let maps = MapArray::try_new(entry.clone(), offsets, entries, maps.nulls().cloned(), *is_sorted);
            Ok(Arc::new(maps.map_err(text)?))
        }
        (T::Struct(_), T::Struct(fields)) => cast_struct(array.as_struct(), fields),
        (_, T::Interval(IntervalUnit::MonthDayNano)) if interval::is_parquet_form(from) => interval::decode(array),
        (T::Interval(IntervalUnit::MonthDayNano), _) if interval::is_parquet_form(to) => interval::encode(array, to),
        (T::Interval(_) | T::Duration(_), T::Interval(IntervalUnit::MonthDayNano)) => cast(array, to),
        _ if from.is_string() && to.is_string() => cast(array, to),
        _ if is_binary(from) && is_binary(to) => cast(&cast(array, &T::Binary)?, to),
        _ if from.is_numeric() && to.is_numeric() => cast_number(array, to),
        _ if are_compatible_times(from, to) => cast_time(array, to),
        _ => Err(format!("it is {}, but the rows have {}", name(to), name(from))),
    }
}

/// Arrow's cast, set to fail where it would otherwise give NULL.
fn cast(array: &ArrayRef, to: &DataType) -> CastResult {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(text)
}

fn text(error: impl std::fmt::Display) -> String {
    error.to_string()
}

/// The SQL name of a type, for messages.
fn name(data_type: &DataType) -> String {
    ColumnType::of(data_type).map_or_else(|_| data_type.to_string(), text)
}

fn is_binary(data_type: &DataType) -> bool {
    use DataType as T;
    matches!(data_type, T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_))
}

/// The items that `offsets` refer to, and the offsets into those. A slice of a list still holds the items of other rows.
fn used_items(offsets: &OffsetBuffer<i32>, items: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef) {
    let first = offsets[0] as usize;
    let end = offsets[offsets.len() - 1] as usize;
    (OffsetBuffer::from_lengths(offsets.lengths()), items.slice(first, end - first))
}

fn cast_struct(array: &StructArray, fields: &Fields) -> CastResult {
    let given = array.column_names();
    let wanted: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    let mut columns = Vec::with_capacity(fields.len());
    for field in fields {
        columns.push(match matching_field(field.name(), &wanted, &given) {
            Some(at) => cast_exactly(array.column(at), field.data_type())
                .map_err(|why| format!("in its field `{}`, {why}", field.name()))?,
            None => new_null_array(field.data_type(), array.len()),
        });
    }
    Ok(Arc::new(StructArray::try_new(fields.clone(), columns, array.nulls().cloned()).map_err(text)?))
}

/// The error for the value at `row`, which the type `to` cannot hold.
fn does_not_fit(array: &ArrayRef, row: usize, to: &DataType) -> String {
    let value = array_value_to_string(array, row).unwrap_or_default();
    format!("it is {}, which cannot hold the {} value {value} exactly", name(to), name(array.data_type()))
}

/// Converts numbers exactly. Arrow rounds without an error, so each result is converted back and compared.
fn cast_number(array: &ArrayRef, to: &DataType) -> CastResult {
    let from = array.data_type();
    if let (Ok(narrow), Ok(wide)) = (ColumnType::of(from), ColumnType::of(to))
        && narrow.widens_to(&wide)
    {
        return cast(array, to);
    }
    let result = nearest_number(array, to)?;
    let back = nearest_number(&result, from)?;
    if back.to_data() == array.to_data() {
        return Ok(result);
    }
    let differs = |row: &usize| back.slice(*row, 1).to_data() != array.slice(*row, 1).to_data();
    Err(does_not_fit(array, (0..array.len()).find(differs).unwrap_or_default(), to))
}

/// The nearest numbers of the type `to`, and NULL for those out of its range.
fn nearest_number(array: &ArrayRef, to: &DataType) -> CastResult {
    let from = array.data_type();
    // Between floats and decimals Arrow's arithmetic rounds twice. Text is converted with one rounding.
    let source: ArrayRef = if from.is_decimal() && to.is_floating() {
        cast(array, &DataType::Utf8)?
    } else if from.is_floating() && to.is_decimal() {
        let floats = cast(array, &DataType::Float64)?;
        Arc::new(floats.as_primitive::<Float64Type>().iter().map(|float| float.map(text)).collect::<StringArray>())
    } else {
        array.clone()
    };
    arrow::compute::cast(&source, to).map_err(text)
}

/// Whether both types are times of day, or both are dates or timestamps. Two timestamps must agree on having a time
/// zone.
fn are_compatible_times(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to) {
        (T::Timestamp(_, zone), T::Timestamp(_, other_zone)) => zone.is_some() == other_zone.is_some(),
        (T::Date32 | T::Date64 | T::Timestamp(..), T::Date32 | T::Date64 | T::Timestamp(..)) => true,
        (T::Time32(_) | T::Time64(_), T::Time32(_) | T::Time64(_)) => true,
        _ => false,
    }
}

/// The nanoseconds in one tick of a date or time type, and the count of ticks that stands for `infinity`.
fn scale_of(data_type: &DataType) -> (i128, i64) {
    use DataType as T;
    let tick = match data_type {
        T::Timestamp(unit, _) | T::Time32(unit) | T::Time64(unit) => match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        },
        T::Date64 => 1_000_000,
        _ => NANOS_PER_DAY,
    };
    (tick, if data_type.primitive_width() == Some(4) { i32::MAX.into() } else { i64::MAX })
}

fn cast_time(array: &ArrayRef, to: &DataType) -> CastResult {
    let (from_tick, from_infinity) = scale_of(array.data_type());
    let (to_tick, to_infinity) = scale_of(to);
    let convert = |count: i64| {
        if count.checked_abs() == Some(from_infinity) {
            return Some(count.signum() * to_infinity);
        }
        let nanos = i128::from(count) * from_tick;
        let ticks = nanos / to_tick;
        (ticks * to_tick == nanos && ticks.abs() < to_infinity.into()).then_some(ticks as i64)
    };
    let counts = cast(&reinterpret(array, &integer_of(array.data_type()))?, &DataType::Int64)?;
    let ticks: Int64Array = counts.as_primitive::<Int64Type>().unary_opt(convert);
    if ticks.null_count() > array.null_count() {
        let row = (0..array.len()).find(|row| array.is_valid(*row) && ticks.is_null(*row));
        return Err(does_not_fit(array, row.unwrap_or_default(), to));
    }
    reinterpret(&cast(&(Arc::new(ticks) as ArrayRef), &integer_of(to))?, to)
}

/// The integer type with the layout of a date or time type.
fn integer_of(data_type: &DataType) -> DataType {
    if data_type.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 }
}

/// The same bytes as another type of the same layout.
fn reinterpret(array: &ArrayRef, to: &DataType) -> CastResult {
    Ok(make_array(array.to_data().into_builder().data_type(to.clone()).build().map_err(text)?))
}
