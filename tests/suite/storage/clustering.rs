//! Clustering, and the filters that it lets skip data. `cargo bench` measures the same on 8M rows.

use futures::TryStreamExt;
use ripple_engine::{Catchment, ErrorKind, Pond, Wait, WriteTable};

use crate::support::{Lake, assert_refused};

/// `a` is text, and `b` is 0 in two rows of three and then spreads over nine orders of magnitude.
const ROWS: &str = "SELECT range AS id, 'shop ' || (range * 7919 % 997) AS a,
    CASE WHEN range % 3 > 0 THEN 0 ELSE power(1.02, range * 104729 % 1009)::BIGINT END AS b, md5(range::VARCHAR) AS filler
    FROM range(400000)";

fn bytes_read(lake: &Lake, sql: &str) -> u64 {
    let mut rows = lake.rows(sql);
    let mut found = 0;
    while let Some(batch) = rows.try_next().wait().unwrap() {
        found += batch.num_rows();
    }
    assert!(found > 0, "{sql}");
    rows.bytes_read()
}

#[test]
fn z_order_serves_filters_on_either_column_and_upserts_do_not_scan() {
    let lake = Lake::with(Catchment::options().memory_limit(16 << 20).threads(2));
    lake.run("src", async |pond| pond.merge_table("t", lake.rows(ROWS)).pk("id").cluster_by(["a", "b"]).await);
    let all = bytes_read(&lake, "FROM src.t");
    let on_a = ["shop 17", "shop 404", "shop 901"].map(|a| format!("a = '{a}'"));
    let on_b = [500, 700, 1000].map(|power| format!("b = {}", 1.02f64.powi(power).round()));
    for filters in [on_a, on_b] {
        let read: u64 = filters.iter().map(|filter| bytes_read(&lake, &format!("FROM src.t WHERE {filter}"))).sum();
        assert!(read / 3 < all / 2, "{filters:?}: {} of {all} bytes", read / 3);
    }
    assert!(bytes_read(&lake, "SELECT b FROM src.t") < all / 4);
    let upsert = lake.upsert("t", "SELECT 5 AS id, 'x' AS a, 1 AS b, '' AS filler");
    assert!(upsert.tables[0].bytes_read < all / 500);
}

#[test]
fn one_column_or_no_interleaving_is_a_plain_sort_and_the_default_is_the_pk() {
    let lake = Lake::new();
    let order_after = |options: fn(WriteTable) -> WriteTable| {
        let rows = lake.rows("SELECT * FROM (VALUES (1, 9, 9), (2, 1, 9), (3, 2, 1), (4, 1, 8)) t(id, a, b)");
        lake.run("src", async |pond| options(pond.merge_table("t", rows).pk("id")).await);
        lake.catchment.compact("src").wait().unwrap();
        let ids = lake.rows("SELECT id FROM src.t").collect().wait().unwrap();
        ripple_engine::arrow::util::pretty::pretty_format_batches(&ids)
            .unwrap()
            .to_string()
            .replace(|c: char| !c.is_numeric(), "")
    };
    assert_eq!(order_after(|write| write.cluster_by("b")), "3412");
    assert_eq!(order_after(|write| write.cluster_by(["a", "b"]).interleave(false)), "4231");
    assert_eq!(order_after(|write| write.cluster_by(["a", "b"]).cluster_bits(2)), "2341");
    assert_eq!(order_after(|write| write.cluster_by(())), "1234");
}

#[test]
fn clustering_options_are_checked() {
    let lake = Lake::new();
    let write = |options: fn(WriteTable) -> WriteTable| {
        lake.try_run("src", async |pond: &Pond| {
            options(pond.write_table("t", lake.rows("SELECT 1 AS a, 2 AS b"))).await
        })
    };
    assert_refused(write(|write| write.cluster_by("c")), ErrorKind::Build, &["`c`", "`a`, `b`"]);
    assert_refused(write(|write| write.cluster_by(["a", "b"]).cluster_bits(1)), ErrorKind::Build, &["from 2 to 63"]);
    assert_refused(write(|write| write.cluster_by(["a", "b"]).cluster_bits(64)), ErrorKind::Build, &["from 2 to 63"]);
    write(|write| write.cluster_by(["a", "b"]).cluster_bits(63)).unwrap();
}

#[test]
fn filters_are_right_with_a_pending_log_with_nan_and_with_null_pages() {
    let lake = Lake::new();
    let rows = "SELECT range AS id, CASE WHEN range = 7 THEN 'nan' ELSE '1' END::DOUBLE AS x, CASE WHEN range > 30000 THEN range END AS n FROM range(60000)";
    lake.merge("t", "id", rows);
    lake.upsert("t", "SELECT * FROM (VALUES (50000, 2.0::DOUBLE, NULL), (3, 2.0, 50000)) t(id, x, n)");
    lake.delete("t", "SELECT 40000 AS id");
    for _compacted in [false, true] {
        assert_eq!(lake.read("SELECT id FROM src.t WHERE x > 5"), ["7"]);
        assert_eq!(lake.read("SELECT id FROM src.t WHERE n IN (40000, 50000, 50001)"), ["3", "50001"]);
        assert_eq!(lake.read("SELECT id FROM src.t WHERE n IS NULL AND id > 29999"), ["30000", "50000"]);
        assert_eq!(lake.read("SELECT id FROM src.t WHERE n IS NOT NULL AND id < 30002"), ["3", "30001"]);
        lake.catchment.compact("src").wait().unwrap();
    }
}
