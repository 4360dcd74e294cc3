//! `run`, `explain` and `demo`.

use crate::sandbox::{SALES, Sandbox};

#[test]
fn ripples_run_in_the_order_that_their_reads_imply_and_then_incrementally() {
    let sandbox = Sandbox::with_sales();
    assert_eq!(sandbox.strategies("run"), "priced:first_run total:first_run");
    assert_eq!(sandbox.strategies("run"), "priced:unchanged total:unchanged");
    sandbox.load("src.product", "product,price\n2,8\n", "--mode upsert");
    assert_eq!(sandbox.strategies("run --ripple priced --threads 1 --memory-limit 64MiB"), "priced:incremental");
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,7");
    assert_eq!(sandbox.strategies("run --require-incremental"), "priced:unchanged total:incremental");
    assert_eq!(sandbox.strategies("run --no-ivm"), "priced:ivm_off total:ivm_off");
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,8");
    sandbox.fails("run --ripple prices", "build", &["did you mean `priced`?"]);

    sandbox.pond(&SALES.replace("quantity * price", "price"));
    let (code, _, message) = sandbox.call("run --require-incremental");
    assert!(code == 1 && message.contains("definition_changed"), "{message}");
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,8");
}

#[test]
fn a_fault_is_shown_at_its_line_and_undoes_the_whole_run() {
    let sandbox = Sandbox::with_sales();
    sandbox.ok("run");
    sandbox.load("src.product", "product,price\n2,8\n", "--mode upsert");
    sandbox.write("late.sql", "SELECT product,\n       totl\nFROM total");
    let steps = |step: &str| {
        format!("steps = [\n{{ trickle = \"total\" }},\n{step},\n{{ merge = \"late\", pk = \"product\" }}]")
    };
    for (ripple, kind, parts) in [
        (steps("{ filter = \"totl > 1\" }"), "build", &["did you mean `total`?", "pond.toml:8:1"][..]),
        (steps("{ filter = \"total >\" }"), "build", &["Ripple `sales.late`", "pond.toml:8:1"]),
        (steps("{ select = \"1 AS product\" }"), "delta", &["product", "pond.toml:9:1"]),
        ("sql = \"late.sql\"".into(), "build", &["did you mean `total`?", "late.sql:2:8"]),
        ("query = '''\nSELECT product,\n  totl FROM total'''".into(), "build", &["pond.toml:8:3", "|   ^^^^\n"]),
        ("query = \"FROM other.t\"".into(), "build", &["`other` is not a declared Source"]),
        ("query = \"FROM src.lines\"".into(), "build", &["did you mean"]),
        ("query = \"SELECT 1\"\nparents = [\"totals\"]".into(), "build", &["did you mean `total`?"]),
        ("query = \"FROM loop\"\n[ripples.loop]\nquery = \"FROM late\"".into(), "build", &["late -> loop -> late"]),
    ] {
        sandbox.pond(&format!("[ripples.late]\n{ripple}\n{SALES}"));
        sandbox.fails("run", kind, parts);
    }
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,7");
}

#[test]
fn a_very_long_list_of_steps_is_refused_without_a_copy_for_each() {
    let sandbox = Sandbox::with_sales();
    let filters = "{ filter = 'id > 0' },".repeat(20_000);
    sandbox.pond(&format!(
        "[ripples.long]\nsteps = [{{ trickle = 'src.line' }}, {filters} {{ merge = 'long', pk = 'id' }}]"
    ));
    sandbox.fails("run", "limit", &["pond.toml:6:"]);
}

