//! Settings whose value is one of a few words, on the command line and in `pond.toml` alike.

/// A value that a user picks by its name.
pub trait Choice: Copy + PartialEq + Send + Sync + 'static {
    /// Each value with its names. The first name is the one that is shown, and the others are aliases.
    const NAMES: &[(Self, &[&str])];

    /// The value that has this name, in any letter case.
    fn from_name(name: &str) -> Option<Self> {
        let has_name = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        Self::NAMES.iter().find(|(_, names)| has_name(names)).map(|(value, _)| *value)
    }

    /// The name to show for this value.
    fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(value, _)| *value == self).map_or("", |(_, names)| names[0])
    }
}
