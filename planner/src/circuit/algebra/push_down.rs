//! Moves filters towards the sources, so that indexes hold only rows that can reach the result.
//!
//! Only a predicate that cannot fail moves. In `a JOIN b USING (k) WHERE a.x % a.y = 0` the filter stays above the
//! join, because a row of `a` with no partner must not raise an error.

use std::{collections::HashMap, rc::Rc};

use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, WindowFrame,
    utils::{conjunction, disjunction, split_binary, split_conjunction},
};

use super::{
    Col, ColSet, Columns, JoinKind, RankRange, Rel, SortCol, can_fail,
    columns::set,
    columns_of,
    join_order::join_along_conditions,
    key_pair,
    keys::KeyFacts,
    ranges::{Sides, is_null_with},
    renamed,
    scalar::{underlying_column, whole_number},
    substituted,
};
use crate::{
    circuit::Counting,
    metric::{RunningCall, is_running},
};

/// Pushes down the filters of `rel`, and orders its joins.
pub(super) fn place_filters(rel: Rel, columns: &Columns) -> Rel {
    let mut readers = HashMap::new();
    let mut pending = vec![&rel];
    while let Some(rel) = pending.pop() {
        if let Rel::Rename { input, .. } = rel
            && *readers.entry(Rc::as_ptr(input)).and_modify(|count| *count += 1).or_insert(1) > 1
        {
            continue;
        }
        pending.extend(rel.inputs());
    }
    FilterPlacer { columns, readers, placed: HashMap::new() }.push(rel, vec![])
}

/// The state of one pass of filter pushdown.
struct FilterPlacer<'a> {
    columns: &'a Columns,
    /// How many nodes read each renamed relation. One reader's filters must not reach the others.
    readers: HashMap<*const Rel, usize>,
    /// The shared relations that have been rewritten, by their original address.
    placed: HashMap<*const Rel, Rc<Rel>>,
}

