//! Runs the scripts in `answers/`, so that a new case needs no Rust.
//!
//! `@name query` makes a table. Any other line that starts at the margin is a query, and the indented lines under it
//! are its rows, or `error: ` and a part of its message. Rows are in order if the query starts with `>`, and sorted as
//! text if not. A query that starts with `?` gives its column names.

use std::fs;

use datafusion::prelude::SessionConfig;

use super::{Tables, query};

/// The lines that a script's query gives: its rows, its column names or its error.
fn answer(tables: &Tables, line: &str, config: SessionConfig) -> Vec<String> {
    let rows = tables.read(&query(line.trim_start_matches(['>', '?']))).and_then(|plan| match &line[..1] {
        "?" => Ok(plan.logical.schema().fields().iter().map(|field| field.name().clone()).collect()),
        ">" => tables.lines_with(&plan, config),
        _ => tables
            .lines_with(&plan, config)
            .map(|lines| lines.into_iter().collect::<std::collections::BinaryHeap<_>>().into_sorted_vec()),
    });
    rows.unwrap_or_else(|error| vec![format!("error: {error}")])
}

#[test]
fn every_query_gives_its_recorded_answer() {
    check_answers(&SessionConfig::new().with_target_partitions(2));
}

/// Batches this small make every group, partition and limit span several of them.
#[test]
fn the_answers_are_the_same_in_tiny_batches_and_with_joins_that_can_spill() {
    let mut config = SessionConfig::new().with_target_partitions(3).with_batch_size(2);
    config.options_mut().optimizer.prefer_hash_join = false;
    check_answers(&config);
}

/// Runs every script under `config`, and fails with a list of all wrong answers.
fn check_answers(config: &SessionConfig) {
    let mut wrong = Vec::new();
    let mut asked = 0;
    for file in fs::read_dir("src/tests/answers").unwrap() {
        let script = fs::read_to_string(file.unwrap().path()).unwrap();
        let mut lines = script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
        let mut tables = Tables::default();
        while let Some(line) = lines.next() {
            if let Some((name, sql)) = line.strip_prefix('@').and_then(|rest| rest.split_once(' ')) {
                tables = tables.with(name, sql);
                continue;
            }
            let wanted: Vec<_> =
                std::iter::from_fn(|| lines.next_if(|next| next.starts_with("  "))).map(|row| &row[2..]).collect();
            let got = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| answer(&tables, line, config.clone())));
            let got = got.unwrap_or_else(|_| vec!["a panic".to_owned()]);
            let message = wanted.first().and_then(|first| first.strip_prefix("error:")).map(str::trim_start);
            let refused = |part| got.first().is_some_and(|first| first.starts_with("error: ") && first.contains(part));
            if !got.iter().map(|row| row.trim_end()).eq(wanted.iter().copied()) && !message.is_some_and(refused) {
                wrong.push(format!("{line}\n  gives {got:?}\n  not   {wanted:?}"));
            }
            asked += 1;
        }
    }
    assert!(asked > 0 && wrong.is_empty(), "{} of {asked} answers are wrong:\n{}", wrong.len(), wrong.join("\n"));
}
