//! The circuit's executor and its Z-set operators.
//!
//! A [`CircuitStep`] turns a change to the sources into the change to the output. A first build is the same step, from
//! empty state, with every source row as the change.
//!
//! Batches are pushed: a node receives a [`Sink`], and calls it from as many threads as it likes, in any order. A
//! stateful operator first [arranges](CircuitStep::arrange) its input's change, which means that it sorts the change in
//! the order of its index. It then reads the change and the stored index together.

mod accumulate;
mod aggregate;
mod audit;
mod join;
mod partitions;
mod range_join;
mod recompute;
mod recursion;
#[cfg(feature = "cluster")]
mod route;
mod rowwise;
mod state;
mod sum;
mod top_k;
mod unnest;
mod user_calls;
mod window;
mod work;

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::TimestampMicrosecondArray,
    datatypes::{Field, Schema},
};
use parking_lot::Mutex;
use ripple_planner::circuit::{Access, Aggregate, Circuit, Index, IndexColumn, NodeId, Operator, RowIndex};
use ripple_storage::{
    Env, Part, Stamp, TableView, ZBatch,
    index::{Index as StoredIndex, Sorter, ZSet},
    row::{Entries, KeyColumn, Layout},
};

pub(crate) use self::{accumulate::arrivals, state::State, work::Work};
#[cfg(feature = "cluster")]
pub(crate) use self::{
    aggregate::{Digest, apply_digest, digest},
    route::{Route, routes},
};
use crate::Result;

/// Receives a node's change, a batch at a time.
pub(crate) type Sink<'a> = dyn Fn(ZBatch) -> Result<()> + Sync + 'a;

/// Where a step's changes come from.
pub(crate) trait Feed: Sync {
    /// Sends `sink` the change to the source node `node`, which reads `columns` of the plan's source at `source`.
    fn push(&self, node: NodeId, source: usize, columns: &[usize], sink: &Sink) -> Result<()>;
    /// About how many rows the change to that source has.
    fn size(&self, source: usize) -> u64;
    /// That source as it is after the change, if joins may read its key index in place of an index of their own.
    fn table(&self, _source: usize) -> Option<&TableView> {
        None
    }
    /// Whether that key index is known to be damaged.
    fn has_damaged_index(&self, _source: usize) -> bool {
        false
    }
}

/// Reads `parts` in parallel, and sends their rows to `sink`.
pub(crate) fn push_parts(env: &Env, parts: Vec<Part>, sink: &Sink) -> Result<()> {
    env.parallel(parts, |part| part.read().try_for_each(|batch| sink(batch?))).map(drop)
}

/// How the rows of `index` are encoded.
pub(crate) fn layout_of(circuit: &Circuit, index: &RowIndex) -> Result<Layout> {
    Ok(Layout::new(circuit.nodes[index.node].schema.clone(), &key_columns(index))?)
}

/// How the keys of the groups of `aggregate` are encoded.
fn group_keys(circuit: &Circuit, aggregate: &Aggregate) -> Result<Layout> {
    Ok(Layout::whole_row(Arc::new(circuit.nodes[aggregate.input].schema.project(&aggregate.by)?))?)
}

/// Converts the key of `index` to the storage layer's type.
fn key_columns(index: &RowIndex) -> Vec<KeyColumn> {
    let convert = |&IndexColumn { column, descending, nulls_first, signed_zero }| KeyColumn {
        column,
        descending,
        nulls_first,
        signed_zero,
    };
    index.key.iter().map(convert).collect()
}

/// One pass of a change through a circuit.
pub(crate) struct CircuitStep<'a> {
    pub env: &'a Env,
    pub circuit: &'a Circuit,
    /// The operators' indexes. Operators read them as they were before this step, and record their changes there.
    pub state: &'a State,
    /// Whether the state starts empty, and the change is every row.
    pub is_first: bool,
    /// Whether joins probe their indexes, or scan them.
    pub key_filter: bool,
    feed: &'a dyn Feed,
    /// The clock before and after this step. Before a first step there is none.
    clock: [Option<Stamp>; 2],
    /// Counts the rows of each operator, if set.
    work: Option<&'a Work>,
    /// In a round of a recursion, the changes of the nodes that its recursive part reads.
    given: HashMap<NodeId, ZSet>,
    /// How many nodes read each node.
    readers: Vec<usize>,
    /// The changes of nodes with several readers.
    shared: Mutex<HashMap<NodeId, ZSet>>,
}

