//! Reading outside a run: `get`, `changes` and `next_commit`.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{Catchment, ErrorKind, Key, Wait};

use crate::support::{Lake, assert_refused, lines, seeds};

fn get(catchment: &Catchment, table: &str, key: impl Into<Key>) -> Option<String> {
    catchment.get(table, key).wait().unwrap().map(|row| lines(row.into()).concat())
}

fn copy(lake: &Lake) {
    lake.run("out", async |pond| pond.query("SELECT id, v FROM src.t").p(1.0).merge("t").pk("id").await);
}

#[test]
fn lookups_and_changes_follow_random_commits_of_another_process() {
    for seed in seeds(3) {
        let mut random = StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let reader = Lake::over(Catchment::open(lake.root()).wait().unwrap());
        let mut model: BTreeMap<i32, i32> = (0..30).map(|id| (id, 0)).collect();
        lake.merge("t", "id", "SELECT range::INTEGER AS id, 0 AS v FROM range(30)");
        let mut mirror = BTreeMap::new();
        let mut seen = 0;
        for round in 1..25 {
            let [first, gone] = [40, 40].map(|end| random.random_range(0..end));
            lake.upsert("t", &format!("SELECT range::INTEGER AS id, {round} AS v FROM range({first}, {first} + 3)"));
            lake.delete("t", &format!("SELECT {gone} AS id"));
            model.extend((first..first + 3).map(|id| (id, round)));
            model.remove(&gone);
            copy(&lake);
            if round % 7 == 0 {
                lake.catchment.compact("out").grace(std::time::Duration::ZERO).wait().unwrap();
            }
            if random.random_ratio(1, 3) {
                continue;
            }
            let line = |id: i32| model.get(&id).map(|v| format!("{id}|{v}"));
            for table in ["src.t", "out.t"] {
                (0..43).for_each(|id| assert_eq!(get(&reader.catchment, table, id), line(id), "seed {seed}, {table}"));
                let mut wanted: Vec<_> = [first, 42, gone].into_iter().filter_map(line).collect();
                wanted.sort();
                wanted.dedup();
                assert_eq!(reader.read(&format!("FROM {table} WHERE id IN ({first}, 42, {gone})")), wanted);
            }

            assert!(reader.catchment.next_commit("out", seen).wait().unwrap() > seen);
            let (delta, version) = reader.catchment.changes("out.t", seen).wait().unwrap();
            assert_eq!(delta.is_full(), seen == 0);
            let keyed = |line: String| (line.split('|').next().unwrap().parse::<i32>().unwrap(), line);
            lines(delta.deletes()).into_iter().for_each(|line| assert!(mirror.remove(&keyed(line).0).is_some()));
            mirror.extend(lines(delta.upserts()).into_iter().map(keyed));
            assert!(mirror.values().cloned().eq(model.keys().filter_map(|id| line(*id))), "seed {seed}");
            seen = version;
        }
    }
}

#[test]
fn a_query_that_fixes_the_pk_reads_a_few_blocks() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT hash(range) AS id, md5(range::VARCHAR) AS v FROM range(50000)");
    copy(&lake);
    let bytes_read = |table: &str| {
        let mut rows =
            lake.catchment.query(format!("SELECT v FROM {table} WHERE id = hash(7::BIGINT)")).wait().unwrap();
        assert_eq!(rows.next_batch().wait().unwrap().unwrap().num_rows(), 1);
        rows.bytes_read()
    };
    assert!(bytes_read("src.t") < 32 << 10);
    // The second query on an output sorts it, and the third reads none of its files.
    assert_eq!([(); 3].map(|()| bytes_read("out.t") > 0), [true, true, false]);
}

#[test]
fn a_key_is_read_as_its_columns_types_and_a_lost_index_is_no_error() {
    let lake = Lake::new();
    let rows = lake.rows("SELECT DATE '2026-01-31' AS day, 7::SMALLINT AS shop, 'x' AS v");
    lake.run("src", async |pond| pond.upsert("t", rows).pk(["day", "shop"]).await);
    lake.files("ponds/src/state").iter().for_each(|file| std::fs::remove_file(file).unwrap());
    let catchment = &lake.catchment;
    assert_eq!(get(catchment, "SRC.t", ("2026-01-31", 7_i64)).as_deref(), Some("2026-01-31|7|x"));
    assert_eq!(get(catchment, "src.t", ("2026-01-31", 1_i64 << 40)), None);
    assert_refused(catchment.get("src.t", 7).wait(), ErrorKind::Query, &["`day`, `shop`"]);
    assert_refused(catchment.get("src.t", ("soon", 7)).wait(), ErrorKind::Query, &["`day` is DATE"]);
    assert_refused(catchment.changes("src.t", 9).wait(), ErrorKind::Query, &["at version 1"]);
}

#[test]
fn a_waiting_reader_wakes_at_a_commit() {
    let lake = Lake::new();
    let others = [lake.catchment.clone(), Catchment::open(lake.root()).wait().unwrap()];
    let waiting = others.map(|catchment| std::thread::spawn(move || catchment.next_commit("src", 0).wait().unwrap()));
    lake.merge("t", "id", "SELECT 1 AS id");
    assert_eq!(waiting.map(|reader| reader.join().unwrap()), [1, 1]);
}
