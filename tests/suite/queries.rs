//! Whole queries: what a change costs them, and what they do at the edges. `acceptance/fuzz.py` judges their rows widely.

use ripple_engine::{
    Catchment, ErrorKind, How, Pond, Reason, Report, Result, Strategy, Wait,
    arrow::datatypes::DataType,
    datafusion::{
        functions_aggregate::expr_fn::count,
        prelude::{JoinType, cast, col, lit},
    },
};

use crate::support::{Lake, assert_refused, outcome};

fn try_maintain(lake: &Lake, sql: &str) -> Result<Report> {
    lake.try_run("out", async |pond| pond.query(sql).p(1.0).merge("result").await)
}

/// Refreshes `out.result`, checks that DataFusion gives the same rows, and returns them.
#[track_caller]
fn maintain(lake: &Lake, sql: &str) -> Vec<String> {
    let report = try_maintain(lake, sql).unwrap();
    assert!(matches!(outcome(&report).1, None | Some(Reason::FirstRun | Reason::DefinitionChanged)), "{report:?}");
    let rows = lake.read("FROM out.result");
    assert_eq!(rows, lake.read(sql));
    rows
}

#[test]
fn a_one_row_change_reads_about_the_same_at_ten_times_the_rows() {
    let queries = [
        "SELECT id FROM src.t ORDER BY v DESC, id LIMIT 5",
        "SELECT id FROM src.t QUALIFY rank() OVER (PARTITION BY id % 2 ORDER BY v) <= 3",
        "SELECT id, lag(v) OVER (PARTITION BY k ORDER BY id) AS before FROM src.t",
        "SELECT k, median(v) AS middle FROM src.t GROUP BY k",
        "SELECT id FROM src.t WHERE v NOT IN (SELECT id FROM src.t)",
        "SELECT id FROM src.t a WHERE NOT EXISTS (SELECT 1 FROM src.t b WHERE b.k = a.k AND b.v > a.v)",
        "SELECT id, (SELECT sum(b.v % 7) FROM src.t b WHERE b.k = a.k) AS total FROM src.t a",
    ];
    let ripples = async |pond: &Pond| {
        for (number, sql) in queries.iter().enumerate() {
            pond.query(*sql).merge(format!("q{number}")).await?;
        }
        Ok(())
    };
    let [small, large] = [3_000, 30_000].map(|rows| {
        let lake = Lake::new();
        let table = format!("SELECT range AS id, range // 4 AS k, range * 7919 % 1000003 AS v FROM range({rows})");
        lake.merge("t", "id", &table);
        lake.run("out", ripples);
        lake.upsert("t", "SELECT 1001 AS id, 250 AS k, 2000000 AS v");
        lake.run("out", ripples).tables
    });
    for ((small, large), sql) in small.iter().zip(&large).zip(queries) {
        assert_eq!(large.strategy, Strategy::Incremental, "{sql}");
        assert!(large.bytes_read < small.bytes_read * 3, "{sql}: {} against {}", large.bytes_read, small.bytes_read);
    }
}

#[test]
fn a_limit_cuts_through_copies_of_one_row() {
    let lake = Lake::new();
    let sql = "SELECT v FROM (SELECT v FROM src.t) ORDER BY v LIMIT 3 OFFSET 1";
    lake.merge("t", "id", "FROM (VALUES (1, 5), (2, 5), (3, 5), (4, 7), (5, 7), (6, 9)) t(id, v)");
    assert_eq!(maintain(&lake, sql), ["5", "5", "7"]);
    lake.delete("t", "FROM (VALUES (1), (2)) t(id)");
    assert_eq!(maintain(&lake, sql), ["7", "7", "9"]);
    lake.upsert("t", "FROM (VALUES (1, 0), (2, 0)) t(id, v)");
    assert_eq!(maintain(&lake, sql), ["0", "5", "7"]);
}

#[test]
fn ties_go_to_the_leftmost_columns_whatever_arrived_first() {
    let lake = Lake::new();
    let sql = "SELECT DISTINCT ON (k) k, name FROM src.t";
    lake.merge("t", "id", "FROM (VALUES ('pear', 1, 1), ('fig', 2, 1)) t(name, id, k)");
    assert_eq!(maintain(&lake, sql), ["1|fig"]);
    lake.upsert("t", "SELECT 'apple' AS name, 3 AS id, 1 AS k");
    assert_eq!(maintain(&lake, sql), ["1|apple"]);
}

