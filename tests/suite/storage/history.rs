//! Compaction, retention, earlier versions and garbage.

use std::{collections::BTreeMap, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{Catchment, ErrorKind, Pond, Reason, Strategy, Wait};

use super::faulty_store::FaultyStore;
use crate::support::{Lake, assert_refused, lines, outcome, seeds};

async fn copy(pond: &Pond) -> ripple_engine::Result<()> {
    pond.trickle("src.t").p(1.0).merge("copy").pk("id").retain_n(2).await.map(drop)
}

fn row(id: u32, v: u32) -> String {
    format!("SELECT {id} AS id, {v} AS v")
}

#[test]
fn every_version_reads_the_same_through_any_compaction() {
    for seed in seeds(4) {
        let mut rng = StdRng::seed_from_u64(seed);
        // With little memory, a scan takes the pending removals in several passes.
        let lake =
            Lake::with(Catchment::options().memory_limit([1 << 30, 1024][seed as usize / 2 % 2]).grace(Duration::ZERO));
        let pk: &[&str] = if seed % 2 == 0 { &["id"] } else { &[] };
        let mut rows = BTreeMap::from([(99, 0)]);
        let mut versions = Vec::new();
        for step in 0..30 {
            rows.extend((0..3).map(|_| (rng.random_range(0..9), rng.random_range(0..3))));
            rows.remove(&rng.random_range(0..9));
            // Without a pk, the ids repeat.
            let shown: Vec<_> = rows.iter().map(|(id, v)| (if pk.is_empty() { id % 2 } else { *id }, v)).collect();
            let values: Vec<_> = shown.iter().map(|(id, v)| format!("({id}, {v})")).collect();
            let sql = format!("SELECT * FROM (VALUES {}) t(id, v)", values.join(", "));
            let report = lake.run("src", async |pond| pond.merge_table("t", lake.rows(&sql)).pk(pk).await);
            versions.push((report.stamp, lake.read(&sql)));
            if rng.random_bool(0.1) {
                let log = lake.read("FROM src.t__changelog");
                lake.catchment.compact("src").wait().unwrap();
                assert_eq!(lake.read("FROM src.t__changelog"), log);
            }
            for (stamp, wanted) in [&versions[step], &versions[rng.random_range(0..=step)]] {
                assert_eq!(
                    &lines(lake.catchment.query("FROM src.t").as_of(*stamp).wait().unwrap()),
                    wanted,
                    "seed {seed}, step {step}"
                );
            }
            if rng.random_bool(0.3) {
                let report = lake.run("out", async |pond| pond.query("FROM src.t").p(1.0).merge("copy").await);
                assert!(
                    matches!(outcome(&report).1, None | Some(Reason::FirstRun)),
                    "compaction never costs a recompute"
                );
                assert_eq!(lake.read("FROM out.copy"), versions[step].1);
            }
        }
    }
}

#[test]
fn retain_n_keeps_the_newest_changes_even_inside_merged_segments() {
    let lake = Lake::new();
    let first = lake.run("src", async |pond| pond.merge_table("t", lake.rows(&row(0, 0))).pk("id").retain_n(3).await);
    lake.run("out", copy);
    for id in 1..=12 {
        lake.upsert("t", &row(id, 0));
        lake.catchment.compact("src").wait().unwrap();
        let kept: Vec<_> = (id.max(3) - 2..=id).map(|id| format!("{id:02}")).collect();
        assert_eq!(lake.read("SELECT lpad(id::VARCHAR, 2, '0') FROM src.t__changelog"), kept);
        match id {
            3 | 10 => assert_eq!(outcome(&lake.run("out", copy)), (Strategy::Incremental, None, 3, 0)),
            7 => assert_eq!(outcome(&lake.run("out", copy)), (Strategy::Full, Some(Reason::BehindRetention), 4, 0)),
            _ => {}
        }
    }
    assert_eq!(lake.read("FROM src.t").len(), 13);
    assert_refused(
        lake.catchment.query("FROM src.t").as_of(first.stamp).wait(),
        ErrorKind::Query,
        &["no history", "oldest retained"],
    );
}

#[test]
fn retain_t_follows_the_clock_and_stamps_rise_when_it_steps_back() {
    let store = FaultyStore::new(0);
    let hour = Duration::from_secs(3600);
    let lake = Lake::over(store.open(Catchment::options()));
    lake.run("src", async |pond| {
        pond.append_table("t", lake.rows(&row(0, 0))).pk("id").retain_t(hour).retain_n(100).await
    });
    let append = |id| lake.run("src", async |pond| pond.append_table("t", lake.rows(&row(id, 0))).await).stamp;
    lake.run("out", copy);
    store.move_clock(100 * 3600);
    let stamp = append(1);
    assert_eq!(outcome(&lake.run("out", copy)).0, Strategy::Incremental, "a long quiet spell loses no change");
    store.move_clock(-60);
    assert!(append(2) > stamp);
    store.move_clock(7200);
    append(3);
    assert_eq!((lake.read("SELECT id FROM src.t__changelog"), lake.read("FROM src.t").len()), (vec!["3".into()], 4));
    assert_eq!(outcome(&lake.run("out", copy)).1, Some(Reason::BehindRetention));
}

#[test]
fn with_retention_the_files_level_off_unaided() {
    let store = FaultyStore::new(0);
    let lake = Lake::over(store.open(Catchment::options().grace(Duration::ZERO)));
    let mut most = [(0, 0); 3];
    for version in 0..384 {
        let rows = lake.rows(&format!("SELECT range AS id, {version} AS v FROM range(40)"));
        lake.run("src", async |pond| pond.upsert("t", rows).pk("id").retain_n(2).await);
        let ((files, bytes), most) = (store.usage(), &mut most[version / 128]);
        *most = (most.0.max(files), most.1.max(bytes));
    }
    assert!(most[2].0 <= most[1].0 + 5 && most[2].1 * 10 <= most[1].1 * 11, "{most:?}");
    assert!((100..120).contains(&lake.catchment.history("src").wait().unwrap().len()));
}

#[test]
fn a_busy_process_collects_garbage_beside_its_runs() {
    let store = FaultyStore::new(0);
    let lake = Lake::over(store.open(Catchment::options()));
    lake.merge("t", "id", &row(1, 0));
    (1..300).for_each(|version| drop(lake.upsert("t", &row(1, version))));
    let (files, _) = store.usage();
    store.move_clock(3601);
    // The first of these commits starts the collection, which cannot end before they have.
    store.hold_manifests(true);
    for version in 300..310 {
        lake.upsert("t", &row(1, version));
        assert_eq!(lake.read("FROM src.t"), [format!("1|{version}")]);
    }
    store.hold_manifests(false);
    let is_collected = |_| {
        std::thread::sleep(Duration::from_millis(10));
        store.usage().0 < files / 3
    };
    assert!((0..6000).any(is_collected), "{} of {files} files are left", store.usage().0);
    let restarted = Lake::over(store.open(Catchment::options()));
    assert_eq!(restarted.read("SELECT count(*) FROM src.t__changelog"), [(2 * 309).to_string()]);
}

#[test]
fn garbage_outlives_its_readers_by_the_grace_period() {
    let store = FaultyStore::new(0);
    let lake = Lake::over(store.open(Catchment::options()));
    lake.merge("t", "id", &row(1, 1));
    lake.upsert("t", &row(1, 2));
    let reader = lake.catchment.begin("out").wait().unwrap();
    let pinned = reader.read_table("src.t").wait().unwrap();
    assert_eq!(lake.catchment.compact("src").wait().unwrap().deleted_files, 0);
    assert_eq!(lines(pinned), ["1|2"]);
    store.move_clock(3601);
    assert!(lake.catchment.compact("src").wait().unwrap().deleted_files > 0);
    assert_eq!(lake.read("FROM src.t"), ["1|2"]);
}

#[test]
fn the_state_of_a_removed_output_is_collected_and_its_rows_stay() {
    let lake = Lake::new();
    lake.merge("t", "id", &row(1, 1));
    let ripple = async |pond: &Pond| {
        ripple_engine::internal::PondExt::retire_others(pond, "kept", (), ());
        pond.ripple("kept")
            .trickle("src.t")
            .p(1.0)
            .join(pond.trickle("src.t").p(1.0), "v", ripple_engine::How::Semi)
            .merge("kept")
            .pk("id")
            .await
    };
    lake.run("out", ripple);
    assert!(!lake.files("ponds/out/state").is_empty());
    lake.run("out", async |pond| {
        ripple_engine::internal::PondExt::retire_others(pond, (), (), ());
        Ok(())
    });
    lake.catchment.compact("out").grace(Duration::ZERO).wait().unwrap();
    assert_eq!((lake.files("ponds/out/state").len(), lake.read("FROM out.kept")), (0, vec!["1|1".into()]));
    lake.upsert("t", &row(2, 2));
    assert_eq!(outcome(&lake.run("out", ripple)), (Strategy::Full, Some(Reason::StateLost), 1, 0));
}

#[test]
fn a_fold_rewrites_only_the_base_files_that_changes_fall_in() {
    let lake = Lake::with(Catchment::options().threads(3));
    lake.merge("t", "id", "SELECT range AS id, 0 AS v FROM range(100000)");
    let before = lake.files("ponds/src/data");
    assert_eq!(before.len(), 3);
    lake.upsert("t", "SELECT * FROM (VALUES (-5, 1), (7, 1), (200000, 1)) t(id, v)");
    lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap();
    assert_eq!(before.iter().filter(|file| file.exists()).count(), 1);
    lake.delete("t", "SELECT 50000 AS id");
    lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap();
    assert_eq!(before.iter().filter(|file| file.exists()).count(), 0);
    assert_eq!(lake.read("SELECT count(*), count(DISTINCT id), sum(v) FROM src.t"), ["100001|100001|3"]);
}

#[test]
fn a_run_that_folds_says_so_and_few_do() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT range AS id, 0 AS v FROM range(10000)");
    let upsert = |v| lake.upsert("t", &format!("SELECT range AS id, {v} AS v FROM range(1000)")).tables.remove(0);
    let folds = (1..=6).filter(|v| upsert(*v).detail.is_some_and(|detail| detail.contains("compacted")));
    assert_eq!(Vec::from_iter(folds), [3, 6]);
}

