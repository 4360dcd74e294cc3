//! Random join trees under random changes, against nested loops over plain vectors.

use std::{collections::BTreeMap, sync::Arc};

use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{
    Builder, Catchment, How, On, Pond, Strategy, agg,
    arrow::array::{ArrayRef, Int64Array, RecordBatch},
};

use crate::support::Lake;

const TABLES: usize = 3;
const COLUMNS: [&str; 4] = ["a", "b", "v", "id"];
const ID: usize = 3;
const KINDS: [How; 6] = [How::Inner, How::Left, How::Right, How::Full, How::Semi, How::Anti];

type Row = Vec<Option<i64>>;
/// A source's number within the builder, and a column of it.
type Column = (usize, usize);

/// A random tree of joins. A leaf reads `table`, and is source `number` of the builder.
#[derive(Debug)]
enum Tree {
    Leaf { table: usize, number: usize },
    Join { left: Box<Tree>, right: Box<Tree>, keys: Vec<(Column, Column)>, how: How },
}

impl Tree {
    fn random(rng: &mut StdRng, leaves: usize, next: &mut usize) -> Self {
        if leaves == 1 {
            *next += 1;
            return Self::Leaf { table: rng.random_range(0..TABLES), number: *next - 1 };
        }
        let on_left = rng.random_range(1..leaves);
        let (left, right) = (Self::random(rng, on_left, next), Self::random(rng, leaves - on_left, next));
        let width = [1, 1, 2][rng.random_range(0..3)];
        // A join on `id` reads the source's key index, and one above an inner or left join rejoins that join's inputs.
        let mut column = |side: &Self, usual: usize| {
            (
                side.columns()[rng.random_range(0..side.columns().len())].0,
                if rng.random_ratio(1, 3) { ID } else { usual },
            )
        };
        let keys = (0..width).map(|key| (column(&left, key), column(&right, 1 - key))).collect();
        let kinds = [3, KINDS.len()][rng.random_range(0..2)];
        Self::Join { left: Box::new(left), right: Box::new(right), keys, how: KINDS[rng.random_range(0..kinds)] }
    }

    /// The columns of the tree's result.
    fn columns(&self) -> Vec<Column> {
        match self {
            Self::Leaf { number, .. } => (0..COLUMNS.len()).map(|column| (*number, column)).collect(),
            Self::Join { left, how: How::Semi | How::Anti, .. } => left.columns(),
            Self::Join { left, right, .. } => [left.columns(), right.columns()].concat(),
        }
    }

    /// Computes the result with nested loops. This is the model that the engine is compared with.
    fn evaluate(&self, tables: &[Vec<Row>]) -> Vec<Row> {
        let (left, right, keys, how) = match self {
            Self::Leaf { table, .. } => return tables[*table].clone(),
            Self::Join { left, right, keys, how } => (left, right, keys, *how),
        };
        let left_columns = left.columns();
        let right_columns = right.columns();
        let value = |row: &Row, columns: &[Column], column| row[columns.iter().position(|c| *c == column).unwrap()];
        let matches = |l: &Row, r: &Row| {
            keys.iter()
                .all(|(a, b)| value(l, &left_columns, *a).is_some_and(|key| Some(key) == value(r, &right_columns, *b)))
        };
        let lefts = left.evaluate(tables);
        let rights = right.evaluate(tables);
        let mut out = Vec::new();
        for l in &lefts {
            let partners: Vec<&Row> = rights.iter().filter(|r| matches(l, r)).collect();
            match how {
                How::Semi | How::Anti if partners.is_empty() == (how == How::Anti) => out.push(l.clone()),
                How::Semi | How::Anti => {}
                How::Left | How::Full if partners.is_empty() => {
                    out.push([l.clone(), vec![None; right_columns.len()]].concat())
                }
                _ => out.extend(partners.into_iter().map(|r| [l.clone(), r.clone()].concat())),
            }
        }
        if matches!(how, How::Right | How::Full) {
            let alone = rights.iter().filter(|r| !lefts.iter().any(|l| matches(l, r)));
            out.extend(alone.map(|r| [vec![None; left_columns.len()], r.clone()].concat()));
        }
        out
    }

    /// The same tree as a Ripple builder.
    fn builder(&self, pond: &Pond) -> Builder {
        match self {
            Self::Leaf { table, number } => pond.trickle(format!("src.t{table}")).p(1.0).alias(format!("x{number}")),
            Self::Join { left, right, keys, how } => {
                let on = On::pairs(keys.iter().map(|(l, r)| (name(*l), name(*r))));
                left.builder(pond).join(right.builder(pond), on, *how)
            }
        }
    }
}

fn name((source, column): Column) -> String {
    format!("x{source}.{}", COLUMNS[column])
}

/// Randomly deletes, updates and inserts rows. There are few values, so keys collide and many rows differ only in id.
fn change(rng: &mut StdRng, rows: &mut Vec<Row>) {
    let share_removed = [0.0, 0.0, 0.2, 0.2, 0.5, 1.0][rng.random_range(0..6)];
    let value = |rng: &mut StdRng| rng.random_bool(0.85).then(|| rng.random_range(0..3));
    rows.retain(|_| !rng.random_bool(share_removed));
    for row in rows.iter_mut() {
        if rng.random_bool(0.2) {
            row[rng.random_range(0..ID)] = value(rng);
        }
    }
    for _ in 0..rng.random_range(0..5) {
        rows.push(vec![value(rng), value(rng), value(rng), Some(rng.random())]);
    }
}

