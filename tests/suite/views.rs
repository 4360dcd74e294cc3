//! Views: they store nothing, and their readers are maintained from the tables under them.

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{ErrorKind, How, Mode, Pond, Reason, Result, Strategy, Wait};

use crate::support::{Lake, assert_refused, lines, outcome, seeds};

const PAID: &str = "SELECT id, id % 7 AS shop, cents FROM src.payment WHERE cents > 0";
const BY_SHOP: &str = "SELECT shop, sum(cents) AS cents FROM paid GROUP BY shop";

fn lake_with_payments(rows: u64) -> Lake {
    let lake = Lake::new();
    lake.merge("payment", "id", &format!("SELECT range AS id, range % 5 AS cents FROM range({rows})"));
    lake
}

async fn staging(pond: &Pond) -> Result<()> {
    pond.query(PAID).view("paid").await?;
    pond.query(BY_SHOP).view("by_shop").await.map(drop)
}

#[test]
fn a_reader_of_views_equals_the_same_query_written_out() {
    for seed in seeds(3) {
        let mut random = StdRng::seed_from_u64(seed);
        let lake = lake_with_payments(200);
        lake.run("staging", staging);
        let share = "SELECT id, p.cents / s.cents AS share FROM staging.paid p JOIN staging.by_shop s USING (shop)";
        let written_out = format!("WITH paid AS ({PAID}), by_shop AS ({BY_SHOP}) {}", share.replace("staging.", ""));
        for round in 0..6 {
            let report = lake.run("mart", async |pond| pond.query(share).p(1.0).merge("share").await);
            assert!(round == 0 || report.tables[0].strategy != Strategy::Full, "seed {seed}");
            assert_eq!(lake.read("FROM mart.share"), lake.read(&written_out), "seed {seed}");
            let [id, cents, gone] = [220, 5, 200].map(|end| random.random_range(0..end));
            lake.upsert("payment", &format!("SELECT {id} AS id, {cents} AS cents"));
            lake.delete("payment", &format!("SELECT {gone} AS id"));
        }
        assert_eq!(lake.files("ponds/staging/data"), [] as [std::path::PathBuf; 0]);
        assert_eq!(lake.read("FROM staging.paid"), lake.read(PAID));
    }
}

#[test]
fn a_view_sees_none_of_its_readers_names() {
    let lake = lake_with_payments(10);
    lake.run("staging", staging);
    lake.run("mart", async |pond| pond.query("SELECT -1 AS shop, -1 AS cents").merge("paid").await);
    let shadowing = "WITH paid AS (SELECT 0 AS shop, 0 AS cents) SELECT sum(cents) FROM staging.by_shop";
    let pond = lake.catchment.begin("mart").sources("staging").wait().unwrap();
    assert_eq!(lines(pond.query(shadowing).rows().wait().unwrap()), ["20"]);
    assert_eq!(pond.trickle("staging.paid").count().wait().unwrap(), 8);
    assert_eq!(lines(pond.read_table("staging.paid").wait().unwrap()), lake.read(PAID));
    let joined = pond.trickle("staging.paid").join(pond.trickle("staging.by_shop"), "shop", How::Semi);
    assert_eq!(joined.count().wait().unwrap(), 8);
    assert_refused(pond.read_delta("staging.paid").wait(), ErrorKind::Build, &["is a view"]);
}

#[test]
fn an_edit_to_a_view_rebuilds_its_readers_and_a_reformat_does_not() {
    let lake = lake_with_payments(10);
    let define = |sql: &str| lake.run("staging", async |pond| pond.query(sql).view("paid").await);
    let read = || lake.run("mart", async |pond| pond.query("SELECT count(*) AS n FROM staging.paid").merge("n").await);
    let behind = || lake.catchment.behind("mart").wait().unwrap().len();
    define(PAID);
    read();
    define(&format!("{PAID} -- a comment"));
    assert_eq!(outcome(&read()), (Strategy::Unchanged, None, 0, 0));
    assert_eq!(behind(), 0);
    define(&PAID.replace("> 0", "> 3"));
    assert_eq!(behind(), 1);
    assert_eq!(outcome(&read()), (Strategy::Full, Some(Reason::DefinitionChanged), 1, 1));
    assert_eq!(lake.read("FROM mart.n"), ["2"]);
}

#[test]
fn a_view_takes_the_place_only_of_rows_that_can_be_computed_again() {
    let lake = lake_with_payments(10);
    let view = |pond: &str, name: &str, sql: &str| lake.try_run(pond, async |pond| pond.query(sql).view(name).await);
    assert_refused(view("src", "payment", "SELECT 1 AS id"), ErrorKind::Build, &["10 rows", "drop"]);
    lake.run("staging", async |pond| pond.query(PAID).append("log").await);
    assert_refused(view("staging", "log", PAID), ErrorKind::Build, &["8 rows"]);

    let mode = || lake.catchment.table_info("staging.paid").wait().unwrap().map(|table| table.mode);
    lake.run("staging", async |pond| pond.query(PAID).merge("paid").await);
    view("staging", "paid", PAID).unwrap();
    assert_eq!(mode(), Some(Mode::View));
    let load = lake.try_run("staging", async |pond| pond.write_table("paid", lake.rows(PAID)).await);
    assert_refused(load, ErrorKind::Build, &["is a view"]);
    view("staging", "by_shop", BY_SHOP).unwrap();
    assert_refused(view("staging", "paid", "FROM by_shop"), ErrorKind::Build, &["itself"]);
    lake.run("staging", async |pond| pond.query(PAID).merge("paid").await);
    assert_eq!(mode(), Some(Mode::Merge));
}
