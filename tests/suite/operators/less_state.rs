//! Joins that store less than both of their sides: on a source's pk, above another join, and below an aggregate.
//! `join_model` tests random trees of joins.

use std::collections::BTreeMap;

use rand::{SeedableRng, rngs::StdRng};
use ripple_engine::{Purpose, Strategy, Wait};

use super::{
    assert_reads_follow_the_change, assert_rows, maintain,
    table::{Row, Table},
    text,
};
use crate::support::{Lake, outcome, seeds};

const STAR: &str = "SELECT id, label, region FROM src.sale JOIN src.product USING (p) LEFT JOIN src.customer USING (c)";
const SNOWFLAKE: &str = "SELECT id, maker FROM src.sale JOIN src.product USING (p) JOIN src.brand USING (b)";
const ROLLED_UP: &str = "SELECT b, sum(c) AS s, count(*) AS n FROM src.sale JOIN src.product USING (p) GROUP BY b";

/// Each product has ten sales and a long label, and each brand has two products.
fn load_shop(lake: &Lake, sales: u32) {
    let products = sales / 10;
    let customer = format!("hash(range) % {products}");
    lake.merge(
        "sale",
        "id",
        &format!("SELECT range AS id, range % {products} AS p, ({customer})::BIGINT AS c FROM range({sales})"),
    );
    lake.merge(
        "product",
        "p",
        &format!("SELECT range AS p, range // 2 AS b, sha256(range::VARCHAR) AS label FROM range({products})"),
    );
    lake.merge("customer", "c", &format!("SELECT range AS c, md5(range::VARCHAR) AS region FROM range({products})"));
    lake.merge("brand", "b", &format!("SELECT range AS b, md5(range::VARCHAR) AS maker FROM range({products} // 2)"));
}

fn state_bytes(lake: &Lake, table: &str) -> u64 {
    lake.catchment.table_info(table).wait().unwrap().unwrap().index_bytes
}

#[test]
fn no_copy_of_a_dimension_or_of_a_joins_result_is_stored() {
    let lake = Lake::new();
    load_shop(&lake, 20_000);
    let by_pk = "SELECT label, region FROM src.product JOIN src.customer ON p = c";
    maintain(&lake, &[STAR, SNOWFLAKE, ROLLED_UP, by_pk]);
    let [star, snowflake, rolled_up, by_pk] = [0, 1, 2, 3].map(|number| state_bytes(&lake, &format!("out.q{number}")));
    // A sale takes about ten bytes in an index, and a label would add dozens.
    assert!(star < 2 * 20_000 * 14 && snowflake < 20_000 * 10, "{star}, {snowflake}");
    assert!(rolled_up < 20_000 * 4, "{rolled_up}");
    assert_eq!(by_pk, 0);
}

#[test]
fn a_change_to_any_table_reads_only_its_partners() {
    assert_reads_follow_the_change(&[STAR, SNOWFLAKE, ROLLED_UP], load_shop, |lake, _| {
        lake.upsert("sale", "SELECT 1 AS id, 2 AS p, 3 AS c");
        lake.upsert("product", "SELECT 5 AS p, 9 AS b, 'new' AS label");
        lake.upsert("brand", "SELECT 20 AS b, 'new' AS maker");
    });
    // The customer's sales are scattered over the products, so this is compared with a scan instead.
    let lake = Lake::new();
    load_shop(&lake, 100_000);
    maintain(&lake, &[STAR]);
    lake.upsert("customer", "SELECT 7 AS c, 'new' AS region");
    let report = maintain(&lake, &[STAR]).tables.remove(0);
    assert!(report.added > 0 && report.bytes_read < (report.added + 5) * (5 << 10), "{report:?}");
}

