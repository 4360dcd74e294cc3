//! Operators and scalar functions, under DuckDB's names.
//!
//! Each topic's file has a table of functions. To add one, add an entry there with its names and the code that binds
//! it.

pub mod arithmetic;
mod bucket;
mod date_part;
mod display;
mod encoding;
mod enums;
mod format;
mod general;
mod hash;
pub mod json;
pub mod list;
mod list_pairs;
pub(crate) mod map;
mod math;
mod paths;
pub mod pattern;
pub mod series;
mod strftime;
mod structs;
mod text;
pub mod time;
mod vector;

use std::sync::LazyLock;

use crate::{
    Result,
    error::invalid,
    kernel::{Call, Value},
    registry::Registry,
};

/// Checks a call's arguments, and gives the expression that computes it.
pub(crate) type Bind = fn(Call) -> Result<Value>;

/// A function's names, separated by spaces, and how a call to it is bound.
type Function = (&'static str, Bind);

/// Every scalar function, by name.
static REGISTRY: LazyLock<Registry<Bind>> = LazyLock::new(|| {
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
        json::build::FUNCTIONS,
        json::edit::FUNCTIONS,
        list_pairs::FUNCTIONS,
        vector::FUNCTIONS,
        map::FUNCTIONS,
        structs::FUNCTIONS,
        enums::FUNCTIONS,
        hash::FUNCTIONS,
        paths::FUNCTIONS,
        display::FUNCTIONS,
    ];
    Registry::new(topics.into_iter().flatten().copied())
});

/// The name of every scalar function.
pub fn names() -> impl Iterator<Item = &'static str> {
    REGISTRY.names()
}

/// The scalar function with this lowercase name.
pub fn find(name: &str) -> Option<Bind> {
    REGISTRY.find(name)
}

/// Binds a call to the function `name`. The planner and other functions use this to build on a function.
pub fn call(name: &str, args: impl Into<Vec<Value>>) -> Result<Value> {
    let bind = find(name).ok_or_else(|| invalid!("there is no function `{name}`"))?;
    bind(Call::new(name, args))
}
