//! The reads and writes of tables.

use futures::StreamExt;
use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{
    Catchment, Error, ErrorKind, Pond, Reason, Rows, Strategy, Wait,
    arrow::array::{ArrayRef, BinaryArray, Decimal128Array, Int64Array, RecordBatch, Time64NanosecondArray},
};

use crate::support::{Lake, assert_refused, lines, outcome};

fn values(rows: &str) -> String {
    format!("SELECT * FROM (VALUES {rows}) t(id, v)")
}

fn weighted(rows: &str) -> String {
    format!("SELECT * FROM (VALUES {rows}) t(id, v, _duckstring_d)")
}

/// A Catchment whose table `src.t(id, v)` holds `rows`.
fn lake_with(rows: &str) -> Lake {
    let lake = Lake::new();
    lake.merge("t", "id", &values(rows));
    lake
}

const LOG: &str = "SELECT id, v, _duckstring_d FROM src.t__changelog";

#[test]
fn merge_table_logs_only_the_difference_and_null_is_a_key() {
    let lake = lake_with("(1, 'a'), (2, 'b'), (NULL, 'n')");
    let report = lake.merge("t", "id", &values("(1, 'a'), (3, 'c'), (NULL, 'm')"));
    assert_eq!(outcome(&report), (Strategy::Incremental, None, 2, 2));
    assert_eq!(lake.read("FROM src.t"), ["1|a", "3|c", "NULL|m"]);
    assert_eq!(lake.read(LOG), ["2|b|-1", "3|c|1", "NULL|m|1", "NULL|n|-1"]);

    let again = lake.merge("t", "id", "FROM src.t");
    assert_eq!((outcome(&again).0, again.version), (Strategy::Unchanged, report.version));
}

#[test]
fn a_repeated_pk_is_refused_on_every_path_and_shows_the_key() {
    let lake = lake_with("(1, 'a')");
    let twice = || lake.rows(&values("(7, 'x'), (7, 'y')"));
    let attempts = [
        lake.try_run("src", async |pond| pond.merge_table("new", twice()).pk("id").await),
        lake.try_run("src", async |pond| pond.append_table("new", twice()).pk("id").await),
        lake.try_run("src", async |pond| pond.merge_table("t", twice()).await),
        lake.try_run("src", async |pond| pond.merge_table("t", lake.rows(&values("(7, 'x'), (7, 'x')"))).await),
        lake.try_run("src", async |pond| pond.upsert("t", twice()).await),
        lake.try_run("src", async |pond| pond.apply_zset("t", lake.rows(&weighted("(7, 'x', 2)"))).await),
    ];
    attempts.into_iter().for_each(|attempt| assert_refused(attempt, ErrorKind::Delta, &["id = 7"]));
    let beside_stored =
        lake.try_run("src", async |pond| pond.apply_zset("t", lake.rows(&weighted("(1, 'z', 1)"))).await);
    assert_refused(beside_stored, ErrorKind::Delta, &["id = 1"]);
    assert_eq!(lake.read("FROM src.t"), ["1|a"]);
    assert_eq!(lake.files("ponds/src/data").len(), 1, "a failed run leaves no file");
}

#[test]
fn upsert_delete_and_zset_change_rows_by_key() {
    let lake = lake_with("(1, 'a'), (2, 'b'), (3, 'c')");
    assert_eq!(
        outcome(&lake.upsert("t", &values("(1, 'a'), (2, 'B'), (4, 'd')"))),
        (Strategy::Incremental, None, 2, 1)
    );
    assert_eq!(
        outcome(&lake.delete("t", "SELECT * FROM (VALUES (3::BIGINT), (3), (99), (5000000000)) t(ID)")),
        (Strategy::Incremental, None, 0, 1)
    );
    lake.run("src", async |pond| pond.apply_zset("t", lake.rows(&weighted("(1, 'a', -1), (1, 'A', 1)"))).await);
    assert_eq!(lake.read("FROM src.t"), ["1|A", "2|B", "4|d"]);

    let absent = lake.try_run("src", async |pond| pond.apply_zset("t", lake.rows(&weighted("(2, 'b', -1)"))).await);
    assert_refused(absent, ErrorKind::Delta, &["does not hold", "v = 'b'"]);
    let unweighted = lake.try_run("src", async |pond| pond.apply_zset("t", lake.rows(&values("(2, 'b')"))).await);
    assert_refused(unweighted, ErrorKind::Delta, &["_duckstring_d"]);
    let rounded = lake.try_run("src", async |pond| pond.delete("t", lake.rows("SELECT 1.5 AS id")).await);
    assert_refused(rounded, ErrorKind::Delta, &["`id`", "cast"]);
}

