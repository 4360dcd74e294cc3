//! The values of a primary key, as a caller gives them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use datafusion::common::ScalarValue;
use ripple_planner::{cast_as_sql, duckdb_type_name};
use ripple_storage::{TableView, names, schema::cast_exactly};

use crate::{Error, ErrorKind, Result};

/// One value for each column of a table's pk, for [`Catchment::get`](crate::Catchment::get).
///
/// It converts from text, `bool`, integers, `f64`, chrono's dates and times, and DataFusion's `ScalarValue`. For a pk of
/// several columns, give a tuple of these, or collect `Key`s into one. Text is read as its column's type, so it also serves
/// for a UUID or a decimal.
#[derive(Debug, Clone, PartialEq)]
pub struct Key(Vec<ScalarValue>);

macro_rules! keys {
    ($($($type:ty),+ => |$value:ident| $scalar:expr;)+) => {$($(
        impl From<$type> for Key {
            fn from($value: $type) -> Self {
                Self(vec![$scalar])
            }
        }
    )+)+};
}

keys! {
    &str, String, bool, i32, i64, u32, u64, f64 => |value| value.into();
    &String => |text| text.as_str().into();
    ScalarValue => |value| value;
    NaiveDate => |date| ScalarValue::Date32(Some(date.to_epoch_days()));
    NaiveDateTime => |time| ScalarValue::TimestampMicrosecond(Some(time.and_utc().timestamp_micros()), None);
    DateTime<Utc> => |time| ScalarValue::TimestampMicrosecond(Some(time.timestamp_micros()), Some("UTC".into()));
}

impl<A: Into<Self>, B: Into<Self>> From<(A, B)> for Key {
    fn from((a, b): (A, B)) -> Self {
        Self::from_iter([a.into(), b.into()])
    }
}

impl<A: Into<Self>, B: Into<Self>, C: Into<Self>> From<(A, B, C)> for Key {
    fn from((a, b, c): (A, B, C)) -> Self {
        Self::from_iter([a.into(), b.into(), c.into()])
    }
}

impl<K: Into<Self>> FromIterator<K> for Key {
    fn from_iter<I: IntoIterator<Item = K>>(parts: I) -> Self {
        Self(parts.into_iter().flat_map(|part| part.into().0).collect())
    }
}

impl Key {
    /// The key as a row of the pk columns of `table`, or `None` if it has a number that those cannot hold.
    pub(crate) fn for_table(&self, table: &TableView) -> Result<Option<RecordBatch>> {
        let name = table.full_name();
        let refuse = |why: String| Error::new(ErrorKind::Query, format!("cannot get a row of `{name}`: {why}"));
        if table.pk().is_empty() {
            return Err(refuse("it has no pk; give it one, or use `query`".into()));
        }
        if self.0.len() != table.pk().len() {
            let pk = names::list(table.table().pk.iter().map(String::as_str));
            return Err(refuse(format!("its pk is {pk}; give one value for each of those columns")));
        }
        let schema = Arc::new(table.schema().project(table.pk())?);
        let mut columns: Vec<ArrayRef> = Vec::new();
        for (value, field) in self.0.iter().zip(schema.fields()) {
            let given = value.to_array()?;
            let wanted = field.data_type();
            let cast =
                if given.data_type().is_string() { cast_as_sql(&given, wanted) } else { cast_exactly(&given, wanted) };
            match cast {
                Ok(column) => columns.push(column),
                Err(_) if given.data_type().is_numeric() && wanted.is_numeric() => return Ok(None),
                Err(why) => {
                    return Err(refuse(format!("`{}` is {}, and {why}", field.name(), duckdb_type_name(wanted))));
                }
            }
        }
        Ok(Some(RecordBatch::try_new(schema, columns)?))
    }
}
