//! The limits of a process: open files and memory.

#![cfg(target_os = "linux")]

use std::{fs, process::Command, thread, time::Duration};

use crate::sandbox::Sandbox;

#[test]
fn a_query_reads_more_bare_files_than_the_process_may_open() {
    let sandbox = Sandbox::new();
    sandbox.ok("query 'SELECT 1 AS n' -o one.parquet");
    let file = fs::read(sandbox.path("one.parquet")).unwrap();
    (0..300).for_each(|n| sandbox.write(&format!("catchment/ponds/bare/data/t{n}.parquet"), &file));
    // In groups, since a query may nest only so deep.
    let union = |parts: &[String]| format!("({})", parts.join(" UNION ALL "));
    let tables = Vec::from_iter((0..300).map(|n| format!("FROM bare.t{n}")));
    let sql = format!("SELECT sum(n) AS total FROM {}", union(&Vec::from_iter(tables.chunks(20).map(union))));

    let script = "ulimit -n 256 && exec \"$0\" query \"$1\" --format csv --root catchment";
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", script, env!("CARGO_BIN_EXE_ripple-run"), &sql])
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "total\n300\n", "{}", String::from_utf8_lossy(&output.stderr));
}

/// The most memory that `line` was seen to have held, in MiB.
fn peak_memory(sandbox: &Sandbox, line: &str) -> u64 {
    let mut child = sandbox.command(&format!("{line} --memory-limit 128MiB --threads 2")).spawn().unwrap();
    let status = format!("/proc/{}/status", child.id());
    let read_peak = || -> Option<u64> {
        fs::read_to_string(&status).ok()?.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
    };
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        peak = read_peak().unwrap_or(peak);
        thread::sleep(Duration::from_millis(1));
    }
    assert!(child.wait().unwrap().success(), "{line}");
    peak / 1024
}

#[test]
fn a_table_of_two_thousand_columns_stays_near_the_memory_limit() {
    let sandbox = Sandbox::new();
    let header = Vec::from_iter((0..2000).map(|n| format!("c{n}"))).join(",");
    for (id, value) in ["1", "1.5"].into_iter().enumerate() {
        sandbox.write("wide.csv", format!("{header}\n{}\n", [value; 2000].join(",")));
        let load = format!("load src.t{id} wide.csv --pk c0");
        for line in [load, format!("export src.t{id} t.parquet")] {
            let peak = peak_memory(&sandbox, &line);
            assert!(peak < 256, "{line} took {peak} MiB");
        }
    }
}
