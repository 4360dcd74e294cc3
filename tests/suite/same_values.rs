//! An output is recomputed whenever something that decides its values changes, and a retraction that matches no row is
//! always detected.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use ripple_engine::{
    Builder, ErrorKind, Pond, Reason, Strategy, Wait,
    arrow::{
        array::AsArray,
        datatypes::{DataType, Int64Type},
    },
    datafusion::{
        functions_aggregate::expr_fn::sum,
        logical_expr::{ColumnarValue, Volatility, col, create_udf},
        prelude::SessionContext,
    },
};
use ripple_storage::{
    Checks, Env, SystemClock, TableWriter, Target, Transaction, Write, ZBatch,
    manifest::{Manifest, Mode},
    store::{LocalStore, Store},
};

use crate::support::{Lake, assert_refused, outcome, try_lines};

/// Commits whatever `edit` does to the Pond `out`, as another release might have.
fn tamper(lake: &Lake, edit: impl FnOnce(&Env, &Transaction)) {
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 28);
    let store: Arc<dyn Store> = Arc::new(LocalStore::new(lake.root()));
    let txn = Transaction::begin(&env, &store, "out", None).unwrap();
    edit(&env, &txn);
    txn.commit(Default::default()).unwrap();
}

/// Logs the removal of the rows `removed` from `out.t` and the addition of `added`, with no check.
fn log_unchecked(lake: &Lake, removed: &str, added: &str) {
    tamper(lake, |env, txn| {
        let stored = txn.snapshot().table("t").unwrap().unwrap();
        let target = Target::new("t", stored.table().mode, stored.schema().clone());
        let writer =
            TableWriter::open(env, txn.staging(), Some(&stored), &target, Write::Change, Checks::None).unwrap();
        for (sql, weight) in [(removed, -1), (added, 1)] {
            for rows in lake.rows(sql).collect().wait().unwrap() {
                writer.push(ZBatch::uniform(rows, weight)).unwrap();
            }
        }
        let table = writer.finish().unwrap().view.table().clone();
        txn.edit(|manifest| manifest.tables.insert("t".into(), table));
    });
}

/// Makes the outputs of the Pond `out` look as if another release had computed them.
fn mark_as_of_another_release(lake: &Lake) {
    let mark = |manifest: &mut Manifest| {
        for output in manifest.outputs.values_mut() {
            Arc::make_mut(output).semantics = Some("another".into());
        }
    };
    tamper(lake, |_, txn| txn.edit(mark));
}

#[test]
fn an_edit_that_looks_like_reformatting_is_seen() {
    let lake = Lake::new();
    lake.merge("t", "id", r#"SELECT 1 AS id, '{"userId": 5}' AS body, 2 AS "distinct""#);
    for (before, after) in [
        ("SELECT (body::JSON).userid AS v FROM src.t", "SELECT (body::JSON).userId AS v FROM src.t"),
        ("SELECT ({k: 1}::STRUCT(k INT))::VARCHAR AS v", "SELECT ({k: 1}::STRUCT(K INT))::VARCHAR AS v"),
        (
            "SELECT t::VARCHAR AS v FROM (SELECT id AS a FROM src.t) t",
            "SELECT t::VARCHAR AS v FROM (SELECT id AS A FROM src.t) t",
        ),
        (r#"SELECT "distinct" id FROM src.t"#, "SELECT distinct id FROM src.t"),
    ] {
        lake.run("out", async |pond| pond.query(before).merge("t").await);
        let report = lake.run("out", async |pond| pond.query(after).merge("t").await);
        assert_eq!(outcome(&report).1, Some(Reason::DefinitionChanged), "{after}");
        assert_eq!(lake.read("FROM out.t"), lake.read(after));
    }
}

#[test]
fn reformatting_is_no_edit() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id, 2 AS v");
    let before = "WITH w AS (SELECT a.id, sum(v) AS s FROM src.t AS a INNER JOIN src.t b USING (v) GROUP BY a.id) \
                  SELECT id, rank() OVER (ORDER BY s ASC) AS r FROM w";
    let after = "with W as (select A.ID, SUM(V) s from SRC.T a join src.t B using(V) group by a.\"id\") -- note\n\
                 select id, RANK() over (order by S) r from w;";
    lake.run("out", async |pond| pond.query(before).merge("t").await);
    assert_eq!(outcome(&lake.run("out", async |pond| pond.query(after).merge("t").await)).0, Strategy::Unchanged);
}

#[test]
fn another_releases_values_are_corrected_though_no_source_changed() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id, 10 AS v");
    let copy = async |pond: &Pond| pond.query("FROM src.t").merge("t").pk("id").await;
    lake.run("out", copy);
    log_unchecked(&lake, "SELECT 1 AS id, 10 AS v", "SELECT 1 AS id, 11 AS v");
    mark_as_of_another_release(&lake);
    assert_eq!(outcome(&lake.run("out", copy)), (Strategy::Full, Some(Reason::StateLost), 1, 1));
    assert_eq!(lake.read("FROM out.t"), ["1|10"]);
    assert_eq!(outcome(&lake.run("out", copy)).0, Strategy::Unchanged);
}

