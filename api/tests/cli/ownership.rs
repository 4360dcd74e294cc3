//! Which Ripple a table belongs to, and what follows when that Ripple or the table goes.

use crate::sandbox::Sandbox;

#[test]
fn no_kind_of_ripple_takes_over_a_loaded_table() {
    let sandbox = Sandbox::new();
    sandbox.load("sales.customer", "id,name\n1,Ada\n", "--pk id");
    sandbox.write("other.csv", "id,name\n2,Bo\n");
    for entry in [
        "[ripples.customer]\nquery = 'SELECT 2 AS id'",
        "[ripples.customer]\nload = 'other.csv'\npk = 'id'",
        "[static.customer]\npath = 'other.csv'",
    ] {
        sandbox.pond(entry);
        sandbox.fails("run", "build", &["ripple-run drop sales.customer"]);
        assert_eq!(sandbox.rows("sales.customer"), "1,Ada");
    }
    sandbox.ok("drop sales.customer");
    sandbox.ok("run");
    assert_eq!(sandbox.rows("sales.customer"), "2,Bo");
}

#[test]
fn the_table_of_a_removed_ripple_cannot_be_read_in_any_pond_until_it_is_written_again() {
    for body in ["query = 'SELECT 1 AS id'", "load = 'ids.csv'\npk = 'id'"] {
        let sandbox = Sandbox::new();
        sandbox.write("ids.csv", "id\n1\n");
        let other = "[pond]\nname = 'other'\n[sources]\nsales = '1.0.0'\n[ripples.copy]\nquery = 'FROM sales.old'";
        sandbox.write("other/pond.toml", other);
        let define = |name: &str, read: &str| {
            sandbox.pond(&format!("[ripples.{name}]\n{body}\n[ripples.reader]\nquery = 'FROM {read}'"));
        };
        define("old", "old");
        sandbox.ok("run . other");

        define("new", "old");
        sandbox.fails("run", "build", &["sales.old", "removed"]);
        define("new", "new");
        sandbox.ok("run");
        sandbox.fails("run other", "build", &["sales.old", "removed"]);
        assert_eq!(sandbox.json("show sales.old")["retired"], true);

        let listed = sandbox.json("ls sales")["tables"].clone();
        let old = listed.as_array().unwrap().iter().find(|table| table["table"] == "old").unwrap();
        assert!(old["ripple"] == "old" && old["retired"] == true, "{old}");
        for command in ["query 'FROM sales.OLD'", "query 'FROM sales.old__changelog'", "export sales.old kept.parquet"]
        {
            let (code, _, warnings) = sandbox.call(command);
            assert!(code == 0 && warnings.contains("`sales.old` is no longer updated"), "{command}: {warnings}");
        }
        assert_eq!(sandbox.call("query 'FROM sales.new'").2, "");

        sandbox.ok("load sales.old kept.parquet --mode merge");
        sandbox.ok("run . other");
        assert_eq!(sandbox.rows("other.copy"), "1");
    }
}

#[test]
fn drop_names_the_readers_that_it_breaks() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    let (code, out, warnings) = sandbox.call("drop src.product src.PRODUCT --json");
    assert!(code == 0 && warnings.contains("`sales.priced` reads `src.product`"), "{warnings}");
    let readers = [serde_json::json!({ "pond": "sales", "name": "priced", "table": "src.product" })];
    let expected = serde_json::json!({ "dropped": ["src.product"], "readers": readers });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&out).unwrap(), expected);

    // A reader that is dropped together with its table is not broken.
    assert_eq!(sandbox.call("drop sales.priced sales.total").2, "");
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_terminal_drop_asks_before_it_breaks_a_reader() {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    for (arguments, answer, tables_left) in
        [("src.line", "\n", 2), ("src.line", "y\n", 1), ("src.product --yes", "", 0)]
    {
        // util-linux's `script` runs a command on a terminal of its own.
        let mut script = Command::new("script");
        script.args(["-qc", &format!("\"$BINARY\" drop {arguments}"), "/dev/null"]);
        script.env("BINARY", env!("CARGO_BIN_EXE_ripple-run")).env_remove("RIPPLE_ROOT").current_dir(sandbox.path(""));
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        script.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
        let shown = String::from_utf8(script.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(shown.contains("Drop anyway?"), !answer.is_empty(), "{shown}");
        let tables = sandbox.json("ls")["tables"].clone();
        assert_eq!(tables.as_array().unwrap().iter().filter(|table| table["pond"] == "src").count(), tables_left);
    }
}

#[test]
fn ripples_in_python_are_never_skipped_in_silence() {
    let sandbox = Sandbox::new();
    sandbox.write("src/pond.py", "");
    sandbox.pond("");
    for command in ["run", "explain", "pond run", "pond test"] {
        sandbox.fails(command, "build", &["pond.py", "Python"]);
    }
    sandbox.pond("[ripples.one]\nquery = 'SELECT 1 AS id'");
    let (code, _, warnings) = sandbox.call("run");
    assert!(code == 0 && warnings.contains("pond.py"), "{warnings}");
    sandbox.write("src/pond.py", "from ripple_engine import ripple");
    sandbox.fails("run", "build", &["pond.py", "pip install"]);
}

#[test]
fn names_may_be_in_any_script() {
    let sandbox = Sandbox::new();
    for name in ["बिक्री", "ลูกค้า"] {
        sandbox.load(&format!("{name}.{name}"), &format!("{name}\n1\n"), &format!("--pk {name}"));
        assert_eq!(sandbox.rows_of(&format!("query 'SELECT {name} FROM {name}.{name}'")), "1");
    }
}
