//! Window functions.

use std::collections::BTreeSet;

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::Catchment;

use super::{
    assert_reads_follow_the_change, assert_rows, maintain,
    table::{Order, Row, Table},
    text,
};
use crate::support::{Lake, seeds};

/// A call's value, given the values in the frame.
type OfFrame = fn(&[Option<i64>]) -> Option<i64>;
/// The value of a call that has no frame, given the partition and a position in it.
type OfPosition = fn(&Partition, usize) -> Option<i64>;

const FRAMED: &[(&str, OfFrame)] = &[
    ("count(*)", |v| Some(v.len() as i64)),
    ("sum(v)", |v| present(v).reduce(|a, b| a + b)),
    ("sum(v) FILTER (WHERE v > 2)", |v| present(v).filter(|v| *v > 2).reduce(|a, b| a + b)),
    ("count(DISTINCT v)", |v| Some(present(v).collect::<BTreeSet<_>>().len() as i64)),
    ("min(v)", |v| present(v).min()),
    ("max(v)", |v| present(v).max()),
    ("first_value(v)", |v| *v.first()?),
    ("last_value(v)", |v| *v.last()?),
    ("first_value(v IGNORE NULLS)", |v| present(v).next()),
    ("last_value(v IGNORE NULLS)", |v| present(v).last()),
    ("nth_value(v, 3)", |v| *v.get(2)?),
    ("nth_value(v, 2 IGNORE NULLS)", |v| present(v).nth(1)),
    ("quantile_disc(v, 0.5)", |v| {
        let mut sorted: Vec<_> = present(v).collect();
        sorted.sort_unstable();
        sorted.get(sorted.len().checked_sub(1)? / 2).copied()
    }),
];

const UNFRAMED: &[(&str, OfPosition)] = &[
    ("row_number()", |_, at| Some(at as i64 + 1)),
    ("rank()", |p, at| Some(p.groups.partition_point(|group| *group < p.groups[at]) as i64 + 1)),
    ("dense_rank()", |p, at| Some(p.groups[at] + 1)),
    ("lag(v)", |p, at| p.values[at.checked_sub(1)?]),
    ("lead(v, 3, -9)", |p, at| p.values.get(at + 3).copied().unwrap_or(Some(-9))),
    ("lag(v, -2, v)", |p, at| *p.values.get(at + 2).unwrap_or(&p.values[at])),
    ("lag(v, 2 IGNORE NULLS)", |p, at| present(&p.values[..at]).rev().nth(1)),
    ("lead(v IGNORE NULLS)", |p, at| present(&p.values[at + 1..]).next()),
];

fn present(values: &[Option<i64>]) -> impl DoubleEndedIterator<Item = i64> {
    values.iter().flatten().copied()
}

/// The rows of one partition in order, by column.
struct Partition {
    keys: Vec<Option<f64>>,
    groups: Vec<i64>,
    values: Vec<Option<i64>>,
}

/// A frame, whose bounds count from the current row. `None` is unbounded.
struct Frame {
    units: &'static str,
    start: Option<i64>,
    end: Option<i64>,
    exclusion: &'static str,
}

impl Frame {
    fn random(rng: &mut StdRng) -> Self {
        let mut offsets = [0; 2].map(|_| [-70, -3, -1, 0, 0, 1, 4][rng.random_range(0..7)]);
        offsets.sort_unstable();
        let [start, end] = offsets.map(|offset| rng.random_ratio(2, 3).then_some(offset));
        let exclusion = ["CURRENT ROW", "GROUP", "TIES"].get(rng.random_range(0..15)).unwrap_or(&"NO OTHERS");
        Self { units: ["ROWS", "RANGE", "GROUPS"][rng.random_range(0..3)], start, end, exclusion }
    }

    fn as_sql(&self) -> String {
        let bound = |offset: Option<i64>, side: &str| match offset {
            None => format!("UNBOUNDED {side}"),
            Some(0) => "CURRENT ROW".to_owned(),
            Some(offset) => format!("{} {}", offset.abs(), if offset < 0 { "PRECEDING" } else { "FOLLOWING" }),
        };
        let bounds = format!("{} AND {}", bound(self.start, "PRECEDING"), bound(self.end, "FOLLOWING"));
        format!("{} BETWEEN {bounds} EXCLUDE {}", self.units, self.exclusion)
    }

