//! Turns the stream's changes to one table into the engine's edits.

use ripple_engine::{
    Result,
    internal::follow::{Edit, EditLog},
};

use super::{Columns, TextRows};
use crate::postgres::server::{Relation, Shape, Value};

/// For each column of a table, its position in the stream's rows. A partition may have another order.
pub struct Route(Vec<Option<usize>>);

impl Route {
    /// The route from rows of `relation` to a table of `shape`, or `None` if they have other columns. They may lack
    /// those after the first `required`, which were added later.
    pub fn new(relation: &Relation, shape: &Shape, required: usize) -> Option<Self> {
        let mut positions = Vec::new();
        for (at, column) in shape.columns.iter().enumerate() {
            let position = relation.iter().position(|sent| {
                (&sent.name, sent.oid, sent.modifier) == (&column.name, column.oid, column.modifier)
                    && (sent.is_key || !shape.key.contains(&column.name))
            });
            positions.push(if at < required { Some(position?) } else { position });
        }
        (positions.iter().flatten().count() == relation.len()).then_some(Self(positions))
    }

    fn value<'a>(&self, row: &[Value<'a>], column: usize) -> Value<'a> {
        self.0[column].and_then(|position| row.get(position)).copied().unwrap_or(Value::Null)
    }
}

/// The edits to one table so far.
pub struct TableEdits {
    pub rows: TextRows,
    /// What each of `rows` does.
    edits: Vec<Edit>,
    pub log: EditLog,
}

impl TableEdits {
    pub fn new(columns: Columns, log: EditLog) -> Self {
        Self { rows: TextRows::new(columns), edits: Vec::new(), log }
    }

    /// Adds an insert, an update or a delete.
    pub fn push(&mut self, route: &Route, old: Option<&[Value<'_>]>, new: Option<&[Value<'_>]>) -> Result<()> {
        let old_value = |column| old.map_or(Value::Absent, |old| route.value(old, column));
        let new_value = |column| match new.map(|new| route.value(new, column)) {
            Some(Value::Absent) => old_value(column),
            value => value.unwrap_or(Value::Absent),
        };
        let key = &self.rows.columns.key;
        let loses_key = old.is_some() && key.iter().any(|column| old_value(*column) != new_value(*column));
        if loses_key {
            for column in 0..route.0.len() {
                let is_key = self.rows.columns.key.contains(&column);
                self.rows.push(column, text(old_value(column)).filter(|_| is_key));
            }
            self.edits.push(Edit::Delete);
        }
        if new.is_some() {
            let mut kept = Vec::new();
            for column in 0..route.0.len() {
                let value = new_value(column);
                kept.extend((value == Value::Absent).then_some(column));
                self.rows.push(column, text(value));
            }
            self.edits.push(if kept.is_empty() { Edit::Put } else { Edit::Update { kept, has_moved: loses_key } });
        }
        self.flush_if_full()
    }

    /// Notes that a whole row has been added to `rows`.
    pub fn put(&mut self) -> Result<()> {
        self.edits.push(Edit::Put);
        self.flush_if_full()
    }

    pub fn truncate(&mut self) {
        self.rows = TextRows::new(self.rows.columns.clone());
        self.edits.clear();
        self.log.clear();
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.rows.is_full() { self.flush() } else { Ok(()) }
    }

    /// Moves all edits to the log.
    pub fn flush(&mut self) -> Result<()> {
        if self.edits.is_empty() {
            return Ok(());
        }
        self.log.push(self.rows.finish()?, &std::mem::take(&mut self.edits))
    }
}

fn text(value: Value<'_>) -> Option<&str> {
    match value {
        Value::Text(text) => Some(text),
        Value::Null | Value::Absent => None,
    }
}
