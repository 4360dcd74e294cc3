//! Timing, settings, and the baseline that every suite compares with.

use std::{error::Error, fs::File, path::Path, str::FromStr, time::Instant};

use futures::executor::block_on_stream;
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use ripple_engine::{
    Catchment, CatchmentOptions, Rows, Wait,
    arrow::{array::RecordBatch, datatypes::SchemaRef},
};
use tempfile::TempDir;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The environment variable `name`, or `default`.
pub fn setting<T: FromStr>(name: &str, default: T) -> Result<T> {
    let Ok(text) = std::env::var(name) else { return Ok(default) };
    text.replace('_', "").parse().map_err(|_| format!("{name} is `{text}`; give a number").into())
}

/// A Catchment in a temporary folder, with as many threads as `RIPPLE_BENCH_THREADS` says.
pub fn scratch(options: CatchmentOptions) -> Result<(TempDir, Catchment)> {
    let folder = tempfile::tempdir()?;
    let threads = std::thread::available_parallelism()?.get();
    let catchment = options.threads(setting("RIPPLE_BENCH_THREADS", threads)?).open(&folder).wait()?;
    Ok((folder, catchment))
}

/// The milliseconds that `work` takes, and its result.
pub fn timed<T, E>(work: impl FnOnce() -> std::result::Result<T, E>) -> std::result::Result<(f64, T), E> {
    let start = Instant::now();
    let result = work()?;
    Ok((start.elapsed().as_secs_f64() * 1e3, result))
}

/// The value that `share` of `values` are at or below.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).clamp(1, values.len()) - 1]
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// The median time of `repeats` calls of `work`.
pub fn median_time<T>(repeats: usize, mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    Ok(median(&(0..repeats).map(|_| Ok(timed(&mut work)?.0)).collect::<Result<Vec<_>>>()?))
}

/// The baseline without Ripple: writes `rows`, which DataFusion computes, to one Parquet file in `folder` and syncs it.
pub fn bare_query(rows: Rows, folder: &Path) -> Result<()> {
    Ok(write_parquet(&folder.join("bare.parquet"), rows.schema(), block_on_stream(rows))?.sync_all()?)
}

/// Writes `batches` as an ordinary Parquet file.
pub fn write_parquet<E: Error + 'static>(
    path: &Path,
    schema: SchemaRef,
    batches: impl Iterator<Item = std::result::Result<RecordBatch, E>>,
) -> Result<File> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(File::create(path)?, schema, Some(properties))?;
    for batch in batches {
        writer.write(&batch?)?;
    }
    Ok(writer.into_inner()?)
}
