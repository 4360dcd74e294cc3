//! Having a cluster compute an output that is recomputed in full.

use ripple_storage::{Needs, Prepared, TableView};

use super::Refresh;
use crate::{
    Placement, Result,
    cluster::{BuildRequest, Built, Outcome},
    operator::State,
};

impl Refresh<'_> {
    /// The whole result for `table`, with the operators' state added to `state`. `None` if it is to be computed here.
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
                state.adopt(indexes);
                self.placement.get_or_init(|| Placement::Cluster { tasks });
                Ok(Some(result))
            }
        }
    }

    /// Reports why a recompute did not go to the cluster, if there is one.
    pub(super) fn report_local_recompute(&self, why: impl Into<String>) {
        if self.run.shared.cluster.is_some() {
            self.placement.get_or_init(|| Placement::Local { why: why.into() });
        }
    }
}
