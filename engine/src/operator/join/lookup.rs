//! Finds the earlier rows of a join's side when the output does not store them. They come from a source's key index, or
//! are joined again from the inputs of an earlier join, as the index's [`Access`] says.

use ripple_planner::circuit::{Access, Index, NodeId, Operator, RowIndex};
use ripple_storage::{
    BATCH_BYTES, BATCH_ROWS, TableView, ZBatch,
    index::{KeyRange, Sorter, ZSet},
    row::{Entries, Layout},
};

use super::{LEFT, OutputRules, merge};
use crate::{
    Error, Result,
    operator::{Arranged, CircuitStep, Sink, layout_of, push_parts, rowwise},
};

/// Returns the rows that `index`, which is one side of a join, had before this step. They include all that can match an
/// entry of `changes`.
pub fn partners_before(step: &CircuitStep, rules: &OutputRules, index: &RowIndex, changes: &ZSet) -> Result<ZSet> {
    if changes.is_empty() && !step.is_stored(index) {
        return Ok(ZSet::default());
    }
    if let Some(all) = all_before(step, index)? {
        return Ok(all);
    }
    // Both sides' keys have the same bytes, so either layout can extract them.
    let layout = layout_of(step.circuit, index)?;
    let keys = Sorter::new(step.env);
    step.env.parallel(changes.split_for(step.env.threads(), |entry| layout.key(entry)), |range| {
        // In batches, the sorter sees that they are already in order.
        let mut batch = Entries::default();
        let add = |key: &[u8]| {
            // A key with a NULL often has many rows, and needs none of them.
            if rules.can_match(&layout, key) {
                batch.push(key, 1);
            }
            let is_full = batch.len() >= BATCH_ROWS || batch.size() >= BATCH_BYTES;
            if is_full { keys.push(&std::mem::take(&mut batch)) } else { Ok(()) }
        };
        changes.for_each_key(range, |entry| layout.key(entry), add)?;
        keys.push(&batch)
    })?;
    look_up(step, index, &keys.finish()?)
}

/// Gives the output its own copy of each index that a source has supplied so far, but no longer can. That sorts the
/// source once, which is much less work than a rebuild.
pub fn take_over_indexes(step: &CircuitStep) -> Result<()> {
    for index in step.circuit.avoidable_indexes().filter(|index| !step.is_stored(index)) {
        let &Access::SourceKey { source, node, .. } = step.circuit.access(index) else { continue };
        let Some(table) = step.feed.table(source).filter(|_| step.key_index_of(source).is_none()) else { continue };
        tracing::info!(source = table.full_name(), "indexing a source whose key index is gone");
        let (layout, columns) = (layout_of(step.circuit, index)?, source_columns(step, node));
        let sort = |produce: &dyn Fn(&Sink) -> Result<()>| {
            step.sort(&layout, |sink| produce(&|batch| sink(pass_up(step, node, index.node, batch)?)), &|_, _| Ok(()))
        };
        let rows = sort(&|sink| push_parts(step.env, table.scan(step.env, columns).current(), sink))?;
        let change = sort(&|sink| step.feed.push(node, source, columns, sink))?;
        step.state.start_from(&Index::Rows(index.clone()), &rows.plus(&change.negated(step.env)?))?;
    }
    Ok(())
}

/// All rows that `index` had before this step, if they can be read where they are stored.
fn all_before(step: &CircuitStep, index: &RowIndex) -> Result<Option<ZSet>> {
    if step.is_stored(index) || step.is_first {
        return step.state.before(&Index::Rows(index.clone())).map(Some);
    }
    let Access::SourceKey { node, pk_fields, .. } = step.circuit.access(index) else { return Ok(None) };
    let SourceRows { table, rows, .. } = SourceRows::open(step, index)?;
    // If the join reads every column as it is, the entries of the source's index are the very ones that it needs.
    if *node != index.node || !pk_fields.is_sorted() || source_columns(step, *node) != table.all_columns() {
        return Ok(None);
    }
    Ok(Some(rows.plus(&recorded_change(step, index).negated(step.env)?)))
}

/// Returns the rows that `index` had before this step, for at least the given `keys`.
fn rows_before(step: &CircuitStep, index: &RowIndex, keys: &ZSet) -> Result<ZSet> {
    all_before(step, index)?.map_or_else(|| look_up(step, index, keys), Ok)
}

