//! Binds sqlparser's syntax trees to DataFusion logical plans.
//!
//! DataFusion's own SQL planner resolves names, types and set operations differently from DuckDB, so this one takes its
//! place. It writes everything in a few kinds of node (scan, project, filter, join, aggregate, window, sort, limit,
//! union, unnest), with every cast and every tie-break spelled out, which leaves the two executors nothing to decide.

mod aggregate;
mod as_of;
mod call;
mod chain;
mod context;
mod enclosing;
mod expr;
mod frame;
mod from;
mod grammar;
mod group;
mod join;
mod lambda;
pub(crate) mod limits;
mod literal;
mod naming;
mod operator;
mod order;
mod over;
mod parameters;
pub(crate) mod parse;
mod pivot;
mod query;
mod relation;
mod respell;
mod row_limit;
mod select;
mod select_list;
mod set_operation;
mod star;
mod subquery;
mod table_function;
mod tables_read;
mod unnest;
mod window;

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use datafusion::common::Column;

pub(crate) use self::{
    context::{Clause, Context},
    relation::{Named, Relation, same_name},
};
pub use self::{
    parameters::{Param, with_parameters},
    tables_read::tables_read,
};
use crate::{PlanSource, catalog::Catalog};

/// The state of binding one definition.
pub(crate) struct Binder<'a> {
    catalog: &'a dyn Catalog,
    /// The tables read so far.
    pub sources: Vec<PlanSource>,
    /// The threshold of the tables that are read from here on.
    pub p: f64,
    /// The tables that `WITH` has named, innermost last.
    named: Vec<(String, Relation)>,
    /// The first column of each named table that has been read and that calls `random()` or the like.
    drawn: HashSet<Column>,
    /// The names that have become values or fields, where their letter case counts.
    pub spellings: Vec<String>,
    /// The queries around the one being bound, innermost last.
    enclosing: Vec<enclosing::Enclosing>,
    /// The type of each call's result, for a subquery that uses one before any plan gives it.
    promised: HashMap<Column, DataType>,
    /// How many expressions have been bound. `COLUMNS` and `PIVOT` bind theirs again and again.
    expressions: usize,
    /// How many names have been made up.
    serial: usize,
    expression_depth: usize,
    /// The length of all the SQL seen, by which an expression may grow.
    pub source_bytes: usize,
    /// Whether the error on its way out already says where it is.
    placed: bool,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a dyn Catalog) -> Self {
        Self {
            catalog,
            sources: vec![],
            p: 1.0,
            named: vec![],
            drawn: HashSet::new(),
            spellings: vec![],
            enclosing: vec![],
            promised: HashMap::new(),
            expressions: 0,
            serial: 0,
            expression_depth: 0,
            source_bytes: 0,
            placed: false,
        }
    }

    /// A name that nothing else in the plan has. The user's names live only in [`Relation`]s, until the very end.
    fn fresh(&mut self, hint: &str) -> Column {
        self.serial += 1;
        Column::new_unqualified(format!("{}#{}", hint.chars().take(40).collect::<String>(), self.serial))
    }
}

/// The error for SQL that parses but has no meaning here.
fn unsupported(what: impl std::fmt::Display) -> crate::Error {
    let what = what.to_string();
    let shown: String = what.chars().take(100).collect();
    crate::error::invalid!("`{shown}{}` is not supported", if shown.len() < what.len() { "…" } else { "" })
}
