//! Fuzzes the metrics, steps and other entries of `pond.toml`.

use std::{fmt::Display, str::FromStr};

use rand::Rng;
use ripple_engine::{Acc, Agg, Error, ErrorKind, ParseError, Result, Wait};

use super::{
    Random, fuzz,
    mutate::{mutate, pick, repeated},
};
use crate::{
    TestOptions,
    project::{Definition, Project},
};

/// Metrics for an `aggregate` step.
const AGGREGATES: &[&str] = &[
    "count(*)",
    "sum(n)",
    "mean(x = x)",
    "product(x)",
    "min(t)",
    "argmax(t, by => d)",
    "stddev(x, 'pop')",
    "covariance(n, x, how = 'sample')",
    "ols_slope(\"n\", x)",
    "weighted_average(x, n)",
    "bit_or(s0.n)",
];
/// Metrics for an `accumulate` step.
const RUNNING: &[&str] = &[
    "count()",
    "sum(x)",
    "first(t)",
    "max(d)",
    "ema(x, 0.5)",
    "tema(x, lam = 2e-1)",
    "prev(t)",
    "lag(n, 2)",
    "convolution(x, [0.5, -1, +2])",
];
/// Steps for the middle of a Ripple.
const STEPS: &[&str] = &[
    "{ join = 'src.b', on = 'k', how = 'left', alias = 'b', p = 0.5 }",
    "{ join = [{ trickle = 'src.b' }, { join = 'src.b', on = ['k'], how = 'semi' }], on = { 's0.k' = 'k' } }",
    "{ filter = 'n > 1 AND x IS NOT NULL' }",
    "{ mutate = { y = 'n * 2', t = 'upper(t)' } }",
    "{ select = ['id, k, n', 'x, t, d'] }",
    "{ alias = 'a' }, { sql = 'SELECT * FROM a ORDER BY id LIMIT 3' }",
    "{ merge = 'half', pk = 'id' }",
];
/// Steps for the end of a Ripple.
const TERMINALS: &[&str] = &[
    "{ merge = 'out', pk = ['id'], retain_n = 2, retain_t = '30d', key_filter = false }",
    "{ merge = 'out', pk = 'id', cluster_by = ['k', 'n'], cluster_bits = 8, interleave = true, ivm = false }",
    "{ append = 'out', pk = 'id', fail_on_conflict = false, log_drops = true, replace_schema = true }",
];
/// Other entries of a manifest, which are read and checked but not run.
const ENTRIES: &[&str] = &[
    "",
    "[ripples.q]\nquery = 'FROM src.a JOIN out USING (id)'\nreads = ['src.a']\nparents = 'r'\nwrite = 'append'",
    "[ripples.l]\nload = ['a.csv']\ntypes = 'a=DECIMAL(10,2),b=DATE'\ndelimiter = 'tab'\nskip = 0x10\nnull = ['-']",
    "[static.s]\npath = 'a.csv'\nencoding = 'utf-16le'\ntypes = { a = 'INT' }\ndate_order = 'dmy'",
    "[puddles.\"src.a\"]\ncatchment = 'prod'\nlimit = 1_000\npk = 'id'\n[tests.t]\ntable = 'out'\nexpect = 'a.csv'",
];
/// Tokens that an edit may insert.
const WORDS: &[&str] = &[
    "id",
    "k",
    "n",
    "x",
    "t",
    "d",
    "s1",
    "src",
    "out",
    "trickle",
    "join",
    "along",
    "by",
    "merge",
    "append",
    "full",
    "anti",
    "sum",
    "lag",
    "bool_and",
    "var",
    "how",
    "=>",
    "*",
    "[]",
    "{}",
    "''",
    "_duckstring_d",
    "__changelog",
    "[[",
    ".a",
];

/// The text of a metric, perhaps damaged.
fn metric(random: &mut Random) -> String {
    let list = if random.random() { AGGREGATES } else { RUNNING };
    let text = pick(random, list);
    mutate(random, text, WORDS, 4)
}

