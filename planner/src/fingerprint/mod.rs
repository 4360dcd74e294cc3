//! Fingerprints tell whether a definition, a plan or a circuit is still the one that an output was computed with.
//!
//! They are stored, so this crate writes each of their parts explicitly. `Debug` text never goes into one, since
//! renaming a type would then rebuild users' tables.

mod logical;

use twox_hash::XxHash3_128;

pub(crate) use self::logical::{Names, with_tables};

/// Collects the parts of a fingerprint. Each part is preceded by its length, so two different lists of parts never give
/// the same bytes.
#[derive(Default)]
pub(crate) struct Fingerprint(Vec<u8>);

impl Fingerprint {
    /// Adds a list of texts under a label that says what they are.
    pub fn add(&mut self, label: &str, parts: impl IntoIterator<Item = impl AsRef<str>>) {
        self.push(label);
        parts.into_iter().for_each(|part| self.push(part.as_ref()));
        self.0.extend(u64::MAX.to_le_bytes());
    }

    /// Adds numbers or flags.
    pub fn add_values(&mut self, label: &str, values: impl IntoIterator<Item = impl ToString>) {
        self.add(label, values.into_iter().map(|value| value.to_string()));
    }

    /// The hash of all parts, as 32 hexadecimal digits.
    pub fn finish(&self) -> String {
        format!("{:032x}", XxHash3_128::oneshot(&self.0))
    }

    /// Appends one part after its length.
    fn push(&mut self, part: &str) {
        self.0.extend((part.len() as u64).to_le_bytes());
        self.0.extend(part.as_bytes());
    }
}
