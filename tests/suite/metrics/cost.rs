//! A small change to a group of a million rows reads a tiny share of it.

use std::sync::Arc;

use ripple_engine::{
    Pond, Strategy, Wait,
    arrow::array::{ArrayRef, Int64Array, RecordBatch},
};

use super::{Fixture, accs, aggs, data::Cell, source};

const ROWS: i64 = 1_000_000;
/// Under a hundredth of the group, which takes more than three bytes a row however it is stored.
const MAX_BYTES: u64 = 30_000;

/// One group, in which `v` takes each value below `ROWS` once.
fn million() -> Fixture {
    let column = |value: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((0..ROWS).map(value))) as ArrayRef;
    let columns = [("id", column(|id| id)), ("g", column(|_| 1)), ("v", column(|id| id * 999_983 % ROWS))];
    let fixture = Fixture::new();
    fixture.load(RecordBatch::try_from_iter(columns).unwrap());
    fixture
}

/// Runs `ripples`, and asserts that each output was incremental and read less than [`MAX_BYTES`].
fn assert_cheap(fixture: &Fixture, what: &str, ripples: impl Fn(&Pond) -> ripple_engine::Result<()>) {
    let reports = fixture.run_with(true, ripples).unwrap();
    assert!(!reports.is_empty(), "{what}");
    for report in reports {
        assert_eq!(report.strategy, Strategy::Incremental, "{what}");
        assert!((1..MAX_BYTES).contains(&report.bytes_read), "{what}: {report:?}");
    }
}

#[test]
fn a_change_to_a_huge_group_reads_a_tiny_share() {
    let fixture = million();
    let total = |pond: &Pond| source(pond).aggregate("g", aggs(&["count()", "max(v)"])).merge("total").wait().map(drop);
    let running = |pond: &Pond| {
        source(pond).along("id").accumulate("g", accs(&["sum(v)"])).merge("running").pk("id").wait().map(drop)
    };
    let both = |pond: &Pond| total(pond).and_then(|()| running(pond));
    fixture.run_with(true, both).unwrap();

    fixture.upsert("SELECT 1000000 AS id, 1 AS g, 5 AS v");
    assert_cheap(&fixture, "a new row at the end", both);
    let sum = i128::from(ROWS * (ROWS - 1) / 2 + 5);
    assert_eq!(fixture.query("SELECT m0 FROM out.running WHERE id = 1000000"), [[Cell::Decimal(sum, 0)]]);

    fixture.upsert("SELECT 999990 AS id, 1 AS g, 0 AS v");
    assert_cheap(&fixture, "a change near the end", both);

    let [Cell::Int(largest)] = fixture.query("SELECT id FROM src.m WHERE v = 999999")[0][..] else {
        panic!("no maximum")
    };
    fixture.delete(largest);
    assert_cheap(&fixture, "deleting the maximum", total);
    assert_eq!(fixture.query("FROM out.total"), [[1, ROWS, ROWS - 2].map(Cell::Int)]);
}

#[test]
fn an_appended_accumulation_reads_only_its_tail() {
    let fixture = Fixture::new();
    fixture.upsert("SELECT range AS id, range * 7919 % 10007 AS v FROM range(50000)");
    let running = |pond: &Pond| {
        source(pond).along("id").accumulate((), accs(&["count()"])).append("running").pk("id").wait().map(drop)
    };
    fixture.run_with(true, running).unwrap();
    fixture.upsert("SELECT 50000 AS id, 1 AS v");
    assert_cheap(&fixture, "a new row", running);
    assert_eq!(fixture.query("SELECT max(m0) FROM out.running"), [[Cell::Int(50_001)]]);
}

#[test]
fn a_running_total_in_sql_goes_on_from_its_tail_unless_rows_can_tie() {
    let fixture = Fixture::new();
    fixture.upsert("SELECT range AS id, range * 7919 % 10007 AS v FROM range(50000)");
    let running = |pond: &Pond| {
        pond.query("SELECT id, sum(v) OVER (ORDER BY id) AS total FROM src.m").merge("running").wait().map(drop)
    };
    fixture.run_with(true, running).unwrap();
    fixture.upsert("SELECT 50000 AS id, 1 AS v");
    assert_cheap(&fixture, "a new row", running);
    fixture.assert_same("SELECT max(total) FROM out.running", "SELECT sum(v) FROM src.m");

    fixture.load(fixture.lake.rows("SELECT range AS id, range // 2 AS v FROM range(4)"));
    fixture.assert_same("SELECT count(*) OVER (ORDER BY v) FROM src.m", "VALUES (2), (2), (4), (4)");
}
