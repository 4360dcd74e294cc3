//! Types, limits and shapes that the random tests do not reach.

use ripple_engine::{Catchment, ErrorKind, How, Pond, Reason, Strategy, Wait, agg};

use super::{Fixture, accs, aggs, named, source};
use crate::support::assert_refused;

#[test]
fn results_have_the_documented_types() {
    let fixture = Fixture::new();
    fixture
        .upsert("SELECT 1 AS id, 2::TINYINT AS n, 1.5::FLOAT AS x, 1.25::DECIMAL(5,2) AS d, DATE '2026-01-01' AS day");
    let pond = fixture.lake.catchment.begin("out").wait().unwrap();
    let wanted = [
        ("count()", "BIGINT"),
        ("sum(n)", "DECIMAL(38,0)"),
        ("sum(d)", "DECIMAL(38,2)"),
        ("sum(x)", "DOUBLE"),
        ("weighted_sum(d, d)", "DECIMAL(38,4)"),
        ("mean(d)", "DOUBLE"),
        ("max(day)", "DATE"),
        ("argmin(x, day)", "FLOAT"),
        ("bit_or(n)", "TINYINT"),
    ];
    let schema =
        source(&pond).group_by("id").aggregate(aggs(&wanted.map(|(metric, _)| metric))).schema().wait().unwrap();
    let types: Vec<_> = schema.columns().into_iter().skip(1).map(|(_, name)| name).collect();
    assert_eq!(types, wanted.map(|(_, name)| name));
}

#[test]
fn only_a_final_sum_can_overflow() {
    let fixture = Fixture::new();
    let nines = "9".repeat(38);
    let add = |values: &str| {
        fixture.upsert(&format!("SELECT id, 1 AS g, d::DECIMAL(38,0) AS d FROM (VALUES {values}) AS t(id, d)"))
    };
    let run = |ivm| fixture.run(|m| m.aggregate("g", aggs(&["sum(d)"])).merge("out").ivm(ivm));
    add(&format!("(1, '{nines}'), (2, '{nines}'), (3, '{nines}'), (4, '-{nines}'), (5, '-{nines}')"));
    run(true).unwrap();
    add("(6, '1')");
    for ivm in [true, false] {
        assert_refused(run(ivm), ErrorKind::Query, &["overflow"]);
    }
    fixture.assert_same("SELECT m0::VARCHAR FROM out.out", &format!("SELECT '{nines}'"));
}

#[test]
fn a_float_sum_survives_passing_the_largest_float() {
    let fixture = Fixture::new();
    let run = || fixture.run(|m| m.aggregate("g", aggs(&["sum(x)", "mean(x)"])).merge("out")).unwrap();
    fixture.upsert("FROM (VALUES (1, 1, 1.5e308), (2, 1, 1.5e308), (3, 1, 5e-324)) AS t(id, g, x)");
    run();
    fixture.assert_same("FROM out.out", "SELECT 1, 'inf'::DOUBLE, 1e308");
    fixture.delete(1);
    fixture.delete(2);
    run();
    fixture.assert_same("FROM out.out", "SELECT 1, 5e-324, 5e-324");
}

#[test]
fn tema_measures_times_in_seconds() {
    let axes = [
        ("DATE '2026-01-01' + id::INTEGER", 86_400.0),
        ("TIMESTAMP '9000-01-01' + id * INTERVAL 1 MICROSECOND", 1e-6),
        ("(id * 0.25)::DECIMAL(5,2)", 0.25),
        ("id / 8", 0.125),
    ];
    for (axis, gap) in axes {
        let fixture = Fixture::new();
        fixture.upsert(&format!("SELECT id, {axis} AS t, id * 8 AS x FROM range(2) AS r(id)"));
        let halving = format!("tema(x, {})", std::f64::consts::LN_2 / gap);
        fixture.run(|m| m.along("t").accumulate((), accs(&[&halving])).merge("out").pk("id")).unwrap();
        fixture.assert_same("SELECT round(m0, 9) FROM out.out", "VALUES (0e0), (4e0)");
    }
}

#[test]
fn metrics_sit_directly_above_a_join() {
    let fixture = Fixture::new();
    let run = || {
        fixture.run(|m| {
            let pairs = m.clone().alias("a").join(m.alias("b"), "g", How::Inner);
            pairs.aggregate("a.id", [("v", agg::sum("b.v")), ("top", agg::argmax("b.id", "b.v"))]).merge("out")
        })
    };
    fixture.upsert("SELECT range AS id, range % 3 AS g, range AS v FROM range(9)");
    run().unwrap();
    fixture.upsert("SELECT 8 AS id, 0 AS g, -1 AS v");
    assert_eq!(run().unwrap().strategy, Strategy::Incremental);
    let sql = "SELECT a.id, sum(b.v), arg_max(b.id, b.v) FROM src.m a JOIN src.m b USING (g) GROUP BY a.id";
    fixture.assert_same("FROM out.out", sql);
}

#[test]
fn a_metric_can_be_part_of_the_pk_and_read_a_constant() {
    for ivm in [true, false] {
        let fixture = Fixture::new();
        let run = || {
            fixture.run(|m| {
                let rows = m.select("g, t, 2 AS two").along("t");
                rows.accumulate("g", accs(&["count()", "max(two)"])).merge("out").pk(["g", "m0"]).ivm(ivm)
            })
        };
        fixture.upsert("SELECT range AS id, 1 AS g, 5 AS t FROM range(2)");
        run().unwrap();
        fixture.upsert("SELECT 2 AS id, 1 AS g, 4 AS t");
        run().unwrap();
        fixture.assert_same("SELECT t, m0, m1 FROM out.out", "VALUES (4, 1, 2), (5, 2, 2), (5, 3, 2)");
    }
}

