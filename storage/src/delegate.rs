//! Lets another process, such as a cluster's executor, read a run's tables and write files that the run may commit.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Env, Error, Result, Staging, TableView, file_names,
    manifest::{Position, Table},
    names,
    store::{Folder, Store},
};

/// A Pond's folder, as another process finds it.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Address {
    root: String,
    pond: String,
}

impl Address {
    fn of(folder: &Folder) -> Option<Self> {
        Some(Self { root: folder.store().address()?, pond: folder.pond().to_owned() })
    }

    fn open(&self, stores: &dyn Stores) -> Result<Folder> {
        names::check("Pond", &self.pond)?;
        Ok(Folder::new(stores.at(&self.root)?, &self.pond))
    }
}

/// Opens stores by their [addresses](Store::address).
pub trait Stores {
    /// The store at `address`.
    fn at(&self, address: &str) -> Result<Arc<dyn Store>>;
}

/// Points another process to a file of instructions that a run wrote. Reading it shows that the process sees the same
/// store.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    folder: Address,
    name: String,
}

impl Ticket {
    /// Writes `instructions` to a file that lasts until the run ends. Returns `None` if the run's store has no address.
    pub fn post(staging: &Staging, instructions: &[u8]) -> Result<Option<Self>> {
        let Some(folder) = Address::of(staging.folder()) else { return Ok(None) };
        let name = staging.job_name();
        staging.write(&format!("state/{name}"), instructions)?;
        Ok(Some(Self { folder, name }))
    }

    /// Reads the instructions. It also returns a staging area for new files, which the run can
    /// [take over](Staging::take_over).
    pub fn redeem(&self, env: &Env, stores: &dyn Stores) -> Result<(Bytes, Staging)> {
        let version = file_names::version(&self.name);
        let version = version.ok_or_else(|| Error::Invalid(format!("`{}` is not the name of a job", self.name)))?;
        let folder = self.folder.open(stores)?;
        let file = format!("state/{}", self.name);
        let instructions = folder.store().read(&folder.path(&file)).map_err(|error| {
            Error::Storage(format!(
                "an executor cannot read {}: {error}. Every executor must see the Catchment at the same path or URL",
                folder.locate(&file)
            ))
        })?;
        Ok((instructions, Staging::new(folder, version, env.clock().random(), env.clock().now())))
    }
}

/// A [`TableView`] that can be sent to another process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SentTable {
    folder: Address,
    name: String,
    table: Arc<Table>,
    /// For a bare file, the version that was sent, because no manifest records it.
    bare: Option<Position>,
}

impl SentTable {
    /// Describes `view`, or returns `None` if its store has no address.
    pub fn of(view: &TableView) -> Option<Self> {
        let name = view.name().to_owned();
        let table = view.table().clone();
        let bare = view.is_bare().then(|| view.position());
        Some(Self { folder: Address::of(view.folder())?, name, table, bare })
    }

    /// Opens the same version of the table in this process.
    pub fn open(&self, stores: &dyn Stores) -> Result<TableView> {
        let folder = self.folder.open(stores)?;
        let Some(sent) = self.bare else { return Ok(TableView::new(folder, &self.name, self.table.clone())) };
        let view = TableView::bare(folder, &self.name)?;
        // The identity of a local file differs between the machines that mount it.
        let found = view.position();
        let file = &view.table().base;
        if (found.stamp, found.schema) != (sent.stamp, sent.schema) || *file != self.table.base {
            return Err(Error::Conflict(format!("`{}` was replaced during this run; run again", view.full_name())));
        }
        Ok(view)
    }
}