#[test]
fn append_skips_identical_rows_and_refuses_different_ones() {
    let lake = Lake::new();
    let append = |table: &str, rows: &str| {
        lake.try_run("src", async |pond| pond.append_table(table, lake.rows(&values(rows))).await)
    };
    lake.run("src", async |pond| pond.append_table("t", lake.rows(&values("(1, 'a')"))).pk("id").await);
    assert_eq!(outcome(&append("t", "(1, 'a'), (2, 'b'), (2, 'b')").unwrap()), (Strategy::Incremental, None, 1, 0));
    assert_refused(append("t", "(3, 'c'), (1, 'z')"), ErrorKind::Delta, &["append-only", "v = 'z'"]);
    assert_eq!(lake.read("FROM src.t"), ["1|a", "2|b"]);

    (0..2).for_each(|_| drop(append("keyless", "(1, 'a')").unwrap()));
    assert_eq!(lake.read("FROM src.keyless"), ["1|a", "1|a"]);
}

#[test]
fn writes_in_one_run_add_up_and_are_logged_once() {
    let lake = lake_with("(1, 'a'), (2, 'b')");
    let report = lake.run("src", async |pond| {
        pond.upsert("t", lake.rows(&values("(1, 'x'), (3, 'c'), (4, 'd')"))).await?;
        assert_eq!(lines(pond.read_table("t").await?), ["1|x", "2|b", "3|c", "4|d"]);
        pond.upsert("t", lake.rows(&values("(1, 'a'), (3, 'C')"))).await?;
        pond.delete("t", lake.rows("SELECT 4 AS id")).await
    });
    assert_eq!(outcome(&report), (Strategy::Incremental, None, 1, 0));
    assert_eq!(lake.read(LOG), ["3|C|1"]);

    lake.run("src", async |pond| {
        pond.merge_table("fresh", lake.rows(&values("(1, 'a'), (2, 'b')"))).pk("id").await?;
        pond.upsert("fresh", lake.rows(&values("(1, 'x')"))).await
    });
    assert_eq!(lake.read("FROM src.fresh"), ["1|x", "2|b"]);
}

#[test]
fn a_run_lands_whole_or_not_at_all_and_reads_pinned_sources() {
    let lake = lake_with("(1, 'a')");
    let pond = lake.catchment.begin("out").wait().unwrap();
    pond.trickle("src.t").merge("first").pk("id").wait().unwrap();
    lake.upsert("t", &values("(2, 'b')"));
    lake.catchment.compact("src").wait().unwrap();
    pond.trickle("src.t").merge("second").pk("id").wait().unwrap();
    assert_refused(lake.catchment.query("FROM out.first").wait(), ErrorKind::Query, &["no table `out.first`"]);
    let stale = pond.clone();
    pond.commit().wait().unwrap();
    assert_eq!((lake.read("FROM out.first"), lake.read("FROM out.second")), (vec!["1|a".into()], vec!["1|a".into()]));
    assert_refused(stale.read_table("first").wait(), ErrorKind::Build, &["has been committed"]);

    let before = lake.files("ponds/out");
    let abandoned = lake.catchment.begin("out").wait().unwrap();
    abandoned.trickle("src.t").p(1.0).merge("first").pk("id").wait().unwrap();
    drop(abandoned);
    assert_eq!(lake.files("ponds/out"), before);
}

