//! How much of a Z-ordered table a point query reads, when one of its two columns is badly skewed.

use std::{fs::File, path::Path, time::Duration};

use futures::executor::block_on_stream;
use parquet::file::{metadata::ParquetMetaDataReader, statistics::Statistics};
use ripple_engine::{Catchment, Wait};

use crate::{
    harness::{Result, scratch, setting},
    orders::{NamedColumns, ints, mix, rows},
};

/// How many point queries are averaged for each column.
const QUERIES: u64 = 50;

/// A column's name and its value in each row.
type Column = (&'static str, fn(u64) -> u64);

/// The columns that the table is clustered by.
const COLUMNS: [Column; 2] = [
    ("even", |id| mix(id, 1) % 10_000),
    // Four rows in five hold 0, and the rest spread over twelve orders of magnitude.
    (
        "skewed",
        |id| if mix(id, 2).is_multiple_of(5) { 1000 + 1.005f64.powi((mix(id, 3) % 5500) as i32) as u64 } else { 0 },
    ),
];

/// All columns of the rows with these `ids`.
fn columns(ids: &[u64]) -> NamedColumns {
    let clustered = COLUMNS.map(|(name, value)| (name, ints(ids, value)));
    [("id", ints(ids, |id| id))]
        .into_iter()
        .chain(clustered)
        .chain([("payload", ints(ids, |id| mix(id, 4) >> 1))])
        .collect()
}

/// Runs this benchmark and prints its table.
pub fn run() -> Result<()> {
    let count: u64 = setting("RIPPLE_BENCH_ROWS", 8_000_000)?;
    let (folder, catchment) = scratch(Catchment::options())?;
    let pond = catchment.begin("p").wait()?;
    pond.merge_table("t", rows(0..count, columns)).pk("id").cluster_by(COLUMNS.map(|(name, _)| name)).wait()?;
    pond.commit().wait()?;
    catchment.compact("p").grace(Duration::ZERO).wait()?;
    let bytes_read = |filter: &str| -> Result<f64> {
        let mut rows = catchment.query(format!("SELECT * FROM p.t WHERE {filter}")).wait()?;
        block_on_stream(&mut rows).try_for_each(|batch| batch.map(drop))?;
        Ok(rows.bytes_read() as f64)
    };
    let all = bytes_read("true")?;

    println!(
        "\n{count} rows in {:.0} MiB. Means of {QUERIES} point queries, for values that each hold under 1% of the rows.\n",
        all / 1048576.0
    );
    println!("| Column | Row groups that may hold the value | Bytes read |\n|---|---:|---:|");
    for (at, (name, value)) in COLUMNS.into_iter().enumerate() {
        let bounds = row_group_bounds(&folder.path().join("ponds/p/data/t"), at + 1)?;
        let mut groups = 0;
        let mut bytes = 0.0;
        for value in (0..).map(value).filter(|value| *value > 0).take(QUERIES as usize) {
            groups += bounds.iter().filter(|bounds| bounds.contains(&(value as i64))).count();
            bytes += bytes_read(&format!("{name} = {value}"))?;
        }
        let share = |total: f64, of: f64| 100.0 * total / QUERIES as f64 / of;
        println!(
            "| {name} | {:.0}% of {} | {:.0}% |",
            share(groups as f64, bounds.len() as f64),
            bounds.len(),
            share(bytes, all)
        );
    }

    let pond = catchment.begin("p").wait()?;
    pond.upsert("t", rows([count / 2].into_iter(), columns)).wait()?;
    println!("\nAn upsert of one row reads {} bytes.", pond.commit().wait()?.tables[0].bytes_read);
    Ok(())
}

/// The least and greatest value of a column in each row group of the files in `folder`.
fn row_group_bounds(folder: &Path, column: usize) -> Result<Vec<std::ops::RangeInclusive<i64>>> {
    let mut bounds = Vec::new();
    for file in folder.read_dir()? {
        for group in ParquetMetaDataReader::new().parse_and_finish(&File::open(file?.path())?)?.row_groups() {
            let Some(Statistics::Int64(values)) = group.column(column).statistics() else {
                return Err("no statistics".into());
            };
            bounds.push(*values.min_opt().unwrap_or(&i64::MIN)..=*values.max_opt().unwrap_or(&i64::MAX));
        }
    }
    Ok(bounds)
}
