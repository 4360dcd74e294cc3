//! `GROUP BY`. Grouping sets become a union of plain aggregates.

use std::sync::Arc;

use datafusion::{
    common::{
        Column,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Aggregate, Expr, LogicalPlan, SortExpr, lit},
};
use sqlparser::ast::{Expr as Sql, GroupByExpr};

use super::{Binder, Context, Named, Relation, order::by_position, relation::values_of, unsupported};
use crate::{
    Error, Result,
    dialect::{Value, holds_intervals},
    error::invalid,
    logical::{columns_read, outer_references, projection, subquery_of_mut, union},
    metric::AggFunction,
};

/// The most grouping sets in one `GROUP BY`.
const MAX_SETS: usize = 1024;

/// Each grouping set, as positions among the group keys.
pub(super) type Sets = Vec<Vec<usize>>;

/// `count(value)`.
pub(super) fn count(value: Expr) -> Expr {
    AggFunction::Count.udaf().call(vec![value])
}

/// The result of a grouping, with what is needed to rewrite expressions over its input as expressions over its rows.
pub(super) struct Grouped<'a> {
    pub rows: Relation,
    input: &'a Relation,
    /// Each key's expression over the input, and its column in `rows`.
    keys: Vec<(Expr, Expr)>,
    /// The same pairs as outer references, for use in subqueries. Keys that are plain columns need none.
    outer_keys: Vec<(Expr, Expr)>,
}

