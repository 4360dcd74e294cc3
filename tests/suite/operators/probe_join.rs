//! Large changes to joins on a source's pk, under memory limits that decide how their rows are held.

use std::collections::BTreeSet;

use ripple_engine::{Catchment, Strategy};

use super::maintain;
use crate::support::Lake;

const PRICED: &str = "src.sale JOIN src.product USING (p)";

/// Loads the tables as they are in this `round`. `key` turns a number into a customer's key, and `note` is text about one.
fn load(lake: &Lake, round: u32, sales: u32, key: impl Fn(&str) -> String, note: &str) {
    let changed = |every: u32, salt: u32| format!("(hash(range, {salt}) % {every} = 0)::INT * {round}");
    // Some sales have no customer, or one that does not exist. A change to `unused` alone cancels.
    let customer = key(&format!("nullif((hash(range) % 700)::BIGINT + {}, 5)", changed(7, 1)));
    let columns = format!("range % 90 + {} AS p, {customer} AS c, {} AS unused", changed(5, 2), changed(2, 3));
    lake.merge(
        "sale",
        "id",
        &format!("SELECT range AS id, {columns} FROM range({round} * 50, {sales} + {round} * 70)"),
    );
    lake.merge(
        "product",
        "p",
        &format!("SELECT range AS p, range + {} AS price FROM range(88 + {round})", changed(2, 4)),
    );
    let columns = format!("{} AS c, {note} || {} AS note", key("range"), changed(20, 5));
    lake.merge("customer", "c", &format!("SELECT {columns} FROM range({round} * 3, 600 + {round} * 5)"));
}

/// Asserts that each query keeps its rows, and that its log gets only the rows that differ.
fn assert_follows(lake: &Lake, queries: &[String], load: impl Fn(u32)) {
    let mut old_rows = vec![BTreeSet::new(); queries.len()];
    for round in 0..3 {
        load(round);
        let report = maintain(lake, queries);
        for (number, (sql, old)) in queries.iter().zip(&mut old_rows).enumerate() {
            let new = lake.read(sql);
            assert!(lake.read(&format!("FROM out.q{number}")) == new, "round {round}: {sql}");
            let (new, table) = (BTreeSet::from_iter(new), &report.tables[number]);
            let differing = [new.difference(old).count() as u64, old.difference(&new).count() as u64];
            assert_eq!([table.added, table.removed], differing, "round {round}: {sql}");
            assert_eq!(table.strategy == Strategy::Incremental, round > 0);
            *old = new;
        }
    }
}

#[test]
fn every_kind_of_probe_gives_the_rows_of_a_recompute() {
    let queries = [
        format!("SELECT id, price // 2 AS price, note FROM {PRICED} LEFT JOIN src.customer USING (c)"),
        format!("SELECT id, price, length(note) AS size FROM src.customer JOIN ({PRICED}) USING (c)"),
        "SELECT id, note FROM src.customer RIGHT JOIN src.sale USING (c)".into(),
        "SELECT id, p FROM src.sale SEMI JOIN src.customer USING (c)".into(),
        "SELECT id, p FROM src.sale ANTI JOIN src.customer USING (c)".into(),
    ];
    let keys: [fn(&str) -> String; 2] = [str::to_owned, |number| format!("'a customer with the number ' || {number}")];
    for (key, (sales, memory_limit)) in keys.into_iter().zip([(16_000, 1 << 30), (9000, 16 << 20)]) {
        let lake = Lake::with(Catchment::options().memory_limit(memory_limit));
        assert_follows(&lake, &queries, |round| load(&lake, round, sales, key, "'note ' || range"));
    }
}

#[test]
fn partners_that_are_too_wide_to_hold_are_read_in_batches() {
    let lake = Lake::with(Catchment::options().memory_limit(128 << 20));
    let queries =
        [format!("SELECT id, price, right(note || id, 9) AS tail FROM {PRICED} LEFT JOIN src.customer USING (c)")];
    assert_follows(&lake, &queries, |round| load(&lake, round, 2000, str::to_owned, "repeat('x', 20000) || range"));
}
