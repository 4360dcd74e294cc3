//! Runs writers, readers, outputs, restores, renames, erasures, compaction and garbage collection in a random order, on
//! a store that fails at random.
//!
//! After every step, each Pond must hold what the model held at its last acknowledged commit. If the step could not
//! tell whether it committed, the Pond may hold that commit instead. Once a reader has seen such a commit, it counts as
//! acknowledged, and later steps build on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use chrono::{DateTime, Utc};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use ripple_engine::{
    Catchment, ErrorKind, How, Pond, Result, Wait,
    arrow::array::{ArrayRef, Int64Array, RecordBatch},
};

use super::faulty_store::{Fault, FaultyStore};
use crate::support::{seeds, try_lines};

const GRACE_SECONDS: i64 = 60;

/// The Pond `src`: `fact` maps an id to a key and `dim` a key to a label. `event` has a row for each commit of a writer.
#[derive(Debug, Clone, Default, PartialEq)]
struct Sources {
    /// The number of commits, of any kind, that led to it.
    commits: u64,
    /// Whether `dim` is called `label` now.
    is_renamed: bool,
    /// The rows of `dim` after each commit that changed it, oldest first.
    earlier_dims: Vec<BTreeMap<i64, i64>>,
    fact: BTreeMap<i64, i64>,
    dim: BTreeMap<i64, i64>,
    event: BTreeMap<i64, i64>,
}

impl Sources {
    fn dim_name(&self) -> &'static str {
        if self.is_renamed { "label" } else { "dim" }
    }

    /// The same Pond after one more commit, which gives `dim` these rows.
    fn with_dim(&self, dim: BTreeMap<i64, i64>) -> Self {
        let earlier_dims = [&self.earlier_dims[..], std::slice::from_ref(&dim)].concat();
        Self { commits: self.commits + 1, earlier_dims, dim, ..self.clone() }
    }

    /// The rows of its three tables, the name of `dim`, and the distinct rows in the history of `dim`.
    fn tables(&self) -> Vec<Vec<String>> {
        let line = |(a, b): (&i64, &i64)| format!("{a}|{b}");
        let rows = [&self.fact, &self.dim, &self.event].map(|rows| sorted(rows.iter().map(line)));
        let history = self.earlier_dims.iter().flatten().map(line).collect::<BTreeSet<_>>();
        rows.into_iter().chain([vec![self.dim_name().to_owned()], history.into_iter().collect()]).collect()
    }

    fn outputs(&self) -> Vec<Vec<String>> {
        let label = |key| self.dim.get(key).map_or("NULL".into(), i64::to_string);
        vec![sorted(self.fact.iter().map(|(id, key)| format!("{id}|{key}|{}", label(key)))), self.tables().remove(2)]
    }
}

fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}

fn batch(names: [&str; 2], rows: &BTreeMap<i64, i64>) -> RecordBatch {
    let columns =
        [Int64Array::from_iter_values(rows.keys().copied()), Int64Array::from_iter_values(rows.values().copied())];
    RecordBatch::try_from_iter(names.into_iter().zip(columns.map(|column| Arc::new(column) as ArrayRef))).unwrap()
}

fn read(pond: &Pond, tables: &[&str]) -> Result<Vec<Vec<String>>> {
    tables.iter().map(|table| try_lines(pond.read_table(*table).wait()?)).collect()
}

/// What [`Sources::tables`] models, as the run `pond` sees it.
fn read_sources(pond: &Pond) -> Result<Vec<Vec<String>>> {
    let dim = if pond.table_info("src.dim").wait()?.is_some() { "dim" } else { "label" };
    let mut tables = read(pond, &["src.fact", &format!("src.{dim}"), "src.event"])?;
    let history = pond.query(format!("SELECT DISTINCT k, label FROM src.{dim}__history")).rows().wait()?;
    tables.extend([vec![dim.to_owned()], try_lines(history)?]);
    Ok(tables)
}

const OUTPUTS: [&str; 2] = ["out.labelled", "out.events"];

