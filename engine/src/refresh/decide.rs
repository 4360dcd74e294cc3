//! Decides whether an output is unchanged, can be updated incrementally, or must be recomputed in full.

use ripple_planner::recipe::Mode;
use ripple_storage::{Changes, Prefetch, manifest::Output};

use super::{Refresh, cost, feed::SourceFeed};
use crate::{Error, ErrorKind, Reason, Result, source::Source};

/// How to bring an output up to date. An incremental update comes with the changes of its sources.
pub enum Decision<'a> {
    Unchanged,
    Incremental(SourceFeed<'a>),
    Full(Fallback),
}

/// Why an output is recomputed in full.
pub struct Fallback {
    pub reason: Reason,
    pub detail: String,
}

impl Fallback {
    /// The fallback for an `error` that says that the output's state is lost.
    pub fn state_lost(error: &Error) -> Self {
        // The detail is kept in the Pond's history, where no erasure reaches. So it must not quote a row.
        let detail = match error.kind() {
            ErrorKind::Delta => "its change removed a row that the table does not hold".to_owned(),
            _ => error.to_string(),
        };
        Self { reason: Reason::StateLost, detail }
    }
}

fn full<'a>(reason: Reason, detail: impl Into<String>) -> Result<Decision<'a>> {
    Ok(Decision::Full(Fallback { reason, detail: detail.into() }))
}

