//! Chooses the order in which comma-listed tables are joined.
//!
//! A circuit outlives any row counts, so the choice rests on keys alone. It prefers a *lookup*, a join on a unique key
//! of one side, which cannot multiply rows. So a snowflake folds from its tips inwards, filtered arms first, and the
//! fact table's rows are indexed as few times as they can be.

use std::cmp::Reverse;

use datafusion::logical_expr::Expr;

use super::{ColSet, Columns, JoinKind, Rel, key_pair, keys::Facts, push_down::take_within, scalar::underlying_column};

/// The inner join of `tables` under `conditions`, with a cross join only where no equality links them.
pub(super) fn join_along_conditions(tables: Vec<Rel>, mut conditions: Vec<Expr>, columns: &Columns) -> Rel {
    let mut parts = tables;
    while parts.len() > 1 {
        let (first, second) = if parts.len() == 2 { (0, 1) } else { best_pair(&parts, &conditions, columns) };
        let (right, left) = (parts.remove(second), parts[first].take());
        let (left_columns, right_columns) = (left.columns(), right.columns());
        let is_key = |condition: &mut Expr| key_pair(condition, &left_columns, &right_columns).is_some();
        let mut on: Vec<_> = conditions.extract_if(.., is_key).collect();
        on.extend(take_within(&mut conditions, &(&left_columns | &right_columns)));
        parts[first] = left.join(right, JoinKind::Inner, on);
    }
    parts.pop().unwrap_or_else(Rel::unit).filter(conditions)
}

/// The positions, in order, of the two parts to join next.
fn best_pair(parts: &[Rel], conditions: &[Expr], columns: &Columns) -> (usize, usize) {
    let given: Vec<_> = parts.iter().map(Rel::columns).collect();
    let mut candidates = vec![];
    for (position, part) in parts.iter().enumerate() {
        // For each neighbour, the columns of this part that a join with it would fix.
        let links = (0..parts.len()).filter(|other| *other != position).filter_map(|other| {
            let keys = conditions.iter().filter_map(|condition| key_pair(condition, &given[position], &given[other]));
            let keys: Vec<_> = keys.map(|key| underlying_column(&key.left, columns)).collect();
            (!keys.is_empty()).then(|| (other, ColSet::from_iter(keys.into_iter().flatten())))
        });
        let links: Vec<_> = links.collect();
        let facts = Facts::of(part, columns);
        let is_filtered = part.contains(&|rel| matches!(rel, Rel::Filter { .. }));
        for (other, key) in &links {
            let is_lookup = facts.is_unique(key);
            let merit = (is_lookup, is_lookup && links.len() == 1, is_filtered);
            candidates.push((Reverse(merit), (position.min(*other), position.max(*other))));
        }
    }
    candidates.into_iter().min().map_or((0, 1), |(_, pair)| pair)
}
