//! `WITH RECURSIVE`, against a search of the same graph.

use std::collections::BTreeSet;

use rand::{SeedableRng, rngs::StdRng};
use ripple_engine::{ErrorKind, Reason, Strategy, Wait};

use super::{assert_reads_follow_the_change, assert_rows, maintain, table::Table};
use crate::support::{Lake, assert_refused, outcome, seeds, try_lines};

#[test]
fn paths_follow_random_changes_through_cycles() {
    let queries = [
        "WITH RECURSIVE reach AS (
           SELECT x AS first, v AS last FROM src.t WHERE g = 1 AND x IS NOT NULL AND v IS NOT NULL
           UNION SELECT first, v FROM reach JOIN src.t ON x = last WHERE v IS NOT NULL) FROM reach",
        "WITH RECURSIVE walk AS (
           SELECT 0::BIGINT AS last, 0 AS steps
           UNION ALL SELECT v, steps + 1 FROM walk JOIN src.t ON x = last WHERE steps < 4 AND v IS NOT NULL) FROM walk",
    ];
    for seed in seeds(8) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut table = Table::load(&lake, "t", rng, [15, 35][seed as usize % 2], 12, false);
        for round in 0..6 {
            assert!(
                maintain(&lake, &queries).tables.iter().all(|table| round == 0 || table.strategy != Strategy::Full)
            );
            let links: Vec<_> = table.rows().iter().filter_map(|row| Some((row.x? as i64, row.v?, row.g))).collect();
            let after = |node: i64| links.iter().filter(move |link| link.0 == node).map(|link| link.1);

            let mut reach = BTreeSet::new();
            let mut pending: Vec<_> =
                links.iter().filter(|link| link.2 == Some(1)).map(|link| (link.0, link.1)).collect();
            while let Some((first, last)) = pending.pop() {
                if reach.insert((first, last)) {
                    pending.extend(after(last).map(|next| (first, next)));
                }
            }
            assert_rows(
                &lake,
                0,
                queries[0],
                reach.iter().map(|(first, last)| format!("{first}|{last}")).collect(),
                seed,
            );

            let mut walks = Vec::new();
            let mut ends = vec![0];
            for steps in 0..=4 {
                walks.extend(ends.iter().map(|last| format!("{last}|{steps}")));
                ends = ends.into_iter().flat_map(after).collect();
            }
            assert_rows(&lake, 1, queries[1], walks, seed);
            table.change(&lake, rng);
        }
    }
}

#[test]
fn a_cycle_that_loses_its_way_in_goes_even_as_it_closes() {
    for union in ["UNION", "UNION ALL"] {
        let query = [format!("WITH RECURSIVE r AS (SELECT 0 AS n {union} SELECT b FROM r JOIN src.t ON a = n) FROM r")];
        let lake = Lake::new();
        lake.merge("t", "id", "FROM (VALUES (1, 0, 1), (2, 1, 2)) t(id, a, b)");
        maintain(&lake, &query);
        lake.upsert("t", "SELECT 1 AS id, 2 AS a, 1 AS b");
        assert_eq!(outcome(&maintain(&lake, &query)), (Strategy::Incremental, None, 0, 2));
    }
}

#[test]
fn a_change_reads_only_what_is_derived_from_it() {
    let queries = [
        "WITH RECURSIVE chain AS (SELECT id, 0 AS depth FROM src.t WHERE id = 0
           UNION ALL SELECT t.id, depth + 1 FROM src.t JOIN chain ON t.boss = chain.id) FROM chain",
        "WITH RECURSIVE under AS (SELECT 0::BIGINT AS id UNION SELECT t.id FROM src.t JOIN under ON boss = under.id) FROM under",
    ];
    let load = |lake: &Lake, rows| {
        lake.merge(
            "t",
            "id",
            &format!("SELECT range AS id, CASE WHEN range > 0 THEN (range - 1) // 8 END AS boss FROM range({rows})"),
        );
    };
    assert_reads_follow_the_change(&queries, load, |lake, rows| {
        lake.upsert("t", &format!("SELECT {}::BIGINT AS id, 3::BIGINT AS boss", rows / 10));
    });
}

#[test]
fn a_recursion_that_is_not_monotonic_is_recomputed_and_says_so() {
    let query = ["WITH RECURSIVE up AS (SELECT 1 AS id UNION SELECT boss FROM up LEFT JOIN src.t USING (id)) FROM up"];
    let lake = Lake::new();
    lake.merge("t", "id", "FROM (VALUES (1, 2), (3, 4)) t(id, boss)");
    maintain(&lake, &query);
    lake.upsert("t", "SELECT 2 AS id, 3 AS boss");
    let report = maintain(&lake, &query);
    assert_eq!(outcome(&report), (Strategy::Full, Some(Reason::NotIncremental), 2, 0));
    assert!(report.tables[0].detail.as_ref().unwrap().contains("`up` is a recursive query"));
}

#[test]
fn a_recursion_that_only_a_limit_would_end_is_refused() {
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) FROM n LIMIT 5";
    let lake = Lake::new();
    let words = ["recursive query has not ended", "LIMIT does not end it"];
    assert_refused(lake.catchment.query(sql).wait().and_then(try_lines), ErrorKind::Limit, &words);
    assert_refused(lake.try_run("out", async |pond| pond.query(sql).merge("n").await), ErrorKind::Limit, &words);
}