/// The Catchment under test, and the model of what it should hold.
struct World {
    rng: StdRng,
    store: FaultyStore,
    catchment: Catchment,
    sources: Sources,
    /// The sources as `out` last read them.
    consumed: Sources,
    /// Runs of `src` that have written but not committed, each with the rows that its commit would give.
    writers: Vec<(Pond, Sources)>,
    /// A reader, with the version that it pinned.
    reader: Option<(Pond, Sources)>,
    /// For each of the `earlier_dims` of `sources`, a time at which the table had those rows.
    dim_times: Vec<DateTime<Utc>>,
    events: i64,
    trace: Vec<String>,
}

/// What the model becomes if a step's commit succeeds.
enum Attempt {
    Nothing,
    Sources(Sources),
    Outputs(Sources),
}

impl World {
    fn new(seed: u64) -> Self {
        let store = FaultyStore::new(seed);
        let (sources, consumed, writers, reader, dim_times, events, trace) = Default::default();
        let catchment = Self::open(&store);
        let mut world = Self {
            rng: StdRng::seed_from_u64(!seed),
            store,
            catchment,
            sources,
            consumed,
            writers,
            reader,
            dim_times,
            events,
            trace,
        };
        world.write().unwrap();
        let (pond, sources) = world.writers.remove(0);
        pond.commit().wait().unwrap();
        world.adopt(sources);
        world.consume().unwrap();
        world.consumed = world.sources.clone();
        world
    }

    fn open(store: &FaultyStore) -> Catchment {
        // With one thread, the calls on the store have a fixed order, so a seed repeats the same faults.
        store.open(
            Catchment::options()
                .threads(1)
                .grace(Duration::from_secs(GRACE_SECONDS as u64))
                .wait_for_turn(Duration::ZERO),
        )
    }

    fn write(&mut self) -> Result<()> {
        let pond = self.catchment.begin("src").wait()?;
        let mut next = self.sources.clone();
        let rng = &mut self.rng;
        let mut some =
            |keys: i64| (0..2).map(|_| (rng.random_range(0..keys), rng.random_range(0..4))).collect::<BTreeMap<_, _>>();
        let upserts = some(12);
        let deletes = some(12);
        let dim = some(4);
        self.events += 1;
        let event = BTreeMap::from([(self.events, 0)]);
        pond.upsert("fact", batch(["id", "k"], &upserts)).pk("id").retain_n(3).wait()?;
        pond.delete("fact", batch(["id", "k"], &deletes)).wait()?;
        pond.merge_table(next.dim_name(), batch(["k", "label"], &dim)).pk("k").cluster_by(["label", "k"]).wait()?;
        pond.append_table("event", batch(["n", "zero"], &event)).pk("n").retain_n(2).wait()?;
        next.fact.extend(upserts);
        next.fact.retain(|id, _| !deletes.contains_key(id));
        next.event.extend(event);
        self.writers.push((pond, next.with_dim(dim)));
        Ok(())
    }

    /// Makes `next` the model, now that it has been committed.
    fn adopt(&mut self, next: Sources) {
        // The clock may have gone back, but the Pond's stamps never do.
        let newest = self.catchment.history("src").wait().unwrap().pop().unwrap().stamp;
        self.dim_times.resize(next.earlier_dims.len(), newest);
        self.sources = next;
    }

    /// Restores `dim` to one of its earlier versions.
    fn restore(&mut self) -> (Sources, Result<()>) {
        let version = self.rng.random_range(0..self.dim_times.len());
        let rows = self.sources.earlier_dims[version].clone();
        let next = if rows == self.sources.dim { self.sources.clone() } else { self.sources.with_dim(rows) };
        let table = format!("src.{}", next.dim_name());
        (next, self.catchment.restore(&table, self.dim_times[version]).wait().map(drop))
    }

    fn rename(&self) -> (Sources, Result<()>) {
        let Sources { commits, is_renamed, .. } = self.sources;
        let next = Sources { commits: commits + 1, is_renamed: !is_renamed, ..self.sources.clone() };
        let done = self.catchment.rename(&format!("src.{}", self.sources.dim_name()), next.dim_name()).wait();
        (next, done.map(drop))
    }

