//! Aggregates the many side of a join before the join, so that the join stores one row for each key:
//!
//! ```text
//! SELECT category, sum(units) FROM sale JOIN product USING (product_id) GROUP BY category
//! SELECT category, sum(units) FROM (SELECT product_id, sum(units) AS units FROM sale GROUP BY product_id) JOIN product …
//! ```
//!
//! A change to a product then moves one row, however many sales it has (Yan and Larson, "Eager Aggregation and Lazy
//! Aggregation", 1995). Only a circuit gains from this.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit, when};

use super::{Col, ColSet, Columns, JoinKind, Rel, can_fail, columns_of, key_pair, scalar::underlying_column};
use crate::{Result, metric::AggFunction};

/// No sum of numbers with this many digits overflows, since a group has fewer than 2^62 rows.
const MAX_SAFE_DIGITS: u8 = 19;

/// Computed columns, in layers. A layer may read the columns of those before it.
type Layers = Vec<Vec<(Col, Expr)>>;

/// Rewrites each aggregate in `rel` whose calls read only the many side of a join, and whose groups follow from the
/// join's key.
#[recursive::recursive]
pub fn aggregate_below_joins(rel: &mut Rel, columns: &mut Columns) -> Result<()> {
    rel.own_inputs().into_iter().try_for_each(|input| aggregate_below_joins(input, columns))?;
    let Rel::Aggregate { input, by, calls } = rel else { return Ok(()) };
    let combiners: Option<Vec<_>> = calls.iter().map(|(_, call)| combiner(call, columns)).collect();
    let Some((combiners, split)) = combiners.zip(Split::find(input, by, calls, columns)) else { return Ok(()) };

    let (mut partials, mut totals, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    for ((result, call), combiner) in calls.drain(..).zip(combiners) {
        let partial = columns.copy(result);
        partials.push((partial, call));
        let total = combiner.udaf().call(vec![partial.expr()]);
        if total.get_type(columns)? == *columns.data_type(result) {
            totals.push((result, total));
        } else {
            // The sum of counts is a wider number, and is NULL if there are no rows.
            let (sum, total) = columns.define("rows", total)?;
            totals.push((sum, total));
            counts.push((result, when(sum.expr().is_null(), lit(0_i64)).otherwise(cast(sum.expr(), DataType::Int64))?));
        }
    }
    let mut join = input.take();
    while let Rel::Map { input, .. } = join {
        join = *input;
    }
    let many = join.own_inputs().swap_remove(split.many_side);
    let rows = split.below.into_iter().fold(many.take(), Rel::map);
    *many = Rel::Aggregate { input: Box::new(rows), by: Vec::from_iter(split.key), calls: partials };
    let input = Box::new(split.above.into_iter().fold(join, Rel::map));
    *rel = Rel::Aggregate { input, by: std::mem::take(by), calls: totals }.map(counts);
    Ok(())
}

/// The function that gives exactly the result of `call` from its results over parts of a group, if there is one.
fn combiner(call: &Expr, columns: &Columns) -> Option<AggFunction> {
    let Expr::AggregateFunction(call) = call else { return None };
    // A sum of floats would be rounded twice.
    let is_exact = |arg: &Expr| match arg.get_type(columns) {
        Ok(DataType::Decimal128(digits, _)) => digits <= MAX_SAFE_DIGITS,
        other => other.is_ok_and(|data_type| data_type.is_integer() || data_type == DataType::Boolean),
    };
    match AggFunction::of_udaf(&call.func)? {
        extreme @ (AggFunction::Min | AggFunction::Max) => Some(extreme),
        _ if call.params.distinct => None,
        AggFunction::Count => Some(AggFunction::Sum),
        AggFunction::Sum | AggFunction::CountIf if call.params.args.iter().all(is_exact) => Some(AggFunction::Sum),
        _ => None,
    }
}

/// How the input of an aggregate divides around its join.
struct Split {
    /// 0 if the left side has many rows for a key, and 1 if the right side has.
    many_side: usize,
    /// The columns of that side that the join compares.
    key: ColSet,
    /// The computed columns that the calls need, and those that the groups need.
    below: Layers,
    above: Layers,
}

impl Split {
    fn find(mut input: &Rel, by: &[Col], calls: &[(Col, Expr)], columns: &Columns) -> Option<Self> {
        let mut maps = Vec::new();
        while let Rel::Map { input: inner, exprs } = input {
            maps.push(exprs.as_slice());
            input = inner;
        }
        let Rel::Join { left, right, kind: kind @ (JoinKind::Inner | JoinKind::Left), on } = input else { return None };
        let (left_columns, right_columns) = (left.columns(), right.columns());
        let pairs = on.iter().map(|condition| key_pair(condition, &left_columns, &right_columns));
        let (left_keys, right_keys): (Vec<_>, Vec<_>) =
            pairs.map(|pair| pair.map(|pair| (pair.left, pair.right))).collect::<Option<_>>()?;
        let is_unique = |side: &Rel, keys: &[Expr]| {
            side.is_unique(&keys.iter().filter_map(|key| underlying_column(key, columns)).collect(), columns)
        };
        let (many_side, many, one, key) = match (is_unique(left, &left_keys), is_unique(right, &right_keys)) {
            (false, true) => (0, left_columns, right_columns, columns_of(&left_keys)),
            (true, false) if *kind == JoinKind::Inner => (1, right_columns, left_columns, columns_of(&right_keys)),
            _ => return None,
        };

        let (below, operands) = computing(&maps, columns_of(calls.iter().map(|(_, call)| call)));
        let (above, grouped) = computing(&maps, by.iter().copied().collect());
        // An inner join drops the rows that have no partner, and those must not cause an error.
        let may_move = |(_, expr): &(Col, Expr)| !expr.is_volatile() && (*kind == JoinKind::Left || !can_fail(expr));
        // If the calls read only the key, the join's index already has one entry for each key.
        let is_gain = !key.is_empty() && !operands.is_subset(&key);
        let is_possible =
            operands.is_subset(&many) && grouped.is_subset(&(&one | &key)) && below.iter().flatten().all(may_move);
        (is_gain && is_possible).then_some(Self { many_side, key, below, above })
    }
}

/// The layers of `maps`, which are given from the top, that compute `wanted`. Also returns the columns that they start from.
fn computing(maps: &[&[(Col, Expr)]], mut wanted: ColSet) -> (Layers, ColSet) {
    let mut layers = Layers::new();
    for exprs in maps {
        let layer: Vec<_> = exprs.iter().filter(|(column, _)| wanted.remove(column)).cloned().collect();
        wanted.extend(columns_of(layer.iter().map(|(_, expr)| expr)));
        layers.insert(0, layer);
    }
    (layers, wanted)
}
