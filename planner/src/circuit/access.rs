//! Decides where a join finds the earlier rows of each side, so that it stores as few of them as possible.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use datafusion::physical_expr::expressions::Column;

use super::{Circuit, Index, IndexColumn, Join, JoinKey, NodeId, Operator, RowIndex};
use crate::{PlanSource, recipe::How};

/// How the rows of some keys of a [`RowIndex`] are found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Access {
    /// The output stores the index.
    Stored,
    /// The key is the pk of a source, so the source's own key index has the rows. If the source has no key index, the
    /// output stores the index after all.
    SourceKey {
        /// The source's position in [`Plan::sources`](crate::Plan::sources).
        source: usize,
        /// The node that reads the source. Only projections lie between it and the index's node.
        node: NodeId,
        /// For each column of the pk, its position in the index's key.
        pk_fields: Vec<usize>,
    },
    /// The rows come from a join, and are joined again from that join's inputs. This is known as a delta join.
    Rejoined {
        /// The join. Only filters and projections lie between it and the index's node.
        join: NodeId,
        /// The side of the join that has the key's columns: 0 for the left, and 1 for the right.
        side: usize,
        /// The rows of that side, by the same key.
        start: RowIndex,
    },
}

/// The access to each index that is not simply stored.
pub(super) type Accesses = BTreeMap<RowIndex, Access>;

impl Circuit {
    /// How the rows of `index` are found.
    pub fn access(&self, index: &RowIndex) -> &Access {
        self.accesses.get(index).unwrap_or(&Access::Stored)
    }

    /// The indexes whose [`access`](Self::access) is not [`Access::Stored`].
    pub fn avoidable_indexes(&self) -> impl Iterator<Item = &RowIndex> {
        self.accesses.keys()
    }

    /// Whether some join would read the key index of the source at position `source`.
    pub fn reads_key_index(&self, source: usize) -> bool {
        self.accesses.values().any(|access| matches!(access, Access::SourceKey { source: read, .. } if *read == source))
    }

    /// The further indexes on the `side` of the join at `node`, from which later joins start to rejoin its rows.
    pub fn start_indexes(&self, node: NodeId, side: usize) -> Vec<RowIndex> {
        let mut starts = Vec::new();
        for access in self.accesses.values() {
            if let Access::Rejoined { join, side: own, start } = access
                && (*join, *own) == (node, side)
                && !matches!(self.access(start), Access::Rejoined { .. })
                && !starts.contains(start)
            {
                starts.push(start.clone());
            }
        }
        starts
    }

    /// Whether an aggregate groups the rows of the join at `node` by that join's key.
    pub fn is_grouped_by_key(&self, node: NodeId) -> bool {
        let Operator::Join(join) = &self.nodes[node].operator else { return false };
        let left_width = self.nodes[join.left].schema.fields().len();
        let readers = self.reader_counts();
        let comes_from = |input: NodeId, by: usize, key: &JoinKey| {
            let origin = self.origin(&RowIndex { node: input, key: vec![IndexColumn::ascending(by)] }, &readers);
            origin.is_some_and(|from| {
                from.node == node && [key.left, left_width + key.right].contains(&from.key[0].column)
            })
        };
        self.nodes.iter().any(|reader| match &reader.operator {
            Operator::Aggregate(spec) => {
                join.keys.iter().all(|key| spec.by.iter().any(|by| comes_from(spec.input, *by, key)))
            }
            _ => false,
        })
    }

    /// Traces the key of `index` down. It is `None` if the key is computed, or if a user's code is on the way, since
    /// that may not give the same values again. `readers` counts the readers of each node.
    fn origin(&self, index: &RowIndex, readers: &[usize]) -> Option<Origin> {
        let mut origin = Origin { node: index.node, key: index.key.clone(), is_shared: false, is_filtered: false };
        loop {
            origin.is_shared |= readers[origin.node] > 1;
            if self.is_audited(origin.node) || self.user_calls(origin.node).is_some() {
                return None;
            }
            origin.node = match &self.nodes[origin.node].operator {
                Operator::Filter { input, .. } => {
                    origin.is_filtered = true;
                    *input
                }
                Operator::Project { input, exprs } => {
                    for key in &mut origin.key {
                        key.column = exprs[key.column].downcast_ref::<Column>()?.index();
                    }
                    *input
                }
                _ => return Some(origin).filter(|origin| !origin.key.is_empty()),
            };
        }
    }

    /// Chooses the access to each index of each join. Until then, all are stored.
    pub(super) fn with_accesses(self, sources: &[PlanSource]) -> Self {
        let mut chooser = Chooser {
            circuit: &self,
            sources,
            readers: self.reader_counts(),
            stored: BTreeSet::new(),
            probed: BTreeSet::new(),
            chosen: Accesses::new(),
        };
        let joins = chooser.classify_readers();
        joins.into_iter().flat_map(Join::indexes).for_each(|index| chooser.choose(&index));
        Self { accesses: chooser.chosen, ..self }
    }
}

/// The state of [`Circuit::with_accesses`].
struct Chooser<'a> {
    circuit: &'a Circuit,
    sources: &'a [PlanSource],
    readers: Vec<usize>,
    /// The indexes that must be stored, because an operator reads them in order or in the rounds of a recursion.
    stored: BTreeSet<RowIndex>,
    /// The indexes of which a join often reads only a key's first row, or none. A rejoin would compute all of them.
    probed: BTreeSet<RowIndex>,
    chosen: Accesses,
}

