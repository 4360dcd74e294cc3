//! The select list: its aliases and default names.

use sqlparser::ast::{Expr as Sql, SelectItem, SelectItemQualifiedWildcardKind};

use super::{Binder, Context, Named, from::name_parts, limits, naming::default_name, same_name, unsupported};
use crate::{Result, dialect::Value, error::invalid};

impl Binder<'_> {
    /// Binds a select list. A column that passes through unchanged keeps its qualifier.
    pub fn select_list(&mut self, items: &[SelectItem], cx: &mut Context) -> Result<Vec<Named>> {
        limits::check_columns(items.len())?;
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::ExprWithAlias { expr, alias } => outputs.extend(self.aliased(expr, &alias.value, cx)?),
                SelectItem::UnnamedExpr(Sql::Named { expr, name }) => {
                    outputs.extend(self.aliased(expr, &name.value, cx)?)
                }
                SelectItem::UnnamedExpr(sql) if let Some(columns) = self.for_each_column(sql, cx)? => {
                    outputs.extend(columns)
                }
                SelectItem::UnnamedExpr(sql) if let Some(columns) = self.unnest_entry(sql, None, cx)? => {
                    outputs.extend(columns)
                }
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

    /// Binds `sql AS alias`, and makes the alias visible to later expressions.
    fn aliased(&mut self, sql: &Sql, alias: &str, cx: &mut Context) -> Result<Vec<Named>> {
        let outputs = match self.aliased_columns(sql, alias, cx)? {
            Some(columns) => columns,
            None if let Some(columns) = self.unnest_entry(sql, Some(alias), cx)? => columns,
            None => vec![Named::new(alias, Value { adapts: false, ..self.expr(sql, cx)? })],
        };
        outputs.iter().for_each(|output| cx.add_alias(output.clone()));
        Ok(outputs)
    }
}

/// Whether `sql` is only a column's name, possibly in brackets.
fn is_name(sql: &Sql) -> bool {
    match sql {
        Sql::Nested(inner) => is_name(inner),
        _ => matches!(sql, Sql::Identifier(_) | Sql::CompoundIdentifier(_)),
    }
}
