//! The types and functions of `ripple-functions`, as the planner uses them, and two passes over bound expressions.

mod describe;
mod portable;

pub(crate) use describe::describe;
pub(crate) use portable::portable;
pub(crate) use ripple_functions::{
    aggregates,
    cast::{self, coerce},
    compare::{self, as_comparable, as_key, canonical, comparable_array, holds_intervals},
    kernel::{
        BuiltInData, Call, CastKind, FailedCall, Kernel, Role, Value, can_fail, closure, compile, evaluate, executable,
        first_failure, flag_narrowing, is_clock, lenient, reads_clock, unrepeatable_function, user_functions,
        volatile_function,
    },
    logic, ordinal,
    scalars::{self as functions, arithmetic},
    types, windows,
};
