//! The select list: `*` with its options, aliases and default names.

use sqlparser::ast::{
    ExcludeSelectItem, Expr as Sql, RenameSelectItem, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};

use super::{Binder, Context, Named, from::name_parts, limits, naming::default_name, same_name, unsupported};
use crate::{
    Result,
    dialect::{Value, functions::call},
    error::invalid,
};

impl Binder<'_> {
    /// A column that passes through unchanged keeps its table's name.
    pub fn select_list(&mut self, items: &[SelectItem], cx: &mut Context) -> Result<Vec<Named>> {
        limits::check_columns(items.len())?;
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(sql) => {
                    let value = Value { adapts: false, ..self.expr(sql, cx)? };
                    let name = default_name(sql);
                    let source = cx
                        .input
                        .columns
                        .iter()
                        .find(|column| is_name(sql) && same_name(&column.name, &name) && column.value == value);
                    outputs.push(
                        source.map_or_else(
                            || Named::new(name, value),
                            |column| Named { hidden: false, ..column.clone() },
                        ),
                    );
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let output = Named::new(&alias.value, Value { adapts: false, ..self.expr(expr, cx)? });
                    cx.aliases.push(output.clone());
                    outputs.push(output);
                }
                SelectItem::Wildcard(options) => outputs.extend(self.star(&[], options, cx)?),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    outputs.extend(self.star(&name_parts(table), options, cx)?);
                }
                other => return Err(unsupported(other)),
            }
            limits::check_columns(outputs.len())?;
        }
        if outputs.is_empty() {
            return Err(invalid!("the select list has no columns"));
        }
        Ok(outputs)
    }

    fn star(&mut self, table: &[&str], options: &WildcardAdditionalOptions, cx: &mut Context) -> Result<Vec<Named>> {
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

fn is_name(sql: &Sql) -> bool {
    match sql {
        Sql::Nested(inner) => is_name(inner),
        _ => matches!(sql, Sql::Identifier(_) | Sql::CompoundIdentifier(_)),
    }
}

/// `column.*`, where `path` names no table.
fn struct_fields(path: &[&str], cx: &Context) -> Result<Vec<Named>> {
    let (name, table) = path.split_last().ok_or_else(|| invalid!("`*` needs a FROM clause"))?;
    match cx.find(table, name)? {
        Some(ref value @ Value { ty: arrow::datatypes::DataType::Struct(ref fields), .. }) => {
            let field =
                |name: &str| Ok(Named::new(name, call("struct_extract", [value.clone(), Value::constant(name)])?));
            fields.iter().map(|member| field(member.name())).collect()
        }
        _ => {
            let tables = cx.input.columns.iter().filter_map(|column| Some(column.table.last()?.as_str()));
            Err(invalid!("there is no table `{}` here{}", path.join("."), crate::did_you_mean(name, tables)))
        }
    }
}
