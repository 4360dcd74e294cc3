//! Turns a join on one inequality into an ASOF join, where only each row's nearest partners are used:
//!
//! ```text
//! (SELECT price FROM rate WHERE rate.since <= sale.day ORDER BY rate.since DESC LIMIT 1)
//! sale JOIN rate ON rate.since <= sale.day QUALIFY row_number() OVER (PARTITION BY sale.id ORDER BY since DESC) = 1
//! (SELECT max(since) FROM rate WHERE rate.since <= sale.day)
//! ```
//!
//! As written, each of these pairs a sale with half of the rates. Each rate is given the next greater `since`, and the
//! join also requires that value to be out of reach. Rates that tie all stay, so the node above still chooses among them.

use std::{collections::HashMap, rc::Rc};

use arrow::compute::SortOptions;
use datafusion::{
    common::ScalarValue,
    logical_expr::{
        BinaryExpr, Expr, Operator, WindowFrame, WindowFrameBound, WindowFrameUnits, binary_expr, expr::WindowFunction,
        lit,
    },
};

use super::{
    Col, ColSet, Columns, JoinKind, RankRange, Rel, SortCol, can_fail, columns_of, key_pair,
    ranges::{Side, Sides},
    renamed, substituted,
};
use crate::{
    Result,
    dialect::{
        aggregates::Ordered,
        ordinal::without_conversions,
        windows::{Exclusion, Frame, FrameFunction, Function, Pick},
    },
    metric::AggFunction,
};

/// The most places for which a join is rewritten. A change reads that many neighbours.
const MAX_PLACES: u64 = 1000;

/// Rewrites each such join in `rel`, whose filters must have been placed.
pub(super) fn prune_joins(rel: &mut Rel, columns: &mut Columns) -> Result<()> {
    prune_beneath(rel, columns, &mut HashMap::new())
}

/// `rewritten` holds each shared relation that has been visited, by its address, together with its replacement.
#[recursive::recursive]
fn prune_beneath(
    rel: &mut Rel,
    columns: &mut Columns,
    rewritten: &mut HashMap<*const Rel, [Rc<Rel>; 2]>,
) -> Result<()> {
    let (leaders, input) = match rel {
        Rel::TopK { input, partition, order, rank_range } => (Leaders::of_top_k(partition, order, *rank_range), input),
        Rel::Aggregate { input, by, calls } => (Leaders::of_aggregate(by, calls), input),
        Rel::Rename { input, .. } if Rc::strong_count(input) > 1 => {
            let address = Rc::as_ptr(input);
            if !rewritten.contains_key(&address) {
                let mut copy = Rel::clone(input);
                prune_beneath(&mut copy, columns, rewritten)?;
                rewritten.insert(address, [input.clone(), Rc::new(copy)]);
            }
            *input = rewritten[&address][1].clone();
            return Ok(());
        }
        _ => return rel.own_inputs().into_iter().try_for_each(|input| prune_beneath(input, columns, rewritten)),
    };
    prune_beneath(input, columns, rewritten)?;
    leaders.map_or(Ok(()), |leaders| leaders.prune(input, columns))
}

/// Says that a node uses only the first `places` distinct values of `order` in each partition of its input.
struct Leaders {
    partition: Vec<Expr>,
    /// The sort keys, each with whether it descends.
    order: Vec<(Expr, bool)>,
    places: u64,
}

impl Leaders {
    /// The rows that a top-k uses.
    fn of_top_k(partition: &[Col], order: &[SortCol], rank_range: RankRange) -> Option<Self> {
        Some(Self {
            partition: partition.iter().map(|column| column.expr()).collect(),
            order: order.iter().map(|(column, options)| (column.expr(), options.descending)).collect(),
            places: rank_range.end.filter(|end| (1..=MAX_PLACES).contains(end))?,
        })
    }

    /// The rows that an aggregate uses, if all of its `calls` take their value from the same end of one order.
    fn of_aggregate(by: &[Col], calls: &[(Col, Expr)]) -> Option<Self> {
        let mut partition: Vec<_> = by.iter().map(|column| column.expr()).collect();
        let mut order = Vec::new();
        for (_, call) in calls {
            let Expr::AggregateFunction(call) = call else { return None };
            let args = &call.params.args;
            // The best row that a call accepts need not be the best of all, so the accepted rows are kept apart.
            partition.extend(call.params.filter.as_deref().cloned());
            let first_key = call.params.order_by.first();
            let key = match (AggFunction::of_udaf(&call.func), Ordered::of(&call.func)) {
                (Some(function @ (AggFunction::Min | AggFunction::Max)), _) => {
                    (args.first()?.clone(), function == AggFunction::Max)
                }
                (Some(function @ (AggFunction::ArgMin | AggFunction::ArgMax)), _) => {
                    partition.push(args.first()?.clone().is_null());
                    (args.get(1)?.clone(), function == AggFunction::ArgMax)
                }
                (_, Some(Ordered::First)) => first_key.map(|key| (key.expr.clone(), !key.asc))?,
                (_, Some(Ordered::Last)) => first_key.map(|key| (key.expr.clone(), key.asc))?,
                _ => return None,
            };
            order.push(key);
        }
        order.dedup();
        (order.len() == 1).then_some(Self { partition, order, places: 1 })
    }

