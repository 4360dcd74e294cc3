//! The native part of the Python package `ripple_engine`.
