//! Keeping a Pond small and quick.

pub(crate) mod policy;