#[test]
fn writing_a_table_after_it_was_consumed_is_refused() {
    let lake = lake_with("(1, 'a')");
    let after_builder = lake.try_run("src", async |pond| {
        pond.trickle("t").merge("copy").pk("id").await?;
        pond.upsert("T", lake.rows(&values("(2, 'b')"))).await
    });
    let after_delta = lake.try_run("src", async |pond| {
        pond.read_delta("t").await?;
        pond.upsert("t", lake.rows(&values("(2, 'b')"))).await
    });
    let itself = lake.try_run("src", async |pond| pond.trickle("t").merge("t").pk("id").await);
    [after_builder, after_delta, itself]
        .into_iter()
        .for_each(|run| assert_refused(run, ErrorKind::Build, &["already read"]));
}

#[test]
fn read_delta_gives_each_reader_its_net_change() {
    let lake = lake_with("(1, 'a'), (2, 'b'), (3, 'c')");
    let read = |ripple: &str| {
        let mut seen = None;
        lake.run("out", async |pond| pond.ripple(ripple).read_delta("src.t").await.map(|delta| seen = Some(delta)));
        seen.unwrap()
    };
    let first = read("r");
    assert!(first.is_full());
    assert_eq!(lines(first.zset()), ["1|a|1", "2|b|1", "3|c|1"]);

    lake.merge("t", "id", &values("(1, 'x'), (3, 'c'), (4, 'd')"));
    lake.merge("t", "id", &values("(1, 'y'), (3, 'c')"));
    lake.catchment.begin("out").wait().unwrap().ripple("r").read_delta("src.t").wait().unwrap();
    let delta = read("r");
    assert!(!delta.is_full() && !delta.is_empty(), "a run that did not commit took nothing");
    assert_eq!(lines(delta.zset()), ["1|a|-1", "1|y|1", "2|b|-1"]);
    assert_eq!((lines(delta.upserts()), lines(delta.deletes())), (vec!["1|y".into()], vec!["2|b".into()]));
    assert!(read("r").is_empty() && read("other").is_full());
}

#[test]
fn sources_changed_and_skip() {
    let lake = lake_with("(1, 'a')");
    let ripple = async |pond: &Pond| {
        if pond.sources_changed().await? {
            pond.write_table("copy", pond.read_table("src.t").await?).await?;
        }
        pond.skip();
        Ok(())
    };
    assert!(!lake.run("out", ripple).skipped, "skipping never undoes a write");
    let quiet = lake.run("out", ripple);
    assert!(quiet.skipped && quiet.tables.is_empty() && quiet.version == 1);
    lake.upsert("t", &values("(2, 'b')"));
    lake.run("out", ripple);
    assert_eq!(lake.read("FROM out.copy"), ["1|a", "2|b"]);
}

#[test]
fn a_plain_table_is_republished_only_when_its_rows_differ() {
    let lake = Lake::new();
    let write = |rows: &str| lake.run("src", async |pond| pond.write_table("t", lake.rows(&values(rows))).await);
    let copy = || outcome(&lake.run("out", async |pond| pond.trickle("src.t").merge("copy").pk("id").await));
    write("(1, 'a'), (2, 'b')");
    copy();
    write("(2, 'b'), (1, 'a')");
    assert_eq!(copy(), (Strategy::Unchanged, None, 0, 0));
    write("(1, 'a'), (2, 'c')");
    assert_eq!(copy(), (Strategy::Full, Some(Reason::PlainSource), 1, 1));
}

#[test]
fn a_bare_parquet_file_is_a_plain_table() {
    let lake = lake_with("(1, 'a')");
    let bare = lake.root().join("ponds/ext/data/Drop.parquet");
    std::fs::create_dir_all(bare.parent().unwrap()).unwrap();
    std::fs::copy(&lake.files("ponds/src/data/t")[0], &bare).unwrap();
    let copy = || lake.try_run("out", async |pond| pond.trickle("EXT.drop").merge("copy").pk("id").await);
    copy().unwrap();
    assert_eq!(outcome(&copy().unwrap()).0, Strategy::Unchanged);

    lake.merge("u", "id", &values("(1, 'b')"));
    std::fs::copy(&lake.files("ponds/src/data/u")[0], &bare).unwrap();
    assert_eq!(outcome(&copy().unwrap()), (Strategy::Full, Some(Reason::PlainSource), 1, 1));
    assert_refused(lake.try_run("ext", async |pond| pond.drop_table("drop").await), ErrorKind::Build, &["bare file"]);
    std::fs::write(&bare, "id,v\n1,a\n").unwrap();
    assert_refused(copy(), ErrorKind::Storage, &["Drop.parquet", "not a sound Parquet file"]);
}