    /// Erases one key of `dim`.
    fn erase(&mut self) -> (Sources, Result<()>) {
        let keys = Vec::from_iter(self.sources.earlier_dims.iter().flat_map(BTreeMap::keys).copied());
        let key = keys.choose(&mut self.rng).copied().unwrap_or_default();
        let mut next = self.sources.clone();
        next.earlier_dims.iter_mut().chain([&mut next.dim]).for_each(|rows| rows.retain(|k, _| *k != key));
        next.commits += u64::from(next != self.sources);
        let erase = self.catchment.erase(format!("src.{}", next.dim_name()), "k = $1").param(key);
        (next, erase.wait().map(drop))
    }

    fn consume(&self) -> Result<()> {
        let pond = self.catchment.begin("out").thresholds(false).wait()?;
        pond.trickle("src.fact")
            .join(pond.trickle(format!("src.{}", self.sources.dim_name())), "k", How::Left)
            .merge("labelled")
            .pk("id")
            .retain_n(1)
            .wait()?;
        pond.trickle("src.event").append("events").pk("n").wait()?;
        pond.commit().wait().map(drop)
    }

    fn act(&mut self) -> (&'static str, Attempt, Result<()>) {
        match self.rng.random_range(0..16) {
            0..=5 if !self.writers.is_empty() && self.rng.random_bool(0.7) => {
                let (pond, next) = self.writers.remove(self.rng.random_range(0..self.writers.len()));
                let is_overtaken = next.commits <= self.sources.commits;
                let done = pond.commit().wait().map(drop);
                assert!(!(is_overtaken && done.is_ok()), "an update was lost: {:?}", self.trace);
                ("commit", Attempt::Sources(next), done)
            }
            0..=5 => ("write", Attempt::Nothing, self.write()),
            6 | 7 => ("consume", Attempt::Outputs(self.sources.clone()), self.consume()),
            8 | 9 => (
                "compact",
                Attempt::Nothing,
                self.catchment.compact(["src", "out"][self.rng.random_range(0..2)]).wait().map(drop),
            ),
            10 => {
                // Time passes. A reader may then be older than the grace period.
                self.store.move_clock([2 * GRACE_SECONDS, -5][self.rng.random_range(0..2)]);
                self.reader = None;
                ("wait", Attempt::Nothing, Ok(()))
            }
            correction @ 11..=14 => {
                let (name, (next, done)) = match correction {
                    11 | 12 => ("restore", self.restore()),
                    13 => ("rename", self.rename()),
                    _ => ("erase", self.erase()),
                };
                (name, Attempt::Sources(next), done)
            }
            _ => {
                let pin = |pond: Pond| pond.table_info("src.fact").wait().map(|_| (pond, self.sources.clone()));
                let pinned = self.catchment.begin("reader").wait().and_then(pin);
                ("pin", Attempt::Nothing, pinned.map(|reader| self.reader = Some(reader)))
            }
        }
    }

    fn step(&mut self) {
        let fault = match self.rng.random_range(0..8) {
            0 => Fault::Flaky(0.02),
            1 => Fault::Flaky(0.15),
            2 => Fault::Full(self.rng.random_range(0..6000)),
            3 => Fault::PowerCut(self.rng.random_range(1..40)),
            _ => Fault::None,
        };
        let faults = self.store.faults();
        self.store.set_fault(fault);
        let (name, attempt, done) = self.act();
        self.trace.push(format!("{name} under {fault:?}: {done:?}"));
        if let Err(error) = &done {
            let is_explained = error.kind() == ErrorKind::Conflict
                || (error.kind() == ErrorKind::Storage && self.store.faults() > faults);
            assert!(is_explained, "{:#?}", self.trace);
        }
        let in_doubt = done.as_ref().is_err_and(|error| error.to_string().contains("may or may not"));
        if matches!(fault, Fault::PowerCut(_)) || (in_doubt && self.rng.random_bool(0.3)) {
            self.store.set_fault(Fault::PowerCut(0));
            (self.writers, self.reader) = Default::default();
            self.store.reboot();
            self.catchment = Self::open(&self.store);
        }
        self.store.set_fault(Fault::None);
        self.check(attempt, done.is_ok(), in_doubt);
    }

