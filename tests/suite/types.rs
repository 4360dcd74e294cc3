//! The types that a table holds, how they grow, and how they are replaced.

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use ripple_engine::{
    ErrorKind, Pond, Strategy, Wait, acc, agg,
    arrow::datatypes::{DataType, TimeUnit},
    datafusion::{
        functions::expr_fn,
        prelude::{DataFrame, Expr, cast, col, lit},
    },
};

use crate::support::{Lake, assert_refused, outcome, seeds};

const UUID: &str = "6f1c2b9e-3a4d-4e5f-8a7b-0c1d2e3f4a5b";

/// The values of `src.t.v` as text, in order of id, followed by the column's type.
fn column(lake: &Lake) -> Vec<String> {
    [lake.read("SELECT id, v::VARCHAR FROM src.t"), lake.read("SELECT DISTINCT typeof(v) FROM src.t")].concat()
}

/// A table with one write for each of `values`.
fn written_in_turn(values: &[&str]) -> Lake {
    let lake = Lake::new();
    lake.merge("t", "id", &format!("SELECT 0 AS id, {} AS v", values[0]));
    for (id, value) in values.iter().enumerate().skip(1) {
        lake.upsert("t", &format!("SELECT {id} AS id, {value} AS v"));
    }
    lake
}

#[test]
fn uuids_intervals_and_nanoseconds_are_stored_whole_and_serve_as_keys() {
    let pairs = [
        format!("'{UUID}'::UUID, 'ff000000-0000-0000-0000-000000000000'::UUID"),
        "INTERVAL '-14 months 3 days -00:00:00.000001', INTERVAL '100000 hours'".to_owned(),
        "'1969-12-31 23:59:59.999999999'::TIMESTAMP_NS, '1970-01-01 00:00:00.000000001'::TIMESTAMP_NS".to_owned(),
        "'2026-01-01 00:00:00.000000001+02'::TIMESTAMPTZ_NS, 'infinity'::TIMESTAMPTZ_NS".to_owned(),
    ];
    for pair in pairs {
        let lake = Lake::new();
        let rows = |n: u32| format!("SELECT k, {n} AS n, [{{x: k}}, NULL] AS nested FROM unnest([{pair}, NULL]) t(k)");
        let as_text = |from: &str| lake.read(&format!("SELECT k::VARCHAR, n, nested::VARCHAR FROM ({from})"));
        let ripples = async |pond: &Pond| {
            pond.trickle("src.t").p(1.0).aggregate("k", [("n", agg::sum("n"))]).merge("sums").await?;
            let joined = "SELECT k, max(b.nested) AS nested FROM src.t a JOIN src.t b USING (k) GROUP BY k";
            pond.query(joined).p(1.0).merge("joined").pk("k").await
        };
        lake.merge("t", "k", &rows(1));
        lake.run("out", ripples);
        lake.upsert("t", &rows(2));
        assert_eq!(as_text("FROM src.t"), as_text(&rows(2)));
        lake.delete("t", "SELECT min(k) AS k FROM src.t");
        assert_eq!(outcome(&lake.run("out", ripples)), (Strategy::Incremental, None, 0, 1), "{pair}");
        lake.assert_verified("out", ripples);
        assert_eq!(lake.read("SELECT n FROM out.sums"), ["2", "2"]);
    }
}

#[test]
fn equal_intervals_are_one_pk() {
    let lake = Lake::new();
    lake.merge("t", "k", "SELECT unnest([INTERVAL 1 DAY, INTERVAL 1 MONTH]) AS k, 0 AS n");
    lake.upsert("t", "SELECT INTERVAL 24 HOUR AS k, 1 AS n");
    lake.delete("t", "SELECT INTERVAL 30 DAY AS k");
    assert_eq!(lake.read("SELECT k::VARCHAR, n FROM src.t"), ["24:00:00|1"]);
    lake.catchment.compact("src").wait().unwrap();
    assert_eq!(lake.read("SELECT k::VARCHAR, n FROM src.t"), ["24:00:00|1"]);
}