#[test]
fn several_ponds_run_sources_first_from_load_ripples_and_static_tables() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "src/pond.toml",
        "\u{feff}[pond]\r\nname = \"src\"\r\n[ripples.line]\r\nload = \"drops/*.csv\"\r\nwrite = \"append\"\r\n\
         [ripples.product]\r\nload = \"products.csv\"\r\npk = \"product\"\r\nnull = \"-\"\r\n",
    );
    sandbox.write("src/drops/1.csv", "product,quantity\n1,2\n");
    sandbox.write("src/products.csv", "product;price\n1;10\n2;-\n");
    sandbox.write("labels.csv", "product,label\n1,one\n");
    sandbox.pond(
        "[static.label]\npath = \"labels.csv\"\n[ripples.total]\n\
         query = \"SELECT label, sum(quantity * price) AS total FROM src.line JOIN src.product USING (product) \
         JOIN label USING (product) GROUP BY label\"\np = 1.0",
    );
    sandbox.ok("run . src");
    assert_eq!(sandbox.strategies("run . src"), "label:unchanged line:unchanged product:unchanged total:unchanged");

    // A file is taken by the run that commits it, and only by that one.
    sandbox.write("src/drops/2.csv", "product,quantity\n1,3\n");
    sandbox.write("src/products.csv", "product;price\n1;10\n1;11\n");
    sandbox.fails("run . src", "delta", &["Ripple `src.product`"]);
    sandbox.write("src/products.csv", "product;price\n1;11\n");
    assert!(sandbox.strategies("run . src").ends_with("total:incremental"));
    assert_eq!(sandbox.rows("sales.total"), "one,55");

    sandbox.write("src/drops/1.csv", "product,quantity\n1,2\n1,100\n");
    sandbox.write("labels.csv", "product,label\n1,uno\n");
    assert!(sandbox.ok("run . src").contains("full (plain_source)"));
    assert_eq!(sandbox.rows("sales.total"), "uno,1155");
}

#[test]
fn ponds_that_read_each_other_take_turns() {
    let sandbox = Sandbox::new();
    let write = |name: &str, source: &str, ripples: &[(&str, &str)]| {
        let ripples = ripples.iter().map(|(name, query)| format!("[ripples.{name}]\nquery = '{query}'\n"));
        let head = format!("[pond]\nname = '{name}'\n[sources]\nsrc = '1.0.0'\n{source} = '1.0.0'\n");
        sandbox.write(&format!("{name}/pond.toml"), head + &ripples.collect::<String>());
    };
    sandbox.load("src.n", "n\n1\n", "--pk n");
    write("a", "b", &[("one", "FROM src.n"), ("three", "SELECT n + 1 AS n FROM b.two")]);
    write("b", "a", &[("two", "SELECT n * 10 AS n FROM a.one")]);
    write("c", "b", &[("four", "FROM b.two")]);
    assert_eq!(sandbox.strategies("run c b a"), "four:first_run one:first_run three:first_run two:first_run");
    sandbox.load("src.n", "n\n2\n", "--mode upsert");
    sandbox.ok("run a b --ripple one+");
    assert_eq!(sandbox.rows("a.three"), "11 21");

    write("b", "a", &[("two", "FROM a.three")]);
    sandbox.fails("run a b", "build", &["each other's Sources"]);
}

#[test]
fn a_file_is_appended_once_from_whichever_folder_the_run_starts_in() {
    let sandbox = Sandbox::new();
    let absolute = sandbox.path("src/far/*.csv");
    let patterns = format!("['./near.csv', '{}']", absolute.display());
    sandbox.write("src/pond.toml", format!("[pond]\nname = 'src'\n[ripples.t]\nload = {patterns}\nwrite = 'append'"));
    sandbox.write("src/near.csv", "n\n1\n");
    sandbox.write("src/far/1.csv", "n\n2\n");
    sandbox.ok("run src");
    sandbox.ok(&format!("run '{}'", sandbox.path("src").display()));
    let inside = sandbox.command("run --root ../catchment").current_dir(sandbox.path("src")).output().unwrap();
    assert!(inside.status.success());
    assert_eq!(sandbox.rows("src.t"), "1 2");

    // Saved again as it was, it is the same file. With other rows it is not, even at the same size.
    sandbox.write("src/near.csv", "n\n1\n");
    assert_eq!(sandbox.call("run src").2, "");
    sandbox.write("src/near.csv", "n\n3\n");
    sandbox.fails("run src", "input", &["near.csv", "has changed"]);
}

