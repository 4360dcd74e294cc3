//! Decides when each kind of compaction is due. Nothing here reads a file.

use std::{ops::Range, time::Duration};

use crate::{
    Stamp,
    limits::FILE_ROWS,
    manifest::{Manifest, Mode, Segment, Table},
    tiers::tiers_kept,
};

/// A pending log with fewer rows than this is not folded, unless the compaction is a full one.
const MIN_FOLD_ROWS: u64 = 4096;
/// A pending log with more rows than this is always folded, because every scan holds its removals in memory.
const MAX_PENDING_ROWS: u64 = 32 << 20;
/// Opening a segment costs about as much as reading this many rows.
const SEGMENT_COST_ROWS: u64 = 1024;
/// Garbage is collected at most once in this many commits, because a collection has to list the Pond's files.
pub const COLLECT_EVERY: u64 = 16;
/// Garbage is collected at most this many times in a grace period, because the listing of a busy Pond is long.
const COLLECTIONS_PER_GRACE: u128 = 16;
/// This many manifests are kept whatever their age, as the Pond's history.
pub const KEPT_MANIFESTS: u64 = 100;

/// Whether to write a new base. A full compaction does so whenever that would change anything.
pub fn should_fold(table: &Table, is_full_compaction: bool) -> bool {
    let clustered = !table.clustering.columns.is_empty();
    // Folding an append table's log helps only to cluster the rows, or to apply the removals of a restore.
    let has_removals = table.pending().iter().any(|segment| segment.tally.removed > 0);
    let folds_log = table.mode == Mode::Merge || (table.mode == Mode::Append && (clustered || has_removals));
    let misordered = !table.base.is_empty() && table.base_order.as_ref() != Some(&table.clustering);
    let wants_order = clustered || (is_full_compaction && table.mode == Mode::Merge);
    let pending: u64 = table.pending().iter().map(Segment::rows).sum();
    let base: u64 = table.base.iter().map(|file| file.rows).sum();
    let limit = if is_full_compaction { 0 } else { (base / 2).clamp(MIN_FOLD_ROWS, MAX_PENDING_ROWS) };
    (misordered && wants_order) || (folds_log && pending > limit)
}

/// Whether to replace the log of an offset ledger by its sum, which is all that is ever read of it.
pub fn should_sum_ledger(ledger: &Table, is_full_compaction: bool) -> bool {
    let Some((oldest, later)) = ledger.log.split_first() else { return false };
    if is_full_compaction {
        return oldest.runs > 1 || !later.is_empty();
    }
    later.iter().map(Segment::rows).sum::<u64>() > oldest.rows().max(MIN_FOLD_ROWS)
}

/// The ranges of the log that should each be merged into one segment, in order.
///
/// Folded and pending segments are never merged together, and a segment of full size is never rewritten. Only a full
/// compaction merges the newest segment, because readers of the table's changes are about to read it.
pub fn segments_to_merge(table: &Table, is_full_compaction: bool) -> Vec<Range<usize>> {
    let end = table.log.len().saturating_sub(usize::from(!is_full_compaction));
    let mut ranges = Vec::new();
    for side in [0..table.folded.min(end), table.folded.min(end)..end] {
        let mut start = side.start;
        for small_segments in table.log[side].split(|segment| segment.rows() >= FILE_ROWS) {
            let costs: Vec<u64> = small_segments.iter().map(|segment| segment.rows() + SEGMENT_COST_ROWS).collect();
            let (kept, min_merged) = if is_full_compaction { (0, 2) } else { (tiers_kept(&costs, 0, 7), 4) };
            if small_segments.len() - kept >= min_merged {
                ranges.push(start + kept..start + small_segments.len());
            }
            start += small_segments.len() + 1;
        }
    }
    ranges
}

/// Whether the oldest segment holds expired changes, which rewriting it would remove.
pub fn holds_expired_runs(table: &Table) -> bool {
    table.log[..table.history_segments()].first().is_some_and(|oldest| oldest.first <= table.horizon)
}

/// Whether so much time passed between the two commits that some garbage has outlived its grace period.
pub fn has_paused(previous: &Manifest, next: &Manifest, grace: Duration) -> bool {
    let pause = Duration::from_micros((next.committed - previous.committed).unsigned_abs());
    previous.version > 0 && pause >= grace.max(Duration::from_secs(60))
}

/// Whether to skip garbage collection on a commit at `now`, if the previous commit that could have collected was at
/// `last`. Time is divided into fixed slots, and only the first such commit in each slot collects. So no writer has to
/// record when the last collection was.
pub fn should_skip_collection(last: Stamp, now: Stamp, grace: Duration) -> bool {
    let slot = Stamp::try_from(grace.as_micros() / COLLECTIONS_PER_GRACE).unwrap_or(Stamp::MAX);
    slot > 0 && last / slot == now / slot
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_pond_looks_for_garbage_a_few_times_in_a_grace_period() {
        let collections =
            |grace| (0..3600).filter(|at| !should_skip_collection(at * 1_000_000, (at + 1) * 1_000_000, grace)).count();
        assert_eq!([collections(Duration::from_secs(3600)), collections(Duration::ZERO)], [16, 3600]);
    }
}
