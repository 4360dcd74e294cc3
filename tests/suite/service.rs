//! What a service relies on: many tasks writing to one Pond, and users' values in queries.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use futures::future::try_join_all;
use ripple_engine::{
    Catchment, Error, ErrorKind, Param, Pond, Result, Wait,
    chrono::{DateTime, NaiveDate},
};

use crate::support::{Lake, assert_refused, lines};

/// Increments a counter that is stored in a note. An update would be lost if two overlapping runs both committed.
fn increment(pond: &Pond) -> Result<()> {
    pond.set_note("n", (pond.note("n").map_or(0, |n| n.parse::<u32>().unwrap()) + 1).to_string())
}

#[test]
fn runs_queue_without_a_conflict_or_else_race_and_try_again() {
    for (wait, tasks) in [(Duration::MAX, 100), (Duration::ZERO, 4)] {
        let lake = Lake::with(Catchment::options().wait_for_turn(wait));
        let attempts = AtomicU32::new(0);
        let task = |_| {
            lake.catchment.begin("p").run(|pond| {
                attempts.fetch_add(1, Relaxed);
                async move { increment(&pond) }
            })
        };
        let versions: Vec<_> =
            try_join_all((0..tasks).map(task)).wait().unwrap().iter().map(|run| run.version).collect();
        assert_eq!(lake.catchment.begin("p").wait().unwrap().note("n"), Some(tasks.to_string()));
        if !wait.is_zero() {
            assert_eq!((attempts.into_inner(), versions), (tasks, Vec::from_iter(1..=u64::from(tasks))));
        }
    }
}

#[test]
fn a_run_that_loses_the_race_is_made_again_on_the_winners_version() {
    let lake = Lake::with(Catchment::options().wait_for_turn(Duration::ZERO));
    let catchment = &lake.catchment;
    let mut attempts = 0;
    let report = catchment.begin("p").run(|pond| {
        attempts += 1;
        async move {
            if attempts == 1 {
                catchment.begin("p").run(|rival| async move { increment(&rival) }).await?;
            }
            increment(&pond)
        }
    });
    assert_eq!((report.wait().unwrap().version, attempts), (2, 2));
    assert_eq!(catchment.begin("p").wait().unwrap().note("n").as_deref(), Some("2"));
}

#[test]
fn a_run_that_fails_is_not_repeated_and_one_that_has_ended_takes_no_note() {
    let lake = Lake::new();
    let mut attempts = 0;
    let failed = lake.catchment.begin("p").run(|pond| {
        attempts += 1;
        async move { increment(&pond).and(Err::<(), _>(Error::new(ErrorKind::Input, "on purpose"))) }
    });
    assert_refused(failed.wait(), ErrorKind::Input, &["on purpose"]);
    let pond = lake.catchment.begin("p").wait().unwrap();
    assert_eq!((attempts, pond.note("n")), (1, None));
    pond.clone().commit().wait().unwrap();
    assert_refused(increment(&pond), ErrorKind::Build, &["has been committed"]);
}

#[test]
fn a_parameter_stays_one_value() {
    let lake = Lake::new();
    let ask =
        |sql: &str, values: Vec<Param>| values.into_iter().fold(lake.catchment.query(sql), |q, v| q.param(v)).wait();
    for text in ["", "'", "''", "' OR true --", "\\", "\\' $2 /*", "a\r\nb\0é", "$$"] {
        let rows = ask("SELECT 'é$1', /* $2 */\r\n $1 -- $3\n, length($1)", vec![text.into()]);
        assert_eq!(lines(rows.unwrap()), [format!("é$1|{text}|{}", text.chars().count())]);
    }
    let day = NaiveDate::from_ymd_opt(2026, 3, 1).unwrap();
    let time = DateTime::from_timestamp_micros(1_500_001).unwrap();
    for (sql, values, expected) in [
        ("SELECT 1-$2, $1", vec![true.into(), (-5).into()], "6|true"),
        ("SELECT $1, $2", vec![i64::MIN.into(), u64::MAX.into()], "-9223372036854775808|18446744073709551615"),
        ("SELECT $1, $2, $3", vec![0.1.into(), f64::NAN.into(), f64::NEG_INFINITY.into()], "0.1|NaN|-inf"),
        ("SELECT $1 IS NULL, $2", vec![None::<i32>.into(), Some("x").into()], "true|x"),
        (
            "SELECT $1 + 1, epoch_us($2), epoch_us($3)",
            vec![day.into(), time.into(), time.naive_utc().into()],
            "2026-03-02|1500001|1500001",
        ),
        ("FROM range(9) WHERE range > $1 ORDER BY 1 LIMIT $2", vec!["3".into(), 1.into()], "4"),
    ] {
        assert_eq!(lines(ask(sql, values).unwrap()), [expected], "{sql}");
    }
    assert_refused(ask("SELECT $2", vec![1.into()]), ErrorKind::Query, &["`$2` has no value"]);
    assert_refused(ask("SELECT '$1'", vec![1.into()]), ErrorKind::Query, &["no `$1`"]);
}
