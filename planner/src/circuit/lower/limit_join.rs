//! Finds a join whose one side only supplies limits to [thresholds](super::threshold) above it, and lowers it as those.
//!
//! That side is a scalar subquery, a cross joined table, or the totals of a window such as `avg(x) OVER (PARTITION BY k)`.

use std::{collections::HashMap, rc::Rc};

use arrow::datatypes::DataType;
use datafusion::{
    common::tree_node::{Transformed, TreeNode},
    logical_expr::{Expr, lit},
};

use super::{
    Lowering,
    graph::NodeRef,
    threshold::{Limits, Partners, Threshold},
    window::{WindowKeys, totals_only},
};
use crate::{
    Result,
    circuit::{
        Equality,
        algebra::{
            Col, ColSet, JoinKind, KeyPair, Rel, columns_of, equated, key_pair,
            ranges::{Sides, is_null_with},
            substituted,
        },
    },
    dialect::{Role, can_fail, reads_clock},
    logical::operands_of,
};

/// Each threshold stores the rows once more, so more of them than this are left to a plain join.
const MAX_THRESHOLDS: usize = 8;

/// A node that may add limits to rows.
struct LimitJoin<'a> {
    rows: &'a Rel,
    source: LimitSource<'a>,
    /// The columns that it adds.
    columns: ColSet,
    partners: Partners,
    /// Whether no row has more than one limit.
    is_unique: bool,
    /// The conditions of an inner join, other than its keys.
    conditions: Vec<Expr>,
}

/// Where the limits come from.
enum LimitSource<'a> {
    Join { limits: &'a Rel, keys: Vec<KeyPair> },
    Window { partition: &'a [Col], totals: Vec<(Col, Expr)> },
}

/// A comparison with a limit, as it is written above the join.
struct Test {
    written: Expr,
    threshold: Threshold,
    /// Whether a row that does not pass it can be dropped at once.
    is_required: bool,
}

/// The search for the uses of one [`LimitJoin`]'s columns, from that join upwards.
struct Uses<'a> {
    sides: Sides<'a>,
    partners: Partners,
    /// The columns that are computed above the join, in terms of the join's own.
    definitions: HashMap<Col, Expr>,
    tests: Vec<Test>,
    /// Whether an expression that can fail has been passed. Rows must reach it, even if a later filter drops them.
    has_passed_failing: bool,
}