/// The lines of `src.t`, and the bytes that it took to read them within `memory_limit`.
fn scan(lake: &Lake, memory_limit: usize) -> (Vec<String>, u64) {
    let catchment = Catchment::options().memory_limit(memory_limit).open(lake.root()).wait().unwrap();
    let read = || catchment.begin("reader").wait().unwrap().read_table("src.t").wait().unwrap();
    let mut rows = read();
    while rows.next_batch().wait().unwrap().is_some() {}
    (lines(read()), rows.bytes_read())
}

#[test]
fn the_passes_of_a_scan_follow_the_size_of_its_pending_removals() {
    for pk in [&["id"][..], &[]] {
        let lake = Lake::new();
        for step in [1, 2] {
            let rows = lake.rows(&format!("SELECT repeat(md5(range::VARCHAR), 30) AS id FROM range(0, 400, {step})"));
            lake.run("src", async |pond| pond.merge_table("t", rows).pk(pk).await);
        }
        // 200 removals of 1 kB each, and a quarter of the limit to hold them. Only the footers are read just once.
        let ((rows, once), (in_passes, bytes)) = (scan(&lake, 1 << 30), scan(&lake, 200_000));
        assert_eq!((rows.len(), &rows), (200, &in_passes));
        assert!((2..=12).contains(&(bytes / once)), "{bytes} bytes, and {once} in one pass");
    }
}

