//! Lowers top-k, and arranges rows by partition for it and for the other operators that read them in order.

use super::graph::{Graph, NewOperator, NodeRef};
use crate::{
    Result,
    circuit::{
        Counting, Operator, Partitioned, TopK,
        algebra::{Col, RankRange, SortCol},
    },
};

impl Graph {
    /// The rows of each partition that `rank_range` keeps.
    pub(super) fn top_k(
        &mut self,
        rows: &NodeRef,
        partition: &[Col],
        order: &[SortCol],
        rank_range: RankRange,
    ) -> Result<NodeRef> {
        let RankRange { counting, skip, end } = rank_range;
        let top = TopK { rows: partitioned(rows, partition, order)?, counting, skip, end };
        let places = match counting {
            Counting::Rows => "rows",
            Counting::Rank => "ranks",
            Counting::DenseRank => "dense ranks",
        };
        let last = end.map_or("the last".into(), |end| end.to_string());
        let label = format!("keep {places} {} to {last}{}", skip + 1, self.describe_order(rows, partition, order)?);
        Ok(self.add_after(&[rows], NewOperator::new(label, Operator::TopK(top)), vec![]))
    }

    /// The end of a label, such as ` per sensor by at DESC`.
    pub(super) fn describe_order(&self, rows: &NodeRef, partition: &[Col], order: &[SortCol]) -> Result<String> {
        let keys = order.iter().map(|(column, options)| {
            let direction = if options.descending { " DESC" } else { "" };
            let nulls = if options.nulls_first { " NULLS FIRST" } else { "" };
            Ok(format!("{}{direction}{nulls}", self.names(rows, &[*column])?))
        });
        let clauses = [(" per ", self.names(rows, partition)?), (" by ", keys.collect::<Result<Vec<_>>>()?.join(", "))];
        Ok(clauses.iter().filter(|(_, list)| !list.is_empty()).flat_map(|(word, list)| [*word, list]).collect())
    }
}

/// `rows` by `partition` and in `order`. A column that is already part of the key does not affect the order, so it is
/// left out.
pub(super) fn partitioned(rows: &NodeRef, partition: &[Col], order: &[SortCol]) -> Result<Partitioned> {
    let partition = rows.positions(partition)?;
    let mut keys: Vec<(usize, _)> = vec![];
    for (column, options) in order {
        let position = rows.position(*column)?;
        if !partition.contains(&position) && keys.iter().all(|(other, _)| *other != position) {
            keys.push((position, *options));
        }
    }
    Ok(Partitioned { input: rows.node, partition, order: keys })
}