impl Lowering<'_> {
    /// Lowers `top` with thresholds, if it or the filters, maps and joins beneath it compare rows with such limits.
    pub(super) fn with_thresholds(&mut self, top: &Rel, needed: &ColSet) -> Result<Option<NodeRef>> {
        // Each node from `top` down, with the columns that it must output.
        let mut path: Vec<(&Rel, ColSet)> = Vec::new();
        let mut node = top;
        let mut needs = needed.clone();
        loop {
            for join in self.limit_joins(node, &needs) {
                if let Some(tests) = self.tests_above(&join, &path, needed)? {
                    return self.lower_thresholds(join, tests, &path, needed).map(Some);
                }
            }
            let input = match node {
                Rel::Filter { input, .. } | Rel::Map { input, .. } => input,
                Rel::Join { left, kind: JoinKind::Inner | JoinKind::Left, .. } => left,
                _ => return Ok(None),
            };
            let input_needs = node.input_needs(&needs);
            path.push((node, std::mem::replace(&mut needs, input_needs)));
            node = input;
        }
    }

    /// The ways in which `node`, which must output `needed`, can be read as adding limits to rows.
    fn limit_joins<'r>(&self, node: &'r Rel, needed: &ColSet) -> Vec<LimitJoin<'r>> {
        match node {
            Rel::Join { left, right, kind: kind @ (JoinKind::Inner | JoinKind::Left), on } => {
                let swapped = (*kind == JoinKind::Inner).then(|| self.limit_join(right, left, *kind, on));
                let mut joins =
                    Vec::from_iter(self.limit_join(left, right, *kind, on).into_iter().chain(swapped.flatten()));
                joins.sort_by_key(|join| !join.is_unique);
                joins
            }
            Rel::Window { input, partition, order, calls } => {
                let live: Vec<_> = calls.iter().filter(|(column, _)| needed.contains(column)).cloned().collect();
                let totals = totals_only(live, WindowKeys { partition, order, is_unique: false });
                let join = |totals: Vec<(Col, Expr)>| LimitJoin {
                    rows: input,
                    columns: totals.iter().map(|(column, _)| *column).collect(),
                    source: LimitSource::Window { partition, totals },
                    partners: Partners::One,
                    is_unique: true,
                    conditions: Vec::new(),
                };
                Vec::from_iter(totals.map(join))
            }
            _ => Vec::new(),
        }
    }

    /// The join of `rows` with `limits`, unless it is an ordinary lookup by key. A change to one row of a lookup table
    /// concerns few rows, and thresholds would only add state.
    fn limit_join<'r>(&self, rows: &'r Rel, limits: &'r Rel, kind: JoinKind, on: &[Expr]) -> Option<LimitJoin<'r>> {
        let groups = groups_of(limits);
        if on.iter().any(|condition| reads_clock(condition) || (groups.is_none() && equated(condition).is_some())) {
            return None;
        }
        let own = rows.columns();
        let columns = limits.columns();
        let keys: Vec<_> = on.iter().filter_map(|condition| key_pair(condition, &own, &columns)).collect();
        let conditions: Vec<_> = on.iter().filter(|test| key_pair(test, &own, &columns).is_none()).cloned().collect();
        let is_unique =
            limits.is_unique(&keys.iter().filter_map(|key| Col::of(&key.right)).collect(), &self.graph.columns);
        let partners = match kind {
            JoinKind::Left if is_unique && conditions.is_empty() => Partners::OneOrNull,
            JoinKind::Left => return None,
            _ if keys.is_empty() && groups == Some(0) => Partners::One,
            _ => Partners::Many,
        };
        Some(LimitJoin { rows, source: LimitSource::Join { limits, keys }, columns, partners, is_unique, conditions })
    }

    /// The thresholds in `join` and the nodes of `path`, if nothing else reads the limits and a range join is not enough.
    fn tests_above(&self, join: &LimitJoin, path: &[(&Rel, ColSet)], needed: &ColSet) -> Result<Option<Vec<Test>>> {
        let own = join.rows.columns();
        let mut uses = Uses {
            sides: Sides { left: &own, right: &join.columns, columns: &self.graph.columns },
            partners: join.partners,
            definitions: HashMap::new(),
            tests: Vec::new(),
            has_passed_failing: false,
        };
        let is_range_join = join.conditions.iter().all(|condition| uses.sides.is_inequality(condition));
        let mut is_covered = uses.add_conditions(&join.conditions)?;
        let in_join = uses.tests.len();
        for (node, needs) in path.iter().rev() {
            is_covered = is_covered && uses.add_node(node, needs)?;
        }
        let count = uses.tests.len();
        let fits = is_covered
            && !needed.iter().any(|column| uses.reads_limits(&column.expr()))
            && (1..=if join.is_unique { MAX_THRESHOLDS } else { 1 }).contains(&count)
            && !(is_range_join && count == in_join);
        Ok(fits.then_some(uses.tests))
    }

    /// Lowers `join` as `tests`, and then the nodes of `path` over their results.
    fn lower_thresholds(
        &mut self,
        join: LimitJoin,
        tests: Vec<Test>,
        path: &[(&Rel, ColSet)],
        needed: &ColSet,
    ) -> Result<NodeRef> {
        let above = path.last().map_or_else(|| needed.clone(), |(node, needs)| node.input_needs(needs));
        let mut wanted = &above | &columns_of(&join.conditions);
        let mut rows;
        let limits = match join.source {
            LimitSource::Join { limits, keys } => {
                wanted.extend(columns_of(keys.iter().flat_map(|key| [&key.left, &key.right])));
                rows = self.rel(join.rows, &wanted)?;
                Limits { rows: self.rel(limits, &wanted)?, keys, partners: join.partners, may_be_null: true }
            }
            LimitSource::Window { partition, totals } => {
                wanted.extend(partition);
                rows = self.narrowed(join.rows, &(&wanted | &columns_of(totals.iter().map(|(_, call)| call))))?;
                self.window_limits(&rows, partition, totals)?
            }
        };

        // The nodes above get a copy in which each test is a column. They then say which other columns must be kept.
        let new_result = |test: &Test| (!test.is_required).then(|| self.graph.columns.add("passes", DataType::Boolean));
        let results: Vec<_> = tests.iter().map(new_result).collect();
        let mut columns: Vec<_> = rows.columns().into_iter().chain(results.iter().flatten().copied()).collect();
        // This stands for `rows`. It has two rows, so that nothing takes it for a single one.
        let lowered = Rc::new(Rel::Values { columns: Vec::new(), rows: vec![Vec::new(); 2] });
        let leaf = Rel::Rename { input: lowered.clone(), columns: columns.iter().map(|&own| (own, own)).collect() };
        let replace = |expr: &Expr| with_results(expr, &tests, &results);
        let mut top = leaf.filter(without_true(join.conditions.iter().map(replace)));
        for (node, _) in path.iter().rev() {
            top = over(node, top, replace);
        }
        let mut needs = needed.clone();
        let mut node = &top;
        while !matches!(node, Rel::Rename { .. }) {
            needs = node.input_needs(&needs);
            node = node.inputs()[0];
        }
        columns.retain(|column| needs.contains(column));

        for (done, (test, result)) in tests.iter().zip(results).enumerate() {
            let mut kept: ColSet = columns.iter().copied().collect();
            for later in &tests[done + 1..] {
                kept.extend(&later.threshold.row_columns() | &columns_of(limits.keys.iter().map(|key| &key.left)));
            }
            rows = match result {
                None => self.graph.passing(&rows, &limits, &test.threshold, &kept)?,
                Some(result) => self.graph.with_result(&rows, &limits, &test.threshold, &kept, result)?,
            };
        }
        self.shared.insert(Rc::as_ptr(&lowered), rows);
        let result = self.rel(&top, needed);
        self.shared.remove(&Rc::as_ptr(&lowered));
        result
    }

    /// The `totals` of each partition of `rows`.
    fn window_limits(&mut self, rows: &NodeRef, partition: &[Col], totals: Vec<(Col, Expr)>) -> Result<Limits> {
        let mut names: Vec<_> = totals.iter().map(|(column, _)| (*column, *column)).collect();
        let (totals, by) = self.graph.totals(rows, partition, totals)?;
        let mut keys = Vec::new();
        for column in by {
            let copy = self.graph.columns.copy(column);
            names.push((copy, column));
            keys.push(KeyPair { left: column.expr(), right: copy.expr(), equality: Equality::Identical });
        }
        Ok(Limits { rows: totals.renamed(&names), keys, partners: Partners::One, may_be_null: true })
    }
}

