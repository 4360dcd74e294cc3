//! The values that an extreme or a `DISTINCT` must remember, as an index of each group's key followed by a value.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, new_null_array},
    datatypes::{DataType, Field, Schema},
};
use ripple_planner::circuit::ValueSet;
use ripple_storage::{
    Env, ZBatch,
    index::{Cursor, Sorter, ZSet},
    row::{Decoder, Entries, KeyColumn, Layout},
};

use crate::Result;

/// The layout of one of the values in `set`.
pub fn value_layout(set: ValueSet) -> Result<Layout> {
    let types = &set.operands.types;
    let types = set.ranking.map_or_else(|| types.clone(), |ranking| ranking.column_types(types));
    let order = |column| set.ranking.filter(|_| column == 0).map(|ranking| ranking.order(&types[0]));
    let key = |column| {
        let (descending, nulls_first) =
            order(column).map_or((false, false), |order| (order.descending, order.nulls_first));
        KeyColumn { column, descending, nulls_first, signed_zero: true }
    };
    let key: Vec<_> = (0..types.len()).map(key).collect();
    let field = |data_type: DataType| Field::new("value", data_type, true);
    Ok(Layout::new(Arc::new(Schema::new(types.into_iter().map(field).collect::<Vec<_>>())), &key)?)
}

/// Collects the change to one index.
pub struct ValueSorter<'a> {
    pub values: ValueSet<'a>,
    layout: Layout,
    sorter: Sorter,
}

impl<'a> ValueSorter<'a> {
    pub fn new(values: ValueSet<'a>, env: &Env) -> Result<Self> {
        Ok(Self { values, layout: value_layout(values)?, sorter: Sorter::new(env) })
    }

    /// Adds the values in `args` under their groups' `keys`.
    pub fn push(&self, keys: &Entries, args: Vec<ArrayRef>, weights: &[i64]) -> Result<()> {
        let (competing, columns) = match self.values.ranking {
            Some(ranking) => (ranking.competing(&args), ranking.columns(&args)),
            None => (None, args),
        };
        let mut weights = weights.to_vec();
        for (weight, competes) in weights.iter_mut().zip(competing.iter().flatten()) {
            *weight *= i64::from(competes);
        }
        let values = ZBatch::new(self.layout.schema().clone(), columns, weights.into())?;
        Ok(self.sorter.push(&self.layout.encode_after(keys, &values)?)?)
    }

    pub fn finish(self) -> Result<ZSet> {
        Ok(self.sorter.finish()?)
    }
}

/// An index and this step's change to it.
pub struct ValueIndex<'a> {
    pub values: ValueSet<'a>,
    /// Of an entry's value, after the group's key.
    pub layout: Layout,
    pub before: ZSet,
    pub change: ZSet,
}

/// Finds the winners of groups that come in order, and collects those of before and after as two columns.
pub struct Winners {
    changes: Cursor,
    all: Cursor,
    /// The value of a group in which no row competes.
    none: Vec<u8>,
    columns: [Decoder; 2],
}

impl Winners {
    pub fn new(index: &ValueIndex) -> Result<Self> {
        let ValueIndex { layout, before, change, .. } = index;
        let nulls = layout.schema().fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        let none = layout.encode(&ZBatch::new(layout.schema().clone(), nulls, vec![1].into())?)?.get(0).to_vec();
        let columns = [layout.decoder(), layout.decoder()];
        Ok(Self { changes: change.cursor(), all: Cursor::new(before, change), none, columns })
    }

    /// The winning value of the group `key` now, given the one before. An empty value means that there is none.
    ///
    /// The stored index is read only if the old winner's own count changed, and then from there on.
    pub fn next<'a>(&'a mut self, key: &[u8], old: &'a [u8]) -> Result<&'a [u8]> {
        self.changes.seek(key)?;
        let changed = self.changes.advance()?.then(|| &self.changes.entry()[key.len()..]);
        let new = match changed {
            Some(changed) if old.is_empty() || changed < old => changed,
            Some(changed) if changed == old => {
                self.all.seek_from(self.changes.entry(), key.len())?;
                loop {
                    if !self.all.advance()? {
                        break &[][..];
                    } else if self.all.after() > 0 {
                        break &self.all.entry()[key.len()..];
                    }
                }
            }
            _ => old,
        };
        for (column, value) in self.columns.iter_mut().zip([old, new]) {
            column.push(if value.is_empty() { &self.none } else { value }, 1)?;
        }
        Ok(new)
    }

    pub fn is_full(&self) -> bool {
        self.columns.iter().any(Decoder::is_full)
    }

    /// Takes the results of the groups so far, before and after.
    pub fn finish(&mut self) -> Result<[ArrayRef; 2]> {
        let results =
            |column: &mut Decoder| column.finish().map(|batch| batch.rows.column(batch.rows.num_columns() - 1).clone());
        Ok([results(&mut self.columns[0])?, results(&mut self.columns[1])?])
    }
}
