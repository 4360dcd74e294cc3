//! Fuzzing of our own parsers with bolero. Each target makes a plausible input, damages it, and checks the outcome.
//!
//! `cargo test` tries the same numbered cases every time. With any `BOLERO_*` variable set, as by `cargo bolero test`
//! or with `BOLERO_RANDOM_TEST_TIME_MS=600000`, bolero chooses the cases, and shrinks one that fails.

mod csv;
mod mutate;
mod pond;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::{RngCore, SeedableRng, rand_core::impls, rngs::StdRng};
use ripple_engine::{ErrorKind, Result};

/// The source of the choices that make one case.
enum Random {
    /// The choices of a numbered case.
    Seeded(Box<StdRng>),
    /// Bolero's bytes, followed by zeros. A small change to them is a small change to the case.
    Bytes(std::vec::IntoIter<u8>),
}

impl Random {
    /// The choices of the case with this number.
    fn seeded(seed: u64) -> Self {
        Self::Seeded(Box::new(StdRng::seed_from_u64(seed)))
    }
}

impl RngCore for Random {
    fn next_u32(&mut self) -> u32 {
        impls::next_u32_via_fill(self)
    }

    fn next_u64(&mut self) -> u64 {
        impls::next_u64_via_fill(self)
    }

    fn fill_bytes(&mut self, target: &mut [u8]) {
        match self {
            Self::Seeded(random) => random.fill_bytes(target),
            Self::Bytes(bytes) => target.fill_with(|| bytes.next().unwrap_or(0)),
        }
    }
}

/// Checks that bad input is refused with the right kind of error, and counts the cases that are accepted.
struct Outcomes {
    allowed_errors: &'static [ErrorKind],
    accepted: AtomicU64,
}

impl Outcomes {
    /// Counts an accepted case, and panics on an error that bad input should not cause.
    fn record(&self, outcome: Result<()>) {
        let Err(error) = outcome else {
            self.accepted.fetch_add(1, Relaxed);
            return;
        };
        let message = error.to_string();
        let is_a_bug = ["panicked", "Internal error", "changed while"].iter().any(|sign| message.contains(sign));
        assert!(self.allowed_errors.contains(&error.kind()) && !is_a_bug, "error[{}]: {message}", error.kind());
    }
}

/// Runs `check` on the cases that `make` builds. It is a macro because bolero names a target by where it is called.
macro_rules! fuzz {
    (cases: $cases:expr, allowed_errors: $allowed_errors:expr, make: $make:expr, check: $check:expr $(,)?) => {{
        use $crate::fuzz::{Outcomes, Random};
        let outcomes = Outcomes { allowed_errors: $allowed_errors, accepted: 0.into() };
        let check = std::panic::AssertUnwindSafe($check);
        let test = |case| outcomes.record((*check)(&case));
        if std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with("BOLERO_")) {
            let bytes = bolero::generator::produce::<Vec<u8>>().with().len(0_usize..=2048);
            let cases =
                bolero::check!().with_generator(bytes).map(|bytes| $make(&mut Random::Bytes(bytes.into_iter())));
            cases.cloned().for_each(test);
        } else {
            let seeds = bolero::check!().exhaustive().with_generator(0_u64..$cases);
            seeds.map(|seed| $make(&mut Random::seeded(seed))).cloned().for_each(test);
            let accepted = outcomes.accepted.into_inner();
            assert!(accepted * 10 >= $cases, "only {accepted} cases were accepted, which tests little");
        }
    }};
}
use fuzz;
