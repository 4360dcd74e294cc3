//! First builds of joins whose smaller side is large enough for the hash table's special forms.

use super::maintain;
use crate::support::Lake;

#[track_caller]
fn assert_agrees_with_datafusion(lake: &Lake, queries: &[String]) {
    maintain(lake, queries);
    for (number, sql) in queries.iter().enumerate() {
        assert!(lake.read(&format!("FROM out.q{number}")) == lake.read(sql), "{sql}");
    }
}

#[test]
fn close_integer_keys_match_like_any_others() {
    let lake = Lake::new();
    let edges = "[-9223372036854775807 - 1, 9223372036854775807, NULL]";
    let key = format!("CASE WHEN range < 3 THEN {edges}[range + 1] ELSE range % 70 - 35 END");
    lake.merge("f", "id", &format!("SELECT range AS id, {key} AS k FROM range(200)"));
    lake.merge(
        "d",
        "id",
        "SELECT range AS id, range * 2 - 20 AS once, nullif(range // 2, 3) - 4 AS twice FROM range(20)",
    );
    let mut queries = Vec::new();
    for on in ["k = once", "k = twice", "k IS NOT DISTINCT FROM once", "k IS NOT DISTINCT FROM twice"] {
        for how in ["INNER", "LEFT", "RIGHT", "FULL"] {
            queries.push(format!("SELECT f.id, k, d.id AS partner FROM src.f {how} JOIN src.d ON {on}"));
        }
        queries.push(format!("SELECT d.id FROM src.d ANTI JOIN src.f ON {on}"));
        queries.push(format!("SELECT f.id FROM src.f SEMI JOIN src.d ON {on}"));
    }
    assert_agrees_with_datafusion(&lake, &queries);
}

#[test]
fn a_large_table_gives_back_its_text_and_its_groups() {
    let lake = Lake::new();
    lake.merge("f", "id", "SELECT range AS id, range * 7 % 36000 AS k, range % 300 - 100 AS v FROM range(40000)");
    let texts = "nullif('kind ' || range % 9, 'kind 0') AS kind, 'name ' || range AS name";
    lake.merge("d", "k", &format!("SELECT range AS k, {texts}, range % 5 AS w FROM range(34000)"));
    let queries = [
        "SELECT id, kind, name FROM src.f LEFT JOIN src.d USING (k)",
        "SELECT k, max(v * w) AS top, min(kind) AS kind FROM src.f JOIN src.d USING (k) GROUP BY k",
    ];
    assert_agrees_with_datafusion(&lake, &queries.map(String::from));
}
