//! `DESCRIBE` and `SUMMARIZE`, which give one row for each column of a table or a query.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::{
    common::DFSchema,
    logical_expr::{LogicalPlan, Values, lit},
};

use super::{Binder, Named, Relation, parse::SqlTokens};
use crate::{
    Result,
    dialect::{
        Value,
        aggregates::part_way,
        functions::call,
        types::{BIGINT, INTEGER, INTERVAL, TEXT},
    },
};

/// The quartiles that `SUMMARIZE` gives, by the names of their columns.
const QUARTILES: [(&str, &str); 3] = [("q25", "0.25"), ("q50", "0.5"), ("q75", "0.75")];

impl Binder<'_> {
    /// `DESCRIBE`. It reads no row.
    pub(super) fn describe(&mut self, rows: &Relation) -> Result<Relation> {
        let mut values = Vec::new();
        for (column, position) in rows.visible().zip(0_i64..) {
            let is_key = self.sources.iter().map(|source| &source.table).any(|table| {
                column.table == [table.pond.as_str(), table.table.as_str()] && table.pk.contains(&(position as usize))
            });
            let ty = call("typeof", [column.value.clone()])?.expr;
            let text = |text: Option<&str>| Value::constant(text).expr;
            // Every column may hold NULL, even one of the pk.
            let rest = [Some("YES"), is_key.then_some("PRI"), None, None].map(text);
            values.push([vec![lit(&column.name), ty], rest.into(), vec![lit(position)]].concat());
        }
        let names = ["column_name", "column_type", "null", "key", "default", "extra", "position"];
        let field =
            |name: &str| Field::new(self.fresh(name).name, if name == "position" { BIGINT } else { TEXT }, true);
        let schema = Arc::new(DFSchema::try_from(Schema::new(names.map(field).to_vec()))?);
        let mut described = Relation::of(LogicalPlan::Values(Values { schema, values }));
        described.columns.iter_mut().zip(names).for_each(|(column, name)| name.clone_into(&mut column.name));
        self.in_order_of_last(described)
    }

    /// `SUMMARIZE`. Each column is read on its own, so that a wide table needs no more memory than a narrow one.
    pub(super) fn summarize(&mut self, rows: &Relation) -> Result<Relation> {
        let mut summaries = Vec::new();
        for (column, position) in rows.visible().zip(0_i64..) {
            let mut summary = self.summary(rows, column.value.clone())?;
            let name = Named::new("column_name", Value::constant(column.name.as_str()));
            summary.columns.splice(..0, [name, Named::new("column_type", call("typeof", [column.value.clone()])?)]);
            summary.columns.push(Named::new("position", Value::constant(position)));
            summaries.push(summary);
        }
        let all = self.union_all(summaries)?;
        self.in_order_of_last(all)
    }

    /// The one row of statistics of `value` over `rows`.
    fn summary(&mut self, rows: &Relation, value: Value) -> Result<Relation> {
        let is_number = value.ty.is_numeric();
        let has_mean = is_number || value.ty.is_temporal() && value.ty != INTERVAL;
        let value = if value.ty.is_null() { value.cast(&INTEGER)? } else { value };
        let values = self.project(rows.plan.clone(), vec![Named::new("v", value)], vec![])?;
        let only_if = |applies: bool, sql| if applies { sql } else { "NULL" };
        let totals = format!(
            "SELECT min(v)::VARCHAR AS min, max(v)::VARCHAR AS max, {}::BIGINT AS approx_unique, {}::VARCHAR AS avg,
                {}::VARCHAR AS std, NULL::VARCHAR AS q25, NULL::VARCHAR AS q50, NULL::VARCHAR AS q75, count(*) AS count,
                (100 * (count(*) - count(v)) / nullif(count(*), 0))::DECIMAL(9,2) AS null_percentage
            FROM given",
            only_if(!has_mean, "count(DISTINCT v)"),
            only_if(has_mean, "avg(v)"),
            only_if(is_number, "stddev_samp(v)"),
        );
        let mut totals = self.query_over(&totals, &values)?;
        if !has_mean {
            return Ok(totals);
        }
        // The quartiles are those of `approx_quantile`. They are found among the distinct values, which are often few.
        let neighbours = QUARTILES.map(|(_, share)| {
            let index = format!("greatest(total::DOUBLE * {share} - 0.5, 0)");
            format!(
                "min(v) FILTER (upto > floor({index})), min(v) FILTER (upto > least(ceil({index}), total - 1)), min({index}) % 1"
            )
        });
        let ranked = format!(
            "SELECT count(*), {} FROM (
                SELECT v, sum(count(*)) OVER (ORDER BY v) AS upto, sum(count(*)) OVER () AS total
                FROM given WHERE v IS NOT NULL GROUP BY v)",
            neighbours.join(", ")
        );
        let ranked = self.query_over(&ranked, &values)?;
        let found: Vec<_> = ranked.columns.iter().map(|column| column.value.clone()).collect();
        let mut replacements = vec![("approx_unique", found[0].clone())];
        for ((name, _), parts) in QUARTILES.into_iter().zip(found[1..].chunks(3)) {
            replacements.push((name, part_way(parts[0].clone(), parts[1].clone(), parts[2].clone())?.cast(&TEXT)?));
        }
        for (name, value) in replacements {
            totals
                .columns
                .iter_mut()
                .filter(|column| column.name == name)
                .for_each(|column| column.value = value.clone());
        }
        totals.join(Relation::new(ranked.plan, vec![]), crate::recipe::How::Inner, &[], None)
    }

    /// Binds a query of our own, which reads `rows` as `given`.
    fn query_over(&mut self, sql: &str, rows: &Relation) -> Result<Relation> {
        let query = SqlTokens::new(sql)?.query()?;
        // A line and column of this text would be mistaken for those of the user's.
        let had_position = std::mem::replace(&mut self.error_has_position, true);
        self.ctes.push(("given".to_owned(), rows.clone()));
        let result = self.query(&query);
        self.ctes.pop();
        self.error_has_position = had_position;
        result
    }

    /// `rows` without their last column, and ordered by it.
    fn in_order_of_last(&mut self, mut rows: Relation) -> Result<Relation> {
        let order = rows.columns.pop().map(|position| position.value.expr.sort(true, false));
        self.project(rows.plan, rows.columns, Vec::from_iter(order))
    }
}
