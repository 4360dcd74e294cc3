//! Functions of lists. Most work on the positions of items and never read them, so one function serves every item type.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, DynComparator, Int64Array, UInt32Array, new_empty_array},
    compute::{SortOptions, interleave, is_null, nullif, take},
    datatypes::{DataType, Int64Type},
};
use datafusion::{common::Result as DataFusionResult, logical_expr::Operator};

use super::{Function, text};
use crate::{
    Result,
    cast::coerce::{common_type, metric_result, unify},
    compare::comparator,
    error::invalid,
    kernel::{
        Call, Operands, Value,
        lists::{items_of, lists_of},
    },
    logic,
    metric::AggFunction,
    scalars,
    types::{BIGINT, BOOLEAN, INTEGER, JSON, TEXT, list_of},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("list_value list_pack array_value", list_value),
    ("array_length cardinality", |mut call| {
        if call.name == "cardinality" && matches!(call.ty(0), DataType::Map(..)) {
            call.args[0] = super::map::part(&call, 0)?;
        }
        // `array_length(list, 1)` asks for the first dimension, which is the list's own length.
        if call.args.len() == 2 && call.args[1].as_integer() == Some(1) {
            call.args.pop();
        }
        require_list(call, &[])?.0.map(BIGINT, |row| row.list(0).len() as i64)
    }),
    ("list_extract list_element array_extract", extract),
    ("list_first", |call| extract(call.or_default(1, Value::constant(1_i64)))),
    ("list_last", |call| extract(call.or_default(1, Value::constant(-1_i64)))),
    ("list_slice array_slice", slice),
    ("array_pop_front", |call| {
        slice(call.or_default(1, Value::constant(2_i64)).or_default(2, Value::constant(-1_i64)))
    }),
    ("array_pop_back", |call| slice(call.or_default(1, Value::constant(1_i64)).or_default(2, Value::constant(-2_i64)))),
    ("list_concat list_cat array_concat array_cat", |call| concat(call, true)),
    ("list_append array_append array_push_back", |call| {
        call.exactly().and_then(|[list, item]| scalars::call("list_concat", [list, one_item_list(item)?]))
    }),
    ("list_prepend array_prepend", |call| {
        call.exactly().and_then(|[item, list]| scalars::call("list_concat", [one_item_list(item)?, list]))
    }),
    ("array_push_front", |call| call.exactly().and_then(|[list, item]| scalars::call("list_prepend", [item, list]))),
    ("list_position list_indexof array_position array_indexof", position),
    ("list_contains list_has array_contains array_has", |call| {
        let [list, item] = call.exactly()?;
        let is_empty = scalars::call("array_length", [list.clone()])?.not()?;
        let known = logic::connect(Operator::Or, vec![item.is_not_null(), is_empty])?;
        let known = logic::connect(Operator::And, vec![list.is_not_null(), known])?;
        logic::case(vec![(known, position(Call::new("list_position", call.args))?.is_not_null())], None)
    }),
    ("list_reverse array_reverse", |call| rearrange(call, |_, _, items| items.reverse())),
    ("list_sort array_sort", sort),
    ("list_reverse_sort array_reverse_sort", |call| sort(call.or_default(1, Value::constant("DESC")))),
    ("list_grade_up array_grade_up grade_up", grade_up),
    ("list_distinct array_distinct", |call| distinct(without_nulls(call.exactly::<1>()?[0].clone())?)),
    ("list_unique array_unique", |call| scalars::call("array_length", [scalars::call("list_distinct", call.args)?])),
    ("list_sum", |call| aggregate(call, "sum")),
    ("list_avg", |call| aggregate(call, "avg")),
    ("list_count", |call| aggregate(call, "count")),
    ("list_product", |call| aggregate(call, "product")),
    ("list_bool_and", |call| aggregate(call, "bool_and")),
    ("list_bool_or", |call| aggregate(call, "bool_or")),
    ("list_stddev_samp", |call| aggregate(call, "stddev_samp")),
    ("list_var_samp", |call| aggregate(call, "var_samp")),
    ("list_stddev_pop", |call| aggregate(call, "stddev_pop")),
    ("list_var_pop", |call| aggregate(call, "var_pop")),
    ("list_bit_and", |call| aggregate(call, "bit_and")),
    ("list_bit_or", |call| aggregate(call, "bit_or")),
    ("list_bit_xor", |call| aggregate(call, "bit_xor")),
    ("flatten", flatten),
    ("list_has_any array_has_any", |call| overlap(call, |mut found| found.any(|found| found))),
    ("list_has_all array_has_all", |call| overlap(call, |mut found| found.all(|found| found))),
    ("list_min", |call| scalars::call("list_first", [scalars::call("list_sort", call.exactly::<1>()?)?])),
    ("list_max", |call| scalars::call("list_first", [scalars::call("list_reverse_sort", call.exactly::<1>()?)?])),
    ("array_to_string", |call| {
        let [list, separator] = call.exactly()?;
        if separator.ty.is_null() {
            return Err(call.mismatch("a list and a separator that is not NULL"));
        }
        Call::new(call.name, [list.cast(&list_of(TEXT))?, separator]).of(&[list_of(TEXT), TEXT])?.map_or_null(
            TEXT,
            |row| {
                let items = row.list(0);
                let texts: Vec<_> = items.as_string::<i32>().iter().flatten().collect();
                (items.is_empty() || !texts.is_empty()).then(|| texts.join(row.text(1)))
            },
        )
    }),
];

