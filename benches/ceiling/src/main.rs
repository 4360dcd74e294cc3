//! Runs the `enrich` and `rollup` workloads in differential-dataflow. It works in memory, is compiled for one query,
//! and reads and writes no files, so it is an upper bound on the speed that Ripple could reach.
//!
//! `cargo run --release -- enrich|rollup [LINES [CHANGED]]`

use std::{cell::Cell, rc::Rc, time::Instant};

use differential_dataflow::input::Input;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How many changes are timed after the first build.
const RUNS: u64 = 7;

/// A pseudo-random number below `bound`, determined by `id` and `salt`.
fn draw(id: u64, salt: u64, bound: u64) -> u64 {
    twox_hash::XxHash3_64::oneshot_with_seed(salt, &id.to_le_bytes()) % bound
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_rollup = match arguments.first().map(String::as_str) {
        Some("enrich") => false,
        Some("rollup") => true,
        _ => return Err("give a workload: enrich or rollup".into()),
    };
    let number = |at: usize, default: u64| arguments.get(at).map_or(Ok(default), |text| text.parse());
    let size = number(1, 10_000_000)?;
    let changed = number(2, 1000)?;

    timely::execute_directly(move |worker| {
        let outputs = Rc::new(Cell::new(0u64));
        let seen = outputs.clone();
        let (mut lines, mut products, probe) = worker.dataflow::<u64, _, _>(|scope| {
            let (line_input, lines) = scope.new_collection::<(u64, (u64, u32)), isize>();
            let (product_input, products) = scope.new_collection::<(u64, (String, i64)), isize>();
            let count = move || seen.set(seen.get() + 1);
            let probe = if is_rollup {
                let priced = lines.join_map(products, |product, (_, quantity), (_, cents)| {
                    (*product, (*quantity, i64::from(*quantity) * cents))
                });
                let totals = priced.reduce(|_, rows, out| {
                    let sum = |of: fn(i128) -> i128| {
                        rows.iter().map(|(row, copies)| of(row.1.into()) * *copies as i128).sum::<i128>()
                    };
                    out.push(((sum(|_| 1), sum(|x| x), sum(|x| x * x), rows[rows.len() - 1].0.0), 1isize));
                });
                totals.inspect(move |_| count()).probe().0
            } else {
                let priced = lines.join_map(products, |product, (order, quantity), (category, cents)| {
                    (*order, *product, *quantity, category.clone(), i64::from(*quantity) * cents)
                });
                priced.consolidate().inspect(move |_| count()).probe().0
            };
            (line_input, product_input, probe)
        });

        let line = |id: u64, version: u64| (draw(id, 1, size / 100), (id, 1 + draw(id, 100 + version, 1000) as u32));
        let product = |id: u64, version: u64| {
            (id, (format!("category {}", draw(id, 2, 50)), 1 + draw(id, 200 + version, 99_999) as i64))
        };
        // The version of each row, or `None` once it is deleted.
        let mut line_versions = Vec::<Option<u8>>::new();
        let mut product_versions = vec![0; size as usize / 100];
        let mut times = Vec::new();
        for version in 0..=RUNS {
            let start = Instant::now();
            let (new, updates, deletes) =
                if version == 0 { (size, 0, 0) } else { (changed / 2, changed * 3 / 10, changed / 5) };
            for _ in 0..new {
                lines.insert(line(line_versions.len() as u64, version));
                line_versions.push(Some(version as u8));
            }
            for touch in 0..updates + deletes {
                let id = draw(touch, 300 + version, size);
                let next = (touch < updates).then_some(version as u8);
                std::mem::replace(&mut line_versions[id as usize], next)
                    .into_iter()
                    .for_each(|old| lines.remove(line(id, old.into())));
                next.into_iter().for_each(|_| lines.insert(line(id, version)));
            }
            if version == 0 {
                (0..size / 100).for_each(|id| products.insert(product(id, 0)));
            }
            for id in (0..changed / 100).filter(|_| version > 0).map(|touch| draw(touch, 400 + version, size / 100)) {
                products.remove(product(id, std::mem::replace(&mut product_versions[id as usize], version)));
                products.insert(product(id, version));
            }
            lines.advance_to(version + 1);
            products.advance_to(version + 1);
            lines.flush();
            products.flush();
            worker.step_while(|| probe.less_than(&(version + 1)));
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        let restart = times.remove(0);
        times.sort_by(f64::total_cmp);
        println!("restart {restart:.0} ms, median run {:.2} ms, {} output rows", times[times.len() / 2], outputs.get());
    });
    Ok(())
}
