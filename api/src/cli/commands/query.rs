//! The `query` and `export` commands, which read tables and write out their rows.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use clap::Args;
use ripple_engine::{
    AsOf, Catchment, Error, ErrorKind, Result, Rows,
    internal::{FileTable, blocking, files_read, tables_read, with_files},
};
use serde_json::json;

use crate::{
    cli::{
        CommandResult, Session,
        flags::{choices, parse_as_of},
        lookup::{TableName, full_name},
    },
    credentials::hide_in_run_error,
    intake,
    local::ScratchCatchment,
    manifest::DefinitionText,
    names::tables_behind,
    observer::Observer,
    output::{self, Formulas, OutputFormat, OutputStyle, table::TableSize, text::counted},
    write::Mode,
};

const QUERY_EXAMPLES: &str = "\
Examples:
  ripple-run query 'SELECT * FROM sales.priced_line LIMIT 10'
  ripple-run query 'FROM sales.priced_line__changelog' --format jsonl
  ripple-run query 'FROM shop.product__history WHERE product_id = 7'
  ripple-run query 'FROM shop.product' --as-of '2026-03-01 12:00' --output then.parquet
  ripple-run query \"SUMMARIZE 'sales.csv'\"
  ripple-run query - < report.sql";

const EXPORT_EXAMPLES: &str = "\
Examples:
  ripple-run export sales.priced_line lines.parquet
  ripple-run export sales.priced_line lines.csv --for-spreadsheet
  ripple-run export sales.priced_line s3://reports/lines.csv.gz --verbatim";

/// The flags that both commands take.
#[derive(Args)]
struct OutputFlags {
    /// How to write the rows [default: from the file's name; with no file, table]
    #[arg(long, value_parser = choices::<OutputFormat>(), ignore_case = true)]
    format: Option<OutputFormat>,
    /// Read the tables as they were at this version of their Pond, or at this time, in UTC unless it has an offset
    #[arg(long, value_name = "VERSION_OR_TIME", value_parser = parse_as_of)]
    as_of: Option<AsOf>,
    /// In CSV and TSV, put ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    for_spreadsheet: bool,
    /// In CSV and TSV, write such text as it is [with neither flag, a formula is an error]
    #[arg(long, conflicts_with = "for_spreadsheet")]
    verbatim: bool,
}

impl OutputFlags {
    /// What the flags say to do with text that a spreadsheet would run.
    fn formulas(&self) -> Formulas {
        match (self.for_spreadsheet, self.verbatim) {
            (true, _) => Formulas::Escape,
            (_, true) => Formulas::Verbatim,
            _ => Formulas::Refuse,
        }
    }

    /// Starts the query `sql`, in which bare table names belong to `pond`.
    async fn rows(
        &self,
        session: &Session,
        catchment: &Catchment,
        sql: &str,
        pond: Option<&str>,
        files: Vec<FileTable>,
    ) -> Result<Rows> {
        let query = with_files(catchment.query(sql), files);
        let query = match self.as_of {
            Some(AsOf::Version(version)) => query.as_of_version(version),
            Some(AsOf::Time(time)) => query.as_of(time),
            None => query,
        };
        let rows = pond.iter().fold(query, |query, pond| query.default_pond(*pond)).await?;
        warn_of_retired_tables(session, catchment, sql).await;
        Ok(rows)
    }

    /// Writes `rows` to `file`, and reports how many there were.
    async fn save(&self, session: &Session, rows: Rows, file: &Path) -> CommandResult {
        let format = self.format.or_else(|| OutputFormat::of(file)).ok_or_else(|| {
            let advice = "end it in .parquet, .csv, .tsv, .json or .jsonl, or pass --format";
            Error::new(ErrorKind::Query, format!("the name {} does not tell a format; {advice}", file.display()))
        })?;
        let count = output::save(rows, file, OutputStyle { formulas: self.formulas(), ..format.into() }).await?;
        if session.global.json {
            return session.print_result(json!({ "file": file.to_string_lossy(), "rows": count }), String::new);
        }
        session.console.note(&format!("wrote {} to {}", counted(count, "row"), file.display()));
        Ok(())
    }
}

/// Warns of each table in `sql` whose Ripple is gone, because its rows look current but are no longer updated.
async fn warn_of_retired_tables(session: &Session, catchment: &Catchment, sql: &str) {
    // The query has been planned already, so a name that cannot be looked up here is no reason to fail it.
    let references = tables_read(sql).unwrap_or_default();
    let names: BTreeSet<_> = references.iter().flat_map(|name| tables_behind(name)).map(str::to_lowercase).collect();
    for name in names {
        if let Ok(Some(table)) = catchment.table_info(&name).await
            && table.retired
        {
            let name = full_name(&table);
            session.console.warn(&format!(
                "`{name}` is no longer updated, because its Ripple was removed or renamed; read the table that took its \
                 place, and remove this one with `ripple-run drop {name}`"
            ));
        }
    }
}

