//! The write with which a connector applies another database's log.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{
    Catchment, ErrorKind, Pond, Result, Wait,
    arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray},
    internal::follow::{self, Edit},
};

use crate::support::{Lake, assert_refused, seeds};

/// The columns before and after the pk.
type Values = [Option<String>; 2];

fn batch(rows: &[(i32, Values)]) -> RecordBatch {
    let text = |at: usize| Arc::new(StringArray::from_iter(rows.iter().map(|row| row.1[at].clone()))) as ArrayRef;
    let ids = Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.0)));
    RecordBatch::try_from_iter_with_nullable([("a", text(0), true), ("id", ids, true), ("b", text(1), true)]).unwrap()
}

fn empty_log(pond: &Pond) -> Result<follow::EditLog> {
    follow::edit_log(pond, batch(&[]).schema(), &["id".into()])
}

/// Makes a random change to `model`, and pushes its edits.
fn change(model: &mut BTreeMap<i32, Values>, log: &mut follow::EditLog, random: &mut StdRng) -> Result<()> {
    let (id, other) = (random.random_range(0..12), random.random_range(0..12));
    let given: Values = [(); 2].map(|()| random.random_bool(0.8).then(|| random.random::<u64>().to_string().repeat(9)));
    let Some(old) = model.remove(&id) else {
        model.insert(id, given.clone());
        return log.push(batch(&[(id, given)]), &[Edit::Put]);
    };
    let gone = (id, Values::default());
    if random.random_bool(0.1) {
        return log.push(batch(&[gone]), &[Edit::Delete]);
    }
    let keeps = [(); 2].map(|()| random.random_bool(0.8));
    let kept = [0, 2].into_iter().filter(|column| keeps[column / 2]).collect();
    let new_id = if model.contains_key(&other) { id } else { other };
    model.insert(new_id, [0, 1].map(|at| if keeps[at] { &old } else { &given }[at].clone()));
    match new_id == other {
        true => log.push(batch(&[gone, (new_id, given)]), &[Edit::Delete, Edit::Update { kept, has_moved: true }]),
        false => log.push(batch(&[(id, given)]), &[Edit::Update { kept, has_moved: false }]),
    }
}

#[test]
fn kept_values_follow_their_row_through_changes_of_its_pk() {
    for seed in seeds(3) {
        let random = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::with(Catchment::options().memory_limit(if seed % 2 == 0 { 1 << 10 } else { 1 << 30 }));
        lake.run("src", async |pond| pond.merge_table("t", batch(&[])).pk("id").await);
        let mut model = BTreeMap::new();
        for (round, changes) in [20, 3, 400, 0, 30, 10].into_iter().enumerate() {
            lake.run("src", async |pond| {
                let mut log = empty_log(pond)?;
                for number in 0..changes {
                    if (round, number) == (4, 15) {
                        model.clear();
                        log.clear();
                    }
                    change(&mut model, &mut log, random)?;
                }
                follow::write_edits(pond, "t", &batch(&[]).schema(), log)?.await
            });
            let shown = |value: &Option<String>| value.clone().unwrap_or("NULL".into());
            let mut wanted: Vec<_> =
                model.iter().map(|(id, [a, b])| format!("{}|{id}|{}", shown(a), shown(b))).collect();
            wanted.sort();
            assert_eq!(lake.read("FROM src.t"), wanted, "round {round} of seed {seed}");
        }
    }
}

#[test]
fn an_update_of_a_row_that_is_not_there_is_refused() {
    let lake = Lake::new();
    lake.run("src", async |pond| pond.merge_table("t", batch(&[])).pk("id").await);
    let result = lake.try_run("src", async |pond| {
        let mut log = empty_log(pond)?;
        log.push(batch(&[(7, Values::default())]), &[Edit::Update { kept: vec![0], has_moved: false }])?;
        follow::write_edits(pond, "t", &batch(&[]).schema(), log)?.await
    });
    assert_refused(result, ErrorKind::Delta, &["id = 7", "does not hold"]);
}

#[test]
fn work_after_a_commit_is_not_done_for_a_run_that_loses_the_race() {
    let lake = Lake::with(Catchment::options().wait_for_turn(std::time::Duration::ZERO));
    let done = Arc::new(AtomicU32::new(0));
    let [winner, loser] = [1, 10].map(|mark| {
        let pond = lake.catchment.begin("src").wait().unwrap();
        pond.set_note("position", mark.to_string()).unwrap();
        let done = done.clone();
        follow::after_commit(&pond, move || {
            done.fetch_add(mark, SeqCst);
            Ok(())
        });
        pond
    });
    assert_eq!(done.load(SeqCst), 0);
    winner.commit().wait().unwrap();
    assert_refused(follow::check_not_overtaken(&loser), ErrorKind::Conflict, &[]);
    assert_refused(loser.commit().wait(), ErrorKind::Conflict, &[]);
    assert_eq!(done.load(SeqCst), 1);
}
