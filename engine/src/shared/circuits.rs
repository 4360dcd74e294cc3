//! The circuits of recent outputs, so that a process that runs many times lowers each plan once.

use std::sync::Arc;

use quick_cache::{Weighter, sync::Cache};
use ripple_planner::{
    Plan,
    circuit::{Lowered, Operator, lower},
};

use crate::{Result, source::BoundPlan};

/// The cache takes about this fraction of the memory limit.
const LIMIT_DIVISOR: usize = 64;
/// A generous estimate of the memory of one node and its part of the plan, besides its label and its constant rows.
const NODE_BYTES: usize = 8 << 10;
/// The number of circuits that the cache expects at first. It grows as needed.
const EXPECTED_CIRCUITS: usize = 16;

/// A circuit, and the plan that it came from. An error of the circuit names a call in that very plan.
#[derive(Debug)]
pub(crate) struct LoweredPlan {
    pub plan: Arc<Plan>,
    pub lowered: Lowered,
}

/// Lowered plans, by all that decides their operators. Those that are seldom used are dropped first.
#[derive(Debug)]
pub(crate) struct Circuits(Cache<String, Arc<LoweredPlan>, BySize>);

#[derive(Debug, Clone)]
struct BySize;

impl Weighter<String, Arc<LoweredPlan>> for BySize {
    fn weight(&self, key: &String, known: &Arc<LoweredPlan>) -> u64 {
        let Lowered::Circuit(circuit) = &known.lowered else { return (key.len() + NODE_BYTES) as u64 };
        let rows =
            |operator: &Operator| if let Operator::Values(rows) = operator { rows.get_array_memory_size() } else { 0 };
        circuit.nodes.iter().map(|node| (NODE_BYTES + node.label.len() + rows(&node.operator)) as u64).sum()
    }
}

impl Circuits {
    /// An empty cache for a process with this `memory_limit`.
    pub fn within(memory_limit: usize) -> Self {
        Self(Cache::with_weighter(EXPECTED_CIRCUITS, (memory_limit / LIMIT_DIVISOR) as u64, BySize))
    }

    /// The circuit for `bound`, which must be the plan of an output.
    pub fn lower(&self, bound: &BoundPlan) -> Result<Arc<LoweredPlan>> {
        let plan = &bound.plan;
        let sources = Vec::from_iter(
            bound.sources_in_order()?.into_iter().map(|source| (source.name(), source.position().schema)),
        );
        let names = Vec::from_iter(plan.logical.schema().fields().iter().map(|field| field.name()));
        let key = serde_json::json!([plan.fingerprint, plan.bound_fingerprint, plan.pk, names, sources]).to_string();
        // A circuit holds the user's code itself, and a later run may give other code under the same name.
        let has_users_code = plan.has_foreign_functions || !plan.user_functions.is_empty();
        if let Some(known) = self.0.get(&key).filter(|_| !has_users_code) {
            return Ok(known);
        }
        let lowered = Arc::new(LoweredPlan { plan: plan.clone(), lowered: lower(plan)? });
        if !has_users_code && !has_fold(&lowered.lowered) {
            self.0.insert(key, lowered.clone());
        }
        Ok(lowered)
    }
}

fn has_fold(lowered: &Lowered) -> bool {
    let Lowered::Circuit(circuit) = lowered else { return false };
    circuit.nodes.iter().any(|node| match &node.operator {
        Operator::Accumulate(spec) => spec.calls.iter().any(|(call, _)| call.is_fold()),
        _ => false,
    })
}
