//! Runs the scripts in `answers/`, so that a new case needs no Rust.
//!
//! `@name query` makes a table. Any other line that starts at the margin is a query, and the indented lines under it
//! are its rows, or `error: ` and a part of its message. Rows are in order if the query starts with `>`, and sorted as
//! text if not. A query that starts with `?` gives its column names.

use std::fs;

use super::{Tables, query};

fn answer(tables: &Tables, line: &str) -> Vec<String> {
    let rows = tables.read(&query(line.trim_start_matches(['>', '?']))).and_then(|plan| match &line[..1] {
        "?" => Ok(plan.logical.schema().fields().iter().map(|field| field.name().clone()).collect()),
        ">" => tables.lines(&plan),
        _ => tables
            .lines(&plan)
            .map(|lines| lines.into_iter().collect::<std::collections::BinaryHeap<_>>().into_sorted_vec()),
    });
    rows.unwrap_or_else(|error| vec![format!("error: {error}")])
}

#[test]
fn every_query_gives_its_recorded_answer() {
    let (mut wrong, mut asked) = (Vec::new(), 0);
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
            let got = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| answer(&tables, line)));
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
