//! A builder's calls as the user made them, before they are checked.

use std::{fmt, sync::Arc};

use datafusion::dataframe::DataFrame;
use ripple_functions::metric::{Acc, Agg};
use serde::{Deserialize, Serialize, Serializer, ser::Error as _};

/// A builder's calls up to its terminal, the last call that reads or writes the result. A recipe that holds a Rust
/// function cannot be serialised, and the error says which call holds it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recipe {
    /// Where the rows come from.
    pub root: Root,
    /// The calls after that, in order.
    pub steps: Vec<Step>,
}

impl Recipe {
    /// Its steps, each with the number that error messages give it. They count from 1, since the root is number 0.
    pub(crate) fn numbered_steps(&self) -> impl Iterator<Item = (usize, &Step)> {
        (1..).zip(&self.steps)
    }
}

/// A reference to a table as users write it: `pond.table`, or the bare name of one of a Pond's own tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TableRef<'a> {
    /// The Pond, unless the name is bare.
    pub pond: Option<&'a str>,
    /// The table.
    pub table: &'a str,
}

impl<'a> TableRef<'a> {
    /// Reads `pond.table` or `table`. Neither kind of name can hold a dot.
    pub fn parse(text: &'a str) -> Self {
        match text.split_once('.') {
            Some((pond, table)) => Self::new(pond, table),
            None => Self { pond: None, table: text },
        }
    }

    /// The table `table` of the Pond `pond`.
    pub fn new(pond: &'a str, table: &'a str) -> Self {
        Self { pond: Some(pond), table }
    }

    /// The same table with its Pond named, where a bare name belongs to `own_pond`.
    #[must_use]
    pub fn qualified(self, own_pond: &'a str) -> Self {
        Self::new(self.pond.unwrap_or(own_pond), self.table)
    }

    /// Whether the table belongs to the Pond `own_pond`, which a bare name always does.
    pub fn is_in(self, own_pond: &str) -> bool {
        self.pond.is_none_or(|pond| pond.to_lowercase() == own_pond.to_lowercase())
    }

    /// The query for all of its rows.
    pub fn select_all(self) -> String {
        format!("SELECT * FROM {}", self.quoted())
    }

    /// The reference as SQL.
    pub fn quoted(self) -> String {
        self.pond.into_iter().chain([self.table]).map(quote_name).collect::<Vec<_>>().join(".")
    }
}

/// `name` as a quoted SQL identifier.
pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl fmt::Display for TableRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pond {
            Some(pond) => write!(f, "{pond}.{}", self.table),
            None => f.write_str(self.table),
        }
    }
}

/// The start of a [`Recipe`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Root {
    /// `pond.trickle(reference)`.
    Trickle {
        /// `pond.table`, or the bare name of one of the Pond's own tables.
        reference: String,
        /// The share of its rows that may change before the output is recomputed. `None` lets the cost decide.
        p: Option<f64>,
    },
    /// The table that the previous terminal of the same builder has just written. Any share of its rows may change.
    Chained {
        /// Its bare name.
        table: String,
    },
    /// `pond.query(sql)`.
    Query {
        /// One query.
        sql: String,
        /// The share of any source's rows that may change before the output is recomputed. `None` lets the cost decide.
        p: Option<f64>,
    },
}

/// One call on a builder.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant and field is the builder method or parameter of that name")]
pub enum Step {
    Alias(String),
    Join {
        other: Box<Recipe>,
        on: Vec<(String, String)>,
        how: How,
    },
    Filter(String),
    Mutate(Vec<(String, String)>),
    Select(String),
    Aggregate {
        by: Vec<String>,
        #[serde(with = "metrics")]
        metrics: Vec<(String, Agg)>,
    },
    Along(String),
    Accumulate {
        by: Vec<String>,
        #[serde(with = "metrics")]
        metrics: Vec<(String, Acc)>,
    },
    Sql(String),
    #[serde(skip_deserializing)]
    Frame(FrameFunction),
}

/// Serialises named metrics as their text. A fold has no text that could be parsed again, so it is an error.
mod metrics {
    use std::{fmt::Display, str::FromStr};

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<M: Display + FromStr, S: Serializer>(metrics: &[(String, M)], out: S) -> Result<S::Ok, S::Error> {
        let call = |(name, metric): &(String, M)| {
            let text = metric.to_string();
            let is_fold = |_| ser::Error::custom(format_args!("`{name}` is a Rust fold"));
            text.parse::<M>().map(|_| (name.clone(), text.clone())).map_err(is_fold)
        };
        metrics.iter().map(call).collect::<Result<Vec<_>, S::Error>>()?.serialize(out)
    }

    pub fn deserialize<'a, M: FromStr<Err: Display>, D: Deserializer<'a>>(
        from: D,
    ) -> Result<Vec<(String, M)>, D::Error> {
        let calls = Vec::<(String, String)>::deserialize(from)?.into_iter();
        calls.map(|(name, call)| Ok((name, call.parse().map_err(de::Error::custom)?))).collect()
    }
}

/// The kind of a join.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum How {
    /// The pairs of rows that match.
    #[default]
    Inner,
    /// The pairs, and each left row with no match, padded with NULLs.
    Left,
    /// The pairs, and each right row with no match, padded with NULLs.
    Right,
    /// The pairs, and the unmatched rows of both sides.
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
}

/// A step written against DataFusion's `DataFrame`.
#[derive(Clone)]
pub struct FrameFunction(pub Arc<dyn Fn(DataFrame) -> datafusion::error::Result<DataFrame> + Send + Sync>);

impl Serialize for FrameFunction {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(S::Error::custom("a `frame` step is a Rust function"))
    }
}

impl fmt::Debug for FrameFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FrameFunction")
    }
}

/// What a [`Recipe`] is planned for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Terminal {
    /// `schema`, `count` or a plain read: nothing is stored, so no pk is needed and any function is allowed.
    Read,
    /// A write to a table.
    Write {
        /// How the table takes the rows.
        mode: Mode,
        /// The pk as the user named it; empty if they did not.
        pk: Vec<String>,
        /// Whether the output is maintained, which forbids functions such as `now()` in fragments.
        ivm: bool,
    },
}

/// How a table takes changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// A merge Trickle, which takes any change and logs it.
    Merge,
    /// An append Trickle, which only gains rows.
    Append,
    /// A plain table, which is replaced whole and has no log.
    Overwrite,
    /// A view, which stores no rows. Its readers compute them from its query.
    View,
}

impl fmt::Display for Mode {
    /// Writes the same word as its JSON, such as `merge`. Stored definitions contain this word, so it must not change.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
