//! A Catchment of each released format, which every later release must open and continue.
//!
//! `tests/fixtures/format-N` is never written again. For a new format, run the ignored test here once and add its folder.
//! If a change makes another test here fail, it breaks stored data: mend the change, not the fixture.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ripple_engine::{
    How, Pond, Reason, Result, Strategy, Wait, acc, agg,
    arrow::array::{ArrayRef, Int32Builder, MapBuilder, RecordBatch, StringBuilder},
    internal::PondExt,
};
use ripple_storage::manifest::FORMAT;

use crate::support::{Lake, lines};

/// The released formats. Add the current one, with its fixture, when it is released.
const RELEASED_FORMATS: [u32; 1] = [1];
/// The formats whose outputs are recomputed once after an upgrade, each with the explanation that the run must give.
/// Any other `state_lost` is unplanned, and fails the test. Format 1 does not record how its values were computed.
const PLANNED_RECOMPUTES: [(u32, &str); 1] =
    [(1, "it was computed by a release whose functions or time zone rules differ")];
/// Each column of `types.wide`: its type, its value in SQL, and that value as it is shown.
const WIDE: [(&str, &str, &str); 24] = [
    ("BOOLEAN", "true", "true"),
    ("TINYINT", "'-128'", "-128"),
    ("SMALLINT", "'-32768'", "-32768"),
    ("INTEGER", "'-2147483648'", "-2147483648"),
    ("BIGINT", "'-9223372036854775808'", "-9223372036854775808"),
    ("UTINYINT", "255", "255"),
    ("USMALLINT", "65535", "65535"),
    ("UINTEGER", "4294967295", "4294967295"),
    ("UBIGINT", "'18446744073709551615'", "18446744073709551615"),
    ("FLOAT", "'NaN'", "NaN"),
    ("DOUBLE", "'-0.0'", "-0.0"),
    ("DECIMAL(9,2)", "'-1234567.89'", "-1234567.89"),
    ("DECIMAL(18,0)", "'123456789012345678'", "123456789012345678"),
    ("DECIMAL(20,1)", "'-1234567890123456789.5'", "-1234567890123456789.5"),
    ("DECIMAL(38,10)", "'12345678901234567890.0123456789'", "12345678901234567890.0123456789"),
    ("VARCHAR", "'Größe'", "Größe"),
    ("BLOB", "'ab'", "6162"),
    ("DATE", "'0001-01-01'", "0001-01-01"),
    ("TIME", "'23:59:59.999999'", "23:59:59.999999"),
    ("TIMESTAMP", "'9999-12-31 23:59:59'", "9999-12-31T23:59:59"),
    ("TIMESTAMP WITH TIME ZONE", "'2026-03-29 01:30:00+02'", "2026-03-28T23:30:00Z"),
    ("VARCHAR[]", "['a', NULL]", "[a, NULL]"),
    ("INTEGER[][]", "[[1], [2, 3]]", "[[1], [2, 3]]"),
    ("STRUCT(x INTEGER, y VARCHAR)", "{x: 1, y: 'n'}", "{x: 1, y: n}"),
];
/// Enough for a file with checksummed blocks before its tail.
const LONG: &str = "SELECT md5(range::VARCHAR) AS \"Größe \"\"ß\"\"\" FROM range(700)";
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

fn map() -> RecordBatch {
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("k");
    map.values().append_value(7);
    map.append(true).unwrap();
    RecordBatch::try_from_iter([("pairs", Arc::new(map.finish()) as ArrayRef)]).unwrap()
}

/// An output of each kind, so that their stored fingerprints are checked too.
async fn sales(pond: &Pond) -> Result<()> {
    let line = || pond.trickle("src.line").p(1.0);
    let item = || pond.trickle("src.item").p(1.0);
    let priced = || line().join(item(), "sku", How::Left);
    let clustered = priced().select("id, sku, price").merge("priced").pk("id").cluster_by(["sku", "price"]);
    clustered.cluster_bits(8).retain_n(5).await?;
    priced().select("id, price").append("first_price").pk("id").fail_on_conflict(false).await?;
    line().filter("id > 0").aggregate("sku", [("lines", agg::count())]).merge("per_sku").await?;
    line().along("id").accumulate((), [("so_far", acc::sum("sku"))]).merge("running").pk("id").await?;
    pond.ripple("report").query("SELECT max(id) AS top FROM src.line").p(1.0).merge("latest").await.map(drop)
}

