//! Accumulation into an append table, where rows are only added at the end of their groups.
//!
//! No rows are indexed: each group keeps its latest `along` value and the state after it. Rows are sorted by group,
//! `along`, arrival and pk. A row's arrival is the stamp of the run that appended it, and later than any stamp if it is
//! new. A recompute has no state, so it looks each row's arrival up in the table.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Int64Array},
    compute::cast,
    datatypes::{DataType, Field, Schema},
};
use ripple_planner::{
    circuit::{Circuit, Index, NodeId, Partitioned},
    metric::state::{put_bytes, take_bytes},
};
use ripple_storage::{
    Env, Part, Stamp, ZBatch,
    index::{KeyRange, Sorter, ZSet},
    row::{KeyColumn, Layout},
};

use super::replay::{Replay, ReplayContext};
use crate::{
    Error, Result,
    operator::{Arranged, CircuitStep, key_columns, push_parts},
};

/// Sorts the rows of an appended accumulation by group, `along` and arrival.
pub struct Arrivals<'a> {
    rows: &'a Partitioned,
    /// The layout of the input's columns, followed by the arrival.
    layout: Layout,
    /// The layout of the arrival column alone.
    arrival: Layout,
    /// The arrival of a new row, encoded.
    new: Vec<u8>,
}

impl<'a> Arrivals<'a> {
    pub fn new(circuit: &Circuit, rows: &'a Partitioned) -> Result<Self> {
        // The key is made of the stored columns, in which the planner has not normalised -0.0 to 0.0.
        let key = key_columns(&rows.index()).into_iter().map(|column| KeyColumn { signed_zero: false, ..column });
        let mut key: Vec<_> = key.collect();
        let input = circuit.nodes[rows.input].schema.fields();
        let field = Arc::new(Field::new("arrival", DataType::Int64, true));
        key.insert(rows.partition.len() + 1, KeyColumn::ascending(input.len()));
        let layout = Layout::new(Arc::new(Schema::new([&input[..], std::slice::from_ref(&field)].concat())), &key)?;
        let arrival = Layout::whole_row(Arc::new(Schema::new([field])))?;
        let new = arrival.encode(&ZBatch::new(arrival.schema().clone(), vec![new_arrivals(1)], vec![1].into())?)?;
        Ok(Self { rows, layout, arrival, new: new.get(0).to_vec() })
    }

    /// Sorts this step's input rows.
    pub fn arrange(&self, step: &CircuitStep, id: NodeId) -> Result<Arranged> {
        let sorter = Sorter::new(step.env);
        step.push(self.rows.input, &|batch| {
            Ok(sorter.push_rows(&self.layout, &self.as_new(batch.rows.columns(), &batch)?)?)
        })?;
        let rows = sorter.finish()?;
        let history = step.state.before(&Index::Arrivals(id))?;
        let change = if history.is_empty() { rows } else { self.backdated(step, &rows, &history)? };
        Ok(Arranged { layout: self.layout.clone(), before: ZSet::default(), change })
    }

    /// Builds a batch of `columns` with an arrival column that marks each row as new.
    fn as_new(&self, columns: &[ArrayRef], batch: &ZBatch) -> Result<ZBatch> {
        let schema = self.layout.schema();
        let columns = columns.iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        let columns = columns.chain([Ok(new_arrivals(batch.len()))]).collect::<Result<_, _>>()?;
        Ok(ZBatch::new(schema.clone(), columns, batch.weights.clone())?)
    }

    /// Builds an index with one entry for each row of the table: the key that the row would have if it were new,
    /// followed by its real arrival.
    pub fn history(&self, env: &Env, appended: Vec<Part>) -> Result<ZSet> {
        let sorter = Sorter::new(env);
        push_parts(env, appended, &|batch| {
            let (stamps, columns) = batch.rows.columns().split_last().expect("the stamp follows the columns");
            let stamps = vec![cast(stamps, &DataType::Int64)?];
            let arrivals = ZBatch::new(self.arrival.schema().clone(), stamps, batch.weights.clone())?;
            let keys = self.layout.encode_keys(&self.as_new(columns, &batch)?)?;
            Ok(sorter.push(&self.arrival.encode_after(&keys, &arrivals)?)?)
        })?;
        Ok(sorter.finish()?)
    }

