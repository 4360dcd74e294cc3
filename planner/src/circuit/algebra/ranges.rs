//! Finds the ranges among a join's conditions, so that a row can look up its matches instead of being compared with
//! every row.
//!
//! Each inequality between the two sides is rewritten to the form `ordinal(a) + gap <= ordinal(b)`, however it was
//! written. All of these say the same about two dates:
//!
//! ```text
//! a + 3 <= b        b - a > 2        date_diff('day', a, b) >= 3
//! ```
//!
//! The ends of a range are computed for every row of their side, but a row that has no partner must raise no error. So if
//! the join has any other condition, an end that fails counts as open, and the inequality is tested again on the pairs.

use arrow::datatypes::DataType;
use datafusion::{
    common::{ScalarValue, tree_node::TreeNode},
    logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, expr::ScalarFunction, lit, utils::conjunction, when},
};

use super::{ColSet, Columns, can_fail, columns_of, constant, only_row::is_only_row};
use crate::{
    Result,
    dialect::{
        Kernel, Role, Value, lenient,
        ordinal::{NANOS_PER_DAY, OPEN_END, OPEN_START, Scale, constant_ordinal, ordinal, without_conversions},
    },
    logical::operands_of,
};

/// One of a join's two inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }
}

/// The ordinals from `start` to `end`, both included.
#[derive(Debug, Clone)]
pub struct Interval {
    pub start: Expr,
    pub end: Expr,
}

/// A condition that every matching pair of rows satisfies. Its expressions compute ordinals.
#[derive(Debug, Clone)]
pub enum Range {
    /// The `point` of one side lies in the `interval` of the other.
    Contains {
        point_side: Side,
        point: Expr,
        interval: Interval,
        /// Whether the interval has a limit at both ends.
        is_closed: bool,
        /// The positions of the conditions that this range implies, which need no other test.
        replaces: Vec<usize>,
    },
    /// Each side's interval starts no later than the other's ends.
    Overlap { left: Interval, right: Interval },
}

/// `ordinal(small) + gap <= ordinal(large)`, where each expression reads one side.
struct Inequality {
    /// The position of the condition that it comes from.
    condition: usize,
    small: Expr,
    large: Expr,
    small_side: Side,
    gap: i128,
    scale: Scale,
    /// One of the two expressions, if the condition also holds where that is NULL.
    optional: Option<Expr>,
}

impl Inequality {
    /// The expression that reads `side`.
    fn on(&self, side: Side) -> &Expr {
        if side == self.small_side { &self.small } else { &self.large }
    }
}

/// The columns of a join's two sides.
#[derive(Clone, Copy)]
pub struct Sides<'a> {
    pub left: &'a ColSet,
    pub right: &'a ColSet,
    pub columns: &'a Columns,
}

