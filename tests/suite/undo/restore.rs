//! A restore is a new commit that gives tables their earlier rows.

use ripple_engine::{Check, ErrorKind, How, Pond, Reason, Report, Result, Strategy, Wait};

use super::{INCREMENTAL, UNCHANGED, compact_all, read_at, read_version, strategies};
use crate::support::{Lake, assert_refused, lines, outcome};

fn restore(lake: &Lake, target: &str, version: u64) -> Result<Report> {
    lake.catchment.restore(target, version).wait()
}

/// Gives a merge, an append and a plain table the numbers below `end`, in one run.
fn write_all(lake: &Lake, start: u64, end: u64) {
    let range = |start| lake.rows(&format!("SELECT range AS id FROM range({start}, {end})"));
    lake.run("src", async |pond| {
        pond.merge_table("merged", range(0)).pk("id").await?;
        pond.append_table("keyed", range(start)).pk("id").await?;
        pond.append_table("appended", range(start)).await?;
        pond.write_table("plain", range(0)).await
    });
}

const TABLES: [&str; 4] = ["merged", "keyed", "appended", "plain"];

async fn totals(pond: &Pond) -> Result<()> {
    for table in TABLES {
        pond.query(format!("SELECT count(*) AS n, sum(id) AS total FROM src.{table}")).p(1.0).merge(table).await?;
    }
    Ok(())
}

#[test]
fn every_kind_of_table_goes_back_keeps_its_history_and_reaches_consumers_as_a_change() {
    let lake = Lake::new();
    write_all(&lake, 0, 2);
    write_all(&lake, 2, 3);
    write_all(&lake, 3, 5);
    lake.run("out", totals);
    let report = restore(&lake, "src", 2).unwrap();
    assert_eq!((report.version, report.action.as_deref()), (4, Some("restore to version 2")));
    assert_eq!(lake.catchment.history("src").wait().unwrap().pop().unwrap().action, report.action);

    let plain = (Strategy::Full, Some(Reason::PlainSource));
    assert_eq!(strategies(&lake.run("out", totals)), [INCREMENTAL, INCREMENTAL, INCREMENTAL, plain]);
    for table in TABLES {
        assert_eq!(lake.read(&format!("FROM src.{table}")), ["0", "1", "2"], "{table}");
        assert_eq!(lake.read(&format!("FROM out.{table}")), ["3|3"], "{table}");
        assert_eq!(read_version(&lake, &format!("SELECT count(*) FROM src.{table}"), 3), ["5"], "{table}");
    }

    // The removed keys are free again, and the restore can be undone too.
    write_all(&lake, 3, 4);
    restore(&lake, "src", 3).unwrap();
    compact_all(&lake);
    lake.run("out", totals);
    for table in TABLES {
        assert_eq!(lake.read(&format!("FROM out.{table}")), ["5|10"], "{table}");
    }
    assert_eq!(restore(&lake, "src.merged", 3).unwrap().version, lake.run("src", async |_| Ok(())).version);
}

#[test]
fn it_costs_the_change() {
    let bytes_read = |rows: u64| {
        let lake = Lake::new();
        lake.merge("t", "id", &format!("SELECT range AS id, md5(range::VARCHAR) AS v FROM range({rows})"));
        lake.upsert("t", "SELECT 7 AS id, 'wrong' AS v");
        let report = restore(&lake, "src.t", 1).unwrap();
        assert_eq!(outcome(&report), (Strategy::Incremental, None, 1, 1));
        report.tables[0].bytes_read
    };
    assert!(bytes_read(50_000) < 2 * bytes_read(2_000));
}

#[test]
fn a_dropped_table_comes_back_with_its_history_until_its_files_are_deleted() {
    let lake = Lake::new();
    write_all(&lake, 0, 2);
    write_all(&lake, 2, 4);
    lake.run("out", totals);
    let drop_all = || {
        lake.run("src", async |pond| {
            for table in TABLES {
                pond.drop_table(table).await?;
            }
            Ok(())
        })
    };
    drop_all();
    assert_eq!(read_version(&lake, "FROM src.merged", 1), ["0", "1"]);
    restore(&lake, "src.merged", 1).unwrap();
    assert_eq!(lake.catchment.tables("src").wait().unwrap().len(), 1);
    restore(&lake, "src", 2).unwrap();
    // The copies do not depend on the dropped files.
    compact_all(&lake);
    assert_eq!(strategies(&lake.run("out", totals)), [INCREMENTAL, UNCHANGED, UNCHANGED, UNCHANGED]);
    assert_eq!(lake.read("FROM out.merged"), ["4|6"]);
    assert_eq!(read_version(&lake, "FROM src.keyed", 1), ["0", "1"]);
    write_all(&lake, 4, 5);

    let dropped = drop_all().version;
    compact_all(&lake);
    assert_refused(restore(&lake, "src.merged", dropped - 1), ErrorKind::Build, &["src.merged", "grace period"]);
}