#[test]
fn a_median_of_everything_has_its_row_even_with_no_input() {
    let lake = Lake::new();
    let sql = "SELECT median(v) AS middle, count(*) AS n FROM src.t WHERE v > 0";
    lake.merge("t", "id", "SELECT 1 AS id, 0 AS v");
    assert_eq!(maintain(&lake, sql), ["NULL|0"]);
    lake.upsert("t", "FROM (VALUES (2, 1), (3, 4)) t(id, v)");
    assert_eq!(maintain(&lake, sql), ["2.5|2"]);
    lake.delete("t", "FROM (VALUES (2), (3)) t(id)");
    assert_eq!(maintain(&lake, sql), ["NULL|0"]);
}

#[test]
fn a_scalar_subquery_of_several_rows_fails_only_while_a_row_asks_for_it() {
    let lake = Lake::new();
    let sql = "SELECT id, (SELECT v FROM src.b WHERE b.k = a.k) AS v FROM src.a";
    lake.merge("a", "id", "SELECT 1 AS id, 1 AS k");
    lake.merge("b", "id", "FROM (VALUES (1, 1, 10), (2, 2, 20), (3, 2, 21)) t(id, k, v)");
    assert_eq!(maintain(&lake, sql), ["1|10"]);
    lake.upsert("a", "SELECT 2 AS id, 2 AS k");
    assert_refused(try_maintain(&lake, sql), ErrorKind::Query, &["gave 2 rows", "LIMIT 1"]);
    lake.delete("b", "SELECT 2 AS id");
    assert_eq!(maintain(&lake, sql), ["1|10", "2|21"]);
}

#[test]
fn a_subquery_raises_no_error_for_rows_that_no_outer_row_selects() {
    let lake = Lake::new();
    lake.merge("a", "id", "SELECT 1 AS id, 1 AS k");
    lake.merge("b", "id", "FROM (VALUES (1, 1, 4), (2, 2, 0)) t(id, k, v)");
    for subquery in [
        "(SELECT sum(9 % v) FROM src.b WHERE b.k = a.k) = 1",
        "EXISTS (SELECT 1 FROM src.b WHERE 9 % v = 1 AND b.k = a.k)",
        "1 IN (SELECT 9 % v FROM src.b WHERE b.k = a.k)",
    ] {
        assert_eq!(maintain(&lake, &format!("SELECT id FROM src.a WHERE {subquery}")), ["1"]);
    }
}

#[test]
fn unnest_pads_the_shorter_list_and_takes_elements_back() {
    let lake = Lake::new();
    let sql = "SELECT id, unnest(x) AS x, unnest(y) AS y FROM src.t";
    lake.merge("t", "id", "FROM (VALUES (1, [1, 1], ['a']), (2, [], NULL), (3, NULL, ['b'])) t(id, x, y)");
    assert_eq!(maintain(&lake, sql), ["1|1|NULL", "1|1|a", "3|NULL|b"]);
    lake.upsert("t", "SELECT 1 AS id, [2] AS x, ['a'] AS y");
    assert_eq!(maintain(&lake, sql), ["1|2|a", "3|NULL|b"]);
}

#[test]
fn a_partition_too_big_for_memory_is_refused() {
    let lake = Lake::with(Catchment::options().memory_limit(32 << 20));
    lake.merge("t", "id", "SELECT range AS id, 1 AS v FROM range(3000)");
    let result = try_maintain(&lake, "SELECT len(list(a.v)) AS n FROM src.t a, src.t b");
    assert_refused(result, ErrorKind::Limit, &["does not fit in memory", "partition by more columns"]);
}

#[test]
fn a_join_too_big_for_memory_spills_on_any_number_of_threads() {
    let lake = Lake::new();
    let rows = lake.rows("SELECT range AS id, repeat('x', 200) || range AS text FROM range(400000)");
    lake.run("src", async |pond| pond.write_table("t", rows).await);
    for threads in [1, 8] {
        let tight = Catchment::options().threads(threads).memory_limit(128 << 20).open(lake.root());
        let sql = "SELECT count(*), sum(length(a.text || b.text)) FROM src.t a JOIN src.t b USING (id)";
        assert_eq!(Lake::over(tight.wait().unwrap()).read(sql), ["400000|164577780"]);
    }
}

#[test]
fn a_join_too_big_for_memory_spills_after_another_branch_of_a_union_has_given_rows() {
    let lake = Lake::with(Catchment::options().threads(2).memory_limit(128 << 20));
    let side = "(SELECT range AS id, repeat('x', 300) || range AS text FROM range(400000))";
    let join = format!("SELECT sum(strlen(a.text) + strlen(b.text)) FROM {side} a JOIN {side} b USING (id)");
    assert_eq!(lake.read(&format!("SELECT sum(range) FROM range(5) UNION ALL {join}")), ["10", "244577780"]);
}