impl Uses<'_> {
    /// Looks at one node above the join, which must output `needed`. Says whether it uses limits only in thresholds.
    fn add_node(&mut self, node: &Rel, needed: &ColSet) -> Result<bool> {
        match node {
            Rel::Filter { predicates, .. } => self.add_conditions(predicates),
            Rel::Join { kind: JoinKind::Inner, on, .. } => self.add_conditions(on),
            Rel::Map { exprs, .. } => {
                let mut is_covered = true;
                for (column, expr) in exprs.iter().filter(|(column, _)| needed.contains(column)) {
                    let resolved = self.resolved(expr);
                    let read = columns_of([&resolved]);
                    let is_limit = !read.is_empty() && read.is_subset(self.sides.right);
                    if !resolved.is_volatile() && (is_limit || read.is_disjoint(self.sides.right)) {
                        self.definitions.insert(*column, resolved);
                    } else {
                        is_covered = is_covered && self.add_expr(expr, false)?;
                    }
                    self.has_passed_failing |= !is_limit && can_fail(expr);
                }
                Ok(is_covered)
            }
            _ => {
                self.has_passed_failing |= node.exprs().into_iter().any(can_fail);
                Ok(!node.exprs().into_iter().any(|expr| self.reads_limits(expr)))
            }
        }
    }

    /// As [`add_node`](Self::add_node), for conditions that every row must pass.
    fn add_conditions(&mut self, conditions: &[Expr]) -> Result<bool> {
        for condition in conditions {
            if !self.add_expr(condition, !self.has_passed_failing)? {
                return Ok(false);
            }
            self.has_passed_failing |= can_fail(condition);
        }
        Ok(true)
    }

    /// Collects the thresholds in `expr`, and says whether nothing else in it reads a limit.
    #[recursive::recursive]
    fn add_expr(&mut self, expr: &Expr, is_required: bool) -> Result<bool> {
        if !self.reads_limits(expr) || self.tests.iter().any(|test| test.written == *expr) {
            return Ok(true);
        }
        if let Some(threshold) = self.threshold(expr)? {
            self.tests.push(Test { written: expr.clone(), threshold, is_required });
            return Ok(true);
        }
        let operands = operands_of(expr);
        for operand in &operands {
            if !self.add_expr(operand, false)? {
                return Ok(false);
            }
        }
        Ok(!operands.is_empty())
    }

    /// `test` as a threshold on the join's rows, if it is one.
    fn threshold(&self, test: &Expr) -> Result<Option<Threshold>> {
        if !matches!(Role::of(test), Role::Comparison(_)) {
            return Ok(None);
        }
        let test = self.resolved(test);
        // A row with no partner has NULL in the limit's columns, and an unused partner must raise no error.
        let fits_padding = || {
            !can_fail(&test) && operands_of(&test).into_iter().any(|operand| is_null_with(operand, self.sides.right))
        };
        if reads_clock(&test) || (self.partners == Partners::OneOrNull && !fits_padding()) {
            return Ok(None);
        }
        Threshold::of(&test, self.sides)
    }

    /// `expr` in terms of the join's own columns, as far as those are known.
    fn resolved(&self, expr: &Expr) -> Expr {
        substituted(expr.clone(), |column| self.definitions.get(&column).cloned())
    }

    fn reads_limits(&self, expr: &Expr) -> bool {
        let is_limit = |column: &Col| self.sides.right.contains(column);
        let defines_limit =
            |column: &Col| self.definitions.get(column).is_some_and(|own| columns_of([own]).iter().any(is_limit));
        columns_of([expr]).iter().any(|column| is_limit(column) || defines_limit(column))
    }
}

