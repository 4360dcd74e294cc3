//! A table's rows in the types that Delta has.

use std::sync::Arc;

use arrow::{
    array::RecordBatch,
    datatypes::{Schema, SchemaRef},
};
use delta_kernel::{engine::arrow_conversion::TryFromArrow, schema::StructType};
use ripple_engine::{
    Error, ErrorKind, Result,
    internal::{cast_as_sql, cast_exactly},
};
use ripple_storage::{
    Env, Part, TableView, ZBatch,
    index::{INDEX_FORMAT, Sorter, ZSet},
    row::Layout,
    schema::{Column, ColumnType, arrow_schema},
};

/// The columns of a published table.
pub struct Columns {
    /// Its key is the pk, or the whole row if there is no pk. Files are sorted by it.
    pub layout: Layout,
    /// The columns as Delta's log describes them.
    pub delta: StructType,
    /// Identifies the key and its encoding. The key ranges of files are valid only while it stays the same.
    pub key_id: String,
    /// Whether any value is a timestamp without a time zone, which readers support as an extra feature.
    pub has_local_times: bool,
    /// The table's columns once the values that Delta has no type for are text.
    spelled: SchemaRef,
}

impl Columns {
    /// The columns with which `table` is published.
    pub fn of(table: &TableView) -> Result<Self> {
        let spelled = map_columns(&table.table().columns, &mut |leaf| match leaf {
            ColumnType::Uuid | ColumnType::Time | ColumnType::Interval => ColumnType::Varchar,
            other => other.clone(),
        });
        let mut has_local_times = false;
        let published = map_columns(&spelled, &mut |leaf| {
            has_local_times |= matches!(leaf, ColumnType::Timestamp | ColumnType::TimestampNs);
            delta_type(leaf)
        });
        let schema = arrow_schema(&published);
        let delta = StructType::try_from_arrow(&*schema as &Schema).map_err(|error| {
            Error::new(ErrorKind::Build, format!("the columns of `{}` do not fit Delta: {error}", table.full_name()))
        })?;
        let (layout, key) = match table.pk() {
            [] => (Layout::whole_row(schema)?, published),
            pk => (Layout::keyed(schema, pk)?, pk.iter().map(|at| published[*at].clone()).collect()),
        };
        let key = serde_json::json!([INDEX_FORMAT, table.pk().is_empty(), key]).to_string();
        let key_id = format!("{:016x}", twox_hash::XxHash3_64::oneshot(key.as_bytes()));
        Ok(Self { layout, delta, key_id, has_local_times, spelled: arrow_schema(&spelled) })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.layout.schema()
    }

    /// The rows of `parts`, which have all of the table's columns, as entries of the [`layout`](Self::layout).
    pub fn sorted(&self, env: &Env, parts: Vec<Part>) -> Result<ZSet> {
        let sorter = Sorter::new(env);
        env.parallel(parts, |part| -> Result<()> {
            for batch in part.read() {
                let ZBatch { rows, weights } = batch?;
                sorter.push_rows(&self.layout, &ZBatch { rows: self.convert(&rows)?, weights })?;
            }
            Ok(())
        })?;
        Ok(sorter.finish()?)
    }

    /// `rows` in the published types. It fails if a value would not stay the same.
    fn convert(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(rows.num_columns());
        for ((array, spelled), published) in
            rows.columns().iter().zip(self.spelled.fields()).zip(self.schema().fields())
        {
            let needs_text = array.data_type() != spelled.data_type();
            let array = if needs_text { cast_as_sql(array, spelled.data_type()) } else { Ok(array.clone()) };
            columns.push(array.and_then(|array| cast_exactly(&array, published.data_type())).map_err(|why| {
                let message = format!("Delta cannot hold column `{}`: {why}; cast it in a query", published.name());
                Error::new(ErrorKind::Build, message)
            })?);
        }
        Ok(RecordBatch::try_new(Arc::clone(self.schema()), columns)?)
    }
}

/// The nearest type that Delta has.
fn delta_type(leaf: &ColumnType) -> ColumnType {
    use ColumnType as C;
    match leaf {
        C::Null => C::Varchar,
        C::Utinyint => C::Smallint,
        C::Usmallint => C::Integer,
        C::Uinteger => C::Bigint,
        C::Ubigint => C::Decimal(20, 0),
        C::TimestampNs => C::Timestamp,
        C::TimestamptzNs => C::Timestamptz,
        other => other.clone(),
    }
}

/// `columns` with each type that has no parts replaced, at any depth.
fn map_columns(columns: &[Column], replace: &mut dyn FnMut(&ColumnType) -> ColumnType) -> Vec<Column> {
    fn map(column_type: &ColumnType, replace: &mut dyn FnMut(&ColumnType) -> ColumnType) -> ColumnType {
        match column_type {
            ColumnType::List(item) => ColumnType::List(map(item, replace).into()),
            ColumnType::Struct(fields) => ColumnType::Struct(map_columns(fields, replace)),
            ColumnType::Map(key, value) => ColumnType::Map(map(key, replace).into(), map(value, replace).into()),
            leaf => replace(leaf),
        }
    }
    let column = |old: &Column| Column { name: old.name.clone(), column_type: map(&old.column_type, replace) };
    columns.iter().map(column).collect()
}
