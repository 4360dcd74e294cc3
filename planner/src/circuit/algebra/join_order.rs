//! Chooses the order in which comma-listed tables are joined.
//!
//! Row counts change during the life of a circuit, so the choice depends only on keys. It prefers a *lookup*: a join on
//! a unique key of one side, which cannot multiply rows. So in a snowflake schema the outermost dimension tables are
//! joined first, starting with the filtered ones, and the fact table's rows are indexed as few times as possible.

use std::{cmp::Reverse, collections::BTreeMap};

use datafusion::logical_expr::Expr;

use super::{
    ColSet, Columns, JoinKind, Rel, columns_of, key_pair,
    keys::KeyFacts,
    push_down::take_within,
    ranges::Sides,
    scalar::{equated, underlying_column},
};

/// The inner join of `tables` under `conditions`, with a cross join only where no equality links them.
pub(super) fn join_along_conditions(tables: Vec<Rel>, mut conditions: Vec<Expr>, columns: &Columns) -> Rel {
    let mut parts = tables;
    while parts.len() > 1 {
        let (first, second) = if parts.len() == 2 { (0, 1) } else { best_pair(&parts, &conditions, columns) };
        let (right, left) = (parts.remove(second), parts[first].take());
        let left_columns = left.columns();
        let right_columns = right.columns();
        let is_key = |condition: &mut Expr| key_pair(condition, &left_columns, &right_columns).is_some();
        let mut on: Vec<_> = conditions.extract_if(.., is_key).collect();
        on.extend(take_within(&mut conditions, &(&left_columns | &right_columns)));
        let sides = Sides { left: &left_columns, right: &right_columns, columns };
        on.extend(conditions.extract_if(.., |condition| sides.is_inequality(condition)));
        parts[first] = left.join(right, JoinKind::Inner, on);
    }
    parts.pop().unwrap_or_else(Rel::unit).filter(conditions)
}

/// The positions, in order, of the two parts to join next.
fn best_pair(parts: &[Rel], conditions: &[Expr], columns: &Columns) -> (usize, usize) {
    let given: Vec<_> = parts.iter().map(Rel::columns).collect();
    let owner = |expr: &Expr| {
        let read = columns_of([expr]);
        given.iter().position(|own| !read.is_empty() && read.is_subset(own))
    };
    // For each part and each of its neighbours, the part's columns that a join with that neighbour would compare.
    let mut links = vec![BTreeMap::<usize, ColSet>::new(); parts.len()];
    for (own, other) in conditions.iter().filter_map(equated).flat_map(|(a, b, _)| [(a, b), (b, a)]) {
        if let Some((part, neighbour)) = owner(own).zip(owner(other)).filter(|(part, neighbour)| part != neighbour) {
            links[part].entry(neighbour).or_default().extend(underlying_column(own, columns));
        }
    }
    let mut candidates = vec![];
    for (position, (part, links)) in parts.iter().zip(&links).enumerate() {
        let facts = KeyFacts::of(part, columns);
        let is_filtered = part.nodes().any(|rel| matches!(rel, Rel::Filter { .. }));
        for (&other, key) in links {
            let is_lookup = facts.is_unique(key);
            let merit = (is_lookup, is_lookup && links.len() == 1, is_filtered);
            candidates.push((Reverse(merit), (position.min(other), position.max(other))));
        }
    }
    candidates.into_iter().min().map_or((0, 1), |(_, pair)| pair)
}
