//! Window functions.
//!
//! A [`FrameFunction`] has a frame whose offsets are constants. It can be evaluated over a slice of a partition, which
//! is what lets a circuit read only the rows near a change. The functions in [`whole`] need all rows of a partition.

mod call;
mod evaluate;
mod frame;
mod function;
mod pick;
mod sort_keys;
pub mod whole;

use datafusion::logical_expr::WindowUDF;

pub use self::{
    call::FrameCall,
    evaluate::FrameInput,
    frame::{Exclusion, Frame, Reach},
    function::{FrameFunction, Function, Pick},
    sort_keys::SortKeys,
};
use crate::{
    Result,
    kernel::{Call, Value},
    types::BIGINT,
};

/// Computes `ntile` from three BIGINTs: the row's number, the number of rows, and the number of buckets. If the rows do
/// not divide evenly, the first buckets get one more row.
pub fn ntile(number: Value, rows: Value, buckets: Value) -> Result<Value> {
    Call::new("ntile", [number, rows, buckets]).try_map(BIGINT, |r| {
        let row = r.int(0) - 1;
        let rows = r.int(1);
        let buckets = r.int(2).min(rows);
        if buckets < 1 {
            return Err("`ntile` takes a number of buckets, 1 or more".to_owned());
        }
        let size = rows / buckets;
        Ok(1 + (row / (size + 1)).max((row - rows % buckets) / size))
    })
}

/// What decides the results of `function` besides its name and operands, if it is one of ours.
pub fn settings(function: &WindowUDF) -> Option<&str> {
    let inner = function.inner();
    let framed = inner.downcast_ref::<call::Udwf>().map(|udwf| udwf.settings.as_str());
    framed.or_else(|| inner.downcast_ref::<whole::WindowKernel>().map(|kernel| kernel.settings.as_str()))
}