/// A node's rows in an index, and this step's change to them.
pub(crate) struct Arranged {
    pub layout: Layout,
    pub before: ZSet,
    pub change: ZSet,
}

impl Arranged {
    /// Sends `sink` the rows of the change.
    fn push_change(&self, env: &Env, sink: &Sink) -> Result<()> {
        push_entries(env, &self.change, &self.layout, sink)
    }
}

/// Sends `sink` the rows of `entries`, which are of `layout`.
fn push_entries(env: &Env, entries: &ZSet, layout: &Layout, sink: &Sink) -> Result<()> {
    let columns = Vec::from_iter(0..layout.schema().fields().len());
    push_parts(env, Part::of_sorted(env, entries, layout, &columns), sink)
}

impl<'a> CircuitStep<'a> {
    pub fn new(env: &'a Env, circuit: &'a Circuit, state: &'a State, feed: &'a dyn Feed, key_filter: bool) -> Self {
        let readers = circuit.reader_counts();
        Self {
            env,
            circuit,
            state,
            is_first: state.is_fresh(),
            key_filter,
            feed,
            clock: [None; 2],
            work: None,
            given: HashMap::new(),
            readers,
            shared: Mutex::default(),
        }
    }

    /// Moves the clock from `before` to `after` in this step. `before` is ignored in a first step.
    pub fn with_clock(self, before: Option<Stamp>, after: Stamp) -> Self {
        Self { clock: [before.filter(|_| !self.is_first), Some(after)], ..self }
    }

    /// Counts the rows of each operator in `work`.
    pub fn counted_in(self, work: &'a Work) -> Self {
        Self { work: Some(work), ..self }
    }

    /// Creates the step for one round of a recursion, over the recursion's own `state`.
    fn round<'b>(&'b self, state: &'b State, given: HashMap<NodeId, ZSet>) -> CircuitStep<'b> {
        CircuitStep { work: self.work, given, ..CircuitStep::new(self.env, self.circuit, state, self.feed, true) }
    }

    /// Sends `sink` the change to the output.
    pub fn run(self, sink: &Sink) -> Result<()> {
        join::take_over_indexes(&self)?;
        self.push(self.circuit.output(), sink)?;
        for rows in self.circuit.avoidable_indexes().filter(|rows| !self.is_stored(rows)) {
            self.state.discard(&Index::Rows(rows.clone()));
        }
        self.state.end_step()
    }

    /// Whether the output's own state holds `rows`. The first step decides that for an index that a source may supply.
    fn is_stored(&self, rows: &RowIndex) -> bool {
        match self.circuit.access(rows) {
            Access::Stored => true,
            Access::Rejoined { .. } => false,
            Access::SourceKey { source, .. } if self.is_first => self.key_index_of(*source).is_none(),
            Access::SourceKey { .. } => self.state.holds(&Index::Rows(rows.clone())),
        }
    }

    /// The table of the source at position `source` and its key index, if joins may read that.
    fn key_index_of(&self, source: usize) -> Option<(&TableView, &StoredIndex)> {
        let table = self.feed.table(source).filter(|_| !self.feed.has_damaged_index(source))?;
        Some((table, table.table().key_index.as_ref()?))
    }

    /// Adds the rows of `batch` to the work of `node`.
    fn count(&self, node: NodeId, batch: &ZBatch) -> Result<()> {
        self.work.map_or(Ok(()), |work| work.count(node, batch.len()))
    }

