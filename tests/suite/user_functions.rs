//! Scalar functions of the user's own.

use std::sync::{
    Arc,
    atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed},
};

use ripple_engine::{
    Catchment, ErrorKind, Function, Pond, Reason, Result, Strategy, Wait,
    arrow::{
        array::{ArrayRef, AsArray, Int64Array, StringViewArray},
        datatypes::{
            DataType::{self, Int64, Utf8},
            Int64Type,
        },
    },
};

use crate::support::{Lake, assert_refused, outcome, try_lines};

/// The function `f` of one BIGINT, which keeps NULLs.
fn f(compute: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Function {
    let code = move |args: &[ArrayRef]| {
        let values = args[0].as_primitive::<Int64Type>().iter();
        Ok(Arc::new(values.map(|value| value.map(&compute)).collect::<Int64Array>()) as ArrayRef)
    };
    Function::new("f", [Int64], Int64, code).unwrap()
}

/// A Catchment with `function`, and the table `src.t` of 100 rows.
fn lake_with(function: Function) -> Lake {
    let lake = Lake::with(Catchment::options().function(function));
    lake.merge("t", "id", "SELECT range AS id, range AS x, 0 AS other FROM range(100)");
    lake
}

fn query(lake: &Lake, sql: &str) -> Result<Vec<String>> {
    try_lines(lake.catchment.query(sql).wait()?)
}

#[test]
fn a_function_is_called_for_the_changed_rows_only() {
    let rows = Arc::new(AtomicUsize::new(0));
    let counted = rows.clone();
    let lake = lake_with(f(move |x| {
        counted.fetch_add(1, Relaxed);
        x * 2
    }));
    let ripples = async |pond: &Pond| {
        pond.query("SELECT id % 2 AS g, sum(F(x)) AS total FROM src.t GROUP BY ALL").merge("totals").await?;
        pond.trickle("src.t").filter("f(x) > 190").select("id, f(other) AS y").merge("large").pk("id").await
    };
    lake.run("out", ripples);
    lake.upsert("t", "FROM (VALUES (0, 1000, 4), (99, NULL, 0)) AS v(id, x, other)");
    rows.store(0, Relaxed);
    assert_eq!(outcome(&lake.run("out", ripples)), (Strategy::Incremental, None, 1, 1));
    assert_eq!(rows.load(Relaxed), 3 + 3 + 2);
    assert_eq!(lake.read("FROM out.large"), ["0|8", "96|0", "97|0", "98|0"]);
    assert_eq!(lake.read("FROM out.totals"), ["0|6900", "1|4802"]);
    lake.assert_verified("out", ripples);
    assert_eq!(lake.read("SELECT f(2), (3).f(), list_transform([4, NULL], lambda v: f(v))"), ["4|6|[8, NULL]"]);
}

#[test]
fn a_new_version_rebuilds_only_what_calls_it() {
    let mut lake = lake_with(f(|x| x + 1).version(1));
    let ripples = async |pond: &Pond| {
        pond.query("SELECT max(x) AS m FROM src.t").merge("plain").await?;
        pond.query("SELECT max(x) + f(0) AS m FROM src.t").merge("constant").await?;
        pond.query("SELECT max([f(v) FOR v IN [x]][1]) AS m FROM src.t").merge("nested").await
    };
    lake.run("out", ripples);
    lake.catchment = lake.catchment.with_function(f(|x| x + 2).version("2b"));
    let reasons: Vec<_> = lake.run("out", ripples).tables.iter().map(|table| table.reason).collect();
    assert_eq!(reasons, [None, Some(Reason::DefinitionChanged), Some(Reason::DefinitionChanged)]);
    assert_eq!(lake.read("FROM out.constant, out.nested"), ["101|101"]);
}

#[test]
fn another_value_for_the_same_row_is_an_error() {
    for sql in [
        "SELECT sum(f(x)) AS n FROM src.t",
        // The row no longer passes, so its retraction never leaves the filter.
        "SELECT id FROM src.t WHERE f(x) < 8",
        "SELECT id, other, f(x) AS y FROM src.t",
        "SELECT count(*) AS n FROM src.t a JOIN src.t b ON f(a.x) = b.id",
        "WITH RECURSIVE r(n) AS (SELECT x FROM src.t UNION SELECT f(n) FROM r WHERE n < 9) FROM r",
    ] {
        let offset = Arc::new(AtomicI64::new(0));
        let read = offset.clone();
        let lake = lake_with(f(move |x| x + read.load(Relaxed)));
        let ripples = async |pond: &Pond| pond.query(sql).merge("o").await;
        lake.run("out", ripples);
        let before = lake.read("FROM out.o");
        offset.store(1, Relaxed);
        lake.delete("t", "SELECT 7 AS id");
        assert_refused(
            lake.try_run("out", ripples),
            ErrorKind::Query,
            &["`f` gave different values", "= 7", "version"],
        );
        assert_eq!(lake.read("FROM out.o"), before);
    }
}

#[test]
fn a_function_that_never_repeats_fails_its_first_build() {
    let counter = AtomicI64::new(0);
    let lake = lake_with(f(move |_| counter.fetch_add(1, Relaxed)));
    let sql = "SELECT id, f(x) AS y FROM src.t";
    let run = |ivm| lake.try_run("out", async |pond| pond.query(sql).append("o").pk("id").ivm(ivm).await);
    assert_refused(run(true), ErrorKind::Query, &["gave different values"]);
    assert_eq!(run(false).unwrap().tables[0].rows, 100);
}

#[test]
fn a_faulty_function_is_a_clear_error_that_try_does_not_hide() {
    let giving =
        |make: fn(usize) -> ArrayRef| Function::new("f", [Int64], Int64, move |args| Ok(make(args[0].len()))).unwrap();
    for (function, words) in [
        (f(|_| panic!("boom")), "the function `f` panicked: boom"),
        (giving(|_| Arc::new(Int64Array::new_null(0))), "must give one value for each row, but gave 0 for "),
        (
            giving(|rows| Arc::new(StringViewArray::from(vec!["a"; rows]))),
            "gave VARCHAR, but is declared to give BIGINT",
        ),
    ] {
        let lake = lake_with(function);
        for sql in ["SELECT f(x) AS y FROM src.t", "SELECT try(f(x)) AS y FROM src.t"] {
            assert_refused(query(&lake, sql), ErrorKind::Query, &[words]);
            assert_refused(
                lake.try_run("out", async |pond| pond.query(sql).merge("o").await),
                ErrorKind::Query,
                &[words],
            );
        }
    }
}

#[test]
fn its_own_error_comes_out_whole_with_the_row() {
    let picky = Function::new("f", [Int64], Int64, |args| match args[0].as_primitive::<Int64Type>().values() {
        values if values.contains(&42) => Err(std::io::Error::other("not that one").into()),
        _ => Ok(args[0].clone()),
    });
    let lake = lake_with(picky.unwrap());
    let sql = "SELECT sum(f(x)) AS y FROM src.t";
    let run = lake.try_run("out", async |pond| pond.query(sql).merge("o").await);
    for error in [query(&lake, sql).unwrap_err(), run.unwrap_err()] {
        assert_eq!(
            error.to_string(),
            "the function `f` failed: not that one (in the row of src.t with id = 42, where x = 42)"
        );
        assert!(error.get_ref().is_some_and(|own| own.is::<std::io::Error>()));
    }
    assert_eq!(lake.read("SELECT count(try(f(x))) FROM src.t"), ["99"]);
}

#[test]
fn names_and_types_are_checked() {
    let new = |name: &str, args: &[DataType]| Function::new(name, args.to_vec(), Utf8, |args| Ok(args[0].clone()));
    assert_refused(new("a b", &[Utf8]), ErrorKind::Build, &["cannot name a function"]);
    assert_refused(new("trim", &[Utf8]), ErrorKind::Build, &["another name"]);
    assert_refused(new("none", &[]), ErrorKind::Build, &["needs an argument"]);
    assert_refused(new("half", &[DataType::Float16]), ErrorKind::Build, &["Float16"]);

    let lake = lake_with(new("upper", &[DataType::Utf8View]).unwrap());
    assert_eq!(lake.read("SELECT upper('é') || 'b'"), ["éb"]);
    assert_refused(query(&lake, "SELECT upper(1)"), ErrorKind::Query, &["takes (VARCHAR), but was given (INTEGER)"]);
    assert_refused(query(&lake, "SELECT upper('a') OVER ()"), ErrorKind::Query, &["not an aggregate"]);
    assert_refused(query(&lake, "SELECT geocode('a')"), ErrorKind::Query, &["`geocode` does not exist", "registered"]);
}
