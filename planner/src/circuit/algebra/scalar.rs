//! What the rewrites need to know about scalar expressions.

use arrow::datatypes::DataType;
use datafusion::{
    common::{
        ScalarValue,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, SortExpr, binary_expr},
};

use super::{Col, ColSet, Columns, SortCol};
use crate::{
    circuit::Equality,
    dialect::{CastKind, Role, evaluate},
    logical::for_each_part,
};

/// The columns that `exprs` read.
pub fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ColSet {
    let mut columns = ColSet::new();
    exprs.into_iter().for_each(|expr| for_each_part(expr, |part| columns.extend(Col::of(part))));
    columns
}

/// Replaces each column of `expr` for which `replacement` returns an expression.
pub fn substituted(expr: Expr, replacement: impl Fn(Col) -> Option<Expr>) -> Expr {
    let replace = |expr| match Col::of(&expr).and_then(&replacement) {
        Some(new) => Ok(Transformed::yes(new)),
        None => Ok(Transformed::no(expr)),
    };
    expr.transform_up(replace).expect("the rewriter cannot fail").data
}

/// `exprs` with the first column of each pair replaced by the second.
pub fn renamed(exprs: Vec<Expr>, pairs: &[(Col, Col)]) -> Vec<Expr> {
    let replacement = |column| pairs.iter().find(|(from, _)| *from == column).map(|(_, to)| to.expr());
    exprs.into_iter().map(|expr| substituted(expr, replacement)).collect()
}

/// The value of an expression that reads no column, if it can be computed now.
pub fn constant(expr: &Expr) -> Option<ScalarValue> {
    if let Expr::Literal(value, _) = expr {
        return Some(value.clone());
    }
    if expr.any_column_refs() || expr.is_volatile() {
        return None;
    }
    evaluate(expr).ok()
}

/// The value of a constant whole number.
pub fn whole_number(expr: &Expr) -> Option<i64> {
    let value = constant(expr).filter(|value| value.data_type().is_integer())?;
    value.cast_to(&DataType::Int64).ok()?.try_into().ok()
}

pub fn not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

/// A window call with its partition and order put back.
pub fn windowed(mut call: Expr, partition: &[Col], order: &[SortCol]) -> Expr {
    if let Expr::WindowFunction(window) = &mut call {
        window.params.partition_by = partition.iter().map(|column| column.expr()).collect();
        window.params.order_by = sort_exprs(order);
    }
    call
}

pub fn sort_exprs(order: &[SortCol]) -> Vec<SortExpr> {
    order.iter().map(|(column, options)| column.expr().sort(!options.descending, options.nulls_first)).collect()
}

/// The two sides of an equality.
#[derive(Debug, Clone)]
pub struct KeyPair {
    pub left: Expr,
    pub right: Expr,
    pub equality: Equality,
}

/// The sides of `condition`, if it is `=` or `IS NOT DISTINCT FROM`.
pub fn equated(condition: &Expr) -> Option<(&Expr, &Expr, Equality)> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((left, right, Equality::Equal)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::IsNotDistinctFrom, right }) => {
            Some((left, right, Equality::NotDistinct))
        }
        _ => None,
    }
}

/// `condition` as a join key, if it equates something of `left` with something of `right`.
pub fn key_pair(condition: &Expr, left: &ColSet, right: &ColSet) -> Option<KeyPair> {
    let (a, b, equality) = equated(condition)?;
    [(a, b), (b, a)].into_iter().find(|(a, b)| reads_only(a, left) && reads_only(b, right)).map(|(a, b)| KeyPair {
        left: a.clone(),
        right: b.clone(),
        equality,
    })
}

fn reads_only(expr: &Expr, side: &ColSet) -> bool {
    let used = columns_of([expr]);
    !used.is_empty() && used.is_subset(side)
}

/// The column that `expr` refers to, ignoring casts that keep distinct values distinct.
pub fn underlying_column(mut expr: &Expr, columns: &Columns) -> Option<Col> {
    loop {
        let operand = match expr {
            Expr::Cast(cast) => &cast.expr,
            Expr::ScalarFunction(call) if Role::of(expr).is_strict_cast() || Role::of(expr) == Role::FloatKey => {
                &call.args[0]
            }
            // Rankings are unsigned, and too small for this cast to lose any.
            Expr::ScalarFunction(call)
                if Role::of(expr) == Role::Cast(CastKind::Try) && expr.get_type(columns).ok()? == DataType::Int64 =>
            {
                return Col::of(call.args.first()?).filter(|column| columns.rankings.contains(column));
            }
            _ => return Col::of(expr),
        };
        if !is_injective(&operand.get_type(columns).ok()?, &expr.get_type(columns).ok()?) {
            return None;
        }
        expr = operand;
    }
}

/// Whether a cast never maps two values to one. It may still fail. BIGINT to DOUBLE does merge values, above 2^53.
fn is_injective(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Decimal256, Float32, Float64, Timestamp};
    match (from, to) {
        (Decimal128(_, from) | Decimal256(_, from), Decimal128(_, to) | Decimal256(_, to)) => from <= to,
        (_, Decimal128(_, scale) | Decimal256(_, scale)) => from.is_integer() && *scale >= 0,
        (_, Float64) if from.is_integer() => from.primitive_width() <= Some(4),
        (Float32, Float64) | (Date32, Timestamp(_, None)) => true,
        _ => from == to || (from.is_integer() && to.is_integer()) || (from.is_string() && to.is_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn casts_that_can_merge_values_are_not_injective() {
        use DataType::{Decimal128, Float32, Float64, Int32, Int64, Utf8};
        for (from, to) in [(Int32, Int64), (Int32, Float64), (Int64, Decimal128(38, 0)), (Float32, Float64)] {
            assert!(is_injective(&from, &to), "{from} to {to}");
        }
        let merging = [(Int64, Float64), (Int32, Float32), (Decimal128(9, 2), Decimal128(9, 1)), (Utf8, Int32)];
        for (from, to) in merging.into_iter().chain([(Float64, Int64), (Decimal128(9, 2), Int64)]) {
            assert!(!is_injective(&from, &to), "{from} to {to}");
        }
    }
}
