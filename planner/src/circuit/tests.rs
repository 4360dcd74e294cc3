//! The shapes that lowering chooses. Whether they give the right rows is judged end to end, against DuckDB.

use std::{collections::HashSet, mem::discriminant, sync::Arc};

use arrow::datatypes::{DataType, Field, Schema};

use super::{Circuit, Lowered, Operator, lower};
use crate::{
    Error, Plan, Result,
    catalog::{Catalog, SourceTable},
    recipe::{Mode, Recipe, Root, TableRef, Terminal},
};

/// Any table has the BIGINT columns `id, k, v, w`, and is keyed by `id` unless it is called `bag`.
struct AnyTable;

impl Catalog for AnyTable {
    fn table(&self, TableRef { table, .. }: TableRef) -> Result<Arc<SourceTable>> {
        let fields = ["id", "k", "v", "w"].map(|name| Field::new(name, DataType::Int64, true));
        let schema = Arc::new(Schema::new(fields.to_vec()));
        let pk = if table == "bag" { vec![] } else { vec![0] };
        Ok(Arc::new(SourceTable { pond: "src".into(), table: table.into(), schema, pk, hugeint_columns: vec![] }))
    }
}

fn plan(sql: &str, pk: &[&str]) -> Result<Plan> {
    let recipe = Recipe { root: Root::Query { sql: sql.into(), p: Some(1.0) }, steps: vec![] };
    let terminal = Terminal::Write { mode: Mode::Merge, pk: pk.iter().map(|&key| key.into()).collect(), ivm: true };
    crate::plan(&recipe, &terminal, &AnyTable)
}

fn try_lower(sql: &str, pk: &[&str]) -> Result<Lowered> {
    lower(&plan(sql, pk)?)
}

fn circuit(sql: &str, pk: &[&str]) -> Circuit {
    match try_lower(sql, pk).unwrap() {
        Lowered::Circuit(circuit) => circuit,
        Lowered::NotIncremental(cause) => panic!("{sql}: {cause}"),
    }
}

/// The circuit as an expression, without its projections: `inner(filter(a), b)`.
fn shape(sql: &str) -> String {
    let mut shapes: Vec<String> = vec![];
    for node in circuit(sql, &[]).nodes {
        let inputs = node.operator.inputs().iter().map(|input| shapes[*input].as_str()).collect::<Vec<_>>().join(", ");
        let words: Vec<_> = node.label.split([' ', '.']).collect();
        shapes.push(match &node.operator {
            Operator::Source { .. } => words[2].to_owned(),
            Operator::Project { .. } => inputs,
            Operator::Join(join) if join.keys.is_empty() => format!("keyless_{}({inputs})", words[0]),
            _ => format!("{}({inputs})", words[0]),
        });
    }
    shapes.pop().unwrap()
}

fn indexes(sql: &str) -> Vec<String> {
    circuit(sql, &[]).explain().into_iter().flat_map(|operator| operator.indexes).collect()
}

