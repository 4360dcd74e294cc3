//! The circuit's executor and its Z-set operators.
//!
//! A [`Step`] turns a change to the sources into the change to the output. A first build is the same step, from empty
//! state, with every source row as the change.
//!
//! Batches are pushed: a node is given a [`Sink`], and calls it from as many threads as it likes, in any order. A
//! stateful operator first [arranges](Step::arrange) its input's change, then walks it beside the stored index.

mod accumulate;
mod aggregate;
mod audit;
mod join;
mod partitions;
mod recompute;
#[cfg(feature = "cluster")]
mod route;
mod rowwise;
mod state;
mod top_k;
mod unnest;

use std::{collections::HashMap, sync::Arc};

use arrow::datatypes::{Field, Schema};
use parking_lot::Mutex;
use ripple_planner::circuit::{Circuit, NodeId, Operator};
use ripple_storage::{
    Env, Part, ZBatch,
    index::{Sorted, Sorter},
    row::{Entries, KeyColumn, Layout},
};

pub(crate) use self::{aggregate::Digest, state::State};
#[cfg(feature = "cluster")]
pub(crate) use self::{
    aggregate::{digest, group_keys},
    route::{Route, routes},
};
use crate::Result;

/// Takes a node's change, a batch at a time.
pub(crate) type Sink<'a> = dyn Fn(ZBatch) -> Result<()> + Sync + 'a;

/// Where a step's changes come from.
pub(crate) trait Feed: Sync {
    /// `columns` of the change to the plan's source at `source`, for the node that reads them.
    fn change(&self, node: NodeId, source: usize, columns: &[usize]) -> Result<Vec<Part>>;
    /// About how many rows that change has.
    fn size(&self, source: usize) -> u64;
    /// When an appended accumulation is recomputed: the rows that it has appended, as its input, each with its stamp.
    fn appended(&self) -> Vec<Part> {
        Vec::new()
    }
    /// When other machines have read the input of the circuit's one aggregate: their digest of it.
    fn digest(&self) -> Option<Digest> {
        None
    }
}

/// One pass of a change through a circuit.
pub(crate) struct Step<'a> {
    pub env: &'a Env,
    pub circuit: &'a Circuit,
    /// The operators' indexes. Operators read them as they were before this step, and record their changes there.
    pub state: &'a State,
    /// Whether the state starts empty, and the change is every row.
    pub is_first: bool,
    /// Whether joins probe their indexes, or scan them.
    pub key_filter: bool,
    feed: &'a dyn Feed,
    /// How many nodes read each node.
    readers: Vec<usize>,
    /// The changes of nodes with several readers.
    shared: Mutex<HashMap<NodeId, Sorted>>,
}

/// A node's rows in an index, and this step's change to them.
pub(crate) struct Arranged {
    pub layout: Layout,
    pub before: Sorted,
    pub change: Sorted,
}

impl<'a> Step<'a> {
    pub fn new(env: &'a Env, circuit: &'a Circuit, state: &'a State, feed: &'a dyn Feed, key_filter: bool) -> Self {
        let (is_first, readers) = (state.is_fresh(), readers(circuit));
        Self { env, circuit, state, is_first, key_filter, feed, readers, shared: Mutex::default() }
    }

    /// Gives `sink` the change to the output.
    pub fn run(self, sink: &Sink) -> Result<()> {
        self.push(self.circuit.nodes.len() - 1, sink)?;
        self.state.end_step();
        Ok(())
    }

    /// Gives `sink` the change to `node`. Call it from the step's own thread, never from inside a sink.
    pub fn push(&self, node: NodeId, sink: &Sink) -> Result<()> {
        let sink = &|batch: ZBatch| if batch.is_empty() { Ok(()) } else { sink(batch) };
        let compute = |sink: &Sink| match audit::is_needed(self.circuit, node) {
            true => audit::step(self, node, sink),
            false => self.compute(node, sink),
        };
        if self.readers[node] < 2 || self.is_stateless(node) {
            return compute(sink);
        }
        let layout = Layout::whole_row(self.circuit.nodes[node].schema.clone())?;
        let kept = self.shared.lock().get(&node).cloned();
        let change = kept.map_or_else(|| self.sort(&layout, compute, &|_, _| Ok(())), Ok)?;
        self.shared.lock().insert(node, change.clone());
        let columns = Vec::from_iter(0..layout.schema().fields().len());
        self.drain(Part::of_sorted(self.env, &change, &layout, &columns), sink)
    }

