//! `*` with its options, and `COLUMNS(…)`, which repeats an expression for several columns.

use std::ops::ControlFlow;

use sqlparser::ast::{
    ExcludeSelectItem, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArguments, RenameSelectItem,
    WildcardAdditionalOptions, visit_expressions,
};

use super::{Binder, Clause, Context, Named, from::name_parts, same_name, unnest::expand_struct};
use crate::{
    Result,
    dialect::{Value, functions::call},
    error::invalid,
};

/// The argument of the first `COLUMNS(…)` in `sql`, unless a subquery or `unpack` comes before it.
pub(super) fn columns_argument(sql: &Sql) -> Option<FunctionArgExpr> {
    let found = visit_expressions(sql, |part| match part {
        Sql::Function(function) if function.name.to_string().eq_ignore_ascii_case("columns") => match &function.args {
            FunctionArguments::List(list) if let [FunctionArg::Unnamed(arg)] = &list.args[..] => {
                ControlFlow::Break(Some(arg.clone()))
            }
            _ => ControlFlow::Break(None),
        },
        Sql::Function(function) if matches!(function.args, FunctionArguments::Subquery(_)) => ControlFlow::Break(None),
        _ if unpack_argument(part).is_some() => ControlFlow::Break(None),
        Sql::Subquery(_) | Sql::Exists { .. } | Sql::InSubquery { .. } => ControlFlow::Break(None),
        _ => ControlFlow::Continue(()),
    });
    found.break_value().flatten()
}

/// The argument of `sql`, if that is a call of `unpack`.
fn unpack_argument(sql: &Sql) -> Option<&Sql> {
    let Sql::Function(function) = sql else { return None };
    let FunctionArguments::List(list) = &function.args else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &list.args[..] else { return None };
    matches!(name_parts(&function.name)[..], [name] if same_name(name, "unpack")).then_some(argument)
}

