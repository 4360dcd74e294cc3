//! Tests of how the builder names columns, which calls it refuses, and what a plan reports about itself.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::prelude::{Expr, col, lit};

use super::{Tables, query};
use crate::{
    Plan, Result, duckdb_type_name, ibis_type_name,
    recipe::{FrameFunction, How, Mode, Recipe, Root, Step, Terminal},
    tables_read,
};

fn tables() -> Tables {
    Tables::default()
        .with("a", "FROM (VALUES (1, 10, 5), (2, 20, 6), (3, NULL, 7)) AS a(id, k, Amount)")
        .with("b", "FROM (VALUES (7, 10::BIGINT, 'x'), (8, 30, 'y')) AS b(id, k, w)")
        .with("c", "FROM (VALUES (30, 'far'), (40, 'gone')) AS c(k, label)")
}

fn from(table: &str, steps: impl Into<Vec<Step>>) -> Recipe {
    Recipe { root: Root::Trickle { reference: format!("src.{table}"), p: Some(0.3) }, steps: steps.into() }
}

fn join_on(other: Recipe, left: &str, right: &str, how: &str) -> Step {
    Step::Join { other: Box::new(other), on: vec![(left.into(), right.into())], how: how.parse().unwrap() }
}

fn join(table: &str, key: &str, how: &str) -> Step {
    join_on(from(table, []), key, key, how)
}

fn alias(name: &str) -> Step {
    Step::Alias(name.into())
}

fn filter(sql: &str) -> Step {
    Step::Filter(sql.into())
}

fn select(sql: &str) -> Step {
    Step::Select(sql.into())
}

fn mutate(columns: &[(&str, &str)]) -> Step {
    Step::Mutate(columns.iter().map(|(name, sql)| (name.to_string(), sql.to_string())).collect())
}

fn total_by(key: &str) -> Step {
    Step::Aggregate { by: vec![key.into()], metrics: vec![("total".into(), "sum(amount)".parse().unwrap())] }
}

fn write(recipe: &Recipe, mode: Mode, pk: &[&str], ivm: bool) -> Result<Plan> {
    let terminal = Terminal::Write { mode, pk: pk.iter().map(ToString::to_string).collect(), ivm };
    crate::plan(recipe, &terminal, &tables())
}

fn merge(recipe: &Recipe) -> Result<Plan> {
    write(recipe, Mode::Merge, &["id"], true)
}

/// The result's names, then its rows.
fn shown(recipe: &Recipe) -> String {
    let tables = tables();
    let plan = tables.read(recipe).unwrap();
    let mut lines = tables.lines(&plan).unwrap();
    lines.sort();
    format!("{}: {}", plan.logical.schema().field_names().join(", "), lines.join("; ").replace(" |", ""))
}

#[test]
fn a_shared_key_appears_once_and_holds_whichever_side_has_it() {
    let of = |how| shown(&from("a", [join("c", "k", how)]));
    assert_eq!(of("right"), "id, k, Amount, label: NULL 30 NULL far; NULL 40 NULL gone");
    assert_eq!(of("anti"), "id, k, Amount: 1 10 5; 2 20 6; 3 NULL 7");
    let both = from("b", [join("c", "K", "full"), select("k, s0.k AS own, s1.k AS other")]);
    assert_eq!(shown(&both), "k, own, other: 10 10 NULL; 30 30 30; 40 NULL 40");
    let thrice = from("a", [join("b", "k", "full"), join("c", "s1.k", "full"), select("k, label")]);
    assert_eq!(shown(&thrice), "k, label: 10 NULL; 20 NULL; 30 far; 40 gone; NULL NULL");
}

#[test]
fn sources_are_numbered_through_bushy_semi_and_aliased_joins() {
    let bushy = from("b", [alias("named"), join("c", "k", "left")]);
    let steps =
        [join("a", "id", "semi"), join_on(bushy, "k", "k", "inner"), select("s0.id, named.w, s2.id AS b, s3.label")];
    assert_eq!(shown(&from("a", steps)), "id, w, b, label: 1 x 7 NULL");
}

#[test]
fn row_steps_follow_every_join_and_a_replaced_column_keeps_its_place() {
    let steps = [
        filter("label IS NULL AND id < 3"),
        mutate(&[("ID", "id * 10"), ("was", "id")]),
        join("c", "k", "left"),
        mutate(&[("own", "s0.id + id")]),
    ];
    assert_eq!(shown(&from("a", steps)), "ID, k, Amount, label, was, own: 10 10 5 NULL 1 11; 20 20 6 NULL 2 22");
    assert_eq!(shown(&from("a", [select("s0.AMOUNT, id + 1"), filter("s0.amount = 5")])), "Amount, (id + 1): 5 2");
}

