//! After an erasure, a Catchment is as if the rows had never been written, and no file holds them.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{
    Catchment, Check, Erased, ErrorKind, Pond, Reason, Result, Severity, Strategy, Wait,
    object_store::{ObjectStore, ObjectStoreExt, memory::InMemory, path::Path},
};

use super::{
    INCREMENTAL, NO_FILES, compact_all, files_with_secret, read_at, read_version,
    scan::{SECRET, holds_secret, shows_secret},
    strategies,
};
use crate::support::{Lake, assert_refused, seeds};

#[track_caller]
pub fn erase(lake: &Lake, table: &str, condition: &str) -> Erased {
    lake.catchment.erase(table, condition).wait().unwrap()
}

/// The path and the bytes of each of `objects`.
fn read_all(objects: &InMemory) -> Vec<(Path, Vec<u8>)> {
    let listed: Vec<_> = objects.list(None).map_ok(|object| object.location).try_collect().wait().unwrap();
    let read = |path: &Path| objects.get(path).wait().unwrap().bytes().wait().unwrap().to_vec();
    listed.iter().map(|path| (path.clone(), read(path))).collect()
}

/// The outputs of the Pond `out`, over `src.person (id, name, city)` and `src.sale (id, person, amount)`.
const OUTPUTS: [(&str, &str); 8] = [
    ("joined", "SELECT s.id, lower(name) AS name, amount FROM src.sale s JOIN src.person p ON person = p.id"),
    ("left_joined", "SELECT s.id, name, amount FROM src.sale s LEFT JOIN staged p ON person = p.id"),
    ("by_name", "SELECT name, sum(amount) AS total FROM joined GROUP BY name"),
    (
        "by_city",
        "SELECT city, count(*) AS n, min(name) AS first, list(name ORDER BY name) AS names FROM staged GROUP BY city",
    ),
    ("neighbours", "SELECT id, lag(name) OVER (ORDER BY id) AS before FROM src.person"),
    ("top", "SELECT name FROM src.person ORDER BY name, id LIMIT 2"),
    ("versions", "SELECT id, name, valid_to IS NULL AS is_current FROM src.person__history"),
    ("changes", "SELECT id, name, _duckstring_d AS d FROM src.person__changelog"),
];

async fn outputs(pond: &Pond) -> Result<()> {
    pond.query("FROM src.person").view("staged").await?;
    for (name, sql) in OUTPUTS {
        pond.query(sql).p(1.0).merge(name).await?;
    }
    pond.query("SELECT DISTINCT name FROM src.person").merge("stateless").ivm(false).await?;
    pond.query("FROM src.person").overwrite("plain").await?;
    pond.check(Check::query("shouts", "FROM src.person WHERE name = upper(name)").severity(Severity::Warn))
}

async fn further(pond: &Pond) -> Result<()> {
    pond.query("SELECT upper(name) AS name, total FROM out.by_name").p(1.0).merge("copy").pk("name").await.map(drop)
}

/// Writes a random history in which person 0, whose name is the secret, changes and may leave. Without `has_secret`,
/// that person is left out. Returns the time after each step.
fn play(lake: &Lake, seed: u64, has_secret: bool) -> Vec<DateTime<Utc>> {
    let mut random = StdRng::seed_from_u64(seed);
    let people = |ids: &str, version: u32| {
        let name = format!("if(id = 0, '{SECRET}', 'name ' || id) || '{version}'");
        format!(
            "SELECT id, {name} AS name, {version} % 2 AS city FROM (VALUES {ids}) t(id) WHERE id > 0 OR {has_secret}"
        )
    };
    lake.merge("person", "id", &people("(0), (1), (2), (3)", 0));
    lake.merge("sale", "id", "SELECT range AS id, range % 4 AS person, range AS amount FROM range(8)");
    let mut times = Vec::new();
    for step in 0..6 {
        if step == 0 || random.random_bool(0.8) {
            lake.run("out", outputs);
            lake.run("further", further);
            times.push(Utc::now());
        }
        let id = random.random_range(0..2) * random.random_range(1..4);
        match random.random_range(0..4) {
            0 => lake.delete("person", &format!("SELECT {id} AS id")),
            _ => lake.upsert("person", &people(&format!("({id})"), step + 1)),
        };
        lake.upsert("sale", &format!("SELECT {step} AS id, {} AS person, 100 AS amount", random.random_range(0..4)));
        if random.random_bool(0.25) {
            compact_all(lake);
        }
    }
    times
}

