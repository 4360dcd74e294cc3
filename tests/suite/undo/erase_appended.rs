//! An append output loses what came from erased rows, and keeps every other row as it was appended.

use std::sync::{Arc, Mutex};

use ripple_engine::{Catchment, How, Pond, Reason, Result, Wait, acc};

use super::{INCREMENTAL, NO_FILES, compact_all, erase::erase, files_with_secret, read_at, scan::SECRET, strategies};
use crate::support::Lake;

/// A Catchment with people 0 and 1, who have made sales 0 and 1, and the warnings that it has given.
fn shop() -> (Lake, Arc<Mutex<Vec<String>>>) {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let seen = warnings.clone();
    let lake = Lake::with(Catchment::options().on_warning(move |text| seen.lock().unwrap().push(text.to_owned())));
    lake.merge("person", "person", &format!("FROM (VALUES (0, '{SECRET}'), (1, 'a')) t(person, name)"));
    lake.merge("sale", "id", "FROM (VALUES (0, 0), (1, 1)) t(id, person)");
    (lake, warnings)
}

/// Appends each sale with the name that its buyer had at the time, in each way that conflicts can be dropped.
async fn archives(pond: &Pond) -> Result<()> {
    let sales =
        |how| pond.trickle("src.sale").p(1.0).join(pond.trickle("src.person").p(1.0), "person", how).select("id, name");
    sales(How::Inner).append("logged").pk("id").fail_on_conflict(false).await?;
    sales(How::Inner).append("once").pk("id").fail_on_conflict(false).log_drops(false).await?;
    sales(How::Left).append("left_joined").pk("id").fail_on_conflict(false).await?;
    sales(How::Inner).append("no_pk").fail_on_conflict(false).await.map(drop)
}

#[test]
fn rows_that_had_left_the_result_are_traced_and_the_ledgers_are_cleaned() {
    for has_left in [false, true] {
        let (lake, warnings) = shop();
        let first = lake.run("out", archives).stamp;
        lake.upsert("person", &format!("FROM (VALUES (0, '{SECRET}2'), (1, 'b')) t(person, name)"));
        lake.upsert("sale", "FROM (VALUES (2, 0), (3, 1)) t(id, person)");
        lake.run("out", archives);
        if has_left {
            lake.delete("person", "SELECT 0 AS person");
            lake.run("out", archives);
        }
        erase(&lake, "src.person", "person = 0");
        // An ordinary removal since the last run is only a conflict, and its row stays.
        lake.delete("sale", "SELECT 3 AS id");
        assert!(lake.run("out", archives).tables.iter().all(|table| table.reason == Some(Reason::Erased)));
        compact_all(&lake);
        assert_eq!(files_with_secret(&lake), NO_FILES);
        assert_eq!(*warnings.lock().unwrap(), [""; 0]);

        assert_eq!([lake.read("FROM out.logged"), lake.read("FROM out.once")], [["1|a", "3|b"]; 2]);
        assert_eq!(lake.read("FROM out.left_joined"), ["0|NULL", "1|a", "2|NULL", "3|b"]);
        assert_eq!(lake.read("FROM out.no_pk"), ["1|a", "1|b", "3|b"]);
        assert_eq!(read_at(&lake, "FROM out.logged", first), ["1|a"]);
        assert_eq!(lake.read("SELECT id, name, _duckstring_d FROM out.logged__droplog"), ["1|a|-1", "1|b|1", "3|b|-1"]);

        lake.upsert("sale", "SELECT 4 AS id, 1 AS person");
        let report = lake.run("out", archives);
        assert_eq!(strategies(&report), [INCREMENTAL; 4]);
        assert!(report.tables.iter().all(|table| table.added == 1));
    }
}

#[test]
fn a_row_that_others_share_loses_only_the_erased_copies() {
    let lake = Lake::new();
    let add = |rows: &str| {
        let rows = lake.rows(&format!("FROM (VALUES {rows}) t(who, amount)"));
        lake.run("src", async |pond| pond.append_table("event", rows).await);
    };
    let outputs = async |pond: &Pond| {
        pond.trickle("src.event").p(1.0).select("amount").append("amounts").await?;
        let events = pond.trickle("src.event").p(1.0).along("amount");
        events.accumulate((), [("total", acc::sum("amount"))]).append("running").await
    };
    add(&format!("('a', 5), ('{SECRET}', 6), ('b', 6)"));
    lake.run("out", outputs);
    add(&format!("('{SECRET}', 7), ('c', 8)"));
    lake.run("out", outputs);
    erase(&lake, "src.event", "length(who) > 1");
    lake.run("out", outputs);
    add("('d', 9)");
    assert_eq!(strategies(&lake.run("out", outputs)), [INCREMENTAL; 2]);
    assert_eq!(lake.read("FROM out.amounts"), ["5", "6", "8", "9"]);
    assert_eq!(lake.read("FROM out.running"), ["a|5|5", "b|6|11", "c|8|19", "d|9|28"]);
    compact_all(&lake);
    assert_eq!(files_with_secret(&lake), NO_FILES);
}

#[test]
fn rows_that_cannot_be_traced_stay_with_a_warning_until_they_are_erased_directly() {
    let (lake, warnings) = shop();
    let archive =
        async |pond: &Pond| pond.trickle("src.person").p(1.0).append("all").pk("person").fail_on_conflict(false).await;
    lake.run("out", archive);
    lake.run("src", async |pond| pond.delete("person", lake.rows("FROM src.person")).retain_n(0).await);
    lake.run("out", archive);
    assert!(erase(&lake, "src.person", "person = 0").consumers[0].untraceable_before.is_some());
    lake.run("out", archive);
    assert_eq!(lake.read("SELECT person FROM out.all"), ["0", "1"]);
    let warning = warnings.lock().unwrap().pop().unwrap();
    assert!(warning.contains("2 of its rows") && warning.contains("ripple-run erase out.all"), "{warning}");

    assert_eq!(erase(&lake, "out.all", "person = 0").rows, 1);
    lake.run("out", archive);
    compact_all(&lake);
    assert_eq!(files_with_secret(&lake), NO_FILES);
    assert_eq!(lake.read("FROM out.all"), ["1|a"]);
    lake.catchment.check_files("out").wait().unwrap();
}