    /// Removes from the join that computes `rows`, if there is one, the pairs that cannot be among these leaders.
    #[recursive::recursive]
    fn prune(self, rows: &mut Rel, columns: &mut Columns) -> Result<()> {
        match rows {
            Rel::Map { input, exprs } if !exprs.iter().any(|(_, expr)| expr.is_volatile()) => {
                let definition = |column| exprs.iter().find(|(own, _)| *own == column).map(|(_, expr)| expr.clone());
                self.rewritten(|expr| substituted(expr, definition)).prune(input, columns)
            }
            Rel::Rename { input, columns: names } => match Rc::get_mut(input) {
                Some(input) => self.rewritten(|expr| renamed(vec![expr], names).remove(0)).prune(input, columns),
                // Its other readers may need every pair.
                None => Ok(()),
            },
            Rel::Join { left, right, kind: kind @ (JoinKind::Inner | JoinKind::Left), on } => {
                if !self.prune_side(&left.columns(), right, on, columns)? && *kind == JoinKind::Inner {
                    self.prune_side(&right.columns(), left, on, columns)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The same leaders, with `rewrite` applied to each expression.
    fn rewritten(self, rewrite: impl Fn(Expr) -> Expr) -> Self {
        Self {
            partition: self.partition.into_iter().map(&rewrite).collect(),
            order: self.order.into_iter().map(|(key, descends)| (rewrite(key), descends)).collect(),
            ..self
        }
    }

    /// Lets each row of the side with the columns `outer` join only its nearest `partners`. Says whether that was possible.
    fn prune_side(
        &self,
        outer: &ColSet,
        partners: &mut Rel,
        on: &mut Vec<Expr>,
        columns: &mut Columns,
    ) -> Result<bool> {
        let Some(Nearness { limit, op, value, groups }) = self.nearness(outer, &partners.columns(), on, columns) else {
            return Ok(false);
        };
        let value = columns.define("value", value)?;
        let groups = groups.into_iter().map(|group| columns.define("group", group)).collect::<Result<Vec<_>>>()?;
        let order = SortOptions::new(matches!(op, Operator::Gt | Operator::GtEq), false);
        let nearer = columns.define("nearer", earlier_value(value.0, order, self.places, columns))?;
        let is_out_of_reach = binary_expr(limit, op.negate().unwrap_or(op), nearer.0.expr());
        on.push(nearer.0.expr().is_null().or(is_out_of_reach));
        *partners = Rel::Window {
            partition: groups.iter().map(|(column, _)| *column).collect(),
            order: vec![(value.0, order)],
            calls: vec![nearer],
            input: Box::new(partners.take().map([groups, vec![value]].concat())),
        };
        Ok(true)
    }

    /// The inequality of `on` by which the leaders are the nearest partners, if every other condition is a key.
    fn nearness(&self, outer: &ColSet, inner: &ColSet, on: &[Expr], columns: &Columns) -> Option<Nearness> {
        let sides = Sides { left: outer, right: inner, columns };
        let reads_inner = |expr: &&Expr| !columns_of([*expr]).is_disjoint(inner);
        let mut groups: Vec<_> = self.partition.iter().filter(reads_inner).cloned().collect();
        let mut others = Vec::new();
        for condition in on.iter().filter(reads_inner) {
            match key_pair(condition, outer, inner) {
                Some(key) => groups.push(key.right),
                None => others.push(condition),
            }
        }
        let [only @ Expr::BinaryExpr(BinaryExpr { left: a, op, right: b })] = others[..] else { return None };
        let (limit, op, value) = match (sides.side_of(a)?, sides.side_of(b)?) {
            (Side::Left, Side::Right) => (a, *op, b),
            (Side::Right, Side::Left) => (b, op.swap()?, a),
            _ => return None,
        };
        // Keys that read only the outer row are equal for all of its partners.
        let (key, descends) = self.order.iter().find(|(key, _)| reads_inner(&key))?;
        let takes_nearest = match op {
            Operator::Gt | Operator::GtEq => *descends,
            Operator::Lt | Operator::LtEq => !descends,
            _ => false,
        };
        // These are computed for every partner, even one that matches no row.
        let is_safe = |expr: &Expr| sides.side_of(expr) == Some(Side::Right) && !can_fail(expr) && !expr.is_volatile();
        let fits = takes_nearest
            && sides.is_inequality(only)
            && without_conversions(key, columns) == without_conversions(value, columns)
            && groups.iter().chain([&**value]).all(is_safe);
        fits.then(|| Nearness { limit: *limit.clone(), op, value: *value.clone(), groups })
    }
}

/// The condition `limit op value`, where `limit` reads the outer row and `value` its partner.
struct Nearness {
    limit: Expr,
    op: Operator,
    value: Expr,
    /// Partners compete only with those that are equal in all of these.
    groups: Vec<Expr>,
}

/// The window call that gives the distinct value of `value` that comes `places` before the row's own, in `order`.
fn earlier_value(value: Col, order: SortOptions, places: u64, columns: &Columns) -> Expr {
    let bound = WindowFrameBound::Preceding(ScalarValue::UInt64(Some(places)));
    let bounds = WindowFrame::new_bounds(WindowFrameUnits::Groups, bound.clone(), bound);
    let function = Function::Pick(Pick { nth: 1, from_end: false, skip_nulls: false });
    let function = FrameFunction { function, frame: Frame { bounds, exclusion: Exclusion::Nothing } };
    let udwf = function.udwf(vec![order], columns.data_type(value).clone());
    let mut call = WindowFunction::new(udwf, vec![value.expr(), lit(true), value.expr()]);
    call.params.window_frame = WindowFrame::new(Some(true));
    call.into()
}
