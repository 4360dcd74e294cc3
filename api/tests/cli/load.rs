//! `load`.

use std::fs::File;

use crate::sandbox::Sandbox;

#[test]
fn a_clustering_option_alone_adjusts_the_tables_own_columns() {
    let sandbox = Sandbox::new();
    let clustering = |flags: &str| {
        sandbox.load("p.t", "id,a,b\n1,2,3\n", flags);
        let pond = ripple_storage::Snapshot::latest(&sandbox.store(), "p").unwrap();
        let clustering = &pond.manifest().tables["t"].clustering;
        (clustering.columns.join(","), clustering.interleave, clustering.bits)
    };
    assert_eq!(clustering("--pk id --cluster-by a,b"), ("a,b".into(), true, None));
    assert_eq!(clustering("--cluster-bits 8"), ("a,b".into(), true, Some(8)));
    assert_eq!(clustering("--interleave false"), ("a,b".into(), false, None));
}

#[test]
fn each_mode_changes_a_table_its_own_way_and_mode_and_pk_are_remembered() {
    let sandbox = Sandbox::new();
    for (csv, flags, expected) in [
        ("id,v\n1,a\n2,b\n", "--mode merge --pk id", "1,a 2,b"),
        ("V,ID\nc,2\nd,3\n", "", "2,c 3,d"),
        ("id,v\n3,e\n4,007\n", "--mode upsert", "2,c 3,e 4,007"),
        ("id\n2\n", "--mode delete", "3,e 4,007"),
        ("id,v,_duckstring_d\n3,e,-1\n5,8,1\n", "--mode zset", "4,007 5,8"),
    ] {
        sandbox.load("src.t", csv, flags);
        assert_eq!(sandbox.rows("src.t"), expected, "{flags}");
    }
    for (table, flags, expected) in [("src.log", "--mode append", "1 2"), ("src.plain", "--mode overwrite", "2")] {
        sandbox.load(table, "id\n1\n", flags);
        sandbox.load(table, "id\n2\n", "");
        assert_eq!(sandbox.rows(table), expected);
    }
}

#[test]
fn globs_and_standard_input_are_read() {
    let sandbox = Sandbox::new();
    sandbox.write("drops/a.csv", "id\n1\n");
    sandbox.write("drops/b.jsonl", "{\"id\":2}\n");
    sandbox.ok("load src.t drops/* --mode append");
    let piped = sandbox.command("load src.t -").stdin(File::open(sandbox.path("drops/a.csv")).unwrap()).output();
    assert!(piped.unwrap().status.success());
    assert_eq!(sandbox.rows("src.t"), "1 1 2");
}

#[test]
fn bad_input_is_explained_and_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.load("src.t", "id,v\n1,10\n", "--pk id");
    let good_rows: String = (2..10_000).map(|id| format!("{id},1\n")).collect();
    for (csv, kind, parts) in [
        ("id,v\n7,1\n7,2\n".to_owned(), "delta", &["id", "7"][..]),
        ("id,v\n2,1,1\n".into(), "input", &["bad.csv, line 2", "3 fields"]),
        (format!("id,v\n{good_rows}0,x\n"), "input", &["bad.csv, line 10000", "`x`", "--types"]),
    ] {
        sandbox.write("bad.csv", csv);
        sandbox.fails("load src.t bad.csv", kind, parts);
    }
    sandbox.fails("load src.t in.cvs", "input", &["did you mean `in.csv`?"]);
    sandbox.fails("load src.new in.csv", "build", &["--mode"]);
    sandbox.fails("load src.new in.csv --pk idd", "build", &["`idd`"]);
    assert_eq!(sandbox.call("load src.t in.csv --mode sideways").0, 2);
    assert_eq!(sandbox.rows("src.t"), "1,10");
    assert_eq!(sandbox.json("ls")["tables"].as_array().unwrap().len(), 1);
}

#[test]
fn a_schema_grows_freely_and_shrinks_only_when_asked() {
    let sandbox = Sandbox::new();
    sandbox.load("src.t", "id,v\n1,10\n", "--pk id");
    sandbox.load("src.t", "id,v,w\n2,20,x\n", "--mode upsert");
    assert_eq!(sandbox.rows("src.t"), "1,10, 2,20,x");
    sandbox.write("narrow.csv", "id,v\n1,ten\n");
    sandbox.fails("load src.t narrow.csv", "delta", &["`w`", "--replace-schema"]);
    sandbox.fails("load src.t narrow.csv --replace-schema", "build", &["lack 1 of its rows"]);
    sandbox.ok("load src.t narrow.csv --replace-schema --mode merge");
    assert_eq!(sandbox.rows("src.t"), "1,ten");
}