#[test]
fn was_changed_is_exact_after_metrics() {
    let fixture = Fixture::new();
    let changed = || {
        let pond = fixture.lake.catchment.begin("out").wait().unwrap();
        let top = source(&pond).aggregate("g", aggs(&["max(v)"])).merge("top").wait().unwrap();
        let seen = source(&pond).select("id").along("id").accumulate((), accs(&["count()"])).merge("seen").pk("id");
        let changed = [top.was_changed(), seen.wait().unwrap().was_changed()];
        pond.commit().wait().unwrap();
        changed
    };
    fixture.upsert("SELECT range AS id, 1 AS g, range AS v FROM range(3)");
    assert_eq!(changed(), [true, true]);
    fixture.upsert("SELECT 0 AS id, 1 AS g, 1 AS v");
    assert_eq!(changed(), [false, false]);
    fixture.upsert("SELECT 5 AS id, 1 AS g, 9 AS v");
    assert_eq!(changed(), [true, true]);
}

#[test]
fn counting_groups_computes_no_metric() {
    let fixture = Fixture::new();
    fixture.upsert("SELECT range AS id, range % 3 AS g FROM range(10)");
    let failing = agg::reduce((), |(), _| Err::<Option<bool>, _>("computed".into()));
    let pond = fixture.lake.catchment.begin("out").wait().unwrap();
    assert_eq!(source(&pond).along("id").aggregate("g", [("r", failing)]).count().wait().unwrap(), 3);
}

#[test]
fn sliding_windows_take_rows_back_exactly() {
    let fixture = Fixture::new();
    fixture.upsert("FROM (VALUES (1, 1e30), (2, 1e0), (3, 'nan'::DOUBLE), (4, 2e0), (5, 2e0), (6, NULL)) AS t(id, x)");
    fixture.assert_same(
        "SELECT id, sum(x) OVER w, max(x) OVER w, count(DISTINCT x) OVER w FROM src.m
         WINDOW w AS (ORDER BY id ROWS 1 PRECEDING) QUALIFY id > 4",
        "VALUES (5, 4e0, 2e0, 1), (6, 2e0, 2e0, 1)",
    );
}

#[test]
fn metrics_that_keep_values_take_any_type() {
    let values = [
        "[id, NULL]",
        "{'a': -id, 'b': [id / 2]}",
        "('x' || id)::BLOB",
        "TIMESTAMPTZ '2026-01-01 00:00:00+00' - id * INTERVAL 1 HOUR",
        "(id - 2)::FLOAT",
        "(id * 3)::UBIGINT",
    ];
    let columns: Vec<_> =
        (0..).zip(values).map(|(i, value)| format!("CASE WHEN id <> 1 THEN {value} END AS v{i}")).collect();
    let each = |calls: &[&str]| -> Vec<String> {
        (0..values.len()).flat_map(|i| calls.iter().map(move |call| call.replace('?', &format!("v{i}")))).collect()
    };
    let extremes = each(&["min(?)", "max(?)", "argmax(?, id)"]);
    let running = each(&["max(?)", "first(?)", "prev(?)"]);
    let ripples = async |pond: &Pond| {
        source(pond).aggregate("g", named(&extremes)).merge("extremes").await?;
        source(pond).along("id").accumulate("g", named(&running)).merge("running").pk("id").await
    };
    let fixture = Fixture::new();
    fixture.upsert(&format!("SELECT id, 1 AS g, {} FROM range(40) AS r(id)", columns.join(", ")));
    fixture.lake.run("out", ripples);
    fixture.upsert(&format!("SELECT id, 1 AS g, {} FROM range(40, 42) AS r(id)", columns.join(", ")));
    fixture.lake.run("out", ripples);
    [0, 41].into_iter().for_each(|id| fixture.delete(id));
    fixture.lake.run("out", ripples);
    fixture.lake.assert_verified("out", ripples);
    assert_eq!(fixture.lake.read("SELECT m0, m1, m12, m16 FROM out.extremes"), ["[2, NULL]|[40, NULL]|0.0|120"]);
}

#[test]
fn lost_state_is_rebuilt_to_the_same_rows() {
    let fixture = Fixture::new();
    let ripples = async |pond: &Pond| {
        source(pond).aggregate("t", aggs(&["sum(id)", "max(id)"])).merge("totals").await?;
        source(pond).along("t").accumulate((), accs(&["count()"])).merge("merged").pk("id").await?;
        source(pond).along("t").accumulate((), accs(&["count()"])).append("appended").pk("id").await
    };
    for id in [3, 2] {
        fixture.upsert(&format!("SELECT {id} AS id, 0 AS t"));
        fixture.lake.run("out", ripples);
    }
    fixture.lake.files("ponds/out/state").into_iter().for_each(|file| std::fs::remove_file(file).unwrap());
    fixture.upsert("SELECT 1 AS id, 0 AS t");
    // A process that has not cached the lost blocks.
    let pond = Catchment::open(fixture.lake.root()).wait().unwrap().begin("out").wait().unwrap();
    ripples(&pond).wait().unwrap();
    assert!(pond.commit().wait().unwrap().tables.iter().all(|table| table.reason == Some(Reason::StateLost)));
    assert_eq!(fixture.lake.read("FROM out.totals"), ["0|6|3"]);
    assert_eq!(fixture.lake.read("SELECT id, m0 FROM out.merged"), ["1|1", "2|2", "3|3"]);
    assert_eq!(fixture.lake.read("SELECT id, m0 FROM out.appended"), ["1|3", "2|2", "3|1"]);
}
