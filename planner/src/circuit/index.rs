//! The indexes that operators keep between runs. They are declared here, and the engine fills and reads them.

use std::fmt::Write;

use datafusion::physical_expr::expressions::Column;

use super::{
    Access, Aggregate, AggregateCall, Circuit, Equality, Join, NodeId, Operands, Operator, Partitioned, RangeJoin,
};
use crate::metric::Ranking;

/// One index of an output's operator state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Index {
    /// A node's rows in key order. Operators that ask for the same one share it.
    Rows(RowIndex),
    /// The state of each group of the aggregate at this node.
    Groups(NodeId),
    /// One of the [`value_sets`](Aggregate::value_sets) of the aggregate at `node`, by group.
    GroupValues {
        /// The aggregate.
        node: NodeId,
        /// The position among its value sets.
        set: usize,
    },
    /// The saved states from which the accumulation or the window at this node continues a partition.
    Checkpoints(NodeId),
    /// For the appended accumulation at this node, the stamp of the run that appended each row. It is never stored:
    /// a recompute makes it from the table.
    Arrivals(NodeId),
    /// For the recursion with `UNION` at this node, each row with the number of its derivations.
    Derivations(NodeId),
    /// An index of an operator inside the recursion at a node. It changes with each round, so no operator outside may
    /// share it.
    InRecursion(NodeId, Box<Self>),
    /// The rows that this [audited](Circuit::is_audited) node has emitted.
    EmittedRows(NodeId),
    /// The results of the [users' functions](Circuit::user_calls) at this node, by the values that they came from.
    UserResults(NodeId),
    /// On the [enrich-once path](super::EnrichOnce), the first source's rows that have not been appended yet.
    WaitingRows,
}

/// The whole rows of a node, ordered by a key and then by the other columns.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowIndex {
    /// The node whose rows it holds.
    pub node: NodeId,
    /// The key.
    pub key: Vec<IndexColumn>,
}

/// One column of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexColumn {
    /// Its position in the row.
    pub column: usize,
    /// Whether greater values come first.
    pub descending: bool,
    /// Whether NULL comes before every value.
    pub nulls_first: bool,
    /// Whether -0.0 is a different key from 0.0.
    pub signed_zero: bool,
}

impl IndexColumn {
    /// An ascending column with NULLs last, in which -0.0 equals 0.0.
    pub fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: false, signed_zero: false }
    }
}

impl Index {
    /// The name under which it is stored. It is unique within a circuit.
    pub fn name(&self) -> String {
        match self {
            Self::Rows(RowIndex { node, key }) => key.iter().fold(format!("{node} by"), |mut name, key| {
                let flags = [(key.descending, "d"), (key.nulls_first, "n"), (key.signed_zero, "z")];
                let _ = write!(name, " {}", key.column);
                name.extend(flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)));
                name
            }),
            Self::Groups(node) => format!("{node} groups"),
            Self::GroupValues { node, set } => format!("{node} values {set}"),
            Self::Checkpoints(node) => format!("{node} checkpoints"),
            Self::Arrivals(node) => format!("{node} arrivals"),
            Self::Derivations(node) => format!("{node} derivations"),
            Self::InRecursion(node, index) => format!("{node} rounds {}", index.name()),
            Self::EmittedRows(node) => format!("{node} given"),
            Self::UserResults(node) => format!("{node} results"),
            Self::WaitingRows => "waiting".to_owned(),
        }
    }
}

impl Circuit {
    /// The indexes that the operator at `node` keeps between runs.
    pub fn indexes(&self, node: NodeId) -> Vec<Index> {
        let mut indexes = match &self.nodes[node].operator {
            Operator::Join(join) => {
                let own =
                    join.indexes().into_iter().filter(|rows| !matches!(self.access(rows), Access::Rejoined { .. }));
                let starts = [0, 1].into_iter().flat_map(|side| self.start_indexes(node, side));
                own.chain(starts.filter(|start| !join.indexes().contains(start))).map(Index::Rows).collect()
            }
            Operator::RangeJoin(join) => join.indexes().map(Index::Rows).into(),
            Operator::Recursion(recursion) => Vec::from_iter(recursion.is_distinct.then_some(Index::Derivations(node))),
            Operator::Aggregate(aggregate) => {
                let values = (0..aggregate.value_sets().len()).map(|set| Index::GroupValues { node, set });
                [Index::Groups(node)].into_iter().chain(values).collect()
            }
            Operator::Accumulate(spec) => {
                let rows = (!spec.appends).then(|| Index::Rows(spec.rows.index()));
                rows.into_iter().chain(spec.can_save_state().then_some(Index::Checkpoints(node))).collect()
            }
            Operator::Window(spec) => {
                let checkpoints = spec.checkpoint_rows.map(|_| Index::Checkpoints(node));
                [Index::Rows(spec.rows.index())].into_iter().chain(checkpoints).collect()
            }
            Operator::Recompute(spec) => vec![Index::Rows(spec.rows.index())],
            Operator::TopK(spec) => vec![Index::Rows(spec.rows.index())],
            Operator::Source { .. }
            | Operator::Filter { .. }
            | Operator::Project { .. }
            | Operator::Union { .. }
            | Operator::Values(_)
            | Operator::Clock
            | Operator::WorkingRows { .. }
            | Operator::Unnest(_) => Vec::new(),
        };
        indexes.extend(self.is_audited(node).then_some(Index::EmittedRows(node)));
        indexes.extend(self.user_calls(node).map(|_| Index::UserResults(node)));
        indexes
    }

