//! `load` Ripples take each file exactly once, and whole.

use std::{
    fs::{self, File},
    io::Write,
    time::Duration,
};

use ripple_engine::{Catchment, Wait};

use crate::sandbox::Sandbox;

const APPEND: &str = "[ripples.t]\nload = 'drops/*.csv'\nwrite = 'append'\n";
const UPSERT: &str = "[ripples.t]\nload = 'drops'\nwrite = 'upsert'\npk = 'id'\n";

fn with_pond(body: &str, files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.pond(body);
    files.iter().for_each(|(name, contents)| sandbox.write(name, contents));
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox) -> String {
    sandbox.ok("run");
    sandbox.rows("sales.t")
}

fn rename(sandbox: &Sandbox, from: &str, to: &str) {
    fs::create_dir_all(sandbox.path(to).parent().unwrap()).unwrap();
    fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
}

#[cfg(unix)]
#[test]
fn a_file_is_the_same_however_it_is_spelled_or_moved() {
    let sandbox = with_pond(APPEND, &[("drops/a.csv", "n\n1\n"), ("other/x", "")]);
    std::os::unix::fs::symlink("drops", sandbox.path("link")).unwrap();
    std::os::unix::fs::symlink("a.csv", sandbox.path("drops/latest.csv")).unwrap();
    let absolute = sandbox.path("drops/*.csv").display().to_string();
    for pattern in ["drops/*.csv", &absolute, "link/*.csv", "other/../drops/a.csv", "./drops", "**/a*.csv"] {
        sandbox.pond(&APPEND.replace("drops/*.csv", pattern));
        assert_eq!(run(&sandbox), "1", "{pattern}");
    }

    // Archived within the pattern's reach, under another name, and then copied with the whole project.
    fs::remove_file(sandbox.path("drops/latest.csv")).unwrap();
    rename(&sandbox, "drops/a.csv", "drops/old/a-done.csv");
    assert_eq!(run(&sandbox), "1");
    let copy = Sandbox::new();
    fs::remove_file(sandbox.path("link")).unwrap();
    for (path, bytes) in sandbox.files("") {
        copy.write(path.strip_prefix(sandbox.path("")).unwrap().to_str().unwrap(), bytes);
    }
    assert_eq!(run(&copy), "1");

    // Another day may bring the very same rows.
    fs::remove_file(copy.path("drops/old/a-done.csv")).unwrap();
    copy.write("drops/a2.csv", "n\n1\n");
    assert_eq!(run(&copy), "1 1");
}

