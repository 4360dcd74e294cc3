//! The arguments of a run's calls on PostgreSQL.

use std::{collections::HashMap, sync::Arc};

use arrow::datatypes::DataType;
use arrow_pyarrow::PyArrowType;
use ripple_api::postgres::{Postgres, PostgresTable};

use crate::options::{TableOptions, with_options};

/// A table's name, its source, and the types that were chosen for its columns.
pub type Followed = (String, String, Vec<(String, PyArrowType<DataType>)>);

/// The database that libpq's variables name, with `settings` in place of some.
pub fn database(settings: HashMap<String, String>) -> Postgres {
    settings.into_iter().fold(Postgres::new(), |postgres, (keyword, value)| postgres.setting(keyword, value))
}

pub fn tables(followed: Vec<Followed>, options: TableOptions) -> Vec<PostgresTable> {
    let options = Arc::new(options);
    let table = |(name, source, types): Followed| {
        let options = options.clone();
        let table = PostgresTable::new(name, source).options(move |write| with_options!(write, options; retention));
        types.into_iter().fold(table, |table, (column, data_type)| table.column_type(column, data_type.0))
    };
    followed.into_iter().map(table).collect()
}
