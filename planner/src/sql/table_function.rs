//! `unnest`, `range`, `generate_series`, `json_each` and `json_tree` in place of a table.

use arrow::datatypes::DataType;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableAlias, TableFactor};

use super::{
    Binder, Clause, Context, Named, Relation,
    tables_read::file_named,
    unnest::{expand_struct, positions, unnested},
};
use crate::{
    Result,
    dialect::{
        Call, Value,
        functions::{call, json},
    },
    error::invalid,
};

/// A function call in `FROM`. sqlparser has three different nodes for these.
pub(super) struct TableFunction<'a> {
    name: String,
    /// `None` for a named argument or a `*`.
    args: Vec<Option<&'a ast::Expr>>,
    with_ordinality: bool,
    alias: Option<&'a TableAlias>,
}

impl<'a> TableFunction<'a> {
    /// The table function that `factor` is, if it is one.
    pub fn of(factor: &'a TableFactor) -> Option<Self> {
        let plain = |arg: &'a FunctionArg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(sql)) => Some(sql),
            _ => None,
        };
        let (name, args, with_ordinality, alias) = match factor {
            TableFactor::Table {
                name,
                args: Some(ast::TableFunctionArgs { args, .. }),
                with_ordinality,
                alias,
                sample: None,
                ..
            }
            | TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                (name.to_string().to_lowercase(), args.iter().map(plain).collect(), with_ordinality, alias)
            }
            TableFactor::UNNEST { array_exprs, with_offset: false, with_ordinality, alias, .. } => {
                ("unnest".to_owned(), array_exprs.iter().map(Some).collect(), with_ordinality, alias)
            }
            _ => return None,
        };
        if file_named(factor).is_some() {
            return None;
        }
        Some(Self { name, args, with_ordinality: *with_ordinality, alias: alias.as_ref() })
    }
}

impl Binder<'_> {
    /// Joins each row of `left` to the rows that `function` returns for it.
    pub(super) fn table_function(&mut self, left: Relation, function: &TableFunction) -> Result<Relation> {
        let name = function.name.as_str();
        let walks_json = matches!(name, "json_each" | "json_tree");
        if !(walks_json || ["unnest", "range", "generate_series"].contains(&name)) {
            return Err(invalid!(
                "`{name}` is not a table function here: there are range, generate_series, unnest, json_each and json_tree; \
                 load a file as a table, or give `ripple-run query` its name alone, as in FROM 'sales.csv'"
            ));
        }
        let args = function.args.iter().map(|arg| arg.ok_or_else(|| invalid!("`{name}` takes only plain arguments")));
        let args = self.exprs(args.collect::<Result<Vec<_>>>()?, &mut Context::new(&left, Clause::Row("FROM")))?;
        let [list] = match name {
            "unnest" => Call::new(name, args).exactly()?,
            _ if walks_json => [json::nodes(Call::new(name, args), name == "json_tree")?],
            _ => [call(name, args)?],
        };
        let mut lists = vec![(name, list.clone())];
        if function.with_ordinality {
            lists.push(("ordinality", positions(list)?));
        }
        let mut columns = Vec::new();
        let mut pending = Vec::new();
        for (column_name, list) in lists {
            let DataType::List(item) = &list.ty else { return Err(Call::new(name, [list]).mismatch("a list")) };
            let column = self.fresh(column_name);
            columns.push(Named {
                table: vec![name.to_owned()],
                ..Named::new(column_name, Value::column(column.clone(), item.data_type().clone()))
            });
            pending.push((list.expr, column));
        }
        let mut items = Relation::new(unnested(left.plan, pending)?, columns);
        if walks_json {
            let fields = expand_struct(items.columns.remove(0), 1)?;
            items.columns.splice(..0, fields.into_iter().map(|field| Named { table: vec![name.to_owned()], ..field }));
            items = self.compute(items)?;
        }
        if let Some(alias) = function.alias {
            if alias.columns.is_empty() && !walks_json {
                items.columns[0].second_name =
                    Some(std::mem::replace(&mut items.columns[0].name, alias.name.value.clone()));
            }
            items = items.aliased(alias)?;
        }
        items.columns.splice(..0, left.columns);
        Ok(items)
    }
}
