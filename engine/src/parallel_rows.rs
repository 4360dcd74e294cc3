//! Spreads the batches of one large write over the threads.

use arrow::array::RecordBatch;
use ripple_storage::{Env, ROW_GROUP_ROWS};

use crate::Result;

/// The batches that wait for a thread, or that one is working on, take at most about this fraction of the memory limit.
const LIMIT_DIVISOR: usize = 8;
/// [`Env::streamed`] holds this many items for each thread.
const ITEMS_PER_THREAD: usize = 3;

/// Calls `push` with each of `batches`. Those of the first row group go in order, on this thread, so a small write starts
/// no thread. After that each thread takes a row group at a time, so that neighbouring rows stay together in the files.
pub(crate) fn push_all(
    env: &Env,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    push: impl Fn(RecordBatch) -> Result<()> + Sync,
) -> Result<()> {
    let mut batches = batches.fuse();
    let mut rows = 0;
    while rows < ROW_GROUP_ROWS {
        let Some(batch) = batches.next().transpose()? else { return Ok(()) };
        rows += batch.num_rows();
        push(batch)?;
    }
    let max_bytes = env.memory_limit() / LIMIT_DIVISOR / ITEMS_PER_THREAD / env.threads();
    let groups = std::iter::from_fn(|| next_group(&mut batches, max_bytes).transpose());
    env.streamed(groups, |group| group.into_iter().try_for_each(&push))
}

/// The next batches, until they fill a row group or `max_bytes`.
fn next_group(
    batches: &mut impl Iterator<Item = Result<RecordBatch>>,
    max_bytes: usize,
) -> Result<Option<Vec<RecordBatch>>> {
    let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
    while rows < ROW_GROUP_ROWS
        && bytes <= max_bytes
        && let Some(batch) = batches.next().transpose()?
    {
        rows += batch.num_rows();
        bytes += batch.get_array_memory_size();
        group.push(batch);
    }
    Ok((!group.is_empty()).then_some(group))
}
