//! The two kinds of run that write nothing: `explain` and `verify`.

use ripple_planner::recipe::Mode;
use ripple_storage::{Draft, Part, TableView, index::Sorter, manifest::Output, schema::Conform};

use super::{Refresh, decide::Decision, refreshed, unchanged};
use crate::{
    Reason, Result, Strategy, Verdict,
    run::Update,
    source::{BoundPlan, Source},
};

/// Why `verify` skips an output that was edited.
const EDITED: &str = "its definition or columns have changed since it was last run";

impl Refresh<'_> {
    /// Reports what a run would do to the output, and which operators maintain it.
    pub(super) fn explain(&self) -> Result<Update> {
        let view = self.view_for_later_builders()?;
        let mut report = match self.decide()? {
            Decision::Unchanged => unchanged(&view),
            Decision::Incremental(_) => refreshed(&view, None),
            Decision::Full(fallback) => refreshed(&view, Some(fallback)),
        };
        if report.strategy == Strategy::Unchanged
            && let Some(upstream) = self.refreshed_upstream()?
        {
            (report.strategy, report.reason) = match upstream.is_trickle() {
                true => (Strategy::Incremental, None),
                false => (Strategy::Full, Some(Reason::PlainSource)),
            };
            report.detail = Some(format!("if `{}` changes", upstream.view.name()));
        }
        report.operators = self.kept_circuit()?.map(|circuit| circuit.explain()).unwrap_or_default();
        Ok(self.without_computing(report, view))
    }

    /// One of the Pond's own tables that this output reads and that the run would refresh first.
    fn refreshed_upstream(&self) -> Result<Option<&Source>> {
        let mut own =
            self.bound.sources_in_order()?.into_iter().filter(|source| source.view.folder().pond() == self.run.name());
        let is_refreshed = |source: &&Source| {
            self.run.strategy_of(source.view.name()).is_some_and(|strategy| strategy != Strategy::Unchanged)
        };
        Ok(own.find(is_refreshed))
    }

    /// Recomputes the output from the source versions that it last read, and reports whether the stored rows match.
    pub(super) fn verify(&self) -> Result<Update> {
        let view = self.view_for_later_builders()?;
        let mut report = unchanged(&view);
        report.verdict = Some(match self.plan_to_verify()? {
            Ok(bound) => self.compare(&view, &bound)?,
            Err(why) => Verdict::Skipped { why },
        });
        Ok(self.without_computing(report, view))
    }

    /// The plan over the source versions that the output last read, or why it cannot be recomputed.
    fn plan_to_verify(&self) -> Result<Result<BoundPlan, String>> {
        let Some(previous) = self.previous else { return Ok(Err("it has not been built".into())) };
        if self.request.mode == Mode::Append {
            return Ok(Err("an append output holds rows that its sources may no longer give".into()));
        }
        if previous.edited.is_some() {
            return Ok(Err("it has been restored since it was last run".into()));
        }
        if previous.definition != self.definition || self.has_other_columns() {
            return Ok(Err(EDITED.into()));
        }
        if let Some(function) = &self.bound.plan.volatile {
            return Ok(Err(format!("{function} differs between runs")));
        }
        let bound = self.plan_over_last_versions(previous)?;
        Ok(if bound.is_ok() && self.is_edited(previous) { Err(EDITED.into()) } else { bound })
    }

    /// The plan over the source versions that `previous` read, or why one of them is gone.
    pub(super) fn plan_over_last_versions(&self, previous: &Output) -> Result<Result<BoundPlan, String>> {
        let mut bound = BoundPlan { now: previous.clock.unwrap_or(self.bound.now), ..self.bound.clone() };
        for (name, source) in &mut bound.sources {
            match previous.sources.get(name) {
                Some(last) if *last == source.position() => {}
                Some(last) if source.has_log_since(self.env, *last)? => source.as_of = Some(last.stamp),
                _ => return Ok(Err(format!("{name} no longer has the version that was last read"))),
            }
        }
        Ok(Ok(bound))
    }

    /// Compares the rows of `stored` with the result of `bound`.
    fn compare(&self, stored: &TableView, bound: &BoundPlan) -> Result<Verdict> {
        let shared = &self.run.shared;
        let layout = stored.layout()?;
        let sorter = Sorter::new(self.env);
        let count = shared.progress.counter(stored.name());
        shared.full.push(self.env, bound, &|batch| {
            count(batch.len());
            Ok(sorter.push_rows(&layout, &batch.conform(stored.schema())?)?)
        })?;
        // The table is read in the same way as by queries, so that a bug in that path is found too.
        let rows = Part::sort(self.env, stored.scan(self.env, &stored.all_columns()).current(), &layout, 1)?;
        Ok(Verdict::of(&rows, &sorter.finish()?, &layout)?)
    }

    /// The table that later builders in this run plan against: the stored table, or an empty one if a real run would
    /// change its columns.
    fn view_for_later_builders(&self) -> Result<TableView> {
        match self.stored.filter(|stored| !stored.table().seed && !self.has_other_columns()) {
            Some(stored) => Ok(stored.clone()),
            None => Ok(Draft::open(self.env, self.run.txn.staging(), None, &self.target, false)?.view().clone()),
        }
    }
}
