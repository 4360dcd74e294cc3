//! A [`FrameFunction`] in a plan.
//!
//! The binder uses DataFusion's own window functions where it can, so that `verify` compares two implementations. For
//! the rest, [`FrameFunction::udwf`] lets DataFusion run ours. [`FrameCall::of`] recognises both forms for the circuit.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray},
    compute::SortOptions,
    datatypes::{DataType, Field, FieldRef},
};
use datafusion::{
    common::ScalarValue,
    error::Result,
    functions_aggregate::array_agg::array_agg_udaf,
    functions_window::{lead_lag, nth_value, rank, row_number},
    logical_expr::{
        Expr, PartitionEvaluator, Signature, SortExpr, Volatility, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
        expr::{NullTreatment, WindowFunctionParams},
        function::{PartitionEvaluatorArgs, WindowUDFFieldArgs},
    },
};

use super::{
    evaluate::FrameInput,
    frame::{Exclusion, Frame},
    function::{FrameFunction, Function, Pick},
    sort_keys::SortKeys,
};
use crate::metric::{AggFunction, Slice};

/// A [`FrameFunction`] and what it reads.
#[derive(Debug, Clone)]
pub struct FrameCall {
    /// The name of the function in the plan, for labels.
    pub name: String,
    /// What it computes.
    pub function: FrameFunction,
    /// Its arguments.
    pub args: Vec<Expr>,
    /// Its `FILTER`.
    pub filter: Option<Expr>,
    /// The sort keys on which peers agree, if it [uses peers](FrameFunction::uses_peers).
    pub peers: Option<Vec<SortExpr>>,
}

impl FrameCall {
    /// The meaning of the window call `expr`, if it is one that we can evaluate.
    pub fn of(expr: &Expr) -> Option<Self> {
        let Expr::WindowFunction(window) = expr else { return None };
        let params = &window.params;
        let frame = Frame { bounds: params.window_frame.clone(), exclusion: Exclusion::Nothing };
        let (function, args) = match &window.fun {
            WindowFunctionDefinition::WindowUDF(udwf) => match udwf.inner().downcast_ref::<Udwf>() {
                Some(ours) => return Some(ours.call(&params.args)),
                None => of_datafusion(udwf, params, frame)?,
            },
            WindowFunctionDefinition::AggregateUDF(_) if params.null_treatment.is_some() => return None,
            WindowFunctionDefinition::AggregateUDF(udaf) => {
                let function = match AggFunction::of_udaf(udaf) {
                    // Duplicates do not change a minimum or maximum.
                    Some(function) => {
                        Function::Aggregate { function, distinct: params.distinct && function.ranking().is_none() }
                    }
                    None if *udaf == array_agg_udaf() && !params.distinct => Function::List,
                    None => return None,
                };
                (FrameFunction { function, frame }, params.args.clone())
            }
        };
        let peers = function.uses_peers().then(|| params.order_by.clone());
        Some(Self {
            name: window.fun.name().to_owned(),
            function,
            args,
            filter: params.filter.as_deref().cloned(),
            peers,
        })
    }
}

/// Converts one of DataFusion's own window functions to ours. Also returns the arguments that remain after its
/// constants are removed.
fn of_datafusion(
    udwf: &Arc<WindowUDF>,
    params: &WindowFunctionParams,
    frame: Frame,
) -> Option<(FrameFunction, Vec<Expr>)> {
    let skip_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
    let number = match params.args.get(1) {
        None => Some(1),
        Some(Expr::Literal(ScalarValue::Int64(number), _)) => number.filter(|number| *number > 0),
        Some(_) => None,
    };
    let ranking = |function| Some((FrameFunction { function, frame: Frame::rows(None, Some(0)) }, Vec::new()));
    let pick = |from_end| {
        let function = Function::Pick(Pick { nth: usize::try_from(number?).ok()?, from_end, skip_nulls });
        Some((FrameFunction { function, frame: frame.clone() }, vec![params.args.first()?.clone()]))
    };
    let shift = |direction: i64| {
        let default = params.args.get(2).filter(|default| default.as_literal().is_none_or(|value| !value.is_null()));
        let args = params.args.first().into_iter().chain(default).cloned().collect();
        Some((FrameFunction::shift(direction * number?, skip_nulls), args))
    };
    match udwf {
        _ if params.filter.is_some() || params.distinct => None,
        udwf if *udwf == row_number::row_number_udwf() => ranking(Function::RowNumber),
        udwf if *udwf == rank::rank_udwf() => ranking(Function::Rank),
        udwf if *udwf == rank::dense_rank_udwf() => ranking(Function::DenseRank),
        udwf if *udwf == lead_lag::lag_udwf() => shift(1),
        udwf if *udwf == lead_lag::lead_udwf() => shift(-1),
        udwf if *udwf == nth_value::first_value_udwf() || *udwf == nth_value::nth_value_udwf() => pick(false),
        udwf if *udwf == nth_value::last_value_udwf() => pick(true),
        _ => None,
    }
}

impl FrameFunction {
    /// Wraps this function for a DataFusion plan, which passes it one whole partition at a time. The operands of a call
    /// are the function's own arguments, a filter, and then one peer sort key for each item of `peer_order`.
    pub fn udwf(self, peer_order: Vec<SortOptions>, returns: DataType) -> Arc<WindowUDF> {
        let directions = peer_order.iter().map(|order| format!(" {} {}", order.descending, order.nulls_first));
        let settings = format!("{self}{}", directions.collect::<String>());
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(WindowUDF::new_from_impl(Udwf { function: self, peer_order, returns, settings, signature }))
    }
}

/// A [`FrameFunction`] as DataFusion's user-defined window function.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Udwf {
    function: FrameFunction,
    peer_order: Vec<SortOptions>,
    returns: DataType,
    /// The function and the order as text, for fingerprints.
    pub settings: String,
    signature: Signature,
}

impl Udwf {
    /// Splits `operands` into the function's arguments, the filter and the peer keys.
    fn split<'a, T>(&self, operands: &'a [T]) -> (&'a [T], &'a T, &'a [T]) {
        let filter = operands.len() - self.peer_order.len() - 1;
        (&operands[..filter], &operands[filter], &operands[filter + 1..])
    }

    fn call(&self, operands: &[Expr]) -> FrameCall {
        let (args, filter, keys) = self.split(operands);
        let is_always_true = filter.as_literal() == Some(&ScalarValue::Boolean(Some(true)));
        let peers = keys.iter().zip(&self.peer_order);
        let peers = peers.map(|(key, order)| key.clone().sort(!order.descending, order.nulls_first));
        FrameCall {
            name: self.name().to_owned(),
            function: self.function.clone(),
            args: args.to_vec(),
            filter: (!is_always_true).then(|| filter.clone()),
            peers: self.function.uses_peers().then(|| peers.collect()),
        }
    }
}

impl WindowUDFImpl for Udwf {
    fn name(&self) -> &str {
        self.function.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(args.name(), self.returns.clone(), true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for Udwf {
    fn evaluate_all(&mut self, operands: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (args, filter, keys) = self.split(operands);
        let keys = SortKeys::new(rows, keys, keys.first().cloned().zip(self.peer_order.first().copied()))?;
        let input = FrameInput { args, filter: Some(filter.as_boolean()), keys: &keys };
        self.function.evaluate(&input, &mut [Slice::whole(rows)])
    }
}