#[test]
fn a_run_reads_one_version_of_a_bare_file() {
    let lake = lake_with("(1, 'a')");
    lake.merge("u", "id", &values("(1, 'b')"));
    let folder = lake.root().join("ponds/ext/data");
    std::fs::create_dir_all(&folder).unwrap();
    let publish = |table: &str| {
        std::fs::copy(&lake.files(&format!("ponds/src/data/{table}"))[0], folder.join("draft")).unwrap();
        std::fs::rename(folder.join("draft"), folder.join("drop.parquet")).unwrap();
    };
    let pond = lake.catchment.begin("out").wait().unwrap();
    for table in ["t", "u"] {
        publish(table);
        assert_eq!(lines(pond.read_table("ext.drop").wait().unwrap()), ["1|a"]);
    }
    assert_eq!(lake.read("FROM ext.drop"), ["1|b"]);
}

#[test]
fn columns_may_be_added_or_widened_but_not_lost_unasked() {
    let lake = lake_with("(1, 'a')");
    lake.upsert("t", "SELECT 'b' AS V, 5000000000 AS id, true AS extra");
    assert_eq!(lake.read("FROM src.t"), ["1|a|NULL", "5000000000|b|true"]);
    lake.upsert("t", "SELECT 1::TINYINT AS id, 'c' AS v, NULL::BOOLEAN AS extra");
    assert_eq!(lake.read("FROM src.t WHERE id < 9"), ["1|c|NULL"]);

    let upsert = |sql: &str, replace| {
        lake.try_run("src", async |pond| pond.upsert("t", lake.rows(sql)).replace_schema(replace).await)
    };
    assert_refused(upsert("SELECT 2 AS id, 'x' AS v", false), ErrorKind::Delta, &["`extra`", "--replace-schema"]);
    assert_refused(
        upsert("SELECT 2 AS id, 7 AS v, true AS extra", false),
        ErrorKind::Delta,
        &["`v`", "VARCHAR", "INTEGER"],
    );
    assert_refused(upsert("SELECT 2::BIGINT AS id, 7 AS v", true), ErrorKind::Delta, &["`v`"]);
    upsert("SELECT 2::BIGINT AS id, 'x' AS v", true).unwrap();
    assert_eq!(lake.read("FROM src.t"), ["1|c", "2|x", "5000000000|b"]);

    let as_append = lake.try_run("src", async |pond| pond.append_table("t", lake.rows("FROM src.t")).await);
    assert_refused(as_append, ErrorKind::Build, &["merge Trickle", "append Trickle"]);
    let other_pk = lake.try_run("src", async |pond| pond.upsert("t", lake.rows("FROM src.t")).pk("v").await);
    assert_refused(other_pk, ErrorKind::Build, &["`id`", "`v`"]);
}

#[test]
fn rows_that_stay_through_a_new_schema_are_rounded_as_a_cast_rounds() {
    let lake = Lake::new();
    let numbers = "FROM (VALUES (1, 1.7), (2, 2.5), (3, -2.5), (4, NULL)) t(id, n)";
    lake.merge("t", "id", &format!("SELECT id, n, n::DOUBLE AS d, [{{x: n::FLOAT}}] AS nested {numbers}"));
    let integers = lake.rows("SELECT 0 AS id, 0 AS n, 0 AS d, [{x: 0}] AS nested");
    lake.run("src", async |pond| pond.upsert("t", integers).replace_schema(true).await);
    let rounded = ["1|2|2|[{x: 2}]", "2|3|2|[{x: 2}]", "3|-3|-2|[{x: -2}]", "4|NULL|NULL|[{x: NULL}]"];
    assert_eq!(lake.read("FROM src.t WHERE id > 0"), rounded);
}