/// Checks that the arguments are a list and then one value of each type in `rest`. Returns the call, and the type of
/// the list's items.
pub(crate) fn require_list(call: Call, rest: &[DataType]) -> Result<(Call, DataType)> {
    let item = match call.ty(0) {
        DataType::List(item) => item.data_type().clone(),
        DataType::Null => DataType::Null,
        _ => return Err(call.mismatch("a list")),
    };
    Ok((call.of(&[&[list_of(item.clone())], rest].concat())?, item))
}

/// The index from 0 of SQL's `position` among `length` items. A position counts from 1, or backwards from -1.
pub(super) fn index_of(position: i64, length: usize) -> Option<usize> {
    let index = if position < 0 { position + length as i64 } else { position - 1 };
    usize::try_from(index).ok().filter(|index| *index < length)
}

/// The value at `row` of a BIGINT array, unless it is NULL.
pub(super) fn integer(array: &ArrayRef, row: usize) -> Option<i64> {
    array.is_valid(row).then(|| array.as_primitive::<Int64Type>().value(row))
}

/// Builds one list for each row. `pick` gives a row's items, each as the index of an array in `sources` and a position
/// in that array, or `None` for a NULL list.
pub(super) fn gather_lists(
    sources: &[&dyn Array],
    rows: usize,
    mut pick: impl FnMut(usize) -> Option<Vec<(usize, usize)>>,
) -> DataFusionResult<ArrayRef> {
    let mut picked = Vec::new();
    let lengths: Vec<_> =
        (0..rows).map(|row| pick(row).inspect(|items| picked.extend(items)).map(|items| items.len())).collect();
    lists_of(
        if sources.is_empty() { new_empty_array(&DataType::Null) } else { interleave(sources, &picked)? },
        &lengths,
    )
}

/// `list_value`: a list of the arguments.
fn list_value(call: Call) -> Result<Value> {
    let items = Call::new("list_value", unify(call.args, "a list")?);
    let ty = list_of(items.ty(0).clone());
    items.batches(ty, false, |operands| {
        let columns = operands.expanded()?;
        let sources: Vec<_> = columns.iter().map(AsRef::as_ref).collect();
        gather_lists(&sources, operands.rows, |row| Some((0..sources.len()).map(|source| (source, row)).collect()))
    })
}

/// A list with one item.
fn one_item_list(item: Value) -> Result<Value> {
    scalars::call("list_value", [item])
}

