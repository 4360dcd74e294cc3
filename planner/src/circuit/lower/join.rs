//! Builds every join from two operators: one that compares keys, and an inner join [on a range](super::range_join).
//!
//! With a residual condition, whether a row has a match no longer follows from its key. So the pairs come from a
//! filtered inner join, and a row's match is looked up among those pairs, by the columns that the condition reads:
//!
//! ```text
//! pairs      = filter(left ⋈ right)
//! left semi  = left ⋉ pairs
//! left outer = pairs + pad(left ▷ pairs)
//! ```

use datafusion::{
    common::ScalarValue,
    logical_expr::{Expr, ExprSchemable, binary::comparison_coercion, lit},
};

use super::graph::{Graph, NewOperator, NodeRef};
use crate::{
    Error, Result,
    circuit::{
        Equality, Join, JoinKey, Operator,
        algebra::{Col, ColSet, JoinKind, KeyPair, columns_of, key_pair},
    },
    dialect::can_fail,
    recipe::How,
};

impl Graph {
    /// Joins `left` and `right` on the conditions `on`. The result has at least the `needed` columns.
    pub(super) fn join(
        &mut self,
        left: NodeRef,
        right: NodeRef,
        kind: JoinKind,
        on: &[Expr],
        needed: &ColSet,
    ) -> Result<NodeRef> {
        let (keys, residual) = split(on, &left.columns(), &right.columns(), kind);
        let nothing = ColSet::new();
        let pairs_up = matches!(kind, JoinKind::Inner | JoinKind::Left | JoinKind::Full);
        let given = if pairs_up { needed } else { &nothing };
        if residual.is_empty() {
            return self.on_keys((&left, needed), (&right, given), kind, &keys);
        }

        let compared = columns_of(on);
        let identifying = match kind {
            JoinKind::Inner => ColSet::new(),
            JoinKind::Full => compared.clone(),
            _ => &compared & &left.columns(),
        };
        let wanted = given | &identifying;
        let pairs = match self.pairs_in_range([&left, &right], &keys, &residual, &wanted)? {
            Some(pairs) => pairs,
            None => {
                let carried = &wanted | &columns_of(&residual);
                let pairs = self.on_keys((&left, &carried), (&right, &carried), JoinKind::Inner, &keys)?;
                self.filter(pairs, residual)?
            }
        };
        match kind {
            JoinKind::Inner => Ok(pairs),
            JoinKind::Left | JoinKind::Full => {
                let mut parts =
                    vec![pairs.clone(), self.among_pairs(&left, &pairs, &compared, JoinKind::Anti, needed)?];
                if kind == JoinKind::Full {
                    parts.push(self.among_pairs(&right, &pairs, &compared, JoinKind::Anti, needed)?);
                }
                self.padded_union(parts, pairs.among(needed))
            }
            _ => self.among_pairs(&left, &pairs, &compared, kind, needed),
        }
    }

    /// Joins two nodes that both have the columns `keys`, on identical values. The result has the `needed` columns.
    pub(super) fn join_on_identical(
        &mut self,
        left: &NodeRef,
        right: &NodeRef,
        keys: &[Col],
        kind: JoinKind,
        needed: &ColSet,
    ) -> Result<NodeRef> {
        let mut names: Vec<_> = keys.iter().map(|&key| (self.columns.copy(key), key)).collect();
        let same =
            |(copy, key): &(Col, Col)| KeyPair { left: key.expr(), right: copy.expr(), equality: Equality::Identical };
        let pairs: Vec<_> = names.iter().map(same).collect();
        names
            .extend(right.columns().into_iter().filter(|column| !keys.contains(column)).map(|column| (column, column)));
        self.on_keys((left, needed), (&right.renamed(&names), needed), kind, &pairs)
    }

    /// A semi, anti or mark join of one side with the pairs in which it takes part.
    fn among_pairs(
        &mut self,
        side: &NodeRef,
        pairs: &NodeRef,
        compared: &ColSet,
        kind: JoinKind,
        needed: &ColSet,
    ) -> Result<NodeRef> {
        let same = |column: Col| KeyPair { left: column.expr(), right: column.expr(), equality: Equality::Identical };
        let keys: Vec<_> = side.among(compared).into_iter().map(same).collect();
        self.on_keys((side, needed), (pairs, &ColSet::new()), kind, &keys)
    }

