//! Ripples and Puddles written as functions.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use ripple_api::{
    Hydration, Project, Puddle, Ripple, TestOptions,
    engine::{Catchment, ErrorKind, Function, Pond, Result, Rows, Strategy, Wait},
};
use tokio::sync::Barrier;

use crate::sandbox::{SALES, Sandbox};

async fn numbers(_: Hydration) -> Result<Rows, arrow::error::ArrowError> {
    let column = || Arc::new(Int64Array::from_iter_values(0..30)) as ArrayRef;
    Ok(RecordBatch::try_from_iter([("id", column()), ("v", column())])?.into())
}

/// Copies `src.t` by hand from its changes, and is wrong if it leaves the deletes out.
fn copier(sandbox: &Sandbox, with_deletes: bool) -> Project {
    let copy = move |pond: Pond| async move {
        let delta = pond.read_delta("src.t").await?;
        pond.upsert("copy", delta.upserts()).pk("id").await?;
        if with_deletes {
            pond.delete("copy", delta.deletes()).await?;
        }
        Ok(()) as Result<()>
    };
    sandbox.pond("");
    Project::at(sandbox.path("")).ripple(Ripple::new("copy", copy)).puddle(Puddle::new("src.t", numbers).merge(["id"]))
}

#[tokio::test]
async fn the_test_catches_a_ripple_that_is_right_only_on_its_first_run() {
    let sandbox = Sandbox::new();
    let options = TestOptions::default().seed(3).rounds(4);
    let right = copier(&sandbox, true).test(options.clone()).await.unwrap();
    assert!(right.passed(), "{right}");
    let wrong = copier(&sandbox, false).test(options).await.unwrap();
    let shown = wrong.to_string();
    assert!(
        !wrong.passed() && shown.contains("of seed 3: 0 rows missing") && shown.contains("\n        +  "),
        "{shown}"
    );
}

#[tokio::test]
async fn function_puddles_come_from_sql_a_file_or_a_catchment() {
    let sandbox = Sandbox::with_sales();
    sandbox.write("products.csv", "product,price\n1,2\n");
    sandbox.write("expected.csv", "product,total\n1,10\n");
    sandbox.pond(&format!(
        "{SALES}[tests.total]\ntable = \"total\"\nexpect = \"expected.csv\"\n\
         [tests.dear]\nquery = \"SELECT price * 2 FROM src.product EXCEPT FROM src.dear\""
    ));
    let project = Project::at(sandbox.path(""))
        .puddle(Puddle::new(
            "src.line",
            |p: Hydration| async move { p.sample("catchment").filter("product = 1").await },
        ))
        .puddle(Puddle::new("src.product", |p: Hydration| async move { p.file("products.csv").await }))
        .puddle(Puddle::new("src.dear", |p: Hydration| async move {
            p.query("SELECT price * 2 AS price FROM src.product").await
        }));
    let report = project.test(TestOptions::default().rounds(1)).await.unwrap();
    assert!(report.passed(), "{report}");
}

#[tokio::test]
async fn a_functions_missing_puddle_is_explained() {
    let sandbox = Sandbox::new();
    sandbox.pond("");
    let read = |pond: Pond| async move { pond.read_table("src.t").await.map(drop) };
    let error = Project::at(sandbox.path("")).ripple(Ripple::new("read", read)).test(TestOptions::default()).await;
    assert!(error.unwrap_err().to_string().contains("[puddles.\"src.t\"]"));
}

#[tokio::test]
async fn functions_replace_manifest_ripples_and_independent_ones_run_side_by_side() {
    let sandbox = Sandbox::with_sales();
    let catchment = Catchment::open(sandbox.path("catchment")).await.unwrap();
    // Neither could finish if the other had not started.
    let barrier = Arc::new(Barrier::new(2));
    let meeting = |name: &'static str, sql: &'static str| {
        let barrier = barrier.clone();
        Ripple::new(name, move |pond: Pond| {
            let barrier = barrier.clone();
            async move {
                barrier.wait().await;
                pond.query(sql).merge(name).await.map(drop)
            }
        })
    };
    let project = Project::at(sandbox.path(""))
        .ripple(meeting("priced", "SELECT id, product, 1 AS revenue FROM src.line"))
        .ripple(meeting("other", "SELECT id FROM src.line"));
    let run = tokio::spawn(async move { project.run(&catchment).await });
    assert_eq!(run.await.unwrap().unwrap().tables.len(), 3);
    assert_eq!(sandbox.rows("sales.total"), "1,2 2,1");
}