impl Sides<'_> {
    /// Whether `condition` limits a value of one side by a value of the other.
    pub fn is_inequality(self, condition: &Expr) -> bool {
        !self.inequalities(0, condition).is_empty()
    }

    /// The narrowest range that `conditions` imply. `has_keys` says that the join also has equalities that are not among
    /// them. A single inequality takes its point from `point_side` if it can.
    pub fn range(self, conditions: &[Expr], has_keys: bool, point_side: Side) -> Result<Option<Range>> {
        let mut all: Vec<_> =
            conditions.iter().enumerate().flat_map(|(at, expr)| self.inequalities(at, expr)).collect();
        let may_fail = !has_keys && (0..conditions.len()).all(|at| all.iter().any(|found| found.condition == at));
        all.retain(|found| {
            may_fail || [&found.small, &found.large].iter().all(|&expr| !can_fail(&lenient(expr.clone())))
        });
        let ends = Ends { columns: self.columns, may_fail };
        let pairs = || all.iter().flat_map(|a| all.iter().map(move |b| (a, b)));
        let opposed = || pairs().filter(|(a, b)| a.small_side == Side::Left && b.small_side == Side::Right);

        let sides = [point_side, point_side.other()];
        let enclosed =
            sides.into_iter().flat_map(|side| opposed().map(move |(a, b)| (side, a, b))).find(|(side, a, b)| {
                // A NULL point must match nothing, so at most one limit may be optional, and the point itself may not be.
                let mut optional = a.optional.iter().chain(&b.optional);
                a.on(*side) == b.on(*side) && optional.clone().count() < 2 && optional.all(|expr| expr != a.on(*side))
            });
        if let Some((side, a, b)) = enclosed {
            return if ends.is_exact(a.on(side)) { ends.contains(&[a, b], side, &all) } else { ends.overlap(a, b) }
                .map(Some);
        }
        if let Some((a, b)) =
            opposed().find(|(a, b)| a.optional.is_none() && b.optional.is_none() && a.scale == b.scale)
        {
            return ends.overlap(a, b).map(Some);
        }
        let mut single =
            all.iter().filter(|found| found.optional.is_none()).flat_map(|found| sides.map(|side| (found, side)));
        let single = single.find(|(found, side)| ends.is_exact(found.on(*side)));
        single.map(|(only, side)| ends.contains(&[only], side, &all)).transpose()
    }

    /// The inequalities that together are equivalent to `condition`, or none.
    fn inequalities(self, position: usize, condition: &Expr) -> Vec<Inequality> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return Vec::new() };
        let (small, large, is_strict) = match (op, &**left, &**right) {
            (Operator::Or, Expr::IsNull(optional), limit) | (Operator::Or, limit, Expr::IsNull(optional)) => {
                let optional = without_conversions(optional, self.columns);
                let mut found = self.inequalities(position, limit);
                let applies =
                    |only: &Inequality| only.optional.is_none() && [&only.small, &only.large].contains(&optional);
                return match &mut found[..] {
                    [only] if applies(only) => {
                        only.optional = Some(optional.clone());
                        found
                    }
                    _ => Vec::new(),
                };
            }
            (Operator::Lt | Operator::LtEq, ..) => (&**left, &**right, *op == Operator::Lt),
            (Operator::Gt | Operator::GtEq, ..) => (&**right, &**left, *op == Operator::Gt),
            _ => return Vec::new(),
        };
        let terms = self.terms(small, large, is_strict.into()).unwrap_or_default();
        let found = terms.into_iter().map(|(small, large, gap)| self.between_sides(position, &small, &large, gap));
        found.collect::<Option<_>>().unwrap_or_default()
    }

    /// Rewrites `small + gap <= large` as one or two inequalities of the same form. A difference such as `a - b` is
    /// split, so that `a` and `b` are on opposite sides.
    fn terms(self, small: &Expr, large: &Expr, gap: i128) -> Option<Vec<(Expr, Expr, i128)>> {
        let ty =
            small.get_type(self.columns).ok().filter(|ty| large.get_type(self.columns).is_ok_and(|own| own == *ty))?;
        // A `DataFrame` compares floats by their bits and intervals by their fields, which is not the order of
        // ordinals.
        let is_key = |expr| matches!(Role::of(expr), Role::FloatKey | Role::IntervalKey);
        if (ty.is_floating() || matches!(ty, DataType::Interval(_))) && !is_key(small) && !is_key(large) {
            return None;
        }
        let number = |expr: &Expr| match constant(&ordinal_of(&lit(constant(expr)?), 0, None, self.columns).ok()?)? {
            ScalarValue::Decimal128(number, ..) => number,
            _ => None,
        };
        if let Some(least) = number(small) {
            let (a, b, unit) = self.difference(large)?;
            return Some(vec![(b, a, least.checked_add(gap)?.checked_mul(unit)?)]);
        }
        let Some(greatest) = number(large) else { return Some(vec![(small.clone(), large.clone(), gap)]) };
        let gap = gap.checked_sub(greatest)?;
        match without_conversions(small, self.columns) {
            absolute @ Expr::ScalarFunction(call) if Role::of(absolute) == Role::AbsoluteValue => {
                let (a, b, unit) = self.difference(&call.args[0])?;
                let gap = gap.checked_mul(unit)?;
                Some(vec![(a.clone(), b.clone(), gap), (b, a, gap)])
            }
            _ => self.difference(small).and_then(|(a, b, unit)| Some(vec![(a, b, gap.checked_mul(unit)?)])),
        }
    }

    /// `(a, b, unit)` such that `ordinal(expr) * unit = ordinal(a) - ordinal(b)`.
    fn difference(self, expr: &Expr) -> Option<(Expr, Expr, i128)> {
        let expr = without_conversions(expr, self.columns);
        let Expr::ScalarFunction(ScalarFunction { func, args }) = expr else { return None };
        match (Role::of(expr), &args[..]) {
            (Role::CheckedSubtract | Role::TimeDifference, [a, b]) => {
                let counts_days = a.get_type(self.columns).ok()? == DataType::Date32;
                Some((a.clone(), b.clone(), if counts_days { NANOS_PER_DAY } else { 1 }))
            }
            (Role::BoundaryCount, [unit, from, to]) => {
                let origin = lit(ScalarValue::new_zero(&from.get_type(self.columns).ok()?).ok()?);
                let since_origin = |moment: &Expr| func.call(vec![unit.clone(), origin.clone(), moment.clone()]);
                Some((since_origin(to), since_origin(from), 1))
            }
            _ => None,
        }
    }

    /// Builds the inequality, if `small` and `large` read different sides, have the same scale, and are safe to compute
    /// for every row.
    fn between_sides(self, condition: usize, small: &Expr, large: &Expr, gap: i128) -> Option<Inequality> {
        let [small, large] = [small, large].map(|expr| without_conversions(expr, self.columns));
        let small_side = self.side_of(small).filter(|side| self.side_of(large) == Some(side.other()))?;
        let [scale, other_scale] = [small, large].map(|expr| Scale::of(&expr.get_type(self.columns).ok()?));
        let scale = scale.filter(|_| scale == other_scale)?;
        let gap = if scale == Scale::Prefix { 0 } else { gap };
        let is_safe = |expr: &Expr| !expr.is_volatile() && fails_only_by_overflow(expr, self.columns);
        (is_safe(small) && is_safe(large)).then(|| Inequality {
            condition,
            small: small.clone(),
            large: large.clone(),
            small_side,
            gap,
            scale,
            optional: None,
        })
    }

    /// The side that `expr` reads, if it reads only one.
    pub fn side_of(self, expr: &Expr) -> Option<Side> {
        let read = columns_of([expr]);
        let sides = [(Side::Left, self.left), (Side::Right, self.right)];
        sides.into_iter().find(|(_, own)| !read.is_empty() && read.is_subset(own)).map(|(side, _)| side)
    }
}