#[test]
fn a_subquery_correlated_on_a_float_finds_both_zeros_and_every_nan() {
    let lake = Lake::new();
    let sql = "SELECT id, (SELECT count(*) FROM src.t b WHERE b.x = a.x) AS n FROM src.t a";
    lake.merge(
        "t",
        "id",
        "SELECT id, x::DOUBLE AS x FROM (VALUES (1, '-0.0'), (2, '0.0'), (3, 'nan'), (4, '-nan')) t(id, x)",
    );
    assert_eq!(maintain(&lake, sql), ["1|2", "2|2", "3|2", "4|2"]);
}

#[test]
fn an_offset_keeps_its_order_when_the_sort_key_is_not_selected() {
    let lake = Lake::new();
    let sql = "SELECT id FROM (SELECT id, x FROM src.t ORDER BY x DESC OFFSET 3) WHERE id > 0";
    lake.merge("t", "id", "SELECT range AS id, range / 2 AS x FROM range(5)");
    assert_eq!(maintain(&lake, sql), ["1"]);
    lake.upsert("t", "SELECT range AS id, range / 2 AS x FROM range(5, 7)");
    assert_eq!(maintain(&lake, sql), ["1", "2", "3"]);
}

#[test]
fn a_frame_takes_both_zeros_and_all_nans_for_one_key_on_both_paths() {
    let lake = Lake::new();
    let ripples = async |pond: &Pond| {
        let t = || pond.trickle("src.t").p(1.0);
        t().frame(|rows| rows.aggregate(vec![col("x")], vec![count(col("id")).alias("n")]))
            .merge("groups")
            .pk("x")
            .await?;
        t().frame(|rows| rows.select_columns(&["x"])?.distinct()).merge("values").pk("x").await?;
        t().frame(|rows| {
            let other = rows.clone().select([col("id").alias("other"), col("x").alias("y")])?;
            rows.join(other, JoinType::Inner, &["x"], &["y"], None)
        })
        .merge("pairs")
        .pk(["id", "other"])
        .await
    };
    lake.merge("t", "id", "SELECT id, x::DOUBLE AS x FROM (VALUES (1, '-0.0'), (2, 'nan')) v(id, x)");
    lake.run("out", ripples);
    lake.upsert("t", "SELECT id, x::DOUBLE AS x FROM (VALUES (3, '0.0'), (4, '-nan')) v(id, x)");
    lake.run("out", ripples);
    assert_eq!(lake.read("SELECT x::VARCHAR, n FROM out.groups"), ["0.0|2", "nan|2"]);
    assert_eq!(lake.read("SELECT x::VARCHAR FROM out.values"), ["0.0", "nan"]);
    assert_eq!(lake.read("SELECT count(*) FROM out.pairs"), ["8"]);
    lake.assert_verified("out", ripples);
}

#[test]
fn a_frames_cast_meets_only_the_rows_that_its_join_keeps() {
    let lake = Lake::new();
    let ripple = async |pond: &Pond| {
        let joined = pond.trickle("src.t").join(pond.trickle("src.kept"), "id", How::Inner);
        joined.frame(|rows| rows.filter(cast(col("s"), DataType::Int32).gt(lit(0)))).merge("result").pk("id").await
    };
    lake.merge("t", "id", "FROM (VALUES (1, '7'), (2, 'seven')) v(id, s)");
    lake.merge("kept", "id", "SELECT 1 AS id");
    lake.run("out", ripple);
    assert_eq!(lake.read("FROM out.result"), ["1|7"]);
    lake.assert_verified("out", ripple);
}

#[test]
fn a_frame_limit_with_no_order_takes_the_least_rows_on_both_paths() {
    let lake = Lake::new();
    let ripple = async |pond: &Pond| {
        pond.trickle("src.t").p(1.0).alias("t").frame(|rows| rows.limit(0, Some(2))).merge("result").pk("id").await
    };
    lake.merge("t", "id", "SELECT 9 - range AS v, range AS id FROM range(5)");
    lake.run("out", ripple);
    lake.upsert("t", "SELECT 0 AS v, 7 AS id");
    assert_eq!(outcome(&lake.run("out", ripple)), (Strategy::Incremental, None, 1, 1));
    assert_eq!(lake.read("FROM out.result"), ["0|7", "5|4"]);
    lake.assert_verified("out", ripple);
}