#[test]
fn an_appended_file_may_grow_but_not_change() {
    let sandbox = with_pond(APPEND, &[("drops/a.csv", "n\n1\n"), ("drops/b.csv", "")]);
    assert_eq!(run(&sandbox), "1");
    sandbox.write("drops/a.csv", "n\n1\n2\n13");
    sandbox.write("drops/b.csv", "n\n13\n");
    assert_eq!(run(&sandbox), "1 13 13 2");
    sandbox.write("drops/a.csv", "n\n1\n2\n1375\n4\n");
    assert_eq!(run(&sandbox), "1 13 1375 2 4");

    sandbox.write("drops/b.csv", "n\n14\n");
    sandbox.fails("run", "input", &["b.csv", "has changed", "new name"]);
    rename(&sandbox, "drops/b.csv", "drops/c.csv");
    assert_eq!(run(&sandbox), "1 13 1375 14 2 4");
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_is_open_for_writing_is_waited_for_or_left_for_later() {
    let sandbox = with_pond(APPEND, &[("drops/a.csv", "n\n1\n")]);
    let mut file = File::create(sandbox.path("drops/b.csv")).unwrap();
    file.write_all(b"n\n2\n13").unwrap();
    assert!(sandbox.call("run").2.contains("b.csv is still being written"));
    assert_eq!(sandbox.rows("sales.t"), "1");
    sandbox.fails("load p.t drops/b.csv --pk n", "input", &["b.csv", "still being written"]);

    file.write_all(b"7").unwrap();
    let running = sandbox.command("run").spawn().unwrap();
    std::thread::sleep(Duration::from_millis(300));
    file.write_all(b"5\n").unwrap();
    drop(file);
    assert!(running.wait_with_output().unwrap().status.success());
    assert_eq!(sandbox.rows("sales.t"), "1 1375 2");
}

#[cfg(unix)]
#[test]
fn a_file_that_changes_while_it_is_read_commits_nothing() {
    let sandbox = Sandbox::new();
    sandbox.load("p.t", "id\n1\n2\n3\n", "--pk id");
    // The load has looked at the file by the time that it drains the pipe, which holds less than this.
    let mut load =
        sandbox.command("load p.t in.csv - --mode merge").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let mut pipe = load.stdin.take().unwrap();
    pipe.write_all(format!("id\n9\n{}", "\n".repeat(1 << 20)).as_bytes()).unwrap();
    sandbox.write("in.csv", "id\n1\n4\n5\n6\n");
    drop(pipe);
    let stderr = String::from_utf8(load.wait_with_output().unwrap().stderr).unwrap();
    assert!(stderr.contains("in.csv: it changed while it was read"), "{stderr}");
    assert_eq!(sandbox.rows("p.t"), "1 2 3");
}

#[test]
fn the_files_that_format_1_appended_are_not_appended_again() {
    let sandbox =
        with_pond(APPEND, &[("drops/a.csv", "n\n1\n"), ("far/b.csv", "n\n2\n"), ("drops/c.csv", "n\n3\n4\n")]);
    let entry = |contents: &str| {
        let mut sum = flate2::Crc::new();
        sum.update(contents.as_bytes());
        serde_json::json!([[contents.len(), -34], sum.sum()])
    };
    let far = sandbox.path("far/b.csv").display().to_string();
    let files = serde_json::json!({
        "drops/a.csv": entry("n\n1\n"), far: entry("n\n2\n"), "drops/c.csv": entry("n\n3\n"), "drops/gone.csv": entry("n\n0\n"),
    });
    let note = serde_json::json!({ "settings": "", "changed_at": "2026-03-01T12:00:00.120044Z", "files": files });
    let catchment = Catchment::open(sandbox.path("catchment")).wait().unwrap();
    let pond = catchment.begin("sales").wait().unwrap();
    pond.append_table("t", catchment.query("SELECT range AS n FROM range(4)").wait().unwrap()).wait().unwrap();
    pond.set_note("_ripple/load/t", note.to_string()).unwrap();
    pond.commit().wait().unwrap();

    let absolute = sandbox.path("drops/*.csv");
    sandbox.pond(&APPEND.replace("'drops/*.csv'", &format!("['{}', 'far']", absolute.display())));
    sandbox.write("drops/d.csv", "n\n5\n");
    assert_eq!(run(&sandbox), "0 1 2 3 4 5");
    sandbox.write("drops/gone.csv", "n\n0\n");
    assert_eq!(run(&sandbox), "0 1 2 3 4 5");
    assert_eq!(catchment.begin("sales").wait().unwrap().note("_ripple/load/t"), None);
}

#[test]
fn the_record_stays_out_of_the_manifest_and_goes_with_its_table() {
    let sandbox = with_pond(UPSERT, &[("drops/0.csv", "id\n0\n")]);
    let newest_manifest = || sandbox.files("catchment/ponds/sales/manifests").into_values().next_back().unwrap().len();
    sandbox.ok("run");
    sandbox.write("drops/1.csv", "id\n1\n");
    sandbox.ok("run");
    let with_two_files = newest_manifest();
    (2..300).for_each(|day| sandbox.write(&format!("drops/{day}.csv"), format!("id\n{day}\n")));
    sandbox.ok("run");
    assert!(newest_manifest() < with_two_files + 1000, "{} bytes after {with_two_files}", newest_manifest());
    assert_eq!(sandbox.json("ls")["tables"].as_array().unwrap().len(), 1);

    sandbox.ok("compact sales --grace 0s");
    assert_eq!(sandbox.files("catchment/ponds/sales/data/t.files").len(), 2, "a base and a log");
    sandbox.ok("drop sales.t");
    sandbox.ok("compact sales --grace 0s");
    assert!(sandbox.files("catchment/ponds/sales").keys().all(|path| path.extension().is_none_or(|end| end == "json")));
    assert_eq!(run(&sandbox).split(' ').count(), 300);
}

#[cfg(unix)]
#[test]
fn hundreds_of_files_load_with_few_descriptors_and_only_the_changed_ones_are_read() {
    let sandbox = with_pond("[ripples.t]\nload = 'drops'\npk = 'id'\n", &[]);
    // Each file warns of its title line whenever it is read.
    let save =
        |day: u32, value: u32| sandbox.write(&format!("drops/{day}.csv"), format!("Sales\n\nid,v\n{day},{value}\n"));
    let files_read = || {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "ulimit -n 64 && exec \"$0\" run", env!("CARGO_BIN_EXE_ripple-run")]);
        let output = shell.current_dir(sandbox.path("")).env_remove("RIPPLE_ROOT").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{stderr}");
        stderr.matches(".csv").count()
    };
    (0..360).for_each(|day| save(day, 1));
    assert_eq!(files_read(), 360);
    save(360, 1);
    assert_eq!(files_read(), 1);
    save(7, 100);
    assert_eq!(files_read(), 1);
    fs::remove_file(sandbox.path("drops/8.csv")).unwrap();
    assert_eq!(files_read(), 0);
    assert_eq!(sandbox.rows_of("query 'SELECT count(*), sum(v) FROM sales.t'"), "360,459");
}

