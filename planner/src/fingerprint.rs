//! The fingerprint of a definition. It is stored, so what goes into it must not change between releases.

use datafusion::{common::tree_node::TreeNodeRecursion, logical_expr::LogicalPlan};
use twox_hash::XxHash3_128;

use crate::Result;

/// The parts of a definition so far. Each is framed by its length, so that no two definitions run together alike.
#[derive(Default)]
pub(crate) struct Fingerprint(Vec<u8>);

impl Fingerprint {
    pub fn add(&mut self, label: &str, parts: impl IntoIterator<Item = impl AsRef<str>>) {
        self.push(label);
        parts.into_iter().for_each(|part| self.push(part.as_ref()));
        self.0.extend(u64::MAX.to_le_bytes());
    }

    /// Adds the nodes that a function has built on top of `input`. Rust code has no text to go by.
    pub fn add_plan(&mut self, plan: &LogicalPlan, input: &LogicalPlan) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            let is_input = node == input;
            self.add("frame", (!is_input).then(|| node.display().to_string()));
            Ok(if is_input { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })?;
        Ok(())
    }

    pub fn finish(&self) -> String {
        format!("{:032x}", XxHash3_128::oneshot(&self.0))
    }

    fn push(&mut self, part: &str) {
        self.0.extend((part.len() as u64).to_le_bytes());
        self.0.extend(part.as_bytes());
    }
}
