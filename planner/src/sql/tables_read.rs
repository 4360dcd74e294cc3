//! The tables that a query names, found without a catalog.

use std::ops::ControlFlow;

use sqlparser::ast::{Query, SetExpr, TableFactor, Visit, Visitor};

use super::{from::name_parts, limits::with_deep_stack, parse::SqlTokens, same_name};
use crate::Result;

/// Each table that `sql` reads, as `pond.table` or a bare name, once and in order of first mention.
///
/// # Errors
///
/// If `sql` is not one query.
pub fn tables_read(sql: &str) -> Result<Vec<String>> {
    with_deep_stack(|| {
        let mut finder = TableFinder::default();
        let _ = SqlTokens::new(sql)?.query()?.visit(&mut finder);
        Ok(finder.tables)
    })
}

/// Whether `body` reads a table of this name.
pub(super) fn reads(body: &SetExpr, table: &str) -> bool {
    let mut finder = TableFinder::default();
    let _ = body.visit(&mut finder);
    finder.tables.iter().any(|name| same_name(name, table))
}

/// Collects the tables that a query reads, skipping the names that `WITH` defines.
#[derive(Default)]
struct TableFinder {
    /// For each query being visited, the names that its `WITH` defines, and how many of them are in scope so far.
    scopes: Vec<(Vec<String>, usize)>,
    tables: Vec<String>,
}

impl Visitor for TableFinder {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let names = query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| cte.alias.name.value.clone());
        let recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push((names.collect(), recursive.into()));
        ControlFlow::Continue(())
    }

    /// The `WITH` queries are visited first, and each name comes into scope when its query ends.
    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some((_, in_force)) = self.scopes.last_mut() {
            *in_force += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: None, .. } = factor {
            let name = name_parts(name).join(".");
            let named = self.scopes.iter().flat_map(|(names, in_force)| names.iter().take(*in_force));
            if !named.chain(&self.tables).any(|known| same_name(known, &name)) {
                self.tables.push(name);
            }
        }
        ControlFlow::Continue(())
    }
}