/// Loads each file that `sql` names into a table of a temporary Catchment, which must be kept while the query runs.
async fn load_files(session: &Session, sql: &str) -> Result<(Option<ScratchCatchment>, Vec<FileTable>)> {
    /// A query tells its tables apart by name, so no other Pond is likely to have this one.
    const POND: &str = "file_in_query";
    // Planning reports a syntax error, and shows its place.
    let paths = files_read(sql).unwrap_or_default();
    if paths.is_empty() {
        return Ok((None, Vec::new()));
    }
    let (scratch, observer) = (session.local().scratch().await?, &session.observer());
    let mut tables = Vec::new();
    for (number, path) in (1..).zip(paths) {
        let load = &intake::Load {
            table: format!("file_{number}"),
            patterns: vec![PathBuf::from(&path)],
            mode: Mode::Overwrite,
            is_mode_given: true,
            allow_empty: true,
            options: Default::default(),
            changes: Default::default(),
            read: Default::default(),
        };
        let files = &intake::find_files(load, None).await?;
        let write =
            |run| async move { intake::load_files(&run, load, files, observer).await.map_err(hide_in_run_error) };
        scratch.catchment.begin(POND).run(write).await?;
        tables.push(FileTable {
            path,
            catchment: scratch.catchment.clone(),
            pond: POND.into(),
            table: load.table.clone(),
        });
    }
    Ok((Some(scratch), tables))
}

/// The arguments of `query`.
#[derive(Args)]
#[command(after_help = QUERY_EXAMPLES)]
pub struct QueryCommand {
    /// One query, in DuckDB's dialect; - reads it from standard input
    sql: String,
    /// Write the rows to this file, or to s3://bucket/name
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The most rows that the table format shows [default: 40 on a terminal, otherwise all]
    #[arg(long, value_name = "N")]
    max_rows: Option<usize>,
    #[command(flatten)]
    flags: OutputFlags,
}

impl QueryCommand {
    /// Runs the query. A bare table name in it means a table of `pond`.
    pub async fn run(self, session: &Session, catchment: &Catchment, pond: Option<&str>) -> CommandResult {
        let sql = match self.sql.as_str() {
            // Another thread reads the input, because this one must stay free to notice Ctrl-C.
            "-" => blocking(|| DefinitionText::read_from(Path::new("query"), io::stdin())).await?,
            text => DefinitionText::named("query", text.to_owned()),
        };
        let (_scratch, files) = load_files(session, &sql.text).await?;
        session.observer().start("querying", None);
        let rows = self.flags.rows(session, catchment, &sql.text, pond, files).await;
        let rows =
            rows.map_err(|error| sql.mentioned(&error.to_string()).map(|place| place.show(&error)).unwrap_or(error))?;
        if let Some(file) = &self.output {
            return self.flags.save(session, rows, file).await;
        }
        let format =
            self.flags.format.unwrap_or(if session.global.json { OutputFormat::Json } else { OutputFormat::Table });
        if format == OutputFormat::Parquet && io::stdout().is_terminal() {
            return Err(Error::new(ErrorKind::Query, "Parquet is not for a terminal; pass --output FILE").into());
        }
        let room = session.console.max_size();
        let max_size = TableSize { rows: self.max_rows.or(room.rows), ..room };
        let style = OutputStyle { format, formulas: self.flags.formulas(), max_size };
        style.stream(rows, |bytes| session.console.write(bytes)).await.map(drop)
    }
}

/// The arguments of `export`.
#[derive(Args)]
#[command(after_help = EXPORT_EXAMPLES)]
pub struct Export {
    /// The table to read
    #[arg(value_name = "POND.TABLE")]
    table: TableName,
    /// The file to write, or s3://bucket/name; a name that ends in .gz is gzipped
    file: PathBuf,
    #[command(flatten)]
    flags: OutputFlags,
}

impl Export {
    pub async fn run(self, session: &Session) -> CommandResult {
        session.observer().start(&format!("exporting {}", self.table), None);
        let sql = self.table.reference().select_all();
        let rows = self.flags.rows(session, &session.catchment().await?, &sql, None, Vec::new()).await?;
        self.flags.save(session, rows, &self.file).await
    }
}
