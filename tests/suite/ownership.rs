//! A builder never replaces rows that it could not compute again.

use ripple_engine::{ErrorKind, Pond, Reason, Strategy};

use crate::support::{Lake, assert_refused, outcome};

#[test]
fn a_builder_does_not_take_over_a_table_that_was_written_directly() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id");
    lake.run("out", async |pond| {
        pond.merge_table("keyed", lake.rows("SELECT 7 AS id")).pk("id").await?;
        pond.write_table("plain", lake.rows("SELECT 7 AS id")).await?;
        pond.append_table("log", lake.rows("SELECT 7 AS id")).await
    });
    for table in ["keyed", "plain", "log"] {
        let words = [&format!("ripple-run drop out.{table}") as &str];
        let merge = async |pond: &Pond| pond.query("FROM src.t").merge(table).pk("id").replace_schema(true).await;
        assert_refused(lake.try_run("out", merge), ErrorKind::Build, &words);
        let overwrite = async |pond: &Pond| pond.query("FROM src.t").overwrite(table).await;
        assert_refused(lake.try_run("out", overwrite), ErrorKind::Build, &words);
        assert_eq!(lake.read(&format!("FROM out.{table}")), ["7"]);
    }
    lake.run("out", async |pond| pond.query("FROM src.t").append("log").await);
    assert_eq!(lake.read("FROM out.log"), ["1", "7"]);
}

#[test]
fn an_edit_by_hand_is_undone_only_if_the_log_keeps_it() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id");
    let copy = async |pond: &Pond| pond.query("FROM src.t").merge("copy").pk("id").await;
    lake.run("out", copy);
    lake.run("out", async |pond| pond.upsert("copy", lake.rows("SELECT 2 AS id")).await);
    assert_eq!(outcome(&lake.run("out", copy)), (Strategy::Full, Some(Reason::FirstRun), 0, 1));
    assert_eq!(lake.read("SELECT id, _duckstring_d FROM out.copy__changelog"), ["2|-1", "2|1"]);

    lake.run("out", async |pond| pond.upsert("copy", lake.rows("SELECT 1 AS id, 'typed in' AS note")).await);
    assert_refused(lake.try_run("out", copy), ErrorKind::Build, &["out.copy"]);
    assert_eq!(lake.read("FROM out.copy"), ["1|typed in"]);
}
