//! What `pond test` found.

use std::fmt;

use serde::Serialize;

use super::TestOptions;
use crate::output::text::counted;

/// What a test of a Pond found. Displayed, it shows each check, the rows that differed, and the seed.
#[derive(Debug, Clone, Serialize)]
#[must_use = "a test that found wrong rows is not an error; ask `passed`"]
pub struct TestReport {
    pond: String,
    seed: u64,
    rounds: usize,
    /// The number of times that a table was maintained incrementally.
    incremental_updates: usize,
    passed: bool,
    checks: Vec<Check>,
}

/// One line of the report. It has passed if `failure` is `None`.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub name: String,
    pub failure: Option<String>,
}

impl TestReport {
    pub(super) fn new(pond: &str, options: &TestOptions, incremental_updates: usize, checks: Vec<Check>) -> Self {
        let (&TestOptions { seed, rounds }, passed) = (options, checks.iter().all(|check| check.failure.is_none()));
        Self { pond: pond.to_owned(), seed, rounds, incremental_updates, passed, checks }
    }

    /// Whether every round matched its recompute, and every declared test held.
    pub fn passed(&self) -> bool {
        self.passed
    }
}

impl fmt::Display for TestReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, failure } in &self.checks {
            match failure {
                None => writeln!(f, "ok      {name}")?,
                Some(failure) => writeln!(f, "FAILED  {name}\n        {}", failure.replace('\n', "\n        "))?,
            }
        }
        let failed = self.checks.iter().filter(|check| check.failure.is_some()).count();
        let passed = self.checks.len() - failed;
        let updates = counted(self.incremental_updates as u64, "incremental update");
        let pond = &self.pond;
        let seed = self.seed;
        let rounds = self.rounds;
        write!(f, "\n{pond}: {passed} passed, {failed} failed, {updates} (--seed {seed} --rounds {rounds})")
    }
}
