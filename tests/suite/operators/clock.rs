//! `now()` and `current_date`.

use chrono::{DateTime, TimeDelta};
use ripple_engine::{Pond, Strategy, TableReport, Wait};

use crate::support::Lake;

const QUERIES: [&str; 7] = [
    "SELECT id FROM src.t WHERE day > current_date - 30",
    "SELECT id FROM src.t WHERE date_diff('day', day, current_date) BETWEEN 0 AND 29",
    "SELECT id FROM src.t WHERE day + INTERVAL 30 DAY > now() AND day <= now()",
    "SELECT id FROM src.t a WHERE EXISTS (FROM src.t b WHERE b.id = a.id AND now() - b.day::TIMESTAMPTZ < INTERVAL 30 DAY)",
    "SELECT id FROM src.t WHERE id >= 0 AND (day IS NULL OR day > current_date - 30)",
    "SELECT id FROM src.t GROUP BY id HAVING count(*) FILTER (WHERE NOT current_date - day >= 30) = 1",
    "SELECT id FROM (SELECT id, current_date - day AS age FROM src.t) WHERE age < 30",
];

async fn ripples(pond: &Pond) -> ripple_engine::Result<()> {
    for (number, sql) in QUERIES.iter().enumerate() {
        pond.query(*sql).merge(format!("q{number}")).await?;
    }
    Ok(())
}

/// Runs the queries so many hours after the start of 1970.
fn run_at(lake: &Lake, hours: i64) -> Vec<TableReport> {
    let pond = lake.catchment.begin("out").now(DateTime::UNIX_EPOCH + TimeDelta::hours(hours)).wait().unwrap();
    ripples(&pond).wait().unwrap();
    pond.commit().wait().unwrap().tables
}

/// One row for each of the first `days` days from 1970 on, and one with no day.
fn one_row_a_day(days: u32) -> Lake {
    let lake = Lake::new();
    let rows = format!("SELECT range AS id, DATE '1970-01-01' + range::INT AS day FROM range({days})");
    lake.merge("t", "id", &format!("{rows} UNION ALL SELECT -1, NULL"));
    lake
}

#[test]
fn rows_enter_and_leave_as_the_clock_moves_either_way() {
    let lake = one_row_a_day(100);
    run_at(&lake, 0);
    for today in [50, 51, 20, 300, 99] {
        assert!(run_at(&lake, 24 * today + 7).iter().all(|table| table.strategy == Strategy::Incremental));
        for (number, sql) in QUERIES.iter().enumerate() {
            let last = if [1, 2].contains(&number) { today } else { 99 };
            let mut expected: Vec<_> =
                (0..100).filter(|id| (today - 29..=last).contains(id)).map(|id| id.to_string()).collect();
            expected.sort();
            assert_eq!(lake.read(&format!("FROM out.q{number}")), expected, "day {today}: {sql}");
        }
    }
    // A recompute takes the clock that the outputs were computed for.
    lake.assert_verified("out", ripples);
}

#[test]
fn a_comparison_with_the_clock_is_true_false_or_null_as_a_value() {
    let lake = one_row_a_day(3);
    for (today, expected) in
        [(1, ["-1|NULL", "0|true", "1|false", "2|false"]), (2, ["-1|NULL", "0|true", "1|true", "2|false"])]
    {
        let pond = lake.catchment.begin("out").now(DateTime::UNIX_EPOCH + TimeDelta::days(today)).wait().unwrap();
        pond.query("SELECT id, day < current_date AS is_past FROM src.t").merge("past").wait().unwrap();
        pond.commit().wait().unwrap();
        assert_eq!(lake.read("FROM out.past"), expected);
    }
}

#[test]
fn the_date_changes_nothing_within_a_day() {
    let lake = one_row_a_day(100);
    run_at(&lake, 24 * 50);
    let unchanged: Vec<_> =
        run_at(&lake, 24 * 50 + 23).iter().map(|table| table.strategy == Strategy::Unchanged).collect();
    assert_eq!(unchanged, [true, true, false, false, true, true, true]);
}

#[test]
fn a_new_day_reads_only_the_rows_that_enter_and_leave() {
    let lake = one_row_a_day(40_000);
    run_at(&lake, 24 * 1000);
    for (table, sql) in run_at(&lake, 24 * 1001).iter().zip(QUERIES).take(6) {
        assert!(table.removed == 1 && table.bytes_read < 48 << 10, "{sql}: {table:?}");
    }
}