impl FilterPlacer<'_> {
    /// Filters `rel` by the `safe` predicates, which cannot fail, and pushes them down as far as possible.
    #[recursive::recursive]
    fn push(&mut self, rel: Rel, mut safe: Vec<Expr>) -> Rel {
        match rel {
            Rel::Filter { mut input, predicates } if self.is_inner_join(&input, &predicates) => {
                if let Rel::Join { kind, .. } = &mut *input {
                    *kind = JoinKind::Inner;
                }
                self.inner_joins(*input, safe, predicates)
            }
            Rel::Filter { input, predicates } => {
                let (failing, mut own): (Vec<_>, Vec<_>) = factored(predicates).into_iter().partition(can_fail);
                own.append(&mut safe);
                self.push(*input, own).filter(failing)
            }
            Rel::Join { kind: JoinKind::Inner, .. } => self.inner_joins(rel, safe, vec![]),
            Rel::Join { left, right, kind, on } => self.other_join(*left, *right, kind, factored(on), safe),
            Rel::Map { input, exprs } => {
                let copy_of = |column| {
                    let (_, expr) = exprs.iter().find(|(defined, _)| *defined == column)?;
                    (underlying_column(expr, self.columns).is_some() && !can_fail(expr)).then(|| expr.clone())
                };
                safe = safe.into_iter().map(|predicate| substituted(predicate, copy_of)).collect();
                let below = take_within(&mut safe, &input.columns());
                self.push(*input, below).map(exprs).filter(safe)
            }
            Rel::Aggregate { input, by, mut calls } => {
                // With no groups there is a row even when the input is empty, so not even `false` may go below.
                let below = if by.is_empty() { vec![] } else { take_within(&mut safe, &set(&by)) };
                let input = self.push(*input, below);
                for (_, call) in &mut calls {
                    if let Expr::AggregateFunction(call) = call
                        && !call.params.order_by.is_empty()
                    {
                        let facts = KeyFacts::of(&input, self.columns);
                        facts.drop_redundant_keys(&by, &mut call.params.order_by, |key| Col::of(&key.expr));
                    }
                }
                Rel::Aggregate { input: Box::new(input), by, calls }.filter(safe)
            }
            Rel::Window { input, partition, mut order, mut calls } => {
                let input = self.push(*input, take_within(&mut safe, &set(&partition)));
                if !calls.iter().any(|(_, call)| is_running_metric(call)) {
                    let facts = KeyFacts::of(&input, self.columns);
                    facts.drop_redundant_keys(&partition, &mut order, |key| Some(key.0));
                    if facts.is_unique(&partition.iter().copied().chain(order.iter().map(|key| key.0)).collect()) {
                        calls.iter_mut().for_each(|(_, call)| run_by_rows(call));
                    }
                }
                let input = self.leading_only(input, &partition, &order, &calls, &safe);
                Rel::Window { input: Box::new(input), partition, order, calls }.filter(safe)
            }
            Rel::TopK { input, partition, mut order, rank_range } => {
                let input = self.push(*input, take_within(&mut safe, &set(&partition)));
                KeyFacts::of(&input, self.columns).drop_redundant_keys(&partition, &mut order, |key| Some(key.0));
                Rel::TopK { input: Box::new(input), partition, order, rank_range }.filter(safe)
            }
            Rel::Unnest { input, lists, nulls } => {
                let below = take_within(&mut safe, &input.columns());
                Rel::Unnest { input: Box::new(self.push(*input, below)), lists, nulls }.filter(safe)
            }
            Rel::Union { inputs, columns } => {
                let inputs = inputs.into_iter().map(|(input, given)| {
                    let pairs: Vec<_> = columns.iter().copied().zip(given.iter().copied()).collect();
                    (self.push(input, renamed(safe.clone(), &pairs)), given)
                });
                Rel::Union { inputs: inputs.collect(), columns }
            }
            Rel::Rename { input, columns } => self.rename(input, columns, safe),
            Rel::Leaf { .. } | Rel::Values { .. } => rel.filter(safe),
        }
    }

    /// Pushes `safe` through a rename, unless its input has other readers.
    fn rename(&mut self, input: Rc<Rel>, columns: Vec<(Col, Col)>, safe: Vec<Expr>) -> Rel {
        let address = Rc::as_ptr(&input);
        if self.readers.get(&address) == Some(&1) {
            let input = self.push(Rc::unwrap_or_clone(input), renamed(safe, &columns));
            let changes_names = columns.iter().any(|(new, old)| new != old);
            return if changes_names { Rel::Rename { input: Rc::new(input), columns } } else { input };
        }
        let input = match self.placed.get(&address) {
            Some(placed) => placed.clone(),
            None => {
                let placed = Rc::new(self.push(Rc::unwrap_or_clone(input), vec![]));
                self.placed.entry(address).or_insert(placed).clone()
            }
        };
        Rel::Rename { input, columns }.filter(safe)
    }

    /// Rewrites an inner join, together with the cross joins beneath it and the filter above it.
    fn inner_joins(&mut self, rel: Rel, mut safe: Vec<Expr>, filter: Vec<Expr>) -> Rel {
        let mut tables = vec![];
        let mut conditions = vec![];
        let mut pending = vec![rel];
        while let Some(rel) = pending.pop() {
            let is_top = tables.is_empty() && pending.is_empty();
            match rel {
                Rel::Join { left, right, kind: JoinKind::Inner, on } if is_top || on.is_empty() => {
                    conditions.extend(on);
                    pending.extend([*right, *left]);
                }
                table => tables.push(table),
            }
        }
        conditions.extend(filter);
        conditions.append(&mut safe);
        let mut conditions = factored(conditions);
        let tables = tables.into_iter().map(|table| {
            let own = take_for_side(&mut conditions, &table.columns());
            self.push(table, own)
        });
        join_along_conditions(tables.collect(), conditions, self.columns)
    }

    /// Pushes predicates through an outer, semi, anti or mark join.
    fn other_join(&mut self, left: Rel, right: Rel, kind: JoinKind, mut on: Vec<Expr>, mut safe: Vec<Expr>) -> Rel {
        if kind == JoinKind::Full {
            return self.push(left, vec![]).join(self.push(right, vec![]), kind, on).filter(safe);
        }
        let left_columns = left.columns();
        let right_columns = right.columns();
        if kind == JoinKind::Left && safe.iter().any(|predicate| self.rejects_padding(predicate, &right_columns)) {
            return self.push(left.join(right, JoinKind::Inner, on), safe);
        }
        let right = self.push(right, take_for_side(&mut on, &right_columns));
        let mut below = take_within(&mut safe, &left_columns);
        if kind != JoinKind::Semi {
            return self.push(left, below).join(right, kind, on).filter(safe);
        }
        below.extend(take_for_side(&mut on, &left_columns));
        let left = self.push(left, below);
        let is_plain_key = |expr: &Expr| !can_fail(expr) && key_pair(expr, &left_columns, &right_columns).is_some();
        let joined = if !on.is_empty() && on.iter().all(is_plain_key) {
            sink_semi_join(left, &(&columns_of(&on) - &right_columns), right, on)
        } else {
            left.join(right, kind, on)
        };
        joined.filter(safe)
    }

    /// Whether `rel` is an inner join, or a left join that returns the same rows as one once `filter` has been applied.
    fn is_inner_join(&self, rel: &Rel, filter: &[Expr]) -> bool {
        match rel {
            Rel::Join { kind: JoinKind::Left, left, right, .. } => {
                let sides = Sides { left: &left.columns(), right: &right.columns(), columns: self.columns };
                filter.iter().any(|test| sides.is_inequality(test) && self.rejects_padding(test, sides.right))
            }
            _ => matches!(rel, Rel::Join { kind: JoinKind::Inner, .. }),
        }
    }

    /// Whether `predicate` is never true when all of `padded` are NULL.
    fn rejects_padding(&self, predicate: &Expr, padded: &ColSet) -> bool {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let is_padded = |expr| is_null_with(expr, padded);
        match predicate {
            Expr::BinaryExpr(BinaryExpr { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }) => {
                is_padded(left) || is_padded(right)
            }
            Expr::IsNotNull(operand) => is_padded(operand),
            _ => false,
        }
    }

    /// Limits a window's input to the rows that `row_number() <= k`, or the like, can keep. Every call must be a
    /// ranking, which looks only at earlier rows: `count(*) OVER (..)` beside it would still need the rest.
    fn leading_only(
        &self,
        input: Rel,
        partition: &[Col],
        order: &[SortCol],
        calls: &[(Col, Expr)],
        predicates: &[Expr],
    ) -> Rel {
        let rankings: Option<Vec<_>> =
            calls.iter().map(|(column, call)| Some((*column, Counting::of(call)?))).collect();
        let cuts = rankings.into_iter().flatten().flat_map(|(column, counting)| {
            let ends = predicates.iter().filter_map(move |predicate| self.upper_bound(predicate, column));
            ends.map(move |end| RankRange { counting, skip: 0, end: Some(u64::try_from(end).unwrap_or(0)) })
        });
        match cuts.min_by_key(|rank_range| rank_range.end) {
            Some(rank_range) => {
                Rel::TopK { input: Box::new(input), partition: partition.to_vec(), order: order.to_vec(), rank_range }
            }
            None => input,
        }
    }

    /// The greatest value of a whole-number `column` that `predicate` lets through.
    fn upper_bound(&self, predicate: &Expr, column: Col) -> Option<i64> {
        let is_column = |expr| underlying_column(expr, self.columns) == Some(column);
        let (op, bound) = match predicate {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_column(left) => (*op, right),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_column(right) => (op.swap()?, left),
            Expr::Between(between) if !between.negated && is_column(&between.expr) => (Operator::LtEq, &between.high),
            _ => return None,
        };
        match op {
            Operator::Eq | Operator::LtEq => whole_number(bound),
            Operator::Lt => whole_number(bound)?.checked_sub(1),
            _ => None,
        }
    }
}

