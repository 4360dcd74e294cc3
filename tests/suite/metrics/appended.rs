//! `accumulate` into an append table follows the same rules on the incremental path and in a recompute.

use ripple_engine::{ErrorKind, Result, TableReport, Wait};

use super::{Fixture, accs, source};
use crate::support::assert_refused;

/// The three ways in which a run can compute the output.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Path {
    Incremental,
    RunWithoutIvm,
    TerminalWithoutIvm,
}
const PATHS: [Path; 3] = [Path::Incremental, Path::RunWithoutIvm, Path::TerminalWithoutIvm];

fn run(fixture: &Fixture, path: Path, pk: &[&str], metric: &str, fail_on_conflict: bool) -> Result<TableReport> {
    let reports = fixture.run_with(path != Path::RunWithoutIvm, |pond| {
        let out = source(pond).select("g, t, v").along("t").accumulate("g", accs(&[metric])).append("out").pk(pk);
        out.fail_on_conflict(fail_on_conflict).ivm(path != Path::TerminalWithoutIvm).wait().map(drop)
    });
    reports.map(|mut reports| reports.remove(0))
}

fn add(fixture: &Fixture, values: &str) {
    fixture.upsert(&format!("FROM (VALUES {values}) AS t(id, g, t, v)"));
}

#[test]
fn a_tie_follows_the_latest_row_and_a_recompute_keeps_that_order() {
    for (path, pk) in PATHS.into_iter().flat_map(|path| [(path, &["v"][..]), (path, &[])]) {
        let fixture = Fixture::new();
        for values in ["(1, 'a', 5, 30), (2, 'a', 5, 20)", "(3, 'a', 5, 10)", "(4, 'a', 5, 5), (5, 'a', 6, 1)"] {
            add(&fixture, values);
            run(&fixture, path, pk, "count()", true).unwrap();
        }
        assert_eq!(run(&fixture, Path::RunWithoutIvm, pk, "count()", true).unwrap().added, 0);
        add(&fixture, "(6, 'a', 6, 0)");
        run(&fixture, Path::Incremental, pk, "count()", true).unwrap();
        fixture.assert_same("SELECT v, m0 FROM out.out", "VALUES (20, 1), (30, 2), (10, 3), (5, 4), (1, 5), (0, 6)");
    }
}

#[test]
fn identical_rows_without_a_pk_each_count() {
    for path in PATHS {
        let fixture = Fixture::new();
        for values in ["(1, 'a', 5, 2), (2, 'a', 5, 2)", "(3, 'a', 5, 1)", "(4, 'a', 5, 2)"] {
            add(&fixture, values);
            run(&fixture, path, &[], "sum(v)", true).unwrap();
        }
        fixture.assert_same("SELECT m0::BIGINT FROM out.out", "VALUES (2), (4), (5), (7)");
    }
}

/// Nothing but the accumulation's own check can refuse these rows: `max` keeps the stored values the same, and one case
/// lets conflicts be dropped.
#[test]
fn a_late_changed_or_removed_row_is_refused() {
    for (path, fail_on_conflict) in PATHS.into_iter().flat_map(|path| [(path, true), (path, false)]) {
        let fixture = Fixture::new();
        let run = || run(&fixture, path, &["g", "t"], "max(v)", fail_on_conflict);
        let refused = |wanted| assert_refused(run(), ErrorKind::Delta, &[wanted, "`merge`"]);
        add(&fixture, "(1, 'a', 5, 9), (2, 'a', 7, 1), (3, 'b', 1, 1)");
        run().unwrap();

        add(&fixture, "(4, 'a', 6, 0)");
        refused("(g = 'a', t = 6, v = 0) is older than its group's latest");
        add(&fixture, "(4, 'b', 6, 0)");
        assert_eq!(run().unwrap().added, 1, "it is not late in another group");

        add(&fixture, "(2, 'a', 7, 2)");
        refused("changed or removed");
        fixture.delete(2);
        refused("changed or removed");
        fixture.assert_same("SELECT count(*) FROM out.out", "SELECT 4");
    }
}

#[test]
fn a_new_column_leaves_history_and_its_order_alone() {
    let fixture = Fixture::new();
    let run = |columns: &str, ivm| {
        fixture.run_with(ivm, |pond| {
            let rows = source(pond).select(columns).along("t");
            rows.accumulate((), accs(&["count()"])).append("out").pk("v").wait().map(drop)
        })
    };
    for values in ["(1, 'a', 5, 30)", "(2, 'b', 5, 20)"] {
        add(&fixture, values);
        run("t, v", true).unwrap();
    }
    for (values, ivm) in [("(3, 'c', 5, 10)", true), ("(4, 'd', 5, 0)", false)] {
        add(&fixture, values);
        run("t, v, g", ivm).unwrap();
    }
    fixture
        .assert_same("SELECT v, m0, g FROM out.out", "VALUES (30, 1, NULL), (20, 2, NULL), (10, 3, 'c'), (0, 4, 'd')");
}