/// As [`rows_before`], for an index that cannot be read [whole](all_before).
fn look_up(step: &CircuitStep, index: &RowIndex, keys: &ZSet) -> Result<ZSet> {
    if keys.is_empty() {
        return Ok(ZSet::default());
    }
    let layout = layout_of(step.circuit, index)?;
    let found = Sorter::new(step.env);
    let add = |batch: ZBatch| Ok(found.push_rows(&layout, &batch)?);
    match step.circuit.access(index) {
        Access::SourceKey { pk_fields, .. } => {
            let source = SourceRows::open(step, index)?;
            let pks = in_pk_order(step, &layout, keys, pk_fields)?;
            read_keys(step, &source.rows, &pks, &source.layout, &|batch| add(source.as_side(batch)?))?;
            let (mut change, mut keys) = (recorded_change(step, index).cursor(), keys.cursor());
            let mut undone = found.collector();
            while change.advance()? {
                keys.seek(layout.key(change.entry()))?;
                if keys.advance()? {
                    undone.push(change.entry(), -change.change())?;
                }
            }
        }
        Access::Rejoined { join, side, start } => {
            rejoin(step, *join, *side, start, keys, &|batch| add(pass_up(step, *join, index.node, batch)?))?;
        }
        Access::Stored => unreachable!("a stored index is read whole"),
    }
    Ok(found.finish()?)
}

/// Sends `sink` the earlier rows of the join at `node` that come from the rows of `start` with the given `keys`.
fn rejoin(step: &CircuitStep, node: NodeId, side: usize, start: &RowIndex, keys: &ZSet, sink: &Sink) -> Result<()> {
    let Operator::Join(spec) = &step.circuit.nodes[node].operator else { unreachable!("only a join is rejoined") };
    let rules = OutputRules::new(spec, &step.circuit.nodes[node].schema);
    let indexes = spec.indexes();
    let (layout, other_layout) =
        (layout_of(step.circuit, &indexes[side])?, layout_of(step.circuit, &indexes[1 - side])?);

    let (stored, start_layout) = (rows_before(step, start, keys)?, layout_of(step.circuit, start)?);
    let rows = step.sort(&layout, |sink| read_keys(step, &stored, keys, &start_layout, sink), &|_, _| Ok(()))?;
    let before = partners_before(step, &rules, &indexes[1 - side], &rows)?;
    // To the join, these rows are new, and their partners are not.
    let own = Arranged { layout, before: ZSet::default(), change: rows };
    let other = Arranged { layout: other_layout, before, change: ZSet::default() };
    merge::join(step, &rules, if side == LEFT { [&own, &other] } else { [&other, &own] }, &|batch| {
        step.count(node, &batch)?;
        sink(batch)
    })
}

/// The key index of the source that supplies one side of a join.
pub struct SourceRows<'a> {
    step: &'a CircuitStep<'a>,
    table: &'a TableView,
    /// The node that reads the source, and the node of the join's side.
    nodes: [NodeId; 2],
    /// Whole rows of the table, in `layout`. They already have this step's change.
    pub rows: ZSet,
    pub layout: Layout,
}

impl<'a> SourceRows<'a> {
    /// Opens the key index that supplies `index`. The bytes count as read from `index`.
    pub fn open(step: &'a CircuitStep, index: &RowIndex) -> Result<Self> {
        let Access::SourceKey { source, node, .. } = step.circuit.access(index) else {
            unreachable!("a source supplies the index")
        };
        let lost = || Error::state_lost("a source no longer has the key index that one of its joins used");
        let (table, key_index) = step.key_index_of(*source).ok_or_else(lost)?;
        let rows = key_index.open(&step.state.meter(&Index::Rows(index.clone())), table.folder())?;
        Ok(Self { step, table, nodes: [*node, index.node], rows, layout: table.layout()? })
    }

    /// Turns each whole row of the table into a row of the join's side.
    pub fn as_side(&self, batch: ZBatch) -> Result<ZBatch> {
        let [from, to] = self.nodes;
        pass_up(self.step, from, to, batch.project(source_columns(self.step, from))?)
    }
}

