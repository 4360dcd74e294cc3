//! Comparisons, and the keys that joins, groups and sorts use.
//!
//! Arrow orders floats by their bits and intervals field by field, which is not SQL's order. So a key is first
//! converted to a canonical form, in which values that are equal in SQL have equal bits.

use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, DynComparator, Int32Array, ListArray, MapArray, StructArray,
        make_comparator,
    },
    compute::SortOptions,
    datatypes::{DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType},
    error::ArrowError,
    row::{RowConverter, SortField},
};
use datafusion::{
    common::{ExprSchema, tree_node::TreeNode},
    logical_expr::{Expr, ExprSchemable, Operator, SortExpr, binary_expr},
};

use crate::{
    Result,
    cast::coerce::common_type,
    kernel::{Call, Kernel, Operands, Role, Value, closure::Closure},
    logic,
    types::{BIGINT, BLOB, BOOLEAN, INTEGER, INTERVAL, JSON, TEXT, calendar::DAY, digits, holds, is_enum, is_moment},
};

/// `expr`, of type `ty`, with its floats in canonical form: -0.0 becomes 0.0, and every NaN becomes the one NaN that
/// sorts above all numbers. A value without floats is unchanged.
pub fn canonical(expr: Expr, ty: &DataType) -> Expr {
    if holds(ty, is_float) { key_kernel("canonical", Role::FloatKey, expr, ty, canonical_array) } else { expr }
}

/// [`canonical`] for an expression whose type `schema` gives. It adds nothing to one that is canonical already.
pub fn as_key(expr: Expr, schema: &dyn ExprSchema) -> datafusion::error::Result<Expr> {
    if Role::of(&expr) == Role::FloatKey {
        return Ok(expr);
    }
    let ty = expr.get_type(schema)?;
    Ok(canonical(expr, &ty))
}

/// `expr` in the form in which SQL compares and groups it. This is [`as_key`], and intervals of equal length also
/// become one value.
pub fn as_comparable(expr: Expr, schema: &dyn ExprSchema) -> datafusion::error::Result<Expr> {
    let ty = expr.get_type(schema)?;
    if holds_intervals(&ty) { Ok(Value::new(expr, ty).comparable().expr) } else { as_key(expr, schema) }
}

/// The call of a kernel that applies `convert` to the values of `expr`, and keeps their type.
fn key_kernel(name: &str, role: Role, expr: Expr, ty: &DataType, convert: fn(&ArrayRef) -> ArrayRef) -> Expr {
    Kernel::new(name.into(), role.into(), ty.clone(), false, Box::new(move |operands| Ok(convert(&operands.arrays[0]))))
        .call(vec![expr])
}

/// Encodes several sort keys as one BLOB key that gives the same order.
pub fn packed(keys: Vec<SortExpr>) -> SortExpr {
    let options: Vec<_> = keys.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect();
    // The name has one digit for each key's direction, since kernels with different directions must not be equal.
    let name: String =
        options.iter().map(|key| char::from(b'0' + 2 * u8::from(key.descending) + u8::from(key.nulls_first))).collect();
    let encode = move |operands: &Operands| {
        let columns = operands.expanded()?;
        let fields = columns
            .iter()
            .zip(&options)
            .map(|(column, options)| SortField::new_with_options(column.data_type().clone(), *options));
        Ok(Arc::new(RowConverter::new(fields.collect())?.convert_columns(&columns)?.try_into_binary()?) as ArrayRef)
    };
    let kernel = Kernel::new(format!("packed_{name}"), Role::PackedKey.into(), BLOB, false, Box::new(encode));
    kernel.call(keys.into_iter().map(|key| key.expr).collect()).sort(true, false)
}

/// Whether some part of `expr` is a key that [`packed`] made.
pub fn is_packed(expr: &Expr) -> bool {
    expr.exists(|part| Ok(Role::of(part) == Role::PackedKey)).unwrap_or(true)
}

/// [`as_comparable`] for an array: Arrow orders the result as SQL orders `array`.
pub fn comparable_array(array: &ArrayRef) -> ArrayRef {
    map_leaves(&canonical_array(array), is_interval, &|intervals| {
        Arc::new(intervals.as_primitive::<IntervalMonthDayNanoType>().unary::<_, IntervalMonthDayNanoType>(in_days))
    })
}

/// [`canonical`] for an array.
fn canonical_array(array: &ArrayRef) -> ArrayRef {
    unify_nans_and_add(array, 0.0)
}

