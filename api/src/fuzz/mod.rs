//! Seeded fuzzing of our own parsers. Each target makes a plausible input, damages it, and checks what comes back.
//!
//! A test run tries a few hundred cases. `RIPPLE_FUZZ_SECONDS` goes on for that long instead, and `RIPPLE_FUZZ_SEED`
//! names the first case.

mod csv;
mod mutate;
mod pond;

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use rand::{SeedableRng, rngs::StdRng};
use ripple_engine::{Error, ErrorKind, Result};

/// Far more than any case needs on the busiest machine.
const HANG: Duration = Duration::from_secs(120);

/// Runs `check` on cases from `make`. It may refuse one with an error of one of the `kinds`, but not too many.
fn fuzz<Case: std::fmt::Debug + Clone + Send + 'static>(
    quick: u64,
    kinds: &[ErrorKind],
    make: fn(&mut StdRng) -> Case,
    check: impl Fn(&Case) -> Result<()> + Send + 'static,
) {
    let number = |name| std::env::var(name).ok().map(|text: String| text.parse::<u64>().unwrap());
    let first = number("RIPPLE_FUZZ_SEED").unwrap_or(0);
    let seconds = number("RIPPLE_FUZZ_SECONDS");
    let ((cases, to_check), (checked, outcomes)) = (mpsc::channel::<Case>(), mpsc::channel());
    std::thread::spawn(move || to_check.iter().try_for_each(|case| checked.send(check(&case)).ok()));

    let start = Instant::now();
    let mut tried = 0;
    let mut accepted = 0;
    let mut slowest = (Duration::ZERO, first);
    while seconds.map_or(tried < quick, |seconds| start.elapsed().as_secs() < seconds) {
        let seed = first + tried;
        let began = Instant::now();
        let case = make(&mut StdRng::seed_from_u64(seed));
        let fail = |fault: &dyn std::fmt::Display| -> ! {
            panic!("RIPPLE_FUZZ_SEED={seed}: {:.2000}\n{:.4000}", fault.to_string(), format!("{case:?}"))
        };
        cases.send(case.clone()).unwrap();
        match outcomes.recv_timeout(HANG) {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(error)) if kinds.contains(&error.kind()) && !is_a_bug(&error) => {}
            Ok(Err(error)) => fail(&format_args!("error[{}]: {error}", error.kind())),
            Err(mpsc::RecvTimeoutError::Timeout) => fail(&"it hangs"),
            Err(mpsc::RecvTimeoutError::Disconnected) => fail(&"it panicked"),
        }
        tried += 1;
        slowest = slowest.max((began.elapsed(), seed));
    }
    println!("{tried} cases, {accepted} accepted; the slowest took {:?} (seed {})", slowest.0, slowest.1);
    assert!(accepted * 20 >= tried, "only {accepted} of {tried} cases get through, which tests little");
}

fn is_a_bug(error: &Error) -> bool {
    let message = error.to_string();
    ["panicked", "Internal error", "changed while it was being read"].iter().any(|sign| message.contains(sign))
}
