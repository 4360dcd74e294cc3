//! Ripple against recomputation. `cargo bench` runs the first suite, and `cargo bench -- NAME...` the ones named.
//! `docs/performance.md` describes each.

#![expect(clippy::disallowed_methods, reason = "no stored value depends on the maths of a benchmark")]

mod bucket;
mod clustering;
mod crossover;
mod harness;
mod latency;
mod longevity;
mod nexmark;
mod orders;
mod strategy;
mod tpch;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One benchmark, which prints its own results.
type Suite = fn() -> harness::Result<()>;

const SUITES: &[(&str, Suite)] = &[
    ("crossover", crossover::run),
    ("latency", latency::run),
    ("longevity", longevity::run),
    ("clustering", clustering::run),
    ("strategy", strategy::run),
    ("bucket", bucket::run),
    ("tpch", tpch::run),
    ("nexmark", nexmark::run),
];

fn main() -> ExitCode {
    let (flags, mut names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    // `cargo test --all-targets` runs this too, in a debug build and without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    if names.is_empty() {
        names.push(SUITES[0].0.to_owned());
    }
    let run = |name: &String| match SUITES.iter().find(|(suite, _)| suite == name) {
        Some((_, suite)) => suite(),
        None => {
            let known: Vec<_> = SUITES.iter().map(|(suite, _)| *suite).collect();
            Err(format!("there is no suite `{name}`; choose from {}", known.join(", ")).into())
        }
    };
    match names.iter().try_for_each(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
