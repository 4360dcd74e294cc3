//! Expressions that a kernel evaluates itself, on rows that it chooses.
//!
//! A lambda is evaluated for each item of a list. `try` evaluates its argument so that it can catch errors. `AND` and
//! `OR` evaluate their right side only for some rows.

use std::{cmp::Reverse, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch, RecordBatchOptions, UInt32Array,
        new_null_array,
    },
    compute::{and_kleene, concat, filter, kernels::cmp::distinct, or_kleene, take, take_arrays},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use datafusion::{
    common::{
        Column, DFSchema, ExprSchema, Result as DataFusionResult, exec_err,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{Expr, Operator},
    physical_expr::PhysicalExpr,
};

use super::{
    Call, Operands, Value, can_fail, compile,
    failure::is_faulty_function,
    lists::{items_of, lists_of},
    volatile_function,
};
use crate::{Result, error::invalid, types::list_of};

/// An expression that a kernel evaluates. Its inputs are its parameters, followed by the values that it captures.
pub struct Closure {
    body: Value,
    /// The values of the enclosing query that the body reads. They become operands of the kernel.
    captured: Vec<Value>,
    compiled: CompiledBody,
}

/// A body that is ready to evaluate, and the schema of its inputs.
struct CompiledBody {
    schema: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
}

impl Closure {
    /// The expression by which a body reads its input at `position`.
    pub fn input(position: usize, ty: DataType) -> Value {
        Value::column(Column::new_unqualified(format!("${position}")), ty)
    }

    /// Compiles `body`, which refers to its inputs through [`Self::input`]. It may not call a function such as
    /// `random()`.
    pub fn new(body: Value, parameters: Vec<DataType>, captured: Vec<Value>) -> Result<Self> {
        if let Some(function) = volatile_function(&body.expr) {
            return Err(invalid!("a lambda or `try` cannot hold {function}; compute it as a column first"));
        }
        let types = parameters.into_iter().chain(captured.iter().map(|value| value.ty.clone())).enumerate();
        let schema =
            Arc::new(Schema::new(types.map(|(at, ty)| Field::new(format!("${at}"), ty, true)).collect::<Vec<_>>()));
        let expr = compile(&body.expr, &DFSchema::try_from(schema.clone())?)?;
        Ok(Self { body, captured, compiled: CompiledBody { schema, expr } })
    }

    /// The type of its body.
    pub fn returns(&self) -> &DataType {
        &self.body.ty
    }

    /// A closure with no parameters, which captures the columns of `schema` that `body` reads.
    pub fn of(mut body: Value, schema: &DFSchema) -> Result<Self> {
        let mut captured: Vec<Value> = Vec::new();
        let capture = |part: Expr| {
            let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
            let position = captured.iter().position(|known| known.expr == part).unwrap_or(captured.len());
            if position == captured.len() {
                captured.push(Value::column(column.clone(), schema.data_type(column)?.clone()));
            }
            Ok(Transformed::yes(Self::input(position, captured[position].ty.clone()).expr))
        };
        body.expr = body.expr.transform(capture)?.data;
        Self::new(body, vec![], captured)
    }

    /// `first AND body` or `first OR body`. The body is evaluated only for the rows whose result `first` does not
    /// decide.
    pub fn after(self, first: Value, op: Operator) -> Result<Value> {
        let call = self.call(&op.to_string(), Some(first));
        let compiled = self.compiled;
        let settled = op == Operator::Or;
        call.batches(DataType::Boolean, true, move |operands| {
            let mut inputs = operands.expanded()?;
            let first = inputs.remove(0);
            let open = distinct(&first, &BooleanArray::new_scalar(settled))?;
            let rest = compiled
                .expr
                .evaluate_selection(&compiled.batch(inputs, operands.rows)?, &open)?
                .into_array(operands.rows)?;
            Ok(Arc::new(if settled { or_kleene } else { and_kleene }(first.as_boolean(), rest.as_boolean())?))
        })
    }

    /// A call of `function` on `first` and on the captured values. The body is part of the kernel's identity.
    fn call(&self, function: &str, first: Option<Value>) -> Call {
        let mut call = Call::new(function, first.into_iter().chain(self.captured.clone()).collect::<Vec<_>>());
        call.properties.body = Some(Arc::new(self.body.expr.clone()));
        call
    }

    /// `try(body)`: the body's value, or NULL in the rows where it raises an error.
    pub fn or_null(self) -> Result<Value> {
        let call = self.call("try", None);
        let ty = self.body.ty;
        let compiled = self.compiled;
        call.batches(ty.clone(), false, move |operands| compiled.or_null(&operands.expanded()?, operands.rows, &ty))
    }

    /// `list_transform`: the body's value for each item of `list`. Its parameters are the item and its position from 1.
    pub fn transform(self, list: Value) -> Result<Value> {
        let call = self.call("list_transform", Some(list));
        let compiled = self.compiled;
        call.batches(list_of(self.body.ty), can_fail(&self.body.expr), move |operands| {
            let (_, results, lengths) = compiled.for_items(operands)?;
            lists_of(results, &lengths)
        })
    }

    /// `list_filter`: the items of `list` for which the body is true. Its parameters are as for [`Self::transform`].
    pub fn filter(self, list: Value) -> Result<Value> {
        let ty = match &list.ty {
            DataType::List(item) => list_of(item.data_type().clone()),
            other => other.clone(),
        };
        let call = self.call("list_filter", Some(list));
        let compiled = self.compiled;
        call.batches(ty, can_fail(&self.body.expr), move |operands| {
            let (items, passes, mut lengths) = compiled.for_items(operands)?;
            let mut is_kept = passes.as_boolean().iter();
            for length in lengths.iter_mut().flatten() {
                *length = is_kept.by_ref().take(*length).filter(|passes| *passes == Some(true)).count();
            }
            lists_of(filter(&items, passes.as_boolean())?, &lengths)
        })
    }

    /// `list_reduce`: applies the body to the result so far, each item of `list`, and its position. Without an `initial`
    /// result, the first item is one. That item must already have the type of the body.
    pub fn reduce(self, list: Value, initial: Option<Value>) -> Result<Value> {
        let has_initial = initial.is_some();
        let mut call = self.call(if has_initial { "list_reduce_from" } else { "list_reduce" }, Some(list));
        call.args.extend(initial);
        let compiled = self.compiled;
        call.batches(self.body.ty, true, move |operands| {
            let mut columns = operands.expanded()?;
            let initial = has_initial.then(|| columns.pop()).flatten();
            compiled.reduce(columns[0].as_list(), &columns[1..], initial)
        })
    }
}

impl CompiledBody {
    /// Folds all `lists` at once, one position at a time. The longest come first, so those still being folded are a prefix.
    fn reduce(
        &self,
        lists: &ListArray,
        captured: &[ArrayRef],
        initial: Option<ArrayRef>,
    ) -> DataFusionResult<ArrayRef> {
        let mut open: Vec<_> = (0..lists.len()).filter_map(|row| Some((row, items_of(lists, row)?))).collect();
        open.sort_by_key(|(_, items)| Reverse(items.len()));
        let rows = UInt32Array::from_iter_values(open.iter().map(|(row, _)| *row as u32));
        let items_at = |position: usize, count: usize| {
            let items = open[..count].iter().map(|(_, items)| (items.start + position) as u32);
            take(lists.values(), &UInt32Array::from_iter_values(items), None)
        };
        let (mut results, first) = match initial {
            Some(initial) => (take(&initial, &rows, None)?, 0),
            None if open.last().is_some_and(|(_, items)| items.is_empty()) => {
                return exec_err!("`list_reduce` has no value for an empty list; give it an initial value");
            }
            None => (items_at(0, open.len())?, 1),
        };
        let mut finished = Vec::new();
        for position in first.. {
            let count = open.partition_point(|(_, items)| items.len() > position);
            if count < results.len() || count == 0 {
                finished.push(results.slice(count, results.len() - count));
            }
            if count == 0 {
                break;
            }
            let positions = Arc::new(Int64Array::from_value(position as i64 + 1, count));
            let mut inputs = vec![results.slice(0, count), items_at(position, count)?, positions];
            inputs.extend(take_arrays(captured, &rows.slice(0, count), None)?);
            results = self.evaluate(inputs, count)?;
        }
        let mut places = vec![None; lists.len()];
        open.iter().zip(0..).for_each(|((row, _), place)| places[*row] = Some(place));
        Ok(take(
            &concat(&finished.iter().rev().map(AsRef::as_ref).collect::<Vec<_>>())?,
            &UInt32Array::from(places),
            None,
        )?)
    }

    /// The inputs as a batch. The row count is given because there may be no input.
    fn batch(&self, inputs: Vec<ArrayRef>, rows: usize) -> DataFusionResult<RecordBatch> {
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            inputs,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }

    /// The body's value for each row of `inputs`.
    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> DataFusionResult<ArrayRef> {
        self.expr.evaluate(&self.batch(inputs, rows)?)?.into_array(rows)
    }

    /// Evaluates the body, with NULL for each row that fails. A batch that fails is split in halves, down to single
    /// rows.
    fn or_null(&self, inputs: &[ArrayRef], rows: usize, ty: &DataType) -> DataFusionResult<ArrayRef> {
        let part = |start, rows| {
            self.or_null(&inputs.iter().map(|input| input.slice(start, rows)).collect::<Vec<_>>(), rows, ty)
        };
        match self.evaluate(inputs.to_vec(), rows) {
            Err(error) if is_faulty_function(&error) => Err(error),
            Err(_) if rows <= 1 => Ok(new_null_array(ty, rows)),
            Err(_) => Ok(concat(&[&part(0, rows / 2)?, &part(rows / 2, rows - rows / 2)?])?),
            values => values,
        }
    }

    /// Evaluates the body for the items of the lists in the first operand. Returns all the items, the result for each
    /// item, and the length of each list.
    fn for_items(&self, operands: &Operands) -> DataFusionResult<(ArrayRef, ArrayRef, Vec<Option<usize>>)> {
        let columns = operands.expanded()?;
        let lists = columns[0].as_list::<i32>();
        let items = || {
            (0..lists.len())
                .flat_map(|row| items_of(lists, row).unwrap_or_default().enumerate().map(move |item| (row, item)))
        };
        let owners = UInt32Array::from_iter_values(items().map(|(row, _)| row as u32));
        let values =
            take(lists.values(), &UInt32Array::from_iter_values(items().map(|(_, (_, item))| item as u32)), None)?;
        let positions = Int64Array::from_iter_values(items().map(|(_, (position, _))| position as i64 + 1));
        let captured = columns[1..].iter().map(|column| take(column, &owners, None));
        let inputs = [Ok(values.clone()), Ok(Arc::new(positions) as ArrayRef)].into_iter().chain(captured);
        let results = self.evaluate(inputs.collect::<Result<_, _>>()?, owners.len())?;
        Ok((values, results, (0..lists.len()).map(|row| Some(items_of(lists, row)?.len())).collect()))
    }
}
