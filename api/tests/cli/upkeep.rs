//! `verify`, `compact` and `drop`.

use std::{fs, sync::Arc};

use ripple_storage::{Env, Snapshot, SystemClock, Transaction};

use crate::sandbox::{SALES, Sandbox};

#[test]
fn verify_judges_outputs_by_the_sources_that_they_last_read() {
    let sandbox = Sandbox::with_sales();
    sandbox.pond(&format!("{SALES}[ripples.log]\nquery = \"FROM src.line\"\nwrite = \"append\""));
    sandbox.ok("run");
    sandbox.load("src.product", "product,price\n2,8\n", "--mode upsert");
    let before = sandbox.files("catchment");
    let checked = &sandbox.json("verify")["checked"];
    assert!(checked[1]["pond"] == "src" && checked[1]["files"].as_u64().unwrap() > 0, "{checked}");
    let report = sandbox.ok("verify");
    assert_eq!((report.matches("matches").count(), report.matches("not recomputed").count()), (2, 1), "{report}");
    assert_eq!(sandbox.files("catchment"), before);
}

#[test]
fn verify_names_a_damaged_file() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    let (path, mut bytes) = sandbox.files("catchment/ponds/sales/data").pop_first().unwrap();
    bytes[20] ^= 1;
    fs::write(&path, bytes).unwrap();
    sandbox.fails("verify", "storage", &[path.file_name().unwrap().to_str().unwrap()]);
}

#[test]
fn compaction_removes_files_and_keeps_rows_and_consumers_incremental() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    for price in 1..5 {
        sandbox.load("src.product", &format!("product,price\n2,{price}\n"), "--mode upsert");
    }
    let before = sandbox.files("catchment/ponds/src/data").len();
    sandbox.json("compact src.product --grace 0s");
    sandbox.ok("compact --grace 0s");
    assert!(sandbox.files("catchment/ponds/src/data").len() < before);
    assert_eq!(sandbox.strategies("run"), "priced:incremental total:incremental");
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,4");
    sandbox.fails("compact src.prodcut", "query", &["did you mean `src.product`?"]);
}

#[test]
fn a_dropped_output_is_built_again_and_a_mistyped_name_drops_nothing() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    sandbox.fails("drop sales.total sales.prized", "query", &["did you mean `sales.priced`?"]);
    assert_eq!(sandbox.json("drop sales.total")["dropped"][0], "sales.total");
    assert_eq!(sandbox.strategies("run"), "priced:unchanged total:first_run");
}

#[test]
fn the_state_of_a_removed_ripple_is_collected_and_its_table_stays() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    sandbox.pond("[ripples.copy]\nquery = \"FROM src.product\"\nivm = false");
    sandbox.ok("run");
    sandbox.ok("compact --grace 0s");
    assert!(!sandbox.files("catchment/ponds/sales").keys().any(|path| path.iter().any(|part| part == "state")));
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,7");
}

#[test]
fn verify_fails_on_an_output_that_is_wrong_and_a_recompute_mends_it() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    // No command can do this: a direct write makes the table forget its definition, so that is put back behind it.
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 20);
    let store = sandbox.store();
    let outputs = Snapshot::latest(&store, "sales").unwrap().manifest().outputs.clone();
    sandbox.load("sales.total", "product,total\n2,8\n", "--mode upsert");
    let tampering = Transaction::begin(&env, &store, "sales", None).unwrap();
    tampering.edit(|manifest| manifest.outputs = outputs);
    tampering.commit(serde_json::Value::Null).unwrap();

    sandbox.fails("verify", "delta", &["`sales.total`", "--no-ivm"]);
    let (_, shown, _) = sandbox.call("verify");
    assert!(shown.contains("sales.total: DIFFERS, with 1 row missing and 1 extra"), "{shown}");
    assert!(shown.contains("missing: product = 2, total = 7") && shown.contains("sales.priced: matches"), "{shown}");
    sandbox.ok("run --no-ivm");
    sandbox.ok("verify");
}

#[test]
fn the_files_of_a_ponds_last_table_are_collected_too() {
    let sandbox = Sandbox::new();
    for command in ["compact --grace 0s", "compact solo --grace 0s"] {
        sandbox.load("solo.t", "id\n1\n", "--pk id");
        sandbox.ok("drop solo.t");
        sandbox.ok(command);
        assert!(sandbox.files("catchment/ponds/solo/data").is_empty());
    }
}
