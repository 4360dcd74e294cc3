//! Folders as other tools write them.

use crate::sandbox::Sandbox;

#[test]
fn a_partitioned_folder_gives_the_same_table_by_any_spelling() {
    let sandbox = Sandbox::new();
    for (folder, item) in
        [("day=2026-01-30/shop=a%2Fb", "pen"), ("day=2026-01-31/shop=__HIVE_DEFAULT_PARTITION__", "ink")]
    {
        sandbox.write(&format!("sales/{folder}/part-0.csv"), format!("item,units\n{item},1\n"));
        sandbox.write(&format!("sales/{folder}/.part-0.csv.crc"), [0xff, 0]);
    }
    for other in ["_SUCCESS", "_temporary/0/part-1.csv", "README.md", "day=2026-01-31/part-2.csv.tmp"] {
        sandbox.write(&format!("sales/{other}"), "item,units\nwrong,9\n");
    }
    let absolute = sandbox.path("sales").display().to_string();
    let expanded = "sales/_SUCCESS sales/_temporary sales/day=2026-01-30 sales/day=2026-01-31";
    for files in ["sales", "sales/", "sales/*", "sales/*/*/*", "sales/**/*.csv", &absolute, expanded] {
        sandbox.ok(&format!("load p.t {files} --mode overwrite"));
        assert_eq!(sandbox.rows("p.t"), "ink,1,2026-01-31, pen,1,2026-01-30,a/b", "{files}");
    }
    sandbox.write("notes/a.txt", "id\n1\n");
    sandbox.fails("load p.t notes", "input", &["notes/*.txt"]);
}

#[cfg(target_os = "linux")]
#[test]
fn names_that_are_not_utf8_and_loops_of_links_do_no_harm() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let sandbox = Sandbox::new();
    sandbox.write("drops/a.csv", "id\n1\n");
    for (name, contents) in
        [(b"r\xe9sum\xe9.txt", "notes"), (b"r\xe9sum\xe9.csv", "id\n2\n"), (b"r\xe8sum\xe9.csv", "id\n3\n")]
    {
        std::fs::write(sandbox.path("drops").join(OsStr::from_bytes(name)), contents).unwrap();
    }
    std::os::unix::fs::symlink("..", sandbox.path("drops/up")).unwrap();
    for pattern in ["drops/*.csv", "drops"] {
        sandbox.pond(&format!("[ripples.t]\nload = '{pattern}'\nwrite = 'append'"));
        sandbox.ok("run");
        assert_eq!(sandbox.rows("sales.t"), "1 2 3");
    }
}

#[test]
fn a_delta_table_is_never_read_as_plain_parquet() {
    let sandbox = Sandbox::new();
    sandbox.write("lake/stock/_delta_log/00000000000000000000.json", "{\"add\":{}}\n");
    sandbox.write("lake/stock/day=1/.keep", "");
    sandbox.ok("query 'SELECT 1 AS id' --output lake/stock/day=1/part-0.parquet");
    for files in [
        "lake",
        "lake/stock",
        "lake/stock/*",
        "lake/**/*.parquet",
        "lake/stock/day=1/part-0.parquet",
        "lake/stock/_delta_log",
    ] {
        sandbox.fails(&format!("load p.t {files} --mode overwrite"), "input", &["stock is a Delta table"]);
    }
    let mut inside = sandbox.command("load p.t *.parquet --mode overwrite");
    let stderr = inside.current_dir(sandbox.path("lake/stock/day=1")).output().unwrap().stderr;
    assert!(String::from_utf8(stderr).unwrap().contains("is a Delta table"));
}
