//! SQL that exceeds the limits is refused, even on a test thread's small stack. SQL that is just within them runs.

use super::{Tables, query};
use crate::{Error, tables_read};

/// The stack size of the threads on which the engine runs plans.
const ENGINE_STACK: usize = 64 << 20;

fn tables() -> Tables {
    Tables::default().with("t", "SELECT 1 AS a")
}

fn nest(open: &str, core: &str, close: &str, depth: usize) -> String {
    format!("{}{core}{}", open.repeat(depth), close.repeat(depth))
}

fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// One deeply nested query for each construct of SQL that can nest.
fn deep(depth: usize) -> Vec<String> {
    let select = |expr: String| format!("SELECT {expr} FROM t");
    vec![
        select(nest("(", "a", ")", depth)),
        select(nest("", "a", " + a", depth)),
        select(nest("- ", "a", "", depth)),
        select(nest("NOT ", "a = 1", "", depth)),
        select(nest("", "a", "::BIGINT::INT", depth / 2)),
        select(nest("abs(", "a", ")", depth)),
        select(nest("CASE WHEN a = 0 THEN 0 ELSE ", "a", " END", depth)),
        nest("FROM (", "FROM t", ")", depth),
        nest("", "FROM t", " EXCEPT FROM t", depth / 4 * (1 + 4 * usize::from(depth > 128))),
    ]
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let mut queries = [deep(200), deep(17_000)].concat();
    queries.extend([
        format!("SELECT '{}'", "x".repeat(4 << 20)),
        format!("SELECT {}", list(4097, ", ", |n| n.to_string())),
        format!("SELECT {} FROM t", nest("", "a = 1", " OR a = 1", 40_000)),
        format!("SELECT {} FROM t", nest("nullif(", "a", ", 0)", 100)),
        format!("SELECT a AS c0, {} FROM t", list(100, ", ", |n| format!("c{n} + c{n} AS c{}", n + 1))),
        format!(
            "WITH c0 AS (FROM t), {} FROM c99",
            list(99, ", ", |n| format!("c{} AS (FROM c{n} UNION ALL FROM c{n})", n + 1))
        ),
        format!("WITH c0 AS (FROM t), {} FROM c999", list(999, ", ", |n| format!("c{} AS (FROM c{n})", n + 1))),
        format!("FROM {}", list(200, ", ", |n| format!("t AS t{n}"))),
        format!("SELECT count(*) FROM t GROUP BY CUBE ({})", list(40, ", ", |n| format!("a + {n}"))),
        format!("SELECT {} IN [1]", nest("", "a", " + a", 17_000)),
        format!("SELECT a{}", ".a".repeat(1000)),
        format!("SELECT 1::INT{}", "[]".repeat(1000)),
        format!("SELECT COLUMNS(*) IN (1{}) FROM (SELECT a{} FROM t)", ", 1".repeat(1000), ", a".repeat(400)),
    ]);
    let tables = tables();
    for sql in queries {
        let outcome = tables.read(&query(&sql)).map(|_| ());
        assert!(matches!(outcome, Err(Error::Limit(_))), "{}: {outcome:?}", &sql[..60]);
    }
    assert!(matches!(tables_read(&deep(17_000)[1]), Err(Error::Limit(_))));
    assert_eq!(tables_read(&list(10_000, " UNION ", |_| "FROM t".to_owned())).unwrap(), ["t"]);
}

#[test]
fn a_mistake_deep_inside_does_not_take_exponential_time() {
    for sql in
        [format!("SELECT {}", nest("CAST(", "1 +", " AS INT)", 100)), format!("FROM {}", nest("(", "t t t", ")", 100))]
    {
        assert!(tables().read(&query(&sql)).is_err());
    }
}

#[test]
fn what_is_nested_is_bound_once() {
    let queries = [
        format!("SELECT {}", nest("(", "true", " BETWEEN false AND true)", 60)),
        format!("SELECT {}", nest("((", "true", ", 1) IN ((true, 1), (false, 2)))", 40)),
        nest("WITH RECURSIVE r AS (SELECT 1 UNION (", "SELECT 1", ")) FROM r", 30),
        nest("SELECT n FROM t PIVOT (max((", "SELECT 1", ")) FOR a IN (1 AS n))", 20),
    ];
    for sql in queries {
        assert!(tables().read(&query(&sql)).is_ok(), "{}", &sql[..60]);
    }
}

#[test]
fn what_is_within_the_limits_runs() {
    let mut queries = deep(126);
    queries.extend([
        format!("FROM t WHERE {}", list(1000, " OR ", |n| format!("a = {n}"))),
        format!("FROM t WHERE a IN ({})", list(5000, ", ", |n| n.to_string())),
        format!("FROM t WHERE {}", nest("(", "a = 1", " AND a + 1 > 0 OR 1 // a = 0)", 50)),
        format!("SELECT {} FROM t", list(5000, " || ", |_| "a".to_owned())),
        format!("SELECT {} FROM t ORDER BY 1 LIMIT 1", list(500, ", ", |n| format!("a + {n}"))),
        format!("SELECT count(*) FROM ({})", list(200, " UNION ALL ", |n| format!("SELECT {n}"))),
    ]);
    let tables = tables();
    for sql in queries {
        let rows = tables
            .read(&query(&sql))
            .and_then(|plan| stacker::grow(ENGINE_STACK, || tables.run(&plan)))
            .map(|rows| rows.num_rows());
        assert_eq!(rows.ok(), Some(usize::from(!sql.contains("EXCEPT"))), "{}", &sql[..60]);
    }
}
