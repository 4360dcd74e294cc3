//! Users' files, as one stream of Arrow batches.
//!
//! A file gives the table that it shows, or an `input` error that names the line and the flag that settles it. What is
//! read in a way that the user may not expect comes with a warning.

mod bucket;
mod cast;
mod columnar;
mod columns;
mod csv;
mod file;
mod json;
mod listing;
mod observed;
pub mod options;
mod paths;
#[cfg(test)]
mod tests;
mod text;
pub mod types;

use std::{path::PathBuf, sync::Arc};

use arrow::{
    array::RecordBatch,
    datatypes::{Schema, SchemaRef},
};
use ripple_engine::Result;

pub use self::{
    cast::cast_exactly,
    listing::{Listed, Stamp, list},
    observed::{observed_rows, open_input},
    paths::{expand, resolve},
    text::moment::parse_instant,
};
use self::{
    columnar::ColumnarFile,
    columns::{KnownColumns, conform, name_key},
    file::InputFile,
    options::{Format, ReadOptions},
    text::{Surveyor, TextFile, TextPlan},
};

const BATCH_ROWS: usize = 8192;

/// Rows that are read as they are pulled, which blocks.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Some files whose columns are settled.
pub struct Input {
    pub schema: SchemaRef,
    /// The number of rows, where every file tells.
    pub rows: Option<u64>,
    pub warnings: Vec<String>,
    parts: Arc<[(InputFile, Part)]>,
    plan: Arc<TextPlan>,
}

enum Part {
    Columnar(ColumnarFile),
    Text(TextFile),
}

impl Input {
    /// Settles the columns of `paths`, which takes a pass over each text file. `table` is the schema of the table that
    /// the rows are for, if it exists: text takes its types and its spelling of names.
    pub fn open(paths: &[PathBuf], options: &ReadOptions, table: Option<&Schema>) -> Result<Self> {
        let mut warnings = Vec::new();
        let known = KnownColumns { options, table };
        let mut surveyor = Surveyor::new(options, &known);
        let mut parts = Vec::new();
        for file in paths.iter().map(|path| InputFile::all(path)).collect::<Result<Vec<_>>>()?.concat() {
            let part = match options.format.map_or_else(|| file.format(), Ok)? {
                format @ (Format::Parquet | Format::Arrow) => Part::Columnar(ColumnarFile::open(&file, format)?),
                format => {
                    let mut text = TextFile::open(file.clone(), format, options, &mut warnings)?;
                    surveyor.survey(&mut text, &mut warnings)?;
                    Part::Text(text)
                }
            };
            parts.push((file, part));
        }
        let plan = surveyor.finish(&mut warnings)?;
        let schemas = parts.iter().map(|(file, part)| match part {
            Part::Columnar(columnar) => (file, columnar.schema.clone()),
            Part::Text(text) => (file, plan.schema(text)),
        });
        let schema = known.unite(&schemas.collect::<Vec<_>>(), &mut warnings)?;
        let rows = parts.iter().map(|(_, part)| match part {
            Part::Columnar(columnar) => columnar.rows,
            Part::Text(text) => Some(text.rows),
        });
        Ok(Self { schema, rows: rows.sum(), warnings, parts: parts.into(), plan: Arc::new(plan) })
    }

    /// One pass over the rows, file after file.
    pub fn batches(&self) -> Batches {
        let (parts, plan, schema) = (self.parts.clone(), self.plan.clone(), self.schema.clone());
        Box::new((0..parts.len()).flat_map(move |index| -> Batches {
            let (file, part) = &parts[index];
            let opened = match part {
                Part::Columnar(columnar) => columnar.batches(file),
                Part::Text(text) => plan.batches(text),
            };
            let (file, schema) = (file.clone(), schema.clone());
            match opened {
                Ok(batches) => Box::new(batches.map(move |batch| conform(&file, &batch?, &schema))),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        }))
    }
}
