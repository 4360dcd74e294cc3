//! The latency distribution of 1,000 small runs in one process, including compaction and garbage collection.

use std::{fs::File, io::Write, path::Path};

use ripple_engine::Catchment;

use crate::{
    harness::{Result, bare_query, median, median_time, quantile, scratch, setting, timed},
    orders::{ENRICH, Shop, recompute, refresh},
};

const RUNS: usize = 1000;

/// Runs this benchmark and prints its table.
pub fn run() -> Result<()> {
    let lines: u64 = setting("RIPPLE_BENCH_ROWS", 10_000_000)?;
    let (folder, catchment) = scratch(Catchment::options())?;
    let mut shop = Shop::load(&catchment, lines)?;
    refresh(&catchment, ENRICH, "", |merge| merge)?;
    let bare = median_time(3, || bare_query(recompute(&catchment, ENRICH)?, folder.path()))?;

    println!("\n`enrich` over {lines} lines, {RUNS} runs each, in milliseconds. The bare query takes {bare:.0}.\n");
    println!(
        "| Changed | Median | 99th percentile | Worst | Bare query / median | Median / synced writes |\n|---:|---:|---:|---:|---:|---:|"
    );
    for size in [1, 1000] {
        let mut runs = Vec::new();
        let mut syncs = Vec::new();
        for number in 0..RUNS {
            shop.change(size, size / 100)?;
            runs.push(timed(|| refresh(&catchment, ENRICH, "", |merge| merge))?.0);
            syncs.push(timed(|| synced_writes(folder.path(), &format!("{size}-{number}")))?.0);
        }
        let ([middle, tail, worst], floor) = ([0.5, 0.99, 1.0].map(|share| quantile(&runs, share)), median(&syncs));
        println!(
            "| {size} | {middle:.2} | {tail:.1} | {worst:.0} | {:.0} | {:.1} (of {floor:.2}) |",
            bare / middle,
            middle / floor
        );
    }
    Ok(())
}

/// The minimum disk work of a commit: writes and syncs a small data file, an index file and a manifest.
fn synced_writes(root: &Path, name: &str) -> std::io::Result<()> {
    for folder in ["data", "state", "manifests"].map(|folder| root.join(folder)) {
        std::fs::create_dir_all(&folder)?;
        let mut file = File::create_new(folder.join(name))?;
        file.write_all(&[0; 2048])?;
        file.sync_all()?;
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
