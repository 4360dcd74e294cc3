//! `restore`, `rename`, `erase` and `__history`, above all on tables that are loaded from files.

#[path = "../../../tests/suite/undo/scan.rs"]
mod scan;

use std::{fs, path::PathBuf};

use self::scan::{SECRET, holds_secret};
use crate::sandbox::{SALES, Sandbox};

fn files_with_secret(sandbox: &Sandbox) -> Vec<PathBuf> {
    sandbox.files("catchment").into_iter().filter(|(_, bytes)| holds_secret(bytes)).map(|(path, _)| path).collect()
}

/// A Pond whose Ripple loads `drops/*.csv` into `t`, with these `keys`.
fn loading(keys: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.pond(&format!("[ripples.t]\nload = 'drops/*.csv'\n{keys}\n[ripples.copy]\nquery = 'FROM t'"));
    sandbox
}

#[test]
fn a_mistaken_load_is_looked_at_and_undone() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    sandbox.load("src.product", "product,price\n2,-7\n", "--mode upsert");
    sandbox.ok("run");
    assert_eq!(sandbox.rows_of("query 'FROM src.product' --as-of 2"), "1,10 2,7");
    assert_eq!(sandbox.json("restore src.product --to 2")["ponds"][0]["tables"][0]["removed"], 1);
    assert_eq!(sandbox.strategies("run"), "priced:incremental total:incremental");
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,7");
    assert!(sandbox.ok("history src").contains("restore to version 2"));

    let time = sandbox.json("history src")["runs"][2]["stamp"].as_str().unwrap().to_owned();
    assert!(sandbox.ok(&format!("restore src --to {time}")).contains("now at version 5"));
    assert_eq!(sandbox.rows("src.product"), "1,10 2,-7");
    assert_eq!(sandbox.call("restore src --to yesterday").0, 2);
    sandbox.fails("restore src.prodcut --to 2", "build", &["did you mean `product`?"]);
}

#[test]
fn after_a_restore_a_load_ripple_takes_the_later_files_again() {
    for keys in ["write = 'append'", "write = 'upsert'\npk = 'id'", "write = 'merge'\npk = 'id'", "write = 'overwrite'"]
    {
        let sandbox = loading(keys);
        sandbox.write("drops/0.csv", "id,v\n0,a\n");
        sandbox.write("drops/1.csv", "id,v\n1,a\n");
        sandbox.ok("run");
        sandbox.write("drops/2.csv", "id,v\n2,wrong\n3,wrong\n");
        sandbox.ok("run");
        sandbox.ok("restore sales.t --to 1");
        assert_eq!(sandbox.rows("sales.t"), "0,a 1,a", "{keys}");

        // Once the restore is undone, the file counts as taken again.
        sandbox.ok("restore sales.t --to 2");
        sandbox.ok("run");
        assert_eq!(sandbox.rows("sales.copy"), "0,a 1,a 2,wrong 3,wrong", "{keys}");

        sandbox.ok("restore sales --to 1");
        sandbox.write("drops/2.csv", "id,v\n2,right\n");
        sandbox.ok("run");
        assert_eq!(sandbox.rows("sales.copy"), "0,a 1,a 2,right", "{keys}");

        let version = &sandbox.json("run")["ponds"][0]["version"];
        sandbox.ok("drop sales.t --yes");
        sandbox.ok(&format!("restore sales.t --to {version}"));
        assert_eq!(sandbox.strategies("run"), "copy:unchanged t:unchanged", "{keys}");
    }
}

#[test]
fn a_rename_names_what_to_edit_and_the_edited_pond_stays_incremental() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    let (_, _, warnings) = sandbox.call("rename src.line order_line");
    assert!(warnings.contains("`sales.priced` reads `src.line`"), "{warnings}");
    assert_eq!(sandbox.json("rename sales.priced priced_line")["readers"][0]["name"], "total");
    sandbox.pond(&SALES.replace("src.line", "src.order_line").replace("priced", "priced_line"));
    sandbox.load("src.order_line", "id,product,quantity\n4,2,1\n", "--mode upsert");
    assert_eq!(sandbox.strategies("run"), "priced_line:incremental total:incremental");
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,14");
    sandbox.fails("query 'FROM src.line'", "query", &["renamed to `src.order_line`"]);
}

