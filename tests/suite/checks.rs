//! Checks: what they find, which commits they guard, and what they cost.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{Check, CheckResult, ErrorKind, Pond, Result, Severity, Strategy, Wait};

use crate::support::{Lake, assert_refused, seeds};

fn short_forms() -> [Check; 4] {
    [
        Check::not_null("src.line", "product"),
        Check::unique("src.line", "product"),
        Check::accepted_values("src.line", "product", [Some(1), Some(2), None]),
        Check::references("src.line", "product", "src.product", "id"),
    ]
}

#[test]
fn the_short_forms_count_the_rows_that_a_model_counts() {
    for seed in seeds(4) {
        let mut random = StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut lines = BTreeMap::from([(0, Some(1))]);
        lake.merge("line", "id", "SELECT 0 AS id, 1 AS product");
        for _ in 0..12 {
            let id = random.random_range(0..6);
            let product = Some(random.random_range(0..5)).filter(|product| *product > 0);
            lines.insert(id, product);
            lake.upsert("line", &format!("SELECT {id} AS id, nullif({}, 0) AS product", product.unwrap_or(0)));
            let products = random.random_range(1..5);
            lake.merge("product", "id", &format!("SELECT range AS id FROM range({products})"));

            let declare = async |pond: &Pond| {
                short_forms().into_iter().try_for_each(|check| pond.check(check.severity(Severity::Warn)))
            };
            let report = lake.run("sales", declare);
            let count = |is_bad: &dyn Fn(Option<i32>) -> bool| lines.values().filter(|value| is_bad(**value)).count();
            let expected = [
                count(&|value| value.is_none()),
                (1..5).filter(|product| count(&|value| value == Some(*product)) > 1).count(),
                count(&|value| value.is_some_and(|value| value > 2)),
                count(&|value| value.is_some_and(|value| value >= products)),
            ];
            let found = |check: Check| report.checks.iter().find(|found| found.name == check.name()).unwrap().rows;
            assert_eq!(short_forms().map(found), expected.map(|rows| rows as u64), "seed {seed}");
        }
    }
}

#[test]
fn a_check_costs_the_change() {
    let bytes_read = |rows: u64| {
        let lake = Lake::new();
        lake.merge("line", "id", &format!("SELECT range AS id, range AS product FROM range({rows})"));
        lake.merge("product", "id", &format!("SELECT range AS id FROM range({rows} + 1)"));
        let [not_null, unique, _, references] = short_forms();
        let checks = [not_null, unique, references];
        let run = || lake.run("sales", async |pond| checks.iter().try_for_each(|check| pond.check(check.clone())));
        run();
        lake.upsert("line", &format!("SELECT 7 AS id, {rows} AS product"));
        let work: Vec<_> = run().checks.into_iter().filter_map(|check| check.work).collect();
        assert_eq!(work.iter().filter(|work| work.strategy == Strategy::Incremental).count(), 3);
        work.iter().map(|work| work.bytes_read).sum::<u64>()
    };
    let [small, large] = [5_000, 100_000].map(bytes_read);
    assert!(large < 2 * small, "{small} bytes, then {large}");
}

async fn double(pond: &Pond) -> Result<()> {
    pond.query("SELECT id, 2 * price AS price FROM product").merge("double").pk("id").await?;
    pond.check(Check::query("positive", "FROM product WHERE price < 0"))?;
    pond.check(Check::query("complete", "FROM product ANTI JOIN double USING (id)"))
}

#[test]
fn a_stored_check_guards_each_commit_that_changes_its_tables() {
    let lake = Lake::new();
    lake.merge("product", "id", "SELECT 1 AS id, 5 AS price");
    lake.run("src", double);
    let negative = "SELECT range AS id, -1 AS price FROM range(7)";
    let refused = lake.try_run("src", async |pond| pond.upsert("product", lake.rows(negative)).await);
    assert_refused(refused, ErrorKind::Check, &["`positive` found 7 rows", "id = 0, price = -1", "and 2 more"]);
    assert_eq!(lake.read("FROM src.product"), ["1|5"]);

    // `double` has not taken the new row yet, so comparing the two would refuse every load.
    let results = |report: ripple_engine::Report| Vec::from_iter(report.checks.iter().map(|check| check.result));
    assert_eq!(
        results(lake.upsert("product", "SELECT 2 AS id, 3 AS price")),
        [CheckResult::Skipped, CheckResult::Passed]
    );
    assert_eq!(results(lake.run("src", double)), [CheckResult::Passed; 2]);
    assert_eq!(results(lake.merge("other", "id", "SELECT 1 AS id")), []);

    lake.run("src", async |pond| pond.drop_table("product").await);
    let reloaded = lake.try_run("src", async |pond| pond.merge_table("product", lake.rows(negative)).pk("id").await);
    assert_refused(reloaded, ErrorKind::Check, &["positive"]);
    lake.run("src", async |pond| pond.drop_check("positive"));
    lake.merge("product", "id", negative);
    let tables = lake.catchment.tables("src").wait().unwrap();
    assert_eq!(Vec::from_iter(tables.iter().map(|table| table.name.as_str())), ["double", "other", "product"]);
}

#[test]
fn names_and_values_stay_text() {
    let lake = Lake::new();
    lake.merge("t", "id", "SELECT 1 AS id, 'it''s' AS \"a\"\" OR \"\"b\"");
    let accept = |value: &str| {
        lake.try_run("sales", async |pond| pond.check(Check::accepted_values("src.t", "a\" OR \"b", [value])))
    };
    assert_eq!(accept("it's").unwrap().checks[0].result, CheckResult::Passed);
    assert_refused(accept("x') OR ('1' = '1"), ErrorKind::Check, &["found 1 row"]);
}