#[test]
fn queries_and_frames_read_the_rows_so_far() {
    let top = Step::Sql("SELECT max(amount) AS top FROM t".into());
    let doubled = Step::Frame(FrameFunction(Arc::new(|rows| rows.with_column("twice", col("top") * lit(2)))));
    assert_eq!(shown(&from("a", [filter("id < 3"), alias("t"), top, doubled])), "top, twice: 6 12");
}

#[test]
fn each_misuse_says_what_to_do_instead() {
    let sql = || Step::Sql("FROM t".into());
    let chained = Recipe { root: Root::Chained { table: "b".into() }, steps: vec![] };
    let cases: Vec<(Vec<Step>, &str)> = vec![
        (vec![filter("amuont > 1")], "no column `amuont`; did you mean `Amount`? (line 1, column 1)"),
        (vec![alias("t"), filter("u.id > 1")], "did you mean `t.id`?"),
        (vec![filter("lowr('a') = 'a'")], "did you mean `lower`?"),
        (vec![filter("true) UNION ALL (SELECT 1")], "expected the end of one expression"),
        (vec![select("id FROM src.b")], "expected the end of one select list"),
        (vec![filter("id IN (SELECT 1)")], "cannot hold a subquery; use `sql`"),
        (vec![mutate(&[("n", "count(*)")])], "use `aggregate` or `sql`"),
        (vec![mutate(&[("n", "row_number() OVER ()")])], "cannot hold a window function"),
        (vec![mutate(&[("at", "current_date")])], "now() differs between runs"),
        (vec![mutate(&[("_duckstring_x", "1")])], "is for the change log"),
        (vec![mutate(&[("one", "1"), ("two", "one + 1")])], "chain a second `mutate`"),
        (vec![select("k")], "the pk column `id` is not in the output"),
        (vec![join("b", "k", "inner")], "two columns named `id` (s0.id and s1.id); use `select`"),
        (vec![join("b", "k", "inner"), select("id")], "write `s0.id` or `s1.id`"),
        (vec![join("b", "k", "inner"), join("a", "id", "inner")], "`id` is ambiguous"),
        (vec![join("b", "amount", "inner")], "on the right side, there is no column `amount`"),
        (vec![join_on(from("b", []), "k", "w", "inner")], "cannot mix INTEGER and VARCHAR"),
        (vec![mutate(&[("k", "k + 1")]), join("c", "k", "inner")], "`k` is computed"),
        (vec![alias("t"), join_on(from("c", [alias("T")]), "k", "k", "inner")], "two sources are called `T`"),
        (vec![join_on(from("c", [filter("k > 1")]), "k", "k", "inner")], "cannot have its own `filter`"),
        (vec![join_on(chained, "k", "k", "inner")], "can only be the left side"),
        (vec![total_by("id"), filter("total > 1")], "`filter` cannot follow `aggregate`"),
        (vec![alias("t"), total_by("id"), sql()], "`sql` cannot follow `aggregate`"),
        (vec![sql()], "call `alias` first"),
        (vec![alias("t"), sql(), filter("id > 1")], "`filter` cannot follow a query"),
        (vec![alias("t"), Step::Sql("DROP TABLE t".into())], "can only read"),
    ];
    for (steps, wanted) in cases {
        let message = merge(&from("a", steps)).unwrap_err().to_string();
        assert!(message.contains(wanted), "{message:?} lacks {wanted:?}");
    }
    let refusal = |steps: Vec<Step>, mode| write(&from("a", steps), mode, &[], true).unwrap_err().to_string();
    assert!(refusal(vec![], Mode::Merge).contains("needs a pk"));
    assert!(refusal(vec![total_by("k")], Mode::Append).contains("finish with `merge`"));
    assert!("lefft".parse::<How>().unwrap_err().to_string().contains("did you mean `left`?"));
}

#[test]
fn a_plan_knows_its_pk_its_sources_and_its_volatile_function() {
    assert_eq!(write(&from("a", [total_by("K")]), Mode::Merge, &[], true).unwrap().pk, [0]);
    assert_eq!(write(&from("a", []), Mode::Merge, &["amount", "ID"], true).unwrap().pk, [2, 0]);
    let again = Recipe { root: Root::Trickle { reference: "src.A".into(), p: Some(0.1) }, steps: vec![] };
    let plan = merge(&from("a", [join("c", "k", "semi"), join_on(again, "id", "id", "semi")])).unwrap();
    let sources: Vec<_> = plan.sources.iter().map(|source| (source.table.table.as_str(), source.p)).collect();
    assert_eq!((sources, plan.volatile), (vec![("a", 0.1), ("c", 0.3)], None));
    let noisy = write(&from("a", [filter("random() < 2")]), Mode::Merge, &["id"], false).unwrap();
    assert_eq!(noisy.volatile.unwrap(), "random()");
    let timed = query("FROM a WHERE EXISTS (SELECT now())");
    let maintained = merge(&timed).unwrap();
    assert_eq!((maintained.volatile, maintained.clock_step), (None, Some(1)));
    assert_eq!(write(&timed, Mode::Append, &["id"], true).unwrap().volatile.unwrap(), "now()");
}

