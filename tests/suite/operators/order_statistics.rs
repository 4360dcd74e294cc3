//! Quantiles, `mode`, and `first` and `last` with an order.

use std::cmp::Reverse;

use rand::{SeedableRng, rngs::StdRng};

use super::{
    assert_reads_follow_the_change, assert_rows, maintain,
    table::{Order, Row, Table, compare},
    text,
};
use crate::support::{Lake, seeds};

/// The results of the calls in the test below, for a group's rows in the order of their ids.
fn results(rows: &[Row], order: Order) -> String {
    let mut xs: Vec<_> = rows.iter().filter_map(|row| row.x).collect();
    xs.sort_by(|a, b| compare(*a, *b));
    let values: Vec<_> = rows.iter().filter_map(|row| row.v).collect();
    let mut sorted = values.clone();
    sorted.sort_unstable();
    let mut in_order = rows.to_vec();
    in_order.sort_by(|a, b| order.compare(a.x, b.x));

    let twice_median = sorted.len().checked_sub(1).map(|last| sorted[last / 2] + sorted[last.div_ceil(2)]);
    let upper_quartile = xs.get((3 * xs.len()).div_ceil(4).saturating_sub(1));
    let positive: Vec<_> = sorted.iter().rev().filter(|v| **v > 0).collect();
    let from_top = positive.get(positive.len().div_ceil(4).saturating_sub(1));
    let mode = values.iter().min_by_key(|v| Reverse(values.iter().filter(|other| other == v).count()));
    let ends = [in_order.first(), in_order.last()].map(|row| text(row.and_then(|row| row.v)));
    let upper_quartile = text(upper_quartile.map(|x| if x.is_nan() { -1 } else { *x as i64 }));
    [text(twice_median), upper_quartile, text(from_top), text(mode), ends.join("|"), rows.len().to_string()].join("|")
}

#[test]
fn random_groups_follow_random_changes() {
    for seed in seeds(6) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut table = Table::load(&lake, "t", rng, [3, 40, 900][seed as usize % 3], 30, seed % 2 == 0);
        let order = Order::random(rng);
        let calls = format!(
            "(2 * median(v))::BIGINT AS a,
             CASE WHEN isnan(quantile_disc(x, 0.75)) THEN -1 ELSE quantile_disc(x, 0.75)::BIGINT END AS b,
             percentile_disc(0.25) WITHIN GROUP (ORDER BY v DESC) FILTER (WHERE v > 0) AS c, mode(v) AS d,
             first(v ORDER BY {order}) AS e, last(v ORDER BY {order}) AS f, count(*) AS n",
            order = order.as_sql()
        );
        let queries = [format!("SELECT {calls} FROM src.t"), format!("SELECT g, {calls} FROM src.t GROUP BY g")];
        for _ in 0..6 {
            maintain(&lake, &queries);
            let mut rows = table.rows();
            assert_rows(&lake, 0, &queries[0], vec![results(&rows, order)], seed);
            rows.sort_by_key(|row| row.g);
            let groups =
                rows.chunk_by(|a, b| a.g == b.g).map(|rows| format!("{}|{}", text(rows[0].g), results(rows, order)));
            assert_rows(&lake, 1, &queries[1], groups.collect(), seed);
            table.change(&lake, rng);
        }
    }
}