#[test]
fn a_table_cannot_have_more_rows_than_it_can_count() {
    let lake = Lake::new();
    let apply = |rows: &str| lake.try_run("src", async |pond| pond.apply_zset("t", lake.rows(&weighted(rows))).await);
    apply("(1, 'a', 1)").unwrap();
    assert_refused(apply("(2, 'b', 9223372036854775807)"), ErrorKind::Limit, &["`t`", "2^48 rows"]);
}

#[test]
fn many_copies_of_a_long_value_come_in_bounded_batches() {
    let lake = Lake::new();
    let long = |copies: u32| format!("SELECT [repeat('x', 100000)] AS v, {copies} AS _duckstring_d");
    // The first write goes to the base, where a dictionary holds the value, and the second to the log, with its weight.
    for copies in [300, 301] {
        lake.run("src", async |pond| pond.apply_zset("t", lake.rows(&long(copies))).await);
    }
    let pond = lake.catchment.begin("out").wait().unwrap();
    let batches = pond.read_table("src.t").wait().unwrap().collect().wait().unwrap();
    let sizes = Vec::from_iter(batches.iter().map(RecordBatch::num_rows));
    assert!(sizes.iter().sum::<usize>() == 601 && sizes.iter().all(|rows| *rows < 100), "{sizes:?}");
}

#[test]
fn a_query_keeps_wide_rows_in_bounded_batches() {
    let lake = Lake::new();
    let mut noise = StdRng::seed_from_u64(1);
    let blobs = BinaryArray::from_iter_values((0..150).map(|_| noise.random::<[u8; 100_000]>()));
    let blobs = RecordBatch::try_from_iter([("v", std::sync::Arc::new(blobs) as ArrayRef)]).unwrap();
    lake.run("src", async |pond| pond.write_table("t", blobs).await);
    let batches = lake.rows("FROM src.t WHERE v IS NOT NULL").collect().wait().unwrap();
    let sizes = Vec::from_iter(batches.iter().map(RecordBatch::num_rows));
    assert!(sizes.iter().sum::<usize>() == 150 && sizes.iter().all(|rows| *rows < 100), "{sizes:?}");
}

#[test]
fn one_huge_row_does_not_make_every_batch_of_a_query_tiny() {
    let lake = Lake::new();
    let mut noise = vec![0; 9 << 20];
    StdRng::seed_from_u64(1).fill(&mut noise[..]);
    let huge = std::sync::Arc::new(BinaryArray::from_iter_values([noise])) as ArrayRef;
    lake.run("src", async |pond| pond.write_table("t", RecordBatch::try_from_iter([("v", huge)]).unwrap()).await);
    let rows = lake.rows("SELECT range FROM range(6400) WHERE range >= 0 UNION ALL SELECT count(*) FROM src.t");
    let sizes = Vec::from_iter(rows.collect().wait().unwrap().iter().map(RecordBatch::num_rows));
    assert!(sizes.iter().sum::<usize>() == 6401 && sizes.len() < 200, "{sizes:?}");
}