#[test]
fn a_loaded_table_that_something_else_changed_is_loaded_again() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "id,n\n1,1\n");
    for (entry, table) in [("[static.a]\npath", "sales.a"), ("[ripples.b]\npk = 'id'\nload", "sales.b")] {
        sandbox.pond(&format!("{entry} = 't.csv'"));
        sandbox.ok("run");
        sandbox.load(table, "id,n\n1,2\n", "");
        sandbox.ok("run");
        assert_eq!(sandbox.rows(table), "1,1");
        let version = || sandbox.json("run")["ponds"][0]["version"].clone();
        assert_eq!(version(), version());
    }
}

#[test]
fn a_change_log_in_any_letter_case_waits_for_its_table() {
    let sandbox = Sandbox::with_sales();
    sandbox.pond(&format!("[ripples.audit]\nquery = 'SELECT count(*) AS n FROM TOTAL__CHANGELOG'\n{SALES}"));
    assert_eq!(sandbox.json("run")["ponds"][0]["tables"][2]["table"], "audit");
}

#[test]
fn explain_foretells_the_next_run_and_writes_nothing() {
    let sandbox = Sandbox::with_sales();
    sandbox.write("labels.csv", "product,label\n1,one\n");
    sandbox.pond(&format!("[static.label]\npath = \"labels.csv\"\n[ripples.named]\nquery = \"FROM label\"\n{SALES}"));
    let before = sandbox.files("catchment");
    let text = sandbox.ok("explain");
    assert!(
        text.contains("next run: full (first_run)") && text.contains("index: ") && text.contains("src.product"),
        "{text}"
    );
    assert_eq!(sandbox.files("catchment"), before);
    sandbox.ok("run");
    sandbox.load("src.product", "product,price\n2,8\n", "--mode upsert");
    assert_eq!(sandbox.strategies("explain"), sandbox.strategies("run"));
    sandbox.write("labels.csv", "product,label\n1,uno\n");
    assert_eq!(sandbox.strategies("explain"), sandbox.strategies("run"));

    sandbox.pond("[ripples.odd]\nquery = \"SELECT id FROM src.line WHERE CAST(id AS TEXT) <> '\\\"]<b>;'\"");
    let chart = sandbox.ok("explain --format mermaid");
    assert!(
        chart.starts_with("flowchart") && chart.contains("#34;#93;#60;b#62;#59;") && !chart.contains("<b>"),
        "{chart}"
    );
}

#[test]
fn the_demo_runs_incrementally_and_leaves_a_pond_that_verifies() {
    let sandbox = Sandbox::new();
    let demo = sandbox.json("demo --rows 1000");
    for table in 0..3 {
        assert_eq!(demo["runs"][1]["tables"][table]["strategy"], "incremental");
        assert_eq!([&demo["runs"][2]["tables"][table]["added"], &demo["runs"][2]["tables"][table]["removed"]], [0, 0]);
    }
    sandbox.ok("verify ripple-demo --root ripple-demo/catchment");
    assert!(sandbox.ok("demo --rows 200").contains("cd ripple-demo-2"));
    sandbox.fails("demo ripple-demo", "build", &["already"]);
}

#[cfg(not(feature = "cluster"))]
#[test]
fn without_the_feature_the_cluster_commands_say_how_to_get_it() {
    for line in ["cluster scheduler", "cluster executor", "run --cluster http://127.0.0.1:1"] {
        Sandbox::new().fails(line, "build", &["--features cluster"]);
    }
}

#[test]
fn a_load_ripple_says_how_to_settle_a_file_and_notices_a_new_mode() {
    let sandbox = Sandbox::new();
    sandbox.write("days.csv", "day\n01/02/2024\n");
    let ripple = "[ripples.days]\nload = 'days.csv'\n";
    sandbox.pond(ripple);
    sandbox.fails("run", "input", &["days.csv, line 2", "date_order = "]);
    sandbox.pond(&format!("{ripple}date_order = 'dmy'"));
    sandbox.ok("run");
    sandbox.pond(&format!("{ripple}date_order = 'dmy'\nwrite = 'append'"));
    sandbox.fails("run", "build", &["is a merge Trickle"]);
}
