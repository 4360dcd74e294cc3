//! The columns that a table can hold, and how they may change.

mod conform;
mod exact;
mod files;
mod grow;
mod interval;
mod types;

use std::{collections::HashSet, sync::Arc};

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

pub use conform::{Cast, Conform, conform};
pub(crate) use conform::{check_decimals, conform_with};
pub use exact::cast_exactly;
pub use files::{ParquetForm, ipc_logical_types, parquet_logical_types, replace_types};
pub use grow::common_type;
pub(crate) use grow::{REPLACE_ADVICE, evolve};
pub use types::ColumnType;

use crate::{
    Error, Result,
    names::{self, RESERVED_PREFIX, STAMP_COLUMN, WEIGHT_COLUMN},
};

/// The most columns in one table.
const MAX_COLUMNS: usize = 4096;

/// A named column, or a field of a struct. Any may hold NULL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    /// Its name, spelled as first written.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub column_type: ColumnType,
}

impl Column {
    fn field(&self) -> Field {
        Field::new(&self.name, self.column_type.data_type(), true)
    }
}

/// The Arrow schema of `columns`.
pub fn arrow_schema(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(Column::field).collect::<Vec<_>>()))
}

/// `schema` followed by a change log's weight and stamp.
pub fn log_schema(schema: &Schema) -> SchemaRef {
    let extra = [Arc::new(Field::new(WEIGHT_COLUMN, ColumnType::Bigint.data_type(), true)), stamp_field()];
    Arc::new(Schema::new(schema.fields().iter().cloned().chain(extra).collect::<Vec<_>>()))
}

/// A change log's stamp column.
pub(crate) fn stamp_field() -> Arc<Field> {
    Arc::new(Field::new(STAMP_COLUMN, ColumnType::Timestamptz.data_type(), true))
}

/// The columns in which rows of `schema` would be stored.
pub fn columns_of(schema: &Schema) -> Result<Vec<Column>> {
    match schema.fields().len() {
        0 => return Err(Error::Schema("the rows have no columns; a table needs at least one".into())),
        count => check_width(count)?,
    }
    let mut seen = HashSet::new();
    let column = |field: &Arc<Field>| {
        let name = field.name();
        let folded = String::from_iter(names::folded(field.name()));
        let refuse = |why: String| Error::Schema(format!("column `{name}` {why}"));
        if folded.starts_with(RESERVED_PREFIX) {
            return Err(refuse(format!("starts with {RESERVED_PREFIX}, which is reserved; rename it or leave it out")));
        }
        if !seen.insert(folded) {
            return Err(refuse("appears twice (names match in any letter case); rename one".into()));
        }
        let column_type = ColumnType::of(field.data_type()).map_err(refuse)?;
        Ok(Column { name: name.clone(), column_type })
    };
    schema.fields().iter().map(column).collect()
}

/// Refuses a table with too many columns.
fn check_width(count: usize) -> Result<()> {
    if count > MAX_COLUMNS {
        return Err(Error::Limit(format!(
            "there are {count} columns, and the limit is {MAX_COLUMNS}; split the table"
        )));
    }
    Ok(())
}

/// The position of the column called `name`, in any letter case.
pub fn position(schema: &Schema, name: &str) -> Option<usize> {
    let fields = schema.fields();
    fields.iter().position(|f| f.name() == name).or_else(|| fields.iter().position(|f| names::same(f.name(), name)))
}

/// Finds the field in `others` that matches `name`. `own` lists the fields of the struct that `name` belongs to.
///
/// Letter case is ignored, unless that would take a field that has an exact match: a struct may have both `a` and `A`.
fn matching_field(name: &str, own: &[&str], others: &[&str]) -> Option<usize> {
    let exact = others.iter().position(|other| *other == name);
    exact.or_else(|| others.iter().position(|other| names::same(other, name) && !own.contains(other)))
}
