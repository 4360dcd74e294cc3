//! How well a run chooses between following a change and rebuilding, when the user gave no `p`.

use ripple_engine::{Catchment, Reason};

use crate::{
    crossover::change_sizes,
    harness::{Result, scratch, setting, timed},
    orders::{Shop, WORKLOADS, Workload, begin, refresh_in},
};

/// A choice that takes at most this many times as long as the better way counts as good.
const GOOD_RATIO: f64 = 1.3;

/// Runs this benchmark and prints its table.
pub fn run() -> Result<()> {
    let lines: u64 = setting("RIPPLE_BENCH_ROWS", 2_000_000)?;
    let (_folder, catchment) = scratch(Catchment::options())?;
    let mut shop = Shop::load(&catchment, lines)?;
    WORKLOADS.into_iter().try_for_each(|workload| compare(&catchment, workload).map(drop))?;

    println!("\n{lines} order lines. The way that was chosen, and its time over that of the better way.\n");
    println!(
        "| Changed | {} |\n|---:|{}",
        WORKLOADS.map(|workload| workload.0).join(" | "),
        "---|".repeat(WORKLOADS.len())
    );
    let mut ratios = Vec::new();
    for size in change_sizes(lines) {
        shop.change(size, size / 1000)?;
        let cells = WORKLOADS.into_iter().map(|workload| compare(&catchment, workload)).collect::<Result<Vec<_>>>()?;
        ratios.extend(cells.iter().map(|(_, ratio)| *ratio));
        println!(
            "| {size} | {} |",
            Vec::from_iter(cells.iter().map(|(way, ratio)| format!("{way} {ratio:.2}"))).join(" | ")
        );
    }
    let good = ratios.iter().filter(|ratio| **ratio <= GOOD_RATIO).count();
    let worst = ratios.iter().copied().fold(1.0, f64::max);
    println!("\n{good} of {} are within {GOOD_RATIO} times the better way, and the worst is {worst:.2}.", ratios.len());
    Ok(())
}

/// Brings three copies of `workload` up to date: one in each way, and one that chooses. Returns its choice, and the time
/// of that way over the time of the better one.
fn compare(catchment: &Catchment, workload: Workload) -> Result<(&'static str, f64)> {
    let time = |run| timed(|| refresh_in(run, workload, |merge| merge));
    let (followed, _) = time(begin(catchment, workload, "_followed").thresholds(false))?;
    let (rebuilt, _) = time(begin(catchment, workload, "_rebuilt").ivm(false))?;
    let (chosen, report) = time(begin(catchment, workload, "_chosen"))?;
    // Where the chooser did the same work as another copy, a second timing would only add noise.
    let (way, time) = match report.reason {
        None => ("followed", followed),
        Some(Reason::CostlierThanRebuild) => ("given up", chosen),
        Some(_) => ("rebuilt", rebuilt),
    };
    Ok((way, time / followed.min(rebuilt)))
}
