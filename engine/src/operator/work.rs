//! Counts the work of each operator, and stops a step that has done too much.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ripple_planner::circuit::{Circuit, NodeId};

use crate::{Error, ErrorKind, Result, abort::Abort};

/// The rows that each node has emitted. Work is measured in rows and not in time, so that a run makes the same
/// decisions on any machine.
#[derive(Debug)]
pub(crate) struct Work {
    rows: Vec<AtomicU64>,
    total: AtomicU64,
    budget: u64,
    abort: Abort,
}

impl Work {
    /// Creates a counter for `circuit`, which fails once the total exceeds `budget` rows, or the run is aborted.
    pub fn new(circuit: &Circuit, budget: Option<u64>, abort: Abort) -> Self {
        let rows = circuit.nodes.iter().map(|_| AtomicU64::new(0)).collect();
        Self { rows, total: AtomicU64::new(0), budget: budget.unwrap_or(u64::MAX), abort }
    }

    pub(super) fn count(&self, node: NodeId, rows: usize) -> Result<()> {
        self.rows[node].fetch_add(rows as u64, Relaxed);
        self.total.fetch_add(rows as u64, Relaxed);
        if self.is_over_budget() {
            Err(Error::new(ErrorKind::Limit, "the update cost more than a rebuild"))
        } else {
            self.abort.check()
        }
    }

    pub fn rows_of(&self, node: NodeId) -> u64 {
        self.rows[node].load(Relaxed)
    }

    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    pub fn is_over_budget(&self) -> bool {
        self.total() > self.budget
    }
}
