//! Small runs against a bucket in memory that answers every request after 30 ms. Each step is a new process.

use std::{path::Path, sync::Arc, time::Duration};

use ripple_engine::{
    Catchment, Wait,
    object_store::{
        memory::InMemory,
        throttle::{ThrottleConfig, ThrottledStore},
    },
};

use crate::{
    harness::{Result, median, median_time, setting, timed},
    orders::{Shop, WORKLOADS, refresh},
};

const DELAY: Duration = Duration::from_millis(30);
const REPEATS: usize = 7;
const CHANGED: u64 = 100;

/// Runs this benchmark and prints its table.
pub fn run() -> Result<()> {
    let lines: u64 = setting("RIPPLE_BENCH_ROWS", 1_000_000)?;
    let delays = ThrottleConfig {
        wait_get_per_call: DELAY,
        wait_put_per_call: DELAY,
        wait_delete_per_call: DELAY,
        wait_list_per_call: DELAY,
        wait_list_with_delimiter_per_call: DELAY,
        ..ThrottleConfig::default()
    };
    let bucket = Arc::new(ThrottledStore::new(InMemory::new(), delays));
    let process =
        |cache: &Path| Catchment::options().cache_folder(cache).open_object_store(bucket.clone(), "lake").wait();
    let (own_cache, other_cache) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let mut shop = Shop::load(&process(own_cache.path())?, lines)?;

    println!(
        "\n{lines} lines, {CHANGED} of them changed, medians of {REPEATS}. Milliseconds, and round trips in a row.\n"
    );
    println!(
        "| Workload | Nothing changed | Loaded on this machine | Loaded on another | Empty cache |\n|---|---:|---:|---:|---:|"
    );
    for workload in &WORKLOADS[..3] {
        let run = |cache: &Path| refresh(&process(cache)?, *workload, "", |merge| merge);
        run(own_cache.path())?;
        let mut times = vec![median_time(REPEATS, || run(own_cache.path()))?];
        for (loader_cache, keeps_cache) in [(&own_cache, true), (&other_cache, true), (&other_cache, false)] {
            let mut samples = Vec::new();
            for _ in 0..REPEATS {
                shop.move_to(process(loader_cache.path())?);
                shop.change(CHANGED, 1)?;
                let empty_cache = tempfile::tempdir()?;
                samples.push(timed(|| run(if keeps_cache { own_cache.path() } else { empty_cache.path() }))?.0);
            }
            times.push(median(&samples));
        }
        // The work between the requests takes less than one delay.
        let cells = times.iter().map(|time| format!("{time:.0} ({})", *time as u128 / DELAY.as_millis()));
        println!("| `{}` | {} |", workload.0, Vec::from_iter(cells).join(" | "));
    }
    Ok(())
}
