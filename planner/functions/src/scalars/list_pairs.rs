//! Functions that build a list from another list and a second argument, which is most often a list too.

use std::sync::Arc;

use arrow::{
    array::{Array, AsArray, StructArray, UInt32Array},
    compute::take,
    datatypes::{DataType, Field, Fields, Int64Type},
};
use datafusion::common::{ScalarValue, exec_err};

use super::{
    Function,
    list::{distinct, gather_lists, integer, require_list},
};
use crate::{
    Result,
    cast::coerce::common_type,
    compare::comparator,
    kernel::{
        Call, Operands, Value,
        lists::{flattened, items_of, lists_of},
    },
    types::{BIGINT, BOOLEAN, list_of, tuple_field},
};

/// The most items that `list_resize` may give for one batch of rows.
const MAX_ITEMS: i64 = 1 << 26;

pub(super) const FUNCTIONS: &[Function] = &[
    ("list_zip array_zip", zip),
    ("list_intersect array_intersect", intersect),
    ("list_select array_select", |call| {
        select(call, BIGINT, |positions| positions.as_primitive::<Int64Type>().values().to_vec())
    }),
    ("list_where array_where", |call| {
        select(call, BOOLEAN, |mask| mask.as_boolean().values().set_indices().map(|index| index as i64 + 1).collect())
    }),
    ("list_resize array_resize", resize),
];

/// `list_zip`: a list of tuples, as long as the longest list. With `true` as its last argument, it is as long as the
/// shortest.
fn zip(mut call: Call) -> Result<Value> {
    let truncate = call.args.pop_if(|last| last.ty == BOOLEAN).unwrap_or(Value::constant(false));
    let (mut args, mut fields) = (vec![truncate], Vec::new());
    for (at, list) in call.args.iter().enumerate() {
        let (list, item) = require_list(Call::new(&call.name, [list.clone()]), &[])?;
        args.extend(list.args);
        fields.push(Field::new(tuple_field(at), item, true));
    }
    if fields.is_empty() {
        return Err(call.mismatch("lists"));
    }
    let fields = Fields::from(fields);
    Call::new("list_zip", args).batches(list_of(DataType::Struct(fields.clone())), false, move |operands| {
        let columns = operands.expanded()?;
        let lists: Vec<_> = columns[1..].iter().map(|lists| lists.as_list::<i32>()).collect();
        let length = |(row, truncate): (usize, Option<bool>)| {
            let lengths = lists.iter().map(|lists| items_of(lists, row).unwrap_or_default().len());
            if truncate == Some(true) { lengths.min() } else { lengths.max() }
        };
        let lengths: Vec<_> = columns[0].as_boolean().iter().enumerate().map(length).collect();
        let parts = lists.iter().map(|lists| {
            let padded = lengths.iter().enumerate().flat_map(|(row, length)| {
                let items = items_of(lists, row).unwrap_or_default().map(|item| Some(item as u32));
                items.chain(std::iter::repeat(None)).take(length.unwrap_or(0))
            });
            take(lists.values(), &UInt32Array::from(padded.collect::<Vec<_>>()), None)
        });
        lists_of(Arc::new(StructArray::try_new(fields.clone(), parts.collect::<Result<_, _>>()?, None)?), &lengths)
    })
}

/// `list_intersect`: the distinct items of the first list that are in the second, without NULLs.
fn intersect(call: Call) -> Result<Value> {
    let ty @ DataType::List(_) = common_type(&call.args, &call.name)? else { return Err(call.mismatch("two lists")) };
    distinct(call.of(&[ty.clone(), ty.clone()])?.batches(ty, false, |operands| {
        let columns = operands.expanded()?;
        let (own, other) = (columns[0].as_list::<i32>(), columns[1].as_list::<i32>());
        let compare = comparator(own.values(), other.values())?;
        let nulls = own.values().logical_nulls();
        gather_lists(&[own.values()], operands.rows, |row| {
            let is_shared = |item: &usize| {
                nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*item))
                    && items_of(other, row).unwrap_or_default().any(|candidate| compare(*item, candidate).is_eq())
            };
            Some(items_of(own, row)?.filter(is_shared).map(|item| (0, item)).collect())
        })
    })?)
}

/// `list_select` or `list_where`. `positions` turns a row's second list, of `chooser`s, into positions from 1. A position
/// outside the first list gives NULL.
fn select(call: Call, chooser: DataType, positions: fn(&dyn Array) -> Vec<i64>) -> Result<Value> {
    let (call, item) = require_list(call, &[list_of(chooser)])?;
    let name = call.name.clone();
    call.batches(list_of(item), true, move |operands| {
        let columns = operands.expanded()?;
        let (lists, choices) = (columns[0].as_list::<i32>(), columns[1].as_list::<i32>());
        let (mut picked, mut lengths) = (Vec::new(), Vec::new());
        for (row, choice) in choices.iter().enumerate() {
            let Some((items, choice)) = items_of(lists, row).zip(choice) else {
                lengths.push(None);
                continue;
            };
            if choice.null_count() > 0 {
                return exec_err!("the second list of `{name}` cannot hold NULL");
            }
            let positions = positions(&choice);
            lengths.push(Some(positions.len()));
            let item = |position: i64| Some(items.clone().nth(usize::try_from(position).ok()?.checked_sub(1)?)? as u32);
            picked.extend(positions.into_iter().map(item));
        }
        lists_of(take(lists.values(), &UInt32Array::from(picked), None)?, &lengths)
    })
}

/// `list_resize`: the list cut to a length, or padded to it with the third argument.
fn resize(call: Call) -> Result<Value> {
    let mut call = call.or_default(2, Value::constant(ScalarValue::Null));
    let [list, _, padding] = call.exactly()?;
    let (_, item) = require_list(Call::new(&call.name, [list]), &[])?;
    let item = if item.is_null() { padding.ty.clone() } else { item };
    call.args[2] = padding.cast(&item)?;
    call.of(&[list_of(item.clone()), BIGINT, item.clone()])?.batches(list_of(item), true, |operands: &Operands| {
        let columns = operands.expanded()?;
        let (items, lengths) = flattened(columns[0].as_list())?;
        let wanted = |row: usize| lengths[row].map(|_| integer(&columns[1], row).unwrap_or(0));
        let sizes = || (0..operands.rows).filter_map(wanted);
        if sizes().any(|size| size < 0) || sizes().fold(0, i64::saturating_add) > MAX_ITEMS {
            return exec_err!(
                "`list_resize` takes a length of 0 or more, and gives at most {MAX_ITEMS} items at a time"
            );
        }
        let mut start = 0;
        gather_lists(&[&items, &columns[2]], operands.rows, |row| {
            let own = start..start + lengths[row]?;
            start = own.end;
            Some(own.map(|item| (0, item)).chain(std::iter::repeat((1, row))).take(wanted(row)? as usize).collect())
        })
    })
}
