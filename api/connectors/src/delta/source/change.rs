//! Finds the files that hold the change between two versions of a Delta table. Only the commits between them are read.
//!
//! The change is the sum of the rows of all added files, less those of all removed ones. Rows that a writer only copied
//! cancel out. A commit's change feed is used in place of its files where it can be, because it is smaller.

use std::collections::{BTreeMap, HashMap};

use delta_kernel::schema::StructType;
use ripple_engine::{Reason, Result};

use crate::delta::{
    log::{Commit, DataFile},
    place::Place,
    reader::{Reader, WeightedFile, Weights, extends},
};

/// Why all rows have to be read and compared.
#[derive(Debug, Clone)]
pub struct Fallback {
    pub reason: Reason,
    /// A clause for the run's report.
    pub why: String,
}

impl Fallback {
    pub fn new(reason: Reason, why: impl Into<String>) -> Self {
        Self { reason, why: why.into() }
    }
}

/// The files whose weighted rows are the change from version `since` to that of `latest`.
pub fn changed_files(
    place: &Place,
    latest: &Reader,
    since: u64,
    uses_feed: bool,
) -> Result<Result<Vec<WeightedFile>, Fallback>> {
    let cleaned = |version| {
        Fallback::new(Reason::BehindRetention, format!("the Delta table's log no longer has version {version}"))
    };
    let snapshot = latest.snapshot();
    let partitions = snapshot.table_configuration().logical_partition_columns();
    let is_compatible = |schema: &StructType, by: &[String]| extends(&snapshot.schema(), schema) && by == partitions;
    let altered = || Fallback::new(Reason::SchemaChanged, "the Delta table's columns or partitions were changed");

    let mut sum = FileSum::default();
    let mut has_new_metadata = false;
    for version in since + 1..=snapshot.version() {
        let Some(commit) = Commit::read(place, version)? else { return Ok(Err(cleaned(version))) };
        if let Some(metadata) = &commit.metadata {
            let schema = serde_json::from_str(&metadata.schema_string).map_err(|error| place.invalid(error))?;
            if !is_compatible(&schema, &metadata.partition_columns) {
                return Ok(Err(altered()));
            }
            has_new_metadata = true;
        }
        sum.add_commit(commit, uses_feed);
    }
    if has_new_metadata {
        let Ok(before) = place.snapshot(since) else { return Ok(Err(cleaned(since))) };
        if !is_compatible(&before.schema(), before.table_configuration().logical_partition_columns()) {
            return Ok(Err(altered()));
        }
    }
    let files = sum.finish();
    if !partitions.is_empty() && files.iter().any(|changed| changed.file.partition_values.is_none()) {
        let why = "the Delta table's log does not give the partition of a removed file";
        return Ok(Err(Fallback::new(Reason::BehindRetention, why)));
    }
    Ok(Ok(files))
}

/// Where a deletion vector is stored: its file or its own text, and its offset.
type VectorId = (String, Option<i32>);

/// Adds up the actions of several commits.
#[derive(Default)]
struct FileSum {
    /// For each path, its actions by their deletion vector.
    paths: BTreeMap<String, HashMap<Option<VectorId>, NetAction>>,
    feed: Vec<DataFile>,
}

/// All actions on one file with one deletion vector.
struct NetAction {
    file: DataFile,
    weight: i64,
    /// 1 if the last action added it, and -1 if it removed it.
    last: i64,
}

impl FileSum {
    fn add_commit(&mut self, commit: Commit, uses_feed: bool) {
        let is_in_feed = uses_feed && !commit.feed.is_empty();
        let removed = commit.removed.into_iter().map(|file| (file, -1));
        for (file, sign) in removed.chain(commit.added.into_iter().map(|file| (file, 1))) {
            let counts = file.data_change && !is_in_feed;
            let vector = file.deletion_vector.as_ref().map(|vector| (vector.path_or_inline_dv.clone(), vector.offset));
            let actions = self.paths.entry(file.path.clone()).or_default();
            let net = actions.entry(vector).or_insert(NetAction { file, weight: 0, last: 0 });
            // Adding a file that is there, or removing one that is not, changes nothing.
            if counts && net.last != sign {
                net.weight += sign;
            }
            net.last = sign;
        }
        if is_in_feed {
            self.feed.extend(commit.feed);
        }
    }

    /// The files to read. One whose deletion vector changed is read once, for the rows in only one of the vectors.
    fn finish(self) -> Vec<WeightedFile> {
        let weighted = self.paths.into_values().filter_map(|actions| {
            let actions: Vec<_> = actions.into_values().filter(|net| net.weight != 0).collect();
            let all = actions.iter().map(|net| net.weight).sum();
            let listed = actions.iter().filter_map(|net| Some((net.file.deletion_vector.clone()?, -net.weight)));
            let weights = Weights::ByPosition { all, listed: listed.collect() };
            let file = actions.into_iter().map(|net| net.file).max_by_key(|file| file.partition_values.is_some())?;
            Some(WeightedFile { file, weights })
        });
        let feed = self.feed.into_iter().map(|file| WeightedFile { file, weights: Weights::ByChangeType });
        weighted.chain(feed).collect()
    }
}
