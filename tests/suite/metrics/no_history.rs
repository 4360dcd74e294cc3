//! Each metric equals the model's, and has the same bits however its rows arrived and whichever executor ran.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};
use ripple_engine::{Pond, Result, Strategy, Wait};

use super::{
    Fixture, accs, aggs,
    data::{Cell, Reading, batch},
    model, source,
};
use crate::support::seeds;

#[rustfmt::skip]
const AGGREGATES: &[&str] = &[
    "count()", "sum(n)", "sum(x)", "sum(y)", "sum(d)", "mean(n)", "mean(x)", "mean(d)",
    "product(n)", "product(x)", "product(y)", "product(d)",
    "min(x)", "max(x)", "min(s)", "max(s)", "max(d)", "min(ok)", "argmin(x, t)", "argmax(s, x)", "argmax(n, s)",
    "var(x)", "var(n, 'pop')", "stddev(y)", "stddev(d, 'pop')", "covariance(x, d)", "covariance(n, y, 'pop')",
    "pearson_correlation(y, d)", "pearson_correlation(t, x)", "ols_slope(t, x)", "ols_slope(d, y)",
    "ols_intercept(d, y)", "ols_intercept(x, d)",
    "weight_total(t)", "weighted_sum(x, t)", "weighted_sum(d, t)", "weighted_average(x, n)", "weighted_average(d, y)",
    "bool_and(ok)", "bool_or(ok)", "bit_and(n)", "bit_or(n)",
];

#[rustfmt::skip]
const ACCUMULATIONS: &[&str] = &[
    "count()", "sum(n)", "sum(x)", "sum(d)", "min(x)", "max(s)", "first(x)", "first(s)", "product(y)",
    "ema(y, 0.25)", "ema(d, 1)", "tema(y, 0.3)", "prev(s)", "lag(x, 3)", "convolution(y, [0.5, -2, 1])",
];

const SQL: &str = "
    SELECT g, count(x), count(DISTINCT x), sum(DISTINCT n), avg(DISTINCT d) FILTER (WHERE ok), max(y) FILTER (WHERE ok),
        sum(x) FILTER (WHERE t > 3), count_if(ok), bit_xor(n), arg_min_null(s, t), regr_r2(y, d), regr_sxy(y, d)
    FROM src.m GROUP BY g";
const OVERALL: &str = "SELECT count(*), sum(x), min(s), count(DISTINCT s) FROM src.m";
const DISTINCT: &str = "SELECT DISTINCT g, ok FROM src.m";
const RUNNING: &str = "
    SELECT id, sum(x) OVER unique_order, count(*) OVER unique_order, avg(d) OVER by_rows, arg_min(s, x) OVER by_rows,
        sum(n) OVER with_peers
    FROM src.m
    WINDOW unique_order AS (PARTITION BY g ORDER BY t DESC, id), with_peers AS (PARTITION BY g ORDER BY t),
        by_rows AS (ORDER BY x DESC NULLS FIRST ROWS UNBOUNDED PRECEDING)";
const TABLES: [&str; 6] = ["groups", "running", "q0", "q1", "q2", "q3"];

fn ripples(pond: &Pond, ivm: bool) -> Result<()> {
    source(pond).aggregate("g", aggs(AGGREGATES)).merge("groups").ivm(ivm).wait()?;
    source(pond).along("t").accumulate("g", accs(ACCUMULATIONS)).merge("running").pk("id").ivm(ivm).wait()?;
    for (i, sql) in [SQL, OVERALL, DISTINCT, RUNNING].into_iter().enumerate() {
        pond.query(sql).p(1.0).merge(format!("q{i}")).ivm(ivm).wait()?;
    }
    Ok(())
}

fn tables(fixture: &Fixture) -> Vec<Vec<Vec<Cell>>> {
    TABLES.map(|table| fixture.query(&format!("FROM out.{table}"))).into()
}

/// The rows of each group, in the order that accumulations use.
fn groups(rows: &[Reading]) -> BTreeMap<Cell, Vec<&Reading>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| groups.entry(row.cell("g").key()).or_default().push(row));
    groups.values_mut().for_each(|rows| rows.sort_by_key(|row| (row.t.is_none(), row.t, row.id)));
    groups
}

/// Asserts that the last cells of `got` are the values that `model` gives for `metrics` over `rows`.
fn check(metrics: &[&str], got: &[Cell], rows: &[&Reading], model: fn(&str, &[&Reading]) -> model::Expected) {
    for (metric, got) in metrics.iter().zip(&got[got.len() - metrics.len()..]) {
        let wanted = model(metric, rows);
        assert!(wanted.accepts(got), "{metric} is {got:?}, not {wanted:?}, over {rows:?}");
    }
}

