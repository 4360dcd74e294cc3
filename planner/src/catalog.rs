//! The tables that a plan reads. A plan names its tables but not their versions, so it can be reused in later runs.

use std::{fmt::Debug, sync::Arc};

use arrow::datatypes::SchemaRef;
use datafusion::{
    catalog::{Session, TableProvider},
    common::internal_datafusion_err,
    logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType},
    physical_plan::ExecutionPlan,
};
use ripple_functions::user::UserFunction;

use crate::{Result, error::invalid, recipe::TableRef};

/// Resolves table names while a definition is planned.
pub trait Catalog {
    /// Finds `pond.table`, or a bare `table`, in any letter case.
    fn table(&self, reference: TableRef) -> Result<Arc<SourceTable>>;

    /// The functions that the user has registered. Of several with one name, the last counts.
    fn functions(&self) -> &[UserFunction] {
        &[]
    }

    /// The view called `reference`, if that is a view and not a table.
    fn view(&self, _reference: TableRef) -> Result<Option<View>> {
        Ok(None)
    }

    /// The table that has the rows of the file at `path`, if the caller has read that file for this query.
    fn file(&self, _path: &str) -> Option<Arc<SourceTable>> {
        None
    }

    /// The values that name the columns of a `PIVOT` with no list of them. `query` gives them as one row with one list of text.
    fn pivot_values(&self, _query: LogicalPlan) -> Result<Vec<String>> {
        Err(invalid!("a PIVOT here must list its values with IN (…)"))
    }
}

/// A named query, which is planned as a part of each query that reads it.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct View {
    /// The owning Pond, spelled as stored. The bare table names in `sql` belong to it.
    pub pond: String,
    /// The view, spelled as stored.
    pub name: String,
    /// Its query.
    pub sql: String,
}

impl View {
    /// Its name, as `pond.view`.
    pub fn full_name(&self) -> String {
        TableRef::new(&self.pond, &self.name).to_string()
    }
}

/// The name and columns of a table that a plan reads. It is the table provider of the plan's `TableScan` nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SourceTable {
    /// The owning Pond, spelled as stored.
    pub pond: String,
    /// The table, spelled as stored.
    pub table: String,
    /// Its columns. All are nullable; text is `Utf8`, and timestamps are in microseconds or nanoseconds.
    pub schema: SchemaRef,
    /// The columns of its primary key, in which NULL is an ordinary value. Empty if it has none.
    pub pk: Vec<usize>,
    /// The names of its DECIMAL(38,0) columns that SQL reads as HUGEINT.
    pub hugeint_columns: Vec<String>,
}

/// Reads tables when DataFusion executes a plan.
pub trait Scanner: Debug + Send + Sync {
    /// A plan that reads the `projection` of `table`. It may use `filters` to skip rows but does not have to, because
    /// DataFusion applies them again.
    fn scan(
        &self,
        session: &dyn Session,
        table: &SourceTable,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>>;
}

/// The session extension through which a [`SourceTable`] finds its [`Scanner`].
#[derive(Debug)]
pub struct BoundScanner(pub Arc<dyn Scanner>);

#[async_trait::async_trait]
impl TableProvider for SourceTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let scanner = session.config().get_extension::<BoundScanner>();
        let scanner = scanner.ok_or_else(|| internal_datafusion_err!("this session cannot read tables"))?;
        scanner.0.scan(session, self, projection, filters)
    }
}