#[test]
fn a_table_whose_schema_was_replaced_gets_its_columns_back() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id, 'a' AS name");
    lake.run("src", async |pond| pond.merge_table("t", lake.rows("SELECT 2.5 AS id")).replace_schema(true).await);
    restore(&lake, "src.t", 1).unwrap();
    assert_eq!(lake.read("FROM src.t"), ["1|a"]);
    // A column that was only added stays.
    lake.upsert("t", "SELECT 1 AS id, 'b' AS name, 7 AS n");
    restore(&lake, "src.t", 3).unwrap();
    assert_eq!(lake.read("FROM src.t"), ["1|a|NULL"]);

    // The table in between is still the one of its version, so the first restore can be undone.
    assert_eq!(read_version(&lake, "FROM src.t", 2), ["2.5"]);
    restore(&lake, "src.t", 2).unwrap();
    assert_eq!(lake.read("FROM src.t"), ["2.5"]);
    assert_eq!(read_version(&lake, "FROM src.t", 4), ["1|b|7"]);
}

#[test]
fn a_table_gets_its_earlier_pk_back_with_the_rows_that_need_it() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT range AS id, 0::BIGINT AS k FROM range(2)");
    let rekeyed = lake.rows("SELECT range AS id, range AS k FROM range(2)");
    lake.run("src", async |pond| pond.merge_table("t", rekeyed).pk("k").replace_schema(true).await);
    restore(&lake, "src.t", 1).unwrap();
    lake.delete("t", "SELECT 1 AS id");
    assert_eq!(lake.read("FROM src.t"), ["0|0"]);
    assert_eq!(read_version(&lake, "FROM src.t", 2), ["0|0", "1|1"]);
}

#[test]
fn a_time_is_enough_once_its_manifest_is_gone() {
    let lake = Lake::new();
    let first = lake.merge("t", "id", "SELECT 1 AS id, 0 AS v").stamp;
    for v in 1..=101 {
        lake.upsert("t", &format!("SELECT 1 AS id, {v} AS v"));
    }
    compact_all(&lake);
    assert_refused(restore(&lake, "src.t", 1), ErrorKind::Build, &["give the time"]);
    lake.catchment.restore("src", first).wait().unwrap();
    assert_eq!(lake.read("FROM src.t"), ["1|0"]);
}

#[test]
fn a_restored_output_is_brought_up_to_date_at_the_cost_of_the_change() {
    let lake = Lake::new();
    let join = async |pond: &Pond| {
        let joined = pond.trickle("line").p(1.0).join(pond.trickle("item").p(1.0), "k", How::Inner);
        joined.merge("priced").pk("id").await
    };
    lake.merge("line", "id", "SELECT range AS id, range % 2 AS k FROM range(4)");
    lake.merge("item", "k", "SELECT range AS k, 10 AS price FROM range(2)");
    let good = lake.run("src", join).version;
    lake.upsert("item", "SELECT 1 AS k, -1 AS price");
    lake.run("src", join);

    restore(&lake, "src.priced", good).unwrap();
    assert_eq!(lake.read("SELECT DISTINCT price FROM src.priced"), ["10"]);
    assert_eq!(lake.catchment.behind("src").wait().unwrap()[0].table, "priced");
    assert_eq!(outcome(&lake.run("src", join)), (Strategy::Incremental, None, 2, 2));
    lake.assert_verified("src", join);

    restore(&lake, "src", good).unwrap();
    assert_eq!(outcome(&lake.run("src", join)), (Strategy::Incremental, None, 0, 0));
    assert_eq!(strategies(&lake.run("src", join)), [UNCHANGED]);
    lake.assert_verified("src", join);
}