#[test]
fn a_pk_of_two_columns_is_found_in_either_order() {
    let lake = Lake::new();
    let prices =
        |price: &str| format!("SELECT range % 7 AS shop, 'i' || range // 7 AS item, {price} AS price FROM range(70)");
    let set_prices = |price: &str| {
        lake.run("src", async |pond| pond.merge_table("price", lake.rows(&prices(price))).pk(["shop", "item"]).await)
    };
    let queries = ["shop, item", "item, shop"]
        .map(|key| format!("SELECT id, price FROM src.sale LEFT JOIN src.price USING ({key})"));
    for round in 0..3 {
        set_prices(&format!("range * (1 + {round} * (range % 2))"));
        lake.merge(
            "sale",
            "id",
            &format!("SELECT range AS id, range % 7 AS shop, 'i' || (range // 7 + {round}) AS item FROM range(70)"),
        );
        assert!(
            maintain(&lake, &queries).tables.iter().all(|table| (table.strategy == Strategy::Full) == (round == 0))
        );
        let price = |row: i64| (row < 70).then_some(row * (1 + round * (row % 2)));
        for (number, sql) in queries.iter().enumerate() {
            assert_rows(
                &lake,
                number,
                sql,
                (0..70).map(|id| format!("{id}|{}", text(price(id + 7 * round)))).collect(),
                0,
            );
        }
    }
    for table in lake.inspect("out", Purpose::Explain, async |pond| pond.query(&queries[1]).merge("q1").await).tables {
        assert!(table.operators.iter().flat_map(|operator| &operator.indexes).any(|index| index.contains("source's")));
    }
}

/// Brings `sql` up to date in a run that must be incremental, and checks the rows.
fn follow(lake: &Lake, sql: &str) {
    let pond = lake.catchment.begin("out").require_incremental(true).wait().unwrap();
    pond.query(sql).p(1.0).merge("q0").wait().unwrap();
    assert_eq!(pond.commit().wait().unwrap().tables[0].strategy, Strategy::Incremental);
    assert_eq!(lake.read("FROM out.q0"), lake.read(sql));
}

#[test]
fn an_output_keeps_its_own_index_once_the_sources_is_damaged() {
    for sql in ["SELECT id, label FROM src.sale JOIN src.product USING (p)", SNOWFLAKE] {
        let lake = Lake::new();
        load_shop(&lake, 200);
        maintain(&lake, &[sql]);
        let before = lake.files("ponds/src/state");
        lake.upsert("sale", "SELECT 1 AS id, 2 AS p, 3 AS c");
        lake.upsert("product", "SELECT 2 AS p, 4 AS b, 'new' AS label");
        let lake_after_restart = Lake::over(ripple_engine::Catchment::open(lake.root()).wait().unwrap());
        before.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        follow(&lake_after_restart, sql);
        lake_after_restart.upsert("sale", "SELECT range AS id, 2 + range % 2 AS p, 3 AS c FROM range(4)");
        follow(&lake_after_restart, sql);
    }
}

#[test]
fn an_output_keeps_its_own_index_once_the_sources_is_dropped() {
    let lake = Lake::new();
    load_shop(&lake, 200);
    // Only the engine's check of the pk needs a key index, and an output with ivm off checks by a scan.
    let build_labels = |ivm| {
        let sql = "SELECT p + 0 AS p, label FROM src.product";
        lake.run("mid", async |pond| pond.query(sql).merge("labels").pk("p").ivm(ivm).await);
        state_bytes(&lake, "mid.labels")
    };
    let sql = "SELECT id, label FROM src.sale JOIN mid.labels USING (p)";
    assert!(build_labels(true) > 0);
    maintain(&lake, &[sql]);
    let mut sizes = vec![state_bytes(&lake, "out.q0")];
    for round in 0..2 {
        lake.upsert("product", &format!("SELECT 2 AS p, 4 AS b, 'label {round}' AS label"));
        lake.upsert("sale", &format!("SELECT range AS id, 2 + (range + {round}) % 2 AS p, 3 AS c FROM range(4)"));
        assert_eq!(build_labels(false), 0);
        follow(&lake, sql);
        sizes.push(state_bytes(&lake, "out.q0"));
    }
    // The 20 labels are indexed once.
    assert!(sizes[1] > sizes[0] + 1000 && sizes[2] < sizes[1] + 1000, "{sizes:?}");
}

