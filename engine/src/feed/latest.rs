//! Finds the latest of the rows that share a pk. It compares encoded rows (entries), so older rows are never decoded.

use std::{collections::HashMap, sync::Arc};

use arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use ripple_storage::{TableView, ZBatch, index::Cursor, names, row::Layout, schema::position};

use super::{
    Files,
    file_rows::{FILE_COLUMN, KIND_COLUMN, RowKind},
};
use crate::{Error, Result};

/// A row's place among all rows: the rank of its file, and then its number among the rows of its pk.
type Position = (i64, u64);

/// The position of the table's stored row, which comes before every row of a file.
const STORED: Position = (i64::MIN, 0);
/// Every kind of tagged row.
const KINDS: [RowKind; 3] = [RowKind::Row, RowKind::Delete, RowKind::Expired];

/// The latest row of a pk.
pub(super) enum Latest {
    /// The one that the table holds.
    Stored,
    /// An entry of the hidden table.
    Tagged(RowKind),
    /// No file has a row for the pk any more.
    Nothing,
}

/// What one pass over the rows of a pk found.
struct Comparison {
    /// The position of the latest row so far.
    best: Option<Position>,
    /// The position of the last row in file order.
    last: Position,
    /// The last row, if it has no `order_by` value.
    last_without_value: Option<Vec<u8>>,
    /// The position of the last delete that has no `order_by` value.
    last_delete_without_value: Option<Position>,
}

/// The rules that order the rows of a pk.
pub(super) struct RowOrder<'a> {
    table: &'a TableView,
    table_layout: Layout,
    /// The layout of tagged rows.
    layout: Layout,
    files: Option<&'a Files>,
    /// The rank of each file, by its id as entries encode it.
    ranks: HashMap<Vec<u8>, i64>,
    /// [`KINDS`], as entries encode them.
    kinds: Vec<Vec<u8>>,
    file_column: usize,
    kind_column: usize,
    /// The position of the `order_by` column in the table, and in tagged rows.
    order_columns: Option<(usize, usize)>,
}

impl<'a> RowOrder<'a> {
    /// Prepares to compare tagged rows of `layout`. It fails if `order_by` is not a column of `table`.
    pub fn new(
        table: &'a TableView,
        layout: &Layout,
        order_by: Option<&str>,
        files: Option<&'a Files>,
    ) -> Result<Self> {
        let find = |name: &str| {
            let found = position(table.schema(), name).zip(position(layout.schema(), name));
            found.ok_or_else(|| {
                let columns = names::list(table.schema().fields().iter().map(|field| field.name().as_str()));
                let table = table.name();
                Error::build(format!(
                    "the order_by of `{table}` names `{name}`, which is not among its columns: {columns}"
                ))
            })
        };
        let ids = files.iter().flat_map(|files| &files.in_order).map(|(id, _)| *id);
        Ok(Self {
            table,
            table_layout: table.layout()?,
            layout: layout.clone(),
            files,
            ranks: encoded(Arc::new(Int64Array::from_iter_values(ids)))?.into_iter().zip(0..).collect(),
            kinds: encoded(Arc::new(Int8Array::from_iter_values(KINDS.map(|kind| kind as i8))))?,
            file_column: layout.schema().index_of(FILE_COLUMN)?,
            kind_column: layout.schema().index_of(KIND_COLUMN)?,
            order_columns: order_by.map(find).transpose()?,
        })
    }

    /// The position of the `order_by` column in tagged rows.
    pub fn column(&self) -> Option<usize> {
        self.order_columns.map(|(_, tagged)| tagged)
    }

    /// Reads the kind of a tagged row.
    pub fn kind(&self, entry: &[u8]) -> RowKind {
        let value = self.layout.value(entry, self.kind_column);
        let found = KINDS.into_iter().zip(&self.kinds).find(|(_, encoded)| Some(encoded.as_slice()) == value);
        found.map_or(RowKind::Row, |(kind, _)| kind)
    }

