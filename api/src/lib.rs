//! Pond projects, and the `ripple-run` command line.
//!
//! A project is a folder with a `pond.toml`, functions in Rust, or both. [`Project::main`] turns it into a program with
//! every command of `ripple-run`; [`Project::run`] and [`Project::test`] are for a service and for `cargo test`.
//!
//! ```
//! use ripple_api::engine::{Pond, Result, Rows, Wait, agg};
//! use ripple_api::{Hydration, Project, Puddle, Ripple, TestOptions};
//!
//! async fn units(pond: Pond) -> Result<()> {
//!     let lines = pond.trickle("orders.order_line");
//!     lines.aggregate("product_id", [("units", agg::sum("quantity"))]).merge("units").await?;
//!     Ok(())
//! }
//!
//! async fn order_lines(puddle: Hydration) -> Result<Rows> {
//!     puddle.query("SELECT range AS id, range % 10 AS product_id, 1 + range % 3 AS quantity FROM range(50)").await
//! }
//!
//! let project = Project::named("sales")
//!     .source("orders")
//!     .ripple(Ripple::new("units", units))
//!     .puddle(Puddle::new("orders.order_line", order_lines).merge("id"));
//!
//! // A program's `main` would return `project.main()` here.
//! let report = project.test(TestOptions::default().rounds(3)).wait()?;
//! assert!(report.passed(), "{report}");
//! # Ok::<(), ripple_api::engine::Error>(())
//! ```

#![warn(missing_debug_implementations, unnameable_types, clippy::missing_errors_doc, clippy::return_self_not_must_use)]

mod choice;
mod cli;
mod credentials;
#[cfg(test)]
mod fuzz;
mod input;
mod intake;
#[doc(hidden)]
pub mod internal;
mod limits;
mod local;
mod manifest;
mod names;
mod observer;
mod output;
mod project;
mod write;

pub use ripple_connectors::{delta, postgres};
pub use ripple_engine as engine;

pub use crate::{
    local::{TestOptions, TestReport},
    project::{Hydration, PartialRun, Project, Puddle, Ripple, Sample},
};

/// Runs the `ripple-run` command line, for Ponds that are defined only in `pond.toml`. See [`Project::main`].
pub fn main() -> std::process::ExitCode {
    cli::main(None)
}
