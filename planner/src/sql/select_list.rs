//! The select list: its aliases and default names.

use sqlparser::ast::{Expr as Sql, SelectItem, SelectItemQualifiedWildcardKind};

use super::{Binder, Context, Named, from::name_parts, limits, naming::default_name, same_name, unsupported};
use crate::{Result, dialect::Value, error::invalid};

impl Binder<'_> {
    /// A column that passes through unchanged keeps its table's name.
    pub fn select_list(&mut self, items: &[SelectItem], cx: &mut Context) -> Result<Vec<Named>> {
        limits::check_columns(items.len())?;
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(sql) if let Some(columns) = self.for_each_column(sql, cx)? => {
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
}

fn is_name(sql: &Sql) -> bool {
    match sql {
        Sql::Nested(inner) => is_name(inner),
        _ => matches!(sql, Sql::Identifier(_) | Sql::CompoundIdentifier(_)),
    }
}
