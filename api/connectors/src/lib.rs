//! Follows PostgreSQL and Delta tables, and publishes tables as Delta.

pub mod delta;
pub mod postgres;
