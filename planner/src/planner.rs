//! The planner's entry points.

use std::sync::Arc;

use datafusion::{
    common::DFSchema,
    execution::{SessionState, SessionStateBuilder, runtime_env::RuntimeEnv},
    logical_expr::{Expr, execution_props::ExecutionProps, simplify::SimplifyContext},
    optimizer::simplify_expressions::ExprSimplifier,
    physical_expr::{PhysicalExpr, create_physical_expr},
    prelude::SessionConfig,
};

use crate::{
    Plan, Result, builder,
    catalog::Catalog,
    recipe::{Recipe, Terminal},
    session,
    sql::limits::with_deep_stack,
};

/// Plans definitions, and prepares DataFusion to run them. It holds nothing, so making one is free.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Planner;

impl Planner {
    /// A planner.
    pub fn new() -> Self {
        Self
    }

    /// Checks a definition, and resolves its names and types.
    ///
    /// # Errors
    ///
    /// If the definition is wrong or past a limit, or the catalog lacks one of its tables.
    pub fn plan(&self, recipe: &Recipe, terminal: &Terminal, catalog: &dyn Catalog) -> Result<Plan> {
        with_deep_stack(|| builder::plan(self, recipe, terminal, catalog))
    }

    /// A session in which `create_physical_plan` gives a [`Plan`]'s rows, the same as its circuit's.
    pub fn session(&self, config: SessionConfig, runtime: Arc<RuntimeEnv>) -> SessionState {
        session::state(config, runtime)
    }

    /// The session of the `DataFrame` that a `frame` step is given.
    pub(crate) fn frame_session(&self) -> SessionState {
        SessionStateBuilder::new_with_default_features().build()
    }

    /// Makes an expression over `schema` ready to evaluate.
    ///
    /// # Errors
    ///
    /// If it reads a column that `schema` lacks, or its types do not fit.
    pub fn compile(&self, expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        let expr = match expr {
            Expr::Column(_) | Expr::Literal(..) => expr.clone(),
            _ => {
                let context =
                    SimplifyContext::builder().with_schema(Arc::new(schema.clone())).with_current_time().build();
                let coerced = ExprSimplifier::new(context.clone()).coerce(expr.clone(), schema)?;
                session::executable(coerced, &context)?.data
            }
        };
        Ok(create_physical_expr(&expr, schema, &ExecutionProps::new(), &Default::default())?)
    }
}