#[test]
fn what_cannot_be_stored_is_refused_by_name() {
    let lake = Lake::new();
    let write = |table: &str, rows: Rows| lake.try_run("src", async |pond| pond.write_table(table, rows).await);
    let nanos = |value| {
        RecordBatch::try_from_iter([("at", std::sync::Arc::new(Time64NanosecondArray::from(vec![value])) as ArrayRef)])
    };
    write("t", nanos(2000).unwrap().into()).unwrap();
    assert_refused(write("t", nanos(2001).unwrap().into()), ErrorKind::Delta, &["`at`", "00:00:00.000002001"]);
    let too_long = Decimal128Array::from(vec![1 << 40]).with_precision_and_scale(5, 2).unwrap();
    let too_long = RecordBatch::try_from_iter([("sum", std::sync::Arc::new(too_long) as ArrayRef)]).unwrap();
    assert_refused(write("u", too_long.into()), ErrorKind::Delta, &["`sum`", "wider type"]);
    assert_refused(write("u", lake.rows("SELECT 1 AS _duckstring_x")), ErrorKind::Delta, &["reserved"]);
    for name in ["..", "a/b", "", "t__changelog", "other.t"] {
        assert_refused(write(name, lake.rows("SELECT 1 AS x")), ErrorKind::Build, &[]);
    }
    write(&"n".repeat(128), lake.rows("SELECT 1 AS x")).unwrap();
    assert_refused(write(&"n".repeat(129), lake.rows("SELECT 1 AS x")), ErrorKind::Limit, &["128"]);
    assert_refused(lake.catchment.begin("../up").wait(), ErrorKind::Build, &["cannot name a Pond"]);
}

#[test]
fn a_stream_that_fails_or_is_abandoned_writes_nothing() {
    let lake = lake_with("(1, 'a'), (2, 'b')");
    let half = || lake.rows(&values("(1, 'a')"));
    let failing = half().chain(futures::stream::iter([Err(Error::new(ErrorKind::Input, "line 2 is broken"))]));
    let failed =
        lake.try_run("src", async |pond| pond.merge_table("t", Rows::from_stream(half().schema(), failing)).await);
    assert_refused(failed, ErrorKind::Input, &["line 2 is broken"]);

    lake.run("src", async |pond| {
        let (reached, wait) = futures::channel::oneshot::channel::<()>();
        let stalled = half().chain(futures::stream::once(async move {
            drop(reached);
            futures::future::pending().await
        }));
        let write = pond.merge_table("t", Rows::from_stream(half().schema(), stalled)).into_future();
        drop(futures::future::select(write, wait).await);
        Ok(())
    });
    assert_eq!(lake.read("FROM src.t"), ["1|a", "2|b"]);
}

#[test]
fn a_dropped_table_starts_afresh_and_its_consumer_notices() {
    let lake = lake_with("(1, 'a')");
    let copy = || lake.try_run("out", async |pond| pond.trickle("src.t").merge("copy").pk("id").await);
    copy().unwrap();
    lake.run("src", async |pond| pond.drop_table("t").await.map(|dropped| assert!(dropped)));
    assert_refused(copy(), ErrorKind::Build, &["no table `src.t`"]);
    lake.merge("t", "id", &values("(2, 'b')"));
    assert_eq!(outcome(&copy().unwrap()), (Strategy::Full, Some(Reason::BehindRetention), 1, 1));
}

#[test]
fn a_large_first_load_finds_a_repeated_pk_in_any_batch() {
    let lake = Lake::with(Catchment::options().threads(3));
    let load = |table: &str, firsts: Vec<i64>| {
        let batch = |(number, first): (i64, i64)| {
            let columns = [Int64Array::from_iter_values(first..first + 10_000), Int64Array::from_value(number, 10_000)];
            let columns = columns.map(|values| std::sync::Arc::new(values) as ArrayRef);
            RecordBatch::try_from_iter(["id", "v"].into_iter().zip(columns)).unwrap()
        };
        let batches = Vec::from_iter((0..).zip(firsts).map(batch));
        let rows = Rows::from_batches(batches[0].schema(), batches);
        lake.try_run("src", async |pond| pond.merge_table(table, rows).pk("id").await)
    };
    let in_order = || Vec::from_iter((0..30).map(|batch| batch * 10_000));
    for repeated in [299_999, 5, -9_999] {
        assert_refused(load("t", [in_order(), vec![repeated]].concat()), ErrorKind::Delta, &["more than one row"]);
    }
    load("t", [in_order(), vec![-10_000]].concat()).unwrap();
    lake.upsert("t", "SELECT 250000 AS id, -1 AS v");
    assert_eq!(lake.read("SELECT count(*), count(DISTINCT id), min(v) FROM src.t"), ["310000|310000|-1"]);
}
