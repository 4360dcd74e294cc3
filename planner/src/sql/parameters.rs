//! Values for the `$1`, `$2` and so on of a query.

use arrow::datatypes::DataType;
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use super::{grammar::Grammar, limits};
use crate::{Result, error::invalid};

/// A value for a query's `$1`, `$2` and so on.
///
/// It converts from text, `bool`, integers, `f64`, and chrono's `NaiveDate`, `NaiveDateTime` and `DateTime<Utc>`, and
/// from an `Option` of these, where `None` is NULL. Like a SQL string, text takes the type of what it is compared with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Param {
    /// The value as SQL: one literal, or a cast of one.
    sql: String,
}

macro_rules! params {
    ($($($type:ty),+ => |$value:ident| $sql:expr;)+) => {$($(
        impl From<$type> for Param {
            fn from($value: $type) -> Self {
                Self { sql: $sql }
            }
        }
    )+)+};
}

params! {
    &str, &String, String => |text| format!("'{}'", text.replace('\'', "''"));
    bool, i32, i64, u32, u64, usize => |value| value.to_string();
    f64 => |number| format!("CAST('{number:e}' AS DOUBLE)");
    NaiveDate => |date| format!("CAST('{date}' AS DATE)");
    NaiveDateTime => |time| format!("CAST('{time}' AS TIMESTAMP)");
    DateTime<Utc> => |time| format!("CAST('{}+00' AS TIMESTAMPTZ)", time.naive_utc());
}

impl Param {
    /// The value that `text` gives when it is cast to `data_type`.
    pub fn cast(text: &str, data_type: &DataType) -> Self {
        Self { sql: format!("CAST({} AS {})", Self::from(text), crate::duckdb_type_name(data_type)) }
    }
}

impl std::fmt::Display for Param {
    /// Writes the value as SQL.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.sql)
    }
}

impl<T: Into<Self>> From<Option<T>> for Param {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self { sql: "NULL".into() }, Into::into)
    }
}

/// Replaces each token `$n` in `sql` with the literal of `params[n - 1]`, in brackets. Every value must be used.
pub fn with_parameters(sql: &str, params: &[Param]) -> Result<String> {
    limits::check_length(sql)?;
    let sql = sql.trim_start_matches('\u{feff}');
    // If the text cannot be tokenized, the parser reports that later.
    let Ok(tokens) = Tokenizer::new(&Grammar::for_length(0), sql).tokenize_with_location() else {
        return Ok(sql.to_owned());
    };
    let mut bound = String::new();
    let mut used = vec![false; params.len()];
    let mut chars = sql.chars();
    let mut at = Location::new(1, 1);
    for token in tokens {
        let Token::Placeholder(name) = token.token else { continue };
        let number = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok());
        let index = number.and_then(|number| number.checked_sub(1)).filter(|index| *index < params.len());
        let index = index.ok_or_else(|| invalid!("`{name}` has no value; those given are $1 to ${}", params.len()))?;
        while at < token.span.end
            && let Some(next) = chars.next()
        {
            bound.extend((at < token.span.start).then_some(next));
            at = if next == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
        }
        bound.extend(["(", &params[index].sql, ")"]);
        used[index] = true;
        limits::check_length(&bound)?;
    }
    match used.iter().position(|used| !used) {
        Some(index) => Err(invalid!("the query has no `${}`; use that value, or leave it out", index + 1)),
        None => Ok(bound + chars.as_str()),
    }
}
