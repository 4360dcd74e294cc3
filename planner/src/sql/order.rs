//! `ORDER BY`, and the rule for ties: rows that tie are ordered by their input columns, from left to right.

use std::{collections::HashSet, sync::Arc};

use datafusion::logical_expr::{Case, Expr, LogicalPlan, Sort, SortExpr};
use sqlparser::ast::{self, Expr as Sql, OrderBy, OrderByExpr, OrderByKind, OrderByOptions};

use super::{Binder, Context, Named, Relation, collation::collation_key, same_name, star::columns_argument};
use crate::{
    Result,
    dialect::{Value, compare::packed},
    error::invalid,
};

/// The sort key for `value`. By default NULLs sort last in both directions. Inside a list or struct, NULL is always
/// greater than every value.
pub(super) fn sort_key(value: Value, options: OrderByOptions) -> SortExpr {
    let ascends = options.asc.unwrap_or(true);
    let nulls_first = options.nulls_first.unwrap_or(false);
    let Value { expr, ty, .. } = value.comparable();
    if !ty.is_nested() || ascends != nulls_first {
        return expr.sort(ascends, nulls_first);
    }
    // Arrow sorts inner and outer NULLs in the same way, so we sort by an encoding of the value instead.
    let bytes = (Box::new(expr.clone().is_not_null()), Box::new(packed(vec![expr.sort(true, false)]).expr));
    Expr::Case(Case::new(None, vec![bytes], None)).sort(ascends, nulls_first)
}

/// Sort keys that order any two rows that differ in `values`. The last keys separate values that compare as equal, such
/// as 0.0 and -0.0.
pub(super) fn tie_breakers<'a>(values: impl Iterator<Item = &'a Value> + Clone) -> Vec<SortExpr> {
    let values = values.filter(|value| !value.ty.is_null());
    let keys =
        values.clone().map(|value| value.clone().comparable().expr).chain(values.map(|value| value.expr.clone()));
    keys.map(|key| key.sort(true, false)).collect()
}

/// `order` followed by `ties`, without constant or repeated keys.
pub(super) fn total_order(order: Vec<SortExpr>, ties: Vec<SortExpr>) -> Vec<SortExpr> {
    let mut seen = HashSet::new();
    order
        .into_iter()
        .chain(ties)
        .filter(|key| key.expr.as_literal().is_none() && seen.insert(key.expr.clone()))
        .collect()
}

impl Relation {
    /// Sort keys that order all rows: the requested order, and then the columns.
    pub(super) fn ties(&self) -> Vec<SortExpr> {
        let columns = self.columns.iter().take(self.key_width.unwrap_or(usize::MAX));
        total_order(self.order.clone(), tie_breakers(columns.map(|column| &column.value)))
    }

    /// Puts the rows in their total order.
    pub fn sorted(mut self) -> Self {
        let keys = self.ties();
        if !keys.is_empty() {
            self.plan = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(self.plan), fetch: None });
        }
        self
    }
}

/// If `sql` is a bare number, returns the entry of `outputs` at that position.
pub(super) fn by_position<'a>(sql: &Sql, outputs: &'a [Named]) -> Result<Option<&'a Named>> {
    if let Sql::Nested(inner) = sql {
        return by_position(inner, outputs);
    }
    let Sql::Value(ast::ValueWithSpan { value: ast::Value::Number(number, _), .. }) = sql else { return Ok(None) };
    let output = number.parse::<usize>().ok().and_then(|position| outputs.get(position.checked_sub(1)?));
    output.map(Some).ok_or_else(|| invalid!("there is no column {number}: the select list has {}", outputs.len()))
}

impl Binder<'_> {
    /// Binds the `ORDER BY` of an aggregate or a window.
    pub(super) fn sort_keys(&mut self, keys: &[OrderByExpr], cx: &mut Context) -> Result<Vec<SortExpr>> {
        keys.iter().map(|key| Ok(sort_key(self.collated(&key.expr, cx)?, key.options))).collect()
    }

    /// Binds an entry of `ORDER BY` or `DISTINCT ON`. A bare name or number is looked up among `outputs` first.
    pub(super) fn output_or_expr(&mut self, sql: &Sql, outputs: &[Named], cx: &mut Context) -> Result<Value> {
        let output = match sql {
            Sql::Nested(inner) => return self.output_or_expr(inner, outputs, cx),
            Sql::Collate { expr, collation } => {
                return collation_key(self.output_or_expr(expr, outputs, cx)?, Some(collation));
            }
            Sql::Identifier(name) => outputs.iter().find(|output| same_name(&output.name, &name.value)),
            Sql::Value(value) if value.value.clone().into_string().is_some() => {
                return Err(invalid!(
                    "sorting by the text {value} has no effect; a column's name goes in double quotes"
                ));
            }
            _ => by_position(sql, outputs)?,
        };
        output.map_or_else(|| self.expr(sql, cx), |output| Ok(output.value.clone()))
    }

    /// Binds the `ORDER BY` of a query whose select list is `outputs`.
    pub(super) fn order_by(
        &mut self,
        order_by: &OrderBy,
        outputs: &[Named],
        cx: &mut Context,
    ) -> Result<Vec<SortExpr>> {
        match &order_by.kind {
            OrderByKind::All(options) => {
                Ok(outputs.iter().map(|output| sort_key(output.value.clone(), *options)).collect())
            }
            OrderByKind::Expressions(keys) => {
                let mut order = Vec::new();
                for key in keys {
                    let values = match columns_argument(&key.expr) {
                        Some(_) => self.values_of(&key.expr, cx)?,
                        None => vec![self.output_or_expr(&key.expr, outputs, cx)?],
                    };
                    order.extend(values.into_iter().map(|value| sort_key(value, key.options)));
                }
                Ok(order)
            }
        }
    }
}