/// Replaces the stock of `src.item`, and adds a line.
async fn change(lake: &Lake, pond: &Pond, items: &str, line: u32) -> Result<bool> {
    pond.merge_table("item", lake.rows(items)).pk("sku").retain_n(3).await?;
    pond.append_table("line", lake.rows(&format!("SELECT {line} AS id, {line} % 4 AS sku"))).pk("id").await
}

fn items(rows: &str) -> String {
    format!("FROM (VALUES {rows}) t(sku, price)")
}

#[test]
#[ignore = "writes a fixture"]
fn write_fixture() {
    assert!(!fixture(FORMAT).exists(), "the fixture of format {FORMAT} stands for data that users hold, and must stay");
    let lake = Lake::new();
    let wide = WIDE.iter().enumerate().map(|(at, (kind, value, _))| format!("({value})::{kind} AS c{at}"));
    let wide = format!("SELECT {} UNION ALL SELECT {}", Vec::from_iter(wide).join(", "), ["NULL"; 24].join(", "));
    let copies = |rows: &str| lake.rows(&format!("FROM (VALUES {rows}) t(v, _duckstring_d)"));
    lake.run("types", async |pond| {
        pond.write_table("wide", lake.rows(&wide)).await?;
        pond.write_table("map", map()).await?;
        pond.write_table("long", lake.rows(LONG)).await?;
        pond.seed_table("seeded", lake.rows("SELECT 1 AS id")).await?;
        pond.apply_zset("bag", copies("('b', 3), ('a', 1)")).cluster_by("v").retain_t(CENTURY).await
    });
    lake.run("types", async |pond| pond.apply_zset("bag", copies("('b', -2), ('c', 2)")).await);

    let write = |items: &str, line| lake.run("src", async |pond| change(&lake, pond, items, line).await);
    write(&items("(1, 9), (2, 20), (3, 30)"), 1);
    write(&items("(1, 10), (2, 20), (3, 30)"), 2);
    write(&items("(1, 10), (2, 20), (3, 31)"), 3);
    lake.run("sales", sales);
    write(&items("(1, 11), (2, 20)"), 3);
    lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap();
    write("FROM (VALUES (1, 11, NULL), (2, 21::BIGINT, 'new')) t(sku, price, note)", 4);
    lake.run("sales", async |pond| {
        pond.set_note("feed offset", "17")?;
        pond.read_delta("src.item").reader("mirror").await?;
        pond.read_delta("types.long").await?;
        sales(pond).await
    });
    copy(lake.root(), &fixture(FORMAT));
}

