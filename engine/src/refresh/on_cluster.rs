//! Sends a full recompute to the cluster, if the Catchment has one.

use ripple_planner::circuit::Operator;
use ripple_storage::{Needs, Prepared, TableView};

use super::Refresh;
use crate::{
    Placement, Result,
    cluster::{BuildRequest, Built, Outcome},
    operator::State,
};

impl Refresh<'_> {
    /// Returns the whole result for `table`, and adds the operators' state to `state`. Returns `None` if the caller
    /// must compute it in this process.
    pub(super) fn recompute_on_cluster(
        &self,
        table: &TableView,
        needs: Needs,
        state: &State,
    ) -> Result<Option<Prepared>> {
        let Some(cluster) = &self.run.shared.cluster else { return Ok(None) };
        let env = self.env;
        let staging = self.run.txn.staging();
        let bound = self.bound;
        let outcome = match (&bound.plan.volatile, self.lower()?) {
            (Some(function), _) => Outcome::MustRunLocally(format!("{function} would differ between executors")),
            (_, Err(cause)) => Outcome::MustRunLocally(cause.to_owned()),
            _ if let Some(function) = bound.plan.user_functions.first() => {
                Outcome::MustRunLocally(format!("the function `{function}` exists only in this process"))
            }
            _ if !bound.pivots.is_empty() => Outcome::MustRunLocally("a PIVOT does not list its values".into()),
            _ if bound.plan.clock_step.is_some() => {
                Outcome::MustRunLocally("now() would differ between executors".into())
            }
            (_, Ok(circuit)) if circuit.nodes.iter().any(|node| matches!(node.operator, Operator::Recursion(_))) => {
                Outcome::MustRunLocally("it is a recursive query".into())
            }
            (_, Ok(circuit)) => {
                let recipe = self.recipe;
                let terminal = self.terminal;
                let keeps_state = self.kept_circuit()?.is_some();
                cluster.build(&BuildRequest {
                    env,
                    staging,
                    recipe,
                    terminal,
                    bound,
                    circuit,
                    keeps_state,
                    table,
                    needs,
                })?
            }
        };
        match outcome {
            Outcome::MustRunLocally(why) => {
                self.report_local_recompute(why);
                Ok(None)
            }
            Outcome::Built(Built { result, indexes, tasks }) => {
                state.adopt(indexes)?;
                self.placement.get_or_init(|| Placement::Cluster { tasks });
                Ok(Some(result))
            }
        }
    }

    /// If the Catchment has a cluster, records for the report why this recompute did not use it.
    pub(super) fn report_local_recompute(&self, why: impl Into<String>) {
        if self.run.shared.cluster.is_some() {
            self.placement.get_or_init(|| Placement::Local { why: why.into() });
        }
    }
}
