//! Thresholds inside expressions, and joins of which only the nearest partners are used, against nested loops.

use rand::{SeedableRng, rngs::StdRng};

use super::{
    assert_reads_follow_the_change, assert_rows, maintain,
    table::{Row, Table, compare},
    text,
};
use crate::support::{Lake, seeds};

/// A query over `src.a` and `src.b`, and the lines that it gives for one row of `a`, given all rows of both.
type Case = (&'static str, fn(&Row, &[Row], &[Row]) -> Vec<String>);

fn assert_follow_random_changes(cases: &[Case]) {
    let queries: Vec<_> = cases.iter().map(|(sql, _)| *sql).collect();
    for seed in seeds(2) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut left = Table::load(&lake, "a", rng, 50, 15, true);
        let mut right = Table::load(&lake, "b", rng, 14, 15, true);
        for _ in 0..4 {
            maintain(&lake, &queries);
            let (a, b) = (left.rows(), right.rows());
            for (number, (sql, model)) in cases.iter().enumerate() {
                let lines = |row: &Row| {
                    model(row, &a, &b).into_iter().map(|line| format!("{}|{line}", row.id)).collect::<Vec<_>>()
                };
                assert_rows(&lake, number, sql, a.iter().flat_map(lines).collect(), seed);
            }
            left.change(&lake, rng);
            right.change(&lake, rng);
        }
    }
}

/// Whether `v` of `row` is above the mean of that of `rows`.
fn is_above_mean<'a>(row: &Row, rows: impl IntoIterator<Item = &'a Row>) -> Option<bool> {
    let values: Vec<_> = rows.into_iter().filter_map(|row| row.v).collect();
    values.first()?;
    Some(row.v? * values.len() as i64 > values.iter().sum())
}

fn is_at_least(a: &Row, b: &Row) -> Option<bool> {
    Some(compare(a.x?, b.x?).is_ge())
}

#[test]
fn thresholds_inside_expressions_follow_random_changes() {
    assert_follow_random_changes(&[
        ("SELECT id, v > (SELECT avg(v) FROM src.b) AS r FROM src.a", |a, _, b| vec![text(is_above_mean(a, b))]),
        ("SELECT id, x >= (SELECT x FROM src.b WHERE id = 3) AS r FROM src.a", |a, _, b| {
            vec![text(b.iter().find(|b| b.id == 3).and_then(|b| is_at_least(a, b)))]
        }),
        ("SELECT id, g FROM src.a WHERE g = 1 OR v > (SELECT avg(v) FROM src.b)", |a, _, b| {
            Vec::from_iter((a.g == Some(1) || is_above_mean(a, b) == Some(true)).then(|| text(a.g)))
        }),
        ("SELECT a.id, a.x >= b.x AS r FROM src.a, src.b", |a, _, b| {
            b.iter().map(|b| text(is_at_least(a, b))).collect()
        }),
        ("SELECT id, v > (SELECT avg(v) FROM src.b WHERE b.g = a.g) AS r FROM src.a", |a, _, b| {
            vec![text(is_above_mean(a, b.iter().filter(|b| b.g.is_some() && b.g == a.g)))]
        }),
        ("SELECT id, v > avg(v) OVER (PARTITION BY g) AS r FROM src.a", |a, all, _| {
            vec![text(is_above_mean(a, all.iter().filter(|other| other.g == a.g)))]
        }),
        ("SELECT id, g FROM src.a QUALIFY v > avg(v) OVER () AND v < max(v) OVER ()", |a, all, _| {
            let passes = is_above_mean(a, all) == Some(true) && all.iter().any(|other| other.v > a.v);
            Vec::from_iter(passes.then(|| text(a.g)))
        }),
    ]);
}

/// The rows of `b` in the group of `a` and not after it, the latest first.
fn earlier(a: &Row, b: &[Row]) -> Vec<Row> {
    let mut rows: Vec<_> =
        b.iter().filter(|b| b.g.is_some() && b.g == a.g && is_at_least(a, b) == Some(true)).copied().collect();
    rows.sort_by(|p, q| compare(q.x.unwrap(), p.x.unwrap()).then(p.id.cmp(&q.id)));
    rows
}

#[test]
fn the_nearest_partners_follow_random_changes() {
    assert_follow_random_changes(&[
        (
            "SELECT id, (SELECT id FROM src.b WHERE b.g = a.g AND b.x <= a.x ORDER BY x DESC, id LIMIT 1) AS r FROM src.a",
            |a, _, b| vec![text(earlier(a, b).first().map(|b| b.id))],
        ),
        (
            "SELECT a.id, b.id AS r FROM src.a LEFT JOIN src.b ON b.g = a.g AND a.x >= b.x
             QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY b.x DESC, b.id) <= 3",
            |a, _, b| match earlier(a, b) {
                none if none.is_empty() => vec!["NULL".into()],
                rows => rows.iter().take(3).map(|b| b.id.to_string()).collect(),
            },
        ),
        (
            "SELECT a.id, b.id AS r FROM src.b JOIN src.a ON b.g = a.g AND a.x >= b.x
             QUALIFY rank() OVER (PARTITION BY a.id ORDER BY b.x DESC) = 1",
            |a, _, b| {
                let rows = earlier(a, b);
                rows.iter().filter(|b| is_at_least(b, &rows[0]) == Some(true)).map(|b| b.id.to_string()).collect()
            },
        ),
        ("SELECT id, (SELECT min(v) FROM src.b WHERE b.v > a.v) AS r FROM src.a", |a, _, b| {
            vec![text(b.iter().filter_map(|b| b.v).filter(|v| a.v.is_some_and(|own| *v > own)).min())]
        }),
        ("SELECT id, (SELECT arg_max(v, id) FROM src.b WHERE b.id < a.id) AS r FROM src.a", |a, _, b| {
            vec![text(b.iter().filter(|b| b.id < a.id).filter_map(|b| b.v).next_back())]
        }),
        // The farthest partner is used here, so no pair may be left out.
        ("SELECT id, (SELECT max(v) FROM src.b WHERE b.v > a.v) AS r FROM src.a", |a, _, b| {
            vec![text(b.iter().filter_map(|b| b.v).filter(|v| a.v.is_some_and(|own| *v > own)).max())]
        }),
    ]);
}

#[test]
fn a_moved_limit_or_a_new_partner_reads_only_the_rows_near_it() {
    let queries = [
        "SELECT sum(CASE WHEN t >= (SELECT t FROM src.cutoff) THEN v END) AS n FROM src.event",
        "SELECT count(*) AS n FROM src.event WHERE v = 9 OR t < (SELECT max(t) FROM src.cutoff) - INTERVAL 1 HOUR",
        "SELECT count(*) FILTER (e.t >= c.t) AS n FROM src.event e, src.cutoff c",
        "SELECT id FROM src.event QUALIFY id > avg(id) OVER (PARTITION BY v)",
        "SELECT id, (SELECT v FROM src.rate r WHERE r.t <= e.t ORDER BY r.t DESC LIMIT 1) AS v FROM src.event e",
        "SELECT id, (SELECT max(t) FROM src.rate r WHERE r.t <= e.t) AS t FROM src.event e",
        "SELECT e.id, r.v FROM src.event e LEFT JOIN src.rate r ON r.t <= e.t
         QUALIFY row_number() OVER (PARTITION BY e.id ORDER BY r.t DESC) = 1",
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
        lake.upsert("rate", &timed(50, 51, 21, 1));
        lake.upsert("cutoff", &timed(1, 2, 2005, 0));
    });
}
