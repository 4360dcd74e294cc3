//! What the text formats share: decoding, untyped cells, and the way from cells to typed columns.

pub mod block;
pub mod convert;
pub mod moment;
pub mod nested;
pub mod number;
mod plain;
pub mod ranges;
pub mod survey;
pub mod tally;
pub mod window;
