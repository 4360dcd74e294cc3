//! `table__history` equals a model of each row's versions, and its readers follow it at the cost of the change.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{ErrorKind, Pond, Reason, Report, Strategy, Wait};

use super::{INCREMENTAL, compact_all, read_at, strategies};
use crate::support::{Lake, assert_refused, seeds};

/// How many copies there are of each row `(id, v)`.
type Bag = BTreeMap<(i64, i64), usize>;

/// The table's whole state after each run that changed it, with that run's stamp.
#[derive(Default)]
struct Model(Vec<(i64, Bag)>);

impl Model {
    /// Compares whole states, where the engine follows a log. The nth copy of a row lives for as long as the row has n
    /// or more copies.
    fn versions(&self, retained_runs: usize) -> Vec<String> {
        let created = self.0[0].0;
        let states = &self.0[self.0.len().saturating_sub(retained_runs.saturating_add(1))..];
        let mut versions = Vec::new();
        for (number, (stamp, rows)) in states.iter().enumerate() {
            for (row, copy) in rows.iter().flat_map(|(row, copies)| (1..=*copies).map(move |copy| (row, copy))) {
                let has_copy = |state: &(i64, Bag)| state.1.get(row).is_some_and(|copies| *copies >= copy);
                if number == 0 || !has_copy(&states[number - 1]) {
                    let from = if number == 0 { created } else { *stamp };
                    let to = states[number..].iter().find(|state| !has_copy(state)).map(|state| state.0.to_string());
                    versions.push(format!("{}|{}|{from}|{}", row.0, row.1, to.as_deref().unwrap_or("NULL")));
                }
            }
        }
        versions.sort();
        versions
    }
}

fn versions_in(table: &str) -> String {
    format!("SELECT id, v, epoch_us(valid_from), epoch_us(valid_to) FROM {table}")
}

fn values(rows: &Bag) -> String {
    let copies = rows.iter().flat_map(|((id, v), copies)| vec![format!(", ({id}, {v})"); *copies]);
    format!("FROM (VALUES (-1, -1){}) t(id, v) WHERE id >= 0", copies.collect::<String>())
}

async fn snapshot(pond: &Pond) -> ripple_engine::Result<()> {
    pond.query("FROM src.t__history").p(1.0).merge("versions").await.map(drop)
}

#[test]
fn it_and_its_reader_equal_a_model_through_compaction_retention_and_restores() {
    for seed in seeds(12) {
        let mut random = StdRng::seed_from_u64(seed);
        let has_pk = seed % 2 == 0;
        let retained = [usize::MAX, 1, 3][(seed % 3) as usize];
        let lake = Lake::new();
        let mut model = Model::default();
        let mut rows = Bag::new();
        let mut read_runs = 0;
        for step in 0..14 {
            let report = if step > 2 && random.random_bool(0.2) && model.0.len() > 1 {
                let (stamp, earlier) = model.0[model.0.len() - 2].clone();
                rows = earlier;
                lake.catchment.restore("src.t", chrono::DateTime::from_timestamp_micros(stamp).unwrap()).wait().unwrap()
            } else {
                for _ in 0..3 {
                    let row = (random.random_range(0..4), random.random_range(0..3));
                    rows.retain(|other, _| *other != row && !(has_pk && other.0 == row.0));
                    rows.extend(Some((row, random.random_range(0..if has_pk { 2 } else { 4 }))).filter(|it| it.1 > 0));
                }
                lake.run("src", async |pond| {
                    let write = pond.merge_table("t", lake.rows(&values(&rows)));
                    let write = if has_pk { write.pk("id") } else { write };
                    if retained == usize::MAX { write.await } else { write.retain_n(retained as u64).await }
                })
            };
            if model.0.last().is_none_or(|(_, last)| *last != rows) {
                model.0.push((report.stamp.timestamp_micros(), rows.clone()));
            }
            if random.random_bool(0.3) {
                compact_all(&lake);
            }
            let expected = model.versions(retained);
            assert_eq!(lake.read(&versions_in("src.t__history")), expected, "seed {seed}, step {step}");
            let of_one_id: Vec<_> = expected.iter().filter(|line| line.starts_with("2|")).cloned().collect();
            assert_eq!(lake.read(&format!("{} WHERE id = 2", versions_in("src.t__history"))), of_one_id);

            if random.random_bool(0.7) {
                let reason = lake.run("out", snapshot).tables[0].reason;
                let lag = model.0.len() - read_runs;
                let expected_reason = match read_runs {
                    0 => Some(Reason::FirstRun),
                    _ => (lag > retained).then_some(Reason::BehindRetention),
                };
                assert_eq!(reason, expected_reason, "seed {seed}, step {step}");
                assert_eq!(lake.read(&versions_in("out.versions")), expected, "seed {seed}, step {step}");
                read_runs = model.0.len();
            }
        }
        lake.run("out", snapshot);
        lake.assert_verified("out", snapshot);
    }
}

