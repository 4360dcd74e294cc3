//! Uses a query's filters to skip Parquet row groups and pages.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{ArrayRef, BooleanArray, UInt64Array},
    datatypes::{FieldRef, SchemaRef},
};
use datafusion::{
    catalog::Session,
    common::{Column, DFSchema, ScalarValue, pruning::PruningStatistics},
    logical_expr::{Expr, expr_rewriter::unnormalize_col},
    physical_expr::{conjunction_opt, utils::collect_columns},
    physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder},
};
use ripple_storage::{Bounds, Pruner, Zones};

/// Builds a pruner from `filters`. Returns `None` if statistics cannot rule out any rows.
pub fn pruner(session: &dyn Session, schema: &SchemaRef, filters: &[Expr]) -> Option<Arc<dyn Pruner>> {
    let names = DFSchema::try_from(schema.clone()).ok()?;
    let compile = |filter: &Expr| session.create_physical_expr(unnormalize_col(filter.clone()), &names).ok();
    let filter = conjunction_opt(filters.iter().filter_map(compile))?;
    let columns = collect_columns(&filter).iter().map(|column| schema.fields()[column.index()].clone()).collect();
    let predicate = PruningPredicateBuilder::new().with_file_schema(schema.clone()).build(filter)?;
    Some(Arc::new(FilterPruner { predicate, columns }))
}

/// Keeps the row groups and pages whose statistics may satisfy `predicate`.
#[derive(Debug)]
struct FilterPruner {
    predicate: Arc<PruningPredicate>,
    columns: Vec<FieldRef>,
}

impl Pruner for FilterPruner {
    fn columns(&self) -> &[FieldRef] {
        &self.columns
    }

    fn keep(&self, zones: &Zones) -> Vec<bool> {
        self.predicate
            .prune(&ZoneStatistics { columns: &self.columns, zones })
            .unwrap_or_else(|_| vec![true; zones.len])
    }
}

/// Presents our statistics to DataFusion. It expects one row count for all columns, but the pages of different columns
/// differ in length. It only checks whether none or all of the rows are NULL, so each zone is reported as two rows, of
/// which zero, one or two are NULL.
struct ZoneStatistics<'a> {
    columns: &'a [FieldRef],
    zones: &'a Zones,
}

impl ZoneStatistics<'_> {
    fn bounds(&self, column: &Column) -> Option<&Bounds> {
        self.zones.columns[self.columns.iter().position(|field| *field.name() == column.name)?].as_ref()
    }
}

impl PruningStatistics for ZoneStatistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.bounds(column)?.min.clone())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.bounds(column)?.max.clone())
    }

    fn num_containers(&self) -> usize {
        self.zones.len
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let Bounds { nulls, rows, .. } = self.bounds(column)?;
        let of_two =
            |(nulls, rows): (Option<u64>, Option<u64>)| Some(u64::from(nulls? > 0) + u64::from(nulls? == rows?));
        Some(Arc::new(nulls.iter().zip(rows).map(of_two).collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_value(2, self.zones.len)))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
