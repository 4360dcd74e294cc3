//! The builder: joins, filters, computed columns, aggregates and running values, kept up to date from changes.

mod terminal;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::{
    dataframe::DataFrame,
    logical_expr::{Expr, LogicalPlanBuilder},
};
use futures::executor::block_on_stream;
use ripple_planner::{
    duckdb_type_name, ibis_type_name,
    metric::{Acc, Agg},
    recipe::{FrameFunction, How, Recipe, Root, Step, Terminal},
};

pub use self::terminal::{Append, Merge, Overwrite};
use crate::{Error, IntoNames, On, Pond, Result, Rows, run::PondRun, source::BoundPlan};

/// A table described over other tables. Start one with [`Pond::trickle`] or [`Pond::query`], and finish it with
/// [`merge`](Self::merge) or [`append`](Self::append).
///
/// Nothing runs, and nothing is checked, until a terminal is awaited; a misuse is then an
/// [`ErrorKind::Build`](crate::ErrorKind::Build). Builders are values, so a shared start can be cloned and branched.
///
/// Expressions are in DuckDB's dialect. Sources are called `s0`, `s1` and so on from left to right, unless they have an
/// [`alias`](Self::alias); a bare column name works wherever it is unambiguous.
///
/// ```
/// use ripple_engine::acc;
/// # use ripple_engine::{Catchment, Wait};
/// # let folder = tempfile::tempdir().unwrap();
/// # async {
/// # let catchment = Catchment::open(&folder).await?;
///
/// let pond = catchment.begin("bank").await?;
/// let entries = catchment.query("SELECT range AS id, range % 2 AS account, 25 AS cents FROM range(6)").await?;
/// pond.append_table("entry", entries).pk("id").await?;
/// let balances = pond
///     .trickle("entry")
///     .along("id")
///     .accumulate("account", [("balance", acc::sum("cents"))])
///     .merge("balance")
///     .pk("id")
///     .await?;
/// assert!(balances.was_changed());
/// assert_eq!(balances.filter("balance = 75").count().await?, 2);
/// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
/// ```
#[derive(Debug, Clone)]
pub struct Builder {
    pond: Pond,
    recipe: Recipe,
    /// Whether the write that returned this builder changed its table. `None` if no write returned it.
    changed: Option<bool>,
    /// The first wrong call that the recipe cannot record. It is reported when the builder is used.
    first_error: Option<Error>,
}

/// A builder that has its group columns but no metrics yet. Made by [`Builder::group_by`].
#[derive(Debug, Clone)]
#[must_use = "call `aggregate` on it"]
pub struct Grouped {
    builder: Builder,
    by: Vec<String>,
}

/// A builder's output columns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutputSchema {
    arrow: SchemaRef,
}

impl Pond {
    /// Starts a builder on a table: an append or merge Trickle, a plain table, or a view.
    #[must_use]
    pub fn trickle(&self, reference: impl Into<String>) -> Builder {
        Builder::new(self.clone(), Root::Trickle { reference: reference.into(), p: None })
    }

    /// Starts a builder on a whole query in DuckDB's dialect, which names its tables directly. Finish it with a
    /// terminal. Its output needs no pk, and without one may hold duplicate rows.
    #[must_use]
    pub fn query(&self, sql: impl Into<String>) -> Builder {
        Builder::new(self.clone(), Root::Query { sql: sql.into(), p: None })
    }
}

impl Builder {
    fn new(pond: Pond, root: Root) -> Self {
        Self { pond, recipe: Recipe { root, steps: Vec::new() }, changed: None, first_error: None }
    }

    fn with_step(mut self, step: Step) -> Self {
        self.recipe.steps.push(step);
        self
    }

    /// Records a wrong call, unless an earlier one is already recorded.
    fn with_error(mut self, message: &str) -> Self {
        self.first_error.get_or_insert_with(|| Error::build(message));
        self
    }

