//! Binds sqlparser's syntax trees to DataFusion logical plans. To bind is to resolve names and types.
//!
//! DataFusion's own SQL planner resolves names, types and set operations differently from DuckDB, so this binder
//! replaces it. It uses only a few kinds of node: scan, project, filter, join, aggregate, window, sort, limit, union
//! and unnest. Every cast and tie-break is explicit in the plan, so the two executors cannot decide them differently.

mod aggregate;
mod as_of;
mod call;
mod chain;
mod collation;
mod context;
mod describe;
mod enclosing;
mod expr;
mod fill;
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
mod sample;
mod select;
mod select_list;
mod set_operation;
mod shorthand;
mod star;
mod subquery;
mod table_function;
mod table_operator;
mod tables_read;
mod token_tree;
mod unnest;
mod unpivot;
mod view;
mod window;

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow::datatypes::DataType;
use datafusion::common::Column;

pub(crate) use self::{
    context::{Clause, Context},
    relation::{Named, Relation, same_name},
};
pub use self::{
    parameters::{Param, with_parameters},
    tables_read::{files_read, tables_read},
};
use crate::{
    PlanSource, UserFunction,
    catalog::{Catalog, View},
};

/// The state of binding one definition.
pub(crate) struct Binder<'a> {
    catalog: &'a dyn Catalog,
    /// The tables read so far.
    pub sources: Vec<PlanSource>,
    /// The threshold of the tables that are read from here on.
    pub p: Option<f64>,
    /// Whether the plan is that of a stored output, and so is used again in later runs.
    pub is_stored: bool,
    /// The tables that `WITH` has named, innermost last.
    ctes: Vec<(String, Relation)>,
    /// The views whose queries are being bound, innermost last.
    open_views: Vec<View>,
    /// Marks, by its first column, each `WITH` query that calls a function such as `random()` and has been read. A
    /// second read would give other values, and is refused.
    volatile_ctes_read: HashSet<Column>,
    /// Names that ended up in values or struct fields. Their letter case matters, so they are added to the fingerprint.
    pub spellings: Vec<String>,
    /// The normal form of each view's query that was read.
    pub view_tokens: Vec<String>,
    /// The users' functions that have been called, by name.
    pub user_functions: BTreeMap<String, UserFunction>,
    /// The queries around the one being bound, innermost last.
    enclosing: Vec<enclosing::Enclosing>,
    /// The result type of each aggregate, window or `unnest` call. A subquery may use one before its plan node exists.
    promised: HashMap<Column, DataType>,
    /// How many expressions have been bound. `COLUMNS` and `PIVOT` bind the same expression many times.
    expressions: usize,
    /// How many column names have been generated.
    generated_names: usize,
    expression_depth: usize,
    /// The total length of the SQL so far. The limit on an expression's size grows with it.
    pub source_bytes: usize,
    /// Whether the error that is being returned already has a line and column.
    error_has_position: bool,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a dyn Catalog) -> Self {
        Self {
            catalog,
            sources: vec![],
            p: Some(1.0),
            is_stored: false,
            ctes: vec![],
            open_views: vec![],
            volatile_ctes_read: HashSet::new(),
            spellings: vec![],
            view_tokens: vec![],
            user_functions: BTreeMap::new(),
            enclosing: vec![],
            promised: HashMap::new(),
            expressions: 0,
            generated_names: 0,
            expression_depth: 0,
            source_bytes: 0,
            error_has_position: false,
        }
    }

    /// Generates a column name that is unique in the plan. The user's names are kept in [`Relation`]s, and enter the
    /// plan only in its final projection.
    fn fresh(&mut self, hint: &str) -> Column {
        self.generated_names += 1;
        Column::new_unqualified(format!("{}#{}", hint.chars().take(40).collect::<String>(), self.generated_names))
    }
}

/// The error for SQL that parses but is not supported.
fn unsupported(what: impl std::fmt::Display) -> crate::Error {
    let what = what.to_string();
    let shown: String = what.chars().take(100).collect();
    crate::error::invalid!("`{shown}{}` is not supported", if shown.len() < what.len() { "…" } else { "" })
}
