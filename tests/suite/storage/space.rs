//! A full disk, and the files of killed runs.

use std::time::Duration;

use ripple_engine::{Catchment, ErrorKind, Wait};

use super::faulty_store::{Fault, FaultyStore};
use crate::support::{Lake, assert_refused};

/// About 100 kB.
fn large(salt: u32) -> String {
    format!("SELECT range AS id, md5((range + {salt})::VARCHAR) AS text FROM range(3000)")
}

fn open() -> (FaultyStore, Lake) {
    let store = FaultyStore::new(0);
    let lake = Lake::over(store.open(Catchment::options()));
    (store, lake)
}

#[test]
fn on_a_full_disk_a_write_fails_cleanly_and_a_drop_frees_space_at_once() {
    let (store, lake) = open();
    for table in ["a", "b", "c"] {
        lake.merge(table, "id", &large(0));
    }
    for table in ["a", "b"] {
        store.set_fault(Fault::Full(0));
        let before = store.usage();
        let error = lake.try_run("src", async |pond| pond.set_note("n", "1")).unwrap_err().to_string();
        assert!(error.contains("no space") && !error.contains("may or may not"), "{error}");
        assert_eq!(store.usage(), before);
        lake.run("src", async |pond| pond.drop_table(table).await);
        assert!(store.usage().1 + 100_000 < before.1);
    }
    assert_eq!(lake.read("SELECT count(*) FROM src.c"), ["3000"]);
}

#[test]
fn on_a_full_disk_a_compaction_deletes_garbage_first() {
    let (store, lake) = open();
    for salt in 0..3 {
        lake.run("src", async |pond| pond.write_table("plain", lake.rows(&large(salt))).await);
    }
    lake.merge("t", "id", "SELECT 1 AS id");
    lake.upsert("t", "SELECT 2 AS id");
    store.set_fault(Fault::Full(0));
    let compact = lake.catchment.compact("src");
    assert_refused(compact.clone().wait(), ErrorKind::Storage, &["no space", "grace period"]);
    assert!(compact.grace(Duration::ZERO).wait().unwrap().deleted_bytes > 150_000);
    assert_eq!(lake.read("FROM src.t"), ["1", "2"]);
}

#[test]
fn each_writer_removes_the_files_of_a_killed_one() {
    let (store, lake) = open();
    lake.merge("t", "id", "SELECT 1 AS id");
    let clean = store.usage().1;
    let mut killed = Vec::new();
    for _ in 0..4 {
        let pond = store.open(Catchment::options()).begin("src").wait().unwrap();
        pond.write_table("plain", lake.rows(&large(0))).wait().unwrap();
        killed.push(pond);
        store.release_locks();
        assert!(store.usage().1 < clean + 150_000);
    }
    lake.run("src", async |_| Ok(()));
    assert!(store.usage().1 < clean + 20_000);
    assert_eq!(lake.catchment.history("src").wait().unwrap().len(), 1);
    // The writer may be alive, and only have lost its lock. Its files are gone, so its commit must fail.
    assert_refused(killed.pop().unwrap().commit().wait(), ErrorKind::Conflict, &[]);
}
