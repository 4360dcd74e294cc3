//! The files in a Delta table's `_delta_log`, and the actions of one commit.

use std::collections::HashMap;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use ripple_engine::Result;
use serde::Deserialize;

use super::place::Place;

pub const LOG_FOLDER: &str = "_delta_log";
/// The file that names the newest checkpoint.
pub const CHECKPOINT_HINT: &str = "_delta_log/_last_checkpoint";
/// The length of the version with which each name in the log starts.
const VERSION_DIGITS: usize = 20;

/// The path of the commit that makes `version`.
pub fn commit_path(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

/// Splits a file's name into the version that it starts with, and the rest.
pub fn split_version(name: &str) -> Option<(u64, &str)> {
    let (digits, rest) = name.split_at_checked(VERSION_DIGITS)?;
    Some((digits.parse().ok()?, rest))
}

/// The version of the commit whose file is called `name`, if that is a commit.
pub fn commit_version(name: &str) -> Option<u64> {
    split_version(name).filter(|(_, rest)| *rest == ".json").map(|(version, _)| version)
}

/// The checkpoint that readers start from, if the log names one.
pub fn hinted_checkpoint(place: &Place) -> Result<Option<u64>> {
    let hint = place.read(CHECKPOINT_HINT)?.and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok());
    Ok(hint.and_then(|hint| hint["version"].as_u64()))
}

/// The table's latest version, or `None` if there is no table. Only the end of the log is listed.
pub fn latest_version(place: &Place) -> Result<Option<u64>> {
    let latest_after = |name: &str| {
        let names = place.store.names_after(LOG_FOLDER, name).map_err(|error| place.read_error(&error))?;
        Ok(names.iter().filter_map(|name| commit_version(name)).max())
    };
    match latest_after(&format!("{:020}", hinted_checkpoint(place)?.unwrap_or(0)))? {
        // The hint may be left from a table that has been replaced.
        None => latest_after("0"),
        latest => Ok(latest),
    }
}

/// A Parquet file, as an action or a snapshot describes it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DataFile {
    /// A URL, which usually starts from the table's folder.
    pub path: String,
    /// This and the partition values may be missing from a removal.
    pub size: Option<u64>,
    pub partition_values: Option<HashMap<String, Option<String>>>,
    /// The file's rows that are no longer in the table.
    pub deletion_vector: Option<DeletionVectorDescriptor>,
    /// False if the action only moves rows between files, as `OPTIMIZE` does.
    pub data_change: bool,
    /// Its statistics, as JSON.
    pub stats: Option<String>,
    pub tags: Option<HashMap<String, Option<String>>>,
}

/// The columns that a commit gives the table.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub schema_string: String,
    pub partition_columns: Vec<String>,
}

/// The actions of one commit that Ripple looks at.
#[derive(Debug, Default)]
pub struct Commit {
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
    /// Its files of the change feed. If there are any, they hold all of its changed rows.
    pub feed: Vec<DataFile>,
    pub metadata: Option<Metadata>,
    /// What its writer says about it.
    pub info: serde_json::Value,
}

/// One line of a commit.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<DataFile>,
    remove: Option<DataFile>,
    cdc: Option<DataFile>,
    meta_data: Option<Metadata>,
    commit_info: Option<serde_json::Value>,
}

impl Commit {
    /// The commit that made `version`, or `None` if the log no longer has it.
    pub fn read(place: &Place, version: u64) -> Result<Option<Self>> {
        let Some(lines) = place.read(&commit_path(version))? else { return Ok(None) };
        let mut commit = Self::default();
        for action in serde_json::Deserializer::from_slice(&lines).into_iter::<Action>() {
            let action =
                action.map_err(|error| place.invalid(format_args!("its commit {version} is damaged: {error}")))?;
            commit.added.extend(action.add);
            commit.removed.extend(action.remove);
            commit.feed.extend(action.cdc);
            commit.metadata = action.meta_data.or(commit.metadata);
            commit.info = action.commit_info.unwrap_or(commit.info);
        }
        Ok(Some(commit))
    }

    /// Whether it may have changed any row.
    pub fn changes_rows(&self) -> bool {
        self.added.iter().chain(&self.removed).any(|file| file.data_change)
    }
}
