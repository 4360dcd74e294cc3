//! Folds and index merges that take many commits, on a store that fails at random and collects garbage meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{
    Catchment, Result, Strategy, Wait,
    arrow::{
        array::{ArrayRef, AsArray, Int64Array, RecordBatch},
        datatypes::Int64Type,
    },
};
use ripple_storage::{Snapshot, store::Store};

use super::faulty_store::{Fault, FaultyStore};
use crate::support::seeds;

const ROWS: i64 = 6000;
const GRACE_SECONDS: i64 = 60;
const JOIN: &str = "SELECT id, v + w AS v FROM src.t JOIN (SELECT range AS k, 1 AS w FROM range(100)) ON v % 100 = k";

/// Each `id` with its `v`.
type Rows = BTreeMap<i64, i64>;

/// A low memory limit makes the pieces small.
fn open(store: &FaultyStore) -> Catchment {
    let options = Catchment::options().threads(1).memory_limit(1 << 20);
    store.open(options.grace(Duration::from_secs(GRACE_SECONDS as u64)).wait_for_turn(Duration::ZERO))
}

fn upsert(catchment: &Catchment, rows: &Rows, clustering: &[&str]) -> Result<()> {
    let columns = [Int64Array::from_iter_values(rows.keys().copied()), rows.values().copied().collect()];
    let batch =
        RecordBatch::try_from_iter(["id", "v"].into_iter().zip(columns.map(|values| Arc::new(values) as ArrayRef)));
    let pond = catchment.begin("src").wait()?;
    pond.upsert("t", batch.unwrap()).pk("id").cluster_by(clustering).wait()?;
    pond.commit().wait().map(drop)
}

fn consume(catchment: &Catchment) -> Result<Strategy> {
    let pond = catchment.begin("out").thresholds(false).wait()?;
    pond.query(JOIN).merge("t").pk("id").wait()?;
    Ok(pond.commit().wait()?.tables[0].strategy)
}

fn read(catchment: &Catchment, table: &str) -> Rows {
    let mut rows = Rows::new();
    for batch in catchment.query(format!("FROM {table}")).wait().unwrap().collect().wait().unwrap() {
        let [ids, values] = [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values().clone());
        ids.iter().zip(&values).for_each(|(id, v)| assert_eq!(rows.insert(*id, *v), None));
    }
    rows
}

/// Whether `pond` has a fold under way, and whether it has an index merge under way.
fn under_way(store: &FaultyStore, pond: &str) -> [bool; 2] {
    let snapshot = Snapshot::latest(&(Arc::new(store.clone()) as Arc<dyn Store>), pond).unwrap();
    [!snapshot.manifest().folds.is_empty(), snapshot.manifest().indexes().any(|index| index.is_merging())]
}

/// Returns what happened to the work that was under way.
fn play(seed: u64) -> BTreeSet<String> {
    let mut rng = StdRng::seed_from_u64(seed);
    let store = FaultyStore::new(seed);
    let mut catchment = open(&store);
    let clustering: &[&str] = [&[][..], &["v"], &["v", "id"]][seed as usize % 3];
    let mut model: Rows = (0..ROWS).map(|id| (id, rng.random_range(0..1 << 40))).collect();
    upsert(&catchment, &model, clustering).unwrap();
    consume(&catchment).unwrap();

    let mut seen = BTreeSet::new();
    for step in 0..130 {
        let context = format!("seed {seed}, step {step}");
        let before = ["src", "out"].map(|pond| under_way(&store, pond));
        // A large change would do all of the work at once, so there are only enough of them to make that work due.
        let count = if step % 65 < 8 { 240 } else { 25 };
        let change: Rows = (0..count).map(|_| (rng.random_range(0..ROWS + 50), rng.random_range(0..1 << 40))).collect();
        let fault = match rng.random_range(0..10) {
            0 => Fault::Flaky(0.03),
            1 => Fault::PowerCut(rng.random_range(1..70)),
            _ => Fault::None,
        };
        store.set_fault(fault);
        let written = upsert(&catchment, &change, clustering);
        let consumed = (step % 8 < 5).then(|| consume(&catchment)).transpose();
        let has_failed = written.is_err() || consumed.is_err();
        assert!(!has_failed || fault != Fault::None, "{context}: {written:?}, {consumed:?}");
        assert_ne!(consumed.as_ref().ok(), Some(&Some(Strategy::Full)), "{context}");
        if matches!(fault, Fault::PowerCut(_)) {
            store.set_fault(Fault::PowerCut(0));
            store.reboot();
            catchment = open(&store);
        }
        store.set_fault(Fault::None);
        // After such a pause, the next commit collects garbage.
        store.move_clock(if rng.random_ratio(1, 3) { 2 * GRACE_SECONDS } else { 0 });

        let found = read(&open(&store), "src.t");
        if written.is_ok() || found != model {
            model.extend(change);
        }
        assert!(found == model, "{context}");
        for (pond, before) in ["src", "out"].into_iter().zip(before) {
            assert_eq!(catchment.check_files(pond).wait().unwrap().lost_indexes, [""; 0], "{context}");
            for ((work, was), is) in ["fold", "merge"].into_iter().zip(before).zip(under_way(&store, pond)) {
                seen.extend((was && !is).then(|| format!("{work} ended")));
                seen.extend((was && has_failed).then(|| format!("{work} interrupted")));
            }
        }
    }
    consume(&catchment).unwrap();
    assert!(read(&catchment, "out.t").into_iter().eq(model.into_iter().map(|(id, v)| (id, v + 1))), "seed {seed}");
    seen
}

#[test]
fn work_in_pieces_survives_every_fault_and_ends() {
    let seen: BTreeSet<String> = seeds(3).flat_map(play).collect();
    assert_eq!(Vec::from_iter(seen), ["fold ended", "fold interrupted", "merge ended", "merge interrupted"]);
}
