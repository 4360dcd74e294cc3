//! An incremental dataflow engine that keeps Parquet tables fresh at the cost of the change.
