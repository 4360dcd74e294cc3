//! Checks: queries that must find no row, or the run commits nothing.

use ripple_planner::recipe::{TableRef, quote_name};

use crate::{IntoNames, Param, Severity};

/// A query that must find no row. Give it to [`Pond::check`](crate::Pond::check).
///
/// A check is maintained like any output, so it costs the change and not the table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "a check does nothing until it is given to a Pond"]
pub struct Check {
    pub(crate) name: String,
    pub(crate) sql: String,
    pub(crate) severity: Severity,
}

impl Check {
    /// The check `name`, which fails if `sql` finds a row.
    pub fn query(name: impl Into<String>, sql: impl Into<String>) -> Self {
        Self { name: name.into(), sql: sql.into(), severity: Severity::default() }
    }

    /// No row of `table` may have NULL in `column`.
    pub fn not_null(table: &str, column: &str) -> Self {
        let sql = format!("{} WHERE {} IS NULL", TableRef::parse(table).select_all(), quote_name(column));
        Self::query(format!("not_null({table}.{column})"), sql)
    }

    /// No two rows of `table` may be equal in all of `columns`. As in SQL, a row with a NULL there equals no other.
    pub fn unique(table: &str, columns: impl IntoNames) -> Self {
        let columns = columns.into_names();
        let quoted: Vec<_> = columns.iter().map(|column| quote_name(column)).collect();
        let key = quoted.join(", ");
        let sql = format!(
            "SELECT {key}, count(*) AS repeats FROM {} WHERE {} IS NOT NULL GROUP BY {key} HAVING count(*) > 1",
            TableRef::parse(table).quoted(),
            quoted.join(" IS NOT NULL AND "),
        );
        Self::query(format!("unique({table}.{})", columns.join(", ")), sql)
    }

    /// Each row of `table` must have NULL or one of `values` in `column`.
    pub fn accepted_values(table: &str, column: &str, values: impl IntoIterator<Item = impl Into<Param>>) -> Self {
        let values: Vec<_> = values.into_iter().map(|value| value.into().to_string()).collect();
        let quoted = quote_name(column);
        let mut sql = format!("{} WHERE {quoted} IS NOT NULL", TableRef::parse(table).select_all());
        if !values.is_empty() {
            // `NOT IN` would accept every row if one of the values were NULL.
            sql += &format!(" AND ({quoted} IN ({})) IS NOT TRUE", values.join(", "));
        }
        Self::query(format!("accepted_values({table}.{column})"), sql)
    }

    /// Each value of `column` in `table`, other than NULL, must be in `parent_column` of the table `parent`.
    pub fn references(table: &str, column: &str, parent: &str, parent_column: &str) -> Self {
        // Only the column is selected, so the join's state has one entry for each value and not for each row.
        let sql = format!(
            "SELECT child.{value} FROM {} AS child ANTI JOIN {} AS parent ON child.{value} = parent.{} \
             WHERE child.{value} IS NOT NULL",
            TableRef::parse(table).quoted(),
            TableRef::parse(parent).quoted(),
            quote_name(parent_column),
            value = quote_name(column),
        );
        Self::query(format!("references({table}.{column})"), sql)
    }

    /// What happens when it finds rows. By default the run fails.
    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// Its name, which is unique in its Pond.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its query.
    pub fn sql(&self) -> &str {
        &self.sql
    }
}
