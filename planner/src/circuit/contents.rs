//! Names what an index holds, so that outputs which store the same rows by the same key can share their files.

use std::collections::BTreeMap;

use super::{Circuit, Index, NodeId, Operator, RowIndex};
use crate::fingerprint::Fingerprint;

impl Circuit {
    /// For each index of rows, by name, a fingerprint that another circuit's index has only if it holds the same entries.
    /// `versions` identifies the table and the version of each of the plan's sources, and all else that decides values.
    pub fn index_contents(&self, versions: &[String]) -> BTreeMap<String, String> {
        let mut rows: Vec<Option<String>> = Vec::new();
        for node in 0..self.nodes.len() {
            rows.push(self.rows_fingerprint(node, versions, &rows));
        }
        let content = |index: Index| {
            let Index::Rows(RowIndex { node, key }) = &index else { return None };
            let mut fingerprint = Fingerprint::default();
            let key_alone = Index::Rows(RowIndex { node: 0, key: key.clone() });
            fingerprint.add(&key_alone.name(), [rows[*node].as_ref()?]);
            Some((index.name(), fingerprint.finish()))
        };
        (0..self.nodes.len()).flat_map(|node| self.indexes(node)).filter_map(content).collect()
    }

    /// The fingerprint of the rows of `node`, from those of the `earlier` nodes. There is none if the rows depend on more
    /// than the sources, such as the clock or a user's function.
    fn rows_fingerprint(&self, node: NodeId, versions: &[String], earlier: &[Option<String>]) -> Option<String> {
        let parts: Vec<&String> = match &self.nodes[node].operator {
            _ if self.has_foreign_functions || self.user_calls(node).is_some() => return None,
            Operator::Clock | Operator::WorkingRows { .. } | Operator::Recursion(_) | Operator::Accumulate(_) => {
                return None;
            }
            Operator::Source { source, .. } => vec![&versions[*source]],
            other => other.inputs().into_iter().map(|input| earlier[input].as_ref()).collect::<Option<_>>()?,
        };
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(&self.nodes[node].operation, parts);
        Some(fingerprint.finish())
    }
}
