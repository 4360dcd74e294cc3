//! Our running metrics as DataFusion window functions.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use arrow::{
    array::ArrayRef,
    datatypes::{DataType, Field, FieldRef},
};
use datafusion::{
    error::Result,
    logical_expr::{
        Expr, PartitionEvaluator, Signature, TypeSignature, Volatility, WindowFunctionDefinition, WindowUDF,
        WindowUDFImpl,
        expr::WindowFunctionParams,
        function::{PartitionEvaluatorArgs, WindowUDFFieldArgs},
    },
};

use super::{
    function::AccFunction,
    running::{Running, Start, Stretch},
};

/// One running metric in a plan.
#[derive(Debug, Clone, PartialEq)]
pub struct RunningCall {
    pub(super) function: AccFunction,
    /// The name of its output column.
    pub(super) metric: String,
    /// The names of the builder's columns at this step.
    pub(super) columns: Arc<[String]>,
    pub(super) appends: bool,
}

impl RunningCall {
    /// The call and its operands, if `expr` is one of ours.
    pub fn of(expr: &Expr) -> Option<(&Self, &WindowFunctionParams)> {
        let window = match expr {
            Expr::Alias(alias) => return Self::of(&alias.expr),
            Expr::WindowFunction(window) => window,
            _ => return None,
        };
        let WindowFunctionDefinition::WindowUDF(udwf) = &window.fun else { return None };
        udwf.inner().downcast_ref::<Udwf>().map(|udwf| (&udwf.call, &window.params))
    }

    /// The metric, ready for arguments of these types.
    pub fn start(&self, args: &[DataType]) -> Result<Box<dyn Running>> {
        self.function.start(args, &self.metric, &self.columns)
    }

    /// How many rows' values its state holds, or `None` if the state cannot be saved.
    pub fn rows_in_state(&self) -> Option<usize> {
        match &self.function {
            AccFunction::Fold(fold) if !fold.is_stored => None,
            AccFunction::Lag(n) => Some(*n),
            AccFunction::Convolution(kernel) => Some(kernel.len()),
            _ => Some(1),
        }
    }

    /// Whether its output is appended.
    pub fn appends(&self) -> bool {
        self.appends
    }

    pub(super) fn udwf(self) -> Arc<WindowUDF> {
        let name = format!("running_{}", self.function.name());
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable);
        Arc::new(WindowUDF::new_from_impl(Udwf { call: self, name, signature }))
    }
}

#[derive(Debug, PartialEq)]
struct Udwf {
    call: RunningCall,
    name: String,
    signature: Signature,
}

/// Parameters that are NaN are refused before a call is made.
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
        Ok(Box::new(Evaluator { call: self.call.clone(), types: types(args.input_fields()) }))
    }
}

fn types(fields: &[FieldRef]) -> Vec<DataType> {
    fields.iter().map(|field| field.data_type().clone()).collect()
}

#[derive(Debug)]
struct Evaluator {
    call: RunningCall,
    types: Vec<DataType>,
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let group = Stretch { start: Start::Empty, rows, saved: None };
        self.call.start(&self.types)?.run(&values[..self.types.len()], &mut [group])
    }
}