fn check_against_model(tables: &[Vec<Vec<Cell>>], rows: &[Reading]) {
    let groups = groups(rows);
    assert_eq!(tables[0].iter().map(|row| &row[0]).collect::<Vec<_>>(), groups.keys().collect::<Vec<_>>());
    assert_eq!(tables[1].len(), rows.len());
    for (got, rows) in tables[0].iter().zip(groups.values()) {
        check(AGGREGATES, got, rows, model::aggregate);
        for (i, row) in rows.iter().enumerate() {
            let got = tables[1].iter().find(|got| got[0] == Cell::Int(row.id)).unwrap();
            assert_eq!(got[1], row.cell("g"), "a row keeps the sign of its zero");
            check(ACCUMULATIONS, got, &rows[..=i], model::accumulate);
        }
    }
}

#[test]
fn metrics_match_the_model_and_keep_no_history() {
    for seed in seeds(3) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let fixture = Fixture::with(1 + seed as usize % 2, 1 << 30);
        let mut rows: Vec<Reading> = Vec::new();
        for round in 0..7 {
            // Round 2 empties the table, and round 4 falls back.
            rows.retain(|_| round != 2 && rng.random_bool(0.8));
            for row in &mut rows {
                if rng.random_bool(0.15) {
                    *row = Reading::random(row.id, rng);
                }
            }
            let new = [25, 6, 0, 20, 6, 6, 3][round as usize];
            rows.extend((0..new).map(|i| Reading::random(100 * round + i, rng)));
            fixture.load(batch(&rows));
            let reports = fixture.run_with(round != 4, |pond| ripples(pond, true)).unwrap();
            let strategy = if matches!(round, 0 | 4) { Strategy::Full } else { Strategy::Incremental };
            assert!(reports.iter().all(|report| report.strategy == strategy), "{reports:#?}");
            fixture.lake.assert_verified("out", async |pond| ripples(pond, true));
        }
        let got = tables(&fixture);
        check_against_model(&got, &rows);

        rows.shuffle(rng);
        for ivm in [true, false] {
            let fresh = Fixture::with(3, 1 << 30);
            fresh.load(batch(&rows));
            fresh.run_with(true, |pond| ripples(pond, ivm)).unwrap();
            assert_eq!(tables(&fresh), got, "seed {seed}, ivm {ivm}");
        }
    }
}

/// Groups long enough for checkpoints and for several batches, with too little memory to hold the work.
#[test]
fn long_groups_resume_from_checkpoints_to_the_same_bits() {
    let rows = |ids: &str, salt: u32| {
        format!(
            "SELECT id, id % 7 // 5 AS g, id // 3 AS t, ((id * {salt}) % 1009 - 500) / 7 AS y FROM ({ids}) AS ids(id)"
        )
    };
    let metrics = ["count()", "sum(y)", "max(y)", "ema(y, 0.001)", "tema(y, 0.01)", "lag(y, 2)"];
    let ripples = |pond: &Pond, ivm| {
        source(pond).along("t").accumulate("g", accs(&metrics)).merge("kept").pk("id").ivm(ivm).wait()?;
        let spread = aggs(&["sum(y)", "stddev(y)", "min(y)"]);
        source(pond).aggregate("t", spread).merge("kept_by_t").ivm(ivm).wait().map(drop)
    };
    let fixture = Fixture::with(2, 2 << 20);
    let changes = [
        rows("FROM range(12000)", 31),
        rows("FROM range(12000, 12010)", 31),
        rows("VALUES (11990), (10035)", 37),
        rows("FROM range(12010, 14000)", 31),
        rows("VALUES (13000), (13999)", 41),
    ];
    for (round, change) in (0..).zip(&changes) {
        fixture.upsert(change);
        if round > 1 {
            // The last row, and the rows on either side of a checkpoint.
            [12009, 11465 + round, 11468 + round].into_iter().for_each(|id| fixture.delete(id));
        }
        fixture.run_with(true, |pond| ripples(pond, true)).unwrap();
    }
    let judge = Fixture::new();
    judge.load(fixture.lake.rows("FROM src.m"));
    judge.run_with(true, |pond| ripples(pond, false)).unwrap();
    for table in ["FROM out.kept", "FROM out.kept_by_t"] {
        assert!(fixture.query(table) == judge.query(table), "{table}");
    }
}