    /// Whether the frame of the row at `at` holds the row at `other`.
    fn holds(&self, partition: &Partition, order: Order, at: usize, other: usize) -> bool {
        let Partition { keys, groups, .. } = partition;
        let against = |offset: i64| match self.units {
            "ROWS" => (other as i64).cmp(&(at as i64 + offset)),
            "GROUPS" => groups[other].cmp(&(groups[at] + offset)),
            _ => {
                order.compare(keys[other], keys[at].map(|x| x + if order.descending { -offset } else { offset } as f64))
            }
        };
        let is_excluded = match self.exclusion {
            "CURRENT ROW" => other == at,
            "GROUP" => groups[other] == groups[at],
            "TIES" => groups[other] == groups[at] && other != at,
            _ => false,
        };
        !is_excluded
            && self.start.is_none_or(|start| against(start).is_ge())
            && self.end.is_none_or(|end| against(end).is_le())
    }
}

/// Some calls over one window.
struct Query {
    order: Order,
    /// Whether the rows lose their id first, so that some are equal.
    has_duplicates: bool,
    framed: Vec<(usize, Frame)>,
    unframed: Vec<usize>,
}

impl Query {
    fn random(rng: &mut StdRng) -> Self {
        let framed = (0..rng.random_range(1..3)).map(|_| (rng.random_range(0..FRAMED.len()), Frame::random(rng)));
        let framed = framed.collect();
        let unframed = (0..rng.random_range(0..3)).map(|_| rng.random_range(0..UNFRAMED.len())).collect();
        Self { order: Order::random(rng), has_duplicates: rng.random_ratio(1, 3), framed, unframed }
    }

    fn as_sql(&self) -> String {
        let over = format!("PARTITION BY g ORDER BY {}", self.order.as_sql());
        let framed =
            self.framed.iter().map(|(call, frame)| format!("{} OVER ({over} {})", FRAMED[*call].0, frame.as_sql()));
        let calls = framed.chain(self.unframed.iter().map(|call| format!("{} OVER ({over})", UNFRAMED[*call].0)));
        let calls: String =
            calls.enumerate().map(|(number, call)| format!(", ({call})::BIGINT AS c{number}")).collect();
        match self.has_duplicates {
            true => format!("SELECT v{calls} FROM (SELECT v, g, x FROM src.t)"),
            false => format!("SELECT id{calls} FROM src.t"),
        }
    }

    fn expected(&self, mut rows: Vec<Row>) -> Vec<String> {
        let first_column = |row: &Row| if self.has_duplicates { row.v } else { Some(row.id) };
        // Ties go to the leftmost column, with NULL last.
        rows.sort_by_key(|row| first_column(row).unwrap_or(i64::MAX));
        rows.sort_by(|a, b| a.g.cmp(&b.g).then(self.order.compare(a.x, b.x)));
        let mut lines = Vec::new();
        for rows in rows.chunk_by(|a, b| a.g == b.g) {
            let peers = rows.chunk_by(|a, b| self.order.compare(a.x, b.x).is_eq());
            let partition = Partition {
                keys: rows.iter().map(|row| row.x).collect(),
                groups: (0..).zip(peers).flat_map(|(group, peers)| peers.iter().map(move |_| group)).collect(),
                values: rows.iter().map(|row| row.v).collect(),
            };
            for (at, row) in rows.iter().enumerate() {
                let framed = self.framed.iter().map(|(call, frame)| {
                    let held = (0..rows.len()).filter(|other| frame.holds(&partition, self.order, at, *other));
                    FRAMED[*call].1(&held.map(|other| rows[other].v).collect::<Vec<_>>())
                });
                let results = framed.chain(self.unframed.iter().map(|call| UNFRAMED[*call].1(&partition, at)));
                lines.push([first_column(row)].into_iter().chain(results).map(text).collect::<Vec<_>>().join("|"));
            }
        }
        lines
    }
}