#[test]
fn the_scan_finds_what_compression_hides() {
    // A small index is compressed only in a bucket.
    let objects = Arc::new(InMemory::new());
    let lake = Lake::over(Catchment::options().open_object_store(objects.clone(), "lake").wait().unwrap());
    // Other names are the least and the greatest, so that the statistics do not show the secret.
    let name = format!("CASE range WHEN 0 THEN 'A' WHEN 1 THEN '{SECRET}' ELSE repeat('z', 40 + range % 3) END");
    lake.merge("person", "id", &format!("SELECT range AS id, {name} AS name FROM range(100)"));
    let mut holders = read_all(&objects);
    holders.retain(|(_, bytes)| holds_secret(bytes));
    assert_eq!(Vec::from_iter(holders.iter().map(|(path, _)| path.extension().unwrap())), ["parquet", "idx"]);
    assert!(holders.iter().all(|(_, bytes)| !shows_secret(bytes)));
}

#[test]
fn every_table_has_the_history_that_it_would_have_had_without_the_rows() {
    for seed in seeds(3) {
        let quiet = || Lake::with(Catchment::options().on_warning(|_| {}));
        let (lake, twin) = (quiet(), quiet());
        let (mut times, mut twin_times) = (play(&lake, seed, true), play(&twin, seed, false));
        assert!(files_with_secret(&lake).len() > OUTPUTS.len());
        let merged = OUTPUTS.iter().map(|(name, _)| format!("out.{name}"));
        let tables = merged.chain(["out.stateless", "further.copy", "src.person", "src.sale"].map(String::from));
        let queries = Vec::from_iter(tables.map(|table| format!("FROM {table}")));
        let history_of = |sql: &String| Vec::from_iter(times.iter().map(|time| read_at(&lake, sql, *time)));
        let before = Vec::from_iter(queries.iter().map(history_of));

        let erased = erase(&lake, "src.person", &format!("name LIKE '{SECRET}%'"));
        assert_eq!(erased.consumers.len(), OUTPUTS.len() + 3, "{erased:#?}");
        assert!(erased.consumers.iter().all(|it| it.is_maintained && it.untraceable_before.is_none()), "{erased:#?}");
        for (lake, times) in [(&lake, &mut times), (&twin, &mut twin_times)] {
            lake.run("out", outputs);
            lake.run("further", further);
            compact_all(lake);
            times.push(Utc::now());
        }
        assert_eq!(files_with_secret(&lake), NO_FILES, "seed {seed}");

        for (sql, before) in queries.iter().zip(before) {
            let mut expected = Vec::new();
            for (step, (time, twin_time)) in times.iter().zip(&twin_times).enumerate() {
                // A run that did not change the table is not in its log, and so is not repeated.
                if step == 0 || step == before.len() || before[step] != before[step - 1] {
                    expected = read_at(&twin, sql, *twin_time);
                }
                assert_eq!(read_at(&lake, sql, *time), expected, "{sql}, seed {seed}, step {step}");
            }
        }

        lake.upsert("person", "SELECT 0 AS id, 'someone else' AS name, 0 AS city");
        let report = lake.run("out", outputs);
        assert!(OUTPUTS[..7].iter().all(|(name, _)| report.table(name).unwrap().reason.is_none()), "{report:#?}");
        assert_eq!(strategies(&lake.run("further", further))[0].1, None);
        lake.assert_verified("further", further);
    }
}

