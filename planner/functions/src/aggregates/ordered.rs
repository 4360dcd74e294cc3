//! The aggregates that depend on the order of a group's rows: `list`, `first`, `last`, `mode` and quantiles.
//!
//! Their accumulator needs the rows of each group together, one group after another. A list is then just a range of the
//! values that it was given. A circuit reads its groups that way from an index, and DataFusion's executor sorts the
//! rows first.

use std::{cmp::Reverse, collections::HashSet, ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, BooleanArray, UInt64Array, new_empty_array},
    compute::{SortOptions, concat, filter, take},
    datatypes::DataType,
    row::{RowConverter, Rows, SortField},
};
use datafusion::{
    common::{exec_err, internal_err},
    error::Result,
    logical_expr::{
        Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
        function::AccumulatorArgs, utils::AggregateOrderSensitivity,
    },
    physical_expr::PhysicalSortExpr,
};

use super::Place;
use crate::{compare::comparable_array, kernel::lists::lists_of, types::list_of};

/// What to take from a group's values, once they are in the order of the call's `ORDER BY`. The result of an empty
/// group is NULL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ordered {
    /// All of them, or with `DISTINCT` the first of each value.
    List,
    /// The first of them.
    First,
    /// The last of them.
    Last,
    /// The value at this position.
    Nth(Place),
    /// The most frequent. If several are equally frequent, the first one wins.
    Mode,
}

impl Ordered {
    /// Wraps this function for a DataFusion plan.
    pub fn udaf(self) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(Udaf {
            function: self,
            name: match self {
                Self::List => "list".to_owned(),
                Self::First => "first".to_owned(),
                Self::Last => "last".to_owned(),
                Self::Nth(place) => format!("value_{place}"),
                Self::Mode => "mode".to_owned(),
            },
            signature: Signature::any(1, Volatility::Immutable),
        }))
    }

    /// The function behind `udaf`, if it is one of these.
    pub fn of(udaf: &AggregateUDF) -> Option<Self> {
        udaf.inner().downcast_ref::<Udaf>().map(|udaf| udaf.function)
    }

    /// An accumulator whose input columns are the values, followed by the keys of `order`. With no keys, the rows keep
    /// the order in which they arrive.
    pub fn accumulator_for(
        self,
        returns: &DataType,
        distinct: bool,
        order: &[PhysicalSortExpr],
    ) -> Box<dyn GroupsAccumulator> {
        let value_type = match (self, returns) {
            (Self::List, DataType::List(item)) => item.data_type().clone(),
            _ => returns.clone(),
        };
        let order = order.iter().map(|key| key.options).collect();
        Box::new(BufferedGroups {
            function: self,
            value_type,
            distinct,
            order,
            batches: vec![],
            lengths: vec![],
            bytes: 0,
        })
    }
}

/// An [`Ordered`] function as DataFusion's user-defined aggregate function.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Udaf {
    function: Ordered,
    name: String,
    signature: Signature,
}

impl AggregateUDFImpl for Udaf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(if self.function == Ordered::List { list_of(args[0].clone()) } else { args[0].clone() })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("`{}` runs only over sorted groups", self.name())
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.function.accumulator_for(args.return_type(), args.is_distinct, args.order_bys))
    }
}

/// The accumulator, which holds the rows of the groups whose results have not been taken yet.
struct BufferedGroups {
    function: Ordered,
    value_type: DataType,
    distinct: bool,
    order: Vec<SortOptions>,
    /// The rows of all groups, one group after another. Each batch has the values, and then the sort keys.
    batches: Vec<Vec<ArrayRef>>,
    /// How many rows each group has.
    lengths: Vec<usize>,
    /// The memory that `batches` use.
    bytes: usize,
}

impl BufferedGroups {
    /// Appends a batch of rows.
    fn push(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        if columns[0].is_empty() {
            return Ok(());
        }
        for column in &columns {
            self.bytes += column.to_data().get_slice_memory_size()?;
        }
        self.batches.push(columns);
        Ok(())
    }