#[test]
fn equal_intervals_are_one_group_of_a_builder() {
    let lake = written_in_turn(&["INTERVAL 1 DAY", "INTERVAL 24 HOUR", "INTERVAL 1 MONTH"]);
    lake.run("out", async |pond| pond.trickle("src.t").aggregate("v", [("n", agg::count())]).merge("counts").await);
    assert_eq!(lake.read("SELECT v::VARCHAR, n FROM out.counts"), ["1 month|1", "24:00:00|2"]);
}

#[test]
fn types_grow_to_the_same_table_in_any_order() {
    let cases: [(&[(&str, &str)], &str); 7] = [
        (&[("NULL", "NULL"), ("10::BIGINT", "10.0"), ("10.5::DOUBLE", "10.5"), ("0.1", "0.1")], "DOUBLE"),
        (&[("1.5", "1.500"), ("123.125", "123.125"), ("NULL::VARCHAR", "NULL")], "DECIMAL(6,3)"),
        (
            &[
                ("DATE 'infinity'", "infinity"),
                ("DATE '2026-01-02'", "2026-01-02 00:00:00"),
                ("TIMESTAMP '1969-01-02 03:04:05.000006'", "1969-01-02 03:04:05.000006"),
                ("'2026-01-02 00:00:00.000000001'::TIMESTAMP_NS", "2026-01-02 00:00:00.000000001"),
            ],
            "TIMESTAMP_NS",
        ),
        (&[("[]", "[]"), ("[NULL::INTEGER]", "[NULL]"), ("['a']", "[a]")], "VARCHAR[]"),
        (&[("NULL::VARCHAR", "NULL"), ("[INTERVAL 1 DAY]", "[1 day]")], "INTERVAL[]"),
        (&[("{a: NULL}", "{'a': NULL}"), ("{a: [1]}", "{'a': [1]}"), ("NULL", "NULL")], "STRUCT(a INTEGER[])"),
        (&[("-1", "-1"), ("18446744073709551615::UBIGINT", "18446744073709551615")], "DECIMAL(20,0)"),
    ];
    for seed in seeds(3) {
        for (values, type_name) in cases {
            let mut values = values.to_vec();
            values.shuffle(&mut StdRng::seed_from_u64(seed));
            let lake = written_in_turn(&Vec::from_iter(values.iter().map(|(sql, _)| *sql)));
            let wanted = values.iter().enumerate().map(|(id, (_, text))| format!("{id}|{text}"));
            assert_eq!(column(&lake), Vec::from_iter(wanted.chain([type_name.to_owned()])), "{values:?}");
            assert_eq!(lake.read("SELECT count(*) FROM src.t__changelog"), [(values.len() - 1).to_string()]);
        }
    }
}

#[test]
fn structs_gain_fields_by_name_at_any_depth() {
    let lake = written_in_turn(&["[{a: 1, s: {x: 'old'}}]", "[{s: {y: true, X: 'new'}, b: 2}]"]);
    let wanted = [
        "0|[{'a': 1, 's': {'x': old, 'y': NULL}, 'b': NULL}]",
        "1|[{'a': NULL, 's': {'x': new, 'y': true}, 'b': 2}]",
        "STRUCT(a INTEGER, s STRUCT(x VARCHAR, y BOOLEAN), b INTEGER)[]",
    ];
    assert_eq!(column(&lake), wanted);
    lake.delete("t", "SELECT 0 AS id");
    assert_eq!(column(&lake), wanted[1..]);
}

