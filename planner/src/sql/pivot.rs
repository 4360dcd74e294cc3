//! `PIVOT`, which becomes a filtered aggregate for each value of its keys.
//!
//! If the values are not listed, the catalog finds them by running a query. A stored output keeps them, and its plan
//! includes that query, maintained like the rest. A step fails with `PivotChanged` when its result is no longer the same.

use datafusion::logical_expr::{Expr, Operator};
use sqlparser::ast::{Expr as Sql, SelectItem};

use super::{
    Binder, Clause, Context, Named, Relation,
    aggregate::Arguments,
    limits,
    naming::default_name,
    table_operator::{GROUP_BY, IN, IN_QUERY, ON, TableOperator, parts},
};
use crate::{
    Result,
    dialect::{
        Call, Value,
        compare::compare,
        functions::call,
        logic::{self, connect},
        types::{TEXT, list_of},
    },
    error::invalid,
    logical::outer_references,
    recipe::How,
};

/// One value of a key, or one of each key: the name that it gives to its columns, and the test for its rows.
#[derive(Clone)]
struct Choice {
    labels: Vec<String>,
    tests: Vec<Value>,
}

/// The visible columns of `rows` that `used` does not read.
pub(super) fn unused_columns(rows: &Relation, used: &[&Expr]) -> Vec<Named> {
    let is_used =
        |column: &Named| used.iter().any(|expr| !expr.column_refs().is_disjoint(&column.value.expr.column_refs()));
    rows.visible()
        .filter(|column| !is_used(column))
        .map(|column| Named::new(&column.name, column.value.clone()))
        .collect()
}

