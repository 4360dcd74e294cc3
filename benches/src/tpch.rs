//! The 22 TPC-H queries, maintained while orders come and go, against stock DataFusion running each from Parquet.

use std::{fs::File, path::Path, sync::Arc};

use datafusion::prelude::{ParquetReadOptions, SessionContext};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use ripple_engine::{Catchment, Rows, Strategy, Wait, arrow::array::RecordBatchReader};
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow, SupplierArrow,
};

use crate::harness::{Result, median, median_time, scratch, setting, timed, write_parquet};

/// How often each query is timed in each engine. The median is reported.
const ROUNDS: usize = 5;

/// The orders are split into this many slices. A round deletes one and restores the previous one, so 0.1% change.
const SLICES: usize = 2000;

const ORDERS_PK: &[&str] = &["o_orderkey"];
const LINEITEM_PK: &[&str] = &["l_orderkey", "l_linenumber"];

/// One TPC-H query with its times in milliseconds. `bare` is stock DataFusion's time.
struct Query {
    name: String,
    sql: String,
    bare: f64,
    first_build: f64,
    maintained: Vec<f64>,
    /// Whether it reads orders or their lines.
    is_touched: bool,
}

/// Runs this benchmark and prints its table.
pub fn run() -> Result<()> {
    let scale = setting("RIPPLE_BENCH_SCALE", 1.0)?;
    let ((folder, catchment), stock) = (scratch(Catchment::options())?, SessionContext::new());
    // Only stock DataFusion needs a runtime.
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(load(&catchment, &stock, folder.path(), scale))?;

    let mut queries = Vec::new();
    for number in 1..=22 {
        let name = format!("q{number:02}");
        let sql = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tpch/{name}.sql")))?;
        let bare = median_time(ROUNDS, || Ok(runtime.block_on(async { stock.sql(&sql).await?.collect().await })?))?;
        let (first_build, _) = timed(|| refresh(&catchment, &name, &sql))?;
        queries.push(Query { name, sql, bare, first_build, maintained: Vec::new(), is_touched: false });
    }

    // Round 0 has nothing to restore, so it is not timed.
    for round in 0..=ROUNDS {
        runtime.block_on(change(&catchment, &stock, round))?;
        for query in &mut queries {
            let (elapsed, strategy) = timed(|| refresh(&catchment, &query.name, &query.sql))?;
            if strategy == Strategy::Full {
                return Err(format!("{} was recomputed in full", query.name).into());
            }
            query.is_touched |= strategy == Strategy::Incremental;
            query.maintained.extend((round > 0).then_some(elapsed));
        }
    }
    print(&queries, scale);
    Ok(())
}

/// Generates each table as a Parquet file for DataFusion, and loads that into the Pond `tpch`.
async fn load(catchment: &Catchment, stock: &SessionContext, folder: &Path, scale: f64) -> Result<()> {
    let tables: [(&str, &[&str], Box<dyn RecordBatchReader>); 8] = [
        ("region", &["r_regionkey"], Box::new(RegionArrow::new(RegionGenerator::new(scale, 1, 1)))),
        ("nation", &["n_nationkey"], Box::new(NationArrow::new(NationGenerator::new(scale, 1, 1)))),
        ("supplier", &["s_suppkey"], Box::new(SupplierArrow::new(SupplierGenerator::new(scale, 1, 1)))),
        ("customer", &["c_custkey"], Box::new(CustomerArrow::new(CustomerGenerator::new(scale, 1, 1)))),
        ("part", &["p_partkey"], Box::new(PartArrow::new(PartGenerator::new(scale, 1, 1)))),
        ("partsupp", &["ps_partkey", "ps_suppkey"], Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, 1, 1)))),
        ("orders", ORDERS_PK, Box::new(OrderArrow::new(OrderGenerator::new(scale, 1, 1)))),
        ("lineitem", LINEITEM_PK, Box::new(LineItemArrow::new(LineItemGenerator::new(scale, 1, 1)))),
    ];
    stock.sql("CREATE SCHEMA tpch").await?;
    let pond = catchment.begin("tpch").await?;
    for (table, pk, batches) in tables {
        let path = folder.join(format!("{table}.parquet"));
        write_parquet(&path, batches.schema(), batches)?;
        stock.register_parquet(format!("tpch.{table}"), path.to_string_lossy(), ParquetReadOptions::new()).await?;
        let rows = Rows::from_reader(ParquetRecordBatchReader::try_new(File::open(&path)?, 8192)?);
        pond.merge_table(table, rows).pk(pk).await?;
    }
    pond.commit().await?;
    Ok(())
}

/// Deletes the orders of slice `round` with their lines, and restores those of the round before.
async fn change(catchment: &Catchment, stock: &SessionContext, round: usize) -> Result<()> {
    let pond = catchment.begin("tpch").await?;
    for (table, pk) in [("orders", ORDERS_PK), ("lineitem", LINEITEM_PK)] {
        let slice = async |columns: &str, number: usize| -> Result<Rows> {
            // Order keys come in runs of eight. The multiplier scatters each slice over all of them.
            let chosen = format!("{} * 2654435761 / 256 % {SLICES} = {number}", pk[0]);
            let rows = stock.sql(&format!("SELECT {columns} FROM tpch.{table} WHERE {chosen}")).await?;
            Ok(Rows::from_batches(Arc::clone(rows.schema().inner()), rows.collect().await?))
        };
        pond.delete(table, slice(&pk.join(", "), round).await?).await?;
        if let Some(previous) = round.checked_sub(1) {
            pond.upsert(table, slice("*", previous).await?).await?;
        }
    }
    pond.commit().await?;
    Ok(())
}

/// One whole run of a Pond that holds just this query, planning and the synced commit included.
fn refresh(catchment: &Catchment, name: &str, sql: &str) -> Result<Strategy> {
    let pond = catchment.begin(name).wait()?;
    pond.query(sql).merge("result").wait()?;
    Ok(pond.commit().wait()?.table("result").ok_or("the run reported no result")?.strategy)
}

/// Prints the times and speed-ups as a Markdown table.
fn print(queries: &[Query], scale: f64) {
    let speed_up = |query: &Query| query.bare / median(&query.maintained);
    println!("\nTPC-H at scale factor {scale}, with 0.1% of orders and their lines changed\n");
    println!("| Query | First build, ms | DataFusion, ms | Incremental run, ms | Speed-up |\n|---|--:|--:|--:|--:|");
    for query in queries {
        let name = &query.name;
        let mark = if query.is_touched { "" } else { " (sources unchanged)" };
        let first = query.first_build;
        let bare = query.bare;
        let run = median(&query.maintained);
        println!("| {name}{mark} | {first:.0} | {bare:.1} | {run:.1} | {:.1} |", speed_up(query));
    }
    let geometric_mean = |chosen: Vec<&Query>| {
        let mean = chosen.iter().map(|query| speed_up(query).ln()).sum::<f64>() / chosen.len() as f64;
        format!("{:.1} over {} queries", mean.exp(), chosen.len())
    };
    println!(
        "\nGeometric mean of the speed-ups: {}; {} whose sources changed",
        geometric_mean(queries.iter().collect()),
        geometric_mean(queries.iter().filter(|query| query.is_touched).collect()),
    );
}
