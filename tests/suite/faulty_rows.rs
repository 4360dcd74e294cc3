//! An error in an expression names the row at fault.

use ripple_engine::{ErrorKind, Pond, Wait};

use crate::support::{Lake, assert_refused, try_lines};

/// Queries that fail once row 7 of `src.line` is bad, each with what its error must say.
const CASES: &[(&str, &str)] = &[
    ("SELECT id, price // n AS v FROM src.line", "(in the row of src.line with id = 7, where n = 0, price = 14)"),
    (
        "SELECT g, sum(code::INT) AS v FROM src.line GROUP BY g",
        "(in the row of src.line with id = 7, where code = 'é\\n')",
    ),
    ("SELECT count(*) AS v FROM src.line WHERE g = 1 AND 1 // n = 1", "with id = 7, where n = 0)"),
    ("WITH s AS (SELECT n FROM src.line) SELECT sum(1 // n) AS v FROM s", "with id = 7, where n = 0)"),
    (
        "SELECT sum(1 // n) AS v FROM (SELECT n FROM src.line UNION ALL SELECT 1 FROM src.kind)",
        "(in the row of src.line with id = 7, ",
    ),
    ("SELECT g, 1 // min(n) AS v FROM src.line GROUP BY g", "(in the group with g = 1, where "),
    ("SELECT [1 // v FOR v IN [n]] AS v FROM src.line", "with id = 7, where n = 0)"),
    ("SELECT count(*) AS v FROM src.line JOIN src.kind ON code::INT = kind.g", "(in the row of src.line with id = 7, "),
    (
        "SELECT sum(size // n) AS v FROM src.line LEFT JOIN src.kind USING (g)",
        "(in the row of src.line with id = 7 and the row of src.kind with g = 1, where n = 0, size = 10)",
    ),
];

fn lake() -> Lake {
    let lake = Lake::new();
    lake.merge(
        "line",
        "id",
        "SELECT range AS id, range % 2 AS g, 1 AS n, 2 * range AS price, '1' AS code FROM range(50)",
    );
    lake.merge("kind", "g", "SELECT range AS g, 10 * range AS size FROM range(2)");
    lake
}

#[test]
fn updates_first_builds_and_queries_name_the_key_and_the_values() {
    for (sql, wanted) in CASES {
        let lake = lake();
        let ripples = async |pond: &Pond| pond.query(*sql).merge("o").await;
        lake.run("updated", ripples);
        lake.upsert("line", "SELECT 7 AS id, 1 AS g, 0 AS n, 14 AS price, 'é' || chr(10) AS code");
        assert_refused(lake.try_run("updated", ripples), ErrorKind::Query, &[wanted]);
        assert_refused(lake.try_run("new", ripples), ErrorKind::Query, &[wanted]);
        assert_refused(lake.catchment.query(*sql).wait().and_then(try_lines), ErrorKind::Query, &[wanted]);
    }
}

#[test]
fn a_row_that_never_reaches_the_call_is_not_blamed() {
    let lake = lake();
    lake.upsert("line", "SELECT range AS id, 0 AS g, 0 AS n, range AS price, '1' AS code FROM range(10)");
    for sql in
        ["SELECT sum(if(price = 8, 1 // n, 0)) FROM src.line", "SELECT sum(1 // n) FROM src.line WHERE price = 8"]
    {
        assert_refused(lake.catchment.query(sql).wait().and_then(try_lines), ErrorKind::Query, &["with id = 8,"]);
    }
}

#[test]
fn try_gives_null_for_the_bad_row_and_is_maintained() {
    let lake = lake();
    let ripples =
        async |pond: &Pond| pond.trickle("src.line").select("id, TRY(price // n) AS v").merge("o").pk("id").await;
    lake.run("out", ripples);
    lake.upsert("line", "SELECT 7 AS id, 1 AS g, 0 AS n, 14 AS price, '1' AS code");
    assert_eq!(lake.run("out", ripples).tables[0].added, 1);
    assert_eq!(lake.read("SELECT id FROM out.o WHERE v IS NULL"), ["7"]);
    lake.assert_verified("out", ripples);
}
