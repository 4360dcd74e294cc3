//! The `explain` command, which shows each output's operators and what the next run would do.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use ripple_engine::{Mode, OperatorInfo, Purpose, Report, TableReport, internal::join_errors};
use serde_json::json;

use crate::{
    cli::{CommandResult, Session, report},
    output::text::printable,
    project::Runner,
};

/// How to draw the operators.
#[derive(Clone, Copy, ValueEnum)]
enum ExplainFormat {
    Text,
    Mermaid,
}

/// The arguments of `explain`.
#[derive(Args)]
#[command(after_help = "Examples:\n  ripple-run explain\n  ripple-run explain sales --format mermaid > sales.mmd")]
pub struct Explain {
    /// The Pond's folder [default: this one]
    dir: Option<PathBuf>,
    /// A tree for each output, or one flowchart
    #[arg(long, value_enum, default_value = "text")]
    format: ExplainFormat,
}

impl Explain {
    pub async fn run(self, session: &Session) -> CommandResult {
        let pond = session.pond(self.dir.as_deref())?;
        let run = Runner { purpose: Purpose::Explain, postgres: session.postgres(), ..Runner::new(session.observer()) };
        let catchment = session.catchment().await?;
        let mut report = run.execute(&pond, &catchment).await?;
        join_errors(run.publish(&pond, &catchment, &mut report).await).map_or(Ok(()), Err)?;
        let checks = report.checks.iter().filter_map(|check| check.work.as_ref());
        session.print_result(json!({ "ponds": [report] }), || match self.format {
            ExplainFormat::Text => {
                let tables = report.tables.iter().map(|table| text(table, &table.mode.to_string()));
                let published = report.published.iter().map(|target| {
                    let now = target.version.map_or_else(|| "a new table".into(), |at| format!("now at version {at}"));
                    format!("{} (published)\n  as Delta to {}, {now}", target.table, target.location)
                });
                tables.chain(checks.map(|check| text(check, "check"))).chain(published).collect::<Vec<_>>().join("\n\n")
            }
            ExplainFormat::Mermaid => mermaid(&report),
        })
    }
}

/// Draws the operators of one output as a tree. `kind` is its mode, or "check".
fn text(table: &TableReport, kind: &str) -> String {
    if table.mode == Mode::View {
        return format!("{} (view)\n  its query is a part of each reader's", table.table);
    }
    let detail = table.detail.as_ref().map_or_else(String::new, |detail| format!(": {detail}"));
    let mut lines = vec![format!("{} ({kind})", table.table), format!("next run: {}{detail}", report::strategy(table))];
    // An operator may feed several others, but it is drawn only once. Each item on the stack is an operator, the prefix
    // of its first line, and the prefix of its later lines.
    let mut drawn = Vec::new();
    let mut stack: Vec<_> =
        table.operators.last().map(|root| (root, String::new(), String::new())).into_iter().collect();
    while let Some((operator, first, rest)) = stack.pop() {
        let id = operator.id;
        let label = printable(&operator.label, &[]);
        if drawn.contains(&id) {
            lines.push(format!("{first}#{id}, as above"));
            continue;
        }
        drawn.push(id);
        lines.push(format!("{first}#{id} {label}"));
        let stem = if operator.inputs.is_empty() { ' ' } else { '│' };
        let verb = if operator.scans { "SCANS" } else { "reads" };
        let cost = (!operator.indexes.is_empty()).then(|| format!("{verb}: {}", operator.cost));
        let notes = operator.indexes.iter().map(|index| format!("index: {index}")).chain(cost);
        lines.extend(notes.map(|note| format!("{rest}{stem}  {note}")));
        let inputs = operator.inputs.iter().rev().filter_map(|id| table.operators.iter().find(|input| input.id == *id));
        for (from_last, input) in inputs.enumerate() {
            let (branch, below) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            stack.push((input, format!("{rest}{branch}"), format!("{rest}{below}")));
        }
    }
    lines.join("\n  ")
}

/// Draws the operators of all outputs as one Mermaid flowchart.
fn mermaid(report: &Report) -> String {
    let mut lines = vec!["flowchart LR".to_owned()];
    for (number, table) in report.tables.iter().enumerate() {
        let output = format!("t{number}");
        lines.push(format!("{output}[(\"{}<br>{}\")]", label(&table.table), label(&report::strategy(table))));
        for OperatorInfo { id, inputs, label: what, indexes, .. } in &table.operators {
            let indexes: String = indexes.iter().map(|index| format!("<br>index: {}", label(index))).collect();
            lines.push(format!("{output}_{id}[\"{}{indexes}\"]", label(what)));
            lines.extend(inputs.iter().map(|input| format!("{output}_{input} --> {output}_{id}")));
            // A scan of another output gets an arrow from that output.
            let is_scanned =
                |other: &TableReport| what.split(' ').any(|word| word == format!("{}.{}", report.pond, other.table));
            let scanned = report.tables.iter().position(is_scanned).filter(|_| inputs.is_empty());
            lines.extend(scanned.map(|other| format!("t{other} --> {output}_{id}")));
        }
        lines.extend(table.operators.last().map(|root| format!("{output}_{} --> {output}", root.id)));
    }
    lines.join("\n  ")
}

/// Escapes every character of `text` that has a meaning in Mermaid, Markdown or HTML.
fn label(text: &str) -> String {
    let is_inert = |c: char| c.is_alphanumeric() || " .,_()=+-/".contains(c);
    printable(text, &[]).chars().map(|c| if is_inert(c) { c.into() } else { format!("#{};", u32::from(c)) }).collect()
}
