//! `reduce` and `scan`.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use ripple_engine::{
    Acc, Agg, Builder, ErrorKind, Reason, Strategy, acc, agg,
    fold::{FoldResult, FoldValue},
};

use super::Fixture;
use crate::support::assert_refused;

/// A fold that concatenates the words of a group.
fn joined() -> Agg {
    agg::reduce(String::new(), |text, row| {
        let Some(word) = row.get::<String>("WORD")? else { return Ok(None) };
        text.push_str(&word);
        Ok(Some(text.clone()))
    })
}

#[test]
fn reduce_folds_in_order_and_gives_its_last_output() {
    for ivm in [true, false] {
        let fixture = Fixture::new();
        let run = || {
            let define = |m: Builder| m.select("word, g, t").along("t").aggregate("g", [("text", joined())]);
            fixture.run(|m| define(m).merge("out").ivm(ivm)).unwrap()
        };
        let add = |values: &str| fixture.upsert(&format!("FROM (VALUES {values}) AS t(id, g, t, word)"));
        add("(1, 1, 2, 'c'), (2, 1, 1, 'b'), (3, 1, 1, 'a'), (4, 1, 1, 'a'), (5, 2, 1, 'x'), (6, 2, NULL, NULL)");
        run();
        fixture.assert_same("FROM out.out", "VALUES (1, 'aabc'), (2, NULL)");

        add("(7, 1, 0, 'z'), (8, 3, 0, 'n')");
        fixture.delete(6);
        fixture.delete(4);
        assert_eq!(run().strategy, if ivm { Strategy::Incremental } else { Strategy::Full });
        fixture.assert_same("FROM out.out", "VALUES (1, 'zabc'), (2, 'x'), (3, 'n')");
    }
}

#[test]
fn scan_continues_from_its_stored_state() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    // JSON could hold neither this map's keys nor the infinity.
    let lowest = acc::scan(BTreeMap::<(bool, i64), f64>::from([((true, 0), f64::INFINITY)]), move |lowest, row| {
        counted.fetch_add(1, Relaxed);
        let id = row.get::<i64>("id")?.ok_or("no id")?;
        lowest.entry((false, id % 2)).or_insert(row.get::<f64>("id")?.unwrap_or_default());
        Ok(Some(lowest[&(true, 0)].min(lowest[&(false, id % 2)] + id as f64)))
    });
    for appends in [false, true] {
        let fixture = Fixture::new();
        let run = || {
            let define = |m: Builder| m.along("id").accumulate((), [("y", lowest.clone())]);
            calls.store(0, Relaxed);
            let report = if appends {
                fixture.run(|m| define(m).append("out").pk("id"))
            } else {
                fixture.run(|m| define(m).merge("out").pk("id"))
            };
            (report.unwrap().added, calls.load(Relaxed))
        };
        fixture.upsert("SELECT range AS id FROM range(100)");
        assert_eq!(run(), (100, 100));
        fixture.upsert("SELECT range AS id FROM range(100, 103)");
        assert_eq!(run(), (3, 3));
        fixture.assert_same("FROM out.out", "SELECT id, (id + id % 2)::DOUBLE FROM src.m");
    }
}

#[test]
fn raising_the_version_recomputes() {
    let fixture = Fixture::new();
    let run = |step: i64, version| {
        let steps = acc::scan(0, move |total, _| {
            *total += step;
            Ok(Some(*total))
        });
        fixture.run(|m| m.along("id").accumulate((), [("y", steps.version(version))]).merge("out").pk("id")).unwrap()
    };
    fixture.upsert("SELECT range AS id FROM range(2)");
    run(1, 0);
    assert_eq!(run(1, 0).strategy, Strategy::Unchanged);
    assert_eq!(run(10, 1).reason, Some(Reason::DefinitionChanged));
    fixture.assert_same("FROM out.out", "VALUES (0, 10), (1, 20)");
}

#[test]
fn a_fold_that_fails_or_panics_fails_only_the_run() {
    let folds: [(Acc, &str); 4] = [
        (acc::scan((), |(), _| -> FoldResult<bool> { panic!("boom") }), "panicked: boom"),
        (acc::scan((), |(), _| Err::<Option<bool>, _>("no good".into())), "failed: no good"),
        (acc::scan((), |(), row| row.get::<i64>("wrd")), "there is no column `wrd`; did you mean `word`?"),
        (acc::scan((), |(), row| row.get::<i64>("word")), "cannot be read as i64"),
    ];
    let fixture = Fixture::new();
    fixture.upsert("SELECT 1 AS id, '7' AS word");
    let run = |fold: &Acc, ivm| {
        fixture.run(|m| m.along("id").accumulate((), [("y", fold.clone())]).merge("out").pk("id").ivm(ivm))
    };
    run(&acc::count(), true).unwrap();
    for ((fold, wanted), ivm) in folds.iter().flat_map(|fold| [(fold, true), (fold, false)]) {
        assert_refused(run(fold, ivm), ErrorKind::Query, &["the fold `y` ", wanted]);
    }
    fixture.assert_same("FROM out.out", "VALUES (1, '7', 1)");
}

#[test]
fn folds_read_and_give_each_of_their_types() {
    fn echo<T: FoldValue>(column: &'static str) -> (String, Acc) {
        (format!("{column}2"), acc::scan((), move |(), row| row.get::<T>(column)))
    }
    let fixture = Fixture::new();
    fixture.upsert(
        "SELECT 1 AS id, true AS b, 2.50 AS d, DATE '2026-02-03' AS day, TIMESTAMP '2026-02-03 04:05:06.789' AS ts,
            TIMESTAMPTZ '2026-02-03 04:05:06+01' AS tz",
    );
    let folds = [
        echo::<i32>("id"),
        echo::<bool>("b"),
        echo::<f64>("d"),
        echo::<NaiveDate>("day"),
        echo::<NaiveDateTime>("ts"),
        echo::<DateTime<Utc>>("tz"),
    ];
    fixture.run(|m| m.along("id").accumulate((), folds).merge("out").pk("id")).unwrap();
    fixture.assert_same(
        "SELECT id2, b2, d2, day2, ts2, tz2 FROM out.out",
        "SELECT id, b, d::DOUBLE, day, ts, tz FROM src.m",
    );
}
