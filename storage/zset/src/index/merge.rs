//! Merges several sorted runs into one, in parallel.

use std::io::{self, Write};

use super::{
    KeyRange, ZSet,
    run::{SortedRun, Tree},
    run_writer::{RunWriter, Section},
};
use crate::{Env, Error, Result};

/// When a run is copied, each task copies the leaves under this many branches.
const BRANCHES_COPIED_TOGETHER: usize = 32;
/// How many fences are read for each boundary between ranges. With more, the ranges are more even.
const FENCES_PER_CUT: usize = 8;

/// Writes the sum of the runs of `entries` to `writer`. `failed` turns a write error into a message.
pub fn merge<W: Write + Send>(
    env: &Env,
    entries: &ZSet,
    writer: RunWriter<W>,
    failed: impl Fn(io::Error) -> Error + Sync,
) -> Result<Option<Tree>> {
    if let [only] = &entries.runs[..]
        && only.is_temporary()
        && only.tree.height > 0
    {
        return copy(env, only, writer, failed);
    }
    let writer = writer.packing_if_large(entries.entries());
    let sections = merge_ranges(env, entries, ranges(env, entries)?, &writer, &failed)?;
    Ok(writer.finish(sections).map_err(failed)?.1)
}

/// Writes the sum of the runs of `entries` in each of `ranges` as a section.
pub fn merge_ranges<W: Write + Send>(
    env: &Env,
    entries: &ZSet,
    ranges: Vec<KeyRange>,
    writer: &RunWriter<W>,
    failed: impl Fn(io::Error) -> Error + Sync,
) -> Result<Vec<Section>> {
    env.parallel(ranges, |range| {
        let mut section = writer.section(&range.start);
        let mut cursor = entries.cursor().within(range);
        while cursor.advance()? {
            section.push(cursor.span(), cursor.change()).map_err(&failed)?;
        }
        section.finish().map_err(&failed)
    })
}

/// Ranges that divide the largest run evenly. They are chosen from its fences, because a stored run has no samples.
fn ranges(env: &Env, entries: &ZSet) -> Result<Vec<KeyRange>> {
    let parts = entries.parts_for(env.threads());
    let largest = entries.runs.iter().max_by_key(|run| run.entries());
    let Some(largest) = largest.filter(|_| parts > 1) else { return Ok(vec![KeyRange::default()]) };
    let blocks = largest.level(0, parts * FENCES_PER_CUT)?;
    Ok(KeyRange::between((1..parts).map(|part| blocks[part * blocks.len() / parts].0.clone()).collect()))
}

/// Writes a single run. There is nothing to merge, so its leaves are copied without being decoded.
fn copy<W: Write + Send>(
    env: &Env,
    run: &SortedRun,
    writer: RunWriter<W>,
    failed: impl Fn(io::Error) -> Error + Sync,
) -> Result<Option<Tree>> {
    let branches = run.level(1, usize::MAX)?;
    let sections = env.parallel(branches.chunks(BRANCHES_COPIED_TOGETHER).collect(), |branches| {
        let mut section = writer.section(&[]);
        for (_, at) in branches {
            let branch = run.branch(*at)?;
            for leaf in 0..branch.len() {
                let body = run.read(branch.child(leaf))?;
                section.add_keys_of_leaf(&body).map_err(&failed)?;
                section.push_leaf(branch.fence(leaf).to_vec(), &body).map_err(&failed)?;
            }
        }
        section.finish().map_err(&failed)
    })?;
    Ok(writer.finish(sections).map_err(failed)?.1.map(|tree| Tree { entries: run.entries(), ..tree }))
}