    /// Recomputes the output in full when a run's changes touch more than `p` of the rows of this builder's first
    /// source, or for a whole query of any of its tables. An update touches one row. 1.0 never does.
    /// By default the cost decides.
    #[must_use]
    pub fn p(mut self, p: f64) -> Self {
        match &mut self.recipe.root {
            Root::Trickle { p: threshold, .. } | Root::Query { p: threshold, .. } => *threshold = Some(p),
            Root::Chained { .. } => {
                return self.with_error("the table that a chain continues from has no threshold; leave out `p`");
            }
        }
        self
    }

    /// Names the source, so that expressions can say `name.column`. A [`sql`](Self::sql) step selects from this name.
    #[must_use]
    pub fn alias(self, name: impl Into<String>) -> Self {
        self.with_step(Step::Alias(name.into()))
    }

    /// Joins `other`, a source or itself a chain of joins, on equal keys: a name that both sides have, several such
    /// names, or [`On::pairs`]. NULL keys match nothing. A key with one name on both sides comes out once.
    #[must_use]
    pub fn join(mut self, other: Self, on: impl Into<On>, how: How) -> Self {
        if !self.pond.is_same_run(&other.pond) {
            return self.with_error("the two sides of a join belong to different runs; start both from one Pond");
        }
        self.first_error = self.first_error.or(other.first_error);
        self.with_step(Step::Join { other: Box::new(other.recipe), on: on.into().0, how })
    }

    /// Keeps the rows for which `predicate` is true. Like `mutate` and `select`, it applies after all of the joins.
    #[must_use]
    pub fn filter(self, predicate: impl Into<String>) -> Self {
        self.with_step(Step::Filter(predicate.into()))
    }

    /// Adds columns, each a name and an expression. One that has an existing column's name takes its place. The columns
    /// of one call cannot refer to each other.
    #[must_use]
    pub fn mutate(self, columns: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.with_step(Step::Mutate(named(columns, Into::into)))
    }

    /// Sets the output's columns with a SQL select list.
    #[must_use]
    pub fn select(self, projection: impl Into<String>) -> Self {
        self.with_step(Step::Select(projection.into()))
    }

    /// Gives one row for each group of `by`, with [`agg`](crate::agg) metrics. Only [`merge`](Self::merge) can follow,
    /// and its pk defaults to `by`.
    #[must_use]
    pub fn aggregate(self, by: impl IntoNames, metrics: impl IntoIterator<Item = (impl Into<String>, Agg)>) -> Self {
        self.with_step(Step::Aggregate { by: by.into_names(), metrics: named(metrics, |metric| metric) })
    }

    /// `group_by(by).aggregate(metrics)` is the same as `aggregate(by, metrics)`.
    pub fn group_by(self, by: impl IntoNames) -> Grouped {
        Grouped { builder: self, by: by.into_names() }
    }

    /// Declares the column that orders each group, for [`accumulate`](Self::accumulate) and `agg::reduce`.
    #[must_use]
    pub fn along(self, column: impl Into<String>) -> Self {
        self.with_step(Step::Along(column.into()))
    }

    /// Adds [`acc`](crate::acc) metrics to every row, running in [`along`](Self::along) order within each group of
    /// `by`. Pass `()` for one group.
    #[must_use]
    pub fn accumulate(self, by: impl IntoNames, metrics: impl IntoIterator<Item = (impl Into<String>, Acc)>) -> Self {
        self.with_step(Step::Accumulate { by: by.into_names(), metrics: named(metrics, |metric| metric) })
    }

    /// Runs any query over the result so far, which it selects from by the builder's [`alias`](Self::alias).
    #[must_use]
    pub fn sql(self, query: impl Into<String>) -> Self {
        self.with_step(Step::Sql(query.into()))
    }

    /// As [`sql`](Self::sql), written against DataFusion's `DataFrame`. `transform` only describes: it must not collect.
    #[must_use]
    pub fn frame(
        self,
        transform: impl Fn(DataFrame) -> datafusion::error::Result<DataFrame> + Send + Sync + 'static,
    ) -> Self {
        self.with_step(Step::Frame(FrameFunction(Arc::new(transform))))
    }

