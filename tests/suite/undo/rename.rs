//! A renamed table keeps its history, its own state and its readers' state.

use ripple_engine::{ErrorKind, How, Pond, Reason, Result, Strategy, Wait, agg};

use super::{INCREMENTAL, UNCHANGED, compact_all, read_version, strategies};
use crate::support::{Lake, assert_refused, lines};

fn rename(lake: &Lake, table: &str, new_name: &str) {
    lake.catchment.rename(table, new_name).wait().unwrap();
}

fn shop() -> Lake {
    let lake = Lake::new();
    lake.merge("lines", "id", "SELECT range AS id, range % 2 AS k FROM range(40)");
    lake.merge("item", "k", "SELECT range AS k, 10 AS price FROM range(2)");
    lake
}

/// Reads the table `src.{name}` in each way that a definition can.
async fn readers(pond: &Pond, name: &str) -> Result<()> {
    let table = format!("src.{name}");
    let joined = pond.trickle(&table).join(pond.trickle("src.item"), "k", How::Inner);
    joined.aggregate("k", [("total", agg::sum("price"))]).merge("built").await?;
    pond.query(format!("SELECT {name}.id, price FROM {table} JOIN src.item USING (k)")).merge("queried").await?;
    pond.query(format!("SELECT k, count(*) AS n FROM {table}__history GROUP BY k")).merge("versions").await?;
    pond.query(format!("SELECT id, k + 1 AS k FROM {table}")).view("staged").await?;
    pond.query("SELECT k, max(id) AS id FROM staged GROUP BY k").merge("through_view").await?;
    pond.trickle(&table).append("appended").pk("id").await.map(drop)
}

#[test]
fn readers_that_only_take_the_new_name_stay_incremental() {
    let lake = shop();
    lake.run("out", async |pond| readers(pond, "lines").await);
    lake.upsert("lines", "SELECT 40 AS id, 0 AS k");
    rename(&lake, "src.lines", "line");
    let stale = lake.try_run("out", async |pond| readers(pond, "lines").await);
    assert_refused(stale, ErrorKind::Build, &["`src.lines` was renamed to `src.line`"]);

    lake.upsert("line", "SELECT 41 AS id, 1 AS k");
    compact_all(&lake);
    let stored = |report: ripple_engine::Report| {
        let mut all = strategies(&report);
        all.remove(report.tables.iter().position(|table| table.table == "staged").unwrap());
        all
    };
    assert_eq!(stored(lake.run("out", async |pond| readers(pond, "line").await)), [INCREMENTAL; 5]);
    assert_eq!(lake.read("FROM out.built"), ["0|210", "1|210"]);

    rename(&lake, "src.line", "src.Row");
    assert_eq!(stored(lake.run("out", async |pond| readers(pond, "row").await)), [UNCHANGED; 5]);
    lake.upsert("row", "SELECT 42 AS id, 1 AS k");
    assert_eq!(stored(lake.run("out", async |pond| readers(pond, "row").await)), [INCREMENTAL; 5]);
    assert_eq!(lake.read("FROM out.through_view"), ["1|40", "2|42"]);

    assert_eq!(read_version(&lake, "SELECT count(*) FROM src.row", 1), ["40"]);
    lake.catchment.restore("src", 2).wait().unwrap();
    assert_eq!(lake.read("SELECT count(*) FROM src.row"), ["40"]);
    assert_eq!(lake.catchment.tables("src").wait().unwrap().len(), 2);
}

#[test]
fn any_other_edit_is_still_noticed() {
    let edited = (Strategy::Full, Some(Reason::DefinitionChanged));
    for (before, after) in [
        ("SELECT id FROM src.lines WHERE k = 0", "SELECT id FROM src.line WHERE k = 1"),
        (
            "SELECT k FROM src.lines EXCEPT SELECT k FROM src.item",
            "SELECT k FROM src.item EXCEPT SELECT k FROM src.line",
        ),
        ("SELECT quantile_disc(id, 0.1) AS q FROM src.lines", "SELECT quantile_disc(id, 0.9) AS q FROM src.line"),
    ] {
        let lake = shop();
        lake.run("out", async |pond| pond.query(before).merge("t").await);
        rename(&lake, "src.lines", "line");
        assert_eq!(strategies(&lake.run("out", async |pond| pond.query(after).merge("t").await)), [edited], "{after}");
    }
}

#[test]
fn a_table_that_takes_the_name_of_another_is_not_mistaken_for_it() {
    let lake = Lake::new();
    lake.run("src", async |pond| {
        pond.merge_table("live", lake.rows("SELECT 1 AS id")).pk("id").await?;
        pond.merge_table("next", lake.rows("SELECT 2 AS id")).pk("id").await
    });
    let copy = async |pond: &Pond| pond.trickle("src.live").merge("copy").pk("id").await;
    lake.run("out", copy);
    rename(&lake, "src.live", "old");
    rename(&lake, "src.next", "live");
    lake.run("out", copy);
    assert_eq!(lake.read("FROM out.copy"), ["2"]);
}

#[test]
fn an_output_keeps_its_state_and_a_delta_reader_its_position() {
    let lake = shop();
    let total = async |pond: &Pond, name: &str| {
        pond.query("SELECT k, sum(id) AS n FROM src.lines GROUP BY k").merge(name).await
    };
    lake.run("out", async |pond| total(pond, "total").await);
    lake.run("mirror", async |pond| pond.read_delta("out.total").await);
    rename(&lake, "out.total", "sums");
    lake.upsert("lines", "SELECT 100 AS id, 0 AS k");
    assert_eq!(strategies(&lake.run("out", async |pond| total(pond, "sums").await)), [INCREMENTAL]);
    let delta = lake.catchment.begin("mirror").wait().unwrap().read_delta("out.sums").wait().unwrap();
    assert_eq!(lines(delta.zset()), ["0|380|-1", "0|480|1"]);
}

#[test]
fn a_name_that_is_taken_or_wrong_is_refused() {
    let lake = shop();
    lake.run("src", async |pond| pond.query("FROM item").view("v").await);
    for (table, new_name, word) in [
        ("src.lines", "ITEM", "already exists"),
        ("src.lines", "lines", "already exists"),
        ("src.lines", "v", "already exists"),
        ("src.lines", "../x", "cannot move"),
        ("src.lines", "a/b", "cannot name a table"),
        ("src.lines", "x__changelog", "Ripple's own"),
        ("src.lines", "out.line", "cannot move"),
        ("src.v", "w", "is a view"),
        ("src.line", "x", "did you mean `lines`"),
        ("lines", "x", "which Pond"),
    ] {
        assert_refused(lake.catchment.rename(table, new_name).wait(), ErrorKind::Build, &[word]);
    }
    rename(&lake, "src.lines", "LINES");
    assert_eq!(lake.catchment.table_info("src.lines").wait().unwrap().unwrap().name, "LINES");
}
