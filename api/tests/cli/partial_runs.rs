//! Runs of some of a Pond's Ripples: those that are selected, and those that do not depend on a failure.

use crate::sandbox::{SALES, Sandbox};

const UNITS: &str = "[ripples.units]\nquery = \"SELECT sum(quantity) AS units FROM src.line\"\n";

/// With the Pond `report`, whose `best` reads `sales.total` and whose `copy` reads `sales.units`.
fn with_report(sales: &str) -> Sandbox {
    let sandbox = Sandbox::with_sales();
    sandbox.pond(sales);
    sandbox.write(
        "report/pond.toml",
        "[pond]\nname = \"report\"\n[sources]\nsales = \"1.0.0\"\n\
         [ripples.best]\nquery = \"SELECT max(total) AS best FROM sales.total\"\n[ripples.copy]\nquery = \"FROM sales.units\"",
    );
    sandbox.ok("run . report");
    sandbox
}

#[test]
fn selectors_follow_the_graph_across_ponds() {
    let sandbox = with_report(&format!("{SALES}{UNITS}"));
    for (selector, expected) in [
        ("total+", "best total"),
        ("+total", "priced total"),
        ("+best", "best priced total"),
        ("+total+", "best priced total"),
        ("'*t*'", "best total units"),
        ("'report.*'", "best copy"),
        ("'PRI*+' --ripple copy", "best copy priced total"),
    ] {
        let ran = sandbox.strategies(&format!("run . report --ripple {selector}")).replace(":unchanged", "");
        assert_eq!(ran, expected, "{selector}");
    }
    sandbox.fails("run --ripple totl+", "build", &["did you mean `total`?"]);
}

#[test]
fn run_and_ls_say_which_tables_are_behind() {
    let sandbox = with_report(&format!("{SALES}{UNITS}"));
    let behind = || {
        let tables = sandbox.json("ls")["tables"].as_array().unwrap().clone();
        let behind = tables.iter().filter(|table| table["behind"][0].is_string());
        behind.map(|table| table["table"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(behind(), "");
    sandbox.load("src.product", "product,price\n1,11\n", "--mode upsert");
    assert_eq!(behind(), "best priced total");
    assert!(sandbox.ok("run --ripple priced").contains("total: behind sales.priced"));
    assert!(sandbox.ok("run report").contains("best: behind sales.total"));
    assert!(sandbox.ok("ls report").contains("behind sales.total"));
    assert!(!sandbox.ok("run . report").contains("behind"));
    assert_eq!(behind(), "");
}

#[test]
fn keep_going_commits_what_does_not_depend_on_the_failure() {
    let failing_expression = SALES.replace("quantity * price", "quantity::TINYINT * price");
    let failing_check = format!("{SALES}[checks.small]\nquery = \"FROM priced WHERE revenue > 1000\"\n");
    // This one fails after it has written `priced`.
    let failing_second_write = SALES.replace(
        "pk = \"id\" },",
        "pk = \"id\" }, { select = \"id, revenue::TINYINT AS r\" }, { merge = \"small\", pk = \"id\" },",
    );
    for (sales, kind) in [(failing_expression, "query"), (failing_check, "check"), (failing_second_write, "query")] {
        let sandbox = with_report(&format!("{sales}{UNITS}"));
        sandbox.load("src.line", "id,product,quantity\n4,2,500\n", "--mode upsert");
        sandbox.fails("run . report", kind, &[]);
        assert_eq!(sandbox.rows("sales.units"), "6");

        let (code, out, err) = sandbox.call("run . report --keep-going");
        assert!(code == 1 && err.contains(&format!("error[{kind}]")), "{err}");
        assert!(out.contains("failure: sales.total, sales.priced, report.best."), "{out}");
        assert_eq!(sandbox.rows("report.copy"), "506");
        assert_eq!(sandbox.rows("sales.priced"), "1,1,20 2,1,30 3,2,7");
        assert_eq!(sandbox.json("history sales")["failed"].as_array().unwrap().len(), 2);

        sandbox.load("src.line", "id,product,quantity\n4,2,10\n", "--mode upsert");
        sandbox.ok("run --keep-going --require-incremental");
        sandbox.ok("run report");
        assert_eq!(sandbox.rows("report.best"), "77");
    }
}

#[test]
fn all_broken_definitions_are_reported_at_once() {
    let sandbox = Sandbox::with_sales();
    let ripple = |name: &str, query: &str| format!("[ripples.{name}]\nquery = \"{query}\"\n");
    let unplanned = [
        ripple("a", "SELECT one FROM src.line"),
        ripple("after_a", "FROM a"),
        ripple("good", "FROM src.line"),
        ripple("b", "SELECT two FROM good"),
        "[checks.c]\nquery = \"FROM good WHERE three\"".to_owned(),
    ];
    sandbox.pond(&unplanned.concat());
    for line in ["run", "explain"] {
        sandbox.fails(line, "build", &["there are 3 errors", "`one`", "`two`", "`three`"]);
    }
    sandbox.pond(&format!("{}{}typo = 1", ripple("a", "SELECT FROM WHERE"), ripple("b", "FROM src.line")));
    sandbox.fails("run", "build", &["there are 2 errors", "Ripple `a`", "`typo`"]);
}

#[test]
fn the_engines_steps_are_shown_on_request() {
    let sandbox = Sandbox::with_sales();
    let (_, out, err) = sandbox.call("run --verbose --json");
    assert!(err.contains("table=\"priced\"") && err.contains("committed") && out.starts_with('{'), "{err}");
}
