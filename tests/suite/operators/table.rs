//! A small random table with many ties, and random changes to it.

use std::{cmp::Ordering, collections::BTreeMap};

use rand::{Rng, rngs::StdRng};

use super::text;
use crate::support::Lake;

/// A row of `(id, g, x, v)`. `x` is a whole number, or NaN if the column is a DOUBLE.
#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub id: i64,
    pub g: Option<i64>,
    pub x: Option<f64>,
    pub v: Option<i64>,
}

/// The merge Trickle `src.{name}`, and the rows that it should have.
pub struct Table {
    name: &'static str,
    has_floats: bool,
    /// The values of `x` lie below this.
    spread: i64,
    rows: BTreeMap<i64, Row>,
}

impl Table {
    pub fn load(lake: &Lake, name: &'static str, rng: &mut StdRng, len: i64, spread: i64, has_floats: bool) -> Self {
        let mut table = Self { name, has_floats, spread, rows: BTreeMap::new() };
        table.rows = (0..len).map(|id| (id, table.random_row(id, rng))).collect();
        lake.merge(name, "id", &table.as_sql(&table.rows()));
        table
    }

    pub fn rows(&self) -> Vec<Row> {
        self.rows.values().copied().collect()
    }

    /// Adds, updates and deletes a few rows or, now and then, many.
    pub fn change(&mut self, lake: &Lake, rng: &mut StdRng) {
        let ids = self.rows.len() as i64 + 5;
        let count = [1, 2, 4, ids / 3][rng.random_range(0..4)];
        let mut written = BTreeMap::new();
        for _ in 0..count {
            let id = rng.random_range(0..ids);
            let new = self.random_row(id, rng);
            // An update that leaves a row in its place lets running states meet again.
            let old = self.rows.get(&id).filter(|_| rng.random());
            written.insert(id, old.map_or(new, |old| Row { v: new.v, ..*old }));
        }
        lake.upsert(self.name, &self.as_sql(&Vec::from_iter(written.values().copied())));
        self.rows.extend(written);
        if rng.random() {
            let first = rng.random_range(0..ids);
            lake.delete(self.name, &format!("SELECT range AS id FROM range({first}, {})", first + count));
            self.rows.retain(|id, _| !(first..first + count).contains(id));
        }
    }

    fn random_row(&self, id: i64, rng: &mut StdRng) -> Row {
        let x = match rng.random_range(0..30) {
            0 => None,
            1 if self.has_floats => Some(f64::NAN),
            _ => Some(rng.random_range(0..self.spread) as f64),
        };
        let g = [Some(0), Some(0), Some(0), Some(0), Some(1), None][rng.random_range(0..6)];
        Row { id, g, x, v: rng.random_ratio(3, 4).then(|| rng.random_range(-5..12)) }
    }

    fn as_sql(&self, rows: &[Row]) -> String {
        let cells = rows.iter().map(|row| format!("{},{},{},{}", row.id, text(row.g), text(row.x), text(row.v)));
        let x_type = if self.has_floats { "DOUBLE" } else { "BIGINT" };
        format!(
            "SELECT c[1]::BIGINT AS id, TRY_CAST(c[2] AS BIGINT) AS g, TRY_CAST(c[3] AS {x_type}) AS x,
                    TRY_CAST(c[4] AS BIGINT) AS v
             FROM (SELECT string_split(unnest(string_split('{}', ';')), ',') AS c)",
            cells.collect::<Vec<_>>().join(";")
        )
    }
}

/// SQL's order of two numbers, in which NaN equals itself and is the greatest.
pub fn compare(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

/// The order of `ORDER BY x`, with a direction and a place for NULL.
#[derive(Debug, Clone, Copy)]
pub struct Order {
    pub descending: bool,
    pub nulls_first: bool,
}

impl Order {
    pub fn random(rng: &mut StdRng) -> Self {
        Self { descending: rng.random(), nulls_first: rng.random() }
    }

    pub fn compare(self, a: Option<f64>, b: Option<f64>) -> Ordering {
        match (a, b) {
            (Some(a), Some(b)) if self.descending => compare(b, a),
            (Some(a), Some(b)) => compare(a, b),
            _ if self.nulls_first => a.is_some().cmp(&b.is_some()),
            _ => a.is_none().cmp(&b.is_none()),
        }
    }

    pub fn as_sql(self) -> String {
        let direction = if self.descending { "DESC" } else { "ASC" };
        format!("x {direction} NULLS {}", if self.nulls_first { "FIRST" } else { "LAST" })
    }
}