#[test]
fn a_key_goes_with_all_of_its_versions_only_if_its_latest_version_matches() {
    let lake = Lake::new();
    lake.merge("sale", "id", "FROM (VALUES (1, 'ann'), (2, 'bob'), (3, 'ann'), (4, 'bob'), (5, 'bob')) t(id, who)");
    lake.upsert("sale", "FROM (VALUES (1, 'bob'), (2, 'ann'), (4, 'ann')) t(id, who)");
    lake.delete("sale", "SELECT 4 AS id");
    let files = lake.files("");
    let erase = lake.catchment.erase("src.sale", "who = $1").param("ann");
    let found = erase.clone().dry_run(true).wait().unwrap();
    assert_eq!((found.rows, found.earlier_versions, found.version), (2, 4, 3));
    assert_eq!(found.first_rows[..2], ["id = 2, who = 'ann'", "id = 3, who = 'ann'"]);
    assert_eq!(lake.files(""), files);

    let changed_at = || lake.catchment.table_info("src.sale").wait().unwrap().unwrap().changed_at;
    let before = changed_at();
    assert_eq!(erase.wait().unwrap().version, 4);
    assert_eq!(changed_at(), before);
    for _ in 0..2 {
        assert_eq!(lake.read("FROM src.sale"), ["1|bob", "5|bob"]);
        assert_eq!(read_version(&lake, "FROM src.sale", 1), ["5|bob"]);
        assert_eq!(lake.read("SELECT id, who, _duckstring_d FROM src.sale__changelog"), ["1|bob|1"]);
        compact_all(&lake);
    }
    assert_eq!(lake.upsert("sale", "SELECT 2 AS id, 'cy' AS who").tables[0].removed, 0);
}

#[test]
fn every_kind_of_table_loses_the_rows_and_no_restore_brings_them_back() {
    let lake = Lake::new();
    for step in 0..3 {
        let rows = || {
            lake.rows(&format!("FROM (VALUES ('{SECRET}', {step}), ('{SECRET}', {step}), ('a', {step})) t(name, n)"))
        };
        lake.run("src", async |pond| {
            pond.merge_table("no_pk", rows()).await?;
            pond.merge_table("expiring", rows()).retain_n(1).await?;
            pond.merge_table("clustered", rows()).cluster_by("n").await?;
            pond.append_table("appended", rows()).await?;
            pond.append_table("keyed", rows()).pk(["name", "n"]).await?;
            pond.write_table("plain", rows()).await
        });
    }
    for table in ["no_pk", "expiring", "clustered", "appended", "keyed", "plain"] {
        erase(&lake, &format!("src.{table}"), "name <> 'a'");
        let expected: &[&str] = if ["appended", "keyed"].contains(&table) { &["a|0", "a|1", "a|2"] } else { &["a|2"] };
        assert_eq!(lake.read(&format!("FROM src.{table}")), expected, "{table}");
        assert_eq!(
            lake.catchment.table_info(&format!("src.{table}")).wait().unwrap().unwrap().rows,
            expected.len() as u64
        );
    }
    assert_refused(lake.catchment.restore("src.plain", 1).wait(), ErrorKind::Build, &["have been erased"]);
    lake.run("src", async |pond| pond.drop_table("no_pk").await);
    lake.catchment.restore("src.no_pk", 1).wait().unwrap();
    lake.catchment.restore("src.appended", 1).wait().unwrap();
    assert_eq!([lake.read("FROM src.no_pk"), lake.read("FROM src.appended")], [["a|0"]; 2]);
    compact_all(&lake);
    assert_eq!(files_with_secret(&lake), NO_FILES);
    lake.catchment.check_files("src").wait().unwrap();
}

fn two_people(lake: &Lake) {
    lake.merge("person", "id", &format!("FROM (VALUES (0, '{SECRET}'), (1, 'a')) t(id, name)"));
}

