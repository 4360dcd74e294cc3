//! What a run found for its checks.

use serde::{Deserialize, Serialize};

use super::TableReport;

/// What happens when a check finds rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// The run fails, and commits nothing.
    #[default]
    Error,
    /// The run commits, with a warning.
    Warn,
}

/// What a run found for one check.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// The check's name.
    pub name: String,
    /// Whether a failure stops the run.
    pub severity: Severity,
    /// Whether it held.
    pub result: CheckResult,
    /// How many rows it finds.
    pub rows: u64,
    /// A few of those rows, each as `id = 7, ...`. They are not kept in the Pond's history.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_rows: Vec<String>,
    /// Why it was skipped, or why its query could not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Each `pond.table` that it reads, directly or through views.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<String>,
    /// How it was brought up to date, and at what cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<TableReport>,
}

/// Whether a check held.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CheckResult {
    /// It found no row.
    Passed,
    /// It found rows, or its query could not run.
    Failed,
    /// It was not evaluated.
    Skipped,
}

impl CheckReport {
    /// Describes a failure: the count and the first rows, or the query's error. It is `None` if the check did not fail.
    pub fn failure(&self) -> Option<String> {
        let Self { name, rows, first_rows, .. } = self;
        if self.result != CheckResult::Failed {
            return None;
        }
        if let Some(error) = &self.detail {
            return Some(format!("check `{name}`: {error}"));
        }
        let noun = if *rows == 1 { "row" } else { "rows" };
        let mut lines = vec![format!("check `{name}` found {rows} {noun}")];
        lines.extend(first_rows.iter().cloned());
        if (1..*rows).contains(&(first_rows.len() as u64)) {
            lines.push(format!("and {} more", rows - first_rows.len() as u64));
        }
        Some(lines.join("\n  "))
    }
}