/// A Ripple of random steps over the tables `src.a` and `src.b`.
fn ripple(random: &mut Random) -> String {
    let mut steps = vec!["{ trickle = 'src.a', p = 1 }".to_owned()];
    steps.extend((0..random.random_range(0..3)).map(|_| pick(random, STEPS).to_owned()));
    if random.random_ratio(1, 10) {
        let step = pick(random, STEPS);
        steps.push(repeated(random, &format!("{step},")) + step);
    }
    let metrics = |random: &mut Random, list| {
        let [one, other] = [0, 2].map(|edits| {
            let text = pick(random, list);
            mutate(random, text, WORDS, edits)
        });
        format!("{{ m = {one:?}, o = {other:?} }}")
    };
    steps.push(match random.random_range(0..3) {
        0 => format!("{{ aggregate = {}, by = 'k' }}, {{ merge = 'out' }}", metrics(random, AGGREGATES)),
        1 => format!(
            "{{ along = 'd' }}, {{ accumulate = {}, by = ['k'] }}, {}",
            metrics(random, RUNNING),
            pick(random, TERMINALS)
        ),
        _ => pick(random, TERMINALS).to_owned(),
    });
    format!("[ripples.r]\nsteps = [\n{}\n]\n", steps.join(",\n"))
}

const HEAD: &str = "[pond]\nname = 'p'\n[sources]\nsrc = '1.0.0'\n";

/// The tables that the steps read.
const PUDDLES: &str = r#"
[puddles."src.a"]
query = """SELECT range AS id, range % 3 AS k, 7 - range AS n, nullif(range, 4) / 2 AS x, range::VARCHAR AS t,
    DATE '2026-01-01' + range::INT AS d FROM range(12)"""
pk = "id"

[puddles."src.b"]
query = "SELECT range AS k, 'b' || range AS label FROM range(2)"
pk = "k"
"#;

/// A metric that is read must read back from its own text, which is what fingerprints hold.
fn reads_back<T: FromStr<Err = ParseError> + Display>(text: &str) -> Result<()> {
    let spelled = text.parse::<T>()?.to_string();
    assert_eq!(spelled.parse::<T>().unwrap().to_string(), spelled);
    Ok(())
}

#[test]
fn metrics() {
    let check = |text: &String| reads_back::<Agg>(text).or_else(|_| reads_back::<Acc>(text));
    fuzz!(cases: 1000, allowed_errors: &[ErrorKind::Build], make: metric, check: check);
}

/// A manifest is either read, or refused with the place of its fault.
#[test]
fn manifests() {
    let folder = tempfile::tempdir().unwrap();
    let make = |random: &mut Random| {
        let body = ripple(random) + pick(random, ENTRIES);
        HEAD.to_owned() + &mutate(random, &body, WORDS, 2)
    };
    let check = |text: &String| {
        std::fs::write(folder.path().join("pond.toml"), text).unwrap();
        let definition = Definition::new(&Project::at(folder.path()));
        definition.map(drop).inspect_err(|error| assert!(error.to_string().contains("pond.toml"), "{error}"))
    };
    fuzz!(cases: 500, allowed_errors: &[ErrorKind::Build, ErrorKind::Limit], make: make, check: check);
}

/// Steps that run must give, after each round of changes, the same rows as a full recompute.
#[test]
fn steps() {
    let folder = tempfile::tempdir().unwrap();
    let make = |random: &mut Random| {
        let ripple = ripple(random);
        let edits = usize::from(random.random_ratio(1, 3));
        [HEAD, &mutate(random, &ripple, WORDS, edits), PUDDLES].concat()
    };
    let check = |text: &String| {
        std::fs::write(folder.path().join("pond.toml"), text).unwrap();
        let report = Project::at(folder.path()).test(TestOptions::default().rounds(3)).wait()?;
        // A round may fail with an error, as when a change reaches an append output. It must never give wrong rows.
        if report.to_string().contains("FAILED  every round runs") {
            return Err(Error::new(ErrorKind::Delta, report.to_string()));
        }
        assert!(report.passed() && report.to_string().contains("equals its recompute"), "{report}");
        Ok(())
    };
    const ERRORS: &[ErrorKind] = &[ErrorKind::Build, ErrorKind::Delta, ErrorKind::Query, ErrorKind::Limit];
    fuzz!(cases: 80, allowed_errors: ERRORS, make: make, check: check);
}