    /// Joins two sides, each with the columns that it must carry besides its keys.
    pub(super) fn on_keys(
        &mut self,
        left: (&NodeRef, &ColSet),
        right: (&NodeRef, &ColSet),
        kind: JoinKind,
        keys: &[KeyPair],
    ) -> Result<NodeRef> {
        let (left_keys, right_keys): (Vec<_>, Vec<_>) =
            keys.iter().map(|key| self.of_one_type(key)).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let (left, left_keys) = self.keyed(left.0, left.1, left_keys)?;
        let (right, right_keys) = self.keyed(right.0, right.1, right_keys)?;

        let mut columns = vec![];
        let mut conditions = vec![];
        for ((a, b), key) in left_keys.into_iter().zip(right_keys).zip(keys) {
            let symbol = match key.equality {
                Equality::Equal => "=",
                Equality::NotDistinct => "IS NOT DISTINCT FROM",
                Equality::Identical => "is",
            };
            conditions.push(format!("{} {symbol} {}", self.names(&left, &[a])?, self.names(&right, &[b])?));
            columns.push(JoinKey { left: left.position(a)?, right: right.position(b)?, equality: key.equality });
        }
        let condition = if keys.is_empty() { "true".into() } else { conditions.join(" AND ") };
        let mut add = |how: How| {
            let join = Join { left: left.node, right: right.node, how, keys: columns.clone() };
            let label = format!("{how} join on {condition}");
            let passed: &[_] = if matches!(how, How::Semi | How::Anti) { &[&left] } else { &[&left, &right] };
            self.add_after(passed, NewOperator::new(label, Operator::Join(join)), vec![])
        };
        Ok(match kind {
            JoinKind::Inner => add(How::Inner),
            JoinKind::Left => add(How::Left),
            JoinKind::Full => add(How::Full),
            JoinKind::Semi => add(How::Semi),
            JoinKind::Anti => add(How::Anti),
            JoinKind::Mark(mark) => {
                let own = left.among(&left.columns());
                let marked =
                    |node_ref, found| (node_ref, own.iter().map(|column| column.expr()).chain([lit(found)]).collect());
                let parts = vec![marked(add(How::Semi), true), marked(add(How::Anti), false)];
                self.union(parts, own.iter().copied().chain([mark]).collect())?
            }
        })
    }

    /// The two sides of `key`, cast to one type.
    pub(super) fn of_one_type(&self, key: &KeyPair) -> Result<(Expr, Expr)> {
        let (left, right) = (key.left.get_type(&self.columns)?, key.right.get_type(&self.columns)?);
        let common = if left == right { Some(left.clone()) } else { comparison_coercion(&left, &right) };
        let common = common.ok_or_else(|| Error::Invalid(format!("a join cannot compare {left} with {right}")))?;
        Ok((key.left.clone().cast_to(&common, &self.columns)?, key.right.clone().cast_to(&common, &self.columns)?))
    }

    /// Projects one side to the columns that its index stores. Returns it with its key columns.
    pub(super) fn keyed(&mut self, side: &NodeRef, carried: &ColSet, keys: Vec<Expr>) -> Result<(NodeRef, Vec<Col>)> {
        let mut kept = carried.clone();
        let mut computed = vec![];
        let mut columns = vec![];
        for key in keys {
            let column = match Col::of(&key) {
                Some(column) => column,
                None => {
                    let (column, key) = self.columns.define("key", key)?;
                    computed.push((column, key));
                    column
                }
            };
            kept.insert(column);
            columns.push(column);
        }
        Ok((self.project(side, &kept, computed)?, columns))
    }

    /// All rows of `parts`, with NULL for those of `columns` that a part lacks.
    fn padded_union(&mut self, parts: Vec<NodeRef>, columns: Vec<Col>) -> Result<NodeRef> {
        let parts = parts.into_iter().map(|part| {
            let own = part.columns();
            let exprs = columns.iter().map(|column| match own.contains(column) {
                true => Ok(column.expr()),
                false => Ok(lit(ScalarValue::try_from(self.columns.data_type(*column))?)),
            });
            Ok((part, exprs.collect::<Result<_>>()?))
        });
        let parts = parts.collect::<Result<_>>()?;
        self.union(parts, columns)
    }
}

/// Splits `on` into join keys and residual conditions. If unmatched rows matter to the join, a test that reads only one
/// side cannot be a filter on that side, but it can be the key `test = true`.
fn split(on: &[Expr], left: &ColSet, right: &ColSet, kind: JoinKind) -> (Vec<KeyPair>, Vec<Expr>) {
    let mut keys = vec![];
    let mut residual = vec![];
    for condition in on {
        let tests = |side| kind != JoinKind::Inner && !can_fail(condition) && columns_of([condition]).is_subset(side);
        let equal = |left, right| KeyPair { left, right, equality: Equality::Equal };
        match key_pair(condition, left, right) {
            Some(key) => keys.push(key),
            None if tests(left) => keys.push(equal(condition.clone(), lit(true))),
            None if tests(right) => keys.push(equal(lit(true), condition.clone())),
            None => residual.push(condition.clone()),
        }
    }
    (keys, residual)
}