/// The operator of the builder's `accumulate` needs `along` first in its order, so that order must stay.
fn is_running_metric(call: &Expr) -> bool {
    RunningCall::of(call).is_some()
}

/// Changes the default `RANGE` frame to `ROWS`. The two are equal if no rows tie, and `ROWS` does not need to find
/// peers.
fn run_by_rows(call: &mut Expr) {
    if let Expr::WindowFunction(window) = call
        && is_running(&window.params.window_frame)
    {
        window.params.window_frame = WindowFrame::new(Some(true));
    }
}

/// Removes and returns the predicates that cannot fail and read only `columns`.
pub(super) fn take_within(predicates: &mut Vec<Expr>, columns: &ColSet) -> Vec<Expr> {
    predicates.extract_if(.., |predicate| is_safe_within(predicate, columns)).collect()
}

fn is_safe_within(predicate: &Expr, columns: &ColSet) -> bool {
    !can_fail(predicate) && !predicate.is_volatile() && columns_of([predicate]).is_subset(columns)
}

/// As [`take_within`], and with what the other conditions imply for this side: `(a = 1 AND b = 2) OR (a = 3 AND b = 4)`
/// stays, but implies `a = 1 OR a = 3`.
fn take_for_side(conditions: &mut Vec<Expr>, side: &ColSet) -> Vec<Expr> {
    let mut own = take_within(conditions, side);
    own.extend(conditions.iter().filter_map(|condition| {
        let implied = split_binary(condition, Operator::Or).into_iter().map(|alternative| {
            conjunction(split_conjunction(alternative).into_iter().filter(|part| is_safe_within(part, side)).cloned())
        });
        disjunction(implied.collect::<Option<Vec<_>>>()?)
    }));
    own
}

