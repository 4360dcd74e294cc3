//! Logs a change that is held in memory, in the order in which its rows came.

use parking_lot::Mutex;

use super::{
    Draft, Written,
    files::{TallyBuilder, threads_for, with_log_columns},
};
use crate::{
    Result, ZBatch,
    index::{HeldBatches, KeyRange, NetChange},
    manifest::{Segment, Table, Tally},
    parquet_file::FileSeries,
    schema::log_schema,
};

/// Adds the sum of `held` to the log, as the run's only segment. The table has no key index afterwards.
pub(super) fn log(draft: &Draft, held: HeldBatches) -> Result<Written> {
    let (env, stamp, view, layout) = (draft.env, draft.staging.stamp(), draft.view(), draft.layout());
    let NetChange { batches, updates, sorted, memory: _memory } = held.net_change(env, layout)?;
    let mut tally = TallyBuilder::of(&sorted, layout)?;
    batches.iter().flat_map(|batch| &batch.weights).for_each(|weight| tally.count(*weight, true));
    let tally = Tally { touched: tally.touched - updates, ..tally };

    let rows = batches.iter().map(ZBatch::len).sum::<usize>() as u64 + sorted.entries();
    let batches = Mutex::new(batches.into_iter().map(Ok).chain(sorted.batches(layout, KeyRange::default())));
    let schema = log_schema(view.schema());
    let files = env.parallel(vec![(); threads_for(env, rows) as usize], |()| {
        let mut files = FileSeries::new(env, draft.staging, view.name(), schema.clone());
        for batch in std::iter::from_fn(|| batches.lock().next()) {
            files.write(&with_log_columns(batch?, stamp, &schema)?)?;
        }
        files.finish()
    })?;
    let mut table = Table { key_index: None, ..Table::clone(view.table()) };
    table.log.extend(Segment::of_run(stamp, files.concat(), tally));
    draft.finish(table, tally)
}