/// Builds the ends of ranges.
#[derive(Clone, Copy)]
struct Ends<'a> {
    columns: &'a Columns,
    /// Whether an end may raise an error. That is so if nothing keeps a row from being compared with the other side.
    may_fail: bool,
}

impl Ends<'_> {
    /// Whether `expr` is computed as it is written, so that its ordinal decides an inequality.
    fn is_exact(self, expr: &Expr) -> bool {
        self.may_fail || !can_fail(expr)
    }

    /// The ordinal of `expr`, which is one side of `inequality`, plus `shift`. It is `open` where that sets no limit.
    fn end(self, inequality: &Inequality, expr: &Expr, shift: i128, open: i128) -> Result<Expr> {
        let is_optional = inequality.optional.as_ref() == Some(expr);
        if self.is_exact(expr) {
            return ordinal_of(expr, shift, is_optional.then_some(open), self.columns);
        }
        let or_open = ordinal_of(&lenient(expr.clone()), shift, Some(open), self.columns)?;
        // A NULL that is known to be no failure still matches nothing.
        let required = columns_of([expr]).into_iter().filter(|column| is_null_with(expr, &[*column].into()));
        Ok(match conjunction(required.map(|column| column.expr().is_not_null())).filter(|_| !is_optional) {
            Some(has_value) => when(has_value, or_open).end()?,
            None => or_open,
        })
    }

    /// The range to which `limits` restrict one expression of `point_side`. `limits` are among `all`.
    fn contains(self, limits: &[&Inequality], point_side: Side, all: &[Inequality]) -> Result<Range> {
        let mut interval = Interval { start: constant_ordinal(OPEN_START).expr, end: constant_ordinal(OPEN_END).expr };
        for limit in limits {
            match limit.small_side == point_side {
                true => interval.end = self.end(limit, &limit.large, -limit.gap, OPEN_END)?,
                false => interval.start = self.end(limit, &limit.small, limit.gap, OPEN_START)?,
            }
        }
        let is_decided = |found: &Inequality| {
            let is_used = limits.iter().any(|limit| std::ptr::eq(*limit, found));
            is_used && found.scale != Scale::Prefix && self.is_exact(found.on(point_side.other()))
        };
        let is_replaced = |condition: &usize| all.iter().filter(|found| found.condition == *condition).all(is_decided);
        Ok(Range::Contains {
            point_side,
            point: ordinal_of(limits[0].on(point_side), 0, None, self.columns)?,
            interval,
            is_closed: limits.len() == 2,
            replaces: limits.iter().map(|limit| limit.condition).filter(is_replaced).collect(),
        })
    }

    /// The overlap that two inequalities describe. The small expression of `a` is of the left side, and that of `b` is not.
    fn overlap(self, a: &Inequality, b: &Inequality) -> Result<Range> {
        let interval = |start: &Inequality, end: &Inequality| -> Result<_> {
            Ok(Interval {
                start: self.end(start, &start.small, 0, OPEN_START)?,
                end: self.end(end, &end.large, -end.gap, OPEN_END)?,
            })
        };
        Ok(Range::Overlap { left: interval(a, b)?, right: interval(b, a)? })
    }
}

