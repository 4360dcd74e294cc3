//! Binds joins, LATERAL ones included.

use arrow::datatypes::DataType;
use datafusion::{
    common::{
        JoinType::{Full, Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi},
        NullEquality,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Expr, Join, utils::split_conjunction},
};

use super::{Binder, Bound, subquery::subquery_of};
use crate::{
    Error, Result,
    circuit::algebra::{ColSet, JoinKind, decorrelate::Outer, scalar::not_distinct},
};

impl<'a> Binder<'a> {
    pub(super) fn join(&mut self, join: &'a Join) -> Result<Bound> {
        let left = self.plan(&join.left)?;
        self.scopes.push((join.left.schema().clone(), left.output.clone()));
        let right = self.plan(&join.right)?;
        let right_scope = (join.right.schema().clone(), right.output.clone());
        let (mut left_rows, mut right_rows) = (Outer::new(left.rel), Outer::new(right.rel));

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

        let mut output = match join.join_type {
            Inner | Left | Right | Full => [left.output, right.output].concat(),
            LeftSemi | LeftAnti | LeftMark => left.output,
            RightSemi | RightAnti | RightMark => right.output,
        };
        let kind = match join.join_type {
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
        let swapped = matches!(join.join_type, Right | RightSemi | RightAnti | RightMark);
        let (mut kept, mut other) = if swapped { (right_rows, left_rows) } else { (left_rows, right_rows) };

        let (mut on_pairs, sides) = (vec![], [kept.rel.columns(), other.rel.columns()]);
        for condition in join.filter.iter().flat_map(split_conjunction) {
            let mut reads_sides = vec![];
            condition.apply(|part| {
                reads_sides.extend(subquery_of(part).map(|_| self.sides_read(part, &sides)));
                Ok(TreeNodeRecursion::Continue)
            })?;
            if reads_sides.contains(&[true, true]) || (kind == JoinKind::Inner && !reads_sides.is_empty()) {
                on_pairs.push(condition);
                continue;
            }
            // A subquery about one side becomes a column of that side.
            on.push(self.expr_with(condition, &mut |binder, subquery| {
                let [reads_kept, _] = binder.sides_read(subquery, &sides);
                binder.subquery(if reads_kept { &mut kept } else { &mut other }, subquery)
            })?);
        }
        match kind {
            JoinKind::Inner => {}
            JoinKind::Full if !on_pairs.is_empty() => {
                return Err(Error::Invalid(
                    "a subquery in the condition of a FULL JOIN may refer to only one of its sides".into(),
                ));
            }
            // One about both filters the other side, which then depends on the kept one as if it were LATERAL.
            _ => self.restrict(&mut other, std::mem::take(&mut on_pairs))?,
        }
        let refers = |from: &Outer, to: &Outer| !from.rel.free_columns().is_disjoint(&to.rel.columns());
        if (swapped && refers(&kept, &other)) || (kind == JoinKind::Full && refers(&other, &kept)) {
            return Err(Error::Invalid("a LATERAL subquery needs an inner or a left join".into()));
        }
        kept.join(other.rel, kind, on, &mut self.columns)?;
        let mut rows = Outer::new(kept.rel);
        self.restrict(&mut rows, on_pairs)?;
        self.scopes.truncate(self.scopes.len() - 2);
        Ok(Bound::unordered(rows.rel, output))
    }

    /// Whether `expr`, or a subquery in it, reads each of `sides`.
    fn sides_read(&self, expr: &Expr, sides: &[ColSet; 2]) -> [bool; 2] {
        let is_of = |side: &ColSet, expr: &Expr| match expr {
            Expr::Column(name) | Expr::OuterReferenceColumn(_, name) => {
                self.resolve(name).is_ok_and(|column| side.contains(&column))
            }
            _ => false,
        };
        sides.each_ref().map(|side| {
            let reads = |part: &Expr| {
                let references = subquery_of(part).into_iter().flat_map(|subquery| &subquery.outer_ref_columns);
                Ok(references.chain([part]).any(|reference| is_of(side, reference)))
            };
            expr.exists(reads).unwrap_or(true)
        })
    }
}