#[test]
fn an_append_output_must_be_restored_with_its_source() {
    let lake = Lake::new();
    let copy = async |pond: &Pond| pond.trickle("src.keyed").append("copy").pk("id").await;
    write_all(&lake, 0, 2);
    let good = lake.run("out", copy).stamp;
    write_all(&lake, 2, 3);
    lake.run("out", copy);
    lake.catchment.restore("src", good).wait().unwrap();
    assert_refused(lake.try_run("out", copy), ErrorKind::Delta, &["restore this table"]);

    lake.catchment.restore("out", good).wait().unwrap();
    assert_eq!(outcome(&lake.run("out", copy)), (Strategy::Full, Some(Reason::Restored), 0, 0));
    write_all(&lake, 2, 3);
    assert_eq!(lake.run("out", copy).tables[0].added, 1);
    assert_eq!(lake.read("FROM out.copy"), ["0", "1", "2"]);
}

#[test]
fn a_pond_loses_the_rows_of_later_tables_and_gets_its_notes_and_positions_back() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id");
    let mirror = |offset: &str| {
        lake.run("out", async |pond| {
            pond.append_table("seen", pond.read_delta("src.t").await?.upserts()).await?;
            pond.set_note("offset", offset)
        })
    };
    mirror("1");
    lake.upsert("t", "SELECT 2 AS id");
    mirror("2");
    let late = lake.run("out", async |pond| pond.write_table("late", lake.rows("SELECT 1 AS id")).await).stamp;
    restore(&lake, "out", 1).unwrap();
    assert_eq!(lake.read("FROM out.late"), [""; 0]);
    assert_eq!(read_at(&lake, "FROM out.late", late), ["1"]);
    assert_eq!(lake.catchment.begin("out").wait().unwrap().note("offset").as_deref(), Some("1"));
    mirror("2");
    assert_eq!(lake.read("FROM out.seen"), ["1", "2"]);
}

#[test]
fn what_cannot_be_restored_is_refused_and_changes_nothing() {
    let lake = Lake::new();
    lake.run("src", async |pond| pond.merge_table("t", lake.rows("SELECT -1 AS id")).pk("id").await);
    lake.merge("t", "id", "SELECT 1 AS id");
    lake.run("src", async |pond| pond.upsert("brief", lake.rows("SELECT 1 AS id")).pk("id").retain_n(0).await);
    lake.upsert("brief", "SELECT 2 AS id");
    lake.run("src", async |pond| {
        pond.query("FROM t").view("v").await?;
        pond.check(Check::query("positive", "FROM src.t WHERE id < 0"))
    });
    let files = lake.files("");
    for (target, version, word) in [
        ("src.t", 0, "no version 0"),
        ("src.t", 9, "its newest is 5"),
        ("src.brief", 3, "oldest retained"),
        ("src", 3, "oldest retained"),
        ("src.brief", 2, "did not exist at version 2"),
        ("src.tt", 2, "did you mean `t`"),
        ("src.v", 2, "is a view"),
        ("src.t__changelog", 2, "name `t`"),
        ("nowhere", 1, "no Pond `nowhere`"),
    ] {
        assert_refused(restore(&lake, target, version), ErrorKind::Build, &[word]);
    }
    assert_refused(restore(&lake, "src.t", 1), ErrorKind::Check, &["positive"]);
    let now = chrono::Utc::now();
    let day = chrono::TimeDelta::days(1);
    assert_refused(lake.catchment.restore("src", now + day).wait(), ErrorKind::Build, &["in the future"]);
    assert_refused(lake.catchment.restore("src", now - day).wait(), ErrorKind::Build, &["did not exist"]);
    assert_eq!(lake.files(""), files);
}

#[test]
fn a_version_is_read_in_one_pond() {
    let lake = Lake::new();
    write_all(&lake, 0, 1);
    write_all(&lake, 1, 2);
    lake.run("out", totals);
    let pond = lake.catchment.begin("reader").wait().unwrap();
    assert_eq!(lines(pond.read_table("src.plain").as_of_version(1).wait().unwrap()), ["0"]);
    let both = lake.catchment.query("FROM src.merged, out.merged AS o").as_of_version(1).wait();
    assert_refused(both, ErrorKind::Query, &["`out`, `src`", "give a time"]);
}
