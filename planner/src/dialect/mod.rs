//! DuckDB's types, operators and functions, as typed DataFusion expressions.
//!
//! Nothing here leans on DataFusion's coercion or on its functions' names. Each operation checks its operands, casts
//! them itself, and yields an expression whose value is DuckDB's, so a function that is not listed cannot be called.

pub(crate) mod aggregates;
pub(crate) mod arithmetic;
mod calendar;
mod call;
pub(crate) mod cast;
pub(crate) mod closure;
pub(crate) mod coerce;
pub(crate) mod compare;
mod describe;
pub(crate) mod functions;
mod guard;
mod kernel;
pub(crate) mod logic;
mod portable;
mod registry;
mod role;
mod rows;
pub(crate) mod types;
mod value;
pub(crate) mod windows;
mod zone;

pub(crate) use call::Call;
pub(crate) use compare::{as_comparable, as_key, canonical, comparable_array, holds_intervals, with_one_nan};
pub(crate) use describe::describe;
pub(crate) use guard::{can_fail, flag_narrowing, guard_conditions};
pub(crate) use kernel::Kernel;
pub(crate) use portable::portable;
pub(crate) use role::{BuiltInData, CastKind, Role};
pub(crate) use value::{Value, evaluate};
