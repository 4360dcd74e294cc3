//! Our running metrics as DataFusion window functions.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use arrow::{
    array::ArrayRef,
    datatypes::{DataType, Field, FieldRef},
};
use datafusion::{
    common::ScalarValue,
    error::Result,
    logical_expr::{
        Expr, PartitionEvaluator, Signature, Volatility, WindowFrame, WindowFrameBound, WindowFunctionDefinition,
        WindowUDF, WindowUDFImpl,
        expr::WindowFunctionParams,
        function::{PartitionEvaluatorArgs, WindowUDFFieldArgs},
    },
};

use super::{
    aggregator::running::{Running, Segment, Start},
    function::AccFunction,
};

/// One running metric in a plan.
#[derive(Debug, Clone, PartialEq)]
pub struct RunningCall {
    /// The function, with its parameters.
    pub function: AccFunction,
    /// The name of its output column.
    pub metric: String,
    /// The names of the builder's columns at this step.
    pub columns: Arc<[String]>,
    /// Whether the builder's terminal is `append`.
    pub appends: bool,
}

impl RunningCall {
    /// If `expr` calls a running metric, that metric and the window's arguments, partition and order.
    pub fn of(expr: &Expr) -> Option<(&Self, &WindowFunctionParams)> {
        let window = match expr {
            Expr::Alias(alias) => return Self::of(&alias.expr),
            Expr::WindowFunction(window) => window,
            _ => return None,
        };
        let WindowFunctionDefinition::WindowUDF(udwf) = &window.fun else { return None };
        udwf.inner().downcast_ref::<Udwf>().map(|udwf| (&udwf.call, &window.params))
    }

    /// Starts to compute the metric, for arguments of these types.
    pub fn start(&self, args: &[DataType]) -> Result<Box<dyn Running>> {
        self.function.start(args, &self.metric, &self.columns)
    }

    /// The number of rows whose values its state holds, or `None` if the state cannot be saved.
    pub fn rows_in_state(&self) -> Option<usize> {
        match &self.function {
            AccFunction::Fold(fold) if !fold.is_stored => None,
            AccFunction::Lag(n) => Some(*n),
            AccFunction::Convolution(kernel) => Some(kernel.len()),
            _ => Some(1),
        }
    }

    /// Whether it runs a fold that the user wrote.
    pub fn is_fold(&self) -> bool {
        matches!(self.function, AccFunction::Fold(_))
    }

    /// Whether its output is appended.
    pub fn appends(&self) -> bool {
        self.appends
    }

    /// This call as a DataFusion window function.
    pub fn udwf(self) -> Arc<WindowUDF> {
        let name = format!("running_{}", self.function.name());
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(WindowUDF::new_from_impl(Udwf { call: self, name, signature }))
    }
}

/// Whether `frame` reaches from the partition's first row to the current row, or to the last row that ties with it.
pub fn is_running(frame: &WindowFrame) -> bool {
    frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow
}

/// A [`RunningCall`] as DataFusion's user-defined window function.
#[derive(Debug, PartialEq)]
struct Udwf {
    call: RunningCall,
    name: String,
    signature: Signature,
}

/// The float parameters are never NaN, because planning refuses that.
impl Eq for Udwf {}

impl Hash for Udwf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.metric.hash(state);
    }
}

impl WindowUDFImpl for Udwf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(args.name(), self.call.function.data_type(&types(args.input_fields()))?, true)))
    }

    fn partition_evaluator(&self, args: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator { metric: self.call.start(&types(args.input_fields()))?, ready: None }))
    }
}

/// The type of each field.
fn types(fields: &[FieldRef]) -> Vec<DataType> {
    fields.iter().map(|field| field.data_type().clone()).collect()
}

/// Computes a metric over one partition as its rows arrive, so that DataFusion does not have to hold the whole
/// partition.
struct Evaluator {
    metric: Box<dyn Running>,
    /// The results that were computed ahead, and the positions of those not yet returned. DataFusion asks for one row
    /// at a time, in order.
    ready: Option<(ArrayRef, Range<usize>)>,
}

impl fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Evaluator")
    }
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.metric.run(args, &mut [Segment { start: Start::Carried, rows, saved: None }])
    }

    fn evaluate(&mut self, args: &[ArrayRef], row: &Range<usize>) -> Result<ScalarValue> {
        loop {
            if let Some((results, rows)) = &mut self.ready
                && let Some(row) = rows.next()
            {
                return ScalarValue::try_from_array(results, row);
            }
            let rows = args[0].len() - row.start;
            let rest: Vec<_> = args.iter().map(|arg| arg.slice(row.start, rows)).collect();
            self.ready = Some((self.evaluate_all(&rest, rows)?, 0..rows));
        }
    }

    fn supports_bounded_execution(&self) -> bool {
        true
    }

    fn is_causal(&self) -> bool {
        true
    }
}
