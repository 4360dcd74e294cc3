//! Ripple keeps Parquet tables up to date by processing only what changed. The result equals a full recompute.
//!
//! A [`Catchment`] is a folder of Ponds. A [`Pond`] is one run of one of them: its writes land together, or not at all.
//! Inside a run, a [`Builder`] describes a table over other tables, and its terminal brings that table up to date.
//!
//! ```
//! use ripple_engine::{Catchment, How, Strategy, agg};
//!
//! # fn main() -> ripple_engine::Result<()> { ripple_engine::Wait::wait(async {
//! # let folder = tempfile::tempdir().unwrap();
//! let catchment = Catchment::open(&folder).await?;
//! let rows = |sql: &str| catchment.query(sql);
//!
//! let shop = catchment.begin("shop").await?;
//! let lines = rows("SELECT range AS order_id, range % 10 AS product_id, 2 AS quantity FROM range(1000)").await?;
//! shop.merge_table("line", lines).pk("order_id").await?;
//! let products = rows("SELECT range AS product_id, 9.99 AS price FROM range(10)").await?;
//! shop.merge_table("product", products).pk("product_id").await?;
//! shop.commit().await?;
//!
//! let refresh = async || {
//!     let sales = catchment.begin("sales").await?;
//!     let priced = sales
//!         .trickle("shop.line")
//!         .join(sales.trickle("shop.product"), "product_id", How::Inner)
//!         .select("order_id, product_id, quantity * price AS revenue")
//!         .merge("priced_line")
//!         .pk("order_id")
//!         .await?;
//!     priced.aggregate("product_id", [("total", agg::sum("revenue"))]).merge("revenue").await?;
//!     sales.commit().await
//! };
//! assert_eq!(refresh().await?.tables[0].added, 1000);
//!
//! // Cancel one order. The next run retracts its line, and corrects one total.
//! let shop = catchment.begin("shop").await?;
//! shop.delete("line", rows("SELECT 7 AS order_id").await?).await?;
//! shop.commit().await?;
//!
//! let report = refresh().await?;
//! let changes: Vec<_> = report.tables.iter().map(|table| (table.strategy, table.added, table.removed)).collect();
//! assert_eq!(changes, [(Strategy::Incremental, 0, 1), (Strategy::Incremental, 1, 1)]);
//! # Ok(()) }) }
//! ```
//!
//! # In a service
//!
//! Every future is `Send` and works on any runtime, or on none through [`Wait`]: the work runs on the engine's own
//! threads. Any number of tasks may call [`Begin::run`] at once, since the runs of one Pond take turns. The engine never
//! prints or exits. It reports through [`Report`], [`Error`] and `tracing`.
//!
//! Dropping a future does not stop work that it has begun. A write may still land in its run, and a commit in the
//! Catchment, but always whole.
//!
//! The types of [`arrow`], [`chrono`], [`datafusion`] and [`object_store`] appear in this API. Name them through these
//! re-exports, and your versions will match. DataFusion has only the features that the engine needs; for others, such
//! as its own SQL or its list functions, depend on it too.

#![warn(missing_debug_implementations, unnameable_types, clippy::missing_errors_doc, clippy::return_self_not_must_use)]

mod abort;
mod as_of;
mod builder;
mod catchment;
mod check;
mod cluster;
mod error;
mod feed;
mod freshness;
mod full;
mod function;
#[doc(hidden)]
pub mod internal;
mod job;
mod key;
mod names;
mod operator;
mod options;
mod parallel_rows;
mod pond;
mod refresh;
mod report;
mod rows;
mod run;
mod shared;
mod source;
mod table_info;
mod table_options;

pub use arrow;
pub use as_of::AsOf;
pub use builder::{Append, Builder, Grouped, Merge, OutputSchema, Overwrite};
pub use catchment::{Catchment, Compact, Compacted, Consumer, Erase, Erased, FileCheck, Query};
pub use check::Check;
pub use chrono;
pub use datafusion;
pub use error::{Error, ErrorKind, FailedRun, Result};
pub use function::Function;
pub use job::Wait;
pub use key::Key;
pub use names::{IntoNames, On};
pub use object_store;
pub use options::{CatchmentOptions, Progress};
pub use pond::{Begin, Delta, Pond, ReadDelta, ReadTable, WriteTable};
pub use report::{
    Behind, CheckReport, CheckResult, OperatorWork, Placement, Published, Reason, Report, Severity, Strategy,
    TableReport, Verdict,
};
pub use ripple_planner::{
    Param, ParseError,
    circuit::OperatorInfo,
    metric::{Acc, Agg, acc, agg, fold},
    recipe::{How, Mode},
};
pub use rows::Rows;
pub use run::Purpose;
pub use table_info::TableInfo;
