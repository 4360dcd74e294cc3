//! Finds a function by one of its SQL names.

use std::collections::HashMap;

/// The functions of one kind, scalar or aggregate. `Bind` is the code that checks and binds a call to one.
pub(crate) struct Registry<Bind> {
    by_name: HashMap<&'static str, Bind>,
}

impl<Bind: Copy> Registry<Bind> {
    /// Each entry has a function's lowercase names, separated by spaces. No two entries may share a name.
    pub fn new(entries: impl IntoIterator<Item = (&'static str, Bind)>) -> Self {
        let mut by_name = HashMap::new();
        for (names, bind) in entries {
            for name in names.split(' ') {
                assert!(by_name.insert(name, bind).is_none(), "two functions are named `{name}`");
            }
        }
        Self { by_name }
    }

    /// The function with this lowercase name.
    pub fn find(&self, name: &str) -> Option<Bind> {
        self.by_name.get(name).copied()
    }

    /// Every name, in no particular order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.by_name.keys().copied()
    }
}