#[test]
fn removing_a_great_many_copies_of_a_row_takes_one_pass() {
    let lake = Lake::new();
    for (v, copies) in [(1, 1), (2, 1i64 << 40), (2, 2 - (1 << 40))] {
        let change = lake.rows(&format!("SELECT {v} AS v, {copies} AS _duckstring_d"));
        lake.run("src", async |pond| pond.apply_zset("t", change).await);
    }
    assert_eq!(scan(&lake, 4096), scan(&lake, 1 << 30));
    assert_eq!(lake.read("FROM src.t"), ["1", "2", "2"]);
}

#[test]
fn compaction_takes_expired_rows_off_the_disk() {
    let lake = Lake::new();
    let is_on_disk = |v: u32| {
        let holds = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(&format!("secret {v}"));
        lake.files("ponds/src/data").iter().any(|file| holds(std::fs::read(file).unwrap()))
    };
    let upsert = |v: u32, retain_n| {
        let rows = lake.rows(&format!("SELECT 1 AS id, 'secret {v}' AS v"));
        lake.run("src", async |pond| pond.upsert("t", rows).pk("id").retain_n(retain_n).await);
        lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap();
    };
    (0..6).for_each(|v| upsert(v, 2));
    assert!(!(0..3).any(is_on_disk) && is_on_disk(3));
    upsert(5, 1);
    assert!(!is_on_disk(3) && is_on_disk(4));
    assert_eq!(lake.read("SELECT v, _duckstring_d FROM src.t__changelog"), ["secret 4|-1", "secret 5|1"]);
}

#[test]
fn what_an_append_output_remembers_of_its_drops_levels_off() {
    let lake = Lake::new();
    let first_seen = async |pond: &Pond| {
        pond.trickle("src.t").p(1.0).append("first").pk("id").fail_on_conflict(false).retain_n(1).await
    };
    for v in 0..12 {
        lake.merge("t", "id", &format!("SELECT range AS id, {v} AS v FROM range(1000)"));
        lake.run("out", first_seen);
    }
    let offset = || lake.catchment.table_info("out.first__offset").wait().unwrap().unwrap().rows;
    assert!(offset() <= 6000, "{} of 22,000 rows", offset());
    lake.catchment.compact("out").wait().unwrap();
    assert_eq!(offset(), 2000);

    let dropped = lake.read("FROM out.first__droplog");
    let recompute = lake.catchment.begin("out").ivm(false).wait().unwrap();
    first_seen(&recompute).wait().unwrap();
    recompute.commit().wait().unwrap();
    assert_eq!(lake.read("FROM out.first__droplog"), dropped, "no drop is logged again");
}

#[test]
#[cfg(target_os = "linux")]
fn a_disk_that_ignores_letter_case_loses_no_live_file() {
    let lake = Lake::new();
    lake.merge("t", "id", &row(1, 1));
    // Such a disk would keep the folder of an earlier table `T`, and answer to both names.
    let data = lake.root().join("ponds/src/data");
    std::fs::rename(data.join("t"), data.join("T")).unwrap();
    std::os::unix::fs::symlink("T", data.join("t")).unwrap();
    assert_eq!(lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap().deleted_files, 0);
    assert_eq!(lake.read("FROM src.t"), ["1|1"]);
}
