//! Checks, views and descriptions in `pond.toml`.

use crate::sandbox::{SALES, Sandbox};

const NO_LOSS: &str = "[checks.no_loss]\nquery = \"FROM priced WHERE revenue < 0\"\n";

#[test]
fn a_failed_check_commits_nothing_and_is_in_the_history() {
    let sandbox = Sandbox::with_sales();
    sandbox.pond(&format!("{SALES}{NO_LOSS}"));
    assert!(sandbox.ok("run").contains("checks: 1 passed"));
    sandbox.load("src.line", "id,product,quantity\n4,2,-1\n", "--mode upsert");
    for line in ["run", "run --ripple priced"] {
        sandbox.fails(line, "check", &["`no_loss` found 1 row", "id = 4, product = 2, revenue = -7"]);
    }
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,7");
    let history = sandbox.json("history sales");
    assert_eq!(history["runs"].as_array().unwrap().len(), 1);
    assert_eq!(history["failed"][1]["kind"], "check");
    assert!(sandbox.ok("history sales").contains("failed (check)"));

    sandbox.pond(&format!("{SALES}{NO_LOSS}severity = \"warn\""));
    let (code, out, err) = sandbox.call("run");
    assert!(
        code == 0 && out.contains("checks: 1 warned") && err.contains("warning: check `no_loss` found 1 row"),
        "{err}"
    );
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,0");
    assert!(sandbox.ok("verify").contains("sales.no_loss: matches"));
    assert!(sandbox.ok("explain").contains("no_loss (check)"));

    sandbox.pond(SALES);
    sandbox.load("src.line", "id,product,quantity\n5,2,-1\n", "--mode upsert");
    assert_eq!(sandbox.call("run").2, "");
}

#[test]
fn each_short_form_finds_its_rows() {
    let sandbox = Sandbox::with_sales();
    let run = |keys: &str| {
        sandbox.pond(&format!("[ripples.line]\nquery = \"SELECT *, nullif(id, 3) AS n FROM src.line\"\n{keys}"));
        sandbox.call("run").2
    };
    for (keys, found) in [
        ("not_null = [\"id\", \"n\"]", "`not_null(line.n)` found 1 row"),
        ("unique = [\"id\", \"product\"]", "product = 1, repeats = 2"),
        ("accepted_values = { quantity = [1, 2] }", "id = 2, product = 1, quantity = 3"),
        ("references = { quantity = \"src.product(product)\" }", "quantity = 3"),
        ("not_null = \"typo\"", "there is no column `typo`"),
        ("references = { id = \"other.t\" }", "`other` is not a declared Source"),
    ] {
        let err = run(keys);
        assert!(err.contains(found), "{keys}: {err}");
    }
    assert_eq!(run("unique = [[\"product\", \"quantity\"], \"n\"]\nreferences = { product = \"src.product\" }"), "");
}

#[test]
fn pond_test_runs_the_checks_on_the_whole_puddles() {
    let sandbox = Sandbox::new();
    let pond = |limit: u32| {
        sandbox.pond(&format!(
            "[ripples.even]\nquery = \"FROM src.n WHERE n % 2 = 0\"\nwrite = \"view\"\n\
             [ripples.total]\nquery = \"SELECT count(*) AS total FROM even\"\naccepted_values = {{ total = [{limit}] }}\n\
             [puddles.\"src.n\"]\nquery = \"SELECT range AS n FROM range(20)\"\npk = \"n\""
        ));
    };
    pond(10);
    assert!(sandbox.ok("pond test").contains("ok      check accepted_values(total.total)"));
    sandbox.ok("pond hydrate");
    sandbox.ok("pond run");
    assert_eq!(sandbox.rows_of("puddle query 'SELECT max(n) FROM even'"), "18");
    pond(9);
    let (code, out, _) = sandbox.call("pond test");
    assert!(code == 1 && out.contains("FAILED  check accepted_values(total.total)"), "{out}");
}

#[test]
fn a_view_is_listed_described_and_removed_with_its_ripple() {
    let sandbox = Sandbox::with_sales();
    let view = "[ripples.big]\nquery = \"FROM src.line WHERE quantity > 1\"\nwrite = \"view\"\n\
                description = \"Lines of several units.\"\ncolumn_descriptions = { Quantity = \"Units sold.\" }\n";
    sandbox.pond(view);
    sandbox.ok("run");
    assert_eq!(sandbox.rows("sales.big"), "1,1,2 2,1,3");
    assert_eq!(sandbox.json("ls sales")["tables"][0]["mode"], "view");
    let shown = sandbox.ok("show sales.big");
    assert!(
        ["Lines of several units.", "Units sold.", "quantity > 1"].iter().all(|text| shown.contains(text)),
        "{shown}"
    );
    sandbox.fails("load sales.big in.csv", "build", &["is a view"]);

    sandbox.pond(&view.replace("Quantity =", "quantiy ="));
    sandbox.fails("run", "build", &["did you mean `quantity`?"]);
    sandbox.pond(SALES);
    sandbox.ok("run");
    sandbox.fails("query 'FROM sales.big'", "query", &["there is no table"]);
}
