//! Tests of the reader, and the helpers that they share.

mod daily;
mod large;
mod text;
mod typed;

use std::{
    io::{Cursor, Write},
    sync::{Arc, Mutex},
};

use arrow::{array::RecordBatch, compute::concat_batches, datatypes::Schema};
use clap::Parser;
use flate2::{Compression, write::GzEncoder};
use ripple_engine::{Result, internal::duckdb_type_name};
use tempfile::TempDir;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{Input, InputFile, SurveyDepth, TargetTable, plan::TableMemory};
use crate::{
    cli::flags::ReadFlags,
    observer::{Observer, SharedObserver},
    output::text as output,
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: ReadFlags,
}

#[derive(Debug, Default)]
struct Collected(Mutex<String>);

impl Observer for Collected {
    fn warn(&self, message: &str) {
        self.0.lock().unwrap().extend([message, "\n"]);
    }
}

/// Files by name and contents.
type Files<'a> = &'a [(&'a str, &'a [u8])];

fn open(
    folder: &TempDir,
    files: Files,
    flags: &str,
    target: TargetTable,
    notices: &Arc<Collected>,
    depth: SurveyDepth,
) -> Result<Input> {
    let mut opened = Vec::new();
    for (name, contents) in files {
        let path = folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        opened.push(InputFile::new(&path)?);
    }
    let options = Flags::parse_from(std::iter::once("load").chain(flags.split_whitespace())).options.into();
    Input::open(opened, &options, target, &(notices.clone() as SharedObserver), depth)
}

#[derive(Debug)]
struct Read {
    rows: RecordBatch,
    notices: String,
    memory: TableMemory,
    /// Whether a guess was wrong.
    was_reopened: bool,
}

/// Reads files as a load does.
fn read(files: Files, flags: &str, target: TargetTable, depth: SurveyDepth) -> Result<Read> {
    let folder = tempfile::tempdir().unwrap();
    let notices = Arc::default();
    let mut input = open(&folder, files, flags, target, &notices, depth)?;
    let mut was_reopened = false;
    let batches = loop {
        match input.batches().collect::<Result<Vec<_>>>() {
            Ok(batches) => break batches,
            Err(error) => (input, was_reopened) = (input.reopen()?.ok_or(error)?, true),
        }
    };
    let notices = notices.0.lock().unwrap().clone();
    Ok(Read { rows: concat_batches(&input.schema, &batches).unwrap(), notices, memory: input.memory(), was_reopened })
}

/// The rows and the notices. `table` remembers nothing, as if an earlier release had loaded it.
fn load(files: Files, flags: &str, table: Option<&Schema>) -> Result<(RecordBatch, String)> {
    let target = TargetTable { schema: table.cloned().map(Arc::new), ..TargetTable::default() };
    read(files, flags, target, SurveyDepth::Whole).map(|read| (read.rows, read.notices))
}

/// `name TYPE, ... | value, ... | ...`
fn described(batch: &RecordBatch) -> String {
    let fields = batch.schema_ref().fields().iter();
    let header = fields.map(|field| format!("{} {}", field.name(), duckdb_type_name(field.data_type()))).collect();
    let rows = std::iter::once(header).chain(output::rows(batch).unwrap());
    rows.map(|row: Vec<String>| row.join(", ")).collect::<Vec<_>>().join(" | ")
}

/// The table that one file gives, or its error.
fn table(contents: impl AsRef<[u8]>, flags: &str) -> String {
    load(&[("t", contents.as_ref())], flags, None)
        .map_or_else(|error| error.to_string(), |(batch, _)| described(&batch))
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

fn zipped(files: Files) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in files {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(contents).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
