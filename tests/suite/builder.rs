//! The builder's methods, and the reasons for a recompute.

use ripple_engine::{
    Builder, ErrorKind, How, On, Pond, Purpose, Reason, Strategy, Verdict, Wait, agg,
    datafusion::prelude::{col, lit},
};

use crate::support::{Lake, assert_refused, lines, outcome};

/// A Catchment with 100 order lines and 10 items.
fn shop() -> Lake {
    let lake = Lake::new();
    lake.merge("line", "id", "SELECT range AS id, (range % 10)::INTEGER AS sku, 2 AS Qty FROM range(100)");
    lake.merge("item", "sku", "SELECT range AS sku, (range + 0.5)::DECIMAL(6,2) AS price FROM range(10)");
    lake
}

fn priced(pond: &Pond) -> Builder {
    pond.trickle("src.line").join(pond.trickle("src.item"), "sku", How::Inner).select("id, s0.qty * price AS total")
}

async fn refresh(pond: &Pond) -> ripple_engine::Result<Builder> {
    priced(pond).merge("priced").pk("id").await
}

/// Sets the quantity of the first `rows` lines.
fn set_quantity(lake: &Lake, rows: u32, quantity: u32) {
    lake.upsert("line", &format!("SELECT id, sku, {quantity} AS qty FROM src.line WHERE id < {rows}"));
}

const FULL: Strategy = Strategy::Full;
const INCREMENTAL: Strategy = Strategy::Incremental;

#[test]
fn steps_apply_in_order_after_the_joins_and_names_keep_their_case() {
    let lake = shop();
    lake.run("out", async |pond| {
        let out = (pond.trickle("SRC.Line").alias("L"))
            .filter("i.price > 9")
            .join(pond.trickle("src.item").alias("i"), On::pairs([("l.SKU", "sku")]), How::Left)
            .mutate([("qty", "l.qty + 1"), ("Twice", "qty * 2")])
            .filter("twice = 4 AND id < 20");
        let columns = out.schema().await?.columns();
        assert_eq!(
            columns.iter().map(|(name, _)| name.to_lowercase()).collect::<Vec<_>>(),
            ["id", "sku", "qty", "price", "twice"]
        );
        assert_eq!(columns[3..], [("price".into(), "DECIMAL(6,2)".into()), ("Twice".into(), "INTEGER".into())]);
        assert_eq!(out.to_ibis_schema().await?[0], ("id".into(), "int64".into()));
        out.merge("out").pk("ID").await
    });
    assert_eq!(lake.read("FROM out.out"), ["19|9|3|9.50|4", "9|9|3|9.50|4"]);
}

#[test]
fn a_chain_continues_from_the_table_and_has_no_threshold() {
    let lake = shop();
    let chain = |changed: [bool; 2]| {
        lake.run("out", async |pond| {
            let lines = pond.trickle("src.line").p(1.0).merge("lines").pk("id").await?;
            let joined =
                lines.clone().join(pond.trickle("src.item"), "sku", How::Inner).merge("joined").pk("id").await?;
            assert_eq!([lines.was_changed(), joined.was_changed()], changed);
            let on_the_right = pond.trickle("src.item").join(lines, "sku", How::Inner).merge("bad").pk("id").await;
            assert_refused(on_the_right, ErrorKind::Build, &["only be the left side"]);
            Ok(())
        })
    };
    chain([true, true]);
    set_quantity(&lake, 100, 5);
    assert_eq!(outcome(&chain([true, true])), (INCREMENTAL, None, 100, 100));
    lake.upsert("item", "SELECT 77 AS sku, 1.00::DECIMAL(6,2) AS price");
    assert_eq!(chain([false, false]).tables[0].strategy, Strategy::Unchanged);
}

#[test]
fn count_takes_three_forms() {
    let lake = shop();
    let pond = lake.catchment.begin("out").wait().unwrap();
    assert_eq!(priced(&pond).filter("id < 7").count().wait().unwrap(), 7);
    // This sum overflows, so the groups can be counted only if it is left out.
    let huge = pond
        .trickle("src.line")
        .mutate([("big", "repeat('9', 38)::DECIMAL(38,0)")])
        .group_by("sku")
        .aggregate([("sum", agg::sum("big"))]);
    assert_eq!(huge.count().wait().unwrap(), 10);
    assert!(huge.rows().wait().unwrap().collect().wait().is_err());

    lake.files("ponds/src/data").into_iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert_eq!(pond.trickle("src.line").alias("l").count().wait().unwrap(), 100, "a bare source needs no data file");
}

