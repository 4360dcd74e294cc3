//! Outputs that store the same rows by the same key share the files of that index.

use ripple_engine::{Pond, Reason, Report, Result, Strategy, Wait};

use crate::support::Lake;

const JOINED: &str = "FROM src.line JOIN src.item USING (k)";

async fn outputs(pond: &Pond, names: &[&str]) -> Result<()> {
    for name in names {
        let items = if *name == "a" { "id, tag, price" } else { "id, length(tag) * price AS cost" };
        pond.query(format!("SELECT {items} {JOINED}")).merge(*name).pk("id").await?;
    }
    Ok(())
}

#[test]
fn a_second_output_with_the_same_join_adds_no_state_and_stays_independent() {
    let lake = Lake::new();
    lake.merge("line", "id", "SELECT range AS id, range % 5000 AS k, md5(range::VARCHAR) AS tag FROM range(40000)");
    lake.merge("item", "k", "SELECT range AS k, 1 AS price FROM range(5000)");
    let run = |names: &[&str]| lake.run("out", async |pond| outputs(pond, names).await);
    let reasons = |report: Report| Vec::from_iter(report.tables.iter().map(|table| (table.strategy, table.reason)));
    let large_files = || {
        lake.catchment.compact("out").grace(std::time::Duration::ZERO).wait().unwrap();
        Vec::from_iter(
            lake.files("ponds/out/state").into_iter().filter(|file| file.metadata().unwrap().len() > 1 << 20),
        )
    };
    let change = |round: u32| {
        lake.upsert("line", &format!("SELECT {round} AS id, 7 AS k, 'changed' AS tag"));
        lake.upsert("item", &format!("SELECT 7 AS k, {round} AS price"));
    };
    run(&["a"]);
    run(&["a", "b"]);
    assert_eq!(large_files().len(), 1);

    // One falls behind, and then catches up.
    for (round, names) in [(2, &["a"][..]), (3, &["b"]), (4, &["a", "b"])] {
        change(round);
        assert_eq!(reasons(run(names)), vec![(Strategy::Incremental, None); names.len()]);
    }
    lake.assert_verified("out", async |pond| outputs(pond, &["a", "b"]).await);
    let [shared] = &large_files()[..] else { panic!("the index is not shared") };
    let version = || lake.catchment.compact("out").wait().unwrap().version;
    assert_eq!(version(), version());

    std::fs::remove_file(shared).unwrap();
    change(5);
    assert_eq!(reasons(run(&["b", "a"])), [(Strategy::Full, Some(Reason::StateLost)); 2]);
    lake.run("out", async |pond| pond.drop_table("a").await);
    assert_eq!(large_files().len(), 1);
    change(6);
    assert_eq!(reasons(run(&["b"])), [(Strategy::Incremental, None)]);
    lake.assert_verified("out", async |pond| outputs(pond, &["b"]).await);
}
