//! What we ask of the server: its catalog, a publication, a slot, a snapshot, and the stream of changes.

mod catalog;
mod lsn;
mod pgoutput;
mod publication;
mod requirements;
mod slot;
mod snapshot;
mod stream;

pub use self::{
    catalog::{Column, Described, Server, Shape, describe},
    lsn::Lsn,
    pgoutput::{Change, Relation, Value},
    publication::Publication,
    requirements::Requirements,
    slot::{NamedSlot, SlotStatus},
    snapshot::Snapshot,
    stream::{Relations, Stream},
};
