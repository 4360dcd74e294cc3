//! Upgrades a manifest of an earlier format when it is read. The next commit stores the result.

use super::{Manifest, Owner};

/// Fills in `owners`, which format 1 lacks. It used notes to name the Ripple of an output, and to mark loaded tables.
pub fn from_format_1(manifest: &mut Manifest) {
    for table in manifest.tables.keys() {
        let lowercase = table.to_lowercase();
        let noted = manifest.notes.remove(&format!("_ripple/writer/{lowercase}"));
        let computed = manifest.outputs.contains_key(table);
        let is_loaded_by_ripple = manifest.notes.contains_key(&format!("_ripple/load/{lowercase}"));
        // A Ripple with the same name as its table has no note. But every Ripple that read a source is among the
        // readers.
        let has_ripple_of_same_name =
            manifest.readers.keys().any(|reader| reader.to_lowercase() == format!("ripple:{lowercase}"));
        let same_name = (is_loaded_by_ripple || has_ripple_of_same_name).then(|| table.clone());
        if computed || is_loaded_by_ripple {
            let ripple = noted.filter(|_| computed).or(same_name);
            manifest.owners.insert(table.clone(), Owner { ripple, computed, retired: false });
        }
    }
}
