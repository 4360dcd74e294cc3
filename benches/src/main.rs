//! Ripple against recomputation.

fn main() {}
