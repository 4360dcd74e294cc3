//! Skips row groups and pages whose statistics show that they hold no wanted row.

use std::{fmt::Debug, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, UInt32Array, UInt64Array},
    compute::take,
    datatypes::{DataType, FieldRef},
};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection, statistics::StatisticsConverter};

use crate::schema::cast_exactly;

/// Decides from statistics which parts of a file cannot hold a wanted row.
pub trait Pruner: Debug + Send + Sync {
    /// The columns whose bounds it needs.
    fn columns(&self) -> &[FieldRef];
    /// For each zone, whether it may hold a wanted row.
    fn keep(&self, zones: &Zones) -> Vec<bool>;
}

/// The statistics of several *zones*. A zone is a range of rows that is read or skipped as a whole.
#[derive(Debug)]
pub struct Zones {
    /// The number of zones.
    pub len: usize,
    /// For each of the pruner's columns, its bounds if the file has any.
    pub columns: Vec<Option<Bounds>>,
}

/// One column's statistics in each zone, taken from the row group or page that the zone lies in. NULL means unknown.
#[derive(Debug)]
pub struct Bounds {
    /// No value is less.
    pub min: ArrayRef,
    /// No value is greater.
    pub max: ArrayRef,
    /// How many of `rows` are NULL.
    pub nulls: UInt64Array,
    /// The number of rows in the row group or page.
    pub rows: UInt64Array,
}

/// Which rows of a row group to read.
pub enum Selection {
    Nothing,
    Pages(RowSelection),
    Everything,
}

/// Selects the rows of a row group that no pruner rules out. Statistics that cannot be read rule nothing out.
pub fn select(file: &ArrowReaderMetadata, row_group: usize, pruners: &[Arc<dyn Pruner>]) -> Selection {
    let keeps_group = |pruner: &Arc<dyn Pruner>| {
        let columns = pruner.columns().iter().map(|field| group_bounds(file, row_group, field)).collect();
        pruner.keep(&Zones { len: 1, columns }) != [false]
    };
    if !pruners.iter().all(keeps_group) {
        return Selection::Nothing;
    }
    let pages = pruners.iter().filter_map(|pruner| select_pages(file, row_group, &**pruner));
    match pages.reduce(|a, b| a.intersection(&b)) {
        Some(pages) if !pages.selects_any() => Selection::Nothing,
        Some(pages) if pages.skipped_row_count() > 0 => Selection::Pages(pages),
        _ => Selection::Everything,
    }
}

/// Selects the pages that `pruner` may want. The pages of different columns end at different rows, so a new zone starts
/// wherever a page of any column starts.
fn select_pages(file: &ArrowReaderMetadata, row_group: usize, pruner: &dyn Pruner) -> Option<RowSelection> {
    let pages: Vec<_> = pruner.columns().iter().map(|field| page_bounds(file, row_group, field)).collect();
    let mut starts: Vec<usize> = pages.iter().flatten().flat_map(|(starts, _)| starts).copied().collect();
    starts.sort_unstable();
    starts.dedup();
    if starts.len() < 2 || starts[0] != 0 {
        return None;
    }
    let in_zones = |(own_starts, bounds): (Vec<usize>, Bounds)| {
        let page_of = |start: &usize| own_starts.partition_point(|own| own <= start).saturating_sub(1) as u32;
        let pages = UInt32Array::from_iter_values(starts.iter().map(page_of));
        let per_zone = |values: &dyn arrow::array::Array| {
            (values.len() == own_starts.len()).then(|| take(values, &pages, None).ok())?
        };
        let nulls = per_zone(&bounds.nulls)?.as_primitive().clone();
        let rows = per_zone(&bounds.rows)?.as_primitive().clone();
        Some(Bounds { min: per_zone(&bounds.min)?, max: per_zone(&bounds.max)?, nulls, rows })
    };
    let keep =
        pruner.keep(&Zones { len: starts.len(), columns: pages.into_iter().map(|column| in_zones(column?)).collect() });
    let rows = file.metadata().row_group(row_group).num_rows() as usize;
    let zones = starts.iter().zip(starts[1..].iter().chain([&rows])).map(|(start, end)| *start..*end);
    let kept = zones.zip(keep).filter_map(|(zone, keep)| keep.then_some(zone));
    (starts.last() < Some(&rows)).then(|| RowSelection::from_consecutive_ranges(kept, rows))
}

/// A reader of the statistics of `field`, or `None` if they cannot be used.
fn converter<'a>(file: &'a ArrowReaderMetadata, field: &FieldRef) -> Option<StatisticsConverter<'a>> {
    // Parquet leaves NaN out of its bounds, but in SQL it is the greatest value. The stored fields of an interval do
    // not sort as the interval does.
    let data_type = field.data_type();
    let usable = !data_type.is_floating() && !data_type.is_nested() && !matches!(data_type, DataType::Interval(_));
    let converter = StatisticsConverter::try_new(field.name(), file.schema(), file.parquet_schema()).ok()?;
    usable.then(|| converter.with_missing_null_counts_as_zero(false))
}

/// The bounds of `field` in a whole row group.
fn group_bounds(file: &ArrowReaderMetadata, row_group: usize, field: &FieldRef) -> Option<Bounds> {
    let converter = converter(file, field)?;
    let group = [file.metadata().row_group(row_group)];
    Some(Bounds {
        min: cast_exactly(&converter.row_group_mins(group).ok()?, field.data_type()).ok()?,
        max: cast_exactly(&converter.row_group_maxes(group).ok()?, field.data_type()).ok()?,
        nulls: converter.row_group_null_counts(group).ok()?,
        rows: converter.row_group_row_counts(group).ok()??,
    })
}

/// The first row of each page, and the pages' bounds.
fn page_bounds(file: &ArrowReaderMetadata, row_group: usize, field: &FieldRef) -> Option<(Vec<usize>, Bounds)> {
    let converter = converter(file, field)?;
    let metadata = file.metadata();
    let values = metadata.column_index()?;
    let offsets = metadata.offset_index()?;
    let group = [&row_group];
    let pages = offsets.get(row_group)?.get(converter.parquet_column_index()?)?.page_locations();
    let bounds = Bounds {
        min: cast_exactly(&converter.data_page_mins(values, offsets, group).ok()?, field.data_type()).ok()?,
        max: cast_exactly(&converter.data_page_maxes(values, offsets, group).ok()?, field.data_type()).ok()?,
        nulls: converter.data_page_null_counts(values, offsets, group).ok()?,
        rows: converter.data_page_row_counts(offsets, metadata.row_groups(), group).ok()??,
    };
    Some((pages.iter().map(|page| page.first_row_index as usize).collect(), bounds))
}