fn batch(rows: &[Row]) -> RecordBatch {
    let column = |at: usize| Arc::new(rows.iter().map(|row| row[at]).collect::<Int64Array>()) as ArrayRef;
    RecordBatch::try_from_iter_with_nullable(COLUMNS.iter().enumerate().map(|(at, name)| (name, column(at), true)))
        .unwrap()
}

/// How often each line occurs.
fn counts(lines: &[String]) -> BTreeMap<&String, u64> {
    lines.iter().fold(BTreeMap::new(), |mut counts, line| {
        *counts.entry(line).or_default() += 1;
        counts
    })
}

/// How many lines `new` has that `old` lacks, counting duplicates.
fn gained(old: &[String], new: &[String]) -> u64 {
    let old = counts(old);
    counts(new).into_iter().map(|(line, copies)| copies.saturating_sub(old.get(line).copied().unwrap_or(0))).sum()
}

/// Maintains one random tree through eight rounds of changes, and compares each result with the model.
fn play(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    // With no memory for a hash table, the first build uses the merge join too.
    let lake = Lake::with(
        Catchment::options().threads(1 + seed as usize % 2).memory_limit([1 << 30, 1 << 30, 0][seed as usize % 3]),
    );
    let tree = Tree::random(&mut rng, 2 + seed as usize % 3, &mut 0);
    let columns = tree.columns();
    let key_filter = rng.random_bool(0.8);
    let ids: Vec<usize> = (0..columns.len()).filter(|at| columns[*at].1 == ID).collect();
    let values: Vec<usize> =
        (0..columns.len()).filter(|at| *at == 0 || (!ids.contains(at) && rng.random_bool(0.5))).collect();
    let with_ids = [&ids[..], &values].concat();
    let names = |shown: &[usize]| shown.iter().map(|at| format!("c{at}")).collect::<Vec<_>>();
    let ripples = async |pond: &Pond| {
        let select = |shown: &[usize]| {
            let items: Vec<_> = shown.iter().map(|at| format!("{} AS c{at}", name(columns[*at]))).collect();
            tree.builder(pond).select(items.join(", "))
        };
        select(&with_ids).merge("joined").pk(names(&ids)).key_filter(key_filter).await?;
        // Without the ids, the joins' indexes hold duplicates.
        select(&values)
            .aggregate(names(&values), [("copies", agg::count())])
            .merge("counted")
            .key_filter(key_filter)
            .await
    };

    let mut tables = vec![Vec::new(); TABLES];
    let mut last = [Vec::new(), Vec::new()];
    for step in 0..8 {
        // Sometimes the outputs have two runs of changes to catch up on.
        for _ in 0..rng.random_range(1..3) {
            tables.iter_mut().for_each(|rows| change(&mut rng, rows));
            lake.run("src", async |pond| {
                for (number, rows) in tables.iter().enumerate() {
                    pond.merge_table(format!("t{number}"), batch(rows)).pk("id").await?;
                }
                Ok(())
            });
        }
        let reports = lake.run("out", ripples).tables;

        let text = |value: Option<i64>| value.map_or("NULL".into(), |value| value.to_string());
        let rows = tree.evaluate(&tables);
        let lines = |shown: &[usize]| -> Vec<String> {
            rows.iter().map(|row| shown.iter().map(|at| text(row[*at])).collect::<Vec<_>>().join("|")).collect()
        };
        let counted = counts(&lines(&values)).into_iter().map(|(row, copies)| format!("{row}|{copies}")).collect();
        for ((mut wanted, report), last) in [lines(&with_ids), counted].into_iter().zip(reports).zip(&mut last) {
            wanted.sort();
            let context = format!("seed {seed}, step {step}, {}: {tree:?}", report.table);
            assert_eq!(lake.read(&format!("FROM out.{}", report.table)), wanted, "{context}");
            assert_eq!((report.added, report.removed), (gained(last, &wanted), gained(&wanted, last)), "{context}");
            assert_eq!(report.strategy == Strategy::Full, step == 0, "{context}");
            *last = wanted;
        }
    }
    lake.assert_verified("out", ripples);
}

#[test]
fn random_join_trees_agree_with_nested_loops() {
    crate::support::seeds(60).for_each(play);
}

/// Enough rows for several threads, batches and spills, with one key that holds more than a batch on each side in turn.
#[test]
fn large_skewed_joins_agree_with_a_recompute_when_they_spill() {
    let lake = Lake::with(Catchment::options().threads(3).memory_limit(1 << 20));
    let ripples = async |pond: &Pond| {
        for how in KINDS {
            let joined = pond.trickle("src.l").p(1.0).join(pond.trickle("src.r").p(1.0), "k", how);
            match how {
                How::Semi | How::Anti => joined.merge(how.to_string()).pk("l_id").await?,
                _ => joined.merge(how.to_string()).pk(["l_id", "r_id"]).await?,
            };
        }
        Ok(())
    };
    for version in 0..2 {
        let key = |hot: i64, cold: i64| {
            format!(
                "CASE WHEN range < 9000 THEN {hot} WHEN range = 9000 + {version} THEN {cold} ELSE range + {version} * (range % 3) END"
            )
        };
        lake.merge("l", "l_id", &format!("SELECT range AS l_id, {} AS k FROM range({version}, 18000)", key(-1, -2)));
        lake.merge(
            "r",
            "r_id",
            &format!("SELECT range AS r_id, {} AS k FROM range(20000) WHERE range % 7 <> {version}", key(-2, -1)),
        );
        lake.run("out", ripples);
    }
    lake.assert_verified("out", ripples);
}
