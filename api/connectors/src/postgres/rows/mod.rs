//! Turns PostgreSQL's rows and changes, whose values are text, into Arrow batches and edits.

mod batch;
mod changes;
mod types;
mod values;

pub use self::{
    batch::TextRows,
    changes::{Route, TableEdits},
    types::Columns,
};
