//! `pond` and `puddle`.

use crate::sandbox::{SALES, Sandbox};

const PUDDLES: &str = r#"
[puddles."src.line"]
query = "SELECT range AS id, 1 + range % 2 AS product, 1 AS quantity FROM range(20)"
write = "append"
pk = "id"

[puddles."src.product"]
path = "products.csv"
"#;

fn with_puddles(more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("products.csv", "product,price\n1,10\n2,7\n");
    sandbox.pond(&format!("{SALES}{PUDDLES}{more}"));
    sandbox
}

#[test]
fn what_init_scaffolds_passes_its_test_and_is_never_overwritten() {
    let sandbox = Sandbox::new();
    // It is named like one of the template's Sources.
    sandbox.ok("pond init Orders");
    let report = &sandbox.json("pond test Orders --rounds 3")["ponds"][0];
    assert!(report["passed"] == true && report["incremental_updates"].as_u64().unwrap() > 0, "{report}");
    assert_eq!(report["checks"].as_array().unwrap().len(), 4);
    sandbox.fails("pond init Orders", "build", &["exists already"]);
}

#[test]
fn a_local_run_reads_puddles_and_a_production_run_does_not() {
    let sandbox = with_puddles("");
    sandbox.fails("pond run", "build", &["not hydrated", "pond hydrate"]);
    assert_eq!(sandbox.json("puddle ls")["not_hydrated"].as_array().unwrap().len(), 2);
    sandbox.ok("pond hydrate");
    sandbox.ok("pond hydrate");
    sandbox.fails("pond run --ripple total", "build", &["no local run has made `priced`"]);
    sandbox.ok("pond run");
    assert!(sandbox.path("puddles/ponds/src/data/product.parquet").is_file());
    assert!(sandbox.path("puddles/out/total.parquet").is_file() && !sandbox.path("catchment").exists());
    assert_eq!(
        sandbox.rows_of("puddle query 'SELECT price, total FROM total JOIN src.product USING (product)'"),
        "10,100 7,70"
    );
    assert_eq!(sandbox.json("puddle show src.line")["mode"], "append");
    assert_eq!(sandbox.strategies("pond run --ripple total"), "total:first_run");
    assert_eq!(sandbox.json("puddle show priced")["rows"], 20);

    let before = sandbox.files("puddles");
    sandbox.fails("run", "build", &["src.line"]);
    assert_eq!(sandbox.files("puddles"), before);
}

#[test]
fn a_production_run_needs_no_file_of_a_puddle_or_a_test() {
    let sandbox = Sandbox::with_sales();
    sandbox.pond(&format!("{SALES}[puddles.'src.line']\nsql = 'dev/line.sql'\n[tests.t]\nsql = 'dev/t.sql'"));
    sandbox.ok("run");
    sandbox.fails("pond hydrate", "build", &["Puddle `src.line`", "dev/line.sql", "pond.toml:"]);
}

#[test]
fn expected_rows_are_not_rounded_to_pass() {
    let sandbox = with_puddles("[tests.t]\nquery = 'SELECT 1 AS n'\nexpect = 'n.parquet'");
    sandbox.ok("query 'SELECT 1.25 AS n' --output n.parquet");
    let (code, report, _) = sandbox.call("pond test --rounds 1");
    assert!(code == 1 && report.contains("cannot hold what is expected"), "{report}");
}

#[test]
fn a_puddle_can_sample_a_catchment_without_changing_it() {
    let sandbox = Sandbox::with_sales();
    sandbox.pond("[puddles.\"src.line\"]\ncatchment = \"catchment\"\nfilter = \"id > 1\"\nlimit = 1");
    let before = sandbox.files("catchment");
    sandbox.ok("pond hydrate");
    assert_eq!(sandbox.rows_of("puddle query 'FROM src.line'"), "2,1,3");
    assert_eq!(sandbox.files("catchment"), before);
}

#[test]
fn a_missing_or_misplaced_puddle_says_what_to_do() {
    let sandbox = Sandbox::new();
    sandbox.pond(SALES);
    sandbox.fails("pond test", "build", &["no Puddle for `src.line`", "[puddles.\"src.line\"]"]);
    sandbox.pond("[puddles.\"scr.line\"]\nquery = \"SELECT 1 AS id\"");
    sandbox.fails("pond hydrate", "build", &["did you mean `src`?", "pond.toml:5"]);
    sandbox.pond("[puddles.\"src.../../out\"]\nquery = \"SELECT 1 AS id\"");
    sandbox.fails("pond hydrate", "build", &["pond.toml:5"]);
    assert_eq!(sandbox.files("").len(), 1);
}

#[test]
fn a_self_puddle_seeds_each_local_run_afresh() {
    let sandbox = with_puddles(
        "[ripples.seen]\nquery = \"SELECT product FROM src.product\"\nwrite = \"append\"\n\
         [puddles.\"sales.seen\"]\nquery = \"SELECT CAST(9 AS BIGINT) AS product\"",
    );
    sandbox.ok("pond hydrate");
    for _ in 0..2 {
        sandbox.ok("pond run");
        assert_eq!(sandbox.rows_of("puddle query 'FROM seen'"), "1 2 9");
    }
    sandbox.ok("pond test --rounds 3");
}

#[test]
fn a_failed_test_shows_the_rows_and_the_seed() {
    let sandbox = with_puddles(
        "[tests.totals]\ntable = \"total\"\nexpect = \"totals.csv\"\n\
         [tests.cheap]\nquery = \"FROM src.product WHERE price > 9\"\n\
         [tests.positive]\nquery = \"FROM total WHERE total <= 0\"",
    );
    sandbox.write("totals.csv", "TOTAL,product\n100,1\n71,2\n");
    let (code, report, _) = sandbox.call("pond test --seed 5 --rounds 2");
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(code, 1);
    for part in ["FAILED totals", "+ 2 70 - 2 71", "FAILED cheap", "+ 1 10", "ok positive", "--seed 5"] {
        assert!(words.contains(part), "no {part:?} in\n{report}");
    }
}

#[test]
fn an_append_output_over_rows_that_change_fails_its_test_unless_they_are_fixed() {
    let ripple = "[ripples.log]\nquery = \"FROM src.t\"\nwrite = \"append\"\npk = \"id\"\n\
                  [puddles.\"src.t\"]\nquery = \"SELECT range AS id, range AS v FROM range(20)\"\npk = \"id\"\n";
    let sandbox = Sandbox::new();
    sandbox.pond(ripple);
    assert!(sandbox.call("pond test --rounds 3").1.contains("FAILED  every round runs"));
    sandbox.pond(&format!("{ripple}fixed = true"));
    sandbox.ok("pond test --rounds 3");
}