/// The number of group columns, if `rel` is computed row by row from an aggregate.
fn groups_of(mut rel: &Rel) -> Option<usize> {
    while let Rel::Map { input, .. } = rel {
        rel = input;
    }
    if let Rel::Aggregate { by, .. } = rel { Some(by.len()) } else { None }
}

/// `expr` with each of `tests` replaced by its column in `results`. A test that has no column is known to be true.
fn with_results(expr: &Expr, tests: &[Test], results: &[Option<Col>]) -> Expr {
    let replace = |part: Expr| {
        Ok(match tests.iter().position(|test| test.written == part) {
            Some(at) => Transformed::yes(results[at].map_or(lit(true), Col::expr)),
            None => Transformed::no(part),
        })
    };
    expr.clone().transform_down(replace).expect("the rewriter cannot fail").data
}

fn without_true(conditions: impl Iterator<Item = Expr>) -> Vec<Expr> {
    conditions.filter(|condition| *condition != lit(true)).collect()
}

/// A copy of `node`, a filter, map or join, over another `input` and with `replace` applied to its expressions.
fn over(node: &Rel, input: Rel, replace: impl Fn(&Expr) -> Expr) -> Rel {
    match node {
        Rel::Filter { predicates, .. } => input.filter(without_true(predicates.iter().map(replace))),
        Rel::Map { exprs, .. } => input.map(exprs.iter().map(|(column, expr)| (*column, replace(expr))).collect()),
        Rel::Join { right, kind, on, .. } => input.join(Rel::clone(right), *kind, without_true(on.iter().map(replace))),
        _ => unreachable!("the path holds only filters, maps and joins"),
    }
}