/// Concatenates lists. A NULL list is skipped if `skip_nulls`, and otherwise makes the result NULL.
pub(super) fn concat(call: Call, skip_nulls: bool) -> Result<Value> {
    let ty @ DataType::List(_) = common_type(&call.args, &call.name)? else { return Err(call.mismatch("lists")) };
    let types = vec![ty.clone(); call.args.len()];
    call.of(&types)?.batches(ty, false, move |operands| {
        let columns = operands.expanded()?;
        let sources: Vec<_> = columns.iter().map(|lists| lists.as_list::<i32>().values().as_ref()).collect();
        gather_lists(&sources, operands.rows, |row| {
            let items = columns.iter().enumerate().flat_map(|(source, lists)| {
                items_of(lists.as_list(), row).unwrap_or_default().map(move |item| (source, item))
            });
            (skip_nulls || columns.iter().all(|lists| lists.is_valid(row))).then(|| items.collect())
        })
    })
}

/// Turns a list of lists into one list of all their items.
fn flatten(call: Call) -> Result<Value> {
    let (call, inner) = match require_list(call, &[])? {
        (call, DataType::Null) => return without_nulls(call.exactly::<1>()?[0].clone()),
        (call, inner @ DataType::List(_)) => (call, inner),
        (call, _) => return Err(call.mismatch("a list of lists")),
    };
    call.batches(inner, false, |operands| {
        let outer = operands.arrays[0].as_list::<i32>();
        let inner = outer.values().as_list::<i32>();
        gather_lists(&[inner.values()], operands.rows, |row| {
            Some(
                items_of(outer, row)?
                    .filter_map(|list| items_of(inner, list))
                    .flatten()
                    .map(|item| (0, item))
                    .collect(),
            )
        })
    })
}

/// Binds a function that picks one item from each list in the first argument.
///
/// `pick` is given the operands, a comparator of items, the row, and the range of that row's items. It returns a
/// position in that range.
pub(crate) fn choose(
    call: Call,
    item: DataType,
    pick: impl Fn(&Operands, &DynComparator, usize, Range<usize>) -> Option<usize> + Send + Sync + 'static,
) -> Result<Value> {
    call.batches(item, false, move |operands| {
        let operands = Operands { arrays: operands.expanded()?, rows: operands.rows };
        let lists = operands.arrays[0].as_list::<i32>();
        let compare = comparator(lists.values(), lists.values())?;
        let picked = (0..operands.rows).map(|row| Some(pick(&operands, &compare, row, items_of(lists, row)?)? as u32));
        Ok(take(lists.values(), &picked.collect::<UInt32Array>(), None)?)
    })
}

/// `value[index]`: an item of a list, a character of a text, a field of a struct, a value of a map, or a part of JSON.
fn extract(call: Call) -> Result<Value> {
    match call.ty(0) {
        DataType::Struct(_) | DataType::Map(..) => scalars::call("struct_extract", call.args),
        &JSON => scalars::call("json_extract", call.args),
        &TEXT => scalars::call("substr", call.or_default(2, Value::constant(1_i64)).args),
        _ => {
            let (call, item) = require_list(call, &[BIGINT])?;
            choose(call, item, |operands, _, row, items| {
                Some(items.start + index_of(integer(&operands.arrays[1], row)?, items.len())?)
            })
        }
    }
}

/// `value[first:last]` of a list or a text. Both ends are included, and a negative one counts from the end. A list may
/// also have a step, which goes backwards from `first` if it is negative.
fn slice(call: Call) -> Result<Value> {
    let bounds = |first: i64, last: i64, length: i64| {
        let start = if first < 0 { length + first } else { first - 1 };
        (start.clamp(0, length), if last < 0 { length + last + 1 } else { last }.clamp(0, length))
    };
    if call.ty(0).is_string() {
        return call.of(&[TEXT, BIGINT, BIGINT])?.map(TEXT, move |row| {
            let (start, end) = bounds(row.int(1), row.int(2), text::length(row.text(0)));
            text::char_range(row.text(0), start, end)
        });
    }
    let (call, item) = require_list(call.or_default(3, Value::constant(1_i64)), &[BIGINT, BIGINT, BIGINT])?;
    let can_fail = call.args[3].as_integer().is_none_or(|step| step == 0);
    call.batches(list_of(item), can_fail, move |operands| {
        let columns = operands.expanded()?;
        let lists = columns[0].as_list::<i32>();
        if (0..operands.rows).any(|row| lists.is_valid(row) && integer(&columns[3], row) == Some(0)) {
            return datafusion::common::exec_err!("the step of a slice cannot be 0");
        }
        gather_lists(&[lists.values()], operands.rows, |row| {
            let items = items_of(lists, row)?;
            let [first, last, step] = [1, 2, 3].map(|operand| integer(&columns[operand], row));
            let (low, high) = if step? > 0 { (first?, last?) } else { (last?, first?) };
            let (start, end) = bounds(low, high, items.len() as i64);
            let picked = (start..end).map(|index| (0, items.start + index as usize));
            let stride = step?.unsigned_abs() as usize;
            Some(if step? > 0 { picked.step_by(stride).collect() } else { picked.rev().step_by(stride).collect() })
        })
    })
}

