//! Folds a large table's pending log in pieces, one for each commit that writes the table.
//!
//! It is an external sort whose progress the manifest records. The first pieces each sort some row groups of the base
//! and the log into a stored run. The later ones each write a range of the sum of those runs as base files. The table
//! itself changes only with the last piece.

use super::{order, policy, zorder::ZOrder};
use crate::{
    Env, Part, Result, Staging, TableView,
    index::{Index, IndexWriter, KeyRange, MAX_PIECES, Sorter},
    limits::FILE_ROWS,
    manifest::{Fold, Table},
    table::write_ranges,
};

/// What one more piece has made of a fold.
pub enum FoldProgress {
    Partial(Box<Fold>),
    /// The table with its new base.
    Complete(TableView),
}

/// Does the next piece of `fold`, which applies to `view`. The piece is about `rows` of [work](policy::file_work).
pub fn advance(env: &Env, staging: &Staging, view: &TableView, mut fold: Fold, rows: u64) -> Result<FoldProgress> {
    let table = view.table();
    let folded = table.folded + fold.segments;
    let inputs = view.with(Table { log: table.log[..folded].to_vec(), ..Table::clone(table) });
    let total = policy::fold_work(inputs.table());
    let work = rows.max(total / MAX_PIECES);
    let open = |index: &Index| index.open(env, staging.folder());
    let writer = IndexWriter::new(env, staging);

    let clustering = order::clustering_columns(view);
    let to_sample = if table.clustering.interleave {
        next_groups(env, &inputs, &clustering, fold.sampled_groups, work)
    } else {
        vec![]
    };
    let to_sort = next_groups(env, &inputs, &view.all_columns(), fold.sorted_groups, work);
    if !to_sample.is_empty() {
        let numbered = Vec::from_iter((fold.sampled_groups..).zip(to_sample));
        fold.sampled_groups += numbered.len();
        fold.sample = writer.add(&fold.sample, &ZOrder::sample(env, view, &clustering, fold.rows, numbered)?, None)?;
    } else if !to_sort.is_empty() {
        fold.sorted_groups += to_sort.len();
        fold.sorted =
            writer.append(&fold.sorted, &order::sort(env, view, to_sort, &open(&fold.sample)?, fold.rows)?)?;
    } else {
        let sorted = open(&fold.sorted)?;
        let mut next = open(&fold.next)?.cursor();
        let start = if next.advance()? { next.entry().to_vec() } else { Vec::new() };
        let bytes = (sorted.bytes() as f64 * work as f64 / total.max(1) as f64) as u64;
        let mut ranges = sorted.next_piece(env, start.clone(), bytes.max(1))?;
        let end = ranges.last().and_then(|range| range.end.clone());
        if work < FILE_ROWS {
            ranges = vec![KeyRange { start, end: end.clone() }];
        }
        fold.base.extend(write_ranges(env, staging, view, (&sorted, &order::base_layout(view)?), None, ranges)?.0);
        let Some(end) = end else {
            // If the log removes a row that the table did not hold, the base has more rows than the manifest says.
            if fold.base.iter().map(|file| file.rows).sum::<u64>() != fold.rows {
                return Err(view.inconsistent());
            }
            let base_order = Some(table.clustering.clone());
            return Ok(FoldProgress::Complete(view.with(Table {
                base: fold.base,
                base_order,
                folded,
                ..Table::clone(table)
            })));
        };
        fold.next = writer.append(&Index::default(), &Sorter::collect(env, |next| next.push(&end, 1))?)?;
    }
    writer.finish()?;
    Ok(FoldProgress::Partial(Box::new(fold)))
}

/// `columns` of the row groups of `inputs` after the first `done`, as many as fit in `work`, and at least one.
fn next_groups(env: &Env, inputs: &TableView, columns: &[usize], done: usize, work: u64) -> Vec<Part> {
    let mut taken = 0;
    let groups = inputs.scan(env, columns).by_row_group().into_iter().skip(done).take_while(|(file, _)| {
        let is_first = taken == 0;
        taken += policy::file_work(file).div_ceil(file.row_groups as u64).max(1);
        is_first || taken <= work
    });
    groups.map(|(_, part)| part).collect()
}
