//! The `ls`, `show` and `history` commands, which describe tables and past runs.

use chrono::Utc;
use clap::Args;
use ripple_engine::{Catchment, Error, Result, Rows, TableInfo, internal::duckdb_type_name};
use serde_json::{Value, json};

use crate::{
    cli::{
        CommandResult, Session,
        lookup::{all_tables, existing_pond, existing_table, full_name},
        report, slots,
    },
    names::TableRef,
    output::{
        OutputFormat, OutputStyle,
        table::{TableSize, list},
        text::{counted, number},
    },
};

/// Describes a table for `--json`.
pub fn table_json(table: &TableInfo) -> Value {
    let TableInfo { pond, name, mode, pk, rows, bytes, changed_at, .. } = table;
    json!({
        "pond": pond, "table": name, "mode": mode, "pk": pk, "rows": rows, "bytes": bytes, "changed_at": changed_at,
        "erased_at": table.erased_at,
        "files": table.files, "index_bytes": table.index_bytes, "history_from": table.history_from,
        "retain_n": table.retain_n, "retain_t": retain_t(table), "cluster_by": table.cluster_by,
        "ripple": table.ripple, "retired": table.retired, "view": table.view, "description": table.description,
    })
}

/// How long the table keeps its changes, such as `30days`.
fn retain_t(table: &TableInfo) -> Option<String> {
    table.retain_t.map(|time| humantime::format_duration(time).to_string())
}

/// A line for each option that is set.
fn settings(table: &TableInfo) -> String {
    let cluster_by = (!table.cluster_by.is_empty()).then(|| table.cluster_by.join(", "));
    let settings =
        [("retain_n", table.retain_n.map(number)), ("retain_t", retain_t(table)), ("cluster_by", cluster_by)];
    settings.into_iter().filter_map(|(name, value)| Some(format!("\n{name}: {}", value?))).collect()
}

/// The headings above the rows of [`table_row`].
pub const TABLE_HEADINGS: [&str; 6] = ["TABLE", "MODE", "PK", ">ROWS", ">SIZE", "CHANGED"];

/// Describes a table as one line of `ls`.
pub fn table_row(table: &TableInfo) -> Vec<String> {
    let mode = table.mode.to_string();
    let pk = table.pk.join(", ");
    let [rows, size] =
        if table.view.is_some() { Default::default() } else { [number(table.rows), report::size(table.bytes)] };
    vec![full_name(table), mode, pk, rows, size, last_change(table)]
}

/// How long ago the table changed, and whether its Ripple is gone.
fn last_change(table: &TableInfo) -> String {
    let age = report::age(Utc::now() - table.changed_at);
    if table.retired { format!("{age}; its Ripple is gone") } else { age }
}

/// The arguments of `ls`.
#[derive(Args)]
#[command(after_help = "Examples:\n  ripple-run ls\n  ripple-run ls sales --json")]
pub struct Ls {
    /// List only this Pond's tables
    pond: Option<String>,
}

impl Ls {
    pub async fn run(self, session: &Session) -> CommandResult {
        let catchment = session.catchment().await?;
        let tables = match &self.pond {
            Some(pond) => catchment.tables(&existing_pond(&catchment, pond).await?).await?,
            None => all_tables(&catchment).await?,
        };
        if tables.is_empty() && !session.global.json {
            session.console.note("there are no tables; `load` makes one, and --root names another Catchment");
            return Ok(());
        }
        let mut json = Vec::new();
        let mut rows = Vec::new();
        let mut footer = String::new();
        for of_pond in tables.chunk_by(|a, b| a.pond == b.pond) {
            let behind = catchment.behind(&of_pond[0].pond).await?;
            let slot = session.postgres().slot(&catchment, &of_pond[0].pond).await?;
            footer.extend(slot.iter().map(|slot| format!("\n\n{}", slots::line_for_pond(slot, &of_pond[0].pond))));
            for table in of_pond {
                let sources = behind.iter().find(|behind| behind.table == table.name).map(|behind| &behind.sources);
                let mut entry = table_json(table);
                entry["behind"] = sources.cloned().unwrap_or_default().into();
                entry["postgres"] = slots::json(slot.as_ref(), &table.name);
                json.push(entry);
                let mut row = table_row(table);
                if let (Some(changed), Some(sources)) = (row.last_mut(), sources) {
                    *changed += &format!("; behind {}", sources.join(", "));
                }
                rows.push(row);
            }
        }
        session.print_result(json!({ "tables": json }), || list(&TABLE_HEADINGS, rows) + &footer)
    }
}