impl Binder<'_> {
    /// Adds the keys of `GROUP BY` to `cx`, and returns its grouping sets. Returns `None` if there is no `GROUP BY`.
    pub(super) fn group_by(
        &mut self,
        group_by: &GroupByExpr,
        outputs: &[Named],
        cx: &mut Context,
    ) -> Result<Option<Sets>> {
        let entries = match group_by {
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let plain = outputs.iter().filter(|output| cx.features(&output.value.expr).is_empty());
                let varies = |expr: &Expr| !columns_read(expr).is_empty() || expr.is_volatile();
                let plain: Vec<_> = plain.filter(|output| varies(&output.value.expr)).collect();
                let keys: Vec<_> = plain.into_iter().map(|output| key_position(output.value.clone(), cx)).collect();
                return Ok((!keys.is_empty()).then(|| vec![keys]));
            }
            GroupByExpr::Expressions(entries, modifiers) if modifiers.is_empty() => entries,
            other => return Err(unsupported(other)),
        };
        let mut sets = vec![vec![]];
        for entry in entries {
            let choices = self.grouping_sets_of(entry, outputs, cx)?;
            check_sets(sets.len() * choices.len())?;
            sets = sets.iter().flat_map(|set| choices.iter().map(move |choice| [&set[..], choice].concat())).collect();
        }
        Ok((!entries.is_empty()).then_some(sets))
    }

    /// The sets that one entry of `GROUP BY` stands for.
    fn grouping_sets_of(&mut self, entry: &Sql, outputs: &[Named], cx: &mut Context) -> Result<Sets> {
        match entry {
            Sql::GroupingSets(entries) => {
                let mut sets = Vec::new();
                for entry in entries.iter().flatten() {
                    sets.extend(self.grouping_sets_of(entry, outputs, cx)?);
                    check_sets(sets.len())?;
                }
                Ok(sets)
            }
            Sql::Rollup(parts) | Sql::Cube(parts) => {
                let parts =
                    parts.iter().flatten().map(|part| self.keys(part, outputs, cx)).collect::<Result<Sets>>()?;
                if matches!(entry, Sql::Rollup(_)) {
                    check_sets(parts.len())?;
                    return Ok((0..=parts.len()).rev().map(|length| parts[..length].concat()).collect());
                }
                check_sets(1 << parts.len().min(31))?;
                let subset = |bits: usize| {
                    (0..parts.len()).filter(|at| bits >> at & 1 == 1).flat_map(|at| parts[at].clone()).collect()
                };
                Ok((0..1 << parts.len()).rev().map(subset).collect())
            }
            keys => Ok(vec![self.keys(keys, outputs, cx)?]),
        }
    }

    /// Binds one key, or several in brackets, and returns their positions among the group keys.
    fn keys(&mut self, sql: &Sql, outputs: &[Named], cx: &mut Context) -> Result<Vec<usize>> {
        let key = |sql| {
            let value = match by_position(sql, outputs)? {
                Some(output) => cx.reuse(output)?,
                None => self.expr(sql, cx)?,
            };
            Ok(key_position(value, cx))
        };
        let keys = if let Sql::Tuple(keys) = sql { &keys[..] } else { std::slice::from_ref(sql) };
        keys.iter().map(key).collect()
    }

    /// Plans the aggregates that `cx` has collected, once for each of `sets`. `plan` is the input after `WHERE`.
    pub(super) fn group<'a>(&mut self, plan: LogicalPlan, sets: &Sets, cx: &Context<'a>) -> Result<Grouped<'a>> {
        let names: Vec<_> = cx.group_keys.iter().map(|_| self.fresh("key")).collect();
        let mut calls: Vec<_> = cx.aggregates.iter().map(|(call, column)| call.clone().alias(&column.name)).collect();
        if calls.is_empty() && sets.iter().any(Vec::is_empty) {
            calls.push(count(lit(1_i64)).alias(self.fresh("count").name));
        }
        let input = Arc::new(plan);
        let mut branches = Vec::new();
        for set in sets {
            let keys = || cx.group_keys.iter().zip(&names).enumerate().map(|(at, key)| (set.contains(&at), key));
            let by = keys().filter(|(used, _)| *used).map(|(_, (key, name))| (key.clone(), name.clone()));
            let groups = self.groups(input.clone(), by.collect(), calls.clone())?;
            let key = |(used, (key, name)): (bool, (&Value, &Column))| {
                Ok(if used { Expr::Column(name.clone()) } else { Value::null(&key.ty)?.expr.alias(&name.name) })
            };
            let mut columns = keys().map(key).collect::<Result<Vec<_>>>()?;
            for (arguments, column) in &cx.groupings {
                columns.push(lit(grouping_bits(arguments, &cx.group_keys, set)?).alias(&column.name));
            }
            columns.extend(cx.aggregates.iter().map(|(_, column)| Expr::Column(column.clone())));
            branches.push(projection(groups, columns)?);
        }
        let groups = union(branches)?;
        // A key that is a plain column gets that column's name back, because subqueries refer to it by that name.
        let mut columns: Vec<_> = values_of(&groups).map(|value| value.expr).collect();
        for (column, key) in columns.iter_mut().zip(&cx.group_keys) {
            if let Expr::Column(original) = &key.expr {
                *column = column.clone().alias_qualified(original.relation.clone(), &original.name);
            }
        }
        let mut rows = Relation::of(projection(groups, columns)?);
        rows.key_width = (sets.len() == 1).then_some(names.len());
        let keys = cx.group_keys.iter().zip(&rows.columns).filter(|(key, _)| key.as_constant().is_none());
        let outer_keys = keys.clone().filter(|(key, _)| key.expr.try_as_col().is_none()).map(|(key, column)| {
            Ok((self.as_outer_reference(cx.input, key)?.expr, self.as_outer_reference(&rows, &column.value)?.expr))
        });
        let outer_keys = outer_keys.collect::<Result<_>>()?;
        let keys = keys.map(|(key, column)| (key.expr.clone(), column.value.expr.clone())).collect();
        Ok(Grouped { rows, input: cx.input, keys, outer_keys })
    }

    /// Groups `relation` by all of its columns, and computes `calls` for each group. Its order may use only those
    /// columns.
    pub(super) fn distinct(&mut self, relation: Relation, calls: Vec<Expr>) -> Result<Relation> {
        let Relation { plan, mut columns, mut order, .. } = relation;
        let mut keys = Vec::new();
        for column in &mut columns {
            let name = self.fresh(&column.name);
            let key = std::mem::replace(&mut column.value.expr, name.clone().into());
            keys.push((Value { expr: key.clone(), ..column.value.clone() }, name));
            column.value.adapts = false;
            let renamed = [(key, column.value.expr.clone())];
            order.iter_mut().try_for_each(|key: &mut SortExpr| substitute(&mut key.expr, &renamed))?;
        }
        Ok(Relation { order, ..Relation::new(self.groups(Arc::new(plan), keys, calls)?, columns) })
    }

    /// Plans one aggregate node that computes `calls`. Each key is returned in the column that it is paired with.
    fn groups(
        &mut self,
        input: Arc<LogicalPlan>,
        keys: Vec<(Value, Column)>,
        mut calls: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let mut by = Vec::new();
        for (key, mut column) in keys {
            // 1 month and 30 days are equal, so intervals are grouped by length. The group shows one of its own
            // intervals.
            if holds_intervals(&key.ty) {
                calls.push(AggFunction::Min.udaf().call(vec![key.clone().canonical().expr]).alias(column.name));
                column = self.fresh("length");
            }
            by.push(key.comparable().expr.alias(column.name));
        }
        Ok(LogicalPlan::Aggregate(Aggregate::try_new(input, by, calls)?))
    }
}