#[test]
fn a_consumer_loses_the_history_that_it_cannot_compute_again_and_says_so() {
    let edited = "SELECT id, name FROM src.person WHERE id < 9";
    for (second, third) in
        [(edited, edited), ("FROM src.person", edited), ("FROM src.person", "SELECT 1 AS id, 'c' AS name")]
    {
        let lake = Lake::with(Catchment::options().on_warning(|_| {}));
        let run = |sql: &str| lake.run("out", async |pond| pond.query(sql).merge("copy").pk("id").await);
        two_people(&lake);
        let first = run("FROM src.person").stamp;
        lake.upsert("person", "SELECT 1 AS id, 'b' AS name");
        let middle = run(second).stamp;
        lake.upsert("person", "SELECT 1 AS id, 'c' AS name");
        let consumer = erase(&lake, "src.person", "id = 0").consumers.remove(0);
        assert_eq!(consumer.untraceable_before, (second == edited).then_some(middle));

        let report = run(third).tables.remove(0);
        assert_eq!((report.reason, report.added, report.removed), (Some(Reason::Erased), 1, 2));
        assert!(report.detail.unwrap().contains("could not be computed again"));
        assert_eq!(lake.read("FROM out.copy"), ["1|c"]);
        assert_refused(lake.catchment.query("FROM out.copy").as_of(first).wait(), ErrorKind::Query, &["no history"]);
        if second == third {
            assert_eq!(read_at(&lake, "FROM out.copy", middle), ["1|b"]);
        }
        compact_all(&lake);
        assert_eq!(files_with_secret(&lake), NO_FILES);
    }
}

#[test]
fn consumers_learn_of_it_through_a_rename_a_drop_and_an_expired_history() {
    for case in ["rename", "drop", "expired"] {
        let lake = Lake::with(Catchment::options().on_warning(|_| {}));
        let run = |table: &str| lake.run("out", async |pond| pond.trickle(table).merge("copy").pk("id").await);
        two_people(&lake);
        run("src.person");
        if case == "expired" {
            lake.run("src", async |pond| pond.delete("person", lake.rows("SELECT 0 AS id")).retain_n(0).await);
            run("src.person");
            compact_all(&lake);
        }
        assert!(erase(&lake, "src.person", "id = 0").has_effect);
        if case == "drop" {
            lake.run("src", async |pond| pond.drop_table("person").await);
            lake.merge("person", "id", "SELECT 1 AS id, 'a' AS name");
        }
        if case == "rename" {
            lake.catchment.rename("src.person", "people").wait().unwrap();
        }
        run(if case == "rename" { "src.people" } else { "src.person" });
        compact_all(&lake);
        assert_eq!(files_with_secret(&lake), NO_FILES, "{case}");
        assert_eq!(lake.read("FROM out.copy"), ["1|a"]);
    }
}

#[test]
fn it_leaves_checks_and_the_messages_of_failed_runs() {
    let lake = Lake::with(Catchment::options().on_warning(|_| {}));
    two_people(&lake);
    lake.run("src", async |pond| {
        pond.check(Check::query("named", "FROM src.person").severity(Severity::Warn))?;
        pond.check(Check::query("two", "SELECT count(*) AS n FROM src.person HAVING count(*) <> 2"))
    });
    let failing = |pond: Pond| pond.query("SELECT name::INT AS n FROM src.person WHERE id = 0").merge("n");
    assert_refused(lake.catchment.begin("never").run(failing).wait(), ErrorKind::Query, &[&SECRET[..9]]);
    assert!(files_with_secret(&lake).iter().any(|file| file.starts_with(lake.root().join("ponds/never"))));

    erase(&lake, "src.person", &format!("name = '{SECRET}'"));
    compact_all(&lake);
    assert_eq!(files_with_secret(&lake), NO_FILES);
    assert_eq!(lake.catchment.failed_runs("never").wait().unwrap()[0].kind, ErrorKind::Query);
}

