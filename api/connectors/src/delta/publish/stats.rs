//! The statistics by which readers skip a file.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, StructArray},
    datatypes::{DataType, Date32Type, Float32Type, Float64Type, TimestampMicrosecondType},
};
use delta_kernel::{
    FilteredEngineData, KernelResult,
    engine::{arrow_data::ArrowEngineData, to_json_bytes},
    expressions::ColumnName,
};
use delta_kernel_default_engine::stats::FileStatsAccumulator;

use super::columns::Columns;

/// How many of the first columns have statistics. This is Delta's default.
const COLUMNS_WITH_STATS: usize = 32;
/// The days of the years 1 to 9999, which are all that readers can parse.
const READABLE_DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Collects the statistics of one file.
pub struct Stats(FileStatsAccumulator);

impl Stats {
    pub fn new(columns: &Columns) -> Self {
        let plain = columns.schema().fields().iter().filter(|field| !field.data_type().is_nested());
        let names: Vec<_> = plain.take(COLUMNS_WITH_STATS).map(|field| ColumnName::new([field.name()])).collect();
        Self(FileStatsAccumulator::new(&names, &columns.delta))
    }

    pub fn add(&mut self, rows: &RecordBatch) -> KernelResult<()> {
        self.0.merge(rows)
    }

    /// The statistics as JSON, or `None` if there were no rows.
    pub fn finish(self) -> KernelResult<Option<String>> {
        let Some(stats) = self.0.finish()? else { return Ok(None) };
        let bounds: Vec<_> = ["minValues", "maxValues"].iter().filter_map(|name| stats.column_by_name(name)).collect();
        let is_readable_column =
            |name: &str| bounds.iter().filter_map(|bound| bound.as_struct().column_by_name(name)).all(is_readable);
        let mut sections = Vec::new();
        for (field, section) in stats.fields().iter().zip(stats.columns()) {
            if !matches!(field.name().as_str(), "minValues" | "maxValues") {
                sections.push((field.name(), section.clone()));
                continue;
            }
            let columns =
                section.as_struct().fields().iter().cloned().zip(section.as_struct().columns().iter().cloned());
            let kept: Vec<_> = columns.filter(|(field, _)| is_readable_column(field.name())).collect();
            sections.extend((!kept.is_empty()).then(|| (field.name(), Arc::new(StructArray::from(kept)) as ArrayRef)));
        }
        let row = Box::new(ArrowEngineData::new(RecordBatch::try_from_iter(sections)?));
        let json = to_json_bytes(std::iter::once(Ok(FilteredEngineData::with_all_rows_selected(row))))?;
        Ok(Some(String::from_utf8_lossy(&json).trim_end().to_owned()))
    }
}

/// Whether JSON can hold the one value of `bound`. It has no NaN and no infinity.
fn is_readable(bound: &ArrayRef) -> bool {
    match bound.data_type() {
        _ if bound.is_null(0) => true,
        DataType::Float32 => bound.as_primitive::<Float32Type>().value(0).is_finite(),
        DataType::Float64 => bound.as_primitive::<Float64Type>().value(0).is_finite(),
        DataType::Date32 => READABLE_DAYS.contains(&bound.as_primitive::<Date32Type>().value(0).into()),
        DataType::Timestamp(..) => READABLE_DAYS
            .contains(&bound.as_primitive::<TimestampMicrosecondType>().value(0).div_euclid(MICROS_PER_DAY)),
        _ => true,
    }
}
