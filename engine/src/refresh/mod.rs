//! Brings one output up to date. An output is a table that a builder's terminal writes.

mod append;
mod checks;
mod cost;
mod decide;
mod erased;
mod feed;
mod history;
mod inspect;
mod on_cluster;
mod renamed;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use ripple_planner::{
    circuit::{Circuit, Lowered},
    recipe::{Mode, Recipe, Terminal},
};
use ripple_storage::{
    Checks, Draft, Env, OnMismatch, TableView, TableWriter, Target, Write, Written, ZBatch,
    index::{Index, KeyRange},
    manifest::{BuildWork, Mode as StoredMode, Output},
    schema::columns_of,
};

pub(crate) use self::checks::evaluate_checks;
use self::{
    cost::Effort,
    decide::{Decision, Fallback},
    feed::SourceFeed,
};
use crate::{
    Error, Placement, Purpose, Reason, Result, Strategy, TableReport,
    operator::{CircuitStep, Feed, Sink, State, Work, named},
    report::time_of,
    run::{PondRun, Update, ownership},
    shared::LoweredPlan,
    source::{BoundPlan, Source},
    table_options::TableOptions,
};

/// A terminal and its options.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub table: String,
    pub mode: Mode,
    pub options: TableOptions,
    pub ivm: bool,
    pub key_filter: bool,
    pub fail_on_conflict: bool,
    pub log_drops: bool,
}

impl Request {
    pub fn new(table: String, mode: Mode) -> Self {
        Self {
            table,
            mode,
            options: TableOptions::default(),
            ivm: true,
            key_filter: true,
            fail_on_conflict: true,
            log_drops: true,
        }
    }

    /// The options that are part of the output's definition. This text is stored, so it must stay as it is.
    fn defining_options(&self) -> String {
        match self.mode {
            Mode::Append => {
                format!("append fail_on_conflict={} log_drops={}", self.fail_on_conflict, self.log_drops)
            }
            other => other.to_string(),
        }
    }
}

/// Writes, explains or verifies the output of `recipe`, depending on the run's purpose.
pub(crate) fn refresh(run: &PondRun, ripple: &str, recipe: &Recipe, request: &Request) -> Result<TableReport> {
    // Finding the values of a PIVOT reads its whole input. So those of the last run are tried first, and the plan
    // fails if the changes show them to be out of date. A failure with any other cause happens again.
    let previous = run.txn.read(|pond| pond.manifest().outputs.get(pond.manifest().table(&request.table)?.0).cloned());
    if let Some(previous) = previous.filter(|previous| !previous.pivots.is_empty())
        && let Ok(report) = refresh_assuming(run, ripple, recipe, request, &previous.pivots)
    {
        return Ok(report);
    }
    refresh_assuming(run, ripple, recipe, request, &[])
}

/// As [`refresh`], with `pivots` for the values of the plan's `PIVOT`s.
fn refresh_assuming(
    run: &PondRun,
    ripple: &str,
    recipe: &Recipe,
    request: &Request,
    pivots: &[Vec<String>],
) -> Result<TableReport> {
    let pk = request.options.pk.clone().unwrap_or_default();
    let ivm = request.ivm && request.mode != Mode::Overwrite;
    let terminal = &Terminal::Write { mode: request.mode, pk, ivm };
    let has_assumed_pivots = !pivots.is_empty();
    let bound = run.bind_assuming(ripple, recipe, terminal, pivots)?;
    let definition = format!("{} {}", bound.plan.fingerprint, request.defining_options());
    run.claim(&request.table, &format!("{definition} {}", bound.plan.bound_fingerprint))?;

    let outcome = run.write(&request.table, |env, stored| {
        let previous =
            stored.and_then(|stored| run.txn.read(|pond| pond.manifest().outputs.get(stored.name()).cloned()));
        let is_computed = stored.and_then(|stored| run.owner_of(stored)).is_some_and(|owner| owner.computed);
        // An append keeps the rows that it finds, so it may continue a table that was loaded.
        if let Some(stored) = stored.filter(|_| !is_computed && request.mode != Mode::Append) {
            ownership::check_replaceable(stored)?;
        }
        let target = target(request, &bound, stored, is_computed)?;
        let previous = previous.as_deref();
        let follow = |(previous, stored)| renamed::follow_renames(previous, stored, &bound, &definition);
        let after_renames = previous.zip(stored).map(follow).transpose()?.flatten();
        let previous = after_renames.as_ref().or(previous);
        let output = Refresh {
            run,
            ripple: run.project_ripple(ripple),
            env,
            request,
            recipe,
            terminal,
            bound: &bound,
            has_assumed_pivots,
            definition,
            target,
            stored,
            previous,
            cleaned_ledgers: &[],
            lowered: OnceLock::new(),
            placement: OnceLock::new(),
            effort: Mutex::default(),
        };
        let mut update = match run.settings.purpose {
            Purpose::Write => output.write(),
            Purpose::Explain => output.explain(),
            Purpose::Verify => output.verify(),
        }?;
        update.report.valid_until = bound.clock().zip(bound.plan.clock_step).map(|(clock, step)| time_of(clock + step));
        Ok(update)
    });
    if outcome.is_err() && has_assumed_pivots {
        run.release(&request.table);
    }
    outcome
}