    /// The `order_by` value of a tagged row, as bytes that sort as the values do.
    pub fn value<'e>(&self, entry: &'e [u8]) -> Option<&'e [u8]> {
        self.layout.value(entry, self.column()?)
    }

    /// The position of the row's file among all files, or -1 if there is no list of files.
    fn rank(&self, entry: &[u8]) -> i64 {
        let rank = self.layout.value(entry, self.file_column).and_then(|id| self.ranks.get(id));
        rank.copied().unwrap_or(-1)
    }

    /// The latest of `stored` and the tagged rows of `key`. If it is a tagged row, its entry is left in `winner`.
    ///
    /// `rows` has the rows of earlier runs as its index, and those of this run as its change.
    pub fn latest(&self, rows: &mut Cursor, key: &[u8], stored: Option<&[u8]>, winner: &mut Vec<u8>) -> Result<Latest> {
        let mut found = self.compare(rows, key, stored, STORED, winner)?;
        // A delete often has only the pk. With no value to compare, it removes all that came before it.
        if let Some(delete) = found.last_delete_without_value {
            found = self.compare(rows, key, stored, delete, winner)?;
        }
        match (found.best, found.last_without_value) {
            (best, Some(entry)) if best != Some(found.last) => Err(self.missing_value(&entry)),
            (None, _) => Ok(Latest::Nothing),
            (Some(STORED), _) => Ok(Latest::Stored),
            (Some(_), _) => Ok(Latest::Tagged(self.kind(winner))),
        }
    }

    /// One pass over the rows of `key` that are at `from` or later.
    fn compare(
        &self,
        rows: &mut Cursor,
        key: &[u8],
        stored: Option<&[u8]>,
        from: Position,
        winner: &mut Vec<u8>,
    ) -> Result<Comparison> {
        let stored_value =
            stored.zip(self.order_columns).and_then(|(entry, (column, _))| self.table_layout.value(entry, column));
        let best = (stored.is_some() && from == STORED).then_some(STORED);
        let mut found = Comparison { best, last: STORED, last_without_value: None, last_delete_without_value: None };
        rows.seek(key)?;
        let mut number = 0;
        while rows.advance()? {
            let entry = rows.entry();
            let position = (self.rank(entry), number);
            number += 1;
            if rows.after() <= 0 || position < from || self.is_outdated(rows, stored.is_some()) {
                continue;
            }
            let value = self.value(entry);
            let lacks_value = value.is_none() && self.order_columns.is_some();
            if lacks_value && self.kind(entry) == RowKind::Delete {
                found.last_delete_without_value = found.last_delete_without_value.max(Some(position));
            }
            if position > found.last {
                found.last = position;
                found.last_without_value = lacks_value.then(|| entry.to_vec());
            }
            let best_value = |best| if best == STORED { stored_value } else { self.value(winner) };
            if found.best.is_none_or(|best| (value, position) > (best_value(best), best)) {
                found.best = Some(position);
                entry.clone_into(winner);
            }
        }
        Ok(found)
    }

    /// Whether to ignore the current row because it is from an earlier run. With no list of files, the stored row
    /// stands for all earlier rows. Only earlier deletes still count, and only if no row is stored.
    fn is_outdated(&self, rows: &Cursor, is_stored: bool) -> bool {
        self.files.is_none() && rows.before() > 0 && (is_stored || self.kind(rows.entry()) != RowKind::Delete)
    }

    /// The error for a last row that has no `order_by` value, so that it cannot be compared.
    fn missing_value(&self, entry: &[u8]) -> Error {
        let column = self.column().map_or("", |column| self.layout.schema().field(column).name());
        Error::delta(format!(
            "the last row with the pk {} has no value in `{column}`, so it is unclear whether it is the latest in `{}`; \
             give it a value, or leave out order_by to let the last row win",
            self.describe_key(entry),
            self.table.name()
        ))
    }

    /// The error for a latest row whose values are gone.
    pub fn expired(&self, entry: &[u8]) -> Error {
        let file = self.files.and_then(|files| files.in_order.get(usize::try_from(self.rank(entry)).ok()?));
        let file = file.map_or("an archived file", |(_, name)| name);
        Error::delta(format!(
            "the row with the pk {} has to go back to its version in {file}, which the retention of `{}` has erased; \
             put that file back, or add the row or a delete for it to the corrected file",
            self.describe_key(entry),
            self.table.name()
        ))
    }

    /// The pk of `entry`, as text for an error.
    fn describe_key(&self, entry: &[u8]) -> String {
        let columns = self.table.table().pk.iter().filter_map(|name| position(self.layout.schema(), name));
        self.layout.describe_columns(entry, columns)
    }
}

/// Each of `values`, as entries encode it.
fn encoded(values: ArrayRef) -> Result<Vec<Vec<u8>>> {
    let rows = RecordBatch::try_from_iter([("value", values)])?;
    let entries = Layout::whole_row(rows.schema())?.encode(&ZBatch::uniform(rows, 1))?;
    Ok(entries.iter().map(|(entry, _)| entry.to_vec()).collect())
}