#[tokio::test]
async fn a_function_that_panics_fails_the_run_and_nothing_lands() {
    async fn broken(pond: Pond) -> Result<()> {
        pond.query("FROM src.line").merge("half").await?;
        panic!("on purpose");
    }
    let sandbox = Sandbox::with_sales();
    let catchment = Catchment::open(sandbox.path("catchment")).await.unwrap();
    let error =
        Project::named("p").source("src").ripple(Ripple::new("broken", broken)).run(&catchment).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Build);
    assert!(error.to_string().contains("`p.broken`: the function panicked: on purpose"), "{error}");
    assert!(catchment.table_info("p.half").await.unwrap().is_none());
}

#[test]
fn a_functions_own_error_comes_back_whole_and_no_runtime_is_needed() {
    let sandbox = Sandbox::new();
    sandbox.write("labels.csv", "product,label\n1,one\n");
    sandbox.pond("[static.label]\npath = \"labels.csv\"");
    let catchment = Catchment::open(sandbox.path("catchment")).wait().unwrap();
    let project = Project::at(sandbox.path(""));
    assert_eq!(project.run(&catchment).wait().unwrap().tables[0].rows, 1);

    let failing = project.ripple(Ripple::new("feed", |_| async { "x".parse::<i32>().map(drop) }));
    let error = failing.run(&catchment).wait().unwrap_err();
    assert!(error.get_ref().unwrap().is::<std::num::ParseIntError>());
    assert_eq!(error.to_string(), "Ripple `sales.feed`: invalid digit found in string");
}

#[test]
fn a_function_keeps_the_state_of_undeclared_tables_until_it_is_removed() {
    async fn totals(pond: Pond) -> Result<()> {
        if pond.sources_changed().await? {
            pond.query("SELECT product, max(quantity) AS most FROM src.line GROUP BY ALL").p(1.0).merge("most").await?;
        }
        Ok(())
    }
    let sandbox = Sandbox::with_sales();
    let catchment = Catchment::open(sandbox.path("catchment")).wait().unwrap();
    let run = |ripple| Project::named("p").source("src").ripple(ripple).run(&catchment).wait().unwrap();
    let index_bytes = || catchment.table_info("p.most").wait().unwrap().unwrap().index_bytes;
    run(Ripple::new("totals", totals));
    assert!(run(Ripple::new("totals", totals)).tables.is_empty());
    sandbox.load("src.line", "id,product,quantity\n4,1,9\n", "--mode upsert");
    assert_eq!(run(Ripple::new("totals", totals)).tables[0].strategy, Strategy::Incremental);
    assert!(index_bytes() > 0);

    run(Ripple::new("other", |_| async { Ok(()) as Result<()> }));
    assert_eq!((index_bytes(), sandbox.rows("p.most").as_str()), (0, "1,9 2,1"));
}

#[test]
fn a_projects_futures_can_be_spawned() {
    fn is_send(_: impl Send) {}
    is_send(Project::named("p").test(TestOptions::default()));
}

#[tokio::test]
async fn a_project_lends_its_functions_to_its_manifest() {
    let sandbox = Sandbox::new();
    sandbox.pond("[ripples.same]\nquery = 'SELECT id, same(v) AS v FROM src.t'");
    let int = arrow::datatypes::DataType::Int64;
    let same = Function::new("same", [int.clone()], int, |args| Ok(args[0].clone())).unwrap();
    let project = Project::at(sandbox.path("")).puddle(Puddle::new("src.t", numbers).merge(["id"]));
    let without = project.test(TestOptions::default()).await.unwrap_err();
    assert!(without.to_string().contains("has not registered it"), "{without}");
    let with = project.function(same).test(TestOptions::default().rounds(3)).await.unwrap();
    assert!(with.passed(), "{with}");
}
