//! The binary as a process: killed, interrupted, cut off from its reader, and beside its rivals.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::sandbox::{SALES, Sandbox};

/// Ends the process even if the test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// `RIPPLE_KILLS` sets the number of kills, for a longer hunt.
#[test]
fn a_killed_process_leaves_every_table_all_old_or_all_new() {
    const LINES: u64 = 300;
    let kills = std::env::var("RIPPLE_KILLS").map_or(18, |count| count.parse().unwrap());
    let sandbox = Sandbox::with_sales();
    // In version n of the lines, every quantity is n and every price is 1.
    let lines = |version: u64| {
        (0..LINES).fold("id,product,quantity\n".to_owned(), |csv, id| csv + &format!("{id},{},{version}\n", id % 2))
    };
    sandbox.load("src.product", "product,price\n0,1\n1,1\n", "");
    sandbox.load("src.line", &lines(1), "");
    sandbox.ok("run");
    let versions = || {
        let row = sandbox.rows_of(
            "query 'SELECT * FROM (SELECT count(*) AS a, min(quantity) AS b, max(quantity) AS c FROM src.line), \
             (SELECT count(*) AS d, min(revenue) AS e, max(revenue) AS f FROM sales.priced), (SELECT sum(total) AS g FROM sales.total)'",
        );
        let row: Vec<u64> = row.split(',').map(|value| value.parse().unwrap()).collect();
        let source = row[1];
        let output = row[4];
        assert_eq!(row, [LINES, source, source, LINES, output, output, LINES * output]);
        (source, output)
    };

    // Each command's kills close in on its commit: later after one that came too soon, and sooner otherwise.
    let commands = ["load src.line in.csv", "run", "compact --grace 0s"];
    let mut random = StdRng::seed_from_u64(1);
    let mut delays = [Duration::from_millis(40); 3];
    let mut source = 1;
    let mut output = 1;
    let mut killed = 0;
    for round in 0..kills {
        let which = round % 3;
        let next = source + 1;
        sandbox.write("in.csv", lines(next));
        if which > 0 {
            sandbox.ok(commands[0]);
            source = next;
        }
        let mut child = Running(sandbox.command(commands[which]).spawn().unwrap());
        let deadline = Instant::now() + delays[which].mul_f64(random.random_range(0.6..1.2));
        while Instant::now() < deadline && child.0.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_micros(200));
        }
        let finished = child.0.try_wait().unwrap();
        drop(child);
        assert!(finished.is_none_or(|status| status.success()), "{} failed", commands[which]);
        killed += usize::from(finished.is_none());
        delays[which] = delays[which].mul_f64(if finished.is_some() { 0.7 } else { 1.3 });

        let landed = [(next, output), (source, source), (source, output)][which];
        let found = versions();
        assert!(found == landed || (finished.is_none() && found == (source, output)), "{}: {found:?}", commands[which]);
        (source, output) = found;
    }
    assert!(killed > 0);
    sandbox.ok("run --require-incremental");
    assert_eq!(versions(), (source, source));
    sandbox.ok("verify");
}

#[test]
fn rival_writers_take_turns_and_lose_nothing() {
    let sandbox = Sandbox::new();
    let spawn = |id| {
        sandbox.write(&format!("{id}.csv"), format!("id\n{id}\n"));
        Running(sandbox.command(&format!("load src.t {id}.csv --mode append")).spawn().unwrap())
    };
    for mut writer in (0..6).map(spawn).collect::<Vec<_>>() {
        assert!(writer.0.wait().unwrap().success());
    }
    assert_eq!(sandbox.rows("src.t"), "0 1 2 3 4 5");
}

#[test]
fn a_closed_pipe_ends_a_query_quietly() {
    let sandbox = Sandbox::new();
    let mut child = sandbox.command("query 'FROM range(200000)' --format csv").spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 5]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), &b""[..]));
}

