//! The DuckDB type names that a text column can be given.

use std::ops::RangeInclusive;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, IntervalUnit, TimeUnit};
use ripple_engine::internal::did_you_mean;

/// `TIMESTAMP`, or `TIMESTAMPTZ` if `zoned`.
pub fn timestamp(zoned: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zoned.then(|| "UTC".into()))
}

/// `TIMESTAMP_NS`, or `TIMESTAMPTZ_NS` if `zoned`.
pub fn timestamp_ns(zoned: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Nanosecond, zoned.then(|| "UTC".into()))
}

/// The values of an integer type.
pub fn integer_range(data_type: &DataType) -> RangeInclusive<i128> {
    let span = 1_i128 << (8 * data_type.primitive_width().unwrap_or(0));
    let least = if data_type.is_signed_integer() { -span / 2 } else { 0 };
    least..=least + span - 1
}

/// `UUID`.
pub const UUID: DataType = DataType::FixedSizeBinary(16);
/// `INTERVAL`.
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
/// `TIME`.
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);

/// The Arrow type for a name such as `BIGINT` or `DECIMAL(10,2)`.
pub fn parse_type(name: &str) -> Result<DataType, String> {
    let name = name.trim().to_uppercase();
    if let Some(("DECIMAL" | "NUMERIC", digits)) = name.split_once('(').map(|(head, rest)| (head.trim(), rest)) {
        return decimal(digits).ok_or_else(|| format!("`{name}` needs a precision of 1 to 38, and a scale no larger"));
    }
    let named: [(&[&str], DataType); 23] = [
        (&["VARCHAR", "TEXT", "STRING"], DataType::Utf8),
        (&["BOOLEAN", "BOOL"], DataType::Boolean),
        (&["TINYINT"], DataType::Int8),
        (&["SMALLINT"], DataType::Int16),
        (&["INTEGER", "INT"], DataType::Int32),
        (&["BIGINT"], DataType::Int64),
        (&["HUGEINT"], DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0)),
        (&["UTINYINT"], DataType::UInt8),
        (&["USMALLINT"], DataType::UInt16),
        (&["UINTEGER"], DataType::UInt32),
        (&["UBIGINT"], DataType::UInt64),
        (&["FLOAT", "REAL"], DataType::Float32),
        (&["DOUBLE"], DataType::Float64),
        (&["DECIMAL", "NUMERIC"], DataType::Decimal128(18, 3)),
        (&["DATE"], DataType::Date32),
        (&["TIME"], TIME),
        (&["TIMESTAMP", "DATETIME"], timestamp(false)),
        (&["TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE"], timestamp(true)),
        (&["TIMESTAMP_NS"], timestamp_ns(false)),
        (&["TIMESTAMPTZ_NS"], timestamp_ns(true)),
        (&["INTERVAL"], INTERVAL),
        (&["UUID"], UUID),
        (&["BLOB"], DataType::Binary),
    ];
    match named.iter().find(|(names, _)| names.contains(&name.as_str())) {
        Some((_, data_type)) => Ok(data_type.clone()),
        None => {
            let nearest = did_you_mean(&name, named.iter().flat_map(|(names, _)| names.iter().copied()));
            Err(format!("unknown type `{name}`{nearest}"))
        }
    }
}

/// The type for `10,2)` or `10)`.
fn decimal(digits: &str) -> Option<DataType> {
    let digits = digits.strip_suffix(')')?;
    let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
    let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision)
        .then_some(DataType::Decimal128(precision, scale.cast_signed()))
}