/// `array` with every NaN replaced by the one that sorts above all numbers. Zeros keep their signs.
pub(crate) fn with_one_nan(array: &ArrayRef) -> ArrayRef {
    unify_nans_and_add(array, -0.0)
}

/// Replaces the NaNs, and adds `zero` to every other float. Adding 0.0 turns -0.0 into 0.0, and adding -0.0 changes
/// nothing.
fn unify_nans_and_add(array: &ArrayRef, zero: f32) -> ArrayRef {
    map_leaves(array, is_float, &|floats| match floats.as_primitive_opt::<Float32Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + zero })),
        None => {
            let floats = floats.as_primitive::<Float64Type>();
            let zero = f64::from(zero);
            Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + zero }))
        }
    })
}

fn is_float(ty: &DataType) -> bool {
    matches!(ty, DataType::Float32 | DataType::Float64)
}

fn is_interval(ty: &DataType) -> bool {
    *ty == INTERVAL
}

/// Whether `ty` is an interval or contains one. Such values can be equal although their fields differ, as 1 month and
/// 30 days do.
pub fn holds_intervals(ty: &DataType) -> bool {
    holds(ty, is_interval)
}

/// Applies `convert` to each array of a `wanted` type: `array` itself, or one inside its lists and structs.
fn map_leaves(array: &ArrayRef, wanted: fn(&DataType) -> bool, convert: &dyn Fn(&ArrayRef) -> ArrayRef) -> ArrayRef {
    match array.data_type() {
        ty if !holds(ty, wanted) => array.clone(),
        DataType::List(_) => {
            let (item, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(item, offsets, map_leaves(&values, wanted, convert), nulls))
        }
        DataType::Map(..) => {
            let (entry, offsets, entries, nulls, is_sorted) = array.as_map().clone().into_parts();
            let entries = map_leaves(&(Arc::new(entries) as ArrayRef), wanted, convert);
            Arc::new(MapArray::new(entry, offsets, entries.as_struct().clone(), nulls, is_sorted))
        }
        DataType::Struct(_) => {
            let (fields, columns, nulls) = array.as_struct().clone().into_parts();
            let columns = columns.iter().map(|column| map_leaves(column, wanted, convert));
            Arc::new(StructArray::new(fields, columns.collect(), nulls))
        }
        _ => convert(array),
    }
}

/// The same length of time as days and a time below one day. A month counts as 30 days, as it does in SQL's
/// comparisons.
fn in_days(interval: IntervalMonthDayNano) -> IntervalMonthDayNano {
    let IntervalMonthDayNano { months, days, nanoseconds } = interval;
    let days = i64::from(months) * 30 + i64::from(days) + nanoseconds.div_euclid(DAY * 1000);
    IntervalMonthDayNano::new(
        0,
        days.clamp(i32::MIN.into(), i32::MAX.into()) as i32,
        nanoseconds.rem_euclid(DAY * 1000),
    )
}

impl Value {
    /// This value in the form in which it is compared and sorted. See [`as_comparable`].
    pub fn comparable(self) -> Self {
        if holds_intervals(&self.ty) {
            return Self::new(key_kernel("in_days", Role::IntervalKey, self.expr, &self.ty, comparable_array), self.ty);
        }
        self.canonical()
    }

    /// This value with its floats in [`canonical`] form. Intervals keep their fields.
    pub fn canonical(self) -> Self {
        if holds(&self.ty, is_float) { Self::new(canonical(self.expr, &self.ty), self.ty) } else { self }
    }

    /// This value cast to `ty`, if it is a constant and the cast is exact.
    fn narrowed(&self, ty: &DataType) -> Option<Self> {
        let exact = |ty| digits(ty).is_some() || is_moment(ty);
        let constant = self.as_constant().filter(|_| exact(ty) && exact(&self.ty))?;
        let narrow = self.clone().cast(ty).ok()?;
        (narrow.clone().cast(&self.ty).ok()?.as_constant() == Some(constant)).then_some(narrow)
    }
}

/// Prepares values for comparison with each other: casts them to one type, and makes each
/// [comparable](Value::comparable).
pub fn operands(values: Vec<Value>) -> Result<Vec<Value>> {
    Ok(alike(values)?.into_iter().map(Value::comparable).collect())
}

