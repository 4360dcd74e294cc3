//! Joins, for SQL and for the builder.

use std::sync::Arc;

use datafusion::{
    common::NullEquality,
    logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan},
};

use super::{Named, Relation, same_name};
use crate::{
    Result,
    dialect::{compare::pair, logic::coalesce},
    recipe::How,
};

impl Relation {
    /// Joins on pairs of columns, given by position, and on `condition`.
    ///
    /// A key that has one name on both sides appears once, in its left place, holding whichever side has a value.
    pub fn join(self, right: Self, how: How, keys: &[(usize, usize)], condition: Option<Expr>) -> Result<Self> {
        let sides = |&(l, r): &(usize, usize)| pair(self.columns[l].value.clone(), right.columns[r].value.clone());
        let on = keys.iter().map(sides).collect::<Result<_>>()?;
        self.join_sharing(right, how, keys, on, condition)
    }

    /// As [`Self::join`], but the rows are matched by `on` and `condition`. `keys` only says which columns appear as
    /// one.
    pub(super) fn join_sharing(
        mut self,
        mut right: Self,
        how: How,
        keys: &[(usize, usize)],
        on: Vec<(Expr, Expr)>,
        condition: Option<Expr>,
    ) -> Result<Self> {
        let mut shared: Vec<_> = (keys.iter())
            .filter(|&&(l, r)| same_name(&self.columns[l].name, &right.columns[r].name))
            .filter_map(|&(l, r)| Some((self.shown_for(l)?, right.shown_for(r)?)))
            .collect();
        shared.sort_unstable();
        shared.dedup_by_key(|(l, _)| *l);
        for (l, r) in shared.into_iter().rev() {
            right.columns[r].hidden = true;
            let own = self.columns[l].clone();
            let other = right.columns[r].value.clone();
            let value = match how {
                How::Right => other,
                How::Full => coalesce(vec![own.value.clone(), other])?,
                _ => continue,
            };
            self.columns[l] = Named::new(&own.name, value);
            self.columns.insert(l + 1, Named { hidden: true, ..own });
        }
        let kind = match how {
            How::Inner => JoinType::Inner,
            How::Left => JoinType::Left,
            How::Right => JoinType::Right,
            How::Full => JoinType::Full,
            How::Semi => JoinType::LeftSemi,
            How::Anti => JoinType::LeftAnti,
        };
        if !matches!(how, How::Semi | How::Anti) {
            self.columns.extend(right.columns);
        }
        let (left, right) = (Arc::new(self.plan), Arc::new(right.plan));
        let join = Join::try_new(
            left,
            right,
            on,
            condition,
            kind,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )?;
        Ok(Self::new(LogicalPlan::Join(join), self.columns))
    }

    /// The visible column that stands for a key: itself, or the one that an earlier join merged it into.
    fn shown_for(&self, key: usize) -> Option<usize> {
        if self.columns[key].hidden { self.find(&[], &self.columns[key].name).ok()? } else { Some(key) }
    }
}