impl Binder<'_> {
    /// Binds a `PIVOT` of `rows`. Without `GROUP BY`, it groups by every column that it does not otherwise read.
    pub(super) fn pivot(&mut self, rows: &Relation, operator: &TableOperator) -> Result<Relation> {
        let aggregates = operator.sections[0].1.iter().map(parts).collect::<Result<Vec<_>>>()?;
        let mut plain = Context::new(rows, Clause::Select);
        let mut choices = vec![Choice { labels: vec![], tests: vec![] }];
        let (mut keys, mut guards) = (Vec::new(), Vec::new());
        for (at, (_, entries)) in operator.sections.iter().enumerate().filter(|(_, (mark, _))| *mark == ON) {
            let key = parts(entries.first().ok_or_else(|| invalid!("PIVOT needs a column before IN"))?)?.0;
            let key = plain.within(Clause::Row("PIVOT's key"), |cx| self.exprs(row_of(key), cx))?;
            let own = match operator.sections.get(at + 1) {
                Some((IN, values)) => self.listed_choices(&key, values)?,
                Some((IN_QUERY, [query])) => self.found_choices(rows, &key, Some(parts(query)?.0), &mut guards)?,
                _ => self.found_choices(rows, &key, None, &mut guards)?,
            };
            limits::check_columns(choices.len() * own.len() * aggregates.len().max(1))?;
            let combine = |a: &Choice, b: &Choice| Choice {
                labels: [&a.labels[..], &b.labels].concat(),
                tests: [&a.tests[..], &b.tests].concat(),
            };
            choices = choices.iter().flat_map(|a| own.iter().map(move |b| combine(a, b))).collect();
            keys.extend(key);
        }
        self.exprs(aggregates.iter().map(|(sql, _)| *sql), &mut plain)?;
        let mut outputs = match operator.section(GROUP_BY) {
            Some(groups) => self.select_list(groups, &mut Context::new(rows, Clause::Row("PIVOT's GROUP BY")))?,
            None => {
                // Only an aggregate's arguments leave the grouping. Its tie-breakers read every column, and do not count.
                let operands = plain.aggregates.iter().flat_map(|(call, _)| match call {
                    Expr::AggregateFunction(call) => &call.params.args[..],
                    _ => &[],
                });
                unused_columns(rows, &operands.chain(keys.iter().map(|key| &key.expr)).collect::<Vec<_>>())
            }
        };
        outputs.iter_mut().for_each(|output| *output = Named::new(&output.name, output.value.clone()));

        let mut cx = Context::new(rows, Clause::Having);
        cx.subqueries = std::mem::take(&mut plain.subqueries);
        cx.group_keys = outputs.iter().map(|output| output.value.clone()).collect();
        for Choice { labels, tests } in choices {
            cx.aggregate_only = (!tests.is_empty()).then(|| connect(Operator::And, tests)).transpose()?;
            if aggregates.is_empty() && !labels.is_empty() {
                let count = self.add_aggregate(Arguments::of(Call::new("count", [])), false, &mut cx)?;
                outputs.push(Named::new(labels.join("_"), count));
            }
            for &(sql, alias) in &aggregates {
                let own = alias
                    .map(str::to_owned)
                    .or_else(|| (aggregates.len() > 1 || labels.is_empty()).then(|| default_name(sql)));
                let name = labels.iter().cloned().chain(own).collect::<Vec<_>>().join("_");
                outputs.push(Named::new(name, self.expr(sql, &mut cx)?));
            }
        }
        if outputs.is_empty() {
            return Err(invalid!("this PIVOT has no columns, since its key has no values; list them with IN (…)"));
        }
        let grouped = self.group(rows.plan.clone(), &vec![(0..cx.group_keys.len()).collect()], &cx)?;
        outputs.iter_mut().try_for_each(|output| grouped.rebase(&mut output.value.expr))?;
        let guarded =
            guards.into_iter().try_fold(grouped.rows, |rows, guard| rows.join(guard, How::Inner, &[], None))?;
        let mut result = self.project(guarded.plan, outputs, vec![])?;
        result.number_repeats();
        Ok(result)
    }

    /// The choices of `key IN (values)`.
    fn listed_choices(&mut self, key: &[Value], values: &[SelectItem]) -> Result<Vec<Choice>> {
        let mut choices = Vec::new();
        for entry in values {
            let (sql, alias) = parts(entry)?;
            if row_of(sql).len() != key.len() {
                return Err(invalid!("`{sql}` must have one value for each of the {} columns before IN", key.len()));
            }
            let mut choice = Choice { labels: vec![], tests: vec![] };
            for (sql, key) in row_of(sql).iter().zip(key) {
                let value = match sql {
                    Sql::Identifier(name) => Value::literal(&*name.value),
                    sql => self.expr(sql, &mut Context::new(&Relation::unit(), Clause::Row("PIVOT's IN")))?,
                };
                choice.labels.push(self.label(value.clone().cast(&TEXT)?.as_text().unwrap_or("NULL")));
                choice.tests.push(compare(key.clone(), Operator::IsNotDistinctFrom, value)?);
            }
            choices.push(Choice { labels: alias.map_or(choice.labels, |alias| vec![alias.to_owned()]), ..choice });
        }
        Ok(choices)
    }

    /// The choices among the values that `key` has in `rows`, or among those that `query` gives. For a stored output, adds
    /// to `guards` a relation of one row that fails when the values change.
    fn found_choices(
        &mut self,
        rows: &Relation,
        key: &[Value],
        query: Option<&Sql>,
        guards: &mut Vec<Relation>,
    ) -> Result<Vec<Choice>> {
        let [key] = key else { return Err(invalid!("a PIVOT on a row of columns needs IN with a list of rows")) };
        let key = key.clone().cast(&TEXT)?;
        let candidates = match query {
            Some(Sql::Subquery(query)) => self.query(query)?,
            _ => self.distinct(Relation::new(rows.plan.clone(), vec![Named::new("value", key.clone())]), vec![])?,
        };
        let [candidate] = &candidates.columns[..] else {
            return Err(invalid!("the query after IN must give one column"));
        };
        let text = candidate.value.clone().cast(&TEXT)?;
        let mut cx = Context::new(&candidates, Clause::Select);
        let list = Arguments { filter: Some(text.is_not_null()), ..Arguments::of(Call::new("list", [text])) };
        let list = self.add_aggregate(list, true, &mut cx)?;
        let list = logic::coalesce(vec![list, call("list_value", [])?])?;
        let listed = self.group(candidates.plan.clone(), &vec![vec![]], &cx)?.rows.plan;
        if outer_references(&listed)?.iter().any(|reference| self.is_enclosing(reference)) {
            return Err(invalid!("a PIVOT that reads an outer query's columns must list its values with IN (…)"));
        }

        let found = Relation::new(listed.clone(), vec![Named::new("values", list.clone())]).into_plan()?;
        let values = self.catalog.pivot_values(found)?;
        limits::check_columns(values.len())?;
        let constants: Vec<_> = values.iter().map(|value| Value::constant(value.as_str())).collect();
        if self.is_stored {
            let is_same = compare(list, Operator::Eq, call("list_value", constants.clone())?.cast(&list_of(TEXT))?)?;
            guards.push(Relation::new(listed, vec![]).filter(logic::pivot_unchanged(is_same)?)?);
        }
        let choice = |(value, constant): (&String, Value)| {
            Ok(Choice { labels: vec![self.label(value)], tests: vec![compare(key.clone(), Operator::Eq, constant)?] })
        };
        values.iter().zip(constants).map(choice).collect()
    }

    /// The part of a column's name that stands for a value with this text.
    fn label(&mut self, text: &str) -> String {
        self.spellings.push(text.to_owned());
        if text.is_empty() { "''".to_owned() } else { text.to_owned() }
    }
}

/// The values of `(a, b, …)`, or else `sql` alone.
pub(super) fn row_of(sql: &Sql) -> &[Sql] {
    if let Sql::Tuple(values) = sql { values } else { std::slice::from_ref(sql) }
}