/// Casts values to the one type in which they are compared. Text and JSON are cast to the type of the other values.
pub fn alike(mut values: Vec<Value>) -> Result<Vec<Value>> {
    // Cast a constant to the column's type where that is exact. The column then needs no cast, so a scan can use its
    // statistics to skip rows.
    if let Some(column) = values.iter().find(|value| value.as_constant().is_none()).map(|value| value.ty.clone()) {
        for value in values.iter_mut().filter(|value| value.ty != column) {
            if let Some(narrow) = value.narrowed(&column) {
                *value = narrow;
            }
        }
    }
    let ty = match common_type(values.iter().filter(|value| !value.ty.is_string()), "a comparison")? {
        DataType::Null if values.iter().any(|value| value.ty == JSON) => JSON,
        DataType::Null => TEXT,
        ty if is_enum(&ty) && values.iter().any(|value| value.ty.is_string()) => TEXT,
        ty => ty,
    };
    values.into_iter().map(|value| value.cast(&ty)).collect()
}

/// [`operands`] for the two sides of one comparison.
pub fn pair(left: Value, right: Value) -> Result<(Expr, Expr)> {
    let mut sides = operands(vec![left, right])?;
    let right = sides.swap_remove(1);
    Ok((sides.swap_remove(0).expr, right.expr))
}

/// `left op right`, where `op` is a comparison such as `<` or `IS DISTINCT FROM`.
pub fn compare(left: Value, op: Operator, right: Value) -> Result<Value> {
    let mut sides = operands(vec![left, right])?;
    if sides[0].ty.is_nested() && matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) {
        sides = vec![nested_order(sides)?, Value::constant(0)];
    }
    let (right, left) = (sides.remove(1).expr, sides.remove(0).expr);
    Ok(Value::new(binary_expr(left, op, right), BOOLEAN))
}

/// Compares two lists or structs, and gives -1, 0 or 1. DataFusion's own comparison would sort the NULLs inside them
/// first.
fn nested_order(sides: Vec<Value>) -> Result<Value> {
    Call::new("compare", sides).batches(INTEGER, false, |operands| {
        let (left, right) = (operands.array(0)?, operands.array(1)?);
        let compare = comparator(&left, &right)?;
        let order = |row| (left.is_valid(row) && right.is_valid(row)).then(|| compare(row, row) as i32);
        Ok(Arc::new((0..operands.rows).map(order).collect::<Int32Array>()) as ArrayRef)
    })
}

/// A function that compares a row of `left` with a row of `right` as SQL does, with NULLs last.
pub(crate) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator, ArrowError> {
    make_comparator(&comparable_array(left), &comparable_array(right), SortOptions::new(false, false))
}

/// `value op ANY (list)`. A NULL list counts as an empty one.
pub fn compare_with_items(value: Value, op: Operator, list: Value) -> Result<Value> {
    let DataType::List(item) = &list.ty else {
        return Err(Call::new("ANY or ALL", [list]).mismatch("a subquery or a list"));
    };
    let (left, captured) = match value.as_constant() {
        Some(_) => (value, vec![]),
        None => (Closure::input(2, value.ty.clone()), vec![value]),
    };
    let test = compare(left, op, Closure::input(0, item.data_type().clone()))?;
    let tests = Closure::new(test, vec![item.data_type().clone(), BIGINT], captured)?.transform(list)?;
    Call::new("any", [tests]).batches(BOOLEAN, false, |operands| {
        let any = |tests: Option<ArrayRef>| match tests {
            Some(tests) if tests.as_boolean().true_count() > 0 => Some(true),
            Some(tests) if tests.null_count() > 0 => None,
            _ => Some(false),
        };
        Ok(Arc::new(operands.arrays[0].as_list::<i32>().iter().map(any).collect::<BooleanArray>()) as ArrayRef)
    })
}

/// `value IN (list)`.
pub fn in_list(value: Value, list: Vec<Value>) -> Result<Value> {
    let mut items = operands([value].into_iter().chain(list).collect())?;
    let value = items.remove(0);
    if items.len() > 1 && !value.ty.is_nested() && items.iter().all(|item| item.as_constant().is_some()) {
        return Ok(Value::new(value.expr.in_list(items.into_iter().map(|item| item.expr).collect(), false), BOOLEAN));
    }
    let tests = items.into_iter().map(|item| Value::new(value.expr.clone().eq(item.expr), BOOLEAN));
    logic::connect(Operator::Or, tests.collect())
}
