//! The work of a run depends on the size of the change, not of the tables. These tests measure it with `bytes_read`.

use ripple_engine::{How, Pond, Strategy};

use crate::support::{Lake, outcome};

/// A Catchment with this many order lines and products.
fn star(lines: u32, products: u32) -> Lake {
    let lake = Lake::new();
    lake.merge(
        "line",
        "id",
        &format!("SELECT range AS id, range % {products} AS k, range * 7919 % 100003 AS v FROM range({lines})"),
    );
    lake.merge("product", "k", &format!("SELECT range AS k, range * 104729 % 1000003 AS price FROM range({products})"));
    lake
}

/// A Ripple that joins the lines to the products.
fn join(how: How, key_filter: bool) -> impl AsyncFn(&Pond) -> ripple_engine::Result<()> + Copy {
    async move |pond: &Pond| {
        let joined = pond.trickle("src.line").join(pond.trickle("src.product").p(1.0), "k", how);
        joined.merge("out").pk("id").key_filter(key_filter).await.map(drop)
    }
}

#[test]
fn a_one_row_change_reads_about_the_same_at_ten_times_the_rows() {
    let [small, large] = [20_000, 200_000].map(|lines| {
        let lake = star(lines, lines / 10);
        lake.run("out", join(How::Left, true));
        let change = |table: &str, row: &str| {
            let load = lake.upsert(table, row).tables[0].bytes_read;
            let run = lake.run("out", join(How::Left, true));
            assert_eq!(outcome(&run).0, Strategy::Incremental);
            [load, run.tables[0].bytes_read]
        };
        [change("line", "SELECT 777 AS id, 5 AS k, 0 AS v"), change("product", "SELECT 1234 AS k, 0 AS price")].concat()
    });
    for (small, large) in small.into_iter().zip(large) {
        assert!(small > 0 && large < 2 * small && large < 16 << 10, "{small} bytes, then {large}");
    }
}

#[test]
fn an_unchanged_source_costs_no_read_of_its_data() {
    let lake = star(1000, 100);
    lake.run("out", join(How::Inner, true));
    let quiet = lake.run("out", join(How::Inner, true));
    assert_eq!((quiet.tables[0].strategy, quiet.tables[0].bytes_read), (Strategy::Unchanged, 0));

    // The base files of the changed source and of the output are not read either.
    let bases = ["ponds/src/data", "ponds/out/data"].map(|folder| lake.files(folder)).concat();
    lake.upsert("line", "SELECT 7 AS id, 5 AS k, 0 AS v");
    bases.into_iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert_eq!(outcome(&lake.run("out", join(How::Inner, true))), (Strategy::Incremental, None, 1, 1));
}

#[test]
fn a_new_row_on_a_hot_key_does_not_read_the_rest_of_its_side() {
    let lake = star(60_000, 1);
    let ripple = async |pond: &Pond| {
        let lines = pond.trickle("src.line").alias("l");
        pond.query("SELECT id, v, price FROM src.line FULL JOIN src.product USING (k)").merge("full").await?;
        pond.trickle("src.product").join(lines, "k", How::Semi).merge("sold").pk("k").await
    };
    lake.run("out", ripple);
    lake.upsert("line", "SELECT 60000 AS id, 0 AS k, 0 AS v");
    for table in lake.run("out", ripple).tables {
        assert!(table.strategy == Strategy::Incremental && table.bytes_read < 16 << 10, "{table:?}");
    }
}

#[test]
fn without_the_key_filter_the_other_index_is_scanned() {
    let [probed, scanned] = [true, false].map(|key_filter| {
        let lake = star(30_000, 3000);
        lake.run("out", join(How::Inner, key_filter));
        lake.upsert("product", "SELECT 2999 AS k, 0 AS price");
        let report = lake.run("out", join(How::Inner, key_filter));
        assert_eq!(outcome(&report), (Strategy::Incremental, None, 10, 10));
        report.tables[0].bytes_read
    });
    assert!(scanned > 10 * probed, "{scanned} bytes against {probed}");
}
