//! Pond projects, and the `ripple-run` command line.
//!
//! A project is a folder with a `pond.toml`, functions in Rust, or both. [`Project::main`] turns it into a program with
//! every command of `ripple-run`; [`Project::run`] and [`Project::test`] are for a service and for `cargo test`.
//!
//! ```no_run
//! use ripple_api::engine::{Pond, Result, Rows, agg};
//! use ripple_api::{Hydration, Project, Puddle, Ripple};
//!
//! async fn units(pond: Pond) -> Result<()> {
//!     let lines = pond.trickle("orders.order_line");
//!     lines.aggregate("product_id", [("units", agg::sum("quantity"))]).merge("units").await?;
//!     Ok(())
//! }
//!
//! async fn order_lines(puddle: Hydration) -> Result<Rows> {
//!     puddle.sql("SELECT range AS id, range % 10 AS product_id, 1 + range % 3 AS quantity FROM range(50)").await
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Project::named("sales")
//!         .source("orders")
//!         .ripple(Ripple::new("units", units))
//!         .puddle(Puddle::new("orders.order_line", order_lines).merge(["id"]))
//!         .main()
//! }
//! ```

mod cli;
mod input;
mod limits;
mod local;
mod manifest;
mod names;
mod observer;
mod output;
mod project;
mod write;

pub use ripple_engine as engine;

pub use crate::{
    local::{Hydration, Puddle, TestOptions, TestReport},
    project::{Project, Ripple},
};

/// Is the `ripple-run` command line, for Ponds that are all `pond.toml`. See [`Project::main`].
pub fn main() -> std::process::ExitCode {
    cli::main(None)
}
