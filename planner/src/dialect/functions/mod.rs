//! The scalar functions, by DuckDB's names.

mod date_part;
mod encoding;
mod format;
mod general;
pub(crate) mod json;
pub(crate) mod list;
mod math;
pub(crate) mod pattern;
pub(crate) mod series;
mod strftime;
mod text;
pub(crate) mod time;

use super::{Call, Value};
use crate::Result;

/// A function's names, separated by spaces, and how a call to it is bound.
type Function = (&'static str, fn(Call) -> Result<Value>);

fn all() -> impl Iterator<Item = &'static Function> {
    let topics = [
        general::FUNCTIONS,
        math::FUNCTIONS,
        text::FUNCTIONS,
        encoding::FUNCTIONS,
        time::FUNCTIONS,
        date_part::FUNCTIONS,
        pattern::FUNCTIONS,
        list::FUNCTIONS,
        series::FUNCTIONS,
        json::FUNCTIONS,
    ];
    topics.into_iter().flatten()
}

/// The name of every scalar function.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    all().flat_map(|(names, _)| names.split(' '))
}

/// The function of a lowercase name.
pub(crate) fn find(name: &str) -> Option<fn(Call) -> Result<Value>> {
    all().find(|(names, _)| names.split(' ').any(|known| known == name)).map(|(_, bind)| *bind)
}

/// Calls a function that the dialect is known to have.
pub(crate) fn call(name: &str, args: impl Into<Vec<Value>>) -> Result<Value> {
    let bind = find(name).ok_or_else(|| crate::error::invalid!("there is no function `{name}`"))?;
    bind(Call::new(name, args))
}
