//! The values that an extreme, a quantile or a `DISTINCT` must remember, as an index of each group's key followed by a
//! value.

use std::sync::Arc;

use arrow::{
    array::ArrayRef,
    compute::SortOptions,
    datatypes::{DataType, Field, Schema},
};
use ripple_planner::circuit::{Operands, ValueSet};
use ripple_storage::{
    Env, ZBatch,
    index::{Sorter, ZSet},
    row::{KeyColumn, Layout},
};

use super::keys::GroupKeys;
use crate::Result;

/// The layout of one of the values in `set`.
pub fn value_layout(set: ValueSet) -> Result<Layout> {
    let Operands { types, order, .. } = set.operands;
    let (types, order) = match set.ranking_by_value() {
        Some(ranking) => {
            let types = ranking.column_types(types);
            let order = vec![ranking.order(&types[0])];
            (types, order)
        }
        None if set.ranking.is_some_and(|ranking| ranking.descending) => {
            (types.clone(), order.iter().map(|key| !*key).collect())
        }
        None => (types.clone(), order.clone()),
    };
    let key = |column: usize| {
        let SortOptions { descending, nulls_first } =
            order.get(column).copied().unwrap_or(SortOptions::new(false, false));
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
    pub fn push(&self, keys: &GroupKeys, args: Vec<ArrayRef>, weights: &[i64]) -> Result<()> {
        let (competing, columns) = match self.values.ranking_by_value() {
            Some(ranking) => (ranking.competing(&args), ranking.columns(&args)),
            None => (None, args),
        };
        let mut weights = weights.to_vec();
        for (weight, competes) in weights.iter_mut().zip(competing.iter().flatten()) {
            *weight *= i64::from(competes);
        }
        let values = ZBatch::new(self.layout.schema().clone(), columns, weights.into())?;
        let integers = || {
            let Some(values) = self.layout.integers(&values)? else { return Ok(None) };
            Ok(keys.integers()?.map(|keys| [keys, values].concat()))
        };
        if self.sorter.try_push_integers(&values.weights, integers)? {
            return Ok(());
        }
        Ok(self.sorter.push(&self.layout.encode_after(keys.of_rows()?, &values)?)?)
    }

    pub fn finish(self) -> Result<ZSet> {
        Ok(self.sorter.finish()?)
    }
}

/// An index of values, and this step's change to it.
pub struct ValueIndex<'a> {
    pub values: ValueSet<'a>,
    /// The layout of an entry's value, which follows the group's key.
    pub layout: Layout,
    pub before: ZSet,
    pub change: ZSet,
}
