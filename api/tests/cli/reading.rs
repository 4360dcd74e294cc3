//! `query`, `export`, `ls`, `show` and `history`.

use std::fs::File;

use serde_json::json;

use crate::sandbox::Sandbox;

const AWKWARD: &str = "id,text,amount,at\n1,\"a,\"\"b\"\"\",1.5,2024-01-31 10:00:00\n2,\"\",NaN,\n3,,,\n4,=1+1,-2.0,\n";

#[test]
fn every_export_format_loads_back_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.load("src.t", AWKWARD, "--pk id");
    for file in ["t.parquet", "t.csv", "t.tsv", "t.json", "t.jsonl", "t.csv.gz"] {
        assert_eq!(sandbox.json(&format!("export src.t {file} --verbatim"))["rows"], 4);
        assert_eq!(sandbox.strategies(&format!("load src.t {file}")), "t:unchanged", "{file}");
    }
    assert_eq!(sandbox.ok("query 'FROM src.t ORDER BY id' --format csv --verbatim"), AWKWARD);
    sandbox.ok("export src.t sheet.csv --for-spreadsheet");
    assert!(sandbox.read("sheet.csv").contains("4,\"'=1+1\",-2.0,"));
    sandbox.fails("export src.t t.xlsx", "query", &["--format"]);
    sandbox.fails("export src.t nowhere/t.csv", "storage", &["nowhere/t.csv"]);
}

#[test]
fn a_failed_query_points_at_its_fault_and_leaves_its_file_alone() {
    let sandbox = Sandbox::with_sales();
    sandbox.write("out.csv", "kept");
    sandbox.fails("query 'SELECT prise FROM src.product' -o out.csv", "query", &["did you mean `price`?", "query:1:8"]);
    sandbox.fails("query 'SELECT price // (product - 2) FROM src.product' -o out.csv", "query", &["zero"]);
    sandbox.fails("query 'DROP TABLE src.product'", "query", &[]);
    assert_eq!(sandbox.read("out.csv"), "kept");
}

#[test]
fn sql_is_limited_in_size_and_depth() {
    let sandbox = Sandbox::new();
    let ask = |sql: String| {
        sandbox.write("q.sql", sql);
        let output =
            sandbox.command("query - --format csv").stdin(File::open(sandbox.path("q.sql")).unwrap()).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let padded = |size: usize| format!("SELECT 1 AS x --{}", "-".repeat(size - 16));
    let nested = |depth: usize| format!("SELECT {}1{} AS x", "(".repeat(depth), ")".repeat(depth));
    assert_eq!([ask(padded(4 << 20)), ask(nested(120))], ["x\n1\n"; 2]);
    for answer in [ask(padded((4 << 20) + 1)), ask(nested(129)), ask(nested(50_000))] {
        assert!(answer.starts_with("error[limit]"), "{answer}");
    }
}

#[test]
fn history_gives_the_times_that_as_of_takes() {
    let sandbox = Sandbox::new();
    sandbox.load("src.t", "id\n1\n", "--pk id");
    sandbox.load("src.t", "id\n2\n", "");
    let runs = sandbox.json("history src")["runs"].clone();
    assert_eq!([&runs[0]["tables"][0]["removed"], &runs[1]["tables"][0]["removed"]], [0, 1]);
    assert_eq!(sandbox.rows_of(&format!("query 'FROM src.t' --as-of {}", runs[0]["stamp"].as_str().unwrap())), "1");
    let shown = sandbox.ok("history src -n 1");
    let time = shown.lines().nth(1).unwrap().split_whitespace().skip(1).take(2).collect::<Vec<_>>().join(" ");
    assert_eq!(sandbox.rows_of(&format!("query 'FROM src.t' --as-of '{time}'")), "2");
    assert_eq!(
        sandbox.rows_of("query 'SELECT id, _duckstring_d FROM src.t__changelog WHERE _duckstring_d < 0'"),
        "1,-1"
    );
    sandbox.fails("history scr", "query", &["did you mean `src`?"]);
}

#[test]
fn ls_and_show_describe_tables_and_keep_values_inert() {
    let sandbox = Sandbox::new();
    sandbox.load("src.t", "id,v\n1,\x1b[2J\n", "--pk id --root elsewhere");
    assert_eq!(sandbox.json("ls"), json!({ "tables": [] }));
    let listed = sandbox.command("--json ls").env("RIPPLE_ROOT", "elsewhere").output().unwrap();
    let table = &serde_json::from_slice::<serde_json::Value>(&listed.stdout).unwrap()["tables"][0];
    assert_eq!(
        [&table["table"], &table["mode"], &table["pk"], &table["rows"]],
        [&json!("t"), &json!("merge"), &json!(["id"]), &json!(1)]
    );

    let shown = sandbox.json("--root elsewhere show src.t");
    assert_eq!(shown["columns"], json!([{ "name": "id", "type": "BIGINT" }, { "name": "v", "type": "VARCHAR" }]));
    assert_eq!(shown["first_rows"], json!([{ "id": 1, "v": "\x1b[2J" }]));
    let text = sandbox.ok("show src.t --root elsewhere");
    assert!(text.contains(r"\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    sandbox.fails("show src.u --root elsewhere", "query", &["did you mean `src.t`?"]);
}

#[test]
fn credentials_in_a_url_are_not_echoed() {
    let sandbox = Sandbox::new();
    sandbox.pond("[puddles.\"src.t\"]\ncatchment = \"none://key:se/cret@bucket\"");
    for line in ["ls --root none://key:se/cret@bucket", "pond hydrate", "load p.t none://bucket/t?sig=secret --pk id"] {
        let (code, _, message) = sandbox.call(line);
        assert!(code == 1 && !message.contains("cret"), "{message}");
    }
    let (code, _, message) = sandbox.call("load none://key:secret@bucket");
    assert!(code == 2 && message.contains("@bucket") && !message.contains("cret"), "{message}");
}

#[test]
fn help_has_examples_and_shells_get_completions() {
    let sandbox = Sandbox::new();
    for command in
        ["", "demo", "load", "run", "query", "explain", "verify", "compact", "drop", "pond test", "puddle ls"]
    {
        assert!(sandbox.ok(&format!("{command} --help")).contains("\n  ripple-run "), "{command}");
    }
    assert!(sandbox.ok("completions bash").contains("--require-incremental"));
}