#[track_caller]
fn assert_shapes(cases: &[(&str, &str)]) {
    let wrong = cases.iter().map(|(sql, wanted)| (sql, shape(sql), wanted)).filter(|(_, got, wanted)| got != *wanted);
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn each_side_is_indexed_with_only_the_columns_needed_above() {
    let sql = "SELECT a.v FROM a JOIN b ON a.k = b.id WHERE a.w > 0 AND b.v > 0";
    assert_eq!(indexes(sql), ["#4 by (k) with v", "#5 by (id)"]);
}

/// The stored indexes that no source can supply.
fn own_indexes(sql: &str) -> Vec<String> {
    indexes(sql).into_iter().filter(|index| !index.contains("source's")).collect()
}

#[test]
fn a_joins_result_is_stored_only_if_a_rejoin_could_read_far_more_rows() {
    let star = "SELECT a.id, b.v AS x, c.v AS y FROM a JOIN b ON a.k = b.id";
    assert_eq!(
        own_indexes(&format!("{star} LEFT JOIN c ON a.w = c.id")),
        ["#0 by (k) with id, w", "#0 by (w) with id, k"]
    );
    let stores_result = |rest: &str| {
        own_indexes(&format!("{star} {rest}"))
            .iter()
            .any(|index| !index.starts_with("#0") && !index.ends_with("by (id) with v"))
    };
    assert!(!stores_result("JOIN c ON a.id = c.id WHERE b.w > 0"));
    assert!(stores_result("JOIN c ON a.w = c.id WHERE b.w > 0"));
    assert!(stores_result("FULL JOIN c ON a.w = c.id"));
    assert!(stores_result("JOIN c ON a.w + b.w = c.id"));
}

#[test]
fn an_aggregate_moves_below_a_join_only_if_that_is_exact_and_leaves_a_row_for_each_key() {
    let joined = "FROM a JOIN b ON a.k = b.id";
    let (below, above) = ("aggregate(inner(aggregate(a), b))", "aggregate(inner(a, b))");
    assert_shapes(&[
        (&format!("SELECT b.v, sum(a.v) AS s, count(*) AS n, max(a.w) AS m {joined} GROUP BY b.v"), below),
        (&format!("SELECT a.k, b.v % 7 AS g, min(a.v) AS s {joined} GROUP BY ALL"), below),
        (&format!("SELECT b.v, a.w, sum(a.v) AS s {joined} GROUP BY ALL"), above),
        (&format!("SELECT sum(a.v::DOUBLE) AS s {joined}"), above),
        (&format!("SELECT sum(a.v * a.w) AS s {joined}"), above),
        (&format!("SELECT sum(a.v) AS s, sum(b.v) AS t {joined}"), above),
        (&format!("SELECT count(DISTINCT a.v) AS n {joined}"), above),
        ("SELECT sum(a.v) AS s FROM a JOIN b USING (k)", above),
    ]);
}

#[test]
fn opposite_extremes_share_their_values() {
    for calls in [
        "min(v) AS x, max(v) AS y",
        "arg_max(v, w) AS x, arg_min(v, w) AS y",
        "first(v ORDER BY w) AS x, last(v ORDER BY w) AS y",
    ] {
        assert_eq!(indexes(&format!("SELECT {calls} FROM a")).len(), 2, "{calls}");
    }
}

#[test]
fn tie_breakers_after_a_unique_key_are_not_indexed() {
    assert_eq!(indexes("SELECT lag(v) OVER (ORDER BY id) AS x FROM a"), ["#0 by (id) with v"]);
    assert_eq!(indexes("SELECT lag(v) OVER (ORDER BY id) AS x FROM bag"), ["#0 by (id, k, v, w)"]);
}

#[test]
fn filters_move_down_only_if_they_cannot_fail_and_lose_no_padding() {
    assert_shapes(&[
        ("SELECT a.v FROM a JOIN b USING (k) WHERE a.w > 0", "inner(filter(a), b)"),
        ("SELECT a.v FROM a JOIN b USING (k) WHERE a.v % a.w > 0", "filter(inner(a, b))"),
        ("SELECT a.v FROM a JOIN b ON a.k = b.k AND a.v % a.w > 0", "filter(inner(a, b))"),
        ("SELECT a.v FROM a LEFT JOIN b ON a.k = b.k AND b.v > 0 AND a.v > 0", "left(a, filter(b))"),
        ("SELECT a.v FROM a LEFT JOIN b USING (k) WHERE b.v IS NULL", "filter(left(a, b))"),
        ("SELECT a.v FROM a LEFT JOIN b USING (k) WHERE b.v > 0", "inner(a, filter(b))"),
        ("SELECT * FROM (FROM a ORDER BY v LIMIT 3) WHERE k > 0", "filter(keep(a))"),
        ("SELECT * FROM (SELECT k, sum(v) AS s FROM a GROUP BY k) WHERE k > 0", "aggregate(filter(a))"),
    ]);
}

#[test]
fn comma_listed_tables_join_along_their_predicates() {
    assert_shapes(&[
        ("SELECT a.v FROM a, b, c WHERE a.k = c.k AND b.v = c.v", "inner(inner(a, c), b)"),
        ("SELECT a.v FROM a, b, c WHERE a.k = b.id AND b.k = c.id", "inner(a, inner(b, c))"),
        ("SELECT a.v FROM a, b, c WHERE b.k = c.k", "keyless_inner(a, inner(b, c))"),
        (
            "SELECT a.v FROM a, b WHERE (a.k = b.k AND a.v = 1 AND b.v = 2) OR (a.k = b.k AND a.v = 3 AND b.v = 4)",
            "filter(inner(filter(a), filter(b)))",
        ),
    ]);
}

#[test]
fn subqueries_become_joins_on_their_correlation() {
    assert_shapes(&[
        ("SELECT v FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.v > 0)", "semi(a, filter(b))"),
        ("SELECT v FROM a WHERE k NOT IN (SELECT k FROM b)", "anti(anti(a, b), union(b, filter(b)))"),
        (
            "SELECT v FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.v < a.v)",
            "range(filter(a), filter(aggregate(b)))",
        ),
        ("SELECT (SELECT v FROM b WHERE b.id = a.k) AS x FROM a", "left(a, b)"),
        ("SELECT (SELECT count(*) FROM b WHERE b.k = a.k) AS x FROM a", "left(a, aggregate(filter(b)))"),
        ("SELECT v FROM a WHERE v = (SELECT max(v) FROM b)", "inner(a, aggregate(b))"),
        // The division must meet only the rows of `b` that some row of `a` asks for.
        (
            "SELECT (SELECT sum(b.v % b.w) FROM b WHERE b.k = a.k) AS x FROM a",
            "left(a, aggregate(inner(distinct(a), b)))",
        ),
    ]);
}

#[test]
fn a_subquery_that_is_used_twice_is_joined_once() {
    assert_shapes(&[("SELECT nullif((SELECT v FROM b WHERE b.id = a.k), 0) AS x FROM a", "left(a, b)")]);
}

#[test]
fn a_filtered_ranking_reads_only_the_leading_rows() {
    let over = "OVER (PARTITION BY k ORDER BY v)";
    assert_shapes(&[
        (&format!("SELECT id FROM a QUALIFY row_number() {over} <= 3"), "filter(window(keep(a)))"),
        (&format!("SELECT * FROM (SELECT id, rank() {over} AS r FROM a) WHERE r = 1"), "filter(window(keep(a)))"),
        ("SELECT DISTINCT ON (k) id FROM a ORDER BY k, v", "filter(window(keep(a)))"),
        (&format!("SELECT id FROM a QUALIFY row_number() {over} > 3"), "filter(window(a))"),
        (&format!("SELECT id, sum(w) {over} AS s FROM a QUALIFY rank() {over} <= 3"), "filter(window(a))"),
    ]);
}

#[test]
fn a_repeated_cte_is_computed_once_whatever_each_use_takes_of_it() {
    let sql = "WITH t AS (SELECT k, sum(v) AS s, max(w) AS m FROM a GROUP BY k)
               SELECT x.s, y.m FROM t x JOIN t y ON x.s = y.k WHERE x.k > 0";
    assert_eq!(circuit(sql, &[]).nodes.iter().filter(|node| node.label.starts_with("aggregate")).count(), 1);
}

#[test]
fn operators_that_need_the_same_index_name_the_same_one() {
    let used = indexes("SELECT x.v AS x, y.v AS y FROM a LEFT JOIN b x ON a.k = x.id LEFT JOIN b y ON a.w = y.id");
    assert_eq!((used.len(), &used[1]), (4, &used[3]), "{used:?}");
}

#[test]
fn keys_are_proved_only_where_they_hold() {
    let cases = [
        (true, "SELECT id AS x FROM a WHERE v > 0"),
        (false, "SELECT id AS x FROM bag"),
        (true, "SELECT a.id AS x FROM a JOIN b ON a.k = b.id"),
        (true, "SELECT a.id AS x FROM a LEFT JOIN b ON a.k = b.id LEFT JOIN c ON b.k = c.id"),
        (true, "SELECT b.id AS x FROM a JOIN b ON a.id = b.id"),
        (true, "SELECT a.id AS x FROM a SEMI JOIN bag ON a.k = bag.k"),
        (false, "SELECT a.id AS x FROM a JOIN b ON a.k = b.k"),
        (false, "SELECT b.id AS x FROM a LEFT JOIN b ON a.id = b.id"),
        (false, "SELECT a.id AS x FROM a RIGHT JOIN b ON a.id = b.id"),
        (false, "SELECT coalesce(a.id, b.id) AS x FROM a FULL JOIN b ON a.id = b.id"),
        (false, "SELECT a.id AS x FROM a JOIN b ON a.k = b.id // 2"),
        (false, "SELECT a.id AS x FROM a JOIN b ON a.k::DOUBLE = b.id::DOUBLE"),
        (true, "SELECT id::DECIMAL(38, 0) AS x FROM a"),
        (false, "SELECT id::DOUBLE AS x FROM a"),
        (false, "SELECT TRY_CAST(id AS TINYINT) AS x FROM a"),
        (true, "SELECT k AS x, count(*) AS n FROM bag GROUP BY k"),
        (false, "SELECT k AS x, count(*) AS n FROM bag GROUP BY k, v"),
        (false, "SELECT k AS x, count(*) AS n FROM bag GROUP BY ROLLUP (k)"),
        (true, "SELECT row_number() OVER (ORDER BY v) AS x FROM bag"),
        (false, "SELECT rank() OVER (ORDER BY v) AS x FROM bag"),
        (true, "SELECT DISTINCT ON (k) k AS x, v FROM bag"),
        (false, "SELECT id AS x FROM a UNION ALL SELECT id FROM b"),
        (false, "SELECT id AS x, unnest([v, w]) AS y FROM a"),
    ];
    let wrong = cases.iter().filter(|(unique, sql)| circuit(sql, &["x"]).pk_is_unique != *unique);
    assert_eq!(wrong.collect::<Vec<_>>(), [] as [&(bool, &str); 0]);
}

#[test]
fn the_fingerprint_follows_the_definition_but_not_its_layout() {
    let fingerprint = |sql| circuit(sql, &[]).fingerprint;
    assert_eq!(fingerprint("SELECT v FROM a WHERE k > 1"), fingerprint("select v\nfrom a -- all\nwhere k>1"));
    assert_ne!(fingerprint("SELECT v FROM a WHERE k > 1"), fingerprint("SELECT v FROM a WHERE k > 2"));
}

/// These are stored. A change to a circuit's fingerprint costs its outputs their operator state, and a change to a plan's
/// makes them count as edited. Change one here only on purpose.
#[test]
fn each_operator_has_a_pinned_fingerprint() {
    let pinned = [
        ("FROM a", "706e0064", "9d723d36"),
        ("FROM a WHERE v > 1", "7225bb1c", "cb7903e6"),
        ("SELECT v * 2 AS x FROM a", "03c84f28", "ab792589"),
        ("SELECT a.v, b.w FROM a LEFT JOIN b ON a.k = b.id", "46d2885c", "768ec333"),
        ("SELECT v FROM a UNION ALL SELECT w FROM b", "e89d36b4", "7c835998"),
        ("VALUES (1, 'a'), (2, NULL)", "f921c6d9", "c894c2dd"),
        ("SELECT id, unnest([v, w]) AS x FROM a", "24bfeb4c", "43e0a455"),
        ("SELECT k, sum(v) AS s, max(w) AS m, count(DISTINCT w) AS n FROM a GROUP BY k", "a59be4e2", "e16a4d00"),
        (
            "SELECT sum(v) OVER (PARTITION BY k ORDER BY id ROWS UNBOUNDED PRECEDING) AS s FROM a",
            "917ce35f",
            "a9e980de",
        ),
        ("SELECT k, median(v) AS m FROM a GROUP BY k", "049d64b4", "cc80b777"),
        ("SELECT ntile(3) OVER (PARTITION BY k ORDER BY v DESC) AS n FROM a", "6d22771d", "c601f69c"),
        ("SELECT k, list(v) AS l FROM a GROUP BY k", "8a9efe78", "297c0f04"),
        ("SELECT a.id, b.w FROM a JOIN b ON a.v BETWEEN b.v AND b.w", "0951811a", "8a0b8ae2"),
        ("SELECT id, current_date AS today FROM a", "8425f602", "1141a629"),
        (
            "WITH RECURSIVE up AS (SELECT id FROM b UNION SELECT k FROM a JOIN up USING (id)) FROM up",
            "3c2dfeff",
            "ab222481",
        ),
        ("FROM a ORDER BY v DESC LIMIT 3 OFFSET 1", "f3f66ea5", "ed5b3a6a"),
    ];
    let mut kinds = HashSet::new();
    let mut actual = Vec::new();
    for (sql, ..) in pinned {
        let circuit = circuit(sql, &[]);
        kinds.extend(circuit.nodes.iter().map(|node| discriminant(&node.operator)));
        actual.push((
            sql,
            plan(sql, &[]).unwrap().bound_fingerprint[..8].to_owned(),
            circuit.fingerprint[..8].to_owned(),
        ));
    }
    assert_eq!(actual, pinned.map(|(sql, plan, circuit)| (sql, plan.to_owned(), circuit.to_owned())));
    assert_eq!(kinds.len(), 15, "the lines above no longer cover every operator of SQL");
}

#[test]
fn a_recursion_with_an_outer_join_is_named_as_the_cause_of_a_recompute() {
    let sql = "WITH RECURSIVE up AS (SELECT id FROM a UNION SELECT k FROM up LEFT JOIN a USING (id)) FROM up";
    let Lowered::NotIncremental(cause) = try_lower(sql, &[]).unwrap() else { panic!("a recursion was lowered") };
    assert!(cause.starts_with("`up` is a recursive query whose"), "{cause}");
}

#[test]
fn subqueries_that_would_multiply_without_end_are_refused() {
    let nest = |inner: String, _| format!("SELECT k FROM a WHERE k NOT IN ({inner})");
    let error = try_lower(&(0..20).fold("SELECT k FROM a".into(), nest), &[]).unwrap_err();
    assert!(matches!(&error, Error::Limit(message) if message.contains("subqueries")), "{error}");
}