#[test]
fn a_fingerprint_follows_edits_but_not_layout() {
    let of = |sql| merge(&from("a", [select(sql)])).unwrap().fingerprint;
    let original = of("id, k <> 1 AS odd, 'x' AS tag");
    assert_eq!(original, of("ID,\n  \"k\"!=1 odd, -- why\n 'x' as tag;"));
    for edited in ["id, k <> 2 AS odd, 'x' AS tag", "id, k <> 1 AS odd, 'X' AS tag", "id, k <> 1 AS even, 'x' AS tag"] {
        assert_ne!(original, of(edited));
    }
    let joined = |how| merge(&from("a", [join("c", "k", how)])).unwrap().fingerprint;
    assert_ne!(joined("left"), joined("inner"));
    let plain = |pk, ivm| write(&from("a", []), Mode::Merge, &[pk], ivm).unwrap().fingerprint;
    assert_eq!(plain("id", true), plain("ID", false));
    assert_ne!(plain("id", true), plain("k", true));
    // Fingerprints are stored, so a change here would recompute every output.
    assert_eq!(original, "6a9e91351716ecb08b10d21dbfb4b445");
}

#[test]
fn a_fingerprint_sees_names_that_become_values() {
    let of = |sql| tables().read(&query(sql)).unwrap().fingerprint;
    assert_ne!(of("FROM a UNPIVOT (n FOR what IN (k AS Key))"), of("FROM a UNPIVOT (n FOR what IN (k AS KEY))"));
    assert_ne!(of("SELECT {Id: id}::VARCHAR FROM a"), of("SELECT {ID: id}::VARCHAR FROM a"));
    let sql = |order| format!("SELECT k, id AS \"all\" FROM a ORDER BY {order} LIMIT 1");
    assert_ne!(
        tables().read(&query(&sql("all"))).unwrap().fingerprint,
        tables().read(&query(&sql("\"all\""))).unwrap().fingerprint
    );
}

#[test]
fn every_kind_of_token_keeps_its_fingerprint() {
    let sql = "FROM a SELECT (1_0 + 1.5e0 - 2 * 3 / 4 // 5 % 6 ** 2 ^ 1)::INT & 1 | ~2 << 1 >> 1, x: [k][1:1], {y: 'a' || $$b$$}.y,
               struct_pack(z := E'\\n'), '1' -> 0 ->> 0, k < 1 OR k <= 1 OR k <> 1 OR k >= 1 OR k > 1 OR k == 1, 'a' ~ 'b', 'a' !~~ 'b'";
    // If a new version of the parser writes a token differently, restore the old spelling in `normal_form`.
    assert_eq!(tables().read(&query(sql)).unwrap().fingerprint, "80c503dbe9ea32ad94589caa44955443");
}

#[test]
fn a_frames_fingerprint_sees_what_its_text_leaves_out() {
    let of = |expr: Expr| {
        let step = Step::Frame(FrameFunction(Arc::new(move |rows| rows.with_column("x", expr.clone()))));
        merge(&from("a", [step])).unwrap().fingerprint
    };
    let k = || col("k");
    assert_eq!(of(k() - k() - k()), of(k() - k() - k()));
    assert_ne!(of(k() - k() - k()), of(k() - (k() - k())));
}

#[test]
fn tables_read_leaves_out_what_with_names() {
    let sql = "WITH a AS (FROM a), b AS (FROM a, p.x) FROM b, range(3) WHERE EXISTS (WITH c AS (FROM P.X) FROM c, d) UNION FROM c";
    assert_eq!(tables_read(sql).unwrap(), ["a", "p.x", "d", "c"]);
    assert!(tables_read("WITH RECURSIVE n AS (SELECT 1 UNION FROM n) FROM n").unwrap().is_empty());
}

#[test]
fn types_have_duckdb_and_ibis_names() {
    let plan = tables().read(&query("SELECT 1, 1.50, [DATE '2026-01-01'], {'a b': 1e0}, now()")).unwrap();
    let types: Vec<_> = plan.logical.schema().fields().iter().map(|field| field.data_type()).collect();
    let duckdb: Vec<_> = types.iter().copied().map(duckdb_type_name).collect();
    assert_eq!(duckdb, ["INTEGER", "DECIMAL(3,2)", "DATE[]", "STRUCT(\"a b\" DOUBLE)", "TIMESTAMP WITH TIME ZONE"]);
    let ibis: Vec<_> = types.iter().map(|ty| ibis_type_name(ty).unwrap()).collect();
    assert_eq!(ibis, ["int32", "decimal(3, 2)", "array<date>", "struct<a b: float64>", "timestamp('UTC')"]);
    assert!(ibis_type_name(&DataType::Decimal256(50, 0)).is_err());
}
