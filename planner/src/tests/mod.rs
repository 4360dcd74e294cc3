//! Tests of the planner's front end, on tables held in memory.

mod answers;
mod builder;
mod limits;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch},
    compute::concat_batches,
    datatypes::Schema,
};
use datafusion::{
    catalog::Session,
    datasource::memory::MemorySourceConfig,
    logical_expr::Expr,
    physical_plan::{ExecutionPlan, collect},
    prelude::SessionConfig,
};

use crate::{
    Error, Plan, Result,
    catalog::{BoundScanner, Catalog, Scanner, SourceTable},
    dialect::cast::print,
    recipe::{Recipe, Root, Terminal},
};

/// The tables of the Pond `src`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tables(Vec<(Arc<SourceTable>, RecordBatch)>);

/// The recipe of one SQL query.
pub(crate) fn query(sql: &str) -> Recipe {
    Recipe { root: Root::Query { sql: sql.to_owned(), p: Some(0.3) }, steps: vec![] }
}

impl Tables {
    /// Adds a table that holds the result of `sql`.
    pub(crate) fn with(mut self, name: &str, sql: &str) -> Self {
        let rows = self.run(&self.read(&query(sql)).unwrap()).unwrap();
        let fields = rows.schema_ref().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let rows = RecordBatch::try_new(schema.clone(), rows.columns().to_vec()).unwrap();
        self.0.push((
            Arc::new(SourceTable {
                pond: "src".into(),
                table: name.into(),
                schema,
                pk: vec![],
                hugeint_columns: vec![],
            }),
            rows,
        ));
        self
    }

    /// Plans `recipe` for reading.
    pub(crate) fn read(&self, recipe: &Recipe) -> Result<Plan> {
        crate::plan(recipe, &Terminal::Read, self)
    }

    /// Runs `plan` with DataFusion.
    fn run(&self, plan: &Plan) -> Result<RecordBatch> {
        self.run_with(plan, SessionConfig::new().with_target_partitions(2))
    }

    fn run_with(&self, plan: &Plan, config: SessionConfig) -> Result<RecordBatch> {
        let scanner = Arc::new(BoundScanner(Arc::new(self.clone())));
        let session = crate::session(config.with_extension(scanner), Arc::default(), chrono::Utc::now());
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let physical = session.create_physical_plan(&plan.logical).await?;
            Ok(concat_batches(&physical.schema(), &collect(physical, session.task_ctx()).await?)?)
        })
    }

    /// Each row of a result as a line of text.
    fn lines(&self, plan: &Plan) -> Result<Vec<String>> {
        self.lines_with(plan, SessionConfig::new().with_target_partitions(2))
    }

    fn lines_with(&self, plan: &Plan, config: SessionConfig) -> Result<Vec<String>> {
        let rows = self.run_with(plan, config)?;
        let cell = |column: &ArrayRef, row| print(column, row).unwrap().replace('\n', "\\n");
        let line = |row| rows.columns().iter().map(|column| cell(column, row)).collect::<Vec<_>>().join(" | ");
        Ok((0..rows.num_rows()).map(line).collect())
    }
}

impl Catalog for Tables {
    fn table(&self, reference: crate::recipe::TableRef) -> Result<Arc<SourceTable>> {
        let name = reference.table;
        let found = self.0.iter().find(|(table, _)| table.table.eq_ignore_ascii_case(name));
        found.map(|(table, _)| table.clone()).ok_or_else(|| Error::Invalid(format!("there is no table `{name}`")))
    }
}

impl Scanner for Tables {
    /// Gives the second half of the rows first, in a partition of its own, so that no test can pass by relying on their
    /// order.
    fn scan(
        &self,
        _: &dyn Session,
        table: &SourceTable,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let (_, rows) = self.0.iter().find(|(known, _)| **known == *table).unwrap();
        let half = rows.num_rows() / 2;
        let partitions = [vec![rows.slice(half, rows.num_rows() - half)], vec![rows.slice(0, half)]];
        Ok(MemorySourceConfig::try_new_exec(&partitions, rows.schema(), projection.cloned())?)
    }
}