/// The arguments of `show`.
#[derive(Args)]
#[command(after_help = "Example:\n  ripple-run show sales.priced_line -n 5")]
pub struct Show {
    /// The table
    #[arg(value_name = "POND.TABLE")]
    pub table: String,
    /// The number of rows to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    limit: u32,
}

impl Show {
    pub async fn run(self, session: &Session, catchment: &Catchment) -> CommandResult {
        let table = existing_table(catchment, &self.table).await?;
        let select_all = TableRef::new(&table.pond, &table.name).select_all();
        let rows = catchment.query(format!("{select_all} LIMIT {}", self.limit)).await?;
        let columns = table.schema.fields().iter().map(|field| (field.name(), duckdb_type_name(field.data_type())));
        let described = |name: &String| table.column_descriptions.get(name);
        let slot = session.postgres().slot(catchment, &table.pond).await?;
        if session.global.json {
            let mut json = table_json(&table);
            json["postgres"] = slots::json(slot.as_ref(), &table.name);
            let column = |(name, data_type): (&String, String)| {
                let mut column = json!({ "name": name, "type": data_type });
                described(name).into_iter().for_each(|text| column["description"] = text.as_str().into());
                column
            };
            json["columns"] = columns.map(column).collect();
            // The rows are inserted as text, because a `serde_json::Value` would turn decimals into doubles.
            let head = json.to_string();
            let rows = rendered(rows, OutputFormat::Json.into()).await?;
            let head = head.strip_suffix('}').unwrap_or(&head);
            return session.console.write(format!("{head},\"first_rows\":{}}}\n", rows.trim_end()).as_bytes());
        }
        let key = |name: &String| if table.pk.contains(name) { "pk" } else { "" }.to_owned();
        let column = |(name, data_type): (&String, String)| {
            vec![name.clone(), data_type, key(name), described(name).cloned().unwrap_or_default()]
        };
        let described = if table.column_descriptions.is_empty() { "" } else { "DESCRIPTION" };
        let columns = list(&["COLUMN", "TYPE", "", described], columns.map(column));
        let mut about = about(&table);
        about.extend(slots::line_for_table(slot.as_ref(), &table.name).map(|line| format!("\n{line}")));
        let style = OutputStyle {
            max_size: TableSize { rows: None, ..session.console.max_size() },
            ..OutputFormat::Table.into()
        };
        session.console.print(&format!(
            "{about}{}\n\n{columns}\n\n{}",
            settings(&table),
            rendered(rows, style).await?.trim_end()
        ))
    }
}

/// The first lines of `show`: what kind of table it is, and its description.
fn about(table: &TableInfo) -> String {
    let name = full_name(table);
    let age = last_change(table);
    let kind = match &table.view {
        Some(_) => format!("{name}: view, changed {age}"),
        None => {
            let size = report::size(table.bytes);
            format!("{name}: {}, {}, {size}, changed {age}", table.mode, counted(table.rows, "row"))
        }
    };
    let description = table.description.iter().map(|text| format!("\n{}", text.trim()));
    let query = table.view.iter().map(|sql| format!("\n\n{}", sql.trim().replace('\t', "    ").replace('\r', "")));
    [kind].into_iter().chain(description).chain(query).collect()
}

/// Writes `rows` to a string.
async fn rendered(rows: Rows, style: OutputStyle) -> Result<String> {
    let mut text = String::new();
    let append = |bytes: &[u8]| {
        text.push_str(&String::from_utf8_lossy(bytes));
        Ok::<_, Error>(())
    };
    style.stream(rows, append).await?;
    Ok(text)
}

/// The arguments of `history`.
#[derive(Args)]
#[command(after_help = "Example:\n  ripple-run history sales -n 5")]
pub struct History {
    /// The Pond
    pond: String,
    /// Show only the newest N commits, and the newest N failures
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
}

impl History {
    pub async fn run(self, session: &Session) -> CommandResult {
        let catchment = session.catchment().await?;
        let mut failed = catchment.failed_runs(&self.pond).await?;
        let pond = match existing_pond(&catchment, &self.pond).await {
            // A Pond whose runs have all failed has no table.
            Err(_) if !failed.is_empty() => self.pond,
            found => found?,
        };
        let mut runs = catchment.history(&pond).await?;
        let limit = self.limit.unwrap_or(usize::MAX);
        runs.drain(..runs.len().saturating_sub(limit));
        failed.drain(..failed.len().saturating_sub(limit));
        session
            .print_result(json!({ "pond": pond, "runs": runs, "failed": failed }), || report::history(&runs, &failed))
    }
}
