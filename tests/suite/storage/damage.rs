//! Damaged and missing files.

use std::{fs, path::Path};

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{ErrorKind, How, Pond, Reason, Strategy, Wait};

use crate::support::{Lake, assert_refused, outcome, try_lines};

fn flip(file: &Path, at: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[at] ^= 1;
    fs::write(file, bytes).unwrap();
}

fn name(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

async fn join(pond: &Pond) -> ripple_engine::Result<()> {
    pond.trickle("src.a").join(pond.trickle("src.b"), "k", How::Inner).merge("out").pk("id").await.map(drop)
}

fn built() -> Lake {
    let lake = Lake::new();
    lake.merge("a", "id", "SELECT range AS id, range % 10 AS k FROM range(100)");
    lake.merge("b", "k", "SELECT range AS k, 0 AS w FROM range(10)");
    lake.run("out", join);
    lake
}

#[test]
fn lost_state_costs_one_recompute_within_the_run() {
    let harms: [fn(&Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, []).unwrap(),
        |file| (0..fs::metadata(file).unwrap().len() as usize).step_by(16).for_each(|at| flip(file, at)),
    ];
    for harm in harms {
        let lake = built();
        ["ponds/out/state", "ponds/src/state"]
            .iter()
            .flat_map(|folder| lake.files(folder))
            .for_each(|file| harm(&file));
        assert!(!lake.catchment.check_files("out").wait().unwrap().lost_indexes.is_empty());
        let upsert = lake.upsert("b", "SELECT 3 AS k, 1 AS w");
        assert_eq!(outcome(&upsert), (Strategy::Incremental, None, 1, 1));
        assert!(upsert.tables[0].detail.as_ref().unwrap().contains("key index was rebuilt"));
        assert_eq!(outcome(&lake.run("out", join)), (Strategy::Full, Some(Reason::StateLost), 10, 10));
        assert_eq!(lake.upsert("b", "SELECT 3 AS k, 2 AS w").tables[0].detail, None);
        assert_eq!(outcome(&lake.run("out", join)), (Strategy::Incremental, None, 10, 10));
        lake.assert_verified("out", join);
    }
}

#[test]
fn any_flipped_bit_in_a_data_file_is_an_error_that_names_it() {
    let lake = Lake::new();
    let mut rng = StdRng::seed_from_u64(0);
    lake.merge("t", "id", "SELECT range AS id, md5(range::VARCHAR) AS text FROM range(2000)");
    let file = lake.files("ponds/src/data").remove(0);
    let sound = fs::read(&file).unwrap();
    let rows = lake.read("FROM src.t");
    for at in (0..30).map(|_| rng.random_range(0..sound.len())).chain([0, sound.len() - 1]) {
        flip(&file, at);
        assert_refused(try_lines(lake.rows("FROM src.t")), ErrorKind::Storage, &[name(&file), "damaged"]);
        assert_refused(lake.catchment.check_files("src").wait(), ErrorKind::Storage, &[name(&file)]);
        flip(&file, at);
    }
    assert_eq!(lake.read("FROM src.t"), rows);
    fs::write(&file, &sound[..sound.len() / 2]).unwrap();
    assert_refused(try_lines(lake.rows("FROM src.t")), ErrorKind::Storage, &[name(&file), "cut short"]);
    fs::remove_file(&file).unwrap();
    assert_refused(try_lines(lake.rows("SELECT count(*) FROM src.t")), ErrorKind::Storage, &[name(&file), "missing"]);
}

#[test]
fn a_bad_manifest_is_an_error_and_never_an_older_or_empty_table() {
    let lake = built();
    let newest = lake.files("ponds/src/manifests").pop().unwrap();
    let sound = fs::read_to_string(&newest).unwrap();
    for at in (0..sound.len()).step_by(7) {
        flip(&newest, at);
        assert_refused(lake.catchment.tables("src").wait(), ErrorKind::Storage, &[name(&newest)]);
        flip(&newest, at);
    }
    fs::write(&newest, sound.replacen("\"format\":2", "\"format\":3", 1)).unwrap();
    assert_refused(lake.catchment.begin("src").wait(), ErrorKind::Storage, &["format 3", "format 2", "upgrade"]);
    fs::remove_file(&newest).unwrap();
    assert_refused(lake.catchment.query("FROM src.a").wait(), ErrorKind::Storage, &[name(&newest), "missing"]);
}

#[test]
fn the_head_hint_may_be_missing_stale_or_torn() {
    let lake = built();
    let head = lake.root().join("ponds/src/HEAD");
    for hint in
        ["", "garbage", "00000000000000000001 00000000000000000001\n", "00000000000000000009 00000000000000000002\n"]
    {
        fs::write(&head, hint).unwrap();
        assert_eq!(lake.read("FROM src.b").len(), 10);
    }
    fs::remove_file(&head).unwrap();
    assert_eq!(lake.read("FROM src.b").len(), 10);
}

#[test]
fn a_consumer_that_read_a_commit_which_was_then_lost_recomputes() {
    let lake = built();
    lake.upsert("b", "SELECT 3 AS k, 1 AS w");
    lake.run("out", join);
    fs::remove_file(lake.files("ponds/src/manifests").pop().unwrap()).unwrap();
    fs::remove_file(lake.root().join("ponds/src/HEAD")).unwrap();
    lake.upsert("b", "SELECT 4 AS k, 1 AS w");
    assert_eq!(outcome(&lake.run("out", join)), (Strategy::Full, Some(Reason::BehindRetention), 20, 20));
}
