//! Ripples and Puddles written as functions.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use ripple_api::{
    Hydration, Project, Puddle, Ripple, TestOptions,
    engine::{Catchment, ErrorKind, Pond, Result, Rows},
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
    let (sandbox, options) = (Sandbox::new(), TestOptions::default().seed(3).rounds(4));
    let right = copier(&sandbox, true).test(options).await.unwrap();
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
        .puddle(Puddle::new("src.line", |p: Hydration| async move {
            p.sample("catchment", Some("product = 1"), None).await
        }))
        .puddle(Puddle::new("src.product", |p: Hydration| async move { p.file("products.csv").await }))
        .puddle(Puddle::new("src.dear", |p: Hydration| async move {
            p.sql("SELECT price * 2 AS price FROM src.product").await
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
    assert!(catchment.table("p.half").await.unwrap().is_none());
}