    /// The output's columns, without computing or writing anything.
    ///
    /// # Errors
    /// [`ErrorKind::Build`](crate::ErrorKind::Build) if the builder is misused.
    pub async fn schema(&self) -> Result<OutputSchema> {
        self.read(|_, bound, _| Ok(OutputSchema { arrow: bound.schema() })).await
    }

    /// The output's columns, each with its Ibis type string.
    ///
    /// # Errors
    /// [`ErrorKind::Build`](crate::ErrorKind::Build) if the builder is misused, or Ibis has no name for a type.
    pub async fn to_ibis_schema(&self) -> Result<Vec<(String, String)>> {
        let schema = self.schema().await?.arrow;
        schema.fields().iter().map(|field| Ok((field.name().clone(), ibis_type_name(field.data_type())?))).collect()
    }

    /// Computes all rows of the result now, without using or writing any stored state.
    ///
    /// # Errors
    /// [`ErrorKind::Build`](crate::ErrorKind::Build) if the builder is misused. If an expression fails on some row, the
    /// returned stream yields the error.
    pub async fn rows(&self) -> Result<Rows> {
        self.read(|run, bound, _| run.shared.full.rows(&run.shared.env.metered(), &bound)).await
    }

    /// How many rows the result has now. For a bare source or a table just written, that is read from the manifest;
    /// after `aggregate`, the groups are counted without their metrics.
    ///
    /// # Errors
    /// [`ErrorKind::Build`](crate::ErrorKind::Build) if the builder is misused, and
    /// [`Query`](crate::ErrorKind::Query) if an expression fails on some row.
    pub async fn count(&self) -> Result<u64> {
        self.read(|run, mut bound, recipe| {
            let is_bare = !matches!(recipe.root, Root::Query { .. })
                && bound.views.is_empty()
                && recipe.steps.iter().all(|step| matches!(step, Step::Alias(_)));
            if let (true, [source]) = (is_bare, &bound.sources_in_order()?[..])
                && source.is_rows()
            {
                return Ok(source.size());
            }
            // When no column is selected, DataFusion computes only what decides which rows exist.
            let plan = Arc::make_mut(&mut bound.plan);
            plan.logical = LogicalPlanBuilder::from(plan.logical.clone()).project(Vec::<Expr>::new())?.build()?;
            block_on_stream(run.shared.full.rows(&run.shared.env, &bound)?)
                .map(|rows| Ok(rows?.num_rows() as u64))
                .sum()
        })
        .await
    }

    /// Whether the terminal that returned this builder changed its table. False for any other builder.
    pub fn was_changed(&self) -> bool {
        self.changed == Some(true)
    }

    /// Plans the builder for reading, and calls `read` with the plan on one of the engine's threads.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&PondRun, BoundPlan, &Recipe) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let recipe = self.checked_recipe()?;
        self.pond
            .spawn_with_run(move |run, ripple| read(run, run.bind(ripple, &recipe, &Terminal::Read)?, &recipe))
            .await
    }

    /// The recipe, or the first wrong call that was recorded.
    fn checked_recipe(&self) -> Result<Recipe> {
        self.first_error.clone().map_or_else(|| Ok(self.recipe.clone()), Err)
    }
}

impl Grouped {
    /// Gives one row for each group, as [`Builder::aggregate`] does.
    #[must_use]
    pub fn aggregate(self, metrics: impl IntoIterator<Item = (impl Into<String>, Agg)>) -> Builder {
        self.builder.aggregate(self.by, metrics)
    }
}

impl OutputSchema {
    /// Each column's name and DuckDB type name, such as `("revenue", "DECIMAL(18,2)")`.
    pub fn columns(&self) -> Vec<(String, String)> {
        self.arrow.fields().iter().map(|field| (field.name().clone(), duckdb_type_name(field.data_type()))).collect()
    }

    /// The same columns as an Arrow schema.
    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }
}

/// Collects pairs of a name and an item, applying `convert` to each item.
fn named<T, U>(items: impl IntoIterator<Item = (impl Into<String>, T)>, convert: impl Fn(T) -> U) -> Vec<(String, U)> {
    items.into_iter().map(|(name, item)| (name.into(), convert(item))).collect()
}
