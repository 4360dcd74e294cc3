//! A Catchment of each released format, which every later release must open and continue.
//!
//! `tests/fixtures/format-N` is never regenerated. For a new format, run the ignored test here once and add its folder.

use std::{fs, path::Path, time::Duration};

use ripple_engine::{How, Pond, Reason, Wait};

use crate::support::{Lake, lines};

const WIDE: &str = "SELECT 1 AS id, true AS flag, -8::TINYINT AS tiny, 18446744073709551615::UBIGINT AS huge, 1.5::FLOAT AS single,
    '-0.0'::DOUBLE AS zero, 12345678901234567890.0123456789::DECIMAL(38,10) AS money, 'Größe' AS text, 'ab'::BLOB AS raw,
    DATE '0001-01-01' AS day, TIME '23:59:59.999999' AS clock, TIMESTAMP '9999-12-31 23:59:59' AS moment,
    TIMESTAMPTZ '2026-03-29 01:30:00+02' AS instant, ['a', NULL] AS tags, {x: 1, name: 'n'} AS place";

async fn sales(pond: &Pond) -> ripple_engine::Result<()> {
    let priced = || pond.trickle("src.line").p(1.0).join(pond.trickle("src.item").p(1.0), "sku", How::Left);
    priced().select("id, sku, price").merge("priced").pk("id").cluster_by(["sku", "price"]).retain_n(5).await?;
    priced().select("id, price").append("first_price").pk("id").fail_on_conflict(false).await.map(drop)
}

fn add_line(lake: &Lake, id: u32, sku: u32) {
    lake.run("src", async |pond| {
        pond.append_table("line", lake.rows(&format!("SELECT {id} AS id, {sku} AS sku"))).pk("id").await
    });
}

#[test]
#[ignore = "writes a fixture"]
fn write_fixture() {
    let lake = Lake::new();
    lake.run("src", async |pond| pond.write_table("wide", lake.rows(WIDE)).await);
    lake.merge("item", "sku", "SELECT * FROM (VALUES (1, 10), (2, 20), (3, 30)) t(sku, price)");
    (1..=3).for_each(|id| add_line(&lake, id, id));
    lake.run("sales", sales);
    lake.upsert("item", "SELECT 1 AS sku, 11 AS price");
    lake.delete("item", "SELECT 3 AS sku");
    lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap();
    lake.upsert("item", "SELECT 2 AS sku, 21::BIGINT AS price, 'new' AS note");
    lake.run("sales", sales);
    lake.catchment.compact("sales").grace(Duration::ZERO).wait().unwrap();
    copy(lake.root(), &fixture(ripple_storage::manifest::FORMAT));
}

fn fixture(format: u32) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{format}"))
}

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir_all(to).unwrap();
    fs::read_dir(from).unwrap().flatten().for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
}

#[test]
fn every_released_format_opens_whole_and_continues() {
    for format in 1..=ripple_storage::manifest::FORMAT {
        let lake = Lake::new();
        copy(&fixture(format), lake.root());
        assert_eq!(lake.read("FROM src.wide"), lake.read(WIDE));
        assert_eq!(lake.read("FROM src.item"), ["1|11|NULL", "2|21|new"]);
        let log = lake.read("SELECT sku, price, _duckstring_d FROM src.item__changelog");
        assert_eq!(log, ["1|10|-1", "1|11|1", "2|20|-1", "2|21|1", "3|30|-1"]);
        assert_eq!(lake.read("FROM sales.priced"), ["1|1|11", "2|2|21", "3|3|NULL"]);
        let history = lake.catchment.history("src").wait().unwrap();
        let at_first = lake.catchment.query("SELECT price FROM src.item").as_of(history[1].stamp).wait().unwrap();
        assert_eq!(lines(at_first), ["10", "20", "30"]);

        add_line(&lake, 4, 1);
        lake.upsert("item", "SELECT 3 AS sku, 33 AS price, 'back' AS note");
        // Operator state may be of an older format, but tables, definitions and positions carry over.
        assert!(
            lake.run("sales", sales).tables.iter().all(|table| matches!(table.reason, None | Some(Reason::StateLost)))
        );
        assert_eq!(lake.read("FROM sales.priced"), ["1|1|11", "2|2|21", "3|3|33", "4|1|11"]);
        assert_eq!(lake.read("FROM sales.first_price"), ["1|10", "2|20", "3|30", "4|11"]);
        assert_eq!(lake.read("SELECT count(*) FROM sales.first_price__droplog"), ["8"]);
    }
}