    /// Removes the first `count` rows, and returns them as columns.
    fn take_rows(&mut self, mut count: usize) -> Result<Vec<ArrayRef>> {
        let mut taken = vec![Vec::new(); 1 + self.order.len()];
        self.bytes = 0;
        for columns in std::mem::take(&mut self.batches) {
            let rows = columns[0].len();
            let cut = count.min(rows);
            count -= cut;
            taken.iter_mut().zip(&columns).for_each(|(parts, column)| parts.push(column.slice(0, cut)));
            self.push(columns.iter().map(|column| column.slice(cut, rows - cut)).collect())?;
        }
        if taken[0].is_empty() {
            return Ok(vec![new_empty_array(&self.value_type)]);
        }
        taken.into_iter().map(|parts| Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)).collect()
    }

    /// The result for `groups`, which are ranges of `values` and of their sort `keys`.
    fn results(&self, values: &ArrayRef, keys: &[ArrayRef], groups: &[Range<usize>]) -> Result<ArrayRef> {
        let non_empty = |length: usize| (length > 0).then_some(length);
        if self.function == Ordered::List && keys.is_empty() && !self.distinct {
            return lists_of(values.clone(), &groups.iter().map(|group| non_empty(group.len())).collect::<Vec<_>>());
        }
        let ranks = (!keys.is_empty()).then(|| encode(keys, &self.order)).transpose()?;
        let rank = |row: &usize| ranks.as_ref().map(|ranks| ranks.row(*row));
        let compares_values = self.distinct || self.function == Ordered::Mode;
        let identities = compares_values.then(|| encode(&[comparable_array(values)], &[SortOptions::default()]));
        let identities = identities.transpose()?;
        if self.function != Ordered::List {
            let pick = |group: &Range<usize>| match self.function {
                Ordered::First => group.clone().min_by_key(rank),
                Ordered::Last | Ordered::List => group.clone().max_by_key(rank),
                Ordered::Nth(place) => {
                    let index = place.index(group.len() as i64)? as usize;
                    let mut rows: Vec<_> = group.clone().collect();
                    Some(*rows.select_nth_unstable_by_key(index, |row| (rank(row), *row)).1)
                }
                Ordered::Mode => {
                    let identity = |row: &usize| identities.as_ref().map(|identities| identities.row(*row));
                    let mut rows: Vec<_> = group.clone().collect();
                    rows.sort_by_key(|row| (identity(row), rank(row)));
                    let runs = rows.chunk_by(|a, b| identity(a) == identity(b));
                    runs.min_by_key(|run| (Reverse(run.len()), rank(&run[0]), run[0])).map(|run| run[0])
                }
            };
            let picked: UInt64Array = groups.iter().map(|group| pick(group).map(|row| row as u64)).collect();
            return Ok(take(values, &picked, None)?);
        }
        let mut picked = Vec::with_capacity(values.len());
        let mut lengths = Vec::with_capacity(groups.len());
        for group in groups {
            let mut rows: Vec<_> = group.clone().collect();
            rows.sort_by_key(rank);
            if let Some(identities) = &identities {
                let mut seen = HashSet::new();
                rows.retain(|row| seen.insert(identities.row(*row)));
            }
            lengths.push(non_empty(rows.len()));
            picked.extend(rows.into_iter().map(|row| row as u64));
        }
        lists_of(take(values, &UInt64Array::from(picked), None)?, &lengths)
    }
}

/// The rows of `columns` as byte strings that sort as they do.
fn encode(columns: &[ArrayRef], order: &[SortOptions]) -> Result<Rows> {
    let fields = columns.iter().zip(order);
    let fields = fields.map(|(column, options)| SortField::new_with_options(column.data_type().clone(), *options));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}

impl GroupsAccumulator for BufferedGroups {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        passes: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        if !groups.is_sorted() || groups.first().is_some_and(|first| first + 1 < self.lengths.len()) {
            return internal_err!("the rows of an ordered aggregate must come group by group");
        }
        self.lengths.resize(group_count, 0);
        let Some(passes) = passes else {
            groups.iter().for_each(|group| self.lengths[*group] += 1);
            return self.push(columns.to_vec());
        };
        for (group, passes) in groups.iter().zip(passes) {
            self.lengths[*group] += usize::from(passes == Some(true));
        }
        self.push(columns.iter().map(|column| filter(column, passes)).collect::<Result<_, _>>()?)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let mut count = 0;
        let ranges = emit_to.take_needed(&mut self.lengths).into_iter().map(|length| {
            count += length;
            count - length..count
        });
        let groups: Vec<_> = ranges.collect();
        if i32::try_from(count).is_err() {
            return exec_err!("a list may hold at most {} values", i32::MAX);
        }
        let columns = self.take_rows(count)?;
        self.results(&columns[0], &columns[1..], &groups)
    }

    fn state(&mut self, _: EmitTo) -> Result<Vec<ArrayRef>> {
        internal_err!("an ordered aggregate has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef], _: &[usize], _: usize) -> Result<()> {
        internal_err!("an ordered aggregate has no partial state")
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        internal_err!("an ordered aggregate has no partial state")
    }

    fn size(&self) -> usize {
        self.bytes
    }
}
