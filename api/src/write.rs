//! The ways to write a table, shared by the command line and `pond.toml`.

use std::{fmt, str::FromStr};

use ripple_engine::{Builder, Error, ErrorKind, Mode as TableMode, Pond, Result, Rows, WriteTable};
use serde::{Deserialize, Serialize, Serializer};

use crate::choice::Choice;

/// How a table takes rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The rows are the whole new state, and their difference from the old is logged.
    Merge,
    /// The rows are added.
    Append,
    /// The rows replace a plain table, which has no change log.
    Overwrite,
    /// The rows replace those with the same pk, or are added; of several with one pk, the last wins.
    Upsert,
    /// The rows give the pks to remove.
    Delete,
    /// The rows are changes, weighted by the column _duckstring_d.
    Zset,
    /// No rows are stored. This is only for a query.
    View,
}

impl Choice for Mode {
    const NAMES: &[(Self, &[&str])] = &[
        (Self::Merge, &["merge"]),
        (Self::Append, &["append"]),
        (Self::Overwrite, &["overwrite"]),
        (Self::Upsert, &["upsert"]),
        (Self::Delete, &["delete"]),
        (Self::Zset, &["zset"]),
        (Self::View, &["view"]),
    ];
}

impl From<TableMode> for Mode {
    fn from(mode: TableMode) -> Self {
        match mode {
            TableMode::Merge => Self::Merge,
            TableMode::Append => Self::Append,
            TableMode::View => Self::View,
            _ => Self::Overwrite,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How much of a table's history to keep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Retention<T> {
    Limit(T),
    All,
}

impl<T: fmt::Display> Serialize for Retention<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Limit(limit) => serializer.collect_str(limit),
            Self::All => serializer.serialize_none(),
        }
    }
}

impl<T: FromStr<Err: fmt::Display>> FromStr for Retention<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "all" | "none" => Ok(Self::All),
            _ => text.parse().map(Self::Limit).map_err(|error| format!("{error}; `all` removes the limit")),
        }
    }
}

/// A table's primary key, its retention, and the order of its rows.
#[derive(Debug, Clone, Default, Serialize)]
pub struct TableOptions {
    /// The primary key. Default: the table's.
    pub pk: Vec<String>,
    /// Keep the changes of only the newest N runs; `all` removes the limit.
    pub retain_n: Option<Retention<u64>>,
    /// Keep the changes of only this long, such as 30d; `all` removes the limit.
    pub retain_t: Option<Retention<humantime::Duration>>,
    /// Order the compacted table by these columns.
    pub cluster_by: Vec<String>,
    /// With false, sort by the cluster columns in turn, not in Z-order.
    pub interleave: Option<bool>,
    /// The bits of the Z-order key, over all cluster columns.
    pub cluster_bits: Option<u32>,
    /// Accept columns that are missing or have another type.
    pub replace_schema: bool,
    /// Whether an empty `cluster_by` removes the table's clustering. Otherwise it leaves that as it is.
    #[serde(skip)]
    pub replaces_clustering: bool,
}

/// Applies the named groups of [`TableOptions`] to a write. It is a macro because direct writes and the builder's
/// terminals have the same methods but share no trait.
macro_rules! with_options {
    ($write:expr, $options:expr; $($group:ident),+) => {{
        let mut write = $write.replace_schema($options.replace_schema);
        $(with_options!(@$group write, $options);)+
        write
    }};
    (@pk $write:ident, $options:expr) => {
        if !$options.pk.is_empty() {
            $write = $write.pk(&$options.pk);
        }
    };
    (@retention $write:ident, $options:expr) => {
        $write = match $options.retain_n {
            Some(Retention::Limit(runs)) => $write.retain_n(runs),
            Some(Retention::All) => $write.clear_retain_n(),
            None => $write,
        };
        $write = match $options.retain_t {
            Some(Retention::Limit(time)) => $write.retain_t(time.into()),
            Some(Retention::All) => $write.clear_retain_t(),
            None => $write,
        };
    };
    (@clustering $write:ident, $options:expr) => {
        if !$options.cluster_by.is_empty() || $options.replaces_clustering {
            $write = $write.cluster_by(&$options.cluster_by);
        }
        if let Some(interleave) = $options.interleave {
            $write = $write.interleave(interleave);
        }
        if let Some(bits) = $options.cluster_bits {
            $write = $write.cluster_bits(bits);
        }
    };
}

/// Writes `rows` to `table`, and says whether that changed it.
pub async fn write_rows(pond: &Pond, table: &str, mode: Mode, options: &TableOptions, rows: Rows) -> Result<bool> {
    let write = match mode {
        Mode::Merge => pond.merge_table(table, rows),
        Mode::Append => pond.append_table(table, rows),
        Mode::Overwrite => pond.write_table(table, rows),
        Mode::Upsert => pond.upsert(table, rows),
        Mode::Delete => pond.delete(table, rows),
        Mode::Zset => pond.apply_zset(table, rows),
        Mode::View => return Err(Error::new(ErrorKind::Build, format!("`{table}` is a view, which stores no rows"))),
    };
    with_table_options(write, options).await
}

/// Applies all of `options` to a direct write.
pub fn with_table_options(write: WriteTable, options: &TableOptions) -> WriteTable {
    with_options!(write, options; pk, retention, clustering)
}

/// The last step of a builder, which writes its result to a table.
#[derive(Debug, Clone)]
pub struct Terminal {
    pub table: String,
    /// `Merge`, `Append`, `Overwrite` or `View`.
    pub mode: Mode,
    pub options: TableOptions,
    pub ivm: bool,
    pub key_filter: bool,
    pub fail_on_conflict: bool,
    pub log_drops: bool,
}

impl Terminal {
    /// Writes the result of `builder`, and returns a builder that continues from the written table.
    pub async fn finish(&self, builder: Builder) -> Result<Builder> {
        let Self { table, options, ivm, key_filter, .. } = self;
        match self.mode {
            Mode::Append => {
                let append =
                    with_options!(builder.append(table), options; pk, retention).ivm(*ivm).key_filter(*key_filter);
                append.fail_on_conflict(self.fail_on_conflict).log_drops(self.log_drops).await
            }
            Mode::Overwrite => with_options!(builder.overwrite(table), options; clustering).await,
            Mode::View => builder.view(table).await,
            _ => {
                with_options!(builder.merge(table), options; pk, retention, clustering)
                    .ivm(*ivm)
                    .key_filter(*key_filter)
                    .await
            }
        }
    }
}