#[test]
fn sql_and_frame_steps_write_only_the_difference() {
    let lake = shop();
    let ripples = async |pond: &Pond| {
        let frame = priced(pond).alias("p").frame(|rows| rows.filter(col("id").lt(lit(3i64))));
        assert_eq!(lines(frame.rows().await?).len(), 3);
        frame.merge("few").pk("id").await?;
        priced(pond)
            .alias("p")
            .sql("SELECT id % 2 AS odd, median(total) AS middle FROM p GROUP BY 1")
            .merge("middle")
            .pk("odd")
            .await
    };
    lake.run("out", ripples);
    set_quantity(&lake, 1, 3);
    let report = lake.run("out", ripples);
    assert_eq!(report.tables.iter().map(|table| (table.added, table.removed)).collect::<Vec<_>>(), [(1, 1), (0, 0)]);
    lake.assert_verified("out", ripples);
}

#[test]
fn the_threshold_counts_an_update_once_and_net_of_what_cancels() {
    let lake = shop();
    assert_eq!(outcome(&lake.run("out", refresh)), (FULL, Some(Reason::FirstRun), 100, 0));
    set_quantity(&lake, 30, 3);
    assert_eq!(outcome(&lake.run("out", refresh)), (INCREMENTAL, None, 30, 30));
    set_quantity(&lake, 31, 4);
    let report = lake.run("out", refresh);
    assert_eq!(outcome(&report), (FULL, Some(Reason::Threshold), 31, 31));
    assert_eq!(report.tables[0].detail.as_deref(), Some("src.line: 31% of its rows changed, p is 0.3"));
    set_quantity(&lake, 31, 9);
    set_quantity(&lake, 30, 4);
    assert_eq!(outcome(&lake.run("out", refresh)), (INCREMENTAL, None, 1, 1));
}

#[test]
fn only_an_edit_changes_the_definition() {
    let lake = shop();
    lake.run("out", refresh);
    let with = |select: &str, pk: &[&str]| {
        outcome(&lake.run("out", async |pond| {
            let joined = pond.trickle("src.line").p(0.9).join(pond.trickle("src.item"), "sku", How::Inner);
            joined.select(select).merge("priced").pk(pk).key_filter(false).retain_n(5).cluster_by("id").await
        }))
    };
    assert_eq!(with("id ,\n  s0.qty*price as total -- the line's worth", &["id"]), (Strategy::Unchanged, None, 0, 0));
    assert_eq!(lake.catchment.table_info("out.priced").wait().unwrap().unwrap().retain_n, Some(5));
    let edited = "id, CASE WHEN id > 0 THEN qty * price END AS total";
    assert_eq!(with(edited, &["id"]), (FULL, Some(Reason::DefinitionChanged), 1, 1));
    assert_eq!(with(edited, &["total", "id"]), (FULL, Some(Reason::DefinitionChanged), 0, 0));
    assert_eq!(lake.read("SELECT count(*) FROM out.priced__changelog"), ["2"], "a new pk keeps the history");
    assert_eq!(with("id, sku", &["id"]), (FULL, Some(Reason::DefinitionChanged), 100, 0));
    assert_eq!(lake.read("SELECT count(*) FROM out.priced__changelog"), ["0"], "new columns start it again");
}

#[test]
fn ivm_off_keeps_no_state_but_a_run_with_it_off_does() {
    let lake = shop();
    let stateless = async |pond: &Pond| priced(pond).merge("priced").pk("id").ivm(false).await;
    lake.run("out", stateless);
    assert_eq!(outcome(&lake.run("out", stateless)), (FULL, Some(Reason::IvmOff), 0, 0));
    assert!(lake.files("ponds/out/state").is_empty());

    let pond = lake.catchment.begin("out").ivm(false).wait().unwrap();
    refresh(&pond).wait().unwrap();
    assert_eq!(outcome(&pond.commit().wait().unwrap()), (FULL, Some(Reason::IvmOff), 0, 0));
    set_quantity(&lake, 1, 3);
    assert_eq!(outcome(&lake.run("out", refresh)), (INCREMENTAL, None, 1, 1));
}

#[test]
fn a_source_with_a_new_column_or_a_hand_edited_output_is_recomputed() {
    let lake = shop();
    lake.run("out", refresh);
    lake.upsert("item", "SELECT *, 'new' AS note FROM src.item WHERE sku = 0");
    assert_eq!(outcome(&lake.run("out", refresh)), (FULL, Some(Reason::SchemaChanged), 0, 0));
    lake.run("out", async |pond| pond.delete("priced", lake.rows("SELECT 5 AS id")).await);
    assert_eq!(outcome(&lake.run("out", refresh)), (FULL, Some(Reason::FirstRun), 1, 0));
}