/// The name, columns, pk and options that the table should have after `request`.
fn target(request: &Request, bound: &BoundPlan, stored: Option<&TableView>, is_output: bool) -> Result<Target> {
    let schema = bound.schema();
    // The definition chose these columns, so an unusable column is a `Build` error.
    columns_of(&schema).map_err(|error| match error {
        ripple_storage::Error::Schema(why) => Error::build(format!("cannot write `{}`: {why}", request.table)),
        other => other.into(),
    })?;
    let mode = match request.mode {
        Mode::Merge => StoredMode::Merge,
        Mode::Append => StoredMode::Append,
        _ => StoredMode::Plain,
    };
    let mut target = request.options.define(Target::new(&request.table, mode, schema.clone()));
    target.pk = Some(bound.plan.pk.iter().map(|column| schema.field(*column).name().clone()).collect());
    target.hugeint_columns.clone_from(&bound.plan.hugeint_columns);
    // A table that can be recomputed takes on the columns of its definition. Appended rows cannot be recomputed, so
    // they are replaced only if the user asks.
    let old_mode = stored.map_or(mode, |stored| stored.table().mode);
    if mode != StoredMode::Append && old_mode != StoredMode::Append && (is_output || old_mode == mode) {
        target.on_mismatch = OnMismatch::Replace;
    }
    Ok(target)
}

/// The refresh of one output in one run. `stored` is the table as it is now, and `previous` is what its last refresh
/// recorded.
struct Refresh<'a> {
    run: &'a PondRun,
    ripple: Option<&'a str>,
    env: &'a Env,
    request: &'a Request,
    recipe: &'a Recipe,
    terminal: &'a Terminal,
    bound: &'a BoundPlan,
    /// Whether the values of the plan's `PIVOT`s are those of the last run. Only an incremental update may rely on them.
    has_assumed_pivots: bool,
    definition: String,
    target: Target,
    stored: Option<&'a TableView>,
    previous: Option<&'a Output>,
    /// The ledgers that this refresh has erased rows from. They take the place of those in the manifest.
    cleaned_ledgers: &'a [TableView],
    /// The plan as a circuit. It is made on first use, so that an unchanged output costs little.
    lowered: OnceLock<Result<Arc<LoweredPlan>>>,
    placement: OnceLock<Placement>,
    effort: Mutex<Effort>,
}

/// The files that computing an output has written.
struct Computed {
    written: Written,
    /// The offset and the drop log of an append table.
    ledgers: Vec<TableView>,
    /// The state for the next run, if any is kept.
    indexes: Option<BTreeMap<String, Index>>,
}