#[test]
fn an_erasure_shows_its_rows_and_needs_a_yes() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    let before = sandbox.files("catchment");
    sandbox.fails(
        "erase src.line --where 'product = 1'",
        "build",
        &["2 rows", "id = 2, product = 1", "sales.total", "--yes"],
    );
    assert_eq!(sandbox.json("erase src.line --where 'product = 1' --dry-run")["rows"], 2);
    assert!(sandbox.ok("erase src.line --where 'product = 9'").contains("nothing to erase"));
    assert_eq!(sandbox.files("catchment"), before);

    assert!(sandbox.ok("erase src.line --where 'product = 1' --yes").contains("compact --grace 0s"));
    assert_eq!(sandbox.strategies("run"), "priced:erased total:erased");
    assert_eq!(sandbox.rows("sales.total"), "2,7");
    sandbox.ok("verify");
}

#[test]
fn an_erasure_reaches_the_kept_rows_of_loaded_files() {
    let upsert = "write = 'upsert'\npk = 'id'\ndelete_column = 'gone'";
    for keys in
        ["write = 'append'", upsert, &format!("{upsert}\norder_by = 'at'"), "write = 'merge'", "write = 'overwrite'"]
    {
        let sandbox = loading(keys);
        // In an upsert, the first rows of keys 1 and 3 never reach the table.
        sandbox.write(
            "drops/0.csv",
            format!("id,name,at,gone\n1,{SECRET},1,\n1,{SECRET}2,2,\n2,a,1,\n3,{SECRET}3,1,\n3,x,2,1\n"),
        );
        sandbox.write("drops/1.csv", "id,name,at,gone\n4,b,1,\n");
        sandbox.ok("run");
        sandbox.write("drops/2.csv", format!("id,name,at,gone\n1,{SECRET}4,3,\n"));
        sandbox.ok("run");
        assert!(!files_with_secret(&sandbox).is_empty());

        sandbox.ok("erase sales.t --where 'length(name) > 9' --yes");
        // The files are still there, and are not taken again.
        sandbox.ok("run");
        sandbox.ok("compact --grace 0s");
        assert_eq!(files_with_secret(&sandbox), [""; 0].map(PathBuf::from), "{keys}");
        assert_eq!(sandbox.rows_of("query 'SELECT name FROM sales.copy WHERE id <> 3'"), "a b", "{keys}");

        if !keys.contains("append") {
            sandbox.write("drops/0.csv", "id,name,at,gone\n2,c,1,\n");
            fs::remove_file(sandbox.path("drops/2.csv")).unwrap();
            sandbox.ok("run");
            assert_eq!(sandbox.rows_of("query 'SELECT name FROM sales.copy'"), "b c", "{keys}");
        }
    }
}

#[test]
fn a_ripple_that_reads_a_history_waits_for_the_table() {
    let sandbox = Sandbox::with_sales();
    let snapshot = "[ripples.a]\nquery = 'SELECT total, valid_to IS NULL AS is_current FROM total__history'\np = 1.0\n";
    sandbox.pond(&format!("{snapshot}{SALES}"));
    sandbox.ok("run");
    sandbox.load("src.product", "product,price\n2,8\n", "--mode upsert");
    assert_eq!(sandbox.strategies("run"), "a:incremental priced:incremental total:incremental");
    assert_eq!(sandbox.rows("sales.a"), "50,true 7,false 8,true");
}

#[cfg(unix)]
#[test]
fn the_manual_works_as_written() {
    let page = include_str!("../../../docs/undo.md");
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n"));
    let script = format!(
        "ripple_run() {{ \"$0\" \"$@\"; }}\n{}",
        blocks.collect::<String>().replace("ripple-run", "ripple_run")
    );
    let sandbox = Sandbox::new();
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-ec", &script, env!("CARGO_BIN_EXE_ripple-run")])
        .current_dir(sandbox.path(""))
        .env_remove("RIPPLE_ROOT");
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(sandbox.rows_of("query 'SELECT id, city FROM shop.customer__history'"), "1,Bern 1,Bern 1,Oslo");
}
