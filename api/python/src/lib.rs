//! The native part of the Python package `ripple_engine`.
//!
//! It is a thin, private layer. The public classes, with their defaults and documentation, are written in Python, and
//! `_native.pyi` has the signatures of what is here.

mod builder;
mod callback;
mod catchment;
mod check;
mod error;
mod fold;
mod function;
mod options;
mod postgres;
mod process;
mod project;
mod rows;
mod run;
mod wait;

use pyo3::prelude::*;

/// Faster than the system's allocator when many threads allocate.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // The engine turns a panic into an error, so it is not printed here too.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::env::var("RUST_BACKTRACE").is_ok_and(|on| on != "0") {
            report(panic);
        }
    }));
    if let Ok(executable) = module.py().import("sys")?.getattr("executable")?.extract() {
        ripple_api::internal::set_python(executable);
    }
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<builder::Builder>()?;
    module.add_class::<builder::Acc>()?;
    module.add_class::<builder::Agg>()?;
    module.add_class::<catchment::Catchment>()?;
    module.add_class::<check::Check>()?;
    module.add_class::<function::Function>()?;
    module.add_class::<project::Hydration>()?;
    module.add_class::<project::Reply>()?;
    module.add_class::<rows::Delta>()?;
    module.add_class::<rows::Stream>()?;
    module.add_class::<run::Run>()?;
    module.add_function(wrap_pyfunction!(callback::is_exiting, module)?)?;
    module.add_function(wrap_pyfunction!(function::parse_type, module)?)?;
    module.add_function(wrap_pyfunction!(options::parse_size, module)?)?;
    module.add_function(wrap_pyfunction!(options::parse_span, module)?)?;
    module.add_function(wrap_pyfunction!(project::main, module)?)?;
    process::clean_up_at_exit(module.py())
}