/// The columns of its table that the source at `node` reads.
fn source_columns<'a>(step: &'a CircuitStep, node: NodeId) -> &'a [usize] {
    let Operator::Source { columns, .. } = &step.circuit.nodes[node].operator else { unreachable!("it is a source") };
    columns
}

fn recorded_change(step: &CircuitStep, index: &RowIndex) -> ZSet {
    step.state.recorded(&Index::Rows(index.clone())).expect("a join arranges its rows before any lookup")
}

/// `keys`, which are of `layout`, with their fields in the order `pk_fields`.
fn in_pk_order(step: &CircuitStep, layout: &Layout, keys: &ZSet, pk_fields: &[usize]) -> Result<ZSet> {
    if pk_fields.is_sorted() {
        return Ok(keys.clone());
    }
    Ok(Sorter::collect(step.env, |pks| {
        let mut keys = keys.cursor();
        while keys.advance()? {
            let fields = Vec::from_iter(layout.split(keys.entry()).take(pk_fields.len()).map(|(_, bytes)| bytes));
            pks.push(&Vec::from_iter(pk_fields.iter().flat_map(|field| fields[*field]).copied()), 1)?;
        }
        Ok(())
    })?)
}

/// Sends `sink` those of `rows`, which are of `layout`, that have one of the `keys`.
fn read_keys(step: &CircuitStep, rows: &ZSet, keys: &ZSet, layout: &Layout, sink: &Sink) -> Result<()> {
    if step.key_filter {
        rows.prefetch(keys, |entry| layout.key(entry))?;
    }
    let read = |range: KeyRange| {
        let mut decoder = layout.decoder();
        let mut keys = keys.cursor().within(range.clone());
        let mut rows = rows.cursor().within(range).scanning(!step.key_filter);
        while keys.advance()? {
            rows.seek_key(keys.entry())?;
            while rows.advance()? {
                decoder.push(rows.entry(), rows.change())?;
                if decoder.is_full() {
                    sink(decoder.finish()?)?;
                }
            }
        }
        if decoder.is_empty() { Ok(()) } else { sink(decoder.finish()?) }
    };
    step.env.parallel(keys.split_for_lookups(step.env.threads(), rows, |entry| layout.key(entry))?, read).map(drop)
}

/// Passes `batch`, which has rows of the node `from`, through the filters and projections that lead to the node `to`.
fn pass_up(step: &CircuitStep, from: NodeId, to: NodeId, batch: ZBatch) -> Result<ZBatch> {
    let node = &step.circuit.nodes[to];
    match &node.operator {
        _ if to == from => Ok(batch),
        Operator::Filter { input, predicate } => rowwise::filter(pass_up(step, from, *input, batch)?, predicate),
        Operator::Project { input, exprs } => {
            rowwise::project(pass_up(step, from, *input, batch)?, exprs, &node.schema)
        }
        _ => unreachable!("an access passes only filters and projections"),
    }
}

/// Sorts the change to one side of a join into the indexes from which [`rejoin`] starts.
pub struct StartIndexes(Vec<(RowIndex, Layout, Sorter)>);

impl StartIndexes {
    /// The indexes on `side` of the join at `node` that still need this step's change. `own` is the side's own index.
    pub fn new(step: &CircuitStep, node: NodeId, side: usize, own: &RowIndex) -> Result<Self> {
        let is_due =
            |start: &RowIndex| start != own && !step.is_arranged(start) && (step.is_stored(start) || !step.is_first);
        let sorter = |start: RowIndex| Ok((start.clone(), layout_of(step.circuit, &start)?, Sorter::new(step.env)));
        step.circuit.start_indexes(node, side).into_iter().filter(is_due).map(sorter).collect::<Result<_>>().map(Self)
    }

    pub fn push(&self, batch: &ZBatch) -> Result<()> {
        Ok(self.0.iter().try_for_each(|(_, layout, sorter)| sorter.push_rows(layout, batch))?)
    }

    /// Takes the change from `rows`, which another operator has arranged.
    pub fn push_arranged(&self, step: &CircuitStep, rows: &Arranged) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { rows.push_change(step.env, &|batch| self.push(&batch)) }
    }

    pub fn record(self, step: &CircuitStep) -> Result<()> {
        for (start, _, sorter) in self.0 {
            step.state.record(&Index::Rows(start), sorter.finish()?);
        }
        Ok(())
    }
}
