//! What `export` and `query` write.

use crate::sandbox::Sandbox;

#[test]
fn a_formula_in_csv_or_tsv_needs_a_choice() {
    let sandbox = Sandbox::new();
    sandbox.load("src.t", "id,note\n1,-\n2,+41 79 123\n3,@name\n-4,-5\n", "--pk id");
    sandbox.ok("export src.t plain.csv");
    sandbox.load("src.t", "id,note\n5,@SUM(A1)\n", "--mode upsert");
    sandbox.write("out/t.csv", "kept");
    let words = ["row 5, column `note`", "@SUM(A1)", "--for-spreadsheet", "--verbatim"];
    for flags in ["-o out/t.csv", "-o out/t.tsv.gz", "--format csv", "--format tsv"] {
        sandbox.fails(&format!("query 'FROM src.t ORDER BY id' {flags}"), "query", &words);
    }
    sandbox.fails("export src.t out/t.csv", "query", &words[1..]);
    sandbox.fails("query 'SELECT 1 AS a, 2 AS \"=B1\"' --format csv", "query", &["header of column 2", "=B1"]);
    assert_eq!(Vec::from_iter(sandbox.files("out").into_values()), [b"kept"]);

    let last = "query 'SELECT note FROM src.t WHERE id = 5'";
    assert_eq!(sandbox.ok(&format!("{last} --format csv --verbatim")), "note\n@SUM(A1)\n");
    assert_eq!(sandbox.ok(&format!("{last} --format csv --for-spreadsheet")), "\u{feff}note\n\"'@SUM(A1)\"\n");
    assert_eq!(sandbox.call(&format!("{last} --verbatim --for-spreadsheet")).0, 2);
    sandbox.ok("export src.t t.json");
}

#[test]
fn a_query_reads_files_by_their_names() {
    let sandbox = Sandbox::new();
    sandbox.load("src.t", "id,name\n1,a\n2,b\n", "--pk id");
    sandbox.write("in/sales.csv", "id,n\n1,5\n1,6\n");
    sandbox.write("in/more.csv", "id,n\n2,7\n");
    let query = |sql: &str| {
        let output = sandbox.command("query --format csv").arg(sql).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_eq!(
        query("SELECT name, sum(sales.n) n FROM 'in/sales.csv' JOIN src.t USING (id) GROUP BY 1"),
        "name,n\na,11\n"
    );
    assert_eq!(query("SELECT max FROM (SUMMARIZE FROM read_csv('in/*.csv')) WHERE column_name = 'n'"), "max\n7\n");
    assert!(query("FROM 'in/none.csv'").contains("none.csv"));
}

#[cfg(unix)]
#[test]
fn a_finished_file_has_the_usual_permissions_or_those_of_the_file_that_it_replaces() {
    use std::{
        fs::{Permissions, set_permissions},
        os::unix::fs::PermissionsExt,
    };

    let sandbox = Sandbox::new();
    let mode = |name: &str| sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777;
    sandbox.write("usual", "");
    sandbox.ok("query 'SELECT 1' -o t.csv");
    assert_eq!(mode("t.csv"), mode("usual"));
    set_permissions(sandbox.path("t.csv"), Permissions::from_mode(0o640)).unwrap();
    sandbox.ok("query 'SELECT 2' -o t.csv");
    assert_eq!(mode("t.csv"), 0o640);
}

#[test]
fn a_url_that_names_no_object_is_refused_and_not_echoed() {
    let sandbox = Sandbox::new();
    for url in ["none://bucket/t.csv", "s3://t.csv", "s3://key:se/cret@bucket/t.csv"] {
        let (code, _, message) = sandbox.call(&format!("query 'SELECT 1' -o {url}"));
        assert!(code == 1 && message.contains("s3://bucket/name") && !message.contains("cret"), "{message}");
    }
}

#[test]
fn rows_that_look_like_padding_totals_or_comments_load_back() {
    let sandbox = Sandbox::new();
    let tables = [
        r#"[{"a":"x","b":"y"},{"a":null},{"a":null}]"#,
        r#"[{"a":"x"},{"a":null},{"a":""},{"a":null},{"a":null}]"#,
        r#"[{"a":"x","n":1},{"a":"y","n":2},{"a":"Total","n":3}]"#,
        r##"[{"# a":"# x","b":"y"},{"# a":"z","b":"w"}]"##,
    ];
    for (number, rows) in tables.into_iter().enumerate() {
        sandbox.write("rows.json", rows);
        sandbox.ok(&format!("load p.t{number} rows.json --mode overwrite"));
        for format in ["csv", "tsv"] {
            sandbox.ok(&format!("export p.t{number} rows.{format}"));
            sandbox.ok(&format!("load p.{format}{number} rows.{format} --mode overwrite"));
            assert_eq!(
                sandbox.json(&format!("query 'FROM p.{format}{number}'")),
                sandbox.json(&format!("query 'FROM p.t{number}'"))
            );
        }
    }
}

#[test]
fn uuids_intervals_and_blobs_load_back_inside_lists_and_structs() {
    let sandbox = Sandbox::new();
    let values = "SELECT ['6f1c2b9e-3a4d-4e5f-8a7b-0c1d2e3f4a5b'::UUID, NULL] AS u, \
                  {'i': INTERVAL '1 month 2 seconds', 'b': 'ab'::BLOB} AS s";
    sandbox.pond(&format!("[ripples.t]\nquery = \"{values}\""));
    sandbox.ok("run");
    sandbox.ok("export sales.t rows.parquet");
    for format in ["csv", "json"] {
        sandbox.ok(&format!("export sales.t rows.{format}"));
        sandbox.ok(&format!("load p.{format} rows.parquet --mode overwrite"));
        sandbox.ok(&format!("load p.{format} rows.{format}"));
        assert_eq!(sandbox.rows(&format!("p.{format}")), sandbox.rows("sales.t"));
    }
}
