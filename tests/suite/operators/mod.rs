//! Each operator that reads only part of its state, against a model that shares no code with it, and what it reads.

mod clock;
mod hash_join;
mod less_state;
mod limits;
mod order_statistics;
mod probe_join;
mod range_joins;
mod recursion;
mod strategy;
mod stretches;
mod table;
mod windows;

use ripple_engine::{Pond, Report, Strategy};

use crate::support::Lake;

/// Refreshes `out.q0`, `out.q1` and so on, one for each of `queries`.
#[track_caller]
fn maintain(lake: &Lake, queries: &[impl AsRef<str>]) -> Report {
    lake.run("out", async |pond: &Pond| {
        for (number, sql) in queries.iter().enumerate() {
            pond.query(sql.as_ref()).p(1.0).merge(format!("q{number}")).await?;
        }
        Ok(())
    })
}

/// Asserts that both executors give the `expected` lines for `sql`, which is the query at `number`.
#[track_caller]
fn assert_rows(lake: &Lake, number: usize, sql: &str, mut expected: Vec<String>, seed: u64) {
    expected.sort();
    for (executor, rows) in [("circuit", lake.read(&format!("FROM out.q{number}"))), ("DataFusion", lake.read(sql))] {
        let wrong = rows.iter().zip(&expected).find(|(row, expected)| row != expected);
        let counts = (rows.len(), expected.len());
        assert!(rows == expected, "seed {seed}, {executor}: {sql}\ngot and expected: {wrong:?}, of {counts:?}");
    }
}

/// Asserts that each of `queries` reads about as much for the same change at ten times the rows.
#[track_caller]
fn assert_reads_follow_the_change(queries: &[&str], load: impl Fn(&Lake, u32), change: impl Fn(&Lake, u32)) {
    /// Growth within a few blocks of each index is noise.
    const NOISE_BYTES: u64 = 24 << 10;
    let [small, large] = [4_000, 40_000].map(|rows| {
        let lake = Lake::new();
        load(&lake, rows);
        maintain(&lake, queries);
        change(&lake, rows);
        maintain(&lake, queries).tables
    });
    for ((small, large), sql) in small.iter().zip(&large).zip(queries) {
        assert_eq!(large.strategy, Strategy::Incremental, "{sql}");
        let limit = small.bytes_read * 3 / 2 + NOISE_BYTES;
        assert!(large.bytes_read < limit, "{sql}: {} bytes against {}", large.bytes_read, small.bytes_read);
    }
}

/// A value as a line of `Lake::read` shows it.
fn text(value: Option<impl ToString>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}