#[test]
fn require_incremental_fails_rather_than_fall_back() {
    let lake = shop();
    let strict = || {
        let pond = lake.catchment.begin("out").require_incremental(true).sources("src").wait()?;
        refresh(&pond).wait()?;
        pond.commit().wait()
    };
    strict().unwrap();
    set_quantity(&lake, 50, 3);
    assert_refused(strict(), ErrorKind::Delta, &["threshold", "src.line"]);
}

#[test]
fn misuse_that_only_the_engine_can_see_is_a_build_error() {
    let lake = shop();
    let pond = lake.catchment.begin("out").sources("other").wait().unwrap();
    assert_refused(refresh(&pond).wait(), ErrorKind::Build, &["`src`", "[sources]"]);
    let another = lake.catchment.begin("another").wait().unwrap();
    let mixed = another.trickle("src.line").join(pond.trickle("src.item"), "sku", How::Inner);
    assert_refused(mixed.count().wait(), ErrorKind::Build, &["different runs"]);
    assert_refused(another.trickle("src.lin").count().wait(), ErrorKind::Build, &["did you mean `line`"]);
    refresh(&another).wait().unwrap();
    assert_refused(
        another.trickle("src.line").merge("priced").pk("id").wait(),
        ErrorKind::Build,
        &["two different builders"],
    );
}

#[test]
fn an_expression_fails_only_on_rows_that_a_recompute_would_meet() {
    let lake = Lake::new();
    lake.merge("a", "id", "SELECT 1 AS id, 1 AS k, 6 AS n");
    lake.merge("b", "k", "SELECT * FROM (VALUES (1, 5), (2, 0)) t(k, d)");
    let ripple = async |pond: &Pond| {
        let joined = pond.trickle("src.a").p(1.0).join(pond.trickle("src.b").p(1.0), "k", How::Inner);
        joined.select("id, n % d AS rest").merge("out").pk("id").await
    };
    lake.run("out", ripple);
    // The row moves to key 2 just as the zero moves away from it.
    lake.upsert("a", "SELECT 1 AS id, 2 AS k, 6 AS n");
    lake.merge("b", "k", "SELECT * FROM (VALUES (1, 0), (2, 4)) t(k, d)");
    lake.run("out", ripple);
    assert_eq!(lake.read("FROM out.out"), ["1|2"]);
    lake.upsert("a", "SELECT 1 AS id, 1 AS k, 6 AS n");
    assert_refused(lake.try_run("out", ripple), ErrorKind::Query, &["zero"]);
    assert_eq!(lake.read("FROM out.out"), ["1|2"]);
}

#[test]
fn explain_and_verify_write_nothing_and_verify_reads_the_versions_last_read() {
    let lake = shop();
    let chain = async |pond: &Pond| refresh(pond).await?.filter("total > 5").merge("dear").pk("id").await;
    let planned = lake.inspect("out", Purpose::Explain, chain);
    assert_eq!(outcome(&planned), (FULL, Some(Reason::FirstRun), 0, 0));
    assert!(planned.tables[0].operators.iter().any(|operator| operator.indexes.len() == 2));
    assert!(lake.files("ponds/out").is_empty());

    lake.run("out", chain);
    set_quantity(&lake, 9, 7);
    let before = lake.files("ponds/out");
    assert_eq!(outcome(&lake.inspect("out", Purpose::Explain, chain)).0, INCREMENTAL);
    lake.assert_verified("out", chain);
    assert_eq!(lake.files("ponds/out"), before);
}

#[test]
fn verify_shows_the_rows_of_an_output_that_is_wrong() {
    let lake = shop();
    // The only way to get a wrong output through the API is to change a fold without raising its version.
    let ripple = |total: i64| {
        async move |pond: &Pond| {
            let fold = agg::reduce((), move |(), _| Ok(Some(total)));
            pond.trickle("src.item").along("price").aggregate("sku", [("x", fold)]).merge("out").await
        }
    };
    lake.run("out", ripple(1));
    let verdict = lake.inspect("out", Purpose::Verify, ripple(2)).tables.remove(0).verdict;
    let Some(Verdict::Differs { missing: 10, extra: 10, sample, .. }) = verdict else { panic!("{verdict:?}") };
    assert_eq!(sample[..2], ["extra: sku = 0, x = 1", "missing: sku = 0, x = 2"]);
}
