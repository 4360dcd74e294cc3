//! Finds the row on which an expression has failed, and describes it for the error's message.

use arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::{
    error::{DataFusionError, Result},
    execution::{SessionState, SessionStateBuilder},
    logical_expr::LogicalPlan,
    physical_plan::execute_stream,
};
use futures::TryStreamExt;

use crate::{
    circuit::{Suspects, suspects},
    dialect::{FailedCall, cast::print, compile, first_failure},
    sql::limits::with_deep_stack,
};

/// How many characters of one value a message shows.
const MAX_SHOWN: usize = 80;

/// A row on which an expression fails.
#[derive(Debug)]
pub struct Culprit {
    /// The error of that row alone, if the row was found. It may differ from that of its batch.
    pub error: Option<DataFusionError>,
    /// Its key and values, such as `in the row of shop.line with id = 3, where quantity = 0`.
    pub description: String,
}

/// Searches the sources of `plan` for the row on which `calls` failed. If that finds none, as in a recursive query, the
/// result has only the call's values.
pub async fn find_culprit(session: &SessionState, plan: &LogicalPlan, calls: &[FailedCall]) -> Option<Culprit> {
    // The suspects' plans have been through the first rule, which is the rewrite.
    let rules = session.analyzer().rules[1..].to_vec();
    let session = SessionStateBuilder::new_from_existing(session.clone()).with_analyzer_rules(rules).build();
    let mut innermost = None;
    for call in calls {
        let values = call.values_at_fault()?;
        for place in with_deep_stack(|| suspects(plan, call, &values)).unwrap_or_default() {
            if place.keys.is_empty() && place.values.is_empty() {
                return None;
            }
            if let Ok(Some(culprit)) = search(&session, &place).await {
                return Some(culprit);
            }
        }
        innermost = Some(values);
    }
    let values: Vec<_> = innermost?.iter().map(|value| shown(value, 0)).collect();
    Some(Culprit { error: None, description: format!("for the arguments {}", values.join(", ")) })
}

/// The first of the suspects on which their expression fails.
async fn search(session: &SessionState, place: &Suspects) -> Result<Option<Culprit>> {
    let expr = compile(&place.expr, place.rows.schema())?;
    let mut batches = execute_stream(session.create_physical_plan(&place.rows).await?, session.task_ctx())?;
    while let Some(batch) = batches.try_next().await? {
        if expr.evaluate(&batch).is_err()
            && let Some((row, error)) =
                first_failure(batch.num_rows(), |rows| expr.evaluate(&batch.slice(rows.start, rows.len())))
        {
            return Ok(Some(Culprit { error: Some(error), description: describe(place, &batch, row) }));
        }
    }
    Ok(None)
}

fn describe(place: &Suspects, batch: &RecordBatch, row: usize) -> String {
    let list = |columns: &[(String, usize)]| {
        let pairs = columns.iter().map(|(name, at)| format!("{name} = {}", shown(batch.column(*at), row)));
        pairs.collect::<Vec<_>>().join(", ")
    };
    // An outer join or a union leaves NULL in the keys of the tables that had no part in the row.
    let took_part = |key: &[(String, usize)]| {
        place.keys.len() == 1 || key.is_empty() || key.iter().any(|(_, at)| batch.column(*at).is_valid(row))
    };
    let keys = place.keys.iter().filter(|(_, key)| took_part(key));
    let keys: Vec<_> = keys
        .map(|(phrase, key)| if key.is_empty() { phrase.clone() } else { format!("{phrase} with {}", list(key)) })
        .collect();
    let keys = (!keys.is_empty()).then(|| format!("in {}", keys.join(" and ")));
    let values = (!place.values.is_empty()).then(|| format!("where {}", list(&place.values)));
    keys.into_iter().chain(values).collect::<Vec<_>>().join(", ")
}

/// One value, cut short if it is long, and with no character that would disturb a terminal.
fn shown(values: &ArrayRef, row: usize) -> String {
    let whole = print(values, row).unwrap_or_else(|_| "?".into());
    let escaped = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    let mut text: String = whole.chars().take(MAX_SHOWN).map(escaped).collect();
    text.extend(whole.chars().nth(MAX_SHOWN).map(|_| '…'));
    if values.data_type().is_string() && values.is_valid(row) { format!("'{text}'") } else { text }
}
