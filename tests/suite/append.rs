//! The `append` terminal.

use std::collections::{BTreeMap, BTreeSet};

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{Append, ErrorKind, How, Pond, Reason, Strategy, Wait, internal::PondExt};

use crate::support::{Lake, assert_refused, outcome, seeds};

/// A table of two integer columns: `fact` maps an id to a key, and `dim` maps a key to a label.
type Table = BTreeMap<i32, i32>;

/// Replaces the contents of `src.{name}` with `rows`.
fn load(lake: &Lake, name: &str, [key, value]: [&str; 2], rows: &Table) {
    let rows: String = rows.iter().map(|(key, value)| format!(", ({key}, {value})")).collect();
    lake.merge(name, key, &format!("SELECT * FROM (VALUES (-1, -1){rows}) t({key}, {value}) WHERE {key} >= 0"));
}

/// Joins `fact` to `dim`, and appends the columns in `select` to `out`.
fn enriched(pond: &Pond, select: &str) -> Append {
    pond.trickle("src.fact").p(1.0).join(pond.trickle("src.dim").p(1.0), "k", How::Inner).select(select).append("out")
}

/// Deletes and upserts a few random rows.
fn churn(rng: &mut StdRng, table: &mut Table, keys: i32, values: i32) {
    table.retain(|_, _| rng.random_bool(0.9));
    for _ in 0..rng.random_range(0..3) {
        table.insert(rng.random_range(0..keys), rng.random_range(0..values));
    }
}

/// Whichever runs are recomputed, the table and the drop log follow the same rules.
#[test]
fn every_path_appends_and_drops_the_same_rows() {
    for seed in seeds(9) {
        let mut rng = StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let log_drops = seed % 3 != 0;
        let mut facts = Table::new();
        let mut dims = Table::from([(0, 0), (1, 1)]);
        let mut last = BTreeSet::new();
        let mut history = Table::new();
        let mut drops = Vec::new();
        for step in 0..10 {
            churn(&mut rng, &mut facts, 8, 3);
            churn(&mut rng, &mut dims, 3, 2);
            load(&lake, "fact", ["id", "k"], &facts);
            load(&lake, "dim", ["k", "label"], &dims);
            let pond = lake.catchment.begin("out").ivm(rng.random_bool(0.7)).wait().unwrap();
            let terminal = enriched(&pond, "id, label").pk("id").fail_on_conflict(false).log_drops(log_drops);
            terminal.ivm(seed % 3 != 2).wait().unwrap();
            pond.commit().wait().unwrap();

            let result: BTreeSet<_> = facts.iter().filter_map(|(id, k)| Some((*id, *dims.get(k)?))).collect();
            drops.extend(last.difference(&result).map(|(id, label)| format!("{id}|{label}|-1")));
            for (id, label) in result.difference(&last) {
                if history.entry(*id).or_insert(*label) != label {
                    drops.push(format!("{id}|{label}|1"));
                }
            }
            last = result;
            drops.sort();
            let rows: Vec<_> = history.iter().map(|(id, label)| format!("{id}|{label}")).collect();
            assert_eq!(lake.read("FROM out.out"), rows, "seed {seed}, step {step}");
            let logged = lake.read("SELECT id, label, _duckstring_d FROM out.out__droplog");
            assert_eq!(logged, if log_drops { &drops[..] } else { &[] }, "seed {seed}, step {step}");
        }
    }
}

/// Without a pk the table holds as many copies of a row as the result has ever had at once.
#[test]
fn without_a_pk_no_row_is_appended_twice() {
    for seed in seeds(4) {
        let mut rng = StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut facts = Table::new();
        let mut most = [0; 3];
        load(&lake, "dim", ["k", "label"], &Table::from([(0, 0), (1, 1), (2, 2)]));
        for step in 0..12 {
            churn(&mut rng, &mut facts, 6, 3);
            load(&lake, "fact", ["id", "k"], &facts);
            let pond = lake.catchment.begin("out").ivm(rng.random_bool(0.6)).wait().unwrap();
            enriched(&pond, "label").fail_on_conflict(false).wait().unwrap();
            pond.commit().wait().unwrap();
            (0..3).for_each(|label| {
                most[label] = most[label].max(facts.values().filter(|k| **k == label as i32).count())
            });
            let rows: Vec<_> = (0..3).flat_map(|label| vec![label.to_string(); most[label]]).collect();
            assert_eq!(lake.read("FROM out.out"), rows, "seed {seed}, step {step}");
        }
    }
}

