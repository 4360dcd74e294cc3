//! Joins on ranges, ASOF joins and thresholds, against nested loops.

use rand::{SeedableRng, rngs::StdRng};
use ripple_engine::ErrorKind;

use super::{
    assert_reads_follow_the_change, assert_rows, maintain,
    table::{Row, Table, compare},
    text,
};
use crate::support::{Lake, assert_refused, seeds};

type Condition = fn(&Row, &Row) -> Option<bool>;

fn at_most(a: f64, b: f64) -> bool {
    compare(a, b).is_le()
}

fn end(row: &Row) -> Option<f64> {
    Some(row.x? + row.v? as f64)
}

/// Each condition with its meaning. `None` is SQL's NULL.
const CONDITIONS: &[(&str, Condition)] = &[
    ("a.x BETWEEN b.x AND b.x + b.v", |a, b| Some(at_most(b.x?, a.x?) && at_most(a.x?, end(b)?))),
    ("a.g = b.g AND b.x > a.x AND b.x < a.x + 4", |a, b| {
        Some(a.g? == b.g? && !at_most(b.x?, a.x?) && !at_most(a.x? + 4.0, b.x?))
    }),
    ("a.x < b.x + b.v AND b.x <= a.x + a.v", |a, b| Some(!at_most(end(b)?, a.x?) && at_most(b.x?, end(a)?))),
    ("a.g IS NOT DISTINCT FROM b.g AND a.id >= b.id AND (b.v IS NULL OR a.id < b.v)", |a, b| {
        Some(a.g == b.g && a.id >= b.id && b.v.is_none_or(|v| a.id < v))
    }),
    ("abs(a.v - b.id) <= 2 AND a.id <> b.id", |a, b| Some((a.v? - b.id).abs() <= 2 && a.id != b.id)),
    ("a.g = b.g AND a.x < b.x", |a, b| Some(a.g? == b.g? && !at_most(b.x?, a.x?))),
    ("a.g = b.g AND a.v + 3 >= b.id AND (b.v IS NULL OR a.v + 3 < b.v)", |a, b| {
        let point = a.v? + 3;
        Some(a.g? == b.g? && point >= b.id && b.v.is_none_or(|v| point < v))
    }),
    ("a.v - b.v > 14", |a, b| Some(a.v? - b.v? > 14)),
    ("date_diff('day', DATE '2020-01-01' + b.id::INT, DATE '2020-01-03' + a.v::INT) BETWEEN 1 AND 2", |a, b| {
        Some((1..=2).contains(&(a.v? + 2 - b.id)))
    }),
    ("a.v::VARCHAR > b.v::VARCHAR AND a.v::VARCHAR <= b.id::VARCHAR", |a, b| {
        Some(a.v?.to_string() > b.v?.to_string() && a.v?.to_string() <= b.id.to_string())
    }),
];

/// Each form of join of `a` and `b` on a condition, with the lines that it should give.
fn joins(on: &str, holds: Condition, left: &[Row], right: &[Row]) -> Vec<(String, Vec<String>)> {
    let matches = |a: &Row, b: &Row| holds(a, b) == Some(true);
    let pairs: Vec<_> = left.iter().flat_map(|a| right.iter().filter(|b| matches(a, b)).map(move |b| (a, b))).collect();
    let both: Vec<_> = pairs.iter().map(|(a, b)| format!("{}|{}", a.id, b.id)).collect();
    let is_matched = |a: &Row| pairs.iter().any(|pair| pair.0.id == a.id);
    let lone_left = left.iter().filter(|a| !is_matched(a)).map(|a| format!("{}|NULL", a.id));
    let lone_right =
        right.iter().filter(|b| pairs.iter().all(|pair| pair.1.id != b.id)).map(|b| format!("NULL|{}", b.id));
    let with_left: Vec<_> = both.iter().cloned().chain(lone_left).collect();
    let with_both = with_left.iter().cloned().chain(lone_right).collect();
    let join = |kind: &str| format!("SELECT a.id AS a, b.id AS b FROM src.a {kind} JOIN src.b ON {on}");
    let exists = format!("EXISTS (FROM src.b WHERE {on})");
    let values = |matched: bool| left.iter().filter(|a| is_matched(a) == matched).map(|a| text(a.v)).collect();
    vec![
        (join("INNER"), both),
        (join("LEFT"), with_left),
        (join("FULL"), with_both),
        (format!("SELECT a.v FROM src.a, src.b WHERE {on}"), pairs.iter().map(|(a, _)| text(a.v)).collect()),
        (format!("SELECT v FROM src.a WHERE {exists}"), values(true)),
        (format!("SELECT v FROM src.a WHERE NOT {exists}"), values(false)),
        (
            format!("SELECT id, {exists} AS found FROM src.a"),
            left.iter().map(|a| format!("{}|{}", a.id, is_matched(a))).collect(),
        ),
    ]
}

#[test]
fn every_form_of_range_join_follows_random_changes() {
    for seed in seeds(CONDITIONS.len() as u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (on, holds) = CONDITIONS[seed as usize % CONDITIONS.len()];
        let lake = Lake::new();
        let mut left = Table::load(&lake, "a", rng, 60, 80, seed % 2 == 0);
        let mut right = Table::load(&lake, "b", rng, 25, 80, seed % 2 == 0);
        let queries: Vec<_> = joins(on, holds, &[], &[]).into_iter().map(|(sql, _)| sql).collect();
        maintain(&lake, &queries);
        for (changes_left, changes_right) in [(true, false), (false, true), (true, true), (true, true)] {
            changes_left.then(|| left.change(&lake, rng));
            changes_right.then(|| right.change(&lake, rng));
            maintain(&lake, &queries);
        }
        for (number, (sql, expected)) in joins(on, holds, &left.rows(), &right.rows()).into_iter().enumerate() {
            assert_rows(&lake, number, &sql, expected, seed);
        }
    }
}

