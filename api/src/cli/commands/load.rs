//! `load`.

use std::path::{Path, PathBuf};

use clap::Args;
use ripple_engine::{Catchment, Error, ErrorKind, Mode as TableMode, Report, Result};
use serde_json::json;

use crate::{
    cli::{Outcome, Session, lookup::TableName, report},
    input::{self, InputFile, Target, guess_input, observed_rows, options::ReadOptions},
    write::{Mode, TableOptions, write_rows},
};

const EXAMPLES: &str = "\
Examples:
  ripple-run load shop.product products.csv --mode merge --pk product_id
  ripple-run load shop.sale 'sales/2026-*.parquet' --mode append --pk sale_id
  ripple-run load shop.product new_prices.csv --mode upsert
  ripple-run load shop.store stores.csv --mode overwrite --types zip=VARCHAR --date-order dmy";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Load {
    /// The table to write
    #[arg(value_name = "POND.TABLE")]
    pub table: TableName,
    /// Parquet, Arrow, CSV, TSV or JSON files, as paths, globs or s3:// URLs; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// How the table takes the rows [default: the table's mode; merge for a new table with --pk]
    #[arg(long, value_enum)]
    pub mode: Option<Mode>,
    #[command(flatten)]
    pub options: TableOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

impl Load {
    pub async fn run(self, session: &Session) -> Outcome {
        let report = self.write(session, &session.catchment().await?).await?;
        if self.mode.is_none()
            && report.tables.iter().any(|table| table.mode == TableMode::Merge && table.removed > table.added)
        {
            session.console.note("the files were the whole new state, so the rows that they lack are gone; --mode upsert keeps such rows");
        }
        session.answer(json!({ "ponds": [report] }), || report::load(&report))
    }

    pub async fn write(&self, session: &Session, catchment: &Catchment) -> Result<Report> {
        let (TableName { pond, table }, observer) = (&self.table, session.observer());
        let stored = catchment.table_info(&self.table.to_string()).await?;
        let implied =
            stored.as_ref().map(|table| table.mode.into()).or((!self.options.pk.is_empty()).then_some(Mode::Merge));
        let mode = self.mode.or(implied).ok_or_else(|| {
            let modes = "--mode merge --pk COLUMN for rows that change, --mode append for rows that are only added, \
                         or --mode overwrite for a plain table";
            Error::new(ErrorKind::Build, format!("`{}` is a new table, so say what it is: {modes}", self.table))
        })?;
        let schema = stored.filter(|_| !self.options.replace_schema).map(|table| table.schema);
        let files = InputFile::find(input::expand(Path::new(""), &self.files)?).await?;
        let mut input = guess_input(files, &self.read, Target { schema, ..Target::default() }, &observer).await?;
        loop {
            let rows = || observed_rows(&input, table, &observer);
            let write = |run| async move { write_rows(&run, table, mode, &self.options, rows()).await };
            let outcome = catchment.begin(pond).run(write).await;
            match outcome {
                Ok(report) => return Ok(report),
                Err(error) => input = input.corrected(&observer).await?.ok_or(error)?,
            }
        }
    }
}
