//! Runs the Rust functions that users give to `reduce` and `scan`.

use std::{
    any::Any,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use arrow::{array::ArrayRef, buffer::NullBuffer, datatypes::DataType};
use datafusion::{
    common::{exec_datafusion_err, internal_err},
    error::{DataFusionError, Result},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Aggregator,
    running::{Running, Segment, running},
};
use crate::{
    kernel::UserFailure,
    metric::{
        fold::{Columns, FoldResult, FoldValue, Row},
        state::{put_bytes, take_bytes},
    },
};

/// A user's fold. The types of its state and its output are hidden, so that a plan can hold it.
#[derive(Clone)]
pub struct Fold {
    start: Arc<StartFn>,
    /// The type of its output.
    pub(in crate::metric) data_type: DataType,
    /// Whether its state can be saved.
    pub(in crate::metric) is_stored: bool,
}

/// Starts a fold over columns of these names.
type StartFn = dyn Fn(Arc<[String]>) -> Box<dyn Running> + Send + Sync;
/// The user's function, which updates a state of type `S` with one row and gives an output of type `T`.
type FoldFn<S, T> = dyn Fn(&mut S, Row<'_>) -> FoldResult<T> + Send + Sync;

/// Saves and restores a user's state. The format is MessagePack, because JSON would lose infinities, NaN, and maps
/// whose keys are not text.
struct Codec<S> {
    encode: fn(&S) -> Result<Vec<u8>, rmp_serde::encode::Error>,
    decode: fn(&[u8]) -> Result<S, rmp_serde::decode::Error>,
}

impl Fold {
    /// A fold whose state is never saved, for `reduce`.
    pub(in crate::metric) fn transient<S, T>(
        init: S,
        step: impl Fn(&mut S, Row<'_>) -> FoldResult<T> + Send + Sync + 'static,
    ) -> Self
    where
        S: Clone + Send + Sync + 'static,
        T: FoldValue,
    {
        Self::new(FoldDefinition { init, step: Box::new(step), codec: None })
    }

    /// A fold whose state is saved between runs, for `scan`.
    pub(in crate::metric) fn stored<S, T>(
        init: S,
        step: impl Fn(&mut S, Row<'_>) -> FoldResult<T> + Send + Sync + 'static,
    ) -> Self
    where
        S: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
        T: FoldValue,
    {
        let codec = Codec { encode: rmp_serde::to_vec_named::<S>, decode: |bytes| rmp_serde::from_slice(bytes) };
        Self::new(FoldDefinition { init, step: Box::new(step), codec: Some(codec) })
    }

    /// A fold that takes a batch at a time and saves its own state. `start` receives the names of the columns.
    pub fn in_batches(
        data_type: DataType,
        is_stored: bool,
        start: impl Fn(Arc<[String]>) -> Box<dyn Running> + Send + Sync + 'static,
    ) -> Self {
        Self { start: Arc::new(start), data_type, is_stored }
    }

    fn new<S: Clone + Send + Sync + 'static, T: FoldValue>(definition: FoldDefinition<S, T>) -> Self {
        let is_stored = definition.codec.is_some();
        let definition = Arc::new(definition);
        let start = move |names| running(FoldAggregator { definition: definition.clone(), names });
        Self { start: Arc::new(start), data_type: T::data_type(), is_stored }
    }

    /// Starts the fold over rows with these `columns`. Its errors name `metric`.
    pub(in crate::metric) fn start(&self, metric: &str, columns: Arc<[String]>) -> Box<dyn Running> {
        Box::new(PanicGuard { metric: metric.to_owned(), fold: (self.start)(columns) })
    }
}

impl fmt::Debug for Fold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fold({})", self.data_type)
    }
}

impl PartialEq for Fold {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.start, &other.start)
    }
}

/// What the user gave: the first state, the function, and for `scan` the way to save a state.
struct FoldDefinition<S, T> {
    init: S,
    step: Box<FoldFn<S, T>>,
    codec: Option<Codec<S>>,
}

/// A fold over rows whose columns have these `names`.
struct FoldAggregator<S, T> {
    definition: Arc<FoldDefinition<S, T>>,
    names: Arc<[String]>,
}

impl<S, T> FoldAggregator<S, T> {
    /// The way to save this fold's state, which only `scan` has.
    fn codec(&self) -> Result<&Codec<S>> {
        self.definition.codec.as_ref().map_or_else(|| internal_err!("the state of `reduce` is never stored"), Ok)
    }
}

impl<S: Clone + Send + Sync + 'static, T: FoldValue> Aggregator for FoldAggregator<S, T> {
    /// The user's state, and the output for the last row.
    type State = (S, Option<T>);
    type Input = Columns;
    type Output = Vec<Option<T>>;

    fn init(&self) -> Self::State {
        (self.definition.init.clone(), None)
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Columns> {
        Ok(Columns::new(self.names.clone(), args.to_vec()))
    }

    fn rows_to_add(&self, _: &[ArrayRef]) -> Option<NullBuffer> {
        None
    }

    fn add(&self, (state, last): &mut Self::State, columns: &Columns, index: usize, _: i64) -> Result<()> {
        *last =
            (self.definition.step)(state, Row { columns, index }).map_err(|error| exec_datafusion_err!("{error}"))?;
        Ok(())
    }

    fn output(&self) -> Self::Output {
        Vec::new()
    }

    fn emit(&self, (_, last): &Self::State, output: &mut Self::Output) -> Result<()> {
        output.push(last.clone());
        Ok(())
    }

    fn finish(&self, output: Self::Output) -> Result<ArrayRef> {
        Ok(T::array(output))
    }

    fn save(&self, (state, _): &Self::State, out: &mut Vec<u8>) -> Result<()> {
        let bytes = (self.codec()?.encode)(state)
            .map_err(|error| exec_datafusion_err!("its state cannot be saved: {error}"))?;
        put_bytes(out, &bytes);
        Ok(())
    }

    fn load(&self, (state, _): &mut Self::State, bytes: &mut &[u8]) -> Result<()> {
        *state = (self.codec()?.decode)(take_bytes(bytes)?).map_err(|error| {
            exec_datafusion_err!(
                "its saved state cannot be read ({error}); if the state's type changed, raise its version"
            )
        })?;
        Ok(())
    }
}

/// Turns a panic in the user's code into an error, and names the metric in every error.
struct PanicGuard {
    metric: String,
    fold: Box<dyn Running>,
}

impl PanicGuard {
    /// `error` with the metric's name. It keeps the user's own error, if it has one.
    fn named(&self, error: &DataFusionError) -> DataFusionError {
        let failed = format!("the fold `{}` failed", self.metric);
        match error {
            DataFusionError::External(own) if let Some(UserFailure { message, cause }) = own.downcast_ref() => {
                UserFailure { message: format!("{failed}: {message}"), cause: cause.clone() }.into()
            }
            _ => exec_datafusion_err!("{failed}: {}", error.message()),
        }
    }
}

impl Running for PanicGuard {
    fn run(&mut self, args: &[ArrayRef], segments: &mut [Segment<'_>]) -> Result<ArrayRef> {
        // The error ends the run, so nothing sees a state that the panic left half changed.
        match catch_unwind(AssertUnwindSafe(|| self.fold.run(args, segments))) {
            Ok(result) => result.map_err(|error| self.named(&error)),
            Err(panic) => Err(exec_datafusion_err!("the fold `{}` panicked: {}", self.metric, message(&*panic))),
        }
    }
}

/// The message that a panic was raised with.
fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
