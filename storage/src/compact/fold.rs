//! Folds a table's pending log into its base, all at once. The log is kept as history.

use super::{order, policy, zorder::ZOrder};
use crate::{
    Env, Error, Result, Staging, TableView, ZBatch,
    index::ZSet,
    manifest::{DataFile, Table},
    row::Layout,
    table::write_in_order,
};

/// Returns `view` with a new base that holds its current rows, in the order of its clustering.
pub fn fold(env: &Env, staging: &Staging, view: &TableView) -> Result<TableView> {
    let table = view.table();
    let base = if !table.clustering.columns.is_empty() {
        let (rows, layout) = (sort_by_clustering(env, view)?, order::base_layout(view)?);
        write_in_order(env, staging, view, (&rows, &layout), None, Vec::new())?.0
    } else if table.base_order.as_ref() == Some(&table.clustering) && policy::may_keep_base_files(table) {
        rewrite_changed_files(env, staging, view)?
    } else {
        write_in_order(env, staging, view, (&view.sorted_rows(env)?, &view.layout()?), None, Vec::new())?.0
    };
    // If the log removes a row that the table did not hold, the base has more rows than the manifest says.
    if base.iter().map(|file| file.rows).sum::<u64>() != table.rows {
        return Err(view.inconsistent());
    }
    let base_order = Some(table.clustering.clone());
    let folded = table.log.len();
    Ok(view.with(Table { base, base_order, folded, ..Table::clone(table) }))
}

/// The new base, for a table whose base is in pk order. Each file then covers its own range of keys, and only the files
/// whose range has a change are rewritten.
fn rewrite_changed_files(env: &Env, staging: &Staging, view: &TableView) -> Result<Vec<DataFile>> {
    let table = view.table();
    let layout = view.layout()?;
    let pending = view.with(Table { base: Vec::new(), ..Table::clone(table) }).sorted_rows(env)?;
    let starts = env.parallel(table.base.iter().collect(), |file| first_key(env, view, &layout, file))?;

    let mut kept = Vec::new();
    let mut touched = Vec::new();
    let mut cursor = pending.cursor();
    for (at, file) in table.base.iter().enumerate() {
        cursor.seek_from(if at == 0 { &[] } else { &starts[at] }, 0)?;
        if cursor.advance()? && starts.get(at + 1).is_none_or(|next| cursor.entry() < next.as_slice()) {
            touched.push(file.clone());
        } else {
            kept.push((starts[at].clone(), file.clone()));
        }
    }
    let rows = view.with(Table { base: touched, folded: table.log.len(), ..Table::clone(table) }).sorted_rows(env)?;
    let cuts = kept.iter().map(|(start, _)| start.clone()).collect();
    for file in write_in_order(env, staging, view, (&rows.plus(&pending), &layout), None, cuts)?.0 {
        kept.push((first_key(env, view, &layout, &file)?, file));
    }
    kept.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(kept.into_iter().map(|(_, file)| file).collect())
}

/// The encoded key of the first row in `file`.
fn first_key(env: &Env, view: &TableView, layout: &Layout, file: &DataFile) -> Result<Vec<u8>> {
    let empty = || Error::damaged(&view.folder().locate(&file.path), "it has no rows");
    let rows = view.reader(env, file).read(0, view.schema(), &[])?.next().ok_or_else(empty)??;
    Ok(layout.encode_keys(&ZBatch::uniform(rows.slice(0, 1), 1))?.get(0).to_vec())
}

/// The current rows, in the order of the table's clustering.
fn sort_by_clustering(env: &Env, view: &TableView) -> Result<ZSet> {
    let rows = view.table().rows;
    let mut sample = ZSet::default();
    if view.table().clustering.interleave {
        let columns = order::clustering_columns(view);
        let parts = view.scan(env, &columns).current().into_iter().enumerate().collect();
        sample = ZOrder::sample(env, view, &columns, rows, parts)?;
    }
    order::sort(env, view, view.scan(env, &view.all_columns()).current(), &sample, rows)
}
