//! Binds joins, LATERAL ones included.

use arrow::datatypes::DataType;
use datafusion::{
    common::{
        JoinType::{self, Full, Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi},
        NullEquality,
    },
    logical_expr::{BinaryExpr, Expr, Join, binary_expr, utils::split_conjunction},
};

use super::{Binder, BoundRel};
use crate::{
    Error, Result,
    circuit::algebra::{
        JoinKind, Rel,
        decorrelate::OuterRows,
        scalar::{equated, not_distinct},
    },
    dialect::as_key,
    logical::{columns_read, for_each_part, subquery_of},
};

impl<'a> Binder<'a> {
    pub(super) fn join(&mut self, join: &'a Join) -> Result<BoundRel> {
        let reads_both = |condition| subqueries(condition, join).contains(&[true, true]);
        if join.join_type != Full || !join.filter.as_ref().is_some_and(reads_both) {
            return self.join_as(join, join.join_type);
        }
        // Only a side that is not kept can depend on the other, so: full = left outer + pad(right ▷ left).
        let (left, right) = (self.join_as(join, Left)?, self.join_as(join, RightAnti)?);
        let padding = left.output[..left.output.len() - right.output.len()].iter();
        let padding =
            padding.map(|&column| Ok((self.columns.copy(column), self.null(column)?))).collect::<Result<Vec<_>>>()?;
        let padded = padding.iter().map(|(column, _)| *column).chain(right.output).collect();
        let columns: Vec<_> = left.output.iter().map(|&column| self.columns.copy(column)).collect();
        let inputs = vec![(left.rel, left.output), (right.rel.map(padding), padded)];
        let rel = Rel::Union { inputs, columns: columns.clone() };
        super::subquery::check_size(rel.nodes())?;
        Ok(BoundRel::unordered(rel, columns))
    }

    /// Binds `join` as if its type were `join_type`.
    fn join_as(&mut self, join: &'a Join, join_type: JoinType) -> Result<BoundRel> {
        let left = self.plan(&join.left)?;
        self.scopes.push((join.left.schema().clone(), left.output.clone()));
        let right = self.plan(&join.right)?;
        let right_scope = (join.right.schema().clone(), right.output.clone());
        let mut left_rows = OuterRows::new(left.rel);
        let mut right_rows = OuterRows::new(right.rel);

        // The two sides of a key may use the same name, each for its own column.
        let lefts = join.on.iter().map(|(key, _)| self.expr(&mut left_rows, key)).collect::<Result<Vec<_>>>()?;
        self.scopes.push(right_scope);
        let mut on = vec![];
        for (left, (_, right)) in lefts.into_iter().zip(&join.on) {
            let right = self.expr(&mut right_rows, right)?;
            on.push(match join.null_equality {
                NullEquality::NullEqualsNothing => left.eq(right),
                NullEquality::NullEqualsNull => not_distinct(left, right),
            });
        }

        let mut output = match join_type {
            Inner | Left | Right | Full => [left.output, right.output].concat(),
            LeftSemi | LeftAnti | LeftMark => left.output,
            RightSemi | RightAnti | RightMark => right.output,
        };
        let kind = match join_type {
            Inner => JoinKind::Inner,
            Left | Right => JoinKind::Left,
            Full => JoinKind::Full,
            LeftSemi | RightSemi => JoinKind::Semi,
            LeftAnti | RightAnti => JoinKind::Anti,
            LeftMark | RightMark => {
                let mark = self.columns.add("mark", DataType::Boolean);
                output.push(mark);
                JoinKind::Mark(mark)
            }
        };
        let swapped = matches!(join_type, Right | RightSemi | RightAnti | RightMark);
        let (mut kept, mut other) = if swapped { (right_rows, left_rows) } else { (left_rows, right_rows) };

        let mut on_pairs = vec![];
        for condition in join.filter.iter().flat_map(split_conjunction) {
            let reads_sides = subqueries(condition, join);
            if reads_sides.contains(&[true, true]) || (kind == JoinKind::Inner && !reads_sides.is_empty()) {
                on_pairs.push(condition);
                continue;
            }
            // A subquery that reads one side becomes a column of that side.
            on.push(self.expr_with(condition, &mut |binder, subquery| {
                let reads_kept = sides_read(subquery, join)[usize::from(swapped)];
                binder.subquery(if reads_kept { &mut kept } else { &mut other }, subquery)
            })?);
        }
        // A subquery that reads both sides filters `other`, which then depends on `kept` as if it were LATERAL.
        if kind != JoinKind::Inner {
            self.restrict(&mut other, std::mem::take(&mut on_pairs))?;
        }
        let refers = |from: &OuterRows, to: &OuterRows| !from.rel.free_columns().is_disjoint(&to.rel.columns());
        if (swapped && refers(&kept, &other)) || (kind == JoinKind::Full && refers(&other, &kept)) {
            return Err(Error::Invalid("a LATERAL subquery needs an inner or a left join".into()));
        }
        let on = on.into_iter().map(|condition| self.by_keys(condition)).collect::<Result<_>>()?;
        kept.join(other.rel, kind, on, &mut self.columns)?;
        let mut rows = OuterRows::new(kept.rel);
        self.restrict(&mut rows, on_pairs)?;
        self.scopes.truncate(self.scopes.len() - 2);
        Ok(BoundRel::unordered(rows.rel, output))
    }

    /// Converts both sides of an equality to keys, as [`Self::group_keys`] does. Other conditions are unchanged.
    fn by_keys(&self, condition: Expr) -> Result<Expr> {
        let is_equality = equated(&condition).is_some();
        Ok(match condition {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_equality => {
                binary_expr(as_key(*left, &self.columns)?, op, as_key(*right, &self.columns)?)
            }
            other => other,
        })
    }
}

/// For each subquery in `condition`, the sides that it reads.
fn subqueries(condition: &Expr, join: &Join) -> Vec<[bool; 2]> {
    let mut found = vec![];
    for_each_part(condition, |part| found.extend(subquery_of(part).map(|_| sides_read(part, join))));
    found
}

/// Whether `expr` reads the left side of `join`, and whether the right.
fn sides_read(expr: &Expr, join: &Join) -> [bool; 2] {
    let read = columns_read(expr);
    [&join.left, &join.right].map(|side| read.iter().any(|column| side.schema().has_column(column)))
}