#[test]
fn an_upsert_feed_survives_new_columns_new_rules_and_archiving() {
    let files = [("drops/1.csv", "id,v,at\n1,a,5\n2,a,1\n"), ("drops/2.csv", "id,v,at,w\n1,b,2,x\n")];
    let sandbox = with_pond(UPSERT, &files);
    assert_eq!(run(&sandbox), "1,b,2,x 2,a,1,");
    rename(&sandbox, "drops/1.csv", "drops/old/1.csv");
    assert_eq!(run(&sandbox), "1,b,2,x 2,a,1,");
    sandbox.write("drops/old/1.csv", "id,v,at\n1,a,5\n3,c,1.5\n");
    assert_eq!(run(&sandbox), "1,b,2.0,x 3,c,1.5,");

    fs::remove_dir_all(sandbox.path("drops")).unwrap();
    sandbox.pond(&format!("{UPSERT}order_by = 'at'"));
    assert_eq!(run(&sandbox), "1,a,5.0, 3,c,1.5,");
    sandbox.write("drops/3.csv", "id,v,at\n1,d,\n");
    sandbox.fails("run", "delta", &["id = 1", "no value in `at`"]);
    sandbox.pond(&UPSERT.replace("write = 'upsert'", ""));
    sandbox.fails("run", "build", &["archived", "write = \"merge\""]);
}

#[test]
fn debeziums_events_are_a_feed() {
    let schema = r#"{"fields":[{"field":"after","fields":[{"field":"day","name":"io.debezium.time.Date"},
        {"field":"price","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}]}]}"#;
    let first = format!(
        r#"{{"schema":{schema},"payload":{{"after":{{"id":1,"day":20484,"price":"+y4="}},"op":"r","source":{{"lsn":10}}}}}}
        {{"schema":null,"payload":null}}
        {{"before":null,"after":{{"id":2,"day":null,"price":2.5}},"op":"c","source":{{"lsn":11}}}}
        {{"before":null,"after":{{"id":3,"day":null,"price":3.5}},"op":"c","source":{{"lsn":12}}}}"#
    );
    let sandbox = with_pond(&format!("{UPSERT}order_by = 'source.lsn'"), &[("drops/1.json", &first)]);
    assert_eq!(run(&sandbox), "1,2026-01-31,-12.34,10 2,,2.5,11 3,,3.5,12");
    sandbox.write("drops/2.json", r#"[{"before":{"id":2},"after":null,"op":"d","source":{"lsn":20}}, null]"#);
    assert_eq!(run(&sandbox), "1,2026-01-31,-12.34,10 3,,3.5,12");
    sandbox.write("drops/3.json", "null\n");
    sandbox.write(
        "drops/4.json",
        r#"{"after":{"id":2,"price":9.5},"op":"u","source":{"lsn":15}}
        {"before":{"id":3},"after":{"id":4,"price":3.5},"op":"u","source":{"lsn":21}}"#,
    );
    assert_eq!(run(&sandbox), "1,2026-01-31,-12.34,10 4,,3.5,21");

    sandbox.write("drops/5.json", r#"{"op":"t","source":{"lsn":22}}"#);
    sandbox.fails("run", "input", &["5.json", "event 1 truncates"]);
    sandbox.fails("load p.t drops/1.json --pk id", "input", &["Debezium", "--mode upsert"]);
}

#[test]
fn files_with_no_rows_empty_a_table_only_when_allowed() {
    for entry in
        ["[static.t]\npath = 't.csv'\n", "[ripples.t]\nload = 't.csv'\npk = 'id'\n", &UPSERT.replace("drops", "t.csv")]
    {
        let sandbox = with_pond(entry, &[("t.csv", "id\n1\n")]);
        sandbox.ok("run");
        for empty in ["", "id\n"] {
            sandbox.write("t.csv", empty);
            sandbox.fails("run", "input", &["t.csv", "allow_empty"]);
        }
        assert_eq!(sandbox.rows("sales.t"), "1");
        sandbox.pond(&format!("{entry}allow_empty = true"));
        assert_eq!(run(&sandbox), "");
    }
}

#[test]
fn retention_is_unset_when_its_key_is_taken_out() {
    for entry in [APPEND, UPSERT, "[ripples.t]\nload = 'drops'\n", "[ripples.t]\nquery = 'FROM src.s'\n"] {
        let sandbox = with_pond(&format!("{entry}retain_n = 2\nretain_t = '1d'"), &[("drops/a.csv", "id\n1\n")]);
        sandbox.load("src.s", "id\n1\n", "--pk id");
        let retention = || {
            sandbox.ok("run");
            let table = sandbox.json("show sales.t");
            format!("{} {}", table["retain_n"], table["retain_t"])
        };
        assert_eq!(retention(), "2 \"1day\"");
        sandbox.pond(entry);
        assert_eq!(retention(), "null null", "{entry}");
        assert_eq!(sandbox.rows("sales.t"), "1");
    }
}

#[test]
fn replaced_and_deleted_values_leave_the_disk_under_retention() {
    let entry = format!("{UPSERT}retain_n = 0\ndelete_column = 'gone'");
    let sandbox = with_pond(&entry, &[("drops/1.csv", "id,v,gone\n1,hunter2,\n2,hunter2,\n")]);
    sandbox.ok("run");
    let is_on_disk =
        || sandbox.files("catchment").values().any(|bytes| String::from_utf8_lossy(bytes).contains("hunter2"));
    assert!(is_on_disk(), "the search must be able to find a stored value");
    sandbox.write("drops/2.csv", "id,v,gone\n1,new,false\n2,hunter2,true\n");
    assert_eq!(run(&sandbox), "1,new");
    sandbox.ok("compact sales --grace 0s");
    assert!(!is_on_disk());
}