#[test]
fn a_type_never_grows_if_a_value_would_change() {
    let cases = [
        ("9007199254740993", "0.5::DOUBLE", "BIGINT"),
        ("0.5::DOUBLE", "9007199254740993", "DOUBLE"),
        ("0.12345678901234567891", "0.5::DOUBLE / 3e10", "DECIMAL"),
        ("TIMESTAMP '9999-12-31'", "'2026-01-01 00:00:00.000000001'::TIMESTAMP_NS", "TIMESTAMP"),
        ("TIMESTAMP '2026-01-01'", "TIMESTAMPTZ '2026-01-01'", "TIMESTAMPTZ"),
        ("{a: 1}", "{a: '1'}", "`a`"),
    ];
    for (stored, offered, word) in cases {
        // The stored value is only in the history, which has to stay readable too.
        let lake = written_in_turn(&[stored]);
        lake.delete("t", "SELECT 0 AS id");
        let rows = lake.rows(&format!("SELECT 1 AS id, {offered} AS v"));
        let written = lake.try_run("src", async |pond| pond.upsert("t", rows).await);
        assert_refused(written, ErrorKind::Delta, &["`t`", "`v`", word, "--replace-schema"]);
    }
}

#[test]
fn a_column_that_cannot_grow_still_takes_the_values_that_it_holds() {
    let lake = written_in_turn(&["TIMESTAMP '9999-12-31'", "'2026-01-01 00:00:00.000001'::TIMESTAMP_NS"]);
    assert_eq!(column(&lake), ["0|9999-12-31 00:00:00", "1|2026-01-01 00:00:00.000001", "TIMESTAMP"]);
    // The first format stored a UUID as a BLOB.
    let lake = written_in_turn(&[&format!("'{UUID}'::UUID::BLOB"), &format!("'{UUID}'::UUID")]);
    assert_eq!(lake.read("SELECT DISTINCT v::UUID::VARCHAR, typeof(v) FROM src.t"), [format!("{UUID}|BLOB")]);
}

#[test]
fn a_replaced_schema_casts_the_stored_rows_as_sql_does() {
    let replace = |stored: &str, new: &str| {
        let lake = written_in_turn(&[stored]);
        let rows = lake.rows(&format!("SELECT 1 AS id, {new} AS v"));
        lake.try_run("src", async |pond| pond.upsert("t", rows).replace_schema(true).await)
            .map(|_| column(&lake).remove(0))
    };
    let cases = [
        ("{city: 'Oslo', zip: 'A1'}", "{zip: 'C3', town: 'Bern'}", "{'zip': A1, 'town': NULL}"),
        ("TIMESTAMP '2026-01-02 03:04:05'", "'x'", "2026-01-02 03:04:05"),
        ("2.5e20", "'x'", "2.5e+20"),
        ("'2.5'", "1", "3"),
        (&format!("'{UUID}'::UUID::BLOB"), "uuid()", UUID),
    ];
    for (stored, new, wanted) in cases {
        assert_eq!(replace(stored, new).unwrap(), format!("0|{wanted}"));
    }
    for (stored, new) in
        [("20260102", "DATE '2026-01-02'"), ("DATE '2026-01-02'", "1"), ("1", "[1]"), ("{a: 1}", "{b: 1}")]
    {
        assert_refused(replace(stored, new), ErrorKind::Delta, &["`v`", "cannot be cast"]);
    }
}

#[test]
fn a_column_with_no_type_yet_can_be_computed_with_before_and_after_it_gets_one() {
    let lake = written_in_turn(&["NULL", "NULL"]);
    let ripples = async |pond: &Pond| {
        let metrics = [("total", agg::sum("v")), ("most", agg::max("v")), ("n", agg::count())];
        pond.trickle("src.t").aggregate("v", metrics).merge("sums").await?;
        pond.query("SELECT id, v, v + 1 AS next FROM src.t").append("copy").pk("id").await
    };
    lake.run("out", ripples);
    lake.upsert("t", "SELECT 2 AS id, 2.5::DOUBLE AS v");
    lake.run("out", ripples);
    assert_eq!(lake.read("FROM out.sums"), ["2.5|2.5|2.5|1", "NULL|NULL|NULL|2"]);
    assert_eq!(lake.read("FROM out.copy"), ["0|NULL|NULL", "1|NULL|NULL", "2|2.5|3.5"]);
}