impl Binder<'_> {
    /// Binds one argument of a call, or one item of a list. `*COLUMNS(…)` gives several, and only those have names.
    pub(super) fn unpacked(&mut self, sql: &Sql, cx: &mut Context) -> Result<Vec<Named>> {
        match unpack_argument(sql).map(|argument| self.for_each_column(argument, cx)).transpose()?.flatten() {
            Some(columns) => Ok(columns),
            None => Ok(vec![Named::new("", self.expr(sql, cx)?)]),
        }
    }

    /// As [`for_each_column`](Self::for_each_column), under `alias`. In that, `\0` stands for the column's name, and `\1` to
    /// `\9` for the groups of the regular expression that chose it.
    pub(super) fn aliased_columns(&mut self, sql: &Sql, alias: &str, cx: &mut Context) -> Result<Option<Vec<Named>>> {
        let Some(mut columns) = self.for_each_column(sql, cx)? else { return Ok(None) };
        let pattern = match columns_argument(sql) {
            Some(FunctionArgExpr::Expr(Sql::Value(pattern))) => pattern.value.into_string(),
            _ => None,
        };
        for column in &mut columns {
            let mut parts = alias.split('\\');
            let mut name = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                match (part.chars().next().and_then(|digit| digit.to_digit(10)), &pattern) {
                    (Some(0), _) => name += &column.name,
                    (Some(group), Some(pattern)) => {
                        let args = [
                            Value::constant(&*column.name),
                            Value::constant(&**pattern),
                            Value::constant(i64::from(group)),
                        ];
                        name += call("regexp_extract", args)?.as_text().unwrap_or_default();
                    }
                    _ => {
                        return Err(invalid!(
                            "in the alias `{alias}`, a backslash must come before 0 or the number of a group"
                        ));
                    }
                }
                name += &part[1..];
            }
            column.name = name;
        }
        Ok(Some(columns))
    }

    /// If `sql` contains `COLUMNS(…)`, binds it once for each matching column. Each result has that column's name.
    pub(super) fn for_each_column(&mut self, sql: &Sql, cx: &mut Context) -> Result<Option<Vec<Named>>> {
        let Some(argument) = columns_argument(sql) else { return Ok(None) };
        let mut columns = match &argument {
            FunctionArgExpr::WildcardWithOptions(options) => self.star(&[], options, cx)?,
            FunctionArgExpr::QualifiedWildcard(table) => self.star(&name_parts(table), &Default::default(), cx)?,
            FunctionArgExpr::Wildcard => self.star(&[], &Default::default(), cx)?,
            FunctionArgExpr::Expr(choice) => self.matching_columns(choice, cx)?,
        };
        if columns.is_empty() {
            return Err(invalid!("COLUMNS({argument}) matches no column"));
        }
        for column in &mut columns {
            cx.each_column = Some((argument.to_string(), column.value.clone()));
            *column = Named::new(&column.name, self.expr(sql, cx)?);
        }
        cx.each_column = None;
        Ok(Some(columns))
    }

    /// The value of `sql`, or one for each column that its `COLUMNS(…)` chooses.
    pub(super) fn values_of(&mut self, sql: &Sql, cx: &mut Context) -> Result<Vec<Value>> {
        match self.for_each_column(sql, cx)? {
            Some(columns) => Ok(columns.into_iter().map(|column| column.value).collect()),
            None => Ok(vec![self.expr(sql, cx)?]),
        }
    }

    /// The columns that the argument of `COLUMNS` selects. It is a list of names, a regular expression or a lambda.
    fn matching_columns(&mut self, choice: &Sql, cx: &Context) -> Result<Vec<Named>> {
        let unit = super::Relation::unit();
        let mut constants = Context::new(&unit, Clause::Row("COLUMNS"));
        let choice = match choice {
            Sql::Lambda(test) => {
                let names: Vec<_> = cx.input.visible().map(|column| Value::constant(&*column.name)).collect();
                self.apply_lambda("list_filter", call("list_value", names)?, test, &mut constants)?
            }
            _ => self.expr(choice, &mut constants)?,
        };
        let mut columns = Vec::new();
        for column in cx.input.visible() {
            let name = Value::constant(&*column.name);
            let chosen = match choice.ty.is_nested() {
                true => call("list_contains", [choice.clone(), name])?,
                false => call("regexp_matches", [name, choice.clone()])?,
            };
            columns.extend((chosen == Value::constant(true)).then(|| column.clone()));
        }
        Ok(columns)
    }

    /// Expands `*` or `table.*`, with its `EXCLUDE`, `REPLACE` and `RENAME`.
    pub(super) fn star(
        &mut self,
        table: &[&str],
        options: &WildcardAdditionalOptions,
        cx: &mut Context,
    ) -> Result<Vec<Named>> {
        let mut columns: Vec<_> = cx.input.columns.iter().filter(|column| column.belongs_to(table)).cloned().collect();
        if columns.is_empty() {
            columns = struct_fields(table, cx)?;
        }
        let check = |columns: &[Named], table: &[&str], name: &str| {
            let listed = columns.iter().any(|column| same_name(&column.name, name));
            if listed { Ok(()) } else { Err(cx.input.no_such_column(table, name)) }
        };
        let excluded = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for parts in excluded.iter().map(name_parts) {
            let Some((name, table)) = parts.split_last() else { continue };
            check(&cx.input.columns, table, name).or_else(|_| check(&columns, table, name))?;
            columns.retain(|column| !(same_name(&column.name, name) && (table.is_empty() || column.belongs_to(table))));
        }
        let replaced = || options.opt_replace.iter().flat_map(|replace| &replace.items);
        let renamed = match &options.opt_rename {
            Some(RenameSelectItem::Single(rename)) => std::slice::from_ref(rename),
            Some(RenameSelectItem::Multiple(renames)) => renames,
            None => &[],
        };
        let named = replaced().map(|item| &item.column_name).chain(renamed.iter().map(|rename| &rename.ident));
        named.into_iter().try_for_each(|name| check(&columns, &[], &name.value))?;
        for column in &mut columns {
            column.hidden = false;
            if let Some(item) = replaced().find(|item| same_name(&item.column_name.value, &column.name)) {
                *column = Named::new(&item.column_name.value, self.expr(&item.expr, cx)?);
            }
            if let Some(rename) = renamed.iter().find(|rename| same_name(&rename.ident.value, &column.name)) {
                *column = Named::new(&rename.alias.value, column.value.clone());
            }
        }
        Ok(columns)
    }
}

/// Expands `column.*` to the fields of a struct column.
fn struct_fields(path: &[&str], cx: &Context) -> Result<Vec<Named>> {
    let (name, table) = path.split_last().ok_or_else(|| invalid!("`*` needs a FROM clause"))?;
    match cx.find(table, name)? {
        Some(value @ Value { ty: arrow::datatypes::DataType::Struct(_), .. }) => {
            expand_struct(Named::new(*name, value), 1)
        }
        _ => {
            let tables = cx.input.columns.iter().filter_map(|column| Some(column.table.last()?.as_str()));
            Err(invalid!("there is no table `{}` here{}", path.join("."), crate::did_you_mean(name, tables)))
        }
    }
}
