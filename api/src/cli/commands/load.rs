//! The `load` command, which writes files to a table.

use std::{ffi::OsString, path::PathBuf};

use clap::{Args, FromArgMatches};
use ripple_engine::{Catchment, Error, ErrorKind, Mode as TableMode, Report, Result, TableReport};
use serde_json::json;

use crate::{
    cli::{
        CommandResult, Session,
        flags::{ChangeFlags, ReadFlags, TableFlags, modes},
        lookup::TableName,
        report,
    },
    credentials::hide_in_run_error,
    intake::{self, ChangeOptions},
    observer::SharedObserver,
    write::Mode,
};

const EXAMPLES: &str = "\
Examples:
  ripple-run load shop.product products.csv --mode merge --pk product_id
  ripple-run load shop.sale 'sales/2026-*.parquet' --mode append --pk sale_id
  ripple-run load shop.product new_prices.csv --mode upsert
  ripple-run load shop.customer changes/ --mode upsert --pk id --order-by updated_at --delete-column deleted
  ripple-run load shop.store stores.csv --mode overwrite --types zip=VARCHAR --date-order dmy";

/// The arguments of `load`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct LoadCommand {
    /// The table to write
    #[arg(value_name = "POND.TABLE")]
    pub table: TableName,
    /// Parquet, Arrow, CSV, TSV or JSON files, as paths, globs, folders or s3:// URLs; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// How the table takes the rows [default: the table's mode; merge for a new table with --pk]
    #[arg(long, value_parser = modes())]
    pub mode: Option<Mode>,
    #[command(flatten)]
    pub options: TableFlags,
    #[command(flatten)]
    pub changes: ChangeFlags,
    #[command(flatten)]
    pub read: ReadFlags,
}

/// Loads files for a program that gives the command's `args`, and prints nothing.
pub async fn load(catchment: &Catchment, args: Vec<OsString>, observer: SharedObserver) -> Result<Report> {
    let parser = LoadCommand::augment_args(clap::Command::new("load").no_binary_name(true).disable_help_flag(true));
    let command = parser.try_get_matches_from(args).and_then(|matches| LoadCommand::from_arg_matches(&matches));
    let refuse = |error: clap::Error| {
        let message = error.to_string();
        let cause = message.trim_start_matches("error: ").split("\nUsage:").next().unwrap_or_default();
        Error::new(ErrorKind::Build, cause.trim())
    };
    command.map_err(refuse)?.write(&observer, catchment).await
}

impl LoadCommand {
    pub async fn run(self, session: &Session) -> CommandResult {
        let report = self.write(&session.observer(), &session.catchment().await?).await?;
        let has_lost_rows = |table: &TableReport| table.mode == TableMode::Merge && table.removed > table.added;
        if self.mode().is_none() && report.tables.iter().any(has_lost_rows) {
            session.console.note("the files were the whole new state, so the rows that they lack are gone; --mode upsert keeps such rows");
        }
        session.print_result(json!({ "ponds": [report] }), || report::load(&report))
    }

    /// The mode that the flags ask for.
    fn mode(&self) -> Option<Mode> {
        self.mode.or(self.has_change_flags().then_some(Mode::Upsert))
    }

    /// Whether a flag was given that only `--mode upsert` takes.
    fn has_change_flags(&self) -> bool {
        ChangeOptions::from(self.changes.clone()) != ChangeOptions::default()
    }

    /// Loads the files in one run, and returns its report without printing it.
    pub async fn write(&self, observer: &SharedObserver, catchment: &Catchment) -> Result<Report> {
        let stored = catchment.table_info(&self.table.to_string()).await?;
        if stored.as_ref().is_some_and(|table| table.view.is_some()) {
            let message = format!("`{}` is a view; load the tables that it reads, or `drop` it first", self.table);
            return Err(Error::new(ErrorKind::Build, message));
        }
        let implied =
            stored.as_ref().map(|table| table.mode.into()).or((!self.options.pk.is_empty()).then_some(Mode::Merge));
        let mode = self.mode().or(implied).ok_or_else(|| {
            let modes = "--mode merge --pk COLUMN for rows that change, --mode append for rows that are only added, \
                         or --mode overwrite for a plain table";
            Error::new(ErrorKind::Build, format!("`{}` is a new table, so say what it is: {modes}", self.table))
        })?;
        if self.has_change_flags() && mode != Mode::Upsert {
            let message = format!("--order-by and --delete-column are for --mode upsert, not for --mode {mode}");
            return Err(Error::new(ErrorKind::Build, message));
        }
        let load = &intake::Load {
            table: self.table.table.clone(),
            patterns: self.files.clone(),
            mode,
            is_mode_given: self.mode().is_some(),
            allow_empty: self.mode().is_some(),
            options: self.options.clone().into(),
            changes: self.changes.clone().into(),
            read: self.read.clone().into(),
        };
        let files = &intake::find_files(load, stored.as_ref()).await?;
        catchment
            .begin(&self.table.pond)
            .run(|run| async move { intake::load_files(&run, load, files, observer).await.map_err(hide_in_run_error) })
            .await
    }
}