/// `list_position`: the position, from 1, of the first item that equals the second argument.
fn position(call: Call) -> Result<Value> {
    let [list, wanted] = call.exactly()?;
    let (_, item) = require_list(Call::new(&call.name, [list]), &[])?;
    let ty = common_type([&Value::null(&item)?, &wanted], &call.name)?;
    call.of(&[list_of(ty.clone()), ty])?.batches(BIGINT, false, |operands| {
        let columns = operands.expanded()?;
        let lists = columns[0].as_list::<i32>();
        let compare = comparator(lists.values(), &columns[1])?;
        let find = |row| Some(items_of(lists, row)?.position(|item| compare(item, row).is_eq())? as i64 + 1);
        Ok(Arc::new((0..operands.rows).map(find).collect::<Int64Array>()) as ArrayRef)
    })
}

/// For each item of the second list that is not NULL, whether the first list has it.
type Found<'a> = Box<dyn Iterator<Item = bool> + 'a>;

/// `list_has_any` or `list_has_all`. `decide` gives the result from the items that were found.
fn overlap(call: Call, decide: fn(Found) -> bool) -> Result<Value> {
    let ty @ DataType::List(_) = common_type(&call.args, &call.name)? else { return Err(call.mismatch("two lists")) };
    call.of(&[ty.clone(), ty])?.try_map(BOOLEAN, move |row| {
        let have = row.list(0);
        let wanted = row.list(1);
        let compare = comparator(&have, &wanted).map_err(|error| error.to_string())?;
        let wanted = (0..wanted.len()).filter(|&item| wanted.is_valid(item));
        Ok(decide(Box::new(wanted.map(|item| (0..have.len()).any(|own| compare(own, item).is_eq())))))
    })
}

/// Applies the aggregate `name` to the items of each list, as `list_sum` does.
pub(crate) fn aggregate(call: Call, name: &str) -> Result<Value> {
    let (call, item) = require_list(call, &[])?;
    let function = AggFunction::named(name).ok_or_else(|| invalid!("there is no aggregate `{name}`"))?;
    let item = if item.is_null() { INTEGER } else { item };
    let returns = function.data_type(function.name(), std::slice::from_ref(&item))?;
    let argument_type = item.clone();
    let result = call.of(&[list_of(item.clone())])?.batches(returns, true, move |operands| {
        let lists = operands.arrays[0].as_list::<i32>();
        let mut groups = vec![0; lists.values().len()];
        let mut weights = vec![0; lists.values().len()];
        for (row, items) in (0..lists.len()).filter_map(|row| Some((row, items_of(lists, row)?))) {
            groups[items.clone()].fill(row);
            weights[items].fill(1);
        }
        let mut accumulators = function.accumulators(std::slice::from_ref(&item))?;
        accumulators.resize(lists.len().max(1));
        accumulators.update(std::slice::from_ref(lists.values()), &groups, &weights)?;
        Ok(nullif(&accumulators.evaluate(0..lists.len())?, &is_null(lists)?)?)
    })?;
    metric_result(result, [&argument_type])
}