#[test]
fn names_are_limited_and_stay_inside_the_root() {
    let sandbox = Sandbox::new();
    let longest = "n".repeat(128);
    sandbox.load(&format!("{longest}.{longest}"), "id\n1\n", "--pk id");
    sandbox.fails(&format!("load {longest}n.t in.csv --pk id"), "limit", &["128"]);
    sandbox.fails(&format!("load p.{longest}n in.csv --pk id"), "limit", &["128"]);
    let failures = sandbox.path("catchment/ponds/p/failures");
    let files = || Vec::from_iter(sandbox.files("").into_iter().filter(|(path, _)| !path.starts_with(&failures)));
    let before = files();
    for name in ["p.../../../../out", "../p.t", "p/q.t"] {
        assert_eq!(sandbox.call(&format!("load {name} in.csv --pk id")).0, 1, "{name}");
    }
    assert_eq!(files(), before);
}

#[test]
fn with_no_mode_rows_are_removed_only_from_a_table_that_was_given_whole_states() {
    for changes in ["--mode upsert", "--mode delete", "--mode zset"] {
        let sandbox = Sandbox::new();
        sandbox.load("src.t", "id\n1\n2\n3\n", "--pk id");
        let csv = match changes {
            "--mode upsert" => "id\n4\n",
            "--mode delete" => "id\n3\n",
            _ => "id,_duckstring_d\n4,1\n",
        };
        sandbox.load("src.t", csv, changes);
        // A file that has every stored pk means the same either way.
        sandbox.load("src.t", "id\n1\n2\n3\n4\n5\n", "");
        sandbox.write("in.csv", "id\n5\n6\n");
        sandbox.fails("load src.t in.csv", "build", &["lack 4 of its rows", "--mode upsert", "--mode merge"]);
        assert_eq!(sandbox.rows("src.t"), "1 2 3 4 5");
        sandbox.ok("load src.t in.csv --mode merge");
        sandbox.load("src.t", "id\n6\n", "");
        assert_eq!(sandbox.rows("src.t"), "6");
    }
}

#[test]
fn a_file_with_no_rows_empties_a_table_only_with_a_mode() {
    for (flags, mode) in [("--pk id", "--mode merge"), ("--mode overwrite", "--mode overwrite")] {
        let sandbox = Sandbox::new();
        sandbox.load("src.t", "id\n1\n", flags);
        for (name, contents) in [("none.json", "[]"), ("none.csv", "id\n")] {
            sandbox.write(name, contents);
            sandbox.fails(&format!("load src.t {name}"), "input", &[name, "no rows", mode]);
        }
        assert_eq!(sandbox.rows("src.t"), "1");
        sandbox.ok(&format!("load src.t none.csv {mode}"));
        assert_eq!(sandbox.rows("src.t"), "");
    }
}

#[test]
fn deletes_are_marked_by_the_usual_words_a_time_or_a_named_value() {
    let sandbox = Sandbox::new();
    let load = |csv: &str, flags: &str| {
        sandbox.load("src.t", "id,v\n1,a\n2,a\n", "--mode merge --pk id");
        sandbox.load("src.t", csv, &format!("--delete-column mark {flags}"));
        sandbox.rows("src.t")
    };
    for (delete, other) in [("true", "false"), ("1", "0"), ("D", "U"), ("2026-01-31 10:00:00", "")] {
        assert_eq!(load(&format!("id,v,mark\n1,,{delete}\n2,b,{other}\n"), ""), "2,b");
    }
    assert_eq!(load("id,mark\n1,weg\n", "--delete-value weg"), "2,a");
    sandbox.fails("load src.t in.csv --delete-column mark", "input", &["`weg`", "--delete-value"]);
    sandbox.fails("load src.t in.csv --delete-column marks", "input", &["did you mean `mark`?"]);
    sandbox.fails("load src.t in.csv --mode merge --order-by id", "build", &["--mode upsert"]);
}

#[test]
fn each_retention_limit_can_be_removed() {
    let sandbox = Sandbox::new();
    let retention = |flags: &str| {
        sandbox.load("src.t", "id\n1\n", flags);
        let table = sandbox.json("show src.t");
        format!("{} {}", table["retain_n"], table["retain_t"])
    };
    assert_eq!(retention("--pk id --retain-n 2 --retain-t 1d"), "2 \"1day\"");
    assert_eq!(retention("--retain-n all"), "null \"1day\"");
    assert_eq!(retention("--retain-t all"), "null null");
}

#[test]
fn piped_rows_are_never_visible_in_the_temporary_folder() {
    use std::io::Write;

    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("tmp")).unwrap();
    let mut command = sandbox.command("load src.t - --pk id");
    let mut load = command.env("TMPDIR", sandbox.path("tmp")).stdin(std::process::Stdio::piped()).spawn().unwrap();
    // More than a pipe holds, so the write returns only once the load is copying.
    load.stdin.as_mut().unwrap().write_all("1\n".repeat(1 << 19).as_bytes()).unwrap();
    assert!(sandbox.files("tmp").is_empty());
    load.kill().unwrap();
    load.wait().unwrap();
    assert!(sandbox.files("tmp").is_empty());
}
