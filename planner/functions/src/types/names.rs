//! The names of types, in SQL and in Ibis.

use std::{collections::HashSet, sync::Arc};

use arrow::datatypes::{DataType, Field, TimeUnit};
use sqlparser::ast::{self, ArrayElemTypeDef, ExactNumberInfo, TimezoneInfo};

use super::{
    BIGINT, BLOB, BOOLEAN, DATE, DOUBLE, HUGEINT, INTEGER, INTERVAL, JSON, TEXT, TIME, TIMESTAMP, TIMESTAMP_NS, UUID,
    decimal,
    enums::{enum_of, is_enum, labels},
    list_of, map_of, map_parts, standard, timestamp, timestamptz,
};
use crate::{Error, Result, error::invalid};

/// The most brackets that the name of one type may have. Types are processed recursively, so this bounds the stack.
const MAX_NESTING: usize = 128;

/// sqlparser cannot parse the type `MAP(K, V)`, so it is rewritten as a struct whose fields have these names.
pub const MAP_FIELDS: [&str; 2] = ["\u{1}key", "\u{1}value"];

/// The Arrow type for a type that is written in SQL.
pub fn from_sql(ty: &ast::DataType) -> Result<DataType> {
    use ast::DataType as Sql;
    if !matches!(ty, Sql::Enum(..)) && ty.to_string().matches(['[', '(']).count() > MAX_NESTING {
        return Err(Error::Limit(format!("this type nests more than {MAX_NESTING} deep; use a flatter one")));
    }
    Ok(match ty {
        Sql::Decimal(size) | Sql::Numeric(size) | Sql::Dec(size) => match *size {
            ExactNumberInfo::None => decimal(18, 3),
            ExactNumberInfo::Precision(precision @ 1..=38) => decimal(precision as u8, 0),
            ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale)
                if (0..=precision as i64).contains(&scale) =>
            {
                decimal(precision as u8, scale as u8)
            }
            _ => return Err(invalid!("{ty} is not a type: a decimal has 1 to 38 digits, and a scale within them")),
        },
        Sql::Float(ExactNumberInfo::Precision(bits)) if *bits > 24 => DOUBLE,
        Sql::Float(_) => DataType::Float32,
        Sql::Varchar(_) | Sql::Char(_) | Sql::Character(_) | Sql::CharacterVarying(_) | Sql::Nvarchar(_) => TEXT,
        Sql::Timestamp(None | Some(4..=6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => TIMESTAMP,
        Sql::Timestamp(Some(7..=9), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => TIMESTAMP_NS,
        Sql::Timestamp(None, _) => timestamptz(),
        Sql::Array(ArrayElemTypeDef::SquareBracket(item, None)) => list_of(from_sql(item)?),
        Sql::Struct(fields, _)
            if let [key, value] = &fields[..]
                && key.field_name.as_ref().is_some_and(|name| name.value == MAP_FIELDS[0]) =>
        {
            map_of(from_sql(&key.field_type)?, from_sql(&value.field_type)?)
        }
        Sql::Enum(members, None) => {
            let labels: Vec<_> = (members.iter())
                .map(|(ast::EnumMember::Name(label) | ast::EnumMember::NamedValue(label, _))| label.as_str())
                .collect();
            if labels.iter().collect::<HashSet<_>>().len() < labels.len() {
                return Err(invalid!("{ty} repeats a label; list each once"));
            }
            enum_of(&labels)
        }
        Sql::Struct(fields, _) => {
            let field = |field: &ast::StructField| {
                let name = field.field_name.as_ref().map_or("", |name| &name.value);
                Ok(Arc::new(Field::new(name, from_sql(&field.field_type)?, true)))
            };
            DataType::Struct(fields.iter().map(field).collect::<Result<_>>()?)
        }
        _ => match ty.to_string().to_uppercase().as_str() {
            "BOOLEAN" | "BOOL" | "LOGICAL" => BOOLEAN,
            "TINYINT" | "INT1" => DataType::Int8,
            "SMALLINT" | "INT2" | "INT16" | "SHORT" => DataType::Int16,
            "INTEGER" | "INT" | "INT4" | "INT32" | "SIGNED" => INTEGER,
            "BIGINT" | "INT8" | "INT64" | "LONG" => BIGINT,
            "HUGEINT" | "INT128" => HUGEINT,
            "UTINYINT" | "UINT8" => DataType::UInt8,
            "USMALLINT" | "UINT16" => DataType::UInt16,
            "UINTEGER" | "UINT32" => DataType::UInt32,
            "UBIGINT" | "UINT64" => DataType::UInt64,
            "REAL" | "FLOAT4" => DataType::Float32,
            "DOUBLE" | "DOUBLE PRECISION" | "FLOAT8" => DOUBLE,
            "TEXT" | "STRING" | "BPCHAR" => TEXT,
            "BLOB" | "BYTEA" | "BINARY" | "VARBINARY" => BLOB,
            "DATE" => DATE,
            "TIME" | "TIME WITHOUT TIME ZONE" => TIME,
            "DATETIME" | "TIMESTAMP_US" => TIMESTAMP,
            "TIMESTAMP_NS" => TIMESTAMP_NS,
            "TIMESTAMPTZ_NS" => timestamp(true, true),
            "INTERVAL" => INTERVAL,
            "UUID" | "GUID" => UUID,
            "JSON" => JSON,
            _ => {
                return Err(invalid!(
                    "the type {ty} is not supported; use BOOLEAN, an integer type, DECIMAL, FLOAT, DOUBLE, VARCHAR, \
                     BLOB, UUID, DATE, TIME, TIMESTAMP, TIMESTAMPTZ, TIMESTAMP_NS, INTERVAL, JSON, ENUM(…), or a list, map or \
                     struct of them"
                ));
            }
        },
    })
}

/// If `ty` is TIMESTAMP_S or TIMESTAMP_MS, the length of its unit in microseconds. A cast to it rounds to that unit.
pub fn timestamp_unit(ty: &ast::DataType) -> Option<i64> {
    match ty {
        ast::DataType::Timestamp(Some(0), TimezoneInfo::None) => Some(1_000_000),
        ast::DataType::Timestamp(Some(1..=3), TimezoneInfo::None) => Some(1000),
        ast::DataType::Custom(name, _) if name.to_string().eq_ignore_ascii_case("timestamp_s") => Some(1_000_000),
        ast::DataType::Custom(name, _) if name.to_string().eq_ignore_ascii_case("timestamp_ms") => Some(1000),
        _ => None,
    }
}

/// DuckDB's name for a type.
pub fn duckdb_type_name(ty: &DataType) -> String {
    let name = match standard(ty) {
        DataType::Null => "\"NULL\"",
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INTEGER",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "UTINYINT",
        DataType::UInt16 => "USMALLINT",
        DataType::UInt32 => "UINTEGER",
        DataType::UInt64 => "UBIGINT",
        HUGEINT => "HUGEINT",
        DataType::Float16 | DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Utf8 => "VARCHAR",
        DataType::Binary => "BLOB",
        UUID => "UUID",
        DataType::Date32 => "DATE",
        DataType::Time64(_) => "TIME",
        TIMESTAMP_NS => "TIMESTAMP_NS",
        DataType::Timestamp(TimeUnit::Nanosecond, _) => "TIMESTAMPTZ_NS",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        DataType::Interval(_) => "INTERVAL",
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => return format!("DECIMAL({precision},{scale})"),
        other => return nested_name(&other, &duckdb_type_name).unwrap_or_else(|| other.to_string()),
    };
    name.to_owned()
}

/// The name of a list, map, struct or enum, in which `inner` names the types that it holds. `None` for any other type.
pub(super) fn nested_name(ty: &DataType, inner: &dyn Fn(&DataType) -> String) -> Option<String> {
    let listed = |kind: &str, parts: Vec<String>| Some(format!("{kind}({})", parts.join(", ")));
    match ty {
        _ if is_enum(ty) => {
            listed("ENUM", labels(ty).iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect())
        }
        DataType::List(item) => Some(format!("{}[]", inner(item.data_type()))),
        DataType::Struct(fields) => {
            let field = |field: &Arc<Field>| format!("{} {}", quoted(field.name()), inner(field.data_type()));
            listed("STRUCT", fields.iter().map(field).collect())
        }
        _ => map_parts(ty).and_then(|(key, value)| listed("MAP", vec![inner(key), inner(value)])),
    }
}

/// The Ibis type string for a type.
///
/// # Errors
///
/// If Ibis has no such type.
pub fn ibis_type_name(ty: &DataType) -> Result<String> {
    Ok(match standard(ty) {
        plain if plain.is_integer() || plain.is_floating() || matches!(plain, DataType::Null | DataType::Boolean) => {
            plain.to_string().to_lowercase()
        }
        DataType::Utf8 => "string".to_owned(),
        DataType::Binary => "binary".to_owned(),
        UUID => "uuid".to_owned(),
        DataType::Date32 => "date".to_owned(),
        DataType::Time64(_) => "time".to_owned(),
        TIMESTAMP_NS => "timestamp(9)".to_owned(),
        DataType::Timestamp(TimeUnit::Nanosecond, Some(zone)) => format!("timestamp('{zone}', 9)"),
        DataType::Timestamp(_, None) => "timestamp".to_owned(),
        DataType::Timestamp(_, Some(zone)) => format!("timestamp('{zone}')"),
        DataType::Decimal128(precision, scale) => format!("decimal({precision}, {scale})"),
        DataType::List(item) => format!("array<{}>", ibis_type_name(item.data_type())?),
        DataType::Struct(fields) => {
            let fields =
                fields.iter().map(|field| Ok(format!("{}: {}", field.name(), ibis_type_name(field.data_type())?)));
            format!("struct<{}>", fields.collect::<Result<Vec<_>>>()?.join(", "))
        }
        ref map if let Some((key, value)) = map_parts(map) => {
            format!("map<{}, {}>", ibis_type_name(key)?, ibis_type_name(value)?)
        }
        other => return Err(invalid!("Ibis has no equivalent of {}; cast the column first", duckdb_type_name(&other))),
    })
}

/// `name` as an SQL identifier: in double quotes, unless it is a plain word.
pub fn quoted(name: &str) -> String {
    let plain =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
