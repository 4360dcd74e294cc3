//! A deleted row whose history has expired is in no file after a compaction.

use std::{fs, path::PathBuf, time::Duration};

use ripple_engine::{Catchment, How, Pond, Strategy, Wait};

use crate::support::{Lake, outcome};

const MARKER: &str = "QWXKJVMHRTPD";

/// The files that hold [`MARKER`], as it is or as an index stores text.
fn files_with_marker(lake: &Lake) -> Vec<PathBuf> {
    let forms = [MARKER.as_bytes().to_vec(), MARKER.bytes().map(|byte| byte + 1).collect()];
    let has_marker = |bytes: Vec<u8>| bytes.windows(MARKER.len()).any(|window| forms.iter().any(|form| form == window));
    lake.files("").into_iter().filter(|file| has_marker(fs::read(file).unwrap())).collect()
}

fn compact(lake: &Lake, ponds: &[&str]) {
    for pond in ponds {
        lake.catchment.compact(*pond).grace(Duration::ZERO).wait().unwrap();
    }
}

async fn join(pond: &Pond) -> ripple_engine::Result<()> {
    let joined = pond.trickle("src.person").join(pond.trickle("src.city"), "city", How::Inner);
    joined.merge("resident").pk("id").retain_n(1).await.map(drop)
}

#[test]
fn it_leaves_an_index_file_that_another_index_still_uses() {
    let lake = Lake::new();
    let people =
        format!("SELECT range AS id, range % 2 AS city, if(range = 1, '{MARKER}', 'x') AS name FROM range(20)");
    lake.run("src", async |pond| pond.merge_table("person", lake.rows(&people)).pk("id").retain_n(1).await);
    lake.merge("city", "city", "SELECT range AS city, 'c' AS label FROM range(2)");
    lake.run("out", join);
    lake.delete("person", "SELECT 1 AS id");
    lake.run("out", join);
    lake.upsert("person", "SELECT 20 AS id, 0 AS city, 'x' AS name");
    lake.run("out", join);
    assert!(!files_with_marker(&lake).is_empty());

    compact(&lake, &["src", "out"]);
    assert_eq!(files_with_marker(&lake), Vec::<PathBuf>::new());
    let files = lake.files("");
    compact(&lake, &["src", "out"]);
    assert_eq!(lake.files(""), files, "a second compaction has nothing to do");
    lake.delete("person", "SELECT 2 AS id");
    assert_eq!(outcome(&lake.run("out", join)), (Strategy::Incremental, None, 0, 1));
}

#[test]
fn its_key_does_not_stay_as_a_boundary_between_the_blocks_of_an_index() {
    let lake = Lake::with(Catchment::options().threads(2));
    let expiring = format!("SELECT '{MARKER}' || range AS id FROM range(40000)");
    let all = format!("{expiring} UNION ALL VALUES ('A'), ('Z')");
    lake.run("src", async |pond| pond.merge_table("t", lake.rows(&all)).pk("id").retain_n(1).await);
    lake.delete("t", &expiring);
    lake.upsert("t", "SELECT 'B' AS id");
    compact(&lake, &["src"]);
    assert_eq!(files_with_marker(&lake), Vec::<PathBuf>::new());
    lake.delete("t", "SELECT 'Z' AS id");
    assert_eq!(lake.read("FROM src.t"), ["A", "B"]);
}