impl Refresh<'_> {
    /// The circuit that can update the output incrementally, or why there is none.
    fn circuit(&self) -> Result<Result<&Circuit, String>> {
        Ok(match (&self.bound.plan.volatile, self.request.mode) {
            (Some(function), _) => Err(format!("{function} differs between runs")),
            (_, Mode::Overwrite) => Err("a plain table is replaced whole".into()),
            _ => self.lower()?.map_err(str::to_owned),
        })
    }

    /// The plan as a circuit, or why it cannot be one. Unlike [`circuit`](Self::circuit), this ignores how it is
    /// written.
    fn lower(&self) -> Result<Result<&Circuit, &str>> {
        Ok(match &self.lowered()?.lowered {
            Lowered::Circuit(circuit) => Ok(circuit),
            Lowered::NotIncremental(cause) => Err(cause),
        })
    }

    fn lowered(&self) -> Result<&LoweredPlan> {
        self.lowered.get_or_init(|| self.run.shared.circuits.lower(self.bound)).as_deref().map_err(Error::clone)
    }

    /// The circuit, if the output keeps state for one.
    fn kept_circuit(&self) -> Result<Option<&Circuit>> {
        Ok(if self.request.ivm { self.circuit()?.ok() } else { None })
    }

    /// Brings the table up to date. If an incremental update finds its state lost, or turns out too costly, it falls back
    /// to a full recompute.
    fn write(&self) -> Result<Update> {
        let fallback = match self.decide()? {
            Decision::Unchanged => return self.keep(),
            Decision::Full(fallback) => fallback,
            Decision::Incremental(feed) => match self.compute_change(feed) {
                Err(error) if error.is_state_lost() => Fallback::state_lost(&error),
                Err(_) if std::mem::take(&mut *self.effort.lock()).was_given_up => Fallback {
                    reason: Reason::CostlierThanRebuild,
                    detail: "following the change was more work than a rebuild".into(),
                },
                computed => return self.update(computed?, None),
            },
        };
        let Fallback { reason, detail } = &fallback;
        if self.has_assumed_pivots {
            return Err(Error::build("a rebuild must find the values of its PIVOT anew"));
        }
        if self.run.settings.require_incremental && *reason != Reason::FirstRun {
            return Err(Error::delta(format!(
                "`{}` would be recomputed in full ({reason}: {detail}), but this run must be incremental; run it once without that requirement",
                self.request.table
            )));
        }
        tracing::info!(%reason, detail, "recomputing in full");
        match self.stored {
            Some(stored) if self.erased_source()?.is_some() => self.recompute_after_erasure(stored, fallback),
            _ => self.recompute(fallback),
        }
    }

    /// Computes and writes the change. If a source's key index turns out to be damaged, it starts again without that.
    fn compute_change(&self, mut feed: SourceFeed) -> Result<Computed> {
        match (self.compute(&feed, None), self.kept_circuit()?) {
            (Err(error), Some(circuit)) if error.is_state_lost() && feed.withhold_damaged_indexes(circuit)? => {
                self.compute(&feed, None)
            }
            (computed, _) => computed,
        }
    }

    /// Computes the whole result, and writes its difference from the table.
    fn recompute(&self, fallback: Fallback) -> Result<Update> {
        let mut feed = SourceFeed::everything(self.env, self.bound)?;
        if let (Reason::StateLost, Some(circuit)) = (fallback.reason, self.kept_circuit()?) {
            feed.withhold_damaged_indexes(circuit)?;
        }
        self.update(self.compute(&feed, Some(fallback.reason))?, Some(fallback))
    }

    /// Computes and writes the change or, for a `recompute`, the whole result, with all state for the next run.
    fn compute(&self, feed: &SourceFeed, recompute: Option<Reason>) -> Result<Computed> {
        self.with_history_indexes(self.compute_rows(feed, recompute)?, feed)
    }

    /// The part of [`compute`](Self::compute) that writes the rows and the operators' state.
    fn compute_rows(&self, feed: &SourceFeed, recompute: Option<Reason>) -> Result<Computed> {
        let state = self.state(self.previous.filter(|_| recompute.is_none()));
        let circuit = self.kept_circuit()?;
        if self.request.mode == Mode::Append {
            return self.append(circuit, state, feed, recompute);
        }
        let write = match self.request.mode {
            Mode::Overwrite => Write::Overwrite,
            _ if recompute.is_some() => Write::Replace,
            _ => Write::Change,
        };
        let checks = match circuit {
            _ if self.bound.plan.pk.is_empty() => Checks::None,
            Some(circuit) if circuit.pk_is_unique => Checks::None,
            Some(_) => Checks::Indexed,
            None => Checks::Scan,
        };
        let mut writer = TableWriter::open(self.env, self.run.txn.staging(), self.stored, &self.target, write, checks)?;
        if self.was_computed_differently() {
            writer.distrust_log();
        }
        // The circuit's change applies to its last result, so a restore since then is taken back.
        if let (None, Some(edited)) = (recompute, self.previous.and_then(|previous| previous.edited)) {
            let table = writer.view();
            let undo = table.undo(self.env, edited.stamp)?;
            undo.batches(&table.layout()?, KeyRange::default()).try_for_each(|batch| writer.push(batch?))?;
        }
        match recompute.map_or(Ok(None), |_| self.recompute_on_cluster(writer.view(), writer.needs(), &state))? {
            Some(prepared) => writer.take(prepared),
            None => self.produce(circuit, &state, feed, &|batch| Ok(writer.push(batch)?))?,
        }
        let in_parallel = state.is_large() || self.run.txn.staging().folder().is_remote();
        let (written, indexes) = self.env.both(in_parallel, || writer.finish(), || self.save(circuit, &state));
        Ok(Computed { written: written?, ledgers: Vec::new(), indexes: indexes? })
    }

    /// The operator state that `output` recorded, or empty state for `None`.
    fn state(&self, output: Option<&Output>) -> State {
        State::new(self.env, self.run.txn.staging().folder(), output.map(|output| &output.indexes))
    }

    /// Runs `circuit` over `feed` and sends its rows to `sink`. Without a circuit, DataFusion computes the whole
    /// result.
    fn produce(&self, circuit: Option<&Circuit>, state: &State, feed: &dyn Feed, sink: &Sink) -> Result<()> {
        self.produce_from(self.bound, circuit, state, feed, sink)
    }

    /// As [`produce`](Self::produce), over the source versions in `bound`.
    fn produce_from(
        &self,
        bound: &BoundPlan,
        circuit: Option<&Circuit>,
        state: &State,
        feed: &dyn Feed,
        sink: &Sink,
    ) -> Result<()> {
        let shared = &self.run.shared;
        let count = shared.progress.counter(&self.request.table);
        let sink = &|batch: ZBatch| {
            self.run.abort.check()?;
            count(batch.len());
            sink(named(&self.target.schema, batch)?)
        };
        let Some(circuit) = circuit else { return shared.full.push(self.env, bound, sink) };
        let work = Work::new(circuit, if state.is_fresh() { None } else { self.budget()? }, self.run.abort.clone());
        let step = CircuitStep::new(self.env, circuit, state, feed, self.request.key_filter).counted_in(&work);
        let old_clock = self.previous.and_then(|previous| previous.clock);
        let outcome = step.with_clock(old_clock, bound.clock().unwrap_or_default()).run(sink);
        *self.effort.lock() = cost::effort(circuit, state, &work);
        let Err(error) = outcome else { return Ok(()) };
        Err(shared.full.name_row(self.env, &BoundPlan { plan: self.lowered()?.plan.clone(), ..bound.clone() }, error))
    }

    /// The work after which an incremental update is given up for a rebuild. There is none if the user chose the strategy.
    fn budget(&self) -> Result<Option<u64>> {
        let settings = &self.run.settings;
        let is_free_to_choose = settings.thresholds
            && !settings.require_incremental
            && self.request.mode == Mode::Merge
            && self.bound.plan.sources.iter().all(|source| source.has_default_p && source.p >= 1.0);
        let last_build = self.previous.and_then(|previous| previous.build).filter(|_| is_free_to_choose);
        last_build.map(|last| Ok(cost::rebuild_rows(last, &self.bound.sources_in_order()?))).transpose()
    }

    /// Writes the operator state, if the output keeps a circuit.
    fn save(&self, circuit: Option<&Circuit>, state: &State) -> Result<Option<BTreeMap<String, Index>>> {
        circuit.map(|circuit| state.write(circuit, self.run.txn.staging())).transpose()
    }

    /// Builds the manifest update and the report for a computed output.
    fn update(&self, Computed { written, ledgers, indexes }: Computed, fallback: Option<Fallback>) -> Result<Update> {
        let effort = std::mem::take(&mut *self.effort.lock());
        let source_rows = cost::source_rows(&self.bound.sources_in_order()?);
        let build = match fallback {
            Some(_) => effort.rows.map(|operator_rows| BuildWork { source_rows, operator_rows }),
            None => self.previous.and_then(|previous| previous.build),
        };
        let mut report = refreshed(&written.view, fallback);
        report.most_read = effort.most_read;
        report.most_rows = effort.most_rows;
        report.count(&written);
        report.placement = self.placement.get().cloned();
        let unedited = self.previous.filter(|previous| !self.has_new_definition(previous));
        let output = Output {
            definition: self.definition.clone(),
            plan: Some(self.bound.plan.bound_fingerprint.clone()),
            semantics: Some(self.bound.plan.semantics.clone()),
            circuit: self.kept_circuit()?.filter(|_| indexes.is_some()).map(|circuit| circuit.fingerprint.clone()),
            sources: self.bound.positions(),
            clock: self.bound.clock(),
            build,
            pivots: self.bound.pivots.clone(),
            defined: unedited.and_then(|previous| previous.defined).or(Some(self.run.txn.staging().stamp())),
            edited: None,
            index_contents: indexes
                .as_ref()
                .map(|indexes| self.index_contents(indexes))
                .transpose()?
                .unwrap_or_default(),
            indexes: indexes.unwrap_or_default(),
        };
        let tables = [written.view].into_iter().chain(ledgers).collect();
        Ok(Update { tables, output: Some(output), owner: Some(ownership::builder(self.ripple)), report })
    }

    /// The fingerprints by which other outputs can share some of `indexes`.
    fn index_contents(&self, indexes: &BTreeMap<String, Index>) -> Result<BTreeMap<String, String>> {
        // The state of an append output also depends on what it has appended before.
        let may_share = self.request.mode == Mode::Merge && indexes.values().any(Index::is_worth_sharing);
        let Some(circuit) = self.kept_circuit()?.filter(|_| may_share) else { return Ok(BTreeMap::new()) };
        let version = |source: &Source| {
            serde_json::json!([source.name(), source.position(), self.bound.plan.semantics]).to_string()
        };
        let mut contents =
            circuit.index_contents(&Vec::from_iter(self.bound.sources_in_order()?.into_iter().map(version)));
        contents.retain(|name, _| indexes.get(name).is_some_and(Index::is_worth_sharing));
        Ok(contents)
    }

    /// Handles an unchanged output. Retention and clustering are not part of the definition, so they are still applied.
    fn keep(&self) -> Result<Update> {
        let view = self.draft()?.view().clone();
        let mut update = self.without_computing(unchanged(&view), view);
        // A view that was only reformatted has a new position.
        update.output.iter_mut().for_each(|output| output.sources = self.bound.positions());
        Ok(update)
    }

    /// The update that leaves the output's state and positions as they are.
    fn without_computing(&self, report: TableReport, view: TableView) -> Update {
        let owner = Some(ownership::builder(self.ripple));
        Update { tables: vec![view], output: self.previous.cloned(), owner, report }
    }

    /// Opens the table for a write, with the columns and options of `self.target`.
    fn draft(&self) -> Result<Draft<'_>> {
        Ok(Draft::open(self.env, self.run.txn.staging(), self.stored, &self.target, true)?)
    }
}

/// The report for a table that did not change.
fn unchanged(view: &TableView) -> TableReport {
    TableReport::unchanged(view.name(), view.table().mode, view.table().rows)
}

/// The report for a refreshed table: incremental, or full if there was a `fallback`.
fn refreshed(view: &TableView, fallback: Option<Fallback>) -> TableReport {
    let strategy = if fallback.is_some() { Strategy::Full } else { Strategy::Incremental };
    let (reason, detail) = fallback.map(|Fallback { reason, detail }| (reason, detail)).unzip();
    TableReport { strategy, reason, detail, ..unchanged(view) }
}