/// The position of `key` among the group keys of `cx`. It is added if it is new.
fn key_position(key: Value, cx: &mut Context) -> usize {
    cx.group_keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
        cx.group_keys.push(key);
        cx.group_keys.len() - 1
    })
}

fn check_sets(count: usize) -> Result<()> {
    if count > MAX_SETS {
        return Err(Error::Limit(format!(
            "this GROUP BY has more than {MAX_SETS} grouping sets; list those that you need"
        )));
    }
    Ok(())
}

/// The value of `grouping(arguments)` for the rows of one grouping `set`.
fn grouping_bits(arguments: &[Expr], keys: &[Value], set: &[usize]) -> Result<i64> {
    arguments.iter().try_fold(0, |bits, argument| match keys.iter().position(|key| key.expr == *argument) {
        Some(key) => Ok(bits << 1 | i64::from(!set.contains(&key))),
        None => Err(invalid!("each argument of `grouping` must be in the GROUP BY")),
    })
}

/// For each pair, replaces the first expression with the second inside `expr`. The outermost match wins.
fn substitute(expr: &mut Expr, pairs: &[(Expr, Expr)]) -> datafusion::error::Result<()> {
    let replaced = std::mem::take(expr).transform_down(|part| match pairs.iter().find(|(old, _)| *old == part) {
        Some((_, new)) => Ok(Transformed::new(new.clone(), true, TreeNodeRecursion::Jump)),
        None => Ok(Transformed::no(part)),
    });
    *expr = replaced?.data;
    Ok(())
}

/// [`substitute`] within the subqueries of `expr`.
fn substitute_in_subqueries(expr: Expr, pairs: &[(Expr, Expr)]) -> datafusion::error::Result<Transformed<Expr>> {
    expr.transform(|mut part| {
        let Some(subquery) = subquery_of_mut(&mut part).filter(|subquery| !subquery.outer_ref_columns.is_empty())
        else {
            return Ok(Transformed::no(part));
        };
        let plan = LogicalPlan::clone(&subquery.subquery).transform(|node| {
            node.map_expressions(|mut expr| {
                substitute(&mut expr, pairs)?;
                substitute_in_subqueries(expr, pairs).map(|expr| Transformed::yes(expr.data))
            })
        })?;
        let mut references = outer_references(&plan.data)?;
        references.retain(|used| subquery.outer_ref_columns.contains(used) || pairs.iter().any(|(_, new)| new == used));
        subquery.subquery = Arc::new(plan.data);
        subquery.outer_ref_columns = references;
        Ok(Transformed::yes(part))
    })
}

impl Grouped<'_> {
    /// Rewrites `expr` to read the group keys. Fails if it reads any other column of the input.
    pub fn rebase(&self, expr: &mut Expr) -> Result<()> {
        substitute(expr, &self.keys)?;
        if !self.outer_keys.is_empty() {
            *expr = substitute_in_subqueries(std::mem::take(expr), &self.outer_keys)?.data;
        }
        let used = columns_read(expr);
        let is_lost = |column: &Column| used.contains(column) && !self.rows.plan.schema().has_column(column);
        match self.input.columns.iter().find(|named| named.value.expr.try_as_col().is_some_and(is_lost)) {
            Some(lost) => Err(invalid!(
                "`{0}` must be in the GROUP BY or inside an aggregate; if any of its values will do, use any_value({0})",
                lost.name
            )),
            None => Ok(()),
        }
    }
}
