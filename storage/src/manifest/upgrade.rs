//! Bringing a manifest of an earlier format up to date as it is read. The next commit stores the result.

use super::{Manifest, Owner};

/// Format 1 has no `owners`. Notes named the Ripple of an output, and marked the tables of `load` Ripples.
pub fn from_format_1(manifest: &mut Manifest) {
    for table in manifest.tables.keys() {
        let lowercase = table.to_lowercase();
        let noted = manifest.notes.remove(&format!("_ripple/writer/{lowercase}"));
        let computed = manifest.outputs.contains_key(table);
        let is_loaded_by_ripple = manifest.notes.contains_key(&format!("_ripple/load/{lowercase}"));
        // There was no note for a Ripple of the table's own name, but every Ripple that read something is a reader.
        let has_ripple_of_same_name =
            manifest.readers.keys().any(|reader| reader.to_lowercase() == format!("ripple:{lowercase}"));
        let same_name = (is_loaded_by_ripple || has_ripple_of_same_name).then(|| table.clone());
        if computed || is_loaded_by_ripple {
            let ripple = noted.filter(|_| computed).or(same_name);
            manifest.owners.insert(table.clone(), Owner { ripple, computed, retired: false });
        }
    }
}