#[test]
fn as_of_joins_and_thresholds_follow_random_changes() {
    let queries = [
        "SELECT a.id, b.x::VARCHAR IN ('nan') AS is_nan, nullif(b.x, 'nan'::DOUBLE)::BIGINT AS x
         FROM src.a ASOF LEFT JOIN src.b ON a.g = b.g AND a.x >= b.x",
        "SELECT id FROM src.a WHERE v > (SELECT avg(v) FROM src.b)",
        "SELECT id FROM src.a WHERE v <= (SELECT v - 1 FROM src.b WHERE id = 0)",
    ];
    for seed in seeds(4) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut left = Table::load(&lake, "a", rng, 80, 50, true);
        let mut right = Table::load(&lake, "b", rng, 12, 50, true);
        for _ in 0..4 {
            maintain(&lake, &queries);
            let (rows, limits) = (left.rows(), right.rows());
            let latest = rows.iter().map(|a| {
                let earlier = limits.iter().filter_map(|b| (a.g? == b.g? && at_most(b.x?, a.x?)).then_some(b.x?));
                let x = earlier.max_by(|a, b| compare(*a, *b));
                format!("{}|{}|{}", a.id, text(x.map(f64::is_nan)), text(x.filter(|x| !x.is_nan())))
            });
            assert_rows(&lake, 0, queries[0], latest.collect(), seed);
            let passing = |test: &dyn Fn(i64) -> bool| {
                rows.iter().filter(|a| a.v.is_some_and(test)).map(|a| a.id.to_string()).collect()
            };
            let values: Vec<_> = limits.iter().filter_map(|b| b.v).collect();
            assert_rows(&lake, 1, queries[1], passing(&|v| v * values.len() as i64 > values.iter().sum()), seed);
            let first = limits.iter().find(|b| b.id == 0).and_then(|b| b.v);
            assert_rows(&lake, 2, queries[2], passing(&|v| first.is_some_and(|first| v < first)), seed);
            left.change(&lake, rng);
            right.change(&lake, rng);
        }
    }
}

#[test]
fn a_change_reads_only_its_partners() {
    let queries = [
        "SELECT e.id, r.v FROM src.event e JOIN src.rate r ON e.t >= r.t AND e.t < r.t + INTERVAL 20 MINUTE",
        "SELECT e.id, r.v FROM src.event e ASOF LEFT JOIN src.rate r ON e.t >= r.t",
        "SELECT id FROM src.event e WHERE NOT EXISTS (FROM src.rate r WHERE r.t - e.t BETWEEN INTERVAL 0 MINUTE AND INTERVAL 5 MINUTE)",
        "SELECT count(*) AS n FROM src.event WHERE t >= (SELECT t FROM src.cutoff)",
        "SELECT count(*) AS n FROM src.event e, src.cutoff c WHERE date_diff('minute', c.t, e.t) <= 30",
    ];
    let timed = |first: u32, end: u32, minutes: u32, v: u32| {
        format!(
            "SELECT range AS id, TIMESTAMP '2020-01-01' + INTERVAL (range * {minutes}) MINUTE AS t, {v} AS v FROM range({first}, {end})"
        )
    };
    let load = |lake: &Lake, rows| {
        lake.merge("event", "id", &timed(0, rows, 1, 0));
        lake.merge("rate", "id", &timed(0, rows / 20, 20, 0));
        lake.merge("cutoff", "id", &timed(1, 2, 2000, 0));
    };
    assert_reads_follow_the_change(&queries, load, |lake, rows| {
        lake.upsert("event", &timed(rows, rows + 3, 1, 0));
        lake.upsert("rate", &timed(50, 51, 20, 1));
        lake.upsert("cutoff", &timed(1, 2, 2005, 0));
    });
}

#[test]
fn a_row_with_no_partner_raises_no_error() {
    let queries = [
        "SELECT a.id FROM src.a JOIN src.b ON a.k = b.k AND a.x + 1 < b.high",
        "SELECT a.id FROM src.a JOIN src.b ON a.k = b.k AND a.x + 1 BETWEEN b.low AND b.high",
        "SELECT a.id FROM src.a JOIN src.b ON a.k = b.k AND b.low BETWEEN a.f::INT - 5 AND a.x * 2",
        "SELECT id FROM src.b WHERE EXISTS (FROM src.a WHERE a.k = b.k AND a.x + 1 > b.low)",
        "SELECT id FROM src.b WHERE CASE WHEN k = 100 THEN current_date::VARCHAR::INT > 0 ELSE true END",
    ];
    let lake = Lake::new();
    lake.merge("a", "id", "FROM (VALUES (1, 1, 3, 3.0::DOUBLE), (2, 2, 2147483647, 'nan'::DOUBLE)) t(id, k, x, f)");
    lake.merge("b", "id", "SELECT 1 AS id, 1 AS k, 0 AS low, 9 AS high");
    maintain(&lake, &queries);
    for (number, sql) in queries.iter().enumerate() {
        assert_rows(&lake, number, sql, vec!["1".to_owned()], 0);
    }
    lake.upsert("b", "SELECT 2 AS id, 2 AS k, 0 AS low, 9 AS high");
    let with_partner = lake.try_run("out", async |pond| pond.query(queries[1]).p(1.0).merge("q1").await);
    assert_refused(with_partner, ErrorKind::Query, &["overflow"]);
}
