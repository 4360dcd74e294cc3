//! Size-tiered merging: how many of the newest files to merge into one.

/// On every write, an index's newest sorted runs are merged for as long as their total size is at most this.
const SMALL_RUN_BYTES: u64 = 8 << 10;

/// Given the `sizes` of files from oldest to newest, how many of the oldest stay as they are. The rest are merged into
/// one, together with a new file of size `incoming`.
///
/// A file is merged when the newer files add up to `ratio` times its size. Sizes then fall geometrically, so the number
/// of files, and the number of times that a row is rewritten, grow only with the logarithm of the total size.
pub fn tiers_kept(sizes: &[u64], incoming: u64, ratio: u64) -> usize {
    let mut newer = incoming + sizes.iter().sum::<u64>();
    let is_outgrown = |size: &u64| {
        newer -= size;
        newer >= size.saturating_mul(ratio)
    };
    sizes.iter().position(is_outgrown).unwrap_or(sizes.len())
}

/// How many sorted runs of an index stay as they are when a change of `incoming` bytes is added. An index merges early,
/// because each lookup has to search every run.
pub fn index_runs_kept(sizes: &[u64], incoming: u64) -> usize {
    let mut kept = tiers_kept(sizes, incoming, 1);
    while kept > 0 && incoming + sizes[kept - 1..].iter().sum::<u64>() <= SMALL_RUN_BYTES {
        kept -= 1;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_small_changes_leave_few_runs_and_are_rewritten_few_times() {
        let mut sizes = vec![1 << 30];
        let mut written = 0;
        let mut max_runs = 0;
        for _ in 0..1_000_000 {
            let kept = index_runs_kept(&sizes, 10_000);
            let merged = 10_000 + sizes.drain(kept..).sum::<u64>();
            sizes.push(merged);
            written += merged;
            max_runs = max_runs.max(sizes.len());
        }
        assert!(max_runs <= 21, "{max_runs} runs");
        assert!(written / (1_000_000 * 10_000) <= 12, "{written} bytes written");
    }
}
