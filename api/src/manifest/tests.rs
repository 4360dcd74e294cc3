use super::*;
use crate::limits::DEFINITION_BYTES;

const HEAD: &str = "[pond]\nname = \"sales\"\n";

fn parse_bytes(bytes: &[u8]) -> Result<Manifest> {
    Manifest::parse(&DefinitionText::read_from(Path::new(FILE_NAME), bytes)?, Path::new("."))
}

fn fault(body: &str) -> String {
    let error = parse_bytes(format!("{HEAD}{body}").as_bytes()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Build, "{error}");
    error.to_string()
}

#[test]
fn steps_keep_the_order_written_and_give_the_tables_read_and_written() {
    let body = r#"
        [ripples.priced]
        steps = [
          { trickle = "orders.line", alias = "o", p = 1 },
          { join = [{ trickle = "a.b" }, { join = "c", on = ["k", "l"] }], on = { x = "y" }, how = "left" },
          { mutate = { z = "1", a = "2" } },
          { merge = "priced", pk = "id", retain_t = "30d" },
          { append = "log", fail_on_conflict = false },
        ]"#;
    let ripple = parse_bytes(format!("{HEAD}{body}").as_bytes()).unwrap().ripples.remove(0);
    assert_eq!(ripple.reads, ["orders.line", "a.b", "c"]);
    assert_eq!(ripple.writes(), ["priced", "log"]);
    let RippleWork::Steps(chain) = ripple.work else { panic!("not steps") };
    assert!(matches!(&chain.steps[1].0, BuilderStep::Mutate(columns) if columns[0].0 == "z" && columns[1].0 == "a"));
}

#[test]
fn a_mistyped_key_is_shown_with_the_nearest_one() {
    assert_eq!(
        fault("[ripples.a]\nload = \"a.csv\"\nretian_n = 3\n"),
        "unknown key `retian_n` in [ripples.a]; did you mean `retain_n`?\n --> pond.toml:5:1\n5 | retian_n = *\n  | ^^^^^^^^"
    );
}

#[test]
fn each_fault_names_its_cause_and_line() {
    let steps = |steps: &str| format!("[ripples.a]\nsteps = [{{ trickle = \"s.t\" }}, {steps}]");
    for (body, cause, line) in [
        ("[ripple.a]".to_owned(), "did you mean `ripples`?", 3),
        ("[ripples.a]\nstep = []".into(), "did you mean `steps`?", 4),
        ("[ripples.a]\nsteps = []".into(), "must name a source", 4),
        ("[ripples.a]\nload = \"a\"\nquery = \"b\"".into(), "both `load` and `query`", 5),
        ("[ripples.a]\nload = \"a\"\nwrite = \"merg\"".into(), "did you mean `merge`?", 5),
        ("[ripples.a]\nload = \"a\"\nretain_n = -1".into(), "must be a count", 5),
        ("[ripples.a]\nload = \"a\"\ntypes = { a = \"DOUBEL\" }".into(), "did you mean `DOUBLE`?", 5),
        ("[ripples.a]\nsql = \"SELECT 1\"".into(), "inline SQL goes in `query`", 4),
        ("[ripples.a]\nquery = \"FROM s.t\"\nreads = []".into(), "reads `s.t`; add it", 5),
        ("[ripples.a]\nquery = \"FROM s.t\"\nreads = [\"s.t\", \"s.u\"]".into(), "does not read `s.u`", 5),
        (steps("{ fliter = \"x\" }"), "did you mean `filter`?", 4),
        (steps("{ filter = \"x\" }"), "last step must write", 4),
        (steps("{ join = \"s.u\" }"), "needs `on`", 4),
        (steps("{ merge = \"a\", log_drops = true }"), "unknown key `log_drops`", 4),
        ("[ripples.'../x']\nload = 'a'".into(), "cannot name a table", 3),
        ("[sources]\n'../x' = '1.0.0'".into(), "cannot name a Pond", 4),
        ("[sources]\norders = \"one\"".into(), "not a version", 4),
        ("[puddles.orders.line]\npath = \"a\"".into(), "[puddles.\"orders.line\"]", 3),
        ("version =\u{a0}\"1.0.0\"".into(), "no-break space", 3),
    ] {
        let message = fault(&body);
        assert!(message.contains(cause) && message.contains(&format!("pond.toml:{line}:")), "{body}\n{message}");
    }
}

#[test]
fn a_fault_shows_no_credential() {
    let long = "x".repeat(200);
    for body in [
        "[puddles.'a.b']\ncatchment = 'prod'\nsecret_access_key = 'hunter2'".to_owned(),
        "[ripples.a]\nsql = 's3://key:hunter2@bucket/a.sql'".into(),
        "[ripples.a]\nload = 's3://bucket/a.csv?signature=hunter2".into(),
        format!("[ripples]\na = {{ load = 's3://key:{long}hunter2@bucket/a', typo = 1 }}"),
    ] {
        let message = fault(&body);
        assert!(!message.contains("hunter2") && message.contains("*******"), "{message}");
    }
}

#[test]
fn a_fault_shows_no_value_of_an_unknown_key() {
    for body in [
        "pwd = 'hunter2'",
        "Auth.Header = \"Bearer hunter2\"",
        "dsn = hunter2",
        "login: hunter2",
        "hunter2",
        "pin = [\n'a',\n'hunter2' 'b']",
        "pem = \"\"\"\nhunter2 \\q\n\"\"\"",
        "version = 1 # it was hunter2",
        "[sources]\npw = 'hunter2'",
        "[sources]\npw = 20242024",
        "[ripples]\npin = 20242024",
        "[ripples]\na = { steps = 7, login = { user = 'u', pw = 'hunter2' } }",
        "[ripples.a]\nsteps = [{ trickle = 's.t', p = 'x' }, { merge = 'a', pw = 'hunter2' }]",
    ] {
        let message = fault(body);
        assert!(!message.contains("hunter") && !message.contains("2024") && message.contains('*'), "{message}");
    }
    let message = fault("[ripples.a]\nsteps = [{ trickle = 's.t' }, { join = 's.u', how = 'left', pw = 'x' }]");
    assert!(message.contains("[{ trickle = 's.t' }, { join = 's.u', how = 'left', pw = '*' }]"), "{message}");
}

#[test]
fn keys_of_duckstrings_server_are_ignored() {
    let body = "type = \"outlet\"\nsource_retries = 2\n[sources]\na = \"1.2.0?\"\n[serve]\ntables = [\"x\"]\n";
    assert_eq!(parse_bytes(format!("{HEAD}{body}").as_bytes()).unwrap().sources, ["a"]);
}

#[test]
fn the_file_may_be_saved_on_windows() {
    let text = format!("\u{feff}{}", HEAD.replace('\n', "\r\n"));
    assert_eq!(parse_bytes(text.as_bytes()).unwrap().name, "sales");
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse_bytes(&utf16).unwrap().name, "sales");
}

#[test]
fn size_and_depth_are_limited() {
    let padded = |size: usize| format!("{HEAD}{}", "#".repeat(size - HEAD.len()));
    assert!(parse_bytes(padded(DEFINITION_BYTES).as_bytes()).is_ok());
    assert_eq!(parse_bytes(padded(DEFINITION_BYTES + 1).as_bytes()).unwrap_err().kind(), ErrorKind::Limit);
    let nested = |depth| format!("{HEAD}[serve]\nx = {}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(parse_bytes(nested(80).as_bytes()).is_ok());
    for depth in [81, 100_000] {
        assert_eq!(parse_bytes(nested(depth).as_bytes()).unwrap_err().kind(), ErrorKind::Limit);
    }
}