#[test]
fn random_windows_follow_random_changes() {
    for seed in seeds(8) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::new();
        let mut table = Table::load(
            &lake,
            "t",
            rng,
            [400, 400, 25][seed as usize % 3],
            [60, 900][seed as usize / 2 % 2],
            seed % 2 == 0,
        );
        let queries: Vec<_> = (0..8).map(|_| Query::random(rng)).collect();
        let texts: Vec<_> = queries.iter().map(Query::as_sql).collect();
        maintain(&lake, &texts);
        for round in 0..4 {
            table.change(&lake, rng);
            maintain(&lake, &texts);
            // A wrong change leaves a wrong table for good, so not every round has to be checked.
            for (number, query) in queries.iter().enumerate().filter(|_| round == 3) {
                assert_rows(&lake, number, &texts[number], query.expected(table.rows()), seed);
            }
        }
    }
}

/// Two sensors, each read once a minute, and some readings missing.
fn readings(first: u32, end: u32) -> String {
    format!(
        "SELECT range AS id, range % 2 AS g, TIMESTAMP '2020-01-01' + INTERVAL (range // 2) MINUTE AS t,
                nullif(range * 7919 % 1000003 * (range % 5), 0) AS v FROM range({first}, {end})"
    )
}

#[test]
fn a_change_reads_only_the_rows_near_it() {
    let queries = [
        "SELECT id, sum(v) OVER (PARTITION BY g ORDER BY t ROWS 6 PRECEDING) AS c FROM src.t",
        "SELECT id, median(v) OVER (PARTITION BY g ORDER BY t RANGE INTERVAL 1 HOUR PRECEDING) AS c FROM src.t",
        "SELECT id, max(v) OVER (ORDER BY t DESC GROUPS BETWEEN 2 PRECEDING AND 2 FOLLOWING EXCLUDE TIES) AS c FROM src.t",
        "SELECT id, lag(v) OVER w AS a, lead(v IGNORE NULLS) OVER w AS b FROM src.t WINDOW w AS (ORDER BY id)",
        "SELECT id, last_value(v IGNORE NULLS) OVER w AS a, rank() OVER w AS b, count(*) OVER w AS c,
                first_value(v) OVER w AS d FROM src.t WINDOW w AS (PARTITION BY g ORDER BY t)",
        "SELECT id, min(v) OVER (PARTITION BY g) AS c FROM src.t",
        "SELECT id, count(DISTINCT id % 7) OVER (ORDER BY id) AS c FROM src.t",
    ];
    let load = |lake: &Lake, rows| drop(lake.merge("t", "id", &readings(0, rows)));
    assert_reads_follow_the_change(&queries, load, |lake, rows| {
        let corrected = format!("SELECT * REPLACE (v + 1 AS v) FROM ({})", readings(1001, 1002));
        lake.upsert("t", &format!("{} UNION ALL {corrected}", readings(rows, rows + 4)));
    });
}

#[test]
fn a_partition_larger_than_memory_streams_through_its_frames() {
    let lake = Lake::with(Catchment::options().memory_limit(32 << 20));
    lake.merge("t", "id", "SELECT range AS id, range % 3 AS v FROM range(20000)");
    let numbered = "SELECT id, lag(repeat('x', 2000) || id) OVER w AS before, row_number() OVER w AS number,
                           sum(v) OVER (w ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS near
                    FROM src.t WINDOW w AS (ORDER BY id)";
    let query = [format!("SELECT id, before[2001:] AS before, number, near FROM ({numbered})")];
    maintain(&lake, &query);
    lake.delete("t", "SELECT 0 AS id");
    maintain(&lake, &query);
    let exceptions = "FROM out.q0 WHERE number <> id OR near <> 3 OR before IS DISTINCT FROM (id - 1)::VARCHAR";
    assert_eq!(lake.read(exceptions), ["19999|19998|19999|1", "1|NULL|1|3"]);
}