    /// Sends `sink` the change to `node`. Call it from the step's own thread, never from inside a sink.
    pub fn push(&self, node: NodeId, sink: &Sink) -> Result<()> {
        if let Some(change) = self.given.get(&node) {
            return self.push_sorted(node, change, sink);
        }
        if self.readers[node] < 2 || self.is_stateless(node) {
            return self.compute_counted(node, sink);
        }
        let known = self.shared.lock().get(&node).cloned();
        let change = known.map_or_else(|| self.sort_whole_rows(node, |sink| self.compute_counted(node, sink)), Ok)?;
        self.shared.lock().insert(node, change.clone());
        self.push_sorted(node, &change, sink)
    }

    /// Computes the change to `node`, counts its rows, and checks its retractions if it needs that.
    fn compute_counted(&self, node: NodeId, sink: &Sink) -> Result<()> {
        let sink = &|batch: ZBatch| {
            self.count(node, &batch)?;
            if batch.is_empty() { Ok(()) } else { sink(batch) }
        };
        if self.circuit.is_audited(node) { audit::step(self, node, sink) } else { self.compute(node, sink) }
    }

    /// The change to `node`, sorted by whole rows.
    fn whole_change(&self, node: NodeId) -> Result<ZSet> {
        self.sort_whole_rows(node, |sink| self.push(node, sink))
    }

    fn sort_whole_rows(&self, node: NodeId, produce: impl FnOnce(&Sink) -> Result<()>) -> Result<ZSet> {
        self.sort(&Layout::whole_row(self.circuit.nodes[node].schema.clone())?, produce, &|_, _| Ok(()))
    }

    /// Sends `sink` a `change` to `node` that is sorted by whole rows.
    fn push_sorted(&self, node: NodeId, change: &ZSet, sink: &Sink) -> Result<()> {
        push_entries(self.env, change, &Layout::whole_row(self.circuit.nodes[node].schema.clone())?, sink)
    }

    /// Sorts the change to the rows of `index`, and records it there.
    pub fn arrange(&self, index: &RowIndex) -> Result<Arranged> {
        self.arrange_watching(index, &|_, _| Ok(()))
    }

    /// Like [`arrange`](Self::arrange), but also calls `watch` with each batch and its entries. `watch` is not called
    /// if another operator has already [arranged](Self::is_arranged) these rows.
    fn arrange_watching(&self, rows: &RowIndex, watch: &BatchObserver) -> Result<Arranged> {
        let layout = layout_of(self.circuit, rows)?;
        let index = Index::Rows(rows.clone());
        let change = match self.state.recorded(&index) {
            Some(change) => change,
            None => {
                let change = self.sort(&layout, |sink| self.push(rows.node, sink), watch)?;
                self.state.record(&index, change.clone());
                change
            }
        };
        Ok(Arranged { layout, before: self.state.before(&index)?, change })
    }

    /// Whether this step has already sorted the change to `rows`.
    fn is_arranged(&self, rows: &RowIndex) -> bool {
        self.state.recorded(&Index::Rows(rows.clone())).is_some()
    }

    /// Sorts the batches that `produce` sends by `layout`, and calls `watch` with each of them.
    fn sort(&self, layout: &Layout, produce: impl FnOnce(&Sink) -> Result<()>, watch: &BatchObserver) -> Result<ZSet> {
        let sorter = Sorter::new(self.env);
        produce(&|batch| watch(&batch, sorter.push_rows_returning_entries(layout, &batch)?.as_ref()))?;
        Ok(sorter.finish()?)
    }