#[test]
fn a_maximum_that_shares_the_values_of_a_minimum_follows_random_changes() {
    let sql = "SELECT g, min(v) AS a, max(v) AS b, arg_min(v, x) AS c, arg_max(v, x) AS d FROM src.t GROUP BY g";
    for seed in seeds(6) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut table = Table::load(&lake, "t", rng, [3, 12, 200][seed as usize % 3], 4, seed % 2 == 0);
        for _ in 0..12 {
            maintain(&lake, &[sql]);
            let mut rows = table.rows();
            rows.sort_by_key(|row| row.g);
            let line = |rows: &[Row]| {
                let values = || rows.iter().filter_map(|row| row.v);
                // Among rows that tie, both give the least value.
                let [least, greatest] = [false, true].map(|descending| {
                    let order = Order { descending, nulls_first: false };
                    let complete = rows.iter().filter(|row| row.x.is_some() && row.v.is_some());
                    complete.min_by(|a, b| order.compare(a.x, b.x).then(a.v.cmp(&b.v))).and_then(|row| row.v)
                });
                [rows[0].g, values().min(), values().max(), least, greatest].map(text).join("|")
            };
            assert_rows(&lake, 0, sql, rows.chunk_by(|a, b| a.g == b.g).map(line).collect(), seed);
            table.change(&lake, rng);
        }
    }
}

#[test]
fn first_and_last_follow_random_changes_whether_or_not_their_value_is_a_key() {
    for seed in seeds(6) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut table = Table::load(&lake, "t", rng, [3, 12, 200][seed as usize % 3], 4, seed % 2 == 0);
        let order = Order::random(rng);
        // The two `first` calls share their values with a `last`. The other `last` calls have their own.
        let sql = format!(
            "SELECT g, first(v ORDER BY v DESC NULLS FIRST, {order}) AS a, last(v ORDER BY v DESC NULLS FIRST, {order}) AS b,
                    first(v + 1 ORDER BY g, {order}, v) AS c, last(v + 1 ORDER BY g, {order}, v) AS d,
                    last(v ORDER BY {order}, v DESC) AS e, last(g ORDER BY v) FILTER (WHERE v > 1) AS f
             FROM src.t GROUP BY g",
            order = order.as_sql()
        );
        for _ in 0..8 {
            maintain(&lake, &[&sql]);
            let mut rows = table.rows();
            rows.sort_by_key(|row| row.g);
            let line = |rows: &[Row]| {
                let sorted = |then: fn(i64) -> i64| {
                    let mut rows = rows.to_vec();
                    let value = |row: &Row| (row.v.is_none(), row.v.map(then));
                    rows.sort_by(|a, b| order.compare(a.x, b.x).then(value(a).cmp(&value(b))));
                    Vec::from_iter(rows.iter().map(|row| row.v))
                };
                let (up, down, end) = (sorted(|v| v), sorted(|v| -v), rows.len() - 1);
                let values = || rows.iter().filter_map(|row| row.v);
                let greatest = values().max().filter(|_| values().count() == rows.len());
                let (g, next) = (rows[0].g, |v: Option<i64>| v.map(|v| v + 1));
                let filtered = g.filter(|_| values().any(|v| v > 1));
                [g, greatest, values().min(), next(up[0]), next(up[end]), down[end], filtered].map(text).join("|")
            };
            assert_rows(&lake, 0, &sql, rows.chunk_by(|a, b| a.g == b.g).map(line).collect(), seed);
            table.change(&lake, rng);
        }
    }
}

#[test]
fn a_change_reads_only_the_values_near_each_result() {
    let queries = [
        "SELECT g, median(v) AS a, quantile_cont(v, [0.1, 0.99]) AS b, avg(v) AS c FROM src.t GROUP BY g",
        "SELECT first(v ORDER BY id) AS a, last(id ORDER BY v DESC) AS b, any_value(v) AS c FROM src.t",
        "SELECT g, min(-id) AS a, max(-id) AS b FROM src.t GROUP BY g",
        "SELECT g, mode(v % 100) AS a FROM src.t GROUP BY g",
    ];
    let rows = |first, end| {
        format!("SELECT range AS id, range % 2 AS g, range * 7919 % 1000003 AS v FROM range({first}, {end})")
    };
    let load = |lake: &Lake, count| drop(lake.merge("t", "id", &rows(0, count)));
    assert_reads_follow_the_change(&queries, load, |lake, count| {
        lake.upsert("t", &rows(count, count + 2));
        lake.delete("t", "SELECT 0 AS id");
    });
}