impl Refresh<'_> {
    /// Decides how to refresh the output. If several reasons for a recompute apply, the first is reported.
    pub(super) fn decide(&self) -> Result<Decision<'_>> {
        if let Some(source) = self.erased_source()? {
            return full(Reason::Erased, format!("{source}: rows were erased from it"));
        }
        let Some(previous) = self.previous else { return full(Reason::FirstRun, "it has not been built before") };
        if !self.request.ivm {
            return full(Reason::IvmOff, "its terminal has ivm off");
        }
        if !self.run.settings.ivm {
            return full(Reason::IvmOff, "this run has ivm off");
        }
        let sources = self.bound.sources_in_order()?;
        let last = |source: &Source| previous.sources.get(&source.name()).copied();
        if previous.pivots.len() == self.bound.pivots.len() && previous.pivots != self.bound.pivots {
            return full(Reason::SchemaChanged, "the values that name the columns of its PIVOT changed");
        }
        if previous.definition != self.definition || sources.iter().any(|source| last(source).is_none()) {
            return full(Reason::DefinitionChanged, "its definition was edited");
        }
        if let Some(source) =
            sources.iter().find(|source| last(source).is_some_and(|last| last.schema != source.position().schema))
        {
            return full(Reason::SchemaChanged, format!("{}: its columns or pk changed", source.name()));
        }
        if self.is_edited(previous) {
            return full(Reason::DefinitionChanged, "its definition was edited");
        }
        if self.has_other_columns() {
            return full(Reason::SchemaChanged, "its own columns changed");
        }
        if let Some(function) = &self.bound.plan.volatile {
            return full(Reason::NotDeterministic, format!("{function} differs between runs"));
        }
        if self.was_computed_differently() {
            return full(Reason::StateLost, "it was computed by a release whose functions or time zone rules differ");
        }
        let is_unchanged = sources.iter().all(|source| last(source) == Some(source.position()))
            && previous.clock == self.bound.clock();
        match previous.edited.zip(self.stored) {
            None if is_unchanged => return Ok(Decision::Unchanged),
            Some((edited, stored)) if edited.erased != stored.table().erased => {
                return full(Reason::Erased, "rows were erased from it");
            }
            Some((edited, stored))
                if self.request.mode != Mode::Merge
                    || !Source::rows(stored.clone()).has_log_since(self.env, edited)? =>
            {
                return full(Reason::Restored, "it was restored");
            }
            _ => {}
        }
        match self.follow_changes(previous, &sources) {
            Err(error) if error.is_state_lost() => Ok(Decision::Full(Fallback::state_lost(&error))),
            decision => decision,
        }
    }

    /// Whether the definition was edited since `previous`. Unlike [`is_edited`](Self::is_edited), this looks at its text
    /// too, and does not count a plan that only follows new columns of its sources.
    pub(super) fn has_new_definition(&self, previous: &Output) -> bool {
        let last_schemas = self
            .bound
            .sources
            .iter()
            .map(|(name, source)| previous.sources.get(name).map(|last| last.schema == source.position().schema));
        match last_schemas.collect::<Option<Vec<bool>>>() {
            Some(are_same) if previous.definition == self.definition => {
                !are_same.contains(&false) && self.is_edited(previous)
            }
            _ => true,
        }
    }

    /// Whether the definition has changed in a way that its text fingerprint does not show. Another release may bind
    /// the same text differently, so a change of release does not count as an edit.
    pub(super) fn is_edited(&self, previous: &Output) -> bool {
        !self.was_computed_differently() && previous.plan.as_ref() != Some(&self.bound.plan.bound_fingerprint)
    }

    /// Whether the release that last computed the output may have given other values for the same rows.
    pub(super) fn was_computed_differently(&self) -> bool {
        self.previous.is_some_and(|previous| previous.semantics.as_ref() != Some(&self.bound.plan.semantics))
    }

    /// Whether the result no longer has the columns of the stored table, as when a release corrects a type.
    pub(super) fn has_other_columns(&self) -> bool {
        let wanted = ripple_storage::schema::columns_of(&self.target.schema).ok();
        let follows_definition = self.target.on_mismatch == ripple_storage::OnMismatch::Replace;
        follows_definition && self.stored.map(|stored| &stored.table().columns) != wanted.as_ref()
    }

    /// Chooses an incremental update if the query, the sources' logs, the thresholds and the stored state all allow it.
    fn follow_changes<'a>(&'a self, previous: &Output, sources: &[&'a Source]) -> Result<Decision<'a>> {
        let circuit = match self.circuit()? {
            Ok(circuit) => circuit,
            Err(cause) => return full(Reason::NotIncremental, cause),
        };
        let since =
            |source: &Source| previous.sources.get(&source.name()).copied().filter(|last| *last != source.position());
        let mut prefetch = Prefetch::default();
        for (number, source) in sources.iter().enumerate() {
            since(source)
                .inspect(|last| prefetch.add_changes(&source.view, last.stamp, circuit.reads_key_index(number)));
        }
        prefetch.run();
        for source in sources.iter().filter(|source| source.is_trickle()) {
            if since(source).map(|last| source.view.reaches(self.env, last)).transpose()? == Some(false) {
                return full(
                    Reason::BehindRetention,
                    format!("{}: its log no longer goes back to the last read", source.name()),
                );
            }
        }
        if let Some(source) = sources.iter().find(|source| !source.is_trickle() && since(source).is_some()) {
            return full(Reason::PlainSource, format!("{}: it has no change log, and was republished", source.name()));
        }

        let first_source_only = self.enrich_once_path(circuit).is_some();
        let change_of = |(number, source): (usize, &&Source)| {
            since(source).map(|last| self.changes_of(previous, number, source, last)).transpose()
        };
        let changes: Vec<Option<Changes>> = sources.iter().enumerate().map(change_of).collect::<Result<_, _>>()?;
        let limited = if !self.run.settings.thresholds {
            0
        } else if first_source_only {
            1
        } else {
            sources.len()
        };
        let changed = sources.iter().zip(&changes).map(|(source, change)| cost::changed_rows(source, change.as_ref()));
        let changed: Vec<_> = changed.take(limited).collect();
        let is_large = cost::is_large_change(changed.iter().sum(), sources);
        for ((source, planned), changed) in sources.iter().zip(&self.bound.plan.sources).zip(changed) {
            let rows = source.size();
            let p = if planned.has_default_p && is_large { planned.p.min(cost::DEFAULT_P) } else { planned.p };
            if p < 1.0 && changed as f64 > p * rows as f64 {
                let share = match changed >= rows {
                    true => "all".to_owned(),
                    false => format!("{}%", (100 * u128::from(changed)).div_ceil(rows.into())),
                };
                return full(Reason::Threshold, format!("{}: {share} of its rows changed, p is {p}", source.name()));
            }
        }
        match &previous.circuit {
            None => full(Reason::StateLost, "it has no operator state"),
            Some(stored) if *stored != circuit.fingerprint => {
                full(Reason::StateLost, "its operator state is of another version")
            }
            Some(_) => Ok(Decision::Incremental(SourceFeed::of_changes(self.env, sources, changes))),
        }
    }
}
