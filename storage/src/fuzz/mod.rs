//! Mutation fuzzing of what this crate parses. Damage may give an error or other rows, but never a panic or a hang.
//!
//! Each case follows from its seed. `RIPPLE_FUZZ_SECONDS` runs each test for that long in place of a few hundred cases,
//! and `RIPPLE_FUZZ_SEED` is the first seed.

mod manifest;
pub mod mutate;

use std::{
    sync::mpsc::{RecvTimeoutError, channel},
    time::{Duration, Instant},
};

use rand::{SeedableRng, rngs::StdRng};

const QUICK_CASES: u64 = 300;
/// A case that takes this long counts as a hang.
const PATIENCE: Duration = Duration::from_secs(120);

/// Plays `case`, which says whether its input was accepted. Both answers must occur, or it is testing little.
pub fn run(mut case: impl FnMut(&mut StdRng) -> bool + Send + 'static) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = setting("RIPPLE_FUZZ_SEED").unwrap_or(0);
    let seconds = setting("RIPPLE_FUZZ_SECONDS");
    let (start, (begun, beginnings)) = (Instant::now(), channel());
    let player = std::thread::spawn(move || {
        let goes_on =
            |seed: &u64| seconds.map_or(seed - first < QUICK_CASES, |limit| start.elapsed().as_secs() < limit);
        let mut outcomes = [0u64; 2];
        for seed in (first..).take_while(goes_on) {
            begun.send(seed).unwrap();
            outcomes[usize::from(case(&mut StdRng::seed_from_u64(seed)))] += 1;
        }
        outcomes
    });
    let mut seed = first;
    loop {
        match beginnings.recv_timeout(PATIENCE) {
            Ok(next) => seed = next,
            Err(RecvTimeoutError::Timeout) => panic!("RIPPLE_FUZZ_SEED={seed} hangs"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let [refused, accepted] = player.join().unwrap_or_else(|_| panic!("RIPPLE_FUZZ_SEED={seed} panics"));
    println!("{refused} cases refused, {accepted} accepted");
    assert!(refused > 0 && accepted > 0);
}