    /// Runs the operator of node `id`, and sends its change to `sink`.
    fn compute(&self, id: NodeId, sink: &Sink) -> Result<()> {
        if let Some(calls) = self.circuit.user_calls(id) {
            return user_calls::step(self, id, &calls, sink);
        }
        let node = &self.circuit.nodes[id];
        match &node.operator {
            Operator::Source { source, columns } => self.feed.push(id, *source, columns, sink),
            Operator::Filter { input, predicate } => {
                self.push(*input, &|batch| sink(rowwise::filter(batch, predicate)?))
            }
            Operator::Project { input, exprs } => {
                self.push(*input, &|batch| sink(rowwise::project(batch, exprs, &node.schema)?))
            }
            Operator::Join(spec) => join::step(self, id, spec, sink),
            Operator::RangeJoin(spec) => range_join::step(self, spec, &node.schema, sink),
            Operator::Recursion(spec) => recursion::step(self, id, spec, sink),
            Operator::WorkingRows { .. } => unreachable!("each round is given its working rows"),
            Operator::Clock if self.clock[0] == self.clock[1] => Ok(()),
            Operator::Clock => self.clock.into_iter().zip([-1, 1]).try_for_each(|(time, weight)| {
                let Some(time) = time else { return Ok(()) };
                let times = TimestampMicrosecondArray::from(vec![time])
                    .with_data_type(node.schema.field(0).data_type().clone());
                sink(ZBatch::new(node.schema.clone(), vec![Arc::new(times)], vec![weight].into())?)
            }),
            Operator::Aggregate(spec) => aggregate::step(self, id, spec, sink),
            Operator::Accumulate(spec) => accumulate::step(self, id, spec, sink),
            Operator::Union { inputs } => inputs.iter().try_for_each(|input| {
                self.push(*input, &|batch| {
                    sink(ZBatch::new(node.schema.clone(), batch.rows.columns().to_vec(), batch.weights)?)
                })
            }),
            Operator::Values(rows) if self.is_first => sink(ZBatch::uniform(rows.clone(), 1)),
            Operator::Values(_) => Ok(()),
            Operator::Unnest(spec) => self.push(spec.input, &|batch| unnest::unnest(&batch, spec, &node.schema, sink)),
            Operator::Window(spec) => window::step(self, id, spec, sink),
            Operator::Recompute(spec) => recompute::step(self, spec, &node.schema, sink),
            Operator::TopK(spec) => top_k::step(self, spec, sink),
        }
    }

    /// Whether `node` only filters and computes from a source, so that reading it again is cheaper than keeping it.
    fn is_stateless(&self, node: NodeId) -> bool {
        match &self.circuit.nodes[node].operator {
            Operator::Source { .. } | Operator::Values(_) | Operator::Clock => true,
            Operator::Filter { input, .. } | Operator::Project { input, .. } => self.is_stateless(*input),
            _ => false,
        }
    }

    /// Whether `node` only filters and computes from a table, with no user's code and so with no state at all.
    fn is_plain_source(&self, node: NodeId) -> bool {
        match &self.circuit.nodes[node].operator {
            Operator::Source { .. } => true,
            Operator::Filter { input, .. } | Operator::Project { input, .. } => {
                self.circuit.indexes(node).is_empty() && self.is_plain_source(*input)
            }
            _ => false,
        }
    }

    /// Estimates the number of rows in the change to `node` as that of the largest source that it depends on.
    fn size(&self, node: NodeId) -> u64 {
        let mut sizes: Vec<u64> = Vec::new();
        for node in &self.circuit.nodes[..=node] {
            sizes.push(match &node.operator {
                Operator::Source { source, .. } => self.feed.size(*source),
                other => other.inputs().iter().map(|input| sizes[*input]).max().unwrap_or(0),
            });
        }
        sizes[node]
    }
}

/// A callback that sees each batch while a change is sorted, with its entries if they were encoded.
type BatchObserver<'a> = dyn Fn(&ZBatch, Option<&Entries>) -> Result<()> + Sync + 'a;

/// Returns `batch` with the column names of `schema`. A circuit addresses columns by position, and need not know their
/// names.
pub(crate) fn named(schema: &Schema, batch: ZBatch) -> Result<ZBatch> {
    let columns = schema.fields().iter().zip(batch.rows.columns());
    let fields: Vec<_> =
        columns.map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true)).collect();
    Ok(ZBatch::new(Arc::new(Schema::new(fields)), batch.rows.columns().to_vec(), batch.weights)?)
}