#[test]
fn a_reader_costs_the_change_also_across_compaction_and_retention() {
    let bytes_read = |rows: u64| {
        let lake = Lake::new();
        let all = |v: u64| format!("SELECT range AS id, md5((range + {v})::VARCHAR) AS v FROM range({rows})");
        lake.merge("t", "id", &all(0));
        lake.merge("t", "id", &all(1));
        let snapshot =
            async |pond: &Pond| pond.trickle("src.t__history").merge("versions").pk(["id", "valid_from"]).await;
        lake.run("out", snapshot);
        let change = |step: u64| -> Report {
            let row = lake.rows(&format!("SELECT {} AS id, 'changed {step}' AS v", step % 2));
            lake.run("src", async |pond| pond.upsert("t", row).retain_n(3).await);
            lake.run("out", snapshot)
        };
        let follow = |step: u64| {
            let report = change(step);
            assert_eq!(strategies(&report), [INCREMENTAL], "step {step}");
            report.tables[0].bytes_read
        };
        let mut most = (0..2).map(follow).max().unwrap();
        // The run that changed every row expires here, which is a large change to the history.
        change(2);
        for step in 3..9 {
            compact_all(&lake);
            most = most.max(follow(step));
        }
        assert_eq!(lake.read("SELECT count(*) FROM out.versions"), [(rows + 3).to_string()]);
        lake.assert_verified("out", snapshot);
        most
    };
    let [small, large] = [2_000, 40_000].map(bytes_read);
    assert!(large < 2 * small && large < 100_000, "{small} bytes, and then {large}");
}

#[test]
fn it_has_the_first_load_and_can_be_read_as_it_was() {
    let lake = Lake::new();
    let first = lake.merge("t", "id", "SELECT 1 AS id, 10 AS v").stamp;
    let second = lake.upsert("t", "SELECT 1 AS id, 11 AS v").stamp;
    let [from, to] = [first, second].map(|time| time.timestamp_micros());
    let sql = versions_in("src.T__HISTORY");
    assert_eq!(lake.read(&sql), [format!("1|10|{from}|{to}"), format!("1|11|{to}|NULL")]);
    assert_eq!(read_at(&lake, &sql, first), [format!("1|10|{from}|NULL")]);
}

#[test]
fn a_reader_whose_indexes_are_lost_is_recomputed() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id, 0 AS v");
    lake.upsert("t", "SELECT 1 AS id, 1 AS v");
    lake.run("out", snapshot);
    std::fs::remove_dir_all(lake.root().join("ponds/out/state")).unwrap();
    lake.upsert("t", "SELECT 1 AS id, 2 AS v");
    assert_eq!(strategies(&lake.run("out", snapshot)), [(Strategy::Full, Some(Reason::StateLost))]);
    lake.upsert("t", "SELECT 1 AS id, 3 AS v");
    assert_eq!(strategies(&lake.run("out", snapshot)), [INCREMENTAL]);
    lake.assert_verified("out", snapshot);
}

#[test]
fn its_names_give_way_to_those_of_the_user() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id, 'mine' AS Valid_To");
    assert_eq!(lake.read("SELECT valid_to, _valid_to, _valid_from IS NULL FROM src.t__history"), ["mine|NULL|false"]);
    lake.merge("t__history", "id", "SELECT 7 AS id");
    assert_eq!(lake.read("FROM src.t__history"), ["7"]);

    lake.run("src", async |pond| pond.write_table("plain", lake.rows("SELECT 1 AS id")).await);
    assert_refused(lake.catchment.query("FROM src.plain__history").wait(), ErrorKind::Query, &["keeps no history"]);
}