fn two_facts() -> Lake {
    let lake = Lake::new();
    load(&lake, "fact", ["id", "k"], &Table::from([(1, 0), (2, 1)]));
    load(&lake, "dim", ["k", "label"], &Table::from([(0, 10), (1, 11)]));
    lake
}

#[test]
fn a_conflict_fails_on_both_paths_and_writes_nothing() {
    let lake = two_facts();
    lake.run("out", async |pond| enriched(pond, "id, label").pk("id").await);
    load(&lake, "fact", ["id", "k"], &Table::from([(1, 1), (2, 1), (3, 0)]));
    for ivm in [true, false] {
        let pond = lake.catchment.begin("out").ivm(ivm).wait().unwrap();
        assert_refused(enriched(&pond, "id, label").pk("id").wait(), ErrorKind::Delta, &["id = 1", "fail_on_conflict"]);
        pond.commit().wait().unwrap();
    }
    assert_eq!(lake.read("FROM out.out"), ["1|10", "2|11"]);
}

#[test]
fn two_different_rows_of_one_pk_in_one_run_always_fail() {
    let lake = two_facts();
    let run =
        lake.try_run("out", async |pond| enriched(pond, "0 AS one, label").pk("one").fail_on_conflict(false).await);
    assert_refused(run, ErrorKind::Delta, &["one = 0"]);
}

#[test]
fn a_new_column_is_accepted_and_a_lost_one_refused() {
    let lake = two_facts();
    let append = |select: &str| lake.try_run("out", async |pond| enriched(pond, select).pk("id").await);
    append("id, label").unwrap();
    load(&lake, "fact", ["id", "k"], &Table::from([(1, 0), (2, 1), (3, 1)]));
    assert_eq!(outcome(&append("id, k, label").unwrap()), (Strategy::Full, Some(Reason::DefinitionChanged), 1, 0));
    assert_eq!(
        outcome(&append("id, k + 0 AS k, label").unwrap()),
        (Strategy::Full, Some(Reason::DefinitionChanged), 0, 0)
    );
    assert_refused(append("id, k"), ErrorKind::Delta, &["`label`"]);
    let as_merge = lake.try_run("out", async |pond| pond.trickle("src.fact").merge("out").pk("id").await);
    assert_refused(as_merge, ErrorKind::Delta, &[]);
    assert_eq!(lake.read("FROM out.out"), ["1|10|NULL", "2|11|NULL", "3|11|1"]);
}

#[test]
fn seeded_rows_that_the_result_lacks_are_never_conflicts() {
    let lake = two_facts();
    lake.run("out", async |pond| {
        pond.seed_table("out", lake.rows("SELECT * FROM (VALUES (1, 10), (9, 90)) t(id, label)")).await?;
        enriched(pond, "id, label").pk("id").await
    });
    let pond = lake.catchment.begin("out").ivm(false).wait().unwrap();
    assert!(!enriched(&pond, "id, label").pk("id").wait().unwrap().was_changed());
    assert_eq!(lake.read("FROM out.out"), ["1|10", "2|11", "9|90"]);
}

#[test]
fn on_the_fast_path_a_change_to_another_source_does_not_read_the_appended_rows() {
    let bytes_read = |log_drops: bool| {
        let lake = Lake::new();
        lake.merge("fact", "id", "SELECT range AS id, 0 AS k FROM range(20000)");
        let ripple = async |pond: &Pond| {
            let joined = pond.trickle("src.fact").join(
                pond.trickle("src.dim").p(if log_drops { 1.0 } else { 0.3 }),
                "k",
                How::Inner,
            );
            joined.append("out").pk("id").fail_on_conflict(false).log_drops(log_drops).await
        };
        let mut reports = [1, 2].map(|label| {
            load(&lake, "dim", ["k", "label"], &Table::from([(0, label)]));
            lake.run("out", ripple)
        });
        assert_eq!(outcome(&reports[1]), (Strategy::Incremental, None, 0, 0));
        reports[1].tables.remove(0).bytes_read
    };
    let fast = bytes_read(false);
    let general = bytes_read(true);
    assert!(fast * 20 < general, "{fast} bytes against {general}");
}
