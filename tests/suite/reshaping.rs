//! Queries whose columns or rows depend on more than their text: `PIVOT`, `DESCRIBE`, samples and maps in tables.

use ripple_engine::{ErrorKind, Pond, Reason, Strategy, Wait};

use crate::support::{Lake, assert_refused, outcome};

/// A Catchment with the table `src.t` of 100 rows, whose `k` is `a` or `b`.
fn lake() -> Lake {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT range AS id, range % 2 AS g, if(range < 50, 'a', 'b') AS k FROM range(100)");
    lake
}

#[test]
fn a_pivot_is_maintained_until_its_values_change() {
    let lake = lake();
    let ripples = async |pond: &Pond| pond.query("PIVOT src.t ON k USING count(id)").merge("p").pk("g").await;
    let columns = || lake.read("SELECT column_name FROM (DESCRIBE out.p)");
    lake.run("out", ripples);
    assert_eq!(outcome(&lake.run("out", ripples)).0, Strategy::Unchanged);
    lake.upsert("t", "SELECT 0 AS id, 0 AS g, 'b' AS k");
    assert_eq!(outcome(&lake.run("out", ripples)), (Strategy::Incremental, None, 1, 1));
    assert_eq!(lake.read("FROM out.p"), ["0|24|26", "1|25|25"]);

    lake.upsert("t", "SELECT 1 AS id, 1 AS g, 'é' AS k");
    assert_eq!(outcome(&lake.run("out", ripples)).1, Some(Reason::SchemaChanged));
    assert_eq!(lake.read("FROM out.p"), ["0|24|26|0", "1|24|25|1"]);
    assert_eq!(columns(), ["a", "b", "g", "é"]);
    lake.delete("t", "SELECT 1 AS id");
    assert_eq!(outcome(&lake.run("out", ripples)).1, Some(Reason::SchemaChanged));
    assert_eq!(columns(), ["a", "b", "g"]);
    lake.assert_verified("out", ripples);

    lake.delete("t", "SELECT id FROM src.t");
    lake.run("out", ripples);
    assert_eq!(columns(), ["g"]);
}

#[test]
fn a_sample_keeps_the_rows_that_did_not_change() {
    let lake = lake();
    let ripples = async |pond: &Pond| pond.query("FROM src.t USING SAMPLE 50%").merge("half").pk("id").await;
    lake.run("out", ripples);
    assert_eq!(lake.read("SELECT count(*) BETWEEN 30 AND 70 FROM out.half"), ["true"]);
    lake.upsert("t", "SELECT id, g, 'c' AS k FROM out.half ORDER BY id LIMIT 1");
    assert_eq!(outcome(&lake.run("out", ripples)), (Strategy::Incremental, None, 1, 1));
    lake.assert_verified("out", ripples);
}

#[test]
fn maps_are_stored_as_maps_and_enums_as_text() {
    let lake = lake();
    let sql = "SELECT g, histogram(k) AS h, max(k::ENUM('b', 'a')) AS e FROM src.t GROUP BY g";
    let ripples = async |pond: &Pond| pond.query(sql).merge("m").pk("g").await;
    lake.run("out", ripples);
    lake.upsert("t", "SELECT 0 AS id, 0 AS g, 'b' AS k");
    assert_eq!(outcome(&lake.run("out", ripples)), (Strategy::Incremental, None, 1, 1));
    assert_eq!(lake.read("SELECT g, h['b'], e FROM out.m"), ["0|26|a", "1|25|a"]);
    assert_eq!(
        lake.read("SELECT column_name, column_type, key FROM (DESCRIBE out.m)"),
        ["e|VARCHAR|NULL", "g|BIGINT|PRI", "h|MAP(VARCHAR, UBIGINT)|NULL"]
    );
    lake.assert_verified("out", ripples);
}

#[test]
fn only_the_command_line_reads_files() {
    let lake = lake();
    let stored = lake.try_run("out", async |pond| pond.query("FROM 'sales.csv'").merge("t").await);
    assert_refused(stored, ErrorKind::Build, &["sales.csv", "load a file as a table"]);
    assert_refused(lake.catchment.query("FROM read_csv('sales.csv')").wait(), ErrorKind::Query, &["sales.csv"]);
}