/// Splits `(k AND a) OR (k AND b)` into `k` and `a OR b`, which may reveal a join key.
fn factored(conditions: Vec<Expr>) -> Vec<Expr> {
    let mut factors = vec![];
    for condition in conditions.iter().flat_map(split_conjunction) {
        let alternatives: Vec<_> = split_binary(condition, Operator::Or).into_iter().map(split_conjunction).collect();
        let is_common = |part: &Expr| {
            !can_fail(part) && !part.is_volatile() && alternatives.iter().all(|parts| parts.contains(&part))
        };
        let common: Vec<_> = alternatives[0].iter().filter(|part| is_common(part)).map(|&part| part.clone()).collect();
        if alternatives.len() == 1 || common.is_empty() {
            factors.push(condition.clone());
            continue;
        }
        let rest = alternatives
            .iter()
            .map(|parts| conjunction(parts.iter().filter(|part| !common.contains(part)).map(|&part| part.clone())));
        let rest = rest.collect::<Option<Vec<_>>>().and_then(disjunction);
        factors.extend(common.into_iter().chain(rest));
    }
    factors
}

/// Applies a semi join to the smallest part of `left` that has its `keys`, as if it were a filter.
#[recursive::recursive]
fn sink_semi_join(left: Rel, keys: &ColSet, right: Rel, on: Vec<Expr>) -> Rel {
    match left {
        Rel::Join { left: a, right: b, kind: JoinKind::Inner, on: own } if keys.is_subset(&a.columns()) => {
            sink_semi_join(*a, keys, right, on).join(*b, JoinKind::Inner, own)
        }
        Rel::Join { left: a, right: b, kind: JoinKind::Inner, on: own } if keys.is_subset(&b.columns()) => {
            a.join(sink_semi_join(*b, keys, right, on), JoinKind::Inner, own)
        }
        left => left.join(right, JoinKind::Semi, on),
    }
}