    /// Whether the rows of `node` may come from a user's function or fold, so that its retractions have to be checked.
    pub fn is_audited(&self, node: NodeId) -> bool {
        match &self.nodes[node].operator {
            // An appended accumulation never retracts.
            Operator::Accumulate(spec) => !spec.appends && spec.calls.iter().any(|(call, _)| call.is_fold()),
            _ if !self.has_foreign_functions => false,
            Operator::Project { exprs, .. } => exprs.iter().any(|expr| expr.downcast_ref::<Column>().is_none()),
            Operator::Filter { .. } | Operator::Recompute(_) => true,
            _ => false,
        }
    }
}

impl Join {
    /// The indexes of its left and its right side.
    pub fn indexes(&self) -> [RowIndex; 2] {
        let mut sides = [self.left, self.right].map(|node| RowIndex { node, key: Vec::new() });
        for key in &self.keys {
            let signed_zero = key.equality == Equality::Identical;
            for (side, column) in sides.iter_mut().zip([key.left, key.right]) {
                side.key.push(IndexColumn { signed_zero, ..IndexColumn::ascending(column) });
            }
        }
        sides
    }
}

impl RangeJoin {
    /// The indexes of its points and of its intervals.
    pub fn indexes(&self) -> [RowIndex; 2] {
        [(self.points, &self.point_key), (self.intervals, &self.interval_key)]
            .map(|(node, key)| RowIndex { node, key: key.iter().copied().map(IndexColumn::ascending).collect() })
    }
}

impl Partitioned {
    /// The index of its rows, keyed by the partition's columns and then by the order's.
    pub fn index(&self) -> RowIndex {
        // Where -0.0 and 0.0 should tie, the plan has already normalised them to one value.
        let order = self.order.iter().map(|&(column, options)| IndexColumn {
            column,
            descending: options.descending,
            nulls_first: options.nulls_first,
            signed_zero: true,
        });
        let key = self.partition.iter().copied().map(IndexColumn::ascending).chain(order).collect();
        RowIndex { node: self.input, key }
    }
}

/// The values that an extreme, a quantile or a `DISTINCT` call must remember for each group. Calls with equal sets
/// share an index.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ValueSet<'a> {
    /// The values.
    pub operands: &'a Operands,
    /// The order in which they are kept, or `None` for `DISTINCT`.
    pub ranking: Option<Ranking>,
}

impl ValueSet<'_> {
    /// Its ranking, if the values rank by themselves. Those of `first` and `last` rank by their `ORDER BY`.
    pub fn ranking_by_value(&self) -> Option<Ranking> {
        self.ranking.filter(|_| self.operands.order.is_empty())
    }
}

impl AggregateCall {
    /// The values that it must remember, or `None` if a small state is enough.
    fn own_value_set(&self) -> Option<ValueSet<'_>> {
        let set = ValueSet { operands: &self.operands, ranking: self.function.ranking() };
        (set.ranking.is_some() || self.operands.distinct).then_some(set)
    }
}

impl Aggregate {
    /// The values that `call` reads, or `None` if a small state is enough. A maximum shares those of the same
    /// minimum, if there is one, and then [reads them from their end](Self::reads_from_end).
    pub fn value_set<'a>(&'a self, call: &'a AggregateCall) -> Option<ValueSet<'a>> {
        let own = call.own_value_set()?;
        let ascending =
            ValueSet { ranking: own.ranking.map(|ranking| Ranking { descending: false, ..ranking }), ..own };
        Some(if self.calls.iter().any(|other| other.own_value_set() == Some(ascending)) { ascending } else { own })
    }

    /// Whether the values that `call` reads are kept in the opposite of its own order.
    pub fn reads_from_end(&self, call: &AggregateCall) -> bool {
        self.value_set(call) != call.own_value_set()
    }

    /// The value sets of its calls, each once.
    pub fn value_sets(&self) -> Vec<ValueSet<'_>> {
        let mut sets = Vec::new();
        for set in self.calls.iter().filter_map(|call| self.value_set(call)) {
            if !sets.contains(&set) {
                sets.push(set);
            }
        }
        sets
    }
}