#[test]
fn it_leaves_the_manifests_in_which_it_named_a_column() {
    let lake = Lake::with(Catchment::options().on_warning(|_| {}));
    let pivot = async |pond: &Pond| pond.query("PIVOT src.person ON name USING sum(id)").merge("wide").await;
    two_people(&lake);
    lake.run("out", pivot);
    erase(&lake, "src.person", "id = 0");
    lake.run("out", pivot);
    compact_all(&lake);
    assert_eq!(files_with_secret(&lake), NO_FILES);
    lake.upsert("person", "SELECT 2 AS id, 'a' AS name");
    lake.run("out", pivot);
    assert_eq!(lake.read("FROM out.wide"), ["3"]);
}

#[test]
fn it_leaves_a_bucket_and_its_cache() {
    let objects = Arc::new(InMemory::new());
    let cache = Lake::new();
    let options = Catchment::options().cache_folder(cache.root());
    let lake = Lake::over(options.open_object_store(objects.clone(), "lake").wait().unwrap());
    let holders = || {
        (read_all(&objects).iter().filter(|(_, bytes)| holds_secret(bytes)).count(), files_with_secret(&cache).len())
    };
    let count =
        async |pond: &Pond| pond.query("SELECT name, count(*) AS n FROM src.person GROUP BY name").merge("n").await;
    two_people(&lake);
    lake.run("out", count);
    assert!(matches!(holders(), (1.., 1..)));
    erase(&lake, "src.person", "id = 0");
    lake.run("out", count);
    compact_all(&lake);
    assert_eq!(holders(), (0, 0));
}

#[test]
fn a_reader_of_changes_starts_again_and_is_named() {
    let lake = Lake::new();
    two_people(&lake);
    lake.run("mirror", async |pond| pond.read_delta("src.person").reader("feed").await);
    let consumer = erase(&lake, "src.person", "id = 0").consumers.remove(0);
    assert_eq!((consumer.name.as_str(), consumer.is_maintained), ("feed", false));
    assert!(
        lake.catchment
            .begin("mirror")
            .wait()
            .unwrap()
            .read_delta("src.person")
            .reader("feed")
            .wait()
            .unwrap()
            .is_full()
    );
}

#[test]
fn a_wrong_or_empty_request_changes_nothing() {
    let lake = Lake::new();
    two_people(&lake);
    let copy = async |pond: &Pond| pond.trickle("src.person").p(1.0).merge("copy").pk("id").await;
    lake.run("out", copy);
    let files = lake.files("");
    assert!(!erase(&lake, "src.person", "id = 7").has_effect);
    assert!(!lake.catchment.erase("src.person", "name = $1").param("' OR true --").wait().unwrap().has_effect);
    for (table, condition, kind, word) in [
        ("src.person", "nam = 'a'", ErrorKind::Query, "did you mean `name`"),
        ("src.person", "id = 0; SELECT 1", ErrorKind::Query, ";"),
        ("src.person", "name::INT = 1", ErrorKind::Query, "INT"),
        ("src.person__history", "true", ErrorKind::Build, "name `person`"),
        ("out.copy", "id = 0", ErrorKind::Build, "in `src.person`"),
    ] {
        assert_refused(lake.catchment.erase(table, condition).wait(), kind, &[word]);
    }
    assert_eq!(lake.files(""), files);

    // What is only in an output's history can be erased there, and the output keeps its state.
    lake.delete("person", "SELECT 0 AS id");
    lake.run("out", copy);
    assert_eq!(erase(&lake, "out.copy", "id = 0").earlier_versions, 1);
    lake.upsert("person", "SELECT 2 AS id, 'b' AS name");
    assert_eq!(strategies(&lake.run("out", copy)), [INCREMENTAL]);
    erase(&lake, "src.person", "true");
    assert_eq!(strategies(&lake.run("out", copy)), [(Strategy::Full, Some(Reason::Erased))]);
    assert_eq!(lake.read("FROM out.copy__history"), [""; 0]);
}