    fn check(&mut self, attempt: Attempt, acknowledged: bool, in_doubt: bool) {
        let fresh = Self::open(&self.store).begin("reader").wait().unwrap();
        let found = [read_sources(&fresh), read(&fresh, &OUTPUTS)]
            .map(|tables| tables.unwrap_or_else(|e| panic!("{e}: {:#?}", self.trace)));
        match attempt {
            Attempt::Sources(next) if acknowledged || (in_doubt && found[0] == next.tables()) => self.adopt(next),
            Attempt::Outputs(next) if acknowledged || (in_doubt && found[1] == next.outputs()) => self.consumed = next,
            _ => {}
        }
        assert_eq!(found, [self.sources.tables(), self.consumed.outputs()], "{:#?}", self.trace);
        if let Some((pond, pinned)) = &self.reader {
            assert_eq!(read_sources(pond).unwrap(), pinned.tables(), "{:#?}", self.trace);
        }
    }
}

fn play(seed: u64) -> Vec<String> {
    let mut world = World::new(seed);
    world.trace.push(format!("seed {seed}"));
    (0..25).for_each(|_| world.step());
    for pond in ["src", "out"] {
        assert_eq!(world.catchment.check_files(pond).wait().unwrap().lost_indexes, [""; 0], "{:#?}", world.trace);
    }
    world.trace
}

#[test]
fn every_table_survives_every_fault() {
    let traces: String = seeds(20).flat_map(play).collect();
    for seen in ["Conflict", "no space left", "no power", "no reply", "may or may not", "restore", "rename", "erase"] {
        assert!(traces.contains(seen), "no seed met `{seen}`");
    }
}

#[test]
fn a_commit_in_doubt_that_anyone_has_seen_survives_a_power_cut() {
    let mut seen = 0;
    for (calls, seed) in (1..16).flat_map(|calls| (0..6).map(move |seed| (calls, seed))) {
        let store = FaultyStore::new(seed);
        let append = |n: i64, fault: Fault| {
            let pond = World::open(&store).begin("src").wait()?;
            pond.append_table("event", batch(["n", "zero"], &BTreeMap::from([(n, 0)]))).wait()?;
            store.set_fault(fault);
            pond.commit().wait()
        };
        let events = || read(&World::open(&store).begin("reader").wait().unwrap(), &["src.event"]).unwrap();
        append(1, Fault::None).unwrap();
        // The store fails from some call on, but keeps what it has not synced.
        let is_in_doubt = append(2, Fault::PowerCut(calls)).is_err();
        store.set_fault(Fault::None);
        let before = events();
        seen += usize::from(is_in_doubt && before[0].len() == 2);
        store.reboot();
        assert_eq!(events(), before, "failing from call {calls}, seed {seed}");
    }
    assert!(seen > 0);
}

#[test]
fn a_seed_replays_exactly() {
    let steps = |trace: Vec<String>| trace.join("\n");
    assert_eq!(steps(play(3)), steps(play(3)));
}

#[test]
fn a_power_cut_at_any_call_of_a_restore_a_rename_or_an_erasure_leaves_the_old_state_or_the_new() {
    let corrections = [World::restore, |world: &mut World| world.rename(), World::erase];
    for (number, correct) in corrections.into_iter().enumerate() {
        let mut outcomes = BTreeSet::new();
        for calls in 1.. {
            let mut world = World::new(1);
            world.trace.push(format!("correction {number}, cut at call {calls}"));
            world.write().unwrap();
            let (pond, next) = world.writers.remove(0);
            pond.commit().wait().unwrap();
            world.adopt(next);
            // A restore then has only the first version to choose.
            world.dim_times.truncate(1);

            world.store.set_fault(Fault::PowerCut(calls));
            let (next, done) = correct(&mut world);
            assert_ne!(next.tables(), world.sources.tables());
            let was_cut = world.store.faults() > 0;
            world.store.reboot();
            world.catchment = World::open(&world.store);
            world.check(Attempt::Sources(next.clone()), done.is_ok(), true);
            outcomes.insert((done.is_ok(), world.sources == next));

            world.consume().unwrap();
            world.check(Attempt::Outputs(world.sources.clone()), true, false);
            if !was_cut {
                break;
            }
        }
        assert!(outcomes.contains(&(false, false)) && outcomes.contains(&(true, true)), "{outcomes:?}");
    }
}
