//! Whether a Pond stays as quick and as small after 2,000 runs as at its start.

use std::{path::Path, time::Duration};

use ripple_engine::Catchment;

use crate::{
    harness::{Result, scratch, setting, timed},
    orders::{ENRICH, Shop, refresh},
};

const RUNS: usize = 2000;
/// How many runs each row of the table averages.
const WINDOW: usize = 100;
/// How many order lines each run changes.
const CHANGED: u64 = 100;

/// Runs this benchmark and prints its table.
pub fn run() -> Result<()> {
    let lines: u64 = setting("RIPPLE_BENCH_ROWS", 1_000_000)?;
    let (folder, catchment) = scratch(Catchment::options().grace(Duration::from_millis(200)))?;
    let mut shop = Shop::load(&catchment, lines)?;
    let run = || refresh(&catchment, ENRICH, "", |merge| merge.retain_n(10));
    run()?;

    println!(
        "\n`enrich` over {lines} lines, {CHANGED} of them and one price changed in each run, with retain_n = 10 and a grace of 200 ms.\n"
    );
    println!("| Runs | Mean ms | Mean KiB read | Rows | Files | MiB on disk |\n|---|---:|---:|---:|---:|---:|");
    for first in (0..RUNS).step_by(WINDOW) {
        let mut time = 0.0;
        let mut read = 0;
        let mut rows = 0;
        for _ in 0..WINDOW {
            shop.roll(CHANGED, 1)?;
            let (took, report) = timed(run)?;
            time += took;
            read += report.bytes_read;
            rows = report.rows;
        }
        let (files, bytes) = usage(&folder.path().join("ponds").join(ENRICH.0))?;
        let time = time / WINDOW as f64;
        let read = read / WINDOW as u64 / 1024;
        let size = bytes as f64 / f64::from(1 << 20);
        println!("| {} to {} | {time:.2} | {read} | {rows} | {files} | {size:.1} |", first + 1, first + WINDOW);
    }
    Ok(())
}

/// The number of files under `path`, and their size.
fn usage(path: &Path) -> std::io::Result<(u64, u64)> {
    if path.is_file() {
        return Ok((1, path.metadata()?.len()));
    }
    path.read_dir()?
        .try_fold((0, 0), |sum, entry| usage(&entry?.path()).map(|(files, bytes)| (sum.0 + files, sum.1 + bytes)))
}