/// The lines of a pipe. They end after a long silence, so that a broken watch fails its test instead of hanging it.
#[cfg(unix)]
fn lines(pipe: impl Read + Send + 'static) -> impl Iterator<Item = String> {
    let (sender, receiver) = std::sync::mpsc::channel();
    thread::spawn(move || BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    std::iter::from_fn(move || receiver.recv_timeout(Duration::from_secs(120)).ok())
}

#[cfg(unix)]
#[test]
fn watch_follows_sources_outlives_a_bad_edit_and_stops_on_ctrl_c() {
    let sandbox = Sandbox::with_sales();
    let mut watcher = Running(sandbox.command("run --watch --interval 20ms --json").spawn().unwrap());
    let mut reports = lines(watcher.0.stdout.take().unwrap());
    let mut messages = lines(watcher.0.stderr.take().unwrap());
    assert!(reports.next().unwrap().contains("first_run"));

    let manifest = sandbox.read("pond.toml");
    sandbox.write("pond.toml", "[pnod]");
    assert!(messages.any(|line| line.starts_with("error[build]")));
    sandbox.load("src.product", "product,price\n2,8\n", "--mode upsert");
    sandbox.write("pond.toml", manifest);
    assert!(reports.any(|report| report.contains("incremental")));
    sandbox.load("src.product", "product,price\n2,9\n", "--mode upsert");
    assert!(reports.any(|report| report.contains("incremental")));
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,9");
    sandbox.ok("drop sales.total");
    assert!(reports.any(|report| report.contains("first_run")));
    assert_eq!(sandbox.rows("sales.total"), "1,50 2,9");

    let signal = Command::new("sh").args(["-c", "kill -INT $0", &watcher.0.id().to_string()]).status();
    assert!(signal.unwrap().success());
    assert_eq!(watcher.0.wait().unwrap().code(), Some(130));
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_no_temporary_or_uncommitted_file() {
    use std::os::unix::fs::PermissionsExt;

    const SLOW: &str = "SELECT md5(repeat(range::VARCHAR, 100)) AS x FROM range(5000000)";
    let cases = [
        (format!("query '{SLOW}' --output out/rows.csv"), "out", "TERM", 143),
        ("pond run".to_owned(), "tmp", "INT", 130),
        ("run".to_owned(), "catchment/ponds/sales/data", "TERM", 143),
    ];
    for (line, watched, signal, code) in cases {
        let sandbox = Sandbox::new();
        sandbox.pond(&format!("[ripples.big]\nquery = '{SLOW}'\nwrite = 'overwrite'"));
        std::fs::create_dir_all(sandbox.path(watched)).unwrap();
        std::fs::create_dir_all(sandbox.path("tmp")).unwrap();
        let mut child = Running(sandbox.command(&line).env("TMPDIR", sandbox.path("tmp")).spawn().unwrap());
        let entries = || Vec::from_iter(sandbox.path(watched).read_dir().unwrap().map(|entry| entry.unwrap().path()));
        while entries().is_empty() {
            assert!(child.0.try_wait().unwrap().is_none(), "{line} ended early");
            thread::sleep(Duration::from_millis(5));
        }
        thread::sleep(Duration::from_millis(100));
        if !watched.starts_with("catchment") {
            assert_eq!(entries()[0].metadata().unwrap().permissions().mode() & 0o077, 0, "{line}");
        }
        let kill = Command::new("sh").args(["-c", "kill -$0 $1", signal, &child.0.id().to_string()]).status();
        assert!(kill.unwrap().success());
        assert_eq!(child.0.wait().unwrap().code(), Some(code), "{line}");
        assert!(
            sandbox.files(watched).is_empty() && sandbox.path("tmp").read_dir().unwrap().next().is_none(),
            "{line}"
        );
    }
}

#[test]
fn a_watch_serves_its_metrics_on_loopback() {
    let sandbox = Sandbox::with_sales();
    sandbox.pond(&format!("{SALES}[checks.'say \"no\"']\nquery = \"FROM priced WHERE revenue < 0\""));
    let mut watch = Running(sandbox.command("run --watch --interval 20ms --metrics 0").spawn().unwrap());
    let mut notes = BufReader::new(watch.0.stderr.take().unwrap()).lines();
    let note = notes.next().unwrap().unwrap();
    let address = note.split('/').nth(2).unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{note}");
    let wait_for = |line: &str| {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let mut connection = TcpStream::connect(address).unwrap();
            connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            let mut metrics = String::new();
            connection.read_to_string(&mut metrics).unwrap();
            if metrics.contains(line) {
                return;
            }
            assert!(Instant::now() < deadline, "no {line} in\n{metrics}");
            thread::sleep(Duration::from_millis(20));
        }
    };
    wait_for("ripple_table_rows{pond=\"sales\",table=\"priced\"} 3");
    wait_for("ripple_fresh_timestamp_seconds{pond=\"sales\"} 1");
    sandbox.load("src.line", "id,product,quantity\n4,2,-1\n", "--mode upsert");
    wait_for("ripple_run_failures_total{pond=\"sales\"} 1");
    wait_for(r#"ripple_check_rows{pond="sales",check="say \"no\""} 1"#);
}

#[test]
fn changes_are_followed_as_json_lines() {
    let sandbox = Sandbox::with_sales();
    let mut follower = Running(sandbox.command("changes src.product --follow").spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    let mut next = |count: usize| lines.by_ref().take(count).map(Result::unwrap).collect::<Vec<_>>();
    let first = next(4);
    assert_eq!([&first[0], &first[3]], [r#"{"version":2,"op":"reset"}"#, r#"{"version":2,"op":"commit"}"#]);
    sandbox.load("src.product", "product,price\n1,11\n", "--mode merge");
    let change = [
        r#"{"version":3,"op":"delete","row":{"product":2,"price":7}}"#,
        r#"{"version":3,"op":"upsert","row":{"product":1,"price":11}}"#,
        r#"{"version":3,"op":"commit"}"#,
    ];
    assert_eq!(next(3), change);
    assert_eq!(sandbox.ok("changes src.product --since 2"), change.join("\n") + "\n");
}