    /// Returns `rows`, in which each row that is already in the table has its real arrival from `history`.
    fn backdated(&self, step: &CircuitStep, rows: &ZSet, history: &ZSet) -> Result<ZSet> {
        let sorter = Sorter::new(step.env);
        step.env.parallel(rows.split_for(step.env.threads(), |entry| entry), |range| {
            let mut rows = rows.cursor().within(range);
            let mut history = history.cursor();
            let mut entries = sorter.collector();
            while rows.advance()? {
                let entry = rows.entry();
                let mut copies = rows.change();
                let key = self.layout.key(entry);
                let place = self.place(entry);
                history.seek(key)?;
                while copies > 0 && history.advance()? {
                    let stored = copies.min(history.change());
                    let parts = [place, &history.entry()[key.len()..], &entry[place.len() + self.new.len()..]];
                    entries.push(&parts.concat(), stored)?;
                    copies -= stored;
                }
                entries.push(entry, copies)?;
            }
            Ok::<_, Error>(())
        })?;
        Ok(sorter.finish()?)
    }

    /// The part of an entry that holds its group and `along`.
    fn place<'e>(&self, entry: &'e [u8]) -> &'e [u8] {
        self.layout.prefix(entry, self.rows.partition.len() + 1)
    }

    /// Continues the groups in `range` from their stored `tails`. A tail holds a group's latest `along` value and
    /// state.
    pub fn extend(&self, context: &ReplayContext, rows: &ZSet, tails: &ZSet, range: KeyRange) -> Result<()> {
        let mut rows = rows.cursor().within(range);
        let mut tails = tails.cursor();
        let mut replay = Replay::new(context)?;
        let mut dropped = context.saved.collector();
        let mut group = Vec::new();
        let mut latest_place = Vec::new();
        let mut first_new = Vec::new();
        let mut more = rows.advance()?;
        while more {
            self.layout.prefix(rows.entry(), self.rows.partition.len()).clone_into(&mut group);
            latest_place.clone_from(&group);
            first_new.clear();
            tails.seek(&group)?;
            let mut state: &[u8] = &[];
            if tails.advance()? {
                dropped.push(tails.entry(), -1)?;
                state = &tails.entry()[group.len()..];
                latest_place.extend_from_slice(take_bytes(&mut state)?);
            }
            replay.begin(state)?;
            while more && rows.entry().starts_with(&group) {
                let entry = rows.entry();
                let place = self.place(rows.entry());
                let is_new = entry[place.len()..].starts_with(&self.new);
                if rows.change() < 0 {
                    return Err(self.refused(entry, "was changed or removed"));
                } else if is_new && first_new.is_empty() {
                    entry.clone_into(&mut first_new);
                }
                if *place < *latest_place || !is_new && !first_new.is_empty() {
                    return Err(self.refused(&first_new, "is older than its group's latest"));
                }
                place.clone_into(&mut latest_place);
                replay.push(entry, rows.change(), 1)?;
                more = rows.advance()?;
            }
            let mut tail = group.clone();
            put_bytes(&mut tail, &latest_place[group.len()..]);
            replay.save(tail);
        }
        replay.flush()
    }

    /// The error for a row that cannot be appended.
    fn refused(&self, entry: &[u8], problem: &str) -> Error {
        let row = self.layout.describe_columns(entry, 0..self.layout.schema().fields().len() - 1);
        Error::delta(format!(
            "the row ({row}) {problem}, but an appended accumulation takes only new rows in `along` order; \
             finish with `merge` to allow any change"
        ))
    }
}

/// An arrival column that marks `rows` rows as new.
fn new_arrivals(rows: usize) -> ArrayRef {
    Arc::new(Int64Array::from_value(Stamp::MAX, rows))
}
