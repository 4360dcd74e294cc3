//! Our aggregates as DataFusion functions.

use std::{fmt, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, BinaryBuilder, BooleanArray},
    datatypes::{DataType, Field, FieldRef},
};
use datafusion::{
    common::ScalarValue,
    error::Result,
    logical_expr::{
        Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
        function::{AccumulatorArgs, StateFieldsArgs},
        utils::{AggregateOrderSensitivity, format_state_name},
    },
};

use super::{aggregator::grouped::Accumulators, function::AggFunction};

impl AggFunction {
    /// This function for a DataFusion plan.
    pub fn udaf(self) -> Arc<AggregateUDF> {
        self.udaf_for(Phase::Complete)
    }

    /// This function split in two, for arguments of `types`. The first function gives a group's state, and the second
    /// merges such states into the result.
    pub fn in_two_steps(self, types: Vec<DataType>) -> (Arc<AggregateUDF>, Arc<AggregateUDF>) {
        (self.udaf_for(Phase::Partial), self.udaf_for(Phase::Merge(types)))
    }

    /// The DataFusion function that does one part of this function's work.
    fn udaf_for(self, phase: Phase) -> Arc<AggregateUDF> {
        let aliases = self.sql_names()[1..].iter().map(ToString::to_string).collect();
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(AggregateUDF::new_from_impl(Udaf { function: self, phase, aliases, signature }))
    }

    /// The function behind `udaf`, if it is one of ours.
    pub fn of_udaf(udaf: &AggregateUDF) -> Option<Self> {
        udaf.inner().downcast_ref::<Udaf>().filter(|udaf| udaf.phase == Phase::Complete).map(|udaf| udaf.function)
    }
}

/// The part of an aggregate's work that a call does.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Phase {
    /// It reads rows, and gives the result.
    Complete,
    /// It reads rows, and gives their saved state.
    Partial,
    /// It reads saved states, and gives the result. The original rows had arguments of these types.
    Merge(Vec<DataType>),
}

/// An [`AggFunction`] as DataFusion's user-defined aggregate function.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Udaf {
    function: AggFunction,
    phase: Phase,
    aliases: Vec<String>,
    signature: Signature,
}

impl Udaf {
    /// The accumulators for one call. `retracts` says whether rows will also be removed, as in a sliding window.
    fn groups(&self, args: &AccumulatorArgs, retracts: bool) -> Result<GroupStates> {
        let types = match &self.phase {
            Phase::Merge(types) => types.clone(),
            _ => args.expr_fields.iter().map(|field| field.data_type().clone()).collect(),
        };
        GroupStates::new(Setup {
            function: self.function,
            phase: self.phase.clone(),
            types,
            distinct: args.is_distinct,
            retracts,
        })
    }
}

impl AggregateUDFImpl for Udaf {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        match &self.phase {
            Phase::Complete => self.function.data_type(self.name(), args),
            Phase::Partial => Ok(DataType::Binary),
            Phase::Merge(types) => self.function.data_type(self.name(), types),
        }
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        match self.function {
            AggFunction::Count | AggFunction::RegrCount => Ok(0i64.into()),
            _ => data_type.try_into(),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "state"), DataType::Binary, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup::new(self.groups(&args, false)?)))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup::new(self.groups(&args, true)?)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups(&args, false)?))
    }
}

/// All that is needed to make the accumulators of a call.
#[derive(Debug, Clone)]
struct Setup {
    function: AggFunction,
    phase: Phase,
    types: Vec<DataType>,
    distinct: bool,
    retracts: bool,
}

/// Adapts our [`Accumulators`] to DataFusion's interface for many groups.
struct GroupStates {
    setup: Setup,
    accumulators: Box<dyn Accumulators>,
    /// The number of groups.
    len: usize,
}

impl GroupStates {
    fn new(setup: Setup) -> Result<Self> {
        let accumulators = setup.function.accumulators_for(&setup.types, setup.distinct, setup.retracts)?;
        Ok(Self { setup, accumulators, len: 0 })
    }

    fn resize(&mut self, len: usize) {
        self.len = len;
        self.accumulators.resize(len);
    }

    /// The saved states of the first `groups` groups.
    fn states(&self, groups: usize) -> Result<ArrayRef> {
        let mut states = BinaryBuilder::with_capacity(groups, 8 * groups);
        let mut state = Vec::new();
        for group in 0..groups {
            state.clear();
            self.accumulators.save(group, &mut state)?;
            states.append_value(&state);
        }
        Ok(Arc::new(states.finish()))
    }

    /// What the call gives for the first `groups` groups: their results, or their states if it is only partial.
    fn results(&self, groups: usize) -> Result<ArrayRef> {
        if self.setup.phase == Phase::Partial { self.states(groups) } else { self.accumulators.evaluate(0..groups) }
    }

    /// Computes `column` for the groups that DataFusion asks for, and then removes those groups.
    fn emit(&mut self, emit_to: EmitTo, column: impl FnOnce(&Self, usize) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let groups = if let EmitTo::First(groups) = emit_to { groups } else { self.len };
        let column = column(self, groups)?;
        self.accumulators.drop_first(groups);
        self.len -= groups;
        Ok(column)
    }
}

impl GroupsAccumulator for GroupStates {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        len: usize,
    ) -> Result<()> {
        if matches!(self.setup.phase, Phase::Merge(_)) {
            return self.merge_batch(args, groups, len);
        }
        self.resize(len);
        let weights = match filter {
            Some(filter) => filter.iter().map(|passes| i64::from(passes == Some(true))).collect(),
            None => vec![1; groups.len()],
        };
        self.accumulators.update(args, groups, &weights)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], len: usize) -> Result<()> {
        self.resize(len);
        let states = states[0].as_binary::<i32>().iter().zip(groups);
        states
            .filter_map(|(state, group)| Some((state?, *group)))
            .try_for_each(|(mut state, group)| self.accumulators.load(group, &mut state))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.emit(emit_to, Self::results)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(emit_to, Self::states)?])
    }

    fn convert_to_state(&self, args: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut each = Self::new(self.setup.clone())?;
        let rows = args[0].len();
        each.update_batch(args, &Vec::from_iter(0..rows), filter, rows)?;
        each.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.accumulators.size()
    }
}

/// The accumulator of a single group. DataFusion needs it for an aggregate without keys and for a window's frame.
struct OneGroup(GroupStates);

impl OneGroup {
    fn new(mut groups: GroupStates) -> Self {
        groups.resize(1);
        Self(groups)
    }
}

impl fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.setup.fmt(f)
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(args, &vec![0; args[0].len()], None, 1)
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        let rows = args[0].len();
        self.0.accumulators.update(args, &vec![0; rows], &vec![-1; rows])
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.setup.retracts
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.accumulators.evaluate(0..1)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.0.states(1)?, 0)?])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.size()
    }
}