#[test]
fn a_stored_sum_of_integers_divides_as_an_integer_and_a_decimal_does_not() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id, 7 AS n, 7::DECIMAL(38,0) AS d");
    let ripples = async |pond: &Pond| {
        pond.query("SELECT id, sum(n) AS n, sum(d) AS d FROM src.t GROUP BY id")
            .p(1.0)
            .merge("by_sql")
            .pk("id")
            .await?;
        let sums = [("n", agg::sum("n")), ("d", agg::sum("d"))];
        pond.trickle("src.t").p(1.0).aggregate("id", sums).merge("by_builder").await?;
        let running = [("total", acc::sum("n"))];
        pond.trickle("out.by_sql").p(1.0).along("id").accumulate("d", running).append("running").pk("id").await?;
        let joined = "SELECT a.n // 2 AS n, a.d // 2 AS d FROM out.by_sql a JOIN out.by_builder b USING (n)";
        pond.query(joined).p(1.0).merge("halves").await
    };
    lake.run("out", ripples);
    lake.upsert("t", "SELECT 2 AS id, 10 AS n, 7 AS d");
    assert_eq!(outcome(&lake.run("out", ripples)), (Strategy::Incremental, None, 1, 0));
    assert_eq!(lake.read("FROM out.halves"), ["3|3.5", "5|3.5"]);
    assert_eq!(lake.read("SELECT n // 2, d // 2 FROM out.by_builder WHERE n < 9"), ["3|3.5"]);
    assert_eq!(lake.read("SELECT n // 2, total // 2 FROM out.running"), ["3|3", "5|8"]);
    assert_eq!(*lake.rows("SELECT n FROM out.by_sql").schema().field(0).data_type(), DataType::Decimal128(38, 0));
}

#[test]
fn json_keeps_its_type_in_the_state_of_joins_and_groups_and_is_stored_as_text() {
    let lake = Lake::new();
    lake.merge("t", "id", r#"SELECT 1 AS id, 1 AS g, '{"a": [10, "20"]}' AS doc"#);
    let ripples = async |pond: &Pond| {
        let sql = "WITH docs AS (SELECT g, max(doc->'a') AS a FROM src.t GROUP BY g)
            SELECT id, a, a[1]::INT + id AS second FROM docs JOIN src.t USING (g)";
        pond.query(sql).p(1.0).merge("picked").pk("id").await
    };
    lake.run("out", ripples);
    lake.upsert("t", r#"SELECT 2 AS id, 1 AS g, '{"a": [30, "40"]}' AS doc"#);
    assert_eq!(outcome(&lake.run("out", ripples)).0, Strategy::Incremental);
    lake.assert_verified("out", ripples);
    assert_eq!(lake.read("SELECT id, second, typeof(a) FROM out.picked"), ["1|41|VARCHAR", "2|42|VARCHAR"]);
}

#[test]
fn a_frame_step_computes_the_same_values_as_sql() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT range AS id, range / 97 AS x, TIMESTAMPTZ '2100-07-01' AS at FROM range(2000)");
    let frame = |expr: Expr| {
        lake.try_run("out", async |pond| {
            let select = move |rows: DataFrame| rows.select([col("id"), col("x"), expr.clone().alias("v")]);
            pond.trickle("src.t").frame(select).merge("t").pk("id").await
        })
    };
    frame(expr_fn::exp(col("x")) + expr_fn::power(col("x"), lit(1.7))).unwrap();
    assert_eq!(lake.read("SELECT count(*) FROM out.t WHERE v = exp(x) + pow(x, 1.7)"), ["2000"]);
    let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some("America/New_York".into()));
    assert_refused(frame(cast(col("at"), zoned)), ErrorKind::Build, &["America/New_York", "AT TIME ZONE"]);
}
