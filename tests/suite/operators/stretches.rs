//! Joins and aggregates whose rows come in long stretches of one key, or in the order of their keys.

use std::collections::BTreeMap;

use ripple_engine::Catchment;

use super::{assert_rows, maintain};
use crate::support::Lake;

/// The key and the value of the sale `id` in this `round`, as [`SALE`] gives them.
fn sale(id: i64, round: i64, keys: i64) -> (i64, i64) {
    (id % keys, id % 11 + i64::from(id % 37 == round) * 20)
}

const SALE: &str = "range AS id, range % {keys} AS p, range % 11 + (range % 37 = {round})::INT * 20 AS v";

/// Loads `sales` and `keys` products. Returns each sale's id, key and value, and its product's price.
fn load(lake: &Lake, round: i64, sales: i64, keys: i64) -> Vec<[i64; 4]> {
    let columns = SALE.replace("{keys}", &keys.to_string()).replace("{round}", &round.to_string());
    let ids = round * 40..sales + round * 60;
    lake.merge("sale", "id", &format!("SELECT {columns} FROM range({}, {})", ids.start, ids.end));
    lake.merge("product", "p", &format!("SELECT range AS p, 1 + range % 3 * {round} AS price FROM range({keys})"));
    ids.map(|id| (id, sale(id, round, keys))).map(|(id, (p, v))| [id, p, v, 1 + p % 3 * round]).collect()
}

#[test]
fn a_new_price_reaches_each_of_its_sales_once() {
    let sql = "SELECT id, v * price AS paid FROM src.sale JOIN src.product USING (p)";
    // With few keys, the rows of one span many leaves and batches.
    for keys in [3, 200] {
        let lake = Lake::new();
        for round in 0..4 {
            let rows = load(&lake, round, 30_000, keys);
            maintain(&lake, &[sql]);
            let lines = rows.iter().map(|[id, _, v, price]| format!("{id}|{}", v * price));
            assert_rows(&lake, 0, sql, lines.collect(), round as u64);
        }
    }
}

#[test]
fn groups_in_order_add_up_whether_or_not_they_come_again() {
    let queries = [
        "SELECT p, count(*) AS n, sum(v) AS total, max(v) AS top FROM src.sale GROUP BY p",
        "SELECT p, count(*) AS n, sum(v % price) AS total, max(v) AS top FROM src.sale JOIN src.product USING (p) GROUP BY p",
    ];
    // The keys ascend through a whole batch. They start again after each `keys` rows.
    for (keys, memory_limit) in [(16_384, 1 << 30), (9000, 16 << 20), (40_000, 1 << 30)] {
        let lake = Lake::with(Catchment::options().memory_limit(memory_limit));
        for round in 0..3 {
            let rows = load(&lake, round, 36_000, keys);
            maintain(&lake, &queries);
            for (number, sql) in queries.iter().enumerate() {
                let mut groups = BTreeMap::<i64, [i64; 3]>::new();
                for &[_, p, v, price] in &rows {
                    let [count, total, top] = groups.entry(p).or_default();
                    (*count, *total, *top) = (*count + 1, *total + [v, v % price][number], v.max(*top));
                }
                let lines = groups.iter().map(|(p, [count, total, top])| format!("{p}|{count}|{total}|{top}"));
                assert_rows(&lake, number, sql, lines.collect(), round as u64);
            }
        }
    }
}

#[test]
fn stretches_of_any_type_of_key_are_the_groups_of_a_recompute() {
    let keys = [
        "NULL",
        "nullif(k, 2)",
        "'key ' || nullif(k, 2)",
        "[0.0::DOUBLE, -0.0::DOUBLE, 'NaN'::DOUBLE, NULL, 1.5][k + 1]",
        "[INTERVAL 1 DAY, INTERVAL 24 HOURS, INTERVAL 1 MONTH, INTERVAL 30 DAYS, NULL][k + 1]",
        "[[], [NULL], NULL, [0], [0, NULL]][k + 1]",
        "{'a': k // 2, 'b': nullif(k % 2, 0)}",
        "MAP {'a': k}",
        "k::HUGEINT << 100",
    ];
    let query = |key: &str| {
        format!(
            "SELECT count(*) AS n, min(id) AS id, max(key) IS NULL AS b FROM (SELECT id, {key} AS key FROM src.t) GROUP BY key"
        )
    };
    let (lake, queries) = (Lake::new(), keys.map(query));
    for round in 0..2 {
        let rows = format!("SELECT range AS id, (range // 70 + {round}) % 5 AS k FROM range({round} * 90, 1000)");
        lake.merge("t", "id", &rows);
        maintain(&lake, &queries);
        for (number, sql) in queries.iter().enumerate() {
            assert_eq!(lake.read(&format!("FROM out.q{number}")), lake.read(sql), "{sql}");
        }
    }
}