/// Binds a function that removes or reorders the items of each list.
///
/// `edit` is given a comparator of items, a test of whether an item is NULL, and the positions of one list's items to
/// change.
fn rearrange(
    call: Call,
    edit: impl Fn(&DynComparator, &dyn Fn(usize) -> bool, &mut Vec<usize>) + Send + Sync + 'static,
) -> Result<Value> {
    let (call, item) = require_list(call, &[])?;
    call.batches(list_of(item), false, move |operands| {
        let lists = operands.arrays[0].as_list::<i32>();
        let compare = comparator(lists.values(), lists.values())?;
        let nulls = lists.values().logical_nulls();
        gather_lists(&[lists.values()], operands.rows, |row| {
            let mut items = items_of(lists, row)?.collect();
            edit(&compare, &|item| nulls.as_ref().is_some_and(|nulls| nulls.is_null(item)), &mut items);
            Some(items.into_iter().map(|item| (0, item)).collect())
        })
    })
}

/// Reads the constant order that follows the list in `call`. The order becomes part of the kernel's name, so that
/// different orders give different kernels.
fn with_order(call: Call, function: &str) -> Result<(Call, SortOptions)> {
    let mut call = call.or_default(1, Value::constant("ASC")).or_default(2, Value::constant("NULLS LAST"));
    let options = format!("{} {}", call.constant_text(1, "order")?, call.constant_text(2, "order")?).to_lowercase();
    let order = match options.split_once(" nulls ") {
        Some((order @ ("asc" | "desc"), nulls @ ("first" | "last"))) => {
            SortOptions::new(order == "desc", nulls == "first")
        }
        _ => return Err(call.mismatch("a list, 'ASC' or 'DESC', and 'NULLS FIRST' or 'NULLS LAST'")),
    };
    call.args.truncate(1);
    Ok((Call::new(format!("{function}_{}", options.replace(' ', "_")), call.args), order))
}

/// Sorts the positions of `items` by their values. Equal ones keep their order.
fn sort_items(order: SortOptions, compare: &DynComparator, is_null: &dyn Fn(usize) -> bool, items: &mut [usize]) {
    items.sort_by(|&a, &b| {
        let by_null = (is_null(a) != order.nulls_first).cmp(&(is_null(b) != order.nulls_first));
        by_null.then_with(|| if order.descending { compare(b, a) } else { compare(a, b) })
    });
}

fn sort(call: Call) -> Result<Value> {
    let (call, order) = with_order(call, "list_sort")?;
    rearrange(call, move |compare, is_null, items| sort_items(order, compare, is_null, items))
}

/// `list_grade_up`: the positions of the items, in the order that `list_sort` would give them.
fn grade_up(call: Call) -> Result<Value> {
    let (call, order) = with_order(call, "list_grade_up")?;
    require_list(call, &[])?.0.batches(list_of(BIGINT), false, move |operands| {
        let lists = operands.arrays[0].as_list::<i32>();
        let compare = comparator(lists.values(), lists.values())?;
        let nulls = is_null(lists.values())?;
        let rows = || (0..lists.len()).map(|row| items_of(lists, row));
        let positions = rows().flatten().flat_map(|items| {
            let mut sorted: Vec<_> = items.clone().collect();
            sort_items(order, &compare, &|item| nulls.value(item), &mut sorted);
            sorted.into_iter().map(move |item| (item - items.start) as i64 + 1)
        });
        let positions = Int64Array::from(positions.collect::<Vec<_>>());
        lists_of(Arc::new(positions), &rows().map(|items| Some(items?.len())).collect::<Vec<_>>())
    })
}

/// `list` without its NULL items.
pub fn without_nulls(list: Value) -> Result<Value> {
    rearrange(Call::new("list_without_nulls", [list]), |_, is_null, items| items.retain(|&item| !is_null(item)))
}

/// `list` with only the first of equal items, in their original order.
pub fn distinct(list: Value) -> Result<Value> {
    rearrange(Call::new("list_distinct", [list]), |compare, _, items| {
        items.sort_by(|&a, &b| compare(a, b));
        items.dedup_by(|a, b| compare(*a, *b).is_eq());
        items.sort_unstable();
    })
}
