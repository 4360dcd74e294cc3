//! Merges stored runs in pieces, so that no commit has to wait for a whole large merge.
//!
//! Each piece is a file with the next range of entries, and with new upper branches over all pieces so far. The inputs
//! stay as they are until the last piece, and readers use only the inputs. So a partial merge can be dropped at any time.

use serde::{Deserialize, Serialize};

use super::{
    Destination, KeyRange, StoredRun, ZSet,
    block::{BlockRef, Child},
    merge::merge_ranges,
    padded::Padded,
    run::{FILE_NUMBER_SHIFT, SortedRun, Tree, seed_of},
    run_writer::{RunWriter, Section},
};
use crate::{Env, Result};

/// A merge takes at most about this many pieces, which keeps the list of a run's files short.
pub const MAX_PIECES: u64 = 128;
/// Each thread takes at least this many leaves of a piece.
const MIN_LEAVES_PER_THREAD: usize = 128;

/// How far a merge has come. The default has not begun.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartialMerge {
    /// The sum of the inputs below the start of the next piece, unless that is empty.
    done: Option<StoredRun>,
    /// A run whose one entry is the start of the next piece. It is in a file so that no manifest holds users' values.
    next: Option<StoredRun>,
}

/// What one more piece has made of a merge.
#[derive(Debug)]
pub enum MergeProgress {
    /// There are more pieces.
    Partial(PartialMerge),
    /// That was the last piece. There is no run if all weights cancel.
    Complete(Option<StoredRun>),
}

impl PartialMerge {
    /// The files that it has written so far.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.done.iter().chain(&self.next).flat_map(StoredRun::files)
    }

    /// Writes the next piece of the sum of `inputs` to the new file `to`. It reads about `bytes` of them.
    pub fn advance(&self, env: &Env, inputs: &ZSet, bytes: u64, to: Destination) -> Result<MergeProgress> {
        let failed = to.failure();
        let mut start = ZSet::open(env, to.folder, self.next.as_slice()).cursor();
        let start = if start.advance()? { start.entry().to_vec() } else { Vec::new() };
        let ranges = inputs.next_piece(env, start, bytes)?;

        let end = ranges.last().and_then(|range| range.end.as_ref());
        let next = end.map(|end| write_entry(end, &mut *to.out, to.file).map_err(&failed)).transpose()?.flatten();
        let earlier_files = Vec::from_iter(self.done.iter().flat_map(StoredRun::files).map(str::to_owned));
        let offset = ((earlier_files.len() as u64) << FILE_NUMBER_SHIFT) + next.as_ref().map_or(0, StoredRun::bytes);
        // Filters that lack the keys of some pieces would hide those keys.
        let keys = to.keys.filter(|_| self.done.as_ref().is_none_or(|done| done.tree.filters.is_some()));
        let earlier = self.done.as_ref().map(|done| Section::of_written(&done.open(env, to.folder))).transpose()?;
        let (file, earlier_bytes) = (to.file, self.done.as_ref().map_or(0, StoredRun::bytes));
        let writer = Destination { keys, ..to }.writer(offset, earlier_bytes).packing_if_large(inputs.entries());

        let mut sections = vec![earlier.unwrap_or_default()];
        sections.extend(merge_ranges(env, inputs, ranges, &writer, &failed)?);
        let done = writer.finish(sections).map_err(failed)?.1.map(|tree| StoredRun {
            file: file.to_owned(),
            tree: Tree { bytes: tree.bytes + earlier_bytes, ..tree },
            earlier_files,
        });
        Ok(if next.is_some() { MergeProgress::Partial(Self { done, next }) } else { MergeProgress::Complete(done) })
    }
}

/// Writes a run of one `entry` at the start of `file`.
fn write_entry(entry: &[u8], out: impl std::io::Write, file: &str) -> std::io::Result<Option<StoredRun>> {
    let mut padded = Padded::default();
    padded.splice_exact(0, entry);
    let writer = RunWriter::new(out, seed_of(file), 0);
    let mut section = writer.section(&[]);
    section.push(padded.span(), 1)?;
    let section = section.finish()?;
    Ok(writer.finish(vec![section])?.1.map(|tree| StoredRun { file: file.to_owned(), tree, earlier_files: Vec::new() }))
}

impl ZSet {
    /// Consecutive ranges from `start` on, one for each thread, that together cover about `bytes` of its runs, or more if
    /// it would take too many such pieces. The last range of the last piece has no end.
    pub fn next_piece(&self, env: &Env, start: Vec<u8>, bytes: u64) -> Result<Vec<KeyRange>> {
        let bytes = bytes.max(self.bytes() / MAX_PIECES);
        let mut leaves = Vec::new();
        for run in &self.runs {
            leaves_after(run, (run.tree.root, run.tree.height), &start, &mut { bytes }, &mut leaves)?;
        }
        leaves.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut taken = 0;
        let last = leaves.iter().position(|(_, BlockRef(_, len))| {
            taken += u64::from(*len);
            taken >= bytes
        });
        let end = last.map(|last| leaves[last].0.clone());
        leaves.truncate(last.unwrap_or(leaves.len()));

        let per_thread = leaves.len().div_ceil(env.threads()).max(MIN_LEAVES_PER_THREAD);
        let mut starts = vec![start];
        starts.extend(leaves.into_iter().step_by(per_thread).skip(1).map(|(fence, _)| fence));
        let ends = Vec::from_iter(starts[1..].iter().cloned().map(Some).chain([end]));
        Ok(starts.into_iter().zip(ends).map(|(start, end)| KeyRange { start, end }).collect())
    }
}

/// Adds to `leaves` those under a branch of `run` whose fence is above `start`, until they have `bytes_left` bytes.
fn leaves_after(
    run: &SortedRun,
    (at, height): (BlockRef, u8),
    start: &[u8],
    bytes_left: &mut u64,
    leaves: &mut Vec<Child>,
) -> Result<()> {
    let Some(child_height) = height.checked_sub(1) else { return Ok(()) };
    let branch = run.branch(at)?;
    for child in branch.find(start)..branch.len() {
        if *bytes_left == 0 {
            break;
        } else if child_height > 0 {
            leaves_after(run, (branch.child(child), child_height), start, bytes_left, leaves)?;
        } else if branch.fence(child) > start {
            *bytes_left = bytes_left.saturating_sub(branch.child(child).1.into());
            leaves.push((branch.fence(child).to_vec(), branch.child(child)));
        }
    }
    Ok(())
}
