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

        sandbox.ok("export sales.old kept.parquet");
        sandbox.ok("load sales.old kept.parquet --mode merge");
        sandbox.ok("run . other");
        assert_eq!(sandbox.rows("other.copy"), "1");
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
}

#[test]
fn names_may_be_in_any_script() {
    let sandbox = Sandbox::new();
    for name in ["बिक्री", "ลูกค้า"] {
        sandbox.load(&format!("{name}.{name}"), &format!("{name}\n1\n"), &format!("--pk {name}"));
        assert_eq!(sandbox.rows_of(&format!("query 'SELECT {name} FROM {name}.{name}'")), "1");
    }
}
