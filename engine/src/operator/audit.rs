//! Checks the retractions of the nodes that run users' code.
//!
//! A row is retracted by computing it again, so every function must return the same value as before. Built-in functions
//! do. A user's function may have been edited, or may read a clock or a file, and a sum over its results would then be
//! silently wrong. So such a node keeps an index of the rows that it has emitted, and each retraction must find its row
//! there.

use ripple_planner::circuit::{Index, NodeId};
use ripple_storage::row::Layout;

use super::{CircuitStep, Sink};
use crate::{Error, Result};

/// Sends the change of `node` to `sink`. If the change removes a row that the node never emitted, this fails with a
/// lost-state error, which causes a recompute.
pub fn step(step: &CircuitStep, node: NodeId, sink: &Sink) -> Result<()> {
    let index = Index::EmittedRows(node);
    // Skip the check if this step has already run it, as it may for a node with several readers. Also skip rows that no
    // index can hold: a later node checks them.
    let layout = Layout::whole_row(step.circuit.nodes[node].schema.clone());
    let (None, Ok(layout)) = (step.state.recorded(&index), layout) else { return step.compute(node, sink) };

    let change = step.sort(&layout, |sink| step.compute(node, sink), &|batch, _| sink(batch.clone()))?;
    let mut given = step.state.before(&index)?.cursor();
    let mut changed = change.cursor();
    while changed.advance()? {
        if changed.change() > 0 {
            continue;
        }
        given.seek(changed.entry())?;
        let copies = if given.advance()? { given.change() } else { 0 };
        if copies < -changed.change() {
            return Err(Error::state_lost(
                "a function or fold gave another value for the same row; give an edited one a new name or version",
            ));
        }
    }
    step.state.record(&index, change);
    Ok(())
}