#[test]
fn an_output_keeps_its_own_index_of_a_source_that_has_none_even_while_that_is_empty() {
    let lake = Lake::new();
    load_shop(&lake, 200);
    let run = || {
        lake.run("out", async |pond| {
            pond.query("SELECT p, label FROM src.product WHERE label = 'new'").p(1.0).merge("new").pk("p").await?;
            pond.query("SELECT id, label FROM src.sale JOIN new USING (p)").p(1.0).merge("sold").await
        })
    };
    run();
    lake.upsert("sale", "SELECT 1 AS id, 2 AS p, 3 AS c");
    assert_eq!(outcome(&run()), (Strategy::Incremental, None, 0, 0));
    lake.upsert("product", "SELECT 2 AS p, 1 AS b, 'new' AS label");
    assert_eq!(outcome(&run()), (Strategy::Incremental, None, 11, 0));
    lake.upsert("sale", "SELECT 3 AS id, 2 AS p, 3 AS c");
    assert_eq!(outcome(&run()), (Strategy::Incremental, None, 1, 0));
}

/// `count(*)`, `count(v)`, `sum(v)` and `max(x)` of `rows`.
fn totals(rows: &[Row]) -> String {
    let values = || rows.iter().filter_map(|row| row.v);
    let largest = rows.iter().filter_map(|row| row.x).map(|x| x as i64).max();
    format!("{}|{}|{}|{}", rows.len(), values().count(), text(values().reduce(|a, b| a + b)), text(largest))
}

#[test]
fn aggregates_below_a_join_agree_with_a_model() {
    let calls = "count(*) AS n, count(f.v) AS m, sum(f.v) AS s, max(f.x) AS x";
    let queries = [
        format!("SELECT d.g, {calls} FROM src.f JOIN src.d ON f.x = d.id GROUP BY d.g"),
        format!("SELECT d.g, {calls} FROM src.f LEFT JOIN src.d ON f.x = d.id GROUP BY d.g"),
        format!("SELECT {calls} FROM src.d JOIN src.f ON f.x = d.id WHERE d.v > 9"),
    ];
    for seed in seeds(4) {
        let mut rng = StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut facts = Table::load(&lake, "f", &mut rng, 60, 14, false);
        let mut dimension = Table::load(&lake, "d", &mut rng, 10, 5, false);
        for _ in 0..8 {
            maintain(&lake, &queries);
            let dimensions = dimension.rows();
            let partner = |fact: &Row| dimensions.iter().find(|row| Some(row.id as f64) == fact.x);
            for (number, keeps_unmatched) in [false, true].into_iter().enumerate() {
                let mut groups = BTreeMap::<_, Vec<_>>::new();
                for fact in facts.rows().into_iter().filter(|fact| keeps_unmatched || partner(fact).is_some()) {
                    groups.entry(partner(&fact).and_then(|row| row.g)).or_default().push(fact);
                }
                let lines = groups.into_iter().map(|(g, rows)| format!("{}|{}", text(g), totals(&rows)));
                assert_rows(&lake, number, &queries[number], lines.collect(), seed);
            }
            let chosen = facts.rows().into_iter().filter(|fact| partner(fact).is_some_and(|row| row.v > Some(9)));
            assert_rows(&lake, 2, &queries[2], vec![totals(&Vec::from_iter(chosen))], seed);
            facts.change(&lake, &mut rng);
            dimension.change(&lake, &mut rng);
        }
    }
}

#[test]
fn a_row_without_a_partner_raises_no_error_in_an_aggregate_above_the_join() {
    let lake = Lake::new();
    lake.merge("f", "id", "FROM (VALUES (1, 1, '7'), (2, 1, '8'), (3, 2, 'no number')) f(id, k, v)");
    lake.merge("d", "k", "SELECT 1 AS k, 'one' AS name");
    maintain(&lake, &["SELECT name, sum(v::INTEGER) AS s FROM src.f JOIN src.d USING (k) GROUP BY name"]);
    assert_eq!(lake.read("FROM out.q0"), ["one|15"]);
}

#[test]
fn many_groups_by_the_join_key_are_built_from_the_sorted_side() {
    let lake = Lake::new();
    lake.merge("f", "id", "SELECT range AS id, hash(range) % 17000 AS k, range % 9 AS v FROM range(200000)");
    lake.merge("d", "k", "SELECT range::UBIGINT AS k, range % 5 AS w FROM range(16500)");
    let sql = "SELECT k, sum(v * w) AS s, stddev(v * w) AS d, max(v) AS m FROM src.f JOIN src.d USING (k) GROUP BY k";
    maintain(&lake, &[sql]);
    assert_eq!(lake.read("FROM out.q0"), lake.read(sql));
}