/// Where the key of an index comes from.
struct Origin {
    /// The first node beneath the index's own that is not a filter or a projection.
    node: NodeId,
    /// The key, as columns of that node.
    key: Vec<IndexColumn>,
    /// Whether some node on the way has another reader.
    is_shared: bool,
    is_filtered: bool,
}

impl<'a> Chooser<'a> {
    /// Fills `stored` and `probed`, and returns the joins that may avoid an index.
    fn classify_readers(&mut self) -> Vec<&'a Join> {
        let circuit = self.circuit;
        let mut looped = HashSet::<NodeId>::new();
        for node in &circuit.nodes {
            if let Operator::Recursion(recursion) = &node.operator {
                looped.extend(&recursion.looped);
            }
        }
        let mut joins = Vec::new();
        for (id, node) in circuit.nodes.iter().enumerate() {
            match &node.operator {
                Operator::Join(join) if !looped.contains(&id) => {
                    let probed = (0..).zip(join.indexes()).filter(|(side, _)| !join.pairs_all_of(*side));
                    self.probed.extend(probed.map(|(_, index)| index));
                    joins.push(join);
                }
                _ => self.stored.extend(circuit.indexes(id).into_iter().filter_map(|index| match index {
                    Index::Rows(rows) => Some(rows),
                    _ => None,
                })),
            }
        }
        joins
    }

    #[recursive::recursive]
    fn choose(&mut self, index: &RowIndex) {
        let Some(origin) = self.circuit.origin(index, &self.readers).filter(|_| !self.stored.contains(index)) else {
            return;
        };
        let rejoined = || self.rejoined(&origin).filter(|_| !self.probed.contains(index));
        let Some(access) = self.source_key(&origin).or_else(rejoined) else { return };
        if let Access::Rejoined { start, .. } = &access {
            self.choose(start);
        }
        self.chosen.insert(index.clone(), access);
    }

    /// The access through a source's key index, if the key is exactly that source's pk. The rows that pass a filter are
    /// often few, and an index of only those is far quicker to read.
    fn source_key(&self, origin: &Origin) -> Option<Access> {
        let Operator::Source { source, columns } = &self.circuit.nodes[origin.node].operator else { return None };
        let pk = &self.sources[*source].table.pk;
        let field_of = |pk_column: &usize| {
            origin
                .key
                .iter()
                .position(|key| columns[key.column] == *pk_column && *key == IndexColumn::ascending(key.column))
        };
        let pk_fields: Vec<_> = pk.iter().map(field_of).collect::<Option<_>>()?;
        (pk_fields.len() == origin.key.len() && !origin.is_filtered).then_some(Access::SourceKey {
            source: *source,
            node: origin.node,
            pk_fields,
        })
    }

    /// The access that joins the rows again, if that reads about as many rows as it gives.
    fn rejoined(&self, origin: &Origin) -> Option<Access> {
        let Operator::Join(join) = &self.circuit.nodes[origin.node].operator else { return None };
        let left_width = self.circuit.nodes[join.left].schema.fields().len();
        let side = usize::from(origin.key[0].column >= left_width);
        let within_side = |key: &IndexColumn| {
            let column = key.column - if key.column >= left_width { left_width } else { 0 };
            (usize::from(key.column >= left_width) == side).then_some(IndexColumn { column, ..*key })
        };
        let key = origin.key.iter().map(within_side).collect::<Option<_>>()?;
        let start = RowIndex { node: [join.left, join.right][side], key };

        // If a filter drops most of the join's rows, storing the rest is cheaper than reading them all again. But a pk
        // leads to only one row to start from.
        let is_filtered =
            origin.is_filtered || (join.how == How::Inner && self.has_filter([join.right, join.left][side]));
        let starts_at_pk =
            self.circuit.origin(&start, &self.readers).is_some_and(|start| self.source_key(&start).is_some());
        let is_cheap = join.pairs_all_of(side) && !origin.is_shared && (starts_at_pk || !is_filtered);
        is_cheap.then_some(Access::Rejoined { join: origin.node, side, start })
    }

    /// Whether the rows of `node` have passed a test that may have dropped most of them.
    fn has_filter(&self, node: NodeId) -> bool {
        let mut seen = HashSet::new();
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            match &self.circuit.nodes[node].operator {
                _ if !seen.insert(node) => {}
                Operator::Filter { .. }
                | Operator::TopK(_)
                | Operator::RangeJoin(_)
                | Operator::Values(_)
                | Operator::Join(Join { how: How::Semi | How::Anti, .. }) => return true,
                other => pending.extend(other.inputs()),
            }
        }
        false
    }
}

impl Join {
    /// Whether it outputs each row of `side` with each partner, and no row of the other side without one. Then the rows
    /// of `side` alone decide which rows it outputs, and a change to the other side needs all of their partners.
    fn pairs_all_of(&self, side: usize) -> bool {
        !self.keys.is_empty() && matches!((self.how, side), (How::Inner, _) | (How::Left, 0) | (How::Right, 1))
    }
}
