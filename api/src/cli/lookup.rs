//! Finds the tables and Ponds that a command line names.

use std::{fmt, str::FromStr};

use ripple_engine::{Catchment, Error, ErrorKind, Result, TableInfo, internal::did_you_mean};

use crate::names::{TableRef, same};

/// A `POND.TABLE` argument. Unlike a [`TableRef`], it owns its text and always has a Pond.
#[derive(Clone)]
pub struct TableName {
    pub pond: String,
    pub table: String,
}

impl TableName {
    pub fn reference(&self) -> TableRef<'_> {
        TableRef::new(&self.pond, &self.table)
    }
}

impl FromStr for TableName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let TableRef { pond, table } = TableRef::parse(text);
        let pond = pond.ok_or("name the Pond and the table, as in sales.priced_line")?;
        Ok(Self { pond: pond.into(), table: table.into() })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reference().fmt(f)
    }
}

/// The table's name as `pond.table`.
pub fn full_name(table: &TableInfo) -> String {
    TableRef::new(&table.pond, &table.name).to_string()
}

/// The tables of every Pond.
pub async fn all_tables(catchment: &Catchment) -> Result<Vec<TableInfo>> {
    let mut tables = Vec::new();
    for pond in catchment.ponds().await? {
        tables.extend(catchment.tables(&pond).await?);
    }
    Ok(tables)
}

/// The table, or an error that suggests the nearest name.
pub async fn existing_table(catchment: &Catchment, name: &str) -> Result<TableInfo> {
    if let Some(table) = catchment.table_info(name).await? {
        return Ok(table);
    }
    Err(unknown("table", name, &all_tables(catchment).await?.iter().map(full_name).collect::<Vec<_>>()))
}

/// The Pond's name as it is stored, or an error that suggests the nearest.
pub async fn existing_pond(catchment: &Catchment, name: &str) -> Result<String> {
    let ponds = catchment.ponds().await?;
    ponds.iter().find(|pond| same(pond, name)).cloned().ok_or_else(|| unknown("Pond", name, &ponds))
}

/// The error for a table or Pond (`what`) that does not exist, with the nearest of the `known` names.
fn unknown(what: &str, name: &str, known: &[String]) -> Error {
    let advice = match did_you_mean(name, known.iter().map(String::as_str)) {
        _ if known.is_empty() => "; the Catchment is empty, so check --root".into(),
        nearest if nearest.is_empty() => "; `ls` lists what there is".into(),
        nearest => nearest,
    };
    Error::new(ErrorKind::Query, format!("there is no {what} `{name}`{advice}"))
}
