//! The `erase` command, which shows what it would remove from a table's history, asks, and removes it.

use clap::Args;
use ripple_engine::{Consumer, Erased, Error, ErrorKind, Mode, internal::TableRef};
use serde_json::json;

use crate::{
    cli::{
        CommandResult, Session,
        console::Console,
        lookup::{TableName, existing_table, full_name},
    },
    output::text::counted,
};

const EXAMPLES: &str = "\
Examples:
  ripple-run erase shop.customer --where 'id = 7'
  ripple-run erase shop.orders --where 'customer_id IN (7, 9)' --yes
  ripple-run run sales && ripple-run compact --grace 0s    Then, to erase it everywhere";

/// The arguments of `erase`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Erase {
    /// The table
    #[arg(value_name = "POND.TABLE")]
    table: TableName,
    /// A SQL condition on the table's columns, which is true for the rows to erase
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    condition: String,
    /// Erase without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show what would be erased
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

impl Erase {
    pub async fn run(self, session: &Session) -> CommandResult {
        let catchment = session.catchment().await?;
        let name = full_name(&existing_table(&catchment, &self.table.to_string()).await?);
        let erase = catchment.erase(&name, &self.condition);
        session.observer().start(&format!("searching {name}"), None);
        if !self.yes {
            let found = erase.clone().dry_run(true).await?;
            if self.dry_run || !found.has_effect {
                return session.print_result(json!(found), || preview(&name, &found));
            }
            session.console.note(&preview(&name, &found));
            if !Console::can_ask() || !session.console.confirm("This cannot be undone. Erase?").await? {
                return Err(
                    Error::new(ErrorKind::Build, "nothing was erased; pass --yes to erase without asking").into()
                );
            }
        }
        session.observer().start(&format!("erasing from {name}"), None);
        let erased = erase.await?;
        // The rows themselves are not shown again, because this output may end up in a log.
        let mut json = json!(erased);
        json["first_rows"] = json!([]);
        session.print_result(json, || outcome(&name, &erased))
    }
}

/// Says what an erasure would do.
fn preview(name: &str, found: &Erased) -> String {
    if !found.has_effect {
        return no_match(name);
    }
    let rows: String = found.first_rows.iter().map(|row| format!("\n  {row}")).collect();
    format!("This erases {} from {name}.{rows}{}", counts(found), consumers(found))
}

/// Says what an erasure did, and what is left to do.
fn outcome(name: &str, erased: &Erased) -> String {
    if !erased.has_effect {
        return no_match(name);
    }
    let first = if erased.consumers.is_empty() { "" } else { "Run the consumers' Ponds. " };
    format!(
        "Erased {} from {name}.{}\n{first}`ripple-run compact --grace 0s` deletes the old files. Remove the rows from \
         your input files too, or a load may bring them back.",
        counts(erased),
        consumers(erased)
    )
}

fn no_match(name: &str) -> String {
    format!("No row of {name} or of its history matches, so there is nothing to erase.")
}

/// The rows of each kind, such as `1 row and 2 earlier versions`.
fn counts(erased: &Erased) -> String {
    let rows = counted(erased.rows, "row");
    let versions = counted(erased.earlier_versions, "earlier version");
    match erased.copies {
        0 => format!("{rows} and {versions}"),
        copies => format!("{rows}, {versions} and {}", counted(copies, "kept input or dropped row")),
    }
}

/// A line for each consumer, which says what will happen to it.
fn consumers(erased: &Erased) -> String {
    let line = |consumer: &Consumer| {
        let before = consumer.untraceable_before.map(|time| time.format("%Y-%m-%d %H:%M:%S UTC"));
        let effect = match (consumer.is_maintained, consumer.mode, before) {
            (false, None, _) => "reads changes itself; erase what it has written too".to_owned(),
            (false, ..) => "no run will erase them there; erase them from it too, or drop it".to_owned(),
            (true, _, None) => "its next run erases what came from them".to_owned(),
            (true, Some(Mode::Append), Some(time)) => {
                format!("its next run erases what came from them, but may not trace rows from before {time}")
            }
            (true, _, Some(time)) => format!("its next run erases what came from them, and ALL history before {time}"),
        };
        format!("\n{}: {effect}.", TableRef::new(&consumer.pond, &consumer.name))
    };
    erased.consumers.iter().map(line).collect()
}
