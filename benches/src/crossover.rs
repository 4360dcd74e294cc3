//! Incremental runs against both kinds of recompute, from a one-row change to 30% of the rows.

use ripple_engine::{Catchment, Strategy};

use crate::{
    harness::{Result, bare_query, median, median_time, scratch, setting, timed},
    orders::{Shop, WORKLOADS, recompute, refresh},
};

/// The times of one workload, in milliseconds.
#[derive(Default)]
struct Times {
    first_build: f64,
    ivm_off: f64,
    bare: f64,
    /// The median incremental run for each size of change.
    incremental: Vec<f64>,
}

/// How many of `lines` each change touches, from one to 30%.
pub fn change_sizes(lines: u64) -> Vec<u64> {
    let small = (0..).map(|power| 10u64.pow(power)).take_while(|size| *size < lines / 100);
    small.chain([1, 3, 10, 30].map(|percent| (lines * percent).div_ceil(100))).collect()
}

/// Runs this benchmark and prints its table.
pub fn run() -> Result<()> {
    let lines: u64 = setting("RIPPLE_BENCH_ROWS", 2_000_000)?;
    let sizes = change_sizes(lines);
    let (folder, catchment) = scratch(Catchment::options())?;
    let mut shop = Shop::load(&catchment, lines)?;

    let mut results: Vec<Times> = Vec::new();
    for workload in WORKLOADS {
        eprintln!("recomputing {} over {lines} lines", workload.0);
        let without_ivm = || refresh(&catchment, workload, "_off", |merge| merge.ivm(false));
        without_ivm()?;
        results.push(Times {
            first_build: timed(|| refresh(&catchment, workload, "", |merge| merge))?.0,
            ivm_off: median_time(3, without_ivm)?,
            bare: median_time(3, || bare_query(recompute(&catchment, workload)?, folder.path()))?,
            ..Times::default()
        });
    }
    for size in &sizes {
        eprintln!("changing {size} lines");
        let mut samples = vec![Vec::new(); WORKLOADS.len()];
        // Large changes are repeated less, since each one grows the table.
        for _ in 0..if *size <= lines / 100 { 7 } else { 1 } {
            shop.change(*size, size / 1000)?;
            for (workload, samples) in WORKLOADS.into_iter().zip(&mut samples) {
                let (time, report) = timed(|| refresh(&catchment, workload, "", |merge| merge))?;
                if report.strategy != Strategy::Incremental {
                    return Err(format!("{} was not incremental: {report:?}", workload.0).into());
                }
                samples.push(time);
            }
        }
        results.iter_mut().zip(samples).for_each(|(times, samples)| times.incremental.push(median(&samples)));
    }
    print_tables(lines, &sizes, &results);
    Ok(())
}

/// Prints `results` as the Markdown table that `plot.py` reads.
fn print_tables(lines: u64, sizes: &[u64], results: &[Times]) {
    let row = |title: &str, cell: &dyn Fn(&Times) -> String| {
        println!("| {title} | {} |", results.iter().map(cell).collect::<Vec<_>>().join(" | "));
    };
    println!(
        "\n{lines} order lines. Milliseconds, commit included, with the speed-up over the bare query and over `ivm` off.\n"
    );
    println!("| | {} |\n|---|{}", WORKLOADS.map(|workload| workload.0).join(" | "), "---:|".repeat(WORKLOADS.len()));
    row("Bare query to Parquet", &|times| format!("{:.0}", times.bare));
    row("`ivm` off", &|times| format!("{:.0}", times.ivm_off));
    row("First build", &|times| format!("{:.0}", times.first_build));
    for (at, size) in sizes.iter().enumerate() {
        let ratio = |ratio: f64| if ratio < 10.0 { format!("{ratio:.1}x") } else { format!("{ratio:.0}x") };
        row(&format!("{size} changed"), &|times| {
            let time = times.incremental[at];
            format!("{time:.1} ({}, {})", ratio(times.bare / time), ratio(times.ivm_off / time))
        });
    }
    row("Crossover with the bare query", &|times| crossover(lines, sizes, &times.incremental, times.bare));
    row("Crossover with `ivm` off", &|times| crossover(lines, sizes, &times.incremental, times.ivm_off));
}

/// The fraction of changed rows at which an incremental run takes as long as `recompute`. It is interpolated between
/// the two nearest measured sizes.
fn crossover(lines: u64, sizes: &[u64], times: &[f64], recompute: f64) -> String {
    match times.iter().rposition(|time| *time < recompute) {
        None => "never faster".into(),
        Some(last) if last + 1 == times.len() => "over 30%".into(),
        Some(last) => {
            let way = (recompute - times[last]) / (times[last + 1] - times[last]);
            let size = sizes[last] as f64 + way * (sizes[last + 1] - sizes[last]) as f64;
            format!("{:.1}%", 100.0 * size / lines as f64)
        }
    }
}
