//! Lets outputs whose indexes hold the same entries use one copy of them.
//!
//! Each output still lists its own indexes, and adds its own changes. Files never change, so two outputs can list the same
//! ones, and either can fall behind or be rebuilt without the other.

use std::{collections::HashMap, sync::Arc};

use super::Manifest;
use crate::index::Index;

impl Manifest {
    /// Points the indexes that have equal contents at one copy. The files of the others are then no longer listed.
    pub(crate) fn share_indexes(&mut self) {
        let mut chosen: HashMap<String, Index> = HashMap::new();
        for output in self.outputs.values() {
            for (name, content) in &output.index_contents {
                let Some(index) = output.indexes.get(name) else { continue };
                // A rebuild may have replaced a damaged index, so the copy that was written anew most recently wins.
                if chosen.get(content).is_none_or(|other| index.written_whole_at() > other.written_whole_at()) {
                    chosen.insert(content.clone(), index.clone());
                }
            }
        }
        for output in self.outputs.values_mut() {
            for (name, content) in output.index_contents.clone() {
                if let Some(index) =
                    chosen.get(&content).filter(|index| output.indexes.get(&name).is_some_and(|own| own != *index))
                {
                    Arc::make_mut(output).indexes.insert(name, index.clone());
                }
            }
        }
    }
}
