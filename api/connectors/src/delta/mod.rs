//! Follows Delta tables with [`DeltaSource`], and publishes tables as Delta with [`DeltaTarget`].
//!
//! A location is a folder, or `s3://bucket/prefix` with settings from the usual `AWS_*` variables.
//!
//! ```
//! use ripple_connectors::delta::{DeltaSource, DeltaTarget};
//! use ripple_engine::{Catchment, Wait};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # async {
//! # let catchment = Catchment::open(folder.path().join("root")).await?;
//! # let location = folder.path().join("items");
//! let shop = catchment.begin("shop").await?;
//! shop.merge_table("item", catchment.query("SELECT range AS id FROM range(100)").await?).pk("id").await?;
//! shop.commit().await?;
//! let published = DeltaTarget::new(&location).publish(&catchment, "shop.item").await?;
//! assert_eq!((published.version, published.added), (Some(0), 100));
//!
//! let mirror = catchment.begin("mirror").await?;
//! DeltaSource::new(&location).pk("id").load(&mirror, "item").await?;
//! assert_eq!(mirror.commit().await?.tables[0].rows, 100);
//! # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
//! ```

mod decode;
mod log;
mod place;
mod publish;
mod reader;
mod source;

pub use self::{
    publish::{DeletedFiles, DeltaTarget},
    source::{DeltaSource, DeltaVersion},
};
