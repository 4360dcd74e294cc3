//! What a table remembers of its files from one load to the next. It is stored, so every later release must read it.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::history::SpellingHistory;
use crate::input::{
    columns::name_key,
    options::{DateOrder, DecimalMark},
};

/// The facts about each column, and the spellings seen so far. Its size does not grow with the number of files.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableMemory {
    /// Each column, by the key of its name. A table's column that is not here was not written by this reader.
    pub(super) columns: BTreeMap<String, ColumnMemory>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) decimal_marks: SpellingHistory<DecimalMark>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) date_orders: SpellingHistory<DateOrder>,
}

/// What is known of one column beyond its type.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnMemory {
    /// A user chose its type, so that never grows.
    #[serde(skip_serializing_if = "is_default")]
    pub fixed: bool,
    /// It has values from before the table remembered how files are spelled.
    #[serde(skip_serializing_if = "is_default")]
    pub has_unknown_spellings: bool,
    /// It is text only because it has had nothing but `""`, `NA` and the like.
    #[serde(skip_serializing_if = "is_default")]
    pub only_blanks: bool,
    /// It has had integers that a double may not hold.
    #[serde(skip_serializing_if = "is_default")]
    pub wide_integers: bool,
    /// It has had times with an offset other than that of UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub local_times: bool,
    /// Its type has a time zone, but it has had times with no offset.
    #[serde(skip_serializing_if = "is_default")]
    pub times_without_offset: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The table that rows are read for.
#[derive(Debug, Default, Clone)]
pub struct TargetTable {
    /// `None` if there is no table yet, or its schema is to be replaced.
    pub schema: Option<SchemaRef>,
    pub memory: TableMemory,
    /// Its primary key. Every file must have these columns, and a row with no values is then only a gap in the file.
    pub pk: Vec<String>,
    /// The threads to read with. `None` is one for each core.
    pub threads: Option<usize>,
    /// Whether `schema` applies only to text files, so that Parquet and Arrow files keep their own types.
    pub only_for_text: bool,
}

impl TargetTable {
    /// The target for rows that will be compared with rows of `schema`. Text is read as exactly those types.
    pub fn fixed(schema: SchemaRef) -> Self {
        let fixed = ColumnMemory { fixed: true, ..ColumnMemory::default() };
        let columns = schema.fields().iter().map(|field| (name_key(field.name()), fixed)).collect();
        Self {
            schema: Some(schema),
            memory: TableMemory { columns, ..TableMemory::default() },
            only_for_text: true,
            ..Self::default()
        }
    }
}
