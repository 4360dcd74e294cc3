//! Decides when each kind of compaction is due. Nothing here reads a file.

use std::{
    ops::{Range, RangeInclusive},
    time::Duration,
};

use crate::{
    Env, Stamp,
    limits::{FILE_ROWS, ROW_GROUP_ROWS, piece_bytes},
    manifest::{DataFile, Manifest, Mode, Segment, Table},
    tiers::tiers_kept,
};

/// A pending log with fewer rows than this is not folded, unless the compaction is a full one.
const MIN_FOLD_ROWS: u64 = 4096;
/// A pending log with more rows than this is always folded, because every scan holds its removals in memory.
const MAX_PENDING_ROWS: u64 = 32 << 20;
/// Opening a segment costs about as much as reading this many rows.
const SEGMENT_COST_ROWS: u64 = 1024;
/// A commit may rewrite this many times the rows that it has written itself.
const WORK_FACTOR: u64 = 8;
/// Segments are merged until they reach this fraction of their table, so that a table has at most a few hundred.
const SEGMENTS_PER_TABLE: u64 = 256;
/// The limits on that size.
const FULL_SEGMENT_BYTES: RangeInclusive<u64> = 2 << 20..=64 << 20;
/// Garbage is collected at most once in this many commits, because a collection has to list the Pond's files.
pub const COLLECT_EVERY: u64 = 16;
/// Garbage is collected at most this many times in a grace period, because the listing of a busy Pond is long.
const COLLECTIONS_PER_GRACE: u128 = 16;
/// This many manifests are kept whatever their age, as the Pond's history.
pub const KEPT_MANIFESTS: u64 = 100;

/// The work of reading or writing `file`, in rows. A wide row counts as several.
pub fn file_work(file: &DataFile) -> u64 {
    file.rows + file.bytes / 64
}

/// The work of rewriting `segments`.
pub fn log_work(segments: &[Segment]) -> u64 {
    segments.iter().flat_map(|segment| &segment.files).map(file_work).sum()
}

/// The work of reading all that a fold of `table` reads.
pub fn fold_work(table: &Table) -> u64 {
    table.base.iter().map(file_work).sum::<u64>() + log_work(table.pending())
}

/// How much work the run at `now` may spend on each kind of upkeep of `table`.
pub fn allowance(env: &Env, table: &Table, now: Stamp) -> u64 {
    let own = table.log.last().filter(|segment| segment.last == now).map(std::slice::from_ref).unwrap_or_default();
    (piece_bytes(env) / 8).max(WORK_FACTOR * log_work(own))
}

/// Whether the base lacks the order that it should have. Only a full compaction orders a table by its pk.
pub fn should_reorder(table: &Table, is_full_compaction: bool) -> bool {
    let misordered = !table.base.is_empty() && table.base_order.as_ref() != Some(&table.clustering);
    misordered && (!table.clustering.columns.is_empty() || (is_full_compaction && table.mode == Mode::Merge))
}

/// Whether to fold the pending log into a new base. A full compaction does so whenever there is any.
pub fn should_fold(table: &Table, is_full_compaction: bool) -> bool {
    let clustered = !table.clustering.columns.is_empty();
    // Folding an append table's log helps only to cluster the rows, or to apply the removals of a restore.
    let has_removals = table.pending().iter().any(|segment| segment.tally.removed > 0);
    let folds_log = table.mode == Mode::Merge || (table.mode == Mode::Append && (clustered || has_removals));
    let base: u64 = table.base.iter().map(|file| file.rows).sum();
    let limit = if is_full_compaction { 0 } else { (base / 2).clamp(MIN_FOLD_ROWS, MAX_PENDING_ROWS) };
    folds_log && pending_rows(table) > limit
}

/// Whether a fold should look for base files without changes. A small table whose log is larger than itself is quicker to
/// sort in one go.
pub fn may_keep_base_files(table: &Table) -> bool {
    let is_small_and_outgrown = table.rows <= ROW_GROUP_ROWS as u64 && pending_rows(table) >= table.rows;
    table.base.len() > 1 && !table.pk.is_empty() && !is_small_and_outgrown
}

fn pending_rows(table: &Table) -> u64 {
    table.pending().iter().map(Segment::rows).sum()
}

/// Whether to replace the log of an offset ledger by its sum, which is all that is ever read of it.
pub fn should_sum_ledger(ledger: &Table, is_full_compaction: bool) -> bool {
    let Some((oldest, later)) = ledger.log.split_first() else { return false };
    if is_full_compaction {
        return oldest.runs > 1 || !later.is_empty();
    }
    later.iter().map(Segment::rows).sum::<u64>() > oldest.rows().max(MIN_FOLD_ROWS)
}

/// The ranges of the log that a full compaction merges, each into one segment. Folded and pending segments are never
/// merged together, and a segment of full size is never rewritten.
pub fn all_segments_to_merge(table: &Table) -> Vec<Range<usize>> {
    let sides = [0..table.folded, table.folded..table.log.len()];
    let small = sides.into_iter().flat_map(|side| stretches(table, side, |segment| segment.rows() < FILE_ROWS));
    small.filter(|range| range.len() >= 2).collect()
}

/// The ranges of the log that a run merges, each into one segment. The first `frozen` pending segments are being folded.
///
/// The newest segment stays as it is, because readers of the table's changes are about to read it.
pub fn segments_to_merge(table: &Table, frozen: usize) -> Vec<Range<usize>> {
    let bytes = |segment: &Segment| segment.files.iter().map(|file| file.bytes).sum::<u64>();
    let table_bytes: u64 = table.files().map(|file| file.bytes).sum();
    let full_size = (table_bytes / SEGMENTS_PER_TABLE).clamp(*FULL_SEGMENT_BYTES.start(), *FULL_SEGMENT_BYTES.end());
    let end = table.log.len().saturating_sub(1);
    let sides = [0..table.folded.min(end), (table.folded + frozen).min(end)..end];
    let small = sides.into_iter().flat_map(|side| stretches(table, side, |segment| bytes(segment) < full_size));
    let due = small.filter_map(|range| {
        let costs = Vec::from_iter(table.log[range.clone()].iter().map(|segment| segment.rows() + SEGMENT_COST_ROWS));
        let start = range.start + tiers_kept(&costs, 0, 7);
        let mut total = 0;
        let fitting = table.log[start..range.end].iter().take_while(|segment| {
            total += bytes(segment);
            total <= 4 * full_size
        });
        Some(start..start + fitting.count()).filter(|range| range.len() >= 4)
    });
    due.collect()
}

/// The longest ranges within `side` of the log whose segments all pass `is_small`.
fn stretches(table: &Table, side: Range<usize>, is_small: impl Fn(&Segment) -> bool) -> Vec<Range<usize>> {
    let mut next = side.start;
    let range = |segments: &[Segment]| {
        let start = next;
        next += segments.len() + 1;
        start..start + segments.len()
    };
    table.log[side].split(|segment| !is_small(segment)).map(range).collect()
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