#[test]
fn rows_that_another_release_appended_are_neither_conflicts_nor_appended_again() {
    for pk in [vec!["id"], vec![]] {
        let lake = Lake::new();
        lake.merge("t", "id", "SELECT 1 AS id, 10 AS v");
        let copy = async |pond: &Pond| pond.query("FROM src.t").p(1.0).append("t").pk(pk.clone()).await;
        lake.run("out", copy);
        tamper(&lake, |env, txn| {
            let rows = lake.rows("SELECT 1 AS id, 11 AS v").collect().wait().unwrap().remove(0);
            let target = Target::new("t", Mode::Append, rows.schema());
            let writer = TableWriter::open(env, txn.staging(), None, &target, Write::Append, Checks::None).unwrap();
            writer.push(ZBatch::uniform(rows, 1)).unwrap();
            let base = writer.finish().unwrap().view.table().base.clone();
            txn.edit(|manifest| {
                let table = Arc::make_mut(manifest.tables.get_mut("t").unwrap());
                table.base = base;
                table.key_index = None;
            });
        });
        mark_as_of_another_release(&lake);
        for id in [2, 3] {
            lake.upsert("t", &format!("SELECT {id} AS id, 0 AS v"));
            lake.run("out", copy);
        }
        let recompute = lake.catchment.begin("out").ivm(false).wait().unwrap();
        copy(&recompute).wait().unwrap();
        recompute.commit().wait().unwrap();
        assert_eq!(lake.read("FROM out.t"), ["1|11", "2|0", "3|0"]);
    }
}

#[test]
fn an_unmatched_removal_in_a_log_is_refused_until_a_recompute_repairs_it() {
    for pk in [vec!["id"], vec![]] {
        let lake = Lake::new();
        lake.merge("t", "id", "FROM (VALUES (1, 10), (2, 20)) t(id, v)");
        let copy = async |pond: &Pond| pond.query("FROM src.t").merge("t").pk(pk.clone()).await;
        let reader = async |pond: &Pond| pond.query("SELECT sum(v) AS v FROM out.t").p(1.0).merge("total").await;
        lake.run("out", copy);
        lake.run("down", reader);
        log_unchecked(&lake, "SELECT 1 AS id, 9 AS v", "SELECT 1 AS id, 12 AS v");

        let compacted = lake.catchment.compact("out").grace(Duration::ZERO).wait();
        assert_refused(compacted, ErrorKind::Storage, &["out.t", "--no-ivm"]);
        if pk.is_empty() {
            assert_refused(
                lake.catchment.query("FROM out.t").wait().and_then(try_lines),
                ErrorKind::Storage,
                &["--no-ivm"],
            );
        }

        let recompute = lake.catchment.begin("out").ivm(false).wait().unwrap();
        copy(&recompute).wait().unwrap();
        recompute.commit().wait().unwrap();
        assert_eq!(lake.read("FROM out.t"), ["1|10", "2|20"]);
        lake.catchment.compact("out").grace(Duration::ZERO).wait().unwrap();
        assert_eq!(outcome(&lake.run("down", reader)).1, Some(Reason::BehindRetention));
        assert_eq!(lake.read("FROM down.total"), ["30"]);
    }
}

#[test]
fn a_function_that_changes_its_value_causes_a_recompute_even_below_a_sum() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT range AS id, range AS v FROM range(3)");
    let factor = Arc::new(AtomicI64::new(1));
    let scaled = |rows: Builder| {
        let factor = factor.clone();
        let scale = move |args: &[ColumnarValue]| {
            let values = args[0].to_array(1)?;
            let scaled = values.as_primitive::<Int64Type>().unary::<_, Int64Type>(|v| v * factor.load(Relaxed));
            Ok(ColumnarValue::Array(Arc::new(scaled)))
        };
        let scale = create_udf("scale", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, Arc::new(scale));
        rows.frame(move |rows| rows.aggregate(vec![], vec![sum(scale.call(vec![col("v")])).alias("total")]))
    };
    let total = async |pond: &Pond| scaled(pond.query("FROM src.t").p(1.0)).merge("t").await;
    lake.run("out", total);
    lake.upsert("t", "SELECT 1 AS id, 5 AS v");
    assert_eq!(outcome(&lake.run("out", total)).0, Strategy::Incremental);

    factor.store(10, Relaxed);
    lake.upsert("t", "SELECT 2 AS id, 3 AS v");
    assert_eq!(outcome(&lake.run("out", total)).1, Some(Reason::StateLost));
    assert_eq!(lake.read("FROM out.t"), ["80"]);
}

#[test]
fn a_frame_follows_the_rows_of_an_in_memory_table() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id");
    for id in [2, 3] {
        let extra = lake.rows(&format!("SELECT {id} AS id")).collect().wait().unwrap();
        lake.run("out", async |pond| {
            let rows = pond.query("FROM src.t");
            rows.frame(move |rows| rows.union(SessionContext::new().read_batches(extra.clone())?)).merge("t").await
        });
        assert_eq!(lake.read("FROM out.t"), ["1".to_owned(), id.to_string()]);
    }
}
