//! Window functions whose frames end near their row. The state is all rows, indexed by partition and order.
//!
//! ```text
//! change = Σ over the rows r that a changed row can affect:  f(r) afterwards - f(r) before
//! ```
//!
//! A changed row affects only the rows whose frames can hold it. Those rows, with a margin on each side that holds
//! their own frames, form a *region* of the partition. [`scan`] finds the regions, and an
//! [`Evaluator`](version::Evaluator) evaluates each one, once with the old rows and once with the new rows. The results
//! that both share cancel at the next index or table.
//!
//! A frame that starts at the partition's first row is not read from there. A second index holds *checkpoints*: the
//! state of such functions just before some rows. A region then starts at a checkpoint, and continues until the old and
//! the new state are equal again.

mod gap;
mod scan;
mod version;

use arrow::datatypes::SchemaRef;
use ripple_planner::circuit::{Index, NodeId, Window};
use ripple_storage::{
    index::{Sorter, ZSet},
    row::Layout,
};

use self::scan::Scan;
use super::{Arranged, CircuitStep, Sink};
use crate::Result;

/// The data that all threads of one step share.
struct WindowContext<'a> {
    window: &'a Window,
    rows: Arranged,
    /// Each entry is the [`checkpoint_key`](Self::checkpoint_key) of a row, then the state of all rows before that key.
    checkpoints: ZSet,
    /// Collects this step's change to the checkpoints.
    checkpoint_change: Sorter,
    output: &'a SchemaRef,
    sink: &'a Sink<'a>,
    memory_limit: usize,
}

impl WindowContext<'_> {
    fn layout(&self) -> &Layout {
        &self.rows.layout
    }

    fn partition_key<'e>(&self, entry: &'e [u8]) -> &'e [u8] {
        self.layout().prefix(entry, self.window.rows.partition.len())
    }

    /// The part of `entry` that it shares with its peers. If no function looks at peers, that is all of it.
    ///
    /// A checkpoint is placed before all rows with one such key, so it never divides a group of peers.
    fn checkpoint_key<'e>(&self, entry: &'e [u8]) -> &'e [u8] {
        let fields = self.window.peer_columns.map(|columns| self.window.rows.partition.len() + columns);
        self.layout().prefix(entry, fields.unwrap_or(self.layout().fields()))
    }

    /// Whether the stored index is empty, so that every row is new.
    fn is_build(&self) -> bool {
        self.rows.before.is_empty()
    }
}

/// Sends `sink` the change to the window at `node`.
pub fn step(step: &CircuitStep, node: NodeId, window: &Window, sink: &Sink) -> Result<()> {
    let context = WindowContext {
        window,
        rows: step.arrange(&window.rows.index())?,
        checkpoints: step.state.before(&Index::Checkpoints(node))?,
        checkpoint_change: Sorter::new(step.env),
        output: &step.circuit.nodes[node].schema,
        sink,
        memory_limit: step.env.memory_limit(),
    };
    let change = &context.rows.change;
    for index in [&context.rows.before, &context.checkpoints] {
        index.prefetch(change, |entry| entry)?;
    }
    // In a first build every row is affected, so threads can split one partition unless a function has running state.
    let ranges = match context.is_build() && window.checkpoint_rows.is_none() {
        true => change.split_for(step.env.threads(), |entry| entry),
        false => {
            change.split_for_lookups(step.env.threads(), &context.rows.before, |entry| context.partition_key(entry))?
        }
    };
    step.env.parallel(ranges, |range| Scan::new(&context, range).run())?;
    step.state.record(&Index::Checkpoints(node), context.checkpoint_change.finish()?);
    Ok(())
}
