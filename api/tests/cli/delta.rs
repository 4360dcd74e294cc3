//! Delta tables through the library. One Pond publishes a table, and another follows that Delta table.
//!
//! `tests/acceptance/delta.py` has the cases that need another Delta implementation.

use std::{collections::BTreeMap, path::Path, time::Duration};

use arrow::{array::AsArray, datatypes::Int64Type};
use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_api::{
    Project, Ripple,
    delta::{DeltaSource, DeltaTarget},
};
use ripple_engine::{Catchment, Strategy, Verdict, Wait};

use crate::sandbox::Sandbox;

/// Upserts or deletes the rows of `sql` in `shop.item`.
fn write(catchment: &Catchment, sql: &str, deletes: bool) {
    let change = |pond: ripple_engine::Pond| async move {
        let rows = catchment.query(sql).await?;
        if deletes { pond.delete("item", rows).await } else { pond.upsert("item", rows).pk("id").await }
    };
    catchment.begin("shop").run(change).wait().unwrap();
}

/// The `id` and `n` of each row of `table`.
fn rows(catchment: &Catchment, table: &str) -> BTreeMap<i64, i64> {
    let batches = catchment.query(format!("SELECT id, n FROM {table}")).wait().unwrap().collect().wait().unwrap();
    let column =
        |at: usize| batches.iter().flat_map(move |batch| batch.column(at).as_primitive::<Int64Type>().values());
    column(0).copied().zip(column(1).copied()).collect()
}

fn file_count(folder: &Path) -> usize {
    folder.read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_file()).count()
}

#[test]
fn random_changes_arrive_and_old_files_go() {
    let sandbox = Sandbox::new();
    let location = sandbox.path("a lake #1/item");
    let catchment = Catchment::options().grace(Duration::ZERO).open(sandbox.path("catchment")).wait().unwrap();
    let target = DeltaTarget::new(&location);
    let mirror = Project::named("mirror").ripple(Ripple::delta("item", DeltaSource::new(&location).pk("id")));
    let mut random = StdRng::seed_from_u64(1);
    let mut model = BTreeMap::new();
    for run in 0..30 {
        let start = random.random_range(0..30_000);
        let (count, step) =
            [(20_000, 1), (2, 1), (40, 600), (1500, 1)][if run == 0 { 0 } else { random.random_range(1..4) }];
        let deletes = run % 4 == 3;
        write(
            &catchment,
            &format!("SELECT {start} + {step} * range AS id, {run}::BIGINT AS n FROM range({count})"),
            deletes,
        );
        for id in (0..count).map(|at| start + step * at) {
            let _ = if deletes { model.remove(&id) } else { model.insert(id, run) };
        }
        // A publication that is left out is made up for by the next.
        if run % 7 != 5 {
            assert_eq!(target.publish(&catchment, "shop.item").wait().unwrap().detail, None);
            mirror.run(&catchment).wait().unwrap();
            assert_eq!(rows(&catchment, "mirror.item"), model, "run {run}");
            assert!(file_count(&location) <= 14 && file_count(&location.join("_delta_log")) <= 3, "run {run}");
        }
    }
    assert_eq!(target.verify(&catchment, "shop.item").wait().unwrap().verdict, Some(Verdict::Matches));
}

#[test]
fn racing_publishers_leave_the_latest_rows() {
    let sandbox = Sandbox::new();
    let catchment = Catchment::open(sandbox.path("catchment")).wait().unwrap();
    let target = DeltaTarget::new(sandbox.path("lake"));
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let (catchment, target) = (&catchment, &target);
            scope.spawn(move || {
                for run in 0..3 {
                    write(catchment, &format!("SELECT {writer}::BIGINT AS id, {run}::BIGINT AS n"), false);
                    target.publish(catchment, "shop.item").wait().unwrap();
                }
            });
        }
    });
    let mirror = Project::named("mirror").ripple(Ripple::delta("item", DeltaSource::new(target.location())));
    mirror.run(&catchment).wait().unwrap();
    assert_eq!(rows(&catchment, "mirror.item"), BTreeMap::from([(0, 2), (1, 2), (2, 2)]));

    write(&catchment, "SELECT 1 AS id", true);
    target.publish(&catchment, "shop.item").wait().unwrap();
    let report = mirror.run(&catchment).wait().unwrap();
    assert_eq!((report.tables[0].strategy, report.tables[0].removed), (Strategy::Incremental, 1));
}

#[test]
fn a_catchment_that_has_moved_keeps_its_delta_table_but_a_copy_does_not() {
    let sandbox = Sandbox::with_sales();
    sandbox.pond("[ripples.copy]\nquery = 'FROM src.line'\npublish_delta = 'lake'");
    assert!(sandbox.ok("run").contains("copy: published to lake, version 0 (3 added"));
    for (path, contents) in sandbox.files("catchment") {
        let path = sandbox.path("").join(path);
        sandbox.write(&format!("moved/{}", path.strip_prefix(sandbox.path("catchment")).unwrap().display()), contents);
    }
    sandbox.fails("run --root moved", "build", &["the run has committed", "is published from `sales.copy`"]);
    std::fs::remove_dir_all(sandbox.path("catchment")).unwrap();
    assert!(sandbox.ok("run --root moved").contains("version 1 (no row changed)"));
}

#[test]
fn wrong_definitions_and_values_are_explained() {
    let sandbox = Sandbox::with_sales();
    sandbox.pond("[ripples.v]\nquery = 'FROM src.line'\nwrite = 'view'\npublish_delta = 'lake'");
    sandbox.fails("run", "build", &["a view stores no rows"]);
    sandbox.pond("[ripples.t]\ndelta = 'gs://lake/t'");
    sandbox.fails("run", "build", &["a folder or s3://"]);
    sandbox.pond("[ripples.t]\ndelta = 'nowhere'");
    sandbox.fails("run", "input", &["nowhere", "check the path"]);
    sandbox.pond(
        "[ripples.t]\nquery = \"SELECT '2026-01-01 00:00:00.000000001'::TIMESTAMP_NS AS at\"\npublish_delta = 'lake'",
    );
    sandbox.fails("run", "build", &["Delta cannot hold column `at`", "cast it"]);
}

#[test]
fn a_puddle_stands_in_for_a_delta_table() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "pond.toml",
        "[pond]\nname = 'sales'\n[ripples.event]\ndelta = 'nowhere'\npk = 'id'\n\
         [ripples.total]\nquery = 'SELECT count(*) AS n FROM event'\npublish_delta = 'lake'\n\
         [puddles.\"sales.event\"]\nquery = 'SELECT range AS id FROM range(4)'",
    );
    sandbox.ok("pond hydrate");
    sandbox.ok("pond run");
    assert_eq!(sandbox.ok("puddle query 'FROM sales.total' --format csv"), "n\n4\n");
    sandbox.ok("pond test");
    assert!(!sandbox.path("lake").exists());
}