    /// Sorts the change to `node` by `key`, and records it in the index of that node and key, which operators share.
    pub fn arrange(&self, node: NodeId, key: &[KeyColumn]) -> Result<Arranged> {
        self.arrange_watching(node, key, &|_, _| Ok(()))
    }

    /// As [`arrange`](Self::arrange), showing `watch` each batch and its entries on the way, unless another operator has
    /// [arranged](Self::is_arranged) them already.
    fn arrange_watching(&self, node: NodeId, key: &[KeyColumn], watch: &Watch) -> Result<Arranged> {
        let (name, layout) = (index_name(node, key), Layout::new(self.circuit.nodes[node].schema.clone(), key)?);
        let change = match self.state.recorded(&name) {
            Some(change) => change,
            None => {
                let change = self.sort(&layout, |sink| self.push(node, sink), watch)?;
                self.state.record(&name, change.clone());
                change
            }
        };
        Ok(Arranged { layout, before: self.state.before(&name)?, change })
    }

    fn is_arranged(&self, node: NodeId, key: &[KeyColumn]) -> bool {
        self.state.recorded(&index_name(node, key)).is_some()
    }

    fn sort(&self, layout: &Layout, produce: impl FnOnce(&Sink) -> Result<()>, watch: &Watch) -> Result<Sorted> {
        let sorter = Sorter::new(self.env);
        produce(&|batch| {
            let entries = layout.encode(&batch)?;
            sorter.push(&entries)?;
            watch(&batch, &entries)
        })?;
        Ok(sorter.finish()?)
    }

    fn drain(&self, parts: Vec<Part>, sink: &Sink) -> Result<()> {
        self.env.parallel(parts, |part| part.read().try_for_each(|batch| sink(batch?))).map(drop)
    }

    fn compute(&self, id: NodeId, sink: &Sink) -> Result<()> {
        let node = &self.circuit.nodes[id];
        match &node.operator {
            Operator::Source { source, columns } => self.drain(self.feed.change(id, *source, columns)?, sink),
            Operator::Filter { input, predicate } => {
                self.push(*input, &|batch| sink(rowwise::filter(batch, predicate)?))
            }
            Operator::Project { input, exprs } => {
                self.push(*input, &|batch| sink(rowwise::project(batch, exprs, &node.schema)?))
            }
            Operator::Join(spec) => join::step(self, spec, &node.schema, sink),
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
            Operator::Recompute(spec) => recompute::step(self, spec, &node.schema, sink),
            Operator::TopK(spec) => top_k::step(self, spec, sink),
        }
    }

    /// Whether `node` only filters and computes from a source, so that reading it again is cheaper than keeping it.
    fn is_stateless(&self, node: NodeId) -> bool {
        match &self.circuit.nodes[node].operator {
            Operator::Source { .. } | Operator::Values(_) => true,
            Operator::Filter { input, .. } | Operator::Project { input, .. } => self.is_stateless(*input),
            _ => false,
        }
    }

    /// A guess at the rows in the change to `node`: those of the largest source under it.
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

type Watch<'a> = dyn Fn(&ZBatch, &Entries) -> Result<()> + Sync + 'a;

/// `batch` with the column names of `schema`. A circuit addresses columns by position, and need not know their names.
pub(crate) fn named(schema: &Schema, batch: ZBatch) -> Result<ZBatch> {
    let columns = schema.fields().iter().zip(batch.rows.columns());
    let fields: Vec<_> =
        columns.map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true)).collect();
    Ok(ZBatch::new(Arc::new(Schema::new(fields)), batch.rows.columns().to_vec(), batch.weights)?)
}

/// How many nodes read each node of `circuit`.
pub(crate) fn readers(circuit: &Circuit) -> Vec<usize> {
    let mut readers = vec![0; circuit.nodes.len()];
    circuit.nodes.iter().flat_map(|node| node.operator.inputs()).for_each(|input| readers[input] += 1);
    readers
}

fn index_name(node: NodeId, key: &[KeyColumn]) -> String {
    let column = |KeyColumn { column, descending, nulls_first, signed_zero }: &KeyColumn| {
        let flags = [(descending, "d"), (nulls_first, "n"), (signed_zero, "z")];
        format!("{column}{}", flags.into_iter().filter_map(|(set, flag)| set.then_some(flag)).collect::<String>())
    };
    format!("{node} by {}", key.iter().map(column).collect::<Vec<_>>().join(","))
}
