//! Backups that are copied over a Catchment which has moved on.

use std::{fs, ops::Range, path::Path, time::Duration};

use ripple_engine::{Catchment, ErrorKind, Wait};
use ripple_storage::store::Store;

use super::faulty_store::FaultyStore;
use crate::support::{Lake, assert_refused};

/// Copies every file of `from` into `to`, over those that are there.
fn copy_over(from: &Lake, to: &Lake) {
    for file in from.files("") {
        let target = to.root().join(file.strip_prefix(from.root()).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(file, target).unwrap();
    }
}

fn backup_of(lake: &Lake) -> Lake {
    let backup = Lake::new();
    copy_over(lake, &backup);
    backup
}

fn load(lake: &Lake, ids: Range<u64>) {
    for id in ids {
        lake.run("src", async |pond| pond.upsert("t", lake.rows(&format!("SELECT {id} AS id"))).pk("id").await);
    }
}

/// Commits so often that the versions so far are collected.
fn outlive_history(lake: &Lake) {
    for n in 0..102 {
        lake.run("src", async |pond| pond.set_note("n", n.to_string()));
    }
    lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap();
}

fn manifest(version: u64) -> String {
    format!("ponds/src/manifests/{version:020}.json")
}

#[track_caller]
fn assert_broken(lake: &Lake) {
    let contents = || Vec::from_iter(lake.files("").into_iter().map(|file| (fs::read(&file).unwrap(), file)));
    let before = contents();
    let words = ["`src`", "broken", "backup", "HEAD"];
    assert_refused(lake.catchment.query("FROM src.t").wait(), ErrorKind::Storage, &words);
    assert_refused(lake.catchment.begin("src").wait(), ErrorKind::Storage, &words);
    assert_refused(lake.catchment.compact("src").grace(Duration::ZERO).wait(), ErrorKind::Storage, &words);
    assert_refused(lake.catchment.check_files("src").wait(), ErrorKind::Storage, &words);
    assert!(contents() == before, "a refused call changed a file");
}

/// Loads one more row and collects garbage. The table must then hold `ids`.
#[track_caller]
fn assert_runs_on(lake: &Lake, ids: &[&str]) {
    load(lake, 9..10);
    lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap();
    assert_eq!(lake.read("FROM src.t"), ids);
}

fn remove(lake: &Lake, file: impl AsRef<Path>) {
    fs::remove_file(lake.root().join(file)).unwrap();
}

#[test]
fn a_gap_after_a_restored_version_is_refused_and_both_ways_forward_work() {
    let lake = Lake::new();
    load(&lake, 0..1);
    let backup = backup_of(&lake);
    load(&lake, 1..3);
    outlive_history(&lake);
    copy_over(&backup, &lake);
    assert_broken(&lake);

    let newer = backup_of(&lake);
    remove(&newer, "ponds/src/HEAD");
    assert_runs_on(&newer, &["0", "1", "2", "9"]);

    lake.files("ponds/src/manifests").into_iter().skip(1).for_each(|later| remove(&lake, later));
    assert_runs_on(&lake, &["0", "9"]);
}

#[test]
fn a_version_with_another_parent_is_refused_and_is_no_part_of_the_history() {
    let lake = Lake::new();
    load(&lake, 0..1);
    let fork = backup_of(&lake);
    load(&lake, 1..4);
    load(&fork, 5..6);
    copy_over(&fork, &lake);
    assert_broken(&lake);
    remove(&lake, "ponds/src/HEAD");
    assert_eq!(lake.catchment.history("src").wait().unwrap().len(), 2);
    assert_runs_on(&lake, &["0", "1", "2", "3", "9"]);
}

#[test]
fn a_head_that_is_only_behind_leads_to_the_newest_version_unless_one_is_missing() {
    let lake = Lake::new();
    load(&lake, 0..1);
    let backup = backup_of(&lake);
    load(&lake, 1..4);
    copy_over(&backup, &lake);
    assert_eq!(lake.read("FROM src.t").len(), 4);
    remove(&lake, manifest(2));
    assert_broken(&lake);
}

#[test]
fn old_manifests_of_another_history_do_not_make_live_files_garbage() {
    let [ours, theirs] = [0, 1].map(FaultyStore::new);
    let [lake, other] = [&ours, &theirs].map(|store| Lake::over(store.open(Catchment::options())));
    lake.merge("kept", "id", "SELECT 7 AS id");
    load(&lake, 0..1);
    load(&other, 0..1);
    [&ours, &theirs].iter().for_each(|store| store.move_clock(600));
    load(&other, 1..2);
    load(&lake, 1..2);
    for path in [1, 2].map(manifest) {
        ours.overwrite(&path, &theirs.read(&path).unwrap()).unwrap();
    }
    // The grace period begins between the other history's two versions.
    ours.move_clock(3300);
    lake.catchment.compact("src").tables("kept").wait().unwrap();
    assert_eq!(lake.read("FROM src.kept"), ["7"]);
}