fn fixture(format: u32) -> PathBuf {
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

/// A copy of each released format's fixture.
fn released() -> impl Iterator<Item = Lake> {
    RELEASED_FORMATS.into_iter().map(|format| {
        let lake = Lake::new();
        copy(&fixture(format), lake.root());
        lake
    })
}

#[test]
fn every_released_format_gives_its_rows_and_history_before_and_after_compaction() {
    for lake in released() {
        for _ in 0..2 {
            assert_types(&lake);
            assert_history(&lake);
            for pond in ["types", "src", "sales"] {
                lake.catchment.check_files(pond).wait().unwrap();
                lake.catchment.compact(pond).grace(Duration::ZERO).wait().unwrap();
            }
        }
    }
}

fn assert_types(lake: &Lake) {
    let rows = [["NULL"; 24].join("|"), WIDE.map(|(.., shown)| shown).join("|")];
    assert_eq!(lake.read("FROM types.wide"), rows);
    let columns =
        lake.catchment.begin("sales").wait().unwrap().trickle("types.wide").schema().wait().unwrap().columns();
    assert_eq!(Vec::from_iter(columns.iter().map(|(_, kind)| kind)), WIDE.map(|(kind, ..)| kind));
    assert_eq!(lake.read("FROM types.map"), ["{k: 7}"]);
    assert_eq!(lake.read("FROM types.long"), lake.read(LONG));
    assert_eq!(lake.read("FROM types.bag"), ["a", "b", "c", "c"]);
    let bag = lake.catchment.table_info("types.bag").wait().unwrap().unwrap();
    assert_eq!((bag.rows, bag.retain_t, bag.cluster_by), (4, Some(CENTURY), vec!["v".to_owned()]));
}

fn assert_history(lake: &Lake) {
    assert_eq!(lake.read("FROM src.item"), ["1|11|NULL", "2|21|new"]);
    let log = lake.read("SELECT sku, price, _duckstring_d FROM src.item__changelog");
    assert_eq!(log, ["1|10|-1", "1|11|1", "2|20|-1", "2|21|1", "3|30|-1", "3|31|-1", "3|31|1"]);
    assert_eq!(lake.read("SELECT id FROM src.line__changelog"), ["2", "3", "4"]);
    assert_eq!(lake.read("FROM sales.priced"), ["1|1|11", "2|2|21", "3|3|NULL", "4|0|NULL"]);
    assert_eq!(lake.read("SELECT count(*), sum(_duckstring_d) FROM sales.first_price__droplog"), ["6|0"]);

    let runs = lake.catchment.history("src").wait().unwrap();
    let prices = |run: usize| lake.catchment.query("SELECT price FROM src.item").as_of(runs[run].stamp).wait();
    assert!(runs.len() == 5 && prices(0).is_err(), "the first version is past the retention");
    assert_eq!([1, 2].map(|run| lines(prices(run).unwrap())), [["10", "20", "30"], ["10", "20", "31"]]);
    let runs = lake.catchment.history("sales").wait().unwrap();
    let reasons = Vec::from_iter(runs.iter().map(|run| run.table("priced").unwrap().reason));
    assert_eq!(reasons, [Some(Reason::FirstRun), Some(Reason::SchemaChanged)]);
}

#[test]
fn every_released_format_goes_on_from_where_it_stood() {
    for (format, lake) in RELEASED_FORMATS.into_iter().zip(released()) {
        let idle = lake.run("sales", async |pond| {
            assert_eq!(pond.note("feed offset").as_deref(), Some("17"));
            assert!(!pond.sources_changed().await? && pond.read_delta("types.long").await?.is_empty());
            sales(pond).await
        });
        let expected = match PLANNED_RECOMPUTES.iter().find(|(planned, _)| *planned == format) {
            Some((_, why)) => (Strategy::Full, Some(Reason::StateLost), Some(*why)),
            None => (Strategy::Unchanged, None, None),
        };
        assert_eq!(idle.tables.len(), 5);
        for table in &idle.tables {
            assert_eq!((table.strategy, table.reason, table.detail.as_deref()), expected, "{}", table.table);
            assert_eq!((table.added, table.removed), (0, 0), "{}", table.table);
        }
        let idle = lake.run("sales", sales);
        assert!(idle.version == 3 && idle.tables.iter().all(|table| table.strategy == Strategy::Unchanged), "{idle:?}");

        let stock = "FROM (VALUES (1, 11, NULL), (2, 21, 'new'), (3, 33, 'back')) t(sku, price, note)";
        lake.run("src", async |pond| change(&lake, pond, stock, 5).await);
        let report = lake.run("sales", async |pond| {
            assert_eq!(lines(pond.read_delta("src.item").reader("mirror").await?.zset()), ["3|33|back|1"]);
            sales(pond).await
        });
        assert!(report.tables.iter().all(|table| table.strategy == Strategy::Incremental), "{report:?}");
        assert_eq!(lake.read("FROM sales.priced"), ["1|1|11", "2|2|21", "3|3|33", "4|0|NULL", "5|1|11"]);
        assert_eq!(lake.read("FROM sales.per_sku"), ["0|1", "1|2", "2|1", "3|1"]);
        assert_eq!(lake.read("SELECT max(so_far), max(top) FROM sales.running, sales.latest"), ["7|5"]);

        // A recompute finds nothing new to drop only if the offset ledger was read correctly.
        let recompute = lake.catchment.begin("sales").ivm(false).wait().unwrap();
        sales(&recompute).wait().unwrap();
        recompute.commit().wait().unwrap();
        assert_eq!(lake.read("FROM sales.first_price"), ["1|10", "2|20", "3|31", "4|NULL", "5|11"]);
        assert_eq!(lake.read("SELECT count(*) FROM sales.first_price__droplog"), ["8"]);

        lake.run("types", async |pond| pond.append_table("seeded", lake.rows("SELECT 2 AS id")).pk("id").await);
        assert_eq!(lake.read("FROM types.seeded"), ["1", "2"]);
    }
}
