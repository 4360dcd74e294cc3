//! Sorts a table's rows into the order of its base: by its clustering, and then by its pk.

use std::sync::Arc;

use arrow::datatypes::Schema;

use super::zorder::ZOrder;
use crate::{
    Env, Part, Result, TableView, ZBatch,
    index::{Sorter, ZSet},
    row::Layout,
};

/// The positions of the columns that `view` is clustered by.
pub fn clustering_columns(view: &TableView) -> Vec<usize> {
    view.table().clustering.columns.iter().filter_map(|name| view.schema().index_of(name).ok()).collect()
}

/// The layout whose entries sort as the base of `view` should. For a Z-order it has one more column than the table.
pub fn base_layout(view: &TableView) -> Result<Layout> {
    let fields = view.schema().fields();
    match clustering_columns(view) {
        columns if columns.is_empty() => view.layout(),
        _ if view.table().clustering.interleave => {
            let schema = Schema::new(Vec::from_iter(fields.iter().cloned().chain([Arc::new(ZOrder::field())])));
            Layout::keyed(Arc::new(schema), &[&[fields.len()], view.pk()].concat())
        }
        columns => Layout::keyed(view.schema().clone(), &[&columns, view.pk()].concat()),
    }
}

/// Sorts `parts`, which have all columns of `view`, by its [`base_layout`]. A Z-order needs the `sample` of the table,
/// and the number of its `rows`.
pub fn sort(env: &Env, view: &TableView, parts: Vec<Part>, sample: &ZSet, rows: u64) -> Result<ZSet> {
    let layout = base_layout(view)?;
    if !view.table().clustering.interleave {
        return Part::sort(env, parts, &layout, 1);
    }
    let order = ZOrder::new(view, &clustering_columns(view), rows, sample)?;
    let sorter = Sorter::new(env);
    let push = |batch: Result<ZBatch>| {
        let batch = batch?;
        let columns = [batch.rows.columns(), &[order.keys(&batch)?]].concat();
        sorter.push_rows(&layout, &ZBatch::new(layout.schema().clone(), columns, batch.weights)?)
    };
    env.parallel(parts, |part| part.read().try_for_each(push))?;
    sorter.finish()
}
