//! When to merge what. Nothing here reads a file.

use std::{ops::Range, time::Duration};

use crate::{
    manifest::{Manifest, Mode, Segment, Table},
    parquet_file::FILE_ROWS,
};

/// A log shorter than this is never worth a new base.
const MIN_FOLD_ROWS: u64 = 4096;
/// A log this long is folded however large the base, since every scan has to hold its removals.
const MAX_PENDING_ROWS: u64 = 32 << 20;
/// Opening a segment costs about as much as reading this many rows.
const SEGMENT_COST_ROWS: u64 = 1024;
/// Garbage is looked for once in this many commits, since that takes a listing.
const COLLECT_EVERY: u64 = 16;
/// This many manifests are kept whatever their age, as the Pond's history.
pub const KEPT_MANIFESTS: u64 = 100;
/// An index's newest runs are merged on every write while they are together smaller than this.
const SMALL_RUN_BYTES: u64 = 8 << 10;

/// How many of the oldest `sizes` stay as they are; the rest are merged into one.
///
/// A file is merged once those after it are together `ratio` times its size. Sizes then fall geometrically, so both the
/// number of files and the number of times that a row is rewritten grow only with the logarithm of the total.
fn tiers_kept(sizes: &[u64], incoming: u64, ratio: u64) -> usize {
    let mut newer = incoming + sizes.iter().sum::<u64>();
    let outgrown = |size: &u64| {
        newer -= size;
        newer >= size.saturating_mul(ratio)
    };
    sizes.iter().position(outgrown).unwrap_or(sizes.len())
}

/// How many runs of an index stay when a change of `incoming` bytes is added. Each lookup pays for every run.
pub fn index_runs_kept(sizes: &[u64], incoming: u64) -> usize {
    let mut kept = tiers_kept(sizes, incoming, 1);
    while kept > 0 && incoming + sizes[kept - 1..].iter().sum::<u64>() <= SMALL_RUN_BYTES {
        kept -= 1;
    }
    kept
}

/// Whether to write a new base. A `thorough` compaction does so whenever that would change anything.
pub fn should_fold(table: &Table, thorough: bool) -> bool {
    let clustered = !table.clustering.columns.is_empty();
    // An append table's segments already are its rows, and they keep each row's stamp.
    let takes_log = table.mode == Mode::Merge || (table.mode == Mode::Append && clustered);
    let misordered = !table.base.is_empty() && table.base_order.as_ref() != Some(&table.clustering);
    let wants_order = clustered || (thorough && table.mode == Mode::Merge);
    let pending: u64 = table.pending().iter().map(Segment::rows).sum();
    let base: u64 = table.base.iter().map(|file| file.rows).sum();
    let limit = if thorough { 0 } else { (base / 2).clamp(MIN_FOLD_ROWS, MAX_PENDING_ROWS) };
    (misordered && wants_order) || (takes_log && pending > limit)
}

/// The stretches of the log to merge into one segment each, in order.
///
/// Folded and pending segments are never merged together, and a full-sized one is never rewritten. Unless `thorough`,
/// the newest stays apart, since consumers are about to read just that.
pub fn segments_to_merge(table: &Table, thorough: bool) -> Vec<Range<usize>> {
    let end = table.log.len().saturating_sub(usize::from(!thorough));
    let mut ranges = Vec::new();
    for side in [0..table.folded.min(end), table.folded.min(end)..end] {
        let mut start = side.start;
        for stretch in table.log[side].split(|segment| segment.rows() >= FILE_ROWS) {
            let costs: Vec<u64> = stretch.iter().map(|segment| segment.rows() + SEGMENT_COST_ROWS).collect();
            let (kept, fewest) = if thorough { (0, 2) } else { (tiers_kept(&costs, 0, 7), 4) };
            if stretch.len() - kept >= fewest {
                ranges.push(start + kept..start + stretch.len());
            }
            start += stretch.len() + 1;
        }
    }
    ranges
}

/// Whether the commit of `next` should look for garbage: now and then, and after any pause that let some expire.
pub fn should_collect(previous: &Manifest, next: &Manifest, grace: Duration) -> bool {
    let pause = Duration::from_micros((next.committed - previous.committed).unsigned_abs());
    next.version.is_multiple_of(COLLECT_EVERY) || (previous.version > 0 && pause >= grace.max(Duration::from_secs(60)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_small_changes_leave_few_runs_and_are_rewritten_few_times() {
        let (mut sizes, mut written, mut most) = (vec![1 << 30], 0, 0);
        for _ in 0..1_000_000 {
            let kept = index_runs_kept(&sizes, 10_000);
            let merged = 10_000 + sizes.drain(kept..).sum::<u64>();
            sizes.push(merged);
            (written, most) = (written + merged, most.max(sizes.len()));
        }
        assert!(most <= 21, "{most} runs");
        assert!(written / (1_000_000 * 10_000) <= 12, "{written} bytes written");
    }
}
