//! The table options of a terminal reach the table that it writes.

use std::time::Duration;

use ripple_engine::{How, Merge, Strategy, Wait};

use crate::support::{Lake, outcome};

#[test]
fn a_merge_orders_its_compacted_base() {
    let order_after = |options: fn(Merge) -> Merge| {
        let lake = Lake::new();
        lake.merge("t", "id", "FROM (VALUES (1, 9, 9), (2, 1, 9), (3, 2, 1), (4, 1, 8)) t(id, a, b)");
        lake.run("out", async |pond| options(pond.trickle("src.t").merge("t").pk("id")).await);
        lake.catchment.compact("out").wait().unwrap();
        let ids = lake.rows("SELECT id FROM out.t").collect().wait().unwrap();
        let ids = ids.iter().flat_map(|batch| batch.column(0).to_data().buffer::<i32>(0)[..batch.num_rows()].to_vec());
        ids.collect::<Vec<_>>()
    };
    assert_eq!(order_after(|merge| merge), [1, 2, 3, 4]);
    assert_eq!(order_after(|merge| merge.cluster_by(["a", "b"]).interleave(false)), [4, 2, 3, 1]);
    assert_eq!(order_after(|merge| merge.cluster_by(["a", "b"]).cluster_bits(2)), [2, 3, 4, 1]);
}

#[test]
fn both_terminals_trim_history_but_not_rows() {
    let lake = Lake::new();
    let day = Duration::from_secs(86_400);
    lake.merge("t", "id", "SELECT 0 AS id");
    for id in 1..5 {
        lake.upsert("t", &format!("SELECT {id} AS id"));
        let report = lake.run("out", async |pond| {
            let rows = pond.trickle("src.t").p(1.0);
            let rows = rows.clone().join(rows, "id", How::Semi);
            rows.clone().merge("merged").pk("id").retain_n(2).retain_t(day).await?;
            rows.append("appended").pk("id").key_filter(false).retain_n(2).retain_t(day).await
        });
        assert_eq!(outcome(&report).0, if id == 1 { Strategy::Full } else { Strategy::Incremental });
    }
    for table in ["out.merged", "out.appended"] {
        assert_eq!(lake.read(&format!("SELECT id FROM {table}__changelog")), ["3", "4"]);
        let info = lake.catchment.table_info(table).wait().unwrap().unwrap();
        assert_eq!((info.rows, info.retain_t), (5, Some(day)));
    }
}
