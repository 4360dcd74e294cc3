//! `PIVOT` and `UNPIVOT` after a table. `PIVOT` becomes a filtered aggregate for each value, and `UNPIVOT` a union.

use datafusion::logical_expr::{Expr, Operator};
use sqlparser::ast::{Expr as Sql, ExprWithAlias, Ident, NullInclusion};

use super::{Binder, Clause, Context, Named, Relation, limits, naming::default_name};
use crate::{
    Result,
    dialect::{Value, coerce::common_type, compare::compare, types::TEXT},
    error::invalid,
};

/// The visible columns of `rows` that `used` does not read.
fn unused_columns(rows: &Relation, used: &[&Expr]) -> Vec<Named> {
    let is_used =
        |column: &Named| used.iter().any(|expr| !expr.column_refs().is_disjoint(&column.value.expr.column_refs()));
    rows.visible()
        .filter(|column| !is_used(column))
        .map(|column| Named::new(&column.name, column.value.clone()))
        .collect()
}

/// The name of the column of `rows` that equals `value`, or else the names of all columns that `value` reads.
fn names_read(rows: &Relation, value: &Value) -> Vec<String> {
    if let Some(column) = rows.visible().find(|column| column.value == *value) {
        return vec![column.name.clone()];
    }
    let read = value.expr.column_refs();
    let columns = rows.visible().filter(|column| !read.is_disjoint(&column.value.expr.column_refs()));
    columns.map(|column| column.name.clone()).collect()
}

impl Binder<'_> {
    /// `rows PIVOT (aggregates FOR key IN (values))`, grouped by every column that those do not read.
    pub(super) fn pivot(
        &mut self,
        rows: &Relation,
        aggregates: &[ExprWithAlias],
        key: &Sql,
        values: &[ExprWithAlias],
    ) -> Result<Relation> {
        limits::check_columns(aggregates.len() * values.len())?;
        let mut plain = Context::new(rows, Clause::Select);
        let key = plain.within(Clause::Row("PIVOT's FOR"), |cx| self.expr(key, cx))?;
        self.exprs(aggregates.iter().map(|aggregate| &aggregate.expr), &mut plain)?;
        // Only an aggregate's arguments leave the grouping. Its tie-breakers read every column, and do not count.
        let operands = plain.aggregates.iter().flat_map(|(call, _)| match call {
            Expr::AggregateFunction(call) => &call.params.args[..],
            _ => &[],
        });
        let mut outputs = unused_columns(rows, &operands.chain([&key.expr]).collect::<Vec<_>>());

        let mut cx = Context::new(rows, Clause::Having);
        cx.subqueries = std::mem::take(&mut plain.subqueries);
        cx.group_keys = outputs.iter().map(|output| output.value.clone()).collect();
        for entry in values {
            let value = match &entry.expr {
                Sql::Identifier(name) => Value::literal(&*name.value),
                sql => self.expr(sql, &mut Context::new(&Relation::unit(), Clause::Row("PIVOT's IN")))?,
            };
            let spelled = value.clone().cast(&TEXT)?.as_text().unwrap_or("NULL").to_owned();
            self.spellings.push(spelled.clone());
            let label = entry.alias.as_ref().map_or(spelled, |alias| alias.value.clone());
            cx.aggregate_only = Some(compare(key.clone(), Operator::IsNotDistinctFrom, value)?);
            for ExprWithAlias { expr, alias } in aggregates {
                let name = match alias {
                    Some(alias) => format!("{label}_{}", alias.value),
                    None if aggregates.len() > 1 => format!("{label}_{}", default_name(expr)),
                    None => label.clone(),
                };
                outputs.push(Named::new(name, self.expr(expr, &mut cx)?));
            }
        }
        let grouped = self.group(rows.plan.clone(), &vec![(0..cx.group_keys.len()).collect()], &cx)?;
        outputs.iter_mut().try_for_each(|output| grouped.rebase(&mut output.value.expr))?;
        self.project(grouped.rows.plan, outputs, vec![])
    }

    /// `rows UNPIVOT (value FOR name IN (columns))`.
    pub(super) fn unpivot(
        &mut self,
        rows: &Relation,
        (value, name): (&Sql, &Ident),
        columns: &[ExprWithAlias],
        nulls: Option<&NullInclusion>,
    ) -> Result<Relation> {
        let Sql::Identifier(value) = value else { return Err(invalid!("UNPIVOT takes one name for its values")) };
        let values =
            self.exprs(columns.iter().map(|column| &column.expr), &mut Context::new(rows, Clause::Row("UNPIVOT")))?;
        let kept = unused_columns(rows, &values.iter().map(|value| &value.expr).collect::<Vec<_>>());
        let side = |(column, own): (&ExprWithAlias, Value)| {
            // An expression is labelled with the column that it reads.
            let label = match (&column.alias, &names_read(rows, &own)[..]) {
                (Some(alias), _) => alias.value.clone(),
                (None, [name]) => name.clone(),
                _ => {
                    return Err(invalid!(
                        "each entry of UNPIVOT needs a label unless it reads exactly one column; write `{} AS label`",
                        column.expr
                    ));
                }
            };
            self.spellings.push(label.clone());
            let present = own.is_not_null();
            let added = [Named::new(&name.value, Value::constant(&*label)), Named::new(&value.value, own)];
            let side = Relation::new(rows.plan.clone(), [&kept[..], &added].concat());
            if nulls == Some(&NullInclusion::IncludeNulls) { Ok(side) } else { side.filter(present) }
        };
        common_type(&values, "UNPIVOT")?;
        let sides = columns.iter().zip(values).map(side).collect::<Result<_>>()?;
        self.union_all(sides)
    }
}
