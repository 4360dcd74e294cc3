//! What Ripples that follow PostgreSQL do without a server. `tests/acceptance/postgres.py` tests them with one.

use std::net::TcpListener;

use ripple_api::{
    Project, Ripple,
    postgres::{Postgres, PostgresTable},
};
use ripple_engine::{Catchment, ErrorKind, Wait};

use crate::sandbox::Sandbox;

const ORDERS: &str = r#"
[ripples.orders]
postgres = "public.orders"

[ripples.units]
query = "SELECT product, sum(quantity) AS units FROM orders GROUP BY product"
"#;
const PUDDLE: &str = r#"
[puddles."sales.orders"]
query = "SELECT range AS id, range % 2 AS product, 1 + range % 4 AS quantity FROM range(20)"
"#;

#[test]
fn local_runs_read_a_puddle_and_never_connect() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    let sandbox = Sandbox::new();
    let call = |line: &str| {
        let variables = [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "ann"), ("PGCONNECT_TIMEOUT", "1")];
        let output = sandbox.command(line).envs(variables).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for (puddle, advice) in [("", "[puddles.\"sales.orders\"]"), (PUDDLE, "has no `pk`")] {
        sandbox.pond(&format!("{ORDERS}{puddle}"));
        let (passed, said) = call("pond test");
        assert!(!passed && said.contains(advice), "{said}");
    }

    sandbox.pond(&format!("{ORDERS}{PUDDLE}pk = 'id'"));
    for line in ["pond hydrate", "pond run", "pond run --ripple units", "pond test --rounds 4"] {
        let (passed, said) = call(line);
        assert!(passed && !said.contains("no round took"), "{line}: {said}");
    }
    assert_eq!(sandbox.rows_of("puddle query 'FROM sales.units ORDER BY 1'"), "0,20 1,30");
    assert!(server.accept().is_err());
}

#[test]
fn the_definition_holds_no_connection_and_no_pk() {
    let sandbox = Sandbox::new();
    for source in ["postgres://ann:hunter2@127.0.0.1/shop", "host=127.0.0.1 password=hunter2"] {
        sandbox.pond(&format!("[ripples.orders]\npostgres = '{source}'"));
        let (code, _, error) = sandbox.call("pond run");
        assert!(code == 1 && error.contains("PGPASSWORD") && !error.contains("hunter2"), "{error}");
    }
    sandbox.pond("[ripples.orders]\npostgres = 'orders'\npk = 'id'");
    sandbox.fails("pond run", "build", &["the pk comes from the table"]);
}

#[test]
fn a_project_uses_its_own_connection_and_hides_the_password() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    let hangs_up = std::thread::spawn(move || drop(server.accept()));
    let settings = [("hostaddr", "127.0.0.1"), ("port", &port), ("user", "ann"), ("password", "hunter2")];
    let postgres = settings.into_iter().fold(Postgres::new(), |postgres, (key, value)| postgres.setting(key, value));
    let project = Project::named("shop").postgres(postgres).ripple(Ripple::postgres(PostgresTable::new("t", "t")));

    let sandbox = Sandbox::new();
    let error = project.run(&Catchment::open(sandbox.path("catchment")).wait().unwrap()).wait().unwrap_err();
    assert!(error.kind() == ErrorKind::Storage && error.to_string().contains(&port), "{error}");
    assert!(!format!("{error} {project:?}").contains("hunter2"));
    hangs_up.join().unwrap();
}