/// The ordinal of `expr` plus `shift`. The result for NULL is `if_null`.
pub fn ordinal_of(expr: &Expr, shift: i128, if_null: Option<i128>, columns: &Columns) -> Result<Expr> {
    Ok(ordinal(Value::new(expr.clone(), expr.get_type(columns)?), shift, if_null)?.expr)
}

/// Whether overflow is the only error that `expr` can raise. A scalar subquery's check for a second row is accepted
/// too, as it is in a join key.
pub fn fails_only_by_overflow(expr: &Expr, columns: &Columns) -> bool {
    let operands = operands_of(expr);
    let is_numeric_cast = || {
        let scale = operands.first().and_then(|operand| Scale::of(&operand.get_type(columns).ok()?));
        matches!(Role::of(expr), Role::Cast(_)) && scale.is_some_and(|scale| scale != Scale::Prefix)
    };
    let fails_itself = || {
        let hollow = expr.clone().map_children(|_| Ok(datafusion::common::tree_node::Transformed::yes(lit(0))));
        hollow.map_or(true, |hollow| can_fail(&hollow.data))
    };
    (is_arithmetic(expr) || is_only_row(expr) || is_numeric_cast() || !fails_itself())
        && operands.iter().all(|operand| fails_only_by_overflow(operand, columns))
}

fn is_arithmetic(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if Kernel::of(call).is_some_and(Kernel::is_arithmetic))
}

/// Whether `expr` is NULL in a row where all of `nulls` are NULL.
pub fn is_null_with(expr: &Expr, nulls: &ColSet) -> bool {
    let role = Role::of(expr);
    let passes_null = is_arithmetic(expr)
        || matches!(
            role,
            Role::Cast(_) | Role::FloatKey | Role::IntervalKey | Role::TimeDifference | Role::BoundaryCount
        );
    match super::Col::of(expr) {
        Some(column) => nulls.contains(&column),
        None => passes_null && operands_of(expr).into_iter().any(|operand| is_null_with(operand, nulls)),
    }
}
