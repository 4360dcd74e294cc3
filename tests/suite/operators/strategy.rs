//! The choice between following a change and rebuilding, where the user gave no `p`.

use ripple_engine::{Reason, Report, Strategy, Wait};

use crate::support::{Lake, outcome};

fn refresh(lake: &Lake, sql: &str) -> Report {
    lake.run("out", async |pond| pond.query(sql).merge("result").await)
}

#[test]
fn a_change_to_all_of_a_small_source_is_followed_unless_a_p_says_otherwise() {
    let sql = "SELECT count(*) AS n FROM src.big, src.cutoff WHERE big.id > cutoff.least";
    let lake = Lake::new();
    lake.merge("big", "id", "SELECT range AS id FROM range(1000)");
    lake.merge("cutoff", "id", "SELECT 1 AS id, 10 AS least");
    refresh(&lake, sql);
    lake.upsert("cutoff", "SELECT 1 AS id, 11 AS least");
    assert_eq!(outcome(&refresh(&lake, sql)), (Strategy::Incremental, None, 1, 1));
    lake.upsert("cutoff", "SELECT 1 AS id, 12 AS least");
    let report = lake.run("out", async |pond| pond.query(sql).p(0.3).merge("result").await);
    assert_eq!(outcome(&report).1, Some(Reason::Threshold));
}

#[test]
fn an_update_counts_once_in_a_table_with_no_pk() {
    let lake = Lake::new();
    let ripples = async |pond: &ripple_engine::Pond| {
        pond.query("SELECT id, v FROM src.t").merge("copy").await?;
        pond.query("SELECT sum(v) AS total FROM copy").p(0.3).merge("total").await
    };
    lake.merge("t", "id", "SELECT range AS id, 1 AS v FROM range(100)");
    lake.run("out", ripples);
    lake.upsert("t", "SELECT range AS id, 2 AS v FROM range(20)");
    assert_eq!(outcome(&lake.run("out", ripples)).0, Strategy::Incremental);
}

#[test]
fn an_update_that_costs_more_than_a_rebuild_is_given_up_unless_it_is_required() {
    let sql = "SELECT sum(a.id * b.id * factor) AS total FROM src.a, src.a b, src.rate";
    let lake = Lake::new();
    lake.merge("a", "id", "SELECT range AS id FROM range(300)");
    lake.merge("rate", "id", "SELECT 1 AS id, 1 AS factor");
    refresh(&lake, sql);
    lake.upsert("rate", "SELECT 1 AS id, 2 AS factor");
    assert_eq!(outcome(&refresh(&lake, sql)), (Strategy::Full, Some(Reason::CostlierThanRebuild), 1, 1));
    assert_eq!(lake.read("FROM out.result"), [(2 * 44_850_i64 * 44_850).to_string()]);

    lake.upsert("rate", "SELECT 1 AS id, 3 AS factor");
    let pond = lake.catchment.begin("out").require_incremental(true).wait().unwrap();
    pond.query(sql).merge("result").wait().unwrap();
    let report = pond.commit().wait().unwrap().tables.remove(0);
    assert_eq!(report.strategy, Strategy::Incremental);
    assert!(report.most_read.unwrap().label.contains("join"));
    assert_eq!(report.most_rows.unwrap().rows, 2 * 300 * 300);
}
