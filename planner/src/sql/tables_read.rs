//! The tables and files that a query names, found without a catalog.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Query, SetExpr, TableFactor, Visit, Visitor};

use super::{from::name_parts, limits::with_deep_stack, parse::SqlTokens, same_name};
use crate::Result;

/// Each table that `sql` reads, as `pond.table` or a bare name, once and in order of first mention.
///
/// # Errors
///
/// If `sql` is not one query.
pub fn tables_read(sql: &str) -> Result<Vec<String>> {
    Ok(TableFinder::of(sql)?.tables)
}

/// Each file that `sql` reads, once and in order of first mention.
///
/// # Errors
///
/// If `sql` is not one query.
pub fn files_read(sql: &str) -> Result<Vec<String>> {
    Ok(TableFinder::of(sql)?.files)
}

/// The path, if `factor` is `'sales.csv'` or a call such as `read_csv('sales.csv')`. No table's name has a dot or a slash.
pub(super) fn file_named(factor: &TableFactor) -> Option<String> {
    const READERS: [&str; 7] =
        ["read_csv", "read_csv_auto", "read_parquet", "read_json", "read_json_auto", "read_ndjson", "read_xlsx"];
    const ENDINGS: [&str; 6] = ["csv", "tsv", "parquet", "json", "jsonl", "gz"];
    let TableFactor::Table { name, args, .. } = factor else { return None };
    let [name] = &name.0[..] else { return None };
    let name = name.as_ident()?;
    match args.as_ref().map(|args| &args.args[..]) {
        None if name.quote_style == Some('\'') => name.value.contains(['.', '/']).then(|| name.value.clone()),
        // Other quotes are more often a mistake for `"pond"."table"`, so the ending must be that of a file.
        None => {
            let (_, ending) = name.value.rsplit_once('.')?;
            ENDINGS.iter().any(|known| same_name(known, ending)).then(|| name.value.clone())
        }
        Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(path)))]) => {
            path.value.clone().into_string().filter(|_| READERS.iter().any(|reader| same_name(reader, &name.value)))
        }
        Some(_) => None,
    }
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
    files: Vec<String>,
}

impl TableFinder {
    fn of(sql: &str) -> Result<Self> {
        with_deep_stack(|| {
            let mut finder = Self::default();
            let _ = SqlTokens::new(sql)?.query()?.visit(&mut finder);
            Ok(finder)
        })
    }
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
        if let Some(path) = file_named(factor) {
            self.files.extend((!self.files.contains(&path)).then_some(path));
        } else if let TableFactor::Table { name, args: None, .. } = factor {
            let name = name_parts(name).join(".");
            let named = self.scopes.iter().flat_map(|(names, in_force)| names.iter().take(*in_force));
            if !named.chain(&self.tables).any(|known| same_name(known, &name)) {
                self.tables.push(name);
            }
        }
        ControlFlow::Continue(())
    }
}
